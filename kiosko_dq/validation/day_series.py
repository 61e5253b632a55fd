"""Validates a day series: a batch of one-day deliveries in which each day follows the one before.

Each day learns its prices from the rows that the earlier days accept, which depend on their own
prices in turn. So all days are validated at once against a guess of what each one adds, and then
again against what they did add. Up to the first day whose guess was wrong, the results are those of
validating the days one after another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

import polars as pl

from kiosko_dq.pricing.learned_prices import sum_learned_prices
from kiosko_dq.pricing.store_prices import pool_store_prices
from kiosko_dq.validation.batch import BatchValidation, validate_batch
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.price_counts import summarize_accepted_prices
from kiosko_dq.validation.row_outcomes import RowOutcomes

# Two guesses nearly always suffice. One more is needed for each day on which a wrong price recurs,
# if the baseline did not know its product before the series.
_MAX_GUESS_COUNT = 4
_PRICE_KEY = ["day", "store", "product", "price"]


def validate_day_series(
    comparison: HistoryComparison, tolerance: float | None = None
) -> tuple[BatchValidation, int]:
    """Return the validation of a day series, and how many of its first deliveries it is valid for.

    The count covers at least the first day. The other deliveries must be validated again.
    """
    partitions = comparison.statistics.partitions.frame
    days = partitions["day"].unique().sort().to_list()
    added_prices = summarize_accepted_prices(RowOutcomes.from_comparison(comparison, tolerance))
    for _ in range(_MAX_GUESS_COUNT):
        guess = added_prices
        prices_before_day = _compute_running_totals(comparison, guess, days)
        comparison = replace(comparison, prices_before_day=prices_before_day)
        added_prices = summarize_accepted_prices(RowOutcomes.from_comparison(comparison, tolerance))
        last_valid_day = min(_find_differing_days(guess, added_prices), default=days[-1])
        if last_valid_day == days[-1]:
            break
    validation = validate_batch(comparison, tolerance)
    last_valid_day = min([last_valid_day, *_list_withheld_days(validation)])
    return validation, partitions.filter(pl.col("day") <= last_valid_day)["part"].n_unique()


def _compute_running_totals(
    comparison: HistoryComparison, added_prices: pl.DataFrame, days: Sequence[date]
) -> Mapping[date, pl.DataFrame]:
    """Return the learned prices before each of `days`, if the batch adds `added_prices`."""
    saved_prices = comparison.history.series_prices
    added_by_day = added_prices.partition_by("day", as_dict=True, include_key=False)
    total = comparison.history.prices
    totals = {}
    for day in sorted({*days, *saved_prices}):
        totals[day] = total
        day_prices = added_by_day.get((day,), total.clear())
        if day in saved_prices:
            day_prices = _merge_day_prices(saved_prices[day], day_prices)
        total = sum_learned_prices(pl.concat([total, pool_store_prices(day_prices)]))
    return {day: totals[day] for day in days}


def _merge_day_prices(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    """Concatenate two parts of one day's prices. A product that is in both was sold on one day."""
    has_price = pl.col("price").is_not_null()
    is_first = pl.struct("product", has_price).is_first_distinct()
    return pl.concat([first, second]).filter(has_price | is_first)


def _find_differing_days(first: pl.DataFrame, second: pl.DataFrame) -> pl.Series:
    """Return the days on which `first` and `second` differ in anything that a price book reads."""
    totals = [
        prices.group_by(_PRICE_KEY).agg(pl.sum("rows"), pl.max("most", "asked_on"))
        for prices in (first, second)
    ]
    return pl.concat(totals).unique(keep="none")["day"]


def _list_withheld_days(validation: BatchValidation) -> list[date]:
    """Return the days of the deliveries that lose rows to a rule about a whole file or day."""
    get_action = validation.contract.get_action
    delivery_indexes = [
        index
        for index, findings in enumerate(validation.delivery_findings)
        if findings.block_reasons
        or any(get_action(anomaly.kind) == "fail" for anomaly in findings.anomalies)
    ]
    return validation.counts.filter(pl.col("part").is_in(delivery_indexes))["day"].to_list()
