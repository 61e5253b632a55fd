"""Finds the lines whose quotes a CSV library would misread, and parses them separately.

A line is regular if it is one record and its quotes follow RFC 4180. The others have a line break
inside quotes, an unclosed quote, an undoubled quote such as `"12" pizza"`, or a backslash escape.
"""

import csv
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from kiosko_dq.files import limits
from kiosko_dq.table.parallel import split_into_slices

Indices = NDArray[np.int64]

# A quote that is open for more bytes than this is unclosed, and is not carried to the next chunk.
_MAX_OPEN_RECORD_BYTES = limits.MB
# In a narrower table, one line of a postal address can have as many separators as a row.
_MIN_DISTINCTIVE_FIELD_COUNT = 4
_ENDS_WITH_INCH_MARK = re.compile(r'[^"]*[0-9¼½¾]"')
_LINE_FEED = ord("\n")
_CARRIAGE_RETURN = ord("\r")


class Record(NamedTuple):
    """One or more physical lines that were parsed apart from the regular lines."""

    line_index: int
    """The index of the first line within its chunk."""
    text: str
    cells: list[str] | None
    """None if the text cannot be split into cells."""
    line_count: int = 1
    error: str = "the line has a quote that is never closed"
    """Why `cells` is None."""


@dataclass(frozen=True)
class TextChunk:
    """A chunk of delimited text, divided into its regular lines and its other records."""

    regular_text: bytes
    is_last: bool
    regular_line_indices: Indices | None = None
    """The index of each regular line within the chunk, or None if every line is regular."""
    records: list[Record] = field(default_factory=list)
    remainder: bytes = b""
    """The start of a record that may end in the next chunk."""

    def get_line_texts(self, line_indices: Indices) -> pl.Series:
        """Return the text of the regular lines at `line_indices`, without their line endings."""
        positions = line_indices
        if self.regular_line_indices is not None:
            positions = np.searchsorted(self.regular_line_indices, line_indices)
        lines, _ = _split_lines(self.regular_text)
        return pl.Series(lines.take(positions)).str.strip_chars_end("\r\n")


