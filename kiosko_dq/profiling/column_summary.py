"""Summarizes one column: its type, missing values, range and most frequent values."""

from dataclasses import dataclass, replace
from datetime import date, time
from itertools import pairwise

import numpy as np
import polars as pl

from kiosko_dq.contract.model import NUMERIC_TYPES
from kiosko_dq.profiling.dataset import Dataset, Example
from kiosko_dq.profiling.type_inference import NULL_WORD_PATTERN, ColumnType
from kiosko_dq.profiling.typed_column import TypedColumn

Scalar = str | int | float | date | time | None

_MAX_FREQUENT_VALUES = 20
_BIN_COUNT = 30
_MAX_NULL_WORD_LENGTH = 9
# A histogram's equal bins cover these quantiles, if the whole range is this many times as wide.
_INNER_QUANTILES = (0.01, 0.99)
_MAX_RANGE_TO_INNER_RATIO = 3


@dataclass(frozen=True)
class HistogramBin:
    """The smallest and largest value in a bin, and its row count. The names are JSON keys."""

    start: Scalar
    end: Scalar
    rows: int


@dataclass(frozen=True)
class ColumnSummary:
    """The statistics of one column. The field names are JSON keys."""

    name: str
    type: ColumnType
    example: str | None
    """The first value, as the file wrote it."""
    conventions: tuple[str, ...]
    question: str | None
    """The ambiguity that must be resolved before the column can be parsed."""
    missing: int
    """The sum of `empty` and `blank`. A null word is a value until a contract says otherwise."""
    empty: int
    blank: int
    """The number of cells that hold only spaces."""
    null_words: dict[str, int]
    padded: int
    """The number of cells that have spaces around a value."""
    absent_from: tuple[str, ...]
    """The names of the files that lack the column."""
    distinct: int
    min: Scalar
    max: Scalar
    commonest: dict[str, int]
    misfits: int
    """The number of cells that do not parse as `type`."""
    misfit_examples: tuple[Example, ...]
    sum: float | None = None
    mean: float | None = None
    median: float | None = None
    negative: int | None = None
    zero: int | None = None
    histogram: tuple[HistogramBin, ...] = ()


def summarize_column(dataset: Dataset, column: TypedColumn) -> ColumnSummary:
    absent_sources = [source for source in column.sources if source.name is None]
    absent_row_count = sum(len(source.encoded.codes) for source in absent_sources)
    missing_count = column.missing_count - absent_row_count
    blank_count = sum(source.encoded.blank_count for source in column.sources)
    minimum, maximum = _compute_range(column)
    summary = ColumnSummary(
        name=column.name,
        type=column.type,
        example=next(iter(column.text.head(len(column.sources) + 1).drop_nulls()), None),
        conventions=column.conventions,
        question=str(column.ambiguity) if column.ambiguity else None,
        missing=missing_count,
        empty=missing_count - blank_count,
        blank=blank_count,
        null_words=count_null_words(column),
        padded=sum(source.encoded.padded_count for source in column.sources),
        absent_from=tuple(source.parser.table.name for source in absent_sources),
        distinct=column.distinct_count,
        min=minimum,
        max=maximum,
        commonest=_count_frequent_values(column),
        misfits=column.count_rows(column.is_unparseable),
        misfit_examples=dataset.collect_examples(column, column.is_unparseable),
        histogram=_build_histogram(column),
    )
    if column.type in NUMERIC_TYPES and column.typed.count():
        return _add_numeric_statistics(summary, column)
    return summary


def count_null_words(column: TypedColumn) -> dict[str, int]:
    """Return the row count of each word such as `NULL` or `n/a` in a column."""
    entries = (column.text.str.len_bytes() <= _MAX_NULL_WORD_LENGTH).arg_true()
    short_values = pl.DataFrame(
        {"word": column.text.gather(entries), "row_count": column.counts[entries.to_numpy()]}
    )
    null_words = short_values.filter(pl.col("word").str.contains(NULL_WORD_PATTERN))
    return dict(null_words.group_by("word").sum().sort("word").iter_rows())


