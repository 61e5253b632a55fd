"""Finds the column that identifies the store."""

import polars as pl

from kiosko_dq.profiling.column_names import NameMatch, get_meanings, has_meaning, match_role
from kiosko_dq.profiling.roles.orders import LABEL_TYPES, ROUNDED_ID_PATTERN, find_first_lines
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    compute_constancy,
    compute_fill_ratio,
    count_distinct,
)
from kiosko_dq.profiling.typed_column import TypedColumn

# A `location` may be a table or a sales channel, so a weaker name needs better values.
_MIN_FILL_RATIO_BY_MATCH = {NameMatch.LIKELY: 0.95, NameMatch.CERTAIN: 0.5}
_INSPECTED_VALUE_COUNT = 10
_DECIMAL_AMOUNT_PATTERN = r"^-?\D{0,3}[0-9][0-9.,]*[.,][0-9]{2,3}$"
_MIN_NAME_CONSTANCY = 0.95


def find_store_column(sample: RowSample, order: TypedColumn | None) -> TypedColumn | None:
    """Return the best-named column that nearly every order fills. It may hold only one value."""
    first_lines = find_first_lines(sample, order)
    candidates = []
    for column in sample.list_candidates("store", types=LABEL_TYPES):
        name_match = match_role(column.name, "store")
        if name_match not in _MIN_FILL_RATIO_BY_MATCH:
            continue
        fill_ratio = compute_fill_ratio(sample.get_labels(column)[first_lines])
        if fill_ratio < _MIN_FILL_RATIO_BY_MATCH[name_match] or _contains_money(sample, column):
            continue
        if name_match == NameMatch.LIKELY and _contains_sales_channels(sample, column):
            continue
        if not sample.compute_match_ratio(column, ROUNDED_ID_PATTERN):
            candidates.append(column)
    return max(
        candidates,
        key=lambda column: (match_role(column.name, "store"), has_meaning(column.name, "id")),
        default=None,
    )


def find_store_name_column(sample: RowSample, store: TypedColumn | None) -> TypedColumn | None:
    """Return a column of words that has one value for each value of a store's id column."""
    if store is None or not has_meaning(store.name, "id"):
        return None
    stores = sample.get_labels(store)
    for column in sample.list_candidates("store", types=("text",)):
        if match_role(column.name, "store") < NameMatch.LIKELY or has_meaning(column.name, "id"):
            continue
        names = sample.get_labels(column)
        is_constant = (compute_constancy(names, stores) or 0) >= _MIN_NAME_CONSTANCY
        if is_constant and count_distinct(names) == count_distinct(stores):
            return column
    return None


def _contains_sales_channels(sample: RowSample, column: TypedColumn) -> bool:
    values = sample.get_text(column).drop_nulls().unique(maintain_order=True)
    values = values.head(_INSPECTED_VALUE_COUNT)
    channels = [value for value in values if get_meanings(value) == {"channel"}]
    return len(channels) * 2 > len(values)


def _contains_money(sample: RowSample, column: TypedColumn) -> bool:
    """Return whether the values are amounts: with decimals, or 0 beside only round numbers."""
    if has_meaning(column.name, "id"):
        return False
    if sample.compute_match_ratio(column, _DECIMAL_AMOUNT_PATTERN) > 0:
        return True
    numbers = sample.get_text(column).drop_nulls().cast(pl.Int64, strict=False)
    if numbers.is_empty() or numbers.has_nulls():
        return False
    # Stores are numbered 0, 1, 2 or 100, 200, 300, but hardly 0, 500, 2000.
    is_often_zero = (numbers == 0).sum() * 2 > len(numbers)
    has_wide_gaps = (numbers == 0).any() and (numbers > numbers.n_unique()).any()
    return is_often_zero or has_wide_gaps or (numbers % 500 == 0).all()
