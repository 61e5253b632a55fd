"""Finds the column that groups lines into orders, and the columns that describe a whole order."""

import numpy as np

from kiosko_dq.contract.model import TEMPORAL_TYPES
from kiosko_dq.profiling.column_names import NameMatch, get_meanings, match_role
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    BoolArray,
    FloatArray,
    compute_constancy,
    compute_fill_ratio,
    compute_ratio,
    count_distinct,
)
from kiosko_dq.profiling.time_summary import find_time_of_day_column
from kiosko_dq.profiling.typed_column import TypedColumn

LABEL_TYPES = ("text", "integer")
CODE_PATTERN = r"^\S*[0-9]\S*$"
ROUNDED_ID_PATTERN = r"(?i)^[0-9](?:[.,][0-9]+)?e\+[0-9]+$"

# These two ratios leave room for the errors that real files have.
_NEARLY_ALL = 0.95
_MOST = 0.8
_MAX_MEAN_LINES_PER_ORDER = 100
# A bare `order` with nine values is a position, where `transaction_id` has thousands.
_MIN_DISTINCT_ID_RATIO = 0.1
_MIN_LATER_LINES = 3


def is_usable_identifier(sample: RowSample, column: TypedColumn) -> bool:
    """Return False for a column that is often empty, or that a spreadsheet rounded to `4E+17`."""
    is_filled = compute_fill_ratio(sample.get_labels(column)) >= _MOST
    return is_filled and sample.compute_match_ratio(column, ROUNDED_ID_PATTERN) < 1 - _MOST


def find_order_column(sample: RowSample, time: TypedColumn | None) -> TypedColumn | None:
    """Return the column whose values each have one time, on consecutive lines."""
    time_of_day = find_time_of_day_column(sample.dataset, time.name) if time else None
    times = sample.get_labels(time_of_day or time)
    days = sample.get_days(time)

    def rank_column(column: TypedColumn) -> tuple[int, ...]:
        ids = sample.get_labels(column)
        has_many_ids = count_distinct(ids) > _MIN_DISTINCT_ID_RATIO * count_distinct(times)
        groups_lines = compute_ratio(find_first_lines(sample, column)) < _NEARLY_ALL
        return (
            is_usable_identifier(sample, column),
            has_many_ids,
            match_role(column.name, "order"),
            _has_single_time_per_id(times, ids, days, min_ratio=_MOST),
            groups_lines,
            count_distinct(ids),
        )

    candidates = [
        column
        for column in sample.list_candidates("order", types=LABEL_TYPES)
        if _can_be_order(sample, column, times=times, days=days)
    ]
    return max(candidates, key=rank_column, default=None)


def _can_be_order(
    sample: RowSample, column: TypedColumn, *, times: FloatArray, days: FloatArray
) -> bool:
    ids = sample.get_labels(column)
    id_count = count_distinct(ids)
    name_match = match_role(column.name, "order")
    run_count = int(find_first_lines(sample, column).sum())
    if id_count < 2 < len(sample) or run_count * _MAX_MEAN_LINES_PER_ORDER < len(sample):
        return False
    is_on_first_lines = name_match == NameMatch.CERTAIN and _is_id_on_first_line_only(
        sample, column
    )
    if not (is_usable_identifier(sample, column) or is_on_first_lines):
        return False

    has_digits = sample.compute_match_ratio(column, "[0-9]") >= _MOST
    if name_match == NameMatch.CERTAIN:
        return has_digits or id_count > _MIN_DISTINCT_ID_RATIO * len(sample)
    if name_match == NameMatch.LIKELY:
        # The numbers may restart each day.
        has_one_time = _has_single_time_per_id(times, ids, days, min_ratio=_MOST)
        groups_lines = has_one_time and run_count < len(sample)
        return has_digits and (id_count >= _MOST * run_count or groups_lines)
    return id_count >= _NEARLY_ALL * run_count and _is_code_per_time(sample, column, times)


def _is_code_per_time(sample: RowSample, column: TypedColumn, times: FloatArray) -> bool:
    """Return whether a column with a neutral name has about one code for each time."""
    ids = sample.get_labels(column)
    if sample.compute_match_ratio(column, CODE_PATTERN) < _NEARLY_ALL:
        return False
    if not _has_single_time_per_id(times, ids, min_ratio=_NEARLY_ALL):
        return False
    time_count = count_distinct(times)
    if count_distinct(ids) == len(sample):
        # Plain numbers that never repeat may be row numbers.
        is_numeric = sample.compute_match_ratio(column, "^[0-9]+$") > 0
        return time_count >= _MOST * len(sample) and not is_numeric
    # Where all rows share one date, a list that is sorted by product looks the same.
    has_generic_name = sample.has_unknown_language or get_meanings(column.name) == {"id"}
    return count_distinct(ids) >= _MOST * time_count and (time_count > 1 or has_generic_name)


def _has_single_time_per_id(times: FloatArray, *groups: FloatArray, min_ratio: float) -> bool:
    constancy = compute_constancy(times, *groups)
    return constancy is None or constancy >= min_ratio


def find_first_lines(sample: RowSample, order: TypedColumn | None) -> BoolArray:
    """Return whether each row starts an order. Without an `order` column, every row does."""
    if order is None:
        return np.ones(len(sample), bool)
    ids = sample.get_labels(order)
    if _is_id_on_first_line_only(sample, order):
        return ~np.isnan(ids)
    return np.concatenate([[True], ids[1:] != ids[:-1]])


def _is_id_on_first_line_only(sample: RowSample, order: TypedColumn) -> bool:
    """Return whether `order` is blank in exactly the rows in which a time column is blank."""
    is_blank = sample.get_text(order).is_null()
    if is_blank[0] or is_blank.sum() < 2:
        return False
    time_columns = sample.list_columns(TEMPORAL_TYPES)
    return any((sample.get_text(time).is_null() == is_blank).all() for time in time_columns)


def is_on_first_line_only(
    sample: RowSample, column: TypedColumn, order: TypedColumn | None
) -> bool:
    """Return whether orders of several lines fill `column` only on their first line."""
    is_first = find_first_lines(sample, order)
    is_filled = sample.get_text(column).is_not_null().to_numpy()
    has_later_line = is_first[:-1] & ~is_first[1:]
    fills_first_lines = compute_ratio(is_filled[:-1][has_later_line]) > 0.5
    return fills_first_lines and compute_ratio(is_filled[~is_first]) <= 1 - _NEARLY_ALL


def is_order_amount(sample: RowSample, column: TypedColumn, order: TypedColumn | None) -> bool:
    """Return whether a numeric column is on an order's first line only, or equal on all of them."""
    if is_on_first_line_only(sample, column, order):
        return True
    values = sample.get_numbers(column)
    later_lines = np.flatnonzero(~find_first_lines(sample, order))
    if len(later_lines) < _MIN_LATER_LINES or count_distinct(values) < 2:
        return False
    return compute_ratio(values[later_lines] == values[later_lines - 1]) > _NEARLY_ALL
