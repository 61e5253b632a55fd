"""Counts row outcomes by partition. The counts can be summed over any stores and days.

Saved runs store these columns under the same names:

- `store`, `day` and, within a batch, `part` (the delivery's index) identify the partition.
- `sale_day` is the day of its rows. `day` differs from it for duplicates of another file's rows.
- `rows`, `accepted` and `quarantined` count rows. `duplicates` is a part of `quarantined`, and
  `repeats` counts the duplicates and the suspected duplicates.
- `blocked`, `warned` and `stray` (not one of the delivery's main days) are 0 or 1.
- `<dimension>_judged` and `<dimension>_flagged` count assessed and failed rows or, for freshness,
  stores. `cause_<kind>` counts the failures of one kind of rule.
- `overcharged`, `undercharged`, `counted_twice` and `duplicate_amount` are amounts.
"""

import numpy as np
import polars as pl

from kiosko_dq.contract.rule_kinds import DIMENSIONS
from kiosko_dq.rules.outcomes import RuleOutcomes, merge_failures, merge_failures_by_action
from kiosko_dq.rules.partitions import Partitions, select_busiest_day
from kiosko_dq.rules.sales import to_amount_series
from kiosko_dq.rules.scorecard import CAUSE_PREFIX
from kiosko_dq.table.series import make_false_mask
from kiosko_dq.validation.row_outcomes import RowOutcomes

_ROW_DIMENSIONS = [dimension for dimension in DIMENSIONS if dimension != "freshness"]


def count_by_partition(
    row_outcomes: RowOutcomes, partitions: Partitions, is_late: pl.Series
) -> pl.DataFrame:
    """Return the counts of each of `partitions`, as if no delivery were blocked.

    `is_late` has the freshness outcome of each partition.
    """
    row_count = row_outcomes.statistics.row_count
    outcomes = row_outcomes.rule_outcomes
    partition_sizes = partitions.frame["rows"].to_numpy()
    quarantined_counts = partitions.count_rows(row_outcomes.is_quarantined)
    warning_counts = partitions.count_rows(merge_failures_by_action(outcomes, row_count, "warn"))
    duplicate_rows = row_outcomes.resolution.duplicate_rows.to_numpy()
    has_late_store = is_late.fill_null(False).to_numpy()
    integer_columns = {
        "accepted": partition_sizes - quarantined_counts,
        "quarantined": quarantined_counts,
        "blocked": np.zeros(len(partition_sizes)),
        "warned": (warning_counts > 0) | has_late_store,
        "repeats": partitions.sum_rows(row_outcomes.surplus_rows.to_numpy()),
        "duplicates": partitions.sum_rows(duplicate_rows),
        "stray": partitions.is_minor_day.to_numpy() | _is_wholly_withdrawn(row_outcomes),
        "freshness_judged": is_late.is_not_null().to_numpy(),
        "freshness_flagged": has_late_store,
        f"{CAUSE_PREFIX}late": has_late_store,
        **_count_by_dimension(outcomes, partitions, row_count),
        **_count_by_rule_kind(outcomes, partitions, row_count),
    }
    columns: dict[str, np.ndarray] = {
        name: values.astype(np.int64) for name, values in integer_columns.items()
    }
    for name, impacts in row_outcomes.monetary_impacts.items():
        amounts = partitions.sum_rows(impacts["row"].to_numpy(), impacts["money"].to_numpy())
        columns[name] = amounts.astype(np.float64).round(6)
    duplicate_amounts = to_amount_series(row_outcomes.sales.get_amounts(duplicate_rows))
    amounts = partitions.sum_rows(duplicate_rows, duplicate_amounts.fill_null(0).to_numpy())
    columns["duplicate_amount"] = amounts.astype(np.float64).round(6)
    counts = partitions.frame.drop("newest").hstack(pl.DataFrame(columns))
    counts = counts.with_columns(sale_day="day")

    resent_rows = row_outcomes.resent_row_indexes
    if resent_rows.is_empty():
        return counts
    return _move_resent_partitions(counts, partitions.sum_rows(resent_rows.to_numpy()))


def _is_wholly_withdrawn(row_outcomes: RowOutcomes) -> bool:
    """Return whether the batch is a delivery of which later ones have withdrawn every row."""
    statistics = row_outcomes.statistics
    return not statistics.row_count and statistics.deliveries[0].is_superseded_in_part


def _count_by_dimension(
    outcomes: RuleOutcomes, partitions: Partitions, row_count: int
) -> dict[str, np.ndarray]:
    partition_sizes = partitions.frame["rows"].to_numpy()
    columns = {}
    for dimension in _ROW_DIMENSIONS:
        selected = [outcome for rule, outcome in outcomes.items() if rule.dimension == dimension]
        unassessed_counts = partitions.count_rows(_find_unassessed_rows(selected, row_count))
        columns[f"{dimension}_judged"] = partition_sizes - unassessed_counts
        columns[f"{dimension}_flagged"] = partitions.count_rows(merge_failures(selected, row_count))
    return columns


def _count_by_rule_kind(
    outcomes: RuleOutcomes, partitions: Partitions, row_count: int
) -> dict[str, np.ndarray]:
    failed_kinds = dict.fromkeys(rule.kind for rule, outcome in outcomes.items() if outcome.any())
    columns = {}
    for kind in failed_kinds:
        selected = [outcome for rule, outcome in outcomes.items() if rule.kind == kind]
        columns[CAUSE_PREFIX + kind] = partitions.count_rows(merge_failures(selected, row_count))
    return columns


def _find_unassessed_rows(outcomes: list[pl.Series], row_count: int) -> pl.Series:
    """Return a mask of the rows that are null in every one of `outcomes`."""
    is_unassessed = ~make_false_mask(row_count)
    for outcome in outcomes:
        if not outcome.has_nulls():
            return make_false_mask(row_count)
        is_unassessed = is_unassessed & outcome.is_null()
    return is_unassessed


def _move_resent_partitions(counts: pl.DataFrame, resent_counts: np.ndarray) -> pl.DataFrame:
    """Move the partitions that only repeat another file's rows to their delivery's busiest day.

    Sending yesterday's sales again is a failure of today's file, and must not change yesterday's
    counts. If the delivery holds nothing else, its partitions get a null day.
    """
    is_resent = (pl.col("accepted") == 0) & (pl.lit(resent_counts) > pl.col("rows") / 2)
    if f"{CAUSE_PREFIX}correction" in counts:
        # A day that a file may correct waits for the answer.
        is_resent &= pl.col(f"{CAUSE_PREFIX}correction") == 0
    weight = pl.col("weight")
    return (
        counts.with_columns(weight=pl.when(~is_resent).then("rows"))
        .with_columns(weight=weight.sum().over("part", "day").replace(0, None))
        .with_columns(
            day=pl.when(is_resent).then(select_busiest_day(weight, "part")).otherwise("day"),
            stray=pl.col("stray") | is_resent.cast(pl.Int64),
        )
        .drop("weight")
    )
