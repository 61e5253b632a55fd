"""Distinguishes a totals line or an export note below a table from the table's last row."""

import math
import re
from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from kiosko_dq.table.numbers import DECIMAL_AND_GROUP_MARKS, parse_numbers
from kiosko_dq.table.reading import DecimalMark

_TOTALS_LABEL = re.compile(
    r"[*\-= ]*(?:(?:grand|sub|day|daily|store|report)[ -]?)?"
    r"(?:total(?:s|e|es)?|sum(?:me|a)?|gesamt(?:summe|ergebnis)?|totaal)"
    r"(?: (?:general|général|sales|rows|records|orders|amount|\(.*\)|for .*))?[*\-=: ]*",
    re.IGNORECASE,
)
_EXPORT_NOTE = re.compile(
    r"[#*\-= (]*(?:(?:report |file )?(?:generated|exported|printed|created)"
    r"(?: (?:on|by|at|from|with)\b|:| \d|$)|end of (?:report|file|data|export|list)|page \d|source:"
    r"|\d[\d,.]* (?:rows?|records?|lines?|orders?)\b|(?:total|rows?|records?)\b[a-z ]*: ?\S)"
    r"|[-=_*`]{3,}$|(?:row|record) ?count\b",
    re.IGNORECASE,
)
# A note consists of a label and at most one value.
_MAX_NOTE_CELLS = 2
# A sale seldom leaves this many cells empty, and a totals line usually does.
_MIN_SPARSE_EMPTY_CELLS = 2
# The sum of a single row equals that row, which proves nothing.
_MIN_SUMMED_ROWS = 2
_SUM_TOLERANCE = 0.005


def classify_footer_line(
    cells: Sequence[str], columns: Sequence[pa.Array], preceding_rows: slice
) -> str | None:
    """Return the reason to skip `cells` as a footer, or None if they may be a row.

    `preceding_rows` selects the rows of `columns` that a totals line would add up.
    """
    filled_cells = {index: cell.strip() for index, cell in enumerate(cells) if cell.strip()}
    if not filled_cells:
        return None
    empty_cell_count = len(columns) - len(filled_cells)
    first_cell = filled_cells[min(filled_cells)]
    is_short = len(filled_cells) <= min(_MAX_NOTE_CELLS, empty_cell_count)
    if is_short and _EXPORT_NOTE.match(first_cell):
        return "export details below the table"
    if _is_totals_line(filled_cells, len(cells), columns, preceding_rows):
        return "totals line"
    return None


def _is_totals_line(
    filled_cells: dict[int, str],
    cell_count: int,
    columns: Sequence[pa.Array],
    preceding_rows: slice,
) -> bool:
    first_index = min(filled_cells)
    is_sparse = len(columns) - len(filled_cells) >= _MIN_SPARSE_EMPTY_CELLS
    has_label = bool(_TOTALS_LABEL.fullmatch(filled_cells[first_index]))
    if not has_label and (first_index == 0 or not is_sparse):
        return False
    value_indices = [index for index in filled_cells if not (has_label and index == first_index)]
    can_check_sums = (
        bool(value_indices)
        and preceding_rows.stop - preceding_rows.start >= _MIN_SUMMED_ROWS
        and cell_count == len(columns)
    )
    if not has_label and not can_check_sums:
        return False
    texts = pl.Series([filled_cells[index] for index in value_indices], dtype=pl.String)
    for decimal in DECIMAL_AND_GROUP_MARKS:
        totals = parse_numbers(texts, decimal)
        if has_label and not totals.has_nulls() and (is_sparse or cell_count < len(columns)):
            return True
        # Any other line could be a sale, so it must equal the sums of its columns.
        if can_check_sums:
            matches = [
                _is_column_sum(total, columns[index][preceding_rows], decimal)
                for index, total in zip(value_indices, totals, strict=True)
            ]
            if all(matches) or (has_label and is_sparse and any(matches)):
                return True
    return False


def _is_column_sum(total: float | None, column: pa.Array, decimal: DecimalMark) -> bool:
    if not total:
        return False
    values = parse_numbers(pl.Series(column.cast("str")).str.strip_chars(), decimal)
    return math.isclose(total, values.sum(), abs_tol=_SUM_TOLERANCE)
