"""Small elements that several pages render.

Streamlit renders Markdown in headings and labels, so users' text must pass through `to_code_span`
or `escape_markdown` before it reaches one.
"""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any, Literal

import plotly.graph_objects as go
import polars as pl
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from kiosko_dq.files.atomic_write import sanitize_file_name
from kiosko_dq.files.directories import DASHBOARD_DIRECTORY
from kiosko_dq.services.selection import Selection
from kiosko_dq.ui import saved_runs, session, view_results
from kiosko_dq.ui.components import pickers
from kiosko_dq.ui.state import DEMO_OPTION, SAMPLE_PREFIX, SAVED_RUNS_OPTION, get_state

DEFAULT_PAGE_SIZE = 100
MONEY_COLUMN = st.column_config.NumberColumn(format="%,.2f")
_DATE_COLUMN = st.column_config.DateColumn(format="YYYY-MM-DD")
_COUNT_COLUMN = st.column_config.NumberColumn(format="%,d")

PageScope = Literal["day", "files", "source"]
"""What a page is about: a day's results, that day's whole files, or all of a source's days."""


def to_code_span(text: str) -> str:
    """Return `text` as a Markdown code span that nothing inside it can close."""
    single_line = " ".join(text.split())
    longest_backtick_run = max(map(len, re.findall("`+", single_line)), default=0)
    fence = "`" * (longest_backtick_run + 1)
    return f"{fence} {single_line} {fence}"


def escape_markdown(text: str) -> str:
    """Escape a short text for use inside a sentence, such as an amount with its currency."""
    return re.sub(r"[\\`*_\[\]<>$~:&@]", r"\\\g<0>", text)


def get_page_path(name: str) -> Path:
    return DASHBOARD_DIRECTORY / "pages" / f"{name}.py"


def render_title(name: str, scope: PageScope = "day") -> DeltaGenerator:
    """Render the page's title with its pickers, and return their container for further buttons."""
    selection = session.get_selection() if scope == "source" else session.get_view().selection
    title_bar = st.container(horizontal=True, vertical_alignment="center", key="top")
    with title_bar:
        with st.container(gap=None):
            st.title(name, anchor=False)
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
                _render_subtitle(selection, scope)
        if selection:
            pickers.render_source_picker(selection)
            if scope != "source":
                pickers.render_day_picker(selection)
            pickers.render_store_picker(selection.store, selection.stores)
    if not selection and scope == "day":
        # This checks the files, and its progress bar belongs below the title bar.
        stores = view_results.list_stores()
        with title_bar:
            pickers.render_store_picker(view_results.get_selected_store(), stores)
    return title_bar


def render_headline(sentence: str) -> None:
    """Render the page's main conclusion. `sentence` is Markdown."""
    st.subheader(sentence, anchor=False)


def render_metrics(metrics: Mapping[str, str | int]) -> None:
    with st.container(horizontal=True, gap="xsmall"):
        for label, value in metrics.items():
            text = f"{value:,}" if isinstance(value, int) else escape_markdown(value)
            st.metric(label, text, border=True)


def render_chart(
    figure: go.Figure, key: str | None = None, on_click: Callable[[], None] | None = None
) -> None:
    st.plotly_chart(
        figure,
        key=key,
        config={"displayModeBar": False},
        on_select=on_click or "ignore",
        selection_mode="points",
    )


def render_table(
    frame: pl.DataFrame, labels: Mapping[str, str] | None = None, **config: Any
) -> None:
    """Render `frame`, with only the columns that `labels` names if it is given.

    `config` has a Streamlit column configuration for any column, under its name in `frame`.
    """
    if labels:
        frame = frame.select(list(labels))
    column_config: dict[str, Any] = {}
    for name, dtype in frame.schema.items():
        default_config: Mapping[str, Any] = {}
        if dtype == pl.Date:
            default_config = _DATE_COLUMN
        elif labels and dtype.is_integer():
            default_config = _COUNT_COLUMN
        label = labels[name] if labels else name
        column_config[name] = {**config.get(name, default_config), "label": label}
    st.dataframe(frame, hide_index=True, placeholder="", column_config=column_config)


def render_pagination(row_count: int, key: str, page_size: int = DEFAULT_PAGE_SIZE) -> slice:
    """Render page numbers if there are several pages, and return the current page's rows."""
    page_count = math.ceil(row_count / page_size)
    page_number = st.pagination(page_count, key=f"{key}:{page_count}") if page_count > 1 else 1
    return slice((page_number - 1) * page_size, page_number * page_size)


def build_file_stem(suffix: str) -> str:
    """Return a download's file name without its extension: the view's name and `suffix`."""
    view = session.get_view()
    name = PurePath(view.files[0].file.name).stem if len(view.files) == 1 else view.name
    return f"{sanitize_file_name(name)}_{suffix}"


def _render_subtitle(selection: Selection | None, scope: PageScope) -> None:
    """Say what the page shows, because a phone hides the sidebar."""
    view = session.get_view()
    if selection:
        is_single_run = selection.run is not None and scope != "source"
        if saved_runs.is_synthetic():
            st.badge(DEMO_OPTION, color="violet")
        else:
            st.badge("Saved file" if is_single_run else SAVED_RUNS_OPTION, color="green")
        st.text(selection.deliveries["file"][0] if is_single_run else selection.source)
    elif scope != "source":
        if view.files[0] in get_state().sample_files:
            st.badge("Sample", color="gray")
        st.text(view.name.removeprefix(SAMPLE_PREFIX))
