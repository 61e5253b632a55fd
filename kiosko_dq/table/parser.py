"""Parses a table's columns, and detects the decimal mark and date order once for each column."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, cast

import polars as pl

from kiosko_dq.errors import AmbiguousFormatError
from kiosko_dq.table import numbers, timestamps
from kiosko_dq.table.numbers import PERCENTAGE_PATTERN
from kiosko_dq.table.reading import AUTO_DETECT, DateOrder, DecimalMark, Reading
from kiosko_dq.table.table import Table

CellType = Literal["text", "integer", "number", "date", "timestamp"]
FormatSetting = Literal["decimal", "date_order"]

DTYPES: dict[CellType, pl.DataType] = {
    "text": pl.String(),
    "integer": pl.Int64(),
    "number": pl.Float64(),
    "date": pl.Date(),
    "timestamp": timestamps.UTC_TIMESTAMP,
}
_SETTING_BY_TYPE: dict[CellType, FormatSetting] = {
    "integer": "decimal",
    "number": "decimal",
    "date": "date_order",
    "timestamp": "date_order",
}
# These apply only if no cell of the column depends on the setting.
_DEFAULT_FORMATS: dict[FormatSetting, str] = {"decimal": "point", "date_order": "day-first"}

NON_ZERO_DIGIT_PATTERN = "[1-9１-９]"
"""A cell without such a digit says nothing about its column's notation."""
# A scan stops once it has seen this many informative cells.
_SAMPLE_CELLS = 1_000
_SCAN_SLICE_VALUES = 50_000
# The share of the votes that a format needs. The cells that vote otherwise are then invalid.
_MIN_MAJORITY_RATIO = 0.75
# With fewer votes than this for each ambiguous cell, the votes may be typos.
_MIN_VOTES_PER_AMBIGUOUS_CELL = 0.1
# This many votes are not typos at any ratio, although they still do not override a contract.
_MIN_ABSOLUTE_VOTES = 30


@dataclass
class _FormatVotes:
    """The evidence that a column's cells give about one format setting."""

    counts: Counter[str] = field(default_factory=Counter)
    """For each format, the number of cells that parse under that format only."""
    ambiguous_count: int = 0
    """The number of cells that parse to different values under different formats."""
    example: str = ""
    """The first ambiguous cell."""
    example_line: int = 0
    example_formats: tuple[str, ...] = ()
    """The formats under which `example` parses."""

    @property
    def majority_format(self) -> str | None:
        for format_name, count in self.counts.most_common(1):
            if count and count >= _MIN_MAJORITY_RATIO * self.counts.total():
                return format_name
        return None

    @property
    def can_override_contract(self) -> bool:
        return self.counts.total() >= _MIN_VOTES_PER_AMBIGUOUS_CELL * self.ambiguous_count

    @property
    def is_sufficient(self) -> bool:
        return self.can_override_contract or self.counts.total() >= _MIN_ABSOLUTE_VOTES


