"""The prices that accepted rows add to the baseline, as counts that can be summed over days."""

import polars as pl

LEARNED_PRICES_SCHEMA = pl.Schema(
    {
        "store": pl.String,
        "product": pl.String,
        "price": pl.Float64,
        "rows": pl.Int64,
        "most": pl.Float64,
        "days": pl.Int64,
        "first_day": pl.Date,
        "last_day": pl.Date,
        "asked_on": pl.Date,
        "quiet_rows": pl.Int64,
        "quiet_quantity": pl.Float64,
    }
)
"""One row for each store, product and price. Source packs store these column names.

- `rows` counts the accepted rows, and `most` is the largest quantity on one of them.
- `asked_on` is the last day on which the price was accepted with a warning.
- `quiet_rows` and `quiet_quantity` count what was sold at the price without a warning.
- A row with a product and no price holds, in `days`, the number of days on which it was sold.
"""
DAILY_PRICES_SCHEMA = pl.Schema([("day", pl.Date()), *LEARNED_PRICES_SCHEMA.items()])
"""Learned prices by `day`. Days are kept apart, so that none is part of its own baseline."""


def sum_learned_prices(prices: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows of `prices` that have the same store, product and price."""
    return prices.group_by("store", "product", "price").agg(
        pl.col("rows").sum(),
        pl.col("most").max(),
        pl.col("days").sum(),
        pl.col("first_day").min(),
        pl.col("last_day", "asked_on").max(),
        pl.col("quiet_rows", "quiet_quantity").sum(),
    )
