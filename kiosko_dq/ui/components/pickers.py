"""The boxes beside a page's title that select a source, a day and a store for every page."""

from collections.abc import Sequence
from datetime import date
from functools import partial

import streamlit as st

from kiosko_dq.services.selection import Selection, SelectionRequest
from kiosko_dq.ui import saved_runs, session
from kiosko_dq.ui.state import SAVED_RUNS_OPTION, get_state, render_bound_widget

# Every option is sent to the browser on each rerun.
_MAX_STORE_OPTIONS = 2_000
_render_picker = partial(render_bound_widget, st.selectbox, width=160, label_visibility="collapsed")


def render_source_picker(selection: Selection) -> None:
    if len(selection.sources) > 1:
        _render_picker(
            "Source",
            selection.source,
            _select_source,
            key="saved_source",
            options=selection.sources,
        )


def render_day_picker(selection: Selection) -> None:
    def select_day(day: date | None) -> None:
        saved_runs.update_query(source=selection.source, day=day, store=selection.store, run=None)

    if selection.days:
        _render_picker(
            "Day",
            selection.day,
            select_day,
            key="day",
            options=selection.days,
            index=None if selection.run else 0,
            placeholder="Choose a day",
            format_func=lambda day: f"{day:%a} {day}",
        )


def render_store_picker(selected_store: str | None, stores: Sequence[str]) -> None:
    if len(stores) < 2:
        return
    options = list(stores[:_MAX_STORE_OPTIONS])
    if selected_store and selected_store not in options:
        options.append(selected_store)
    _render_picker(
        "Store",
        selected_store,
        _select_store,
        key="store",
        options=options,
        index=None,
        placeholder="All stores",
    )


def _select_source(source: str) -> None:
    state = get_state()
    state.query = SelectionRequest(source)
    if not session.get_view().selection:
        state.selected_option = SAVED_RUNS_OPTION


def _select_store(store: str | None) -> None:
    if selection := session.get_view().selection:
        saved_runs.adopt_selection(selection)
        if store and store not in selection.stores:
            saved_runs.update_query(run=None)
    saved_runs.update_query(store=store)
