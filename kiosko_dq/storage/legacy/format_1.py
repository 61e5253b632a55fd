"""A run of format 1, which stored its counts and its rows, but not its findings.

Its counts, its accepted rows and its quarantine are as it stored them. The rule codes, the prices,
the duplicates and the revenue are computed again from its own file and rules. Format 1 saved a
patch file as a run of its own, so the patches of an original are recovered from those runs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import polars as pl

from kiosko_dq.contract.model import Actions, Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS
from kiosko_dq.deduplication.stored_rows import mark_as_accepted
from kiosko_dq.delivery.batch_statistics import (
    build_unreadable_statistics,
    compute_batch_statistics,
)
from kiosko_dq.delivery.history import History
from kiosko_dq.delivery.model import Delivery, Patch
from kiosko_dq.errors import KioskoError, ReadError
from kiosko_dq.files.input_files import QUARANTINE_FILE_NAME
from kiosko_dq.patches.patch_file import format_origin, parse_patch_file
from kiosko_dq.readers.reader import read_table_for_contract
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.legacy.format_2 import Format2Run
from kiosko_dq.storage.legacy.run_directory import LegacyMetadata
from kiosko_dq.storage.patch_origins import restore_origins
from kiosko_dq.storage.run import RowBlock, RunTable
from kiosko_dq.storage.stored_run import HomeReader
from kiosko_dq.table import dq_columns
from kiosko_dq.table.dq_columns import LINE, ORIGIN, ORIGINAL_CELLS, QUARANTINE_FLAG
from kiosko_dq.table.formula_escaping import unescape_formulas
from kiosko_dq.table.table import Table
from kiosko_dq.validation.batch import validate_batch
from kiosko_dq.validation.flagged_rows import BLOCKED_CODE
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.in_memory_result import InMemoryResult, split_batch_results
from kiosko_dq.validation.result import select_source_columns
from kiosko_dq.validation.row_filters import IS_DUPLICATE, IS_QUARANTINED

_EARLIER_ROWS_FILE_NAME = "earlier_rows.parquet"


class Format1Run(Format2Run):
    """A run that release 0.1.0 saved."""

    def __init__(
        self,
        reader: HomeReader,
        metadata: LegacyMetadata,
        list_partition_runs: Callable[[Format1Run], Sequence[Format1Run]] = lambda run: [],
    ) -> None:
        """`list_partition_runs` returns the runs of format 1 that share a partition with a run."""
        super().__init__(reader, metadata)
        self._list_partition_runs = list_partition_runs

    @property
    def _rules_directory(self) -> Path:
        return self.directory / "rules"

    def iter_blocks(
        self, table: RunTable, positions: pl.Series | None = None
    ) -> Iterator[RowBlock]:
        match table:
            case RunTable.FLAGGED:
                yield 0, self._build_flagged_rows()
            case RunTable.PRICES:
                yield 0, self._revalidated_result.get_price_counts()
            case RunTable.DUPLICATES:
                yield 0, self._revalidated_result.get_duplicate_rows()
            case _:
                yield from super().iter_blocks(table, positions)

    def get_learned_price_counts(self) -> pl.DataFrame:
        return self._accepted_rows_result.get_price_counts()

    def compute_counts_with_amounts(self) -> pl.DataFrame:
        """Return the stored counts with the duplicate counts and the amount of each row state."""
        counts = self._compute_counts_with_revenue()
        if not self.record.quarantined_count:
            return counts
        amount = pl.col(dq_columns.AMOUNT)
        quarantined = (
            pl.concat(self.iter_flagged_rows(IS_QUARANTINED))
            .group_by(store=dq_columns.STORE, day=dq_columns.DAY)
            .agg(
                duplicates=IS_DUPLICATE.sum().cast(pl.Int64),
                duplicate_amount=amount.filter(IS_DUPLICATE).sum(),
                withheld=amount.filter(~IS_DUPLICATE).sum(),
            )
        )
        return counts.join(
            quarantined, ["store", "day"], "left", nulls_equal=True, maintain_order="left"
        )

    def _compute_counts_with_revenue(self) -> pl.DataFrame:
        """Return the stored counts with the `revenue` of each partition's accepted rows."""
        counts = self.counts
        if (
            not self.record.accepted_count
            or not self.load_contract_file().contract.roles.price_column
        ):
            return counts
        result = self._accepted_rows_result
        # A row that names no day was counted on the run's busiest day.
        busiest_day = pl.lit(counts.sort("rows", "day")["day"][-1], pl.Date)
        revenue = (
            result.counts.hstack(result.metrics)
            .group_by("store", pl.col("day").fill_null(busiest_day))
            .agg(pl.sum("revenue"))
        )
        return counts.join(
            revenue, ["store", "day"], "left", nulls_equal=True, maintain_order="left"
        )

    def read_earlier_rows(self) -> pl.DataFrame:
        """Return the accepted rows of other runs that this run was compared with."""
        if _EARLIER_ROWS_FILE_NAME not in self.metadata.file_sizes:
            return pl.DataFrame()
        path = self.directory / _EARLIER_ROWS_FILE_NAME
        with self._reader.report_damage(self.id, path):
            return pl.read_parquet(path, glob=False)

    def read_patches(self) -> Sequence[Patch]:
        return [patch for patches in self._patches_by_run.values() for patch in patches]

    def list_patch_run_ids(self) -> list[str]:
        return list(self._patches_by_run)

    def read_quarantine_file(self) -> pl.DataFrame:
        """Return the stored quarantine file, with the origin columns that format 1 lacked."""
        rows = self._read_stored_quarantine()
        if not self.metadata.is_patch_run:
            original_cells = select_source_columns(rows).to_struct().struct.json_encode()
            return rows.with_columns(
                format_origin(pl.lit(self.delivery_id), pl.col(LINE)).alias(ORIGIN),
                original_cells.alias(ORIGINAL_CELLS),
            )
        # The rows of a patch run come from wherever the rows of its file came from.
        origins = _get_origins_by_line(self._patch_table).cast({LINE: pl.String})
        return rows.join(origins, LINE, "left", maintain_order="left")

    @cached_property
    def _patch_table(self) -> Table:
        """The file of a patch run, with the origin of each row."""
        contract = self.load_contract_file().contract
        table = read_table_for_contract(contract, self.read_original(), self.record.read_options)
        partition_runs = self._list_partition_runs(self)
        earlier_runs = [run for run in partition_runs if run.record.saved_at < self.record.saved_at]
        return restore_origins(table, earlier_runs)

    @cached_property
    def _patches_by_run(self) -> dict[str, list[Patch]]:
        """The patches of this run's rows, by the id of the patch run that accepted them."""
        if self.metadata.is_patch_run:
            return {}
        patches_by_run = {}
        for run in self._list_partition_runs(self):
            if run.metadata.is_patch_run and (patches := run._recover_patches(self.delivery_id)):
                patches_by_run[run.id] = patches
        return patches_by_run

    def _recover_patches(self, delivery_id: str) -> list[Patch]:
        """Return the rows that this patch run accepted, if all of them are of `delivery_id`."""
        try:
            contract = self.load_contract_file().contract
            patch_groups = parse_patch_file(self._patch_table, contract, self.record.read_options)
            accepted_lines = pl.concat(self.iter_accepted_rows())[LINE].implode()
        except KioskoError:
            return []
        origins = _get_origins_by_line(self._patch_table)
        accepted_origins = origins.filter(pl.col(LINE).is_in(accepted_lines))[ORIGIN]
        patches = [
            patch
            for group in patch_groups
            if group.delivery_id == delivery_id
            for patch in group.patches
            if f"{delivery_id}-L{patch.line}" in accepted_origins
        ]
        return patches if len(patches) == len(accepted_origins) else []

    def _read_stored_quarantine(self) -> pl.DataFrame:
        path = self.directory / QUARANTINE_FILE_NAME
        with self._reader.report_damage(self.id, path):
            rows = pl.read_csv(path, infer_schema=False, glob=False).fill_null("")
        names = unescape_formulas(pl.Series(rows.columns))
        return pl.DataFrame(dict(zip(names, map(unescape_formulas, rows), strict=True)))

    @cached_property
    def _revalidated_result(self) -> InMemoryResult:
        """The original file, validated again against the rules and the rows that it met then."""
        rule_set = self.load_rule_set()
        record = self.record
        try:
            table = read_table_for_contract(
                rule_set.contract, self.read_original(), record.read_options
            )
            delivery = Delivery(table, record.arrival_time)
            (statistics,) = compute_batch_statistics([delivery], rule_set, record.read_options)
        except ReadError as error:
            empty_table = Table(record.file_name, (), (), (), (), 0)
            statistics = build_unreadable_statistics(Delivery(empty_table), rule_set, error)
        earlier_rows = self.read_earlier_rows()
        if earlier_rows.height:
            earlier_rows = earlier_rows.with_columns(
                pl.col(dq_columns.RUN).alias(dq_columns.DELIVERY)
            )
            earlier_rows = mark_as_accepted(earlier_rows, rule_set.contract)
        comparison = HistoryComparison(statistics, History(candidate_rows=earlier_rows))
        return split_batch_results(validate_batch(comparison, record.tolerance))[0]

    def _build_flagged_rows(self) -> pl.DataFrame:
        """Return the stored quarantine, less the patched rows, with the recomputed findings."""
        findings = pl.concat(self._revalidated_result.iter_flagged_rows(pl.lit(True)))
        stored_rows = (
            self._read_stored_quarantine()
            .drop(dq_columns.READ_OPTIONS, strict=False)
            .cast({LINE: pl.UInt32})
        )
        finding_columns = [column for column in findings if column.name not in stored_rows]
        quarantined_rows = stored_rows.join(findings.select(LINE, *finding_columns), LINE, "left")

        # Today's rules may find nothing in a row that release 0.1.0 quarantined.
        busiest_partition = self.counts.sort("rows").row(-1, named=True)
        defaults = {
            dq_columns.RULES: BLOCKED_CODE,
            dq_columns.STORE: busiest_partition["store"],
            dq_columns.DAY: busiest_partition["day"],
        }
        has_no_finding = pl.col(QUARANTINE_FLAG).is_null()
        quarantined_rows = quarantined_rows.with_columns(
            pl.when(has_no_finding).then(pl.lit(value)).otherwise(name).alias(name)
            for name, value in defaults.items()
        )
        patched_lines = [patch.line for patch in self.read_patches()]
        quarantined_rows = quarantined_rows.filter(~pl.col(LINE).is_in(patched_lines))
        warned_rows = findings.join(stored_rows, LINE, "anti")
        frames = [
            quarantined_rows.with_columns(pl.lit(True).alias(QUARANTINE_FLAG)),
            warned_rows.with_columns(pl.lit(False).alias(QUARANTINE_FLAG)),
        ]
        return pl.concat(frames, how="diagonal_relaxed").sort(LINE)

    @cached_property
    def _accepted_rows_result(self) -> InMemoryResult:
        """The accepted rows, validated against rules that accept all, for their prices."""
        rows = pl.concat(self.iter_accepted_rows()).drop(LINE)
        rule_set = RuleSet(_make_lenient(self.load_contract_file().contract))
        table = replace(Table.from_frame(rows), name="accepted rows")
        (statistics,) = compute_batch_statistics([Delivery(table)], rule_set)
        return split_batch_results(validate_batch(HistoryComparison(statistics)))[0]


def _get_origins_by_line(patch_table: Table) -> pl.DataFrame:
    """Return the `dq_origin` and `dq_was` of each row, with its own line in `dq_line`."""
    assert patch_table.quarantine_metadata is not None
    lines = pl.concat(block.get_line_numbers() for block in patch_table.iter_blocks())
    return patch_table.quarantine_metadata.select(ORIGIN, ORIGINAL_CELLS, lines.alias(LINE))


def _make_lenient(contract: Contract) -> Contract:
    """Return `contract` with no rule that quarantines a row or blocks a file."""
    warnings = {name: "warn" for name, kind in RULE_KINDS.items() if "warn" in kind.actions[1:]}
    columns = {
        name: column.model_copy(update={"required": False, "actions": {}})
        for name, column in contract.columns.items()
    }
    changes = {
        "columns": columns,
        "actions": Actions(**warnings),
        "rules": (),
        "key": None,
        "max_quarantined": None,
    }
    return contract.model_copy(update=changes)
