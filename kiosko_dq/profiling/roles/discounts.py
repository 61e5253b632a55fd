"""Finds the discount's column, its unit, and whether the line's amount already includes it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from kiosko_dq.contract.model import NUMERIC_TYPES, DiscountUnit, Roles
from kiosko_dq.profiling.column_names import NameMatch, has_meaning, match_role
from kiosko_dq.profiling.roles.equations import (
    DISCOUNT_UNITS,
    MIN_MATCH_RATIO,
    is_near,
    subtract_discount,
)
from kiosko_dq.profiling.roles.orders import find_first_lines, is_on_first_line_only
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    FloatArray,
    compute_nonzero_ratio,
    compute_ratio,
    count_distinct,
    divide_safely,
    is_close,
)
from kiosko_dq.profiling.typed_column import TypedColumn

# Rates are granted in steps of 5%.
_RATE_STEPS = 20
# One discount could be on two lines of an order by coincidence, or be a flat amount off each.
_MIN_REPEATED_DISCOUNTS = 2


@dataclass(frozen=True)
class DiscountTerms:
    unit: DiscountUnit
    is_included: bool
    """Whether the line's amount (its total, or else quantity × price) is already discounted."""
    is_certain: bool
    """False where the values and the names leave open a choice that changes the revenue."""


def find_discount_column(sample: RowSample, roles: Roles) -> TypedColumn | None:
    """Return the discount that is named as a line's, or else the one that most lines use."""
    order = sample.find_column(roles.order)
    prices = sample.get_numbers(sample.find_column(roles.price_column))

    def rank_column(column: TypedColumn) -> tuple[bool, float]:
        used_ratio = compute_nonzero_ratio(sample.get_numbers(column))
        return has_meaning(column.name, "line", "product"), used_ratio

    def is_discounted_price(column: TypedColumn) -> bool:
        values = sample.get_numbers(column)
        is_usually_filled = compute_nonzero_ratio(values) > MIN_MATCH_RATIO
        return bool(roles.price_column) and is_usually_filled and is_near(prices, values)

    candidates = [
        column
        for column in sample.list_candidates("discount", types=NUMERIC_TYPES)
        if match_role(column.name, "discount") >= NameMatch.LIKELY
        and column.name not in (roles.price, roles.total)
        and not (column.ambiguity or is_discounted_price(column))
        and not is_order_discount(sample, column, order)
    ]
    return max(candidates, key=rank_column, default=None)


def is_order_discount(sample: RowSample, column: TypedColumn, order: TypedColumn | None) -> bool:
    """Return whether `column` is on an order's first line only, or is money that each repeats.

    A rate that each line repeats is not one, because it applies to each line.
    """
    if is_on_first_line_only(sample, column, order):
        return True
    discounts = np.abs(np.nan_to_num(sample.get_numbers(column)))
    later_lines = np.flatnonzero(~find_first_lines(sample, order))
    if (discounts[later_lines] != discounts[later_lines - 1]).any():
        return False
    repeated_discounts = discounts[later_lines]
    if count_distinct(repeated_discounts[repeated_discounts > 0]) < _MIN_REPEATED_DISCOUNTS:
        return False
    stated_unit = _find_stated_unit(sample, column, amounts=discounts)
    return (stated_unit or _infer_unit_from_steps(discounts)) == "amount"


