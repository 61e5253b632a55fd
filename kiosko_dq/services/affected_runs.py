"""Finds the saved runs that a decision, or the undoing of one, can change."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date

import polars as pl

from kiosko_dq.anomalies.open_issues import list_failing_day_rules
from kiosko_dq.review.review_items import ReviewItem
from kiosko_dq.ruleset.decisions import PRICE_CHOICES, Decision
from kiosko_dq.services.decision_request import DecisionRequest
from kiosko_dq.services.price_history import SAVED_PRICES_SCHEMA, read_run_prices
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.services.saved_source import SavedSource

# These choices also apply to every file that is saved after them.
_LASTING_CHOICES = (*PRICE_CHOICES, "add", "misspelling")


def find_affected_runs(
    queue: ReviewQueue,
    items: Sequence[ReviewItem],
    request: DecisionRequest,
    first_days: Mapping[str, date | None],
) -> dict[str, list[str]]:
    """Return the runs that `request` can change, by item id.

    `first_days` has the day from which each item's decision applies. A decision that changes the
    baseline affects every later sale of its product. Revalidating all of those is what makes the
    result independent of the order of the decisions.
    """
    if not request.changes_rows:
        return {item.id: [] for item in items}
    if request.choice not in PRICE_CHOICES:
        return queue.find_run_ids(list(items))
    if request.choice != "normal":
        flagged_run_ids = queue.find_run_ids(list(items))
        later_run_ids = _find_later_sales(queue.saved_source, items, first_days)
        return {item.id: flagged_run_ids[item.id] + later_run_ids[item.id] for item in items}

    # An approved price also releases those near it, and may be the nearest normal one for others.
    products = {item.product for item in items}
    product_items = [item for item in queue.row_items if item.product in products]
    flagged_run_ids = queue.find_run_ids(product_items)
    run_ids_by_product: dict[str | None, list[str]] = {product: [] for product in products}
    for item in product_items:
        run_ids_by_product[item.product] += flagged_run_ids[item.id]
    run_ids = {item.id: list(run_ids_by_product[item.product]) for item in items}
    if request.is_limited and queue.contract.get_action("price") == "warn":
        # Accepted with a warning, the price has joined the baseline, which it must now leave.
        no_first_days = dict.fromkeys(run_ids)
        for item_id, later_ids in _find_later_sales(
            queue.saved_source, items, no_first_days
        ).items():
            run_ids[item_id] += later_ids
    return run_ids


def find_runs_blocked_by_day_rules(
    saved_source: SavedSource, first_day: date | None, last_day: date | None
) -> list[str]:
    """Return the runs of those days that a day rule may have blocked. None sets no limit."""
    counts = saved_source.counts
    if counts.is_empty() or not list_failing_day_rules(saved_source.contract_file.contract):
        return []
    is_in_range = pl.col("day").is_between(first_day or date.min, last_day or date.max)
    return counts.filter(is_in_range, blocked=1)["id"].unique().to_list()


def find_deliveries_saved_since(
    saved_source: SavedSource, decisions: Mapping[int, Decision]
) -> dict[str, list[str]]:
    """Return, by item id, the deliveries that were validated after a decision and may show it.

    `decisions` are keyed by their index in the decision log.
    """
    lasting_decisions = {
        index: decision
        for index, decision in decisions.items()
        if decision.choice in _LASTING_CHOICES
    }
    if not lasting_decisions:
        return {}
    contract = saved_source.contract_file.contract
    runs = saved_source.snapshot.catalog.get_active_runs(saved_source.name)
    runs = runs.filter(pl.col("decision_count") > min(lasting_decisions))
    # The price counts have a text product as its cell spells it, but not a numeric one.
    product_column = contract.roles.product
    if product_column and contract.columns[product_column].type != "text":
        product_column = None
    products = {
        index: decision.product or decision.means or decision.value
        for index, decision in lasting_decisions.items()
    }
    prices = _load_product_prices(saved_source, runs, products.values())

    run_ids_by_product = dict(prices.group_by("product").agg(pl.col("id").unique()).iter_rows())
    runs_by_id = runs.select("id", "delivery", "decision_count").rows_by_key(
        "id", named=True, unique=True
    )

    delivery_ids = {}
    for index, decision in lasting_decisions.items():
        is_about_product = decision.column in (None, product_column)
        run_ids = run_ids_by_product.get(products[index], ()) if is_about_product else runs_by_id
        delivery_ids[decision.item] = [
            runs_by_id[run_id]["delivery"]
            for run_id in run_ids
            if runs_by_id[run_id]["decision_count"] > index
        ]
    return delivery_ids


def _find_later_sales(
    saved_source: SavedSource, items: Sequence[ReviewItem], first_days: Mapping[str, date | None]
) -> dict[str, list[str]]:
    """Return, by item id, the runs that sold the item's product on its first day or later."""
    if not items:
        return {}
    earliest_day = min(first_days[item.id] or date.min for item in items)
    runs = saved_source.counts.filter((pl.col("day") >= earliest_day).fill_null(True))
    prices = _load_product_prices(saved_source, runs, {item.product for item in items})
    sales_by_product = prices.select("product", "day", "id").unique().rows_by_key("product")
    return {
        item.id: [
            run_id
            for day, run_id in sales_by_product.get(item.product, ())
            if day is None or day >= (first_days[item.id] or date.min)
        ]
        for item in items
    }


def _load_product_prices(
    saved_source: SavedSource, runs: pl.DataFrame, products: Collection[str | None]
) -> pl.DataFrame:
    """Return the price counts of `products` in `runs`, each with its run's `id`."""
    frames = [SAVED_PRICES_SCHEMA.to_frame().with_columns(id=pl.lit(""))]
    for run_id in saved_source.snapshot.catalog.sort_run_ids(runs["id"].unique()):
        prices = read_run_prices(saved_source.snapshot, [run_id])
        product_prices = prices.filter(pl.col("product").is_in(list(products)))
        frames.append(product_prices.with_columns(id=pl.lit(run_id)))
    return pl.concat(frames, how="vertical_relaxed")
