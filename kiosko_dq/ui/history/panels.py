"""The sections of the History page."""

from collections.abc import Callable
from datetime import date
from functools import partial

import plotly.graph_objects as go
import polars as pl
import streamlit as st

from kiosko_dq.reports import charts, html, messages, trend_charts
from kiosko_dq.reports.reconciliation import format_withheld_partitions
from kiosko_dq.reports.row_listing import RowListing
from kiosko_dq.reports.trends import Trends
from kiosko_dq.services import row_export
from kiosko_dq.services.demo import load_demo
from kiosko_dq.services.selection import Selection, SelectionRequest
from kiosko_dq.services.store_files import get_csv_separator
from kiosko_dq.table.formatting import format_count, format_list
from kiosko_dq.ui import access, saved_runs
from kiosko_dq.ui.components import downloads, feedback, widgets
from kiosko_dq.ui.state import DEMO_OPTION, get_state, render_bound_widget

_PERIOD_DAY_COUNTS = {"30 days": 30, "90 days": 90, "Year": 366, "All": None}
_MAX_RANKED_ENTRIES = 8


def render_demo_button() -> None:
    """Offer an analyst a synthetic month of runs to explore."""
    if saved_runs.is_synthetic() or not access.is_analyst():
        return
    if st.button("Load a synthetic month", help="Four made-up stores, kept apart from real runs."):
        feedback.run_analyst_action("demo", _load_demo)
        st.rerun()
    feedback.render_message("demo")


def _load_demo() -> None:
    progress_bar = st.progress(0.0)

    def report_progress(completed_ratio: float) -> None:
        progress_bar.progress(completed_ratio, "Checking a month of made-up files")

    load_demo(report_progress)
    state = get_state()
    state.query = SelectionRequest()
    state.selected_option = DEMO_OPTION


def render_period_picker() -> None:
    render_bound_widget(
        st.segmented_control,
        "Period",
        get_state().period,
        partial(setattr, get_state(), "period"),
        key="period",
        options=_PERIOD_DAY_COUNTS,
        required=True,
        label_visibility="collapsed",
    )


def load_trends(selection: Selection) -> Trends:
    """Return the trends of the selected source and store, over the selected period."""
    source = saved_runs.get_saved_source(selection.source)
    compute_trends = partial(
        Trends.from_counts,
        source.counts,
        source.rule_set,
        store=selection.store,
        day_count=_PERIOD_DAY_COUNTS[get_state().period],
    )
    return saved_runs.get_or_compute("trends", _get_cache_key(selection), compute_trends)


def _get_cache_key(selection: Selection) -> object:
    contract_text = saved_runs.get_saved_source(selection.source).contract_file.text
    return selection.source, selection.store, get_state().period, contract_text


def _render_linked_chart(
    title: str, selection: Selection, build_chart: Callable[[], go.Figure]
) -> None:
    """Render a chart in which a click on a point opens the Scorecard of its day and store."""
    widget_key = f"chart:{title}"

    def open_selected_point() -> None:
        for point in st.session_state[widget_key]["selection"]["points"][:1]:
            custom_data = point["customdata"]
            day, *stores = custom_data.values() if isinstance(custom_data, dict) else custom_data
            store = stores[0] if stores else selection.store
            saved_runs.navigate_to("scorecard", source=selection.source, day=day, store=store)

    st.markdown(f"**{title}**")
    cache_key = (_get_cache_key(selection), title)
    figure = saved_runs.get_or_compute("figure", cache_key, build_chart, max_entries=64)
    widgets.render_chart(figure, widget_key, open_selected_point)


def render_usable_rows_chart(trends: Trends, selection: Selection) -> None:
    """Render the share of usable rows by day: a heatmap for several stores, or else a line."""
    store_count = trends.store_scores.height
    if store_count <= 1:
        build_chart = partial(trend_charts.build_score_chart, trends, "usable")
        _render_linked_chart("Usable rows", selection, build_chart)
        return
    title = "Stores by day, the worst first"
    plotted_count = trends.partition_scores["store"].n_unique()
    if plotted_count < store_count:
        title += f" ({plotted_count} of {store_count:,})"
    _render_linked_chart(title, selection, partial(trend_charts.build_partition_heatmap, trends))


def render_worst_stores_and_causes(trends: Trends) -> None:
    cause_counts = messages.count_causes_by_label(trends.scorecard)
    labels = list(cause_counts)[:_MAX_RANKED_ENTRIES]
    has_several_stores = trends.store_scores.height > 1
    if has_several_stores and labels:
        store_container, cause_container = st.columns(2)
    else:
        store_container = st.container()
        cause_container = store_container
    if has_several_stores:
        listing = RowListing.from_frame(trends.format_worst_stores(_MAX_RANKED_ENTRIES))
        store_container.markdown("**Worst stores**")
        store_container.html(html.render_listing(listing))
    if labels:
        counts = [cause_counts[label] for label in labels]
        with cause_container:
            st.markdown("**Commonest causes**")
            widgets.render_chart(charts.build_count_bar_chart(labels, counts, bar_height=28))


