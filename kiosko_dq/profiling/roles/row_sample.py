"""The sample of rows from which roles are inferred."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from kiosko_dq.profiling.column_names import UNKNOWN, NameMatch, get_meanings, match_role
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.roles.sample_statistics import BoolArray, FloatArray, IndexArray
from kiosko_dq.profiling.type_inference import NULL_WORD_PATTERN
from kiosko_dq.profiling.typed_column import TypedColumn

_SLICE_COUNT = 8
_ROWS_PER_SLICE = 1_000
_MAX_CANDIDATES = 12
# No sale is this large, and the products of larger numbers could overflow.
_MAX_MAGNITUDE = 1e15
# Where at most this ratio of the column names has a known word, the language is unknown.
_MAX_KNOWN_NAME_RATIO = 1 / 3


@dataclass(frozen=True)
class RowSample:
    """Some rows of a dataset. Each `get_` method returns one element for each of `rows`."""

    dataset: Dataset
    rows: IndexArray
    _numbers: dict[str, FloatArray] = field(default_factory=dict)
    _labels: dict[str, FloatArray] = field(default_factory=dict)

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> RowSample:
        """Take slices of consecutive rows from all over the files, so that orders stay whole."""
        last_start = max(0, len(dataset) - _ROWS_PER_SLICE)
        starts = np.linspace(0, last_start, _SLICE_COUNT).astype(np.intp)
        rows = np.unique(starts[:, None] + np.arange(_ROWS_PER_SLICE))
        return cls(dataset, rows[rows < len(dataset)])

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def has_unknown_language(self) -> bool:
        """Whether the names are in no listed language, so that a neutral name is no evidence."""
        known_names = [name for name in self.dataset.columns if get_meanings(name) - {UNKNOWN}]
        return len(known_names) <= _MAX_KNOWN_NAME_RATIO * len(self.dataset.columns)

    def filter_rows(self, mask: BoolArray) -> RowSample:
        return RowSample(self.dataset, self.rows[mask])

    def find_column(self, name: str | None) -> TypedColumn | None:
        return self.dataset.columns[name] if name else None

    def list_columns(self, types: tuple[str, ...]) -> list[TypedColumn]:
        """Return the columns of these types that have a value."""
        columns = self.dataset.columns.values()
        return [column for column in columns if column.type in types and column.text.count()]

    def list_candidates(self, *roles: str, types: tuple[str, ...]) -> list[TypedColumn]:
        """Return the columns whose names allow one of `roles`, the best match first."""

        def match_name(column: TypedColumn) -> NameMatch:
            return max(match_role(column.name, role) for role in roles)

        columns = self.list_columns(types)
        allowed = [column for column in columns if match_name(column) >= NameMatch.NEUTRAL]
        return sorted(allowed, key=match_name, reverse=True)[:_MAX_CANDIDATES]

    def get_text(self, column: TypedColumn) -> pl.Series:
        return column.text.gather(column.codes[self.rows])

    def get_labels(self, column: TypedColumn | None) -> FloatArray:
        """Return numbers that are equal where the cells are. Without a column, all are equal."""
        if column is None:
            return np.zeros(len(self))
        if column.name not in self._labels:
            text = self.get_text(column)
            is_blank = text.str.contains(NULL_WORD_PATTERN).fill_null(True).to_numpy()
            ranks = text.rank("dense").cast(pl.Float64).to_numpy()
            self._labels[column.name] = np.where(is_blank, np.nan, ranks)
        return self._labels[column.name]

    def get_numbers(self, column: TypedColumn | None) -> FloatArray:
        """Return a numeric column's values. Without a column, as with no quantity, all are 1."""
        if column is None:
            return np.ones(len(self))
        if column.name not in self._numbers:
            values = column.get_typed_rows(self.rows).cast(pl.Float64).to_numpy()
            self._numbers[column.name] = np.where(np.abs(values) < _MAX_MAGNITUDE, values, np.nan)
        return self._numbers[column.name]

    def get_days(self, column: TypedColumn | None) -> FloatArray:
        """Return a time column's wall-clock days since 1970. Without a column, all are equal."""
        if column is None or column.wall_clock is None:
            return self.get_labels(None)
        wall_times = column.wall_clock["wall"].gather(column.codes[self.rows])
        return wall_times.dt.date().to_physical().cast(pl.Float64).to_numpy()

    def compute_match_ratio(self, column: TypedColumn, pattern: str) -> float:
        """Return the ratio of a column's filled cells that match the regular expression."""
        matches = self.get_text(column).str.contains(pattern)
        return int(matches.sum()) / max(1, matches.count())
