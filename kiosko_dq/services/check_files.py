"""Checks files one after another, locally or on a cluster, and saves them in one commit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kiosko_dq.errors import ContractError, KioskoError, ReadError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers.prefetch import WaitForTables, group_files_by_size, read_tables
from kiosko_dq.readers.reader import ProgressCallback, ignore_progress
from kiosko_dq.services.check_outputs import OutputWriter
from kiosko_dq.services.check_results import FileCheckResult, OutputOptions
from kiosko_dq.services.ingestion import (
    CheckOptions,
    FileBatch,
    build_file_batches,
    build_received_file,
    read_file_batches,
)
from kiosko_dq.services.intake import FileIntake, commit_file_results, without_runs
from kiosko_dq.services.withdraw_runs import find_replaced_rows
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.table.parallel import precompute_in_background
from kiosko_dq.validation.in_memory_result import InMemoryResult
lazy from kiosko_dq.services.cluster import map_on_cluster

# Small files go to a worker together up to this size, because each task has a fixed cost.
_WORKER_BYTES = 2 << 20
# The part of a file's time that reading takes, for the progress bar.
_READING_SHARE = 0.6


def check_files(
    files: Sequence[InputFile],
    options: CheckOptions,
    run_store: RunStore,
    output_options: OutputOptions,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
    started_read: WaitForTables | None = None,
) -> Iterator[FileCheckResult]:
    """Yield the result of each of `files`, which sees the saved runs and the files before it.

    With `output_options.save`, all the files are saved or none is, and no result is yielded before
    that is certain. `scheduler` is the address of a Dask cluster that reads the files. `progress`
    receives the number of files done. `started_read` is a read of the first files that has begun.
    """
    writes_rows = output_options.save or output_options.output_directory is not None
    options = replace(options.resolve_defaults(), writes_rows=writes_rows)
    if not output_options.save:
        options = replace(
            options, rule_set=replace(options.rule_set, can_withhold_partitions=False)
        )
    check = _Check(files, options, output_options, scheduler, progress, started_read)
    if output_options.replace_run_id:
        if len(files) > 1:
            raise ContractError(f"--replace takes one corrected file, and {len(files)} were given.")
        run_store.load_snapshot().require_run(output_options.replace_run_id)
    if not output_options.save:
        return check.iter_results(Transaction(run_store.load_snapshot()))
    if output_options.replace_run_id:
        _confirm_replacement(check, run_store.load_snapshot(), output_options.replace_run_id)
        check = replace(check, started_read=None)
    return _save_files(check, run_store)


def with_decisions(options: CheckOptions, snapshot: Snapshot) -> CheckOptions:
    """Return `options` with the decisions that `snapshot` has for their source."""
    decisions = snapshot.get_decisions(options.rule_set.contract.name)
    if decisions == options.rule_set.decisions:
        return options
    return replace(options, rule_set=replace(options.rule_set, decisions=decisions))


@dataclass(frozen=True)
class _Check:
    """The arguments of one call to `check_files`."""

    files: Sequence[InputFile]
    options: CheckOptions
    output_options: OutputOptions
    scheduler: str | None
    progress: ProgressCallback
    started_read: WaitForTables | None

    def iter_results(self, transaction: Transaction) -> Iterator[FileCheckResult]:
        """Stage each file in `transaction`, write its outputs, and yield its result."""
        options = with_decisions(self.options, transaction.base)
        intake = FileIntake(transaction, len(self.files), self.output_options.replace_run_id)
        writer = OutputWriter(self.files, self.output_options)
        file_index = 0
        for batch in self._iter_batches(options):
            for file_result in intake.stage_batch(batch, options, writer.get_directory(file_index)):
                yield writer.write(file_index, file_result)
                file_index += 1
                self.progress(file_index)

    def _iter_batches(self, options: CheckOptions) -> Iterable[FileBatch]:
        if not self.scheduler:
            return self._iter_local_batches(options)
        groups = group_files_by_size(self.files, _WORKER_BYTES)
        on_worker_death = partial(_build_unread_batches, options=options)
        batch_lists = map_on_cluster(
            read_file_batches, groups, options, self.scheduler, on_worker_death
        )
        return (batch for batches in batch_lists for batch in batches)

    def _iter_local_batches(self, options: CheckOptions) -> Iterator[FileBatch]:
        done_count = 0
        for files in group_files_by_size(self.files):
            read = partial(read_tables, options.rule_set.contract, files, options.read_options)
            wait_for_tables = self.started_read if self.started_read and not done_count else read
            reading_span = _READING_SHARE * len(files)
            tables = wait_for_tables(partial(self._report_progress, done_count, reading_span))
            received_files = [
                build_received_file(file, options, table)
                for file, table in zip(files, tables, strict=True)
            ]

            # The hashes that will be needed are computed on a core that would be idle.
            hash_jobs = []
            if len(self.files) > 1 or options.writes_rows:
                hash_jobs += [partial(getattr, file.delivery, "id") for file in received_files]
            if self.output_options.save:
                hash_jobs += [partial(getattr, file, "sha256") for file in files]
            on_progress = partial(
                self._report_progress, done_count + reading_span, len(files) - reading_span
            )
            with precompute_in_background(*hash_jobs):
                yield from build_file_batches(received_files, options, on_progress)
            done_count += len(files)

    def _report_progress(self, start: float, span: float, fraction: float) -> None:
        self.progress(start + span * fraction)


def _confirm_replacement(check: _Check, snapshot: Snapshot, run_id: str) -> None:
    """Show the rows that the replacement would remove. No lock is held while a person answers."""
    preview = replace(check, output_options=OutputOptions(replace_run_id=run_id))
    (file_result,) = preview.iter_results(Transaction(snapshot))
    result = file_result.result
    if isinstance(result, InMemoryResult) and not result.summary["blocked"]:
        removed_rows = find_replaced_rows(snapshot, run_id, result)
        if removed_rows is not None:
            check.output_options.confirm_removal(removed_rows)


def _save_files(check: _Check, run_store: RunStore) -> Iterator[FileCheckResult]:
    """Yield the results of `check` after their commit, or with an error if it has failed."""
    output_options = check.output_options
    transaction = None
    file_results: list[FileCheckResult] = []
    try:
        with run_store.begin_transaction(output_options.user) as transaction:
            for file_result in check.iter_results(transaction):
                file_results.append(_release_rows(file_result, transaction, len(check.files)))
            source = check.options.rule_set.contract.name
            file_results = commit_file_results(
                transaction, source, file_results, output_options.replace_run_id
            )
    except KioskoError as error:
        if transaction is None:
            # The home directory cannot be written, but the files can still be checked.
            file_results = list(check.iter_results(Transaction(run_store.load_snapshot())))
        saved_catalog = transaction.base.catalog if transaction else None
        for file_result in file_results:
            run_ids = file_result.run_ids
            if saved_catalog and run_ids and all(map(saved_catalog.has_run, run_ids)):
                yield file_result
            else:
                errors = (f"The run was not saved. {error}", *file_result.errors)
                yield replace(without_runs(file_result), errors=errors)
        if len(file_results) < len(check.files):
            raise
    else:
        yield from file_results


def _release_rows(
    file_result: FileCheckResult, transaction: Transaction, file_count: int
) -> FileCheckResult:
    """Return `file_result` with its staged run as its result, so that many fit in memory."""
    if file_count == 1 or file_result.patched_results or not file_result.run_ids:
        return file_result
    run = transaction.snapshot.open_run(file_result.run_ids[0], verify=False)
    return replace(file_result, result=run)


def _build_unread_batches(files: list[InputFile], options: CheckOptions) -> list[FileBatch]:
    error = ReadError("Every worker that read the file died.")
    received_files = [build_received_file(file, options, error) for file in files]
    return build_file_batches(received_files, options)
