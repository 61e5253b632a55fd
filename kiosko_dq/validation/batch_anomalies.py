"""Runs anomaly detection on the partitions of a batch, against the source's saved days."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from kiosko_dq.anomalies.cross_store import detect_cross_store_anomalies, find_candidate_days
from kiosko_dq.anomalies.detection import PartitionDetector
from kiosko_dq.anomalies.exemptions import is_expected
from kiosko_dq.anomalies.model import Anomaly
from kiosko_dq.anomalies.partition_counts import aggregate_metrics, select_comparable_partitions
from kiosko_dq.anomalies.store_coverage import StoreCalendar, describe_missing_stores
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.anomalies.thresholds import HISTORY_WINDOW_DAYS
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.validation.history_comparison import HistoryComparison

type _Partition = dict[str, Any]
"""A row of `_Step.partitions`."""

_STORE_DAY = ["store", "day"]
_FILE_COLUMNS = ["id", "store", "day", "is_in_batch"]
# With fewer saved and trusted days than this, not even a row count can be called anomalous.
_MIN_KNOWN_DAYS = 3


@dataclass(frozen=True)
class BatchAnomalies:
    """The anomalies of a batch's partitions."""

    by_partition: list[tuple[int, Anomaly]]
    """Each anomaly, after the index of its partition."""
    is_volume_assessed: np.ndarray
    """Whether each partition's row count was compared with the history."""
    store_names: StoreNames


def detect_batch_anomalies(comparison: HistoryComparison, counts: pl.DataFrame) -> BatchAnomalies:
    """Compare `counts`, which has a row for each partition of the batch, with the history."""
    statistics = comparison.statistics
    rule_set = statistics.rule_set
    saved = comparison.remaining_counts
    saved = select_comparable_partitions(saved) if saved.height else counts.clear()
    is_volume_assessed = np.zeros(counts.height, bool)
    has_history = comparison.is_day_series or _has_enough_days(saved, rule_set)
    if statistics.read_error or not has_history:
        return BatchAnomalies([], is_volume_assessed, StoreNames())

    is_complete = pl.Series([delivery.is_complete for delivery in statistics.deliveries])
    batch = counts.with_row_index("partition_index").filter(
        is_complete.gather(counts["part"]), pl.col("accepted") > 0, stray=0
    )
    # A store's day may arrive in several files, so those that are saved are added to this one.
    same_days = saved.join(batch, on=_STORE_DAY, how="semi", nulls_equal=True)
    current = aggregate_metrics(pl.concat([batch, same_days], how="diagonal_relaxed"), *_STORE_DAY)
    current = current.drop("partition_index")
    current_partitions = (
        current.select(_STORE_DAY)
        .with_row_index("row_index")
        .join(batch[*_STORE_DAY, "partition_index"], _STORE_DAY, nulls_equal=True)
        .sort("row_index", "partition_index")
        .unique("row_index", keep="first", maintain_order=True)
    )

    known = saved.with_columns(is_in_batch=0)
    if comparison.is_day_series:
        batch_counts = select_comparable_partitions(counts).with_columns(
            id=pl.col("part").cast(pl.String), is_in_batch=1
        )
        known = pl.concat([known, batch_counts], how="diagonal_relaxed")
        previous = aggregate_metrics(known, *_STORE_DAY)
        steps = [
            _Step(partitions, _is_known_on(day))
            for (day,), partitions in current_partitions.sort("day", "row_index").group_by(
                "day", maintain_order=True
            )
        ]
    else:
        other_days = saved.join(batch, on=_STORE_DAY, how="anti", nulls_equal=True)
        previous = aggregate_metrics(other_days, *_STORE_DAY)
        steps = [_Step(current_partitions, pl.lit(True))]

    detector = _Detector(
        current=current,
        previous=previous,
        known=known,
        store_days=pl.concat([saved[_STORE_DAY], select_comparable_partitions(counts)[_STORE_DAY]]),
        rule_set=rule_set,
        store_names=StoreNames.from_counts(saved, counts),
    )
    by_partition = []
    for step in steps:
        assessed_indexes, anomalies = detector.run_step(step)
        is_volume_assessed[assessed_indexes] = True
        by_partition += anomalies
    return BatchAnomalies(by_partition, is_volume_assessed, detector.store_names)


@dataclass(frozen=True)
class _Step:
    """Partitions that have the same history: a whole batch, or one day of a day series."""

    partitions: pl.DataFrame
    """Their `store`, `day`, `row_index` in the current metrics, and `partition_index`."""
    is_known: pl.Expr
    """Selects their history from the known partitions."""


