"""Compares one saved day with its source's previous days: its stores, metrics and totals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import polars as pl

from kiosko_dq.anomalies import model
from kiosko_dq.anomalies.control_totals import detect_total_mismatches
from kiosko_dq.anomalies.cross_store import detect_cross_store_anomalies
from kiosko_dq.anomalies.detection import PartitionDetector
from kiosko_dq.anomalies.exemptions import is_expected, remove_expected_stores
from kiosko_dq.anomalies.model import ALL_STORES, Anomaly, Deletion, merge_anomalies
from kiosko_dq.anomalies.partition_counts import (
    OVERNIGHT_END_MINUTE,
    aggregate_metrics,
    list_sending_stores,
    select_comparable_partitions,
)
from kiosko_dq.anomalies.store_coverage import (
    StoreCalendar,
    describe_deletions,
    describe_missing_stores,
    describe_new_stores,
)
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.anomalies.thresholds import HISTORY_WINDOW_DAYS, MIN_HISTORY_DAYS
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import DIMENSIONS, Dimension
from kiosko_dq.rules.scorecard import Scorecard, compute_scores_by
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.formatting import format_percentage

# The chain is compared with the previous days on which this share of today's stores had sent.
_MIN_CHAIN_COVERAGE = 0.9
# Until there is a history to compare with, warnings on a larger share of the rows are a reason.
_MAX_EARLY_WARNING_SHARE = 0.1
_ROW_DIMENSIONS: tuple[Dimension, ...] = ("completeness", "validity", "consistency", "accuracy")


@dataclass(frozen=True)
class DayComparison:
    """Compares one day with its source's previous days."""

    counts: pl.DataFrame
    rule_set: RuleSet
    day: date
    store: str | None
    day_counts: pl.DataFrame
    store_names: StoreNames

    @property
    def contract(self) -> Contract:
        return self.rule_set.contract

    @cached_property
    def window_counts(self) -> pl.DataFrame:
        """The comparable partitions of all stores, in the history window and on the day itself."""
        window_start = self.day - timedelta(days=HISTORY_WINDOW_DAYS)
        in_window = pl.col("day").is_between(window_start, self.day)
        return select_comparable_partitions(self.counts.filter(in_window))

    @cached_property
    def previous_counts(self) -> pl.DataFrame:
        previous = self.window_counts.filter(pl.col("day") < self.day)
        return previous.filter(store=self.store) if self.store else previous

    @cached_property
    def previous_metrics(self) -> pl.DataFrame:
        return aggregate_metrics(self.previous_counts, "store", "day")

    @cached_property
    def history_day_count(self) -> int:
        return self.previous_counts["day"].n_unique()

    @cached_property
    def calendar(self) -> StoreCalendar:
        return StoreCalendar.from_partitions(self.window_counts, self.rule_set)

    @cached_property
    def missing_stores(self) -> list[str]:
        has_stores = self.contract.roles.store and not self.store
        if not has_stores or self.contract.get_action("missing_store") == "off":
            return []
        expected_stores = self.calendar.find_expected_stores(self.day)
        return sorted(expected_stores - set(list_sending_stores(self.day_counts)))

    def iter_coverage_anomalies(self, deletions: Sequence[Deletion]) -> Iterator[Anomaly]:
        """Yield that the day is empty, or else its missing and its new stores."""
        deletions = [
            deletion
            for deletion in deletions
            if deletion.day == self.day and self.store in (None, deletion.store)
        ]
        if self._is_empty():
            is_exempt = is_expected(self.rule_set.decisions, self.day, self.store)
            if not is_exempt and not self.calendar.is_closure_expected(self.day):
                yield describe_empty_day(deletions)
            return
        deletions = [deletion for deletion in deletions if deletion.store in self.missing_stores]
        deleted_stores = sorted({deletion.store for deletion in deletions if deletion.store})
        if deleted_stores:
            subject = self.store_names.format_stores(deleted_stores)
            text = f"The sales of {subject} are missing. {describe_deletions(deletions)}"
            yield Anomaly("missing_store", text, stores=tuple(deleted_stores))
        silent_stores = [store for store in self.missing_stores if store not in deleted_stores]
        if silent_stores:
            yield describe_missing_stores(
                silent_stores, self.previous_metrics, self.day, self.store_names
            )
        if self.contract.get_action("new_store") != "off" and not self.store:
            previous = self.counts.select("store", "day").filter(pl.col("day") < self.day)
            stores = self._drop_expected_stores(self.day_counts)["store"]
            yield from describe_new_stores(stores, previous, self.rule_set, self.store_names)

    def detect_metric_anomalies(self) -> list[Anomaly]:
        """Compare each store and, since small stores hide what they all show, the whole chain."""
        comparable = select_comparable_partitions(self.day_counts).drop_nulls("day")
        current = aggregate_metrics(self._drop_expected_stores(comparable), "store", "day")
        if current.is_empty():
            return []
        previous = self.previous_metrics
        cross_store = detect_cross_store_anomalies(
            current, previous, self.contract, self.store_names
        )
        anomalies = [anomaly for _, anomaly in cross_store]
        if current.height > 1 and previous.height:
            same_stores = previous.join(current, on="store", how="semi")
            min_store_count = _MIN_CHAIN_COVERAGE * current["store"].count()
            full_days = same_stores.filter(pl.len().over("day") > min_store_count)
            current = pl.concat([current, _sum_stores(current)], how="diagonal_relaxed")
            previous = pl.concat([previous, _sum_stores(full_days)], how="diagonal_relaxed")
        detector = PartitionDetector.from_metrics(
            current, previous, self.rule_set, self.store_names
        )
        for index in range(current.height):
            anomalies += detector.compare_partition(index).anomalies
        return merge_anomalies(anomalies, self.store_names)

    def detect_total_mismatches(self, control_totals: pl.DataFrame) -> list[Anomaly]:
        if self.contract.get_action("till_total") == "off":
            return []
        day_totals = control_totals.filter(day=self.day)
        if self.store:
            day_totals = day_totals.filter(store=self.store)
        mismatches = detect_total_mismatches(
            self.day_counts,
            self._drop_expected_stores(day_totals),
            currency=self.contract.currency,
            store_names=self.store_names,
        )
        return merge_anomalies(mismatches, self.store_names)

    def iter_early_warnings(self) -> Iterator[Anomaly]:
        """Yield widespread warnings, while the history is too short to say if they are usual."""
        is_off = self.contract.get_action(model.FAILURE_RATE) == "off"
        if is_off or self.history_day_count >= MIN_HISTORY_DAYS:
            return
        scorecard = Scorecard.from_counts(
            self._drop_expected_stores(self.day_counts).filter(blocked=0)
        )
        for dimension in _ROW_DIMENSIONS:
            warned_count = scorecard.dimensions[dimension].flagged - scorecard.quarantined
            if warned_count > _MAX_EARLY_WARNING_SHARE * scorecard.rows:
                share = format_percentage(scorecard.dimensions[dimension].flagged / scorecard.rows)
                yield Anomaly(
                    model.FAILURE_RATE,
                    f"{share} of the rows {model.DIMENSION_FAILURES[dimension]}. "
                    "Too few days are saved to say whether that is usual.",
                    column=dimension,
                )

    def compute_usual_scores(self) -> dict[Dimension, float]:
        if self.history_day_count < MIN_HISTORY_DAYS:
            return {}
        medians = compute_scores_by(self.previous_counts, "day").select(DIMENSIONS).median()
        return {
            dimension: medians[dimension][0]
            for dimension in DIMENSIONS
            if medians[dimension].count()
        }

    def _is_empty(self) -> bool:
        """Return whether the day has no rows, other than the previous night's last sales."""
        if self.day_counts.is_empty():
            return True
        is_overnight = (pl.col("stray") == 1) & (pl.col("last") < OVERNIGHT_END_MINUTE)
        return "last" in self.day_counts and bool(
            self.day_counts.select(is_overnight.fill_null(False).all()).item()
        )

    def _drop_expected_stores(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of `frame` whose `store` is not expected to be unusual on the day."""
        stores = remove_expected_stores(self.rule_set.decisions, self.day, set(frame["store"]))
        store_ids = pl.Series(list(stores), dtype=pl.String).implode()
        return frame.filter(pl.col("store").is_in(store_ids, nulls_equal=True))


def _sum_stores(metrics: pl.DataFrame) -> pl.DataFrame:
    """Return the metrics of each day summed over its stores, under the store id `ALL_STORES`."""
    return aggregate_metrics(metrics.with_columns(store=pl.lit(ALL_STORES)), "store", "day")


def describe_empty_day(deletions: Sequence[Deletion]) -> Anomaly:
    """Return the anomaly of a day with no rows: either none came, or they were deleted."""
    text = describe_deletions(deletions) if deletions else "Nothing has arrived for this day."
    return Anomaly(model.NOTHING_ARRIVED, text)