def infer_discount_terms(sample: RowSample, roles: Roles) -> DiscountTerms | None:
    """Compare the discounted lines with their undiscounted amounts. Names decide only without."""
    discount = sample.find_column(roles.discount)
    if discount is None or roles.price_column is None:
        return None
    discounts = np.abs(sample.get_numbers(discount))
    quantities = sample.get_numbers(sample.find_column(roles.quantity))
    amounts = sample.get_numbers(sample.find_column(roles.total or roles.price))
    if not roles.total:
        amounts = amounts * quantities
    stated_unit = _find_stated_unit(sample, discount, amounts)
    unit = stated_unit or _infer_unit_from_steps(discounts)

    def is_match(expected: FloatArray, actual: FloatArray) -> bool:
        rows = (discounts > 0) & ~np.isnan(expected) & ~np.isnan(actual)
        return compute_ratio(is_close(expected, actual)[rows]) >= MIN_MATCH_RATIO

    is_undiscounted = not roles.total
    for full_amounts in iter_full_amounts(sample, roles, amounts, discounts=discounts):
        if is_match(full_amounts, amounts):
            is_undiscounted = True
            continue
        for tried_unit in DISCOUNT_UNITS:
            if is_match(subtract_discount(full_amounts, discounts, tried_unit), amounts):
                return DiscountTerms(tried_unit, is_included=True, is_certain=True)
        if is_match(subtract_discount(full_amounts, discounts * quantities, "amount"), amounts):
            return DiscountTerms("amount", is_included=True, is_certain=True)

    for column in sample.list_columns(NUMERIC_TYPES):
        for tried_unit in DISCOUNT_UNITS:
            net_amounts = subtract_discount(amounts, discounts, tried_unit)
            is_other_column = column.name not in (roles.price, roles.total, roles.discount)
            if is_other_column and is_match(net_amounts, sample.get_numbers(column)):
                return DiscountTerms(tried_unit, is_included=False, is_certain=True)

    is_unused = not (discounts > 0).any()
    if is_undiscounted or _has_gross_sales_name(roles.total or ""):
        is_certain = is_unused or stated_unit is not None or unit == "amount"
        return DiscountTerms(unit, is_included=False, is_certain=is_certain)
    is_certain = is_unused or has_meaning(roles.total or "", "net")
    return DiscountTerms(unit, is_included=True, is_certain=is_certain)


def iter_full_amounts(
    sample: RowSample, roles: Roles, amounts: FloatArray, *, discounts: FloatArray
) -> Iterator[FloatArray]:
    """Yield every series that could be each line's amount before its discount.

    A product's full price is taken from the lines on which `discounts` is 0 or missing.
    """
    quantities = sample.get_numbers(sample.find_column(roles.quantity))
    if roles.product:
        lines = pl.DataFrame(
            {
                "product": sample.get_labels(sample.find_column(roles.product)),
                "unit_price": np.abs(divide_safely(amounts, quantities)),
                "discount": discounts,
            },
            nan_to_null=True,
        )
        full_prices = pl.col("unit_price").filter(pl.col("discount").fill_null(0) == 0)
        yield quantities * lines.select(full_prices.median().over("product")).to_series().to_numpy()
    for column in sample.list_columns(NUMERIC_TYPES):
        if column.name not in (roles.total or roles.price, roles.quantity, roles.discount):
            yield sample.get_numbers(column) * quantities
            yield sample.get_numbers(column)


def _find_stated_unit(
    sample: RowSample, discount: TypedColumn, amounts: FloatArray
) -> DiscountUnit | None:
    """Return the unit that the cells or the name state, or that the values' size forces."""
    discounts = np.abs(sample.get_numbers(discount))
    if sample.compute_match_ratio(discount, "%") > 0:
        # A cell such as `10%` is parsed as 0.1.
        return "fraction"
    if "%" in discount.name or has_meaning(discount.name, "percent", "rate"):
        is_fraction = (discounts > 0).any() and not (discounts > 1).any()
        return "fraction" if is_fraction else "percent"
    is_negative = (sample.get_numbers(discount) < 0).any()
    if is_negative or has_meaning(discount.name, "amount", "total", "value"):
        return "amount"
    exceeds_amount = (discounts > np.abs(amounts) + 1).any()
    return "percent" if exceeds_amount and not (discounts > 100).any() else None


def _infer_unit_from_steps(discounts: FloatArray) -> DiscountUnit:
    """Take values that are all steps of 5% for rates, and any others for amounts."""
    values = discounts[discounts > 0]
    scales: dict[DiscountUnit, int] = {"fraction": 1, "percent": 100}
    for unit, scale in scales.items():
        steps = (values / scale * _RATE_STEPS).round(6)
        if len(values) and (steps % 1 == 0).all() and (values < scale).all():
            return unit
    return "amount"


def _has_gross_sales_name(name: str) -> bool:
    """`Gross sales` is before discounts, whereas a plain `Gross` only includes the tax."""
    return has_meaning(name, "gross") and has_meaning(name, "sale", "discount")
