"""Finds the rows that are probably stored sales under another id, store name or clock."""

import polars as pl

from kiosko_dq.deduplication.candidates import MAX_SHIFT_SECONDS
from kiosko_dq.deduplication.compared_rows import ComparedRows, join_equal_rows
from kiosko_dq.deduplication.likelihood import SECONDS_PER_DAY, SUSPECTED_BITS, measure_evidence
from kiosko_dq.deduplication.match_types import Match, to_pairs
from kiosko_dq.deduplication.row_matching import drop_paired_rows
from kiosko_dq.delivery.history import StoredState

# A shift is chosen to fit the rows, so it must be paid for with about one row's evidence.
_SHIFT_BITS = 12.0
_SALE = ["group", "time", "item"]


def find_similar_rows(rows: ComparedRows, pairs: pl.DataFrame) -> tuple[pl.DataFrame, ComparedRows]:
    """Return pairs for the suspected duplicates among the rows that are not in `pairs` yet.

    It also returns `rows` on one clock: a group's current times are moved to the stored ones', and
    both lose their seconds if either side has.
    """
    rows = _drop_lost_seconds(rows)
    unpaired = drop_paired_rows(rows, pairs)
    stored = unpaired.stored.drop_nulls("time").filter(
        ~pl.col("is_variant"),
        ~pl.col("is_unrelated"),
        pl.col("state").is_in([StoredState.ACCEPTED, StoredState.FAILED]),
    )
    current = unpaired.current.drop_nulls("time").join(
        stored, "group", "semi", maintain_order="left"
    )
    if current.is_empty():
        return to_pairs(pairs.clear(), Match.SUSPECTED), rows

    trials = [_match_similar_rows(current, stored, None)]
    trials += [
        _match_similar_rows(current, stored, _estimate_shifts(current, stored, from_end=from_end))
        for from_end in (False, True)
    ]
    similar = pl.concat(trials).with_columns(size=pl.len().over("group", "shift"))
    best_shift = pl.col("shift").get(pl.col("size").arg_max()).over("group")
    similar = similar.filter(pl.col("shift") == best_shift)
    shifts = similar.select("group", "shift").unique()
    similar = similar.unique("row", keep="first", maintain_order=True)
    similar = similar.unique(["part", "stored"], keep="first", maintain_order=True)
    aligned = ComparedRows(_shift_times(rows.current, shifts), rows.stored)
    return to_pairs(similar, Match.SUSPECTED), aligned


def _drop_lost_seconds(rows: ComparedRows) -> ComparedRows:
    """Truncate a group's times to the minute if a spreadsheet has done so on either side."""
    time = pl.col("time")
    # The median, because a person may have typed a few times in.
    lacks_seconds = (time % 60).median() == 0
    groups = pl.concat(
        side.group_by("group").agg(lacks_seconds=lacks_seconds)
        for side in (rows.current, rows.stored)
    ).filter("lacks_seconds")["group"]
    truncated = pl.when(pl.col("group").is_in(groups.implode())).then(time - time % 60)
    return ComparedRows(
        rows.current.with_columns(time=truncated.otherwise(time)),
        rows.stored.with_columns(time=truncated.otherwise(time)),
    )


def _estimate_shifts(
    current: pl.DataFrame, stored: pl.DataFrame, *, from_end: bool
) -> pl.DataFrame:
    """Return each `group`'s commonest `shift` between the n-th sales of its two sides."""
    rank = pl.col("time").rank("ordinal", descending=from_end).over("group")
    current_times = current.select("group", rank=rank, current_time="time")
    stored_times = stored.select("group", rank=rank, stored_time="time")
    shift = pl.col("shift")
    return (
        current_times.join(stored_times, ["group", "rank"])
        .group_by("group", shift=pl.col("current_time") - pl.col("stored_time"))
        .len()
        .filter(shift != 0, shift.abs() <= MAX_SHIFT_SECONDS, pl.col("len") > 1)
        .sort("len", "shift")
        .unique("group", keep="last")
        .drop("len")
    )


def _shift_times(current: pl.DataFrame, shifts: pl.DataFrame) -> pl.DataFrame:
    """Return `current` with the `shift` of each group taken off its `time` and its `day`."""
    shift = pl.col("shift").fill_null(0)
    time = pl.col("time") - shift
    shifted_day = (time // SECONDS_PER_DAY).cast(pl.Int32).cast(pl.Date)
    return (
        current.join(shifts, "group", "left", maintain_order="left")
        .with_columns(time=time, day=pl.when(shift != 0).then(shifted_day).otherwise("day"))
        .drop("shift")
    )


def _match_similar_rows(
    current: pl.DataFrame, stored: pl.DataFrame, shifts: pl.DataFrame | None
) -> pl.DataFrame:
    """Pair equal sales in the groups where, after `shifts`, more match than chance explains."""
    required_bits = SUSPECTED_BITS
    if shifts is not None:
        required_bits += _SHIFT_BITS
        current = _shift_times(current.join(shifts, "group", "semi", maintain_order="left"), shifts)
        stored = stored.join(shifts, "group", "semi", maintain_order="left")
    evidence = measure_evidence(
        current.with_columns(signature="item"),
        stored.with_columns(signature="item"),
        is_shifted=shifts is not None,
    ).filter(pl.col("bits") >= required_bits)
    candidates = stored.join(evidence, "group", maintain_order="left").filter(
        pl.int_range(pl.len()).over("group") >= pl.col("first_position")
    )
    current = current.join(evidence, "group", "semi", maintain_order="left")
    similar = join_equal_rows(current, candidates, _SALE).select("group", "part", "row", "stored")
    if shifts is None:
        return similar.with_columns(shift=pl.lit(0, pl.Int64))
    # A wrong clock moves a whole file. A regular customer moves one order.
    sizes = pl.concat(side.group_by("group").len() for side in (current, stored))
    smaller_side = sizes.group_by("group").agg(size=pl.col("len").min())
    return (
        similar.join(shifts, "group", maintain_order="left")
        .join(smaller_side, "group", maintain_order="left")
        .filter(2 * pl.len().over("group") > pl.col("size"))
        .drop("size")
    )
