"""Validates deliveries against a transaction's snapshot, and stages a run for each."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from kiosko_dq.deduplication.answers import LOAD_KIND, make_load_item
from kiosko_dq.deduplication.match_types import Match
from kiosko_dq.deduplication.references import build_line_references
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.line_references import LineReference
from kiosko_dq.errors import StorageError
from kiosko_dq.ruleset.decisions import Decision
from kiosko_dq.services.batch_scheduler import BatchScheduler
from kiosko_dq.services.duplicate_candidates import select_storing_runs
from kiosko_dq.services.history_loader import load_history
from kiosko_dq.services.ingestion import CheckOptions, ReceivedFile
from kiosko_dq.services.line_references import (
    find_marked_lines,
    find_obsolete_copies,
    list_lasting_references,
)
from kiosko_dq.storage.catalog import Catalog, RunEntry
from kiosko_dq.storage.key_index import KeyIndex
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.staged_run import RunInputs, StagedRun
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.table import dq_columns
from kiosko_dq.table.formatting import format_count
from kiosko_dq.validation.batch import BatchValidation
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.in_memory_result import InMemoryResult, split_batch_results


@dataclass(frozen=True)
class ValidationRequest:
    """A delivery to validate, and the runs that its new run will supersede."""

    file: ReceivedFile
    previous_runs: Sequence[RunEntry] = ()
    """The delivery's own runs that are not superseded yet."""
    replaced_run_ids: Sequence[str] = ()
    """The runs of other deliveries that it replaces."""
    supersedes_if_blocked: bool = False
    """Whether the new run supersedes those runs even if it is blocked. A file that a person saves
    never does, because it would withdraw sales and bring none."""

    def list_displaced_run_ids(self, snapshot: Snapshot) -> list[str]:
        """Return the runs besides `previous_runs` that the new run supersedes."""
        run_ids = list(self.replaced_run_ids)
        if self.file.delivery.patches:
            for run in snapshot.iter_readable_runs(entry.id for entry in self.previous_runs):
                run_ids += run.list_patch_run_ids()
        return run_ids


@dataclass(frozen=True)
class ValidatedDelivery:
    """The result of one request, and the run that was staged for it."""

    result: InMemoryResult
    run: StagedRun | None
    """None for a file that cannot be opened, of which nothing can be stored."""


def validate_deliveries(
    transaction: Transaction,
    requests: Sequence[ValidationRequest],
    options: CheckOptions,
    *,
    statistics: BatchStatistics | None = None,
    excluded_run_ids: Collection[str] = (),
    before_group: Callable[[], None] = lambda: None,
) -> list[ValidatedDelivery]:
    """Validate `requests` in order, each against those before it, and stage their runs.

    `statistics` are those of all the requests' files, if the caller has computed them. The history
    leaves out `excluded_run_ids`. `before_group` is called before each independent group.
    """
    validated: dict[int, ValidatedDelivery] = {}
    files = [_apply_marks(transaction, request) for request in requests]
    if any(file is not request.file for file, request in zip(files, requests, strict=True)):
        statistics = None

    def compare_with_history(indexes: list[int], statistics: BatchStatistics) -> HistoryComparison:
        snapshot = transaction.snapshot
        ignored_ids = list(excluded_run_ids)
        for index in indexes:
            ignored_ids += requests[index].list_displaced_run_ids(snapshot)
        return HistoryComparison(statistics, load_history(snapshot, statistics, ignored_ids))

    scheduler = BatchScheduler(transaction, options, compare_with_history, before_group)
    for indexes, validation in scheduler.iter_validations(files, statistics):
        group = [requests[index] for index in indexes]
        validated.update(
            zip(indexes, stage_validation(transaction, group, validation, options), strict=True)
        )
    return [validated[index] for index in range(len(requests))]


def _apply_marks(transaction: Transaction, request: ValidationRequest) -> ReceivedFile:
    """Return the file of `request` with the lines that later deliveries mark now."""
    file = request.file
    if not request.previous_runs:
        return file
    marked_lines = find_marked_lines(transaction.snapshot.catalog, request.previous_runs[0])
    delivery = marked_lines.apply_to(file.delivery)
    return file if delivery is file.delivery else replace(file, delivery=delivery)


def stage_validation(
    transaction: Transaction,
    requests: Sequence[ValidationRequest],
    validation: BatchValidation,
    options: CheckOptions,
) -> list[ValidatedDelivery]:
    """Stage a run for each of `requests`, which are the first deliveries of `validation`."""
    results = split_batch_results(validation)[: len(requests)]
    if not requests[0].file.is_accessible:
        # An unreadable file is always validated alone.
        return [ValidatedDelivery(result, None) for result in results]
    snapshot = transaction.snapshot
    dependencies = _find_dependencies(validation, snapshot.catalog)
    new_references = build_line_references(
        validation.statistics,
        validation.comparison.stored_matches,
        validation.row_outcomes.resolution.displaced,
        validation.history,
    )
    all_inputs = []
    for index, (request, result) in enumerate(zip(requests, results, strict=True)):
        references = []
        if not result.summary["blocked"]:
            references = _complete_references(
                snapshot, request, result, new_references.get(index, [])
            )
            _log_withdrawal(transaction, result, new_references.get(index, []))
        inputs = _build_run_inputs(snapshot, request, result, options, dependencies.get(index, {}))
        all_inputs.append(replace(inputs, line_references=references))
    runs = transaction.add_runs(zip(results, all_inputs, strict=True))
    if not transaction.is_dry_run:
        _cache_key_hashes(transaction.snapshot, runs, validation)
    return [ValidatedDelivery(result, run) for result, run in zip(results, runs, strict=True)]


