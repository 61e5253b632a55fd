"""Queries for the Prices page: the baseline in force, and a product's prices over time."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kiosko_dq.pricing.price_book import PriceBook
from kiosko_dq.reports.price_report import get_first_business_day
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services.price_history import load_learned_prices, read_run_prices
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.storage.daily_aggregates import RunIdsByDay, list_distinct_run_ids
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.validation.in_memory_result import InMemoryResult
from kiosko_dq.validation.result import ValidationResult

_PRODUCT_PRICES_SCHEMA = pl.Schema(
    {"day": pl.Date, "price": pl.Float64, "flagged": pl.Boolean, "rows": pl.Int64}
)


def load_price_book(
    results: Sequence[ValidationResult], rule_set: RuleSet, snapshot: Snapshot
) -> PriceBook:
    """Return the price book of the last of `results`.

    A saved run does not store its price book, so that is rebuilt from the days before the run.
    """
    last_result = results[-1]
    if isinstance(last_result, InMemoryResult):
        comparison = last_result.comparison
        if not comparison.is_day_series:
            return comparison.price_book
        day_prices = comparison.prices_before_day[last_result.counts["day"][0]]
        file_ids = last_result.delivery.history_file_ids
        day_rule_set = comparison.statistics.rule_set.exclude_history_files(*file_ids)
        return PriceBook.from_rule_set(day_rule_set, day_prices)
    first_day = get_first_business_day(last_result)
    learned_prices = load_learned_prices(snapshot, rule_set.contract, before=first_day)
    return PriceBook.from_rule_set(rule_set, learned_prices)


def load_product_prices(rule_set: RuleSet, queue: ReviewQueue | None, product: str) -> pl.DataFrame:
    """Return the `rows` of `product` by `day`, `price` and `flagged`.

    They cover the history files and, if `queue` is given, the saved days.
    """
    history_prices = rule_set.history.sales.filter(product=product).with_columns(flagged=False)
    frames = [
        _PRODUCT_PRICES_SCHEMA.to_frame(),
        history_prices.select(_PRODUCT_PRICES_SCHEMA.names()),
    ]
    if queue:
        is_product = pl.col("product") == product
        for prices in queue.daily_prices.filter_days(is_product & (pl.col("quiet_rows") > 0)):
            frames.append(
                prices.select(day="first_day", price="price", flagged=False, rows="quiet_rows")
            )
        for causes in queue.daily_causes.filter_days(is_product):
            frames.append(causes.select(day="first_day", price="price", flagged=True, rows="lines"))
        approved_prices = [
            approval.price
            for approval in rule_set.approvals
            if approval.product == product and approval.kind == "normal"
        ]
        if approved_prices:
            is_approved = is_product & pl.col("price").is_in(approved_prices)
            frames += _load_unlearned_prices(queue, is_approved)
    return _sum_rows_by_price(pl.concat(frames))


def overlay_current_prices(
    saved_prices: pl.DataFrame, current_prices: pl.DataFrame, tolerance: float
) -> pl.DataFrame:
    """Add the price counts in view, which may be unsaved, to those from `load_product_prices`.

    Where both have a day and price, `current_prices` is used, flagged at `tolerance`.
    """
    is_flagged = (pl.col("off_by") > tolerance).fill_null(False)
    current_totals = _sum_rows_by_price(current_prices.with_columns(flagged=is_flagged))
    other_totals = saved_prices.join(current_totals, on=["day", "price"], how="anti")
    return pl.concat([other_totals, current_totals])


def _load_unlearned_prices(queue: ReviewQueue, is_selected: pl.Expr) -> list[pl.DataFrame]:
    """Return the selected prices that passed without joining the baseline, as approved ones do."""

    def summarize_days(run_ids_by_day: RunIdsByDay) -> list[pl.DataFrame]:
        run_ids = list_distinct_run_ids(run_ids_by_day)
        price_counts = read_run_prices(queue.saved_source.snapshot, run_ids)
        unlearned_counts = price_counts.filter(pl.col("accepted") > 0, flagged=False, taught=0)
        return [unlearned_counts.filter(day=day) for day in run_ids_by_day]

    name = f"unlearned/{queue.saved_source.name}"
    aggregate = replace(queue.daily_prices, name=name, compute_days=summarize_days)
    return [
        prices.select("day", "price", "flagged", rows="accepted")
        for prices in aggregate.filter_days(is_selected)
    ]


def _sum_rows_by_price(prices: pl.DataFrame) -> pl.DataFrame:
    dated_prices = prices.drop_nulls(["day", "price"])
    return dated_prices.group_by("day", "price", "flagged").agg(pl.sum("rows"))
