"""The baseline: each product's reference price and normal prices, for each period of time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from kiosko_dq.contract.model import Approval
from kiosko_dq.pricing.approved_prices import APPROVED_PRICES_SCHEMA
from kiosko_dq.pricing.deviation import IN_MEMORY_ENGINE, get_deviation
from kiosko_dq.table.series import to_text

MAX_MEDIAN_RATIO = 10
"""A price this many times the product's median, or as many times smaller, is never normal."""
STATED_PRICES_SCHEMA = pl.Schema(
    {
        "product": pl.String,
        "price": pl.Float64,
        "kind": pl.String,
        "since": pl.Date,
        "basis": pl.String,
    }
)
"""Prices that come from a price list or an approval, as `basis` says, and not from sales.

One of `kind` "new" starts a period on `since`. A "normal" one joins the period of that day.
"""
PERIOD_KEY = ["product", "since"]


def is_in_period() -> pl.Expr:
    """Test whether `day` is on or after `since` and before `until`. A null sets no limit."""
    day = pl.col("day")
    return (day >= pl.col("since")).fill_null(True) & (day < pl.col("until")).fill_null(True)


def to_stated_prices(approvals: Iterable[Approval]) -> pl.DataFrame:
    """Return the `approvals` of kind `new`, in `STATED_PRICES_SCHEMA`.

    Of a product's several new prices from one day, the lowest is the reference and the others are
    normal, so that the order of the approvals does not matter.
    """
    rows = [
        (approval.product, approval.price, "new", approval.since, "approval")
        for approval in approvals
        if approval.kind == "new"
    ]
    is_lowest = pl.col("price") == pl.col("price").min().over(PERIOD_KEY)
    return pl.DataFrame(rows, STATED_PRICES_SCHEMA, orient="row").with_columns(
        kind=pl.when(is_lowest).then("kind").otherwise(pl.lit("normal"))
    )


@dataclass(frozen=True)
class Baseline:
    """What each product should cost. A price change ends one period and starts the next."""

    periods: pl.DataFrame
    """One row for each period of each product: `product`, `since`, `until` (exclusive),
    `reference_price`, `standard_deviation`, `distinct_prices`, `rows` and `basis`."""
    prices: pl.DataFrame
    """One row for each price that was charged or stated in a period: `product`, `since`, `price`,
    `rows`, the product's `median`, whether the price is `normal`, and whether a price list or an
    approval has `stated` it."""
    approved_prices: pl.DataFrame = field(default_factory=APPROVED_PRICES_SCHEMA.to_frame)
    """The prices that are approved as normal. They have no effect on the other two frames."""

    @classmethod
    def from_sales(cls, sales: pl.DataFrame, stated_prices: pl.DataFrame | None = None) -> Baseline:
        """Build a baseline from `sales`, which has `product`, `price`, `day` and `rows`.

        An optional column `learned` marks the sales of saved days, as opposed to history files.
        """
        if stated_prices is None:
            stated_prices = STATED_PRICES_SCHEMA.to_frame()
        changes = (
            stated_prices.filter(kind="new")
            .unique(PERIOD_KEY, keep="last")
            .select(*PERIOD_KEY, "basis", reference_price="price")
        )
        charged_prices = _count_charged_prices(_drop_sales_after_change(sales, changes))
        periods = _build_periods(charged_prices, changes)
        return cls(periods, _list_period_prices(charged_prices, stated_prices, periods, changes))

    @classmethod
    def from_reference_prices(cls, reference_prices: Mapping[Any, float | None]) -> Baseline:
        """Build a baseline from one price for each product. Only finite prices above 0 count."""
        prices = pl.DataFrame(
            {
                "product": to_text(pl.Series(list(reference_prices), strict=False)),
                "price": list(reference_prices.values()),
            },
            {"product": pl.String, "price": pl.Float64},
            strict=False,
        )
        valid_prices = prices.filter(pl.col("price") > 0, pl.col("price").is_finite())
        return cls.from_sales(
            valid_prices.with_columns(day=pl.lit(None, pl.Date), rows=pl.lit(1, pl.Int64))
        )

    @property
    def suspicious_prices(self) -> pl.DataFrame:
        """The prices in the history files that are too far from their median to be normal."""
        return self.prices.filter(~pl.col("normal")).select("product", "price", "median", "rows")

    @property
    def has_changes(self) -> bool:
        """Whether a sale's reference price depends on its day."""
        return self.periods["since"].count() > 0

    @property
    def depends_on_day(self) -> bool:
        """Whether a sale's reference price, or an approval of its price, depends on its day."""
        approval_days = pl.concat([self.approved_prices["since"], self.approved_prices["until"]])
        return self.has_changes or approval_days.count() > 0

    def compare_prices(self, sales: pl.DataFrame) -> pl.DataFrame:
        """Compare `sales`, which has `product`, `price` and `day`, with their reference prices.

        The result has a row for each sale that has a reference: its index as `row`, `product`,
        `since`, `price`, `reference_price`, `basis`, whether the price is `stated`, and
        `deviation`, which is 0 for a normal price.
        """
        deviation = get_deviation(pl.col("price"), pl.col("reference_price"))
        normal_prices = self.prices.lazy().filter("normal").drop("rows", "median")
        comparisons = (
            sales.lazy()
            .select("product", pl.col("price").cast(pl.Float64), "day")
            .with_row_index("row")
            .drop_nulls("price")
            .join(self.periods.lazy(), on="product")
            .filter(is_in_period())
            .join(normal_prices, on=[*PERIOD_KEY, "price"], how="left", nulls_equal=True)
            .with_columns(deviation=pl.when("normal").then(0).otherwise(deviation))
            .select("row", *PERIOD_KEY, "price", "reference_price", "basis", "stated", "deviation")
            .collect(engine=IN_MEMORY_ENGINE)
        )
        if not self.has_changes:
            return comparisons
        # A sale with no day is in all of its product's periods, and the closest one counts.
        return comparisons.sort("deviation", "reference_price").unique("row", keep="first")


