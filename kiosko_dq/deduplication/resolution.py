"""Decides which copy of each sale counts, and reports the others as rule outcomes."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.deduplication.match_types import IS_COPY, Match
from kiosko_dq.deduplication.matching import StoredMatches
from kiosko_dq.deduplication.within_file import DuplicateGroups
from kiosko_dq.delivery.history import StoredState
from kiosko_dq.rules.outcomes import Rule, RuleEvaluations, mark_failed_rows

_ROWS_SCHEMA = pl.Schema(
    {"row": pl.UInt32, "match": pl.String, "stored": pl.UInt32, "original_line": pl.UInt32}
)
# The kind and the reason of each match that is neither by key nor within a file.
_STORED_MATCH_RULES = {
    Match.ORDER_COPY: ("resend", "the order was sent again"),
    Match.ROW_COPY: ("duplicated_batch", "the row is part of a batch that was sent before"),
    Match.ORDER_CONFLICT: ("collision", "the order was sent before with other lines"),
    Match.SUSPECTED: (
        "correction",
        "the file looks like a correction, and waits until someone says what it replaces",
    ),
    Match.OMISSION: (
        "correction",
        "the file leaves out sales that an earlier file has for this day",
    ),
}


@dataclass(frozen=True)
class Resolution:
    """The rows of a batch that must not count beside another, and why."""

    contract: Contract
    rows: pl.DataFrame
    """Each `row` with its `match`, and the `stored` row or the `original_line` of its own file that
    it repeats. A row may have a question beside its copy or its conflict."""
    repeated_rows: pl.Series
    """Every copy of a repeated key, the kept one included. With no key, every identical row."""
    displaced: pl.DataFrame
    """`part` and `stored` of the quarantined rows that become duplicates of a valid `row`."""

    @classmethod
    def from_matches(
        cls,
        groups: DuplicateGroups,
        matches: StoredMatches,
        *,
        decided_rows: pl.DataFrame,
        chosen_rows: pl.Series,
        is_failed: pl.Series,
        is_warned: pl.Series,
    ) -> Resolution:
        """Combine the matches within each file with those across files.

        `decided_rows` have a `row` and a `match` that were settled before. `chosen_rows` are the
        copies of conflicts that a person kept. `is_failed` and `is_warned` are what the other rules
        found in each row.
        """
        pairs = matches.pairs
        has_valid_copy = (~pl.lit(is_failed[pairs["row"]])) & IS_COPY
        pairs = pairs.with_columns(has_valid_copy=has_valid_copy)
        displaces = (
            IS_COPY
            & (pl.col("stored_state") == StoredState.FAILED)
            & pl.col("has_valid_copy").any().over("part", "stored")
        )
        displaced = pairs.filter(displaces).select("part", "stored", "row")
        pairs = pairs.filter(~displaces)

        within_file = groups.resolve(is_failed, is_warned, chosen_rows)
        # What a row is to a stored one settles it, whatever its file's other copies are.
        resolved_pairs = pairs.filter(pl.col("match") != Match.SUSPECTED)
        frames = [_ROWS_SCHEMA.to_frame(), within_file.join(resolved_pairs, "row", "anti"), pairs]
        rows = pl.concat([*frames, decided_rows], how="diagonal").select(_ROWS_SCHEMA.names())
        by_key = pairs.filter(pl.col("match").is_in([Match.KEY_COPY, Match.KEY_CONFLICT]))
        repeated_rows = pl.concat([groups.copies["row"], by_key["row"]])
        return cls(groups.contract, rows.sort("row", maintain_order=True), repeated_rows, displaced)

    @cached_property
    def rules(self) -> dict[Match, Rule]:
        """The rule that reports each match."""
        contract = self.contract
        rules = {
            match: Rule(kind, reason, contract.get_action(kind), is_resolved=True)
            for match, (kind, reason) in _STORED_MATCH_RULES.items()
        }
        rules[Match.REJECTED_COPY] = Rule(
            "resend", "another copy of this sale is kept", "quarantine", is_resolved=True
        )
        if contract.key is None:
            reason = "the row is part of a duplicated batch"
            rules[Match.BATCH_COPY] = Rule.from_contract(contract, "duplicated_batch", reason)
            return rules
        key_text = " + ".join(contract.key.columns)
        column = contract.key.columns[0]
        conflict_reason = f"{key_text} is repeated with other values"
        conflict_action = contract.get_action("collision", column)
        return rules | {
            Match.KEY_COPY: Rule.from_contract(
                contract, "resend", f"{key_text} is a resend", column
            ),
            Match.OPEN_CONFLICT: Rule("collision", conflict_reason, conflict_action, column),
            Match.KEY_CONFLICT: Rule(
                "collision", conflict_reason, conflict_action, column, is_resolved=True
            ),
        }

    @cached_property
    def duplicate_rows(self) -> pl.Series:
        """The rows in the state Duplicate: the copies that the contract does not let count."""
        dropped = [match for match, rule in self.rules.items() if rule.action != "warn"]
        return self.rows.filter(IS_COPY, pl.col("match").is_in(dropped))["row"]

    def evaluate_rules(self, key_base_outcome: pl.Series) -> RuleEvaluations:
        """Yield the outcomes. `key_base_outcome` is false in a row with a key, and else null."""
        contract = self.contract
        if contract.key:
            reason = f"{' + '.join(contract.key.columns)} is repeated"
            repeated = Rule.from_contract(contract, "repeated_key", reason, contract.key.columns[0])
        else:
            repeated = Rule.from_contract(contract, "identical_rows", "another row is identical")
        yield repeated, mark_failed_rows(self.repeated_rows, key_base_outcome)

        unassessed = key_base_outcome.clear(len(key_base_outcome))
        for match in Match:
            rule = self.rules.get(match)
            rows = self.rows.filter(match=match)["row"]
            if rule and not rule.is_resolved:
                yield rule, mark_failed_rows(rows, key_base_outcome)
            elif rule and len(rows):
                yield rule, mark_failed_rows(rows, unassessed)
