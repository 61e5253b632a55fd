"""A run that a transaction holds and has not committed."""

import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.delivery.line_references import LineReference
from kiosko_dq.files.directories import TEMPORARY_PREFIX
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.rules.scorecard import Scorecard
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.contract_file import CONTRACT_FILE_NAME, ContractFile
from kiosko_dq.storage.records import (
    RunRecord,
    compute_digest,
    compute_options_digest,
    compute_rules_digest,
)
from kiosko_dq.storage.rule_store import get_rules_name
from kiosko_dq.storage.run import RowBlock, Run, RunTable
from kiosko_dq.storage.source_serialization import write_source
from kiosko_dq.storage.table_file import TableFile, write_table_file
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.strict_json import to_json_compatible
from kiosko_dq.validation.in_memory_result import InMemoryResult

# The tables of a run up to this size are computed once and held. A larger run streams them.
_MAX_CACHED_ROWS = 200_000


class TemporaryFiles:
    """A temporary directory that is created on first use and removed with this object."""

    @cached_property
    def path(self) -> Path:
        """The directory."""
        path = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX))
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
        return path


@dataclass(frozen=True)
class RunInputs:
    """What a run is made from, apart from its validation result."""

    file: InputFile
    rule_set: RuleSet
    read_options: Reading
    original_commit: str | None = None
    """The commit that already stores `file`, if it was read from there."""
    received_at: str | None = None
    """None for a delivery's first run."""
    replaces: Sequence[str] = ()
    depends_on: Mapping[str, str] = field(default_factory=dict)
    line_references: Sequence[LineReference] = ()


class StagedRun(Run):
    """A fresh validation result as a run.

    Its record and its tables are computed on first use, so staging a run costs nothing if the
    transaction is neither read nor committed.
    """

    def __init__(
        self,
        result: InMemoryResult,
        inputs: RunInputs,
        *,
        saved_at: str,
        saved_by: str | None,
        temporary_files: TemporaryFiles,
    ) -> None:
        # A blocked delivery may be booked to no day, although its sales have days.
        days = result.counts["day"] if result.counts["day"].count() else result.counts["sale_day"]
        last_day = max(filter(None, days), default="undated")
        self.id = f"{last_day}-{uuid.uuid4().hex[:8]}"
        self.inputs = inputs
        self.row_count = result.scorecard.rows
        self._scorecard = result.scorecard
        self._saved_at = saved_at
        self._saved_by = saved_by
        self._temporary_files = temporary_files
        self._rows: InMemoryResult | dict[RunTable, TableFile] = result
        """The result or, after `spill_runs`, the files that have taken its place."""

    @cached_property
    def record(self) -> RunRecord:
        result = self._rows
        assert isinstance(result, InMemoryResult), "spill_runs computes the record first"
        inputs = self.inputs
        delivery = result.delivery
        table = delivery.original_table
        tolerance = result.validation.tolerance
        duplicate_lines = result.get_duplicate_lines().to_numpy().tobytes()
        is_blocked = bool(result.summary["blocked"])
        return RunRecord(
            id=self.id,
            source=inputs.rule_set.contract.name,
            file_name=result.summary["file"],
            delivery_id=delivery.id,
            saved_at=self._saved_at,
            saved_by=self._saved_by,
            received_at=inputs.received_at or self._saved_at,
            replaces=tuple(sorted(inputs.replaces)),
            sha256=inputs.file.sha256,
            fingerprint=inputs.file.fingerprint,
            original_commit=inputs.original_commit,
            is_complete=delivery.is_complete,
            patches=delivery.patches,
            lacks_final_newline=table.lacks_final_newline if table.read_options.separator else None,
            rules_name=get_rules_name(inputs.rule_set),
            rules_digest=compute_rules_digest(inputs.rule_set, tolerance),
            options_digest=compute_options_digest(inputs.rule_set, tolerance, inputs.read_options),
            read_options=inputs.read_options,
            tolerance=tolerance,
            arrival_time=delivery.arrival_time,
            decision_count=len(inputs.rule_set.decisions.entries),
            verdict=result.scorecard.verdict,
            row_count=result.scorecard.rows,
            accepted_count=result.scorecard.accepted,
            quarantined_count=result.scorecard.quarantined,
            stored_rows_digest=compute_digest(delivery.id, is_blocked, duplicate_lines),
            depends_on=dict(inputs.depends_on),
            corrects=tuple(result.comparison.list_corrected_deliveries(result.delivery_index)),
            line_references=tuple(inputs.line_references),
            withdrawn_lines=delivery.withdrawn_lines,
            duplicate_lines=delivery.duplicate_lines,
            summary=to_json_compatible(result.summary),
        )

    @property
    def scorecard(self) -> Scorecard:
        return self._scorecard

    @property
    def original_commit(self) -> str | None:
        return self.inputs.original_commit

    def iter_blocks(
        self, table: RunTable, positions: pl.Series | None = None
    ) -> Iterator[RowBlock]:
        if not isinstance(self._rows, InMemoryResult):
            yield from self._rows[table].iter_blocks(self.id, positions)
        elif self.row_count <= _MAX_CACHED_ROWS:
            if table not in self._loaded_tables:
                self._loaded_tables[table] = pl.concat(_compute_table(self._rows, table))
            yield 0, self._loaded_tables[table]
        else:
            position = 0
            for rows in _compute_table(self._rows, table):
                yield position, rows
                position += rows.height

    def read_original(self) -> InputFile:
        return self.inputs.file

    def load_rule_set(self) -> RuleSet:
        return self.inputs.rule_set

    def load_contract(self) -> Contract:
        return self.inputs.rule_set.contract

    def load_contract_file(self) -> ContractFile:
        directory = self._temporary_files.path / "rules" / self.record.rules_name
        if not directory.exists():
            write_source(directory, self.inputs.rule_set)
        return ContractFile.from_path(directory / CONTRACT_FILE_NAME)

    def use_table_files(self, table_files: dict[RunTable, TableFile]) -> None:
        """Read the run's tables from `table_files` from now on, and release its result."""
        _ = self.record
        self._rows = table_files
        self._loaded_tables.clear()


def spill_runs(runs: Sequence[StagedRun], temporary_files: TemporaryFiles) -> None:
    """Move the tables of `runs` from memory to `temporary_files`."""
    directory = temporary_files.path / uuid.uuid4().hex
    directory.mkdir()
    for table in RunTable:
        write_table_file(directory / table, table, runs)
    table_files = {table: TableFile(directory / table) for table in RunTable}
    for run in runs:
        run.use_table_files(table_files)


def _compute_table(result: InMemoryResult, table: RunTable) -> Iterator[pl.DataFrame]:
    match table:
        case RunTable.ACCEPTED:
            # A typed discount does not show whether it was written as 25% or as 0.25, so the
            # amount could not be computed from the stored cells.
            has_discount = result.contract.roles.discount is not None
            yield from result.iter_accepted_rows(with_amounts=has_discount)
        case RunTable.FLAGGED:
            yield from result.iter_flagged_rows(pl.lit(True))
        case RunTable.PRICES:
            yield result.get_price_counts()
        case RunTable.DUPLICATES:
            yield result.get_duplicate_rows()
        case RunTable.COUNTS:
            yield result.counts_with_metrics
