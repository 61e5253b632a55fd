"""Finds the header among the first lines of a file or a sheet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile

from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits

Row = Sequence[str]

HEADER_SEARCH_LINES = 100
"""The number of non-blank lines in which the header is searched for."""
SEPARATOR_DECLARATION = re.compile(r'"?sep=(.?)', re.IGNORECASE)
TEXT_FORMULA_PATTERN = r'^="([^"]*)"$'
"""Exports write `="0041"` to prevent a spreadsheet from dropping the leading zeros."""

_TIME_OR_NUMBER = re.compile(
    r"(?P<time>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[ T,].*)?|\d\d?:\d\d.*)"
    r"|(?P<number>[-+($€£\s]*[.,]?\d[\d.,'\s]*(?:e[-+]?\d+)?[-)%$€£\s]*)",
    re.IGNORECASE,
)
_MAX_TIME_OR_NUMBER_LENGTH = 49
_YEAR = re.compile(r"(?:19|20)\d\d")
_UNIT = re.compile(r"[$€£¥%#]|[(\[].*[)\]]|USD|EUR|GBP|(?i:pcs?|ea|each|units?|kg|g|lbs?|l|ml)")
# A column's type is inferred from this many final rows, which are the least likely to be titles.
_TYPE_SAMPLE_ROWS = 20
# An unnamed last column is real if more than one row in this many has a value in it.
_USED_COLUMN_ROW_INTERVAL = 10


@dataclass(frozen=True)
class Header:
    """The column names of a file, and what its first rows show about the shape of a row."""

    line: int
    """The physical line number, or 0 if the file has no header."""
    names: tuple[str, ...]
    field_count: int
    """The fields on a typical line. This exceeds the names if lines end in a separator."""
    is_last_column_filled: bool = False
    """Whether the last column always has a value, so that an empty field after it is harmless."""
    title_patterns: frozenset[str] = frozenset()
    """The `to_title_pattern` of each line above the header. They recur in concatenated files."""
    has_two_rows: bool = False
    """Whether the line above `line` holds a part of the names."""

    def align_cells(self, cells: list[str]) -> list[str] | None:
        """Return one cell for each name, or None if `cells` may be shifted out of their columns."""
        name_count = len(self.names)
        if len(cells) < name_count or _has_text(cells[name_count:]):
            return None
        ends_in_last_column = cells[name_count - 1].strip() and (
            self.is_last_column_filled or len(cells) == name_count
        )
        if len(cells) == self.field_count or ends_in_last_column:
            return cells[:name_count]
        return None


def to_title_pattern(cells: Row) -> str:
    """Return the text of a line with its numbers masked, so that any day's title matches it."""
    return re.sub(r"\d+", "0", " ".join(cells)).strip()


def is_horizontal_rule(text: str) -> bool:
    """Return whether `text` is a drawn line, such as `-----` or `+---+---+`."""
    return ("---" in text or "===" in text) and not text.strip("-=+|:,; \t")


def classify_cell(cell: str) -> str | None:
    """Return `number` or `time` if `cell` looks like one, which a column name seldom does."""
    if len(cell) > _MAX_TIME_OR_NUMBER_LENGTH:
        return None
    match = _TIME_OR_NUMBER.fullmatch(cell.strip())
    return match.lastgroup if match else None


def detect_header(rows: Sequence[Row], header_line: int | None) -> Header:
    """Return the header of `rows`, which has one entry for each physical line.

    `header_line` is the line that the user specified, or None to detect it.
    """
    # From here on, a row without content has no cells.
    rows = [row if _has_content(row) else () for row in rows]
    if not any(rows):
        raise ReadError("The file is empty: it has no header and no rows.")
    if header_line is None:
        header_line = _find_header_line(rows)
        if _merge_header_rows(rows, lower_line=header_line + 1):
            header_line += 1
    if header_line > len(rows) or (header_line and not rows[header_line - 1]):
        raise ReadError(f"Line {header_line} cannot be the header: there is nothing on it.")

    body = list(filter(None, rows[header_line:]))
    merged_names = _merge_header_rows(rows, lower_line=header_line)
    if header_line:
        names = list(map(_clean_name, merged_names or rows[header_line - 1]))
    else:
        typical_width, _ = _find_typical_width(body)
        names = [""] * typical_width
    header_width = len(names)
    limits.enforce_column_count(header_width)
    if header_line:
        while len(names) > 1 and not names[-1] and not _is_column_used(body, len(names) - 1):
            names.pop()
    field_count = _choose_field_count(body, header_width, name_count=len(names))
    title_rows = filter(None, rows[: max(header_line - 1, 0)])
    return Header(
        line=header_line,
        names=tuple(names),
        field_count=field_count,
        is_last_column_filled=all(
            row[len(names) - 1].strip() for row in body if len(row) == field_count
        ),
        title_patterns=frozenset(map(to_title_pattern, title_rows)),
        has_two_rows=bool(merged_names),
    )


