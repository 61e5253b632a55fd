"""Dictionary-encodes one column of one file, so that later steps handle each value only once."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kiosko_dq.table.dictionary_column import SAMPLE_ROWS
from kiosko_dq.table.table import Table

Codes = NDArray[np.uint32]
Counts = NDArray[np.int64]

# With more repeats than this, a hash table is faster than sorting the hashes.
_MAX_REPEAT_RATIO_FOR_SORTING = 0.25


@dataclass(frozen=True)
class EncodedColumn:
    """The well-formed rows of one column of one file."""

    text: pl.Series
    """The distinct trimmed values. Null stands for a missing value."""
    codes: Codes
    """Each row's index into `text`."""
    counts: Counts
    """The row count of each entry of `text`."""
    blank_count: int = 0
    """The number of cells that hold only spaces."""
    padded_count: int = 0
    """The number of cells that have spaces around a value."""
    is_printable_ascii: bool = True

    @classmethod
    def from_missing_values(cls, row_count: int) -> EncodedColumn:
        """Return the placeholder for a column that a file of `row_count` rows lacks."""
        return cls(
            text=pl.Series([None], dtype=pl.String),
            codes=np.zeros(row_count, np.uint32),
            counts=np.array([row_count]),
        )


def encode_column(table: Table, column_name: str) -> EncodedColumn:
    """Merge the dictionaries of all blocks of a column into one."""
    block_values = [pl.Series(dtype=pl.String)]
    block_codes = [np.zeros(0, np.uint32)]
    value_offset = 0
    blank_count = 0
    padded_count = 0
    is_printable_ascii = True
    for block in table.iter_blocks():
        raw = block.get_column(column_name)
        trimmed = raw.normalize_text().values
        if not raw.has_no_spaces:
            has_outer_spaces = raw.values != raw.values.str.strip_chars()
            row_counts = raw.count_rows_per_value()
            blank_count += int(row_counts.filter(has_outer_spaces & trimmed.is_null()).sum())
            padded_count += int(row_counts.filter(has_outer_spaces & trimmed.is_not_null()).sum())
        codes = (
            np.arange(len(block), dtype=np.uint32) if raw.codes is None else raw.codes.to_numpy()
        )
        if table.malformed_rows.height:
            codes = codes[table.get_well_formed_mask(block).to_numpy()]
        block_values.append(trimmed)
        block_codes.append(codes + np.uint32(value_offset))
        value_offset += len(trimmed)
        is_printable_ascii &= raw.is_printable_ascii

    text, merged_codes = encode_values(pl.concat(block_values, rechunk=True))
    codes = merged_codes[np.concatenate(block_codes)]
    return EncodedColumn(
        text=text,
        codes=codes,
        counts=np.bincount(codes, minlength=len(text)),
        blank_count=blank_count,
        padded_count=padded_count,
        is_printable_ascii=is_printable_ascii,
    )


def encode_values(values: pl.Series) -> tuple[pl.Series, Codes]:
    """Return the distinct values in order of first appearance, and each value's index in them."""
    if len(values) <= SAMPLE_ROWS:
        return _encode_with_hash_table(values)
    hashes = values.hash()
    sorted_hashes = np.sort(hashes.to_numpy())
    repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    if len(repeated_hashes) > len(values) * _MAX_REPEAT_RATIO_FOR_SORTING:
        return _encode_with_hash_table(values)

    # Nearly all values differ, so only those with a repeated hash need to be compared.
    indexes = np.arange(len(values), dtype=np.uint32)
    if not len(repeated_hashes):
        return values, indexes
    repeated_indexes = hashes.is_in(pl.Series(repeated_hashes).implode()).arg_true()
    repeated = pl.DataFrame({"index": repeated_indexes, "value": values.gather(repeated_indexes)})
    first_occurrences = repeated.select(pl.col("index").min().over("value")).to_series()
    first_indexes = indexes.copy()
    first_indexes[repeated_indexes.to_numpy()] = first_occurrences.to_numpy()
    is_first = first_indexes == indexes
    codes = np.cumsum(is_first, dtype=np.uint32) - np.uint32(1)
    return values.filter(pl.Series(is_first)), codes[first_indexes]


def _encode_with_hash_table(values: pl.Series) -> tuple[pl.Series, Codes]:
    encoded = values.to_arrow().dictionary_encode(null_encoding="encode")
    return pl.Series(encoded.dictionary), encoded.indices.to_numpy().view(np.uint32)
