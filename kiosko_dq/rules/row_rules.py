"""Evaluates every rule that needs only the row itself: completeness, validity and consistency."""

import polars as pl

from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.rules import completeness, consistency, validity
from kiosko_dq.rules.conditions import compute_row_signs, evaluate_condition
from kiosko_dq.rules.outcomes import Rule, RuleContext, RuleOutcomes
from kiosko_dq.table.series import null_unless

_EVALUATORS = (completeness.evaluate_rules, validity.evaluate_rules, consistency.evaluate_rules)
# The rule kinds that a column's `when` restricts.
_CONDITIONAL_KINDS = ("missing", "range", "pattern", "allowed")


def evaluate_row_rules(block: TypedBlock, context: RuleContext) -> RuleOutcomes:
    """Return the outcome on `block` of each row rule whose action is not `off`."""
    return {
        rule: _restrict_to_applicable_rows(rule, outcome, block)
        for evaluate_rules in _EVALUATORS
        for rule, outcome in evaluate_rules(block, context)
        if rule.action != "off"
    }


def _restrict_to_applicable_rows(rule: Rule, outcome: pl.Series, block: TypedBlock) -> pl.Series:
    """Return `outcome` with null for the rows that `rule` does not apply to."""
    if rule.column is None or rule.kind not in _CONDITIONAL_KINDS:
        return outcome
    if condition := block.contract.columns[rule.column].when:
        outcome = null_unless(outcome, evaluate_condition(condition, block))
    roles = block.contract.roles
    is_amount_column = rule.column in (roles.quantity, roles.price, roles.total)
    if rule.kind == "range" and is_amount_column and (signs := compute_row_signs(block)):
        # The range describes sales. Returns and voids may be negative or zero.
        outcome = null_unless(outcome, signs.expand_to_rows(signs.values == 1))
    return outcome
