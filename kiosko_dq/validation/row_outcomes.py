"""Decides which rows are quarantined at one price tolerance, and what their failures cost."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.deduplication.match_types import IS_CONFLICT, IS_COPY, IS_QUESTION, Match
from kiosko_dq.deduplication.resolution import Resolution
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.history import History
from kiosko_dq.errors import ContractError
from kiosko_dq.pricing.accuracy import PriceAssessment
from kiosko_dq.rules.outcomes import (
    RuleOutcomes,
    find_invalid_values,
    mark_failed_rows,
    merge_failures_by_action,
)
from kiosko_dq.rules.partitions import Partitions
from kiosko_dq.rules.sales import Sales, to_amount_series
from kiosko_dq.table.parallel import run_concurrently
from kiosko_dq.table.series import make_false_mask
from kiosko_dq.validation.history_comparison import HistoryComparison


@dataclass(frozen=True)
class RowOutcomes:
    """The outcome of every rule for every row of a batch. A `row` is an index into its table."""

    comparison: HistoryComparison
    tolerance: float
    rule_outcomes: RuleOutcomes
    resolution: Resolution
    is_quarantined: pl.Series
    """Whether a rule quarantines each row. Blocking a delivery is decided later."""

    @classmethod
    def from_comparison(
        cls, comparison: HistoryComparison, tolerance: float | None = None
    ) -> RowOutcomes:
        """Apply the price and duplicate rules, on top of the row rules that are already known."""
        statistics = comparison.statistics
        contract = statistics.contract
        row_count = statistics.row_count
        if tolerance is None:
            tolerance = contract.prices.tolerance
        tolerance = validate_tolerance(tolerance)
        run_concurrently(row_count, lambda: comparison.stored_matches, lambda: comparison.prices)

        outcomes = dict(statistics.outcomes)
        outcomes.update(comparison.prices.check_tolerance(contract, tolerance))
        # Which copy of a sale to keep depends on the outcomes of all the other rules.
        resolution = Resolution.from_matches(
            comparison.duplicate_groups,
            comparison.stored_matches,
            decided_rows=comparison.decided_rows,
            chosen_rows=comparison.chosen_rows,
            is_failed=merge_failures_by_action(outcomes, row_count, "quarantine", "fail"),
            is_warned=merge_failures_by_action(outcomes, row_count, "warn"),
        )
        if len(resolution.duplicate_rows):
            # The copy that is kept reports the failures of a sale, so that they count once.
            is_kept = ~mark_failed_rows(resolution.duplicate_rows, make_false_mask(row_count))
            outcomes = {rule: _pass_rows(outcome, is_kept) for rule, outcome in outcomes.items()}
        outcomes.update(resolution.evaluate_rules(statistics.key_base_outcome))

        outcomes = {rule: outcome for rule, outcome in outcomes.items() if rule.action != "off"}
        is_quarantined = merge_failures_by_action(outcomes, row_count, "quarantine", "fail")
        return cls(comparison, tolerance, outcomes, resolution, is_quarantined)

    @property
    def statistics(self) -> BatchStatistics:
        return self.comparison.statistics

    @property
    def history(self) -> History:
        return self.comparison.history

    @property
    def prices(self) -> PriceAssessment:
        return self.comparison.prices

    @property
    def contract(self) -> Contract:
        return self.statistics.contract

    @property
    def sales(self) -> Sales:
        return self.statistics.sales

    @cached_property
    def surplus_rows(self) -> pl.Series:
        """The rows, in ascending order, that are or may be further copies of a sale."""
        rows = self.resolution.rows
        conflicts = rows.filter(IS_CONFLICT)
        copies = rows.filter(IS_COPY | (pl.col("match") == Match.SUSPECTED))
        return copies.join(conflicts, "row", "anti")["row"].unique().sort()

    @cached_property
    def resent_row_indexes(self) -> pl.Series:
        """The rows that are copies of another file's rows, and raise no question."""
        rows = self.resolution.rows
        copies = rows.filter(IS_COPY, pl.col("stored").is_not_null())
        return copies.join(rows.filter(IS_QUESTION), "row", "anti")["row"]

    @cached_property
    def partitions(self) -> Partitions:
        """The batch's partitions, with quarantined resent rows apart from the new rows."""
        partitions = self.statistics.partitions
        resent_rows = self.resent_row_indexes
        if resent_rows.is_empty():
            return partitions
        quarantined_rows = resent_rows.filter(self.is_quarantined[resent_rows])
        return partitions.split_off_rows(quarantined_rows.to_numpy())

    @cached_property
    def price_impacts(self) -> pl.DataFrame:
        """Each `row` with a flagged price, and as `money` (price - reference) × quantity.

        `money` is null for a further copy of a sale, whose amount another copy accounts for.
        """
        price_rule = next((rule for rule in self.rule_outcomes if rule.kind == "price"), None)
        rows = pl.Series(dtype=pl.UInt32)
        if price_rule:
            rows = self.rule_outcomes[price_rule].arg_true()
        row_indexes = rows.to_numpy()
        entries = self.prices.entries
        entry_differences = (entries["price"] - entries["reference_price"]).to_numpy()
        differences = entry_differences.take(self.prices.entry_index_by_row[row_indexes])
        with np.errstate(over="ignore", invalid="ignore"):
            amounts = differences * self.sales.get_valid_quantities(row_indexes, self.rule_outcomes)
        impacts = pl.DataFrame({"row": rows, "money": to_amount_series(amounts).round(9)})
        is_surplus = pl.col("row").is_in(self.surplus_rows.implode())
        return impacts.with_columns(money=pl.when(~is_surplus).then("money"))

    @cached_property
    def monetary_impacts(self) -> dict[str, pl.DataFrame]:
        """For each amount on the scorecard, the `row` and `money` of the rows that make it up."""
        money = pl.col("money")
        return {
            "overcharged": self.price_impacts.filter(money > 0),
            "undercharged": self.price_impacts.filter(money < 0).with_columns(-money),
            "counted_twice": self._get_copy_amounts(),
        }

    def _get_copy_amounts(self) -> pl.DataFrame:
        """Return the `row` and `money` of each surplus row with a valid quantity and price."""
        rows = self.surplus_rows
        row_indexes = rows.to_numpy()
        outcomes = self.statistics.outcomes
        quantities = self.sales.get_valid_quantities(row_indexes, outcomes)
        has_invalid_price = find_invalid_values(
            self.contract.roles.price_column, outcomes, self.statistics.row_count
        )
        is_valid = ~np.isnan(quantities) & ~has_invalid_price[rows].to_numpy()
        amounts = np.where(is_valid, self.sales.get_amounts(row_indexes), np.nan)
        return pl.DataFrame({"row": rows, "money": to_amount_series(amounts)}).drop_nulls()


def _pass_rows(outcome: pl.Series, is_kept: pl.Series) -> pl.Series:
    """Return `outcome` with no failure outside `is_kept`. Unassessed rows stay unassessed."""
    return outcome & (is_kept | outcome.is_null()) if outcome.any() else outcome


def validate_tolerance(tolerance: object) -> float:
    """Return `tolerance` as a float. Raises ContractError unless it is finite and not negative."""
    if isinstance(tolerance, int | float | np.number) and not isinstance(tolerance, bool):
        value = float(tolerance)
        if 0 <= value < math.inf:
            return value
    raise ContractError(
        f"The tolerance must be a number from 0 up, such as 0.5 for 50%. It is {tolerance!r}."
    )
