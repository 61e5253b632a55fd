"""Finds the roles that the files do not determine: another choice would change revenue or days."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kiosko_dq.contract.model import Roles
from kiosko_dq.profiling.column_names import UNKNOWN, NameMatch, has_meaning, match_role
from kiosko_dq.profiling.roles.amounts import (
    classify_amount,
    is_order_total_name,
    is_side_amount,
    list_sale_equations,
)
from kiosko_dq.profiling.roles.discounts import infer_discount_terms
from kiosko_dq.profiling.roles.equations import (
    MIN_MATCH_RATIO,
    find_fee_columns,
    is_near,
    is_net_of_discounts,
    is_related_amount,
    list_amount_columns,
    list_factor_columns,
    subtract_discount,
)
from kiosko_dq.profiling.roles.orders import find_first_lines
from kiosko_dq.profiling.roles.products import compute_steadiness
from kiosko_dq.profiling.roles.quantities import is_item_count
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    FloatArray,
    compute_fill_ratio,
    compute_ratio,
    divide_safely,
    is_close,
)
from kiosko_dq.profiling.roles.times import list_rival_time_columns
from kiosko_dq.profiling.typed_column import TypedColumn

RoleChanges = Mapping[str, str | None]

# Two mappings whose revenues differ by less than this ratio differ only by rounding.
_MIN_REVENUE_DIFFERENCE = 0.005
_MIN_TIME_FILL_RATIO = 0.8
_DATE_LIKE_PATTERN = r"\b(?:19|20|25)[0-9]{2}\b.*[0-9]|[0-9].*\b(?:19|20|25)[0-9]{2}\b"
_MAX_ALTERNATIVES = 3
# A unit cost hardly ever changes within a file, whereas any discount changes what was paid.
_MIN_COST_STEADINESS = 0.9
_ROLE_DESCRIPTIONS = {"total": "what was paid for a line", "price": "the price of one unit"}


class VoidValue(NamedTuple):
    """A value that marks its lines as voids, which count for no money."""

    column_name: str
    value: str


@dataclass(frozen=True)
class RoleDoubt:
    """Why a role needs a person's confirmation."""

    role: str
    reason: str
    """A sentence that names the columns concerned."""
    alternatives: tuple[RoleChanges, ...] = ()
    """The other plausible choices, each as the roles that it changes."""
    void_alternatives: tuple[tuple[VoidValue, ...], ...] = ()
    """The choices that keep the roles, each as the values that it adds to the voids."""


def find_role_doubts(sample: RowSample, roles: Roles) -> list[RoleDoubt]:
    """Return the doubts about `roles`. `sample` must hold only the lines that are sales."""
    return [
        *_iter_time_doubts(sample, roles),
        *_iter_amount_doubts(sample, roles),
        *_iter_quantity_doubts(sample, roles),
        *_iter_discount_doubts(sample, roles),
    ]


def _iter_time_doubts(sample: RowSample, roles: Roles) -> Iterator[RoleDoubt]:
    time = sample.find_column(roles.time)
    if time is None:
        yield from _iter_missing_time_doubts(sample)
        return
    first_lines = find_first_lines(sample, sample.find_column(roles.order))
    days = sample.get_days(time)[first_lines]
    if time.ambiguity is None and compute_fill_ratio(days) < _MIN_TIME_FILL_RATIO:
        yield RoleDoubt(
            "time",
            f"{time.name} holds a readable date for only {compute_fill_ratio(days):.0%} of the "
            "orders.",
        )
    elif rivals := list_rival_time_columns(sample, time)[:_MAX_ALTERNATIVES]:
        names = " or ".join(column.name for column in rivals)
        yield RoleDoubt(
            "time",
            f"The time of a sale could also be {names}, which gives other days than {time.name}.",
            tuple({"time": column.name} for column in rivals),
        )


def _iter_missing_time_doubts(sample: RowSample) -> Iterator[RoleDoubt]:
    """A file may have no time at all. It is in doubt only if a column looks like one."""
    for column in sample.dataset.columns.values():
        example = next(iter(sample.get_text(column).drop_nulls()), None)
        if example is None or column.type == "time":
            continue
        if column.wall_clock is not None:
            reason = f"{column.name} holds dates, but its name is not that of a sale's time."
            yield RoleDoubt("time", reason, ({"time": column.name},))
            return
        looks_like_dates = (
            column.type == "text"
            and not has_meaning(column.name, "id", "address", "order", "product", "description")
            and sample.compute_match_ratio(column, _DATE_LIKE_PATTERN) >= _MIN_TIME_FILL_RATIO
        )
        has_time_name = has_meaning(column.name, "time") and not has_meaning(
            column.name, "period", "price", "total", "amount", "quantity"
        )
        if looks_like_dates or has_time_name:
            yield RoleDoubt(
                "time",
                f"{column.name} cannot be read as dates (such as {example}), so no sale has a day.",
            )
            return


