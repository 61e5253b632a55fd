"""The building blocks of a profile's sections: sentences, and tables of displayable cells."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import polars as pl

from kiosko_dq.profiling.dataset import Example, Location
from kiosko_dq.profiling.formatting import format_cell
from kiosko_dq.profiling.profile import Profile
from kiosko_dq.table.formatting import format_list

_MAX_LISTED_NAMES = 8


@dataclass(frozen=True)
class Section:
    """Plain text that includes users' values, so a renderer must not interpret it as markup."""

    title: str
    sentences: Sequence[str]
    tables: Sequence[pl.DataFrame] = field(default_factory=list)

    def iter_tables(self, max_rows: int) -> Iterator[tuple[pl.DataFrame, str]]:
        """Yield each table cut to `max_rows`, with a note if rows were left out.

        A table that has one row for each column of the files is never cut.
        """
        for table in self.tables:
            has_row_per_column = table.columns[0] == "Column" and "Lines" not in table.columns
            if has_row_per_column or table.height <= max_rows:
                yield table, ""
            else:
                yield table.head(max_rows), f"Only the first {max_rows} rows are shown."


def build_tables(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[pl.DataFrame]:
    """Return one table, or none without rows. Counts stay numbers and empty columns are omitted."""
    columns = []
    for name, cells in zip(header, zip(*rows, strict=True), strict=False):
        if all(type(cell) is int for cell in cells):
            columns.append(pl.Series(name, cells))
        elif any(cell not in (None, "") for cell in cells):
            columns.append(pl.Series(name, map(format_cell, cells)))
    return [pl.DataFrame(columns)] if columns else []


def format_names(names: Iterable[str]) -> str:
    return format_list(list(names), _MAX_LISTED_NAMES)


def format_locations(profile: Profile, locations: Sequence[Location]) -> str:
    """Return `12, 15`, or `a.csv: 12, 15; b.csv: 3` where the profile has several files."""
    parts = []
    for file_name, file_locations in groupby(locations, lambda location: location.file):
        line_numbers = ", ".join(str(location.line) for location in file_locations)
        parts.append(f"{file_name}: {line_numbers}" if len(profile.tables) > 1 else line_numbers)
    return "; ".join(parts)


def format_example(profile: Profile, example: Example) -> tuple[object, ...]:
    """Return the cells of an example: its value, row count, lines and suggested value."""
    lines = format_locations(profile, example.lines)
    if example.rows > len(example.lines):
        lines += ", …"
    return example.value, example.rows, lines, example.likely
