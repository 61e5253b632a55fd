"""Scans the XML of `.xlsx` and `.ods` workbooks for what calamine does not report.

The scan runs before any cell is loaded, so that an oversized sheet is rejected cheaply.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile

from kiosko_dq.files import limits
from kiosko_dq.readers.grid import MergedRange

# Sheets are scanned with regular expressions, because an XML parser takes three times as long
# as calamine takes to load them.
_CELL_ADDRESS = rb"""["']([A-Z]{1,3})(\d{1,7})["']"""
_FILLED_CELL_ADDRESS = _CELL_ADDRESS + rb"[^>]*+(?<!/)>\s*+<[^/]"
_LAST_FILLED_CELL = re.compile(rb"(?s:.*)r=" + _FILLED_CELL_ADDRESS)
_FORMULA_TAG = re.compile(rb"f[ >]")
_FORMULA_WITHOUT_VALUE = re.compile(
    rb"<(?:\w++:)?c\s[^>]*?r=" + _CELL_ADDRESS + rb"[^>]*+>"
    rb"\s*<(?:\w+:)?f\b[^>]*+>(?:[^<]*+</[\w:]+>)?"
    rb"\s*(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></[\w:]+>)?\s*</(?:\w+:)?c>"
)
_EMPTY_STRING_RESULT = re.compile(rb"""\st=["']str["'].*<(?:\w+:)?v\b""", re.DOTALL)

_ODS_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class SheetScan:
    """The result of scanning one sheet. Its counts extend to the farthest filled cell."""

    row_count: int = 0
    column_count: int = 0
    filled_cell_count: int = 0
    uncalculated_cells: list[tuple[int, int]] = field(default_factory=list)
    """The row index and column index of each formula that has no stored value."""
    merged_ranges: list[MergedRange] | None = None
    """None for the formats whose merged ranges calamine reports."""


def scan_xlsx_sheets(archive: ZipFile) -> dict[str, SheetScan]:
    """Return the scan of each sheet by name, or nothing if `archive` is an `.xlsb` workbook."""
    entry_names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    if "xl/workbook.xml" not in entry_names:
        return {}
    relationships = ElementTree.fromstring(archive.read(entry_names["xl/_rels/workbook.xml.rels"]))
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    workbook = ElementTree.fromstring(archive.read(entry_names["xl/workbook.xml"]))
    scans = {}
    for sheet in workbook.findall(".//{*}sheet"):
        target = next((targets[value] for key, value in sheet.items() if key.endswith("}id")), "")
        path = posixpath.join("/xl", target.removeprefix("xl/")).lstrip("/").lower()
        if path in entry_names:
            with archive.open(entry_names[path]) as stream:
                scans[sheet.get("name", "")] = _scan_xlsx_sheet(stream)
    return scans


def _scan_xlsx_sheet(stream: IO[bytes]) -> SheetScan:
    scan = SheetScan()
    max_column = b"A"
    for xml in _iter_cell_chunks(stream):
        if last_cell := _LAST_FILLED_CELL.match(xml):
            # Cells are stored row by row, so few lie beyond the last. Only those are matched.
            max_row = b"%d" % max(scan.row_count, int(last_cell[2]))
            beyond_maximum = rb"r=(?=.(?:%s\d|[A-Z]++%s\D))" % (
                _build_greater_than_pattern(max_column, max_symbol=b"Z"),
                _build_greater_than_pattern(max_row, max_symbol=b"9"),
            )
            addresses = re.findall(beyond_maximum + _FILLED_CELL_ADDRESS, xml)
            addresses.append((max_column, max_row))
            max_column = max({letters for letters, _ in addresses}, key=_to_column_number)
            scan.row_count = max(int(row) for _, row in addresses)
            scan.column_count = _to_column_number(max_column)
        # Each value has an opening and a closing `v` or `is` tag.
        scan.filled_cell_count += (xml.count(b"v>") + xml.count(b"is>")) // 2
        if _FORMULA_TAG.search(xml):
            scan.uncalculated_cells += [
                (int(cell[2]) - 1, _to_column_number(cell[1]) - 1)
                for cell in _FORMULA_WITHOUT_VALUE.finditer(xml)
                if not _EMPTY_STRING_RESULT.search(cell[0])
            ]
    return scan


def _build_greater_than_pattern(numeral: bytes, max_symbol: bytes) -> bytes:
    """Return a pattern for the row numbers, or the column letters, that come after `numeral`."""
    any_symbol = rb"\d" if max_symbol.isdigit() else rb"[A-Z]"
    same_length_patterns = [
        b"%s[%c-%s]%s{%d}"
        % (numeral[:index], code + 1, max_symbol, any_symbol, len(numeral) - index - 1)
        for index, code in enumerate(numeral)
        if code < ord(max_symbol)
    ]
    longer_pattern = b"%s{%d,}" % (any_symbol, len(numeral) + 1)
    return b"(?:%s)" % b"|".join([*same_length_patterns, longer_pattern])


def _iter_cell_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield a sheet's XML in chunks that each end with the closing tag of a cell."""
    remainder = b""
    while data := stream.read(limits.MB):
        xml, tag_end, remainder = (remainder + data).rpartition(b"c>")
        limits.enforce_line_length(len(remainder))
        yield xml + tag_end


def _to_column_number(letters: bytes) -> int:
    """Return the number of a column: 1 for `A`, and 27 for `AA`."""
    number = 0
    for code in letters:
        number = number * 26 + code - ord("A") + 1
    return number


def scan_ods_sheets(archive: ZipFile) -> dict[str, SheetScan]:
    """Return the scan of each sheet of an OpenDocument workbook, by name."""
    scans = {}
    scan = SheetScan(merged_ranges=[])
    row_index = 0
    with archive.open("content.xml") as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag == f"{_ODS_TABLE_NAMESPACE}table-row":
                row_index += _scan_ods_row(element, row_index, scan)
                element.clear()
            elif element.tag == f"{_ODS_TABLE_NAMESPACE}table":
                scans[element.get(f"{_ODS_TABLE_NAMESPACE}name", "")] = scan
                scan = SheetScan(merged_ranges=[])
                row_index = 0
    return scans


def _scan_ods_row(row: ElementTree.Element, row_index: int, scan: SheetScan) -> int:
    """Add `row` to `scan`, and return the number of rows that it represents.

    A repeated value counts as one filled cell, because it takes no more space in the file.
    """
    assert scan.merged_ranges is not None
    row_repeat_count = int(row.get(f"{_ODS_TABLE_NAMESPACE}number-rows-repeated", 1))
    column_index = 0
    for cell in row:
        column_repeat_count = int(cell.get(f"{_ODS_TABLE_NAMESPACE}number-columns-repeated", 1))
        has_formula = f"{_ODS_TABLE_NAMESPACE}formula" in cell.attrib
        has_value = _ODS_VALUE_TYPE in cell.attrib
        if has_value or has_formula:
            scan.row_count = row_index + row_repeat_count
            scan.column_count = max(scan.column_count, column_index + column_repeat_count)
            scan.filled_cell_count += 1
        if has_formula and not has_value and not len(cell):
            scan.uncalculated_cells.append((row_index, column_index))
        if row_span := cell.get(f"{_ODS_TABLE_NAMESPACE}number-rows-spanned"):
            last_row = row_index + int(row_span) - 1
            scan.merged_ranges.append(MergedRange(column_index, row_index, last_row))
        column_index += column_repeat_count
    return row_repeat_count
