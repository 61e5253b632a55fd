"""A Parquet file that holds one table of several runs, one run after another.

The file has the union of the runs' columns, so that SQL can read it as it is. Its metadata lists
the row count and the schema of each run, so that each run is read back exactly as it was written.
"""

import json
from base64 import b64decode, b64encode
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

import polars as pl
import pyarrow as pa
lazy import pyarrow.parquet as pq

from kiosko_dq.export.writers import write_parquet
from kiosko_dq.storage.run import RowBlock, Run, RunTable
from kiosko_dq.table.concatenation import coalesce_frames
from kiosko_dq.table.dq_columns import RUN

_METADATA_KEY = "kiosko_dq.runs"
# Small runs share a row group, because each row group has a fixed cost for every column.
_MIN_ROW_GROUP_ROWS = 50_000
# Enough for the five tables of the commits that one day's validation reads in turn.
_CACHED_ROW_GROUPS = 16


@dataclass(frozen=True)
class _RunSpan:
    """The rows from `start` up to `end` of a file, which belong to one run."""

    start: int
    end: int
    schema: pl.Schema


def write_table_file(path: Path, table: RunTable, runs: Sequence[Run]) -> None:
    """Write `table` of all `runs` to `path`. Accepted rows gain the column `dq_run`."""
    schemas: list[pl.Schema] = []
    schema_index_and_row_count: dict[str, list[int]] = {}
    # A single run needs no alignment, and a large one would compute its first block twice.
    file_schema = _unify_schemas(run.read_schema(table) for run in runs) if len(runs) > 1 else None

    def iter_aligned_blocks() -> Iterator[pl.DataFrame]:
        for run in runs:
            row_count = 0
            for _, rows in run.iter_blocks(table):
                row_count += rows.height
                schema = rows.schema
                if file_schema is not None and not _is_same_schema(schema, file_schema):
                    rows = _convert_rows(rows, file_schema)
                if table is RunTable.ACCEPTED:
                    rows = rows.hstack([pl.Series(RUN, [run.id]).new_from_index(0, rows.height)])
                yield rows
            if not schemas or not _is_same_schema(schema, schemas[-1]):
                schemas.append(schema)
            schema_index_and_row_count[run.id] = [len(schemas) - 1, row_count]

    def get_metadata() -> dict[str, str]:
        encoded_schemas = [_encode_schema(schema) for schema in schemas]
        layout = {"schemas": encoded_schemas, "runs": schema_index_and_row_count}
        return {_METADATA_KEY: json.dumps(layout)}

    with path.open("wb") as stream:
        row_groups = coalesce_frames(iter_aligned_blocks(), _MIN_ROW_GROUP_ROWS)
        # Most rows of a month-to-date file are duplicates, and each is listed beside its original.
        minimize_size = table is RunTable.DUPLICATES
        write_parquet(
            row_groups, stream, get_metadata, compression="zstd", minimize_size=minimize_size
        )


