"""The view model of the Prices page: a result's prices, at any tolerance.

Each price stores the smallest tolerance at which it passes, so nothing is validated again.
"""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.pricing.accuracy import NEW_PRODUCT, NO_PRICE, OPEN_PRICED
from kiosko_dq.pricing.price_book import STORE_SEPARATOR, PriceBook
from kiosko_dq.reports.messages import format_tolerance
from kiosko_dq.review.cause_table import from_price_counts
from kiosko_dq.review.review_items import ReviewItem, build_items, describe_price_failure
from kiosko_dq.ruleset.decisions import DecisionLog
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table import dq_columns
from kiosko_dq.table.formatting import format_count
from kiosko_dq.validation.result import ValidationResult
from kiosko_dq.validation.row_filters import has_failed_rule

TOLERANCE_STEPS = sorted(
    {round(percent / 100, 2) for percent in (0, 1, 2, *range(5, 100, 5), *range(40, 61))}
    | {1.0, 1.25, 1.5, 2.0, 3.0, 5.0, 9.0, 10.0, 20.0, 30.0, 40.0, 48.0, 49.0, 50.0, 75.0, 100.0}
)
"""The tolerances that the slider offers. They are densest around the default of 0.5."""
_UNASSESSED_LABELS = {
    NO_PRICE: "No price",
    NEW_PRODUCT: "New product",
    OPEN_PRICED: "No fixed price",
}
_BASIS_LABELS = {"history": "History", "list": "Price list", "approval": "An approval"}
_CLOSING_CHOICE_LABELS = {"wrong": "Wrong", "dismiss": "Dismissed"}
_ENTRY_KEY = ["product", "price", "usual", "reference_price", "why", "basis", "off_by"]
_HALF_CENT = 0.005


def get_first_business_day(result: ValidationResult) -> date | None:
    """Return the result's first business day, ignoring misdated rows such as a sale of 1970."""
    counts = result.counts
    # Runs in format 1 have no column that marks misdated rows.
    if "stray" in counts:
        counts = counts.filter(pl.col("stray").fill_null(0) == 0)
    return min(counts["day"].drop_nulls(), default=None)


