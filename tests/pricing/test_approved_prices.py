"""How approvals and wrong prices change the assessment of a price."""

import random
from datetime import timedelta

import polars as pl
import pytest

from kiosko_dq import Approval, build_baseline, check_price_baseline
from tests.validation.in_memory_source import (
    MONDAY,
    InMemorySource,
    get_flagged_indexes,
    make_priced_rows,
)

HISTORY = make_priced_rows(*[3.5] * 5)
TUESDAY = MONDAY + timedelta(1)
WEDNESDAY = MONDAY + timedelta(2)


def make_source(action="quarantine", history=HISTORY):
    return InMemorySource.from_trusted_rows(history, actions={"price": action})


@pytest.mark.parametrize("action", ["quarantine", "warn"])
def test_approved_price_passes_only_within_its_days_and_stores(action):
    source = make_source(action)
    source.add_decision(
        "normal", product="bar", price=1.0, since=TUESDAY, until=WEDNESDAY, stores=("S01",)
    )
    rows = make_priced_rows(3.5, 1.0, 1.05) + make_priced_rows(1.0, store="S02")
    flagged_by_day = [get_flagged_indexes(source.commit_day(rows)) for _ in range(5)]
    assert flagged_by_day == [[1, 2, 3], [3], [3], [1, 2, 3], [1, 2, 3]]


def test_approved_price_does_not_move_the_reference_price():
    source = make_source(history=make_priced_rows(1.25))
    source.add_decision("normal", product="bar", price=16.13)
    source.commit_day(make_priced_rows(*[16.13] * 20))
    # 1.61 is a tenth of the approved price, but that does not make it a decimal shift.
    assert get_flagged_indexes(source.validate_rows(make_priced_rows(1.25, 1.61, 9.0))) == [2]


def test_approved_price_does_not_become_the_reference_of_a_new_product():
    history = [row for name in "ABC" for row in make_priced_rows(1.0, product=name)]
    source = make_source(history=history)
    rows = make_priced_rows(16.13, 1.25, product="mug")
    assert get_flagged_indexes(source.validate_rows(rows)) == [0]
    source.add_decision("normal", product="mug", price=16.13)
    assert [get_flagged_indexes(source.commit_day(rows)) for _ in range(2)] == [[], []]


@pytest.mark.parametrize("seed", range(4))
def test_approval_flags_no_row_that_passed_without_it(seed):
    generator = random.Random(seed)
    prices = [0.35, 1.0, 1.8, 3.5, 5.2, 7.0, 35.0]
    days = [make_priced_rows(3.5, *generator.choices(prices, k=12)) for _ in range(3)]
    action = ["quarantine", "warn"][seed % 2]
    plain_source = make_source(action)
    approving_source = make_source(action)
    approving_source.add_decision("normal", product="bar", price=generator.choice([7.0, 35.0]))
    released_count = 0
    for rows in days:
        flagged_before = set(get_flagged_indexes(plain_source.commit_day(rows)))
        flagged_after = set(get_flagged_indexes(approving_source.commit_day(rows)))
        assert flagged_after <= flagged_before
        released_count += len(flagged_before - flagged_after)
    assert released_count > 0


def test_wrong_price_passes_once_it_is_the_new_price():
    source = make_source(history=make_priced_rows(1.2))
    source.add_decision("new", product="bar", price=1.95, since=TUESDAY)
    source.add_decision("wrong", product="bar", price=1.95, since=MONDAY)
    rows = make_priced_rows(1.95, 1.5)
    assert [get_flagged_indexes(source.commit_day(rows)) for _ in range(2)] == [[0], []]


def test_wrong_price_yields_to_its_own_approval_but_not_to_a_near_one():
    source = make_source()
    source.add_decision("wrong", product="bar", price=1.0, since=MONDAY)
    source.add_decision("normal", product="bar", price=1.05)
    source.add_decision("normal", product="bar", price=1.0, since=TUESDAY, until=TUESDAY)
    rows = make_priced_rows(3.5, 1.0)
    assert [get_flagged_indexes(source.commit_day(rows)) for _ in range(3)] == [[1], [], [1]]


@pytest.mark.parametrize("prices", [(8.0, 20.0), (20.0, 8.0)])
def test_new_prices_of_one_day_both_pass_in_either_order(prices):
    source = make_source()
    for price in prices:
        source.add_decision("new", product="bar", price=price, since=MONDAY)
    rows = make_priced_rows(8.0, 20.0, 11.0, 26.0, 3.5)
    assert get_flagged_indexes(source.validate_rows(rows)) == [3, 4]


def test_frame_check_applies_the_days_and_stores_of_an_approval():
    history = pl.DataFrame({"product_id": ["bar"], "unit_price": [3.5]})
    promotion = Approval(product="bar", price=1.0, kind="normal", until=MONDAY, stores=["1"])
    sales = pl.DataFrame(
        {"order_ts": [MONDAY, MONDAY, TUESDAY], "store_id": [1, 2, 1]}
    ).with_columns(product_id=pl.lit("bar"), unit_price=1.0)
    flagged = check_price_baseline(sales, build_baseline(history, [promotion]))
    assert flagged["order_ts", "store_id"].rows() == [(MONDAY, 2), (TUESDAY, 1)]
