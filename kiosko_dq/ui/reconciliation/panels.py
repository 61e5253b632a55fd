"""The sections of the Reconciliation page."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import polars as pl
import streamlit as st

from kiosko_dq.errors import KioskoError
from kiosko_dq.export.writers import serialize_rows
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.reports.reconciliation import COLUMN_LABELS, ROW_STATES, Reconciliation, RowState
from kiosko_dq.reports.reconciliation_chart import build_waterfall_chart
from kiosko_dq.reports.row_listing import RowListing
from kiosko_dq.services.reconciliation import load_state_rows, reconcile_source
from kiosko_dq.services.row_export import PartitionFilter
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.services.selection import Selection
from kiosko_dq.storage.publications import read_publication_record
from kiosko_dq.table.formatting import format_count
from kiosko_dq.ui import access, saved_runs
from kiosko_dq.ui.components import downloads, feedback, icons, row_tables, uploads, widgets

# Each saved file takes a fixed time to open, and a month has thousands of small ones.
_MAX_LISTED_ROWS = 2_000
_STATE_KEY = "reconciliation_state"
_TABLE_VERSION_KEY = "reconciliation_table_version"


@dataclass(frozen=True)
class ReconciliationView:
    """One month of one source, as the page shows it."""

    source: SavedSource
    selection: PartitionFilter
    reconciliation: Reconciliation
    upload_error: str | None = None


@dataclass(frozen=True)
class SelectedCell:
    """The amount that the user clicked in the table."""

    day: date
    store: str | None
    state: RowState


def render_month_picker(selection: Selection) -> date:
    """Render the months that have saved days, and return the first day of the chosen one."""
    months = sorted({day.replace(day=1) for day in selection.days}, reverse=True)
    return st.selectbox(
        "Month",
        months,
        index=months.index((selection.day or selection.days[0]).replace(day=1)),
        format_func=lambda month: f"{month:%B %Y}",
        key=f"reconciliation_month:{selection.source}",
        persist_state="session",
        label_visibility="collapsed",
        width=180,
    )


def load_view(selection: Selection, month: date) -> ReconciliationView:
    """Reconcile `month`. Uploaded control totals that cannot be read are reported and ignored."""
    source = saved_runs.get_saved_source(selection.source)
    _, day_count = calendar.monthrange(month.year, month.month)
    partition_filter = PartitionFilter(month, month.replace(day=day_count), selection.store)
    # A publish changes the page without changing the saved runs.
    publications = read_publication_record(saved_runs.get_active_home(), source.name)

    def reconcile(files: Sequence[InputFile]) -> Reconciliation:
        fingerprints = [file.fingerprint for file in files]
        key = source.contract_file.text, partition_filter, fingerprints, publications
        compute = partial(reconcile_source, source, partition_filter, files)
        return saved_runs.get_or_compute("reconciliation", key, compute)

    try:
        reconciliation = reconcile(uploads.get_files(uploads.CONTROL_TOTALS_ZONE))
    except KioskoError as error:
        return ReconciliationView(source, partition_filter, reconcile(()), str(error))
    return ReconciliationView(source, partition_filter, reconciliation)


def render_answer(view: ReconciliationView) -> None:
    reconciliation = view.reconciliation
    widgets.render_headline(widgets.escape_markdown(reconciliation.headline))
    for note in filter(None, (reconciliation.coverage_note, *reconciliation.notes)):
        st.text(note)


def render_chart(view: ReconciliationView) -> None:
    """Render the waterfall chart. A click on a bar lists that state's rows for the whole month."""
    if view.reconciliation.partitions.is_empty():
        return
    widget_key = "reconciliation_chart"

    def select_clicked_state() -> None:
        for point in st.session_state[widget_key]["selection"]["points"][:1]:
            if point.get("customdata") in ROW_STATES:
                st.session_state[_STATE_KEY] = point["customdata"]
                _clear_selected_cell()

    widgets.render_chart(
        build_waterfall_chart(view.reconciliation), widget_key, select_clicked_state
    )


def render_control_totals_uploader(view: ReconciliationView) -> None:
    if not access.is_analyst() or not view.reconciliation.has_amounts:
        return
    with st.expander(
        "Upload control totals (till totals)",
        expanded=bool(view.upload_error),
        icon=":material/upload:",
    ):
        uploads.render_uploader(
            uploads.CONTROL_TOTALS_ZONE,
            "Drop the month's control totals: a table with a day, a total and any store",
            help="They apply until you close this tab. To keep them, name them in the contract.",
        )
        if view.upload_error:
            feedback.render_notice(
                f"{icons.ERROR} These control totals cannot be read", view.upload_error
            )