class RecordParser:
    """Parses delimited records, and tolerates the quoting mistakes that real exports make."""

    def __init__(
        self, separator: str, field_counts: range = range(1, limits.MAX_COLUMNS + 1)
    ) -> None:
        """`field_counts` holds the numbers of fields that a row may have."""
        self.separator = separator
        self._field_counts = field_counts
        delimiter = rf"\x{ord(separator):02x}"
        cell_end = rf"(?={delimiter}|\Z)"
        unquoted_cell = rf'(?! *+")[^{delimiter}\r\n]*+'
        quoted_text = r'(?:[^"]++|"")*+'
        self._tolerant_cell = re.compile(
            rf' *+"({quoted_text})" *+{cell_end}'  # "Sub 6"""
            rf'|( *+"[^"{delimiter}]*+"[^"{delimiter}]++){cell_end}'  # "Big" bun
            rf'| *+"(.*?)" *+{cell_end}'  # "12" pizza"
            rf"|({unquoted_cell})"
        )
        cell = rf'(?: *+"{quoted_text}" *+|{unquoted_cell})'
        # The bound prevents one stray quote from being followed to the end of the file.
        leading_cells = rf"(?:{cell}{delimiter}){{0,{field_counts[-1] - 1}}}+"
        self._complete_record = re.compile(rf"{leading_cells}{cell}(?=[\r\n]|\Z)".encode())
        self._open_record = re.compile(rf'{leading_cells} *+"{quoted_text}\Z'.encode())
        regular_cell = rf'(?:"(?:[^"\r\n]|"")*"| *(?:[^" {delimiter}\r\n][^{delimiter}\r\n]*)?)'
        self._regular_text_pattern = rf"^(?:{regular_cell}[{delimiter}\r\n])*{regular_cell}$"

    def split_cells(self, text: str) -> list[str] | None:
        """Return the cells of one record, or None if it has an unclosed quote."""
        if '"' not in text:
            return text.split(self.separator)
        if escaped_cells := self._split_backslash_escaped(text):
            return escaped_cells
        cells = []
        offset = 0
        while offset <= len(text):
            match = self._tolerant_cell.match(text, offset)
            if not match or not match.lastindex:
                return None
            cell = match[match.lastindex]
            has_doubled_quotes = match.lastindex == 1
            cells.append(cell.replace('""', '"') if has_doubled_quotes else cell)
            offset = match.end() + 1
        return cells

    def _split_backslash_escaped(self, text: str) -> list[str] | None:
        """Return the cells of a record that escapes its quotes with a backslash, or else None.

        A quoted Windows path that ends in a backslash leaves its quote open, and gives None.
        """
        if '\\"' not in text:
            return None
        # Any other backslash is literal, as it is on the file's other lines.
        text = re.sub(r'\\\\|\\(?!")', lambda match: match[0] * 2, text)
        try:
            cells = next(csv.reader([text], delimiter=self.separator, escapechar="\\", strict=True))
        except csv.Error:
            return None
        return cells if len(cells) in self._field_counts else None

    def separate_irregular_lines(self, data: bytes, *, is_last: bool) -> TextChunk:
        """Divide `data`, which is whole lines, into regular text and parsed records."""
        if b'"' not in data:
            return TextChunk(data, is_last)
        if self._match_regular(_to_string_array(data, np.array([0, len(data)])), data)[0]:
            return TextChunk(data, is_last)
        lines, line_offsets = _split_lines(data)
        is_regular = self._match_regular(lines, data)
        limits.enforce_malformed_line_count(int(np.count_nonzero(~is_regular)))
        records = []
        remainder = b""
        next_line_index = 0
        for line_index in np.flatnonzero(~is_regular).tolist():
            if line_index < next_line_index:
                continue
            offset = int(line_offsets[line_index])
            record = self.parse_record(data, offset, line_index)
            if record is None:
                may_continue = not is_last and len(data) - offset <= _MAX_OPEN_RECORD_BYTES
                if may_continue and self._open_record.match(data, offset):
                    is_regular[line_index:] = False
                    remainder = data[offset:]
                    break
                text = data[offset : line_offsets[line_index + 1]].rstrip(b"\r\n").decode()
                record = Record(line_index, text, self.split_cells(text))
            records.append(record)
            next_line_index = line_index + record.line_count
            is_regular[line_index:next_line_index] = False
        regular_bytes = np.diff(line_offsets)[is_regular].sum()
        _, _, text_buffer = lines.filter(is_regular).buffers()
        return TextChunk(
            regular_text=text_buffer[:regular_bytes].to_pybytes(),
            is_last=is_last,
            regular_line_indices=np.flatnonzero(is_regular),
            records=records,
            remainder=remainder,
        )

    def count_ragged_lines(self, regular_text: bytes) -> int:
        """Return the number of non-empty lines that have too few or too many fields."""
        lines, _ = _split_lines(regular_text)
        ragged_count = 0
        for line_slice in split_into_slices(len(lines)):
            texts = pl.Series(lines[line_slice]).str.strip_chars("\r\n")
            unquoted = texts.str.replace_all('"[^"]*"', "_")
            field_counts = unquoted.str.count_matches(self.separator, literal=True) + 1
            is_valid = field_counts.is_between(self._field_counts[0], self._field_counts[-1])
            ragged_count += int((~is_valid & (texts != "")).sum())
        return ragged_count

    def parse_record(self, data: bytes, offset: int, line_index: int) -> Record | None:
        """Return the record at `offset`, which may span lines, or None unless it forms one row."""
        match = self._complete_record.match(data, offset)
        if not match:
            return None
        text = match[0].decode()
        lines = [line.decode() for line in match[0].splitlines()]
        if len(lines) > 1 and self._split_backslash_escaped(lines[0]):
            return None
        cells = self.split_cells(text)
        if cells is None or len(cells) not in self._field_counts:
            return None
        if self._are_separate_rows(lines, field_count=len(cells)):
            return None
        return Record(line_index, text, cells, line_count=len(lines))

    def _are_separate_rows(self, lines: list[str], field_count: int) -> bool:
        """Return whether `lines` are rows that an unclosed quote and a later inch mark enclose."""
        separator = self.separator
        row_like_lines = [line for line in lines if line.count(separator) + 1 == field_count]
        if len(row_like_lines) > 1 and field_count >= _MIN_DISTINCTIVE_FIELD_COUNT:
            return True
        # A space after a separator indicates prose, unless the file's rows have such spaces too.
        if f"{separator} " not in lines[0]:
            row_like_lines = [line for line in row_like_lines if f"{separator} " not in line]
        if len(lines) > 1 and lines[-1] in row_like_lines and _ENDS_WITH_INCH_MARK.match(lines[-1]):
            # The last line of a multiline first cell is always as wide as a row.
            return len(row_like_lines) > 1 or separator in lines[0]
        return len(row_like_lines) > 2 and field_count > 1

    def _match_regular(self, texts: pa.Array, data: bytes) -> NDArray[np.bool_]:
        """Return whether each of `texts`, which are slices of `data`, has only regular lines."""
        is_regular = pl.Series(texts).str.contains(self._regular_text_pattern)
        if b"\\" in data:
            is_regular &= ~pl.Series(texts).str.contains('\\"', literal=True)
        return is_regular.to_numpy(writable=True)


def _split_lines(data: bytes) -> tuple[pa.Array, Indices]:
    """Return the lines of `data`, with each lone CR replaced by LF, and their byte offsets."""
    octets = np.frombuffer(data, np.uint8)
    if b"\r" in data:
        cr_offsets = np.flatnonzero(octets == _CARRIAGE_RETURN)
        following_octets = octets[np.minimum(cr_offsets + 1, len(octets) - 1)]
        lone_cr_offsets = cr_offsets[following_octets != _LINE_FEED]
        if len(lone_cr_offsets):
            octets = octets.copy()
            octets[lone_cr_offsets] = _LINE_FEED
    is_boundary = np.concatenate([[True], octets[:-1] == _LINE_FEED, [True]])
    offsets = np.flatnonzero(is_boundary)
    return _to_string_array(octets.data, offsets), offsets


def _to_string_array(data: bytes | memoryview, offsets: Indices) -> pa.Array:
    """Return the slices of `data` between consecutive `offsets`, without copying."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
