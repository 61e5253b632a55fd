"""Evaluates a contract's row expressions and conditions: `when`, `returns` and `voids`.

A condition is a SQL expression, or it maps column names to lists of marker values. It does not
select a row for which it is null.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Protocol

import polars as pl

from kiosko_dq.contract.expressions.row_expression import (
    RowExpression,
    compile_markers,
    compile_sql,
)
from kiosko_dq.contract.expressions.syntax import ExpressionError
from kiosko_dq.contract.expressions.translation import ColumnInput
from kiosko_dq.contract.model import UNLESS_NEGATIVE_PREFIX, Condition, Contract
from kiosko_dq.errors import ContractError
from kiosko_dq.table.dictionary_column import DictionaryColumn
from kiosko_dq.table.parser import DTYPES
from kiosko_dq.table.series import make_false_mask, to_text
from kiosko_dq.table.time_zones import to_wall_time


class RowBlock(Protocol):
    """Rows whose columns can be read as text or typed, such as a `TypedBlock`."""

    @property
    def contract(self) -> Contract: ...

    def __len__(self) -> int: ...

    def get_text(self, name: str, /) -> DictionaryColumn: ...

    def get_typed(self, name: str, /) -> DictionaryColumn: ...


@dataclass(frozen=True)
class FrameBlock:
    """A frame of typed rows as a `RowBlock`. A column that it lacks is all null."""

    rows: pl.DataFrame
    contract: Contract

    def __len__(self) -> int:
        return self.rows.height

    def get_text(self, name: str) -> DictionaryColumn:
        return DictionaryColumn(to_text(self._get_values(name)))

    def get_typed(self, name: str) -> DictionaryColumn:
        """Return the column `name` as the contract's type, which an older run may not have."""
        values = self._get_values(name)
        dtype = DTYPES[self.contract.columns[name].type]
        if values.dtype == pl.String and dtype.is_temporal():
            # The notation of text that was never parsed as a time is unknown.
            values = pl.Series(dtype=dtype).clear(len(values))
        if values.dtype.is_numeric() and dtype.is_numeric():
            return DictionaryColumn(values)
        return DictionaryColumn(values.cast(dtype, strict=False))

    def _get_values(self, name: str) -> pl.Series:
        return self.rows.get_column(name, default=pl.Series().clear(self.rows.height))


def evaluate_expression(expression: RowExpression, block: RowBlock) -> pl.Series:
    """Return the value of `expression` for each row of `block`: true, false or null."""
    columns = [_read_input(column_input, block) for column_input in expression.inputs]
    try:
        if len(columns) == 1:
            # With one input, each distinct value is evaluated once.
            return columns[0].expand_to_rows(expression.evaluate([columns[0].values]))
        return expression.evaluate([column.to_series() for column in columns])
    except ExpressionError as error:
        raise ContractError(f"On {', '.join(expression.column_names)}, {error}.") from error


def evaluate_condition(condition: Condition, block: RowBlock) -> pl.Series:
    """Return a mask of the rows that a `when` selects. Every column of its markers must match."""
    return reduce(and_, _iter_column_matches(condition, block), ~make_false_mask(len(block)))


def match_any_marker(condition: Condition, rows: pl.DataFrame, contract: Contract) -> pl.Series:
    """Return a mask of the typed `rows` that `returns` or `voids` selects."""
    if isinstance(condition, dict):
        condition = {name: markers for name, markers in condition.items() if name in rows}
    return _match_any_column(_include_conditional_markers(condition), FrameBlock(rows, contract))


def compute_row_signs(block: RowBlock) -> DictionaryColumn | None:
    """Return 1 for each sale, -1 for each return and 0 for each void.

    Returns None if the contract has neither `returns` nor `voids`.
    """
    contract = block.contract
    if not (contract.returns or contract.voids):
        return None
    is_void = find_voids(block)
    is_return = _match_any_column(contract.returns, block) & ~is_void
    signs = pl.Series([1, -1, 0], dtype=pl.Int8)
    sign_indexes = is_return.cast(pl.UInt32) + 2 * is_void.cast(pl.UInt32)
    return DictionaryColumn(signs, sign_indexes)


def find_voids(block: RowBlock) -> pl.Series:
    """Return a mask of the voided rows.

    A marker written as `+word` voids only the rows whose quantity and price are not negative,
    because a negative row reverses a sale that still counts.
    """
    contract = block.contract
    is_void = _match_any_column(contract.voids, block)
    all_markers = _include_conditional_markers(contract.voids)
    if all_markers == contract.voids:
        return is_void
    is_conditional_void = _match_any_column(all_markers, block)
    if not is_conditional_void.any():
        return is_void
    for name in filter(None, (contract.roles.quantity, contract.roles.price_column)):
        numbers = block.get_typed(name)
        is_conditional_void &= ~numbers.expand_to_rows((numbers.values < 0).fill_null(False))
    return is_void | is_conditional_void


def _include_conditional_markers(markers: Condition) -> Condition:
    """Return `markers` with `word` added for each value that is written as `+word`."""
    if isinstance(markers, str):
        return markers
    extended_markers = {}
    for name, values in markers.items():
        conditional_values = [
            value.removeprefix(UNLESS_NEGATIVE_PREFIX)
            for value in values
            if value.startswith(UNLESS_NEGATIVE_PREFIX) and value != UNLESS_NEGATIVE_PREFIX
        ]
        extended_markers[name] = (*values, *conditional_values)
    return extended_markers


def _match_any_column(markers: Condition, block: RowBlock) -> pl.Series:
    return reduce(or_, _iter_column_matches(markers, block), make_false_mask(len(block)))


def _iter_column_matches(condition: Condition, block: RowBlock) -> Iterator[pl.Series]:
    """Yield a mask for a SQL expression, or one for each column of a marker mapping."""
    if isinstance(condition, str):
        expressions = [compile_sql(condition, block.contract.column_types)]
    else:
        expressions = [compile_markers(name, markers) for name, markers in condition.items()]
    for expression in expressions:
        yield evaluate_expression(expression, block).fill_null(False)


def _read_input(column_input: ColumnInput, block: RowBlock) -> DictionaryColumn:
    if column_input.form == "text":
        return block.get_text(column_input.name)
    column = block.get_typed(column_input.name)
    if column_input.form == "local_time":
        return column.with_values(to_wall_time(column.values, block.contract.time_zone))
    return column
