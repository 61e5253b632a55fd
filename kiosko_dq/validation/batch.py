"""The entry point of validation: from a history comparison to a verdict on each delivery."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from kiosko_dq.anomalies.model import Anomaly, merge_anomalies
from kiosko_dq.anomalies.thresholds import MIN_HISTORY_DAYS
from kiosko_dq.contract.model import Contract
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.history import History
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.pricing.accuracy import PriceAssessment
from kiosko_dq.rules.freshness import compute_store_lateness
from kiosko_dq.rules.outcomes import RuleOutcomes
from kiosko_dq.rules.partitions import Partitions
from kiosko_dq.rules.scorecard import CAUSE_PREFIX, Score
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.parallel import run_concurrently
from kiosko_dq.validation.batch_anomalies import BatchAnomalies, detect_batch_anomalies
from kiosko_dq.validation.findings import (
    Finding,
    build_file_finding,
    iter_file_findings,
    iter_row_findings,
    list_block_reasons,
    list_forbidden_failures,
)
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.partition_counts import count_by_partition
from kiosko_dq.validation.partition_metrics import compute_partition_metrics
from kiosko_dq.validation.row_outcomes import RowOutcomes

_NOT_ASSESSED = Score(assessed=0, flagged=0)


@dataclass(frozen=True)
class DeliveryFindings:
    """What validation found in one delivery."""

    findings: list[Finding]
    block_reasons: list[str]
    """Why no row is accepted. It is empty unless the delivery is blocked."""
    anomalies: list[Anomaly]
    volume: Score = _NOT_ASSESSED
    """How many partitions had their row count assessed, and how many of those are anomalous."""


@dataclass(frozen=True)
class BatchValidation:
    """The validation of a batch: one delivery, or several that were read as one table."""

    row_outcomes: RowOutcomes
    partitions: Partitions
    counts: pl.DataFrame
    """A row for each of `partitions`. `validation.partition_counts` lists the columns."""
    delivery_findings: list[DeliveryFindings]
    precomputed_metrics: pl.DataFrame | None = None
    has_isolated_rows: bool = False
    """Whether this was returned by `isolate_rows`."""

    @property
    def comparison(self) -> HistoryComparison:
        return self.row_outcomes.comparison

    @property
    def statistics(self) -> BatchStatistics:
        return self.row_outcomes.statistics

    @property
    def history(self) -> History:
        return self.row_outcomes.history

    @property
    def prices(self) -> PriceAssessment:
        return self.row_outcomes.prices

    @property
    def tolerance(self) -> float:
        return self.row_outcomes.tolerance

    @property
    def rule_outcomes(self) -> RuleOutcomes:
        return self.row_outcomes.rule_outcomes

    @property
    def rule_set(self) -> RuleSet:
        return self.statistics.rule_set

    @property
    def contract(self) -> Contract:
        return self.statistics.contract

    @property
    def deliveries(self) -> Sequence[Delivery]:
        return self.statistics.deliveries

    @cached_property
    def is_quarantined(self) -> pl.Series:
        """Whether each row is quarantined, by a rule or because its delivery is blocked."""
        is_blocked = self.counts["blocked"].to_numpy() > 0
        if not is_blocked.any():
            return self.row_outcomes.is_quarantined
        is_row_blocked = pl.Series(is_blocked.take(self.partitions.row_codes))
        return self.row_outcomes.is_quarantined | is_row_blocked

    @cached_property
    def metrics(self) -> pl.DataFrame:
        """The metrics of each partition. A blocked delivery's `revenue` is moved to `withheld`."""
        if self.statistics.read_error:
            return pl.DataFrame()
        metrics = self.precomputed_metrics
        if metrics is None:
            metrics = compute_partition_metrics(self.row_outcomes)
        if "revenue" not in metrics:
            return metrics
        blocked_revenue = pl.when(self.counts["blocked"] > 0).then("revenue").otherwise(0.0)
        discounts = pl.selectors.by_name("discounts", require_all=False)
        return metrics.with_columns(
            pl.when(self.counts["blocked"] == 0).then(discounts).otherwise(0.0).name.keep(),
            revenue=pl.col("revenue") - blocked_revenue,
            withheld=pl.col("withheld") + blocked_revenue,
        )

    def isolate_rows(self, row_indexes: pl.Series) -> BatchValidation:
        """Return a validation whose first result covers only `row_indexes`.

        The batch must have one delivery. This is how a patch file is reported: its rows are
        validated as part of the whole delivery, and then counted alone.
        """
        partitions = self.partitions.isolate_rows(row_indexes)
        unknown_lateness = pl.Series(dtype=pl.Boolean).clear(partitions.frame.height)
        counts = count_by_partition(self.row_outcomes, partitions, unknown_lateness)
        findings = [
            finding
            for delivery_index, finding in iter_row_findings(self.row_outcomes, partitions)
            if delivery_index == 0
        ]
        whole_delivery = self.delivery_findings[0]
        block_reasons = whole_delivery.block_reasons or list_block_reasons(
            findings,
            row_count=len(row_indexes),
            quarantined_count=int(self.row_outcomes.is_quarantined[row_indexes].sum()),
            max_quarantined=None,
        )
        delivery_findings = [DeliveryFindings(findings, block_reasons, []), whole_delivery]
        return BatchValidation(
            row_outcomes=self.row_outcomes,
            partitions=partitions,
            counts=_quarantine_blocked_deliveries(counts, delivery_findings),
            delivery_findings=delivery_findings,
            has_isolated_rows=True,
        )


