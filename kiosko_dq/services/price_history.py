"""Loads the prices that a source's saved business days add to its baseline."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import StorageError
from kiosko_dq.pricing.learned_prices import LEARNED_PRICES_SCHEMA, sum_learned_prices
from kiosko_dq.pricing.store_prices import pool_store_prices
from kiosko_dq.storage.daily_aggregates import (
    DailyAggregate,
    RunIdsByDay,
    list_distinct_run_ids,
    split_by_day,
)
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.validation.price_counts import summarize_prices_by_day

SAVED_PRICES_SCHEMA = pl.Schema(
    {
        "store": pl.String,
        "day": pl.Date,
        "product": pl.String,
        "flagged": pl.Boolean,
        "accepted": pl.Int64,
        "taught": pl.Int64,
        "price": pl.Float64,
        "most": pl.Float64,
        "quantity": pl.Float64,
    }
)
"""The columns of a run's stored price counts that services read. See `count_prices`."""
_PRICE_KEY = ["product", "price"]


def load_learned_prices(
    snapshot: Snapshot,
    contract: Contract,
    before: date | None,
    excluded_run_ids: Collection[str] = (),
) -> pl.DataFrame:
    """Return the prices of the business days before `before`, in `LEARNED_PRICES_SCHEMA`.

    They include the prices that were imported with a source pack.
    """
    earlier_counts = (
        snapshot.catalog.get_source_counts(contract.name)
        .select("id", "day", "accepted")
        .filter(
            pl.col("day") < pl.lit(before, pl.Date), ~pl.col("id").is_in(list(excluded_run_ids))
        )
    )
    daily_prices = open_daily_prices(snapshot, contract, earlier_counts)

    def pool_days(run_ids_by_day: RunIdsByDay) -> Iterator[pl.DataFrame]:
        return map(pool_store_prices, daily_prices.iter_days(run_ids_by_day))

    pooled_prices = replace(daily_prices, name=f"baseline/{contract.name}", compute_days=pool_days)
    local_prices = pooled_prices.load_total(LEARNED_PRICES_SCHEMA.to_frame())
    imported_prices = snapshot.read_imported_prices(contract.name, before)
    if imported_prices.is_empty():
        return local_prices
    return sum_learned_prices(pl.concat([imported_prices, local_prices], how="diagonal_relaxed"))


def load_prices_by_day(
    snapshot: Snapshot, contract: Contract, partition_counts: pl.DataFrame
) -> dict[date, pl.DataFrame]:
    """Return what each day of `partition_counts` adds to the baseline, before stores are pooled."""
    daily_prices = open_daily_prices(snapshot, contract, partition_counts)
    run_ids_by_day = daily_prices.get_run_ids_by_day()
    return dict(zip(run_ids_by_day, daily_prices.iter_days(run_ids_by_day), strict=True))


def open_daily_prices(
    snapshot: Snapshot, contract: Contract, partition_counts: pl.DataFrame
) -> DailyAggregate:
    """Return the cached aggregate of the prices that `partition_counts`' runs accepted each day."""
    has_prices = bool(contract.roles.product and contract.roles.price_column)
    accepted_counts = partition_counts.filter(pl.col("accepted") > 0, has_prices)

    def summarize_days(run_ids_by_day: RunIdsByDay) -> list[pl.DataFrame]:
        price_counts = read_run_prices(snapshot, list_distinct_run_ids(run_ids_by_day))
        price_counts = price_counts.filter(pl.col("day").is_in(list(run_ids_by_day)))
        return split_by_day(summarize_prices_by_day(price_counts), run_ids_by_day)

    return DailyAggregate(
        snapshot, f"prices/{contract.name}", accepted_counts, summarize_days, sum_learned_prices
    )


def load_warned_prices(snapshot: Snapshot, run_ids: Sequence[str]) -> pl.DataFrame:
    """Return the `product`, `price` and `day` that these runs flagged and added to the baseline."""
    price_counts = read_run_prices(snapshot, run_ids)
    return price_counts.filter("flagged", pl.col("taught") > 0).select(*_PRICE_KEY, "day")


def find_runs_to_warn(
    snapshot: Snapshot, contract: Contract, warned_prices: pl.DataFrame
) -> list[str]:
    """Return the runs that are now the first to sell at one of `warned_prices`.

    A price that only warns is flagged on its first day alone. When the run of that day is
    withdrawn, the next run with the price must be revalidated, so that the price stays flagged.
    """
    source_counts = snapshot.catalog.get_source_counts(contract.name)
    later_counts = source_counts.filter(pl.col("day") >= warned_prices["day"].min())
    daily_prices = open_daily_prices(snapshot, contract, later_counts)
    remaining_prices = warned_prices
    first_run_ids = []
    for day, run_ids in daily_prices.get_run_ids_by_day().items():
        sold_prices = daily_prices.load_day(day, run_ids).join(remaining_prices, _PRICE_KEY, "semi")
        unflagged_prices = sold_prices.filter(pl.col("asked_on").is_null())
        if unflagged_prices.height:
            for run_id in run_ids:
                run_prices = read_run_prices(snapshot, [run_id])
                if run_prices.join(unflagged_prices, _PRICE_KEY, "semi").height:
                    first_run_ids.append(run_id)
        remaining_prices = remaining_prices.join(sold_prices, _PRICE_KEY, "anti")
        if remaining_prices.is_empty():
            break
    return first_run_ids


def read_run_prices(snapshot: Snapshot, run_ids: Sequence[str]) -> pl.DataFrame:
    """Return the price counts of the readable runs among `run_ids`, in `SAVED_PRICES_SCHEMA`."""
    frames = [SAVED_PRICES_SCHEMA.to_frame()]
    for run_id in snapshot.catalog.sort_run_ids(run_ids):
        with suppress(StorageError):
            frames.append(snapshot.open_run(run_id, verify=False).get_learned_price_counts())
    return pl.concat(frames, how="diagonal_relaxed")[SAVED_PRICES_SCHEMA.names()]
