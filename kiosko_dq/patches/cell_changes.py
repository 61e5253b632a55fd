"""Distinguishes the cells that a user edited from those that a spreadsheet only reformatted.

Saving a file in a spreadsheet drops leading zeros and seconds, rounds long numbers, and rewrites
dates and decimal marks for its locale. None of those may be taken for an edit.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, get_args

import polars as pl

from kiosko_dq.contract.model import NUMERIC_TYPES, TEMPORAL_TYPES, Contract
from kiosko_dq.errors import AmbiguousFormatError
from kiosko_dq.table.numbers import DECIMAL_AND_GROUP_MARKS, parse_numbers
from kiosko_dq.table.parser import CellType, FormatSetting
from kiosko_dq.table.reading import AUTO_DETECT, DateOrder, DecimalMark, Reading
from kiosko_dq.table.table import normalize_column_name
from kiosko_dq.table.timestamps import parse_wall_clock

_CANONICAL_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
# Text that a spreadsheet converts to a date although it has no year or no day, such as 3-4 or Mar1.
_PARTIAL_DATE = re.compile(r"(?i)\d{1,2}[-/.,]\d{1,4}|[a-z]{3,5}[- ]?\d{1,2}|\d{1,2}[- ]?[a-z]{3}")
_FORMATTED_DATE = re.compile(
    r"(?i)\d{1,4}([-/.]) ?\w{1,4}\1 ?\d{1,4}.*|\d{1,2}[-. ]+[a-z]{3}|[a-z]{3}[- ]\d\d"
)
# A time with no date, or on the date that a spreadsheet uses for none.
_TIME_OF_DAY = r"^(?:1899-12-3[01] |1900-01-01 )?(\d{1,2}:\d\d)"
_AMBIGUOUS_DATE_ORDERS: tuple[DateOrder, ...] = ("day-first", "month-first")
_SPREADSHEET_PRECISION_DIGITS = 15
# The General format shows about this many digits of a longer number.
_MIN_ROUNDED_DIGITS = 10


@dataclass(frozen=True)
class Interpretations:
    """A text, and each number and time that it could mean."""

    text: str
    numbers: dict[str, float]
    """By decimal mark."""
    times: dict[str, datetime]
    """Wall-clock times, by date order."""
    utc_offset: timedelta | None


@dataclass(frozen=True)
class ChangedCell:
    """A cell whose text differs from the original's."""

    line: int
    column: str
    type: CellType
    old: Interpretations
    new: Interpretations
    is_flagged: bool
    """Whether the cell failed a rule, which makes a deliberate edit likely."""


def interpret_texts(texts: list[str]) -> list[Interpretations]:
    """Parse each of `texts` with every decimal mark and every date order."""
    normalized = pl.Series(texts, dtype=pl.String).str.strip_chars().str.normalize("NFC")
    normalized = normalized.str.replace_all(r"\r\n?", "\n")
    numbers = {mark: parse_numbers(normalized, mark).to_list() for mark in DECIMAL_AND_GROUP_MARKS}
    dated = normalized.str.replace(_TIME_OF_DAY, "2000-01-01 ${1}")

    def parse_times(order: DateOrder) -> pl.DataFrame:
        return parse_wall_clock(dated, lambda: order)

    parsed_times = {order: parse_times(order) for order in get_args(DateOrder)}
    times = {order: parsed["wall"].to_list() for order, parsed in parsed_times.items()}
    utc_offsets = parsed_times["day-first"]["offset"].to_list()
    return [
        Interpretations(
            text=text,
            numbers=_select_parsed_values(numbers, index),
            times=_select_parsed_values(times, index),
            utc_offset=utc_offsets[index],
        )
        for index, text in enumerate(normalized)
    ]


def _select_parsed_values(columns: Mapping[Any, list[Any]], index: int) -> dict[str, Any]:
    return {name: values[index] for name, values in columns.items() if values[index] is not None}


