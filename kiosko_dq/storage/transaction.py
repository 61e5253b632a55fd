"""Collects runs, decisions, deletions and file changes, and commits all of them or none."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

import polars as pl

from kiosko_dq.files.durability import flush_directory, flush_tree
from kiosko_dq.files.input_files import log_warning
from kiosko_dq.ruleset.decisions import Decision
from kiosko_dq.storage.catalog import IndexedRun
from kiosko_dq.storage.commit_directory import make_commit_name
from kiosko_dq.storage.commit_writer import compute_checksums, write_manifest, write_runs
from kiosko_dq.storage.file_changes import (
    PENDING_DIRECTORY_NAME,
    FileChanges,
    apply_file_changes,
    write_marker,
)
from kiosko_dq.storage.legacy.decision_log import get_legacy_log_path
from kiosko_dq.storage.records import CommitManifest, DeletedRun, LogEntry, RunReference
from kiosko_dq.storage.rule_store import store_rule_set
from kiosko_dq.storage.run_purge import stage_purge
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.staged_run import RunInputs, StagedRun, TemporaryFiles, spill_runs
from kiosko_dq.validation.in_memory_result import InMemoryResult

# Beyond this many staged rows, earlier runs move to temporary files, so memory stays bounded.
_MAX_ROWS_IN_MEMORY = 1_000_000


class Transaction:
    """Changes on top of the snapshot `base`, which nobody else sees until `commit`.

    `RunStore.begin_transaction` creates one that can be committed. One that is created directly is
    a dry run: it takes no lock and writes nothing to the home directory but caches.
    """

    def __init__(
        self, base: Snapshot, user: str | None = None, *, scratch_directory: Path | None = None
    ) -> None:
        self.base = base
        self.user = user
        self.staged_runs: list[StagedRun] = []
        self.decisions: list[Decision] = []
        self.deleted_runs: list[DeletedRun] = []
        self._scratch_directory = scratch_directory
        self._temporary_files = TemporaryFiles()
        self._cleared_sources: list[str] = []
        self._in_memory_runs: list[StagedRun] = []
        self._last_saved_at: datetime | None = None
        self._snapshot = base
        if self.is_dry_run:
            self._snapshot = replace(base, temporary_files=self._temporary_files)

    @property
    def is_dry_run(self) -> bool:
        """Whether the transaction can only be read, and never committed."""
        return self._scratch_directory is None

    @property
    def has_changes(self) -> bool:
        """Whether anything is staged."""
        has_file_changes = self.file_changes.has_changes
        return bool(self.staged_runs or self.decisions or self.deleted_runs or has_file_changes)

    @property
    def snapshot(self) -> Snapshot:
        """The state that a commit would leave now."""
        snapshot = self._snapshot
        # The base can itself have staged runs, as in the preview of a decision on an upload.
        included_count = len(snapshot.staged_runs) - len(self.base.staged_runs)
        if new_runs := self.staged_runs[included_count:]:
            indexed_runs = [IndexedRun(run.record, run.counts) for run in new_runs]
            self._snapshot = replace(
                snapshot,
                catalog=snapshot.catalog.with_runs(indexed_runs),
                staged_runs={**snapshot.staged_runs, **{run.id: run for run in new_runs}},
            )
        return self._snapshot

    @cached_property
    def file_changes(self) -> FileChanges:
        """The files outside `runs/`, such as contracts, that the commit writes or removes."""
        return FileChanges(self.base.home, self._get_pending_directory)

    def add_runs(self, runs: Iterable[tuple[InMemoryResult, RunInputs]]) -> list[StagedRun]:
        """Stage a run for each validation result, and return the runs in the same order."""
        if sum(run.row_count for run in self._in_memory_runs) > _MAX_ROWS_IN_MEMORY:
            spill_runs(self._in_memory_runs, self._temporary_files)
            self._in_memory_runs = []
        new_runs = [
            StagedRun(
                result,
                inputs,
                saved_at=self._make_saved_at(),
                saved_by=self.user,
                temporary_files=self._temporary_files,
            )
            for result, inputs in runs
        ]
        self.staged_runs += new_runs
        self._in_memory_runs += new_runs
        return new_runs

    def add_decisions(self, source: str, decisions: Sequence[Decision]) -> None:
        """Append `decisions` to the log of `source`, which must be the source of the commit."""
        self.decisions += decisions
        self._snapshot = replace(self._snapshot, staged_decisions={source: tuple(self.decisions)})

    def clear_decisions(self, source_names: Iterable[str]) -> None:
        """Discard all decisions that were made under `source_names`, once committed."""
        for name in source_names:
            self._cleared_sources.append(name)
            self.file_changes.stage_removal(get_legacy_log_path(self.base.home, name))

    def delete_run(self, run_id: str) -> None:
        """Stage the deletion of `run_id`. The runs that it superseded stay superseded."""
        snapshot = self.snapshot
        catalog = snapshot.catalog
        counts = catalog.all_counts.filter(id=run_id)
        active_counts = catalog.active_counts.filter(pl.col("stray").fill_null(0) == 0, id=run_id)
        deleted_run = DeletedRun(
            id=run_id,
            saved_at=next(iter(counts["saved_at"]), ""),
            replaces=tuple(old for old, new in catalog.successors.items() if new == run_id),
            file_name=next(iter(counts["file"]), ""),
            partitions=tuple(active_counts.select("store", "day").iter_rows()),
        )
        self.deleted_runs.append(deleted_run)
        self._snapshot = replace(snapshot, catalog=catalog.without_run(deleted_run))

    def commit(self, log_entry: LogEntry, other_sources: Sequence[str] = ()) -> None:
        """Publish all that is staged as one directory, with one rename.

        When this returns, the commit survives a power cut. When it raises, nothing has changed.
        """
        assert self._scratch_directory is not None, "a dry run cannot be committed"
        home = self.base.home
        directory = self._scratch_directory / "commit"
        directory.mkdir(exist_ok=True)
        runs = self.staged_runs
        for run in {run.record.rules_name: run for run in runs}.values():
            store_rule_set(home, self._scratch_directory, run.load_rule_set())
        if runs:
            originals = [run.read_original() for run in runs if run.original_commit is None]
            write_runs(directory, runs, originals)
        deleted_ids = [run.id for run in self.deleted_runs]
        stage_purge(deleted_ids, self.base, self.snapshot.catalog, self.file_changes)

        superseded_ids = [run_id for run in runs for run_id in run.record.replaces]
        for deleted_run in self.deleted_runs:
            superseded_ids += [deleted_run.id, *deleted_run.replaces]
        manifest = CommitManifest(
            id=make_commit_name(log_entry.commit),
            log=log_entry,
            other_sources=tuple(other_sources),
            replaces=tuple(sorted(set(superseded_ids))),
            runs=tuple(RunReference(id=run.id, contract=run.record.source) for run in runs),
            deleted_runs=tuple(self.deleted_runs),
            decisions=tuple(self.decisions),
            cleared_sources=tuple(self._cleared_sources),
            files=compute_checksums(directory),
        )
        write_manifest(directory, manifest)
        flush_tree(directory)
        if self.file_changes.has_changes:
            write_marker(home, manifest.id, self.file_changes.removed_paths)
        _publish_directory(directory, home / "runs" / manifest.id)
        try:
            apply_file_changes(home)
        except OSError as error:
            log_warning(
                f"The change is saved, but {error.filename or home} could not be updated: "
                f"{error.strerror}. The next command updates it."
            )

    def _get_pending_directory(self) -> Path:
        parent = self._scratch_directory or self._temporary_files.path
        return parent / "commit" / PENDING_DIRECTORY_NAME

    def _make_saved_at(self) -> str:
        """Return the current time or, if the clock has gone back, a time after every run's."""
        if self._last_saved_at is None:
            latest = self.base.catalog.all_counts["saved_at"].max() or "2000-01-01T00:00+00:00"
            self._last_saved_at = datetime.fromisoformat(str(latest))
        earliest_allowed = self._last_saved_at + timedelta(microseconds=1)
        self._last_saved_at = max(datetime.now(UTC), earliest_allowed)
        return self._last_saved_at.isoformat(timespec="microseconds")


def _publish_directory(staged_directory: Path, published_directory: Path) -> None:
    """Rename a commit into `runs/`, durably. If this raises, the commit is not published."""
    staged_directory.rename(published_directory)
    try:
        flush_directory(published_directory.parent)
    except OSError as flush_error:
        try:
            published_directory.rename(staged_directory)
        except OSError:
            log_warning(
                f"The change is saved in {published_directory}, but the disk did not confirm it: "
                f"{flush_error.strerror}."
            )
        else:
            raise flush_error from None
