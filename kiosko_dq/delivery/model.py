"""A delivery is one table that a source sent, with the patches that users have applied to it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property

import polars as pl
import pyarrow as pa

from kiosko_dq.delivery.line_references import LineRanges, expand_line_ranges
from kiosko_dq.table.cell_edits import CELL_EDITS_SCHEMA, apply_cell_edits
from kiosko_dq.table.dq_columns import LINE
from kiosko_dq.table.reading import AUTO_DETECT
from kiosko_dq.table.table import MALFORMED_ROWS_SCHEMA, Table
from kiosko_dq.table.table_hash import compute_table_hash, get_table_hash_prefix

_DATE_IN_FILE_NAME = re.compile(r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?!\d)")


@dataclass(frozen=True)
class Patch:
    """A user's edit of one quarantined line. Saved runs store the fields under these names."""

    line: int
    was: Mapping[str, str]
    """The line's original cells, by column name."""
    changes: Mapping[str, str] = field(default_factory=dict)
    """The new text of each edited cell, by column name."""
    repeats: str | None = None
    """If the line is still a duplicate, the kind of rule that quarantined it as one."""
    chosen: bool = False
    """Whether the line is the copy that the user kept of a key conflict."""
    text: str = ""
    """The raw text of the line, if it was malformed."""

    def merge_onto(self, earlier: Patch) -> Patch:
        """Return one patch with the effect of `earlier` followed by this one."""
        changes = {**earlier.changes, **self.changes}
        return replace(self, was=earlier.was, changes=changes, chosen=self.chosen or earlier.chosen)


@dataclass(frozen=True)
class Delivery:
    """One table as it was sent, with its arrival time and its patches."""

    original_table: Table
    arrival_time: datetime | None = None
    """In UTC, or None if it is not known."""
    patches: tuple[Patch, ...] = ()
    assigned_id: str | None = None
    """The id to use in place of the hash of `original_table`."""
    is_complete: bool = True
    """False if the original is not available, so that only the patched rows are known."""
    notes: tuple[str, ...] = ()
    withdrawn_lines: LineRanges = ()
    """The lines that later deliveries have withdrawn. They are left out of `table`."""
    duplicate_lines: LineRanges = ()
    """The lines that are duplicates because of later deliveries."""
    is_dated_by_name: bool = False
    """Whether its rows have no time, so that a date in its name is part of its identity."""
    history_file_ids: tuple[str, ...] = ()
    """The ids that it has in the trusted history, which its own baseline must leave out."""

    @classmethod
    def from_patches(
        cls, name: str, delivery_id: str, patches: Iterable[Patch], arrival_time: datetime | None
    ) -> Delivery:
        """Return an incomplete delivery whose only rows are the lines of `patches`."""
        sorted_patches = tuple(sorted(patches, key=lambda patch: patch.line))
        return cls(
            original_table=_rebuild_original_lines(name, sorted_patches),
            arrival_time=arrival_time,
            patches=sorted_patches,
            assigned_id=delivery_id,
            is_complete=False,
        )

    @property
    def name(self) -> str:
        return self.original_table.name

    @cached_property
    def table_hash(self) -> str:
        """A hash that is the same for every file with these cells, whatever its format."""
        return compute_table_hash(self.original_table)

    @cached_property
    def id(self) -> str:
        """The `table_hash`, followed by the date in the name if that is all that dates the rows."""
        if self.assigned_id:
            return self.assigned_id
        if self.is_dated_by_name and self.file_name_date:
            return f"{self.table_hash}d{self.file_name_date:%Y%m%d}"
        return self.table_hash

    @property
    def is_superseded_in_part(self) -> bool:
        """Whether later deliveries have taken the place of some of its rows."""
        return bool(self.withdrawn_lines or self.duplicate_lines)

    @cached_property
    def table(self) -> Table:
        """The table with the patches applied, and without the withdrawn lines."""
        if not self.withdrawn_lines:
            return self.patched_table
        return _drop_lines(self.patched_table, expand_line_ranges(self.withdrawn_lines))

    @cached_property
    def patched_table(self) -> Table:
        """The whole table, with the patches applied."""
        edits = [
            (patch.line, column_name, text)
            for patch in self.patches
            for column_name, text in patch.changes.items()
        ]
        if not edits:
            return self.original_table
        edit_frame = pl.DataFrame(edits, CELL_EDITS_SCHEMA, orient="row")
        return apply_cell_edits(self.original_table, edit_frame)

    @property
    def file_name_date(self) -> date | None:
        """The date in a name such as `orders_2026-08-14.csv`, or None."""
        return find_date_in_name(self.name)

    def get_line_numbers(self) -> pl.Series:
        """Return the line of each row of `table`."""
        table = self.table if self.withdrawn_lines else self.original_table
        blocks = [block.get_line_numbers() for block in table.iter_blocks()]
        return pl.concat([pl.Series(LINE, dtype=pl.UInt32), *blocks])

    def has_id_in(self, delivery_ids: Iterable[str]) -> bool:
        """Return whether `id` is one of `delivery_ids`.

        An id starts with the row count, so the cells are hashed only if some row count matches.
        """
        prefix = self.assigned_id or get_table_hash_prefix(self.original_table)
        return any(other.startswith(prefix) and other == self.id for other in delivery_ids)

    def apply_patches(self, patches: Iterable[Patch]) -> Delivery:
        """Return this delivery with `patches` applied after those that it already has."""
        patch_by_line = {patch.line: patch for patch in self.patches}
        for patch in patches:
            if patch.line in patch_by_line:
                patch_by_line[patch.line] = patch.merge_onto(patch_by_line[patch.line])
            elif patch.changes or patch.chosen or not self.is_complete:
                patch_by_line[patch.line] = patch
        merged_patches = tuple(patch_by_line[line] for line in sorted(patch_by_line))
        if not self.is_complete:
            return Delivery.from_patches(self.name, self.id, merged_patches, self.arrival_time)
        return replace(self, patches=merged_patches, assigned_id=self.id)


