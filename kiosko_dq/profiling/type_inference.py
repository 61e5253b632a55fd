"""Infers a column's type from its name and a sample of its values."""

from itertools import product
from typing import Literal

import numpy as np
import polars as pl

from kiosko_dq.profiling.column_names import has_meaning, is_id_name, is_measure_name
from kiosko_dq.profiling.encoded_column import Counts
from kiosko_dq.table import numbers, timestamps
from kiosko_dq.table.parser import CellType
from kiosko_dq.table.reading import DateOrder

ColumnType = CellType | Literal["time"]

NULL_WORD_PATTERN = (
    r"(?i)^(?:null|\(null\)|none|nil|n/a|#n/a|\\n|unknown|missing|undefined|-{1,3}|\?)$"
)
# These values say nothing about a column's type. `NA` is no null word, because it may be a code.
_PLACEHOLDER_PATTERN = (
    rf"{NULL_WORD_PATTERN}"
    r"|^(?:na|nan|nat|[+-]?inf(?:inity)?|error|#[a-z/0]+[!?]|0+[-/.]0+[-/.]0+.*)$"
)
_TIME_OF_DAY_PATTERN = r"(?i)^[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?\s*(?:[ap]\.?m\.?)?$"
# Leading zeros or letters (RM12), or more digits than a float holds, mark a code.
_CODE_PATTERN = r"^(?:0|[A-Z]+-?)[0-9]+$|^[0-9]{16,}$"
_MIN_CODE_RATIO = 0.01
_MEASURE_MEANINGS = ("quantity", "price", "total", "amount", "value")
_SAMPLE_SIZE = 500
# Above this many distinct values, only the sample is searched for placeholders.
_MAX_VALUES_TO_PREFILTER = 100_000


def infer_type(column_name: str, text: pl.Series, counts: Counts) -> ColumnType:
    """Return the type of most cells, given the distinct values and the row count of each.

    `number` also stands for `integer`, and `timestamp` for `date`. Parsing tells those apart.
    """
    sample = _sample_values(text, counts)
    if sample.is_empty() or is_id_name(column_name):
        return "text"
    is_measure = is_measure_name(column_name)
    if not is_measure and not _is_majority(sample.str.contains("[0-9]")):
        return "text"
    if _is_majority(sample.str.contains(_TIME_OF_DAY_PATTERN)):
        return "time"

    is_number = _match_numbers(sample)
    # 20260814 and the serial number 46248 are dates only where the column's name says so.
    has_time_name = has_meaning(column_name, "time") and not has_meaning(
        column_name, *_MEASURE_MEANINGS
    )
    if (has_time_name or not _is_majority(is_number)) and _is_mostly_timestamps(sample):
        return "timestamp"
    if is_measure:
        # Under a name such as `price`, one number shows that the other cells are errors.
        return "number" if is_number.any() else "text"
    has_codes = sample.str.contains(_CODE_PATTERN).sum() >= _MIN_CODE_RATIO * len(sample)
    return "number" if _is_majority(is_number) and not has_codes else "text"


def can_parse_as(column_type: ColumnType, text: pl.Series, counts: Counts) -> bool:
    """Return whether most cells parse as a `number` or a `timestamp`, whatever the name says."""
    sample = _sample_values(text, counts)
    if sample.is_empty():
        return False
    if column_type == "number":
        return _is_majority(_match_numbers(sample))
    return _is_mostly_timestamps(sample)


def _is_majority(mask: pl.Series) -> bool:
    return mask.sum() * 2 > len(mask)


def _match_numbers(sample: pl.Series) -> pl.Series:
    """Return whether each value is a number or a percentage under any decimal mark."""
    is_number = pl.repeat(False, len(sample), eager=True)
    parsers = (numbers.parse_numbers, numbers.parse_percentages)
    for decimal_mark, parse in product(numbers.DECIMAL_AND_GROUP_MARKS, parsers):
        if not is_number.all():
            is_number |= parse(sample, decimal_mark).is_not_null()
    return is_number


def _is_mostly_timestamps(sample: pl.Series) -> bool:
    def can_parse_in_order(date_order: DateOrder) -> bool:
        parsed = timestamps.parse_wall_clock(sample, lambda: date_order)
        return _is_majority(parsed["wall"].is_not_null())

    return can_parse_in_order("day-first") or can_parse_in_order("month-first")


def _sample_values(text: pl.Series, counts: Counts) -> pl.Series:
    """Draw values in proportion to their row counts, leaving out placeholders such as `NULL`."""
    is_informative = text.is_not_null()
    if len(text) <= _MAX_VALUES_TO_PREFILTER:
        is_informative &= ~text.str.contains(_PLACEHOLDER_PATTERN).fill_null(True)
    cumulative_counts = np.cumsum(counts * is_informative.to_numpy())
    row_count = int(cumulative_counts[-1]) if len(cumulative_counts) else 0
    row_numbers = np.linspace(1, row_count, min(row_count, _SAMPLE_SIZE)).round().astype(np.int64)
    sample = text.gather(np.searchsorted(cumulative_counts, row_numbers))
    return sample.filter(~sample.str.contains(_PLACEHOLDER_PATTERN))
