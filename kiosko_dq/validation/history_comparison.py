"""A batch beside its source's history: its reference prices, and the copies of its sales."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import polars as pl

from kiosko_dq.deduplication.match_types import Match
from kiosko_dq.deduplication.matching import StoredMatches, match_stored_rows
from kiosko_dq.deduplication.within_file import DuplicateGroups
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.history import History
from kiosko_dq.delivery.line_references import expand_line_ranges
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.pricing.accuracy import PriceAssessment
from kiosko_dq.pricing.price_book import PriceBook
from kiosko_dq.table import dq_columns

# What a patch file's row was quarantined as, by its rule's kind.
_MATCH_BY_RULE_KIND = {
    "resend": Match.REJECTED_COPY,
    "duplicated_batch": Match.ROW_COPY,
    "collision": Match.ORDER_CONFLICT,
    "correction": Match.SUSPECTED,
}


@dataclass(frozen=True)
class HistoryComparison:
    """Everything here is computed once, whatever price tolerances are then tried."""

    statistics: BatchStatistics
    history: History = field(default_factory=History)
    prices_before_day: Mapping[date, pl.DataFrame] = field(default_factory=dict)
    """For a day series, the learned prices before each day. They replace `history.prices`."""

    @property
    def is_day_series(self) -> bool:
        """Whether each day of the batch is a part of the history of the days after it."""
        return bool(self.prices_before_day)

    @cached_property
    def price_book(self) -> PriceBook:
        statistics = self.statistics
        if not self.is_day_series:
            return PriceBook.from_rule_set(statistics.rule_set, self.history.prices)
        excluded_files = {
            file_id: day
            for part, day in statistics.partitions.frame["part", "day"].iter_rows()
            for file_id in statistics.deliveries[part].history_file_ids
        }
        return PriceBook.from_daily_history(
            statistics.rule_set, self.prices_before_day, excluded_files
        )

    @cached_property
    def prices(self) -> PriceAssessment:
        return PriceAssessment.from_sales(
            self.statistics.sales, self.statistics.partitions, self.price_book
        )

    @cached_property
    def chosen_rows(self) -> pl.Series:
        """The rows that a patch has kept of their key conflicts."""
        rows = [
            self._find_rows(index, [patch.line for patch in delivery.patches if patch.chosen])
            for index, delivery in enumerate(self.statistics.deliveries)
        ]
        return pl.concat(rows)

    @cached_property
    def decided_rows(self) -> pl.DataFrame:
        """Each `row` whose `match` is known without comparing it, and so is not compared."""
        frames = [pl.DataFrame(schema={"row": pl.UInt32, "match": pl.String})]
        for index, delivery in enumerate(self.statistics.deliveries):
            for match, lines in self._list_decided_lines(delivery).items():
                rows = self._find_rows(index, lines).to_frame()
                frames.append(rows.with_columns(match=pl.lit(match.value)))
        return pl.concat(frames)

    @cached_property
    def duplicate_groups(self) -> DuplicateGroups:
        """The copies within each file."""
        return DuplicateGroups.from_batch(self.statistics, self.decided_rows["row"])

    @cached_property
    def stored_matches(self) -> StoredMatches:
        """The matches with other files. A duplicated batch has its original in its own file."""
        excluded_rows = pl.concat([self.decided_rows["row"], self.duplicate_groups.batch_rows])
        return match_stored_rows(self.statistics, self.history, excluded_rows)

    @cached_property
    def remaining_counts(self) -> pl.DataFrame:
        """`history.partition_counts`, without the partitions that the batch mostly withdraws."""
        counts = self.history.partition_counts
        withdrawn = self.stored_matches.withdrawn["stored"]
        if withdrawn.is_empty() or counts.is_empty():
            return counts
        partition = ["id", "store", "day"]
        withdrawn_counts = (
            self.history.candidate_rows[withdrawn]
            .group_by(id=dq_columns.RUN, store=dq_columns.STORE, day=dq_columns.DAY)
            .len("withdrawn")
        )
        joined = counts.join(
            withdrawn_counts, partition, "left", nulls_equal=True, maintain_order="left"
        )
        return joined.filter(2 * pl.col("withdrawn").fill_null(0) <= pl.col("rows")).drop(
            "withdrawn"
        )

    def list_corrected_deliveries(self, delivery_index: int) -> list[str]:
        """Return the ids of the stored deliveries that one delivery has an open question about."""
        disputed = self.stored_matches.disputed
        if disputed.is_empty():
            return []
        indexes = disputed.filter("is_questioned", part=delivery_index)["stored"].sort()
        delivery_ids = self.history.candidate_rows[dq_columns.DELIVERY][indexes]
        return delivery_ids.unique(maintain_order=True).to_list()

    def _list_decided_lines(self, delivery: Delivery) -> dict[Match, list[int]]:
        rejected_copies = self.statistics.rule_set.decisions.rejected_copies
        lines = [line for owner, line in rejected_copies if delivery.has_id_in([owner])]
        if delivery.duplicate_lines:
            lines += expand_line_ranges(delivery.duplicate_lines).to_list()
        lines_by_match = {Match.REJECTED_COPY: lines} if lines else {}
        if not delivery.is_complete:
            # The rows that these repeat are in an original that was never saved.
            for patch in delivery.patches:
                if patch.repeats in _MATCH_BY_RULE_KIND:
                    match = _MATCH_BY_RULE_KIND[patch.repeats]
                    lines_by_match.setdefault(match, []).append(patch.line)
        return lines_by_match

    def _find_rows(self, delivery_index: int, lines: list[int]) -> pl.Series:
        """Return the batch's row indexes for `lines` of one delivery."""
        if not lines:
            return pl.Series("row", dtype=pl.UInt32)
        is_selected = self.statistics.deliveries[delivery_index].get_line_numbers().is_in(lines)
        offset = self.statistics.delivery_offsets[delivery_index]
        return (is_selected.arg_true() + offset).alias("row")
