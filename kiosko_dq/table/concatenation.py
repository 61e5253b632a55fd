"""Concatenates small tables, because validating a block costs about the same at any size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import polars as pl
import pyarrow as pa

from kiosko_dq.table.dictionary_column import encode_if_low_cardinality
from kiosko_dq.table.dq_columns import LINE
from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.table.table import BLOCK_CELLS, MALFORMED_ROWS_SCHEMA, Table


def concat_tables(tables: Sequence[Table]) -> Table:
    """Concatenate `tables`, which have the same columns. Each row keeps its own line number."""
    first_table = tables[0]
    if len(tables) == 1:
        return first_table
    rows_per_block = max(1, BLOCK_CELLS // len(first_table.column_names))
    batches_by_block: dict[int, list[pa.RecordBatch]] = {}
    malformed_frames = [MALFORMED_ROWS_SCHEMA.to_frame()]
    for table, row_offset in zip(tables, compute_row_offsets(tables), strict=False):
        batches_by_block.setdefault(row_offset // rows_per_block, []).extend(table.batches)
        if table.malformed_rows.height:
            malformed_frames.append(table.malformed_rows.with_columns(pl.col("row") + row_offset))

    concat_group = partial(_concat_batches, column_names=first_table.column_names)
    batches = list(map_in_parallel(concat_group, filter(None, batches_by_block.values())))
    return replace(
        first_table,
        batches=batches,
        batch_sizes=tuple(batch.num_rows for batch in batches),
        malformed_rows=pl.concat(malformed_frames),
    )


def _concat_batches(batches: list[pa.RecordBatch], column_names: Sequence[str]) -> pa.RecordBatch:
    columns = []
    for column_name in column_names:
        text = pa.concat_arrays([batch.column(column_name).cast(pa.string()) for batch in batches])
        columns.append(encode_if_low_cardinality(text))
    line_numbers = pa.concat_arrays([batch.column(LINE) for batch in batches])
    return pa.record_batch([*columns, line_numbers], names=[*column_names, LINE])


def coalesce_frames(frames: Iterable[pl.DataFrame], min_row_count: int) -> Iterator[pl.DataFrame]:
    """Concatenate consecutive `frames`, until each result but the last has `min_row_count` rows."""
    pending_frames: list[pl.DataFrame] = []
    pending_row_count = 0
    for frame in frames:
        pending_frames.append(frame)
        pending_row_count += frame.height
        if pending_row_count >= min_row_count:
            yield pl.concat(pending_frames, rechunk=True)
            pending_frames = []
            pending_row_count = 0
    if pending_frames:
        yield pl.concat(pending_frames, rechunk=True)


def compute_row_offsets(tables: Sequence[Table]) -> list[int]:
    """Return the index of each table's first row in their concatenation, then the row count."""
    return list(accumulate((table.row_count for table in tables), initial=0))
