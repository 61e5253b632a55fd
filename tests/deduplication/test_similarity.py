"""The one test for rows that match more than chance explains."""

from datetime import timedelta

import pytest

from tests.deduplication.sales import (
    DAY,
    count_matches,
    drop_times,
    generate_sales,
    make_contract,
    match_files,
    renumber_orders,
    shift_times,
)

parametrize_identities = pytest.mark.parametrize("identity", ["key", "order", None])


@parametrize_identities
@pytest.mark.parametrize("shift", [{"hours": 1}, {"minutes": -7}, {"hours": 13, "seconds": 5}])
def test_a_shifted_day_that_is_one_line_shorter_is_suspected(identity, shift):
    day = generate_sales(20)
    again = shift_times(renumber_orders([*day[:8], *day[9:]]), **shift)
    assert count_matches(make_contract(identity), day, again) == {"suspected": 19}


@parametrize_identities
@pytest.mark.parametrize("store", ["s01", "Store 1"])
def test_a_respelled_store_is_suspected(identity, store):
    day = generate_sales(20)
    again = [row | {"store": store} for row in renumber_orders(day)]
    assert count_matches(make_contract(identity), day, again) == {"suspected": 20}


@parametrize_identities
def test_lost_seconds_are_suspected(identity):
    day = generate_sales(20)
    again = [row | {"time": row["time"][:-3]} for row in renumber_orders(day)]
    assert count_matches(make_contract(identity), day, again) == {"suspected": 20}


@pytest.mark.parametrize("indexes", [range(5, 9), range(2, 40, 10)], ids=["adjacent", "scattered"])
def test_four_sales_again_to_the_second_are_suspected_among_other_sales(indexes):
    day = generate_sales(40)
    others = generate_sales(20, seed=1, prefix="B")
    again = renumber_orders([day[index] for index in indexes])
    matches = match_files(make_contract("key"), day, [*others, *again])
    assert matches.pairs.sort("row")["stored"].to_list() == list(indexes)


@parametrize_identities
@pytest.mark.parametrize(
    ("count", "options"),
    [(600, {"step": 60}), (300, {"step": 60, "hours": 1}), (40, {}), (100, {"step": 3_600})],
)
def test_a_second_till_is_below_the_evidence_threshold(identity, count, options):
    for seed in range(0, 6, 2):
        first = generate_sales(count, seed=seed, **options)
        second = generate_sales(count, seed=seed + 1, prefix="B", **options)
        assert count_matches(make_contract(identity), first, second) == {}


@pytest.mark.parametrize("identity", ["key", None])
def test_the_afternoon_is_not_suspected_where_one_product_dominates(identity):
    for seed in range(8):
        day = drop_times(generate_sales(75, seed=seed, weights=[85, 5, 5, 5]))
        assert count_matches(make_contract(identity, "date"), day[:42], day[42:]) == {}


def test_the_same_sales_on_the_next_day_or_at_another_numbered_store_are_new():
    day = generate_sales(20)
    contract = make_contract()
    assert count_matches(contract, day, generate_sales(20, day=DAY + timedelta(1))) == {}
    assert count_matches(contract, day, [row | {"store": "S02"} for row in day]) == {}


def test_a_changed_line_with_no_id_waits_while_the_rest_are_duplicates():
    day = generate_sales(30)
    again = [*day[:12], day[12] | {"quantity": "9"}, *day[13:]]
    matches = match_files(make_contract(), day, again)
    assert matches.pairs.filter(match="suspected")["row"].to_list() == [12]
    assert matches.disputed["stored"].to_list() == [12]


@parametrize_identities
def test_a_sale_left_out_inside_the_time_span_is_questioned(identity):
    day = generate_sales(30)
    matches = match_files(make_contract(identity), day, [*day[:12], *day[13:]])
    assert matches.pairs.filter(match="omission").height == 1
    assert matches.disputed.filter("is_questioned")["stored"].to_list() == [12]


def test_the_answer_more_sales_releases_suspected_rows_but_no_exact_copy():
    day = generate_sales(30)
    again = [*day[:10], *renumber_orders(day[10:])]
    assert count_matches(make_contract("key"), day, again, answer="more_sales") == {"key_copy": 10}