def _drop_sales_after_change(sales: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    """Keep the sales from before their product's first stated price, which supersedes them."""
    if changes.is_empty():
        return sales
    since = pl.col("since")
    first_changes = changes.group_by("product").agg(
        first_change_day=since.min(), is_always_stated=since.is_null().any()
    )
    return sales.join(first_changes, on="product", how="left").filter(
        (pl.col("day") < pl.col("first_change_day")).fill_null(True),
        ~pl.col("is_always_stated").fill_null(False),
    )


def _count_charged_prices(sales: pl.DataFrame) -> pl.DataFrame:
    """Return each `product` and `price` with its `rows`, `history_rows`, `median` and `normal`.

    A price that is not normal keeps only the rows that it has in the history files.
    """
    price = pl.col("price")
    rows = pl.col("rows")
    history_rows = rows.filter(~pl.col("learned")) if "learned" in sales.columns else rows
    cumulative_rows = pl.col("cumulative_rows")
    total_rows = pl.col("total_rows")
    # The weighted median is the mean of the prices at the one or two middle ranks.
    middle_prices = [
        pl.when(cumulative_rows >= rank).then(price).min().over("product")
        for rank in ((total_rows + 1) // 2, total_rows // 2 + 1)
    ]
    median_ratio = (price / pl.col("median")).round(9)
    is_normal = median_ratio.is_between(1 / MAX_MEDIAN_RATIO, MAX_MEDIAN_RATIO, closed="none")
    return (
        sales.lazy()
        .group_by("product", "price")
        .agg(rows.sum(), history_rows=history_rows.sum())
        .sort("product", "price")
        .with_columns(cumulative_rows=rows.cum_sum(), total_rows=rows.sum().over("product"))
        .with_columns(cumulative_rows - (cumulative_rows - rows).min().over("product"))
        .with_columns(median=pl.mean_horizontal(*middle_prices))
        .with_columns(normal=is_normal)
        .with_columns(rows=pl.when("normal").then(rows).otherwise("history_rows"))
        .filter(rows > 0)
        .collect(engine=IN_MEMORY_ENGINE)
    )


def _summarize_charged_prices(charged_prices: pl.DataFrame) -> pl.DataFrame:
    """Return each product's first period, whose reference price is the mean of its sales."""
    price = pl.col("price")
    rows = pl.col("rows")
    mean = pl.col("mean")
    variance = ((price - mean) ** 2 * rows).sum() / (rows.sum() - 1).clip(1)
    has_learned_rows = rows.sum() > pl.col("history_rows").sum()
    return (
        charged_prices.with_columns(
            mean=(price * rows).sum().over("product") / rows.sum().over("product")
        )
        .group_by("product")
        .agg(
            reference_price=mean.first().round_sig_figs(12),
            standard_deviation=variance.sqrt().round(9),
            distinct_prices=pl.len(),
            rows=rows.sum(),
            basis=pl.when(has_learned_rows).then(pl.lit("learned")).otherwise(pl.lit("history")),
        )
    )


def _build_periods(charged_prices: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    """Return the frame of `Baseline.periods`. Each period ends where the next one starts."""
    has_next_period = pl.col("product").shift(-1) == pl.col("product")
    return (
        pl.concat([_summarize_charged_prices(charged_prices), changes], how="diagonal_relaxed")
        .sort(PERIOD_KEY)
        .with_columns(
            pl.col("distinct_prices", "rows").fill_null(0),
            until=pl.when(has_next_period).then(pl.col("since").shift(-1)),
        )
    )


def _list_period_prices(
    charged_prices: pl.DataFrame,
    stated_prices: pl.DataFrame,
    periods: pl.DataFrame,
    changes: pl.DataFrame,
) -> pl.DataFrame:
    """Return the frame of `Baseline.prices`. Every stated price is normal in its period."""
    additional_prices = (
        stated_prices.filter(kind="normal")
        .select("product", "price", day="since", stated=pl.col("basis") != "learned")
        .join(periods, on="product")
        .filter(is_in_period())
        .select(*PERIOD_KEY, "price", "stated")
    )
    changed_prices = changes.select(*PERIOD_KEY, price="reference_price", stated=True)
    frames = [
        charged_prices.select("product", "price", "rows", "median", "normal"),
        pl.concat([additional_prices, changed_prices]).with_columns(rows=0, normal=True),
    ]
    return (
        pl.concat(frames, how="diagonal_relaxed")
        .group_by(*PERIOD_KEY, "price")
        .agg(pl.col("rows").sum(), pl.col("median").max(), pl.col("normal", "stated").any())
        .sort(*PERIOD_KEY, "price")
    )
