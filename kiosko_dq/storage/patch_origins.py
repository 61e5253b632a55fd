"""Finds the saved lines that a patch file's rows came from, if the file does not say.

A quarantine file of format 1 has no `dq_origin` column, and a person may delete that column.
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kiosko_dq.storage.run import Run
from kiosko_dq.table.dq_columns import LINE, ORIGIN, ORIGINAL_CELLS, REASONS
from kiosko_dq.table.table import Table
from kiosko_dq.validation.result import select_source_columns

_ROW_INDEX = "dq_row"
_SAVED_CELLS = "dq_cells"
_EQUAL_CELL_COUNT = "dq_equal_cells"
# With fewer equal cells, a row on the same line and with the same reasons is of another file.
_MIN_EQUAL_CELL_RATIO = 0.5


def restore_origins(table: Table, runs: Sequence[Run]) -> Table:
    """Return the patch file `table` with the origin and the original cells of each row.

    A row belongs to the run that quarantined a row on the same line, for the same reasons, with
    the most equal cells. Among equals the later of `runs` wins.
    """
    metadata = table.quarantine_metadata
    assert metadata is not None
    column_names = list(table.column_names)
    join_keys = [LINE, REASONS]
    cells = table.take_rows(pl.int_range(table.row_count, eager=True)).to_frame(column_names)
    patch_rows = cells.hstack(metadata[join_keys]).with_row_index(_ROW_INDEX)

    matches = []
    for run in runs:
        quarantine_rows = run.read_quarantine_file()
        shared_names = [name for name in column_names if name in quarantine_rows]
        if not shared_names:
            continue
        saved_cells = select_source_columns(quarantine_rows).to_struct(_SAVED_CELLS)
        saved_rows = quarantine_rows.select(*join_keys, ORIGIN, ORIGINAL_CELLS, saved_cells)
        is_equal = [
            pl.col(name) == pl.col(_SAVED_CELLS).struct.field(name) for name in shared_names
        ]
        equal_cell_count = pl.sum_horizontal(is_equal).alias(_EQUAL_CELL_COUNT)
        pairs = patch_rows.join(saved_rows, join_keys).select(
            _ROW_INDEX, ORIGIN, ORIGINAL_CELLS, equal_cell_count
        )
        is_similar = pl.col(_EQUAL_CELL_COUNT) >= _MIN_EQUAL_CELL_RATIO * len(column_names)
        matches.append(pairs.filter(is_similar, pl.col(ORIGIN) != ""))
    if not matches:
        return table

    best_matches = (
        pl.concat(matches)
        .sort(_EQUAL_CELL_COUNT, maintain_order=True)
        .unique(_ROW_INDEX, keep="last")
        .drop(_EQUAL_CELL_COUNT)
    )
    metadata = metadata.with_row_index(_ROW_INDEX).update(best_matches, on=_ROW_INDEX)
    return replace(table, quarantine_metadata=metadata.sort(_ROW_INDEX).drop(_ROW_INDEX))
