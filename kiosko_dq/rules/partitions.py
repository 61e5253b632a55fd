"""Assigns each row to a partition: one store's business day within one delivery."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.rules.code_arrays import (
    CodeArray,
    downcast_codes,
    expand_to_rows,
    remap_block_codes,
)
from kiosko_dq.rules.outcomes import RuleContext, RuleOutcomes, find_invalid_values
from kiosko_dq.table.dictionary_column import DictionaryColumn, encode_combinations
from kiosko_dq.table.series import null_unless
from kiosko_dq.table.time_zones import to_utc
from kiosko_dq.table.timestamps import UTC_TIMESTAMP

_SCHEMA = pl.Schema(
    {
        "part": pl.UInt32(),
        "store": pl.String(),
        "day": pl.Date(),
        "rows": pl.Int64(),
        "newest": UTC_TIMESTAMP,
    }
)
_PARTITION_KEY = ["part", "store", "day"]
_MIN_TIMESTAMP = np.iinfo(np.int64).min
# A day with fewer rows than this share of its delivery's busiest day is minor. A typical one holds
# the few sales just after midnight.
_MINOR_DAY_RATIO = 0.1
# The number of distinct dates that `select_busiest_day` can pack below a weight.
_DAY_RANGE = 2**24


@dataclass(frozen=True)
class Partitions:
    """The partitions of a table, by which every count and metric is grouped."""

    frame: pl.DataFrame
    """A row for each partition: `part` (the index of its delivery), `store`, `day`, `rows` (the
    row count) and `newest` (the latest valid time)."""
    row_codes: CodeArray
    """Each row's index in `frame`."""

    @classmethod
    def from_block(
        cls, block: TypedBlock, outcomes: RuleOutcomes, context: RuleContext
    ) -> Partitions:
        """Return the partitions of `block`. A row without a valid time has a null day."""
        times = get_valid_times(block, outcomes)
        row_days = null_unless(block.days, times.is_not_null()) if times.has_nulls() else block.days
        key_columns = [
            block.get_labels(block.contract.roles.store),
            DictionaryColumn.from_dates(row_days),
        ]
        if len(context.arrival_times) > 1:
            key_columns.append(context.get_delivery_indexes(block))
        stores, days, *deliveries = encode_combinations(*key_columns)
        assert days.codes is not None
        row_codes = days.codes.to_numpy()
        partition_count = len(days.values)

        newest = np.full(partition_count, _MIN_TIMESTAMP)
        np.maximum.at(newest, row_codes, times.to_physical().fill_null(_MIN_TIMESTAMP).to_numpy())
        columns = {
            "part": deliveries[0].values if deliveries else np.zeros(partition_count, np.uint32),
            "store": stores.values,
            "day": days.values,
            "rows": days.count_rows_per_value(),
            "newest": null_unless(pl.Series(newest), days.values.is_not_null()).cast(UTC_TIMESTAMP),
        }
        return cls(pl.DataFrame(columns), downcast_codes(row_codes, partition_count))

    @classmethod
    def from_row_count(cls, row_count: int, day: date | None = None) -> Partitions:
        """Return one partition, with no store, that holds all `row_count` rows."""
        frame = pl.DataFrame([(0, None, day, row_count, None)], _SCHEMA, orient="row")
        return cls(frame, np.zeros(row_count, np.uint8))

    @classmethod
    def concat(
        cls, blocks: Sequence[Partitions], default_days: Sequence[date | None]
    ) -> Partitions:
        """Merge the partitions of consecutive `blocks`, and give undated rows a day.

        `default_days` has, for each delivery, the day to use if none of its rows has a time.
        """
        block_entries = pl.concat(block.frame for block in blocks)
        if block_entries.is_empty():
            return cls.from_row_count(0, default_days[0])
        if block_entries["day"].has_nulls():
            block_entries = _fill_missing_days(block_entries, default_days)
        frame = (
            block_entries.group_by(_PARTITION_KEY)
            .agg(pl.col("rows").sum(), pl.col("newest").max())
            .sort(_PARTITION_KEY, nulls_last=True)
        )
        return cls(frame, remap_block_codes(block_entries.select(_PARTITION_KEY), frame, blocks))

    @property
    def is_minor_day(self) -> pl.Series:
        """Whether each partition's day holds only a small share of its delivery's rows."""
        day_sizes = self.frame.select("part", rows=pl.col("rows").sum().over("part", "day"))
        threshold = _MINOR_DAY_RATIO * pl.col("rows").max().over("part")
        return day_sizes.select(pl.col("rows") < threshold).to_series()

    def count_rows(self, mask: pl.Series) -> NDArray[np.int64]:
        """Return, for each partition, the number of its rows for which `mask` is true."""
        if mask.all(ignore_nulls=False):
            return self.frame["rows"].to_numpy()
        return self.sum_rows(mask.arg_true().to_numpy() if mask.any() else np.arange(0))

    def sum_rows(
        self, row_indexes: NDArray[np.integer], weights: NDArray[np.float64] | None = None
    ) -> NDArray[Any]:
        """Return, for each partition, the sum of the `weights` (by default 1) of `row_indexes`."""
        return np.bincount(self.row_codes.take(row_indexes), weights, minlength=self.frame.height)

    def split_off_rows(self, row_indexes: NDArray[np.integer]) -> Partitions:
        """Return partitions in which `row_indexes` are apart from the other rows.

        A partition that has both kinds of row becomes two adjacent ones, unless it is on its
        delivery's busiest day.
        """
        selected_count = pl.lit(self.sum_rows(row_indexes))
        other_count = pl.col("other_count")
        weighted = self.frame.with_columns(other_count=pl.col("rows") - selected_count)
        weighted = weighted.with_columns(weight=other_count.sum().over("part", "day"))
        is_other_day = pl.col("day") != select_busiest_day(pl.col("weight"), "part")
        is_mixed = (selected_count > 0) & (other_count > 0) & is_other_day
        needs_split = weighted.select(is_mixed.fill_null(False)).to_series().to_numpy()
        if not needs_split.any():
            return self

        old_indexes = np.arange(len(needs_split))
        old_index_by_new = np.repeat(old_indexes, np.where(needs_split, 2, 1))
        new_count = len(old_index_by_new)
        new_index_by_old = downcast_codes(np.searchsorted(old_index_by_new, old_indexes), new_count)
        row_codes = expand_to_rows(new_index_by_old, self.row_codes)
        row_codes[row_indexes] += needs_split[self.row_codes[row_indexes]]
        frame = self.frame[old_index_by_new].with_columns(
            rows=np.bincount(row_codes, minlength=new_count),
            newest=pl.when(pl.Series(old_index_by_new).is_first_distinct()).then("newest"),
        )
        return Partitions(frame, row_codes)

    def isolate_rows(self, row_indexes: pl.Series) -> Partitions:
        """Return partitions in which `row_indexes` have `part` 0 and all other rows `part` 1."""
        partition_count = self.frame.height
        row_codes = self.row_codes.astype(np.uint32) + np.uint32(partition_count)
        row_codes[row_indexes.to_numpy()] -= np.uint32(partition_count)
        frame = pl.concat([self.frame, self.frame.with_columns(part=pl.lit(1, pl.UInt32))])
        row_counts = pl.Series(np.bincount(row_codes, minlength=frame.height))
        return Partitions(frame.with_columns(rows=row_counts), row_codes)


