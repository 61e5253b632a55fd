"""Files that are read and parsed once, and can then be checked at any tolerance, or saved."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

import polars as pl

from kiosko_dq.deduplication.scheduling import split_into_day_series
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.errors import KioskoError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers.prefetch import read_tables
from kiosko_dq.readers.quarantine_file import restore_quarantined_rows
from kiosko_dq.readers.reader import ProgressCallback, ignore_progress
from kiosko_dq.services.check_files import with_decisions
from kiosko_dq.services.check_results import FileCheckResult
from kiosko_dq.services.history_loader import load_history
from kiosko_dq.services.ingestion import (
    OWN_HISTORY_NOTE,
    CheckOptions,
    FileBatch,
    ReceivedFile,
    add_delivery_note,
    build_file_batches,
    build_received_file,
    reload_run_file,
)
from kiosko_dq.services.intake import FileIntake
from kiosko_dq.services.revalidation import load_run_options
from kiosko_dq.storage.contract_file import TableInput, read_history
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.table.table import Table
from kiosko_dq.validation.batch import validate_batch
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.in_memory_result import InMemoryResult, split_batch_results
from kiosko_dq.validation.row_outcomes import validate_tolerance


@dataclass(frozen=True)
class _FileGroup:
    """Consecutive files that have the same options, and their statistics."""

    files: Sequence[ReceivedFile]
    options: CheckOptions
    batches: Sequence[FileBatch]


@dataclass(frozen=True)
class PreparedCheck:
    """The files of one source, with all of their check done that needs no saved run."""

    groups: Sequence[_FileGroup]

    @classmethod
    def from_tables(
        cls, tables: Sequence[TableInput], options: CheckOptions, *, has_frame_history: bool = False
    ) -> PreparedCheck:
        """Read files and frames. `has_frame_history` says that the history was given as frames."""
        input_files = [table for table in tables if isinstance(table, InputFile)]
        file_tables = iter(
            read_tables(options.rule_set.contract, input_files, options.read_options)
        )
        files = []
        for table in tables:
            if isinstance(table, InputFile):
                files.append(build_received_file(table, options, next(file_tables)))
            else:
                frame_table = restore_quarantined_rows(Table.from_frame(table))
                files.append(build_received_file(InputFile("frame", b""), options, frame_table))

        # A frame formats its cells in its own way, so only its sales show that it is the history.
        if len(tables) == 1 and (has_frame_history or isinstance(tables[0], pl.DataFrame)):
            rule_set = options.rule_set
            with suppress(KioskoError):
                counts = read_history(tables[0], rule_set.contract, options.read_options)
                if fingerprints := rule_set.history.find_identical_files(counts):
                    options = replace(
                        options, rule_set=rule_set.exclude_history_files(*fingerprints)
                    )
                    files = [add_delivery_note(files[0], OWN_HISTORY_NOTE)]
        return cls([_FileGroup(files, options, build_file_batches(files, options))])

    @classmethod
    def from_files(
        cls,
        files: Sequence[tuple[ReceivedFile, CheckOptions]],
        on_progress: ProgressCallback = ignore_progress,
    ) -> PreparedCheck:
        """Prepare files that are read already, each with its own arrival time and read options."""
        groups = []
        for _, pairs in groupby(files, lambda pair: pair[1].read_options):
            group_files, all_options = zip(*pairs, strict=True)
            batches = build_file_batches(group_files, all_options[0], on_progress)
            groups.append(_FileGroup(group_files, all_options[0], batches))
        return cls(groups)

    @property
    def source(self) -> str:
        """The name of the files' source."""
        return self.groups[0].options.rule_set.contract.name

    @property
    def batch_count(self) -> int:
        return sum(len(group.batches) for group in self.groups)

    def stage(
        self,
        transaction: Transaction,
        tolerance: float | None = None,
        replace_run_id: str | None = None,
        *,
        on_progress: ProgressCallback = ignore_progress,
    ) -> list[FileCheckResult]:
        """Stage the files in `transaction`, and return their results in order."""
        file_count = sum(len(group.files) for group in self.groups)
        intake = FileIntake(transaction, file_count, replace_run_id)
        file_results = []
        for group in self.groups:
            options = with_decisions(group.options, transaction.base)
            batches = group.batches
            if options is not group.options:
                # Someone has decided something since the statistics were computed.
                batches = build_file_batches(group.files, options)
            if tolerance is not None:
                options = replace(options, tolerance=validate_tolerance(tolerance))
            for batch in batches:
                file_results += intake.stage_batch(batch, options.resolve_defaults())
                on_progress(len(file_results) / file_count)
        return file_results

    def preview(
        self,
        snapshot: Snapshot,
        tolerance: float | None = None,
        *,
        on_progress: ProgressCallback = ignore_progress,
    ) -> list[FileCheckResult]:
        """Return the results that saving the files on top of `snapshot` would give."""
        return self.stage(Transaction(snapshot), tolerance, on_progress=on_progress)

    def change_tolerance(
        self, snapshot: Snapshot, file_results: Sequence[FileCheckResult], tolerance: float
    ) -> list[FileCheckResult]:
        """Return the `preview` at `tolerance`, given the `file_results` of any other tolerance.

        If the files were validated as one table, their history is not loaded again.
        """
        results = [
            file_result.result
            for file_result in file_results
            if isinstance(file_result.result, InMemoryResult) and not file_result.patched_results
        ]
        is_one_table = len(results) == len(file_results) and all(
            result.validation is results[0].validation for result in results
        )
        if not is_one_table or results[0].comparison.is_day_series:
            return self.preview(snapshot, tolerance)
        new_results = validate_at_tolerance([results[0].comparison], tolerance)
        return [
            replace(file_result, result=new_results[result.delivery_index])
            for file_result, result in zip(file_results, results, strict=True)
        ]


def compare_stored_runs(
    snapshot: Snapshot, runs: Sequence[Run], on_progress: ProgressCallback = ignore_progress
) -> list[HistoryComparison]:
    """Return the deliveries of `runs`, in order, compared with their current history."""
    comparisons = []
    done_count = 0
    for statistics in _iter_run_statistics(snapshot, runs):
        comparisons.append(HistoryComparison(statistics, load_history(snapshot, statistics)))
        done_count += len(statistics.deliveries)
        on_progress(done_count / len(runs))
    return comparisons


def validate_at_tolerance(
    comparisons: Sequence[HistoryComparison], tolerance: float
) -> list[InMemoryResult]:
    """Return the result of each delivery in `comparisons` at `tolerance`."""
    validations = [validate_batch(comparison, tolerance) for comparison in comparisons]
    return [result for validation in validations for result in split_batch_results(validation)]


def _iter_run_statistics(snapshot: Snapshot, runs: Sequence[Run]) -> Iterator[BatchStatistics]:
    """Yield the statistics of `runs` in order. Runs that cannot affect each other share theirs."""
    for _, group in groupby(runs, lambda run: run.record.options_digest):
        similar_runs = list(group)
        options = load_run_options(snapshot, similar_runs[0])
        files = [reload_run_file(run) for run in similar_runs]
        for batch_files, statistics in build_file_batches(files, options):
            assert statistics is not None
            if sum(map(len, split_into_day_series(statistics))) == 1:
                yield statistics
                continue
            for file in batch_files:
                ((_, file_statistics),) = build_file_batches([file], options)
                assert file_statistics is not None
                yield file_statistics