def _choose_field_count(body: Sequence[Row], header_width: int, name_count: int) -> int:
    """Return the rows' typical width if only trailing separators set it apart from the header's."""
    typical_width, typical_row_count = _find_typical_width(body)
    has_trailing_separators = (
        typical_width != header_width
        and typical_row_count > sum(len(row) == header_width for row in body)
        and name_count <= typical_width <= limits.MAX_COLUMNS
        and not any(_is_column_used(body, index) for index in range(name_count, typical_width))
    )
    return typical_width if has_trailing_separators else header_width


def _is_column_used(body: Sequence[Row], column_index: int) -> bool:
    value_count = sum(bool(row[column_index].strip()) for row in body if len(row) > column_index)
    return value_count * _USED_COLUMN_ROW_INTERVAL > len(body)


def _find_header_line(rows: Sequence[Row]) -> int:
    """Return the fullest line of words above the first data row, or 0 if a data row comes first."""
    rows_by_line = {line: row for line, row in enumerate(rows, 1) if row}
    has_declaration = 1 in rows_by_line and SEPARATOR_DECLARATION.match(rows_by_line[1][0])
    if has_declaration and len(rows_by_line) > 1:
        del rows_by_line[1]
    width = _find_table_width(list(rows_by_line.values()))
    filled_counts = {line: _count_filled(row) for line, row in rows_by_line.items()}
    max_filled = max(filled_counts[line] for line, row in rows_by_line.items() if len(row) == width)
    if max_filled == 2 and (header_line := _find_header_after_key_values(rows_by_line)):
        return header_line
    candidates = [line for line in rows_by_line if filled_counts[line] * 2 > max_filled]
    candidates = [
        line for line in candidates if not _is_labelled_value(rows_by_line[line])
    ] or candidates
    column_types = _infer_column_types(
        [rows_by_line[line] for line in candidates if len(rows_by_line[line]) == width]
    )

    def is_title(line: int) -> bool:
        is_narrow = filled_counts[line] < max_filled and bool(rows_by_line[line][0].strip())
        return is_narrow and (filled_counts[line] <= 2 or line + 1 not in rows_by_line)

    def can_be_header(row: Row) -> bool:
        if len(row) != width:
            return _has_only_words(row)
        return any(row[index].strip() or index == 0 for index in column_types)

    def score_line(line: int) -> tuple[bool, int]:
        row = rows_by_line[line]
        # The index column of a data frame has no name.
        name_count = filled_counts[line] if row[0].strip() else filled_counts[line] + 1
        return _has_only_words(row), min(name_count, max_filled)

    if not column_types:
        # Every cell is a word, so only a line that is clearly narrower than the table is a title.
        return next((line for line in candidates if not is_title(line)), candidates[0])
    lines_above_data = takewhile(
        lambda line: not _is_data_row(rows_by_line[line], column_types), candidates
    )
    header_lines = (line for line in lines_above_data if can_be_header(rows_by_line[line]))
    return max(header_lines, key=score_line, default=0)


def _find_header_after_key_values(rows_by_line: dict[int, Row]) -> int | None:
    """Return the header of a two-column table that follows key-value lines and a blank line.

    Lines such as `Store,S4` are as wide as that table, so width cannot tell them apart.
    """
    first_line = min(rows_by_line)
    lines_after_blank = (
        line for line in rows_by_line if line > first_line and line - 1 not in rows_by_line
    )
    header_line = next(lines_after_blank, None)
    if header_line is None or header_line + 1 not in rows_by_line:
        return None
    if _count_filled(rows_by_line[header_line]) < 2 or _has_digit(rows_by_line[header_line]):
        return None
    first_row, *other_rows = (row for line, row in rows_by_line.items() if line < header_line)
    data_types = list(map(classify_cell, rows_by_line[header_line + 1]))
    differs_from_data = _has_digit(first_row) or (
        other_rows and all(list(map(classify_cell, row)) != data_types for row in other_rows)
    )
    return header_line if any(data_types) and differs_from_data else None


