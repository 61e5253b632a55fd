"""The flagged prices of the Prices page, with their decisions, rows and history."""

from dataclasses import replace
from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.reports import price_charts, review_report
from kiosko_dq.reports.price_report import PriceReport
from kiosko_dq.review.review_items import ReviewItem
from kiosko_dq.ruleset.decisions import APPROVAL_CHOICES
from kiosko_dq.services.price_queries import overlay_current_prices
from kiosko_dq.ui import saved_runs, session, view_results, what_if
from kiosko_dq.ui.baseline.price_tables import get_column_labels
from kiosko_dq.ui.components import row_tables, widgets
from kiosko_dq.ui.review import queries
from kiosko_dq.ui.review.decision_form import DecisionForm, make_widget_key
from kiosko_dq.ui.review.review_state import ListState
from kiosko_dq.ui.review.selectable_list import render_search_box, render_selectable_list
from kiosko_dq.ui.state import get_state, render_bound_widget

_LIST_NAME = "prices"
_LIST_COLUMNS = (
    "product",
    "name",
    "price",
    "reference_price",
    "why",
    "decided",
    "rows",
    "nearest",
    "money",
    "basis",
)
_MAX_PRICES_WITHOUT_SEARCH = 8
_MAX_PRODUCT_OPTIONS = 5_000


def render_flagged_prices(report: PriceReport, tolerance: float) -> None:
    """Draw the flagged prices, the buttons that decide on them, their rows and their history."""
    rule_set = session.get_rule_set()
    contract = rule_set.contract
    source_name = None if queries.is_draft_in_view() else contract.name
    list_state = get_state().review.get_list_state(_LIST_NAME, contract.name)
    form = DecisionForm(
        list_state, _LIST_NAME, contract, source_name=source_name, includes_files_in_view=True
    )
    prices = report.list_flagged_prices(tolerance, rule_set.decisions)

    # The containers keep each part in its position, whichever of the others are drawn.
    with st.container():
        price_ids = _render_price_list(prices, list_state) if prices.height else []
    items = []
    if price_ids:
        items = report.build_review_items(
            price_ids, tolerance, contract=contract, decisions=rule_set.decisions
        )
        # Closed items stay closed, unless only closed ones are selected.
        items = [item for item in items if not item.decided] or items
    with st.container():
        if items:
            _render_choices(items, form)
        elif prices.height and saved_runs.is_editable() and not list_state.outcome_message:
            st.caption("Click a price to decide on it. Tick several to take them together.")
    with st.container():
        form.render_outcome()
    if prices.height:
        _render_flagged_rows(report, tolerance, price_ids)
    default_product = items[0].product if items else next(iter(prices["product"]), None)
    _render_price_history(report, tolerance, default_product)


def _render_price_list(prices: pl.DataFrame, list_state: ListState) -> list[str]:
    """Draw the list of `prices`, and return the ids of the selected ones."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("#### Flagged prices, the costliest first", width="stretch")
        if prices.height > _MAX_PRICES_WITHOUT_SEARCH or list_state.search_text:
            render_search_box(list_state, _LIST_NAME)
    visible_prices = review_report.search_table(
        prices, list_state.search_text, "product", "name", "why"
    )
    labels = get_column_labels(*_LIST_COLUMNS)
    price_ids = render_selectable_list(list_state, _LIST_NAME, visible_prices, labels)
    # A single price needs no click to be selected.
    if prices.height == 1 and not list_state.outcome_message:
        return visible_prices["id"].to_list()
    return price_ids


def _render_choices(items: list[ReviewItem], form: DecisionForm) -> None:
    choices = review_report.list_shared_choices(items)
    if form.source_name is None:
        # A draft has no decision log, and its contract can hold only approvals.
        choices = [choice for choice in choices if choice in APPROVAL_CHOICES]
    with st.container(border=True):
        st.text(review_report.describe_items(items, form.contract.currency))
        replace(form, items=items).render_choices([item.id for item in items], choices)


def _render_flagged_rows(report: PriceReport, tolerance: float, price_ids: list[str]) -> None:
    # A stricter tolerance flags other rows, so the files are validated again, but only on request.
    is_stricter = tolerance < what_if.get_contract_tolerance()
    if is_stricter and not st.toggle("Show their rows", key=f"price_rows_at_{tolerance}"):
        return
    result = view_results.get_result(replace(session.get_view(), ignore_what_if=not is_stricter))
    row_filter = report.build_row_filter(tolerance, price_ids)
    row_count = result.count_flagged_rows(row_filter)
    if row_count:
        st.markdown(f"#### Flagged rows ({row_count:,})")
        key = f"prices_{make_widget_key(price_ids)}"
        row_tables.render_flagged_rows(key, result, row_filter, row_count)


def _render_price_history(
    report: PriceReport, tolerance: float, default_product: str | None
) -> None:
    """Draw one product's prices over time, with a picker that starts at `default_product`."""
    rule_set = session.get_rule_set()
    labels = report.product_labels
    if not labels or not rule_set.contract.roles.time:
        return
    charted_products = get_state().review.charted_products
    default_product = default_product or next(iter(labels))
    product = charted_products.get(default_product, default_product)
    if product not in labels:
        product = default_product
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("#### Prices over time", width="stretch")
        render_bound_widget(
            st.selectbox,
            "Product",
            product,
            partial(charted_products.__setitem__, default_product),
            key="price_product",
            options=list(dict.fromkeys([*list(labels)[:_MAX_PRODUCT_OPTIONS], product])),
            format_func=labels.get,
            label_visibility="collapsed",
            width=340,
        )
    product_prices = overlay_current_prices(
        queries.get_product_prices(rule_set, product),
        report.price_counts.filter(product=product),
        tolerance,
    )
    if product_prices.height:
        widgets.render_chart(price_charts.plot_price_history(product_prices), "over_time")
