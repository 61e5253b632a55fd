"""Completeness rules: required cells have a value, and a row with an amount describes a sale."""

from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.rules.conditions import find_voids
from kiosko_dq.rules.outcomes import Rule, RuleContext, RuleEvaluations
from kiosko_dq.table.series import null_unless


def evaluate_rules(block: TypedBlock, context: RuleContext) -> RuleEvaluations:
    """Yield each completeness rule with its outcome. Malformed lines are not assessed."""
    yield from _evaluate_required_columns(block)
    yield from _evaluate_amount_without_sale(block)


def _evaluate_required_columns(block: TypedBlock) -> RuleEvaluations:
    for name, column in block.contract.columns.items():
        if column.required:
            text = block.get_text(name)
            is_missing = text.expand_to_rows(text.values.is_null())
            rule = Rule.from_contract(block.contract, "missing", f"{name} is missing", name)
            yield rule, null_unless(is_missing, block.is_well_formed)


def _evaluate_amount_without_sale(block: TypedBlock) -> RuleEvaluations:
    """Fail the rows that have a total but no product, quantity or time.

    Such a row is usually a subtotal. If a missing cell only warns, it would be accepted and its
    amount would count twice.
    """
    roles = block.contract.roles
    sale_columns = [name for name in (roles.product, roles.quantity, roles.time) if name]
    if not roles.total or len(sale_columns) < 2:
        return
    totals = block.get_text(roles.total)
    has_only_amount = totals.expand_to_rows(totals.values.is_not_null())
    for name in sale_columns:
        text = block.get_text(name)
        has_only_amount &= text.expand_to_rows(text.values.is_null())
    if block.contract.voids:
        # A void counts for no amount, so a subtotal that is marked as one does no harm.
        has_only_amount &= ~find_voids(block)
    reason = f"it has an amount, but no {' or '.join(sale_columns)}"
    rule = Rule.from_contract(block.contract, "no_sale", reason)
    yield rule, null_unless(has_only_amount, block.is_well_formed)
