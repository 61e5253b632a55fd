"""The `ValidationResult` of each delivery in a batch that has just been validated."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from kiosko_dq.anomalies.model import Anomaly
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.rules.sales import to_amount_series
from kiosko_dq.rules.scorecard import Scorecard
from kiosko_dq.table.dq_columns import AMOUNT, LINE
from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.validation.batch import BatchValidation
from kiosko_dq.validation.duplicate_listing import (
    build_duplicate_listing,
    count_duplicate_groups,
    describe_coincident_rows,
    get_key_scope_advice,
)
from kiosko_dq.validation.flagged_rows import build_row_flags, iter_explained_rows
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.price_counts import count_prices
from kiosko_dq.validation.result import ALL_ROWS, ValidationResult

_MAX_LISTED_SKIPPED_LINES = 1_000
_NO_REPEATED_KEYS = dict.fromkeys(("resends", "collisions", "rows_involved", "extra_rows"), 0)


def split_batch_results(validation: BatchValidation) -> list[InMemoryResult]:
    """Return a result for each delivery of `validation`, in order."""
    batch = _BatchFrames(validation)
    return [InMemoryResult(batch, index) for index in range(len(validation.deliveries))]


@dataclass(frozen=True)
class _BatchFrames:
    """Frames that are computed once for a whole batch, and that each delivery takes a slice of.

    For many small files, this is far faster than computing a frame for each.
    """

    validation: BatchValidation

    @property
    def has_several_deliveries(self) -> bool:
        return len(self.validation.deliveries) > 1

    @cached_property
    def totals(self) -> list[dict[str, Any]]:
        """The sums of each delivery's partition counts."""
        by_delivery = self.validation.counts.group_by("part", maintain_order=True)
        return by_delivery.agg(pl.selectors.numeric().sum()).to_dicts()

    @cached_property
    def counts(self) -> pl.DataFrame:
        return self.validation.counts.drop("part")

    @cached_property
    def counts_with_metrics(self) -> pl.DataFrame:
        return self.counts.hstack(self.validation.metrics)

    @cached_property
    def row_flags(self) -> pl.DataFrame:
        return build_row_flags(self.validation)

    @cached_property
    def flagged_rows(self) -> pl.DataFrame:
        return pl.concat(iter_explained_rows(self.validation, self.row_flags), rechunk=True)

    @cached_property
    def accepted_row_indexes(self) -> pl.Series:
        return (~self.validation.is_quarantined).arg_true()

    @cached_property
    def accepted_rows(self) -> pl.DataFrame:
        return pl.concat(self.iter_typed_rows(~self.validation.is_quarantined))

    @cached_property
    def price_counts(self) -> tuple[pl.Series, pl.DataFrame]:
        """The delivery index of each price count, and the price counts."""
        counts = count_prices(self.validation)
        return counts["part"], counts.drop("part")

    @cached_property
    def duplicate_rows(self) -> tuple[pl.Series, pl.DataFrame]:
        """The delivery index of each duplicate row, and the rows."""
        return build_duplicate_listing(self.validation)

    @cached_property
    def repeated_key_counts(self) -> dict[int, dict[str, int]]:
        return count_duplicate_groups(self.validation)

    def iter_typed_rows(self, mask: pl.Series) -> Iterator[pl.DataFrame]:
        """Yield the typed rows for which `mask` is true, with `dq_line`, in at least one block."""

        def select_rows(block: TypedBlock) -> pl.DataFrame:
            block_mask = mask.slice(block.block.first_row, len(block))
            return block.to_frame().with_columns(block.block.get_line_numbers()).filter(block_mask)

        typed_table = self.validation.statistics.typed_table
        if mask.any():
            return map_in_parallel(select_rows, typed_table.iter_blocks())
        return map(select_rows, typed_table.select_rows(pl.Series(dtype=pl.UInt32)))


