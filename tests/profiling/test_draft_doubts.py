"""A status or a deduction that may change the revenue makes a draft unconfirmed."""

import shlex

import pytest

from kiosko_dq.contract.serialization import parse_contract
from kiosko_dq.errors import ContractError
from tests.profiling.exports import SALE_LAYOUT, draft_from_csv, make_day, render_csv
from tests.services.commands import invoke_command


def render_statuses(column_name, usual_value, rare_value, layout=SALE_LAYOUT):
    """Return a day in which every tenth order has `rare_value` in `column_name`."""
    lines = [
        line | {"status": usual_value if line["order"] % 10 else rare_value} for line in make_day()
    ]
    return render_csv(f"{layout};{column_name}={{status}}", lines)


def make_discounted_orders(*, is_included):
    """Return a day with 20% off every third order. With `is_included`, prices are net of it."""
    lines = make_day()
    for line in lines:
        rate = 0.2 if line["order"] % 3 == 1 else 0
        line["order_off"] = f"{float(line['bill']) * rate:.2f}"
        if is_included:
            line["price"] = f"{float(line['price']) * (1 - rate):.2f}"
    return lines


@pytest.mark.parametrize(
    ("column_name", "usual_value", "rare_value"),
    [
        ("Status", "Paid", "Lapsed"),
        ("Status", "Delivered", "Not delivered"),
        ("Status", "1", "9"),
        ("Sipariş Durumu", "Teslim edildi", "Tedarik edilemedi"),
        ("Estado", "Pagado", "Caducado"),
        ("Type", "Sale", "Quote"),
        ("Outcome", "Approved", "Timed out"),
    ],
)
def test_an_unknown_status_is_unconfirmed(column_name, usual_value, rare_value):
    contract = draft_from_csv(render_statuses(column_name, usual_value, rare_value))
    assert contract.unconfirmed == ("price",)


def test_a_status_in_an_unlisted_language_is_unconfirmed():
    layout = "Kvitas=K{order};Laikas={when};Preke={item};Kiekis={qty};Kaina={price};Verte={total}"
    contract = draft_from_csv(render_statuses("Busena", "Ivykdyta", "Atsaukta", layout))
    assert contract.unconfirmed == ("total",)


@pytest.mark.parametrize(
    ("column_name", "usual_value", "rare_value"),
    [
        ("Status", "Delivered", "Order shipped"),
        ("Status", "Delivered", "Cancelled"),
        ("Estado", "Jalisco", "Sonora"),
        ("Customer status", "Active", "Lapsed"),
        ("Order type", "Dine in", "Catering"),
        ("Service", "Dinner", "Lunch"),
    ],
)
def test_a_known_status_or_another_category_is_confirmed(column_name, usual_value, rare_value):
    assert draft_from_csv(render_statuses(column_name, usual_value, rare_value)).unconfirmed == ()


def test_a_column_of_unknown_words_is_named_with_its_values(tmp_path):
    path = tmp_path / "day.csv"
    path.write_text(render_statuses("Zork", "Blip", "Quux", f"{SALE_LAYOUT};when={{when}}"))
    result = invoke_command("contract", "draft", path)
    assert 'whatever its Zork: "blip", "quux"' in " ".join(result.stderr.split())


def test_a_category_that_resembles_a_status_may_get_new_values():
    contract = draft_from_csv(render_statuses("Priority", "Normal", "Normal"))
    assert contract.columns["Priority"].sale_statuses == ()


def test_an_unknown_status_with_no_amount_is_confirmed():
    assert draft_from_csv("Total,Status\n1.50,Paid\n2.50,Paid\n0.00,Lapsed\n").unconfirmed == ()


def test_a_status_of_only_the_last_day_is_an_order_in_progress():
    rows = [f"2026-08-{10 + n // 6},{n}.50,{'Paid' if n < 25 else 'Baking'}\n" for n in range(30)]
    assert draft_from_csv("Date,Total,Status\n" + "".join(rows)).unconfirmed == ()


def test_the_printed_options_void_an_unknown_status(tmp_path):
    path = tmp_path / "day.csv"
    path.write_text("Total,Status\n1.50,Paid\n2.50,Paid\n3.00,Timed out\n")
    options = "--role total=Total --void 'Status=timed out'"
    assert f"{options}: revenue 4.00" in invoke_command("contract", "draft", path).stderr

    result = invoke_command("contract", "draft", path, *shlex.split(options))
    contract = parse_contract(result.stdout)
    assert "timed out" in contract.voids["Status"]
    assert contract.unconfirmed == ()


@pytest.mark.parametrize("assignment", ["Status=typo", "State=Paid"])
def test_a_void_that_matches_no_row_is_rejected(assignment, tmp_path):
    path = tmp_path / "day.csv"
    path.write_text("Total,Status\n1.50,Paid\n")
    with pytest.raises(ContractError, match=r"No row has|no column"):
        invoke_command("contract", "draft", path, "--void", assignment)


