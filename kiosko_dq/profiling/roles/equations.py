"""Searches the numeric columns for the arithmetic of a sale, whatever their names say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from kiosko_dq.contract.model import NUMERIC_TYPES, DiscountUnit
from kiosko_dq.profiling.column_names import (
    UNKNOWN,
    NameMatch,
    get_meanings,
    has_meaning,
    match_role,
)
from kiosko_dq.profiling.roles.orders import is_order_amount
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

MIN_MATCH_RATIO = 0.7
"""An equation holds if this ratio of the rows satisfies it. The others may be errors."""
MAX_DISCOUNTED_RATIO = 0.6
"""A discount applies to at most this ratio of the lines, and a fee or a price to more."""
DISCOUNT_UNITS: tuple[DiscountUnit, ...] = ("amount", "percent", "fraction")

_MIN_MATCHING_ROWS = 3
# A discount or a tax takes a line's total at most this far from quantity × price.
_NEAR_TOTAL_RATIOS = (0.45, 1.3)
# A sale price can be far below its list price. A tax or a fee is a smaller part than this.
_RELATED_AMOUNT_RATIOS = (0.3, 1.3)
# Fewer distinct values, or a lower correlation, could be a coincidence.
_MIN_RELATED_VALUES = 8
_MIN_CORRELATION = 0.9
# These three bound the cost of the search in a file with dozens of numeric columns.
_MAX_TESTED_ROWS = 200
_MAX_SEARCHED_COLUMNS = 16
_MAX_DISCOUNT_COLUMNS = 3
_MAX_FEE_TERMS = 3
_MIN_NONZERO_RATIO = 0.3
_MIN_NONZERO_RATIO_IF_NAMED = 0.1
# A column with one of these meanings may satisfy an equation, but no customer paid it for a line.
_NON_REVENUE_MEANINGS = (
    *("extra", "measure", "stock", "percent", "period", "address"),
    *("id", "row", "till", "return", "void", "count"),
)


@dataclass(frozen=True)
class Equation:
    """Column names for which quantity × price, less any discount, equals the total."""

    quantity: str
    price: str
    total: str
    discount: str | None = None


def list_amount_columns(sample: RowSample, order: TypedColumn | None) -> list[TypedColumn]:
    """Return the columns that could be a line's price or total, the best-named first."""

    def match_name(column: TypedColumn) -> NameMatch:
        return max(match_role(column.name, "price"), match_role(column.name, "total"))

    def can_be_amount(column: TypedColumn) -> bool:
        if has_meaning(column.name, *_NON_REVENUE_MEANINGS):
            return False
        if match_role(column.name, "quantity") >= NameMatch.LIKELY:
            return False
        if column.ambiguity:
            return True
        is_named = match_name(column) == NameMatch.CERTAIN
        min_ratio = _MIN_NONZERO_RATIO_IF_NAMED if is_named else _MIN_NONZERO_RATIO
        is_used = compute_nonzero_ratio(sample.get_numbers(column)) > min_ratio
        return is_used and not is_order_amount(sample, column, order)

    columns = filter(can_be_amount, sample.list_columns(NUMERIC_TYPES))
    return sorted(columns, key=match_name, reverse=True)[:_MAX_SEARCHED_COLUMNS]


def list_factor_columns(sample: RowSample) -> list[TypedColumn]:
    """Return the columns that could be a quantity, if arithmetic confirms it."""

    def can_be_factor(column: TypedColumn) -> bool:
        if match_role(column.name, "quantity") >= NameMatch.LIKELY:
            return True
        is_rate = has_meaning(column.name, "extra", "percent", "rate", "discount", "price", "cost")
        return not is_rate and count_distinct(sample.get_numbers(column)) > 1

    columns = list(filter(can_be_factor, sample.list_columns(NUMERIC_TYPES)))
    columns.sort(key=lambda column: match_role(column.name, "quantity"), reverse=True)
    return columns[:_MAX_SEARCHED_COLUMNS]


def subtract_discount(amounts: FloatArray, discounts: FloatArray, unit: DiscountUnit) -> FloatArray:
    """Return the magnitudes of `amounts`, less `discounts` written in `unit`."""
    discounts = np.abs(np.nan_to_num(discounts))
    if unit == "amount":
        return np.asarray(np.abs(amounts) - discounts)
    fractions = discounts / 100 if unit == "percent" else discounts
    return np.asarray(np.abs(amounts) * (1 - fractions))


def is_near(expected: FloatArray, actual: FloatArray) -> bool:
    """Return whether most of `actual` differs from `expected` by no more than a discount or tax."""
    ratios = np.abs(divide_safely(actual, expected))
    ratios = ratios[~np.isnan(ratios)]
    low, high = _NEAR_TOTAL_RATIOS
    return compute_ratio((ratios > low) & (ratios < high)) >= MIN_MATCH_RATIO


def is_related_amount(values: FloatArray, amounts: FloatArray) -> bool:
    """Return whether `values` differ from `amounts`, but are of their size and rise with them."""
    rows = (values > 0) & (amounts > 0)
    values = values[rows]
    amounts = amounts[rows]
    distinct_count = min(count_distinct(values), count_distinct(amounts))
    if distinct_count < _MIN_RELATED_VALUES or is_close(values, amounts).all():
        return False
    low, high = _RELATED_AMOUNT_RATIOS
    has_similar_size = low < np.median(values / amounts) < high
    return bool(has_similar_size and np.corrcoef(values, amounts)[0, 1] >= _MIN_CORRELATION)


