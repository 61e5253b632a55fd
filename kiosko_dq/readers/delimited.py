"""Reads CSV and other delimited text.

The layout is detected from the first lines. The rest is cut into chunks that are parsed in
parallel: Arrow parses the regular lines, and `quoting` parses the few that Arrow would misread.
"""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from kiosko_dq.files import limits
from kiosko_dq.readers.decoding import find_last_line_end, iter_line_chunks
from kiosko_dq.readers.header_detection import TEXT_FORMULA_PATTERN, classify_cell, detect_header
from kiosko_dq.readers.line_classification import ClassifiedChunk, LineChunk, classify_lines
from kiosko_dq.readers.quoting import Indices, Record, RecordParser, TextChunk
from kiosko_dq.readers.separator_detection import LeadingLines
from kiosko_dq.readers.table_builder import build_table
from kiosko_dq.table.dictionary_column import (
    SAMPLE_ROWS,
    DictionaryColumn,
    encode_if_low_cardinality,
    get_dictionary_values,
    is_low_cardinality,
)
from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.table.reading import SEPARATORS, Reading
from kiosko_dq.table.table import Table

_DICTIONARY_TYPE = pa.dictionary(pa.int32(), pa.string())
# The layout and each column's cardinality are detected from this many leading bytes.
_SAMPLE_BYTES = 2 * limits.MB
# For a smaller file, building dictionaries takes longer than parsing it.
_MIN_BYTES_FOR_DICTIONARIES = limits.MB // 4
# Arrow reports ragged lines slowly, one by one. After this many, a chunk's are counted at once.
_RAGGED_LINES_BEFORE_COUNTING = 1_000
# The last timestamp is compared with those of this many final rows, to detect a truncated file.
_TRUNCATION_SAMPLE_ROWS = 10
_YEAR_AND_MONTH_LENGTH = len("2026-08-")
_TRUNCATED_LINE = "the file is cut off in the middle of this line"


def read_delimited(
    text: Iterable[bytes], read_options: Reading, on_chunk: Callable[[], None]
) -> Table:
    """Read `text`, which is UTF-8, and call `on_chunk` after each chunk."""
    reader = _DelimitedReader(text, read_options)

    def iter_classified_chunks() -> Iterator[ClassifiedChunk]:
        for chunk in map_in_parallel(reader.parse_chunk, reader.iter_text_chunks()):
            on_chunk()
            yield chunk

    table = build_table(
        reader.header,
        iter_classified_chunks(),
        first_line=reader.first_body_line,
        title_lines=reader.title_lines,
    )
    lacks_final_newline = (
        reader.lacks_final_newline
        and table.row_count > 0
        and table.line_count not in table.skipped_lines["line"]
    )
    return replace(
        table,
        read_options=Reading(separator=reader.separator, header_line=reader.header.line),
        lacks_final_newline=lacks_final_newline,
    )


