"""The sidebar, which chooses the files or saved runs in view and how they are read and checked."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, get_args

import streamlit as st

from kiosko_dq.errors import ContractError, ReadError
from kiosko_dq.services.ingestion import resolve_arrival_time
from kiosko_dq.services.selection import Selection
from kiosko_dq.table import reading
from kiosko_dq.table.table import Table
from kiosko_dq.table.text_damage import sample_non_ascii_words
from kiosko_dq.table.time_zones import load_zone
from kiosko_dq.ui import saved_runs, session
from kiosko_dq.ui.components import feedback, source_picker, uploads
from kiosko_dq.ui.contract import edit_actions
from kiosko_dq.ui.state import get_state, render_bound_widget
from kiosko_dq.ui.view import (
    View,
    find_reference_column,
    list_view_options,
    read_open_file,
    resolve_view,
)

# The label and the choices of each read option that has a fixed list of values.
_READ_OPTION_CHOICES = {
    "separator": ("Separator", get_args(reading.Separator)),
    "decimal": ("Decimal mark", get_args(reading.DecimalMark)),
    "date_order": ("Date order", get_args(reading.DateOrder)),
}
_MAX_HEADER_LINE = 10_000
_ENCODING_MESSAGE_SLOT = "encoding"


def render_sidebar() -> None:
    """Resolve the view into the session state, and render the controls that apply to it."""
    state = get_state()
    with st.sidebar:
        uploads.render_uploader(
            uploads.SALES_ZONE,
            "Drop a day's sales",
            help="CSV, Excel, Parquet or a ZIP of them, as they were saved.",
            on_change=partial(saved_runs.update_query, store=None),
        )
        view_box_area = st.container()
        try:
            view = resolve_view()
        finally:
            # If the view cannot be resolved, the user still needs the box to choose another.
            with view_box_area:
                _render_view_box()
        state.view = view
        if view.selection:
            # This verifies the runs. The pages' cached results would hide damage that came later.
            saved_runs.open_runs(view.selection.run_ids)
            _render_saved_run_controls(view.selection)
        else:
            _render_file_controls(view)


def describe_decoded_words(*, skip_unicode: bool = False) -> str:
    """Return a sentence with some non-ASCII words of the first file, or an empty string.

    The words let a person see whether the encoding is right. With `skip_unicode`, there is no
    sentence for a UTF encoding, which is detected reliably.
    """
    view = session.get_view()
    table = read_open_file(view.files[0], view.contract)
    if isinstance(table, ReadError):
        return ""
    encoding = table.read_options.encoding or ""
    if skip_unicode and encoding.startswith("utf"):
        return ""
    key = view.files[0].label, table.read_options
    words = session.get_or_compute("words", key, lambda: sample_non_ascii_words(table))
    return f"As {table.read_options.encoding}, it reads: {', '.join(words)}" if words else ""


def _render_view_box() -> None:
    state = get_state()
    render_bound_widget(
        st.selectbox,
        "Showing",
        state.selected_option,
        state.select_option,
        key="showing",
        options=list_view_options(),
        help="What every page shows: your files, the saved days or a sample.",
    )


def _render_saved_run_controls(selection: Selection) -> None:
    state = get_state()
    if selection.day and not state.query.day:
        st.button(
            "Link to this day",
            help="Puts the day in the page's address. Without it, a link opens the latest day.",
            on_click=partial(saved_runs.update_query, source=selection.source, day=selection.day),
            width="stretch",
        )
    if saved_runs.is_editable():
        st.button(
            "Check again",
            help="Checks these files under today's rules. You can then save the new results.",
            on_click=feedback.run_analyst_action,
            args=[feedback.TOP_SLOT, _reopen_selected_runs],
            width="stretch",
        )
    sample_label = state.sample_files[0].label
    st.button("See the sample", on_click=state.select_option, args=[sample_label], width="stretch")


def _reopen_selected_runs() -> None:
    """Open the selected runs' original files as uploads, with the options they were saved with."""
    runs = session.open_selected_runs()
    uploads.set_files(uploads.SALES_ZONE, [run.read_original() for run in runs])
    for open_file, run in zip(get_state().uploaded_files, runs, strict=True):
        open_file.read_options = run.record.read_options
        open_file.source = run.record.source
        open_file.arrival = run.record.arrival_time
        open_file.is_arrival_known = run.record.arrival_time is not None


def _render_file_controls(view: View) -> None:
    source_picker.render_source_box(view)
    if view.contract:
        _render_arrival_controls(view, view.contract.time_zone)
    with st.expander("Contract, history and references"):
        uploads.render_uploader(
            uploads.CONTRACT_ZONE,
            "Another contract",
            help="YAML, ODCS or a whole source.",
            accept_multiple=False,
            on_change=edit_actions.open_sidebar_upload,
        )
        uploads.render_uploader(
            uploads.HISTORY_ZONE, "Trusted history", help="Replaces the contract's own."
        )
        uploads.render_uploader(
            uploads.PRICE_LIST_ZONE,
            "Price list",
            help="Products and their prices.",
            accept_multiple=False,
        )
        uploads.render_uploader(
            uploads.REFERENCES_ZONE, "Reference tables", help="Such as the products."
        )
        _render_reference_columns(view)
    with st.expander("How the file is read"):
        _render_read_options(view)


