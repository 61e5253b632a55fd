"""Queries on partition counts: a frame with one row for each file, store and business day.

Besides `store` and `day`, the frame has additive counts such as `rows` and `accepted`, and the
metrics that `validation.partition_metrics` computes.
"""

from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from kiosko_dq.anomalies.metric_names import FREQUENT_VALUES

HOUR_COLUMNS = [f"hour_{hour:02}" for hour in range(24)]
"""The row count of each hour. Like `first`, `last` and `minutes`, hours are measured from the
start of the business day."""

# A shop that closes after midnight leaves a few rows on the next date. They are not a new day if
# they end before this minute and are fewer than this ratio of the previous day's rows.
OVERNIGHT_END_MINUTE = 4 * 60
_MAX_OVERNIGHT_ROW_RATIO = 0.1
# A day holds misdated rows, such as a sale of 2072, if it is further than this from every other
# day and has at most this ratio of the busiest day's rows.
_MAX_DAY_GAP = timedelta(days=366)
_MAX_MISDATED_ROW_RATIO = 0.5


@dataclass(frozen=True)
class RowStates:
    """The number and the amount of the rows in each state. The three counts add up to all rows."""

    accepted_count: int
    duplicate_count: int
    unresolved_count: int
    """Quarantined rows that are not duplicates, and so wait for a person."""
    accepted_amount: float
    duplicate_amount: float
    unresolved_amount: float
    discount_amount: float
    """The discounts that are already subtracted from `accepted_amount`."""

    @classmethod
    def from_counts(cls, counts: pl.DataFrame) -> RowStates:
        totals = add_row_states(counts).select(
            accepted_count=pl.col("accepted").sum(),
            duplicate_count=pl.col("duplicates").sum(),
            unresolved_count=pl.col("unresolved").sum(),
            accepted_amount=pl.col("revenue").sum(),
            duplicate_amount=pl.col("duplicate_amount").sum(),
            unresolved_amount=pl.col("withheld").sum(),
            discount_amount=pl.col("discounts").sum(),
        )
        return cls(**totals.row(0, named=True))


def add_row_states(counts: pl.DataFrame) -> pl.DataFrame:
    """Return `counts` with the following columns, which then have no nulls.

    They are the row count `unresolved`; the amounts `revenue`, `discounts`,
    `duplicate_amount` and `withheld`; and `is_pending`, for a file that waits for a decision.
    """

    def get_column(name: str, default: pl.Expr | float = 0) -> pl.Expr:
        return pl.coalesce(pl.selectors.by_name(name, require_all=False), default)

    return counts.with_columns(
        unresolved=pl.col("quarantined") - pl.col("duplicates"),
        is_pending=get_column("cause_correction") > 0,
        revenue=get_column("revenue", 0.0),
        discounts=get_column("discounts", 0.0),
        duplicate_amount=get_column("duplicate_amount", pl.col("counted_twice")),
        withheld=get_column("withheld", 0.0),
    )


def select_day_partitions(
    counts: pl.DataFrame, day: date | None, *, latest_day: date | None
) -> pl.DataFrame:
    """Return the partitions of `day`.

    A file that cannot be read has no day. It belongs to `latest_day`, which it probably was meant
    to complete. A file with no day that holds only duplicates belongs to none.
    """
    is_selected = pl.col("day").eq_missing(pl.lit(day, pl.Date))
    if day != latest_day:
        return counts.filter(is_selected)
    states = add_row_states(counts)
    needs_attention = (states["duplicates"] == 0) | states["is_pending"]
    return counts.filter(is_selected | (pl.col("day").is_null() & needs_attention))


def list_sending_stores(counts: pl.DataFrame) -> list[str]:
    """Return the stores that sent a file for the days of `counts`, and not only stray rows."""
    sent = counts.filter(pl.col("stray").fill_null(0) == 0)
    return sent["store"].drop_nulls().unique().sort().to_list()


def select_comparable_partitions(counts: pl.DataFrame) -> pl.DataFrame:
    """Return the partitions that represent a store's day: those neither blocked nor stray."""
    return counts.filter(pl.col("blocked") == 0, pl.col("stray").fill_null(0) == 0)


def list_business_days(counts: pl.DataFrame) -> list[date]:
    """Return the days in `counts`, ascending.

    A day with only stray, overnight or misdated rows is left out.
    """
    last_minute = pl.col("last").max() if "last" in counts else pl.lit(None)
    days = (
        counts.drop_nulls("day")
        .group_by("day")
        .agg(
            pl.col("rows").sum(),
            is_stray=(pl.col("stray") == 1).all(ignore_nulls=False).fill_null(False),
            last_minute=last_minute,
        )
        .sort("day")
    )
    is_overnight = pl.all_horizontal(
        pl.col("day").diff() == timedelta(days=1),
        pl.col("rows") < _MAX_OVERNIGHT_ROW_RATIO * pl.col("rows").shift(),
        pl.col("last_minute") < OVERNIGHT_END_MINUTE,
    ).fill_null(False)
    nearest_day_gap = pl.min_horizontal(pl.col("day").diff(), -pl.col("day").diff(-1))
    is_small = pl.col("rows") <= _MAX_MISDATED_ROW_RATIO * pl.col("rows").max()
    is_misdated = (nearest_day_gap > _MAX_DAY_GAP) & is_small
    is_excluded = pl.col("is_stray") | is_overnight | is_misdated.fill_null(False)
    return days.filter(~is_excluded)["day"].to_list()


def aggregate_metrics(counts: pl.DataFrame, *group_columns: str) -> pl.DataFrame:
    """Return `group_columns` and the metrics of `counts`, with one row for each group.

    Extremes are aggregated as extremes, frequent values as lines, and other numbers as sums. A
    number that is null in all rows of a group stays null.
    """
    frequent_values = pl.selectors.by_name(FREQUENT_VALUES, require_all=False)
    if counts.select(group_columns).is_unique().all():
        numbers = pl.selectors.numeric().exclude(group_columns)
        return counts.select(*group_columns, numbers, frequent_values)
    maximums = pl.selectors.by_name("last", "biggest", "excess", require_all=False)
    minimums = pl.selectors.by_name("first", require_all=False)
    sums = (pl.selectors.numeric() - maximums - minimums).exclude(group_columns)
    return counts.group_by(group_columns).agg(
        maximums.max(),
        minimums.min(),
        pl.when(sums.count() > 0).then(sums.sum()),
        frequent_values.str.join("\n"),
    )
