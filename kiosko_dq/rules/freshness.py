"""The freshness rule: each store's newest sale was recent when the file arrived."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.table.timestamps import UTC_TIMESTAMP


def compute_store_lateness(
    partitions: pl.DataFrame, contract: Contract, arrival_times: Sequence[datetime | None]
) -> pl.DataFrame:
    """Return the columns `age` and `late`, with a row for each row of `Partitions.frame`.

    `age` is the time from a store's newest sale to the arrival of its delivery. Both columns are
    null except in the partition that holds that sale, so each store is assessed once.
    """
    newest = pl.col("newest")
    store = pl.col("store")
    has_newest_sale = newest == newest.max().over("part", "store")
    # Rows with no store count as a store only in a delivery that names no store at all.
    is_store = store.is_not_null() | (store.count().over("part") == 0)
    is_assessed = has_newest_sale & is_store & (contract.get_action("late") != "off")
    arrival_time = pl.Series(arrival_times, dtype=UTC_TIMESTAMP).gather(partitions["part"])
    ages = partitions.select(age=pl.when(is_assessed).then(pl.lit(arrival_time) - newest))
    return ages.with_columns(late=pl.col("age") > timedelta(hours=contract.freshness_hours))
