"""Ranks combinations of columns as keys, and rules most of them out on a sample."""

from enum import IntEnum
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiosko_dq.contract.model import NUMERIC_TYPES, Roles
from kiosko_dq.profiling.column_names import get_meanings, is_id_name
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.encoded_column import Codes
from kiosko_dq.profiling.typed_column import TypedColumn

ColumnNames = tuple[str, ...]

_CODE_PATTERN = r"^[\w#/.:-]*[0-9][\w#/.:-]*$"
_CODE_SAMPLE_SIZE = 50
# With fewer rows, any integer column may look like a counter.
_MIN_COUNTER_ROWS = 21
# One frequent value could otherwise put most rows into a sample.
_MAX_SAMPLE_OVERSHOOT = 4


class ColumnKind(IntEnum):
    """What a column holds. A lower kind is more likely to be part of a key."""

    IDENTIFIER = 0
    TIME = 1
    LABEL = 2
    MEASURE = 3


class KeyRanker:
    """Orders columns, and combinations of them, by how likely they are to be the intended key."""

    def __init__(self, dataset: Dataset, roles: Roles) -> None:
        self._roles = roles
        self._column_indexes = {name: index for index, name in enumerate(dataset.columns)}
        self.kinds = {
            name: _classify_column(column, roles) for name, column in dataset.columns.items()
        }
        self.ranked_columns = sorted(
            dataset.columns,
            key=lambda name: (
                name != roles.order,
                self.kinds[name],
                -dataset.columns[name].distinct_count,
            ),
        )

    def sort_in_file_order(self, names: ColumnNames) -> ColumnNames:
        return tuple(sorted(names, key=self._column_indexes.__getitem__))

    def is_identifier(self, names: ColumnNames) -> bool:
        """Return whether these columns look intended to be unique, and not unique by accident."""
        roles = self._roles
        kinds = [self.kinds[name] for name in names]
        if min(kinds) > ColumnKind.IDENTIFIER or max(kinds) > ColumnKind.TIME:
            return False
        if roles.order in names or not (roles.order or roles.quantity):
            return True
        # In a file of sales, no store or product is intended to appear only once.
        return len(names) == 1 and names[0] not in (roles.store, roles.product)

    def get_sort_key(self, names: ColumnNames) -> tuple[Any, ...]:
        """Return a value that sorts the likeliest key first."""
        kinds = [self.kinds[name] for name in names]
        column_indexes = sorted(self._column_indexes[name] for name in names)
        return not self.is_identifier(names), max(kinds), len(names), sum(kinds), column_indexes


def _classify_column(column: TypedColumn, roles: Roles) -> ColumnKind:
    has_identifier_role = column.name in (roles.store, roles.product, roles.order)
    if has_identifier_role or is_id_name(column.name) or get_meanings(column.name) == {"line"}:
        return ColumnKind.IDENTIFIER
    if column.type == "text":
        has_codes = column.text.head(_CODE_SAMPLE_SIZE).str.contains(_CODE_PATTERN).all()
        return ColumnKind.IDENTIFIER if has_codes else ColumnKind.LABEL
    if column.type not in NUMERIC_TYPES:
        return ColumnKind.TIME
    return ColumnKind.IDENTIFIER if _is_counter(column) else ColumnKind.MEASURE


def _is_counter(column: TypedColumn) -> bool:
    """Return whether every row has its own integer, and those fill over half of their range."""
    row_count = len(column.codes)
    if column.type != "integer" or row_count < _MIN_COUNTER_ROWS:
        return False
    is_unique = column.typed.count() == column.distinct_count == row_count
    return is_unique and bool(np.ptp(column.typed.to_numpy()) / 2 < row_count)


class KeySample:
    """All the rows of some values, because a repeat shows only if both of its rows are drawn."""

    def __init__(self, dataset: Dataset, size: int) -> None:
        self._dataset = dataset
        self._size = size
        self._rows_by_column: dict[str, NDArray[Any]] = {}
        self._value_ids: dict[tuple[str, str], Codes] = {}

    def estimate_repeat_ratio(self, names: ColumnNames) -> float:
        """Estimate the ratio of rows that repeat a key. A result above 0 proves that one does."""
        columns = [self._dataset.columns[name] for name in names]
        sampled_by = max(columns, key=lambda column: column.distinct_count)
        if len(columns) == 1:
            filled_count = len(self._dataset) - sampled_by.missing_count
            return 1 - sampled_by.distinct_count / max(1, filled_count)
        if prod(len(column.frequencies) for column in columns) >= 2**64:
            # The ids cannot be packed into one integer, so only a full count can tell.
            return 0

        value_ids = [self._get_sampled_ids(column, sampled_by) for column in columns]
        packed_ids = np.zeros(len(value_ids[0]), np.uint64)
        for column, column_ids in zip(columns, value_ids, strict=True):
            packed_ids = packed_ids * np.uint64(len(column.frequencies)) + column_ids
        if any(column.missing_count for column in columns):
            packed_ids = packed_ids[np.all(value_ids, axis=0)]
        packed_ids.sort()
        repeat_count = np.count_nonzero(packed_ids[1:] == packed_ids[:-1])
        return float(repeat_count / max(1, len(packed_ids)))

    def _get_sampled_ids(self, column: TypedColumn, sampled_by: TypedColumn) -> Codes:
        """Return the value ids of `column` in the rows with every nth value of `sampled_by`."""
        if sampled_by.name not in self._rows_by_column:
            step = max(1, len(self._dataset) // self._size)
            is_drawn = sampled_by.value_ids % step == 1 % step
            rows = np.flatnonzero(is_drawn[sampled_by.codes])
            self._rows_by_column[sampled_by.name] = rows[
                : _MAX_SAMPLE_OVERSHOOT * self._size
            ].copy()
        cache_key = (sampled_by.name, column.name)
        if cache_key not in self._value_ids:
            self._value_ids[cache_key] = column.get_value_ids(self._rows_by_column[sampled_by.name])
        return self._value_ids[cache_key]