@pytest.mark.parametrize("cell", ["{order_off}", "^{order_off}"], ids=["repeated", "first-line"])
@pytest.mark.parametrize(("is_included", "expected"), [(True, ()), (False, ("discount",))])
def test_an_order_discount_is_not_subtracted_from_each_line(cell, is_included, expected):
    lines = make_discounted_orders(is_included=is_included)
    contract = draft_from_csv(render_csv(f"{SALE_LAYOUT};Discount amount={cell}", lines))
    assert contract.roles.discount is None
    assert contract.unconfirmed == expected


def test_a_rate_that_an_order_repeats_applies_to_each_line():
    lines = [line | {"rate": line["order"] % 4 * 5} for line in make_day()]
    contract = draft_from_csv(render_csv(f"{SALE_LAYOUT};Discount %={{rate}}", lines))
    assert contract.roles.discount == "Discount %"


@pytest.mark.parametrize(
    ("layout", "expected"),
    [("Total={total}", ("total",)), ("Item={item};Qty={qty};Total={net}", ())],
)
def test_a_refund_column_is_unconfirmed_unless_the_total_includes_it(layout, expected):
    contract = draft_from_csv(render_csv(f"Date={{when}};{layout};Amount refunded={{off}}"))
    assert contract.unconfirmed == expected


@pytest.mark.parametrize(
    ("first_name", "second_name", "expected"),
    [("PST", "PST", "Etc/GMT+8"), ("PST", "PDT", "America/Tijuana")],
)
def test_a_column_of_zone_abbreviations_sets_the_zone(first_name, second_name, expected):
    rows = f"2026-03-08,01:00:00,{first_name},1.50\n2026-03-08,19:00:00,{second_name},2.50\n"
    assert draft_from_csv("Date,Time,TimeZone,Total\n" + rows).time_zone == expected


def test_a_status_whose_lines_were_refunded_in_full_is_a_void():
    rows = [f"{n}.50,Closed,{n}.50\n" if n < 3 else f"{n}.50,Complete,\n" for n in range(1, 8)]
    contract = draft_from_csv("Total,Status,Total refunded\n" + "".join(rows))
    assert "+closed" in contract.voids["Status"]
    assert contract.unconfirmed == ()


def test_a_total_after_two_discounts_outranks_the_one_before_them():
    lines = make_day()
    for line in lines:
        line["paid"] = f"{float(line['net']) - float(line['off']) / 2:.2f}"
        line["other_off"] = f"{float(line['net']) - float(line['paid']):.2f}"
    amounts = "Subtotal={total};Seller discount={off};Platform discount={other_off};Net={paid}"
    contract = draft_from_csv(render_csv(f"{SALE_LAYOUT};{amounts}", lines))
    assert contract.roles.total == "Net"
    assert not contract.total_before_discount
    assert contract.unconfirmed == ()


def test_the_total_that_includes_tax_is_taken():
    rows = [f"{n}.00,{n * 1.2:.2f}\n" for n in range(1, 8)]
    contract = draft_from_csv("Sales (excl. VAT),Sales (incl. VAT)\n" + "".join(rows))
    assert contract.roles.total == "Sales (incl. VAT)"


def test_a_sparse_negative_column_may_be_a_discount():
    contract = draft_from_csv(render_csv(f"{SALE_LAYOUT};Offers=-{{off}}"))
    assert contract.unconfirmed == ("discount",)


@pytest.mark.parametrize(("rates", "expected"), [((5, 6, 7), ("price",)), ((6,), ())])
def test_an_unknown_amount_is_a_rival_unless_it_is_as_steady_as_a_cost(rates, expected):
    rows = [
        f"Mug {n % 10},{100 * (n % 10 + 1)},{10 * (n % 10 + 1) * rates[n % len(rates)]}\n"
        for n in range(30)
    ]
    contract = draft_from_csv("Name,Price,Goods realised\n" + "".join(rows))
    assert contract.roles.product == "Name"
    assert contract.unconfirmed == expected


def test_a_whole_amount_beside_its_payout_is_not_a_quantity():
    amounts = [100 * (n % 10 + 1) * (5 + n % 3) for n in range(30)]
    rows = [f"Mug {n % 10},1,{amount},{amount * 0.8051:.2f}\n" for n, amount in enumerate(amounts)]
    contract = draft_from_csv("Item,Qty,Realised,Remitted\n" + "".join(rows))
    assert contract.roles.quantity == "Qty"


def test_what_a_customer_paid_is_a_rival_of_the_total():
    rows = [f"{10 * n}.50,{10 * n + n % 4}.75\n" for n in range(1, 13)]
    contract = draft_from_csv("Amount,Total paid by customer\n" + "".join(rows))
    assert contract.unconfirmed == ("total",)
