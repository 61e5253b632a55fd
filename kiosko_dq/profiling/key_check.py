"""Checks whether some columns identify every row, and describes the rows that share a key."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy import duckdb

from kiosko_dq.profiling.dataset import MAX_EXAMPLE_LINES, MAX_EXAMPLES, Dataset, Example
from kiosko_dq.profiling.duplicate_rows import DuplicateRows
from kiosko_dq.profiling.typed_column import TypedColumn
from kiosko_dq.table.parallel import THREAD_COUNT


@dataclass(frozen=True)
class KeyCheck:
    """`rows` equals `missing` plus `distinct` plus `extra_rows`. The field names are JSON keys."""

    columns: tuple[str, ...]
    holds: bool
    rows: int
    missing: int
    """The number of rows that lack part of the key. They are not compared with each other."""
    distinct: int
    extra_rows: int
    """The number of rows that repeat the key of an earlier row."""
    exact_duplicates: int
    different_lines: int
    repeated_keys: int
    rows_involved: int
    identical_keys: int
    """The number of repeated keys whose rows are all equal."""
    compatible_keys: int
    """The number of repeated keys whose rows differ only in missing or unparseable cells."""
    conflicting_keys: int
    differing_columns: tuple[str, ...]
    examples: tuple[Example, ...]

    @property
    def tested_row_count(self) -> int:
        return self.rows - self.missing


@dataclass(frozen=True)
class _KeyDifferences:
    """Both arrays have an element for each repeated key."""

    has_difference: NDArray[np.bool_]
    has_conflict: NDArray[np.bool_]
    column_names: tuple[str, ...]


def query_value_ids(sql: str, value_ids: pl.DataFrame) -> pl.DataFrame:
    """Run `sql` in DuckDB on the table `value_ids`, which holds no name or text from a file."""
    settings: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
        "threads": THREAD_COUNT,
    }
    with duckdb.connect(":memory:", config=settings) as connection:
        connection.register("value_ids", value_ids.to_arrow())
        return pl.DataFrame(connection.sql(sql).pl())


def build_value_id_frame(columns: Sequence[TypedColumn]) -> pl.DataFrame:
    """Return each row's value ids, in the columns `c0`, `c1` and so on. 0 is a missing cell."""
    return pl.DataFrame(
        {f"c{index}": column.get_value_ids() for index, column in enumerate(columns)}
    )


def check_key(dataset: Dataset, duplicates: DuplicateRows, column_names: Sequence[str]) -> KeyCheck:
    columns_by_name = {column.name: column for column in map(dataset.get_column, column_names)}
    columns = list(columns_by_name.values())
    value_ids = build_value_id_frame(columns)
    aliases = value_ids.columns
    is_complete = value_ids.select(pl.all_horizontal(pl.all() > 0)).to_series()
    complete_rows = value_ids.with_row_index("row").filter(is_complete)
    repeated_keys = query_value_ids(
        f"SELECT {', '.join(aliases)} FROM value_ids GROUP BY ALL HAVING count(*) > 1",
        complete_rows,
    )
    repeated_rows = complete_rows.join(
        repeated_keys.with_row_index("key"), on=aliases, maintain_order="left"
    )
    differences = _compare_rows_by_key(dataset, repeated_rows, repeated_keys.height)
    extra_count = repeated_rows.height - repeated_keys.height
    duplicate_count = int(is_complete.to_numpy()[duplicates.row_indexes].sum())
    return KeyCheck(
        columns=tuple(columns_by_name),
        holds=extra_count == 0 and complete_rows.height == len(dataset) > 0,
        rows=len(dataset),
        missing=len(dataset) - complete_rows.height,
        distinct=complete_rows.height - extra_count,
        extra_rows=extra_count,
        exact_duplicates=duplicate_count,
        different_lines=extra_count - duplicate_count,
        repeated_keys=repeated_keys.height,
        rows_involved=repeated_rows.height,
        identical_keys=int((~differences.has_difference).sum()),
        compatible_keys=int((differences.has_difference & ~differences.has_conflict).sum()),
        conflicting_keys=int(differences.has_conflict.sum()),
        differing_columns=differences.column_names,
        examples=_collect_key_examples(dataset, columns, repeated_rows),
    )


def _compare_rows_by_key(
    dataset: Dataset, repeated_rows: pl.DataFrame, key_count: int
) -> _KeyDifferences:
    """Compare the rows of each key. `repeated_rows` has the indexes `row` and `key`."""
    has_difference = np.zeros(key_count, bool)
    has_conflict = np.zeros(key_count, bool)
    if not key_count:
        return _KeyDifferences(has_difference, has_conflict, ())
    rows = repeated_rows["row"].to_numpy()
    keys = repeated_rows["key"].to_numpy()

    def is_below_key_maximum(value_ids: NDArray[np.uint32]) -> NDArray[np.bool_]:
        maxima = np.zeros(key_count, np.uint32)
        np.maximum.at(maxima, keys, value_ids)
        return np.asarray(value_ids < maxima[keys])

    column_names = []
    for column in dataset.columns.values():
        differing_keys = keys[is_below_key_maximum(column.get_value_ids(rows))]
        if len(differing_keys):
            has_difference[differing_keys] = True
            column_names.append(column.name)
        comparable_ids = column.get_comparable_ids(rows)
        has_conflict[keys[(comparable_ids > 0) & is_below_key_maximum(comparable_ids)]] = True
    return _KeyDifferences(has_difference, has_conflict, tuple(column_names))


def _collect_key_examples(
    dataset: Dataset, columns: Sequence[TypedColumn], repeated_rows: pl.DataFrame
) -> tuple[Example, ...]:
    rows = repeated_rows["row"].to_numpy()
    keys = repeated_rows["key"].to_numpy()
    most_repeated = (
        repeated_rows.group_by("key")
        .agg(row_count=pl.len(), first_row=pl.col("row").min())
        .top_k(MAX_EXAMPLES, by=["row_count", "first_row"], reverse=[False, True])
        .sort("row_count", "first_row", descending=[True, False])
    )
    return tuple(
        Example(
            value=" + ".join(column.text[int(column.codes[first_row])] for column in columns),
            rows=row_count,
            lines=dataset.get_locations(rows[np.flatnonzero(keys == key)[:MAX_EXAMPLE_LINES]]),
        )
        for key, row_count, first_row in most_repeated.iter_rows()
    )