def validate_batch(
    comparison: HistoryComparison, tolerance: float | None = None
) -> BatchValidation:
    """Validate the deliveries of `comparison` at a price `tolerance`, by default the contract's."""
    row_outcomes = RowOutcomes.from_comparison(comparison, tolerance)
    statistics = comparison.statistics
    partitions = row_outcomes.partitions
    # The newest sales of a delivery may be among those that a later one has withdrawn.
    arrival_times = [
        None if delivery.withdrawn_lines else delivery.arrival_time
        for delivery in statistics.deliveries
    ]
    lateness = compute_store_lateness(partitions.frame, statistics.contract, arrival_times)
    counts, row_findings = run_concurrently(
        statistics.row_count,
        lambda: count_by_partition(row_outcomes, partitions, lateness["late"]),
        lambda: list(iter_row_findings(row_outcomes, partitions)),
    )
    file_findings = list(iter_file_findings(row_outcomes, lateness))

    metrics = _compute_metrics_if_comparable(row_outcomes)
    anomalies = detect_batch_anomalies(
        comparison, counts if metrics is None else counts.hstack(metrics)
    )
    counts = _add_file_level_causes(counts, file_findings, anomalies)
    delivery_findings = _group_by_delivery(
        statistics, counts, [*row_findings, *file_findings], anomalies
    )
    return BatchValidation(
        row_outcomes=row_outcomes,
        partitions=partitions,
        counts=_quarantine_blocked_deliveries(counts, delivery_findings),
        delivery_findings=delivery_findings,
        precomputed_metrics=metrics,
    )


def _compute_metrics_if_comparable(row_outcomes: RowOutcomes) -> pl.DataFrame | None:
    """Return the partition metrics, or None if the history has too few days to compare them with.

    They cost a pass over the rows, which a check that saves nothing can then skip.
    """
    if row_outcomes.comparison.is_day_series:
        return compute_partition_metrics(row_outcomes)
    saved_counts = row_outcomes.history.partition_counts
    if row_outcomes.statistics.read_error or saved_counts.is_empty():
        return None
    if saved_counts["day"].n_unique() < MIN_HISTORY_DAYS:
        return None
    return compute_partition_metrics(row_outcomes)


def _add_file_level_causes(
    counts: pl.DataFrame, file_findings: Sequence[tuple[int, Finding]], anomalies: BatchAnomalies
) -> pl.DataFrame:
    """Return `counts` with a `cause_` column for each kind of file finding and anomaly.

    The partitions that they concern have 1 in that column and in `warned`.
    """
    delivery_indexes = counts["part"].to_numpy()
    flags: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(counts.height, np.int64))
    for delivery_index, finding in file_findings:
        # Lateness is already counted, for the late stores alone.
        if finding.rule != "late":
            start, end = np.searchsorted(delivery_indexes, [delivery_index, delivery_index + 1])
            flags[finding.rule][start:end] = 1
    for partition_index, anomaly in anomalies.by_partition:
        flags[anomaly.kind][partition_index] = 1
    flags.setdefault("volume", np.zeros(counts.height, np.int64))
    return counts.with_columns(
        *(pl.Series(CAUSE_PREFIX + kind, is_flagged) for kind, is_flagged in flags.items()),
        warned=pl.Series(np.maximum.reduce([counts["warned"].to_numpy(), *flags.values()])),
    )


