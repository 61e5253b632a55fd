"""Reads a source's saved rows by business day and store, for export and for publishing."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from kiosko_dq.contract.aliases import rename_aliased_columns
from kiosko_dq.errors import ContractError
from kiosko_dq.export.writers import OutputFormat, write_rows
from kiosko_dq.files.atomic_write import write_atomically
from kiosko_dq.reports.reconciliation import Omission, list_omissions
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.storage.run import Run, RunTable
from kiosko_dq.table import dq_columns
from kiosko_dq.validation.result import (
    ValidationResult,
    iter_quarantine_file_rows,
    select_source_columns,
)
from kiosko_dq.validation.row_filters import IS_QUARANTINED

LINEAGE_SCHEMA = pl.Schema(
    {
        dq_columns.DAY: pl.Date(),
        dq_columns.RUN: pl.String(),
        dq_columns.FILE: pl.String(),
        dq_columns.LINE: pl.Int64(),
        dq_columns.AMOUNT: pl.Float64(),
    }
)
"""The columns that say where an accepted row came from, and what it adds to the revenue."""
_FORMAT_BY_SUFFIX: dict[str, OutputFormat] = {".parquet": "parquet", ".csv": "csv", ".xlsx": "xlsx"}


@dataclass(frozen=True)
class PartitionFilter:
    """Selects a range of business days, both ends included, and a store. None selects all."""

    first_day: date | None = None
    last_day: date | None = None
    store: str | None = None

    def __post_init__(self) -> None:
        if self.first_day and self.last_day and self.first_day > self.last_day:
            raise ContractError(
                f"The first day, {self.first_day}, is after the last, {self.last_day}."
            )

    def to_predicate(self, day_column: str = "day", store_column: str = "store") -> pl.Expr:
        predicate = pl.lit(True)
        if self.first_day:
            predicate &= pl.col(day_column) >= self.first_day
        if self.last_day:
            predicate &= pl.col(day_column) <= self.last_day
        if self.store:
            predicate &= pl.col(store_column) == self.store
        return predicate.fill_null(False)


@dataclass(frozen=True)
class ExportOutcome:
    """What an export wrote, and what it left out of the selected days."""

    row_count: int
    omissions: list[Omission]
    withheld_partitions: pl.DataFrame
    """The `day`, `store` and reason (`text`) of each partition that a `fail` rule withholds."""


def is_withheld(withheld_partitions: pl.DataFrame) -> pl.Expr:
    """Select each `day` and `store` in `withheld_partitions`, where a null store is every store."""
    matches = [pl.lit(False)]
    for (day,), partitions in withheld_partitions.group_by("day"):
        is_match = pl.col("day").eq_missing(day)
        if not partitions["store"].has_nulls():
            is_match &= pl.col("store").is_in(partitions["store"].implode())
        matches.append(is_match)
    return pl.any_horizontal(matches).fill_null(False)


def iter_accepted_rows(
    source: SavedSource, selection: PartitionFilter, *, include_lineage: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield the accepted rows of `selection` that are not withheld, with times in local time.

    There is at least one block, and all blocks have the same columns.
    """
    withheld_partitions = source.find_withheld_partitions(selection.first_day, selection.last_day)
    is_selected = selection.to_predicate() & ~is_withheld(withheld_partitions)
    runs = _open_runs_or_latest(source, is_selected & (pl.col("accepted") > 0))
    no_rows = pl.DataFrame(schema=merge_schemas(read_accepted_schema(source, run) for run in runs))
    if include_lineage:
        no_rows = no_rows.hstack(LINEAGE_SCHEMA.to_frame())
    local_times = pl.selectors.datetime().dt.convert_time_zone(
        source.contract_file.contract.time_zone
    )
    for run in runs:
        for rows in iter_run_rows(source, run, is_selected, include_lineage=include_lineage):
            yield pl.concat([no_rows, rows], how="diagonal_relaxed").with_columns(local_times)


def iter_run_rows(
    source: SavedSource, run: Run, is_selected: pl.Expr, *, include_lineage: bool
) -> Iterator[pl.DataFrame]:
    """Yield the accepted rows of `run` whose `day` and `store` satisfy `is_selected`.

    A column that `source` has renamed since the run was saved has its current name.
    """
    for rows in _iter_selected_rows(run, is_selected, include_lineage=include_lineage):
        yield rename_aliased_columns(rows, source.contract_file.contract)