def _iter_amount_doubts(sample: RowSample, roles: Roles) -> Iterator[RoleDoubt]:
    assigned_names = dict(roles).values()
    amount_columns = list_amount_columns(sample, sample.find_column(roles.order))
    free_columns = [column for column in amount_columns if column.name not in assigned_names]
    amount = sample.find_column(roles.total or roles.price)
    if amount is None:
        yield from _iter_missing_amount_doubts(sample, roles)
        return
    role = "total" if roles.total else "price"
    equations = list_sale_equations(sample, amount_columns)
    proven_totals = {equation.total for equation in equations}
    is_proven = roles.total in proven_totals
    name_match = max(match_role(amount.name, "price"), match_role(amount.name, "total"))
    # Beside a column that only its values chose, an amount with any name is plausible.
    is_supported = is_proven or name_match >= NameMatch.LIKELY
    min_match = NameMatch.LIKELY if is_supported else NameMatch.NEUTRAL

    alternatives = []
    for column in free_columns:
        is_deduction = np.nansum(sample.get_numbers(column)) <= 0
        if is_deduction or is_side_amount(column.name):
            continue
        if roles.price and is_order_total_name(column.name, line_price_name=roles.price):
            continue
        if is_net_of_discounts(sample, gross=column, net=amount):
            continue
        if changes := _map_rival(sample, roles, column, min_match, proven_totals):
            alternatives.append(changes)
        elif not roles.total and _is_unnamed_total(sample, roles, column):
            alternatives.append({"total": column.name})
    if roles.total and roles.price and not is_proven:
        alternatives.append({"total": None})
    if not (roles.total and roles.price) and _is_role_undetermined(sample, roles, amount):
        other_role = "price" if role == "total" else "total"
        alternatives.append({role: None, other_role: amount.name})

    alternatives = [
        changes
        for changes in alternatives
        if _has_other_revenue(sample, roles, roles.model_copy(update=changes), is_proven=is_proven)
    ]
    if alternatives:
        yield RoleDoubt(
            role,
            f"{amount.name} was taken for {_ROLE_DESCRIPTIONS[role]}, but another choice is "
            "plausible and gives another revenue.",
            tuple(alternatives[:_MAX_ALTERNATIVES]),
        )


def _iter_missing_amount_doubts(sample: RowSample, roles: Roles) -> Iterator[RoleDoubt]:
    """A table with no product, no quantity and no possible amount is not one of sales."""
    assigned_names = dict(roles).values()
    columns = [
        column
        for column in list_amount_columns(sample, order=None)
        if column.name not in assigned_names
        and (column.type == "number" or match_role(column.name, "total") > NameMatch.NEUTRAL)
    ]
    if columns or roles.product or roles.quantity:
        yield RoleDoubt(
            "total",
            "No column was recognized as a unit price or a line's total, so there is no revenue.",
            tuple({"total": column.name} for column in columns[:_MAX_ALTERNATIVES]),
        )


def _map_rival(
    sample: RowSample,
    roles: Roles,
    column: TypedColumn,
    min_match: NameMatch,
    proven_totals: set[str],
) -> RoleChanges | None:
    """Return the roles under which `column` would give the revenue, if that is plausible."""
    if column.name in proven_totals:
        return {"total": column.name}
    price_match = match_role(column.name, "price")
    total_match = match_role(column.name, "total")
    name_match = max(price_match, total_match)
    if has_meaning(column.name, "price", "total", "amount"):
        # `Customer price` is an amount, although no role's name has a word for a person.
        name_match = max(name_match, NameMatch.NEUTRAL)
        follows_total = roles.total is not None and is_related_amount(
            sample.get_numbers(column), sample.get_numbers(sample.find_column(roles.total))
        )
        if follows_total and has_meaning(column.name, "person"):
            # `Total paid by customer` follows the total, unlike a customer's lifetime total.
            name_match = NameMatch.LIKELY
    if name_match < min_match or column.ambiguity:
        return None
    product = sample.find_column(roles.product)
    quantity = sample.find_column(roles.quantity)
    role = classify_amount(sample, column, product, quantity)
    if role == "total" or (role is None and total_match >= price_match):
        return {"total": column.name}
    if not roles.total:
        return {"price": column.name}
    if roles.price or _is_unit_price_of_total(sample, roles, column):
        # Beside a total, the choice of a unit price does not change the revenue.
        return None
    return {"total": None, "price": column.name}


def _is_unnamed_total(sample: RowSample, roles: Roles, column: TypedColumn) -> bool:
    """Return whether `column` has an unknown name and follows quantity × price, as a total does.

    A cost follows it too, but is the same for each unit of a product.
    """
    if not has_meaning(column.name, UNKNOWN) or column.ambiguity:
        return False
    quantities = sample.get_numbers(sample.find_column(roles.quantity))
    prices = sample.get_numbers(sample.find_column(roles.price))
    values = sample.get_numbers(column)
    steadiness = compute_steadiness(prices, divide_safely(values, quantities))
    return (
        is_related_amount(values, quantities * prices) and (steadiness or 0) < _MIN_COST_STEADINESS
    )