def render_changed_days(view: ReconciliationView) -> None:
    """List the changes to days that had already been published."""
    changes = view.reconciliation.changes
    if not changes:
        return
    day_count = len({change.day for change in changes})
    st.markdown(
        f"{icons.WARNING} **{format_count(day_count, 'day')} changed after being published**"
    )
    labels = {
        "day": "Day",
        "by": "Changed by",
        "at": "When",
        "amount_change": "Amount",
        "is_published": "Published since",
        "text": "What",
    }
    if not view.reconciliation.has_amounts:
        del labels["amount_change"]
    widgets.render_table(
        pl.DataFrame([vars(change) for change in changes]),
        labels,
        amount_change=widgets.MONEY_COLUMN,
        at=st.column_config.DatetimeColumn(format="YYYY-MM-DD HH:mm"),
    )


def render_partition_table(view: ReconciliationView) -> SelectedCell | None:
    """Render the table by store and day with its download, and return the clicked amount."""
    reconciliation = view.reconciliation
    partitions = reconciliation.partitions
    if partitions.is_empty():
        return None
    marked_table = reconciliation.to_marked_table()
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("**By store and day.** Click an amount to list its rows.", width="stretch")
        downloads.render_download_button(
            "Excel",
            f"{view.source.name}_reconciliation_{view.selection.first_day:%Y-%m}.xlsx",
            partial(serialize_rows, [marked_table], "xlsx"),
            key="download_reconciliation",
        )

    table = reconciliation.to_display_table()
    column_config: dict[str, Any] = {
        name: {**widgets.MONEY_COLUMN, "label": COLUMN_LABELS[name].removesuffix(" amount")}
        if dtype.is_float()
        else {"label": COLUMN_LABELS[name]}
        for name, dtype in table.schema.items()
    }
    column_config["day"] = st.column_config.DateColumn("Day", format="YYYY-MM-DD")
    if reconciliation.changes:
        table = table.with_columns(marked_table["changed_after_publish"])
        column_config["changed_after_publish"] = {"label": "Changed after publishing"}
    event = st.dataframe(
        table,
        hide_index=True,
        placeholder="",
        column_config=column_config,
        key=f"reconciliation_table:{view.selection}:{st.session_state.get(_TABLE_VERSION_KEY, 0)}",
        on_select="rerun",
        selection_mode="single-cell",
    )
    for row_index, column_name in event["selection"]["cells"]:
        if row_index < partitions.height:
            state: RowState = next(
                (state for state in ROW_STATES if column_name.startswith(state)), "received"
            )
            return SelectedCell(partitions["day"][row_index], partitions["store"][row_index], state)
    return None


def render_rows(view: ReconciliationView, cell: SelectedCell | None) -> None:
    """List the rows behind the clicked `cell`, or else behind one of the month's totals."""
    reconciliation = view.reconciliation
    if reconciliation.partitions.is_empty():
        return
    st.session_state.setdefault(
        _STATE_KEY, "quarantined" if reconciliation.totals["quarantined_rows"] else None
    )
    state: RowState | None = st.segmented_control(
        "Rows of the whole month",
        ROW_STATES,
        format_func=str.capitalize,
        key=_STATE_KEY,
        on_change=_clear_selected_cell,
    )
    is_selected = view.selection.to_predicate()
    scope = f"{view.selection.first_day:%B %Y}"
    if cell:
        state = cell.state
        is_selected = (pl.col("day") == cell.day) & pl.col("store").eq_missing(cell.store)
        scope = f"{cell.store} on {cell.day}" if cell.store else str(cell.day)
    if state is None:
        return

    row_count = int(reconciliation.partitions.filter(is_selected)[f"{state}_rows"].sum())
    caption = f"{format_count(row_count, f'{state} row')} of {scope}."
    if row_count > _MAX_LISTED_ROWS:
        caption += f" The first {_MAX_LISTED_ROWS:,} are listed. History exports them all."
    st.text(caption)
    key = repr((view.source.name, view.selection, cell, state, saved_runs.get_revision()))
    load_rows = partial(load_state_rows, view.source, state, is_selected, _MAX_LISTED_ROWS)
    rows = saved_runs.get_or_compute("reconciled rows", key, load_rows, max_entries=4)
    currency = reconciliation.contract.currency
    layout = partial(RowListing.from_sales, marked_column=None, currency=currency)
    row_tables.render_rows(key, rows, layout)


def _clear_selected_cell() -> None:
    """Give the table a new key, which resets its selection."""
    st.session_state[_TABLE_VERSION_KEY] = st.session_state.get(_TABLE_VERSION_KEY, 0) + 1
