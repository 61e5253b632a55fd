"""The interface that staged runs and stored runs of every format share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.delivery.model import Patch
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.rules.sales import compute_line_amounts
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.records import RunRecord
from kiosko_dq.table.dq_columns import AMOUNT
from kiosko_dq.validation.result import ALL_ROWS, ValidationResult, iter_quarantine_file_rows

type RowBlock = tuple[int, pl.DataFrame]
"""Consecutive rows of a run's table, after the position of the first of them in that table."""


class RunTable(StrEnum):
    """The tables of a run. Each value is the name of the file that stores the table."""

    ACCEPTED = "accepted.parquet"
    FLAGGED = "flagged.parquet"
    PRICES = "prices.parquet"
    DUPLICATES = "copies.parquet"
    COUNTS = "counts.parquet"


class Run(ValidationResult):
    """The validation result of one delivery, with an id and a record. A run never changes.

    Any method that reads rows raises StorageError, naming the file, if the run is damaged.
    """

    id: str

    @property
    @abstractmethod
    def record(self) -> RunRecord:
        """The run's metadata."""

    @abstractmethod
    def iter_blocks(
        self, table: RunTable, positions: pl.Series | None = None
    ) -> Iterator[RowBlock]:
        """Yield the rows of `table` in at least one block.

        If `positions` is given, blocks that hold none of those rows may be skipped.
        """

    @abstractmethod
    def read_original(self) -> InputFile:
        """Return the file as it was delivered, without patches."""

    @abstractmethod
    def load_contract_file(self) -> ContractFile:
        """Return the contract that the run was validated against."""

    @abstractmethod
    def load_rule_set(self) -> RuleSet:
        """Return the rules that the run was validated against. Callers supply the decisions."""

    @property
    def original_commit(self) -> str | None:
        """The name of the commit whose copy of the original a later run can share, if any."""
        return None

    @property
    def delivery_id(self) -> str:
        return self.record.delivery_id

    @property
    def summary(self) -> dict[str, Any]:
        return self.record.summary

    @cached_property
    def counts(self) -> pl.DataFrame:
        """The counts and the metrics of each partition."""
        return self.read_table(RunTable.COUNTS)

    def load_contract(self) -> Contract:
        """Return the contract that the run was validated against, without its other files."""
        return self.load_contract_file().contract

    def verify_files(self) -> None:
        """Raise StorageError if a file of the run is missing or has the wrong size."""

    def read_patches(self) -> Sequence[Patch]:
        """Return the patches that were applied to the original."""
        return self.record.patches

    def list_patch_run_ids(self) -> list[str]:
        """Return the other runs whose rows `read_patches` includes. A successor supersedes them."""
        return []

    def read_quarantine_file(self) -> pl.DataFrame:
        """Return the quarantined rows as text, with the columns of a quarantine file."""
        return pl.concat(iter_quarantine_file_rows(self)).cast(pl.String).fill_null("")

    def read_schema(self, table: RunTable) -> pl.Schema:
        """Return the column names and types of `table`."""
        _, rows = next(self.iter_blocks(table))
        return rows.schema

    def read_table(self, table: RunTable) -> pl.DataFrame:
        """Return the whole of `table`, which stays in memory as long as the run does."""
        if table not in self._loaded_tables:
            self._loaded_tables[table] = pl.concat(rows for _, rows in self.iter_blocks(table))
        return self._loaded_tables[table]

    def iter_accepted_rows(self, *, with_amounts: bool = False) -> Iterator[pl.DataFrame]:
        if with_amounts:
            return self._iter_accepted_rows_with_amounts()
        return (
            rows.drop(AMOUNT) if AMOUNT in rows else rows
            for _, rows in self.iter_blocks(RunTable.ACCEPTED)
        )

    def _iter_accepted_rows_with_amounts(self) -> Iterator[pl.DataFrame]:
        contract = self.load_contract_file().contract
        for _, rows in self.iter_blocks(RunTable.ACCEPTED):
            # The amount is stored only where the contract has a discount column.
            amounts = rows[AMOUNT] if AMOUNT in rows else self._compute_amounts(rows, contract)
            yield rows.with_columns(amounts.round(6).alias(AMOUNT))

    def _compute_amounts(self, rows: pl.DataFrame, contract: Contract) -> pl.Series:
        """Return the amount of each of the accepted `rows`, which do not have it stored."""
        return compute_line_amounts(rows, contract)

    def iter_flagged_rows(
        self, predicate: pl.Expr, page: slice = ALL_ROWS
    ) -> Iterator[pl.DataFrame]:
        yield self.read_table(RunTable.FLAGGED).filter(predicate)[page]

    def get_price_counts(self) -> pl.DataFrame:
        return self.read_table(RunTable.PRICES)

    def get_learned_price_counts(self) -> pl.DataFrame:
        """Return the price counts that later days learn from."""
        return self.get_price_counts()

    def get_duplicate_rows(self) -> pl.DataFrame:
        return self.read_table(RunTable.DUPLICATES)

    @cached_property
    def _loaded_tables(self) -> dict[RunTable, pl.DataFrame]:
        return {}
