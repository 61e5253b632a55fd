"""Finds the product's column, which repeats its values and keeps a steady price for each."""

from collections.abc import Collection, Sequence

import numpy as np

from kiosko_dq.profiling.column_names import NameMatch, has_meaning, is_id_name, match_role
from kiosko_dq.profiling.roles.equations import is_related_amount
from kiosko_dq.profiling.roles.orders import CODE_PATTERN, LABEL_TYPES, is_usable_identifier
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    FloatArray,
    compute_constancy,
    compute_fill_ratio,
    compute_ratio,
    count_distinct,
    is_close,
    pair_rows,
)
from kiosko_dq.profiling.typed_column import TypedColumn

MIN_STEADINESS = 0.6
"""At this steadiness or more, the values show that a number is the product's unit price."""
# Below this steadiness, the values refute a likely name.
_MIN_UNREFUTED_STEADINESS = 0.15
_MIN_PAIR_COUNT = 4
# Where unrelated rows share a price more often than this, steadiness cannot be measured.
_MAX_RANDOM_MATCH_RATIO = 0.9
_MAX_DISTINCT_RATIO_BY_MATCH = {NameMatch.NEUTRAL: 0.5, NameMatch.POSSIBLE: 0.8}
# A column with more distinct values than this identifies the line, and not the product.
_MAX_REPEATING_DISTINCT_RATIO = 0.9
_MIN_NAME_CONSTANCY = 0.8
_MAX_PRODUCTS_PER_NAME = 3


def compute_steadiness(products: FloatArray, prices: FloatArray) -> float | None:
    """Return 1 where a product always keeps its price, and 0 where it does so only at random.

    The result is None where too few products repeat, or where nearly all prices are equal.
    """
    prices = np.where(prices == 0, np.nan, prices)
    first, second = pair_rows(prices, products)
    if len(first) < _MIN_PAIR_COUNT:
        return None
    shuffled = np.random.default_rng(0).permutation(second)
    match_ratio = compute_ratio(is_close(prices[first], prices[second]))
    random_ratio = compute_ratio(is_close(prices[first], prices[shuffled]))
    if random_ratio > _MAX_RANDOM_MATCH_RATIO:
        return None
    return (match_ratio - random_ratio) / (1 - random_ratio)


def find_product_column(
    sample: RowSample, excluded_names: Collection[str], unit_prices: Sequence[FloatArray]
) -> TypedColumn | None:
    """Return the product's column. `unit_prices` holds every series that could be a unit price."""
    scores = {}
    for column in sample.list_candidates("product", types=LABEL_TYPES):
        if column.name in excluded_names or not is_usable_identifier(sample, column):
            continue
        if _is_amount(sample, column, unit_prices):
            continue
        products = sample.get_labels(column)
        measured = (compute_steadiness(products, prices) for prices in unit_prices)
        steadiness = max((value for value in measured if value is not None), default=None)
        if count_distinct(products) == 1:
            is_product = _is_single_product(sample, column, unit_prices)
        else:
            is_product = _can_be_product(sample, column, steadiness)
        if is_product:
            scores[column.name] = _score_product(sample, column, steadiness or 0)
    return sample.find_column(max(scores, key=scores.__getitem__, default=None))


def _is_amount(sample: RowSample, column: TypedColumn, unit_prices: Sequence[FloatArray]) -> bool:
    """Return whether a column of integers follows a price, as money does and a code does not."""
    if column.type != "integer" or is_id_name(column.name):
        return False
    return any(is_related_amount(sample.get_numbers(column), prices) for prices in unit_prices)


def _is_single_product(
    sample: RowSample, column: TypedColumn, unit_prices: Sequence[FloatArray]
) -> bool:
    """Return whether a column with one value names a product: one price must go with it."""
    if match_role(column.name, "product") < NameMatch.CERTAIN:
        return False
    return len(sample) < _MIN_PAIR_COUNT or any(
        compute_ratio(is_close(prices[1:], prices[:-1])) >= MIN_STEADINESS for prices in unit_prices
    )


def _can_be_product(sample: RowSample, column: TypedColumn, steadiness: float | None) -> bool:
    name_match = match_role(column.name, "product")
    if name_match == NameMatch.CERTAIN:
        return True
    if name_match == NameMatch.LIKELY:
        if steadiness is None:
            return not _contains_codes(sample, column)
        return steadiness >= _MIN_UNREFUTED_STEADINESS
    max_distinct_count = _MAX_DISTINCT_RATIO_BY_MATCH[name_match] * len(sample)
    repeats = count_distinct(sample.get_labels(column)) <= max_distinct_count
    return repeats and column.type == "text" and (steadiness or 0) >= MIN_STEADINESS


def _score_product(sample: RowSample, column: TypedColumn, steadiness: float) -> float:
    """Weigh the evidence: being filled counts most, then a steady price, and then the name."""
    products = sample.get_labels(column)
    fill_ratio = compute_fill_ratio(products)
    name_match = match_role(column.name, "product")
    score = 2 * fill_ratio + steadiness + name_match / 4
    if name_match >= NameMatch.LIKELY:
        score += 0.5
    if 1 < count_distinct(products) < _MAX_REPEATING_DISTINCT_RATIO * fill_ratio * len(sample):
        score += 0.5
    if _contains_codes(sample, column):
        # This breaks a tie, because a code outlasts a name.
        score += 0.125
    return score


def _contains_codes(sample: RowSample, column: TypedColumn) -> bool:
    return has_meaning(column.name, "id") or sample.compute_match_ratio(column, CODE_PATTERN) > 0.5


def find_product_name_column(sample: RowSample, product: TypedColumn | None) -> TypedColumn | None:
    """Return a column of words that follows the product's code and tells most products apart."""
    if product is None or not _contains_codes(sample, product):
        return None
    products = sample.get_labels(product)
    for column in sample.list_candidates("name", types=("text",)):
        names = sample.get_labels(column)
        name_match = match_role(column.name, "name")
        constancy = compute_constancy(names, products)
        if constancy is None:
            follows_product = name_match >= NameMatch.LIKELY
        else:
            is_named = name_match > NameMatch.NEUTRAL or has_meaning(column.name, "name")
            is_allowed = is_named or sample.has_unknown_language
            follows_product = is_allowed and constancy >= _MIN_NAME_CONSTANCY
        is_selective = count_distinct(names) * _MAX_PRODUCTS_PER_NAME > count_distinct(products)
        is_filled = compute_fill_ratio(names) > 0.5
        if follows_product and is_selective and is_filled and not _contains_codes(sample, column):
            return column
    return None
