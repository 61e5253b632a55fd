"""The Scorecard's first screen: the status, its reasons, the six scores and the stores."""

from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.anomalies.daily_status import MAX_LEADING_REASONS
from kiosko_dq.anomalies.model import CORRECTION, NOTHING_ARRIVED, UNCONFIRMED, UNRESOLVED, Anomaly
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import Dimension
from kiosko_dq.reports import charts, html, messages
from kiosko_dq.reports.row_listing import RowListing
from kiosko_dq.reports.scorecard_view import ScorecardView, format_file_prefix
from kiosko_dq.review.evidence import find_evidence
from kiosko_dq.table.formatting import format_count, format_money
from kiosko_dq.ui import session, view_results
from kiosko_dq.ui.components import dialogs, icons, row_tables, widgets
from kiosko_dq.validation.row_filters import has_failed_dimension

_BANNER_BOXES = {"success": st.success, "warning": st.warning, "error": st.error, "info": st.info}
_STORES_PER_PAGE = 12


def render_banner(view: ScorecardView) -> None:
    severity, title = view.banner
    render_box = _BANNER_BOXES[severity]
    with st.container(key="answer"):
        render_box(f"### {icons.BY_SEVERITY[severity]} {title}\n{view.headline}")


def render_notes(view: ScorecardView) -> None:
    for note in view.notes:
        icons.render_text(icons.INFO, note)


def render_reasons(view: ScorecardView) -> None:
    """Render the anomalies, with all but the leading ones in an expander."""
    reasons = list(enumerate(view.reasons))
    if not reasons:
        return
    with st.container(key="reasons", gap="xxsmall"):
        for index, anomaly in reasons[:MAX_LEADING_REASONS]:
            _render_reason(index, anomaly, view.contract)
        if other_reasons := reasons[MAX_LEADING_REASONS:]:
            with st.expander(format_count(len(other_reasons), "more reason"), type="compact"):
                for index, anomaly in other_reasons:
                    _render_reason(index, anomaly, view.contract)


def _render_reason(index: int, anomaly: Anomaly, contract: Contract) -> None:
    label = "**See**"
    if anomaly.amount:
        amount = widgets.escape_markdown(format_money(anomaly.amount, contract.currency))
        label = f"**{amount}** at stake"
    with st.container(horizontal=True, wrap=False, vertical_alignment="center", border=True):
        st.text(anomaly.text, width="stretch")
        st.button(
            label,
            key=f"reason_{index}",
            type="tertiary",
            icon=":material/arrow_forward:",
            icon_position="right",
            wrap=True,
            on_click=dialogs.open_dialog,
            args=[messages.get_reason_label(anomaly.kind), _render_anomaly_dialog, anomaly],
        )


def _render_anomaly_dialog(anomaly: Anomaly) -> None:
    contract = session.get_contract_file().contract
    st.text(messages.format_reason(anomaly, contract.currency))
    if anomaly.series:
        widgets.render_chart(charts.build_anomaly_chart(anomaly.series, contract), "anomaly_chart")
    if anomaly.kind in (CORRECTION, UNRESOLVED):
        st.page_link(
            widgets.get_page_path("review"),
            label="Answer that in Review",
            icon=":material/edit_note:",
        )
    if anomaly.kind in ("missing_store", NOTHING_ARRIVED):
        st.text("There are no rows to show.")
    elif anomaly.kind == UNCONFIRMED:
        st.page_link(
            widgets.get_page_path("contract"), label="Open the contract", icon=":material/contract:"
        )
    elif anomaly.is_lateness:
        _render_late_deliveries()
    else:
        _render_evidence(anomaly, contract)


def _render_evidence(anomaly: Anomaly, contract: Contract) -> None:
    result = view_results.get_result()
    for delivery_result in result.delivery_results:
        if anomaly.text.startswith(format_file_prefix(delivery_result)):
            result = delivery_result
            break
    evidence = session.get_or_compute(
        "evidence",
        (view_results.get_cache_key(), anomaly),
        partial(find_evidence, anomaly, result, contract),
        max_entries=2,
    )
    key = f"reason {anomaly.text}"
    predicate = evidence.flagged_predicate
    if predicate is not None and (flagged_count := result.count_flagged_rows(predicate)):
        st.markdown(f"**Flagged rows** ({flagged_count:,})")
        row_tables.render_flagged_rows(key, result, predicate, flagged_count, show_outcomes=True)
    rows = evidence.accepted_rows
    if rows.height:
        count_text = f"{evidence.accepted_row_count:,}"
        if rows.height < evidence.accepted_row_count:
            count_text = f"{rows.height:,} of {count_text}"
        st.markdown(f"**{evidence.caption}** ({count_text} accepted)")
        row_tables.render_accepted_rows(f"{key} sales", rows, evidence.column)


