"""Choosing the source of uploaded files: the sidebar's box, and the prompt when several match."""

import streamlit as st

from kiosko_dq.ui import session
from kiosko_dq.ui.components import icons, widgets
from kiosko_dq.ui.state import get_state, render_bound_widget
from kiosko_dq.ui.view import View, load_sources


def format_source_label(name: str) -> str:
    return f"{name} (not saved)" if name in get_state().contract.edits else name


def render_source_box(view: View) -> None:
    contract_files, errors = load_sources()
    for error in errors:
        icons.render_text(icons.WARNING, str(error))

    def assign_source(name: str | None) -> None:
        for open_file in view.files:
            open_file.source = name

    labels = {name: format_source_label(name) for name in contract_files}
    render_bound_widget(
        st.selectbox,
        "Source",
        view.source,
        assign_source,
        # The browser keeps showing a selected option's old label until the key changes.
        key="unsaved_source" if view.has_unsaved_contract else "source",
        options=labels,
        index=None,
        format_func=labels.__getitem__,
        placeholder="Choose one" if view.candidate_sources else "New columns",
        help="The feed that the file belongs to. Each source has its own rules, prices and days.",
    )


def render_source_prompt(view: View) -> None:
    """Ask which of the candidate sources of `view` the files belong to."""
    source_count = len(view.candidate_sources)
    widgets.render_headline(f"{source_count} sources have these columns. Which one is this?")
    st.write("Each source has its own prices and its own saved days.")
    with st.container(horizontal=True):
        for name in view.candidate_sources:
            label = widgets.to_code_span(format_source_label(name))
            st.button(label, key=f"is:{name}", on_click=session.select_source, args=[name])
