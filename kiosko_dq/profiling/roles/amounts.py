"""Chooses the quantity, the unit price and the line total. Arithmetic outranks column names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Literal

import numpy as np

from kiosko_dq.profiling.column_names import (
    UNKNOWN,
    NameMatch,
    get_meanings,
    has_meaning,
    match_role,
)
from kiosko_dq.profiling.roles.equations import (
    Equation,
    find_equations,
    find_fee_columns,
    is_near,
    is_net_of_discounts,
)
from kiosko_dq.profiling.roles.products import MIN_STEADINESS, compute_steadiness
from kiosko_dq.profiling.roles.quantities import find_quantity_column
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    FloatArray,
    compute_ratio,
    divide_safely,
    is_close,
    is_whole,
    pair_rows,
)
from kiosko_dq.profiling.typed_column import TypedColumn

AmountRole = Literal["price", "total"]

# Evenly divisible amounts prove a total only if random prices would hardly ever be so.
_MAX_COINCIDENCE_PROBABILITY = 0.001
_MIN_DIVISIBLE_RATIO = 0.95
_MIN_DECISIVE_PAIR_RATIO = 0.1
# A tax applies to nearly every line, and a discount to fewer.
_MIN_TAXED_RATIO = 0.95


@dataclass(frozen=True)
class AmountColumns:
    """The names of the columns from which a line's amount is computed."""

    quantity: str | None = None
    price: str | None = None
    total: str | None = None
    discount: str | None = None
    """Set only where an equation needs it."""


def choose_amount_columns(
    sample: RowSample,
    amount_columns: Sequence[TypedColumn],
    *,
    product: TypedColumn | None,
    order: TypedColumn | None,
) -> AmountColumns:
    """Take the best equation that holds. Without one, weigh each column's values and its name."""
    equations = list_sale_equations(sample, amount_columns)
    if equations:
        best = max(equations, key=lambda equation: _score_equation(sample, equation, product))
        chosen = AmountColumns(best.quantity, best.price, best.total, best.discount)
        return _prefer_paid_total(sample, chosen, amount_columns)

    quantity = find_quantity_column(sample, amount_columns, product=product, order=order)
    amount_columns = [column for column in amount_columns if column is not quantity]
    chosen = _choose_price_and_total(sample, amount_columns, product, quantity)
    if quantity and not _is_quantity_of(sample, quantity, chosen):
        chosen = _choose_price_and_total(sample, amount_columns, product, quantity=None)
    chosen = _restore_fees(sample, chosen, amount_columns)
    return _prefer_paid_total(sample, chosen, amount_columns)


def list_sale_equations(sample: RowSample, amount_columns: Sequence[TypedColumn]) -> list[Equation]:
    """Return the equations that hold, less those that compute a cost, a list value or a weight."""
    has_plain_total = any(
        match_role(column.name, "total") >= NameMatch.LIKELY and not is_side_amount(column.name)
        for column in amount_columns
    )
    return [
        equation
        for equation in find_equations(sample, amount_columns)
        if not (has_plain_total and is_side_amount(equation.total))
        and not has_meaning(equation.total, "weight")
        and not is_order_total_name(equation.total, line_price_name=equation.price)
    ]


def is_side_amount(name: str) -> bool:
    """Return whether `name` is that of a cost, a list price or a discount."""
    return has_meaning(name, "cost", "list", "discount")


def is_order_total_name(total_name: str, *, line_price_name: str) -> bool:
    """Beside `Lineitem price`, a bare `Total` is the order's, even where orders have one line."""
    return has_meaning(line_price_name, "line") and not has_meaning(total_name, "line")


def _score_equation(sample: RowSample, equation: Equation, product: TypedColumn | None) -> float:
    """Score the names, and the signs that tell the two factors apart."""
    quantities = sample.get_numbers(sample.find_column(equation.quantity))
    prices = sample.get_numbers(sample.find_column(equation.price))
    score = float(
        match_role(equation.quantity, "quantity")
        + match_role(equation.price, "price")
        + match_role(equation.total, "total")
    )
    if is_whole(quantities):
        score += 1
    if np.nanmedian(np.abs(quantities)) < np.nanmedian(np.abs(prices)):
        score += 0.25
    if product:
        score += max(0, compute_steadiness(sample.get_labels(product), prices) or 0)
    if equation.discount:
        # A total that needs no discount also serves as a rule of the contract.
        score -= 0.125
    return score


