"""A searchable table in which the user selects rows."""

from collections.abc import Mapping
from typing import Any

import polars as pl
import streamlit as st

from kiosko_dq.ui.components import widgets
from kiosko_dq.ui.review.decision_form import make_widget_key
from kiosko_dq.ui.review.review_state import ListState
from kiosko_dq.ui.state import render_bound_widget

_PAGE_SIZE = 500
"""Only this many rows are sent to the browser at a time. Select all still covers every page."""
_ROW_HEIGHT = 30
_WRAPPED_ROW_HEIGHT = 65
"""Streamlit wraps a cell's text only in rows that are higher than 4 rem."""
_HEADER_HEIGHT = 38
_MAX_VISIBLE_ROWS = 14
_COLUMN_WIDTHS = {"text": 400, "description": 225, "money": 82, "lines": 55}
"""Without these, the table divides its width evenly and cuts off the sentences."""
_COLUMN_FORMATS: dict[object, Any] = {
    pl.Date: st.column_config.DateColumn(format="YYYY-MM-DD"),
    pl.Int64: st.column_config.NumberColumn(format="%,d"),
    pl.Float64: widgets.MONEY_COLUMN,
}


def render_search_box(list_state: ListState, name: str) -> None:
    """Draw the search box of the list `name`. A new search clears the selection."""

    def set_search_text(text: str) -> None:
        list_state.search_text = text
        list_state.reset_selection()

    render_bound_widget(
        st.text_input,
        "Find",
        list_state.search_text,
        set_search_text,
        key=f"search_{name}",
        placeholder="Find",
        label_visibility="collapsed",
        width=200,
    )


def render_selectable_list(
    list_state: ListState,
    name: str,
    table: pl.DataFrame,
    labels: Mapping[str, str],
    *,
    wrap_text: bool = False,
) -> list[str]:
    """Draw the columns of `table` that `labels` names, and return each selected row's `id`.

    A column that has only nulls is left out.
    """
    if table.is_empty():
        return []
    all_ids = table["id"].to_list()
    selected_ids = set(list_state.selected_ids).intersection(all_ids)
    page_slice = _render_list_controls(list_state, name, all_ids, len(selected_ids))
    page = table[page_slice]
    page_ids = all_ids[page_slice]
    key = f"{name}_{make_widget_key(page_ids, list_state.revision)}"

    def record_selection() -> None:
        selection = st.session_state[key]["selection"]
        if not selection["rows"] and selection.get("cells"):
            list_state.select_items([page_ids[index] for index, _ in selection["cells"]])
        else:
            item_ids = merge_page_selection(list_state.selected_ids, page_ids, selection["rows"])
            list_state.select_items(item_ids)

    row_height = _WRAPPED_ROW_HEIGHT if wrap_text else _ROW_HEIGHT
    columns = [column for column in labels if page[column].count()]
    selected_indexes = [index for index, row_id in enumerate(page_ids) if row_id in selected_ids]
    st.container(key=f"list_{name}").dataframe(
        page[columns],
        key=key,
        on_select=record_selection,
        selection_mode=["multi-row", "single-cell"],
        selection_default={"selection": {"rows": selected_indexes}},
        hide_index=True,
        placeholder="",
        height=row_height * min(page.height, _MAX_VISIBLE_ROWS) + _HEADER_HEIGHT,
        row_height=row_height,
        column_config={
            column: _COLUMN_FORMATS.get(type(page[column].dtype), {})
            | {"label": labels[column], "width": _COLUMN_WIDTHS.get(column)}
            for column in columns
        },
    )
    return [row_id for row_id in all_ids if row_id in selected_ids]


def merge_page_selection(
    selected_ids: list[str], page_ids: list[str], ticked_indexes: list[int]
) -> list[str]:
    """Return the ticked rows of the page in view, and the `selected_ids` of the other pages."""
    shown_ids = set(page_ids)
    other_ids = [row_id for row_id in selected_ids if row_id not in shown_ids]
    return [*other_ids, *(page_ids[index] for index in ticked_indexes)]


def _render_list_controls(
    list_state: ListState, name: str, all_ids: list[str], selected_count: int
) -> slice:
    """Draw the selection buttons and the page numbers, and return the current page's rows."""
    if len(all_ids) == 1:
        return slice(1)
    reset_selection = list_state.reset_selection
    with st.container(horizontal=True, vertical_alignment="center"):
        label = f"Select all {len(all_ids):,}"
        st.button(label, f"all_{name}", on_click=reset_selection, args=[all_ids])
        # It is always drawn, so that a first selection does not move the list under the pointer.
        st.button(
            "Select none", f"none_{name}", on_click=reset_selection, disabled=not selected_count
        )
        return widgets.render_pagination(len(all_ids), name, _PAGE_SIZE)
