"""Read-only queries on one source's saved runs: its counts, rules and daily status."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path

import polars as pl

from kiosko_dq.anomalies.daily_status import DailyStatus, compute_daily_status
from kiosko_dq.anomalies.model import Deletion
from kiosko_dq.anomalies.open_issues import list_failing_day_rules
from kiosko_dq.anomalies.withholding import WITHHELD_SCHEMA, find_withheld_partitions
from kiosko_dq.errors import KioskoError, StorageError
from kiosko_dq.reports.scorecard_view import ScorecardView, list_quarantined_lines
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.contract_file import (
    DEFAULT_SOURCE,
    ContractFile,
    TableInput,
    list_contract_paths,
)
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.validation.result import ValidationResult


@dataclass(frozen=True)
class SavedSource:
    snapshot: Snapshot
    name: str

    @classmethod
    def from_name(cls, snapshot: Snapshot, name_or_file: str | None) -> SavedSource:
        """Find a source by its current or former name, or by the path of its contract.

        None selects the default source or, if that has no runs, the source that was saved last.
        """
        catalog = snapshot.catalog
        saved_names = catalog.runs["contract"]
        requested_name = name_or_file or DEFAULT_SOURCE
        name = catalog.current_names.get(requested_name, requested_name)
        if name_or_file is None:
            if name in saved_names or saved_names.is_empty():
                return cls(snapshot, name)
            return cls(snapshot, saved_names[-1])
        if name not in saved_names or Path(name_or_file).is_file():
            name = ContractFile.find(name_or_file).contract.name
        return cls(snapshot, catalog.current_names.get(name, name))

    @cached_property
    def counts(self) -> pl.DataFrame:
        """The partition counts and metrics of the active runs, each with its run's metadata."""
        return self.snapshot.catalog.get_source_counts(self.name)

    @cached_property
    def contract_file(self) -> ContractFile:
        """The contract of the latest run, or the saved contract if that has changed since."""
        if self.counts.is_empty():
            return ContractFile.find(self.name)
        # A revalidated run keeps its old contract, so runs are ordered by their first receipt.
        runs = self.counts.select("id", "received_at", "saved_at").sort("received_at", "saved_at")
        latest_run = self.snapshot.open_run(runs["id"][-1], verify=False)
        received_at = datetime.fromisoformat(latest_run.record.received_at).timestamp()
        path = list_contract_paths().get(self.name)
        is_saved_in_home = path is not None and path.is_relative_to(self.snapshot.home)
        if path and is_saved_in_home and path.stat().st_mtime >= received_at:
            return ContractFile.from_path(path)
        return latest_run.load_contract_file()

    @cached_property
    def rule_set(self) -> RuleSet:
        """The rules of `contract_file`, under the source's current name and decisions."""
        rule_set = self.contract_file.load()
        return replace(
            rule_set,
            contract=rule_set.contract.model_copy(update={"name": self.name}),
            decisions=self.snapshot.get_decisions(self.name),
        )

    @cached_property
    def control_totals(self) -> tuple[pl.DataFrame | None, tuple[str, ...]]:
        """The contract's control totals, and a note if their file cannot be read."""
        try:
            return self.contract_file.load_control_totals(), ()
        except KioskoError as error:
            return None, (f"The till totals were not compared. {error}",)

    @cached_property
    def deletions(self) -> list[Deletion]:
        """The partitions of the source's deleted files."""
        return [
            Deletion(store, day, deleted_run.file_name, user=entry.by, deleted_at=entry.at)
            for entry, deleted_run in self.snapshot.list_deletions(self.name)
            for store, day in deleted_run.partitions
        ]

    def get_daily_status(
        self,
        day: date | None = None,
        store: str | None = None,
        control_total_files: Sequence[TableInput] = (),
    ) -> DailyStatus:
        """Return the status of `day`, by default the latest, which an overdue day stops.

        `control_total_files` replace the control totals that the contract names.
        """
        notes: tuple[str, ...] = ()
        if control_total_files:
            control_totals = self.contract_file.load_control_totals(control_total_files)
        else:
            control_totals, notes = self.control_totals
        status = compute_daily_status(
            self.counts,
            self.rule_set,
            day,
            store=store,
            control_totals=control_totals,
            deletions=self.deletions,
            now=datetime.now(UTC),
        )
        return replace(status, notes=(*status.notes, *notes))

    def find_withheld_partitions(
        self, first_day: date | None = None, last_day: date | None = None
    ) -> pl.DataFrame:
        """Return the partitions that a failed day rule withholds, in `WITHHELD_SCHEMA`."""
        if self.counts.is_empty() or not list_failing_day_rules(self.contract_file.contract):
            return WITHHELD_SCHEMA.to_frame()
        days = self.counts["day"].drop_nulls().unique().sort()
        days = days.filter(days.is_between(first_day or date.min, last_day or date.max))
        control_totals, _ = self.control_totals
        return find_withheld_partitions(self.counts, self.rule_set, days.to_list(), control_totals)

    def require_runs(self) -> None:
        """Raise StorageError if the source has no active run."""
        if self.counts.is_empty():
            raise StorageError(f"No run of {self.name} is saved.")

    def require_readable_runs(self) -> None:
        """Raise StorageError if an active run of the source is known to be damaged."""
        active_ids = self.snapshot.catalog.get_active_runs(self.name)["id"]
        for run_id, message in self.snapshot.damage_messages.items():
            if run_id in active_ids:
                raise StorageError(message)

    def open_runs(self, counts: pl.DataFrame) -> list[Run]:
        """Open the runs of `counts`, ordered by day and file name."""
        run_ids = counts.sort("day", "file", "received_at")["id"].unique(maintain_order=True)
        return [self.snapshot.open_run(run_id) for run_id in run_ids]

    def list_quarantined_lines(self, daily_status: DailyStatus) -> list[tuple[str, str]]:
        """Return the location and the reasons of the day's first quarantined rows."""
        runs = self.open_runs(daily_status.counts.filter(pl.col("quarantined") > 0, blocked=0))
        result = ValidationResult.concat(runs, self.name)
        return list_quarantined_lines(result, daily_status.store, daily_status.day)


def build_run_view(snapshot: Snapshot, run: Run, store: str | None = None) -> ScorecardView:
    """Return the scorecard view of one run, with a note if the run is superseded."""
    notes = []
    if successor_id := snapshot.catalog.successors.get(run.id):
        notes.append(f"This run no longer counts: run {successor_id} has superseded it.")
    return ScorecardView.from_result(run, run.load_contract_file().contract, store, notes)
