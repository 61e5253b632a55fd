"""Validates files in order, and as many of them in one pass as leaves each result unchanged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from kiosko_dq.deduplication.scheduling import Group, split_into_day_series
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.services.ingestion import CheckOptions, ReceivedFile, build_file_batches
from kiosko_dq.services.price_history import load_learned_prices
from kiosko_dq.storage.imported_prices import read_daily_prices
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.validation.batch import BatchValidation, validate_batch
from kiosko_dq.validation.day_series import validate_day_series
from kiosko_dq.validation.history_comparison import HistoryComparison

# A pass holds a copy of the baseline for each of its days, and counts its rows several times.
# Beyond these sizes, that costs more than the pass saves.
_MAX_BASELINE_ROWS = 250_000
_MAX_SERIES_ROWS = 500_000
_MAX_SERIES_DAYS = 128
# A pass that ends early has wasted work on its later days. The next pass therefore has one day, and
# each pass that succeeds allows this many times as many.
_GROWTH_FACTOR = 8

type ScheduledValidation = tuple[list[int], BatchValidation]
"""The indexes of some files, and a validation whose first deliveries they are."""


@dataclass(frozen=True)
class _Batch:
    """Files that were scanned as one table, of which the first has the index `offset`."""

    files: Sequence[ReceivedFile]
    statistics: BatchStatistics
    offset: int


@dataclass(frozen=True)
class BatchScheduler:
    """Its caller must stage each validation in `transaction` before it asks for the next one."""

    transaction: Transaction
    options: CheckOptions
    compare_with_history: Callable[[list[int], BatchStatistics], HistoryComparison]
    """Takes the indexes of some files, and their statistics."""
    before_pass: Callable[[], None]

    def iter_validations(
        self, files: Sequence[ReceivedFile], statistics: BatchStatistics | None = None
    ) -> Iterator[ScheduledValidation]:
        """Yield a validation for each of `files`, whose `statistics` may be known already."""
        offset = 0
        for batch_statistics in [statistics] if statistics else self._compute_statistics(files):
            end = offset + len(batch_statistics.deliveries)
            batch = _Batch(files[offset:end], batch_statistics, offset)
            for groups in split_into_day_series(batch_statistics):
                yield from self._validate_series(batch, groups)
            offset = end

    def _validate_series(self, batch: _Batch, groups: list[Group]) -> Iterator[ScheduledValidation]:
        max_day_count = _MAX_SERIES_DAYS
        while groups:
            self.before_pass()
            pass_groups = self._limit_size(batch, groups[:max_day_count])
            indexes = [index for group in pass_groups for index in group.indexes]
            file_indexes = [batch.offset + index for index in indexes]
            statistics = batch.statistics
            if len(indexes) < len(batch.files):
                statistics = self._compute_statistics([batch.files[index] for index in indexes])[0]
            comparison = self.compare_with_history(file_indexes, statistics)
            has_candidates = not comparison.history.candidate_rows.is_empty()

            if len(pass_groups) == 1:
                validation = validate_batch(comparison, self.options.tolerance)
                valid_count = len(indexes)
            elif has_candidates:
                # Which stored rows a file may copy depends on its own day, so such a day is alone.
                max_day_count = _count_days_before_link(comparison, pass_groups)
                continue
            else:
                validation, valid_count = validate_day_series(comparison, self.options.tolerance)
            yield file_indexes[:valid_count], validation

            valid_indexes = set(indexes[:valid_count])
            groups = [group for group in groups if valid_indexes.isdisjoint(group.indexes)]
            is_blocked = any(findings.block_reasons for findings in validation.delivery_findings)
            if has_candidates or is_blocked or valid_count < len(indexes):
                max_day_count = 1
            else:
                max_day_count = min(_GROWTH_FACTOR * max_day_count, _MAX_SERIES_DAYS)

    def _limit_size(self, batch: _Batch, groups: list[Group]) -> list[Group]:
        """Return as many of the first `groups` as one pass should take, and at least one."""
        first_day = groups[0].day
        if len(groups) == 1 or first_day is None:
            return groups[:1]
        snapshot = self.transaction.snapshot
        rule_set = batch.statistics.rule_set
        source = rule_set.contract.name
        # A day's imported prices count only until the day has accepted rows of its own.
        if (read_daily_prices(snapshot.home, source)["day"] >= first_day).any():
            return groups[:1]

        baseline_row_count = (
            rule_set.history.counts.height
            + rule_set.price_list.height
            + load_learned_prices(snapshot, rule_set.contract, first_day).height
            + batch.statistics.sales.unit_prices.n_unique(["product", "price"])
        )
        counts = [snapshot.catalog.get_source_counts(source), batch.statistics.partitions.frame]
        last_day = _find_last_day_within_limit(counts, first_day)
        groups = [group for group in groups if group.day and group.day <= last_day]
        return groups[: max(1, _MAX_BASELINE_ROWS // baseline_row_count)]

    def _compute_statistics(self, files: Sequence[ReceivedFile]) -> list[BatchStatistics]:
        batches = build_file_batches(files, self.options)
        return [statistics for _, statistics in batches if statistics]


def _find_last_day_within_limit(partition_counts: list[pl.DataFrame], first_day: date) -> date:
    """Return the day up to which the rows since `first_day` are within `_MAX_SERIES_ROWS`."""
    days = (
        pl.concat(counts.select("day", "rows") for counts in partition_counts)
        .filter(pl.col("day") >= first_day)
        .group_by("day")
        .sum()
        .sort("day")
        .filter(pl.col("rows").cum_sum() <= _MAX_SERIES_ROWS)
    )
    return max(days["day"], default=first_day)


def _count_days_before_link(comparison: HistoryComparison, groups: list[Group]) -> int:
    """Return how many of `groups` precede the first that is linked to a stored partition, or 1."""
    first_day = min(comparison.history.partition_links["day"], default=date.min)
    return max(1, sum(group.day < first_day for group in groups if group.day))
