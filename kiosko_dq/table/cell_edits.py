"""Views of a table in which some cells are overwritten. The underlying table is not modified."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from kiosko_dq.table.dictionary_column import to_batch_column
from kiosko_dq.table.serial_dates import format_1904_serials
from kiosko_dq.table.table import Block, Table

CELL_EDITS_SCHEMA = pl.Schema({"line": pl.UInt32, "column": pl.String, "text": pl.String})


@dataclass(frozen=True)
class _EditedBatches(Sequence[pa.RecordBatch]):
    """Record batches that are edited on access, so that a large table stays on disk."""

    batches: Sequence[pa.RecordBatch]
    edit_block: Callable[[Block], Mapping[str, pl.Series]]
    """Returns the columns of a block that change, by name."""

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: Any) -> pa.RecordBatch:
        batch = self.batches[index]
        for column_name, text in self.edit_block(Block(batch)).items():
            column_index = batch.schema.get_field_index(column_name)
            batch = batch.set_column(column_index, column_name, to_batch_column(text))
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        # `edit_block` is a closure, which cannot be pickled.
        return list, (list(self),)


def apply_cell_edits(table: Table, edits: pl.DataFrame) -> Table:
    """Return `table` with `edits`, a frame of `CELL_EDITS_SCHEMA`, written over its cells.

    A malformed row becomes well formed as soon as any of its cells is edited.
    """
    edits = edits.filter(pl.col("column").is_in(table.column_names))
    if edits.is_empty():
        return table

    def edit_block(block: Block) -> dict[str, pl.Series]:
        line_numbers = block.get_line_numbers()
        block_edits = edits.filter(pl.col("line").is_in(line_numbers.implode())).sort("line")
        edited_columns = {}
        for (column_name,), column_edits in block_edits.group_by("column"):
            row_indices = np.searchsorted(line_numbers.to_numpy(), column_edits["line"].to_numpy())
            text = block.get_column(column_name).to_series().clone()
            edited_columns[column_name] = text.scatter(row_indices, column_edits["text"])
        return edited_columns

    is_edited = pl.col("line").is_in(edits["line"].implode())
    return replace(
        table,
        batches=_EditedBatches(table.batches, edit_block),
        malformed_rows=table.malformed_rows.filter(~is_edited),
    )


def replace_column_values(table: Table, column_name: str, replacements: Mapping[str, str]) -> Table:
    """Return `table` with each key of `replacements` in one column replaced by its value."""

    def edit_block(block: Block) -> dict[str, pl.Series]:
        column = block.get_column(column_name)
        new_values = column.normalize_text().values.replace_strict(replacements, default=None)
        if not new_values.count():
            return {}
        return {column_name: column.expand_to_rows(new_values.fill_null(column.values))}

    return replace(table, batches=_EditedBatches(table.batches, edit_block))


def replace_1904_serials(table: Table, column_names: Sequence[str]) -> Table:
    """Return `table` with the serial dates in `column_names` written as dates."""

    def edit_block(block: Block) -> dict[str, pl.Series]:
        return {
            name: format_1904_serials(block.get_column(name).to_series()) for name in column_names
        }

    return replace(table, batches=_EditedBatches(table.batches, edit_block))
