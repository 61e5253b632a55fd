"""Summarizes the time column: its span, and the row count of each day and hour."""

from dataclasses import dataclass
from datetime import date, timedelta
from math import ceil, floor
from statistics import median
from typing import Any, Literal

import polars as pl

from kiosko_dq.contract.model import Roles, Volume
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.typed_column import TypedColumn

NO_OFFSET = "none"
"""The key in `TimeSummary.offsets` of the times that have no UTC offset."""
_MIN_COUNTS_FOR_A_RANGE = 3


@dataclass(frozen=True)
class NormalRange:
    """The median row count, and the inclusive range around it. The names are JSON keys."""

    usual: float
    low: int
    high: int

    def classify_count(self, row_count: int) -> Literal["low", "normal", "high"]:
        if row_count < self.low:
            return "low"
        return "high" if row_count > self.high else "normal"


@dataclass(frozen=True)
class TimeSummary:
    """Days and hours are wall-clock ones, whatever the UTC offset. The names are JSON keys."""

    column: str
    time_from: str | None
    """The column that holds the time of day, where `column` holds only dates."""
    first_day: date
    last_day: date
    days: dict[date, int]
    days_without_rows: int
    normal_day: NormalRange | None
    hours: tuple[int, ...]
    """The row count of each of the 24 hours. It is empty where there are only dates."""
    offsets: dict[str, int]


def compute_normal_range(row_counts: list[int]) -> NormalRange | None:
    """Return the contract's default volume range around the median, or None with too few counts."""
    if len(row_counts) < _MIN_COUNTS_FOR_A_RANGE:
        return None
    median_count = median(row_counts)
    thresholds = Volume()
    lower_threshold = round(median_count * (1 - thresholds.below), 6)
    upper_threshold = round(median_count * (1 + thresholds.above), 6)
    return NormalRange(median_count, floor(lower_threshold) + 1, ceil(upper_threshold) - 1)


def find_time_of_day_column(dataset: Dataset, date_column: str | None) -> TypedColumn | None:
    """Return the column of clock times nearest to `date_column`, if that holds only dates."""
    if date_column is None or dataset.columns[date_column].type != "date":
        return None
    names = list(dataset.columns)
    date_index = names.index(date_column)

    def measure_distance(column: TypedColumn) -> tuple[int, bool]:
        """Of two columns at the same distance, the one after the date is nearer."""
        index = names.index(column.name)
        return abs(index - date_index), index < date_index

    candidates = [column for column in dataset.columns.values() if column.type == "time"]
    return min(candidates, key=measure_distance, default=None)


def summarize_time(dataset: Dataset, roles: Roles) -> TimeSummary | None:
    column = dataset.columns.get(roles.time or "")
    if column is None or column.wall_clock is None or not column.typed.count():
        return None
    time_of_day = find_time_of_day_column(dataset, roles.time)
    hour_column = column if column.type == "timestamp" else time_of_day
    hours: tuple[int, ...] = ()
    if hour_column:
        rows_by_hour = _count_rows_by(hour_column, pl.col("wall").dt.hour())
        hours = tuple(rows_by_hour.get(hour, 0) for hour in range(24))
    rows_by_day = _count_rows_by(column, pl.col("wall").dt.date())
    rows_by_offset = _count_rows_by(hour_column or column, pl.col("offset"))
    first_day = min(rows_by_day)
    last_day = max(rows_by_day)
    return TimeSummary(
        column=column.name,
        time_from=time_of_day.name if time_of_day else None,
        first_day=first_day,
        last_day=last_day,
        days=rows_by_day,
        days_without_rows=(last_day - first_day).days + 1 - len(rows_by_day),
        normal_day=compute_normal_range(list(rows_by_day.values())),
        hours=hours,
        offsets={
            _format_offset(offset): count for offset, count in rows_by_offset.items() if count
        },
    )


def _count_rows_by(column: TypedColumn, group: pl.Expr) -> dict[Any, int]:
    """Count the parsed rows by `group`, an expression over the columns `wall` and `offset`."""
    assert column.wall_clock is not None
    entries = column.wall_clock.with_columns(row_count=column.counts).drop_nulls("wall")
    counts = entries.group_by(group=group).agg(pl.col("row_count").sum()).sort("group")
    return dict(counts.iter_rows())


def _format_offset(offset: timedelta | None) -> str:
    if offset is None:
        return NO_OFFSET
    hours, minutes = divmod(abs(int(offset.total_seconds())) // 60, 60)
    sign = "-" if offset < timedelta(0) else "+"
    return f"{sign}{hours:02}:{minutes:02}"
