"""Loading and writing for the peers that take a Polars frame."""

from functools import cache

import job
import polars as pl

# Declared types are the quickest read. A cell that does not parse is null, and fails as missing.
SCHEMA = {
    "order_id": pl.String,
    "store_id": pl.Categorical,
    "product_id": pl.Categorical,
    "quantity": pl.Int32,
    "unit_price": pl.Float64,
    "order_ts": pl.String,
}


def is_price_within_tolerance():
    deviation = (pl.col("unit_price") - pl.col("reference_price")).abs()
    return deviation.is_null() | (deviation <= job.TOLERANCE * pl.col("reference_price"))


def read_product_ids():
    return pl.read_csv(job.PRODUCTS_PATH, infer_schema=False)["product_id"]


@cache
def compute_reference_prices():
    history = pl.scan_csv(job.HISTORY_PATH, schema=SCHEMA)
    return (
        history.group_by("product_id").agg(reference_price=pl.mean("unit_price")).collect().lazy()
    )


def load_orders(path=job.ORDERS_PATH):
    day = pl.scan_csv(path, schema=SCHEMA, ignore_errors=True)
    day = day.with_columns(pl.col("order_ts").str.to_datetime(job.TIME_FORMAT, strict=False))
    day = day.join(compute_reference_prices(), on="product_id", how="left", maintain_order="left")
    return day.collect(engine="streaming")


def write_failures(orders, failures, output_path=job.OUTPUT_PATH):
    """`failures` has a `row` position and a `reason` for each broken rule."""
    by_row = failures.group_by("row").agg(pl.col("reason").str.join("; ")).sort("row")
    orders[by_row["row"]].hstack(by_row).write_csv(output_path)
    return len(by_row)
