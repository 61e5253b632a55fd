"""`ValidationResult.concat` and `filter`, and the amounts of accepted rows."""

from datetime import date

import polars as pl
import pytest

import kiosko_dq
from kiosko_dq.rules.sales import compute_line_amounts
from kiosko_dq.validation.result import ValidationResult
from kiosko_dq.validation.row_filters import IS_QUARANTINED
from tests.sales import make_kiosko_contract, make_sale, make_sales
from tests.validation.in_memory_source import CONTRACT, InMemorySource


def list_order_ids(blocks):
    return [order_id for rows in blocks for order_id in rows["order_id"]]


def test_a_page_of_flagged_rows_spans_deliveries(check):
    results = [
        check([make_sale("ok"), *make_sales(3, name, quantity="0")]).validation_result
        for name in "ABC"
    ]
    page = ValidationResult.concat(results).iter_flagged_rows(IS_QUARANTINED, slice(2, 5))
    assert list_order_ids(page) == ["A2", "B0", "B1"]


@pytest.mark.parametrize(
    ("selection", "accepted", "quarantined", "delivery_count"),
    [
        ({}, ["A", "B", "D"], ["C"], 2),
        ({"store": "S02"}, ["B"], ["C"], 1),
        ({"day": date(2026, 8, 13)}, ["A"], [], 1),
        ({"store": "S01", "day": date(2026, 8, 14)}, ["D"], [], 1),
    ],
)
def test_a_filter_selects_the_same_rows_and_counts(
    check, selection, accepted, quarantined, delivery_count
):
    first_rows = [
        make_sale("A", order_ts="2026-08-13 09:00"),
        make_sale("B", store_id="S02"),
        make_sale("C", store_id="S02", quantity="0"),
    ]
    results = [check(rows).validation_result for rows in (first_rows, [make_sale("D")])]
    result = ValidationResult.concat(results).filter(make_kiosko_contract(), **selection)
    assert list_order_ids(result.iter_accepted_rows()) == accepted
    assert list_order_ids(result.iter_flagged_rows(IS_QUARANTINED)) == quarantined
    assert result.summary["accepted"] == len(accepted)
    assert result.summary["quarantined"] == len(quarantined)
    assert len(result.delivery_results) == delivery_count


def test_the_amounts_of_accepted_rows_have_the_signs_of_returns_and_voids():
    source = InMemorySource.from_trusted_rows(
        columns={**CONTRACT.columns, "kind": {}},
        returns={"kind": ["refund"]},
        voids={"kind": ["void"]},
    )
    rows = [
        {"price": 10, "quantity": 3, "kind": "sale"},
        {"price": 2, "kind": "Refund"},
        {"price": 5, "kind": "void"},
        {"price": 1, "quantity": -4, "kind": "sale"},
    ]
    accepted = pl.concat(source.validate_rows(rows).iter_accepted_rows())
    assert compute_line_amounts(accepted, source.rule_set.contract).to_list() == [30, -2, 0, -4]


def test_an_undated_row_is_located_on_the_day_that_counts_it():
    source = InMemorySource.from_trusted_rows(
        columns={**CONTRACT.columns, "time": {"type": "timestamp"}}
    )
    contract = source.rule_set.contract
    times = {"S01": ["2026-06-01 09:00"] * 3, "S02": ["2026-06-02 09:00", ""]}
    frame = pl.DataFrame(
        {"order": f"{store}-{index}", "store": store, "time": time}
        for store in times
        for index, time in enumerate(times[store])
    ).with_columns(product=pl.lit("bar"), quantity=1, price=1.2)
    result = kiosko_dq.check(frame, contract, as_of="unknown").validation_result
    located = result.locate_accepted_rows(contract, pl.concat(result.iter_accepted_rows()))
    assert located.rows() == [(date(2026, 6, 1), "S01")] * 3 + [(date(2026, 6, 2), "S02")] * 2
    assert result.counts["accepted"].to_list() == [3, 2]
