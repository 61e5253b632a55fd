"""The rows of the selected review items."""

from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.export.writers import serialize_rows
from kiosko_dq.reports import html
from kiosko_dq.reports.row_listing import RowListing, get_row_locations
from kiosko_dq.review.review_items import DISMISS, ReviewItem
from kiosko_dq.services.item_rows import collect_rows, iter_item_rows, select_display_columns
from kiosko_dq.services.key_conflicts import load_conflict_versions
from kiosko_dq.services.review_queue import ReviewQueue, load_review_queue
from kiosko_dq.table import dq_columns
from kiosko_dq.ui import saved_runs
from kiosko_dq.ui.components import downloads, widgets
from kiosko_dq.ui.review.decision_form import DecisionForm, make_widget_key
from kiosko_dq.ui.review.patch_editor import render_patch_editor

_MAX_LOADED_ROWS = 100
_PAGE_SIZE = 10


def render_item_rows(
    queue: ReviewQueue, items: list[ReviewItem], form: DecisionForm, *, editor_only: bool = False
) -> None:
    """Draw the latest rows of `items`, as a listing or in the editor.

    With `editor_only`, the rows are drawn only while the user edits them.
    """
    item_ids = [item.id for item in items]
    home = queue.saved_source.snapshot.home
    source_name = queue.saved_source.name

    def load_latest_rows() -> pl.DataFrame:
        return collect_rows(iter_item_rows(queue, items), _MAX_LOADED_ROWS)

    def export_all_rows() -> bytes:
        current_queue = load_review_queue(home, source_name)
        all_rows = collect_rows(iter_item_rows(current_queue, items))
        return serialize_rows([select_display_columns(all_rows)], "csv")

    rows = saved_runs.get_or_compute("rows", (source_name, item_ids), load_latest_rows)
    if dq_columns.DELIVERY not in rows:
        return
    key = make_widget_key(item_ids)
    is_editing = False
    with st.container(horizontal=True, vertical_alignment="center"):
        if saved_runs.is_editable():
            needs_patch = all(item.choices == [DISMISS] for item in items)
            is_editing = st.toggle("Fix in place", value=needs_patch, key=f"fix_{key}")
        total_row_count = sum(item.lines for item in items if not item.is_day_item)
        if rows.height == _MAX_LOADED_ROWS < total_row_count:
            st.caption(f"The latest {rows.height} of {total_row_count:,} lines.", width="content")
            file_name = f"{source_name}_rows.csv"
            downloads.render_download_button("All of them", file_name, export_all_rows)
    if is_editing:
        # Later sales at a price that only warned are not flagged, so they cannot be patched.
        render_patch_editor(queue, rows.filter(rows[dq_columns.DELIVERY].is_not_null()), form)
    elif not editor_only:
        listing_slot = st.container()
        page_slice = widgets.render_pagination(rows.height, f"rows_{key}", _PAGE_SIZE)
        # One price's summary gives the reason, which would push the cells out of a narrow panel.
        is_one_price = len(items) == 1 and items[0].kind == "price"
        has_other_failures = (
            rows[dq_columns.RULES].n_unique() > 1 or "|" in rows[dq_columns.RULES][0]
        )
        listing = RowListing.from_flagged_rows(
            rows[page_slice], show_reasons=has_other_failures or not is_one_price, is_narrow=True
        )
        listing_slot.html(html.render_listing(listing))


def render_conflict_versions(queue: ReviewQueue, item: ReviewItem) -> None:
    """Draw the copies in a key conflict, with the cells that differ marked."""
    copies, versions = saved_runs.get_or_compute(
        "versions", item.id, partial(load_conflict_versions, queue, item)
    )
    listing = RowListing.from_rows(
        copies,
        {"Version": versions} | get_row_locations(copies),
        marked_columns=copies[dq_columns.DIFFERING_COLUMNS].to_list(),
        shaded_rows=(versions % 2 == 0).to_list(),
    )
    st.html(html.render_listing(listing))
