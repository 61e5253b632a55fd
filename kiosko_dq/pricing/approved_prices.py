"""Prices that a person has approved as normal, for some or all days and stores.

They are kept out of the baseline and applied after it. An approval can therefore let a price
pass, but it never moves a reference price, and so never makes another price fail.
"""

from collections.abc import Iterable

import polars as pl

from kiosko_dq.contract.model import Approval
from kiosko_dq.pricing.deviation import IN_MEMORY_ENGINE, MAX_NEAR_DEVIATION, get_deviation

APPROVED_PRICES_SCHEMA = pl.Schema(
    {
        "product": pl.String(),
        "approved_price": pl.Float64(),
        "since": pl.Date(),
        "until": pl.Date(),
        "stores": pl.List(pl.String),
    }
)
"""`since` and `until` are inclusive. A null day or an empty list of stores sets no limit."""


def to_approved_prices(approvals: Iterable[Approval]) -> pl.DataFrame:
    """Return the `approvals` of kind `normal`, in `APPROVED_PRICES_SCHEMA`."""
    rows = [
        (approval.product, approval.price, approval.since, approval.until, list(approval.stores))
        for approval in approvals
        if approval.kind == "normal"
    ]
    return pl.DataFrame(rows, APPROVED_PRICES_SCHEMA, orient="row")


def match_approved_prices(sales: pl.DataFrame, approved_prices: pl.DataFrame) -> pl.DataFrame:
    """Compare `sales`, which has `product`, `price`, `day` and `store`, with `approved_prices`.

    The result has a row for each sale whose product has an approval, with these columns:

    - `row`, the sale's index;
    - `approved_price`, the nearest price that is approved for the sale's day and store;
    - `approved_deviation`, the smallest deviation from such a price, if the sale is near one;
    - `has_limited_approval`, whether the sale is near a price that is approved only for some days
      or stores, whether or not those include the sale's own.
    """
    day = pl.col("day")
    has_store_limit = pl.col("stores").list.len() > 0
    is_limited = pl.col("since").is_not_null() | pl.col("until").is_not_null() | has_store_limit
    # A sale with no valid time could be from any day, so it gets the benefit of the doubt.
    is_in_scope = (
        (day >= pl.col("since")).fill_null(True)
        & (day <= pl.col("until")).fill_null(True)
        & (~has_store_limit | pl.col("stores").list.contains(pl.col("store")))
    )
    deviation = pl.col("deviation")
    is_near = deviation <= MAX_NEAR_DEVIATION
    return (
        sales.lazy()
        .select("product", pl.col("price").cast(pl.Float64), "day", "store")
        .with_row_index("row")
        .filter(pl.col("price").is_not_nan())
        .join(approved_prices.lazy(), on="product")
        .with_columns(
            deviation=get_deviation(pl.col("price"), pl.col("approved_price")),
            is_in_scope=is_in_scope,
            is_limited=is_limited,
        )
        .sort((pl.col("price") - pl.col("approved_price")).abs(), "approved_price")
        .group_by("row")
        .agg(
            pl.col("approved_price").filter("is_in_scope").first(),
            approved_deviation=deviation.filter(is_near, "is_in_scope").min(),
            has_limited_approval=(is_near & pl.col("is_limited")).any(),
        )
        .collect(engine=IN_MEMORY_ENGINE)
    )