@dataclass(frozen=True)
class _Detector:
    """Runs every kind of detection, one step after another."""

    current: pl.DataFrame
    previous: pl.DataFrame
    """The metrics of each store and day that any step has in its history."""
    known: pl.DataFrame
    """The counts that `previous` sums, each with the `id` of its file."""
    store_days: pl.DataFrame
    """The `store` and `day` of the saved partitions and the batch's, even with no accepted row."""
    rule_set: RuleSet
    store_names: StoreNames

    def run_step(self, step: _Step) -> tuple[list[int], list[tuple[int, Anomaly]]]:
        """Return the partitions whose row count is assessed, and each anomaly after its own."""
        partitions = step.partitions.rows(named=True)
        assessed_indexes = []
        anomalies = []
        for partition in partitions:
            comparison = self._partition_detector.compare_partition(partition["row_index"])
            anomalies += [(partition, anomaly) for anomaly in comparison.anomalies]
            if comparison.is_volume_assessed:
                assessed_indexes.append(partition["partition_index"])
        if any(partition["day"] in self._cross_store_days for partition in partitions):
            cross_store_anomalies = detect_cross_store_anomalies(
                self.current[step.partitions["row_index"]],
                self.previous.filter(step.is_known),
                self.rule_set.contract,
                self.store_names,
            )
            anomalies += [(partitions[index], anomaly) for index, anomaly in cross_store_anomalies]
        anomalies = [
            (partition, anomaly)
            for partition, anomaly in anomalies
            if not is_expected(self.rule_set.decisions, partition["day"], partition["store"])
        ]
        if self.rule_set.contract.get_action("missing_store") != "off":
            anomalies += self._iter_missing_stores(partitions, step.is_known)
        for partition, _ in anomalies:
            self._partition_detector.mark_anomalous(partition["row_index"])
        return assessed_indexes, [
            (partition["partition_index"], anomaly) for partition, anomaly in anomalies
        ]

    def _iter_missing_stores(
        self, partitions: list[_Partition], is_known: pl.Expr
    ) -> Iterator[tuple[_Partition, Anomaly]]:
        """Yield an anomaly for each day that lacks an expected store, on its first partition."""
        partitions_by_day: dict[date, list[_Partition]] = defaultdict(list)
        for partition in partitions:
            if partition["day"]:
                partitions_by_day[partition["day"]].append(partition)
        for day, day_partitions in partitions_by_day.items():
            sending_stores = {partition["store"] for partition in day_partitions}
            missing_stores = self._calendar.find_expected_stores(day) - sending_stores
            if missing_stores:
                # A late or a corrected file lacks the stores that an earlier file has brought.
                missing_stores -= set(self.store_days.filter(day=day)["store"])
            if missing_stores and self._can_show_missing_stores(is_known):
                anomaly = describe_missing_stores(
                    sorted(missing_stores), self.previous, day, self.store_names
                )
                yield day_partitions[0], anomaly

    def _can_show_missing_stores(self, is_known: pl.Expr) -> bool:
        known = self.known.select(pl.selectors.by_name(_FILE_COLUMNS, require_all=False))
        known = known.filter(is_known)
        return _has_one_file_per_day(known) and _has_enough_days(known, self.rule_set)

    @cached_property
    def _partition_detector(self) -> PartitionDetector:
        return PartitionDetector.from_metrics(
            self.current, self.previous, self.rule_set, self.store_names
        )

    @cached_property
    def _cross_store_days(self) -> set[date]:
        metrics = pl.concat([self.current, self.previous], how="diagonal_relaxed")
        return find_candidate_days(metrics.unique(_STORE_DAY, keep="first"))

    @cached_property
    def _calendar(self) -> StoreCalendar:
        return StoreCalendar.from_partitions(self.previous, self.rule_set)


def _is_known_on(day: date) -> pl.Expr:
    """Test whether a partition is in the history of the deliveries of `day` in a day series."""
    is_in_window = pl.col("day").is_between(day - timedelta(HISTORY_WINDOW_DAYS), day)
    return is_in_window & ((pl.col("day") < day) | (pl.col("is_in_batch") == 0))


def _has_enough_days(saved: pl.DataFrame, rule_set: RuleSet) -> bool:
    days = pl.concat([saved["day"], rule_set.history.volumes["day"]])
    return days.n_unique() >= _MIN_KNOWN_DAYS


def _has_one_file_per_day(saved: pl.DataFrame) -> bool:
    """Return whether the source usually sends all of its stores in one file.

    If it does not, one file cannot show that a store is missing. Only the daily status can.
    """
    if "id" not in saved or saved["store"].n_unique() < 2:
        return False
    return bool(saved.group_by("day").agg(pl.col("id").n_unique())["id"].median() == 1)