def is_net_of_discounts(sample: RowSample, gross: TypedColumn, net: TypedColumn) -> bool:
    """Return whether `net` is `gross` less several discounts, which one role cannot subtract."""
    discounts = [
        np.abs(np.nan_to_num(sample.get_numbers(column)))
        for column in _list_discount_terms(sample)
        if column is not gross
        and column is not net
        and not has_meaning(column.name, "net", "gross")
    ]
    if len(discounts) < 2:
        return False
    discount_sums = np.sum(discounts, axis=0)
    differences = np.abs(sample.get_numbers(gross)) - np.abs(sample.get_numbers(net))
    is_explained = (differences > 0) & is_close(differences, discount_sums)
    return compute_ratio(is_explained[discount_sums > 0]) >= MIN_MATCH_RATIO


def find_equations(sample: RowSample, amount_columns: Sequence[TypedColumn]) -> list[Equation]:
    """Return every quantity × price = total that holds, with a discount only where it is needed."""
    if len(amount_columns) < 2:
        return []
    equations: dict[tuple[str, ...], Equation] = {}
    for quantity in list_factor_columns(sample):
        for equation in _iter_equations(sample, quantity, amount_columns):
            terms = (equation.quantity, equation.price, equation.total)
            if len({*terms, equation.discount}) == len(terms) + 1:
                equations.setdefault(terms, equation)
    return list(equations.values())


def _iter_equations(
    sample: RowSample, quantity: TypedColumn, amount_columns: Sequence[TypedColumn]
) -> Iterator[Equation]:
    quantities = sample.get_numbers(quantity)
    # A line of one unit would satisfy the equation for any two equal columns.
    rows = np.flatnonzero((np.abs(quantities) > 0) & (np.abs(quantities) != 1))
    rows = rows[:: len(rows) // _MAX_TESTED_ROWS + 1]
    amounts = np.array([sample.get_numbers(column)[rows] for column in amount_columns])
    products = amounts * quantities[rows]

    variants: list[tuple[str | None, FloatArray]] = [(None, products)]
    for discount in _list_discount_terms(sample):
        discounts = sample.get_numbers(discount)[rows]
        variants += [
            (discount.name, subtract_discount(products, discounts, unit)) for unit in DISCOUNT_UNITS
        ]
    # The axes are the price column, the total column and the row.
    is_tested = (np.abs(products) > 0)[:, None] & (np.abs(amounts) > 0)[None]
    min_match_counts = np.maximum(_MIN_MATCHING_ROWS, MIN_MATCH_RATIO * is_tested.sum(axis=2))
    for discount_name, expected in variants:
        match_counts = (is_close(expected[:, None], amounts[None]) & is_tested).sum(axis=2)
        for price_index, total_index in np.argwhere(match_counts >= min_match_counts).tolist():
            price = amount_columns[price_index]
            total = amount_columns[total_index]
            yield Equation(quantity.name, price.name, total.name, discount_name)


def _list_discount_terms(sample: RowSample) -> list[TypedColumn]:
    """Return the columns that are named as a discount, or have an unknown name and are sparse."""
    columns = [
        column
        for column in sample.list_candidates("discount", types=NUMERIC_TYPES)
        if has_meaning(column.name, "discount")
        or (
            get_meanings(column.name) <= {UNKNOWN, "promotion"}
            and compute_nonzero_ratio(sample.get_numbers(column)) <= MAX_DISCOUNTED_RATIO
        )
    ]
    used = [column for column in columns if compute_nonzero_ratio(sample.get_numbers(column))]
    return used[:_MAX_DISCOUNT_COLUMNS]


def find_fee_columns(
    sample: RowSample, gross: FloatArray, net: FloatArray
) -> tuple[TypedColumn, ...]:
    """Return up to three columns of fees or taxes that add up to `gross` less `net`, if any do."""
    rows = np.flatnonzero((gross > 0) & ~np.isnan(net))
    rows = rows[:: len(rows) // _MAX_TESTED_ROWS + 1]
    differences = gross[rows] - net[rows]
    if len(rows) < _MIN_MATCHING_ROWS or compute_ratio(differences > 0) < MAX_DISCOUNTED_RATIO:
        return ()
    fees = {
        column.name: np.abs(np.nan_to_num(sample.get_numbers(column)[rows]))
        for column in sample.list_columns(NUMERIC_TYPES)
        if not has_meaning(column.name, "discount", "promotion", "quantity")
    }
    # A term is smaller than the amount that is left, which keeps `net` itself out of the sum.
    names = [name for name, values in fees.items() if 0 < values.sum() < net[rows].sum()]
    for term_count in range(1, _MAX_FEE_TERMS + 1):
        for terms in combinations(names[:_MAX_SEARCHED_COLUMNS], term_count):
            fee_sums = np.sum([fees[name] for name in terms], axis=0)
            if compute_ratio(is_close(fee_sums, differences)) >= MIN_MATCH_RATIO:
                return tuple(sample.dataset.columns[name] for name in terms)
    return ()
