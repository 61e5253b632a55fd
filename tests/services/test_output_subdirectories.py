"""`--out` holds each file's rows once, however the inbox changes between two checks."""

import polars as pl
import pytest

from tests.sales import write_csv
from tests.services.test_duplicates import generate_sales


def count_written_rows(shop, inbox, **options):
    output_directory = shop.inbox.parent / "out"
    shop.check_all(inbox, output_directory=output_directory, use_subdirectories=True, **options)
    return {
        path.parent.name: len(pl.read_parquet(path))
        for path in output_directory.glob("*/*.parquet")
    }


@pytest.mark.parametrize("save", [False, True])
def test_a_file_that_gets_another_subdirectory_leaves_its_old_one(shop, save):
    write_csv(shop.inbox / "in/m.csv", generate_sales(5))
    assert count_written_rows(shop, "in", save=save) == {"m": 5}
    other = write_csv(shop.inbox / "in/m.txt", generate_sales(7, "B", seed=1))
    assert count_written_rows(shop, "in", save=save) == {"m.csv": 5, "m.txt": 7}
    other.unlink()
    assert count_written_rows(shop, "in", save=save) == {"m": 5, "m.txt": 7}


def test_a_subdirectory_that_has_another_files_rows_stays(shop):
    write_csv(shop.inbox / "monday/m.csv", generate_sales(5))
    count_written_rows(shop, "monday")
    write_csv(shop.inbox / "tuesday/m.csv", generate_sales(6, "B", seed=1))
    write_csv(shop.inbox / "tuesday/m.txt", generate_sales(7, "C", seed=2))
    assert count_written_rows(shop, "tuesday") == {"m": 5, "m.csv": 6, "m.txt": 7}


def test_a_subdirectory_that_shares_only_a_few_rows_stays(shop):
    write_csv(shop.inbox / "monday/m.csv", generate_sales(5))
    count_written_rows(shop, "monday")
    write_csv(
        shop.inbox / "tuesday/m.csv", [*generate_sales(5)[-2:], *generate_sales(6, "B", seed=1)]
    )
    write_csv(shop.inbox / "tuesday/m.txt", generate_sales(7, "C", seed=2))
    assert count_written_rows(shop, "tuesday") == {"m": 5, "m.csv": 8, "m.txt": 7}


@pytest.mark.parametrize("save", [False, True])
def test_a_file_that_becomes_a_copy_loses_its_subdirectory(shop, save):
    for name in ("late", "early"):
        write_csv(shop.inbox / f"in/{name}.csv", generate_sales(9))
        assert count_written_rows(shop, "in", save=save) == {name: 9}
