"""Builds a source's review items from cached daily aggregates of its saved runs."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path

import polars as pl

from kiosko_dq.anomalies.exemptions import list_day_decisions
from kiosko_dq.anomalies.partition_counts import list_business_days
from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import StorageError
from kiosko_dq.pricing.learned_prices import LEARNED_PRICES_SCHEMA
from kiosko_dq.review.cause_table import (
    CAUSE_KEY,
    CAUSES_SCHEMA,
    cast_causes,
    list_row_causes,
    sum_causes,
)
from kiosko_dq.review.conflict_groups import CONFLICT_CAUSES_SCHEMA, list_conflict_causes
from kiosko_dq.review.corrections import compute_disputed_amounts
from kiosko_dq.review.day_causes import group_anomaly_causes, list_anomaly_causes
from kiosko_dq.review.review_items import ReviewItem, build_items, get_cause_keys
from kiosko_dq.review.warned_prices import add_unflagged_sales, sum_sales_since_warning
from kiosko_dq.ruleset.decisions import DecisionLog
from kiosko_dq.services.price_history import open_daily_prices
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.storage.daily_aggregates import (
    DailyAggregate,
    RunIdsByDay,
    list_distinct_run_ids,
    split_by_day,
)
from kiosko_dq.storage.run import Run, RunTable
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.table import dq_columns
from kiosko_dq.table.parallel import map_in_parallel

ANOMALY_WINDOW_DAYS = 31
"""An anomalous day is an item only while it is among this many of the latest days."""
_UNDATED = date.min
"""Aggregates are keyed by day, so rows that have no business day are kept under this one."""
_FAILURE_COUNT_COLUMNS = (
    r"^((completeness|validity|consistency|accuracy)_flagged|cause_correction)$"
)


@dataclass(frozen=True)
class ReviewQueue:
    """The review items of one source. Each property is computed once, on first use."""

    saved_source: SavedSource

    @property
    def contract(self) -> Contract:
        return self.saved_source.contract_file.contract

    @cached_property
    def decisions(self) -> DecisionLog:
        """The source's decision log, preceded by the approvals that its contract states."""
        stored_log = self.saved_source.snapshot.get_decisions(self.saved_source.name)
        return stored_log.with_contract_approvals(self.contract.prices.approvals)

    @cached_property
    def all_items(self) -> list[ReviewItem]:
        """The open and the closed items, in descending order of the amount at stake."""
        if self.saved_source.counts.is_empty():
            return []
        causes = pl.concat([self._row_item_causes, cast_causes(self._load_day_causes())])
        return build_items(causes, self.contract, self.decisions)

    @cached_property
    def row_items(self) -> list[ReviewItem]:
        """Those of `all_items` that are not anomalous days, which take longer to find."""
        if self.saved_source.counts.is_empty():
            return []
        return build_items(self._row_item_causes, self.contract, self.decisions)

    def find_items(self, item_ids: Collection[str]) -> list[ReviewItem]:
        """Return those of `all_items` that have one of `item_ids`."""
        ids = set(item_ids)
        items = [item for item in self.row_items if item.id in ids]
        if len(items) < len(ids):
            items = [item for item in self.all_items if item.id in ids]
        return items

    @cached_property
    def _row_item_causes(self) -> pl.DataFrame:
        row_causes = self.total_causes
        warned_causes = row_causes.filter(pl.col("lines") > pl.col("held"), kind="price")
        if warned_causes.height:
            row_causes = cast_causes(add_unflagged_sales(row_causes, self.warned_sales))
        return row_causes

    @cached_property
    def open_items(self) -> list[ReviewItem]:
        """The items that no decision has closed."""
        return [item for item in self.all_items if not item.decided]

    @cached_property
    def daily_causes(self) -> DailyAggregate:
        """The causes of each day's flagged rows by run, in `CAUSES_SCHEMA`."""
        source = self.saved_source
        has_failures = pl.sum_horizontal(pl.col(_FAILURE_COUNT_COLUMNS)) > 0
        run_days = source.counts.filter(has_failures).select(
            "id", pl.col("day").fill_null(_UNDATED)
        )
        return DailyAggregate(
            source.snapshot, f"causes/{source.name}", run_days, self._compute_causes, sum_causes
        )

    @cached_property
    def total_causes(self) -> pl.DataFrame:
        """`daily_causes` summed over all days, with one row for each cause."""
        return cast_causes(self.daily_causes.load_total(CAUSES_SCHEMA.to_frame()))

    @cached_property
    def daily_prices(self) -> DailyAggregate:
        """Each day's accepted prices by store, in `LEARNED_PRICES_SCHEMA`."""
        partition_counts = self.saved_source.counts.select("id", "day", "accepted")
        return open_daily_prices(self.saved_source.snapshot, self.contract, partition_counts)

    @cached_property
    def warned_sales(self) -> pl.DataFrame:
        """The prices that were accepted with a warning, and their unflagged sales since then."""
        aggregate = replace(
            self.daily_prices,
            name=f"asked/{self.saved_source.name}",
            compute_days=self.daily_prices.iter_days,
            combine=sum_sales_since_warning,
        )
        return aggregate.load_total(LEARNED_PRICES_SCHEMA.to_frame())

    def iter_item_locations(self, items: list[ReviewItem]) -> Iterator[pl.DataFrame]:
        """Yield a frame for each day, the latest first, that says where `items` have rows.

        Its columns are the item's `id`, the `run` that has the rows, and the day as `first_day`.
        """
        cause_keys = get_cause_keys([item for item in items if not item.is_day_item])
        day_ranges = {(item.first_day or _UNDATED, item.last_day or _UNDATED) for item in items}
        for day, run_ids in reversed(self.daily_causes.get_run_ids_by_day().items()):
            is_in_range = any(first_day <= day <= last_day for first_day, last_day in day_ranges)
            if is_in_range or day == _UNDATED:
                causes = self.daily_causes.load_day(day, run_ids)
                locations = cause_keys.join(causes, on=CAUSE_KEY, nulls_equal=True)
                yield locations.select("id", "run", "first_day")

    def find_run_ids(self, items: list[ReviewItem]) -> dict[str, list[str]]:
        """Return the ids of the runs that have each item's flagged rows, by item id."""
        run_ids_by_item: dict[str, list[str]] = {item.id: [] for item in items}
        for locations in self.iter_item_locations(items):
            for item_id, run_id in locations.select("id", "run").iter_rows():
                run_ids_by_item[item_id].append(run_id)
        return {
            item_id: list(dict.fromkeys(run_ids)) for item_id, run_ids in run_ids_by_item.items()
        }

    def correct_first_day(self, item: ReviewItem) -> ReviewItem:
        """Return `item` with a `first_day` that ignores misdated rows, such as a sale of 1970."""
        if item.first_day in self._business_days:
            return item
        item_days = {
            day for locations in self.iter_item_locations([item]) for day in locations["first_day"]
        }
        return replace(item, first_day=min(item_days & self._business_days, default=item.first_day))

    def read_flagged_rows(self, run_ids: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the flagged rows of the readable runs among `run_ids`, and those rows' causes.

        The causes are in `CAUSES_SCHEMA`, with `row` as an index into the first frame.
        """

        def read_run(run_id: str) -> tuple[pl.DataFrame, pl.DataFrame] | None:
            try:
                run = self.saved_source.snapshot.open_run(run_id, verify=False)
                return _read_run_failures(run)
            except StorageError:
                return None

        run_failures = [failures for failures in map_in_parallel(read_run, run_ids) if failures]
        if not run_failures:
            return pl.DataFrame(), CAUSES_SCHEMA.to_frame().with_row_index("row")
        flagged_rows = pl.concat([rows for rows, _ in run_failures], how="diagonal")
        conflict_causes = pl.concat([causes for _, causes in run_failures], how="diagonal")
        return flagged_rows, list_row_causes(flagged_rows.rechunk(), conflict_causes)

    @cached_property
    def _business_days(self) -> set[date]:
        return set(list_business_days(self.saved_source.counts))

    def _compute_causes(self, run_ids_by_day: RunIdsByDay) -> list[pl.DataFrame]:
        """Return, for each day, the causes of the rows that its runs flagged, summed by run."""
        snapshot = self.saved_source.snapshot
        run_ids = snapshot.catalog.sort_run_ids(list_distinct_run_ids(run_ids_by_day))
        _, row_causes = self.read_flagged_rows(run_ids)
        run_days = pl.DataFrame({"day": list(run_ids_by_day), "run": list(run_ids_by_day.values())})
        causes = (
            sum_causes(row_causes, "run", pl.col("first_day").fill_null(_UNDATED).alias("day"))
            .join(run_days.explode("run"), on=["day", "run"], how="semi")
            .drop("name", "why")
        )
        descriptions = self._describe_prices(causes.filter(kind="price"))
        causes = causes.join(descriptions, on=["day", "product", "price"], how="left")
        return split_by_day(causes, run_ids_by_day)

    def _describe_prices(self, price_causes: pl.DataFrame) -> pl.DataFrame:
        """Return the `name` and the failure code `why` of each `day`, `product` and `price`."""
        snapshot = self.saved_source.snapshot
        price_key = ["product", "price"]
        # Any one run that has a price can describe it, so the day's others are not opened.
        sources = price_causes.sort("run").unique(["day", *price_key], keep="first")
        frames = [CAUSES_SCHEMA.to_frame().select("run", *price_key, "name", "why")]
        for run_id in snapshot.catalog.sort_run_ids(sources["run"].unique()):
            with suppress(StorageError):
                prices = snapshot.open_run(run_id, verify=False).get_price_counts()
                flagged_prices = prices.lazy().filter("flagged").with_columns(run=pl.lit(run_id))
                frames.append(flagged_prices.select(frames[0].columns).collect())
        descriptions = pl.concat(frames).unique(["run", *price_key], keep="first")
        return sources.join(descriptions, on=["run", *price_key])["day", *price_key, "name", "why"]

    def _load_day_causes(self) -> pl.DataFrame:
        """Return the causes of the anomalies on the latest `ANOMALY_WINDOW_DAYS`."""
        if not self._business_days:
            return CAUSES_SCHEMA.to_frame()
        source = self.saved_source
        last_day = max(self._business_days)
        first_day = max(min(self._business_days), last_day - timedelta(ANOMALY_WINDOW_DAYS - 1))

        def compute_day_causes(run_ids_by_day: RunIdsByDay) -> Iterator[pl.DataFrame]:
            return (list_anomaly_causes(source.get_daily_status(day)) for day in run_ids_by_day)

        # A day's cache entry is named after its ids, so the hash of its other inputs joins them.
        input_hashes = [
            {"day": day, "id": self._hash_status_inputs(day)}
            for day in pl.date_range(first_day, last_day, eager=True)
        ]
        run_days = source.counts.select("day", "id").filter(
            pl.col("day").is_between(first_day, last_day)
        )
        cache_keys = pl.concat([run_days, pl.DataFrame(input_hashes)])
        aggregate = DailyAggregate(
            source.snapshot, f"anomalies/{source.name}", cache_keys, compute_day_causes, sum_causes
        )
        anomaly_causes = cast_causes(aggregate.load_total(CAUSES_SCHEMA.to_frame()))
        return group_anomaly_causes(anomaly_causes, self._business_days)

    def _hash_status_inputs(self, day: date) -> str:
        """Return a hash of what the status of `day` depends on, apart from that day's runs."""
        source = self.saved_source
        earlier_row_count = source.counts.select(
            pl.col("rows").filter(pl.col("day") < day).sum()
        ).item()
        control_totals = source.control_totals[0]
        day_totals = None
        if control_totals is not None:
            day_totals = control_totals.filter(day=day).sort("store").rows()
        decisions = list_day_decisions(self.decisions, day)
        deletions = [deletion for deletion in source.deletions if deletion.day == day]
        inputs = (source.contract_file.text, earlier_row_count, day_totals, decisions, deletions)
        return hashlib.sha256(repr(inputs).encode()).hexdigest()


def load_review_queue(home: Path, source_name: str) -> ReviewQueue:
    """Return the queue of `source_name` at the latest commit of `home`."""
    return ReviewQueue(SavedSource(RunStore(home).load_snapshot(), source_name))


def _read_run_failures(run: Run) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a run's flagged rows with their run, delivery and file, and its key conflicts."""
    flagged_rows = run.read_table(RunTable.FLAGGED)
    origin = {
        dq_columns.RUN: run.id,
        dq_columns.DELIVERY: run.delivery_id,
        dq_columns.FILE: run.record.file_name,
    }
    added_columns = [
        pl.Series(name, [value]).new_from_index(0, flagged_rows.height)
        for name, value in origin.items()
    ]
    if run.record.corrects:
        added_columns.append(compute_disputed_amounts(flagged_rows, run.get_duplicate_rows()))
    conflict_causes = CONFLICT_CAUSES_SCHEMA.to_frame()
    if run.summary["repeated_keys"]["collisions"]:
        is_correction = bool(run.record.corrects)
        conflict_causes = list_conflict_causes(run, run.id, is_correction=is_correction)
    return flagged_rows.hstack(added_columns), conflict_causes
