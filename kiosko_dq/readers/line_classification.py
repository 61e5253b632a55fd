"""Classifies each line of a chunk as a row, a malformed row or a skipped line. None is dropped."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kiosko_dq.files import limits
from kiosko_dq.readers.footer_detection import classify_footer_line
from kiosko_dq.readers.header_detection import (
    SEPARATOR_DECLARATION,
    Header,
    is_horizontal_rule,
    to_title_pattern,
)
from kiosko_dq.readers.quoting import Indices, Record
from kiosko_dq.readers.row_prefilter import BLANK_CHARACTERS, find_blank_and_header_rows
from kiosko_dq.table.dictionary_column import DictionaryColumn, get_dictionary_values
from kiosko_dq.table.formatting import format_count
from kiosko_dq.table.table import SKIPPED_LINES_SCHEMA, normalize_column_name

_BLANK_LINE = "blank line"
_ONLY_SEPARATORS = "only separators"
_RULED_LINE = "ruled line"
_REPEATED_HEADER = "repeated header"
# Footers are searched for in this many lines above the end of the file or a repeated header.
_MAX_FOOTER_LINES = 21


class LineError(Exception):
    """A reason to reject the file, raised while lines are still indexed within their chunk."""

    def __init__(self, line_index: int, description: str) -> None:
        self.line_index = line_index
        self.description = description


@dataclass(frozen=True)
class LineChunk:
    """Consecutive lines of a file, indexed from 0. Each is in `columns` or in `records`."""

    columns: list[pa.Array]
    line_indices: Indices
    """The index of the line that each row of `columns` comes from."""
    records: list[Record]
    """The lines that did not split into the usual number of cells."""
    get_line_texts: Callable[[Indices], pl.Series]
    """Returns the text of the given lines, which must be among `line_indices`."""
    is_last: bool
    """Whether the chunk ends the file, where a footer may stand."""
    skip_reasons: Mapping[int, str] = field(default_factory=dict)
    """The records that the file format itself marks as no rows, by line index."""

    @classmethod
    def from_columns(
        cls, columns: list[pa.Array], *, records: Sequence[Record] = (), is_last: bool
    ) -> LineChunk:
        """Build the chunk of a format that stores cells, in which a line's text is its cells."""
        line_indices = np.arange(len(columns[0]) + len(records))
        if records:
            line_indices = np.delete(line_indices, [record.line_index for record in records])

        def get_line_texts(selected_lines: Indices) -> pl.Series:
            row_indices = np.searchsorted(line_indices, selected_lines)
            rows = zip(*(column.take(row_indices).to_pylist() for column in columns), strict=True)
            return pl.Series(list(map(join_cells, rows)), dtype=pl.String)

        return cls(columns, line_indices, list(records), get_line_texts, is_last)


@dataclass(frozen=True)
class ClassifiedChunk:
    """A chunk's rows. The irregular lines are as in `Table`, but indexed within the chunk."""

    columns: list[pa.Array]
    line_indices: Indices
    line_count: int
    malformed_rows: list[tuple[int, int, str, str]] = field(default_factory=list)
    skipped_lines: pl.DataFrame | None = None
    multiline_rows: list[tuple[int, int]] = field(default_factory=list)


def classify_lines(chunk: LineChunk, header: Header) -> ClassifiedChunk:
    """Remove the skipped lines from `chunk`, and insert each remaining record as a row."""
    line_count = len(chunk.line_indices) + sum(record.line_count for record in chunk.records)
    blank_rows, header_like_rows = find_blank_and_header_rows(chunk.columns, header.names)
    limits.enforce_irregular_line_count(len(blank_rows))
    blank_lines = chunk.line_indices[blank_rows]
    finder = _SkippedLineFinder(chunk, header, line_count=line_count, blank_lines=blank_lines)
    skip_reasons = finder.find_skip_reasons(chunk.line_indices[header_like_rows])
    if not (skip_reasons or chunk.records or len(blank_lines)):
        _enforce_cell_length(chunk.columns, chunk.line_indices)
        return ClassifiedChunk(chunk.columns, chunk.line_indices, line_count)

    is_skipped = np.isin(chunk.line_indices, np.fromiter(skip_reasons, np.int64))
    is_skipped[blank_rows] = True
    records = sorted(record for record in chunk.records if record.line_index not in skip_reasons)
    record_rows = [header.align_cells(record.cells) if record.cells else None for record in records]
    record_lines = np.array([record.line_index for record in records], np.int64)

    # The records are appended to the columns, and `row_order` then restores the file's order.
    insertion_points = np.searchsorted(chunk.line_indices[~is_skipped], record_lines)
    appended_indices = len(chunk.line_indices) + np.arange(len(records))
    row_order = np.insert(np.flatnonzero(~is_skipped), insertion_points, appended_indices)
    columns = [
        _append_and_reorder(column, [row[index] if row else "" for row in record_rows], row_order)
        for index, column in enumerate(chunk.columns)
    ]
    line_indices = np.concatenate([chunk.line_indices, record_lines])[row_order]
    _enforce_cell_length(columns, line_indices)

    row_indices = (insertion_points + np.arange(len(records))).tolist()
    return ClassifiedChunk(
        columns=columns,
        line_indices=line_indices,
        line_count=line_count,
        malformed_rows=[
            (row_index, record.line_index, record.text, _describe_malformed_record(record, header))
            for row_index, record, row in zip(row_indices, records, record_rows, strict=True)
            if row is None
        ],
        skipped_lines=_list_skipped_lines(chunk, blank_lines, skip_reasons),
        multiline_rows=[
            (record.line_index, record.line_index + record.line_count - 1)
            for record in records
            if record.line_count > 1
        ],
    )


