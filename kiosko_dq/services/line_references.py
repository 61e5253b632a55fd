"""Keeps track of what later deliveries have done to the lines of earlier ones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from kiosko_dq.deduplication.answers import list_reopened_items
from kiosko_dq.delivery.line_references import (
    LineRanges,
    LineReference,
    Relation,
    expand_line_ranges,
    parse_references,
    to_line_ranges,
)
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.ruleset.decisions import DecisionLog
from kiosko_dq.storage.catalog import Catalog, RunEntry
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.table import dq_columns


class MarkedLines(NamedTuple):
    """The lines of one delivery that the active runs of later ones have marked."""

    withdrawn: LineRanges
    displaced: LineRanges
    obsolete: LineRanges

    @property
    def duplicates(self) -> LineRanges:
        """The lines that are duplicates without being compared."""
        return _merge_ranges([*self.displaced, *self.obsolete])

    def apply_to(self, delivery: Delivery) -> Delivery:
        """Return `delivery` with these marks, or itself if it has them."""
        if (delivery.withdrawn_lines, delivery.duplicate_lines) == (
            self.withdrawn,
            self.duplicates,
        ):
            return delivery
        return replace(delivery, withdrawn_lines=self.withdrawn, duplicate_lines=self.duplicates)


def list_references_to(catalog: Catalog, delivery_id: str) -> list[tuple[str, LineReference]]:
    """Return each active run's reference to `delivery_id`, after that run's `received_at`."""
    runs = catalog.referring_runs.filter(pl.col("referenced_deliveries").list.contains(delivery_id))
    return [
        (received_at, reference)
        for received_at, text in runs["received_at", "line_references"].rows()
        for reference in parse_references(text)
        if reference.delivery == delivery_id
    ]


def find_marked_lines(catalog: Catalog, entry: RunEntry) -> MarkedLines:
    """Return the lines of the delivery of `entry` that later deliveries have marked."""
    references = [
        reference
        for received_at, reference in list_references_to(catalog, entry.delivery)
        # A delivery that was deleted and saved again is later than those that referred to it.
        if received_at > entry.received_at
    ]

    def merge_relation_ranges(relation: Relation) -> LineRanges:
        selected = (reference for reference in references if reference.relation == relation)
        return _merge_ranges(
            [line_range for reference in selected for line_range in reference.ranges]
        )

    return MarkedLines(
        merge_relation_ranges("withdrawn"),
        merge_relation_ranges("displaced"),
        merge_relation_ranges("obsolete"),
    )


def list_lasting_references(
    catalog: Catalog, previous_runs: Sequence[RunEntry], decisions: DecisionLog
) -> list[LineReference]:
    """Return the references of `previous_runs` that their successor keeps.

    The rows that they took away are no longer stored, so revalidation would not find them again.
    """
    references = [
        reference
        for entry in previous_runs
        if entry.line_references
        for reference in parse_references(entry.line_references)
        if reference.relation != "disputed"
    ]
    if not references:
        return []
    reopened_items = list_reopened_items(decisions)
    active_deliveries = catalog.runs.filter("is_active")["delivery"]
    return [
        reference
        for reference in references
        if reference.item not in reopened_items and reference.delivery in active_deliveries
    ]


def find_obsolete_copies(
    snapshot: Snapshot, references: Sequence[LineReference], received_at: str | None
) -> list[LineReference]:
    """Return references to the stored duplicates of the rows that `references` withdraw.

    Such a duplicate would otherwise count in its original's place. `received_at` is that of the
    withdrawing delivery, and deliveries that came after it keep their copies.
    """
    withdrawals = [reference for reference in references if reference.relation == "withdrawn"]
    if not withdrawals:
        return []
    withdrawn = pl.concat(
        expand_line_ranges(reference.ranges)
        .to_frame(dq_columns.LINE)
        .with_columns(
            pl.lit(reference.delivery).alias(dq_columns.DELIVERY),
            item=pl.lit(reference.item, pl.String),
        )
        for reference in withdrawals
    )
    delivery_ids = {reference.delivery for reference in withdrawals}
    catalog = snapshot.catalog
    duplicating_ids = catalog.active_counts.filter(pl.col("duplicates") > 0)["id"]
    holders = pl.concat(
        [
            catalog.runs.filter(pl.col("delivery").is_in(delivery_ids)),
            catalog.find_dependents(delivery_ids),
        ]
    ).filter(pl.col("id").is_in(duplicating_ids.implode()))
    if received_at:
        holders = holders.filter(pl.col("received_at") < received_at)
    runs = snapshot.iter_readable_runs(holders["id"].unique(maintain_order=True))
    return [reference for run in runs for reference in _build_copy_references(run, withdrawn)]


def _build_copy_references(run: Run, withdrawn: pl.DataFrame) -> Iterable[LineReference]:
    """Yield references to the duplicates in `run` that are listed with any of `withdrawn`."""
    location = [dq_columns.DELIVERY, dq_columns.LINE]
    is_dropped = pl.col(dq_columns.QUARANTINE_FLAG) & ~pl.col(dq_columns.IS_EARLIER)
    copies = run.get_duplicate_rows().select(
        pl.col(dq_columns.DELIVERY).fill_null(run.delivery_id),
        dq_columns.LINE,
        dq_columns.GROUP,
        is_dropped=is_dropped & pl.col(dq_columns.KIND).is_in(["resend", "duplicated_batch"]),
    )
    groups = copies.join(withdrawn, location).select(dq_columns.GROUP, "item").unique()
    obsolete = copies.filter("is_dropped").join(groups, dq_columns.GROUP)
    for (item,), rows in obsolete.group_by("item", maintain_order=True):
        ranges = to_line_ranges(rows[dq_columns.LINE])
        yield LineReference(delivery=run.delivery_id, relation="obsolete", ranges=ranges, item=item)


def _merge_ranges(ranges: Sequence[tuple[int, int]]) -> LineRanges:
    return to_line_ranges(expand_line_ranges(ranges)) if ranges else ()