def find_date_in_name(file_name: str) -> date | None:
    """Return the date in a name such as `orders_2026-08-14.csv`, or None."""
    match = _DATE_IN_FILE_NAME.search(file_name)
    try:
        return date(*map(int, match.groups())) if match else None
    except ValueError:
        return None


def _drop_lines(table: Table, lines: pl.Series) -> Table:
    """Return `table` without the rows on `lines`. The other rows keep their line numbers."""
    batches = []
    kept_lines = [pl.Series(dtype=pl.UInt32)]
    for block in table.iter_blocks():
        block_lines = block.get_line_numbers()
        is_kept = ~block_lines.is_in(lines.implode())
        if is_kept.any():
            batches.append(block.batch.filter(is_kept.to_arrow()))
            kept_lines.append(block_lines.filter(is_kept))
    malformed_rows = table.malformed_rows.filter(~pl.col("line").is_in(lines.implode()))
    row_indexes = pl.concat(kept_lines).search_sorted(malformed_rows["line"])
    return replace(
        table,
        batches=batches,
        batch_sizes=tuple(batch.num_rows for batch in batches),
        malformed_rows=malformed_rows.with_columns(row=row_indexes),
    )


def _rebuild_original_lines(name: str, patches: Sequence[Patch]) -> Table:
    """Return a table of the original cells of `patches`, with their original line numbers."""
    column_names = dict.fromkeys(column for patch in patches for column in patch.was)
    cells = {column: [patch.was.get(column, "") for patch in patches] for column in column_names}
    table = Table.from_frame(pl.DataFrame(cells, dict.fromkeys(column_names, pl.String)), name)

    line_numbers = pa.array([patch.line for patch in patches], pa.uint32())
    batches = []
    for block in table.iter_blocks():
        block_lines = line_numbers.slice(block.first_row, len(block))
        batches.append(block.batch.drop_columns(LINE).append_column(LINE, block_lines))

    reason = "the cells of this broken line are not filled in"
    malformed_rows = [
        (row_index, patch.line, patch.text, reason)
        for row_index, patch in enumerate(patches)
        if patch.text and not any(patch.was.values())
    ]
    return replace(
        table,
        batches=batches,
        malformed_rows=pl.DataFrame(malformed_rows, MALFORMED_ROWS_SCHEMA, orient="row"),
        read_options=AUTO_DETECT,
    )
