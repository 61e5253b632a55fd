"""Hashes of row keys. Equal hashes only nominate rows, which are then compared exactly."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedBlock, to_business_days
from kiosko_dq.rules.outcomes import RuleContext
from kiosko_dq.table.dictionary_column import DictionaryColumn
from kiosko_dq.table.parallel import (
    run_concurrently,
    run_on_slices,
    split_into_slices,
)
from kiosko_dq.table.parser import DTYPES

Hashes = NDArray[np.uint64]
NO_KEY = 0
"""The hash of a row that lacks part of its key, and so matches no other."""

_MIXING_FACTOR = np.uint64(0x9E3779B97F4A7C15)
# A prefilter has 8 slots for each hash, or 32 while that fits in the processor's cache.
_DENSE_EXTRA_BITS = 3
_SPARSE_EXTRA_BITS = 5
_CACHE_BITS = 24
_MAX_PREFILTER_BITS = 28


def get_key_columns(contract: Contract) -> list[str]:
    """Return the key's columns, followed by the store and time columns if they scope it."""
    key = contract.key
    if key is None:
        return []
    names = list(key.columns)
    if key.per_store and contract.roles.store:
        names.append(contract.roles.store)
    if key.per_day and contract.roles.time:
        names.append(contract.roles.time)
    return names


def get_key_parts(
    contract: Contract, get_column: Callable[[str], DictionaryColumn]
) -> list[DictionaryColumn]:
    """Return the typed values of the key's columns. A time that scopes it becomes its day."""
    parts = [get_column(name) for name in get_key_columns(contract)]
    if contract.key and contract.key.per_day:
        parts[-1] = parts[-1].with_values(to_business_days(parts[-1].values, contract))
    return parts


def get_identity_columns(block: TypedBlock) -> list[DictionaryColumn]:
    """Return what two rows of one file must share to be copies: the key, or else every cell."""
    if block.contract.key:
        return get_key_parts(block.contract, block.get_typed)
    return [block.get_text(name) for name in block.typed_table.column_names]


def hash_rows(block: TypedBlock, context: RuleContext) -> Hashes:
    """Return the hash of each row's identity columns, or `NO_KEY`.

    Unless files are compared by key, equal rows of different deliveries get different hashes.
    """
    contract = block.contract
    columns = get_identity_columns(block)
    if len(context.arrival_times) > 1 and not contract.compares_keys:
        columns.append(context.get_delivery_indexes(block))
    hashes = combine_column_hashes(columns, require_all=contract.key is not None)
    if not block.is_well_formed.all():
        hashes[~block.is_well_formed.to_numpy()] = NO_KEY
    return hashes


def hash_stored_keys(frame: pl.DataFrame, contract: Contract) -> Hashes:
    """Return the key hashes of the typed rows in `frame`, equal to those of `hash_rows`."""
    parts = get_key_parts(contract, lambda name: cast_stored_column(frame, name, contract))
    return combine_column_hashes(parts, require_all=True)


def cast_stored_column(frame: pl.DataFrame, name: str, contract: Contract) -> DictionaryColumn:
    """Return a column of stored rows in the type that `contract` now gives it, null if absent."""
    dtype = DTYPES[contract.columns[name].type] if name in contract.columns else pl.String()
    if name not in frame.columns:
        return DictionaryColumn(pl.repeat(None, frame.height, dtype=dtype, eager=True))
    column = frame[name]
    if column.dtype == pl.String and dtype.is_temporal():
        column = column.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
    return DictionaryColumn(column.cast(dtype, strict=False))


def combine_column_hashes(
    columns: Sequence[DictionaryColumn], *, require_all: bool = False
) -> Hashes:
    """Return one hash for each row. With `require_all`, a row with a null gets `NO_KEY`."""
    first, *others = columns
    hashes = first.expand_to_rows(first.values.hash()).to_numpy(writable=True)
    for column in others:
        hashes *= _MIXING_FACTOR
        hashes += column.expand_to_rows(column.values.hash()).to_numpy()
    if require_all:
        for column in columns:
            if column.values.has_nulls():
                hashes[column.expand_to_rows(column.values.is_null()).to_numpy()] = NO_KEY
    return hashes


def sort_hashes(hashes: Hashes) -> Hashes:
    """Return a sorted copy. It is split at the median, so that two threads each sort a half."""
    if not len(hashes):
        return hashes
    middle = len(hashes) // 2
    partitioned = np.partition(hashes, middle)
    run_concurrently(len(hashes), partitioned[:middle].sort, partitioned[middle:].sort)
    return partitioned


def find_repeated_hashes(sorted_hashes: Hashes) -> Hashes:
    """Return the hashes, other than `NO_KEY`, that occur more than once."""
    repeated: Hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    return repeated.compress(repeated != NO_KEY)


class HashPrefilter(NamedTuple):
    """A table of leading bits, which rules out most hashes without a search."""

    is_present: NDArray[np.bool_]
    shift: np.uint64

    @classmethod
    def from_hashes(cls, hashes: Hashes) -> HashPrefilter:
        """Build a prefilter that passes every one of `hashes`."""
        count_bits = len(hashes).bit_length()
        sparse_bits = min(count_bits + _SPARSE_EXTRA_BITS, _CACHE_BITS)
        bits = min(max(count_bits + _DENSE_EXTRA_BITS, sparse_bits), _MAX_PREFILTER_BITS)
        prefilter = cls(np.zeros(1 << bits, bool), np.uint64(64 - bits))
        for rows in split_into_slices(len(hashes)):
            prefilter.is_present[(hashes[rows] >> prefilter.shift).view(np.int64)] = True
        return prefilter

    def may_contain(self, hashes: Hashes) -> NDArray[np.bool_]:
        """Return False for each of `hashes` that is certainly not among the prefilter's."""
        return self.is_present.take((hashes >> self.shift).view(np.int64))


def find_rows_with_hashes(hashes: Hashes, target_hashes: Hashes) -> pl.Series:
    """Return the ascending indexes of those `hashes` that are among `target_hashes`."""
    if not len(target_hashes):
        return pl.Series("row", dtype=pl.UInt32)
    prefilter = HashPrefilter.from_hashes(target_hashes)
    is_candidate = np.empty(len(hashes), bool)
    run_on_slices(
        lambda rows: np.copyto(is_candidate[rows], prefilter.may_contain(hashes[rows])), len(hashes)
    )
    rows = np.flatnonzero(is_candidate)
    is_target = pl.Series(hashes[rows]).is_in(pl.Series(target_hashes).implode())
    return pl.Series("row", rows, pl.UInt32).filter(is_target)