def _render_arrival_controls(view: View, time_zone: str) -> None:
    first_file = view.files[0]
    current_arrival = resolve_arrival_time(first_file.arrival, time_zone) or datetime.now(UTC)

    def set_arrival(arrival: datetime | None) -> None:
        for open_file in view.files:
            open_file.arrival = arrival or current_arrival

    def set_arrival_unknown(is_unknown: bool) -> None:
        for open_file in view.files:
            open_file.arrival = open_file.arrival or current_arrival
            open_file.is_arrival_known = not is_unknown

    render_bound_widget(
        st.datetime_input,
        f"Arrived ({time_zone})",
        current_arrival.astimezone(load_zone(time_zone)).replace(tzinfo=None),
        set_arrival,
        key="arrival",
        min_value=datetime(1990, 1, 1),
        max_value=datetime(2100, 1, 1),
        format="YYYY-MM-DD",
        disabled=not first_file.is_arrival_known,
        help="When the file reached you. It is late if its newest sale was too old by then.",
    )
    render_bound_widget(
        st.checkbox,
        "Arrival not known",
        not first_file.is_arrival_known,
        set_arrival_unknown,
        key="arrival_unknown",
        help="Tick this for old files, so that they are not reported as late.",
    )


def _render_reference_columns(view: View) -> None:
    """Let the user choose the contract column that each uploaded reference table is for."""
    contract = view.contract
    if contract is None:
        return
    for index, file in enumerate(uploads.get_files(uploads.REFERENCES_ZONE)):
        st.text(file.name)
        render_bound_widget(
            st.selectbox,
            "lists the values of",
            find_reference_column(file, view),
            partial(get_state().reference_columns.__setitem__, (file.fingerprint, contract.name)),
            key=f"reference:{index}",
            options=list(contract.columns),
        )


def _render_read_options(view: View) -> None:
    """Render a widget for each read option. An empty one shows the value that was detected."""
    table = read_open_file(view.files[0], view.contract)
    detected = dict(table.read_options.to_layout_options()) if isinstance(table, Table) else {}

    def render_option(
        name: str,
        label: str,
        widget: Callable[..., Any] = st.selectbox,
        on_change: Callable[[Any], object] | None = None,
        **widget_options: Any,
    ) -> None:
        detected_value = detected.get(name)
        render_bound_widget(
            widget,
            label,
            getattr(view.read_options, name),
            on_change or partial(_set_read_option, name),
            key=name,
            placeholder="Automatic" if detected_value is None else f"Automatic: {detected_value}",
            **widget_options,
        )

    if len(view.files) > 1:
        st.caption(
            f"A choice here applies to all {len(view.files):,} files. To change one file, choose "
            "it under “Showing” first."
        )
    if sheet_names := _list_sheet_choices(view, table):
        render_option("sheet", "Sheet", options=sheet_names, index=None)
    render_option(
        "header_line",
        "Header line",
        st.number_input,
        help="0 if there is none.",
        min_value=0,
        max_value=_MAX_HEADER_LINE,
        value=None,
    )
    render_option(
        "encoding",
        "Encoding",
        on_change=partial(feedback.run_action, _ENCODING_MESSAGE_SLOT, _set_encoding),
        options=dict.fromkeys([*reading.ENCODINGS, *filter(None, [view.read_options.encoding])]),
        index=None,
        accept_new_options=True,
        help="Choose one, or type any other.",
    )
    feedback.render_message(_ENCODING_MESSAGE_SLOT)
    if decoded_words := describe_decoded_words():
        st.text(decoded_words)
    for name, (label, choices) in _READ_OPTION_CHOICES.items():
        render_option(name, label, options=choices, index=None)


def _list_sheet_choices(view: View, table: Table | ReadError) -> list[str]:
    """Return the sheets of the first file if it is a workbook with several, or else nothing."""
    if isinstance(table, ReadError):
        # A sheet that cannot be read must not hide the names of the others.
        table = read_open_file(replace(view.files[0], read_options=reading.AUTO_DETECT))
    if isinstance(table, ReadError) or len(table.sheet_names) < 2:
        return []
    return list(dict.fromkeys([*table.sheet_names, *filter(None, [view.read_options.sheet])]))


def _set_read_option(name: str, value: object) -> None:
    for open_file in session.get_view().files:
        open_file.set_read_option(name, value)


def _set_encoding(encoding: str | None) -> None:
    try:
        _set_read_option("encoding", encoding and reading.normalize_encoding_name(encoding))
    except ValueError as error:
        raise ContractError(f"The encoding {encoding} is not known: {error}.") from error
