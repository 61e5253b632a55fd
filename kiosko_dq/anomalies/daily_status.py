"""The daily status: whether a business day is complete and normal.

This is the one definition that the pages, the report, the alert and the `day` command all use.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any, Literal

import polars as pl

from kiosko_dq.anomalies import model
from kiosko_dq.anomalies.day_comparison import DayComparison, describe_empty_day
from kiosko_dq.anomalies.exemptions import is_expected
from kiosko_dq.anomalies.model import Anomaly, Deletion
from kiosko_dq.anomalies.open_issues import iter_open_issues
from kiosko_dq.anomalies.overdue import detect_overdue_day
from kiosko_dq.anomalies.partition_counts import (
    RowStates,
    add_row_states,
    list_business_days,
    select_day_partitions,
)
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS, Dimension
from kiosko_dq.rules.scorecard import Scorecard
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.formatting import format_count

Status = Literal["trust", "look", "stop"]
MAX_LEADING_REASONS = 3
"""A summary shows this many reasons, and counts the others."""


@dataclass(frozen=True)
class DailyStatus:
    contract: Contract
    day: date | None
    store: str | None
    """The store to which the status is limited, if any."""
    counts: pl.DataFrame
    """The partition counts of that day and store, each with its run's metadata."""
    anomalies: list[Anomaly]
    """The reasons not to trust the day: those that stop it, and then the others by amount."""
    missing_stores: list[str]
    store_names: StoreNames
    usual_scores: dict[Dimension, float]
    """The median of the previous days' scores. Empty while the history is too short."""
    history_day_count: int
    is_expected: bool
    """Whether a person has marked the day as expected to be unusual."""
    notes: tuple[str, ...] = ()
    """Remarks that do not affect the status, such as duplicates that were dropped."""

    @property
    def status(self) -> Status:
        if any(is_stopping(anomaly, self.contract) for anomaly in self.anomalies):
            return "stop"
        return "look" if self.anomalies else "trust"

    @property
    def scorecard(self) -> Scorecard:
        return Scorecard.from_counts(self.counts)

    @property
    def stores(self) -> list[str]:
        """The stores that have rows on this day and are not missing."""
        return sorted(set(self.counts["store"].drop_nulls()) - set(self.missing_stores))

    @cached_property
    def row_states(self) -> RowStates:
        return RowStates.from_counts(self.counts)

    @property
    def revenue(self) -> float | None:
        """What customers paid for the accepted rows, after returns and discounts."""
        return self._round_if_priced(self.row_states.accepted_amount)

    def to_json(self) -> dict[str, Any]:
        discounts = self.row_states.discount_amount
        return {
            "day": self.day and self.day.isoformat(),
            "contract": self.contract.name,
            "answer": self.status,
            "unusual": [anomaly.to_json() for anomaly in self.anomalies],
            "stores": self.stores,
            "missing_stores": self.missing_stores,
            **self.scorecard.to_json(),
            "revenue": self.revenue,
            "gross_revenue": self._round_if_priced((self.revenue or 0) + round(discounts, 2)),
            "discounts": self._round_if_priced(discounts),
            "quarantined_amount": self._round_if_priced(self.row_states.unresolved_amount),
            "currency": self.contract.currency,
            "notes": list(self.notes),
        }

    def _round_if_priced(self, amount: float) -> float | None:
        return round(amount, 2) if self.contract.roles.price_column else None


def is_stopping(anomaly: Anomaly, contract: Contract) -> bool:
    """Return whether `anomaly` makes its day `stop`, and not only `look`."""
    if anomaly.kind in RULE_KINDS:
        return contract.get_action(anomaly.kind) == "fail"
    return anomaly.kind in (model.BLOCKED, model.NOTHING_ARRIVED, model.OVERDUE)


def compute_daily_status(
    counts: pl.DataFrame,
    rule_set: RuleSet,
    day: date | None = None,
    *,
    store: str | None = None,
    control_totals: pl.DataFrame | None = None,
    deletions: Sequence[Deletion] = (),
    now: datetime | None = None,
) -> DailyStatus:
    """Return the status of `day`, by default the latest, for one `store` or for all.

    `counts` are the partition counts of the source's active runs. `control_totals` has `day`,
    `store` and `total`. If `now` is given and `day` is not, an overdue day stops the latest day.
    """
    business_days = list_business_days(counts)
    latest_day = business_days[-1] if business_days else None
    selected_day = day or latest_day
    day_counts = select_day_partitions(counts, selected_day, latest_day=latest_day)
    if store:
        day_counts = day_counts.filter(store=store)
    store_names = StoreNames.from_counts(counts)
    contract = rule_set.contract
    open_issues = list(iter_open_issues(day_counts, contract))
    notes = tuple(_iter_duplicate_notes(day_counts, store_names))
    if selected_day is None:
        return DailyStatus(
            contract=contract,
            day=None,
            store=store,
            counts=day_counts,
            anomalies=open_issues if day_counts.height else [describe_empty_day([])],
            missing_stores=[],
            store_names=store_names,
            usual_scores={},
            history_day_count=0,
            is_expected=False,
            notes=notes,
        )

    comparison = DayComparison(counts, rule_set, selected_day, store, day_counts, store_names)
    anomalies = [*comparison.iter_coverage_anomalies(deletions), *open_issues]
    anomalies += comparison.detect_metric_anomalies()
    if control_totals is not None and day_counts.height:
        anomalies += comparison.detect_total_mismatches(control_totals)
    if not open_issues:
        anomalies += comparison.iter_early_warnings()
    if now and day is None:
        overdue = detect_overdue_day(counts, comparison.calendar, latest_day=selected_day, now=now)
        if overdue:
            anomalies.insert(0, overdue)
    anomalies.sort(key=lambda anomaly: _rank_anomaly(anomaly, contract))
    return DailyStatus(
        contract=contract,
        day=selected_day,
        store=store,
        counts=day_counts,
        anomalies=anomalies,
        missing_stores=comparison.missing_stores,
        store_names=store_names,
        usual_scores=comparison.compute_usual_scores(),
        history_day_count=comparison.history_day_count,
        is_expected=is_expected(rule_set.decisions, selected_day, store),
        notes=notes,
    )


def _rank_anomaly(anomaly: Anomaly, contract: Contract) -> tuple[bool, bool, float]:
    """Return a sort key: absent data first, then what else stops the day, then by amount."""
    is_absent = anomaly.kind in (model.OVERDUE, model.NOTHING_ARRIVED)
    return not is_absent, not is_stopping(anomaly, contract), -(anomaly.amount or 0)


def _iter_duplicate_notes(day_counts: pl.DataFrame, store_names: StoreNames) -> Iterator[str]:
    duplicates = add_row_states(day_counts).filter(pl.col("duplicates") > 0)
    if duplicates.is_empty():
        return
    rows = format_count(int(duplicates["duplicates"].sum()), "row")
    stores = duplicates["store"].drop_nulls().unique().sort()
    sender = store_names.format_stores(stores) or "The shop"
    yield f"{sender} sent {rows} again. Duplicates are dropped, so each sale counts once."