def _complete_references(
    snapshot: Snapshot,
    request: ValidationRequest,
    result: InMemoryResult,
    new_references: list[LineReference],
) -> list[LineReference]:
    """Return all the references of a new run, given those that its validation found."""
    previous_runs = request.previous_runs
    received_at = previous_runs[0].received_at if previous_runs else None
    decisions = result.validation.rule_set.decisions
    references = [
        *list_lasting_references(snapshot.catalog, previous_runs, decisions),
        *new_references,
        *find_obsolete_copies(snapshot, new_references, received_at),
    ]
    return list(dict.fromkeys(references))


def _log_withdrawal(
    transaction: Transaction, result: InMemoryResult, references: Sequence[LineReference]
) -> None:
    """Log the rows that a load mode withdraws, so that a person can undo that like a decision."""
    if not references:
        return
    item = make_load_item(result.delivery_id)
    row_count = sum(reference.line_count for reference in references if reference.item == item)
    source = result.contract.name
    if row_count and item not in transaction.snapshot.get_decisions(source).active:
        decision = Decision(
            item=item,
            choice=LOAD_KIND,
            kind=LOAD_KIND,
            text=f"{result.delivery.name} replaced {format_count(row_count, 'earlier row')}",
            by=transaction.user,
            at=datetime.now(UTC).replace(microsecond=0),
            deliveries=(result.delivery_id,),
        )
        transaction.add_decisions(source, [decision])


def _build_run_inputs(
    snapshot: Snapshot,
    request: ValidationRequest,
    result: InMemoryResult,
    options: CheckOptions,
    depends_on: dict[str, str],
) -> RunInputs:
    previous_runs = request.previous_runs
    if result.summary["blocked"] and not request.supersedes_if_blocked:
        superseded_ids = [entry.id for entry in previous_runs if entry.verdict == "fail"]
    else:
        # A file before this one in the same check may have had the delivery revalidated.
        superseded_ids = [entry.id for entry in previous_runs]
        if previous_runs:
            entries = snapshot.catalog.list_delivery_runs(result.delivery_id)
            current_ids = [entry.id for entry in entries if entry.is_active]
            superseded_ids = list({*superseded_ids, *current_ids})
        superseded_ids += request.list_displaced_run_ids(snapshot)
    return RunInputs(
        file=request.file.file,
        rule_set=options.rule_set,
        read_options=options.read_options,
        original_commit=request.file.original_commit,
        received_at=previous_runs[0].received_at if previous_runs else None,
        replaces=superseded_ids,
        depends_on=depends_on,
    )


def _find_dependencies(validation: BatchValidation, catalog: Catalog) -> dict[int, dict[str, str]]:
    """Return `RunRecord.depends_on` for each delivery that duplicates saved rows, by its index."""
    comparison = validation.comparison
    candidate_rows = comparison.history.candidate_rows
    if candidate_rows.is_empty():
        return {}
    matches = comparison.stored_matches
    duplicates = pl.concat(
        frame.select("part", "stored") for frame in (matches.pairs, matches.disputed)
    ).drop_nulls()
    run_ids = candidate_rows[dq_columns.RUN][duplicates["stored"]]
    links = duplicates.select("part", id=run_ids).unique().join(catalog.runs, on="id").sort("id")
    dependencies: dict[int, dict[str, str]] = {}
    for index, run_id, digest in links.select("part", "id", "stored_rows_digest").iter_rows():
        dependencies.setdefault(index, {})[run_id] = digest
    return dependencies


def _cache_key_hashes(
    snapshot: Snapshot, runs: Sequence[StagedRun], validation: BatchValidation
) -> None:
    """Cache the hashes of the stored keys, which the next file would otherwise compute again."""
    statistics = validation.statistics
    contract = statistics.contract
    if not contract.compares_keys:
        return
    is_quarantined = validation.is_quarantined.to_numpy()
    offsets = statistics.delivery_offsets
    # The index lists a run's accepted rows first. It only needs to know which other keys it has.
    is_stored = is_quarantined.copy()
    resolved_rows = validation.row_outcomes.resolution.rows
    is_stored[resolved_rows.filter(match=Match.KEY_COPY)["row"].to_numpy()] = False
    hashes_by_run = {}
    for run, delivery, start, end in zip(
        runs, statistics.deliveries, offsets, offsets[1:], strict=False
    ):
        if not delivery.patches:
            hashes = statistics.key_hashes[start:end]
            parts = [hashes[~is_quarantined[start:end]], hashes[is_stored[start:end]]]
            hashes_by_run[run.id] = np.concatenate(parts)
    storing_runs = select_storing_runs(snapshot, contract.name)
    # A damaged run of the same day is reported when a file is next compared with it.
    with suppress(StorageError):
        KeyIndex(snapshot, contract).cache_hashes(storing_runs, hashes_by_run)
