"""The accuracy rule: a price must be near its reference price, or near a normal price.

Each distinct sale is assessed once, which gives the smallest tolerance at which it passes. Trying
another tolerance is then a single comparison.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.pricing.approved_prices import match_approved_prices
from kiosko_dq.pricing.baseline import PERIOD_KEY, Baseline
from kiosko_dq.pricing.baseline_days import AS_OF
from kiosko_dq.pricing.deviation import IN_MEMORY_ENGINE, MAX_NEAR_DEVIATION, get_deviation
from kiosko_dq.pricing.price_book import PriceBook, get_store_product_key, mark_wrong_prices
from kiosko_dq.rules.code_arrays import CodeArray, downcast_codes, expand_to_rows
from kiosko_dq.rules.outcomes import Rule, RuleEvaluations, build_passing_outcome
from kiosko_dq.rules.partitions import Partitions
from kiosko_dq.rules.sales import Sales
from kiosko_dq.ruleset.reference_table import is_orphan
from kiosko_dq.table.dictionary_column import DictionaryColumn, encode_combinations

# The values of the column `why` for a price that is not assessed. Saved runs store them.
NO_PRICE = "no price"
NEW_PRODUCT = "new"
OPEN_PRICED = "open"
# The values of `why` for an assessed price. They say why it fails, if it does.
DEVIATING = "off"
IMPLAUSIBLE = "outside"
DECIMAL_SHIFT = "slip"
MARKED_WRONG = "wrong"

LEARNING_COLUMNS = ("baseline_why", "baseline_off_by", "has_limited_approval", AS_OF)
"""The columns of `PriceAssessment.entries` that only concern the baseline, and are not stored."""

_SHIFT_DIGIT_COUNTS = [1.0, 2.0, 3.0]
_EXACT_SHIFT_GAP = 0.005
"""A price this close to a normal price times a power of ten is a decimal shift."""
_APPROXIMATE_SHIFT_GAP = 0.025
"""So is one this close, if it also deviates by more than `_MIN_APPROXIMATE_SHIFT_DEVIATION`."""
_MIN_APPROXIMATE_SHIFT_DEVIATION = 0.5
_HALF_CENT = 0.005
_FULL_DISCOUNTS = [1.0, 100.0]
"""A discount of the whole price, as a fraction and as a percentage."""


@dataclass(frozen=True)
class PriceAssessment:
    """The assessed prices of a batch, dictionary-encoded by distinct sale."""

    entries: pl.DataFrame
    """One row for each distinct sale, with its `product`, `price`, `discount`, `AS_OF`, and:

    - `usual`, its reference price, and `basis`, where that comes from;
    - `reference_price`, the nearest normal price, from which the amount at stake is counted;
    - `off_by`, the smallest tolerance at which it passes, or null if it is not assessed;
    - `why`, one of the codes in this module;
    - `baseline_off_by` and `baseline_why`, the same before the approvals of normal prices;
    - `has_limited_approval`, as `match_approved_prices` defines it.
    """
    entry_index_by_row: CodeArray

    @classmethod
    def from_sales(
        cls, sales: Sales, partitions: Partitions, price_book: PriceBook
    ) -> PriceAssessment:
        distinct_sales, entry_index_by_row = _split_by_baseline(sales, partitions, price_book)
        return cls(assess_prices(distinct_sales, price_book, sales.contract), entry_index_by_row)

    def expand_to_rows(self, entry_mask: pl.Series) -> pl.Series:
        """Return each row's value of `entry_mask`, which has a Boolean for each entry."""
        if entry_mask.all() or not entry_mask.any():
            return pl.repeat(bool(entry_mask.any()), len(self.entry_index_by_row), eager=True)
        return pl.Series(
            expand_to_rows(entry_mask.fill_null(False).to_numpy(), self.entry_index_by_row)
        )

    def check_tolerance(self, contract: Contract, tolerance: float) -> RuleEvaluations:
        """Yield the price rule with its outcome for each row, unless the rule is off."""
        column = contract.roles.price_column
        rule = Rule.from_contract(contract, "price", f"{column} is off the baseline", column)
        if rule.action != "off":
            has_failed = (self.entries["off_by"] > tolerance).fill_null(False)
            yield rule, self._passing_outcome | self.expand_to_rows(has_failed)

    @cached_property
    def _passing_outcome(self) -> pl.Series:
        """The rule's outcome if every assessed row passed."""
        is_assessed = self.entries["off_by"].fill_null(-1) >= 0
        return build_passing_outcome(self.expand_to_rows(is_assessed))


