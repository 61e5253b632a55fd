"""Reads a Parquet file as the text that a CSV of it would hold."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits
from kiosko_dq.readers.header_detection import Header
from kiosko_dq.readers.line_classification import ClassifiedChunk, LineChunk, classify_lines
from kiosko_dq.readers.table_builder import build_table
from kiosko_dq.table.dictionary_column import to_batch_column
from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.series import to_text
from kiosko_dq.table.table import BLOCK_CELLS, Table

_PANDAS_INDEX_NAME = re.compile(r"__index_level_\d+__")
# As text, even an empty cell occupies a 32-bit offset.
_MIN_CELL_BYTES = 4
# A file's dictionaries may always expand to this much text, however small the file is.
_ALWAYS_ALLOWED_TEXT_BYTES = 128 * limits.MB
# Data pages that hold only dictionary codes need at most this much, for each code and in all.
_MAX_BYTES_PER_CODE = 3
_PAGE_OVERHEAD_BYTES = 1_000


def read_parquet(stream: IO[bytes], file_bytes: int) -> Table:
    """Read `stream`. `file_bytes` is the size on disk, from which the limits are computed."""
    try:
        file = _open_within_limits(stream, file_bytes)
        names = file.schema_arrow.names
        column_indices = [
            index for index, name in enumerate(names) if not _PANDAS_INDEX_NAME.fullmatch(name)
        ]
        if not column_indices:
            raise ReadError("The Parquet file has no columns.")
        header = Header(
            line=1,
            names=tuple(names[index] for index in column_indices),
            field_count=len(column_indices),
        )
        batches = _iter_batches(file, column_indices, file_bytes)
        chunks = map_in_parallel(partial(_classify_batch, header=header), batches)
        table = build_table(header, chunks, first_line=2)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise ReadError("The Parquet file is damaged or cut off.") from error
    return replace(table, read_options=Reading(header_line=1, decimal="point"))


def _open_within_limits(stream: IO[bytes], file_bytes: int) -> pq.ParquetFile:
    """Open the file, unless its metadata shows that it has too many columns or bytes."""
    metadata = pq.read_metadata(stream)
    limits.enforce_column_count(metadata.num_columns)
    column_chunks = []
    unpacked_bytes = 0
    for row_group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column_index in range(row_group.num_columns):
            chunk = row_group.column(column_index)
            cell_bytes = max(_MIN_CELL_BYTES, metadata.schema.column(column_index).length)
            unpacked_bytes += max(chunk.total_uncompressed_size, chunk.num_values * cell_bytes)
            column_chunks.append(chunk)
    limits.enforce_unpacked_size(unpacked_bytes, limits.compute_max_unpacked_bytes(file_bytes))
    dictionary_columns = _find_dictionary_columns(column_chunks)
    return pq.ParquetFile(stream, metadata=metadata, read_dictionary=dictionary_columns)


def _find_dictionary_columns(chunks: list[pq.ColumnChunkMetaData]) -> list[str]:
    """Return the columns to read undecoded, so that their text can be measured before it exists."""
    encoded_paths = {chunk.path_in_schema for chunk in chunks if _is_dictionary_encoded(chunk)}
    delta_paths = {chunk.path_in_schema for chunk in chunks if "DELTA" in str(chunk.encodings)}
    return list(encoded_paths - delta_paths)


def _is_dictionary_encoded(chunk: pq.ColumnChunkMetaData) -> bool:
    """Return whether all pages hold codes. A writer abandons a dictionary that grows too large."""
    first_page_offset = chunk.dictionary_page_offset or chunk.data_page_offset
    data_page_bytes = chunk.total_compressed_size - (chunk.data_page_offset - first_page_offset)
    max_code_bytes = _PAGE_OVERHEAD_BYTES + _MAX_BYTES_PER_CODE * chunk.num_values
    return "DICTIONARY" in str(chunk.encodings) and data_page_bytes < max_code_bytes


def _iter_batches(
    file: pq.ParquetFile, column_indices: list[int], file_bytes: int
) -> Iterator[pa.RecordBatch]:
    max_text_bytes = limits.compute_max_unpacked_bytes(file_bytes, _ALWAYS_ALLOWED_TEXT_BYTES)
    text_bytes = 0
    for batch in file.iter_batches(BLOCK_CELLS // len(column_indices)):
        text_bytes += sum(map(_measure_decoded_bytes, batch.columns))
        limits.enforce_unpacked_size(text_bytes, max_text_bytes)
        yield batch.select(column_indices)


def _measure_decoded_bytes(column: pa.Array) -> int:
    """Return the size of the text that the dictionary codes in `column` represent."""
    if pa.types.is_dictionary(column.type):
        with suppress(pa.ArrowNotImplementedError):
            return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    elif pa.types.is_struct(column.type):
        return sum(map(_measure_decoded_bytes, column.flatten()))
    elif pa.types.is_nested(column.type):
        return _measure_decoded_bytes(column.values)
    return 0


def _classify_batch(batch: pa.RecordBatch, header: Header) -> ClassifiedChunk:
    columns = list(map(_to_text_column, batch.columns))
    # A Parquet file has no footer lines, so no chunk counts as the last.
    return classify_lines(LineChunk.from_columns(columns, is_last=False), header)


def _to_text_column(column: pa.Array) -> pa.Array:
    column.validate(full=True)
    if not pa.types.is_dictionary(column.type):
        return to_batch_column(to_text(_to_series(column)))
    # Encoding the codes again drops the unused values, and gives null a code.
    codes = column.indices.dictionary_encode("encode")
    values = to_text(_to_series(column.dictionary.take(codes.dictionary)))
    return pa.DictionaryArray.from_arrays(codes.indices, values.rechunk().to_arrow())


def _to_series(column: pa.Array) -> pl.Series:
    """Convert `column`, to text unless it holds times or floats, which Polars formats better."""
    if pa.types.is_timestamp(column.type) and column.type.tz:
        # Polars may not know the zone's name. The stored value is an instant in any zone.
        with suppress(pa.ArrowException):
            return pl.Series(column.cast(pa.string()))
        column = column.cast(pa.timestamp(column.type.unit, "UTC"))
    if pa.types.is_temporal(column.type) or column.type in (pa.float32(), pa.float64()):
        return pl.Series(column)
    if not isinstance(column.type, pa.BaseExtensionType):
        with suppress(pa.ArrowException):
            return pl.Series(column.cast(pa.large_string()))
    texts = [None if value is None else str(value) for value in column.to_pylist()]
    return pl.Series(texts, dtype=pl.String)
