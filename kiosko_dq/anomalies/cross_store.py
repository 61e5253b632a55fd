"""Anomalies that no single store's history shows: rows without a store, and copied days."""

from collections.abc import Iterator
from datetime import date

import polars as pl

from kiosko_dq.anomalies.model import Anomaly, round_amount
from kiosko_dq.anomalies.monitor_model import MIN_SAMPLE_SIZE
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.anomalies.thresholds import MIN_HISTORY_DAYS
from kiosko_dq.contract.model import Contract
from kiosko_dq.table.formatting import format_percentage

# The share of rows without a store is anomalous above twice this quantile of the previous days'
# shares, plus this margin.
_HIGH_QUANTILE = 0.85
_MIN_SHARE_RISE = 0.12
# Two partitions that agree on all of these metrics hold the same sales.
_FINGERPRINT_COLUMNS = ["rows", "minutes", "revenue"]


def find_candidate_days(metrics: pl.DataFrame) -> set[date]:
    """Return the days that may have an anomaly, given one row for each `store` and `day`.

    This is one query for any number of days, and it rules out nearly all of them.
    """
    is_candidate = pl.col("store").is_null()
    if all(column in metrics for column in _FINGERPRINT_COLUMNS):
        is_candidate |= pl.struct("rows", "minutes", pl.col("revenue").round(2)).is_duplicated()
    return set(metrics.filter(is_candidate, pl.col("rows") >= MIN_SAMPLE_SIZE)["day"])


def detect_cross_store_anomalies(
    current_metrics: pl.DataFrame,
    previous_metrics: pl.DataFrame,
    contract: Contract,
    store_names: StoreNames,
) -> Iterator[tuple[int, Anomaly]]:
    """Yield each anomaly with the index of its row in `current_metrics`.

    Both frames have the partition counts and metrics, with one row for each `store` and `day`.
    """
    if previous_metrics["day"].n_unique() < MIN_HISTORY_DAYS:
        return
    current = current_metrics.with_row_index().drop_nulls("day")
    if contract.get_action("missing_cells") != "off" and contract.roles.store:
        yield from _detect_rows_without_store(current, previous_metrics, contract.roles.store)
    has_fingerprints = all(
        column in current and column in previous_metrics for column in _FINGERPRINT_COLUMNS
    )
    if contract.get_action("copied_day") != "off" and has_fingerprints:
        yield from _detect_copied_days(current, previous_metrics, store_names)


def _detect_rows_without_store(
    current: pl.DataFrame, previous: pl.DataFrame, store_column: str
) -> Iterator[tuple[int, Anomaly]]:
    if not current["store"].has_nulls():
        return
    row_count = pl.col("rows")
    has_no_store = pl.col("store").is_null()
    daily_share = row_count.filter(has_no_store).sum() / row_count.sum()
    previous_shares = previous.group_by("day").agg(share=daily_share)["share"]
    usual_share = previous_shares.quantile(0.5) or 0
    max_share = 2 * (previous_shares.quantile(_HIGH_QUANTILE) or 0) + _MIN_SHARE_RISE
    anomalous = current.with_columns(share=row_count / row_count.sum().over("day")).filter(
        has_no_store, row_count >= MIN_SAMPLE_SIZE, pl.col("share") > max_share
    )
    for partition in anomalous.iter_rows(named=True):
        anomaly = Anomaly(
            "missing_cells",
            f"{format_percentage(partition['share'])} of the rows have no {store_column}. "
            f"It is usually about {format_percentage(usual_share)}.",
            amount=round_amount(partition.get("revenue")),
            column=store_column,
        )
        yield partition["index"], anomaly


def _detect_copied_days(
    current: pl.DataFrame, previous: pl.DataFrame, store_names: StoreNames
) -> Iterator[tuple[int, Anomaly]]:
    """Detect partitions that equal the store's previous day, or another store's same day."""
    columns = [pl.col("store", "day", "rows", "minutes"), pl.col("revenue").round(2)]
    partitions = (
        pl.concat(
            [previous.select(columns), current.select(*columns, "index")], how="diagonal_relaxed"
        )
        .filter(pl.col("rows") >= MIN_SAMPLE_SIZE, pl.col("minutes") > 0)
        .drop_nulls(_FINGERPRINT_COLUMNS)
    )
    if not partitions.select(_FINGERPRINT_COLUMNS).is_duplicated().any():
        return
    store = pl.col("store")
    equals_previous_day = pl.all_horizontal(
        store.eq_missing(store.shift()),
        *(pl.col(column) == pl.col(column).shift() for column in _FINGERPRINT_COLUMNS),
    )
    copies = (
        partitions.sort("store", "day")
        .with_columns(
            original_day=pl.when(equals_previous_day).then(pl.col("day").shift()),
            original_store=store.first().over("day", *_FINGERPRINT_COLUMNS),
        )
        .filter(pl.col("original_day").is_not_null() | (pl.col("original_store") != store))
    )
    # In a source of standing orders, equal days are normal.
    previous_copy_count = copies.filter(pl.col("index").is_null())["day"].n_unique()
    if 2 * previous_copy_count >= previous["day"].n_unique() - 1:
        return
    for copy in copies.drop_nulls("index").iter_rows(named=True):
        subject = store_names.format_store(copy["store"]) if copy["store"] else "The shop"
        if copy["original_day"]:
            original = f"on {copy['original_day']}"
        else:
            original = store_names.format_store(copy["original_store"])
        anomaly = Anomaly(
            "copied_day",
            f"{subject} has the same number of rows, times and takings as {original}.",
            stores=(copy["store"],) if copy["store"] else (),
            amount=abs(copy["revenue"]),
        )
        yield copy["index"], anomaly