def assess_prices(sales: pl.DataFrame, price_book: PriceBook, contract: Contract) -> pl.DataFrame:
    """Return the frame of `PriceAssessment.entries` for `sales` from `_split_by_baseline`."""
    price = pl.col("price")
    if not contract.prices.judge_zero:
        sales = sales.with_columns(pl.when(price != 0).then(price))
    product_key = price_book.days.add_prefix(pl.col("product"))
    store_key = get_store_product_key(price_book.days.add_prefix(pl.col("store")), product_key)
    has_store_price = store_key.is_in(price_book.baseline.periods["product"].implode())
    sales = sales.with_row_index("entry").with_columns(
        key=pl.when(has_store_price).then(store_key).otherwise(product_key)
    )
    candidates = _list_candidate_prices(sales)
    comparisons = _compare_with_baseline(candidates, price_book.baseline, entry_count=sales.height)
    entries = _classify_prices(sales, comparisons, price_book)
    return _apply_approvals(entries, candidates, price_book.baseline.approved_prices)


def _split_by_baseline(
    sales: Sales, partitions: Partitions, price_book: PriceBook
) -> tuple[pl.DataFrame, CodeArray]:
    """Return the distinct sales with their `store` and `AS_OF`, and each row's index among them.

    Only the stores of `price_book` are told apart. The others share the null store, which keeps the
    frame small.
    """
    store = pl.col("store")
    partition_scopes = partitions.frame.select(
        pl.when(store.is_in(price_book.stores.implode())).then(store),
        price_book.days.get_as_of(pl.col("day")),
    )
    scopes = partition_scopes.unique(maintain_order=True)
    if scopes.height == 1:
        return sales.unit_prices.join(scopes, how="cross", maintain_order="left"), sales.row_codes
    scope_codes = partition_scopes.join(
        scopes.with_row_index(), scopes.columns, nulls_equal=True, maintain_order="left"
    )["index"]
    sale_indexes = pl.int_range(sales.unit_prices.height, eager=True)
    scope_column, sale_column = encode_combinations(
        DictionaryColumn(
            pl.int_range(scopes.height, eager=True), scope_codes[partitions.row_codes]
        ),
        DictionaryColumn(sale_indexes, pl.Series(sales.row_codes, dtype=pl.UInt32)),
    )
    distinct_sales = sales.unit_prices[sale_column.values].hstack(scopes[scope_column.values])
    row_codes = sale_column.codes.to_numpy()  # type: ignore[union-attr]
    return distinct_sales, downcast_codes(row_codes, distinct_sales.height)


def _list_candidate_prices(sales: pl.DataFrame) -> pl.DataFrame:
    """Return `sales`, followed by each discounted sale at every price that it may have had before.

    A discount can be an amount for the line or for each unit, a fraction, or a percentage.
    """
    discounted_sales = sales.drop_nulls("discount")
    if discounted_sales.is_empty():
        return sales
    price = pl.col("price")
    discount = pl.col("discount")
    original_prices = [price + pl.col("unit_discount"), price + discount]
    original_prices += [
        pl.when(discount < full_discount).then(price / (1 - discount / full_discount))
        for full_discount in _FULL_DISCOUNTS
    ]
    # The price of a free item cannot be recovered. NaN stands for it, and always passes.
    original_prices.append(pl.when(discount.is_in(_FULL_DISCOUNTS), price == 0).then(math.nan))
    candidates = [
        discounted_sales.with_columns(price=original_price.round(6))
        for original_price in original_prices
    ]
    return pl.concat([sales, *candidates])