def _iter_selected_rows(
    run: Run, is_selected: pl.Expr, *, include_lineage: bool
) -> Iterator[pl.DataFrame]:
    accepted_partitions = run.counts.filter(pl.col("accepted") > 0)
    if not include_lineage and accepted_partitions.select(is_selected.all()).item():
        yield from (rows.drop(dq_columns.LINE) for rows in run.iter_accepted_rows())
        return
    contract = run.load_contract_file().contract
    blocks = run.iter_accepted_rows(with_amounts=include_lineage)
    for rows in blocks:
        partitions = run.locate_accepted_rows(contract, rows)
        mask = partitions.with_columns(is_selected=is_selected)["is_selected"]
        if not include_lineage:
            yield rows.drop(dq_columns.LINE).filter(mask)
            continue
        yield rows.with_columns(
            pl.col(dq_columns.LINE).cast(pl.Int64),
            partitions["day"].alias(dq_columns.DAY),
            pl.lit(run.id).alias(dq_columns.RUN),
            pl.lit(run.summary["file"]).alias(dq_columns.FILE),
        ).filter(mask)


def iter_quarantined_rows(
    source: SavedSource, selection: PartitionFilter
) -> Iterator[pl.DataFrame]:
    """Yield the quarantined rows of `selection`, with the columns of a quarantine file."""
    runs = _open_runs_or_latest(source, selection.to_predicate() & (pl.col("quarantined") > 0))
    predicate = IS_QUARANTINED & selection.to_predicate(dq_columns.DAY, dq_columns.STORE)
    blocks = iter_quarantine_file_rows(ValidationResult.concat(runs, source.name), predicate)
    return (rename_aliased_columns(rows, source.contract_file.contract) for rows in blocks)


def export_accepted_rows(
    source: SavedSource, path: Path, selection: PartitionFilter, *, include_lineage: bool = False
) -> ExportOutcome:
    """Write the rows of `iter_accepted_rows` in the format that the suffix of `path` names."""
    blocks = iter_accepted_rows(source, selection, include_lineage=include_lineage)
    row_count = write_row_file(blocks, path)
    withheld_partitions = source.find_withheld_partitions(selection.first_day, selection.last_day)
    counts = source.counts.filter(selection.to_predicate())
    omissions = list_omissions(counts, is_withheld(withheld_partitions))
    return ExportOutcome(row_count, omissions, withheld_partitions)


def write_row_file(blocks: Iterable[pl.DataFrame], path: Path) -> int:
    """Write `blocks` in the format that the suffix of `path` names, and return the row count."""
    output_format = _FORMAT_BY_SUFFIX.get(path.suffix.lower())
    if output_format is None:
        suffixes = ", ".join(_FORMAT_BY_SUFFIX)
        raise ContractError(f"The file's name must end in {suffixes}, and {path.name} does not.")
    block_heights = []

    def iter_counted_blocks() -> Iterator[pl.DataFrame]:
        for rows in blocks:
            block_heights.append(rows.height)
            yield rows

    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        write_rows(iter_counted_blocks(), stream, output_format)
    return sum(block_heights)


def read_accepted_schema(source: SavedSource, run: Run) -> pl.Schema:
    """Return the types of the accepted rows' own columns, without the `dq_` columns."""
    no_rows = select_source_columns(run.read_schema(RunTable.ACCEPTED).to_frame())
    return rename_aliased_columns(no_rows, source.contract_file.contract).schema


def merge_schemas(schemas: Iterable[Mapping[str, pl.DataType]]) -> pl.Schema:
    """Return every column of `schemas`, each with a type that holds all of its values."""
    frames = (pl.DataFrame(schema=schema) for schema in schemas)
    return pl.concat(frames, how="diagonal_relaxed").schema


def _open_runs_or_latest(source: SavedSource, predicate: pl.Expr) -> list[Run]:
    """Open the runs whose counts satisfy `predicate`, or else the latest, for its columns."""
    source.require_runs()
    runs = source.open_runs(source.counts.filter(predicate))
    return runs or source.open_runs(source.counts.tail(1))