@dataclass(frozen=True)
class InMemoryResult(ValidationResult):
    """The result of one delivery. Unlike a saved run, it also has the delivery and its batch."""

    _batch: _BatchFrames
    delivery_index: int

    @property
    def validation(self) -> BatchValidation:
        return self._batch.validation

    @property
    def comparison(self) -> HistoryComparison:
        return self.validation.comparison

    @property
    def statistics(self) -> BatchStatistics:
        return self.validation.statistics

    @property
    def contract(self) -> Contract:
        return self.validation.contract

    @property
    def delivery(self) -> Delivery:
        return self.validation.deliveries[self.delivery_index]

    @property
    def delivery_id(self) -> str:
        return self.delivery.id

    @property
    def anomalies(self) -> list[Anomaly]:
        return self.validation.delivery_findings[self.delivery_index].anomalies

    @cached_property
    def counts(self) -> pl.DataFrame:
        counts = self._batch.counts[self._find_slice(self.validation.counts["part"])]
        if self.validation.has_isolated_rows:
            # The isolated rows may leave some of the delivery's partitions empty.
            return counts.filter(pl.col("rows") > 0)
        return counts

    @property
    def metrics(self) -> pl.DataFrame:
        """The metrics of each partition in `counts`."""
        return self.validation.metrics[self._find_slice(self.validation.counts["part"])]

    @property
    def counts_with_metrics(self) -> pl.DataFrame:
        # The metrics describe whole deliveries, and so not the isolated rows of a patch.
        if self.validation.has_isolated_rows or self.statistics.read_error:
            return self.counts
        return self._batch.counts_with_metrics[self._find_slice(self.validation.counts["part"])]

    @cached_property
    def scorecard(self) -> Scorecard:
        return Scorecard.from_totals(self._batch.totals[self.delivery_index])

    @cached_property
    def summary(self) -> dict[str, Any]:
        findings = self.validation.delivery_findings[self.delivery_index]
        table = self.delivery.table
        arrival_time = self.delivery.arrival_time

        block_reasons = list(findings.block_reasons)
        notes = [*self.delivery.notes, *self.validation.history.notes]
        advice = get_key_scope_advice(self.validation, self.delivery_index)
        if block_reasons:
            block_reasons += advice
        else:
            notes += advice
        notes += describe_coincident_rows(self.validation, self.delivery_index)

        skipped_lines = []
        if table.skipped_lines.height:
            listed_lines = table.skipped_lines.head(_MAX_LISTED_SKIPPED_LINES)
            skipped_lines = listed_lines.select("line", "reason").to_dicts()

        repeated_key_counts = self._batch.repeated_key_counts
        used_aliases = self.statistics.typed_table.column_match.used_aliases
        return {
            "file": table.name,
            "contract": self.contract.name,
            **self.scorecard.to_json(),
            "blocked": block_reasons,
            "findings": [dict(vars(finding)) for finding in findings.findings],
            "unusual": [anomaly.to_json() for anomaly in findings.anomalies],
            "notes": notes,
            "tolerance": self.validation.tolerance,
            "arrival": arrival_time.isoformat() if arrival_time else None,
            "repeated_keys": repeated_key_counts.get(self.delivery_index, _NO_REPEATED_KEYS),
            "volume": {"judged": findings.volume.assessed, "flagged": findings.volume.flagged},
            "reading": self._summarize_read_options(),
            "lines": {
                "total": table.line_count,
                "malformed": table.malformed_rows.height,
                "skipped": table.skipped_lines.height,
                "multi_line_rows": table.multiline_rows.height,
            },
            "skipped_lines": skipped_lines,
            **({"aliases": used_aliases} if used_aliases else {}),
        }

    def count_flagged_rows(self, predicate: pl.Expr) -> int:
        return self._row_flags.filter(predicate).height

    def iter_flagged_rows(
        self, predicate: pl.Expr, page: slice = ALL_ROWS
    ) -> Iterator[pl.DataFrame]:
        batch = self._batch
        if batch.has_several_deliveries:
            rows = batch.flagged_rows[self._find_slice(batch.row_flags["part"])]
            return iter([rows.filter(predicate)[page]])
        # A single file may be huge, so only the requested rows are read.
        return iter_explained_rows(self.validation, self._row_flags.filter(predicate)[page])

    def iter_accepted_rows(self, *, with_amounts: bool = False) -> Iterator[pl.DataFrame]:
        batch = self._batch
        if batch.has_several_deliveries:
            offset = sum(totals["accepted"] for totals in batch.totals[: self.delivery_index])
            accepted = slice(offset, offset + self.scorecard.accepted)
            blocks = iter([batch.accepted_rows[accepted]])
            row_indexes = batch.accepted_row_indexes[accepted]
        else:
            mask = ~self.validation.is_quarantined
            if self.validation.has_isolated_rows:
                is_isolated = (self.validation.counts["part"] == self.delivery_index).to_numpy()
                mask &= pl.Series(is_isolated.take(self.validation.partitions.row_codes))
            blocks = batch.iter_typed_rows(mask)
            row_indexes = mask.arg_true() if with_amounts else pl.Series()
        return self._add_amounts(blocks, row_indexes.to_numpy()) if with_amounts else blocks

    def _add_amounts(
        self, accepted_blocks: Iterator[pl.DataFrame], row_indexes: np.ndarray
    ) -> Iterator[pl.DataFrame]:
        """Add `dq_amount` to `accepted_blocks`, which hold the batch's rows at `row_indexes`."""
        offset = 0
        for rows in accepted_blocks:
            amounts = self.statistics.sales.get_amounts(row_indexes[offset : offset + rows.height])
            offset += rows.height
            yield rows.with_columns(to_amount_series(amounts).alias(AMOUNT))

    def get_price_counts(self) -> pl.DataFrame:
        delivery_indexes, price_counts = self._batch.price_counts
        return price_counts[self._find_slice(delivery_indexes)]

    def get_duplicate_rows(self) -> pl.DataFrame:
        delivery_indexes, duplicate_rows = self._batch.duplicate_rows
        return duplicate_rows[self._find_slice(delivery_indexes)]

    @cached_property
    def patched_lines(self) -> list[int]:
        """The lines that may be accepted because of a patch.

        If this result covers only the rows of a patch file, those are all of its accepted lines.
        """
        if self.validation.has_isolated_rows:
            return [line for rows in self.iter_accepted_rows() for line in rows[LINE]]
        return [patch.line for patch in self.delivery.patches]

    def get_quarantined_lines(self) -> pl.Series:
        """Return the line number of each quarantined row of the whole delivery."""
        offsets = self.statistics.delivery_offsets
        rows = slice(offsets[self.delivery_index], offsets[self.delivery_index + 1])
        return self.delivery.get_line_numbers().filter(self.validation.is_quarantined[rows])

    def get_duplicate_lines(self) -> pl.Series:
        """Return the line number of each of the delivery's rows that is a duplicate."""
        start, end = self.statistics.delivery_offsets[self.delivery_index :][:2]
        rows = self.validation.row_outcomes.resolution.duplicate_rows.to_numpy()
        delivery_rows = pl.Series(rows[(rows >= start) & (rows < end)] - start)
        return (
            self.delivery.get_line_numbers()[delivery_rows] if len(delivery_rows) else delivery_rows
        )

    def _summarize_read_options(self) -> dict[str, Any]:
        """Return the file's layout, and the decimal mark or date order of each column."""
        layout = self.delivery.table.read_options.to_layout_options()
        summary = layout.model_dump(exclude_none=True)
        resolved_formats = self.statistics.typed_table.parser.resolved_formats
        for (column, setting), choice in sorted(resolved_formats.items()):
            summary.setdefault(setting, {})[column] = choice
        return summary

    @property
    def _row_flags(self) -> pl.DataFrame:
        row_flags = self._batch.row_flags
        return row_flags[self._find_slice(row_flags["part"])]

    def _find_slice(self, sorted_delivery_indexes: pl.Series) -> slice:
        """Return the slice of a batch's frame that belongs to this delivery."""
        bounds = np.array([self.delivery_index, self.delivery_index + 1], np.uint32)
        return slice(*np.searchsorted(sorted_delivery_indexes.to_numpy(), bounds).tolist())