def _is_unit_price_of_total(sample: RowSample, roles: Roles, column: TypedColumn) -> bool:
    """Return whether the total is about a whole number of `column`, or its quantity of them."""
    totals = sample.get_numbers(sample.find_column(roles.total))
    prices = sample.get_numbers(column)
    if roles.quantity:
        return is_near(sample.get_numbers(sample.find_column(roles.quantity)) * prices, totals)
    unit_counts = np.maximum(1, np.abs(divide_safely(totals, prices)).round())
    return compute_ratio(is_close(unit_counts * prices, totals)) >= MIN_MATCH_RATIO


def _is_role_undetermined(sample: RowSample, roles: Roles, amount: TypedColumn) -> bool:
    """Return whether neither its name nor its values say if `amount` is a price or a total."""
    product = sample.find_column(roles.product)
    quantity = sample.find_column(roles.quantity)
    if quantity is None or classify_amount(sample, amount, product, quantity):
        return False
    if has_meaning(amount.name, "unit", "total", "sale", "line"):
        return False
    if roles.total:
        return True
    # A total of several units would divide into whole cents.
    quantities = sample.get_numbers(quantity)
    cents = (sample.get_numbers(amount) * 100).round()
    has_several_units = (quantities > 1) & (quantities % 1 == 0) & ~np.isnan(cents)
    is_indivisible = cents[has_several_units] % quantities[has_several_units] != 0
    return compute_ratio(is_indivisible) < 1 - MIN_MATCH_RATIO


def _has_other_revenue(sample: RowSample, roles: Roles, other: Roles, *, is_proven: bool) -> bool:
    """Return whether `other` gives another revenue, and no fee explains the difference."""
    amounts = _compute_amounts(sample, roles)
    other_amounts = _compute_amounts(sample, other)
    revenue = np.nansum(amounts)
    if abs(np.nansum(other_amounts) - revenue) <= _MIN_REVENUE_DIFFERENCE * abs(revenue):
        return False
    fees = find_fee_columns(sample, gross=amounts, net=other_amounts)
    if not fees:
        return True
    # The smaller amount is a payout, or excludes a tax. Only a subtotal is a serious rival.
    is_deduction = all((sample.get_numbers(fee) <= 0).mean() > 0.5 for fee in fees)
    is_subtotal = other.total is not None and not has_meaning(other.total, "net")
    return is_subtotal and not (is_proven or is_deduction)


def _compute_amounts(sample: RowSample, roles: Roles) -> FloatArray:
    """Return the magnitude of each line's amount after its discount, to compare two mappings."""
    amounts = np.abs(sample.get_numbers(sample.find_column(roles.total or roles.price)))
    if not roles.total:
        amounts = amounts * np.abs(sample.get_numbers(sample.find_column(roles.quantity)))
    terms = infer_discount_terms(sample, roles)
    if terms is None or terms.is_included:
        return amounts
    discounts = sample.get_numbers(sample.find_column(roles.discount))
    return subtract_discount(amounts, discounts, terms.unit)


def _iter_quantity_doubts(sample: RowSample, roles: Roles) -> Iterator[RoleDoubt]:
    """Without a total, the revenue depends on the quantity."""
    if roles.total or not roles.price:
        return
    quantity = sample.find_column(roles.quantity)
    order = sample.find_column(roles.order)
    quantities = sample.get_numbers(quantity)
    is_named = quantity and match_role(quantity.name, "quantity") >= NameMatch.LIKELY
    rivals = [
        column
        for column in list_factor_columns(sample)
        if column.name not in dict(roles).values()
        and np.nansum(sample.get_numbers(column)) != np.nansum(quantities)
        and _can_be_quantity(sample, column, order, has_named_rival=bool(is_named))
    ]
    if rivals:
        names = " or ".join(column.name for column in rivals[:_MAX_ALTERNATIVES])
        yield RoleDoubt(
            "quantity",
            f"The number of units that {roles.price} is multiplied by could be {names}.",
            tuple({"quantity": column.name} for column in rivals[:_MAX_ALTERNATIVES]),
        )


def _can_be_quantity(
    sample: RowSample, column: TypedColumn, order: TypedColumn | None, *, has_named_rival: bool
) -> bool:
    name_match = match_role(column.name, "quantity")
    if has_named_rival:
        return name_match >= NameMatch.LIKELY and is_item_count(sample, column, order)
    if name_match > NameMatch.NEUTRAL or has_meaning(column.name, "quantity"):
        return True
    return name_match == NameMatch.NEUTRAL and is_item_count(sample, column, order)


def _iter_discount_doubts(sample: RowSample, roles: Roles) -> Iterator[RoleDoubt]:
    terms = infer_discount_terms(sample, roles)
    if terms is None or terms.is_certain:
        return
    if terms.is_included:
        yield RoleDoubt(
            "discount",
            f"Nothing shows whether {roles.total} is before or after {roles.discount}. It was "
            "taken as after. If it is before, set total_before_discount in the contract.",
        )
    else:
        yield RoleDoubt(
            "discount",
            f"{roles.discount} was taken for a {terms.unit} of the line. If it is an amount of "
            "money, set discount_unit in the contract.",
            ({"discount": None},),
        )
