"""Reads one sheet of an Excel or OpenDocument workbook as text."""

import io
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache
from itertools import islice
from typing import Any

import polars as pl
import python_calamine as calamine

from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits
from kiosko_dq.readers import binary_sheet_scan
from kiosko_dq.readers.date_system import uses_1904_date_system
from kiosko_dq.readers.grid import MergedRange, enforce_sheet_size, read_grid
from kiosko_dq.readers.xml_sheet_scan import SheetScan, scan_ods_sheets, scan_xlsx_sheets
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.table import Table

_ERROR_CELL_TEXT = "#ERROR!"
_BATCH_ROWS = 500
# A spreadsheet holds 15 significant digits, and any beyond the ninth decimal are rounding error.
_MAX_SIGNIFICANT_DIGITS = 15
_MAX_DECIMALS = 9
_CORRUPT_WORKBOOK_ERRORS = (
    calamine.CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    struct.error,
    # Invalid XML, a missing part, or an invalid attribute.
    SyntaxError,
    LookupError,
    ValueError,
)


def read_workbook(data: bytes, read_options: Reading) -> Table:
    """Read `read_options.sheet`, which defaults to the visible sheet with the most values."""
    try:
        scans = _scan_sheets(data)
        workbook = calamine.load_workbook(io.BytesIO(data))
        has_1904_serials = uses_1904_date_system(data)
        sheet_name = _choose_sheet(workbook, scans, read_options.sheet)
        columns, merged_ranges = _read_sheet(
            workbook, sheet_name, scans.get(sheet_name, SheetScan())
        )
    except BaseException as error:
        # A Rust panic in calamine raises a class that cannot be imported.
        is_panic = type(error).__name__ == "PanicException"
        if not is_panic and not isinstance(error, _CORRUPT_WORKBOOK_ERRORS):
            raise
        raise ReadError(
            "The file is not a workbook that can be opened: it is another kind of document, it is "
            "damaged, or it has a password. Save it as CSV, or as Excel with no password."
        ) from error
    table = read_grid(columns, merged_ranges, read_options.header_line)
    used_options = Reading(
        header_line=table.read_options.header_line, sheet=sheet_name, decimal="point"
    )
    return replace(
        table,
        read_options=used_options,
        sheet_names=tuple(workbook.sheet_names),
        has_1904_serials=has_1904_serials,
    )


def _scan_sheets(data: bytes) -> dict[str, SheetScan]:
    """Enforce the limits that apply before loading, and return the scans of the XML formats."""
    if not data.startswith(b"PK"):
        binary_sheet_scan.enforce_xls_size(data)
        return {}
    archive = zipfile.ZipFile(io.BytesIO(data))
    max_bytes = min(limits.MAX_WORKBOOK_BYTES, limits.compute_max_unpacked_bytes(len(data)))
    limits.enforce_unpacked_size(sum(entry.file_size for entry in archive.infolist()), max_bytes)
    binary_sheet_scan.enforce_xlsb_size(archive)
    if "content.xml" not in archive.namelist():
        return scan_xlsx_sheets(archive)
    scans = scan_ods_sheets(archive)
    # calamine loads every sheet of an OpenDocument workbook when it opens the file.
    for scan in scans.values():
        enforce_sheet_size(scan.row_count, scan.column_count, scan.filled_cell_count)
    return scans


