"""Validates saved deliveries again, after a change to something that their runs depend on."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, groupby

import polars as pl

from kiosko_dq.delivery.line_references import contains_ranges
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services.ingestion import CheckOptions, reload_run_file
from kiosko_dq.services.line_references import find_marked_lines
from kiosko_dq.services.validate_deliveries import ValidationRequest, validate_deliveries
from kiosko_dq.storage.catalog import Catalog, RunEntry
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction

# Runs are read and validated together up to this many rows, which bounds memory.
_MAX_BATCH_ROWS = 1_000_000


def load_run_options(snapshot: Snapshot, run: Run, rule_set: RuleSet | None = None) -> CheckOptions:
    """Return the options that `run` was validated with, and the decisions of `snapshot`.

    `rule_set` takes the place of the run's own rules.
    """
    record = run.record
    decisions = snapshot.get_decisions(record.source)
    rule_set = replace(rule_set or run.load_rule_set(), decisions=decisions)
    return CheckOptions(rule_set, record.arrival_time, record.read_options, record.tolerance)


def revalidate_runs(
    transaction: Transaction,
    run_ids: Sequence[str],
    *,
    rule_set: RuleSet | None = None,
    excluded_run_ids: Collection[str] = (),
) -> None:
    """Stage a new run in place of each of `run_ids`, in that order.

    Each is validated against its own rules, or `rule_set`, and the transaction's decisions. The
    history leaves out `excluded_run_ids`. Raises StorageError if any of the runs is damaged.
    """
    runs = [transaction.snapshot.open_run(run_id) for run_id in run_ids]
    for batch in _iter_batches(runs):
        snapshot = transaction.snapshot
        requests = []
        for run in batch:
            file = reload_run_file(run)
            # A file that could never be read has no row that a change could affect.
            if not file.read_error:
                previous_runs = [snapshot.catalog.get_run_entry(run.id)]
                requests.append(ValidationRequest(file, previous_runs, supersedes_if_blocked=True))
        options = load_run_options(snapshot, batch[0], rule_set)
        validate_deliveries(transaction, requests, options, excluded_run_ids=excluded_run_ids)


def revalidate_deliveries(transaction: Transaction, delivery_ids: Collection[str]) -> None:
    """Revalidate the active runs of `delivery_ids`, from the earliest business day."""
    runs = transaction.snapshot.catalog.runs.filter(
        "is_active", pl.col("delivery").is_in(list(delivery_ids))
    )
    revalidate_runs(transaction, _sort_for_revalidation(runs))


def revalidate_dependents(transaction: Transaction) -> None:
    """Revalidate each run whose lines are marked anew, or that matches rows that have changed.

    That may change what those runs store, so it continues until no run is out of date.
    """
    apply_line_references(transaction)
    while run_ids := _find_outdated_runs(transaction):
        revalidate_runs(transaction, run_ids)
        apply_line_references(transaction)


def apply_line_references(transaction: Transaction) -> None:
    """Revalidate the deliveries whose lines the staged changes withdraw, displace or give back."""
    while outdated_runs := _find_runs_with_outdated_marks(transaction):
        entry, regains_lines = outdated_runs[0]
        if regains_lines:
            # Later files may replace the rows that come back, so they are validated after them.
            later_ids = _find_later_overlapping_runs(transaction, entry)
            revalidate_runs(transaction, [entry.id], excluded_run_ids=later_ids)
            revalidate_runs(transaction, later_ids)
        else:
            entries = [entry for entry, regains_lines in outdated_runs if not regains_lines]
            later_ids = _find_later_dependents(transaction, entries)
            revalidate_runs(
                transaction, list(dict.fromkeys([*(entry.id for entry in entries), *later_ids]))
            )


def _find_runs_with_outdated_marks(transaction: Transaction) -> list[tuple[RunEntry, bool]]:
    """Return the runs that lack a mark or have lost one, oldest first, and which lost one."""
    if not (transaction.staged_runs or transaction.deleted_runs):
        return []
    snapshot = transaction.snapshot
    before = transaction.base.catalog.referring_runs
    ended_runs = before.join(snapshot.catalog.referring_runs, on="id", how="anti")
    delivery_ids = set(ended_runs["referenced_deliveries"].explode())
    for staged_run in transaction.staged_runs:
        delivery_ids.update(reference.delivery for reference in staged_run.inputs.line_references)
    if not delivery_ids:
        return []

    outdated_runs = []
    runs = snapshot.catalog.runs.filter("is_active", pl.col("delivery").is_in(list(delivery_ids)))
    for run_id in runs.sort("received_at")["id"]:
        entry = snapshot.catalog.get_run_entry(run_id)
        marks = find_marked_lines(snapshot.catalog, entry)
        record = snapshot.open_run(run_id, verify=False).record
        regains_lines = not (
            contains_ranges(marks.withdrawn, record.withdrawn_lines)
            and contains_ranges(marks.duplicates, record.duplicate_lines)
        )
        # An obsolete line is a duplicate already, so its mark can wait for the next revalidation.
        is_marked = marks.withdrawn == record.withdrawn_lines and contains_ranges(
            record.duplicate_lines, marks.displaced
        )
        if regains_lines or not is_marked:
            outdated_runs.append((entry, regains_lines))
    return outdated_runs


def _find_later_overlapping_runs(transaction: Transaction, entry: RunEntry) -> list[str]:
    """Return the runs after `entry` that share a partition with it, or may have marked its rows."""
    catalog = transaction.snapshot.catalog
    partitions = catalog.all_counts.filter(delivery=entry.delivery)
    partition = ["contract", "store", "day"]
    sharing = catalog.active_counts.join(partitions, partition, "semi", nulls_equal=True)
    # A run that replaced rows of a withdrawn delivery may have the keys of those that come back.
    references = transaction.base.catalog.referring_runs.explode("referenced_deliveries")
    referenced = pl.col("referenced_deliveries")
    active_deliveries = catalog.runs.filter("is_active")["delivery"].implode()
    referring = references.filter(
        (referenced == entry.delivery) | ~referenced.is_in(active_deliveries)
    )
    later_runs = catalog.runs.filter(
        "is_active",
        pl.col("received_at") > entry.received_at,
        pl.col("delivery").is_in([*sharing["delivery"].unique(), *referring["delivery"].unique()]),
    )
    return later_runs.sort("received_at")["id"].to_list()


def _find_later_dependents(transaction: Transaction, entries: Sequence[RunEntry]) -> list[str]:
    """Return the runs that copy rows of `entries`, and came after the file that withdraws them."""
    delivery_ids = {entry.delivery for entry in entries}
    withdrawal_times = [
        run.record.received_at
        for run in transaction.staged_runs
        if any(reference.delivery in delivery_ids for reference in run.inputs.line_references)
    ]
    dependents = transaction.snapshot.catalog.find_dependents(delivery_ids)
    later_runs = dependents.filter(pl.col("received_at") > min(withdrawal_times, default=""))
    return later_runs.sort("received_at")["id"].to_list()


def _find_outdated_runs(transaction: Transaction) -> list[str]:
    """Return the runs that match rows of a run that has ended, and that this may change.

    A duplicate stays one while its original is stored. A conflict or a question also depends on the
    values and the state of the stored row.
    """
    ended_ids = {run.id for run in transaction.deleted_runs}
    for staged_run in transaction.staged_runs:
        ended_ids.update(staged_run.inputs.replaces)
    if not ended_ids:
        return []
    catalog = transaction.snapshot.catalog
    active_runs = catalog.runs.filter("is_active")
    dependencies = catalog.runs.select(depends_on="id", dependency_received_at="received_at")
    has_lost_rows = ~pl.col("dependency_digests").is_in(active_runs["stored_rows_digest"].implode())
    has_dispute = (
        pl.col("line_references").str.contains('"disputed"', literal=True)
        | (pl.col("corrects").list.len() > 0)
    ) & (pl.col("received_at") > pl.col("dependency_received_at"))
    outdated_links = (
        active_runs.filter(pl.col("depends_on").list.len() > 0)
        .explode("depends_on", "dependency_digests")
        .filter(pl.col("depends_on").is_in(list(_add_predecessors(ended_ids, catalog))))
        .join(dependencies, on="depends_on", how="left")
        .filter(has_lost_rows | has_dispute)
    )
    return active_runs.join(outdated_links, on="id", how="semi").sort("received_at")["id"].to_list()


def _add_predecessors(run_ids: Collection[str], catalog: Catalog) -> set[str]:
    """Return `run_ids` and all the runs that they supersede, directly or through others."""
    all_ids = set(run_ids)
    while predecessors := {
        old_id
        for old_id, new_id in catalog.successors.items()
        if new_id in all_ids and old_id not in all_ids
    }:
        all_ids |= predecessors
    return all_ids


def _sort_for_revalidation(runs: pl.DataFrame) -> list[str]:
    """Return the ids of `runs` so that each comes after those that it learns prices from."""
    return runs.sort("day", "received_at")["id"].to_list()


def _iter_batches(runs: Iterable[Run]) -> Iterator[Sequence[Run]]:
    """Yield consecutive runs that have the same options, in batches that fit in memory."""
    for _, group in groupby(runs, lambda run: (run.record.options_digest, run.record.rules_name)):
        similar_runs = list(group)
        largest_row_count = max(1, *(run.record.row_count for run in similar_runs))
        yield from batched(similar_runs, max(1, _MAX_BATCH_ROWS // largest_row_count), strict=False)