class _DelimitedReader:
    """The detected layout of one file, and the steps that parse its chunks."""

    def __init__(self, text: Iterable[bytes], read_options: Reading) -> None:
        self._line_chunks = iter_line_chunks(text)
        sample = self._peek_sample()
        leading_lines = LeadingLines(sample, read_options.header_line)
        self.separator = read_options.separator or leading_lines.detect_separator()
        rows, line_counts = leading_lines.split_rows(self.separator)
        self.header = detect_header(rows, read_options.header_line)
        self.title_lines = leading_lines.lines[: max(self.header.line - 1, 0)]
        self.first_body_line = self.header.line + line_counts.get(self.header.line - 1, 1)
        self.lacks_final_newline = False
        self._body_offset = leading_lines.get_byte_offset(self.first_body_line)
        field_counts = range(len(self.header.names), self.header.field_count + 1)
        self._record_parser = RecordParser(SEPARATORS[self.separator], field_counts)
        self._column_types = [pa.string()] * self.header.field_count
        # The chunks that are being parsed share this count, so that all stop at the limit.
        self._ragged_line_count = 0
        if len(sample) > _MIN_BYTES_FOR_DICTIONARIES:
            self._column_types = self._choose_column_types(sample)
            # The sample is parsed again, as a part of the first chunk.
            self._ragged_line_count = 0

    def _peek_sample(self) -> bytes:
        """Return the leading chunks, of at least `_SAMPLE_BYTES`, without consuming them."""
        peeked_chunks = []
        peeked_bytes = 0
        for data, is_last in self._line_chunks:
            peeked_chunks.append((data, is_last))
            peeked_bytes += len(data)
            if peeked_bytes > _SAMPLE_BYTES:
                break
        # `chain` would keep the list alive, but releases an exhausted iterator's items.
        self._line_chunks = chain(iter(peeked_chunks), self._line_chunks)
        return b"".join(data for data, _ in peeked_chunks)

    def _choose_column_types(self, sample: bytes) -> list[pa.DataType]:
        body = sample[self._body_offset : find_last_line_end(sample, _SAMPLE_BYTES)]
        leading_rows = b"".join(islice(io.BytesIO(body), SAMPLE_ROWS))
        chunk = self._record_parser.separate_irregular_lines(leading_rows, is_last=True)
        columns, _ = self._parse_with_arrow(chunk)
        return [
            _DICTIONARY_TYPE if is_low_cardinality(column) else pa.string() for column in columns
        ]

    def iter_text_chunks(self) -> Iterator[TextChunk]:
        """Yield the text below the header, in chunks that end at a record boundary."""
        remainder = b""
        bytes_to_skip = self._body_offset
        for data, is_last in self._line_chunks:
            body = remainder + data[bytes_to_skip:]
            chunk = self._record_parser.separate_irregular_lines(body, is_last=is_last)
            remainder = chunk.remainder
            bytes_to_skip = max(bytes_to_skip - len(data), 0)
            self.lacks_final_newline = not data.endswith((b"\n", b"\r"))
            yield chunk

    def parse_chunk(self, text_chunk: TextChunk) -> ClassifiedChunk:
        chunk = classify_lines(self._split_into_columns(text_chunk), self.header)
        regular_text = text_chunk.regular_text
        if text_chunk.records or (b'"' in regular_text and b"=" in regular_text):
            return replace(chunk, columns=list(map(_unwrap_text_formulas, chunk.columns)))
        return chunk

    def _split_into_columns(self, text_chunk: TextChunk) -> LineChunk:
        """Return the rows of the usual width as columns, and all other lines as records."""
        columns, ragged_texts = self._parse_with_arrow(text_chunk)
        line_indices = text_chunk.regular_line_indices
        if line_indices is None:
            line_indices = np.arange(len(columns[0]) + len(ragged_texts))
        records = list(text_chunk.records)
        if ragged_texts:
            positions = list(ragged_texts)
            records += self._parse_records(line_indices[positions], ragged_texts.values())
            line_indices = np.delete(line_indices, positions)
        name_count = len(self.header.names)
        chunk = LineChunk(
            columns=columns[:name_count],
            line_indices=line_indices,
            records=records,
            get_line_texts=text_chunk.get_line_texts,
            is_last=text_chunk.is_last,
        )
        if name_count < len(columns):
            # Where lines end in a separator, a value after that separator is one field too many.
            overlong_lines = line_indices[_has_any_value(columns[name_count:])]
            if len(overlong_lines):
                texts = chunk.get_line_texts(overlong_lines)
                return _replace_rows_with_records(chunk, self._parse_records(overlong_lines, texts))
        elif chunk.is_last and _is_truncated(text_chunk.regular_text, chunk):
            (text,) = chunk.get_line_texts(line_indices[-1:])
            record = Record(int(line_indices[-1]), text, cells=None, error=_TRUNCATED_LINE)
            return _replace_rows_with_records(chunk, [record])
        return chunk

    def _parse_records(self, line_indices: Indices, texts: Iterable[str]) -> list[Record]:
        return [
            Record(line_index, text, self._record_parser.split_cells(text))
            for line_index, text in zip(line_indices.tolist(), texts, strict=True)
        ]

    def _parse_with_arrow(self, chunk: TextChunk) -> tuple[list[pa.Array], dict[int, str]]:
        """Parse the regular lines of `chunk`.

        Return the columns of the lines that have the usual number of fields, and the text of
        each other line by its position among the regular lines.
        """
        _enforce_padded_cell_count(chunk, self.header.field_count)
        ragged_texts: dict[int, str] = {}

        def skip_ragged_row(row: csv.InvalidRow) -> str:
            ragged_texts[row.number - 1] = row.text
            if len(ragged_texts) == _RAGGED_LINES_BEFORE_COUNTING:
                ragged_count = self._record_parser.count_ragged_lines(chunk.regular_text)
                self._ragged_line_count += ragged_count
            # An exception cannot pass through Arrow, so "error" stops it instead.
            return "skip" if self._ragged_line_count <= limits.MAX_MALFORMED_LINES else "error"

        data = chunk.regular_text
        schema = pa.schema((str(index), dtype) for index, dtype in enumerate(self._column_types))
        if not data.removeprefix(codecs.BOM_UTF8):
            return [column.combine_chunks() for column in schema.empty_table().columns], {}
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                # Arrow numbers the ragged rows only if it works in one thread.
                csv.ReadOptions(
                    column_names=schema.names, use_threads=False, block_size=len(data) + 1
                ),
                csv.ParseOptions(
                    delimiter=self._record_parser.separator,
                    ignore_empty_lines=False,
                    invalid_row_handler=skip_ragged_row,
                ),
                csv.ConvertOptions(column_types=schema, check_utf8=False),
            )
        finally:
            limits.enforce_malformed_line_count(self._ragged_line_count)
        columns = [
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for column in table.columns
        ]
        return columns, ragged_texts


