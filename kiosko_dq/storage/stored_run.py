"""Runs that are read from the disk, and the reporting of those that turn out to be damaged."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import polars as pl

from kiosko_dq.errors import StorageError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.checksums import DamagedFileError
from kiosko_dq.storage.commit_directory import CommitDirectory
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.records import RunRecord
from kiosko_dq.storage.rule_store import load_stored_contract, load_stored_rule_set
from kiosko_dq.storage.run import RowBlock, Run, RunTable


def describe_damage(run_id: str, error: DamagedFileError) -> str:
    """Return a message that names the damaged run, the file and the remedy."""
    return (
        f"Run {run_id} is damaged: {error}. Restore that file from a backup, or delete the run "
        "and save its sales file again."
    )


class HomeReader:
    """Opens the files of one home directory for a snapshot, and remembers what it has read."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.read_errors: dict[str, DamagedFileError] = {}
        """The error of each run that failed to be read, by run id."""
        self._commits: dict[str, CommitDirectory] = {}
        self._contract_files: dict[Path, ContractFile] = {}

    def open_commit(self, name: str) -> CommitDirectory:
        """Return the commit whose directory is called `name`."""
        if name not in self._commits:
            self._commits[name] = CommitDirectory(self.home / "runs" / name)
        return self._commits[name]

    def load_contract_file(self, rules_directory: Path) -> ContractFile:
        """Return the stored contract in `rules_directory`."""
        if rules_directory not in self._contract_files:
            self._contract_files[rules_directory] = load_stored_contract(rules_directory)
        return self._contract_files[rules_directory]

    @contextmanager
    def report_damage(self, run_id: str, path: Path) -> Iterator[None]:
        """Turn a failure to read `path` into a StorageError that names `run_id`, and record it."""
        try:
            try:
                yield
            except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
                raise DamagedFileError(path) from error
        except DamagedFileError as error:
            self.read_errors[run_id] = error
            raise StorageError(describe_damage(run_id, error)) from error


class StoredRun(Run):
    """A run on the disk, in any format."""

    def __init__(self, reader: HomeReader, run_id: str) -> None:
        self.id = run_id
        self._reader = reader

    @property
    def _rules_directory(self) -> Path:
        return self._reader.home / "rules" / self.record.rules_name

    def load_contract_file(self) -> ContractFile:
        with self._reader.report_damage(self.id, self._rules_directory):
            return self._reader.load_contract_file(self._rules_directory)

    def load_rule_set(self) -> RuleSet:
        with self._reader.report_damage(self.id, self._rules_directory):
            return load_stored_rule_set(self.load_contract_file())


class CommittedRun(StoredRun):
    """A run in the current format, which shares its files with the other runs of its commit."""

    def __init__(self, reader: HomeReader, run_id: str, commit_name: str) -> None:
        super().__init__(reader, run_id)
        self._commit = reader.open_commit(commit_name)

    @cached_property
    def record(self) -> RunRecord:
        with self._reader.report_damage(self.id, self._commit.path):
            return self._commit.read_record(self.id)

    @property
    def original_commit(self) -> str:
        return self.record.original_commit or self._commit.path.name

    def verify_files(self) -> None:
        with self._reader.report_damage(self.id, self._commit.path):
            self._commit.verify_files()

    def iter_blocks(
        self, table: RunTable, positions: pl.Series | None = None
    ) -> Iterator[RowBlock]:
        with self._reader.report_damage(self.id, self._commit.path / table):
            yield from self._commit.open_table(table).iter_blocks(self.id, positions)

    def read_schema(self, table: RunTable) -> pl.Schema:
        with self._reader.report_damage(self.id, self._commit.path / table):
            return self._commit.open_table(table).get_schema(self.id)

    def read_original(self) -> InputFile:
        commit = self._reader.open_commit(self.original_commit)
        with self._reader.report_damage(self.id, commit.path):
            return commit.read_original(self.record.sha256, self.record.file_name)
