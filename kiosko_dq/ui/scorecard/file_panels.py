"""The files behind a scorecard, each of which can be opened or deleted, and the control totals."""

from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.reports import messages
from kiosko_dq.rules.scorecard import Scorecard
from kiosko_dq.services import save_uploads, withdraw_runs
from kiosko_dq.services.check_results import FileCheckResult
from kiosko_dq.services.selection import Selection, SelectionRequest
from kiosko_dq.table.formatting import format_count, format_list
from kiosko_dq.ui import access, saved_runs, session, view_results
from kiosko_dq.ui.components import dialogs, feedback, icons, uploads, widgets
from kiosko_dq.ui.scorecard import save_panels, view_loader
from kiosko_dq.ui.state import get_state

_FILES_PER_PAGE = 8
_MAX_LISTED_DAMAGED_RUNS = 12


def render_selection_notices(selection: Selection) -> None:
    """Say if the totals leave out damaged runs, are not those requested, or are not the latest."""
    render_damaged_runs()
    if not selection.matches_request:
        st.info(_describe_fallback(selection))
    latest = saved_runs.resolve_selection(SelectionRequest(selection.source))
    if selection.day and latest and latest.day and latest.day > selection.day:
        st.button(
            f"There is a newer day: open {latest.day:%A} {latest.day}",
            icon=":material/update:",
            on_click=partial(saved_runs.update_query, day=None),
        )


def render_damaged_runs() -> None:
    errors = list(saved_runs.get_catalog().damaged.values())
    if errors:
        remedy = "Restore its directory, or remove it with: kiosko-dq delete RUN"
        text = "\n".join([*errors[:_MAX_LISTED_DAMAGED_RUNS], remedy])
        feedback.render_notice(f"{icons.WARNING} Some runs are left out", text)


def render_uploaded_files() -> None:
    """List the uploaded files in view, if there are several, each with a button to open it."""
    files = session.get_view().files
    if len(files) < 2:
        return
    checks = view_results.get_file_checks()
    st.markdown(f"#### {len(files):,} files")
    list_area = st.container(gap="xsmall")
    page = widgets.render_pagination(len(files), "uploaded_files", _FILES_PER_PAGE)
    for open_file in files[page]:
        with list_area.container(border=True, horizontal=True, vertical_alignment="center"):
            check = checks[open_file]
            severity, _ = messages.get_file_banner(check.result.scorecard)
            icons.render_text(icons.BY_SEVERITY[severity], _describe_check(open_file.label, check))
            st.button(
                "Open",
                key=f"open:{open_file.label}",
                on_click=get_state().select_option,
                args=[open_file.label],
            )


def render_saved_files(selection: Selection) -> None:
    """List the saved files of `selection`, each with buttons to open and delete it."""
    runs = selection.deliveries
    if runs.is_empty():
        return
    st.markdown(
        "#### 1 file" if runs.height == 1 else f"#### {runs.height:,} files, the worst first"
    )
    list_area = st.container(gap="xsmall")
    page = widgets.render_pagination(runs.height, "saved_files", _FILES_PER_PAGE)
    all_counts = saved_runs.get_catalog().all_counts
    for run in runs[page].to_dicts():
        with list_area.container(border=True, horizontal=True, vertical_alignment="center"):
            scorecard = Scorecard.from_counts(all_counts.filter(id=run["id"]))
            severity, _ = messages.get_file_banner(scorecard)
            summary = messages.format_run_summary(run, scorecard)
            icons.render_text(icons.BY_SEVERITY[severity], summary)
            if not selection.run:
                open_run = partial(saved_runs.navigate_to, run=run["id"])
                st.button("Open", key=f"open:{run['id']}", on_click=open_run)
            if saved_runs.is_editable():
                st.button(
                    "Delete",
                    key=f"delete:{run['id']}",
                    on_click=dialogs.open_dialog,
                    args=["Delete this run?", _render_deletion_dialog, run["id"], run["file"]],
                )


def render_control_totals(selection: Selection) -> None:
    """Let an analyst upload the tills' totals, and say how the selected day compares with them."""
    contract = session.get_contract_file().contract
    if not (access.is_analyst() and selection.day and contract.roles.price_column):
        return
    with st.expander("Till totals", expanded=bool(uploads.get_files(uploads.CONTROL_TOTALS_ZONE))):
        st.caption(
            "A table with a day, a total and any store, as the tills report them. It applies to "
            "every day that you open, until you clear it. To keep it, name it in the contract."
        )
        uploads.render_uploader(uploads.CONTROL_TOTALS_ZONE, "Drop the till totals")
        _, comparison = view_loader.load_daily_status(selection)
        if comparison:
            icons.render_text(icons.BY_SEVERITY[comparison.severity], comparison.text)


def _describe_fallback(selection: Selection) -> str:
    """Return Markdown that names what the user asked for in vain, and what is shown instead."""
    resolved_values = vars(selection.request)
    missing_parts = [
        f"the {name} {widgets.to_code_span(value)}"
        for name, value in vars(get_state().query).items()
        if value and value != resolved_values[name]
    ]
    shown = widgets.to_code_span(session.get_view().name)
    return f"Nothing is saved for {' or '.join(missing_parts)}. This page shows {shown} instead."


def _describe_check(label: str, check: FileCheckResult) -> str:
    scorecard = check.result.scorecard
    if check.is_counted:
        sentences = [messages.format_headline(scorecard), *check.result.summary["blocked"]]
    else:
        sentences = list(check.notes)
    return f"{label}\n{' '.join(sentences)}"


def _render_deletion_dialog(run_id: str, file_name: str) -> None:
    counts = saved_runs.get_catalog().all_counts.filter(id=run_id)
    days = counts["day"].drop_nulls().unique().sort().cast(pl.String).to_list()
    coverage = format_count(counts["store"].n_unique(), "store")
    if days:
        coverage += f", on {format_list(days)}"
    st.text(f"{file_name} (run {run_id}) has rows of {coverage}.")
    removed_rows = saved_runs.get_or_compute(
        "removed rows",
        run_id,
        partial(withdraw_runs.find_removed_rows, saved_runs.get_snapshot(), run_id),
        max_entries=1,
    )
    # The file's own row is gone after the deletion, so the outcome goes to the top of the page.
    save_panels.render_removal_confirmation(
        run_id,
        removed_rows,
        label="Delete this run",
        action=partial(_delete_run, run_id),
        message_slot=feedback.TOP_SLOT,
    )


def _delete_run(run_id: str) -> str:
    previous_selection = session.get_view().selection
    run_store = saved_runs.open_run_store()
    message = save_uploads.delete_and_describe(run_store, run_id, access.get_user_name())
    # The selected day or store may have had no other run.
    selection = previous_selection and saved_runs.resolve_selection(previous_selection.request)
    if selection:
        saved_runs.adopt_selection(selection)
        saved_runs.update_query(run=None)
    else:
        get_state().query = SelectionRequest()
    return message
