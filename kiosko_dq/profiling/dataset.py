"""The well-formed rows of one or more files, with their columns matched by name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kiosko_dq.errors import ContractError
from kiosko_dq.profiling.encoded_column import Codes, Counts, EncodedColumn, encode_column
from kiosko_dq.profiling.type_inference import ColumnType, infer_type
from kiosko_dq.profiling.typed_column import FileColumn, TypedColumn, parse_column
from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.table.parser import CellType, ColumnParser
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.table import Table, make_unique_names, normalize_column_name

MAX_EXAMPLES = 50
"""The most values that are listed for one finding. Counts always cover every row."""
MAX_EXAMPLE_LINES = 10
"""The most lines that are listed for one value."""


@dataclass(frozen=True)
class Location:
    """A line of a file. The field names are JSON keys."""

    file: str
    line: int


@dataclass(frozen=True)
class Example:
    """A value, its row count and its first lines. The field names are JSON keys."""

    value: str
    rows: int
    lines: tuple[Location, ...]
    likely: str | None = None
    """The value that was probably intended."""


@dataclass(frozen=True)
class Dataset:
    """Rows are numbered from 0 across all of `tables`, leaving out malformed lines."""

    tables: Sequence[Table]
    columns: dict[str, TypedColumn]
    read_options: Reading
    """The user's choices, which override the formats that the files show."""
    fallback_options: Reading
    """The formats that apply where the files show none."""

    def __len__(self) -> int:
        return int(self.file_offsets[-1])

    @cached_property
    def file_offsets(self) -> Counts:
        """The index of each file's first row, followed by the total row count."""
        return np.cumsum([0, *map(_count_well_formed_rows, self.tables)])

    @property
    def file_indexes(self) -> pl.Series:
        """Each row's index into `tables`."""
        indexes = np.arange(len(self.tables), dtype=np.uint32)
        return pl.Series(np.repeat(indexes, np.diff(self.file_offsets)))

    @cached_property
    def _line_numbers(self) -> Codes:
        block_line_numbers = [
            block.get_line_numbers().filter(table.get_well_formed_mask(block)).to_numpy()
            for table in self.tables
            for block in table.iter_blocks()
        ]
        return np.concatenate([np.zeros(0, np.uint32), *block_line_numbers])

    def get_locations(self, rows: Sequence[int] | NDArray[Any]) -> tuple[Location, ...]:
        file_indexes = np.searchsorted(self.file_offsets, rows, side="right") - 1
        return tuple(
            Location(self.tables[file_index].name, int(self._line_numbers[row]))
            for file_index, row in zip(file_indexes, rows, strict=True)
        )

    def get_column(self, name: str) -> TypedColumn:
        """Return the column that a user means by `name`, whatever its case and spacing."""
        if name in self.columns:
            return self.columns[name]
        for column in self.columns.values():
            if normalize_column_name(column.name) == normalize_column_name(name):
                return column
        raise ContractError(f"There is no column {name}. Use one of: {', '.join(self.columns)}.")

    def collect_examples(self, column: TypedColumn, entry_mask: pl.Series) -> tuple[Example, ...]:
        """Return the most frequent of the dictionary entries that `entry_mask` selects."""
        entry_mask = entry_mask.fill_null(False)
        if not entry_mask.any():
            return ()
        most_frequent = (
            pl.DataFrame({"value": column.text, "row_count": column.counts})
            .with_row_index("entry")
            .filter(entry_mask)
            .group_by("value")
            .agg(pl.col("row_count").sum(), "entry")
            .top_k(MAX_EXAMPLES, by=["row_count", "value"], reverse=[False, True])
            .sort("row_count", "value", descending=[True, False])
        )
        entry_ranks = np.full(len(column.text), MAX_EXAMPLES, np.uint8)
        for rank, entries in enumerate(most_frequent["entry"].to_list()):
            entry_ranks[entries] = rank
        row_ranks = entry_ranks[column.codes]
        example_rows = np.flatnonzero(row_ranks < MAX_EXAMPLES)
        example_ranks = row_ranks[example_rows]

        examples = []
        for rank, (value, row_count, _) in enumerate(most_frequent.iter_rows()):
            rows = example_rows[np.flatnonzero(example_ranks == rank)[:MAX_EXAMPLE_LINES]]
            examples.append(Example(value, row_count, self.get_locations(rows)))
        return tuple(examples)


@dataclass(frozen=True)
class _UnparsedColumn:
    """A column's dictionary in each file, their concatenation, and the inferred type."""

    encoded_by_file: list[EncodedColumn]
    text: pl.Series
    counts: Counts
    type: ColumnType


def build_dataset(
    tables: Sequence[Table], read_options: Reading, fallback_options: Reading
) -> Dataset:
    """Infer the type of each column of `tables`, and parse it."""
    file_names = _match_column_names(tables)

    def encode_files(name: str) -> _UnparsedColumn:
        encoded_by_file = [
            EncodedColumn.from_missing_values(_count_well_formed_rows(table))
            if name_in_file is None
            else encode_column(table, name_in_file)
            for table, name_in_file in zip(tables, file_names[name], strict=True)
        ]
        text = pl.concat([encoded.text for encoded in encoded_by_file], rechunk=True)
        counts = np.concatenate([encoded.counts for encoded in encoded_by_file])
        return _UnparsedColumn(encoded_by_file, text, counts, infer_type(name, text, counts))

    unparsed = dict(zip(file_names, map_in_parallel(encode_files, file_names), strict=True))

    # A file's parser knows all of its types, so that one column can determine another's format.
    parsers = []
    for file_index, table in enumerate(tables):
        column_types: dict[str, CellType] = {}
        for name, column in unparsed.items():
            name_in_file = file_names[name][file_index]
            if name_in_file is not None and column.type != "time":
                column_types[name_in_file] = column.type
        parsers.append(ColumnParser(table, column_types, read_options, fallback_options))

    def parse_files(name: str) -> TypedColumn:
        column = unparsed[name]
        sources = list(
            map(FileColumn, file_names[name], column.encoded_by_file, parsers, strict=True)
        )
        return parse_column(name, column.type, sources, text=column.text, counts=column.counts)

    columns = map_in_parallel(parse_files, file_names)
    return Dataset(
        tables, {column.name: column for column in columns}, read_options, fallback_options
    )


def _count_well_formed_rows(table: Table) -> int:
    return table.row_count - table.malformed_rows.height


def _match_column_names(tables: Sequence[Table]) -> dict[str, list[str | None]]:
    """Map each column, as its first file spells it, to its name in every file (None if absent)."""
    file_names: dict[tuple[str, int], list[str | None]] = {}
    for file_index, table in enumerate(tables):
        occurrences: Counter[str] = Counter()
        for name in table.column_names:
            normalized_name = normalize_column_name(name)
            occurrences[normalized_name] += 1
            key = (normalized_name, occurrences[normalized_name])
            file_names.setdefault(key, [None] * len(tables))[file_index] = name
    display_names = make_unique_names(next(filter(None, names)) for names in file_names.values())
    return dict(zip(display_names, file_names.values(), strict=True))