class TableFile:
    """Reads one run at a time from a file that `write_table_file` wrote."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as stream:
            self._metadata = pq.read_metadata(stream)
        group_count = self._metadata.num_row_groups
        group_sizes = (self._metadata.row_group(index).num_rows for index in range(group_count))
        self._group_offsets = list(accumulate(group_sizes, initial=0))

        layout = json.loads(self._metadata.metadata[_METADATA_KEY.encode()])
        schemas = [_decode_schema(text) for text in layout["schemas"]]
        self._spans: dict[str, _RunSpan] = {}
        start = 0
        for run_id, (schema_index, row_count) in layout["runs"].items():
            self._spans[run_id] = _RunSpan(start, start + row_count, schemas[schema_index])
            start += row_count

    def get_schema(self, run_id: str) -> pl.Schema:
        """Return the column names and types that the run was written with."""
        return self._spans[run_id].schema

    def iter_blocks(self, run_id: str, positions: pl.Series | None = None) -> Iterator[RowBlock]:
        """Yield the run's rows, as `Run.iter_blocks` describes."""
        span = self._spans[run_id]
        if span.start == span.end:
            yield 0, span.schema.to_frame()
        start = span.start
        while start < span.end:
            group_index = bisect_right(self._group_offsets, start) - 1
            end = min(span.end, self._group_offsets[group_index + 1])
            position = start - span.start
            if positions is None or positions.is_between(position, end - span.start, "left").any():
                yield position, _convert_rows(self._read_rows(group_index, start, end), span.schema)
            start = end

    def read_row_group(self, group_index: int) -> pl.DataFrame:
        """Return one row group, with the columns of the whole file but for `dq_run`."""
        with self._path.open("rb") as stream:
            parquet_file = pq.ParquetFile(stream, metadata=self._metadata)
            names = parquet_file.schema_arrow.names
            if self._path.name == RunTable.ACCEPTED:
                names.remove(RUN)
            return pl.DataFrame(parquet_file.read_row_group(group_index, names))

    def _read_rows(self, group_index: int, start: int, end: int) -> pl.DataFrame:
        group_start, group_end = self._group_offsets[group_index : group_index + 2]
        if (start, end) == (group_start, group_end):
            return self.read_row_group(group_index)
        return _read_shared_row_group(self, group_index).slice(start - group_start, end - start)


@lru_cache(maxsize=_CACHED_ROW_GROUPS)
def _read_shared_row_group(table_file: TableFile, group_index: int) -> pl.DataFrame:
    return table_file.read_row_group(group_index)


def _is_same_schema(first: pl.Schema, second: pl.Schema) -> bool:
    return list(first.items()) == list(second.items())


def _unify_schemas(schemas: Iterable[pl.Schema]) -> pl.Schema:
    """Return every column of `schemas`, with a type that can hold the values of all of them."""
    column_types: dict[str, pl.DataType] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            known_type = column_types.get(name)
            if known_type is None or known_type == pl.Null:
                column_types[name] = dtype
            elif dtype not in (known_type, pl.Null):
                column_types[name] = _get_common_type(known_type, dtype)
    return pl.Schema(column_types)


def _get_common_type(first: pl.DataType, second: pl.DataType) -> pl.DataType:
    if first.is_integer() and second.is_integer():
        return pl.Int64()
    if first.is_numeric() and second.is_numeric():
        return pl.Float64()
    return pl.String()


def _convert_rows(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return `rows` with exactly the columns of `schema`. A column that `rows` lacks is null."""
    if _is_same_schema(rows.schema, schema):
        return rows
    # Polars takes a name such as ^a$ for a pattern, so each column is converted without its name.
    columns = {column.name: column.alias("") for column in rows}
    converted_columns = []
    for name, dtype in schema.items():
        if name in columns and dtype != pl.Null:
            column = _convert_column(columns[name], dtype)
        else:
            column = pl.Series(dtype=dtype).clear(rows.height)
        converted_columns.append(column.alias(name))
    return pl.DataFrame(converted_columns)


def _convert_column(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    # Polars casts any type to text, but these three do not cast back.
    if column.dtype == pl.String and dtype == pl.Datetime:
        return column.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%:z").cast(dtype)
    if column.dtype == pl.String and dtype == pl.Date:
        return column.str.to_date("%Y-%m-%d")
    if column.dtype == pl.String and dtype == pl.Boolean:
        return column == "true"
    return column.cast(dtype)


def _encode_schema(schema: pl.Schema) -> str:
    return b64encode(schema.to_frame().to_arrow().schema.serialize()).decode()


@lru_cache(maxsize=64)
def _decode_schema(text: str) -> pl.Schema:
    arrow_schema = pa.ipc.read_schema(pa.py_buffer(b64decode(text)))
    return pl.DataFrame(arrow_schema.empty_table()).schema
