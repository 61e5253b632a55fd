"""Deletes runs, and finds what a deletion or a replacement would remove."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from kiosko_dq.deduplication.compared_rows import drop_matched_sales
from kiosko_dq.delivery.line_references import expand_line_ranges
from kiosko_dq.errors import StorageError
from kiosko_dq.services.check_results import ReplacementCandidate
from kiosko_dq.services.commits import complete_transaction
from kiosko_dq.services.delivery_lookup import get_delivery_state
from kiosko_dq.services.duplicate_candidates import is_day_within
from kiosko_dq.services.run_changes import RunChange
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.table.dq_columns import LINE, RUN
from kiosko_dq.validation.in_memory_result import InMemoryResult

# A store that resends a blocked file usually does so within this many days.
_RESEND_WINDOW_DAYS = 3


def delete_run(run_store: RunStore, run_id: str, user: str | None = None) -> Sequence[RunChange]:
    """Delete `run_id` in one commit. Return the changes to runs that duplicated its rows."""
    with run_store.begin_transaction(user) as transaction:
        transaction.base.require_run(run_id)
        run_entry = transaction.base.catalog.runs.filter(id=run_id)
        text = f"Deleted run {run_id}"
        source = None
        if run_entry.height:
            text = f"Deleted {run_entry['file'].item()} (run {run_id})"
            source = run_entry["contract"].item()
        transaction.delete_run(run_id)
        difference = complete_transaction(transaction, source, action="delete", text=text)
    return [change for change in difference.changes if change.is_revalidation]


def count_restored_rows(snapshot: Snapshot, run_id: str) -> int:
    """Return how many rows of other runs would count again if `run_id` were deleted."""
    transaction = Transaction(snapshot)
    transaction.delete_run(run_id)
    source = next(iter(snapshot.catalog.runs.filter(id=run_id)["contract"]), None)
    changes = complete_transaction(transaction, source, action="delete", text="").changes
    return sum(max(change.accepted_change, 0) for change in changes if change.is_revalidation)


def find_removed_rows(
    snapshot: Snapshot, run_id: str, replacement: InMemoryResult | None = None
) -> pl.DataFrame:
    """Return the accepted rows that would stop counting if `run_id` were deleted or replaced."""
    snapshot.require_run(run_id)
    try:
        old_rows = pl.concat(snapshot.open_run(run_id, verify=False).iter_accepted_rows())
    except StorageError:
        return pl.DataFrame()
    if run_id in snapshot.catalog.successors:
        return old_rows.clear()
    if replacement is None or old_rows.is_empty():
        return old_rows
    new_rows = pl.concat(replacement.iter_accepted_rows())
    return drop_matched_sales(old_rows, new_rows, replacement.contract)


def find_withdrawn_rows(before: Snapshot, after: Snapshot, delivery_id: str) -> pl.DataFrame:
    """Return the accepted rows that `delivery_id` withdraws in `after`, and has no match for."""
    old_run = get_delivery_state(before, delivery_id).active_run
    new_run = get_delivery_state(after, delivery_id).active_run
    if old_run is None or new_run is None:
        return pl.DataFrame()
    frames = []
    for reference in set(new_run.record.line_references) - set(old_run.record.line_references):
        run = get_delivery_state(before, reference.delivery).active_run
        if run and reference.relation == "withdrawn":
            is_withdrawn = pl.col(LINE).is_in(expand_line_ranges(reference.ranges).implode())
            frames += [rows.filter(is_withdrawn) for rows in run.iter_accepted_rows()]
    if not frames:
        return pl.DataFrame()
    old_rows = pl.concat(frames, how="diagonal_relaxed")
    new_rows = pl.concat(new_run.iter_accepted_rows())
    return drop_matched_sales(old_rows, new_rows, new_run.load_contract())


def find_replaced_rows(
    snapshot: Snapshot, run_id: str, replacement: InMemoryResult
) -> pl.DataFrame | None:
    """Return the rows of `run_id` that `replacement` removes, or None if that is done already."""
    catalog = snapshot.catalog
    successor_id = catalog.find_successor(run_id)
    if successor_id and successor_id != run_id and successor_id not in catalog.damaged:
        successor_delivery = catalog.get_run_entry(successor_id).delivery
        if replacement.delivery.has_id_in([successor_delivery]):
            return None
    return find_removed_rows(snapshot, resolve_replaceable_run(snapshot, run_id), replacement)


def resolve_replaceable_run(snapshot: Snapshot, run_id: str) -> str:
    """Return the current run of the delivery of `run_id`, or raise if that is withdrawn."""
    snapshot.require_run(run_id)
    catalog = snapshot.catalog
    successor_id = catalog.find_successor(run_id)
    runs = catalog.runs.filter(pl.col("id").is_in([run_id, successor_id]))
    deliveries = dict(runs.select("id", "delivery").iter_rows())
    if successor_id is None or deliveries.get(successor_id) != deliveries.get(run_id):
        raise StorageError(f"Run {run_id} is already replaced or deleted.")
    return successor_id


def find_replacement_candidates(
    snapshot: Snapshot, result: InMemoryResult
) -> list[ReplacementCandidate]:
    """Return the runs that the delivery of `result` may have been sent to replace.

    First come those whose sales it mostly matches, and then the blocked runs that it resembles.
    """
    catalog = snapshot.catalog
    source = result.contract.name
    delivery_ids = result.comparison.list_corrected_deliveries(result.delivery_index)
    if result.scorecard.duplicates == result.scorecard.rows > 0:
        delivery_ids += _find_shortened_deliveries(catalog.get_active_runs(source), result)
    if catalog.blocked_counts.height and result.scorecard.accepted:
        blocked_counts = catalog.blocked_counts.filter(contract=source)
        delivery_ids += _find_blocked_deliveries(blocked_counts, result)
    if not delivery_ids:
        return []
    runs = catalog.get_active_runs(source).filter(pl.col("delivery").is_in(delivery_ids))
    ordered_runs = runs.sort("blocked", maintain_order=True)
    return [ReplacementCandidate(*values) for values in ordered_runs.select("id", "file").rows()]


def _find_shortened_deliveries(runs: pl.DataFrame, result: InMemoryResult) -> list[str]:
    """Return the deliveries of which `result`, which has only duplicates, repeats most rows.

    Such a file adds nothing, so it may have been sent to take away the rows that it lacks.
    """
    comparison = result.comparison
    indexes = comparison.stored_matches.pairs.filter(part=result.delivery_index)["stored"]
    if indexes.is_empty():
        return []
    copy_counts = comparison.history.candidate_rows[indexes].group_by(id=RUN).len()
    repeated = runs.join(copy_counts, "id").filter(2 * pl.col("len") > pl.col("accepted"))
    return repeated["delivery"].to_list()


def _find_blocked_deliveries(blocked_counts: pl.DataFrame, result: InMemoryResult) -> list[str]:
    """Return the blocked deliveries with a partition or the file name of `result`, or no store."""
    partitions = result.counts.filter(stray=0)
    # No file holds the sales of a later day. But one with no time column is dated by its arrival.
    days_before = 0 if result.contract.roles.time else _RESEND_WINDOW_DAYS
    first_day = pl.lit(partitions["day"].min(), pl.Date) - timedelta(days_before)
    is_recent = is_day_within(partitions, days_before, _RESEND_WINDOW_DAYS)
    has_unknown_store = pl.col("store").is_null() & is_recent
    has_same_name = (pl.col("file") == result.delivery.name) & (
        pl.col("day") >= first_day
    ).fill_null(True)
    matches = pl.concat(
        [
            blocked_counts.join(result.counts, on=["store", "day"], how="semi", nulls_equal=True),
            blocked_counts.filter(has_unknown_store | has_same_name),
        ]
    )
    return [
        delivery_id
        for delivery_id in matches["delivery"]
        if not result.delivery.has_id_in([delivery_id])
    ]
