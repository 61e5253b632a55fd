import polars as pl
import pytest

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.serialization import to_yaml
from kiosko_dq.rules.conditions import match_any_marker
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.services.source_management import save_source
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.run_store import RunStore
from tests.profiling.exports import (
    SALE_LAYOUT,
    draft_from_csv,
    make_day,
    make_day_with_changed_line,
    render_csv,
)


@pytest.mark.parametrize(
    ("column", "usual", "cells", "kind"),
    [
        ("Type", "Sale", {"mark": "Refund"}, "returns"),
        ("Typ", "Sprzedaż", {"mark": "ANULOWANY"}, "voids"),
        ("Status", "ok", {"mark": "STORNO"}, "voids"),
        ("Status", "paid", {"mark": "refunded"}, "voids"),
        ("Status", "paid", {"mark": "voided", "qty": -2}, "returns"),
        ("Status", "paid", {"mark": "partially refunded"}, None),
        ("Операция", "Приход", {"mark": "Возврат прихода"}, "returns"),
        ("Returning", "no", {"mark": "yes"}, None),
    ],
)
def test_returns_and_voids_are_told_by_their_words(column, usual, cells, kind):
    lines = [{"mark": usual} | line for line in make_day_with_changed_line(**cells)]
    contract = draft_from_csv(render_csv(f"{SALE_LAYOUT};{column}={{mark}}", lines))
    rows = pl.DataFrame({column: [usual, cells["mark"]]})
    for key in ("returns", "voids"):
        assert match_any_marker(getattr(contract, key), rows, contract).to_list() == [
            False,
            key == kind,
        ]


def test_a_draft_from_sales_alone_knows_a_later_refund():
    contract = draft_from_csv(render_csv(f"{SALE_LAYOUT};Type=Sale"))
    assert ("refund" in contract.returns["Type"], contract.columns["Type"].sale_statuses) == (
        True,
        ("Sale",),
    )


@pytest.mark.parametrize(
    ("sale", "refund"), [("Venta", "Devolución"), ("Продажа", "Возврат"), ("Payment", "Refund")]
)
def test_a_refund_that_the_draft_never_saw_is_subtracted(sale, refund):
    contract = draft_from_csv(render_csv(f"{SALE_LAYOUT};Type={sale}"))
    rows = pl.DataFrame({"Type": [sale, refund]})
    assert match_any_marker(contract.returns, rows, contract).to_list() == [False, True]


def compute_revenue(history, today, shop):
    shop.contract_file = ContractFile(to_yaml(draft_from_csv(history)), ())
    shop.inbox.mkdir()
    (shop.inbox / "today.csv").write_text(today)
    assert shop.save("today.csv").summary["quarantined"] == 0
    return shop.saved_source.get_daily_status(None).revenue


@pytest.mark.parametrize(
    ("column", "usual", "seen", "new", "qty", "expected"),
    [
        ("Type", "Sale", "Void", "Cancelled", 2, 0),
        ("Type", "Sale", "Refund", "Return", 2, -8.5),
        ("Tipo", "Venta", "Venta", "Anulada", 2, 0),
        ("Status", "Completed", "Completed", "Cancelled", 2, 0),
        ("Status", "ok", "Storno", "storniert", 2, 0),
        ("Financial Status", "paid", "voided", "refunded", 2, 0),
        ("Financial Status", "paid", "voided", "refunded", -2, -8.5),
        ("Financial Status", "paid", "voided", "pending", 2, 8.5),
        ("Delivery status", "done", "done", "failed", 2, 8.5),
        ("Cancelled at", "", "2026-08-14 18:00:00 +0200", "2026-08-15 10:00:00 +0200", 2, 0),
        ("Voided at", "", "", "2026-08-15", 2, 0),
        ("Voided at", "", "", "NULL", 2, 8.5),
        ("Cancel date", "2026-09-01", "2026-09-02", "2026-09-03", 2, 8.5),
        ("Returned at", "", "", "2026-08-15", 2, 8.5),
    ],
)
def test_a_mark_that_the_draft_never_saw(column, usual, seen, new, qty, expected, shop):
    layout = f"{SALE_LAYOUT};when={{when}};{column}={{mark}}"
    history = render_csv(
        layout, [{"mark": usual} | line for line in make_day_with_changed_line(mark=seen)]
    )
    # Two loaves at 4.25.
    today = render_csv(layout, [make_day()[0] | {"mark": new, "qty": qty}])
    assert compute_revenue(history, today, shop) == expected


@pytest.mark.parametrize(
    ("column", "usual", "new", "key", "expected_revenue"),
    [
        ("Status", "Completed", "Cancelled by buyer", "voids", 8.5),
        ("Status", "Completed", "On hold", "sale_statuses", 17),
        ("Type", "Sale", "Chargeback", "returns", 0),
    ],
)
def test_an_unknown_status_is_quarantined_until_the_contract_declares_it(
    column, usual, new, key, expected_revenue, shop
):
    layout = f"{SALE_LAYOUT};when={{when}};{column}={{mark}}"
    contract = draft_from_csv(render_csv(layout, [line | {"mark": usual} for line in make_day()]))
    shop.contract_file = ContractFile(to_yaml(contract), ())
    shop.inbox.mkdir()
    lines = [make_day()[0] | {"mark": mark, "qty": 2} for mark in ("Shipped", new)]
    (shop.inbox / "today.csv").write_text(render_csv(layout, lines))
    shop.save("today.csv")
    assert shop.saved_source.get_daily_status().revenue == 8.5
    items = ReviewQueue(shop.saved_source).open_items
    assert [item.value for item in items if item.kind == "unknown_status"] == [new]

    data = contract.model_dump()
    if key == "sale_statuses":
        data["columns"][column][key] += (new,)
    else:
        data[key] = {column: [new]}
    save_source(RunStore(shop.home), RuleSet(Contract.model_validate(data)))
    status = shop.saved_source.get_daily_status()
    assert (status.revenue, status.scorecard.quarantined) == (expected_revenue, 0)


@pytest.mark.parametrize(("first_line", "expected"), [(True, 0), (False, 4.25 * 2)])
def test_a_cancellation_on_an_orders_first_line_voids_the_order(first_line, expected, shop):
    layout = "Order={order};At=^{when};Cancelled at={gone};Item={item};Qty={qty};Price={price}"
    history = [line | {"gone": ""} for line in make_day()]
    today = [dict(line) for line in history[:2]]
    today[not first_line]["gone"] = "2026-08-14 18:00"
    assert compute_revenue(render_csv(layout, history), render_csv(layout, today), shop) == expected


def test_refunds_may_all_be_booked_under_one_item():
    lines = [line | {"way": "Sale"} for line in make_day()]
    lines += [line | {"way": "Refund", "item": "Custom amount"} for line in lines[:6]]
    assert (
        "refund" in draft_from_csv(render_csv(f"{SALE_LAYOUT};Type={{way}}", lines)).returns["Type"]
    )


def test_a_return_ticket_is_no_refund():
    lines = [line | {"way": "Return" if line["item"] == "Bun" else "Single"} for line in make_day()]
    assert not draft_from_csv(render_csv(f"{SALE_LAYOUT};Ticket type={{way}}", lines)).returns


def test_voids_may_be_marked_in_two_columns():
    contract = draft_from_csv(
        render_csv(f"{SALE_LAYOUT};Void?=FALSE;Refunded=N", make_day_with_changed_line())
    )
    assert contract.voids == {"Void?": ("true",), "Refunded": ("y",)}