@dataclass(frozen=True)
class ColumnParser:
    """Converts the text of a table's columns to their declared types.

    A format comes from the first of these that determines it: `user_options`, the column's own
    cells, the table's other columns of the same kind, and `contract_options`. If none does,
    parsing raises `AmbiguousFormatError`.
    """

    table: Table
    column_types: Mapping[str, CellType]
    user_options: Reading = AUTO_DETECT
    contract_options: Reading = AUTO_DETECT
    time_zone: str = "UTC"
    resolved_formats: dict[tuple[str, FormatSetting], str] = field(default_factory=dict)
    """The formats that parsing has needed so far, by column name and setting."""
    declared_patterns: dict[tuple[str, str], bool] = field(default_factory=dict)
    """The results of `is_dominant_pattern` that do not depend on the cells."""
    dominant_patterns: dict[tuple[str, str], bool] = field(default_factory=dict)
    """The other results so far of `is_dominant_pattern`, by column name and pattern."""

    def parse_column(
        self, column_name: str, text: pl.Series, zone_names: pl.Series | None = None
    ) -> pl.Series:
        """Parse `text`, normalized values of `column_name`, with null for each invalid value.

        `zone_names` gives the time zone of each value, if another column names it.
        """
        cell_type = self.column_types[column_name]
        if cell_type == "text":
            return text
        if text.is_empty():
            return pl.Series(dtype=DTYPES[cell_type])
        if cell_type in ("integer", "number"):
            return self._parse_numbers(column_name, text)
        get_date_order = partial(self.resolve_date_order, column_name)
        is_dominant_pattern = partial(self.is_dominant_pattern, column_name)
        if cell_type == "date":
            return timestamps.parse_dates(text, get_date_order, is_dominant_pattern, self.time_zone)
        return timestamps.parse_timestamps(
            text, get_date_order, self.time_zone, is_dominant_pattern, zone_names=zone_names
        )

    def _parse_numbers(self, column_name: str, text: pl.Series) -> pl.Series:
        decimal: DecimalMark = "point"
        if numbers.has_point_or_comma(text):
            decimal = cast(DecimalMark, self._resolve_format(column_name, "decimal"))
        if self.column_types[column_name] == "integer":
            return numbers.parse_integers(text, decimal)
        parsed = numbers.parse_numbers(text, decimal)
        has_percentages = (
            parsed.null_count() > text.null_count() and text.str.contains(PERCENTAGE_PATTERN).any()
        )
        if has_percentages and self.is_dominant_pattern(column_name, PERCENTAGE_PATTERN):
            return parsed.fill_null(numbers.parse_percentages(text, decimal))
        return parsed

    def is_dominant_pattern(self, column_name: str, pattern: str) -> bool:
        """Return whether `pattern` matches most of the column's cells that have a non-zero digit.

        A notation such as percentages or serial dates is valid only where it is dominant.
        """
        if (column_name, pattern) in self.declared_patterns:
            return self.declared_patterns[column_name, pattern]
        if (column_name, pattern) not in self.dominant_patterns:
            match_count = 0
            non_zero_count = 0
            for block in self.table.iter_blocks():
                column = block.get_column(column_name).normalize_text()
                row_counts = column.count_rows_per_value()
                is_non_zero = column.values.str.contains(NON_ZERO_DIGIT_PATTERN)
                match_count += int(row_counts.filter(column.values.str.contains(pattern)).sum())
                non_zero_count += int(row_counts.filter(is_non_zero).sum())
                if non_zero_count >= _SAMPLE_CELLS:
                    break
            self.dominant_patterns[column_name, pattern] = match_count * 2 > non_zero_count
        return self.dominant_patterns[column_name, pattern]

    def resolve_date_order(self, column_name: str) -> DateOrder:
        """Return the order of day, month and year in the column's numeric dates."""
        return cast(DateOrder, self._resolve_format(column_name, "date_order"))

    def _resolve_format(self, column_name: str, setting: FormatSetting) -> str:
        key = (column_name, setting)
        if key not in self.resolved_formats:
            user_format = getattr(self.user_options, setting)
            self.resolved_formats[key] = user_format or self._detect_format(column_name, setting)
        return self.resolved_formats[key]

    def _detect_format(self, column_name: str, setting: FormatSetting) -> str:
        votes = self._count_votes(column_name, setting)
        declared_options = self.contract_options
        # A workbook or Parquet file declares how its stored numbers were converted to text. That
        # says nothing about a cell such as `1,200`, which was text already.
        if "," not in votes.example:
            declared_options = self.table.read_options.with_defaults(self.contract_options)
        declared_format: str | None = getattr(declared_options, setting)
        if declared_format == "year-first":
            return declared_format
        is_conclusive = votes.can_override_contract if declared_format else votes.is_sufficient
        if votes.majority_format and is_conclusive:
            return votes.majority_format
        if not votes.counts.total() and not votes.ambiguous_count:
            return declared_format or _DEFAULT_FORMATS[setting]
        table_format = self._detect_format_from_all_columns(column_name, setting, votes)
        if fallback_format := table_format or declared_format:
            return fallback_format
        if not votes.ambiguous_count:
            # No cell can be misread, so the minority is simply reported as invalid.
            return votes.counts.most_common(1)[0][0]
        raise _build_ambiguity_error(column_name, setting, votes)

    def _detect_format_from_all_columns(
        self, column_name: str, setting: FormatSetting, column_votes: _FormatVotes
    ) -> str | None:
        if column_votes.counts.total() and column_votes.is_sufficient:
            # The column contradicts itself, which other columns cannot resolve.
            return None
        total_votes = _FormatVotes(column_votes.counts.copy(), column_votes.ambiguous_count)
        for other_name, cell_type in self.column_types.items():
            if other_name != column_name and _SETTING_BY_TYPE.get(cell_type) == setting:
                other_votes = self._count_votes(other_name, setting)
                total_votes.counts += other_votes.counts
                total_votes.ambiguous_count += other_votes.ambiguous_count
        return total_votes.majority_format if total_votes.is_sufficient else None

    def _count_votes(self, column_name: str, setting: FormatSetting) -> _FormatVotes:
        match_formats = (
            numbers.match_decimal_marks if setting == "decimal" else timestamps.match_date_orders
        )
        votes = _FormatVotes()
        for block in self.table.iter_blocks():
            column = block.get_column(column_name).normalize_text()
            block_row_counts = column.count_rows_per_value()
            for start in range(0, len(column.values), _SCAN_SLICE_VALUES):
                values = column.values.slice(start, _SCAN_SLICE_VALUES)
                row_counts = block_row_counts.slice(start, _SCAN_SLICE_VALUES)
                masks: Mapping[Any, pl.Series] = match_formats(values)
                is_ambiguous = pl.DataFrame(masks).sum_horizontal() > 1
                for format_name, mask in masks.items():
                    votes.counts[format_name] += int(row_counts.filter(mask & ~is_ambiguous).sum())
                if is_ambiguous.any() and not votes.ambiguous_count:
                    index = is_ambiguous.arg_true()[0]
                    votes.example = values[index]
                    is_example = column.to_series() == votes.example
                    votes.example_line = block.get_line_numbers().filter(is_example)[0]
                    votes.example_formats = tuple(name for name in masks if masks[name][index])
                votes.ambiguous_count += int(row_counts.filter(is_ambiguous).sum())
                if votes.counts.total() >= _SAMPLE_CELLS:
                    return votes
        return votes


def _build_ambiguity_error(
    column_name: str, setting: FormatSetting, votes: _FormatVotes
) -> AmbiguousFormatError:
    if setting == "date_order":
        alternatives = f"could be {' or '.join(votes.example_formats).replace('-', ' ')}"
    else:
        alternatives = "could have a decimal mark or a thousands separator"
    other_evidence = "too little" if votes.majority_format else "nothing"
    return AmbiguousFormatError(
        f"{column_name} is ambiguous: {votes.example} on line {votes.example_line} "
        f"{alternatives}, and {other_evidence} else in the file settles it.",
        setting,
        votes.example_formats,
    )
