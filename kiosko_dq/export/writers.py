"""Writes rows as CSV, Parquet or Excel. No text is ever written as a formula."""

import codecs
import io
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from tempfile import TemporaryDirectory
from typing import IO, Any, Literal

import polars as pl
import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy import xlsxwriter

from kiosko_dq.errors import StorageError
from kiosko_dq.files.directories import TEMPORARY_PREFIX
from kiosko_dq.table.dq_columns import LINE
from kiosko_dq.table.formula_escaping import escape_formulas, needs_escape
from kiosko_dq.table.time_zones import format_iso_timestamps, to_wall_time

OutputFormat = Literal["csv", "xlsx", "parquet"]

MAX_EXCEL_ROWS = 1_048_575
"""The rows that a sheet holds below its header."""
_MAX_EXCEL_CELL_LENGTH = 32_767
_MAX_EXCEL_DIGITS = 15
# This fits a timestamp with seconds.
_EXCEL_COLUMN_WIDTH = 19

# Parquet encodings are chosen from this many rows. A smaller file gains nothing from them.
_PARQUET_SAMPLE_ROWS = 5_000
# A column whose sample has a larger share of distinct values gets no dictionary.
_MAX_DICTIONARY_DISTINCT_RATIO = 0.8
_PARQUET_ROW_GROUP_SIZE = 100_000
_PARQUET_BUFFER_BYTES = 1 << 18

_CSV_TEXT_CHECKS = [
    needs_escape(pl.first()).any().alias("has_formulas"),
    pl.first().str.contains("[,;\t]").any().alias("has_separators"),
]
_EMPTY_TEXT_AS_NULL = pl.when(pl.col(pl.String) != "").then(pl.col(pl.String))


def drop_line_numbers(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    return (frame.drop(LINE) for frame in frames)


def write_rows(
    frames: Iterable[pl.DataFrame],
    stream: IO[bytes],
    output_format: OutputFormat,
    separator: str = ",",
) -> None:
    """Write `frames`, at least one and all of one schema, to `stream` as a single table."""
    match output_format:
        case "csv":
            write_csv(frames, stream, separator=separator)
        case "parquet":
            write_parquet(frames, stream)
        case "xlsx":
            write_excel(frames, stream)


def serialize_rows(
    frames: Iterable[pl.DataFrame], output_format: OutputFormat, separator: str = ","
) -> bytes:
    """Return the content of the file that `write_rows` writes."""
    stream = io.BytesIO()
    write_rows(frames, stream, output_format, separator=separator)
    return stream.getvalue()


def write_csv(
    frames: Iterable[pl.DataFrame],
    stream: IO[bytes],
    *,
    include_bom: bool = True,
    separator: str = ",",
) -> None:
    """Write `frames` as UTF-8 CSV. Clear `include_bom` only if all the text is ASCII."""
    if include_bom:
        # Without the mark, Excel decodes UTF-8 as Windows-1252 and corrupts every accent.
        stream.write(codecs.BOM_UTF8)
    for frame_index, frame in enumerate(frames):
        # One query checks all the text, because for a small file each query's overhead dominates.
        header = pl.Series(frame.columns, dtype=pl.String)
        all_text = pl.concat([header, *(column for column in frame if column.dtype == pl.String)])
        has_formulas, has_separators = all_text.to_frame().select(_CSV_TEXT_CHECKS).row(0)
        if has_formulas:
            frame = _escape_frame(frame)
        if any(map(_get_local_zone, frame.dtypes)):
            frame = pl.DataFrame(list(map(_to_csv_column, frame)))
        buffer = io.BytesIO()
        frame.lazy().with_columns(_EMPTY_TEXT_AS_NULL).sink_csv(
            buffer,
            include_header=frame_index == 0,
            separator=separator,
            # Some spreadsheets split on every separator at once, unless the cell is quoted.
            quote_style="non_numeric" if has_separators else "necessary",
            datetime_format="%Y-%m-%dT%H:%M:%S%.f%:z",
        )
        stream.write(buffer.getbuffer())


def _get_local_zone(dtype: pl.DataType) -> str | None:
    """Return the time zone of a timestamp type, unless it has none or is in UTC."""
    zone = dtype.time_zone if isinstance(dtype, pl.Datetime) else None
    return None if zone == "UTC" else zone


def _to_csv_column(column: pl.Series) -> pl.Series:
    """Format local timestamps, for which Polars would use its own outdated zone rules."""
    if zone := _get_local_zone(column.dtype):
        return format_iso_timestamps(column.alias(""), zone).alias(column.name)
    return column


def _escape_frame(frame: pl.DataFrame) -> pl.DataFrame:
    header = escape_formulas(pl.Series(frame.columns, dtype=pl.String))
    columns = (escape_formulas(column) if column.dtype == pl.String else column for column in frame)
    return pl.DataFrame(dict(zip(header, columns, strict=True)))


def write_parquet(
    frames: Iterable[pl.DataFrame],
    stream: IO[bytes],
    get_metadata: Callable[[], dict[str, str]] = dict,
    *,
    compression: Literal["snappy", "zstd"] = "snappy",
    minimize_size: bool = False,
) -> None:
    """Write `frames` as Parquet. `get_metadata` is called after the last row, for the footer.

    `minimize_size` is slower, and suits rows whose neighbours have equal or close values.
    """
    frames = iter(frames)
    first_frame = next(frames)
    tables = (
        pa.RecordBatchReader.from_stream(frame).read_all() for frame in chain([first_frame], frames)
    )
    first_table = next(tables)
    choose_encodings = _choose_compact_encodings if minimize_size else _choose_parquet_encodings
    # Each write to a Python file object waits for the GIL, so the writes are buffered.
    sink = pa.BufferedOutputStream(pa.PythonFile(stream, "w"), _PARQUET_BUFFER_BYTES)
    with pq.ParquetWriter(
        sink,
        first_table.schema,
        store_schema=False,
        write_statistics=False,
        **choose_encodings(first_frame, compression),
    ) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table, row_group_size=_PARQUET_ROW_GROUP_SIZE)
        # The Arrow schema records the time zones. The writer's own copy would declare
        # `string_view` columns, which few readers support.
        arrow_schema = b64encode(first_frame.clear().to_arrow().schema.serialize())
        writer.add_key_value_metadata({"ARROW:schema": arrow_schema, **get_metadata()})
    sink.detach()


