"""A day of orders with planted faults, and the counts that a correct check must report.

Nothing here comes from the product. A sale's values are a function of its number, so a row can
duplicate any other, in this file or an earlier one, without either being held in memory.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum, auto
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks.shapes import Shape

SEED = 20260814
STORE_COUNT = 500
DAY = datetime(2026, 8, 14)
ARRIVAL_TIME = DAY + timedelta(hours=25)
_FRESHNESS_LIMIT = timedelta(hours=24)
_BASE_COLUMN_COUNT = 6
_CELLS_PER_BLOCK = 6_000_000
_ORDER_ID_BITS = 29
_HOUR_MS = 3_600_000
# Multiplying by a prime permutes the products, so that they do not appear in order.
_PRODUCT_STRIDE = 7919

Integers = NDArray[np.int64]


class Fault(IntEnum):
    """A row has at most one fault, so the expected counts are plain sums."""

    NONE = 0
    NO_ORDER_ID = auto()
    NO_PRICE = auto()
    NEGATIVE_QUANTITY = auto()
    WORD_FOR_QUANTITY = auto()
    IMPOSSIBLE_DATE = auto()
    ORPHAN = auto()
    OVERCHARGE = auto()
    UNDERCHARGE = auto()
    DUPLICATED_ORIGINAL = auto()
    DUPLICATE = auto()
    CONFLICTED_ORIGINAL = auto()
    KEY_CONFLICT = auto()
    # Only some shapes have these.
    SHORT_LINE = auto()
    LONG_LINE = auto()
    DUPLICATE_OF_PREVIOUS_DAY = auto()


_COMMON_FAULTS = [fault for fault in Fault if Fault.NONE < fault < Fault.SHORT_LINE]


class _Stream(IntEnum):
    """Each generated value has its own stream of random numbers."""

    STORE = auto()
    TIME = auto()
    PRODUCT = auto()
    PRICE = auto()
    DISCOUNT = auto()
    QUANTITY = auto()
    FIRST_EXTRA_COLUMN = auto()


def hash_to_range(numbers: Integers, stream: int, limit: int) -> Integers:
    """Return a fixed random value below `limit` for each of `numbers`, by SplitMix64."""
    mixed = (numbers + ((SEED + stream) << 32)).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((mixed ^ (mixed >> np.uint64(31))) % np.uint64(limit), np.int64)


def permute_ids(numbers: Integers) -> Integers:
    """Map sale numbers to unordered ids. Each step is invertible, so the ids stay distinct."""
    if numbers.max() >> _ORDER_ID_BITS:
        raise ValueError(f"There are only {1 << _ORDER_ID_BITS:,} order ids.")
    for odd_factor in (0x1B873593, 0x0C9E2D51, 0x05EBCA6B):
        numbers = (numbers * odd_factor + SEED) % (1 << _ORDER_ID_BITS)
        numbers ^= numbers >> 15
    return numbers


def format_ids(prefix: str, numbers: Integers, maximum: int) -> pl.Expr:
    """Return `prefix` followed by each number, padded with zeros to the width of `maximum`."""
    return prefix + pl.lit(pl.Series(numbers)).cast(pl.String).str.zfill(len(str(maximum)))


@dataclass(frozen=True)
class _RowBlock:
    """The arrays from which a block of rows is generated, with one element a row."""

    faults: NDArray[np.uint8]
    sale_numbers: Integers
    stores: Integers
    times_ms: Integers
    """Milliseconds since midnight."""


@dataclass(frozen=True)
class Orders:
    """The rows of one generated file."""

    shape: Shape
    row_count: int
    first_sale_number: int = 0
    """Files that share no order take different ranges of sale numbers."""
    days_ago: int = 0
    store: int | None = None
    """The store of every row. By default the rows are spread over all stores."""

    def iter_blocks(self) -> Iterator[pl.DataFrame]:
        """Yield typed rows with a last column `fault`. The writer adds the faults of the text."""
        product_count = self.shape.product_count
        midnight = np.datetime64(DAY - timedelta(days=self.days_ago), "ms")
        for block in self._iter_row_blocks():
            faults = block.faults
            sales = block.sale_numbers
            products = self._choose_products(sales)
            cents = _choose_prices(block, products)
            products[faults == Fault.ORPHAN] += product_count
            quantities = 1 + hash_to_range(sales, _Stream.QUANTITY, 8)
            quantities[faults == Fault.KEY_CONFLICT] += 1
            quantities[faults == Fault.NEGATIVE_QUANTITY] = -1
            extra_columns = {
                f"extra_{index}": hash_to_range(sales, _Stream.FIRST_EXTRA_COLUMN + index, 1000)
                for index in range(self.shape.extra_column_count)
            }
            yield pl.DataFrame().select(
                order_id=format_ids("ORD-", permute_ids(sales), 1 << _ORDER_ID_BITS),
                store_id=format_ids("S", block.stores, STORE_COUNT),
                product_id=format_ids("P", products, product_count),
                quantity=pl.Series(quantities),
                unit_price=pl.Series(cents / 100),
                order_ts=pl.Series(midnight + block.times_ms.astype("timedelta64[ms]")),
                **{name: pl.Series(values) for name, values in extra_columns.items()},
                fault=pl.Series(faults),
            )

    def compute_expected_counts(self) -> dict[str, int]:
        """Return the counts of `check --json`, and under `faulty` the rows with a fault."""
        faults, _ = self._faults_and_sale_numbers
        fault_counts = Counter(dict(enumerate(np.bincount(faults).tolist())))

        def count_rows(*kinds: Fault) -> int:
            return sum(fault_counts[kind] for kind in kinds)

        malformed = count_rows(Fault.SHORT_LINE, Fault.LONG_LINE)
        well_formed = self.row_count - malformed
        invalid = count_rows(
            Fault.NEGATIVE_QUANTITY, Fault.WORD_FOR_QUANTITY, Fault.IMPOSSIBLE_DATE
        )
        conflicting = count_rows(Fault.CONFLICTED_ORIGINAL, Fault.KEY_CONFLICT)
        duplicated = count_rows(
            Fault.DUPLICATED_ORIGINAL, Fault.DUPLICATE, Fault.DUPLICATE_OF_PREVIOUS_DAY
        )
        accepted = count_rows(Fault.NONE, Fault.DUPLICATED_ORIGINAL)
        store_count, late_store_count = self._count_stores_and_late_stores()
        return {
            "rows": self.row_count,
            "accepted": accepted,
            "quarantined": self.row_count - accepted,
            "faulty": self.row_count - count_rows(Fault.NONE),
            "completeness.judged": well_formed,
            "completeness.flagged": count_rows(Fault.NO_ORDER_ID, Fault.NO_PRICE),
            "uniqueness.judged": well_formed - count_rows(Fault.NO_ORDER_ID),
            "uniqueness.flagged": duplicated + conflicting,
            "validity.judged": self.row_count,
            "validity.flagged": invalid + malformed,
            "consistency.judged": well_formed,
            "consistency.flagged": count_rows(Fault.ORPHAN) + conflicting,
            "accuracy.judged": well_formed - count_rows(Fault.NO_PRICE, Fault.ORPHAN),
            "accuracy.flagged": count_rows(Fault.OVERCHARGE, Fault.UNDERCHARGE),
            "freshness.judged": store_count,
            "freshness.flagged": late_store_count,
        }

    @cached_property
    def _faults_and_sale_numbers(self) -> tuple[NDArray[np.uint8], Integers]:
        """Each row's fault, and the number of the sale that the row reports."""
        rows_by_fault = self._choose_faulty_rows()
        faults = np.zeros(self.row_count, np.uint8)
        for fault, indexes in rows_by_fault.items():
            faults[indexes] = fault

        sales = np.arange(self.first_sale_number, self.first_sale_number + self.row_count)
        sales[rows_by_fault[Fault.KEY_CONFLICT]] = sales[rows_by_fault[Fault.CONFLICTED_ORIGINAL]]
        originals = rows_by_fault[Fault.DUPLICATED_ORIGINAL]
        duplicates = rows_by_fault[Fault.DUPLICATE]
        # Each original has one duplicate, and any further duplicates repeat the last original.
        original_indexes = np.minimum(np.arange(len(duplicates)), len(originals) - 1)
        sales[duplicates] = sales[originals[original_indexes]]
        previous_day_rows = rows_by_fault[Fault.DUPLICATE_OF_PREVIOUS_DAY]
        sales[previous_day_rows] += self.row_count * np.arange(1, len(previous_day_rows) + 1)
        return faults, sales

    def _choose_faulty_rows(self) -> dict[Fault, Integers]:
        """Return the indexes of the rows that get each fault."""
        shape = self.shape
        counts = dict.fromkeys(Fault, 0)
        rows_per_fault = round(self.row_count * shape.fault_rate / len(_COMMON_FAULTS))
        counts.update(dict.fromkeys(_COMMON_FAULTS, rows_per_fault))
        counts[Fault.SHORT_LINE] = shape.ragged_line_count // 2
        counts[Fault.LONG_LINE] = shape.ragged_line_count // 2
        counts[Fault.DUPLICATE] += round(self.row_count * shape.single_key_share)
        if shape.file_count == 1:
            counts[Fault.DUPLICATE_OF_PREVIOUS_DAY] = shape.previous_day_count
        generator = np.random.default_rng([SEED, self.first_sale_number])
        indexes = generator.choice(self.row_count, sum(counts.values()), replace=False)
        boundaries = np.cumsum(list(counts.values()))[:-1]
        return dict(zip(counts, np.split(indexes, boundaries), strict=True))

    def _iter_row_blocks(self) -> Iterator[_RowBlock]:
        faults, sale_numbers = self._faults_and_sale_numbers
        block_size = _CELLS_PER_BLOCK // (_BASE_COLUMN_COUNT + self.shape.extra_column_count)
        for start in range(0, self.row_count, block_size):
            sales = sale_numbers[start : start + block_size]
            if self.store is None:
                stores = hash_to_range(sales, _Stream.STORE, STORE_COUNT)
            else:
                stores = np.full(len(sales), self.store)
            # The time depends on the row and not the sale, because a duplicate is stamped again.
            row_numbers = np.arange(len(sales)) + self.first_sale_number + start
            times_ms = hash_to_range(row_numbers, _Stream.TIME, 24 * _HOUR_MS)
            # One store stops after an hour, and so is late.
            times_ms[stores == 0] %= _HOUR_MS
            if not self.shape.has_milliseconds:
                times_ms -= times_ms % 1000
            yield _RowBlock(faults[start : start + block_size], sales, stores, times_ms)

    def _choose_products(self, sales: Integers) -> Integers:
        """The first sales of a file take each product once, so that every product appears."""
        product_count = self.shape.product_count
        indexes = sales % self.row_count
        return np.where(
            indexes < product_count,
            indexes * _PRODUCT_STRIDE % product_count,
            hash_to_range(sales, _Stream.PRODUCT, product_count),
        )

    def _count_stores_and_late_stores(self) -> tuple[int, int]:
        latest_ms = np.full(STORE_COUNT, -1)
        undated_faults = [Fault.IMPOSSIBLE_DATE, Fault.SHORT_LINE, Fault.LONG_LINE]
        for block in self._iter_row_blocks():
            is_dated = ~np.isin(block.faults, undated_faults)
            np.maximum.at(latest_ms, block.stores[is_dated], block.times_ms[is_dated])
        latest_ms = latest_ms[latest_ms >= 0]
        oldest_fresh_ms = (ARRIVAL_TIME - _FRESHNESS_LIMIT - DAY) / timedelta(milliseconds=1)
        return len(latest_ms), int((latest_ms < oldest_fresh_ms).sum())


def _choose_prices(block: _RowBlock, products: Integers) -> Integers:
    """Return prices in cents. One sale in eight is 10% off, which is within the tolerance."""
    cents = 50 + hash_to_range(products, _Stream.PRICE, 950)
    is_discounted = hash_to_range(block.sale_numbers, _Stream.DISCOUNT, 8) == 0
    cents[is_discounted] -= cents[is_discounted] // 10
    cents[block.faults == Fault.OVERCHARGE] *= 50
    cents[block.faults == Fault.UNDERCHARGE] //= 10
    return cents
