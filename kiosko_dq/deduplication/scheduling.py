"""Splits the deliveries of a batch into independent groups, each of which is validated at once.

A delivery is in a later group than any delivery before it that could change its result. Groups that
only learn prices and normal ranges from each other, one day after another, form a day series.
"""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl

from kiosko_dq.deduplication.batch_overlap import select_overlapping_partitions
from kiosko_dq.deduplication.candidates import MAX_SHIFT_SECONDS, to_store_key
from kiosko_dq.delivery import row_hashes
from kiosko_dq.delivery.batch_statistics import BatchStatistics

# Two files with the same products and amounts at this many positions may be one file.
_SAMPLE_SIZE = 32
_MIN_SAMPLED_ROWS = 5
# Up to these sizes, files that share a partition are compared in turn with no test for overlap.
_MAX_ALWAYS_COMPARED_FILES = 4
_MAX_ALWAYS_COMPARED_ROWS = 50_000
# A file that ends this long after another is not that file under another clock. The two hours
# allow for a change to or from daylight saving time.
_MIN_END_GAP = timedelta(seconds=MAX_SHIFT_SECONDS, hours=2)


@dataclass(frozen=True)
class Group:
    """Deliveries that cannot change each other's results."""

    indexes: list[int]
    day: date | None = None
    """The day of all their rows, if they have only one."""


def split_into_day_series(statistics: BatchStatistics) -> list[list[Group]]:
    """Return the groups of each day series, in the order in which to validate them.

    A group that continues no series starts one, so a series may have a single group.
    """
    if len(statistics.deliveries) == 1:
        return [[Group([0])]]
    successors = _find_successors(statistics)
    groups = _split_into_groups(statistics, successors)
    all_series: list[list[Group]] = []
    possible_copies: set[int] = set()
    spans = _summarize_group_spans(statistics, groups)
    for indexes, (day, follows_previous_day) in zip(groups, spans.iter_rows(), strict=True):
        if not follows_previous_day or not possible_copies.isdisjoint(indexes):
            all_series.append([])
            possible_copies.clear()
        all_series[-1].append(Group(indexes, day))
        possible_copies.update(later for index in indexes for later in successors.get(index, ()))
    return all_series


def _summarize_group_spans(statistics: BatchStatistics, groups: list[list[int]]) -> pl.DataFrame:
    """Return each group's only `day`, or null, and whether it `follows_previous_day`."""
    members = pl.DataFrame({"part": groups}, {"part": pl.List(pl.UInt32)}).with_row_index("group")
    day = pl.col("day")
    end_gap = pl.col("earliest_end") - pl.col("latest_end").shift()
    is_later = (day > day.shift()).fill_null(False) & (end_gap > _MIN_END_GAP).fill_null(True)
    return (
        statistics.partitions.frame.join(members.explode("part"), "part")
        .group_by("group")
        .agg(
            day=pl.when(day.n_unique() == 1).then(day.first()),
            earliest_end=pl.min("newest"),
            latest_end=pl.max("newest"),
        )
        .sort("group")
        .select(day, follows_previous_day=is_later)
    )


def _split_into_groups(
    statistics: BatchStatistics, successors: dict[int, list[int]]
) -> list[list[int]]:
    """Return the delivery indexes of each group, in the order in which to validate the groups."""
    delivery_count = len(statistics.deliveries)
    partitions = statistics.partitions
    day_spans = (
        partitions.frame.filter(~partitions.is_minor_day)
        .group_by("part")
        .agg(first_day=pl.col("day").min(), last_day=pl.col("day").max())
        .sort("part")
        .drop("part")
        .rows()
    )
    # A level counts back from the last group, whose rows no other group needs to have stored.
    levels = np.zeros(delivery_count, int)
    min_level = 0
    for index in reversed(range(delivery_count - 1)):
        # Each day learns its prices from the days before it, and is compared with them.
        is_new_day = day_spans[index] != day_spans[index + 1]
        # A file of the trusted history has a baseline of its own, which leaves that file out.
        neighbours = statistics.deliveries[index : index + 2]
        if is_new_day or any(delivery.history_file_ids for delivery in neighbours):
            min_level = int(levels.max()) + 1
        later_levels = (levels[successor] + 1 for successor in successors.get(index, ()))
        levels[index] = max([min_level, *later_levels])
    return [np.flatnonzero(levels == level).tolist() for level in np.unique(levels)[::-1]]


def _find_successors(statistics: BatchStatistics) -> dict[int, list[int]]:
    """Return, for each delivery index, the next deliveries that may hold copies of its rows."""
    contract = statistics.contract
    if not contract.look_back_days:
        return {}
    traits = [_list_compared_partitions(statistics), _sample_sales(statistics)]
    if contract.compares_keys:
        repeated_hashes = row_hashes.find_repeated_hashes(statistics.sorted_key_hashes)
        rows = row_hashes.find_rows_with_hashes(statistics.key_hashes, repeated_hashes)
        keys = statistics.key_hashes[rows.to_numpy()]
        traits.append(pl.DataFrame({"part": statistics.get_delivery_indexes(rows), "trait": keys}))
    edges = (
        pl.concat(traits)
        .unique()
        .sort("trait", "part")
        .select("part", successor=pl.col("part").shift(-1).over("trait"))
        .drop_nulls()
    )
    return dict(edges.unique().group_by("part").agg("successor").iter_rows())


def _list_compared_partitions(statistics: BatchStatistics) -> pl.DataFrame:
    """Return a `trait` for each `part` that is equal where two deliveries must be compared."""
    contract = statistics.contract
    store_key = to_store_key(pl.col("store"))
    is_compared_by_day = contract.roles.time or contract.compares_keys
    shared = pl.struct(store_key, "day") if is_compared_by_day else pl.struct(store_key)
    partitions = statistics.partitions.frame.select("part", partition=shared.hash())

    max_file_count = max(partitions["partition"].unique_counts(), default=0)
    is_large = statistics.row_count > _MAX_ALWAYS_COMPARED_ROWS
    is_costly = max_file_count > (1 if is_large else _MAX_ALWAYS_COMPARED_FILES)
    time_column = contract.columns.get(contract.roles.time or "")
    has_clock_times = time_column is not None and time_column.type == "timestamp"
    # In the mode `replace`, a file withdraws a partition with which it has no sale in common.
    if is_costly and has_clock_times and contract.load_mode != "replace":
        partitions = select_overlapping_partitions(statistics, partitions)
    return partitions.rename({"partition": "trait"})


def _sample_sales(statistics: BatchStatistics) -> pl.DataFrame:
    """Return a `trait` for each `part` that is equal for one file under two store names."""
    sizes = np.diff(statistics.delivery_offsets)
    parts = np.flatnonzero(sizes >= _MIN_SAMPLED_ROWS)
    positions = np.outer(sizes[parts], np.arange(_SAMPLE_SIZE)) // _SAMPLE_SIZE
    rows = (positions + np.take(statistics.delivery_offsets, parts)[:, None]).ravel()
    sales = statistics.sales
    sample = pl.DataFrame([sales.row_codes[rows], sales.get_amounts(rows)]).hash_rows().to_numpy()
    ends = statistics.partitions.frame.group_by("part").agg(pl.col("newest").max().dt.second())
    samples = pl.DataFrame(
        {
            "part": pl.Series(parts, dtype=pl.UInt32),
            "size": sizes[parts],
            "sample": sample.reshape(positions.shape).sum(axis=1),
        }
    )
    return samples.join(ends, "part").select(
        "part", trait=pl.struct("size", "sample", "newest").hash()
    )
