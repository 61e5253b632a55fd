"""Copies inside one file."""

import polars as pl

from kiosko_dq.deduplication.within_file import DuplicateGroups
from tests.deduplication.sales import compute_statistics, generate_sales, make_contract


def resolve_rows(rows, contract, failed_rows=(), chosen_rows=()):
    """Return the `match` of each row that must not count."""
    groups = DuplicateGroups.from_batch(
        compute_statistics(rows, contract), pl.Series(dtype=pl.UInt32)
    )
    is_failed = pl.Series([row in failed_rows for row in range(len(rows))])
    chosen = pl.Series(chosen_rows, dtype=pl.UInt32)
    return dict(groups.resolve(is_failed, is_failed & False, chosen)["row", "match"].rows())


def test_the_first_copy_with_no_failure_is_accepted():
    (sale,) = generate_sales(1)
    rows = [sale | {"price": ""}, sale, sale]
    assert resolve_rows(rows, make_contract("key"), [0]) == {0: "key_copy", 2: "key_copy"}


def test_a_conflict_is_open_until_a_copy_is_chosen():
    (sale,) = generate_sales(1)
    rows = [sale, sale, sale | {"quantity": "9"}]
    contract = make_contract("key")
    assert resolve_rows(rows, contract) == dict.fromkeys(range(3), "open_conflict")
    assert resolve_rows(rows, contract, chosen_rows=[0, 1]) == dict.fromkeys(
        [1, 2], "rejected_copy"
    )


def test_two_tills_in_one_file_make_no_batch_but_a_repeated_run_does():
    contract = make_contract()
    for seed in range(0, 8, 2):
        rows = [
            *generate_sales(600, seed=seed, step=60),
            *generate_sales(600, seed=seed + 1, step=60),
        ]
        assert resolve_rows(rows, contract) == {}
    assert sorted(resolve_rows([*rows, *rows[100:112]], contract)) == list(range(1_200, 1_212))
