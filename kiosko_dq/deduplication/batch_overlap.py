"""Finds, in one pass, the deliveries of a batch that have sales of one partition in common.

Exact matching and the similarity test only act on such deliveries. The others, such as a store's
hourly files, can be validated together instead of one after another.
"""

import polars as pl

from kiosko_dq.deduplication.compared_rows import has_sale_ids, hash_sales
from kiosko_dq.delivery.batch_statistics import BatchStatistics

# One equal sale under another id is within chance.
_MIN_EQUAL_SALES = 2
# A shifted clock preserves the items of consecutive sales, and the gaps between them.
_WINDOW_LENGTH = 4
_MIN_EQUAL_WINDOW_RATIO = 0.2
_DELIVERY_PARTITION = ["part", "partition"]


def select_overlapping_partitions(
    statistics: BatchStatistics, partitions: pl.DataFrame
) -> pl.DataFrame:
    """Return the rows of `partitions` whose sales may also be in another delivery of the batch.

    `partitions` has a row for each of `statistics.partitions`: its delivery's index in `part`, and
    a `partition` that is equal for the same store and day in all deliveries.
    """
    sales = _hash_batch_sales(statistics).hstack(partitions[statistics.partitions.row_codes])
    by_sale = sales.with_columns(trait=_hash_in_partition("time", "item"))
    by_order = sales.drop_nulls("order").with_columns(trait=_hash_in_partition("order"))
    min_sale_count = _MIN_EQUAL_SALES if has_sale_ids(statistics.contract) else 1
    overlapping = [
        _select_shared_traits(by_sale, min_count=min_sale_count),
        _select_shared_traits(by_order, min_count=1),
        _select_shared_traits(
            _hash_windows(sales), min_count=_MIN_EQUAL_SALES, min_ratio=_MIN_EQUAL_WINDOW_RATIO
        ),
    ]
    return pl.concat(overlapping).unique()


def _hash_batch_sales(statistics: BatchStatistics) -> pl.DataFrame:
    """Return `time`, `item` and `order` for each row, to the minute if any file lacks seconds."""
    sales = pl.concat(
        hash_sales(block.to_frame(), statistics.contract).select("time", "item", "order")
        for block in statistics.typed_table.iter_blocks()
    )
    parts = statistics.get_delivery_indexes(pl.int_range(sales.height, eager=True))
    seconds = pl.col("time") % 60
    has_whole_minutes = sales.group_by(parts).agg(ratio=(seconds == 0).mean())["ratio"] > 0.5
    return sales.with_columns(pl.col("time") - seconds) if has_whole_minutes.any() else sales


def _hash_in_partition(*values: str | pl.Expr) -> pl.Expr:
    return pl.struct("partition", *values).hash()


def _hash_windows(sales: pl.DataFrame) -> pl.DataFrame:
    """Return a `trait` for each run of `_WINDOW_LENGTH` sales that no clock shift changes."""
    steps = sales.sort(*_DELIVERY_PARTITION, "time", "item").with_columns(
        step=pl.struct("item", gap=pl.col("time").diff()).hash(),
        segment=pl.struct(_DELIVERY_PARTITION).rle_id(),
    )
    window = (pl.col("step").shift(lag).alias(str(lag)) for lag in range(_WINDOW_LENGTH))
    is_complete = pl.col("segment") == pl.col("segment").shift(_WINDOW_LENGTH)
    return steps.with_columns(trait=_hash_in_partition(*window)).filter(is_complete)


def _select_shared_traits(
    traits: pl.DataFrame, *, min_count: int, min_ratio: float = 0
) -> pl.DataFrame:
    """Return each `part` and `partition` that has a `trait` in common with another `part`.

    One of the two must share at least `min_count` of its rows, and `min_ratio` of them.
    """
    part = pl.col("part")
    shared = (
        traits.select(*_DELIVERY_PARTITION, "trait", row_count=pl.len().over(_DELIVERY_PARTITION))
        .filter(pl.col("trait").is_duplicated())
        .filter(part.min().over("trait") != part.max().over("trait"))
        .with_columns(shared_count=pl.len().over(_DELIVERY_PARTITION))
    )
    shared_count = pl.col("shared_count")
    is_enough = (shared_count >= min_count) & (shared_count >= min_ratio * pl.col("row_count"))
    return shared.filter(is_enough.any().over("trait")).select(_DELIVERY_PARTITION)
