"""Loads the rows of review items, for display and for patching."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import batched

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import StorageError
from kiosko_dq.pricing.price_book import PriceBook
from kiosko_dq.reports.row_listing import format_typed_rows
from kiosko_dq.review.cause_table import CAUSE_KEY
from kiosko_dq.review.review_items import ReviewItem, get_cause_keys
from kiosko_dq.review.suggestions import Suggestion, suggest_patches
from kiosko_dq.review.warned_prices import filter_rows_by_price
from kiosko_dq.rules.outcomes import format_rule_code
from kiosko_dq.services.price_history import load_learned_prices
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.storage.run import Run
from kiosko_dq.table import dq_columns
from kiosko_dq.validation.result import select_source_columns
from kiosko_dq.validation.row_filters import has_failed_rule

_RUN_BATCH_SIZE = 25
"""Runs are read in batches, so that the first page of rows does not wait for a year of runs."""
_EARLIER_WARNING_REASON = "the price was flagged on an earlier day"
_PRICE_KEY = ["product", "price"]


def iter_flagged_rows(queue: ReviewQueue, items: list[ReviewItem]) -> Iterator[pl.DataFrame]:
    """Yield the flagged rows of `items` with their run, delivery and file, latest days first."""
    cause_keys = get_cause_keys(items)
    run_ids = _iter_distinct_run_ids(queue.iter_item_locations(items))
    for batch_ids in batched(run_ids, _RUN_BATCH_SIZE, strict=False):
        flagged_rows, row_causes = queue.read_flagged_rows(list(batch_ids))
        item_causes = row_causes.join(cause_keys, on=CAUSE_KEY, how="semi", nulls_equal=True)
        if item_causes.height:
            yield flagged_rows[item_causes["row"].unique().sort()]


def iter_item_rows(queue: ReviewQueue, items: list[ReviewItem]) -> Iterator[pl.DataFrame]:
    """Yield the flagged rows of `items`, then the later sales at prices that only warned."""
    yield from iter_flagged_rows(queue, items)
    warned_items = [item for item in items if item.kind == "price" and item.lines > item.held]
    if warned_items:
        yield from _iter_sales_since_warning(queue, warned_items)


def collect_rows(frames: Iterator[pl.DataFrame], max_rows: int | None = None) -> pl.DataFrame:
    """Concatenate `frames`, and stop consuming them once there are `max_rows` rows."""
    collected_frames = []
    row_count = 0
    for frame in frames:
        collected_frames.append(frame)
        row_count += frame.height
        if max_rows is not None and row_count >= max_rows:
            break
    if not collected_frames:
        return pl.DataFrame()
    return pl.concat(collected_frames, how="diagonal_relaxed")[:max_rows]


def select_display_columns(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each row's file, line and reasons, its raw text if it is malformed, and its cells."""
    if rows.is_empty():
        return rows
    leading_columns = [dq_columns.FILE, dq_columns.LINE, dq_columns.REASONS]
    if dq_columns.RAW_TEXT in rows and rows[dq_columns.RAW_TEXT].count():
        leading_columns.append(dq_columns.RAW_TEXT)
    return rows[leading_columns].hstack(select_source_columns(rows))


def load_suggestions(queue: ReviewQueue, rows: pl.DataFrame) -> list[Suggestion]:
    """Return suggested patches for the flagged `rows`, from the prices of all the saved days."""
    rule_set = queue.saved_source.rule_set
    learned_prices = load_learned_prices(
        queue.saved_source.snapshot, rule_set.contract, before=date.max
    )
    return suggest_patches(rows, rule_set, PriceBook.from_rule_set(rule_set, learned_prices))


def _iter_distinct_run_ids(daily_locations: Iterator[pl.DataFrame]) -> Iterator[str]:
    """Yield each run's id once, although a run can have rows on several days."""
    seen_ids: set[str] = set()
    for locations in daily_locations:
        new_ids = sorted(set(locations["run"]) - seen_ids)
        seen_ids.update(new_ids)
        yield from new_ids


def _iter_sales_since_warning(
    queue: ReviewQueue, items: list[ReviewItem]
) -> Iterator[pl.DataFrame]:
    """Yield the unflagged rows at the prices of `items`, from the days after the first warning."""
    item_prices = pl.DataFrame([{"product": item.product, "price": item.price} for item in items])
    warnings = queue.warned_sales.join(item_prices, on=_PRICE_KEY)
    last_day = max(item.last_day or date.min for item in items)
    for day, run_ids in reversed(queue.daily_prices.get_run_ids_by_day().items()):
        earlier_warnings = warnings.filter(pl.col("asked_on") < day)
        if day > last_day or earlier_warnings.is_empty():
            continue
        store_prices = (
            queue.daily_prices.load_day(day, run_ids)
            .filter(pl.col("quiet_rows") > 0)
            .join(earlier_warnings, on=_PRICE_KEY, how="semi")
        )
        day_counts = queue.saved_source.counts.filter(pl.col("accepted") > 0, day=day)
        store_counts = day_counts.join(store_prices, on="store", how="semi", nulls_equal=True)
        for run_id in store_counts["id"].unique().sort():
            with suppress(StorageError):
                run = queue.saved_source.snapshot.open_run(run_id, verify=False)
                yield from _iter_unflagged_rows(run, store_prices, day=day, contract=queue.contract)


def _iter_unflagged_rows(
    run: Run, store_prices: pl.DataFrame, *, day: date, contract: Contract
) -> Iterator[pl.DataFrame]:
    """Yield the run's accepted, unflagged rows at `store_prices`, in the form of flagged rows."""
    flagged_rows = pl.concat(run.iter_flagged_rows(has_failed_rule("price")))
    flagged_lines = flagged_rows[dq_columns.LINE].implode()
    annotations = {
        dq_columns.FILE: pl.lit(run.record.file_name),
        dq_columns.REASONS: pl.lit(_EARLIER_WARNING_REASON),
        dq_columns.QUARANTINE_FLAG: pl.lit(False),
        dq_columns.RULES: pl.lit(format_rule_code("price", contract.roles.price_column)),
    }
    for accepted_rows in run.iter_accepted_rows():
        unflagged_rows = accepted_rows.filter(~accepted_rows[dq_columns.LINE].is_in(flagged_lines))
        matching_rows = filter_rows_by_price(unflagged_rows, store_prices, day, contract)
        if matching_rows.height:
            cells = format_typed_rows(select_source_columns(matching_rows), contract.time_zone)
            yield cells.hstack(matching_rows[[dq_columns.LINE]].with_columns(**annotations))
