"""Subtotals, payouts and fees are accepted, and count for no money."""

import pytest

from kiosko_dq.contract.serialization import to_yaml
from kiosko_dq.storage.contract_file import ContractFile
from tests.profiling.exports import draft_from_csv

LEDGER_HEADER = "Date,Type,Order,Item,Qty,Amount,Status\n"


def save_under_draft(shop, history, today=None):
    """Return the revenue of `today`, by default `history`, which must have no quarantined row."""
    contract = draft_from_csv(history)
    assert contract.unconfirmed == ()
    shop.contract_file = ContractFile(to_yaml(contract), ())
    shop.inbox.mkdir()
    (shop.inbox / "today.csv").write_text(today or history)
    assert shop.save("today.csv").summary["quarantined"] == 0
    return shop.saved_source.get_daily_status(None).revenue


def make_ledger(*further_lines):
    """Return six orders of 10.00 to 15.00, each with its payout."""
    lines = []
    for index in range(6):
        time = f"2026-08-14 1{index}:00"
        lines.append(f"{time},Order,A{index},Mug {index},1,{10 + index}.00,Done")
        lines.append(f"{time},Payout,--,--,--,-{9 + index}.00,Done")
    return LEDGER_HEADER + "".join(f"{line}\n" for line in (*lines, *further_lines))


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param(["North,,,7.50", 1, 2, "South,,,9.00", 3, 4], id="above-each-group"),
        pytest.param([1, 2, ",,,7.50", 3, 4, ",,,9.00"], id="below-each-group"),
        pytest.param(["All,,,16.50", "North,,,7.50", 1, 2, "South,,,9.00", 3, 4], id="nested"),
    ],
)
def test_a_subtotal_is_not_a_sale(lines, shop):
    amounts = {1: 2.5, 2: 5, 3: 1, 4: 8}
    rows = [
        f"S{line},2026-08-14 1{line}:00,Mug,{amounts[line]:.2f}" if line in amounts else line
        for line in lines
    ]
    assert save_under_draft(shop, "\n".join(["Order,Date,Item,Total", *rows, ""])) == 16.5


def test_a_sale_that_only_lacks_its_product_still_counts(shop):
    # The third amount is also the sum of the two above it.
    rows = [f"S{n},2026-08-14 1{n}:00,{'' if n == 3 else 'Mug'},{n}.00" for n in range(1, 7)]
    assert save_under_draft(shop, "\n".join(["Order,Date,Item,Total", *rows, ""])) == 21


def test_the_condition_for_a_payout_is_in_the_contract():
    expected = """(Item IS NULL AND lower(coalesce("Type", '')) NOT IN ('order')) OR """
    assert draft_from_csv(make_ledger()).voids.startswith(expected)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        pytest.param("Advert fee,--,--,--,-3.00,Done", 75, id="a-new-type-of-fee"),
        pytest.param("Auction,A9,Mug 1,1,11.00,Done", 86, id="a-new-type-of-sale"),
        pytest.param("Refund,A1,Mug 1,1,-11.00,Done", 64, id="a-refund"),
        pytest.param("Order,A9,Mug 1,1,11.00,Cancelled", 75, id="a-cancelled-order"),
    ],
)
def test_a_later_ledger_has_lines_that_the_draft_never_saw(line, expected, shop):
    assert (
        save_under_draft(shop, make_ledger(), make_ledger(f"2026-08-14 18:00,{line}")) == expected
    )


def test_negative_lines_of_an_unknown_type_are_unconfirmed():
    text = "Type,Amount\ncharge,10.00\ncharge,12.50\ncharge,3.00\nsweep,-20.00\n"
    assert draft_from_csv(text).unconfirmed == ("total",)


def test_quotes_in_names_and_values_stay_text(shop):
    ledger = make_ledger().replace("Item", '"Item ""x"""').replace(",Order,A", ",It's sold,A")
    assert save_under_draft(shop, ledger) == 75


@pytest.mark.parametrize(("flagged_order", "expected"), [("A3", 12), ("A1", 7)])
def test_a_return_flag_subtracts_only_a_line_that_undoes_another(flagged_order, expected, shop):
    rows = ["A1,Mug,5.00,no", "A2,Pen,7.00,no", f"{flagged_order},Mug,5.00,yes"]
    text = "Date,Order,Item,Total,Return\n" + "".join(f"2026-08-14,{row}\n" for row in rows)
    assert save_under_draft(shop, text) == expected


@pytest.mark.parametrize(
    ("status", "is_void", "unconfirmed"),
    [
        ("Order cancelled by buyer", True, ()),
        ("Cancelled, out of stock", True, ("total",)),
        ("Partially refunded", False, ("total",)),
    ],
)
def test_a_status_may_be_a_phrase(status, is_void, unconfirmed):
    contract = draft_from_csv(f'Total,Status\n1.50,Sent\n2.50,Sent\n3.50,"{status}"\n')
    assert (status.lower() in contract.voids["Status"]) == is_void
    assert contract.unconfirmed == unconfirmed


@pytest.mark.parametrize(
    ("payout_id", "expected"),
    [
        pytest.param("P{index}", ("Transaction",), id="its-own-id"),
        pytest.param("A{index}", None, id="the-id-of-its-order"),
        pytest.param("", None, id="no-id-so-a-refund-will-repeat-the-order"),
    ],
)
def test_a_ledger_has_a_key_if_each_payout_has_its_own_id(payout_id, expected):
    rows = [
        f"Order,A{index},Mug {index},1,1{index}.00\n"
        f"Payout,{payout_id.format(index=index)},,,-{index + 1}.00\n"
        for index in range(6)
    ]
    key = draft_from_csv("Type,Transaction,Item,Qty,Amount\n" + "".join(rows)).key
    assert (key.columns if key else None) == expected


def test_a_resend_among_subtotals_counts_once(shop):
    rows = [f"S9000{n},2026-08-14 1{n}:00,Mug,{n}.00" for n in range(1, 5)]
    lines = ["Order,Date,Item,Total", *rows[:2], ",,,3.00", *rows[2:], ",,,7.00", ""]
    contract = draft_from_csv("\n".join(lines))
    shop.contract_file = ContractFile(to_yaml(contract), ())
    shop.inbox.mkdir()
    (shop.inbox / "today.csv").write_text("\n".join(lines) + f"{rows[0]}\n")
    shop.save("today.csv")
    assert shop.saved_source.get_daily_status(None).revenue == 10
