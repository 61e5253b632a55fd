"""NumPy helpers for dictionary encoding.

A code array holds, for each row, an index into a small table of distinct entries. It uses the
smallest unsigned type that fits, so ten million rows usually take 10 or 20 MB.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kiosko_dq.table.parallel import map_in_parallel, run_on_slices

CodeArray = NDArray[np.unsignedinteger]
# With more possible codes than this for each row, sorting the rows beats a lookup table.
_MAX_LOOKUP_CODES_PER_ROW = 4


class EncodedBlock(Protocol):
    """A block of rows that is stored as its distinct entries and a code for each row."""

    @property
    def frame(self) -> pl.DataFrame: ...

    @property
    def row_codes(self) -> CodeArray: ...


def downcast_codes(codes: NDArray[np.integer], code_count: int) -> CodeArray:
    """Return `codes` in the smallest unsigned type that can hold `code_count`."""
    return codes.astype(np.min_scalar_type(code_count))


def expand_to_rows(values: NDArray[Any], codes: CodeArray) -> NDArray[Any]:
    """Return `values[codes]`, computed on several threads."""
    row_values = np.empty(len(codes), values.dtype)

    def fill_slice(rows: slice) -> None:
        values.take(codes[rows], out=row_values[rows], mode="clip")

    run_on_slices(fill_slice, len(codes))
    return row_values


def compact_codes(codes: CodeArray, code_count: int) -> tuple[NDArray[np.intp], CodeArray]:
    """Return the distinct `codes` in ascending order, and each row's index among them."""
    if code_count > _MAX_LOOKUP_CODES_PER_ROW * len(codes):
        distinct_codes, row_indexes = np.unique(codes, return_inverse=True)
        return distinct_codes.astype(np.intp), downcast_codes(row_indexes, len(distinct_codes))
    is_used = np.zeros(code_count, bool)
    run_on_slices(lambda rows: is_used.put(codes[rows], True), len(codes))
    used_codes = np.flatnonzero(is_used)
    index_by_code = np.zeros(code_count, np.min_scalar_type(code_count))
    index_by_code[used_codes] = np.arange(len(used_codes))
    return used_codes, expand_to_rows(index_by_code, codes)


def remap_block_codes(
    block_entries: pl.DataFrame, merged_entries: pl.DataFrame, blocks: Sequence[EncodedBlock]
) -> CodeArray:
    """Return the index in `merged_entries` of each row of `blocks`.

    `block_entries` has a row for each entry of each block, in order, and is matched to
    `merged_entries` on all of its columns.
    """
    key = block_entries.columns
    indexed_entries = merged_entries.select(key).with_row_index()
    matches = block_entries.join(indexed_entries, on=key, nulls_equal=True, maintain_order="left")
    merged_codes = downcast_codes(matches["index"].to_numpy(), merged_entries.height)
    codes_by_block = np.split(merged_codes, np.cumsum([block.frame.height for block in blocks]))

    def remap_block(index: int) -> CodeArray:
        return codes_by_block[index].take(blocks[index].row_codes)

    return np.concatenate(list(map_in_parallel(remap_block, range(len(blocks)))))
