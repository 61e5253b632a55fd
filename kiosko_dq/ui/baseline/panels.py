"""The panels of the Prices page, apart from the list of flagged prices."""

from dataclasses import replace
from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.contract.form_values import with_prices
from kiosko_dq.reports import messages, price_charts
from kiosko_dq.reports.price_report import TOLERANCE_STEPS, PriceReport
from kiosko_dq.reports.review_report import search_table
from kiosko_dq.services.price_queries import load_price_book
from kiosko_dq.table.formatting import format_count, format_list, format_money
from kiosko_dq.ui import saved_runs, session, view_results, what_if
from kiosko_dq.ui.baseline.price_tables import render_price_table
from kiosko_dq.ui.components import feedback, widgets
from kiosko_dq.ui.contract import edit_actions
from kiosko_dq.ui.review import queries
from kiosko_dq.ui.review.decision_log import render_decision_log
from kiosko_dq.ui.review.selectable_list import render_search_box
from kiosko_dq.ui.state import get_state, render_bound_widget

_TOLERANCE_MESSAGE_SLOT = "tolerance"
_MAX_PRODUCTS_WITHOUT_SEARCH = 25
_MAX_TABLE_ROWS = 5_000
_PERCENT_DECIMALS = 6
"""Without rounding, a tolerance of 0.57 would be shown as 56.99999999999999%."""
_REFERENCE_COLUMNS = (
    "product",
    "name",
    "store",
    "reference_price",
    "basis",
    "standard_deviation",
    "distinct_prices",
    "rows",
    "since",
)


def get_price_report() -> PriceReport:
    """Return the report of the files in view. It ignores a what-if, so the slider is instant."""
    view = replace(session.get_view(), ignore_what_if=True)
    read_error = view_results.find_read_error(view)
    if read_error:
        raise read_error.with_traceback(None)

    def build_report() -> PriceReport:
        rule_set = session.get_rule_set()
        results = view_results.get_delivery_results(view)
        price_book = load_price_book(results, rule_set, saved_runs.get_snapshot())
        return PriceReport.from_result(view_results.get_result(view), price_book, rule_set)

    return session.get_or_compute(
        "price report", view_results.get_cache_key(view), build_report, max_entries=2
    )


def render_tolerance_control() -> None:
    """Draw the slider and the box that set a what-if tolerance, and the button that saves it."""
    tolerance = what_if.get_tolerance()
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        render_bound_widget(
            st.select_slider,
            "Tolerance",
            tolerance,
            what_if.set_tolerance,
            key="tolerance_slider",
            options=sorted({*TOLERANCE_STEPS, tolerance, what_if.get_contract_tolerance()}),
            format_func=messages.format_tolerance,
            help="How far a price may be from its reference before it is flagged.",
        )
        render_bound_widget(
            st.number_input,
            "Exact (%)",
            round(tolerance * 100, _PERCENT_DECIMALS),
            lambda percent: what_if.set_tolerance(round(percent / 100, _PERCENT_DECIMALS + 2)),
            key="tolerance_exact",
            min_value=0.0,
            step=1.0,
            format="%g",
            width=130,
        )
        if saved_runs.is_editable():
            _render_save_tolerance_button(tolerance)
    feedback.render_message(_TOLERANCE_MESSAGE_SLOT)
    with st.container():
        if tolerance >= 1:
            st.caption("From a tolerance of 100% up, no undercharge can be flagged.")
        what_if.render_notice()


def _render_save_tolerance_button(tolerance: float) -> None:
    message = f"The tolerance is now {messages.format_tolerance(tolerance)}."
    if session.get_view().selection:
        message += " Saved days keep theirs until they are checked again."
    set_tolerance = partial(with_prices, tolerance=tolerance)
    st.button(
        "Save to the contract",
        disabled=tolerance == session.get_contract_file().contract.prices.tolerance,
        on_click=feedback.run_analyst_action,
        args=[_TOLERANCE_MESSAGE_SLOT, edit_actions.amend_contract, set_tolerance, message],
    )


def render_metrics(report: PriceReport, tolerance: float) -> None:
    """Draw the amounts at stake, and the number of rows that were not assessed for each reason."""
    currency = session.get_contract_file().contract.currency
    amounts = {
        messages.AMOUNT_LABELS[name]: format_money(amount, currency)
        for name, amount in report.sum_amounts(tolerance).items()
    }
    reason_counts = report.unassessed_products.group_by("why").agg(pl.sum("rows")).sort("why")
    row_counts = {
        f"Not assessed: {reason.lower()}": row_count for reason, row_count in reason_counts.rows()
    }
    widgets.render_metrics(amounts | row_counts)


def render_charts(report: PriceReport, tolerance: float) -> None:
    band_column, curve_column = st.columns([3, 2])
    with band_column:
        points = report.select_chart_points(tolerance)
        widgets.render_chart(price_charts.plot_price_band(points, tolerance), "band")
    with curve_column:
        curve = report.compute_tolerance_curve(tolerance)
        widgets.render_chart(price_charts.plot_tolerance_curve(curve, tolerance), "curve")


def render_unassessed_products(report: PriceReport) -> None:
    products = report.unassessed_products
    with st.expander(f"Not assessed: {format_count(int(products['rows'].sum()), 'row')}"):
        st.caption(
            "A new product is assessed once an earlier day has sold it, or the price list has it. "
            "One with no fixed price, such as postage, has had too many to have a normal one."
        )
        render_price_table(
            products.head(_MAX_TABLE_ROWS), "product", "name", "why", "rows", "lowest", "highest"
        )


def render_reference_prices(report: PriceReport) -> None:
    """Draw each product's reference price, and the suspicious prices in the history files."""
    st.markdown("#### The baseline")
    history_files = list(session.get_rule_set().history.files.values())
    if history_files:
        st.text(f"Trusted history: {format_list(history_files)}")
    list_state = get_state().review.get_list_state("baseline", "")
    if report.reference_prices.height > _MAX_PRODUCTS_WITHOUT_SEARCH or list_state.search_text:
        render_search_box(list_state, "baseline")
    reference_prices = search_table(
        report.reference_prices, list_state.search_text, "product", "name", "store"
    )
    table_slot = st.container()
    page_slice = widgets.render_pagination(reference_prices.height, "baseline")
    with table_slot:
        render_price_table(reference_prices[page_slice], *_REFERENCE_COLUMNS)

    suspicious_prices = report.price_book.baseline.suspicious_prices
    if suspicious_prices.height:
        with st.expander(f"Suspicious prices inside the history ({suspicious_prices.height:,})"):
            st.caption(
                "Ten times the product's median, or a tenth of it, or further. They excuse no "
                "price today, but they pull the mean: correct them in the history."
            )
            render_price_table(
                suspicious_prices.head(_MAX_TABLE_ROWS), "product", "price", "median", "rows"
            )


def render_price_decisions() -> None:
    """Draw the price decisions in the log, and the approvals that the contract states."""
    rule_set = session.get_rule_set()
    contract = rule_set.contract
    decisions = rule_set.decisions.with_contract_approvals(contract.prices.approvals)
    if any(decision.kind == "price" for decision in decisions.entries):
        st.markdown("#### Decided prices")
        render_decision_log(decisions, contract, kind="price", is_draft=queries.is_draft_in_view())
