import random
from collections import Counter
from itertools import combinations

import numpy as np
import polars as pl
import pytest

from kiosko_dq.profiling.profile import profile_tables
from kiosko_dq.table.table import Table


def profile_columns(**columns):
    return profile_tables([Table.from_frame(pl.DataFrame(columns))])


def find_keys_naively(columns):
    keys = []
    for size in (1, 2, 3):
        for names in combinations(columns, size):
            rows = list(zip(*(columns[name] for name in names), strict=True))
            holds = len(set(rows)) == len(rows) and all(map(all, rows))
            if holds and not any(set(key) <= set(names) for key in keys):
                keys.append(names)
    return set(keys)


@pytest.mark.parametrize("seed", range(25))
def test_keys_and_duplicates_equal_those_of_a_naive_search(seed):
    generator = random.Random(seed)
    size = generator.randint(1, 25)
    columns = {}
    for name in "abcde":
        values = [f"v{number}" for number in range(generator.choice([2, 3, 6, 30]))]
        columns[name] = generator.choices(values + [""] * (generator.random() < 0.2), k=size)
    profile = profile_columns(**columns)
    assert set(profile.keys.minimal_keys) == find_keys_naively(columns)
    assert profile.duplicate_rows == size - len(set(zip(*columns.values(), strict=True)))

    pairs = Counter(pair for pair in zip(columns["a"], columns["b"], strict=True) if all(pair))
    check = profile.test_key(["a", "b"])
    assert (check.distinct, check.missing) == (len(pairs), size - pairs.total())
    assert check.extra_rows == pairs.total() - len(pairs)
    assert check.rows_involved == sum(count for count in pairs.values() if count > 1)


@pytest.mark.parametrize("repeat", [False, True])
def test_one_repeat_that_no_sample_shows_still_breaks_a_key(repeat):
    rows = np.arange(40_000)
    left, right = rows // 100, rows % 100
    right[-1] -= repeat
    assert (("a", "b") in profile_columns(a=left, b=right, n=rows).keys.minimal_keys) is not repeat


def test_parts_of_a_key_do_not_run_together():
    assert profile_columns(a=["1", "12"], b=["23", "3"]).test_key(["a", "b"]).holds


def test_an_identifier_ranks_above_an_accident():
    profile = profile_columns(total=[1.5, 2.5, 3.5], order_id=["A", "A", "B"], line_no=[1, 2, 1])
    assert profile.keys.minimal_keys == (("order_id", "line_no"), ("total",))
    assert (len(profile.keys.likely_keys), profile.grain) == (
        1,
        "One row for each order_id + line_no.",
    )


def test_a_failed_key_tells_duplicates_from_different_lines():
    profile = profile_columns(
        order_id=["A", "A", "A", "B", "B", "C", "C", "D", "", ""],
        price=["1.2", "1.20", "1.2", "", "2", "3", "4", "5", "6", "6"],
    )
    check = profile.keys.near_keys[0]
    assert (profile.keys.minimal_keys, check.columns) == ((), ("order_id",))
    assert (check.repeated_keys, check.rows_involved, check.extra_rows, check.missing) == (
        3,
        7,
        4,
        2,
    )
    assert (check.exact_duplicates, check.different_lines) == (2, 2)
    assert (check.identical_keys, check.compatible_keys, check.conflicting_keys) == (1, 1, 1)
    assert [location.line for location in check.examples[0].lines] == [2, 3, 4]


def test_a_few_repeated_ids_are_faults_and_many_are_the_lines_of_orders():
    faulty = profile_columns(order_id=["A", "A", "B", "C"], total=[1.5, 2.5, 1.5, 1.5])
    assert (faulty.repeated_id_count, faulty.suggested_key) == (1, ("order_id",))
    lines = profile_columns(order_id=list("AABBCCDD"), total=[1.5, 2.5] * 4)
    assert lines.repeated_id_count == 0
    assert "a line of an order" in lines.grain


def test_the_profile_says_when_it_did_not_combine_every_column():
    profile = profile_columns(**{f"c{index}": ["x", "y"] * 5 for index in range(30)}, n=range(10))
    assert "24 of 30" in profile.keys.limit_notes[0]
