"""A read-only view of a home directory at one commit."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import polars as pl

from kiosko_dq.errors import StorageError
from kiosko_dq.ruleset.decisions import Decision, DecisionLog
from kiosko_dq.storage.catalog import Catalog, apply_current_names
from kiosko_dq.storage.commit_directory import parse_commit_number
from kiosko_dq.storage.home_index import HomeIndex, load_home_index
from kiosko_dq.storage.imported_prices import sum_imported_prices
from kiosko_dq.storage.legacy.decision_log import read_legacy_decisions
from kiosko_dq.storage.records import DeletedRun, LogEntry
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.source_names import read_former_names
from kiosko_dq.storage.staged_run import StagedRun, TemporaryFiles
from kiosko_dq.storage.stored_run import CommittedRun, HomeReader, StoredRun, describe_damage
lazy from kiosko_dq.storage.legacy.loading import open_legacy_run

# A month of a hundred stores. Searching more would make a patch file without origins slow.
_MAX_PATCHABLE_RUNS = 3_000


@dataclass(frozen=True)
class Snapshot:
    """The runs, the decisions and the log of one home directory.

    The snapshot of a transaction also includes what that transaction has staged. Threads may share
    a snapshot.
    """

    reader: HomeReader
    index: HomeIndex
    catalog: Catalog
    staged_runs: Mapping[str, StagedRun] = field(default_factory=dict)
    staged_decisions: Mapping[str, Sequence[Decision]] = field(default_factory=dict)
    """By source."""
    temporary_files: TemporaryFiles | None = None
    """Where data that is derived from staged runs is cached, if they will never be committed."""

    @classmethod
    def from_home(
        cls, home: Path, *, verify_latest: int = 0, read_content: bool = False
    ) -> Snapshot:
        """Return the latest state of `home`. `load_home_index` describes the two options."""
        reader = HomeReader(home)
        index = load_home_index(reader, verify_latest=verify_latest, read_content=read_content)
        current_names = read_former_names(home)
        deleted_ids = {run.id for run in index.deleted_runs}
        damage_messages = {
            run_id: describe_damage(run_id, error)
            for run_id, error in index.damage.errors.items()
            if run_id not in deleted_ids
        }
        catalog = Catalog(
            apply_current_names(index.run_counts, current_names),
            absent_runs=[*index.deleted_runs, *index.damage.unindexed_runs],
            damaged=damage_messages,
            current_names=current_names,
        )
        return cls(reader, index, catalog)

    @classmethod
    def create_empty(cls) -> Snapshot:
        """Return a snapshot with nothing saved, for checks that must not depend on any home."""
        index = HomeIndex()
        # No file exists under the null device, so no decision or price is ever read.
        return cls(HomeReader(Path(os.devnull)), index, Catalog(index.run_counts))

    @property
    def home(self) -> Path:
        """The home directory."""
        return self.reader.home

    @property
    def commit_number(self) -> int:
        """The number of the latest commit, or 0 if there is none."""
        return self.index.commit_number

    @property
    def damage_messages(self) -> dict[str, str]:
        """A message for each run that was found damaged, at loading or since, by run id."""
        messages = dict(self.catalog.damaged)
        for run_id, error in list(self.reader.read_errors.items()):
            if self.catalog.has_run(run_id):
                messages[run_id] = describe_damage(run_id, error)
        return messages

    def may_be_repaired(self) -> bool:
        """Return whether a file that this snapshot found damaged has been written since."""
        errors = [*self.index.damage.errors.values(), *self.reader.read_errors.values()]
        return any(error.has_file_changed() for error in errors)

    def with_damage(self, messages: Mapping[str, str]) -> Snapshot:
        """Return this snapshot with the runs of `messages` treated as damaged too."""
        damaged = {**self.catalog.damaged, **messages}
        return replace(self, catalog=replace(self.catalog, damaged=damaged))

    def require_run(self, run_id: str) -> None:
        """Raise StorageError unless `run_id` exists. It may be damaged."""
        if not self.catalog.has_run(run_id):
            raise StorageError(f"There is no run {run_id}. `kiosko-dq runs` lists them.")

    def find_directory(self, run_id: str) -> str | None:
        """Return the name of the directory under `runs/` that stores `run_id`, if one does."""
        return self.catalog.directories.get(run_id) or self.index.damage.directories.get(run_id)

    def open_run(self, run_id: str, *, verify: bool = True) -> Run:
        """Return the run `run_id`, or raise StorageError if it does not exist.

        With `verify`, it also raises if any file of the run is missing or has the wrong size.
        """
        if run_id in self.staged_runs:
            return self.staged_runs[run_id]
        directory_name = self.find_directory(run_id)
        if directory_name is None:
            raise StorageError(f"There is no run {run_id}. `kiosko-dq runs` lists them.")
        run: StoredRun
        if parse_commit_number(directory_name) is None:
            run = open_legacy_run(self.reader, run_id, self.catalog)
        else:
            run = CommittedRun(self.reader, run_id, directory_name)
        if verify:
            run.verify_files()
        return run

    def iter_readable_runs(self, run_ids: Iterable[str]) -> Iterator[Run]:
        """Yield those of `run_ids` that open. `damage_messages` names the others."""
        for run_id in run_ids:
            with suppress(StorageError):
                yield self.open_run(run_id)

    def list_patchable_runs(self, source: str) -> list[Run]:
        """Return the latest runs of `source` that a quarantine file may have come from."""
        runs = self.catalog.runs.filter(contract=self._get_current_name(source))
        # A superseded run of format 1 still explains the quarantine file that it wrote.
        candidate_ids = runs.filter(pl.col("is_active") | (pl.col("format") == 1))["id"]
        has_quarantine = self.catalog.all_counts.filter(pl.col("quarantined") > 0)["id"].implode()
        run_ids = candidate_ids.filter(candidate_ids.is_in(has_quarantine))
        return list(self.iter_readable_runs(run_ids.tail(_MAX_PATCHABLE_RUNS)))

    def get_decisions(self, source: str) -> DecisionLog:
        """Return the decision log of `source`, under any of its names."""
        source = self._get_current_name(source)
        if source not in self._decision_logs:
            self._decision_logs[source] = self._read_decisions(source)
        return self._decision_logs[source]

    def list_log(self, source: str | None = None, since: int = 0) -> list[LogEntry]:
        """Return the commits after number `since`, oldest first, of `source` or of all sources."""
        entries = []
        for manifest in self.index.list_manifests(since):
            entry = manifest.log
            names = [entry.contract or "", *manifest.other_sources]
            current_names = [self._get_current_name(name) for name in names]
            if source is None or self._get_current_name(source) in current_names:
                entries.append(entry.model_copy(update={"contract": current_names[0] or None}))
        return entries

    def list_deletions(self, source: str) -> list[tuple[LogEntry, DeletedRun]]:
        """Return each deleted run of `source`, after the log entry of its deletion."""
        return [
            (manifest.log, deleted_run)
            for manifest in self.index.stateful_manifests
            if self._get_current_name(manifest.log.contract or "") == self._get_current_name(source)
            for deleted_run in manifest.deleted_runs
        ]

    def read_imported_prices(self, source: str, before: date | None) -> pl.DataFrame:
        """Return the prices that `source` learned on another machine, on days before `before`."""
        local_counts = self.catalog.get_source_counts(source)
        return sum_imported_prices(self.home, source, before, local_counts)

    def get_cache_directory(self, run_ids: Collection[str]) -> Path:
        """Return the directory in which to cache data that is derived from `run_ids`."""
        if self.temporary_files and not self.staged_runs.keys().isdisjoint(run_ids):
            return self.temporary_files.path / "cache"
        return self.home / "cache"

    @cached_property
    def _decision_logs(self) -> dict[str, DecisionLog]:
        return {}

    def _read_decisions(self, source: str) -> DecisionLog:
        former_names = [
            name for name, current in self.catalog.current_names.items() if current == source
        ]
        names = {source, *former_names}
        entries = read_legacy_decisions(self.home, sorted(names))
        for manifest in self.index.stateful_manifests:
            if not names.isdisjoint(manifest.cleared_sources):
                entries = []
            if manifest.log.contract in names:
                entries += manifest.decisions
        for name in names:
            entries += self.staged_decisions.get(name, ())
        return DecisionLog(tuple(entries))

    def _get_current_name(self, source: str) -> str:
        return self.catalog.current_names.get(source, source)
