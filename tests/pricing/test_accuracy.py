from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

from kiosko_dq.ruleset.auxiliary_tables import PRICE_LIST_SCHEMA
from tests.validation.in_memory_source import (
    CONTRACT,
    MONDAY,
    InMemorySource,
    get_flagged_indexes,
    make_priced_rows,
)

HISTORY = (
    make_priced_rows(*[1.2] * 5)
    + make_priced_rows(4.5, product="roll")
    + make_priced_rows(0.55, product="water")
)


def get_accuracy_counts(result):
    score = result.scorecard.dimensions["accuracy"]
    return score.flagged, score.assessed


def set_price_list(source, *rows):
    source.rule_set = replace(
        source.rule_set, price_list=pl.DataFrame(rows, PRICE_LIST_SCHEMA, orient="row")
    )
    return source


def test_a_price_passes_within_the_tolerance_or_close_to_a_normal_one():
    source = InMemorySource.from_trusted_rows(
        make_priced_rows(*[1.0] * 9, 4.0)
    )  # The reference is 1.30.
    prices = make_priced_rows(0.65, 0.64, 1.95, 1.96, 3.6, 3.59, 4.4, 4.41)
    assert get_flagged_indexes(source.validate_rows(prices)) == [1, 3, 5, 7]
    assert get_flagged_indexes(
        source.validate_rows(make_priced_rows(4.2, 4.21), tolerance=0.05)
    ) == [1]


def test_money_is_counted_from_the_nearest_normal_price():
    result = InMemorySource.from_trusted_rows(make_priced_rows(*[1.0] * 9, 4.0)).validate_rows(
        make_priced_rows(6.0, quantity=3) + make_priced_rows(0.4, quantity=2)
    )
    assert result.scorecard.money["overcharged"] == pytest.approx(3 * (6.0 - 4.0))
    assert result.scorecard.money["undercharged"] == pytest.approx(2 * (1.0 - 0.4))


def test_price_that_only_warns_is_flagged_once():
    source = InMemorySource.from_trusted_rows(HISTORY)
    assert get_flagged_indexes(source.commit_day(make_priced_rows(1.2, 2.5, 2.5))) == [1, 2]
    assert get_flagged_indexes(source.commit_day(make_priced_rows(1.2, 2.5, 6.0))) == [2]


@pytest.mark.parametrize(
    "changes", [{"actions": {"price": "quarantine"}}, {"prices": {"learn": False}}]
)
def test_nothing_is_learned_from_quarantine_or_with_learning_off(changes):
    source = InMemorySource.from_trusted_rows(HISTORY, **changes)
    assert [
        get_flagged_indexes(source.commit_day(make_priced_rows(1.2, 2.5))) for _ in range(3)
    ] == [[1]] * 3


@pytest.mark.parametrize("shifted_price", [12.0, 11.99, 120.0, 1200.0, 0.12, 0.01])
def test_decimal_shift_is_flagged_every_day_until_it_is_approved(shifted_price):
    source = InMemorySource.from_trusted_rows(HISTORY)
    assert [
        get_flagged_indexes(
            source.commit_day(make_priced_rows(1.2, shifted_price, shifted_price, shifted_price))
        )
        for _ in range(4)
    ] == [[1, 2, 3]] * 4
    source.add_decision("normal", product="bar", price=shifted_price)
    assert get_flagged_indexes(source.validate_rows(make_priced_rows(1.2, shifted_price))) == []


def test_a_store_that_sends_cents_is_flagged_on_each_of_30_days():
    source = InMemorySource.from_trusted_rows(HISTORY)
    day = (
        make_priced_rows(1.2, 1.2)
        + make_priced_rows(*[120] * 12, store="S02")
        + make_priced_rows(450, store="S02", product="roll")
    )
    assert {tuple(get_flagged_indexes(source.commit_day(day))) for _ in range(30)} == {
        tuple(range(2, 15))
    }


def test_price_marked_wrong_is_flagged_again():
    source = InMemorySource.from_trusted_rows(HISTORY)
    source.commit_day(make_priced_rows(1.2, 2.5))
    source.add_decision("wrong", product="bar", price=2.5)
    assert get_flagged_indexes(source.validate_rows(make_priced_rows(1.2, 2.5), tolerance=5)) == [1]


def test_new_product_is_assessed_from_its_second_day():
    source = InMemorySource.from_trusted_rows(HISTORY)
    assert get_accuracy_counts(
        source.commit_day(make_priced_rows(1.2) + make_priced_rows(3.0, product="soup"))
    ) == (0, 1)
    assert get_accuracy_counts(source.commit_day(make_priced_rows(3.0, 30.0, product="soup"))) == (
        1,
        2,
    )


def test_implausible_price_of_a_new_product_is_flagged_once():
    source = InMemorySource.from_trusted_rows(HISTORY)
    day = make_priced_rows(300.0, product="soup") + make_priced_rows(9.0, product="pie")
    assert [get_flagged_indexes(source.commit_day(day)) for _ in range(2)] == [[0], []]


