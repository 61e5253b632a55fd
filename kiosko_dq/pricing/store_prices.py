"""Detects the stores that have prices of their own, such as a kiosk at an airport."""

import polars as pl

from kiosko_dq.pricing.deviation import IN_MEMORY_ENGINE
from kiosko_dq.pricing.learned_prices import sum_learned_prices

_MIN_STORE_GAP = 0.1
"""A store has its own prices if its median price differs from the chain's by about this ratio."""
_MIN_STORE_ROWS = 10
"""Fewer rows than this say too little about a store's price level."""
_MIN_PRODUCT_ROWS = 3
"""A store that has sold a product on fewer rows is compared with the chain's price for it."""
_MAX_POOLED_GAP = _MIN_STORE_GAP / 4
"""A store is pooled only if it is clearly at the chain's level, because pooling loses its name."""
_MAX_UNPOOLED_STORES = 20
"""Up to this many stores, keeping every store's prices apart costs little."""


def assign_store_prices(
    sales: pl.DataFrame, learned_prices: pl.DataFrame, listed_products: pl.Series
) -> pl.DataFrame:
    """Return `sales` with `store` set to null, except where a sale makes a store's own price.

    Sales never give a store its own price for one of `listed_products`, as the price list decides.
    """
    no_store = pl.lit(None, pl.String)
    chain_sales = sales.with_columns(store=no_store)
    # A store that was pooled on its latest day charges the chain's prices, whatever it did before.
    latest_rows = learned_prices.sort("last_day").unique("store", keep="last")
    pooled_stores = latest_rows.filter(pl.col("product").is_null())["store"].implode()
    sales = sales.with_columns(pl.when(~pl.col("store").is_in(pooled_stores)).then("store"))
    if sales["store"].n_unique() < 2:
        return chain_sales

    rows = pl.col("rows")
    store_products = (
        _compute_price_gaps(sales)
        .filter(
            pl.col("gap").median().over("store").abs() > _MIN_STORE_GAP,
            rows.sum().over("store") >= _MIN_STORE_ROWS,
        )
        .filter(rows >= _MIN_PRODUCT_ROWS, ~pl.col("product").is_in(listed_products.implode()))
        .select("store", "product")
        .collect(engine=IN_MEMORY_ENGINE)
    )
    if store_products.is_empty():
        return chain_sales
    store_sales = sales.join(store_products, on=["store", "product"], how="semi")
    shared_sales = sales.join(store_products, on=["store", "product"], how="anti")
    # Where every store has its own price for a product, a new store is compared with all of them.
    fallback_sales = store_sales.join(shared_sales, on="product", how="anti")
    chain_sales = pl.concat([shared_sales, fallback_sales]).with_columns(store=no_store)
    return pl.concat([store_sales, chain_sales])


def pool_store_prices(daily_prices: pl.DataFrame) -> pl.DataFrame:
    """Merge one day's learned prices across the stores that charged the chain's prices.

    Otherwise a large chain's baseline would hold every price once for each store. A pooled store
    keeps one row with no product, whose `last_day` says when it was last pooled.
    """
    if daily_prices["store"].n_unique() <= _MAX_UNPOOLED_STORES:
        return daily_prices
    pooled_stores = (
        _compute_price_gaps(daily_prices.drop_nulls("price"))
        .group_by("store")
        .agg(pl.col("gap").median())
        .filter(pl.col("gap").abs() < _MAX_POOLED_GAP)
        .collect()["store"]
    )
    is_pooled = pl.col("store").is_in(pooled_stores.implode())
    marker_rows = daily_prices.filter(is_pooled).group_by("store").agg(pl.col("last_day").max())
    pooled_prices = daily_prices.with_columns(pl.when(~is_pooled).then("store"))
    return sum_learned_prices(pl.concat([pooled_prices, marker_rows], how="diagonal"))


def _compute_price_gaps(sales: pl.DataFrame) -> pl.LazyFrame:
    """Return each `store` and `product` with its `rows` and its `gap` from the chain's price.

    The gap is the difference of the mean logarithms. The chain's price is that of the pooled
    stores or, where there are none, the median of the stores.
    """
    rows = pl.col("rows")
    log_price = pl.col("log_price")
    pooled_log_price = pl.when(pl.col("store").is_null()).then(log_price).max().over("product")
    chain_log_price = pooled_log_price.fill_null(log_price.median().over("product"))
    return (
        sales.lazy()
        .group_by("store", "product")
        .agg(rows.sum(), log_price=(pl.col("price").log() * rows).sum())
        .with_columns(log_price / rows)
        .with_columns(gap=log_price - chain_log_price)
        .drop_nulls("store")
    )