def _is_quantity_of(sample: RowSample, quantity: TypedColumn, chosen: AmountColumns) -> bool:
    """Return whether the quantity is on the same lines as the amount, or is named as one."""
    amount = sample.find_column(chosen.total or chosen.price)
    if amount is None:
        return match_role(quantity.name, "quantity") > NameMatch.NEUTRAL
    quantities = sample.get_labels(quantity)[~np.isnan(sample.get_labels(amount))]
    return not np.isnan(quantities).all()


def _choose_price_and_total(
    sample: RowSample,
    amount_columns: Sequence[TypedColumn],
    product: TypedColumn | None,
    quantity: TypedColumn | None,
) -> AmountColumns:
    """Return the best column, or a well-named price and total that nearly multiply."""
    quantity_name = quantity.name if quantity else None
    quantities = sample.get_numbers(quantity)
    roles = {}
    scores = {}
    options: dict[AmountColumns, float] = {}
    for column in amount_columns:
        role = classify_amount(sample, column, product, quantity) or _classify_name(column.name)
        roles[column.name] = role
        scores[column.name] = _score_amount(sample, column, role, product, quantity)
        if scores[column.name] >= NameMatch.POSSIBLE:
            options[AmountColumns(quantity_name, **{role: column.name})] = scores[column.name]

    for price, total in permutations(amount_columns, 2):
        if (roles[price.name], roles[total.name]) != ("price", "total"):
            continue
        if min(scores[price.name], scores[total.name]) < NameMatch.LIKELY:
            continue
        prices = sample.get_numbers(price)
        totals = sample.get_numbers(total)
        # Two prices, or two totals, are also near each other wherever the quantity is 1.
        are_equal = compute_ratio(is_close(prices, totals)[np.abs(quantities) > 1]) >= 0.5
        is_order_total = is_order_total_name(total.name, line_price_name=price.name)
        if is_near(quantities * prices, totals) and not (are_equal or is_order_total):
            option = AmountColumns(quantity_name, price.name, total.name)
            options[option] = scores[price.name] + scores[total.name]
    return max(options, key=options.__getitem__, default=AmountColumns(quantity_name))


def classify_amount(
    sample: RowSample,
    column: TypedColumn,
    product: TypedColumn | None,
    quantity: TypedColumn | None,
) -> AmountRole | None:
    """Return whether the values are those of a unit price or a total, or None if they do not say.

    Between two lines of one product in different quantities, a price stays and a total grows.
    """
    values = sample.get_numbers(column)
    quantities = sample.get_numbers(quantity)
    if product:
        unit_prices = divide_safely(np.where(values == 0, np.nan, values), quantities)
        first, second = pair_rows(unit_prices, sample.get_labels(product))
        differs = np.abs(quantities[first]) != np.abs(quantities[second])
        price_votes = int(is_close(values[first], values[second])[differs].sum())
        total_votes = int(is_close(unit_prices[first], unit_prices[second])[differs].sum())
        min_votes = max(2 * min(price_votes, total_votes), _MIN_DECISIVE_PAIR_RATIO * differs.sum())
        if max(price_votes, total_votes) > min_votes:
            return "price" if price_votes > total_votes else "total"
    return "total" if _is_multiple_of_quantity(values, quantities) else None


def _is_multiple_of_quantity(amounts: FloatArray, quantities: FloatArray) -> bool:
    """Return whether the amounts divide into whole cents a unit too often for a coincidence."""
    has_several_units = (quantities > 1) & (quantities % 1 == 0) & (amounts > 0)
    all_cents = (amounts * 100).round()
    cents, units = np.unique([all_cents[has_several_units], quantities[has_several_units]], axis=1)
    is_divisible = cents % units == 0
    single_unit_cents = all_cents[quantities == 1]
    # Round prices divide evenly anyway, as the lines of one unit show.
    probabilities = {
        unit_count: max(compute_ratio(single_unit_cents % unit_count == 0), 1 / unit_count)
        for unit_count in np.unique(units)
    }
    log_probability = sum(np.log(probabilities[unit_count]) for unit_count in units[is_divisible])
    is_improbable = bool(log_probability < np.log(_MAX_COINCIDENCE_PROBABILITY))
    return is_improbable and compute_ratio(is_divisible) > _MIN_DIVISIBLE_RATIO


