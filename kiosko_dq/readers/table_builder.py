"""Builds a `Table` from classified chunks of lines."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits
from kiosko_dq.readers.header_detection import Header
from kiosko_dq.readers.line_classification import ClassifiedChunk, LineError, classify_title_line
from kiosko_dq.readers.spool import Spool
from kiosko_dq.table.dictionary_column import get_dictionary_values
from kiosko_dq.table.dq_columns import LINE
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.table import (
    MALFORMED_ROWS_SCHEMA,
    MULTILINE_ROWS_SCHEMA,
    SKIPPED_LINES_SCHEMA,
    Table,
    make_unique_names,
)

# Most files leave these empty, and cloning a frame is much faster than creating one.
_NO_MALFORMED_ROWS = MALFORMED_ROWS_SCHEMA.to_frame()
_NO_SKIPPED_LINES = SKIPPED_LINES_SCHEMA.to_frame()
_NO_MULTILINE_ROWS = MULTILINE_ROWS_SCHEMA.to_frame()


class _FrameBuilder:
    """Collects the rows of one of a table's frames of irregular lines."""

    def __init__(self, empty_frame: pl.DataFrame) -> None:
        self._empty_frame = empty_frame
        self._frames: list[pl.DataFrame] = []

    def add_rows(self, rows: Sequence[tuple[Any, ...]], **offsets: int) -> None:
        """Append `rows`, adding each of `offsets` to the column of that name."""
        if rows:
            self.add_frame(pl.DataFrame(rows, self._empty_frame.schema, orient="row"), **offsets)

    def add_frame(self, frame: pl.DataFrame, **offsets: int) -> None:
        shifted_columns = (pl.col(name) + offset for name, offset in offsets.items())
        self._frames.append(frame.with_columns(shifted_columns))

    def to_frame(self) -> pl.DataFrame:
        return pl.concat(self._frames, rechunk=True) if self._frames else self._empty_frame.clone()


def build_table(
    header: Header,
    chunks: Iterable[ClassifiedChunk],
    *,
    first_line: int,
    title_lines: Sequence[str] = (),
) -> Table:
    """Join `chunks`, which start at line `first_line`, and number their rows and lines.

    `title_lines` are the lines above the header. A column with no name and no value is dropped.
    """
    column_names = make_unique_names(header.names)
    malformed_rows = _FrameBuilder(_NO_MALFORMED_ROWS)
    skipped_lines = _FrameBuilder(_NO_SKIPPED_LINES)
    multiline_rows = _FrameBuilder(_NO_MULTILINE_ROWS)
    skipped_lines.add_rows(
        [
            (line, text, classify_title_line(text, line, header))
            for line, text in enumerate(title_lines, 1)
        ]
    )
    batches = Spool()
    batch_sizes = []
    next_line = first_line
    next_row = 0
    malformed_line_count = 0
    skipped_line_count = 0
    empty_column_indices = {index for index, name in enumerate(header.names) if not name}
    try:
        for chunk in chunks:
            malformed_line_count += len(chunk.malformed_rows)
            if chunk.skipped_lines is not None:
                skipped_line_count += chunk.skipped_lines.height
                skipped_lines.add_frame(chunk.skipped_lines, line=next_line)
            limits.enforce_malformed_line_count(malformed_line_count)
            limits.enforce_irregular_line_count(malformed_line_count + skipped_line_count)
            last_line = next_line + chunk.line_count - 1
            limits.enforce_limit("The number of lines", last_line, limits.MAX_LINES)
            malformed_rows.add_rows(chunk.malformed_rows, row=next_row, line=next_line)
            multiline_rows.add_rows(chunk.multiline_rows, line=next_line, last_line=next_line)
            if len(chunk.line_indices):
                batches.append(_to_record_batch(chunk, column_names, first_line=next_line))
                batch_sizes.append(len(chunk.line_indices))
            empty_column_indices = {
                index for index in empty_column_indices if _is_empty_column(chunk.columns[index])
            }
            next_line += chunk.line_count
            next_row += len(chunk.line_indices)
    except LineError as error:
        raise ReadError(f"Line {next_line + error.line_index} {error.description}") from None
    used_indices = sorted(set(range(len(column_names))) - empty_column_indices) or [0]
    return Table(
        name="",
        column_names=tuple(column_names[index] for index in used_indices),
        header=tuple(header.names[index] for index in used_indices),
        batches=batches,
        batch_sizes=tuple(batch_sizes),
        line_count=next_line - 1,
        malformed_rows=malformed_rows.to_frame(),
        skipped_lines=skipped_lines.to_frame(),
        multiline_rows=multiline_rows.to_frame(),
        read_options=Reading(header_line=header.line),
    )


def _to_record_batch(
    chunk: ClassifiedChunk, column_names: Sequence[str], first_line: int
) -> pa.RecordBatch:
    line_numbers = chunk.line_indices.astype(np.uint32) + np.uint32(first_line)
    # `pa.array` would import pandas, which takes longer than reading a day's file.
    buffers = [None, pa.py_buffer(line_numbers)]
    line_column = pa.Array.from_buffers(pa.uint32(), len(line_numbers), buffers)
    return pa.record_batch([*chunk.columns, line_column], names=[*column_names, LINE])


def _is_empty_column(column: pa.Array) -> bool:
    return bool((pl.Series(get_dictionary_values(column)) == "").all())
