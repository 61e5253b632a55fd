"""Lists every rule that a contract enforces, with the effect of failing it."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS, Action
from kiosko_dq.delivery.batch_statistics import compute_batch_statistics
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.reports.messages import format_tolerance
from kiosko_dq.ruleset.reference_table import ReferenceTable
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.table import Table
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.row_outcomes import RowOutcomes

_FILE_DIMENSION = "file"
_EFFECTS: dict[Action, str] = {
    "fail": "The whole file is blocked",
    "quarantine": "Those rows are set aside",
    "warn": "Accepted and reported",
}
"""The effect of each action that has one, the most severe first."""
_SAVED_REFERENCE_PATH = re.compile(r"^[0-9a-f]{12}/(.*)\.parquet$")
"""A saved source keeps each reference table as HASH/NAME.parquet."""


class _RuleDescription(NamedTuple):
    failure: str
    dimension: str
    action: Action


def build_severity_table(contract: Contract) -> pl.DataFrame:
    """Return each rule's `Fault`, `Dimension`, `Action` and `Effect`, the most severe first."""
    rules = dict.fromkeys(
        [*_iter_file_rules(contract), *_iter_time_rules(contract), *_iter_row_rules(contract)]
    )
    rows = [
        (rule.failure, rule.dimension, action, effect)
        for action, effect in _EFFECTS.items()
        for rule in rules
        if rule.action == action
    ]
    return pl.DataFrame(rows, ["Fault", "Dimension", "Action", "Effect"], orient="row")


def _iter_file_rules(contract: Contract) -> Iterator[_RuleDescription]:
    required_names = [name for name, column in contract.columns.items() if column.required]
    if required_names:
        failure = f"the file lacks any of the columns {', '.join(required_names)}"
        yield _RuleDescription(failure, _FILE_DIMENSION, "fail")
    yield _RuleDescription("no row is acceptable", _FILE_DIMENSION, "fail")
    if contract.max_quarantined is not None:
        failure = f"over {format_tolerance(contract.max_quarantined)} of rows are quarantined"
        yield _RuleDescription(failure, _FILE_DIMENSION, "fail")
    action = contract.get_action("unexpected_column")
    yield _RuleDescription("the file has an unexpected column", _FILE_DIMENSION, action)


def _iter_time_rules(contract: Contract) -> Iterator[_RuleDescription]:
    """Yield the freshness rule and the rules of a whole day, which need a time column."""
    if not contract.roles.time:
        return
    failure = f"a store's newest sale is over {contract.freshness_hours:g} hours old"
    yield _RuleDescription(failure, "freshness", contract.get_action("late"))
    for action in _EFFECTS:
        labels = [
            kind.label.lower()
            for name, kind in RULE_KINDS.items()
            if kind.scope == "day" and contract.get_action(name) == action
        ]
        if labels:
            failure = f"the day is unlike earlier ones: {', '.join(labels)}"
            yield _RuleDescription(failure, "day", action)


def _iter_row_rules(contract: Contract) -> Iterator[_RuleDescription]:
    """Yield the rules that validation reports for a table with no rows, so that none is missed."""
    empty_frame = pl.DataFrame(schema=dict.fromkeys(contract.columns, pl.String))
    delivery = Delivery(Table.from_frame(empty_frame), datetime(2000, 1, 1, tzinfo=UTC))
    empty_references = {
        name: ReferenceTable(
            _SAVED_REFERENCE_PATH.sub(r"\1", reference.file), pl.Series(dtype=pl.String)
        )
        for name, reference in contract.references.items()
    }
    (statistics,) = compute_batch_statistics([delivery], RuleSet(contract, empty_references))
    for rule in RowOutcomes.from_comparison(HistoryComparison(statistics)).rule_outcomes:
        if rule.kind == "repeated_key":
            continue
        failure = rule.reason
        if rule.kind == "price":
            if not (contract.roles.product and rule.column):
                continue
            failure += f" by over {format_tolerance(contract.prices.tolerance)}"
        yield _RuleDescription(failure, rule.dimension or _FILE_DIMENSION, rule.action)
