"""Reads a run's rows for comparison with a later file, as today's contract would have read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.deduplication import stored_rows
from kiosko_dq.delivery.line_references import expand_line_ranges
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.readers.reader import read_table_for_contract
from kiosko_dq.rules.outcomes import RESOLVED_CODE_SUFFIX
from kiosko_dq.storage.run import RowBlock, Run, RunTable
from kiosko_dq.table import dq_columns
from kiosko_dq.table.reading import Reading
from kiosko_dq.validation.row_filters import IS_DUPLICATE, IS_QUARANTINED

_IS_REJECTED_COPY = pl.col(dq_columns.RULES).str.contains(
    rf"(?:^|\|)resend:{RESOLVED_CODE_SUFFIX}(?:\||$)"
)


@dataclass(frozen=True)
class ComparableRows:
    """The typed rows of `run`, under the column names and the time zone of `contract`."""

    run: Run
    contract: Contract

    def iter_accepted_blocks(self, positions: pl.Series | None = None) -> Iterator[RowBlock]:
        """Yield the accepted rows. Blocks that hold none of `positions` may be skipped."""
        for start, rows in self.run.iter_blocks(RunTable.ACCEPTED, positions):
            if self._reparsed_times is not None:
                times = self._reparsed_times.filter(
                    pl.col(dq_columns.LINE).is_in(rows[dq_columns.LINE].implode())
                )
                rows = rows.with_columns(times.get_columns())
            yield start, self._rename_columns(rows)

    def read_other_rows(self, rejected_lines: list[int]) -> pl.DataFrame:
        """Return the quarantined rows that are not duplicates, and the variants of stored rows.

        It also has the copies that lost a key conflict: `rejected_lines`, and any that a patch did
        not keep. A row has `dq_line`, `IS_VARIANT` and, if it is quarantined, `dq_state`.
        """
        frames = []
        patches = [patch for patch in self.run.read_patches() if patch.changes]
        if self.run.record.quarantined_count:
            is_rejected = pl.col(dq_columns.LINE).is_in(rejected_lines)
            is_selected = IS_QUARANTINED & (~IS_DUPLICATE | self._is_conflict_loser | is_rejected)
            flagged = pl.concat(self.run.iter_flagged_rows(is_selected))
            if flagged.height:
                rejected = flagged.select(is_rejected | IS_DUPLICATE).to_series()
                frames.append(
                    stored_rows.parse_quarantined_rows(
                        flagged, self._parsing_contract, self._read_options, rejected
                    )
                )
        if patches:
            frames.append(
                stored_rows.parse_unpatched_rows(
                    patches, self._parsing_contract, self._read_options
                )
            )
        if not frames:
            return pl.DataFrame()
        return self._rename_columns(pl.concat(frames, how="diagonal_relaxed"))

    @property
    def _is_conflict_loser(self) -> pl.Expr:
        if not self._stored_contract.key:
            return pl.lit(False)
        displaced_lines = expand_line_ranges(self.run.record.duplicate_lines).implode()
        return _IS_REJECTED_COPY & ~pl.col(dq_columns.LINE).is_in(displaced_lines)

    @cached_property
    def _stored_contract(self) -> Contract:
        return self.run.load_contract()

    @cached_property
    def _parsing_contract(self) -> Contract:
        return self._stored_contract.model_copy(update={"time_zone": self.contract.time_zone})

    @cached_property
    def _read_options(self) -> Reading:
        """The run's read options, with the formats that were inferred from its whole file."""
        inferred: dict[str, Any] = {}
        for setting in ("decimal", "date_order"):
            choices = set(self.run.summary["reading"].get(setting, {}).values())
            if len(choices) == 1:
                inferred[setting] = choices.pop()
        return self.run.record.read_options.with_defaults(Reading(**inferred))

    @cached_property
    def _reparsed_times(self) -> pl.DataFrame | None:
        """Each line's timestamps in today's time zone, or None if that has not changed.

        Only the file says whether a time was written with an offset, and so does not move.
        """
        contract = self._parsing_contract
        record = self.run.record
        if self._stored_contract.time_zone == contract.time_zone or not record.is_complete:
            return None
        names = [name for name, column in contract.columns.items() if column.type == "timestamp"]
        table = read_table_for_contract(contract, self.run.read_original(), record.read_options)
        patched = Delivery(table, patches=tuple(self.run.read_patches())).table
        return pl.concat(
            pl.DataFrame({name: block.get_typed(name).to_series() for name in names}).hstack(
                [block.block.get_line_numbers()]
            )
            for block in TypedTable(patched, contract, record.read_options).iter_blocks()
        )

    def _rename_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        renames = stored_rows.map_column_names(self._stored_contract, self.contract)
        return stored_rows.rename_columns(rows, renames) if renames else rows