def classify_title_line(text: str, line_number: int, header: Header) -> str:
    """Return the reason that a line above the header is skipped."""
    if SEPARATOR_DECLARATION.match(text):
        return "separator declaration"
    if header.has_two_rows and line_number == header.line - 1:
        return "upper row of the header"
    if is_horizontal_rule(text):
        return _RULED_LINE
    if text.strip(BLANK_CHARACTERS + ',;|"'):
        return "title or export details above the header"
    return _ONLY_SEPARATORS if text.strip(BLANK_CHARACTERS) else _BLANK_LINE


def join_cells(cells: Iterable[str]) -> str:
    """Return the text that represents a row of a format that has no lines, such as a sheet."""
    return ", ".join(filter(None, cells))


class _SkippedLineFinder:
    """Finds the lines of one chunk that are not rows, other than the known `blank_lines`."""

    def __init__(
        self, chunk: LineChunk, header: Header, *, line_count: int, blank_lines: Indices
    ) -> None:
        self._chunk = chunk
        self._header = header
        self._line_count = line_count
        self._is_blank = np.zeros(line_count, bool)
        self._is_blank[blank_lines] = True
        self._name_keys = [normalize_column_name(name) for name in header.names]
        self._record_cells = {
            record.line_index: record.cells or [record.text] for record in chunk.records
        }

    def find_skip_reasons(self, header_like_lines: Indices) -> dict[int, str]:
        """Return the reason for each line that is skipped, by line index."""
        chunk = self._chunk
        skip_reasons = dict(chunk.skip_reasons)
        # Concatenated files form sections, each of which ends at a repeated header.
        section_ends = []
        for line_index in [*header_like_lines.tolist(), *self._record_cells]:
            if reason := self._classify_line(line_index):
                skip_reasons[line_index] = reason
            if reason == _REPEATED_HEADER:
                section_ends.append(line_index)
        if chunk.is_last:
            section_ends.append(self._line_count)
        for section_start, section_end in pairwise([0, *sorted(section_ends)]):
            self._add_footer_lines(skip_reasons, section_start, section_end)
        return skip_reasons

    def _classify_line(self, line_index: int) -> str | None:
        """Return the reason to skip a line that is blank, a drawn line or a repeated header."""
        cells = self._get_cells(line_index)
        text = "".join(cells)
        if not text.strip(BLANK_CHARACTERS):
            return _BLANK_LINE
        if is_horizontal_rule(text) and any(map(is_horizontal_rule, cells)):
            return _RULED_LINE
        name_keys = self._name_keys
        if normalize_column_name(cells[0]) not in name_keys or not any(name_keys):
            return None
        cell_keys = [normalize_column_name(cell.strip(BLANK_CHARACTERS)) for cell in cells]
        if cell_keys[: len(name_keys)] == name_keys and not any(cell_keys[len(name_keys) :]):
            return _REPEATED_HEADER
        distinct_keys = set(name_keys) - {""}
        if len(distinct_keys & set(cell_keys)) >= max(len(distinct_keys) - 1, 2):
            raise LineError(
                line_index,
                f"is a second header, with other columns or another order: {', '.join(cells)}. "
                "Split the file there and read the parts together.",
            )
        return None

    def _add_footer_lines(self, skip_reasons: dict[int, str], start: int, end: int) -> None:
        """Add the totals, notes and titles that stand directly above the line at index `end`."""
        for line_index in _iter_lines_above(end, skip_reasons, self._is_blank):
            cells = self._get_cells(line_index)
            first_line = start + 1 if start in skip_reasons or self._is_blank[start] else start
            row_range = np.searchsorted(self._chunk.line_indices, [first_line, line_index])
            if end < self._line_count and to_title_pattern(cells) in self._header.title_patterns:
                skip_reasons[line_index] = "title above a repeated header"
            elif reason := classify_footer_line(cells, self._chunk.columns, slice(*row_range)):
                skip_reasons[line_index] = reason
            else:
                break

    def _get_cells(self, line_index: int) -> list[str]:
        """Return the cells of a line, or none for the continuation of a multiline record."""
        if line_index in self._record_cells:
            return self._record_cells[line_index]
        line_indices = self._chunk.line_indices
        row_index = int(np.searchsorted(line_indices, line_index))
        if row_index < len(line_indices) and line_indices[row_index] == line_index:
            return [column[row_index].as_py() for column in self._chunk.columns]
        return []


