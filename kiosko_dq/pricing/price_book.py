"""Combines the history, the learned prices, the price list and the decisions into one baseline.

The price list outranks the sales, and an approved new price outranks both. Where a store has its
own price for a product, the baseline holds that under a key made of the store and the product.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import polars as pl

from kiosko_dq.pricing.approved_prices import to_approved_prices
from kiosko_dq.pricing.baseline import (
    STATED_PRICES_SCHEMA,
    Baseline,
    is_in_period,
    to_stated_prices,
)
from kiosko_dq.pricing.baseline_days import AS_OF, BaselineDays
from kiosko_dq.pricing.store_prices import assign_store_prices
from kiosko_dq.ruleset.decisions import DecisionLog
from kiosko_dq.ruleset.rule_set import RuleSet

STORE_SEPARATOR = "\x1f"
"""Separates the store from the product in a baseline key."""

# A product such as postage has no fixed price. It has many prices, and either few rows at each of
# them, or so many prices that their share of the rows does not matter.
_MIN_OPEN_PRICE_COUNT = 8
_MIN_OPEN_PRICE_SHARE = 0.25
_CERTAIN_OPEN_PRICE_COUNT = 200

# A new product's price is plausible up to a factor beyond the range of the known prices. A few
# products say little about what else a shop sells, so the factor starts large and then shrinks.
_MIN_PRODUCTS_FOR_RANGE = 3
_SINGLE_PRODUCT_RANGE_FACTOR = 40
_MIN_RANGE_FACTOR = 5


@dataclass(frozen=True)
class PriceBook:
    """All that the prices of one business day, or of each of `days`, are assessed against."""

    days: BaselineDays
    """Gives the prefix that the products of `baseline` and `open_priced` have."""
    baseline: Baseline
    open_priced: pl.Series
    """The products that have no fixed price, and so are not assessed."""
    wrong_prices: pl.DataFrame
    """Each `product` and `price` that is marked wrong, with its first day as `wrong_since`."""
    stores: pl.Series
    """The stores that have prices or approvals of their own."""
    products: pl.DataFrame
    """For each `AS_OF` and learned `product`: `days`, `rows`, and the largest quantity, `most`."""
    reference_products: pl.Series | None
    """The products of the reference table, if a row with any other product is not accepted."""

    @classmethod
    def from_rule_set(cls, rule_set: RuleSet, learned_prices: pl.DataFrame) -> PriceBook:
        """Build the price book from `rule_set` and the `learned_prices` of the earlier days."""
        days = BaselineDays()
        history_sales = days.repeat_rows(rule_set.history.sales)
        return cls._from_sales(rule_set, history_sales, days.repeat_rows(learned_prices), days=days)

    @classmethod
    def from_daily_history(
        cls,
        rule_set: RuleSet,
        prices_before_day: Mapping[date, pl.DataFrame],
        excluded_files: Mapping[str, date],
    ) -> PriceBook:
        """Build one price book for several days, given the learned prices before each of them.

        `excluded_files` has, by fingerprint, the day whose baseline must leave out a history file.
        """
        days = BaselineDays(tuple(prices_before_day))
        exclusion_day = pl.col("fingerprint").replace_strict(
            excluded_files, default=None, return_dtype=pl.Date
        )
        history_sales = days.repeat_rows(
            rule_set.history.sales.with_columns(exclusion_day=exclusion_day)
        ).filter(pl.col(AS_OF).ne_missing(pl.col("exclusion_day")))
        row_counts = [prices.height for prices in prices_before_day.values()]
        learned_prices = pl.concat(prices_before_day.values(), rechunk=True).with_columns(
            pl.Series(AS_OF, days.days).gather(np.repeat(np.arange(len(row_counts)), row_counts))
        )
        return cls._from_sales(rule_set, history_sales, learned_prices, days=days)

    @classmethod
    def _from_sales(
        cls,
        rule_set: RuleSet,
        history_sales: pl.DataFrame,
        learned_prices: pl.DataFrame,
        *,
        days: BaselineDays,
    ) -> PriceBook:
        """Both frames have the rows of every baseline, each with its `AS_OF`."""
        price_list = days.copy_per_day(rule_set.price_list)
        wrong_prices = _list_wrong_prices(rule_set.decisions)
        usable_prices = learned_prices if rule_set.contract.prices.learn else learned_prices.clear()
        sales = days.add_prefixes(_list_baseline_sales(history_sales, usable_prices, wrong_prices))
        new_prices = days.copy_per_day(to_stated_prices(rule_set.approvals))
        approved_prices = to_approved_prices(rule_set.approvals)
        stated_products = pl.concat([price_list["product"], new_prices["product"]])
        open_priced = _find_open_priced_products(rule_set, sales, stated_products, days)

        sales = assign_store_prices(
            sales, days.add_prefixes(learned_prices), listed_products=price_list["product"]
        )
        store_products = pl.concat([sales["store", "product"], price_list["store", "product"]])
        store_products = store_products.drop_nulls("store").unique()
        key = get_store_product_key(pl.col("store"), pl.col("product"))
        sales = sales.with_columns(product=key)
        # A new price names no store, so it is also normal in a store that has its own price.
        store_new_prices = (
            new_prices.join(store_products, on="product")
            .with_columns(product=key, kind=pl.lit("normal"))
            .drop("store")
        )
        stated_prices = pl.concat([_convert_price_list(price_list), new_prices, store_new_prices])
        stated_prices = pl.concat([stated_prices, _list_prices_since_change(sales, stated_prices)])

        approved_stores = approved_prices["stores"].explode().drop_nulls()
        separately_priced_stores = store_products.select(
            days.remove_prefix(pl.col("store"))
        ).to_series()
        return cls(
            days=days,
            baseline=replace(
                Baseline.from_sales(sales, stated_prices), approved_prices=approved_prices
            ),
            open_priced=open_priced,
            wrong_prices=wrong_prices,
            stores=pl.concat([separately_priced_stores, approved_stores]).unique(),
            products=learned_prices.group_by(AS_OF, "product").agg(
                pl.sum("days", "rows"), pl.max("most")
            ),
            reference_products=_get_reference_products(rule_set),
        )

    def list_known_days(self) -> pl.Series:
        """Return each `AS_OF` whose baseline has at least one product."""
        as_of = self.days.parse_prefix(pl.col("product"))
        return self.baseline.periods.with_columns(as_of)[AS_OF].unique()

    def compute_plausible_ranges(self) -> pl.LazyFrame:
        """Return the `min_plausible` and `max_plausible` price of a new product, by `AS_OF`.

        A baseline with too few products has no row.
        """
        product = pl.col("product")
        product_count = pl.col("product_count")
        factor = (_SINGLE_PRODUCT_RANGE_FACTOR / product_count).clip(_MIN_RANGE_FACTOR)
        return (
            self.baseline.prices.lazy()
            .filter("normal", ~product.is_in(self.open_priced.implode()))
            .with_columns(self.days.parse_prefix(product))
            .group_by(AS_OF)
            .agg(product_count=product.n_unique(), low=pl.min("price"), high=pl.max("price"))
            .filter(product_count >= _MIN_PRODUCTS_FOR_RANGE)
            .select(
                AS_OF, min_plausible=pl.col("low") / factor, max_plausible=pl.col("high") * factor
            )
        )


def get_store_product_key(store: pl.Expr, product: pl.Expr) -> pl.Expr:
    """Return the baseline key of a store's own price, or `product` where `store` is null."""
    return (store + STORE_SEPARATOR + product).fill_null(product)


