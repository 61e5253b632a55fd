"""Stores the daily prices that came with a source pack, whose runs are on another machine."""

from datetime import date
from functools import lru_cache
from pathlib import Path

import polars as pl

from kiosko_dq.errors import StorageError
from kiosko_dq.files.directories import may_exist
from kiosko_dq.pricing.learned_prices import (
    DAILY_PRICES_SCHEMA,
    LEARNED_PRICES_SCHEMA,
    sum_learned_prices,
)
from kiosko_dq.storage.source_names import resolve_source_name

_PRICES_FILE_NAME = "learned.parquet"


def read_daily_prices(home: Path, source_name: str) -> pl.DataFrame:
    """Return the source's imported prices in `DAILY_PRICES_SCHEMA`, or an empty frame."""
    path = _get_prices_path(home, source_name)
    if not may_exist(path):
        return DAILY_PRICES_SCHEMA.to_frame()
    return _read_prices_file(path, path.stat().st_mtime_ns)


def write_daily_prices(source_directory: Path, daily_prices: pl.DataFrame) -> None:
    """Write `daily_prices` as the imported prices of the source in `source_directory`."""
    with (source_directory / _PRICES_FILE_NAME).open("wb") as output_file:
        daily_prices.write_parquet(output_file)


def sum_imported_prices(
    home: Path, source_name: str, before: date | None, local_counts: pl.DataFrame
) -> pl.DataFrame:
    """Return the imported prices of the days before `before`, in `LEARNED_PRICES_SCHEMA`.

    A day on which `local_counts` has accepted rows is left out, so that it does not count twice.
    """
    path = _get_prices_path(home, source_name)
    if before is None or not may_exist(path):
        return LEARNED_PRICES_SCHEMA.to_frame()
    modified_ns = path.stat().st_mtime_ns
    imported_days = _read_prices_file(path, modified_ns)["day"].unique()
    earlier_days = frozenset(day for day in imported_days if day < before)
    local_days = local_counts.filter(pl.col("accepted") > 0)["day"]
    return _sum_days(path, modified_ns, earlier_days.difference(local_days))


def _get_prices_path(home: Path, source_name: str) -> Path:
    return home / "sources" / resolve_source_name(home, source_name) / _PRICES_FILE_NAME


@lru_cache(maxsize=1)
def _read_prices_file(path: Path, modified_ns: int) -> pl.DataFrame:
    """Read the file at `path`. `modified_ns` serves only as a part of the cache key."""
    try:
        return pl.read_parquet(path, glob=False).select(*DAILY_PRICES_SCHEMA).drop_nulls("day")
    except (OSError, pl.exceptions.PolarsError) as error:
        raise StorageError(f"{path} is damaged. Delete it, and save the pack again.") from error


@lru_cache(maxsize=2)
def _sum_days(path: Path, modified_ns: int, days: frozenset[date]) -> pl.DataFrame:
    is_selected = pl.col("day").is_in(pl.Series(list(days), dtype=pl.Date).implode())
    return sum_learned_prices(_read_prices_file(path, modified_ns).filter(is_selected))