@pytest.mark.parametrize(
    ("settings", "assessed_count"),
    [({}, 1), ({"fixed_priced": ["post"]}, 2), ({"open_priced": ["bar"]}, 0)],
)
def test_open_priced_product_is_detected_and_not_assessed(settings, assessed_count):
    source = InMemorySource.from_trusted_rows(
        HISTORY + make_priced_rows(2, 3, 5, 7, 11, 13, 17, 19, product="post"), prices=settings
    )
    result = source.validate_rows(make_priced_rows(1.2) + make_priced_rows(90, product="post"))
    assert get_accuracy_counts(result)[1] == assessed_count
    assert result.scorecard.money["overcharged"] == (90 - 19) * (assessed_count == 2)


def test_the_price_list_outranks_the_history_and_knows_new_products():
    source = set_price_list(
        InMemorySource.from_trusted_rows(HISTORY),
        ("bar", 3.0, None, None),
        ("soup", 2.0, None, None),
    )
    assert get_flagged_indexes(
        source.validate_rows(
            make_priced_rows(1.2, 3.0) + make_priced_rows(2.0, 5.0, product="soup")
        )
    ) == [0, 3]


def test_a_listed_price_holds_from_its_day_and_in_its_store():
    rows = [("bar", 1.2, None, None), ("bar", 3.0, None, MONDAY + timedelta(1))]
    source = set_price_list(
        InMemorySource.from_trusted_rows(prices={"learn": False}), *rows, ("bar", 7.0, "AIR", None)
    )
    day = make_priced_rows(1.2, 3.0, 7.0) + make_priced_rows(7.0, store="AIR")
    assert [get_flagged_indexes(source.commit_day(day)) for _ in range(2)] == [[1, 2], [0, 2]]


def test_a_store_has_its_own_prices_where_it_has_enough_history():
    chain = [
        row for store in ("S01", "S02", "S03") for row in make_priced_rows(*[1.2] * 10, store=store)
    ]
    source = InMemorySource.from_trusted_rows(chain + make_priced_rows(*[2.9] * 10, store="AIR"))
    day = (
        make_priced_rows(2.9, 1.2, store="AIR")
        + make_priced_rows(1.2, 2.9)
        + make_priced_rows(1.2, 2.9, store="NEW")
    )
    assert get_flagged_indexes(source.validate_rows(day)) == [1, 3, 5]


def test_a_large_chain_learns_the_prices_of_the_one_store_that_differs():
    chain = [row for store in range(25) for row in make_priced_rows(1.2, store=f"S{store}")]
    source = InMemorySource.from_trusted_rows(make_priced_rows(1.2))
    source.commit_day(chain + make_priced_rows(*[2.9] * 10, store="AIR"))
    assert source.history.prices.drop_nulls("price")["store"].drop_nulls().to_list() == ["AIR"]
    assert get_flagged_indexes(
        source.validate_rows(
            make_priced_rows(2.9, 1.2, store="AIR") + make_priced_rows(1.2, 2.9, store="S7")
        )
    ) == [1, 3]
    source.commit_day(chain + make_priced_rows(1.2, store="AIR"))
    assert get_flagged_indexes(source.validate_rows(make_priced_rows(1.2, store="AIR"))) == []


def test_price_increase_across_a_large_chain_is_flagged_once():
    def make_chain_day(price):
        return [
            row for store in range(25) for row in make_priced_rows(*[price] * 10, store=f"S{store}")
        ]

    source = InMemorySource.from_trusted_rows(make_chain_day(1.0))
    assert [len(get_flagged_indexes(source.commit_day(make_chain_day(2.0)))) for _ in range(3)] == [
        250,
        0,
        0,
    ]


def test_a_line_total_gives_the_unit_price_whatever_its_rounding():
    roles = {**dict(CONTRACT.roles), "price": None, "total": "price"}
    source = InMemorySource.from_trusted_rows(make_priced_rows(12.0, quantity=2), roles=roles)
    lines = [(0.333, 2.0), (0.021, 0.13), (3, 18.0), (-1, 6.0), (3, 180.0)]
    result = source.validate_rows(
        [{"quantity": units, "price": total} for units, total in lines], 0.01
    )
    assert get_flagged_indexes(result) == [4]
    assert result.scorecard.money["overcharged"] == pytest.approx(180.0 - 18.0)


def test_a_discount_explains_a_low_price_and_no_high_one():
    columns = {**CONTRACT.columns, "off": {"type": "number"}}
    roles = {**dict(CONTRACT.roles), "discount": "off"}
    source = InMemorySource.from_trusted_rows(
        make_priced_rows(4.0, off=0), columns=columns, roles=roles
    )
    lines = [(1.0, 3.0), (1.0, 75), (1.0, 0.75), (1.0, 0), (0.4, 0.1), (40.0, 3.0)]
    assert get_flagged_indexes(
        source.validate_rows([{"price": price, "off": off} for price, off in lines])
    ) == [3, 4, 5]


def test_a_reason_tells_the_reference_from_the_nearest_normal_price():
    result = InMemorySource.from_trusted_rows(make_priced_rows(2.0, 6.0)).validate_rows(
        make_priced_rows(1.5)
    )
    (reason,) = pl.concat(result.iter_flagged_rows(pl.lit(True)))["dq_reasons"]
    assert "reference of 4.00 (-62.5%) and a nearest normal price of 2.00" in reason
