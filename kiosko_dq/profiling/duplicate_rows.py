"""Finds rows that appear again, singly or as a whole batch of consecutive lines."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kiosko_dq.deduplication.batches import find_duplicated_batches
from kiosko_dq.profiling.dataset import MAX_EXAMPLES, Dataset, Location
from kiosko_dq.profiling.encoded_column import Codes


@dataclass(frozen=True)
class DuplicatedBatch:
    """Consecutive lines that repeat earlier ones. The field names are JSON keys."""

    rows: int
    first: Location
    last: Location
    original_first: Location
    original_last: Location


@dataclass(frozen=True)
class DuplicateRows:
    row_indexes: Codes
    """The rows that equal an earlier row in every column."""
    batch_count: int = 0
    batch_row_count: int = 0
    batches: tuple[DuplicatedBatch, ...] = ()
    """The largest batches, up to `MAX_EXAMPLES`."""


def find_duplicate_rows(dataset: Dataset, order_column: str | None) -> DuplicateRows:
    """Find duplicates. `order_column` tells orders apart, and a batch must span several."""
    equal_rows = _group_equal_rows(dataset)
    row_indexes = equal_rows.filter(pl.col("row") != pl.col("content"))["row"].to_numpy()
    if len(row_indexes) < 2:
        return DuplicateRows(row_indexes)
    if order_column:
        order_ids = dataset.columns[order_column].get_value_ids(equal_rows["row"].to_numpy())
        equal_rows = equal_rows.with_columns(order=pl.Series(order_ids))
    batches = (
        find_duplicated_batches(equal_rows)
        .group_by(first="run")
        .agg(
            row_count=pl.len(),
            last=pl.col("row").max(),
            original_first=pl.col("original").min(),
            original_last=pl.col("original").max(),
        )
        .sort("row_count", "first", descending=[True, False])
        .select("row_count", "first", "last", "original_first", "original_last")
    )
    largest_batches = tuple(
        DuplicatedBatch(row_count, *dataset.get_locations(bounds))
        for row_count, *bounds in batches.head(MAX_EXAMPLES).iter_rows()
    )
    return DuplicateRows(
        row_indexes=row_indexes,
        batch_count=batches.height,
        batch_row_count=int(batches["row_count"].sum()),
        batches=largest_batches,
    )


def _group_equal_rows(dataset: Dataset) -> pl.DataFrame:
    """Return each `row` that equals another, with the first row of its group as `content`."""
    candidate_rows = np.arange(len(dataset), dtype=np.uint32)
    group_ids = np.zeros(len(dataset), np.uint32)
    # The most selective columns go first, which leaves few rows for the others.
    columns = sorted(dataset.columns.values(), key=lambda column: -column.distinct_count)
    for column_index, column in enumerate(columns):
        if not len(candidate_rows):
            break
        value_ids = column.get_value_ids(candidate_rows)
        if column_index == 0:
            group_ids = value_ids
            group_sizes = column.frequencies
        else:
            packed_ids = group_ids.astype(np.uint64) << np.uint64(32) | value_ids
            group_ids = pl.Series(packed_ids).rank("dense").to_numpy()
            group_sizes = np.bincount(group_ids)
        is_repeated = group_sizes[group_ids] > 1
        candidate_rows = candidate_rows[is_repeated]
        group_ids = group_ids[is_repeated]
    groups = pl.DataFrame({"row": candidate_rows, "content": group_ids})
    return groups.with_columns(content=pl.col("row").min().over("content"))
