"""Converts a rectangular grid of cells, from a workbook or an HTML page, to a table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from kiosko_dq.files import limits
from kiosko_dq.readers.header_detection import HEADER_SEARCH_LINES, Header, detect_header
from kiosko_dq.readers.line_classification import (
    ClassifiedChunk,
    LineChunk,
    classify_lines,
    join_cells,
)
from kiosko_dq.readers.table_builder import build_table
from kiosko_dq.table.dictionary_column import to_batch_column
from kiosko_dq.table.series import to_text
from kiosko_dq.table.table import BLOCK_CELLS, Table


class MergedRange(NamedTuple):
    """The first column of a merged cell, and the rows that it covers. All indices start at 0."""

    column: int
    first_row: int
    last_row: int


def read_grid(
    columns: Sequence[pl.Series], merged_ranges: Iterable[MergedRange], header_line: int | None
) -> Table:
    """Read `columns`, which hold text from the sheet's first row down.

    `header_line` is the line that the user specified, or None to detect it.
    """
    filled_columns = _fill_merged_ranges(columns, merged_ranges)
    grid = pl.DataFrame({str(index): column for index, column in enumerate(filled_columns)})
    leading_rows = grid.head(HEADER_SEARCH_LINES + min(header_line or 0, grid.height)).rows()
    header = detect_header(leading_rows, header_line)
    # A sheet has no ragged lines, so a value to the right of the header is in an unnamed column.
    names = header.names + ("",) * (grid.width - len(header.names))
    header = replace(header, names=names, field_count=len(names))
    return build_table(
        header,
        _iter_chunks(grid.slice(header.line), header),
        first_line=header.line + 1,
        title_lines=list(map(join_cells, leading_rows[: max(header.line - 1, 0)])),
    )


def _iter_chunks(body: pl.DataFrame, header: Header) -> Iterator[ClassifiedChunk]:
    rows_per_chunk = BLOCK_CELLS // body.width
    for start in range(0, body.height, rows_per_chunk):
        columns = [to_batch_column(to_text(column)) for column in body.slice(start, rows_per_chunk)]
        is_last = start + rows_per_chunk >= body.height
        yield classify_lines(LineChunk.from_columns(columns, is_last=is_last), header)


def enforce_sheet_size(row_count: int, column_count: int, filled_cell_count: int) -> None:
    """Raise `ReadError` for a sheet that is too large, counted up to its farthest value."""
    limits.enforce_limit(
        "The number of cells on a sheet", filled_cell_count, limits.MAX_SHEET_CELLS
    )
    limits.enforce_limit(
        f"Values stand as far out as row {row_count:,} and column {column_count:,}: "
        "delete the stray ones. The number of cells on a sheet so empty",
        row_count * column_count,
        min(limits.MAX_SHEET_CELLS, limits.compute_max_cells(filled_cell_count)),
    )
    limits.enforce_column_count(column_count)


def _fill_merged_ranges(
    columns: Sequence[pl.Series], merged_ranges: Iterable[MergedRange]
) -> list[pl.Series]:
    """Copy each merged value to the rows that it covers, except rows that are otherwise empty."""
    source_rows_by_column = {}
    for column_index, first_row, last_row in merged_ranges:
        if last_row > first_row and 0 <= column_index < len(columns):
            if column_index not in source_rows_by_column:
                source_rows_by_column[column_index] = np.arange(len(columns[column_index]))
            source_rows_by_column[column_index][first_row : last_row + 1] = first_row
    filled_columns = list(columns)
    if source_rows_by_column:
        has_value = np.logical_or.reduce([(column != "").to_numpy() for column in columns])
        for column_index, source_rows in source_rows_by_column.items():
            row_indices = np.where(has_value, source_rows, np.arange(len(source_rows)))
            filled_columns[column_index] = columns[column_index].gather(row_indices)
    return filled_columns
