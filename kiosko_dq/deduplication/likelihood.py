"""The similarity test: do two sets of rows match more than chance explains?

Two tills of one store sell the same products in the same minutes, so some of their rows are equal
by chance. Each function here compares the hypothesis that the current rows copy stored ones with
the hypothesis that they are independent sales, and measures the evidence in bits: `n` bits mean
that independent sales match this well at most once in `2 ** n` comparisons.
"""

import math

import numpy as np
import polars as pl

from kiosko_dq.deduplication.sequences import find_sequence_overlap
from kiosko_dq.delivery.row_hashes import Hashes

SUSPECTED_BITS = 12.0
"""A question needs this much evidence, so that a second till raises one about once in a decade."""
CERTAIN_BITS = 20.0
"""Dropping rows with no question needs this much."""
SECONDS_PER_DAY = 86_400

# Each hypothesis is the share of stored rows that were copied, and a safety factor on the chance of
# a match. Sparse matches are also what a poor estimate of that chance produces, hence the factor.
_HYPOTHESES = ((0.9, 1.0), (0.1, 3.0))
# The steps in which tills and reports write times, in seconds, the coarsest first.
_TIME_STEPS = (SECONDS_PER_DAY, 3_600, 1_800, 900, 600, 300, 60)
# The sales rate near a time is measured over this many distinct times on each side of it.
_RATE_WINDOW = 5
# Fewer equal rows than this may be a coincidence, even if they are all the rows on both sides.
_MIN_CERTAIN_ROWS = 10
# A file has only one start, so a coincidence there has far fewer opportunities than one anywhere.
_MAX_RESENT_START_PROBABILITY = 1 / 200
_CELL = ["group", "time", "signature"]
_EVIDENCE_SCHEMA = pl.Schema({"group": pl.UInt32, "bits": pl.Float64, "first_position": pl.Int64})


def measure_evidence(
    current: pl.DataFrame, stored: pl.DataFrame, *, is_shifted: bool = False
) -> pl.DataFrame:
    """Return the evidence that the `current` rows of each group copy its `stored` rows.

    Both frames are in file order and have `group`, `time` in seconds, and `signature`, a hash of
    the compared values. `is_shifted` says that the times were aligned to fit, which makes a report
    with the same rows in every hour look identical.

    The result has `group`, `bits`, and `first_position`: the position, among the group's stored
    rows, at which the copied rows start. A group with under two distinct matches is left out,
    because a lone identical line may be a second item. See `measure_resent_starts`.
    """
    current = current.select(_CELL).drop_nulls("time")
    stored = stored.select(_CELL).drop_nulls("time")
    cells = _count_cells(current, stored)
    is_shared = (pl.col("current_count") > 0) & (pl.col("stored_count") > 0)
    cells = cells.filter(is_shared.sum().over("group") > 1)
    if cells.is_empty():
        return _EVIDENCE_SCHEMA.to_frame()
    cells = cells.with_columns(step=_get_time_step())
    evidence = [_score_sequences(current, stored, cells), _score_cells(cells)]
    if not is_shifted:
        evidence.append(_score_identical_groups(cells))
    return (
        pl.concat(evidence, how="diagonal_relaxed")
        .group_by("group")
        .agg(pl.col("bits").max(), pl.col("first_position").max().fill_null(0))
    )


