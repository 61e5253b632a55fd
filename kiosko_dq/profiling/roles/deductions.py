"""Finds the discounts and the refunds that a draft's revenue may leave in."""

from collections.abc import Iterator

import numpy as np

from kiosko_dq.contract.model import NUMERIC_TYPES, Roles
from kiosko_dq.profiling.column_names import UNKNOWN, NameMatch, get_meanings, match_role
from kiosko_dq.profiling.roles.discounts import is_order_discount, iter_full_amounts
from kiosko_dq.profiling.roles.doubts import RoleDoubt
from kiosko_dq.profiling.roles.equations import MAX_DISCOUNTED_RATIO, MIN_MATCH_RATIO
from kiosko_dq.profiling.roles.orders import (
    find_first_lines,
    is_on_first_line_only,
    is_order_amount,
)
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    BoolArray,
    FloatArray,
    compute_ratio,
    is_close,
)
from kiosko_dq.profiling.typed_column import TypedColumn

# Any other word, as in `Refund ID` or `Return rate`, means that the column holds no refunds.
_REFUND_NAME_MEANINGS = {
    *("return", "void", "amount", "total", "value", "quantity"),
    *("order", "line", "product", "sale", UNKNOWN),
}
_UNNAMED_DISCOUNT_MEANINGS = {UNKNOWN, "promotion", "product", "items", "amount", "gross", "net"}


def iter_deduction_doubts(
    sample: RowSample, roles: Roles, is_counted: BoolArray
) -> Iterator[RoleDoubt]:
    """Yield a doubt for each deduction that no role subtracts and no amount is shown to include.

    `is_counted` marks the rows of `sample` that add to the revenue.
    """
    if roles.price_column is None:
        return
    sales = sample.filter_rows(is_counted)
    order = sample.find_column(roles.order)
    for column in sample.list_columns(NUMERIC_TYPES):
        if column.name in dict(roles).values() or column.ambiguity:
            continue
        if not _get_magnitudes(sales, column).any():
            continue
        if match_role(column.name, "discount") >= NameMatch.LIKELY:
            is_for_order = is_order_discount(sample, column, order)
            if is_for_order and not _is_order_discount_included(sales, roles, column):
                # A discount that each line repeats would be subtracted once for each line.
                is_subtractable = is_on_first_line_only(sample, column, order)
                yield RoleDoubt(
                    "discount",
                    f"{column.name} is a discount on the whole order, and is not subtracted.",
                    ({"discount": column.name},) if is_subtractable else (),
                )
        elif is_refund_name(column.name):
            if not _is_line_deduction_included(sales, roles, column):
                yield RoleDoubt(
                    "total" if roles.total else "price",
                    f"{column.name} is not subtracted, so the sales that have one count in full.",
                )
        elif _is_unnamed_discount(sales, column) and not _is_line_deduction_included(
            sales, roles, column
        ):
            yield RoleDoubt(
                "discount",
                f"{column.name} is negative on some lines, like a discount, and is not subtracted.",
                ({"discount": column.name},),
            )


def _is_unnamed_discount(sales: RowSample, column: TypedColumn) -> bool:
    """Return whether `column` has an unknown name, and is negative on some lines and else 0."""
    if not {UNKNOWN} <= get_meanings(column.name) <= _UNNAMED_DISCOUNT_MEANINGS:
        return False
    values = sales.get_numbers(column)
    return not (values > 0).any() and compute_ratio(values < 0) <= MAX_DISCOUNTED_RATIO


def is_refund_name(name: str) -> bool:
    """Return whether `name` is that of a refunded amount or a returned quantity."""
    meanings = get_meanings(name)
    return bool(meanings & {"return", "void"}) and meanings <= _REFUND_NAME_MEANINGS


def _is_line_deduction_included(sales: RowSample, roles: Roles, column: TypedColumn) -> bool:
    """Return whether a line's amount is another amount less `column`, and less any discount."""
    amounts = _compute_line_amounts(sales, roles)
    magnitudes = _get_magnitudes(sales, column)
    deductions = [magnitudes]
    if discount := sales.find_column(roles.discount):
        deductions.append(magnitudes + _get_magnitudes(sales, discount))
    return any(
        _is_difference(full_amounts, amounts, deduction, rows=magnitudes > 0)
        for full_amounts in iter_full_amounts(sales, roles, amounts, discounts=deductions[-1])
        for deduction in deductions
    )


def _is_order_discount_included(sales: RowSample, roles: Roles, discount: TypedColumn) -> bool:
    """Return whether an order's lines add up to their full amount less `discount`."""
    order = sales.find_column(roles.order)
    is_first_line = find_first_lines(sales, order)
    order_indexes = np.cumsum(is_first_line)

    def sum_by_order(values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(order_indexes, np.nan_to_num(values))[order_indexes], float)

    discounts = _get_magnitudes(sales, discount)
    rows = is_first_line & (discounts > 0)
    if line_discount := sales.find_column(roles.discount):
        is_allocated = is_close(sum_by_order(_get_magnitudes(sales, line_discount)), discounts)
        if compute_ratio(is_allocated[rows]) >= MIN_MATCH_RATIO:
            return True

    amounts = _compute_line_amounts(sales, roles)
    full_line_amounts = iter_full_amounts(sales, roles, amounts, discounts=sum_by_order(discounts))
    full_amounts = list(map(sum_by_order, full_line_amounts))
    full_amounts += [
        sales.get_numbers(column)
        for column in sales.list_columns(NUMERIC_TYPES)
        if is_order_amount(sales, column, order)
    ]
    order_amounts = sum_by_order(amounts)
    return any(_is_difference(full, order_amounts, discounts, rows=rows) for full in full_amounts)


def _is_difference(
    full_amounts: FloatArray, amounts: FloatArray, deductions: FloatArray, *, rows: BoolArray
) -> bool:
    """Return whether `full_amounts` exceed `amounts` by `deductions` on most of `rows`."""
    differences = full_amounts - amounts
    is_equal = (differences > 0) & is_close(differences, deductions)
    return compute_ratio(is_equal[rows]) >= MIN_MATCH_RATIO


def _compute_line_amounts(sample: RowSample, roles: Roles) -> FloatArray:
    if roles.total:
        return sample.get_numbers(sample.find_column(roles.total))
    prices = sample.get_numbers(sample.find_column(roles.price))
    return prices * sample.get_numbers(sample.find_column(roles.quantity))


def _get_magnitudes(sample: RowSample, column: TypedColumn) -> FloatArray:
    return np.asarray(np.abs(np.nan_to_num(sample.get_numbers(column))))
