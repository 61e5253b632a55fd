"""Finds the quantity in a file in which no quantity × price equals a total."""

from collections.abc import Sequence

import numpy as np

from kiosko_dq.profiling.column_names import NameMatch, has_meaning, match_role
from kiosko_dq.profiling.roles.equations import MIN_MATCH_RATIO, is_near, list_factor_columns
from kiosko_dq.profiling.roles.orders import find_first_lines, is_order_amount
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    FloatArray,
    compute_fill_ratio,
    compute_ratio,
    divide_safely,
    is_whole,
    pair_rows,
)
from kiosko_dq.profiling.typed_column import TypedColumn

_MIN_PAIR_COUNT = 4
# A unit price may vary this much between stores and days, as fuel does. Quantities vary more.
_MAX_UNIT_PRICE_CHANGE = 0.08
_MIN_QUANTITY_CHANGE = 0.2
# A count of items is nearly always in this range, and it is 1 on at least this ratio of the lines.
_USUAL_ITEM_COUNTS = range(1, 13)
_MIN_USUAL_COUNT_RATIO = 0.9
_MIN_SINGLE_ITEM_RATIO = 0.2
_MIN_REGULAR_STEP_RATIO = 0.95


def find_quantity_column(
    sample: RowSample,
    amount_columns: Sequence[TypedColumn],
    *,
    product: TypedColumn | None,
    order: TypedColumn | None,
) -> TypedColumn | None:
    """Prefer a column to which an amount is proportional, then a named one, then a small count."""
    ranks = {}
    for column in list_factor_columns(sample):
        name_match = match_role(column.name, "quantity")
        amounts = [amount for amount in amount_columns if amount is not column]
        is_factor = any(_is_factor_of(sample, column, amount, product) for amount in amounts)
        may_be_count = name_match > NameMatch.NEUTRAL or (
            name_match == NameMatch.NEUTRAL
            and (sample.has_unknown_language or has_meaning(column.name, "sale"))
        )
        is_count = bool(amounts) and may_be_count and is_item_count(sample, column, order)
        if is_factor or is_count or name_match >= NameMatch.LIKELY:
            ranks[column.name] = (
                compute_fill_ratio(sample.get_labels(column)) > 0.5,
                not is_order_amount(sample, column, order),
                is_factor,
                name_match,
                is_count,
            )
    return sample.find_column(max(ranks, key=ranks.__getitem__, default=None))


def _is_factor_of(
    sample: RowSample, quantity: TypedColumn, amount: TypedColumn, product: TypedColumn | None
) -> bool:
    """Return whether `amount` over `quantity` is steady within a product while both vary."""
    quantities = sample.get_numbers(quantity)
    amounts = sample.get_numbers(amount)
    # Proportion is symmetric and also links two amounts, so more must mark the quantity.
    name_match = match_role(quantity.name, "quantity")
    has_better_name = name_match > max(NameMatch.NEUTRAL, match_role(amount.name, "quantity"))
    is_only_whole = is_whole(quantities) and not is_whole(amounts)
    if not (has_better_name or is_only_whole) or has_meaning(amount.name, "cost", "list"):
        return False
    amount_match = max(match_role(amount.name, "price"), match_role(amount.name, "total"))
    if amount_match < (NameMatch.NEUTRAL if is_only_whole else NameMatch.POSSIBLE):
        return False

    is_price_name = match_role(amount.name, "price") >= NameMatch.LIKELY
    # Money is whole too in a currency without cents, but it is larger than a count of items.
    is_small = compute_ratio(np.abs(quantities) <= max(_USUAL_ITEM_COUNTS)) > 0.5
    is_count = is_only_whole and (is_small or has_better_name)
    if is_near(quantities, amounts) and not (is_count or is_price_name):
        # These are two amounts that differ by a tax or a fee.
        return False

    unit_prices = divide_safely(np.where(amounts == 0, np.nan, amounts), quantities)
    first, second = pair_rows(unit_prices, sample.get_labels(product))
    differs = _measure_change(quantities[first], quantities[second]) > _MIN_QUANTITY_CHANGE
    if differs.sum() < _MIN_PAIR_COUNT:
        return False
    is_steady = _measure_change(unit_prices[first], unit_prices[second]) <= _MAX_UNIT_PRICE_CHANGE
    return compute_ratio(is_steady[differs]) >= MIN_MATCH_RATIO


def _measure_change(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return by what ratio the larger magnitude exceeds the smaller. Neither may be 0."""
    magnitudes = np.abs([first, second])
    return np.asarray(magnitudes.max(axis=0) / magnitudes.min(axis=0) - 1)


def is_item_count(sample: RowSample, column: TypedColumn, order: TypedColumn | None) -> bool:
    """Return whether the values are small, often 1, and neither line numbers nor an order's."""
    values = sample.get_numbers(column)
    later_lines = np.flatnonzero(~find_first_lines(sample, order))
    steps = values[later_lines] - values[later_lines - 1]
    if max(compute_ratio(steps == 1), compute_ratio(steps == 0)) > _MIN_REGULAR_STEP_RATIO:
        return False
    is_small = compute_ratio(np.isin(values, _USUAL_ITEM_COUNTS)) > _MIN_USUAL_COUNT_RATIO
    return is_small and _MIN_SINGLE_ITEM_RATIO <= compute_ratio(values == 1) < 1
