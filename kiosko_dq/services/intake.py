"""Stages each file of a check as what it is: a new delivery, a copy, a correction or a patch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kiosko_dq.delivery.batch_statistics import BatchStatistics, build_unreadable_statistics
from kiosko_dq.delivery.line_references import LineRanges, expand_line_ranges
from kiosko_dq.errors import ContractError, ReadError
from kiosko_dq.services.check_results import FileCheckResult
from kiosko_dq.services.delivery_lookup import (
    DeliveryState,
    apply_saved_state,
    get_delivery_states,
)
from kiosko_dq.services.history_loader import load_history
from kiosko_dq.services.ingestion import CheckOptions, FileBatch, ReceivedFile
from kiosko_dq.services.revalidation import apply_line_references, revalidate_dependents
from kiosko_dq.services.validate_deliveries import (
    ValidatedDelivery,
    ValidationRequest,
    validate_deliveries,
)
from kiosko_dq.services.withdraw_runs import find_replacement_candidates, resolve_replaceable_run
from kiosko_dq.storage.records import Action, compute_options_digest
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.table.formatting import format_count, format_list
from kiosko_dq.validation.batch import validate_batch
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.in_memory_result import split_batch_results
from kiosko_dq.validation.result import ValidationResult
lazy from kiosko_dq.services.apply_patches import PatchedDelivery, isolate_lines, stage_patch_file
lazy from kiosko_dq.services.commits import complete_transaction
lazy from kiosko_dq.services.source_management import stage_changed_tables


class FileIntake:
    """Stages the files of one check in `transaction`, so that each sees those before it."""

    def __init__(
        self, transaction: Transaction, file_count: int, replace_run_id: str | None = None
    ) -> None:
        """`replace_run_id` names a run that the check's one file replaces."""
        self._transaction = transaction
        self._has_several_files = file_count > 1
        self._remaining_file_count = file_count
        self._replace_run_id = replace_run_id
        self._first_results: dict[str, FileCheckResult] = {}
        """The result of the first file that held each delivery, by delivery id."""
        self._patched_lines: dict[str, set[int]] = {}
        """The lines that the check's patch files have held so far, by delivery id."""

    def stage_batch(
        self, batch: FileBatch, options: CheckOptions, output_directory: Path | None = None
    ) -> list[FileCheckResult]:
        """Stage the files of `batch`, and return their results in order.

        `output_directory` is where the first file's outputs go. A patch file is compared with the
        accepted rows there, if its original was not saved.
        """
        files, statistics = batch
        if statistics is None:
            file_results = [self._stage_patch_file(files[0], options, output_directory)]
        else:
            file_results = self._stage_deliveries(files, statistics, options)
        self._remaining_file_count -= len(files)
        if self._has_several_files and not self._remaining_file_count:
            file_results[-1] = replace(file_results[-1], reduced_results=self._list_reduced_runs())
        if self._transaction.is_dry_run:
            return [without_runs(file_result) for file_result in file_results]
        return file_results

    def _list_reduced_runs(self) -> list[Run]:
        """Return the current run of each file of the check whose rows a later file withdrew."""
        transaction = self._transaction
        if not any(
            reference.relation == "withdrawn" and reference.delivery in self._first_results
            for run in transaction.staged_runs
            for reference in run.inputs.line_references
        ):
            return []
        revalidate_dependents(transaction)
        snapshot = transaction.snapshot
        reduced_runs = []
        for file_result in self._first_results.values():
            for run_id in file_result.run_ids if file_result.is_counted else ():
                first_run = snapshot.open_run(run_id, verify=False)
                current_id = snapshot.catalog.find_successor(run_id) or run_id
                current_run = snapshot.open_run(current_id, verify=False)
                if current_run.record.withdrawn_lines != first_run.record.withdrawn_lines:
                    reduced_runs.append(current_run)
        return reduced_runs

    def _stage_deliveries(
        self, files: Sequence[ReceivedFile], statistics: BatchStatistics, options: CheckOptions
    ) -> list[FileCheckResult]:
        # A delivery id is a hash of every cell, and a single file has no copy to tell it from.
        delivery_ids = [file.delivery.id if self._has_several_files else "" for file in files]
        states = get_delivery_states(self._transaction.snapshot, files)
        file_results: dict[int, FileCheckResult] = {}
        requests: dict[int, ValidationRequest] = {}
        seen_ids = set(self._first_results)
        for index, (file, state) in enumerate(zip(files, states, strict=True)):
            if delivery_ids[index] in seen_ids:
                continue
            seen_ids.add(delivery_ids[index])
            replaced_id = self._resolve_replaced_run(state)
            if saved_result := self._find_saved_result(file, state, options, replaced_id):
                file_results[index] = saved_result
                self._first_results[delivery_ids[index]] = saved_result
            else:
                current_ids = [entry.id for entry in state.current_runs]
                other_ids = [replaced_id] if replaced_id and replaced_id not in current_ids else []
                saved_file = apply_saved_state(file, state)
                requests[index] = ValidationRequest(saved_file, state.current_runs, other_ids)

        unchanged_count = sum(request.file is files[index] for index, request in requests.items())
        validated_deliveries = validate_deliveries(
            self._transaction,
            list(requests.values()),
            options,
            statistics=statistics if unchanged_count == len(files) else None,
            before_group=partial(apply_line_references, self._transaction),
        )
        for index, validated in zip(requests, validated_deliveries, strict=True):
            file_result = self._build_result(files[index], validated)
            file_results[index] = file_result
            # A later copy shows the run, which does not keep the rows in memory as the result does.
            run_result = replace(file_result, result=validated.run or validated.result)
            self._first_results[delivery_ids[index]] = run_result
        return [
            file_results.get(index) or self._build_copy_result(file, delivery_ids[index])
            for index, file in enumerate(files)
        ]

    def _resolve_replaced_run(self, state: DeliveryState) -> str | None:
        """Return the run to replace, or None if the delivery has replaced it already."""
        run_id = self._replace_run_id
        if run_id is None:
            return None
        snapshot = self._transaction.snapshot
        current_id = state.current_runs[0].id if state.current_runs else None
        if (
            current_id not in (None, run_id)
            and snapshot.catalog.find_successor(run_id) == current_id
        ):
            return None
        return resolve_replaceable_run(snapshot, run_id)

    def _find_saved_result(
        self,
        file: ReceivedFile,
        state: DeliveryState,
        options: CheckOptions,
        replaced_id: str | None,
    ) -> FileCheckResult | None:
        """Return the saved run of `file`, if a new run would repeat it or undo a replacement."""
        name = file.file.name
        if state.run is None:
            return None
        if state.replaced_by and state.replaced_by != replaced_id:
            note = (
                f"Run {state.replaced_by} has replaced this file, which no longer counts. "
                "To undo that, save it as the replacement of that run. "
                f"On the command line, use --replace {state.replaced_by}."
            )
            return FileCheckResult(
                name,
                state.run,
                run_ids=(state.run.id,),
                was_already_saved=True,
                notes=(note,),
                is_counted=False,
            )
        if replaced_id or self._transaction.is_dry_run:
            return None
        digest = compute_options_digest(options.rule_set, options.tolerance, options.read_options)
        for entry in state.current_runs:
            if entry.is_complete and entry.options_digest == digest:
                run = self._transaction.snapshot.open_run(entry.id)
                notes = _describe_withdrawn_lines(run.record.withdrawn_lines)
                return FileCheckResult(
                    name, run, run_ids=(run.id,), was_already_saved=True, notes=notes
                )
        return None

    def _build_result(self, file: ReceivedFile, validated: ValidatedDelivery) -> FileCheckResult:
        transaction = self._transaction
        result = validated.result
        run = validated.run
        notes = _describe_withdrawn_lines(result.delivery.withdrawn_lines)
        if patch_count := len(result.delivery.patches):
            lines = format_count(patch_count, "line was", "lines were")
            notes += (f"{lines} fixed earlier. The result includes those fixes.",)
        candidates = []
        if not self._replace_run_id:
            # The runs of a dry run will never exist, so they cannot be offered.
            snapshot = transaction.base if transaction.is_dry_run else transaction.snapshot
            candidates = find_replacement_candidates(snapshot, result)
        return FileCheckResult(
            file.file.name,
            result,
            run_ids=(run.id,) if run else (),
            superseded_run_ids=tuple(sorted(run.inputs.replaces)) if run else (),
            replacement_candidates=candidates,
            notes=notes,
            read_error=result.statistics.read_error,
        )

    def _build_copy_result(self, file: ReceivedFile, delivery_id: str) -> FileCheckResult:
        first_result = self._first_results[delivery_id]
        return FileCheckResult(
            file.file.name,
            first_result.result,
            run_ids=first_result.run_ids,
            was_already_saved=True,
            notes=(f"It has the same rows as {first_result.file_name}. They count once.",),
            is_counted=False,
        )

    def _stage_patch_file(
        self, file: ReceivedFile, options: CheckOptions, output_directory: Path | None
    ) -> FileCheckResult:
        name = file.file.name
        if self._replace_run_id:
            raise ContractError(
                f"{name} is an edited quarantine file, which updates the run that it came from. "
                "Leave out --replace."
            )
        try:
            deliveries = stage_patch_file(self._transaction, file, options, output_directory)
        except ReadError as error:
            statistics = build_unreadable_statistics(file.delivery, options.rule_set, error)
            history = load_history(self._transaction.snapshot, statistics)
            validation = validate_batch(HistoryComparison(statistics, history), options.tolerance)
            return FileCheckResult(name, split_batch_results(validation)[0], read_error=error)

        row_results = [isolate_lines(delivery.result, delivery.lines) for delivery in deliveries]
        is_unchanged = all(delivery.is_unchanged for delivery in deliveries)
        is_copy = is_unchanged and all(map(self._has_seen_lines, deliveries))
        notes = ("An earlier file has the same fixes. They count once.",) if is_copy else ()
        superseded_ids = [
            run_id for delivery in deliveries for run_id in delivery.superseded_run_ids
        ]
        return FileCheckResult(
            name,
            row_results[0] if len(row_results) == 1 else ValidationResult.concat(row_results, name),
            run_ids=tuple(delivery.run_id for delivery in deliveries),
            was_already_saved=is_unchanged,
            superseded_run_ids=tuple(superseded_ids),
            notes=notes,
            is_counted=not is_copy,
            patched_results=[delivery.result for delivery in deliveries],
            patch_totals=[self._add_to_totals(delivery) for delivery in deliveries],
            read_error=row_results[0].statistics.read_error,
        )

    def _has_seen_lines(self, delivery: PatchedDelivery) -> bool:
        return self._patched_lines.get(delivery.result.delivery_id, set()) >= set(delivery.lines)

    def _add_to_totals(self, delivery: PatchedDelivery) -> ValidationResult:
        """Return the rows of `delivery` that this check has seen, in its original or as patches."""
        delivery_id = delivery.result.delivery_id
        lines = self._patched_lines.setdefault(delivery_id, set())
        lines.update(delivery.lines)
        if delivery_id in self._first_results:
            return delivery.result
        return isolate_lines(delivery.result, lines)