def _enforce_padded_cell_count(chunk: TextChunk, field_count: int) -> None:
    data = chunk.regular_text
    # A chunk has at most one line for each byte, so the lines rarely have to be counted.
    if (len(data) + len(chunk.records)) * field_count > limits.MAX_PADDED_CELLS:
        line_ending = ord("\n") if b"\n" in data else ord("\r")
        line_count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == line_ending))
        limits.enforce_limit(
            "The number of cells left out by short lines",
            (line_count + len(chunk.records)) * field_count,
            limits.MAX_PADDED_CELLS,
        )


def _has_any_value(columns: list[pa.Array]) -> NDArray[np.bool_]:
    """Return whether each row has a non-blank cell in any of `columns`."""
    has_value = np.zeros(len(columns[0]), bool)
    for column in map(DictionaryColumn.from_arrow, columns):
        has_value |= column.expand_to_rows(column.values.str.strip_chars() != "").to_numpy()
    return has_value


def _replace_rows_with_records(chunk: LineChunk, records: list[Record]) -> LineChunk:
    """Remove the lines of `records` from the columns of `chunk`, and add them to its records."""
    row_mask = np.isin(chunk.line_indices, [record.line_index for record in records], invert=True)
    return replace(
        chunk,
        columns=[column.filter(row_mask) for column in chunk.columns],
        line_indices=chunk.line_indices[row_mask],
        records=chunk.records + records,
    )


def _is_truncated(data: bytes, chunk: LineChunk) -> bool:
    """Return whether `data` ends inside a timestamp, whose remainder (`2026-08-1`) might parse."""
    *previous_cells, last_cell = chunk.columns[-1][-_TRUNCATION_SAMPLE_ROWS:].to_pylist() or [""]
    ends_with_last_cell = (
        bool(last_cell)
        and data.endswith(last_cell.encode())
        and all(record.line_index < chunk.line_indices[-1] for record in chunk.records)
    )
    if not ends_with_last_cell or len(previous_cells) < 2:
        return False
    usual_length = len(previous_cells[0])
    return (
        all(classify_cell(cell) == "time" and len(cell) == usual_length for cell in previous_cells)
        and len(last_cell) < usual_length
        and any(cell.startswith(last_cell[:_YEAR_AND_MONTH_LENGTH]) for cell in previous_cells)
    )


def _unwrap_text_formulas(column: pa.Array) -> pa.Array:
    """Replace each cell such as `="0041"` with its text."""
    if not pc.any(pc.starts_with(get_dictionary_values(column), '="')).as_py():
        return column
    unwrapped = pc.replace_substring_regex(column.cast("str"), TEXT_FORMULA_PATTERN, r"\1")
    return encode_if_low_cardinality(unwrapped)