def render_dimension_charts(trends: Trends, selection: Selection) -> None:
    containers = [*st.columns(3), *st.columns(3)]
    for container, dimension in zip(containers, trends.assessed_dimensions, strict=False):
        build_chart = partial(trend_charts.build_score_chart, trends, dimension)
        with container:
            _render_linked_chart(dimension.capitalize(), selection, build_chart)


def render_amount_chart(trends: Trends, selection: Selection) -> None:
    if any(trends.scorecard.money.values()):
        build_chart = partial(trend_charts.build_amount_chart, trends)
        _render_linked_chart("Money at stake", selection, build_chart)


def render_missed_days(trends: Trends) -> None:
    if trends.empty_days:
        days = format_list([str(day) for day in reversed(trends.empty_days)])
        st.text(f"No sales are saved for {days}.")
    if trends.store_scores.is_empty():
        return
    st.markdown("**Stores with missing days**")
    if trends.missed_days.is_empty():
        st.caption("No store missed a day on which it usually sends.")
        return
    headings = {
        "store": "Store",
        "days_missed": "Days missed",
        "last_missed": "Last missed",
        "last_sent": "Last sent",
    }
    names = [trends.store_names.format_store(store) for store in trends.missed_days["store"]]
    widgets.render_table(trends.missed_days.with_columns(store=pl.Series(names)), headings)


def render_export(trends: Trends, selection: Selection) -> None:
    """Offer an analyst the accepted and the quarantined rows of a range of days."""
    if not access.is_analyst():
        return
    st.markdown("#### Export")
    period_days = trends.day_scores["day"]
    with st.container(horizontal=True):
        from_day = _render_day_picker("From", period_days[0], selection)
        to_day = _render_day_picker("To", period_days[-1], selection)
    first_day, last_day = sorted([from_day, to_day])

    source = saved_runs.get_saved_source(selection.source)
    partition_filter = row_export.PartitionFilter(first_day, last_day, selection.store)
    counts = source.counts.select("store", "day", "accepted", "quarantined")
    counts = counts.filter(partition_filter.to_predicate())
    withheld_partitions = saved_runs.get_or_compute(
        "withheld",
        (_get_cache_key(selection), first_day, last_day),
        partial(source.find_withheld_partitions, first_day, last_day),
    )
    for sentence in format_withheld_partitions(withheld_partitions):
        st.text(sentence)
    exported_counts = counts.filter(~row_export.is_withheld(withheld_partitions))
    name_parts = (selection.source, selection.store, first_day, last_day)
    file_stem = "_".join(str(part) for part in name_parts if part)
    (latest_run,) = saved_runs.open_runs([source.counts["id"][-1]])
    with st.container(horizontal=True):
        downloads.render_row_downloads(
            "Accepted rows",
            f"{file_stem}_accepted",
            int(exported_counts["accepted"].sum()),
            partial(row_export.iter_accepted_rows, source, partition_filter),
            key="export_accepted",
        )
        downloads.render_row_downloads(
            "Quarantined rows",
            f"{file_stem}_quarantined",
            int(counts["quarantined"].sum()),
            partial(row_export.iter_quarantined_rows, source, partition_filter),
            key="export_quarantined",
            separator=get_csv_separator(latest_run),
        )


def _render_day_picker(label: str, default_day: date, selection: Selection) -> date:
    # A typed date reaches the server only on blur, so a click on a download could overtake it.
    return st.selectbox(
        label,
        selection.days,
        index=selection.days.index(default_day),
        key=f"export:{label}:{selection.source}:{get_state().period}",
        persist_state="session",
        width=160,
    )


def render_run_list() -> None:
    """Render all runs in an expander. They are sent to the browser only while it is open."""
    catalog = saved_runs.get_catalog()
    label = f"All {format_count(catalog.runs.height, 'run')}"
    expander = st.expander(label, key="all_runs", on_change="rerun")
    with expander:
        if not expander.open:
            return
        runs = catalog.run_listing.reverse()
        table = runs.select(
            pl.col("last_day").cast(pl.String).alias("day"),
            pl.col("contract").alias("source"),
            pl.col("file", "verdict", "rows", "accepted", "saved_by", "id", "superseded_by"),
        ).rename(lambda column: column.replace("_", " ").capitalize())
        st.caption("Tick a run to open it.")
        st.dataframe(
            table,
            hide_index=True,
            placeholder="",
            key="runs",
            on_select=partial(_open_selected_run, runs["id"]),
            selection_mode="single-row",
        )


def _open_selected_run(run_ids: pl.Series) -> None:
    for index in st.session_state["runs"]["selection"]["rows"]:
        saved_runs.navigate_to(run=run_ids[index])
