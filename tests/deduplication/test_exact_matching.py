"""Copies that are certain: by key, by order, and by whole rows."""

import random
from datetime import timedelta

import pytest

from tests.deduplication.sales import (
    DAY,
    count_matches,
    drop_times,
    generate_sales,
    make_contract,
    match_files,
)

COPY_BY_IDENTITY = {"key": "key_copy", "order": "order_copy", None: "row_copy"}
parametrize_identities = pytest.mark.parametrize("identity", COPY_BY_IDENTITY)
NEXT_DAY = generate_sales(20, seed=5, day=DAY + timedelta(1), prefix="B")


@parametrize_identities
def test_a_rolling_export_copies_the_overlap_and_raises_no_question(identity):
    day = generate_sales(40)
    matches = match_files(make_contract(identity), day, [*day[25:], *NEXT_DAY])
    assert matches.pairs.sort("row").select("row", "stored", "match").rows() == [
        (row, row + 25, COPY_BY_IDENTITY[identity]) for row in range(15)
    ]
    assert matches.disputed.is_empty()


@parametrize_identities
def test_the_order_of_rows_does_not_matter(identity):
    day = drop_times(generate_sales(30))
    shuffled = random.Random(1).sample(day, len(day))
    contract = make_contract(identity, "date")
    assert count_matches(contract, day, shuffled) == {COPY_BY_IDENTITY[identity]: 30}


def test_a_key_that_comes_with_another_value_is_a_conflict():
    day = generate_sales(30)
    changed = [row | {"price": "9.99"} for row in day[3:30:10]]
    assert count_matches(make_contract("key"), day, [*changed, *NEXT_DAY]) == {"key_conflict": 3}


def test_a_missing_cell_contradicts_nothing():
    day = generate_sales(30)
    with_blank = [*day[:12], day[12] | {"price": ""}, *day[13:]]
    for identity, match in COPY_BY_IDENTITY.items():
        contract = make_contract(identity)
        assert count_matches(contract, day, with_blank) == {match: 30}
        # The copy that brings the amount of an accepted row also raises a question.
        assert count_matches(contract, with_blank, day) == {match: 30, "suspected": 1}


def test_a_row_with_no_time_is_no_copy_of_a_sale_outside_the_overlap():
    day = generate_sales(30)
    stored = [day[0] | {"time": "", "product": "pie", "quantity": "7"}, *day[1:20]]
    new_sale = day[29] | {"product": "pie", "quantity": "7", "price": day[0]["price"]}
    assert count_matches(make_contract(), stored, [*day[10:29], new_sale]) == {"row_copy": 10}


def test_an_order_with_a_further_line_conflicts_as_a_whole():
    day = generate_sales(10)
    longer_order = [day[4], day[4] | {"product": "cake"}]
    contract = make_contract("order")
    assert count_matches(contract, day, [*longer_order, *NEXT_DAY]) == {"order_conflict": 2}


def test_a_second_identical_line_needs_a_second_stored_one():
    day = generate_sales(20)
    assert count_matches(make_contract(), day, [*day, day[-1]]) == {"row_copy": 20}


def test_a_lone_identical_line_is_a_second_item():
    day = generate_sales(20)
    assert count_matches(make_contract(), day, [*generate_sales(20, seed=1), day[4]]) == {}


def test_a_file_that_starts_with_the_last_stored_sale_is_suspected():
    day = generate_sales(60)
    assert count_matches(make_contract(), day[:30], day[29:]) == {"suspected": 1}
    assert count_matches(make_contract(), day[:30], day[30:]) == {}


def test_a_file_of_one_stored_sale_is_suspected():
    day = generate_sales(60)
    assert count_matches(make_contract(), day, [day[20]]) == {"suspected": 1}


@pytest.mark.parametrize("options", [{"step": 60}, {"hours": 1, "weights": [9, 1, 1, 1]}])
def test_an_equal_sale_at_the_start_is_chance_in_minutes_or_in_a_busy_shop(options):
    day = generate_sales(600, **options)
    afternoon = [day[299], *(row for row in day[300:] if row["time"] > day[299]["time"])]
    matches = match_files(make_contract(), day[:300], afternoon)
    assert (matches.pairs.height, matches.coincident["row"].to_list()) == (0, [0])


def test_with_dates_only_a_cumulative_export_copies_the_morning():
    day = drop_times(generate_sales(60))
    assert count_matches(make_contract(time_type="date"), day[:25], day) == {"row_copy": 25}


def test_with_dates_only_new_sales_are_not_matched_to_rows_before_the_overlap():
    day = drop_times(generate_sales(80))
    matches = match_files(make_contract(time_type="date"), day[:50], day[30:])
    assert sorted(matches.pairs["row"]) == list(range(20))
    assert set(matches.pairs["match"]) == {"row_copy"}
