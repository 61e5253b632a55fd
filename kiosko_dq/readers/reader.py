"""Detects a file's format from its content, and reads it with that format's reader."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import IO, cast

from kiosko_dq.contract.column_matching import match_columns
from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits
from kiosko_dq.files.input_files import TABLE_SUFFIXES, InputFile, extract_tables
from kiosko_dq.files.zip_archives import ZIP_SIGNATURES
from kiosko_dq.readers import unsupported_formats
from kiosko_dq.readers.decoding import TextDecoder
from kiosko_dq.readers.delimited import read_delimited
from kiosko_dq.readers.json_lines import is_json_lines, read_json_lines
from kiosko_dq.readers.quarantine_file import restore_quarantined_rows
from kiosko_dq.table.cell_edits import replace_1904_serials
from kiosko_dq.table.formatting import format_list
from kiosko_dq.table.parser import ColumnParser
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.serial_dates import SERIAL_DATE_PATTERN
from kiosko_dq.table.table import Table
lazy from kiosko_dq.readers.html_tables import read_html_tables
lazy from kiosko_dq.readers.parquet import read_parquet
lazy from kiosko_dq.readers.workbook import read_workbook

ProgressCallback = Callable[[float], None]
"""Receives the fraction of the work that is done, from 0 to 1."""

_GZIP_SIGNATURE = b"\x1f\x8b"
_PARQUET_SIGNATURE = b"PAR1\x15"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_HTML_START = re.compile(
    rb"(?is)\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+"
    rb"<(?:!doctype html|html|head|meta|link|title|style|script|body|form|div|table|h\d|p|b|br"
    rb"|center|font|span)[\s>/]"
)


def ignore_progress(fraction: float) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


def read_table(
    file: InputFile,
    read_options: Reading = AUTO_DETECT,
    on_progress: ProgressCallback = ignore_progress,
) -> Table:
    """Read `file` in any supported format, or raise `ReadError`. Its name plays no part."""
    try:
        table = _read_any_format(file, read_options, on_progress)
        return restore_quarantined_rows(replace(table, name=file.name))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ReadError("The compressed file is damaged or cut off.") from error
    except OSError as error:
        raise ReadError(
            f"The file cannot be read, or copied to the temporary directory: {error.strerror}."
        ) from error


def read_table_for_contract(
    contract: Contract | None,
    file: InputFile,
    read_options: Reading = AUTO_DETECT,
    on_progress: ProgressCallback = ignore_progress,
    *,
    detected_table: Table | None = None,
) -> Table:
    """Read `file` with the contract's layout, or with a detected one if that does not fit.

    The contract describes its source's files. A quarantine file or a history file may differ.
    `detected_table` is what this function has already returned for `file` with no contract.
    """
    user_layout = read_options.to_layout_options()
    if contract is None:
        return read_table(file, user_layout, on_progress)
    contract_layout = user_layout.with_defaults(contract.reading).to_layout_options()
    if contract_layout != user_layout:
        with suppress(ReadError):
            table = read_table(file, contract_layout, on_progress)
            if match_columns(table, contract).is_complete and table.quarantine_metadata is None:
                return _resolve_serial_dates(table, contract)
    table = detected_table or read_table(file, user_layout, on_progress)
    return _resolve_serial_dates(table, contract)


def _resolve_serial_dates(table: Table, contract: Contract) -> Table:
    """Write the serials of a 1904 workbook as dates, in the contract's date and time columns.

    The rows then keep their meaning apart from the workbook, as in a quarantine file.
    """
    if not table.has_1904_serials:
        return table
    parser = ColumnParser(table, {})
    serial_columns = [
        file_name
        for name, file_name in match_columns(table, contract).file_names.items()
        if contract.columns[name].type in ("date", "timestamp")
        and parser.is_dominant_pattern(file_name, SERIAL_DATE_PATTERN)
    ]
    return replace_1904_serials(table, serial_columns)


def _read_any_format(
    file: InputFile,
    read_options: Reading,
    on_progress: ProgressCallback,
    *,
    is_in_zip: bool = False,
) -> Table:
    limits.enforce_limit("The file's size in bytes", file.size, limits.MAX_FILE_BYTES)
    max_bytes = limits.compute_max_unpacked_bytes(file.size)
    with file.open() as raw_stream:
        stream = _decompress_if_gzip(raw_stream)
        leading_bytes = stream.read(unsupported_formats.SIGNATURE_BYTES)
        stream.seek(0)
        if leading_bytes.startswith(_PARQUET_SIGNATURE):
            if stream is not raw_stream:
                stream = io.BytesIO(_read_into_memory(stream, max_bytes))
            return read_parquet(stream, file.size)
        zipped_files = extract_tables(file) if leading_bytes.startswith(ZIP_SIGNATURES) else None
        if zipped_files is not None:
            if is_in_zip or len(zipped_files) != 1:
                raise _build_zip_content_error(zipped_files)
            return _read_any_format(zipped_files[0], read_options, on_progress, is_in_zip=True)
        if leading_bytes.startswith((*ZIP_SIGNATURES, _XLS_SIGNATURE)):
            return read_workbook(_read_into_memory(stream, max_bytes), read_options)
        unsupported_formats.reject_unsupported_binary(leading_bytes)
        decoder = TextDecoder(stream, read_options.encoding, max_bytes)
        table = _read_text(
            iter(decoder), read_options, on_chunk=lambda: on_progress(raw_stream.tell() / file.size)
        )
    used_options = table.read_options.model_copy(update={"encoding": decoder.encoding or "utf-8"})
    return replace(table, read_options=used_options, is_ascii=decoder.is_ascii)


def _read_text(text: Iterator[bytes], read_options: Reading, on_chunk: Callable[[], None]) -> Table:
    leading_text = next(text, b"").removeprefix(codecs.BOM_UTF8)
    text = chain([leading_text], text)
    if _HTML_START.match(leading_text):
        return read_html_tables(text, read_options.header_line)
    if is_json_lines(leading_text):
        return read_json_lines(text)
    unsupported_formats.reject_unsupported_text(leading_text)
    return read_delimited(text, read_options, on_chunk)


def _decompress_if_gzip(stream: IO[bytes]) -> IO[bytes]:
    is_gzip = stream.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
    stream.seek(0)
    return cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzip else stream


def _read_into_memory(stream: IO[bytes], max_bytes: int) -> bytes:
    """Return all of `stream`, for the formats that keep their index at the end of the file."""
    max_bytes = min(max_bytes, limits.MAX_WORKBOOK_BYTES)
    buffer = io.BytesIO()
    while data := stream.read(limits.MB):
        buffer.write(data)
        limits.enforce_unpacked_size(buffer.tell(), max_bytes)
    return buffer.getvalue()


def _build_zip_content_error(files: list[InputFile]) -> ReadError:
    if not files:
        return ReadError(f"The ZIP has no file that ends in {', '.join(TABLE_SUFFIXES)}.")
    paths = format_list([file.relative_path for file in files])
    return ReadError(f"One table is expected here, and the ZIP holds {paths}. Unpack it first.")