def mark_wrong_prices(sales: pl.LazyFrame, wrong_prices: pl.DataFrame) -> pl.LazyFrame:
    """Add `is_wrong` to `sales`, which has `product`, `price` and `day`.

    A price is wrong only from its first day, because it may have been right before a price change.
    """
    has_started = (pl.col("day") >= pl.col("wrong_since")).fill_null(True)
    return (
        sales.join(
            wrong_prices.lazy().with_columns(is_wrong=True),
            on=["product", "price"],
            how="left",
            maintain_order="left",
        )
        .with_columns(pl.col("is_wrong").fill_null(False) & has_started)
        .drop("wrong_since")
    )


def _list_wrong_prices(decisions: DecisionLog) -> pl.DataFrame:
    """Return the frame of `PriceBook.wrong_prices`. Of several first days, the earliest counts."""
    rows = [
        (decision.product, decision.price, decision.since)
        for decision in decisions.list_active("wrong")
    ]
    schema = {"product": pl.String, "price": pl.Float64, "wrong_since": pl.Date}
    wrong_prices = pl.DataFrame(rows, schema, orient="row").sort("wrong_since", nulls_last=False)
    return wrong_prices.unique(["product", "price"], keep="first")


def _list_baseline_sales(
    history_sales: pl.DataFrame, learned_prices: pl.DataFrame, wrong_prices: pl.DataFrame
) -> pl.DataFrame:
    """Return the history's sales and the learned ones, without those at a wrong price.

    The columns are `AS_OF`, `store`, `product`, `price`, `day`, `rows`, `learned` and `asked_on`.
    """
    history_sales = history_sales.select(
        AS_OF, "store", "product", "price", "day", "rows", learned=False
    )
    learned_sales = learned_prices.drop_nulls("price").select(
        AS_OF, "store", "product", "price", "rows", "asked_on", day="first_day", learned=True
    )
    sales = pl.concat([history_sales, learned_sales], how="diagonal")
    if wrong_prices.height:
        marked_sales = mark_wrong_prices(sales.lazy(), wrong_prices)
        sales = marked_sales.filter(~pl.col("is_wrong")).drop("is_wrong").collect()
    return sales