def _compare_with_baseline(
    candidates: pl.DataFrame, baseline: Baseline, *, entry_count: int
) -> pl.DataFrame:
    """Compare the first `entry_count` of `candidates`, and let the others excuse a low price.

    The result has `entry`, `usual`, `reference_price`, `basis`, `stated`, `why` and `off_by`, for
    the entries that have a reference price.
    """
    comparisons = baseline.compare_prices(candidates.select("price", "day", product="key"))
    comparisons = _compare_with_normal_prices(comparisons, baseline)
    comparisons = comparisons.with_columns(entry=candidates["entry"][comparisons["row"]])
    if candidates.height > entry_count:
        # A discount explains a low price, but never a high one.
        is_low = pl.col("price") < pl.col("usual")
        comparisons = comparisons.with_columns(
            off_by=pl.when(is_low).then(pl.min("off_by").over("entry")).otherwise("off_by")
        ).filter(pl.col("row") < entry_count)
    return comparisons.drop("row", "price")


def _compare_with_normal_prices(comparisons: pl.DataFrame, baseline: Baseline) -> pl.DataFrame:
    """Derive `why` and `off_by` for `comparisons`, which come from `Baseline.compare_prices`."""
    price = pl.col("price")
    deviation = pl.col("deviation")
    normal_deviation = pl.col("normal_deviation")
    near_deviation = pl.when(normal_deviation <= MAX_NEAR_DEVIATION).then(normal_deviation)
    min_deviation = pl.min_horizontal(deviation, near_deviation)
    is_shift = (pl.col("shift_gap") <= _EXACT_SHIFT_GAP) | (
        (pl.col("shift_gap") <= _APPROXIMATE_SHIFT_GAP)
        & (min_deviation > _MIN_APPROXIMATE_SHIFT_DEVIATION)
    )
    # A decimal shift passes at no tolerance below 1, however near it is to another normal price.
    off_by = (
        pl.when(price.is_nan())
        .then(0)
        .when(is_shift)
        .then(deviation.clip(1))
        .otherwise(min_deviation)
    )
    nearest_prices = _find_nearest_normal_prices(comparisons.lazy().filter(deviation > 0), baseline)
    fallback_price = pl.when(deviation > 0).then("reference_price").otherwise(price)
    return (
        comparisons.lazy()
        .join(nearest_prices, on="row", how="left", maintain_order="left")
        .select(
            "row",
            "price",
            "basis",
            "stated",
            usual="reference_price",
            reference_price=pl.coalesce("nearest_price", fallback_price),
            why=pl.when(is_shift).then(pl.lit(DECIMAL_SHIFT)).otherwise(pl.lit(DEVIATING)),
            off_by=off_by,
        )
        .collect(engine=IN_MEMORY_ENGINE)
    )


def _find_nearest_normal_prices(comparisons: pl.LazyFrame, baseline: Baseline) -> pl.LazyFrame:
    """Return each `row`'s `nearest_price`, smallest `normal_deviation` and smallest `shift_gap`.

    The shift gap is the relative distance from a normal price with its decimal point moved.
    """
    price = pl.col("price")
    normal_price = pl.col("normal_price")
    digit_count = (price / normal_price).log10().round()
    shifted_price = normal_price * 10**digit_count
    # A price that was divided has also been rounded to the cent.
    rounding_error = pl.when(digit_count < 0).then(_HALF_CENT).otherwise(0)
    shift_gap = pl.when(digit_count.abs().is_in(_SHIFT_DIGIT_COUNTS)).then(
        ((price - shifted_price).abs() - rounding_error).clip(0) / shifted_price
    )
    # With many normal prices, most prices are near a shift of one. The main one's gap is halved.
    is_main_price = pl.col("rows") == pl.col("rows").max().over("row")
    distance = pl.col("distance")
    normal_prices = (
        baseline.prices.lazy().filter("normal").select(*PERIOD_KEY, "rows", normal_price="price")
    )
    return (
        comparisons.join(normal_prices, on=PERIOD_KEY, nulls_equal=True)
        .with_columns(
            distance=(price - normal_price).abs(),
            normal_deviation=get_deviation(price, normal_price),
            shift_gap=shift_gap / pl.when(is_main_price).then(2).otherwise(1),
        )
        .with_columns(
            nearest_price=pl.when(distance == distance.min().over("row")).then(normal_price)
        )
        .group_by("row")
        .agg(pl.min("nearest_price", "normal_deviation", "shift_gap"))
    )