@dataclass(frozen=True)
class PriceReport:
    """The prices of one validation result, beside the price book that assessed them."""

    price_counts: pl.DataFrame
    """The frame of `ValidationResult.get_price_counts`."""
    price_book: PriceBook
    history_products: pl.Series
    """The products that the history files have."""

    @classmethod
    def from_result(
        cls, result: ValidationResult, price_book: PriceBook, rule_set: RuleSet
    ) -> PriceReport:
        price_counts = result.get_price_counts()
        if rule_set.contract.get_action("price") == "off":
            price_counts = price_counts.with_columns(off_by=pl.lit(None, pl.Float64))
        first_day = get_first_business_day(result)
        if first_day:
            price_counts = price_counts.with_columns(pl.col("day").clip(pl.lit(first_day)))
        return cls(price_counts, price_book, rule_set.history.sales["product"].unique())

    @cached_property
    def entries(self) -> pl.DataFrame:
        """The price counts summed over stores and days, with the amount at stake as `money`.

        They are in descending order of `off_by`, and those that were not assessed come last.
        """
        return (
            self.price_counts.group_by(_ENTRY_KEY)
            .agg(pl.col("rows", "quantity").sum(), pl.col("name").max(), pl.col("day").min())
            .with_columns(money=(pl.col("price") - pl.col("reference_price")) * pl.col("quantity"))
            .sort("off_by", "product", "price", descending=[True, False, False], nulls_last=True)
        )

    @cached_property
    def assessed_row_count(self) -> int:
        return int(self.entries.drop_nulls("off_by")["rows"].sum())

    @cached_property
    def unassessed_products(self) -> pl.DataFrame:
        """The unassessed rows, as `why`, `product`, `rows`, `name`, `lowest`, `highest`."""
        price = pl.col("price")
        return (
            self.entries.filter(pl.col("off_by").is_null())
            .with_columns(pl.col("why").replace_strict(_UNASSESSED_LABELS, default=None))
            .drop_nulls("why")
            .group_by("why", "product")
            .agg(pl.sum("rows"), pl.max("name"), lowest=price.min(), highest=price.max())
            .sort(-pl.col("rows"), "why", "product")
        )

    @cached_property
    def product_labels(self) -> dict[str, str]:
        """The code and name of each product in the result, by code."""
        products = self.entries.drop_nulls("product").unique("product", keep="first")
        label = pl.concat_str("product", "name", separator=" ", ignore_nulls=True)
        return dict(products.sort("product").select("product", label=label).iter_rows())

    @cached_property
    def reference_prices(self) -> pl.DataFrame:
        """The frame of `Baseline.periods`, with each product's `name` and `store` apart."""
        key_parts = pl.col("product").str.split(STORE_SEPARATOR)
        names = self.entries.group_by("product").agg(pl.col("name").max())
        return (
            self.price_book.baseline.periods.with_columns(
                product=key_parts.list.last(), store=key_parts.list.get(-2, null_on_oob=True)
            )
            .filter(~pl.col("product").is_in(self.price_book.open_priced.implode()))
            .join(names, on="product", how="left")
            .pipe(self._describe_basis)
            .sort("product", "store", "since")
        )

    def format_headline(self, tolerance: float) -> str:
        flagged_count = int(self._get_flagged_entries(tolerance)["rows"].sum())
        limit = f"more than {format_tolerance(tolerance)} from"
        if not flagged_count:
            total = format_count(self.assessed_row_count, "assessed price")
            return f"None of the {total} is {limit} its reference."
        total = format_count(self.assessed_row_count, "price")
        predicate = f"is {limit} its" if flagged_count == 1 else f"are {limit} their"
        return f"{flagged_count:,} of {total} {predicate} reference."

    def sum_amounts(self, tolerance: float) -> dict[str, float]:
        """Return the amounts that were `overcharged` and `undercharged`, both as positive."""
        amounts = self._get_flagged_entries(tolerance)["money"]
        return {
            "overcharged": float(amounts.filter(amounts > 0).sum()),
            "undercharged": abs(float(amounts.filter(amounts < 0).sum())),
        }

    def list_flagged_prices(self, tolerance: float, decisions: DecisionLog) -> pl.DataFrame:
        """Return a row for each flagged product and price, the largest amount first.

        `id` identifies the price, and `decided` names the choice that has closed its item. `money`
        is counted from the `nearest` normal price, which is null where it is `reference_price`.
        """
        closed_prices = pl.DataFrame(
            [
                (decision.product, decision.price, _CLOSING_CHOICE_LABELS[decision.choice])
                for decision in decisions.list_active(*_CLOSING_CHOICE_LABELS)
            ],
            {"product": pl.String, "price": pl.Float64, "decided": pl.String},
            orient="row",
        ).unique(["product", "price"])
        nearest_price = pl.col("reference_price")
        reference_price = pl.coalesce("usual", nearest_price)
        differs_from_reference = (reference_price - nearest_price).abs() >= _HALF_CENT
        return (
            self._get_flagged_entries(tolerance)
            .group_by("product", "price", maintain_order=True)
            .agg(
                pl.col("rows", "money").sum(),
                pl.col("name", "usual", "reference_price", "why", "basis").first(),
                pl.col("day").min(),
            )
            .join(closed_prices, on=["product", "price"], how="left")
            .pipe(self._describe_basis)
            .with_columns(
                id=_format_price_id(),
                why=describe_price_failure(pl.col("price"), reference_price, pl.col("why")),
                reference_price=reference_price,
                nearest=pl.when(differs_from_reference).then(nearest_price),
            )
            .sort(-pl.col("money").abs(), -pl.col("rows"), "product", "price")
        )

    def build_review_items(
        self, price_ids: list[str], tolerance: float, *, contract: Contract, decisions: DecisionLog
    ) -> list[ReviewItem]:
        """Return the review items of `price_ids`, which come from `list_flagged_prices`."""
        selected_counts = self.price_counts.filter(
            pl.col("off_by") > tolerance, _format_price_id().is_in(price_ids)
        )
        return build_items(from_price_counts(selected_counts), contract, decisions)

    def build_row_filter(self, tolerance: float, price_ids: list[str]) -> pl.Expr:
        """Return a filter for the flagged rows at `price_ids`, or at any price if there is none."""
        if not price_ids:
            flagged_entries = self._get_flagged_entries(tolerance)
            price_ids = flagged_entries.select(_format_price_id()).to_series().to_list()
        row_price_id = _format_price_id(dq_columns.PRODUCT, dq_columns.PRICE)
        return has_failed_rule("price") & row_price_id.is_in(price_ids)

    def compute_tolerance_curve(self, tolerance: float) -> pl.DataFrame:
        """Return the number of `flagged` rows at `tolerance` and at each of `TOLERANCE_STEPS`."""
        tolerances = sorted({*TOLERANCE_STEPS, tolerance})
        assessed_entries = self.entries.drop_nulls("off_by")
        # The entries are in descending order, and `searchsorted` needs ascending order.
        entry_counts = np.searchsorted(
            -assessed_entries["off_by"].to_numpy(), -np.array(tolerances)
        )
        row_counts = np.concatenate([[0], assessed_entries["rows"].cum_sum()])[entry_counts]
        return pl.DataFrame({"tolerance": tolerances, "flagged": row_counts}, strict=False)

    def select_chart_points(
        self, tolerance: float, max_products: int = 12, max_points: int = 600
    ) -> pl.DataFrame:
        """Return entries with their `kind` and their price as a `ratio` of the reference.

        The products with the largest flagged amounts are chosen, then those that deviate most.
        """
        is_flagged = pl.col("off_by") > tolerance
        flagged_amount = pl.when(is_flagged).then(pl.col("money").abs()).fill_null(0)
        entries = self.entries.drop_nulls(["off_by", "reference_price"]).sort(
            flagged_amount, descending=True, maintain_order=True
        )
        products = entries["product"].unique(maintain_order=True).head(max_products)
        kind = (
            pl.when(is_flagged)
            .then(pl.lit("Flagged"))
            .when(pl.col("off_by") > 0)
            .then(pl.lit("Within the tolerance"))
            .otherwise(pl.lit("Normal price"))
        )
        return (
            entries.filter(pl.col("product").is_in(products.implode()))
            .head(max_points)
            .with_columns(kind=kind, ratio=pl.col("price") / pl.col("usual"))
        )

    def _get_flagged_entries(self, tolerance: float) -> pl.DataFrame:
        return self.entries.head(int((self.entries["off_by"] > tolerance).sum()))

    def _describe_basis(self, prices: pl.DataFrame) -> pl.DataFrame:
        """Replace the codes in `basis` with texts such as "History and 3 learned days"."""
        product_days = self.price_book.products.select("product", "days")
        day_texts = {
            day_count: format_count(day_count, "learned day")
            for day_count in product_days["days"].unique()
        }
        has_history = pl.col("product").is_in(self.history_products.implode())
        learned_text = pl.concat_str(
            pl.when(has_history).then(pl.lit("History")),
            pl.col("days").replace_strict(day_texts, default="earlier days"),
            separator=" and ",
            ignore_nulls=True,
        )
        other_text = pl.col("basis").replace(_BASIS_LABELS)
        return prices.join(product_days, on="product", how="left").with_columns(
            basis=pl.when(basis="learned").then(learned_text).otherwise(other_text)
        )


def _format_price_id(product_column: str = "product", price_column: str = "price") -> pl.Expr:
    return pl.format("{}@{}", product_column, price_column)