def _classify_name(name: str) -> AmountRole:
    """Return the role that the name favours. `price-amount`, with both words, is a total."""
    total_match = match_role(name, "total")
    is_total = total_match == NameMatch.CERTAIN or total_match > match_role(name, "price")
    return "total" if is_total and not has_meaning(name, "unit") else "price"


def _score_amount(
    sample: RowSample,
    column: TypedColumn,
    role: AmountRole,
    product: TypedColumn | None,
    quantity: TypedColumn | None,
) -> float:
    """Return a score on the scale of `NameMatch`. A steady unit price raises a weak name."""
    unit_prices = sample.get_numbers(column)
    if role == "total":
        unit_prices = divide_safely(unit_prices, sample.get_numbers(quantity))
    steadiness = 0.0
    if product:
        steadiness = max(0, compute_steadiness(sample.get_labels(product), unit_prices) or 0)

    score = float(max(match_role(column.name, "price"), match_role(column.name, "total")))
    if has_meaning(column.name, "cost", "list", "order", "payment"):
        # The plainest name wins: `Total` over `Order subtotal`, and `Price` over `List price`.
        if score > NameMatch.POSSIBLE:
            score -= 1
    elif steadiness >= MIN_STEADINESS and score > NameMatch.NEUTRAL:
        score = max(score, NameMatch.LIKELY)
    elif steadiness >= MIN_STEADINESS and _has_unknown_name(column):
        score = NameMatch.POSSIBLE
    return score + steadiness / 8


def _has_unknown_name(column: TypedColumn) -> bool:
    """Any integer may follow a product, so a column with an unknown name must have decimals."""
    meanings = get_meanings(column.name)
    return column.type == "number" and UNKNOWN in meanings and meanings <= {UNKNOWN, "product"}


def _prefer_paid_total(
    sample: RowSample, chosen: AmountColumns, amount_columns: Sequence[TypedColumn]
) -> AmountColumns:
    """Replace a total that is before several discounts, or that a twin adds the tax to."""
    total = sample.find_column(chosen.total)
    if total is None:
        return chosen
    for column in amount_columns:
        if column.name in (chosen.total, chosen.price, chosen.quantity):
            continue
        if is_net_of_discounts(sample, gross=total, net=column):
            return replace(chosen, total=column.name, discount=None)
        if not chosen.price and _adds_tax(sample, gross=column, net=total):
            return replace(chosen, total=column.name)
    return chosen


def _adds_tax(sample: RowSample, *, gross: TypedColumn, net: TypedColumn) -> bool:
    """Return whether the names differ only as gross and net, and `gross` is always the larger."""
    if get_meanings(gross.name) ^ get_meanings(net.name) != {"gross", "net"}:
        return False
    ratios = divide_safely(sample.get_numbers(gross), sample.get_numbers(net))
    ratios = ratios[~np.isnan(ratios)]
    # Beside a discount, `Gross` may mean before the discount, and not after the tax.
    has_discounts = any(has_meaning(name, "discount") for name in sample.dataset.columns)
    return not has_discounts and compute_ratio(ratios > 1) > _MIN_TAXED_RATIO


def _restore_fees(
    sample: RowSample, chosen: AmountColumns, amount_columns: Sequence[TypedColumn]
) -> AmountColumns:
    """Replace a total that is another amount less its fees, as customers paid the larger one."""
    if chosen.total is None:
        return chosen
    totals = sample.get_numbers(sample.find_column(chosen.total))
    for column in amount_columns:
        if column.name in (chosen.total, chosen.price) or is_side_amount(column.name):
            continue
        if find_fee_columns(sample, gross=sample.get_numbers(column), net=totals):
            return replace(chosen, total=column.name)
    if chosen.price:
        quantities = sample.get_numbers(sample.find_column(chosen.quantity))
        prices = sample.get_numbers(sample.find_column(chosen.price))
        if find_fee_columns(sample, gross=quantities * prices, net=totals):
            return replace(chosen, total=None)
    return chosen
