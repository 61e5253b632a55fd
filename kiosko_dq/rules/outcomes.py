"""Rules and their outcomes.

An outcome is a Boolean series with a value for each row: true if the row failed the rule, false if
it passed, and null if it was not assessed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS, Action, Dimension
from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.dictionary_column import DictionaryColumn
from kiosko_dq.table.series import make_false_mask, null_unless

RESOLVED_CODE_SUFFIX = "settled"
"""The last segment of the code of a rule whose `is_resolved` is true. Saved runs store it."""
# A value that fails one of these kinds was parsed, but cannot be used in a calculation.
_INVALID_VALUE_KINDS = ("range", "allowed", "future")


@dataclass(frozen=True)
class Rule:
    """One rule of a contract, such as "unit_price is required"."""

    kind: str
    """The rule's key in `RULE_KINDS`, and under `actions` in a contract."""
    reason: str
    """The text that is shown for a row that fails the rule."""
    action: Action
    column: str | None = None
    is_resolved: bool = False
    """Whether the rule quarantines a row because another copy of that row is accepted."""

    @classmethod
    def from_contract(
        cls, contract: Contract, kind: str, reason: str, column: str | None = None
    ) -> Rule:
        """Return a rule with the action that `contract` sets for `kind` and `column`."""
        return cls(kind, reason, contract.get_action(kind, column), column)

    @property
    def dimension(self) -> Dimension | None:
        return RULE_KINDS[self.kind].dimension

    @property
    def code(self) -> str:
        """The rule's identifier in `dq_rules`, such as `missing:unit_price`."""
        code = format_rule_code(self.kind, self.column)
        return f"{code}:{RESOLVED_CODE_SUFFIX}" if self.is_resolved else code


def format_rule_code(kind: str, column: str | None) -> str:
    """Return `kind:column`. In `column`, the separators `|` and `:` become underscores."""
    if not column:
        return kind
    return f"{kind}:{column.replace('|', '_').replace(':', '_')}"


RuleOutcomes = Mapping[Rule, pl.Series]
RuleEvaluations = Iterator[tuple[Rule, pl.Series]]


@dataclass(frozen=True)
class RuleContext:
    """What row rules need besides the block. One table may concatenate several deliveries."""

    rule_set: RuleSet
    arrival_times: Sequence[datetime | None] = (None,)
    """The arrival time of each delivery."""
    delivery_offsets: Sequence[int] = (0,)
    """The index of each delivery's first row in the table."""

    def get_delivery_indexes(self, block: TypedBlock) -> DictionaryColumn:
        """Return, for each row of `block`, the index of its delivery."""
        block_start = block.block.first_row
        block_end = block_start + len(block)
        delivery_ends = np.clip([*self.delivery_offsets[1:], block_end], block_start, block_end)
        row_counts = np.diff(delivery_ends, prepend=block_start)
        indexes = np.arange(len(delivery_ends), dtype=np.uint32)
        return DictionaryColumn(pl.Series(indexes), pl.Series(np.repeat(indexes, row_counts)))


def merge_failures(outcomes: Iterable[pl.Series], row_count: int) -> pl.Series:
    """Return a mask, without nulls, of the rows that fail in any of `outcomes`."""
    has_failed = make_false_mask(row_count)
    for outcome in outcomes:
        if outcome.any():
            has_failed = has_failed | outcome
    return has_failed.fill_null(False) if has_failed.has_nulls() else has_failed


def merge_failures_by_action(outcomes: RuleOutcomes, row_count: int, *actions: Action) -> pl.Series:
    """Return a mask of the rows that fail a rule whose action is one of `actions`."""
    selected = (outcome for rule, outcome in outcomes.items() if rule.action in actions)
    return merge_failures(selected, row_count)


def build_passing_outcome(is_assessed: pl.Series) -> pl.Series:
    """Return an outcome in which the rows of `is_assessed` pass and the others are null."""
    if is_assessed.all():
        return make_false_mask(len(is_assessed))
    return null_unless(~is_assessed, is_assessed)


def mark_failed_rows(row_indexes: pl.Series, base_outcome: pl.Series) -> pl.Series:
    """Return `base_outcome` with the rows at `row_indexes` set to failed."""
    if row_indexes.is_empty():
        return base_outcome
    has_failed = np.zeros(len(base_outcome), bool)
    has_failed[row_indexes.to_numpy()] = True
    return base_outcome | pl.Series(has_failed)


def find_invalid_values(column: str | None, outcomes: RuleOutcomes, row_count: int) -> pl.Series:
    """Return a mask of the rows whose `column` is out of range, not allowed or in the future."""
    selected = (
        outcome
        for rule, outcome in outcomes.items()
        if rule.column == column and rule.kind in _INVALID_VALUE_KINDS
    )
    return merge_failures(selected, row_count)
