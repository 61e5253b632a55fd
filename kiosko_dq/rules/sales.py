"""Reads each row as a sale: its product, unit price, quantity and amount."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.rules.code_arrays import CodeArray, downcast_codes, remap_block_codes
from kiosko_dq.rules.conditions import FrameBlock, RowBlock, compute_row_signs
from kiosko_dq.rules.discounts import compute_discount_amounts
from kiosko_dq.rules.outcomes import RuleOutcomes, find_invalid_values
from kiosko_dq.table.dictionary_column import DictionaryColumn, encode_combinations
from kiosko_dq.table.numbers import PERCENTAGE_PATTERN

FloatArray = NDArray[np.float64]
RowSelector = NDArray[np.integer[Any]] | slice

MAX_AMOUNT = 1e18
"""A larger amount cannot be real, and would make every sum that includes it meaningless."""
# A total that was rounded to the cent is at most this far from price × quantity.
_MAX_ROUNDING_ERROR = 0.005 + 1e-9
_MAX_UNIT_PRICE_DECIMALS = 4


def to_amount_series(amounts: np.ndarray) -> pl.Series:
    """Return `amounts` as a series, with null for NaN and for anything beyond `MAX_AMOUNT`."""
    series = pl.Series(amounts, nan_to_null=True)
    return series.set(series.abs() > MAX_AMOUNT, None)


def compute_line_amounts(rows: pl.DataFrame, contract: Contract) -> pl.Series:
    """Return the amount of each of the typed `rows`, as `Sales.get_amounts` defines it."""
    return to_amount_series(Sales.from_typed_rows(rows, contract).get_amounts(slice(None)))


@dataclass(frozen=True)
class _EncodedNumbers:
    """A dictionary-encoded numeric column, which takes a byte or two a row. Missing is NaN."""

    values: FloatArray
    codes: CodeArray

    @classmethod
    def from_column(cls, column: DictionaryColumn) -> _EncodedNumbers:
        values = column.values.cast(pl.Float64).to_numpy()
        codes = np.arange(len(values)) if column.codes is None else column.codes.to_numpy()
        return cls(values, downcast_codes(codes, len(values)))

    @classmethod
    def concat(cls, blocks: Sequence[_EncodedNumbers]) -> _EncodedNumbers:
        offsets = np.cumsum([0, *(len(block.values) for block in blocks)])
        offsets = downcast_codes(offsets, offsets[-1])
        codes = [block.codes + offset for block, offset in zip(blocks, offsets, strict=False)]
        return cls(np.concatenate([block.values for block in blocks]), np.concatenate(codes))

    def gather_rows(self, rows: RowSelector) -> FloatArray:
        return self.values.take(self.codes[rows])


@dataclass(frozen=True)
class Sales:
    """The sales of a table, dictionary-encoded so that each distinct price is assessed once."""

    contract: Contract
    frame: pl.DataFrame
    """The distinct combinations of `product` and whichever of `price`, `total`, `quantity`,
    `discount`, `day` and `sign` determine the unit price."""
    row_codes: CodeArray
    """Each row's index in `frame`."""
    numeric_columns: dict[str, _EncodedNumbers]
    """The `quantity`, `total` and `discount` of each row, if the table has those roles. With a
    discount, `has_percent_sign` is 1 where it was written with one."""

    @classmethod
    def from_block(cls, block: TypedBlock, include_day: bool) -> Sales:
        """Return the sales of `block`. Set `include_day` if reference prices depend on the day."""
        key_columns = {"product": block.get_labels(block.contract.roles.product)}
        if include_day:
            key_columns["day"] = DictionaryColumn.from_dates(block.days)
        return cls._from_columns(block, block.typed_table.column_match.file_names, key_columns)

    @classmethod
    def from_typed_rows(cls, rows: pl.DataFrame, contract: Contract) -> Sales:
        """Return the sales of accepted `rows`, without their products and days."""
        # A contract column that the file lacked is all null in its accepted rows.
        present_names = [column.name for column in rows if column.count()]
        no_products = DictionaryColumn(pl.Series(dtype=pl.String).clear(rows.height))
        return cls._from_columns(
            FrameBlock(rows, contract), present_names, {"product": no_products}
        )

    @classmethod
    def _from_columns(
        cls,
        block: RowBlock,
        present_names: Container[str],
        key_columns: dict[str, DictionaryColumn],
    ) -> Sales:
        """Encode `key_columns` together with the columns of `block` that determine the price."""
        roles = block.contract.roles
        by_role = {role: block.get_typed(name) for role, name in roles if name in present_names}
        price_roles = []
        if "price" in by_role:
            price_roles += ["price"]
        elif "total" in by_role:
            price_roles += ["total", "quantity"]
        if "discount" in by_role:
            price_roles += ["discount", "quantity"]

        columns = key_columns | {role: by_role[role] for role in price_roles if role in by_role}
        if signs := compute_row_signs(block):
            columns["sign"] = signs

        combined = encode_combinations(*columns.values())
        frame = pl.DataFrame(
            {name: column.values for name, column in zip(columns, combined, strict=True)}
        )
        assert combined[0].codes is not None
        row_codes = downcast_codes(combined[0].codes.to_numpy(), frame.height)
        numeric_columns: dict[str, _EncodedNumbers] = {
            role: _EncodedNumbers.from_column(by_role[role])
            for role in ("quantity", "total", "discount")
            if role in by_role
        }
        if roles.discount and "discount" in by_role:
            texts = block.get_text(roles.discount)
            has_percent_sign = texts.values.str.contains(PERCENTAGE_PATTERN)
            numeric_columns["has_percent_sign"] = _EncodedNumbers.from_column(
                DictionaryColumn(has_percent_sign, texts.codes)
            )
        return cls(block.contract, frame, row_codes, numeric_columns)

    @classmethod
    def concat(cls, blocks: Sequence[Sales]) -> Sales:
        """Return the sales of consecutive `blocks` as those of one table."""
        first_block = blocks[0]
        if len(blocks) == 1:
            return first_block
        block_entries = pl.concat(block.frame for block in blocks)
        frame = block_entries.unique(maintain_order=True)
        numeric_columns = {
            role: _EncodedNumbers.concat([block.numeric_columns[role] for block in blocks])
            for role in first_block.numeric_columns
        }
        row_codes = remap_block_codes(block_entries, frame, blocks)
        return cls(first_block.contract, frame, row_codes, numeric_columns)

    @cached_property
    def unit_prices(self) -> pl.DataFrame:
        """A row for each row of `frame`.

        The columns are `product`, `day`, `sign`, the unit `price` (null for a void), `discount`
        (its absolute value, or null for 0) and `unit_discount` (that over the quantity).
        """
        defaults = {
            "price": pl.lit(None, pl.Float64),
            "quantity": pl.lit(1.0),
            "discount": pl.lit(None, pl.Float64),
            "day": pl.lit(None, pl.Date),
            "sign": pl.lit(1, pl.Int8),
        }
        frame = self.frame.with_columns(
            value.alias(name) for name, value in defaults.items() if name not in self.frame
        )
        unit_count = pl.col("quantity").abs()
        if "total" in frame:
            price = _derive_unit_price(pl.col("total").cast(pl.Float64), unit_count)
        else:
            price = pl.col("price").cast(pl.Float64)
        # If the contract sets no lower bound, a negative price is how this source writes a return.
        column = self.contract.columns.get(self.contract.roles.price_column or "")
        allows_negative_price = column is not None and column.min is None and column.above is None
        may_be_return = allows_negative_price | (pl.col("sign") < 0)
        price = pl.when(may_be_return).then(price.abs()).otherwise(price)
        discount = pl.when(pl.col("discount") != 0).then(pl.col("discount").abs().cast(pl.Float64))
        return frame.select(
            "product",
            "day",
            "sign",
            price=pl.when(pl.col("sign") != 0).then(price),
            discount=discount,
            unit_discount=pl.when(unit_count > 0).then(discount / unit_count),
        )

    def get_quantities(self, rows: RowSelector) -> FloatArray:
        """Return the quantity of each of `rows`: negative for a return, and 0 for a void.

        If the table has no quantity column, each row is one unit.
        """
        column = self.numeric_columns.get("quantity")
        quantities = column.gather_rows(rows) if column else np.ones(len(self.row_codes[rows]))
        return self._apply_signs(quantities, rows)

    def get_amounts(self, rows: RowSelector) -> FloatArray:
        """Return what the customer paid for each of `rows`, after its discount. Unknown is NaN."""
        amounts = self._get_written_amounts(rows)
        if "discount" in self.numeric_columns and self._is_before_discount:
            amounts -= self.get_discount_amounts(rows)
        return amounts

    def get_discount_amounts(self, rows: RowSelector) -> FloatArray:
        """Return the money taken off each of `rows`: negative for a return, and 0 for a void."""
        if "discount" not in self.numeric_columns:
            return np.zeros(len(self.row_codes[rows]))
        discount_amounts = compute_discount_amounts(
            self._get_written_amounts(rows),
            self.numeric_columns["discount"].gather_rows(rows),
            has_percent_sign=self.numeric_columns["has_percent_sign"].gather_rows(rows) == 1,
            contract=self.contract,
            is_before_discount=self._is_before_discount,
        )
        return self._apply_signs(discount_amounts, rows)

    @property
    def _is_before_discount(self) -> bool:
        return self.contract.total_before_discount or "total" not in self.numeric_columns

    def _get_written_amounts(self, rows: RowSelector) -> FloatArray:
        """Return the total of each of `rows`, or else its quantity × price."""
        total_column = self.numeric_columns.get("total")
        quantity_column = self.numeric_columns.get("quantity")
        if not total_column and "price" not in self.frame:
            return np.full(len(self.row_codes[rows]), np.nan)
        quantities = quantity_column.gather_rows(rows) if quantity_column else np.ones(1)
        if total_column:
            amounts = total_column.gather_rows(rows)
        else:
            amounts = self.frame["price"].cast(pl.Float64).to_numpy().take(self.row_codes[rows])
            with np.errstate(over="ignore", invalid="ignore"):
                amounts *= quantities
        # A return may have its minus sign on the quantity alone, or on the price as well.
        np.negative(amounts, amounts, where=(quantities < 0) & (amounts > 0))
        return self._apply_signs(amounts, rows)

    def get_valid_quantities(self, rows: RowSelector, outcomes: RuleOutcomes) -> FloatArray:
        """Return the quantity of each of `rows` where it is valid and positive, and else NaN."""
        quantities = self.get_quantities(rows)
        name = self.contract.roles.quantity
        quantity_outcomes = {
            rule: outcome[rows] for rule, outcome in outcomes.items() if rule.column == name
        }
        is_invalid = find_invalid_values(name, quantity_outcomes, len(quantities)).to_numpy()
        return np.where(is_invalid | ~(quantities > 0), np.nan, quantities)

    def _apply_signs(self, numbers: FloatArray, rows: RowSelector) -> FloatArray:
        """Return `numbers`, made negative for marked returns and 0 for voids."""
        if "sign" not in self.frame:
            return numbers
        signs = self.frame["sign"].to_numpy().take(self.row_codes[rows])
        return np.where(signs == 1, numbers, signs * np.abs(numbers))


def _derive_unit_price(total: pl.Expr, unit_count: pl.Expr) -> pl.Expr:
    """Return the price with the fewest decimals that gives `total` to the cent.

    For example, 0.123 kg for a total of 0.37 is 3.00 a kilogram, not 3.008.
    """
    exact_price = pl.when(unit_count > 0).then(total / unit_count)
    max_error = pl.when(unit_count == 1).then(0).otherwise(_MAX_ROUNDING_ERROR)
    candidates = []
    for decimals in range(_MAX_UNIT_PRICE_DECIMALS + 1):
        price = exact_price.round(decimals)
        candidates.append(pl.when((price * unit_count - total).abs() <= max_error).then(price))
    return pl.coalesce(*candidates, exact_price.round(6))