def _choose_compact_encodings(frame: pl.DataFrame, compression: str) -> dict[str, object]:
    """Return the `ParquetWriter` options that store each value as a change from the one before."""
    encodings = {}
    for name, dtype in frame.schema.items():
        if dtype.is_integer():
            encodings[name] = "DELTA_BINARY_PACKED"
        elif dtype == pl.String:
            encodings[name] = "DELTA_BYTE_ARRAY"
    return {"use_dictionary": False, "column_encoding": encodings, "compression": compression}


def _choose_parquet_encodings(frame: pl.DataFrame, compression: str) -> dict[str, object]:
    """Return the `ParquetWriter` options that suit a file whose first rows are `frame`."""
    if frame.height <= _PARQUET_SAMPLE_ROWS:
        return {"use_dictionary": False, "compression": compression}
    dictionary_columns = [
        column.name
        for column in frame.head(_PARQUET_SAMPLE_ROWS)
        if column.n_unique() < _MAX_DICTIONARY_DISTINCT_RATIO * _PARQUET_SAMPLE_ROWS
    ]
    plain_columns = set(frame.columns) - set(dictionary_columns)
    # Timestamps that seldom repeat are slow to compress, and hardly shrink.
    uncompressed_columns = {name for name in plain_columns if frame.schema[name] == pl.Datetime}
    return {
        "use_dictionary": dictionary_columns,
        "column_encoding": {LINE: "DELTA_BINARY_PACKED"} if LINE in plain_columns else None,
        "compression": {
            name: "none" if name in uncompressed_columns else compression for name in frame.columns
        },
    }


def write_excel(frames: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    """Write `frames` as one sheet, with typed numbers and dates below a frozen header."""
    excel_frames = (pl.DataFrame(list(map(_to_excel_column, frame))) for frame in frames)
    first_frame = next(excel_frames)
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    # After a failure, XlsxWriter would leave the rows behind in an open temporary file.
    with (
        TemporaryDirectory(prefix=TEMPORARY_PREFIX) as temporary_directory,
        ExitStack() as cleanup,
        xlsxwriter.Workbook(stream, options | {"tmpdir": temporary_directory}) as workbook,
    ):
        sheet = workbook.add_worksheet()
        cleanup.callback(lambda: sheet.row_data_fh.close())
        sheet.add_write_handler(str, _write_text_cell)
        sheet.set_column(0, first_frame.width - 1, _EXCEL_COLUMN_WIDTH)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, first_frame.columns, workbook.add_format({"bold": True}))
        all_frames = chain([first_frame], excel_frames)
        rows = chain.from_iterable(frame.iter_rows() for frame in all_frames)
        for row_index, row in enumerate(rows, 1):
            error_code = sheet.write_row(row_index, 0, row)
            if error_code:
                raise StorageError(_describe_excel_limit(row_index))


def _describe_excel_limit(row_index: int) -> str:
    if row_index > MAX_EXCEL_ROWS:
        problem = f"Excel holds at most {MAX_EXCEL_ROWS:,} rows, and there are more"
    else:
        problem = (
            f"Excel holds at most {_MAX_EXCEL_CELL_LENGTH:,} characters in a cell, "
            f"and row {row_index:,} has a longer one"
        )
    return f"{problem}. Choose CSV or Parquet instead."


def _write_text_cell(sheet: Any, row: int, column: int, text: str, cell_format: Any = None) -> int:
    """Write `text` literally. XlsxWriter's default turns some text into formulas and links."""
    return int(sheet.write_string(row, column, text, cell_format)) if text else 0


def _to_excel_column(column: pl.Series) -> pl.Series:
    """Adapt `column` to Excel, which has no time zones and rounds long integers."""
    if column.dtype == pl.Datetime:
        wall_times = to_wall_time(column.alias(""), _get_local_zone(column.dtype) or "UTC")
        return wall_times.alias(column.name)
    if column.dtype == pl.Int64 and (column.abs() >= 10**_MAX_EXCEL_DIGITS).any():
        return column.cast(pl.String)
    return column