def _group_by_delivery(
    statistics: BatchStatistics,
    counts: pl.DataFrame,
    indexed_findings: Sequence[tuple[int, Finding]],
    anomalies: BatchAnomalies,
) -> list[DeliveryFindings]:
    """Return each delivery's findings and anomalies, and decide whether it is blocked."""
    contract = statistics.contract
    delivery_indexes = counts["part"].to_numpy()
    findings_by_delivery: dict[int, list[Finding]] = defaultdict(list)
    for index, finding in indexed_findings:
        findings_by_delivery[index].append(finding)
    anomalies_by_delivery: dict[int, list[Anomaly]] = defaultdict(list)
    for partition_index, anomaly in anomalies.by_partition:
        anomalies_by_delivery[delivery_indexes[partition_index]].append(anomaly)

    row_counts = np.diff(statistics.delivery_offsets)
    quarantined_counts = np.bincount(delivery_indexes, counts["quarantined"].to_numpy())
    duplicate_counts = np.bincount(delivery_indexes, counts["duplicates"].to_numpy())
    assessed_volumes = np.bincount(delivery_indexes, anomalies.is_volume_assessed)
    flagged_volumes = np.bincount(delivery_indexes, counts[f"{CAUSE_PREFIX}volume"].to_numpy())

    withholding_indexes = _find_partly_failed_deliveries(statistics.rule_set, counts, anomalies)

    results = []
    for index, delivery in enumerate(statistics.deliveries):
        merged_anomalies = merge_anomalies(anomalies_by_delivery[index], anomalies.store_names)
        day_findings = [
            build_file_finding(contract, delivery, kind=anomaly.kind, message=anomaly.text)
            for anomaly in merged_anomalies
        ]
        if index in withholding_indexes:
            day_findings = [replace(finding, action="warn") for finding in day_findings]
        findings = findings_by_delivery[index] + day_findings
        if statistics.read_error:
            block_reasons = [str(statistics.read_error)]
        elif delivery.is_superseded_in_part:
            # What remains of it may be no rows, or only quarantined ones.
            block_reasons = list_forbidden_failures(findings)
        else:
            block_reasons = list_block_reasons(
                findings,
                row_count=int(row_counts[index]),
                quarantined_count=int(quarantined_counts[index]),
                duplicate_count=int(duplicate_counts[index]),
                max_quarantined=None if delivery.patches else contract.max_quarantined,
            )
        volume = Score(assessed=int(assessed_volumes[index]), flagged=int(flagged_volumes[index]))
        results.append(DeliveryFindings(findings, block_reasons, merged_anomalies, volume))
    return results


def _find_partly_failed_deliveries(
    rule_set: RuleSet, counts: pl.DataFrame, anomalies: BatchAnomalies
) -> set[int]:
    """Return the indexes of the deliveries that a `fail` rule of a day must not block.

    Each has a partition that breaks no such rule. Exports withhold its other partitions.
    """
    failures = [
        (index, anomaly)
        for index, anomaly in anomalies.by_partition
        if rule_set.contract.get_action(anomaly.kind) == "fail"
    ]
    if not failures or not rule_set.can_withhold_partitions:
        return set()
    # The anomaly of a missing store is attached to a partition of another store.
    failed_indexes = [index for index, anomaly in failures if anomaly.kind != "missing_store"]
    is_failed = pl.int_range(pl.len()).is_in(failed_indexes)
    return set(counts.filter(~is_failed, pl.col("accepted") > 0, stray=0)["part"])


def _quarantine_blocked_deliveries(
    counts: pl.DataFrame, delivery_findings: Sequence[DeliveryFindings]
) -> pl.DataFrame:
    """Return `counts` with `blocked` set, and every row of a blocked delivery quarantined."""
    is_delivery_blocked = pl.Series(
        [bool(findings.block_reasons) for findings in delivery_findings]
    )
    is_blocked = is_delivery_blocked.gather(counts["part"])
    accepted_count = pl.when(is_blocked).then(0).otherwise("accepted")
    return counts.with_columns(
        blocked=is_blocked.cast(pl.Int64),
        accepted=accepted_count,
        quarantined=pl.col("rows") - accepted_count,
    )
