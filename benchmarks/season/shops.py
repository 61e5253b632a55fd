"""Generates the daily files of synthetic shops, in which no day has a fault."""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Shop:
    store_count: int
    lines_per_day: int
    """The mean for one store."""
    product_count: int


SHOPS = {
    "bakery": Shop(store_count=1, lines_per_day=130, product_count=25),
    "chain": Shop(store_count=30, lines_per_day=150, product_count=200),
}
FIRST_DAY = date(2026, 1, 5)
DAY_COUNT = 120
_WEEKDAY_DEMAND = (0.85, 0.9, 0.9, 1.0, 1.15, 1.45, 0.65)
_SUNDAY = 6
_OPENING_HOUR = 7
_LINES_PER_ORDER = 1.6
_PRICE_RISE_PROBABILITY = 0.1
_BULK_PROBABILITY = 0.004
_RETURN_PROBABILITY = 0.005


def write_daily_files(
    shop_name: str, output_directory: Path, day_count: int = DAY_COUNT, seed: int = 0
) -> None:
    """Write one CSV file for each day, named by its date."""
    shop = SHOPS[shop_name]
    generator = np.random.default_rng(seed)
    prices = np.round(np.exp(generator.normal(1.1, 0.6, shop.product_count)) * 20) / 20
    store_sizes = np.ones(1)
    if shop.store_count > 1:
        store_sizes = np.exp(generator.normal(0, 0.6, shop.store_count))
    output_directory.mkdir(parents=True, exist_ok=True)
    next_receipt = 100_000
    for day_index in range(day_count):
        day = FIRST_DAY + timedelta(days=day_index)
        if generator.random() < _PRICE_RISE_PROBABILITY:
            prices[generator.integers(shop.product_count)] *= 1.08
        day_demand = _WEEKDAY_DEMAND[day.weekday()] * np.exp(generator.normal(0, 0.12))
        store_frames = []
        for store_index, store_size in enumerate(store_sizes):
            demand = store_size * day_demand * np.exp(generator.normal(0, 0.08))
            order_count = generator.poisson(shop.lines_per_day * demand / _LINES_PER_ORDER)
            sales = _generate_sales(generator, day, order_count, prices)
            store_frames.append(
                sales.select(
                    pl.col("receipt") + next_receipt,
                    pl.lit(f"Shop {store_index + 1}").alias("store"),
                    pl.exclude("receipt"),
                )
            )
            next_receipt += order_count
        path = output_directory / f"{day}.csv"
        pl.concat(store_frames).write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")


def _generate_sales(
    generator: np.random.Generator, day: date, order_count: int, prices: np.ndarray
) -> pl.DataFrame:
    """Return one store's `receipt` (from 0), `product`, `quantity`, `price` and `sold_at`."""
    open_hours = 7 if day.weekday() == _SUNDAY else 11
    order_hours = _OPENING_HOUR + open_hours * generator.beta(1.2, 1.6, order_count)
    order_offsets = np.sort(3600 * order_hours).astype(int).astype("timedelta64[s]")
    line_counts = generator.geometric(1 / _LINES_PER_ORDER, order_count)
    orders = np.repeat(np.arange(order_count), line_counts)
    popularity = 1 / np.arange(2, len(prices) + 2)
    products = generator.choice(len(prices), len(orders), p=popularity / popularity.sum())
    quantities = generator.geometric(0.55, len(orders))
    quantities[generator.random(len(orders)) < _BULK_PROBABILITY] *= 8
    quantities[generator.random(len(orders)) < _RETURN_PROBABILITY] *= -1
    return pl.DataFrame(
        {
            "receipt": orders,
            "product": [f"B{product:03}" for product in products],
            "quantity": quantities,
            "price": prices[products].round(2),
            "sold_at": np.datetime64(day, "ms") + order_offsets[orders],
        }
    )