class EditResolver:
    """Decides what each changed cell of one patch file means."""

    def __init__(
        self, cells: Sequence[ChangedCell], read_options: Reading, *, has_typed_numbers: bool
    ) -> None:
        """Infer the spreadsheet's locale from `cells`, unless the user's `read_options` give it.

        `has_typed_numbers` is true if numbers are stored as numbers, as in a workbook.
        """
        self._read_options = read_options
        self._has_typed_numbers = has_typed_numbers
        self._evident_formats = Counter(
            name for cell in cells if (name := _find_evident_format(cell))
        )

    def resolve_edit(self, cell: ChangedCell, original_formats: Reading) -> str | None:
        """Return the cell's new text in `original_formats`, or None if its value is unchanged.

        Raises AmbiguousFormatError if the new text could mean several values.
        """
        old = cell.old
        new = cell.new
        if _is_reformatted_text(cell):
            return None
        if cell.type == "text":
            return None if _is_same_number(old, new) or _is_same_time(old, new) else new.text
        if cell.type in TEMPORAL_TYPES:
            # In a flagged cell, swapping the day and the month is an edit.
            date_order = original_formats.date_order if cell.is_flagged else None
            if _is_same_time(old, new, date_order):
                return None
            return self._resolve_time(cell, original_formats)
        if not new.numbers:
            return new.text
        if not cell.is_flagged and _is_same_number(old, new):
            return None
        decimal_mark = original_formats.decimal or "point"
        number = self._resolve_number(cell, decimal_mark)
        if number == old.numbers.get(decimal_mark):
            return None
        return _format_unambiguously(number, decimal_mark)

    def _resolve_number(self, cell: ChangedCell, original_mark: DecimalMark) -> float:
        new = cell.new
        if self._has_typed_numbers and _CANONICAL_NUMBER.fullmatch(new.text):
            return float(new.text)
        # The original's own decimal mark is taken as one. The other mark could be either.
        has_original_mark = DECIMAL_AND_GROUP_MARKS[original_mark][0] in new.text
        fallback = original_mark if has_original_mark else None
        return new.numbers[self._choose_format(cell, "decimal", new.numbers, fallback=fallback)]

    def _resolve_time(self, cell: ChangedCell, original_formats: Reading) -> str:
        """Return the new time in ISO format, unless its text is already unambiguous."""
        new = cell.new
        times: dict[str, datetime] = {
            order: new.times[order] for order in _AMBIGUOUS_DATE_ORDERS if order in new.times
        }
        starts_with_year = re.match(r"\d{4}", new.text)
        if not times or new.utc_offset is not None or starts_with_year:
            return new.text
        order = self._choose_format(cell, "date_order", times, fallback=original_formats.date_order)
        return str(times[order] if ":" in new.text else times[order].date())

    def _choose_format(
        self,
        cell: ChangedCell,
        setting: FormatSetting,
        values: Mapping[str, Any],
        *,
        fallback: str | None,
    ) -> str:
        """Return a key of `values`: from the read options, the other cells or `fallback`."""
        if len(set(values.values())) == 1:
            return next(iter(values))
        evident_formats = [name for name in values if self._evident_formats[name]]
        evident_format = evident_formats[0] if len(evident_formats) == 1 else None
        for name in (getattr(self._read_options, setting), evident_format, fallback):
            if name in values:
                return str(name)
        meanings = (
            f"{value:g}" if setting == "decimal" else str(value) for value in values.values()
        )
        raise AmbiguousFormatError(
            f"{cell.column} is ambiguous: {cell.new.text}, typed for line {cell.line}, could be "
            f"{' or '.join(meanings)}.",
            setting,
            tuple(values),
        )


def normalize_edited_cells(
    original_cells: Mapping[int, Mapping[str, str]],
    edited_cells: Mapping[int, Mapping[str, str]],
    contract: Contract,
    reading_summary: Mapping[str, Any],
) -> dict[int, dict[str, str]]:
    """Return those `edited_cells` that differ from `original_cells`, in their file's formats.

    Both are keyed by line and column name. The edits were typed on the Review page, so every
    difference is deliberate. `reading_summary` is the `reading` of the file's summary.
    """
    column_types = {
        normalize_column_name(name): column.type for name, column in contract.columns.items()
    }
    edits = [
        (line, name, text) for line, cells in edited_cells.items() for name, text in cells.items()
    ]
    new_values = interpret_texts([text for _, _, text in edits])
    resolver = EditResolver([], AUTO_DETECT, has_typed_numbers=True)
    changes: dict[int, dict[str, str]] = {}
    for (line, name, text), new in zip(edits, new_values, strict=True):
        column_type = column_types.get(normalize_column_name(name), "text")
        old = Interpretations(original_cells[line].get(name, ""), {}, {}, None)
        new_text: str | None = text
        if column_type != "text":
            formats = {
                key: reading_summary.get(key, {}).get(name) for key in get_args(FormatSetting)
            }
            cell = ChangedCell(line, name, column_type, old, new, is_flagged=True)
            new_text = resolver.resolve_edit(cell, Reading(**formats))
        if new_text is not None and new_text != old.text:
            changes.setdefault(line, {})[name] = new_text
    return changes