def _classify_prices(
    sales: pl.DataFrame, comparisons: pl.DataFrame, price_book: PriceBook
) -> pl.LazyFrame:
    """Join `sales` with their `comparisons`, and handle the prices that no deviation decides."""
    price = pl.col("price")
    why = pl.col("why")
    has_no_reference = why.is_null()
    is_implausible = (
        (price > 0)
        & ~price.is_between("min_plausible", "max_plausible").fill_null(True)
        & pl.col("product").is_not_null()
    )
    if price_book.reference_products is not None:
        # An unknown product is already rejected, and one item is enough for it.
        is_implausible &= pl.lit(~is_orphan(sales["product"], price_book.reference_products))
    product_key = price_book.days.add_prefix(pl.col("product"))
    # The first condition that holds gives the code.
    conditions = {
        NO_PRICE: price.is_null(),
        # A price cannot be wrong while a price list or an approval makes it the product's price.
        MARKED_WRONG: pl.col("is_wrong") & ~pl.col("stated").fill_null(False),
        OPEN_PRICED: product_key.is_in(price_book.open_priced.implode()),
        IMPLAUSIBLE: has_no_reference & is_implausible,
        NEW_PRODUCT: has_no_reference,
    }
    codes = [pl.when(condition).then(pl.lit(code)) for code, condition in conditions.items()]
    always_fails = why.is_in([MARKED_WRONG, IMPLAUSIBLE])
    has_fixed_price = why != OPEN_PRICED
    plausible_ranges = price_book.compute_plausible_ranges()
    return (
        sales.lazy()
        .join(comparisons.lazy(), on="entry", how="left", maintain_order="left")
        .join(plausible_ranges, on=AS_OF, how="left", nulls_equal=True, maintain_order="left")
        .pipe(mark_wrong_prices, price_book.wrong_prices)
        .with_columns(why=pl.coalesce(*codes, why))
        .select(
            "entry",
            "product",
            "price",
            "discount",
            AS_OF,
            "why",
            pl.when(has_fixed_price).then(pl.col("usual", "reference_price", "basis")).name.keep(),
            off_by=pl.when(always_fails).then(math.inf).when(has_fixed_price).then("off_by"),
        )
        .with_columns(baseline_why=why, baseline_off_by=pl.col("off_by"))
    )


def _apply_approvals(
    entries: pl.LazyFrame, candidates: pl.DataFrame, approved_prices: pl.DataFrame
) -> pl.DataFrame:
    """Lower `off_by` for the `entries` that are near an approved price. Nothing raises it."""
    if approved_prices.is_empty():
        unchanged_entries = entries.with_columns(has_limited_approval=False).drop("entry")
        return unchanged_entries.collect(engine=IN_MEMORY_ENGINE)
    matches = match_approved_prices(candidates, approved_prices)
    # An entry's first candidate is its own price. The others are its prices before a discount.
    entry_matches = (
        matches.with_columns(entry=candidates["entry"][matches["row"]])
        .sort("row")
        .group_by("entry")
        .agg(
            pl.first("approved_price"),
            pl.min("approved_deviation"),
            pl.col("has_limited_approval").any(),
        )
    )
    price = pl.col("price")
    approved_price = pl.col("approved_price")
    # A wrong price gives way to an approval of that same price, but not to one near it.
    is_excused = (pl.col("approved_deviation") < pl.col("off_by")) & (
        (pl.col("why") != MARKED_WRONG) | (price == approved_price)
    )
    is_nearest = (price - approved_price).abs() < (price - pl.col("reference_price")).abs()
    takes_approved_price = is_excused & pl.col("usual").is_null()
    return (
        entries.join(entry_matches.lazy(), on="entry", how="left", maintain_order="left")
        .with_columns(
            pl.col("has_limited_approval").fill_null(False),
            off_by=pl.when(is_excused).then("approved_deviation").otherwise("off_by"),
            why=pl.when(is_excused).then(pl.lit(DEVIATING)).otherwise("why"),
            usual=pl.when(takes_approved_price).then(approved_price).otherwise("usual"),
            basis=pl.when(takes_approved_price).then(pl.lit("approval")).otherwise("basis"),
            reference_price=pl.when(is_nearest | takes_approved_price)
            .then(approved_price)
            .otherwise("reference_price"),
        )
        .drop("entry", "approved_price", "approved_deviation")
        .collect(engine=IN_MEMORY_ENGINE)
    )
