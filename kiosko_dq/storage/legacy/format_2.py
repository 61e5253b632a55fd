"""A run of format 2: a directory with one file for each table, and the counts in its record."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.delivery.model import Patch
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers.reader import read_table_for_contract
from kiosko_dq.rules.sales import Sales, to_amount_series
from kiosko_dq.storage.legacy.run_directory import (
    LegacyMetadata,
    read_legacy_original,
    verify_legacy_directory,
)
from kiosko_dq.storage.records import RunRecord
from kiosko_dq.storage.run import RowBlock, RunTable
from kiosko_dq.storage.stored_run import HomeReader, StoredRun
from kiosko_dq.table.dq_columns import LINE, RUN
from kiosko_dq.table.numbers import PERCENTAGE_PATTERN

_PATCHES_FILE_NAME = "fixes.json"


class Format2Run(StoredRun):
    """A run that release 0.2.0 saved."""

    def __init__(self, reader: HomeReader, metadata: LegacyMetadata) -> None:
        super().__init__(reader, metadata.record.id)
        self.metadata = metadata

    @property
    def record(self) -> RunRecord:
        return self.metadata.record

    @property
    def directory(self) -> Path:
        """The run's directory."""
        return self._reader.home / "runs" / self.id

    def verify_files(self) -> None:
        with self._reader.report_damage(self.id, self.directory):
            verify_legacy_directory(self.directory)

    def iter_blocks(
        self, table: RunTable, positions: pl.Series | None = None
    ) -> Iterator[RowBlock]:
        path = self.directory / table
        with self._reader.report_damage(self.id, path):
            if table is RunTable.COUNTS:
                yield 0, self.metadata.to_counts_frame()
            elif table is RunTable.ACCEPTED:
                yield from _iter_accepted_blocks(path, positions)
            else:
                yield 0, pl.read_parquet(path, glob=False)

    def subtract_discounts(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Return `counts` with `discounts`, and with a `revenue` that is net of them.

        Release 0.2.0 stored the revenue before discounts.
        """
        contract = self.load_contract_file().contract
        if not (contract.roles.discount and self.record.accepted_count and "revenue" in counts):
            return counts
        frames = [
            self.locate_accepted_rows(contract, rows).hstack(self._compute_revenue(rows, contract))
            for rows in self.iter_accepted_rows()
        ]
        amounts = pl.concat(frames).group_by("store", "day").sum()
        joined = counts.drop("revenue").join(
            amounts, ["store", "day"], "left", nulls_equal=True, maintain_order="left"
        )
        return joined.with_columns(pl.col("revenue", "discounts").fill_null(0))

    def _compute_amounts(self, rows: pl.DataFrame, contract: Contract) -> pl.Series:
        return self._compute_revenue(rows, contract)["revenue"]

    def _compute_revenue(self, rows: pl.DataFrame, contract: Contract) -> pl.DataFrame:
        """Return the `revenue` and the `discounts` of each of the accepted `rows`."""

        def compute_amounts(contract: Contract) -> pl.DataFrame:
            sales = Sales.from_typed_rows(rows, contract)
            return pl.DataFrame(
                {
                    "revenue": to_amount_series(sales.get_amounts(slice(None))),
                    "discounts": to_amount_series(sales.get_discount_amounts(slice(None))),
                }
            )

        amounts = compute_amounts(contract)
        if not contract.roles.discount or self._percentage_lines.is_empty():
            return amounts
        rate_amounts = compute_amounts(contract.model_copy(update={"discount_unit": "fraction"}))
        is_rate = rows[LINE].is_in(self._percentage_lines.implode())
        return pl.DataFrame(
            [column.zip_with(is_rate, amounts[column.name]) for column in rate_amounts]
        )

    @cached_property
    def _percentage_lines(self) -> pl.Series:
        """The lines whose discount has a percent sign, which the typed rows no longer show."""
        contract = self.load_contract_file().contract
        table = read_table_for_contract(contract, self.read_original(), self.record.read_options)
        lines = []
        for block in TypedTable(table, contract).iter_blocks():
            discounts = block.get_text(contract.roles.discount or "").to_series()
            is_percentage = discounts.str.contains(PERCENTAGE_PATTERN)
            lines.append(block.block.get_line_numbers().filter(is_percentage))
        return pl.concat(lines)

    def read_original(self) -> InputFile:
        with self._reader.report_damage(self.id, self.directory):
            return read_legacy_original(self.directory, self.record)

    def read_patches(self) -> Sequence[Patch]:
        if _PATCHES_FILE_NAME not in self.metadata.file_sizes:
            return []
        path = self.directory / _PATCHES_FILE_NAME
        with self._reader.report_damage(self.id, path):
            return [Patch(**fields) for fields in json.loads(path.read_bytes())]


def _iter_accepted_blocks(path: Path, positions: pl.Series | None) -> Iterator[RowBlock]:
    with pq.ParquetFile(path) as parquet_file:
        schema = parquet_file.schema_arrow
        names = [name for name in schema.names if name != RUN]
        if not parquet_file.num_row_groups:
            yield 0, pl.DataFrame(schema.empty_table().select(names))
        start = 0
        for group_index in range(parquet_file.num_row_groups):
            end = start + parquet_file.metadata.row_group(group_index).num_rows
            if positions is None or positions.is_between(start, end, "left").any():
                yield start, pl.DataFrame(parquet_file.read_row_group(group_index, names))
            start = end