def _find_open_priced_products(
    rule_set: RuleSet, sales: pl.DataFrame, stated_products: pl.Series, days: BaselineDays
) -> pl.Series:
    """Return the products with no fixed price. A product with a stated price is never detected."""
    settings = rule_set.contract.prices
    price_count = pl.col("price_count")
    has_few_rows_per_price = price_count > _MIN_OPEN_PRICE_SHARE * pl.col("rows")
    detected_products = (
        sales.group_by("product")
        .agg(pl.sum("rows"), price_count=pl.col("price").n_unique())
        .filter(
            price_count >= _MIN_OPEN_PRICE_COUNT,
            has_few_rows_per_price | (price_count >= _CERTAIN_OPEN_PRICE_COUNT),
        )["product"]
    )

    def add_prefixes(products: Sequence[str]) -> pl.Series:
        frame = pl.DataFrame({"product": products}, {"product": pl.String})
        return days.copy_per_day(frame)["product"]

    fixed_products = pl.concat([stated_products, add_prefixes(settings.fixed_priced)])
    is_fixed = detected_products.is_in(fixed_products.implode())
    return pl.concat([detected_products.filter(~is_fixed), add_prefixes(settings.open_priced)])


def _convert_price_list(price_list: pl.DataFrame) -> pl.DataFrame:
    """Return `price_list` in `STATED_PRICES_SCHEMA`. A day's first price is the reference."""
    is_first = pl.struct("store", "product", "since").is_first_distinct()
    return price_list.select(
        product=get_store_product_key(pl.col("store"), pl.col("product")),
        price="price",
        kind=pl.when(is_first).then(pl.lit("new")).otherwise(pl.lit("normal")),
        since="since",
        basis=pl.lit("list"),
    )


def _list_prices_since_change(sales: pl.DataFrame, stated_prices: pl.DataFrame) -> pl.DataFrame:
    """Return the prices that were learned after an approved change, as normal in its period."""
    changes = stated_prices.filter(kind="new").sort("since", maintain_order=True)
    if changes.is_empty():
        return STATED_PRICES_SCHEMA.to_frame()
    periods = changes.select(
        "product", "since", "basis", until=pl.col("since").shift(-1).over("product")
    )
    return (
        sales.filter("learned")
        .select("product", "price", day=pl.coalesce("asked_on", "day"))
        .join(periods.filter(basis="approval"), on="product")
        .filter(is_in_period())
        .select("product", "price", kind=pl.lit("normal"), since="day", basis=pl.lit("learned"))
    )


def _get_reference_products(rule_set: RuleSet) -> pl.Series | None:
    product_column = rule_set.contract.roles.product or ""
    reference = rule_set.effective_references.get(product_column)
    rejects_orphans = rule_set.contract.get_action("orphan", product_column) in (
        "quarantine",
        "fail",
    )
    return reference.values if reference and rejects_orphans else None