def _iter_lines_above(
    end: int, skip_reasons: dict[int, str], is_blank: NDArray[np.bool_]
) -> Iterator[int]:
    """Yield the indices of the unskipped lines above `end`, upwards and within one section."""
    yielded_count = 0
    for line_index in reversed(range(end)):
        if skip_reasons.get(line_index) == _REPEATED_HEADER or yielded_count == _MAX_FOOTER_LINES:
            return
        if line_index not in skip_reasons and not is_blank[line_index]:
            yielded_count += 1
            yield line_index


def _list_skipped_lines(
    chunk: LineChunk, blank_lines: Indices, skip_reasons: dict[int, str]
) -> pl.DataFrame:
    """Return each skipped physical line, in order, as a frame of `SKIPPED_LINES_SCHEMA`.

    There may be millions of `blank_lines`, so those never become Python objects.
    """
    reasons_by_row_line = dict(skip_reasons)
    record_lines = []
    for record in chunk.records:
        if reason := reasons_by_row_line.pop(record.line_index, None):
            physical_lines = enumerate(re.split(r"\r\n?|\n", record.text), record.line_index)
            record_lines += [(line_index, text, reason) for line_index, text in physical_lines]
    skipped_lines = pl.DataFrame(record_lines, SKIPPED_LINES_SCHEMA, orient="row")
    row_lines = np.concatenate([blank_lines, np.fromiter(reasons_by_row_line, np.int64)])
    if len(row_lines):
        reasons = pl.repeat(_BLANK_LINE, len(blank_lines), eager=True)
        reasons.append(pl.Series(list(reasons_by_row_line.values()), dtype=pl.String))
        columns = [pl.Series(row_lines), chunk.get_line_texts(row_lines), reasons]
        skipped_lines.vstack(pl.DataFrame(columns, SKIPPED_LINES_SCHEMA), in_place=True)
    has_separators = pl.col("text").str.strip_chars(BLANK_CHARACTERS) != ""
    return skipped_lines.sort("line").with_columns(
        reason=pl.when(has_separators, pl.col("reason") == _BLANK_LINE)
        .then(pl.lit(_ONLY_SEPARATORS))
        .otherwise("reason")
    )


def _append_and_reorder(column: pa.Array, cells: Sequence[str], row_order: Indices) -> pa.Array:
    """Append `cells` to `column`, and return the entries at the indices in `row_order`."""
    if not pa.types.is_dictionary(column.type):
        return pa.concat_arrays([column, pa.array(cells, column.type)]).take(row_order)
    dictionary = column.dictionary
    # The existing values are distinct and come first, so their codes do not change.
    values = pa.concat_arrays([dictionary, pa.array(cells, dictionary.type)]).dictionary_encode()
    codes = np.concatenate([column.indices, values.indices[len(dictionary) :]])[row_order]
    # Rules run on the dictionary, so the values of skipped lines must not remain in it.
    is_used = np.zeros(len(values.dictionary), bool)
    is_used[codes] = True
    if not is_used.all():
        codes = (np.cumsum(is_used, dtype=np.int32) - 1)[codes]
    return pa.DictionaryArray.from_arrays(codes, values.dictionary.filter(is_used), safe=False)


def _describe_malformed_record(record: Record, header: Header) -> str:
    """Return why `record` is not a row, or raise `LineError` if one of its cells is too long."""
    if len(record.text) > limits.MAX_CELL_BYTES:
        cells = record.cells or [record.text]
        if max(map(len, cells)) > limits.MAX_CELL_BYTES:
            raise _build_long_cell_error(record.line_index)
    if record.cells is None:
        return record.error
    if len(record.cells) == header.field_count:
        return "the line has a value after its last column"
    fields = format_count(len(record.cells), "field")
    return f"the line has {fields} where {header.field_count} are expected"


def _enforce_cell_length(columns: Sequence[pa.Array], line_indices: Indices) -> None:
    for column in columns:
        values = get_dictionary_values(column)
        if values.get_total_buffer_size() <= limits.MAX_CELL_BYTES:
            continue
        value_lengths = pc.binary_length(values)
        if (pc.max(value_lengths).as_py() or 0) > limits.MAX_CELL_BYTES:
            lengths = DictionaryColumn.from_arrow(column).expand_to_rows(pl.Series(value_lengths))
            raise _build_long_cell_error(int(line_indices[lengths.to_numpy().argmax()]))


def _build_long_cell_error(line_index: int) -> LineError:
    return LineError(
        line_index, f"has a cell that is over the limit of {limits.MAX_CELL_BYTES:,} bytes."
    )