def _merge_header_rows(rows: Sequence[Row], lower_line: int) -> list[str] | None:
    """Return the column names if `lower_line` and the line above it form one header."""
    if not 2 <= lower_line < len(rows) or len(rows[lower_line - 2]) != len(rows[lower_line - 1]):
        return None
    upper_row = [cell.strip() for cell in rows[lower_line - 2]]
    lower_row = [cell.strip() for cell in rows[lower_line - 1]]
    if not _has_only_words(upper_row + lower_row):
        return None
    if _count_filled(upper_row) < 2 or _is_labelled_value(upper_row):
        return None
    # The lower row is not data if it has a word above a column of numbers or times.
    body = [row for row in rows[lower_line:] if len(row) == len(lower_row)]
    if all(lower_row[index] in ("", upper_row[index]) for index in _infer_column_types(body)):
        return None

    pairs = list(zip(upper_row, lower_row, strict=True))
    lower_names = [lower for upper, lower in pairs if lower not in ("", "-", upper)]
    is_sparse = 0 < len(lower_names) * 2 <= _count_filled(upper_row)
    if is_sparse and all(map(_UNIT.fullmatch, lower_names)):
        return upper_row
    names = _combine_names(upper_row, lower_row)
    has_column_span = any(lower and not upper for upper, lower in pairs[1:])
    has_row_span = any(upper and not lower for upper, lower in pairs)
    has_merged_cell = any(upper and upper == lower for upper, lower in pairs)
    resolves_duplicates = len(set(names)) == len(names) > len(set(lower_row))
    if has_merged_cell or (has_column_span and (has_row_span or resolves_duplicates)):
        return names
    return None


def _combine_names(upper_row: list[str], lower_row: list[str]) -> list[str]:
    """Name each column by its lower cell, prefixed by the upper one unless that is a group's."""
    names = []
    group_name = ""
    for index, (upper, lower) in enumerate(zip(upper_row, lower_row, strict=True)):
        group_name = upper or group_name
        next_index = index + 1
        starts_group = (
            next_index < len(upper_row) and not upper_row[next_index] and lower_row[next_index]
        )
        if lower in ("", upper):
            names.append(upper)
        elif (not upper or starts_group) and lower_row.count(lower) == 1:
            names.append(lower)
        else:
            names.append(f"{group_name} {lower}")
    return names


def _find_table_width(rows: Sequence[Row]) -> int:
    """Return the typical width, or 1 for a single column in which some cells hold a separator."""
    width, row_count = _find_typical_width(rows)
    single_cell_count = sum(len(row) == 1 for row in rows)
    is_mostly_single = single_cell_count > (row_count if width == 2 else 2 * row_count)
    # Titles come first, so single cells that follow a wider line are not titles.
    rows_after_titles = dropwhile(lambda row: len(row) == 1, rows)
    return 1 if is_mostly_single and any(len(row) == 1 for row in rows_after_titles) else width


def _find_typical_width(rows: Sequence[Row]) -> tuple[int, int]:
    """Return the most frequent width, weighted towards wider rows, and its number of rows."""
    row_counts = Counter(map(len, rows))
    width = max(row_counts, key=lambda width: row_counts[width] * (width - 1) ** 0.5, default=1)
    return width, row_counts[width]


def _infer_column_types(rows: Sequence[Row]) -> dict[int, str]:
    """Return `number` or `time`, by index, for each column in which half the cells are that."""
    column_types = {}
    for index, cells in enumerate(zip(*rows[::-1][:_TYPE_SAMPLE_ROWS], strict=True)):
        cell_types = [classify_cell(cell) for cell in cells if cell.strip()]
        distinct_types = dict.fromkeys(filter(None, cell_types))
        cell_type = max(distinct_types, key=cell_types.count, default=None)
        if cell_type and cell_types.count(cell_type) * 2 >= len(cell_types):
            column_types[index] = cell_type
    return column_types


def _is_data_row(row: Row, column_types: dict[int, str]) -> bool:
    """Return whether at least half of the row's cells in typed columns have their column's type."""
    typed_cells = [
        (row[index].strip(), column_type)
        for index, column_type in column_types.items()
        if index < len(row) and row[index]
    ]
    # Years are the only numbers that often name a column.
    match_count = sum(
        classify_cell(cell) == column_type and not _YEAR.fullmatch(cell)
        for cell, column_type in typed_cells
    )
    return match_count > 0 and match_count * 2 >= len(typed_cells)


def _has_content(row: Row) -> bool:
    """Return whether `row` is neither blank nor a drawn line."""
    text = "".join(row)
    if is_horizontal_rule(text):
        return not any(map(is_horizontal_rule, row[:2]))
    return bool(text.strip())


def _is_labelled_value(row: Row) -> bool:
    """Return whether `row` is an export detail such as `Store:,Harbour`."""
    return row[0].rstrip().endswith(":") and not all(cell.endswith(":") for cell in row if cell)


def _has_only_words(row: Row) -> bool:
    return not any(classify_cell(cell) and not _YEAR.fullmatch(cell) for cell in row)


def _has_digit(row: Row) -> bool:
    return any(map(str.isdigit, "".join(row)))


def _has_text(row: Row) -> bool:
    return bool("".join(row).strip())


def _count_filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _clean_name(cell: str) -> str:
    words = re.sub(TEXT_FORMULA_PATTERN, r"\1", cell.replace("\ufeff", "")).split()
    return unicodedata.normalize("NFC", " ".join(words))
