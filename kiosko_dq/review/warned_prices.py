"""Tracks the later sales at a price that was accepted with a warning.

Such a price joins the baseline and is not flagged again, but its review item keeps counting.
"""

from datetime import date

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.review.cause_table import CAUSE_KEY, cast_causes, sum_causes
from kiosko_dq.rules.sales import Sales
from kiosko_dq.table.table import Table
from kiosko_dq.validation.result import select_source_columns


def sum_sales_since_warning(daily_prices: pl.DataFrame) -> pl.DataFrame:
    """Sum `daily_prices`, in `LEARNED_PRICES_SCHEMA`, for the prices that had a warning.

    `asked_on` becomes the day of the first warning. `quiet_rows` and `quiet_quantity` count only
    the unflagged sales after that day.
    """
    first_warning_day = pl.col("asked_on").min().over("product", "price")
    is_later_sale = (pl.col("first_day") > first_warning_day) & (pl.col("quiet_rows") > 0)
    return (
        daily_prices.filter(first_warning_day.is_not_null())
        .with_columns(first_warning_day=first_warning_day, is_later_sale=is_later_sale)
        .filter(pl.col("is_later_sale") | pl.col("asked_on").is_not_null())
        .group_by("store", "product", "price", "is_later_sale")
        .agg(
            pl.col("quiet_rows", "quiet_quantity").filter("is_later_sale").sum(),
            pl.col("first_day").min(),
            pl.col("last_day").max(),
            asked_on=pl.col("first_warning_day").min(),
        )
        .drop("is_later_sale")
    )


def add_unflagged_sales(causes: pl.DataFrame, warned_sales: pl.DataFrame) -> pl.DataFrame:
    """Add the rows and amounts from `sum_sales_since_warning` to their prices' `causes`."""
    price_causes = causes.filter(kind="price").select(*CAUSE_KEY, "reference")
    price_gap = pl.col("price") - pl.col("reference")
    later_causes = (
        warned_sales.filter(pl.col("quiet_rows") > 0)
        .join(price_causes, on=["product", "price"])
        .with_columns(
            stores=pl.concat_list("store"),
            lines="quiet_rows",
            money=(price_gap * pl.col("quiet_quantity")).abs(),
        )
    )
    return sum_causes(pl.concat([cast_causes(causes), cast_causes(later_causes)]))


def filter_rows_by_price(
    rows: pl.DataFrame, prices: pl.DataFrame, day: date, contract: Contract
) -> pl.DataFrame:
    """Keep the undiscounted `rows` of `day` that match a store, product and price of `prices`."""
    products = rows[contract.roles.product or ""].cast(pl.String)
    product_rows = rows.filter(products.is_in(prices["product"].implode()))
    typed_table = TypedTable(Table.from_frame(select_source_columns(product_rows)), contract)
    frames = []
    for block in typed_table.iter_blocks():
        sales = Sales.from_block(block, include_day=False)
        stores = block.get_labels(contract.roles.store).to_series()
        matching_sales = (
            sales.unit_prices[sales.row_codes]
            .with_columns(store=stores, day=block.days)
            .with_row_index("row")
            .filter(pl.col("discount").is_null(), pl.col("day").fill_null(day) == day)
            .join(prices, on=["store", "product", "price"], how="semi", nulls_equal=True)
        )
        frames.append(product_rows[matching_sales["row"].sort() + block.block.first_row])
    return pl.concat(frames)