def _find_evident_format(cell: ChangedCell) -> str | None:
    """Return the decimal mark or date order that the new text must have been written in."""
    new = cell.new
    if cell.type in NUMERIC_TYPES and len(new.numbers) == 1:
        return next(iter(new.numbers))
    if cell.type in TEMPORAL_TYPES:
        old_days = {time.date() for time in cell.old.times.values()}
        valid_orders = [order for order in _AMBIGUOUS_DATE_ORDERS if order in new.times]
        same_day_orders = [order for order in valid_orders if new.times[order].date() in old_days]
        for orders in (valid_orders, same_day_orders):
            if len(orders) == 1:
                return orders[0]
    return None


def _is_reformatted_text(cell: ChangedCell) -> bool:
    """Return whether the new text is what a spreadsheet makes of the old text by itself."""
    old_text = cell.old.text
    new_text = cell.new.text
    # A CSV that is saved as a workbook keeps the apostrophe that escaped a formula.
    if old_text in (new_text, new_text.removeprefix("'").lstrip()):
        return True
    if new_text in ("TRUE", "FALSE") and old_text.upper() == new_text:
        return True
    became_date = _PARTIAL_DATE.fullmatch(old_text) and _FORMATTED_DATE.fullmatch(new_text)
    return bool(became_date) and cell.type not in TEMPORAL_TYPES


def _is_same_number(old: Interpretations, new: Interpretations) -> bool:
    """Return whether `new` could be `old` after a spreadsheet dropped zeros or rounded it."""
    # A spreadsheet never adds a leading zero, nor writes more significant digits than it keeps.
    if re.match(r"-?0\d", new.text):
        return False
    digits = re.sub(r"[eE].*|\D", "", new.text).lstrip("0")
    exceeds_precision = len(digits) > _SPREADSHEET_PRECISION_DIGITS
    if exceeds_precision and new.text.isdigit() and not digits.endswith("0"):
        return False
    is_shortened = len(digits) >= _MIN_ROUNDED_DIGITS and len(old.text) > len(new.text)
    relative_tolerance = 0.0
    if "e" in new.text.lower() or is_shortened or exceeds_precision:
        relative_tolerance = 10.0 ** (1 - min(len(digits), _SPREADSHEET_PRECISION_DIGITS))
    return any(
        abs(old_number - new_number) <= relative_tolerance * abs(old_number)
        for old_number in old.numbers.values()
        for new_number in new.numbers.values()
    )


def _is_same_time(
    old: Interpretations, new: Interpretations, date_order: str | None = None
) -> bool:
    """Return whether `new` could be `old` without its seconds, or in another date order.

    If `date_order` is given, `old` is read only in that order.
    """
    if new.utc_offset not in (None, old.utc_offset):
        return False
    return any(
        abs(old_time - new_time) < timedelta(seconds=1)
        or new_time == old_time.replace(second=0, microsecond=0)
        for order, old_time in old.times.items()
        if date_order in (None, order)
        for new_time in new.times.values()
    )


def _format_unambiguously(number: float, decimal_mark: DecimalMark) -> str:
    """Format `number` with no decimals, with two, or with at least four.

    With exactly three decimals, the mark in 1.659 could be a thousands separator.
    """
    whole, _, fraction = f"{number:.12f}".rstrip("0").partition(".")
    if not fraction:
        return whole
    if len(fraction) in (1, 3):
        fraction += "0"
    return whole + DECIMAL_AND_GROUP_MARKS[decimal_mark][0] + fraction