def measure_resent_starts(current: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Return the evidence for the groups in which a single sale, timed to the second, comes again.

    That sale must be all that the file has, or be both its first and the last one stored, as when
    an export includes both ends of its time range. The frames are as for `measure_evidence`.
    """
    cells = _count_cells(
        current.select(_CELL).drop_nulls("time"), stored.select(_CELL).drop_nulls("time")
    )
    time = pl.col("time")
    current_count = pl.col("current_count")
    stored_count = pl.col("stored_count")
    current_time = time.filter(current_count > 0)
    stored_time = time.filter(stored_count > 0)
    is_first_sale = (time == current_time.min()) & (current_count > 0)
    is_start_stored = (current_count <= stored_count).filter(is_first_sale).all()
    is_at_edge = (current_time.min() == stored_time.max()) | (current_time.n_unique() == 1)

    # A new sale equals a stored one as a second item, or as another order in the same second.
    second_item_share = (stored_count - 1).clip(lower_bound=0).sum() / stored_count.sum()
    sales_per_second = time.n_unique() / (time.max() - time.min() + 1)
    is_same_item = pl.col("signature").is_in(pl.col("signature").filter(is_first_sale).implode())
    item_share = stored_count.filter(is_same_item).sum() / stored_count.sum()
    probability = second_item_share + sales_per_second * item_share
    return (
        cells.filter(_get_time_step() == 1)
        .group_by("group")
        .agg(is_resent=is_start_stored & is_at_edge & (probability < _MAX_RESENT_START_PROBABILITY))
        .filter("is_resent")
        .select("group", bits=SUSPECTED_BITS, first_position=0)
        .cast(_EVIDENCE_SCHEMA)
    )


def _count_cells(current: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Return `current_count` and `stored_count` for each group, time and signature."""
    sides = [current.with_columns(is_current=True), stored.with_columns(is_current=False)]
    is_current = pl.col("is_current")
    return (
        pl.concat(sides)
        .group_by(_CELL)
        .agg(current_count=is_current.sum(), stored_count=(~is_current).sum())
        .cast({"current_count": pl.Int64, "stored_count": pl.Int64})
    )


def _get_time_step() -> pl.Expr:
    """Return the coarsest step, in seconds, in which all times of a group are written."""
    steps = (
        pl.when((pl.col("time") % step == 0).all().over("group")).then(step) for step in _TIME_STEPS
    )
    return pl.coalesce(*steps, 1)


def _score_identical_groups(cells: pl.DataFrame) -> pl.DataFrame:
    """Return `bits` for the groups whose two sides are equal throughout the current time span.

    A small menu with few distinct times leaves too little to measure, yet two independent files
    are rarely equal row for row.
    """
    current_time = pl.col("time").filter(pl.col("current_count") > 0)
    in_span = pl.col("time").is_between(
        current_time.min().over("group"), current_time.max().over("group")
    )
    is_long = pl.col("row_count") >= _MIN_CERTAIN_ROWS
    return (
        cells.filter(in_span)
        .group_by("group")
        .agg(
            is_identical=(pl.col("current_count") == pl.col("stored_count")).all(),
            row_count=pl.col("current_count").sum(),
        )
        .filter("is_identical")
        .select("group", bits=pl.when(is_long).then(CERTAIN_BITS).otherwise(SUSPECTED_BITS))
    )


def _score_cells(cells: pl.DataFrame) -> pl.DataFrame:
    """Return `bits` for the time span in which each group's rows match best, in any row order."""
    cells = cells.with_columns(
        frequency=_estimate_frequency(),
        row_count=pl.col("current_count").sum().over("group", "time"),
    )
    cells = cells.filter(pl.col("stored_count") > 0).join(
        _estimate_occupancy(cells), on=["group", "time"], how="left"
    )
    is_match = pl.col("current_count") == pl.col("stored_count")
    # The lines of one order share their time, which is one coincidence and not one for each line.
    time_probability = pl.col("occupancy") ** (1 / is_match.sum().over("group", "time"))
    cells = cells.with_columns(probability=time_probability * _compute_binomial_probability(cells))

    scores = []
    for share, safety_factor in _HYPOTHESES:
        probability = (pl.col("probability") * safety_factor).clip(1e-12, 1)
        likelihood_ratio = 1 - share + pl.when(is_match).then(share / probability).otherwise(0)
        by_time = cells.group_by("group", "time").agg(bits=likelihood_ratio.log(2).sum())
        total = pl.col("bits").cum_sum()
        best_span = (total - total.cum_min().clip(upper_bound=0)).max()
        # A span may start at any time, and each start is another opportunity for a coincidence.
        scores.append(
            by_time.sort("group", "time").group_by("group").agg(bits=best_span - pl.len().log(2))
        )
    return pl.concat(scores)


def _estimate_frequency() -> pl.Expr:
    """Return the probability that an independent sale has each cell's signature.

    It is the signature's share of both sides. That overstates a signature that each side has once,
    which gets the Good-Turing estimate: it recurs as often as signatures recur within one side.
    """
    stored_count = pl.col("stored_count")
    both_count = pl.col("current_count") + stored_count
    signature_count = both_count.sum().over("group", "signature")
    share = signature_count / both_count.sum().over("group")

    stored_signature_count = stored_count.sum().over("group", "signature")
    rows_seen_once = stored_count.filter(stored_signature_count == 1).sum()
    rows_seen_twice = stored_count.filter(stored_signature_count == 2).sum()
    recurrence = ((rows_seen_twice + 2) / rows_seen_once / stored_count.sum()).over("group")
    is_rare = (signature_count == 2) & (stored_signature_count == 1)
    return pl.when(is_rare).then(pl.min_horizontal(share, recurrence)).otherwise(share)


def _estimate_occupancy(cells: pl.DataFrame) -> pl.DataFrame:
    """Return, for each current time, the `occupancy`: the share of nearby steps that have a sale.

    It is measured locally, because two tills coincide far more often in the lunch rush.
    """
    times = (
        cells.filter(pl.col("current_count") > 0)
        .select("group", "time", tick=pl.col("time") // pl.col("step"))
        .unique()
        .sort("group", "time")
    )
    tick = pl.col("tick")
    rank = pl.int_range(pl.len())

    def measure_window(values: pl.Expr) -> pl.Expr:
        last = values.shift(-_RATE_WINDOW).fill_null(values.last())
        first = values.shift(_RATE_WINDOW).fill_null(values.first())
        return last - first + 1

    local = measure_window(rank) / measure_window(tick)
    overall = pl.len() / (tick.last() - tick.first() + 1)
    return times.select("group", "time", occupancy=pl.max_horizontal(local, overall).over("group"))


def _compute_binomial_probability(cells: pl.DataFrame) -> pl.Series:
    """Return the probability that `current_count` of `row_count` sales have a cell's signature."""
    trials = cells["row_count"].to_numpy()
    successes = cells["current_count"].to_numpy()
    frequency = cells["frequency"].to_numpy().clip(max=1 - 1e-12)
    log_factorial = np.log(np.arange(trials.max() + 1).clip(min=1)).cumsum()
    failures = trials - successes
    log_probability = (
        log_factorial[trials]
        - log_factorial[successes]
        - log_factorial[failures]
        + successes * np.log(frequency)
        + failures * np.log1p(-frequency)
    )
    return pl.Series(np.exp(log_probability))


def _score_sequences(
    current: pl.DataFrame, stored: pl.DataFrame, cells: pl.DataFrame
) -> pl.DataFrame:
    """Return `bits` and `first_position` for the groups with no time of day.

    The order of their rows is the only clock that they have.
    """
    groups = cells.filter(step=SECONDS_PER_DAY)["group"].unique().implode()
    stored_sequences = _split_sequences(stored.filter(pl.col("group").is_in(groups)))
    current_sequences = _split_sequences(current.filter(pl.col("group").is_in(groups)))
    scores = []
    for group, sequence in current_sequences.items():
        overlap = find_sequence_overlap(sequence, stored_sequences[group])
        if overlap is None:
            continue
        bits = overlap.bits - math.log2(len(sequence) + len(stored_sequences[group]))
        if bits >= SUSPECTED_BITS:
            scores.append((group, bits, overlap.first_position))
    return pl.DataFrame(scores, _EVIDENCE_SCHEMA, orient="row")


def _split_sequences(rows: pl.DataFrame) -> dict[int, Hashes]:
    """Return the hashes of each group's rows, in order."""
    hashed = rows.select("group", hash=pl.struct("time", "signature").hash())
    return {group: part["hash"].to_numpy() for (group,), part in hashed.group_by("group")}
