"""Loads from a snapshot all that the validation of some deliveries depends on."""

from collections.abc import Collection
from datetime import date
from itertools import islice
from typing import Any

import polars as pl

from kiosko_dq.anomalies.thresholds import HISTORY_WINDOW_DAYS
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.history import RECENT_FILE_COUNT, History
from kiosko_dq.delivery.line_references import expand_line_ranges, parse_references
from kiosko_dq.services.delivery_lookup import list_possibly_saved_ids
from kiosko_dq.services.duplicate_candidates import is_day_within, load_candidates
from kiosko_dq.services.price_history import load_learned_prices, load_prices_by_day
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.table.parallel import run_concurrently

_MAX_DAMAGE_NOTES = 5


def load_history(
    snapshot: Snapshot, statistics: BatchStatistics, excluded_run_ids: Collection[str] = ()
) -> History:
    """Return the history of the deliveries in `statistics`.

    It leaves out their own earlier runs, and the runs `excluded_run_ids`.
    """
    catalog = snapshot.catalog
    contract = statistics.contract
    partitions = statistics.partitions
    notes = list(islice(catalog.damaged.values(), _MAX_DAMAGE_NOTES))
    if statistics.read_error:
        return History(notes=tuple(notes))
    first_day: date | None = next(iter(statistics.first_days), None)
    runs = catalog.get_active_runs(contract.name)
    if runs.is_empty():
        return History(snapshot.read_imported_prices(contract.name, first_day), notes=tuple(notes))

    delivery_ids = list_possibly_saved_ids(statistics.deliveries, runs)
    ignored_ids = {*excluded_run_ids, *runs.filter(pl.col("delivery").is_in(delivery_ids))["id"]}
    is_other_run = ~pl.col("id").is_in(list(ignored_ids))
    source_counts = catalog.get_source_counts(contract.name)
    prices, candidates = run_concurrently(
        statistics.table.row_count,
        lambda: load_learned_prices(snapshot, contract, first_day, ignored_ids),
        lambda: load_candidates(snapshot, statistics, ignored_ids, delivery_ids),
    )
    is_recent = is_day_within(partitions.frame, HISTORY_WINDOW_DAYS, 0)
    series_prices = {}
    if len(statistics.first_days) > 1:
        is_in_series = pl.col("day").is_between(first_day, statistics.first_days[-1], "left")
        series_counts = source_counts.select("id", "day", "accepted").filter(
            is_other_run, is_in_series
        )
        series_prices = load_prices_by_day(snapshot, contract, series_counts)
    previous_runs = _find_previous_runs(statistics, runs, delivery_ids)
    missing_newlines = runs.filter(is_other_run, blocked=0)["lacks_final_newline"].drop_nulls()
    return History(
        prices=prices,
        series_prices=series_prices,
        partition_counts=source_counts.filter(is_other_run, is_recent),
        candidate_rows=candidates.rows,
        partition_links=candidates.links,
        received_times={index: run["received_at"] for index, run in previous_runs.items()},
        displacing_lines={
            index: _list_displacing_lines(run["line_references"])
            for index, run in previous_runs.items()
            if run["line_references"]
        },
        missing_newlines=missing_newlines.tail(RECENT_FILE_COUNT).to_list(),
        notes=tuple(dict.fromkeys([*notes, *candidates.notes])),
    )


def _find_previous_runs(
    statistics: BatchStatistics, runs: pl.DataFrame, delivery_ids: list[str]
) -> dict[int, dict[str, Any]]:
    """Return the row of `runs` for each delivery of the batch that has one, by its index."""
    batch_runs = runs.filter(pl.col("delivery").is_in(delivery_ids))
    runs_by_delivery = {run["delivery"]: run for run in batch_runs.iter_rows(named=True)}
    return {
        index: runs_by_delivery[delivery.id]
        for index, delivery in enumerate(statistics.deliveries)
        if delivery.has_id_in(runs_by_delivery)
    }


def _list_displacing_lines(references_json: str) -> list[int]:
    references = parse_references(references_json)
    ranges = (line_range for reference in references for line_range in reference.displacing_ranges)
    return expand_line_ranges(ranges).to_list()
