"""Cached reads of the saved runs, for the Review and Prices pages."""

from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.reports.review_report import build_item_table
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services.price_queries import load_product_prices
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.ui import saved_runs, session

_MAX_CACHED_SOURCES = 4


def get_review_queue(source_name: str) -> ReviewQueue:
    """Return the source's queue. All sessions share it, so it is only for reading."""
    source = saved_runs.get_saved_source(source_name)
    cache_key = (source_name, source.contract_file.text)
    return saved_runs.get_or_compute(
        "review", cache_key, partial(ReviewQueue, source), max_entries=_MAX_CACHED_SOURCES
    )


def get_item_table(queue: ReviewQueue, store: str | None) -> pl.DataFrame:
    """Return the table of the queue's items, or of those that have rows in `store`."""

    def compute_table() -> pl.DataFrame:
        with st.spinner("Reading the days that are new to this page", show_time=True):
            return build_item_table(queue.all_items)

    cache_key = (queue.saved_source.name, queue.saved_source.contract_file.text)
    table = saved_runs.get_or_compute(
        "items", cache_key, compute_table, max_entries=_MAX_CACHED_SOURCES
    )
    return table.filter(pl.col("stores").list.contains(store)) if store else table


def is_draft_in_view() -> bool:
    """Return whether the contract in view exists only in this session and has no saved runs."""
    view = session.get_view()
    return view.has_unsaved_contract and not _has_saved_runs(view.source or "")


def get_product_prices(rule_set: RuleSet, product: str) -> pl.DataFrame:
    """Return the frame of `load_product_prices`, also for a source that has no saved runs."""
    source_name = rule_set.contract.name
    queue = get_review_queue(source_name) if _has_saved_runs(source_name) else None
    cache_key = (source_name, rule_set.history.files, product)
    return saved_runs.get_or_compute(
        "product prices", cache_key, partial(load_product_prices, rule_set, queue, product)
    )


def _has_saved_runs(source_name: str) -> bool:
    return saved_runs.get_catalog().get_source_counts(source_name).height > 0