def _fill_missing_days(entries: pl.DataFrame, default_days: Sequence[date | None]) -> pl.DataFrame:
    """Replace a null `day` with the store's busiest day, the delivery's, or its default day."""
    day = pl.col("day")
    weight = pl.when(day.is_not_null()).then(pl.col("rows").sum().over(_PARTITION_KEY))
    store_day = select_busiest_day(pl.col("weight"), "part", "store")
    delivery_day = select_busiest_day(pl.col("weight"), "part")
    default_day = pl.lit(pl.Series(default_days, dtype=pl.Date).gather(entries["part"]))
    return entries.with_columns(weight=weight).with_columns(
        day=pl.coalesce(day, store_day, delivery_day, default_day)
    )


def select_busiest_day(weight: pl.Expr, *group_columns: str) -> pl.Expr:
    """Return the `day` with the greatest `weight` in each group. A tie goes to the latest day."""
    # The weight and the day are packed into one integer, because Polars evaluates a window inside
    # another window one group at a time.
    packed = weight * _DAY_RANGE + pl.col("day").cast(pl.Int64) + _DAY_RANGE // 2
    return (packed.max().over(group_columns) % _DAY_RANGE - _DAY_RANGE // 2).cast(pl.Date)


def get_valid_times(block: TypedBlock, outcomes: RuleOutcomes) -> pl.Series:
    """Return each row's time in UTC, or null where it is missing or invalid."""
    name = block.contract.roles.time
    if name is None:
        return pl.repeat(None, len(block), dtype=UTC_TIMESTAMP, eager=True)
    column = block.get_typed(name)
    times = column.values
    if times.dtype == pl.Date:
        # A date may stand for any time of its day, so it is taken as the last second.
        day_ends = times.cast(pl.Datetime("us")).dt.offset_by("23h59m59s")
        times = to_utc(day_ends, block.contract.time_zone, ambiguous="latest")
    row_times = column.expand_to_rows(times.to_physical().cast(UTC_TIMESTAMP))
    return null_unless(row_times, ~find_invalid_values(name, outcomes, len(block)))
