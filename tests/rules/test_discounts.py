"""Revenue is what customers paid, however the discount is written."""

import polars as pl
import pytest

from kiosko_dq.rules.sales import compute_line_amounts
from tests.validation.in_memory_source import CONTRACT, InMemorySource


def commit_line(cells, heading="off", **contract_keys):
    """Save one line of 4 units at 5.00, with `cells`. Return the source and the result."""
    columns = CONTRACT.columns | {heading: {"type": "number"}, "kind": {}}
    roles = dict(CONTRACT.roles) | {"discount": heading}
    if "total" in cells:
        columns["total"] = {"type": "number"}
        roles["total"] = "total"
    source = InMemorySource.from_trusted_rows(
        columns=columns, roles=roles, voids={"kind": ["void"]}, **contract_keys
    )
    return source, source.commit_day([{"price": 5, "quantity": 4, "kind": "sale", **cells}])


@pytest.mark.parametrize(
    ("cells", "options", "revenue", "discounts"),
    [
        ({"off": 3}, {}, 17, 3),
        ({"off": -3}, {}, 17, 3),
        ({"off": ""}, {}, 20, 0),
        ({"off": 3, "quantity": -4}, {}, -17, -3),
        ({"off": 3, "kind": "void"}, {}, 0, 0),
        ({"off": 10}, {"discount_unit": "percent"}, 18, 2),
        ({"off": 0.25}, {"discount_unit": "fraction"}, 15, 5),
        ({"off": "25%"}, {"discount_unit": "fraction"}, 15, 5),
        ({"Discount %": 10}, {"heading": "Discount %"}, 18, 2),
        ({"Discount %": "10%"}, {"heading": "Discount %"}, 18, 2),
        ({"off": 3, "total": 17}, {}, 17, 3),
        ({"off": 10, "total": 18}, {"discount_unit": "percent"}, 18, 2),
        ({"off": 3, "total": 20}, {"total_before_discount": True}, 17, 3),
    ],
)
def test_revenue_is_net_of_the_discount(cells, options, revenue, discounts):
    source, result = commit_line(cells, **options)
    day = source.get_daily_status().to_json()
    assert (day["revenue"], day["discounts"]) == (revenue, discounts)
    assert day["gross_revenue"] == revenue + discounts
    accepted_rows = pl.concat(result.iter_accepted_rows())
    amounts = compute_line_amounts(accepted_rows, source.rule_set.contract)
    assert amounts.to_list() == pytest.approx([revenue])


def test_a_percent_sign_makes_a_rate_of_any_discount():
    source, _ = commit_line({"off": "10%"})
    assert source.get_daily_status().revenue == 18


@pytest.mark.parametrize(
    ("cells", "unit", "expected_revenue"),
    [
        (["3", "", ""], None, 27),
        (["3", "3", "3"], None, 27),
        (["", "", ""], None, 30),
        (["10%", "", ""], None, 27),
        (["20", "", ""], "percent", 24),
    ],
)
def test_an_orders_amount_is_subtracted_once_and_its_rate_from_each_line(
    cells, unit, expected_revenue
):
    source = InMemorySource.from_trusted_rows(
        columns=CONTRACT.columns | {"off": {"type": "number", "per_order": True}},
        roles=dict(CONTRACT.roles) | {"discount": "off"},
        discount_unit=unit,
    )
    lines = [
        {"order": order, "product": f"P{index}", "price": 10, "off": cell}
        for order in "AB"
        for index, cell in enumerate(cells)
    ]
    accepted_rows = pl.concat(source.commit_day(lines).iter_accepted_rows(with_amounts=True))
    assert source.get_daily_status().revenue == pytest.approx(2 * expected_revenue)
    assert accepted_rows["dq_amount"].sum() == pytest.approx(2 * expected_revenue)


def test_an_order_that_its_file_has_twice_keeps_its_discount_and_is_a_duplicate():
    source = InMemorySource.from_trusted_rows(
        columns=CONTRACT.columns | {"off": {"type": "number", "per_order": True}},
        roles=dict(CONTRACT.roles) | {"discount": "off"},
        key={"columns": ["order", "product"]},
    )
    order = [
        {"order": "A", "product": "bar", "price": 10, "off": "3"},
        {"order": "A", "product": "pie", "price": 10, "off": ""},
    ]
    result = source.commit_day([*order, *order])
    assert (result.scorecard.duplicates, source.get_daily_status().revenue) == (2, 17)
