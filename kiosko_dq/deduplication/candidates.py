"""Chooses, from counts alone, the stored partitions that a batch must be compared with."""

from datetime import timedelta

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.table.time_zones import to_wall_time

MAX_SHIFT_SECONDS = 14 * 3_600
"""No time zone is further from UTC, and yesterday's file ends about 24 hours before today's."""

# A day that comes again under another clock or name has about as many rows as before.
_SIZE_TOLERANCE = 0.1
# Stores of one size abound, so only the nearest few are read.
_MAX_LOOKALIKES = 3
_LINK = ["part", "store", "day", "run", "stored_store", "stored_day"]


def link_partitions(statistics: BatchStatistics, stored_counts: pl.DataFrame) -> pl.DataFrame:
    """Return each partition of the batch with every stored partition that it may copy.

    `stored_counts` are the partition counts of other deliveries, each with its run's `id`. The
    result has `part`, `store`, `day`, `run`, `stored_store` and `stored_day`.
    """
    contract = statistics.contract
    current = statistics.partitions.frame.with_columns(store_key=to_store_key(pl.col("store")))
    # Copies of another day's sales are booked to the day that resent them, and are not its rows.
    stored_row_count = pl.col("rows") - pl.col("duplicates").fill_null(0)
    stored = stored_counts.filter(stored_row_count > 0, blocked=0).select(
        run="id",
        stored_store="store",
        stored_day="day",
        stored_rows=stored_row_count,
        stored_last="last",
        store_key=to_store_key(pl.col("store")),
    )
    if contract.roles.time is None and not contract.compares_keys:
        # The day is then only the file's, and its rows may be in a file of any day.
        return current.join(stored, "store_key", nulls_equal=True).select(_LINK)

    days = current["day"].drop_nulls()
    near_days = pl.concat([days - timedelta(1), days, days + timedelta(1)]).implode()
    stored_day = pl.col("stored_day")
    near = stored.filter(stored_day.is_in(near_days) | stored_day.is_null())
    same_day = near.with_columns(day="stored_day")
    links = [
        current.join(same_day, ["store_key", "day"], nulls_equal=True),
        # A row with no store may be any store's.
        current.join(same_day.filter(pl.col("stored_store").is_null()), "day"),
        current.filter(pl.col("store").is_null()).join(same_day, "day"),
    ]
    if near.height and contract.roles.time:
        known_stores = _list_known_stores(statistics, stored_counts)
        lookalikes = _find_lookalikes(current, near, known_stores, contract)
        links.append(
            lookalikes.join(current, ["part", "store"], nulls_equal=True)
            .join(near, ["run", "stored_store"], nulls_equal=True)
            .filter((pl.col("day") - stored_day).abs() <= timedelta(1))
        )
    return pl.concat(frame.select(_LINK) for frame in links).unique(maintain_order=True)


def to_store_key(store: pl.Expr) -> pl.Expr:
    """Return a key that is equal for spellings of one store, such as `S01`, `s1` and `Store 1`."""
    text = store.str.to_lowercase()
    number = text.str.extract_all(r"[1-9][0-9]*").list.join("-")
    return pl.when(number != "").then(number).otherwise(text.str.replace_all(r"[\W_]", ""))


def _list_known_stores(
    statistics: BatchStatistics, stored_counts: pl.DataFrame
) -> pl.Series | None:
    """Return the stores that sold on the last day before the batch, or None if there is none.

    In a day series, a store must also have sold on each further day before the series' last.
    """
    first_days = statistics.first_days
    day = pl.col("day")
    stored = stored_counts.filter(pl.col("accepted") > 0, stray=0).select("store", "day")
    earlier = stored.filter(day < pl.lit(first_days.min(), pl.Date)).filter(day == day.max())
    during = pl.concat([stored, statistics.partitions.frame.select("store", "day")]).filter(
        day.is_between(pl.lit(first_days.min(), pl.Date), pl.lit(first_days.max(), pl.Date), "left")
    )
    sold = pl.concat([earlier, during]).unique()
    if sold.is_empty():
        return None
    return sold.filter(pl.len().over("store") == day.n_unique())["store"].unique()


def _find_lookalikes(
    current: pl.DataFrame, stored: pl.DataFrame, known_stores: pl.Series | None, contract: Contract
) -> pl.DataFrame:
    """Return each `part`'s `store` with the `run` and `stored_store` that it may be again.

    Those are of about its size and end within a clock shift of it. They are either the same store,
    or one that it may be a new name of.
    """
    current = current.with_columns(clock=to_wall_time(current["newest"], contract.time_zone))
    current_totals = current.group_by("part", "store", "store_key").agg(
        pl.col("rows").sum(),
        end=pl.col("clock").dt.epoch("s").max() - 3_600 * contract.day_starts_at,
    )
    stored_end = pl.col("stored_day").dt.epoch("s") + 60 * pl.col("stored_last")
    stored_totals = stored.group_by("run", "stored_store", stored_key="store_key").agg(
        pl.col("stored_rows").sum(), stored_end=stored_end.max()
    )
    candidates = [
        current_totals.join(
            stored_totals, left_on="store_key", right_on="stored_key", nulls_equal=True
        )
    ]
    # With a key and no history, new ids at a second store are far likelier than a renamed store.
    if known_stores is not None or not contract.compares_keys:
        known_names = [] if known_stores is None else known_stores.to_list()
        is_known = [pl.col(name).is_in(known_names) for name in ("store", "stored_store")]
        is_numbered = [
            pl.col(name).str.contains("^[0-9-]+$") for name in ("store_key", "stored_key")
        ]
        renamed = pl.concat(
            [
                current_totals.filter(~is_known[0]).join(stored_totals, how="cross"),
                current_totals.filter(is_known[0]).join(
                    stored_totals.filter(~is_known[1]), how="cross"
                ),
            ]
        )
        candidates.append(renamed.filter(~pl.all_horizontal(is_numbered)))

    size_difference = (pl.col("rows") - pl.col("stored_rows")).abs()
    return (
        pl.concat(candidates, how="diagonal")
        .filter(
            size_difference <= (_SIZE_TOLERANCE * pl.col("rows")).clip(lower_bound=1),
            (pl.col("end") - pl.col("stored_end")).abs() < MAX_SHIFT_SECONDS + 60,
        )
        .sort(size_difference, "run", "stored_store")
        .filter(pl.int_range(pl.len()).over("part", "store") < _MAX_LOOKALIKES)
        .select("part", "store", "run", "stored_store")
    )