def _compute_range(column: TypedColumn) -> tuple[Scalar, Scalar]:
    values = column.typed
    if column.type == "text" and values.head(100).str.contains("^[0-9]+$").all():
        # Numbered ids run from 1 to 1834. Compared as text, they would end at 999.
        numbers = values.cast(pl.Float64, strict=False)
        if numbers.count() == values.count() > 0:
            smallest = values.filter(numbers == numbers.min())
            largest = values.filter(numbers == numbers.max())
            return smallest.min(), largest.max()  # type: ignore[return-value]
    return values.min(), values.max()  # type: ignore[return-value]


def _count_frequent_values(column: TypedColumn) -> dict[str, int]:
    """Return the most frequent values and their row counts. A tie goes to the earlier value."""
    if not column.distinct_count:
        return {}
    frequencies = column.frequencies.copy()
    frequencies[0] = 0
    min_frequency = max(1, np.sort(frequencies[1:])[-_MAX_FREQUENT_VALUES:][0])
    tied_ids = np.flatnonzero(frequencies == min_frequency)[:_MAX_FREQUENT_VALUES]
    top_ids = np.concatenate([np.flatnonzero(frequencies > min_frequency), tied_ids])
    top_ids = top_ids[np.argsort(-frequencies[top_ids], kind="stable")][:_MAX_FREQUENT_VALUES]

    is_top_id = np.zeros(len(frequencies), bool)
    is_top_id[top_ids] = True
    # The entries are reversed so that a value's first spelling overwrites its later ones.
    entries = np.flatnonzero(is_top_id[column.value_ids])[::-1].copy()
    spellings = dict(zip(column.value_ids[entries], column.text.gather(entries), strict=True))
    return {spellings[value_id]: int(frequencies[value_id]) for value_id in top_ids}


def _sort_values(column: TypedColumn) -> pl.DataFrame:
    """Return the parsed entries in ascending order, as the columns `value` and `row_count`."""
    entries = pl.DataFrame({"value": column.typed, "row_count": column.counts})
    return entries.drop_nulls().sort("value")


def _add_numeric_statistics(summary: ColumnSummary, column: TypedColumn) -> ColumnSummary:
    entries = _sort_values(column)
    values = entries["value"].cast(pl.Float64).to_numpy()
    row_counts = entries["row_count"].to_numpy()
    cumulative_counts = np.cumsum(row_counts)
    row_count = cumulative_counts[-1]
    middle_values = values[
        np.searchsorted(cumulative_counts, [(row_count + 1) // 2, row_count // 2 + 1])
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        total = (values * row_counts).sum()
        return replace(
            summary,
            sum=_round_statistic(total),
            mean=_round_statistic(total / row_count),
            median=_round_statistic(middle_values.mean()),
            negative=int(row_counts[values < 0].sum()),
            zero=int(row_counts[values == 0].sum()),
        )


def _round_statistic(value: float) -> float | None:
    """Round to 14 digits, which removes floating-point noise. Return None after an overflow."""
    return float(f"{value:.14g}") if np.isfinite(value) else None


def _build_histogram(column: TypedColumn) -> tuple[HistogramBin, ...]:
    """Return bins of equal width, with one more at each end for outliers."""
    if column.type == "text" or column.ambiguity or column.distinct_count <= _MAX_FREQUENT_VALUES:
        return ()
    entries = _sort_values(column)
    if entries.is_empty():
        return ()
    values = entries["value"].to_physical().to_numpy()
    cumulative_counts = np.cumsum(entries["row_count"].to_numpy())
    quantile_counts = [cumulative_counts[-1] * quantile for quantile in _INNER_QUANTILES]
    low, high = values[np.searchsorted(cumulative_counts, quantile_counts)].astype(float)
    if float(values[-1]) - float(values[0]) <= _MAX_RANGE_TO_INNER_RATIO * (high - low):
        low = values[0]
        high = values[-1]

    fractions = (step / _BIN_COUNT for step in range(1, _BIN_COUNT))
    inner_edges = [float(low) * (1 - fraction) + float(high) * fraction for fraction in fractions]
    bin_starts = np.searchsorted(values, [low, *inner_edges])
    outlier_start = np.searchsorted(values, [high], side="right")
    bounds = np.unique(np.concatenate([[0], bin_starts, outlier_start, [len(values)]])).tolist()
    rows_before = np.concatenate([[0], cumulative_counts])
    return tuple(
        HistogramBin(
            start=entries["value"][start],
            end=entries["value"][end - 1],
            rows=int(rows_before[end] - rows_before[start]),
        )
        for start, end in pairwise(bounds)
    )