def _choose_sheet(
    workbook: calamine.CalamineWorkbook, scans: dict[str, SheetScan], requested_name: str | None
) -> str:
    if requested_name is not None:
        if requested_name not in workbook.sheet_names:
            names = ", ".join(workbook.sheet_names)
            raise ReadError(f"There is no sheet {requested_name}. The sheets are: {names}.")
        return requested_name

    def count_values(name: str) -> int:
        if name in scans:
            return scans[name].filled_cell_count
        return _count_filled_cells(workbook.get_sheet_by_name(name, load_merged_cells=False))

    worksheets = [
        sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    visible_sheets = [
        sheet for sheet in worksheets if sheet.visible == calamine.SheetVisibleEnum.Visible
    ]
    candidates = [sheet.name for sheet in visible_sheets or worksheets]
    return candidates[0] if len(candidates) == 1 else max(candidates, key=count_values)


def _count_filled_cells(sheet: calamine.CalamineSheet) -> int:
    return sum(len(row) - row.count("") for row in sheet.iter_rows()) if sheet.end else 0


def _read_sheet(
    workbook: calamine.CalamineWorkbook, sheet_name: str, scan: SheetScan
) -> tuple[list[pl.Series], list[MergedRange]]:
    """Return the text from row 1 and the first used column on, and the merged ranges within it."""
    enforce_sheet_size(scan.row_count, scan.column_count, scan.filled_cell_count)
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=scan.merged_ranges is None)
    if not (sheet.start and sheet.end):
        return [], []
    row_count = sheet.end[0] + 1
    column_count = sheet.end[1] + 1
    # The scan of a binary workbook gives no counts, and may have missed a value.
    if not scan.filled_cell_count and row_count * column_count > limits.compute_max_cells(0):
        enforce_sheet_size(row_count, column_count, _count_filled_cells(sheet))
    limits.enforce_column_count(column_count)
    columns = _read_text_columns(sheet, range(sheet.start[1], column_count))

    # calamine omits a formula that has no stored value, so one may lie outside `columns`.
    uncalculated_rows = defaultdict(list)
    for row_index, column_index in sorted(scan.uncalculated_cells):
        uncalculated_rows[column_index].append(row_index)
    used_indices = [*columns, *uncalculated_rows]
    first_column = min(used_indices)
    empty_column = pl.repeat("", max(row_count, scan.row_count), eager=True)
    complete_columns = []
    for column_index in range(first_column, max(used_indices) + 1):
        column = columns.get(column_index, empty_column)
        column = pl.concat([column, empty_column[len(column) :]])
        complete_columns.append(column.scatter(uncalculated_rows[column_index], _ERROR_CELL_TEXT))

    merged_ranges = scan.merged_ranges
    if merged_ranges is None:
        merged_ranges = [
            MergedRange(column=start[1], first_row=start[0], last_row=end[0])
            for start, end in sheet.merged_cell_ranges
        ]
    return complete_columns, [
        merged_range._replace(column=merged_range.column - first_column)
        for merged_range in merged_ranges
    ]


def _read_text_columns(
    sheet: calamine.CalamineSheet, column_indices: range
) -> dict[int, pl.Series]:
    """Return the text of each of the sheet's `column_indices`, by index."""
    chunks_by_column: dict[int, list[pl.Series]] = {index: [] for index in column_indices}
    rows = sheet.iter_rows(preserve_errors=True)
    while batch := list(islice(rows, _BATCH_ROWS)):
        for chunks, cells in zip(chunks_by_column.values(), zip(*batch, strict=True), strict=True):
            texts = [_FORMATTERS.get(type(cell), str)(cell) for cell in cells]
            chunks.append(pl.Series(texts, dtype=pl.String))
    return {
        index: _normalize_timestamps(pl.concat(chunks, rechunk=True))
        for index, chunks in chunks_by_column.items()
    }


@lru_cache(maxsize=10_000)
def _format_number(value: float) -> str:
    if not value % 1:
        # Adding zero turns -0.0 into 0.0.
        return f"{value + 0.0:.0f}"
    integer_digit_count = len(f"{abs(value):.0f}")
    decimal_count = min(_MAX_DECIMALS, max(1, _MAX_SIGNIFICANT_DIGITS - integer_digit_count))
    return f"{value:.{decimal_count}f}".rstrip("0").rstrip(".")


def _format_duration(value: timedelta) -> str:
    minutes, seconds = divmod(round(value.total_seconds()), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


_FORMATTERS: dict[type, Callable[[Any], str]] = {
    float: _format_number,
    bool: lambda value: str(value).lower(),
    timedelta: _format_duration,
    # A cell such as #DIV/0! is an invalid value, not a missing one.
    calamine.CellError: lambda _: _ERROR_CELL_TEXT,
}


def _normalize_timestamps(column: pl.Series) -> pl.Series:
    """Shorten fractions to the stored milliseconds, and give midnight its time of day.

    calamine returns a timestamp at midnight as a date.
    """
    if not column.str.contains(r"^\d{4}-\d\d-\d\d \d\d:|^\d\d:\d\d:\d\d\.").any():
        return column
    column = column.str.replace(r"(\d\d:\d\d:\d\d\.\d{3})000$", "${1}")
    return column.str.replace(r"^\d{4}-\d\d-\d\d$", "${0} 00:00:00")
