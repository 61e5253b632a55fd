"""Consistency rules: a row agrees with the reference tables, and its columns with each other."""

import polars as pl

from kiosko_dq.contract.model import RowRule
from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.rules.conditions import evaluate_condition, evaluate_expression
from kiosko_dq.rules.outcomes import Rule, RuleContext, RuleEvaluations
from kiosko_dq.ruleset.reference_table import ReferenceTable
from kiosko_dq.table.dictionary_column import DictionaryColumn, encode_combinations
from kiosko_dq.table.series import null_unless


def evaluate_rules(block: TypedBlock, context: RuleContext) -> RuleEvaluations:
    """Yield each reference rule and each of the contract's `rules`, with its outcome."""
    for name, reference in context.rule_set.effective_references.items():
        yield _evaluate_reference(block, name, reference)
    # Rules that differ only in their `when` are one `Rule`, so their outcomes are merged.
    outcomes: dict[Rule, pl.Series] = {}
    for row_rule in block.contract.rules:
        rule, outcome = evaluate_row_rule(row_rule, block)
        if rule in outcomes:
            outcome = pl.select(
                pl.max_horizontal(outcomes[rule], outcome.alias("next"))
            ).to_series()
        outcomes[rule] = outcome
    yield from outcomes.items()


def evaluate_row_rule(row_rule: RowRule, block: TypedBlock) -> tuple[Rule, pl.Series]:
    """Return one of the contract's `rules` with its outcome. Malformed lines are not assessed."""
    expression = row_rule.compile(block.contract.column_types)
    action = row_rule.action or block.contract.get_action("cross_column")
    rule = Rule(
        "cross_column", row_rule.reason, action, row_rule.column or expression.column_names[0]
    )
    is_assessed = evaluate_condition(row_rule.when, block) & block.is_well_formed
    return rule, null_unless(~evaluate_expression(expression, block), is_assessed)


def _evaluate_reference(
    block: TypedBlock, name: str, reference: ReferenceTable
) -> tuple[Rule, pl.Series]:
    """Return the `orphan` rule of the column `name` with its outcome."""
    column = block.get_typed(name)
    reason = f"{name} is not in {reference.name}"
    matched_columns: list[DictionaryColumn] = []
    if reference.combinations.width:
        matched_names = block.contract.references[name].also_match
        reason += f" for this {' and '.join(matched_names)}"
        column, *matched_columns = encode_combinations(column, *map(block.get_typed, matched_names))
    outcome = reference.find_orphans(column.values, [other.values for other in matched_columns])
    return Rule.from_contract(block.contract, "orphan", reason, name), column.expand_to_rows(
        outcome
    )
