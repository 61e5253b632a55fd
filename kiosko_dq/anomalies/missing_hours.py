"""Detects lost sales by time of day: a late start, an early stop, or a gap in between.

Opening earlier or closing later loses no sale, and is not reported.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from kiosko_dq.anomalies.metric_names import TIMED_ROW_COUNT
from kiosko_dq.anomalies.model import Anomaly, format_clock_time
from kiosko_dq.anomalies.partition_history import PartitionHistory
from kiosko_dq.anomalies.thresholds import (
    MIN_HISTORY_DAYS,
    MIN_WEEKS_FOR_RANGE,
    FloatArray,
    IndexArray,
    compute_median,
)

_Edge = Literal["first", "last"]
"""The first or the last sale of a day. It also names the metric with that sale's minute."""

# A gap, or the interval before the first or after the last sale, is not empty by chance if it
# should have had this many independent sales. A day has many possible gaps, but only two edges.
_MIN_GAP_SALES = 12
_MIN_EDGE_SALES = 8
# The hours of a gap are normally busy if they were empty on at most one previous day in this many.
_DAYS_PER_IDLE_DAY = 20
# An edge must have moved by this many minutes, over an interval that holds this share of the rows
# on all but the quietest previous days.
_MIN_EDGE_MINUTES = 60
_MIN_LOST_SHARE = 0.1
_QUIET_DAY_QUANTILE = 0.15
# Below this lost share, the day's row count must also have fallen, by this ratio of the share. If
# it has not, the customers came at other times.
_CERTAIN_LOST_SHARE = 0.25
_MIN_VISIBLE_LOSS_RATIO = 0.5


def detect_missing_hours(partition: PartitionHistory) -> Iterator[Anomaly]:
    """Yield an anomaly for each part of the day that unexpectedly has no sales."""
    timed_counts = partition.table.metrics.get(TIMED_ROW_COUNT)
    if timed_counts is None or partition.contract.get_action("hours") == "off":
        return
    indexes = partition.reference_indexes[timed_counts[partition.reference_indexes] > 0]
    if timed_counts[partition.index] > 0 and len(indexes) >= MIN_HISTORY_DAYS:
        yield from _detect_moved_edge(partition, indexes, "first")
        yield from _detect_moved_edge(partition, indexes, "last")
        yield from _detect_gaps(partition, indexes)


def _detect_moved_edge(
    partition: PartitionHistory, indexes: IndexArray, edge: _Edge
) -> Iterator[Anomaly]:
    """Detect a `first` sale that is too late, or a `last` sale that is too early."""
    table = partition.table
    minutes = table.metrics[edge]
    minute = minutes[partition.index]
    same_weekdays = indexes[partition.is_same_weekday(indexes)]
    if len(same_weekdays) >= MIN_WEEKS_FOR_RANGE:
        indexes = same_weekdays
    usual_minute = compute_median(minutes[indexes])
    direction = 1 if edge == "first" else -1
    is_much_longer = direction * (minute - minutes) >= _MIN_EDGE_MINUTES
    if direction * (minute - usual_minute) < _MIN_EDGE_MINUTES:
        return
    # A short Sunday is normal if the last Sundays were as short, and so is a monthly short day.
    if len(same_weekdays) and not is_much_longer[same_weekdays[-2:]].any():
        return
    if len(partition.monthly_indexes) == 2 and not is_much_longer[partition.monthly_indexes].any():
        return

    shares_before = _compute_shares_before(partition, indexes, minute)
    missed_shares = shares_before if edge == "first" else 1 - shares_before
    usual_row_count = float(np.median(table.row_counts[indexes]))
    if not _is_loss_significant(partition, indexes, missed_shares):
        return
    verb, preposition = ("starts", "from") if edge == "first" else ("stops", "until")
    day_start_hour = partition.contract.day_starts_at
    limit = usual_minute + direction * _MIN_EDGE_MINUTES
    yield Anomaly(
        "hours",
        f"{partition.subject} {verb} at {format_clock_time(minute, day_start_hour)}. It usually "
        f"sells {preposition} about {format_clock_time(round(usual_minute, -1), day_start_hour)}.",
        amount=partition.estimate_amount(float(np.median(missed_shares)) * usual_row_count),
        column=edge,
        series=partition.build_series(
            f"The {edge} sale",
            "clock",
            minutes,
            indexes=indexes,
            low=limit if edge == "last" else -np.inf,
            high=limit if edge == "first" else np.inf,
        ),
    )


def _compute_shares_before(
    partition: PartitionHistory, indexes: IndexArray, minute: float
) -> FloatArray:
    """Return the share of each day's rows before `minute`, taking sales as even within an hour."""
    table = partition.table
    hour_weights = (minute / 60 - np.arange(24)).clip(0, 1)
    shares: FloatArray = table.hourly_counts[indexes] @ hour_weights
    return shares / table.metrics[TIMED_ROW_COUNT][indexes]


def _is_loss_significant(
    partition: PartitionHistory, indexes: IndexArray, missed_shares: FloatArray
) -> bool:
    """Return whether an empty interval matters, given its share of each previous day's rows."""
    table = partition.table
    lost_share = np.quantile(missed_shares, _QUIET_DAY_QUANTILE)
    lost_sales = lost_share * np.median(table.independent_sale_counts[indexes])
    if lost_share < _MIN_LOST_SHARE or lost_sales < _MIN_EDGE_SALES * partition.margin_factor:
        return False
    row_count_drop = 1 - table.row_counts[partition.index] / np.median(table.row_counts[indexes])
    is_visible = row_count_drop >= _MIN_VISIBLE_LOSS_RATIO * lost_share
    return bool(is_visible or lost_share >= _CERTAIN_LOST_SHARE)


def _detect_gaps(partition: PartitionHistory, indexes: IndexArray) -> Iterator[Anomaly]:
    """Detect runs of empty hours between the first and the last sale."""
    table = partition.table
    hourly_counts = table.hourly_counts[partition.index]
    is_inside = (np.cumsum(hourly_counts) > 0) & (np.cumsum(hourly_counts[::-1])[::-1] > 0)
    is_gap = is_inside & (hourly_counts == 0)
    gaps = np.flatnonzero(np.diff(is_gap, prepend=False, append=False)).reshape(-1, 2)
    for start_hour, end_hour in gaps:
        gap_hours = table.hourly_counts[:, start_hour:end_hour]
        gap_counts = gap_hours[indexes].sum(axis=1)
        was_idle = gap_counts == 0
        if was_idle.sum() > max(1, len(indexes) // _DAYS_PER_IDLE_DAY):
            continue
        if was_idle[partition.is_same_weekday(indexes)].sum() >= 2:
            continue
        usual_share = np.median(gap_counts / table.metrics[TIMED_ROW_COUNT][indexes])
        expected_sales = usual_share * table.independent_sale_counts[partition.index]
        if expected_sales < _MIN_GAP_SALES * partition.margin_factor:
            continue
        start_time = format_clock_time(60 * start_hour, partition.contract.day_starts_at)
        end_time = format_clock_time(60 * end_hour, partition.contract.day_starts_at)
        interval = f"between {start_time} and {end_time}"
        usual_count = np.median(gap_counts)
        yield Anomaly(
            "hours",
            f"{partition.subject} has no sales {interval}. "
            f"It usually has about {usual_count:,.0f} rows then.",
            amount=partition.estimate_amount(usual_count),
            series=partition.build_series(
                f"Rows {interval}", "rows", gap_hours.sum(axis=1), indexes=indexes, low=1
            ),
        )
