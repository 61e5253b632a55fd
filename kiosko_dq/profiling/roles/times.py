"""Finds the column that says when a sale was made: the earliest that is nearly always filled."""

import numpy as np

from kiosko_dq.contract.model import TEMPORAL_TYPES
from kiosko_dq.profiling.column_names import UNKNOWN, get_meanings, has_meaning
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    FloatArray,
    compute_fill_ratio,
    compute_ratio,
)
from kiosko_dq.profiling.time_summary import find_time_of_day_column
from kiosko_dq.profiling.typed_column import TypedColumn

# A candidate must be filled at least this often, relative to the fullest time column.
_MIN_RELATIVE_FILL_RATIO = 0.9
# A business date differs from the timestamp's date only on the sales after midnight.
_MIN_SAME_DAY_RATIO = 0.8
_MIN_PRECEDING_RATIO = 0.95
# An order is shipped, paid and settled within about this many days.
_MAX_ORDER_LEAD_DAYS = 30
_LATER_EVENT_MEANINGS = ("later", "sent", "payment", "extra", "return", "void")


def find_time_column(sample: RowSample) -> TypedColumn | None:
    candidates = _list_time_candidates(sample)
    if not candidates:
        return None
    # A product's listing date precedes every sale, so a plain `Order date` outranks it.
    candidates = [column for column in candidates if _has_sale_time_name(column)] or candidates
    candidates = [
        column
        for column in candidates
        if not any(_is_long_before(sample, column, other) for other in candidates)
    ] or candidates
    earliest = candidates[0]
    for column in candidates[1:]:
        day_differences = _subtract_days(sample, column, earliest)
        if compute_ratio(day_differences < 0) > compute_ratio(day_differences > 0):
            earliest = column

    def rank_same_day_column(column: TypedColumn) -> tuple[bool, ...]:
        has_time_of_day = column.type == "timestamp" or bool(
            find_time_of_day_column(sample.dataset, column.name)
        )
        return (
            not has_meaning(column.name, *_LATER_EVENT_MEANINGS),
            has_time_of_day,
            has_meaning(column.name, "order", "sale"),
            column is earliest,
        )

    same_day_columns = [column for column in candidates if _is_same_day(sample, column, earliest)]
    return max(same_day_columns, key=rank_same_day_column, default=earliest)


def list_rival_time_columns(sample: RowSample, time: TypedColumn) -> list[TypedColumn]:
    """Return the other columns that could be the sale's time, and that give other days.

    A column is ruled out if it never precedes `time`, or if its name is that of a later event.
    """
    rivals = []
    for column in _list_time_candidates(sample):
        if _is_same_day(sample, column, time) or has_meaning(column.name, *_LATER_EVENT_MEANINGS):
            continue
        is_explicit = _has_sale_time_name(time) and has_meaning(time.name, "order", "sale")
        if is_explicit and _is_long_before(sample, column, time):
            continue
        day_differences = _subtract_days(sample, column, time)
        if len(day_differences) and compute_ratio(day_differences >= 0) < _MIN_PRECEDING_RATIO:
            rivals.append(column)
    return rivals


def _list_time_candidates(sample: RowSample) -> list[TypedColumn]:
    columns = [
        column
        for column in sample.list_columns(TEMPORAL_TYPES)
        if not has_meaning(column.name, "person", "sending")
    ]
    fill_ratios = [compute_fill_ratio(sample.get_labels(column)) for column in columns]
    min_fill_ratio = _MIN_RELATIVE_FILL_RATIO * max(fill_ratios, default=0)
    return [
        column
        for column, fill_ratio in zip(columns, fill_ratios, strict=True)
        if fill_ratio >= min_fill_ratio
    ]


def _has_sale_time_name(column: TypedColumn) -> bool:
    """Return whether the name means only `order time`, `sale date`, `timestamp` or the like."""
    meanings = get_meanings(column.name)
    return UNKNOWN not in meanings and "time" in meanings and meanings <= {"time", "order", "sale"}


def _subtract_days(sample: RowSample, first: TypedColumn, second: TypedColumn) -> FloatArray:
    """Return the days from `second` to `first`, for the rows that have both."""
    differences = sample.get_days(first) - sample.get_days(second)
    return differences[~np.isnan(differences)]


def _is_long_before(sample: RowSample, first: TypedColumn, second: TypedColumn) -> bool:
    """Return whether `first` is like a customer's sign-up: long before, and over a wider span."""
    lead_days = _subtract_days(sample, second, first)
    if not len(lead_days) or has_meaning(second.name, *_LATER_EVENT_MEANINGS):
        return False
    has_wider_span = np.nanstd(sample.get_days(first)) > np.nanstd(sample.get_days(second))
    return bool(has_wider_span and np.median(lead_days) > _MAX_ORDER_LEAD_DAYS)


def _is_same_day(sample: RowSample, first: TypedColumn, second: TypedColumn) -> bool:
    return compute_ratio(_subtract_days(sample, first, second) == 0) >= _MIN_SAME_DAY_RATIO
