"""Selects a source, a business day and a store among the saved runs."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise

import polars as pl

from kiosko_dq.anomalies.partition_counts import list_business_days, select_day_partitions
from kiosko_dq.contract.model import Contract
from kiosko_dq.storage.catalog import Catalog
from kiosko_dq.validation.result import ValidationResult

# A longer gap between two days is a break in the feed, whose days are not offered one by one.
_MAX_LISTED_GAP = timedelta(days=31)


@dataclass(frozen=True)
class SelectionRequest:
    """What a person or a link asks for. None means the latest source or day, or all stores."""

    source: str | None = None
    day: str | None = None
    store: str | None = None
    run: str | None = None


@dataclass(frozen=True)
class Selection:
    """The saved runs that a request resolves to, and the alternatives to choose from."""

    source: str
    day: date | None
    store: str | None
    run: str | None
    """A run that was asked for by id. It is shown whole and alone, even if it is superseded."""
    counts: pl.DataFrame
    """The selected partition counts. Empty if the store sent nothing for the day."""
    partial_run_ids: set[str]
    """The selected runs that also have other stores or days."""
    sources: list[str]
    days: list[date]
    """The source's days, the latest first. They include days on which nothing arrived."""
    stores: list[str]
    matches_request: bool
    """False if something that was asked for does not exist, and something else is selected."""

    @classmethod
    def from_request(cls, catalog: Catalog, request: SelectionRequest) -> Selection | None:
        """Resolve `request`, or return None if no run can be shown."""
        runs = catalog.runs.filter(~pl.col("id").is_in(list(catalog.damaged)))
        if runs.is_empty():
            return None
        active_runs = runs.filter("is_active")
        run_id = request.run if request.run in runs["id"] else None
        source = _resolve_source(runs, run_id, request.source)
        source_counts = catalog.get_source_counts(source)
        days = _list_days(source_counts, request.day)
        if run_id is None and not days:
            # With no day to choose from, the source's latest run is shown.
            candidates = active_runs if source_counts.height else runs
            run_id = candidates.filter(contract=source)["id"][-1]

        day = None
        if run_id:
            counts = catalog.all_counts.filter(id=run_id)
            store_names = counts["store"]
        else:
            day, counts = _select_day(source_counts, days, request.day)
            store_names = source_counts["store"]
        stores = store_names.drop_nulls().unique().sort().to_list()
        store = request.store if request.store in stores else None
        if store:
            counts = counts.filter(store=store)

        resolved = asdict(
            SelectionRequest(source, request.day if run_id else str(day), store, run_id)
        )
        return cls(
            source=source,
            day=day,
            store=store,
            run=run_id,
            counts=counts,
            partial_run_ids=_find_partial_runs(catalog, counts),
            sources=sorted({*active_runs["contract"].unique(), source}),
            days=days,
            stores=stores,
            matches_request=all(
                value in (None, resolved[name]) for name, value in asdict(request).items()
            ),
        )

    @property
    def request(self) -> SelectionRequest:
        """A request that resolves to this selection."""
        day = str(self.day) if self.day else None
        return SelectionRequest(self.source, day, self.store, self.run)

    @cached_property
    def run_ids(self) -> list[str]:
        """The selected runs, in the order in which `export` writes them."""
        ordered_counts = self.counts.sort("day", "file", "received_at")
        return ordered_counts["id"].unique(maintain_order=True).to_list()

    def filter_results(
        self, results: Sequence[ValidationResult], contract: Contract
    ) -> list[ValidationResult]:
        """Narrow `results`, which are those of `run_ids`, to the selected store and day."""
        return [
            result.filter(contract, self.store, self.day)
            if run_id in self.partial_run_ids
            else result
            for run_id, result in zip(self.run_ids, results, strict=True)
        ]

    @cached_property
    def deliveries(self) -> pl.DataFrame:
        """A row for each selected run: blocked runs first, then by quarantined row count."""
        metadata = pl.col("file", "verdict", "block_reason", "saved_at", "saved_by").first()
        row_counts = pl.col("rows", "accepted", "quarantined", "blocked").sum()
        runs = self.counts.group_by("id").agg(metadata, row_counts)
        return runs.sort(pl.col("blocked") == 0, -pl.col("quarantined"), "file", "saved_at")


def _resolve_source(runs: pl.DataFrame, run_id: str | None, requested_source: str | None) -> str:
    """Return the source of `run_id`, or else the requested source, or else the one saved last."""
    if run_id:
        return str(runs.filter(id=run_id)["contract"].item())
    active_sources = runs.filter("is_active")["contract"]
    if requested_source and requested_source in active_sources:
        return requested_source
    return str(active_sources[-1] if len(active_sources) else runs["contract"][-1])


def _list_days(source_counts: pl.DataFrame, requested_day: str | None) -> list[date]:
    """Return the saved days, the empty days between them and `requested_day`, the latest first."""
    saved_days = source_counts["day"].drop_nulls().unique().sort().to_list()
    days = set(saved_days)
    for day, next_day in pairwise(saved_days):
        if next_day - day <= _MAX_LISTED_GAP:
            days.update(day + timedelta(days=offset) for offset in range((next_day - day).days))
    if saved_days and requested_day:
        with suppress(ValueError):
            day = date.fromisoformat(requested_day)
            if saved_days[0] <= day < date.max:
                days.add(day)
    return sorted(days, reverse=True)


def _select_day(
    source_counts: pl.DataFrame, days: Sequence[date], requested_day: str | None
) -> tuple[date, pl.DataFrame]:
    """Return the requested day, or else the latest business day, and its counts."""
    latest_day = next(reversed(list_business_days(source_counts)), None)
    latest_day = latest_day or source_counts.select(pl.col("day").max()).item()
    day = next((day for day in days if str(day) == requested_day), latest_day)
    return day, select_day_partitions(source_counts, day, latest_day=latest_day)


def _find_partial_runs(catalog: Catalog, selected_counts: pl.DataFrame) -> set[str]:
    """Return the ids of the selected runs that have partitions outside `selected_counts`."""
    all_ids = catalog.all_counts["id"]
    partition_counts = Counter(all_ids.filter(all_ids.is_in(selected_counts["id"].implode())))
    return set(partition_counts - Counter(selected_counts["id"]))
