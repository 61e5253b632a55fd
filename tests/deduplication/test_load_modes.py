"""What a later file withdraws, by load mode and by the answer `replace`."""

from datetime import timedelta

import pytest

from tests.deduplication.sales import (
    DAY,
    drop_times,
    generate_sales,
    make_contract,
    match_files,
    renumber_orders,
    shift_times,
)

DAYS = [
    generate_sales(20, seed=number, day=DAY + timedelta(number), prefix=f"D{number}-")
    for number in range(4)
]
parametrize_identities = pytest.mark.parametrize("identity", ["key", "order", None])


def list_withdrawn(contract, *files, **options):
    return sorted(match_files(contract, *files, **options).withdrawn["stored"])


def test_merge_withdraws_only_the_keys_that_change():
    day = DAYS[0]
    matches = match_files(
        make_contract("key", load_mode="merge"), day, [day[2], day[5] | {"quantity": "9"}]
    )
    assert matches.withdrawn.select("stored", "row").rows() == [(5, 1)]
    assert matches.pairs.select("row", "match").rows() == [(0, "key_copy")]


def test_merge_fills_in_a_missing_cell():
    day = DAYS[0]
    stored = [day[0] | {"price": ""}, *day[1:]]
    assert list_withdrawn(make_contract("key", load_mode="merge"), stored, day[:1]) == [0]


@parametrize_identities
def test_replace_withdraws_the_days_that_a_rolling_export_covers(identity):
    contract = make_contract(identity, load_mode="replace")
    stored = [*DAYS[0], *DAYS[1], *DAYS[2]]
    matches = match_files(contract, stored, [*DAYS[1], *DAYS[2][:-3], *DAYS[3]])
    assert sorted(matches.withdrawn["stored"]) == list(range(20, 60))
    assert matches.pairs.is_empty()


@parametrize_identities
@pytest.mark.parametrize("time_type", ["timestamp", "date"])
def test_replace_keeps_the_day_in_which_a_rolling_window_starts(identity, time_type):
    convert = drop_times if time_type == "date" else list
    contract = make_contract(identity, time_type, load_mode="replace")
    stored = convert([*DAYS[0], *DAYS[1]])
    matches = match_files(contract, stored, convert([*DAYS[0][2:], *DAYS[1], *DAYS[2]]))
    assert sorted(matches.withdrawn["stored"]) == list(range(20, 40))
    assert sorted(matches.pairs["row"]) == list(range(18))
    assert matches.disputed.is_empty()


@parametrize_identities
@pytest.mark.parametrize("remaining", [slice(1, None), slice(-2)], ids=["first", "last"])
def test_replace_takes_a_corrected_day_that_has_lost_sales_at_an_end(identity, remaining):
    contract = make_contract(identity, load_mode="replace")
    assert list_withdrawn(contract, DAYS[0], DAYS[0][remaining]) == list(range(20))


@parametrize_identities
def test_replace_loses_nothing_to_late_sales_or_to_the_afternoon(identity):
    contract = make_contract(identity, load_mode="replace")
    late_sales = generate_sales(3, seed=9, prefix="L")
    assert list_withdrawn(contract, DAYS[0], [*late_sales, *DAYS[1]]) == []
    assert list_withdrawn(contract, DAYS[0][:10], DAYS[0][10:]) == []


@parametrize_identities
def test_the_answer_replace_leaves_the_days_that_the_file_does_not_hold(identity):
    changed_day = [*DAYS[1][:5], DAYS[1][5] | {"quantity": "9"}, *DAYS[1][6:]]
    stored = [*DAYS[0], *DAYS[1], *DAYS[2]]
    again = [*changed_day, *DAYS[2], *DAYS[3]]
    withdrawn = list_withdrawn(make_contract(identity), stored, again, answer="replace")
    assert withdrawn == list(range(20, 40))


def test_the_answer_replace_follows_a_shifted_clock():
    again = shift_times(renumber_orders(DAYS[0][:-1]), hours=3)
    assert list_withdrawn(make_contract("key"), DAYS[0], again, answer="replace") == list(range(20))


def test_the_answer_replace_withdraws_only_the_suspected_rows_of_a_partial_day():
    again = [*renumber_orders(DAYS[0][-4:]), *DAYS[1]]
    withdrawn = list_withdrawn(make_contract("key"), DAYS[0], again, answer="replace")
    assert withdrawn == [16, 17, 18, 19]
