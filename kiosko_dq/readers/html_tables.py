"""Reads all the tables of an HTML page as one sheet, as a spreadsheet application does."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
from lxml import etree

from kiosko_dq.errors import ReadError
from kiosko_dq.readers.grid import MergedRange, enforce_sheet_size, read_grid
from kiosko_dq.readers.unsupported_formats import SAVE_AS_REMEDY
from kiosko_dq.table.table import Table


def read_html_tables(text: Iterable[bytes], header_line: int | None) -> Table:
    """Read `text`, which is UTF-8. `header_line` is the line that the user specified, if any."""
    rows: list[dict[int, str]] = []
    merged_ranges: list[MergedRange] = []
    # For each column, the last row that a `rowspan` above occupies.
    last_spanned_rows: dict[int, int] = {}
    row_group = None
    column_count = 0
    filled_cell_count = 0
    for row_index, row_element in enumerate(_iter_row_elements(text)):
        if row_element.getparent() is not row_group:
            row_group = row_element.getparent()
            last_spanned_rows = {}
        cells = {}
        column_index = 0
        for cell_element in row_element.iterchildren("td", "th"):
            while last_spanned_rows.get(column_index, -1) >= row_index:
                column_index += 1
            next_column = column_index + _parse_span(cell_element, "colspan")
            last_row = row_index + _parse_span(cell_element, "rowspan") - 1
            if cell_text := _extract_text(cell_element):
                cells[column_index] = cell_text
                column_count = max(column_count, column_index + 1)
                filled_cell_count += 1
            if last_row > row_index:
                enforce_sheet_size(1, next_column, filled_cell_count)
                merged_ranges.append(MergedRange(column_index, row_index, last_row))
                last_spanned_rows |= dict.fromkeys(range(column_index, next_column), last_row)
            column_index = next_column
        rows.append(cells)
        row_element.clear()
    if not filled_cell_count:
        raise ReadError(f"The file is a web page with no table. {SAVE_AS_REMEDY}")
    enforce_sheet_size(len(rows), column_count, filled_cell_count)
    columns = [pl.Series([row.get(index, "") for row in rows]) for index in range(column_count)]
    return read_grid(columns, merged_ranges, header_line)


def _iter_row_elements(text: Iterable[bytes]) -> Iterator[Any]:
    parser = etree.HTMLPullParser(tag="tr", encoding="utf-8", huge_tree=True, remove_comments=True)
    for data in text:
        parser.feed(data)
        yield from (element for _, element in parser.read_events())
    parser.close()
    yield from (element for _, element in parser.read_events())
    if any(error.level == etree.ErrorLevels.FATAL for error in parser.feed_error_log):
        raise ReadError(f"The web page is damaged, and cannot be read to its end. {SAVE_AS_REMEDY}")


def _extract_text(cell_element: Any) -> str:
    """Return the visible text of a cell, with each run of whitespace collapsed to one space."""
    if len(cell_element):
        etree.strip_elements(cell_element, "script", "style", with_tail=False)
        for line_break in cell_element.iter("br", "p", "div"):
            line_break.text = f" {line_break.text or ''}"
    return " ".join("".join(cell_element.itertext()).split())


def _parse_span(cell_element: Any, attribute: str) -> int:
    digits = re.match(r"\s*([0-9]{1,6})", cell_element.get(attribute, ""))
    return max(int(digits[1]), 1) if digits else 1