def render_store_coverage(view: ScorecardView) -> None:
    if view.store_coverage_text:
        st.text(view.store_coverage_text)


def render_row_states(view: ScorecardView) -> None:
    with st.container(key="row_states"):
        for tile in view.row_state_tiles:
            with st.container(border=True, gap=None, key=f"state_{tile.label}"):
                st.metric(tile.label, widgets.escape_markdown(tile.value))
                st.caption(tile.caption)


def render_dimension_tiles(view: ScorecardView) -> None:
    if view.is_day:
        st.markdown("#### Checks on the rows that arrived")
    with st.container(key="tiles"):
        for dimension in view.scorecard.dimensions:
            with st.container(border=True, gap=None, key=f"tile_{dimension}"):
                _render_dimension_tile(view, dimension)


def _render_dimension_tile(view: ScorecardView, dimension: Dimension) -> None:
    score = view.scorecard.dimensions[dimension]
    question = messages.DIMENSION_QUESTIONS[dimension]
    if not score.assessed:
        icon = icons.NOT_ASSESSED
    elif view.needs_attention(dimension):
        icon = icons.WARNING
    else:
        # A green tick would contradict a warning banner, or failures that may not be usual.
        is_normal = not score.flagged or dimension in view.usual_scores
        icon = icons.SUCCESS if is_normal and view.status not in ("look", "stop") else ""
    label = f"{icon} {dimension.capitalize()}".strip()
    st.metric(label, messages.format_score(score) if score.assessed else "–")
    if score.assessed:
        st.container(key=f"meaning_{dimension}").caption(question)
    if usual_score := view.format_usual_score(dimension):
        st.caption(usual_score)
    if not score.assessed:
        st.caption(f"Not assessed. {view.format_caption(dimension)}")
        return
    if not score.flagged:
        st.caption(view.format_caption(dimension))
        return
    st.button(
        view.format_caption(dimension),
        key=f"see_{dimension}",
        type="tertiary",
        wrap=True,
        on_click=dialogs.open_dialog,
        args=[f"{dimension.capitalize()}: {question}", _render_dimension_dialog, dimension],
    )


def _render_dimension_dialog(dimension: Dimension) -> None:
    if dimension == "freshness":
        _render_late_deliveries()
        return
    result = view_results.get_result()
    predicate = has_failed_dimension(dimension)
    row_count = result.count_flagged_rows(predicate)
    row_tables.render_flagged_rows(dimension, result, predicate, row_count, show_outcomes=True)


def _render_late_deliveries() -> None:
    contract = session.get_contract_file().contract
    st.caption(f"The limit is {contract.freshness_hours:g} hours.")
    late_rows = []
    result = view_results.get_result()
    for delivery_result in result.delivery_results:
        summary = delivery_result.summary
        late_partitions = delivery_result.counts.filter(pl.col("freshness_flagged") > 0)
        late_rows += [
            (store, str(day), summary["file"], finding["message"])
            for store, day in late_partitions.select("store", "day").iter_rows()
            for finding in summary["findings"]
            if finding["rule"] == "late"
        ]
    table = pl.DataFrame(late_rows, ["Store", "Day", "File", "When the file arrived"], orient="row")
    row_tables.render_rows("late", table if table["Store"].count() else table.drop("Store"))


def render_secondary_metrics(view: ScorecardView) -> None:
    widgets.render_metrics(view.secondary_metrics)
    st.caption(widgets.escape_markdown(view.details))


def render_store_table(view: ScorecardView) -> None:
    store_count = len(view.store_rows)
    if store_count < 2:
        return
    st.markdown("#### Stores, the worst first")
    # The table is above its pagination, but depends on the selected page.
    table_container = st.container()
    page = widgets.render_pagination(store_count, "stores", _STORES_PER_PAGE)
    table_container.html(html.render_store_table(view, page))


def render_findings(view: ScorecardView) -> None:
    if view.findings_table.height:
        st.markdown("#### Findings")
        st.html(html.render_listing(RowListing.from_frame(view.findings_table)))
