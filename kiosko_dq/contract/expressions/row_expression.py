"""The compiled form that SQL expressions, rule shorthands and marker lists all share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from kiosko_dq.contract.expressions.syntax import ExpressionError, parse_expression
from kiosko_dq.contract.expressions.translation import ColumnInput, Translator
from kiosko_dq.table.parser import DTYPES, CellType

ANY_DATE = "(any date)"
"""A marker value that matches every date."""

# Rounding a difference to this many decimals removes its floating-point error.
_DIFFERENCE_DECIMALS = 9
_COMBINING_ACCENTS = r"[\u0300-\u036f]"


@dataclass(frozen=True, eq=False)
class RowExpression:
    """A predicate on one row. `predicate` reads `inputs` as the columns c0, c1, ..."""

    predicate: pl.Expr
    inputs: tuple[ColumnInput, ...]

    @property
    def column_names(self) -> list[str]:
        """The contract columns that the predicate reads, in order of first use."""
        return list(dict.fromkeys(column_input.name for column_input in self.inputs))

    def evaluate(self, input_values: Sequence[pl.Series]) -> pl.Series:
        """Return true, false or null for each row, given one series for each of `inputs`."""
        frame = pl.DataFrame({f"c{index}": values for index, values in enumerate(input_values)})
        try:
            return frame.with_columns(result=self.predicate.cast(pl.Boolean))["result"]
        except pl.exceptions.PolarsError as error:
            raise _build_polars_error(error) from error


def compile_sql(text: str, column_types: Mapping[str, CellType]) -> RowExpression:
    """Compile the SQL predicate `text` over `column_types`, or raise ExpressionError."""
    return _compile_sql_cached(text, tuple(column_types.items()))


def compile_product_rule(column: str, factors: Sequence[str], within: float) -> RowExpression:
    """Compile `equals_product_of`: `column` is the product of two `factors`, within a margin."""
    difference = pl.sql_expr(f"ROUND(ABS(c0 - CAST(c1 AS DOUBLE) * c2), {_DIFFERENCE_DECIMALS})")
    return RowExpression(difference <= within, tuple(map(ColumnInput, (column, *factors))))


def compile_time_order_rule(
    column: str, earlier_column: str, column_types: Mapping[str, CellType]
) -> RowExpression:
    """Compile `not_before`. A timestamp is compared with a date by its local date."""
    names = (column, earlier_column)
    if column_types[column] == column_types[earlier_column]:
        return RowExpression(pl.sql_expr("c0 >= c1"), tuple(map(ColumnInput, names)))
    inputs = tuple(
        ColumnInput(name, "local_time" if column_types[name] == "timestamp" else "typed")
        for name in names
    )
    return RowExpression(pl.sql_expr("CAST(c0 AS DATE) >= CAST(c1 AS DATE)"), inputs)


@lru_cache(maxsize=256)
def compile_markers(column: str, markers: tuple[str, ...]) -> RowExpression:
    """Compile the test that the text of `column` is one of `markers`.

    Case and accents are ignored, and an empty marker matches a missing value.
    """
    text = pl.col("c0").fill_null("")
    marker_values = pl.Series([marker.strip() for marker in markers], dtype=pl.String)
    predicate = _fold_text(text).is_in(_fold_text(pl.lit(marker_values)).implode())
    if ANY_DATE in markers:
        # A real date has a digit other than 0, unlike the placeholders NULL and 0000-00-00.
        predicate |= text.str.contains("[1-9]")
    return RowExpression(predicate, (ColumnInput(column, "text"),))


@lru_cache(maxsize=256)
def _compile_sql_cached(text: str, columns: tuple[tuple[str, CellType], ...]) -> RowExpression:
    column_types = dict(columns)
    translator = Translator(text, column_types)
    polars_sql = translator.translate_predicate(parse_expression(text))
    try:
        expression = RowExpression(pl.sql_expr(polars_sql), tuple(translator.inputs))
    except pl.exceptions.PolarsError as error:
        raise _build_polars_error(error) from error
    # One sample row finds the errors that Polars raises only at run time, such as a bad pattern.
    sample_row = []
    for name, form in expression.inputs:
        dtype = pl.Datetime("us") if form == "local_time" else DTYPES[column_types[name]]
        sample_row.append(pl.Series([1]).cast(dtype))
    expression.evaluate(sample_row)
    return expression


def _fold_text(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().str.normalize("NFD").str.replace_all(_COMBINING_ACCENTS, "")


def _build_polars_error(error: Exception) -> ExpressionError:
    detail = " ".join(str(error).partition("\n\nThis error occurred")[0].split())
    return ExpressionError(f"the expression cannot be evaluated: {detail}")
