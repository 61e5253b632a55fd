"""Paginated tables of rows. One page goes to the browser, and the search covers all pages."""

from collections.abc import Callable, Iterable
from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.reports import html
from kiosko_dq.reports.row_listing import RowListing, format_typed_rows, match_rows
from kiosko_dq.ui import session, view_results
from kiosko_dq.ui.components import widgets
from kiosko_dq.validation.result import ALL_ROWS, ValidationResult

_PAGE_SIZE = 25
# A table with no more rows than this can be read at a glance, and gets no search box.
_MAX_ROWS_WITHOUT_SEARCH = 10

Search = Callable[[pl.DataFrame, str], pl.Series]
"""Returns a Boolean mask of the rows that match the search text."""
Layout = Callable[[pl.DataFrame], RowListing]
"""Turns one page of rows into the listing that is rendered."""
_RowLoader = Callable[[slice], Iterable[pl.DataFrame]]


def render_flagged_rows(
    key: str,
    result: ValidationResult,
    predicate: pl.Expr,
    row_count: int,
    show_outcomes: bool = False,
) -> None:
    """Render the `row_count` flagged rows of `result` that satisfy `predicate`."""
    _render_table(
        key,
        row_count,
        partial(result.iter_flagged_rows, predicate),
        layout=partial(RowListing.from_flagged_rows, show_outcome=show_outcomes),
    )


def render_accepted_rows(
    key: str, rows: pl.DataFrame, column: str | None = None, page_size: int = _PAGE_SIZE
) -> None:
    """Render typed `rows` of the current contract, with the cells of `column` highlighted."""
    contract = session.get_contract_file().contract
    _render_table(
        key,
        rows.height,
        lambda page: [format_typed_rows(rows[page], contract.time_zone)],
        layout=partial(RowListing.from_sales, marked_column=column, currency=contract.currency),
        page_size=page_size,
    )


def render_rows(
    key: str,
    rows: pl.DataFrame,
    layout: Layout = RowListing.from_frame,
    search: Search = match_rows,
) -> None:
    _render_table(key, rows.height, partial(_slice_rows, rows), layout=layout, search=search)


def _render_table(
    key: str,
    row_count: int,
    load_rows: _RowLoader,
    *,
    layout: Layout,
    search: Search = match_rows,
    page_size: int = _PAGE_SIZE,
) -> None:
    """Render a search box, one page of rows and the pagination. `key` is unique in the view."""
    cache_key = view_results.get_cache_key(), key
    # With the view in their keys, the search text and page number do not carry over to other files.
    widget_key = f"{session.get_view().id}:{key}"
    search_text = _render_search_box(widget_key, row_count)
    if search_text:
        matching_blocks = (rows.filter(search(rows, search_text)) for rows in load_rows(ALL_ROWS))
        matches = session.get_or_compute(
            "search",
            (cache_key, search_text),
            lambda: _concat_blocks(matching_blocks),
            max_entries=2,
        )
        st.caption(f"Found in {matches.height:,} of {row_count:,} rows.")
        row_count = matches.height
        load_rows = partial(_slice_rows, matches)
    table_area = st.container()
    page = widgets.render_pagination(row_count, f"page:{widget_key}", page_size)
    if row_count:
        table_html = session.get_or_compute(
            "page of rows",
            (cache_key, search_text, page),
            lambda: html.render_listing(layout(_concat_blocks(load_rows(page)))),
            max_entries=16,
        )
        table_area.html(table_html)


def _render_search_box(key: str, row_count: int) -> str:
    if row_count <= _MAX_ROWS_WITHOUT_SEARCH:
        return ""
    return st.text_input(
        "Search",
        key=f"search:{key}",
        type="search",
        placeholder=f"Search all {row_count:,} rows",
        label_visibility="collapsed",
        width=300,
    ).strip()


def _slice_rows(rows: pl.DataFrame, page: slice) -> list[pl.DataFrame]:
    return [rows[page]]


def _concat_blocks(blocks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([pl.DataFrame(), *blocks], how="diagonal_relaxed")