def _describe_withdrawn_lines(lines: LineRanges) -> tuple[str, ...]:
    """Return a note if a result lacks `lines` of its file."""
    if not lines:
        return ()
    rows = format_count(len(expand_line_ranges(lines)), "row")
    return (f"A later file has replaced {rows} of this one, which the result leaves out.",)


def without_runs(file_result: FileCheckResult) -> FileCheckResult:
    """Return `file_result` without any claim that it is saved."""
    return replace(file_result, run_ids=(), superseded_run_ids=(), was_already_saved=False)


def commit_file_results(
    transaction: Transaction,
    source: str,
    file_results: Sequence[FileCheckResult],
    replace_run_id: str | None = None,
) -> list[FileCheckResult]:
    """Commit the staged `file_results`. Return them, the last with the changes to other runs."""
    saved_results = [
        result for result in file_results if result.run_ids and not result.was_already_saved
    ]
    names = [result.file_name for result in saved_results]
    action: Action = "check"
    text = f"Saved {format_list(names)}"
    if len(names) > 1:
        text = f"Saved {format_count(len(names), 'file')}: {format_list(names)}"
    if not saved_results and not replace_run_id:
        action = "contract"
        text = f"Updated the source {source}"
    elif replace_run_id:
        action = "replace"
        text += f" in place of run {replace_run_id}"
    elif all(result.patched_results for result in saved_results):
        action = "fix"
        text = f"Applied the fixes in {format_list(names)}"
    stage_changed_tables(transaction, source)
    difference = complete_transaction(transaction, source, action=action, text=text)

    # A later file of the check may have replaced some rows of an earlier one, in a further run.
    catalog = transaction.snapshot.catalog
    file_results = [
        replace(
            result,
            run_ids=tuple(catalog.find_successor(run_id) or run_id for run_id in result.run_ids),
        )
        if not result.was_already_saved and not catalog.successors.keys().isdisjoint(result.run_ids)
        else result
        for result in file_results
    ]
    saved_ids = {run_id for result in file_results for run_id in result.run_ids}
    other_changes = [
        change
        for change in difference.changes
        if change.is_revalidation and change.run_id not in saved_ids
    ]
    return [*file_results[:-1], replace(file_results[-1], changes=other_changes)]
