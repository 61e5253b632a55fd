"""Validity rules: lines are well formed, and cells have their column's type and constraints."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from kiosko_dq.contract.pandera_schema import get_column_validator
from kiosko_dq.contract.sale_statuses import is_sale_status
from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.rules.conditions import compute_row_signs
from kiosko_dq.rules.outcomes import Rule, RuleContext, RuleEvaluations
from kiosko_dq.table.series import make_false_mask, null_unless
from kiosko_dq.table.text_damage import classify_text_damage
from kiosko_dq.table.time_zones import to_wall_time
from kiosko_dq.table.timestamps import UTC_TIMESTAMP

_TYPE_DESCRIPTIONS = {
    "integer": "a whole number",
    "number": "a number",
    "date": "a real date",
    "timestamp": "a real date and time",
}
# A wrong time zone or clock can put a sale some hours after its file's arrival.
_MAX_CLOCK_SKEW = timedelta(days=1)


def evaluate_rules(block: TypedBlock, context: RuleContext) -> RuleEvaluations:
    """Yield each validity rule with its outcome. Missing cells are not assessed."""
    contract = block.contract
    yield Rule.from_contract(contract, "malformed", "the line is malformed"), ~block.is_well_formed
    for name in block.typed_table.column_match.file_names:
        for kind, description, value_outcome in _evaluate_distinct_values(block, name):
            rule = Rule.from_contract(contract, kind, f"{name} {description}", name)
            yield rule, block.get_text(name).expand_to_rows(value_outcome)
        if contract.columns[name].sale_statuses:
            reason = f"{name} is not in the contract's sale_statuses, voids or returns"
            rule = Rule.from_contract(contract, "unknown_status", reason, name)
            yield rule, _find_unknown_statuses(block, name)
        if name == contract.roles.time and any(context.arrival_times):
            reason = f"{name} is over a day after the file arrived"
            rule = Rule.from_contract(contract, "future", reason, name)
            yield rule, _find_future_times(block, name, context)


def _evaluate_distinct_values(block: TypedBlock, name: str) -> Iterator[tuple[str, str, pl.Series]]:
    """Yield each rule's kind, description and outcome for the distinct values of column `name`."""
    column = block.contract.columns[name]
    text = block.get_text(name)
    values = block.get_typed(name).values
    if column.type == "text":
        if text.is_printable_ascii:
            is_damaged = make_false_mask(len(values))
        else:
            is_damaged = classify_text_damage(values).is_not_null()
        yield (
            "damaged_text",
            "has damaged text (check --encoding)",
            _exclude_missing(is_damaged, values),
        )
    else:
        is_unparseable = _exclude_missing(values.is_null(), text.values)
        yield "unparseable", f"is not {_TYPE_DESCRIPTIONS[column.type]}", is_unparseable
    yield from get_column_validator(column, block.contract.time_zone).validate_values(values)


def _find_unknown_statuses(block: TypedBlock, name: str) -> pl.Series:
    """Fail the rows that add to the revenue with a status that may mean a cancelled sale."""
    contract = block.contract
    text = block.get_text(name)
    declared_statuses = contract.columns[name].sale_statuses
    unknown_statuses = [
        status
        for status in text.values.drop_nulls().unique()
        if not is_sale_status(status, declared_statuses)
    ]
    is_unknown = text.expand_to_rows(text.values.is_in(unknown_statuses))
    if not unknown_statuses:
        return is_unknown
    if signs := compute_row_signs(block):
        is_unknown &= signs.expand_to_rows(signs.values == 1)
    for amount_name in filter(None, (contract.roles.quantity, contract.roles.price_column)):
        numbers = block.get_typed(amount_name)
        is_unknown &= numbers.expand_to_rows((numbers.values > 0).fill_null(True))
    return is_unknown


def _find_future_times(block: TypedBlock, name: str, context: RuleContext) -> pl.Series:
    times = block.get_typed(name)
    latest_times = pl.Series(context.arrival_times, dtype=UTC_TIMESTAMP) + _MAX_CLOCK_SKEW
    if times.values.dtype == pl.Date:
        latest_times = to_wall_time(latest_times, block.contract.time_zone).dt.date()
    if latest_times.n_unique() == 1:
        return times.expand_to_rows(times.values > latest_times[0])
    return times.to_series() > context.get_delivery_indexes(block).expand_to_rows(latest_times)


def _exclude_missing(outcome: pl.Series, values: pl.Series) -> pl.Series:
    """Return `outcome` with null wherever `values` is null."""
    return null_unless(outcome, values.is_not_null()) if values.has_nulls() else outcome
