"""Drafts the rules that compare the columns of a row, and the action for identical rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from kiosko_dq.contract.model import TEMPORAL_TYPES, Roles, RowRule
from kiosko_dq.profiling.column_names import has_meaning
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.duplicate_rows import DuplicateRows

_MIN_PASS_RATIO = 0.99
_MIN_ASSESSED_ROWS = 5
_SAMPLE_SIZE = 200_000
_CENT = 0.01
# A till that rounds to whole yen, or to 5 cents, writes no finer total.
_COARSE_ROUNDING_STEPS = (1, 0.05)
_MIN_ORDERS_WITH_REPEATS = 3
_MIN_REPEATING_ORDER_RATIO = 0.01


def iter_row_rules(dataset: Dataset, roles: Roles, typed_names: Sequence[str]) -> Iterator[RowRule]:
    """Yield the rules that hold. `typed_names` lists the columns that are not left as text."""
    rows = slice(None, None, len(dataset) // _SAMPLE_SIZE + 1)
    if total_rule := _draft_total_rule(dataset, roles, rows):
        yield total_rule
    if roles.time is None:
        return
    for name in typed_names:
        column = dataset.columns[name]
        if column.type in TEMPORAL_TYPES and has_meaning(name, "later") and name != roles.time:
            later_times = column.get_typed_rows(rows)
            sale_times = dataset.columns[roles.time].get_typed_rows(rows)
            if later_times.dtype != sale_times.dtype:
                later_times = later_times.cast(pl.Date)
                sale_times = sale_times.cast(pl.Date)
            if _is_nearly_always(later_times >= sale_times):
                yield RowRule(column=name, not_before=roles.time)


def _draft_total_rule(dataset: Dataset, roles: Roles, rows: slice) -> RowRule | None:
    """Return the rule that the total is quantity × price, unless a discount could break it."""
    if not (roles.quantity and roles.price and roles.total):
        return None
    # Only a discount that was seen can show that the total is before discounts.
    if roles.discount and not (dataset.columns[roles.discount].get_typed_rows(rows) != 0).any():
        return None
    quantities, prices, totals = (
        dataset.columns[name].get_typed_rows(rows).cast(pl.Float64)
        for name in (roles.quantity, roles.price, roles.total)
    )
    tolerance = _estimate_rounding_error(quantities, prices, totals)
    differences = (totals - quantities * prices).round(9)
    if not _is_nearly_always(differences.abs() <= tolerance) or (differences < -tolerance).any():
        return None
    factors = (roles.quantity, roles.price)
    return RowRule(column=roles.total, equals_product_of=factors, within=tolerance)


def _estimate_rounding_error(quantities: pl.Series, prices: pl.Series, totals: pl.Series) -> float:
    """Return how far rounding could take a total from quantity × price, on lines twice as large."""
    differences = (totals - quantities * prices).abs()
    total_step = next(
        (step for step in _COARSE_ROUNDING_STEPS if _is_multiple(totals, step)), _CENT
    )
    if _is_multiple(quantities, 1):
        if not differences.is_between(1e-6, quantities.abs() * total_step).any():
            return _CENT
        quantity_step = 0.0
    else:
        quantity_step = 0.01 if _is_multiple(quantities, 0.01) else 0.001
    errors = (quantities.abs() * _CENT + prices.abs() * quantity_step).drop_nulls().to_numpy()
    return round(float(total_step + errors.max(initial=0)), 2)


def _is_multiple(values: pl.Series, step: float) -> bool:
    return bool(((values / step).round(6) % 1 == 0).all())


def _is_nearly_always(outcomes: pl.Series) -> bool:
    assessed_count = outcomes.count()
    has_enough_rows = assessed_count >= _MIN_ASSESSED_ROWS
    return has_enough_rows and outcomes.sum() >= _MIN_PASS_RATIO * assessed_count


def has_repeated_items(dataset: Dataset, roles: Roles, duplicates: DuplicateRows) -> bool:
    """Return whether identical rows are normal: a till rings up each item on a line of its own."""
    if roles.product and roles.order and not roles.quantity:
        return True
    order_name = roles.order or roles.time
    if order_name is None or duplicates.batch_row_count * 2 > len(duplicates.row_indexes):
        return False
    column = dataset.columns[order_name]
    order_ids, repeat_counts = np.unique(
        column.get_value_ids(duplicates.row_indexes), return_counts=True
    )
    # An order that consists only of repeated lines was sent twice.
    order_count = np.count_nonzero(column.frequencies[order_ids] > 2 * repeat_counts)
    min_count = max(_MIN_ORDERS_WITH_REPEATS, _MIN_REPEATING_ORDER_RATIO * column.distinct_count)
    return bool(order_count >= min_count)
