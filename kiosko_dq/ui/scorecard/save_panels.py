"""Saving uploaded files: as new runs, as a patch, or in place of a saved run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
import streamlit as st

from kiosko_dq.anomalies.partition_counts import list_business_days
from kiosko_dq.reports import messages
from kiosko_dq.services import save_uploads
from kiosko_dq.services.check_results import FileCheckResult
from kiosko_dq.services.prepared_check import PreparedCheck
from kiosko_dq.table.formatting import format_list
from kiosko_dq.ui import access, saved_runs, session, view_results, what_if
from kiosko_dq.ui.components import dialogs, feedback, icons, row_tables, upload_steps, widgets
from kiosko_dq.ui.contract import edit_actions
from kiosko_dq.ui.state import OpenFile, get_state

MESSAGE_SLOT = "save"
# More prompts would push the scorecard off the first screen.
_MAX_CORRECTION_PROMPTS = 5
_DIALOG_PAGE_SIZE = 8

_SaveFunction = Callable[..., str]
"""Takes the arguments of `save_uploads.save_as_more_sales`, and returns the message to show."""


def render_save_button() -> None:
    if not access.is_analyst():
        return
    files = session.get_view().batch_files
    noun = "what-if" if what_if.is_active() else "run"
    label = f"Save {noun}" if len(files) == 1 else f"Save {len(files):,} {noun}s"
    if st.button(
        label,
        type="primary",
        help="Keeps the result, for managers to see and later files to be compared with.",
    ):
        with st.spinner("Saving"):
            feedback.run_analyst_action(MESSAGE_SLOT, _save_files, save_uploads.save_upload, *files)
        st.rerun()


def render_save_outcome() -> None:
    """Show the steps that lead to saving, or what saving did and a button to the saved day."""
    upload_steps.render_scorecard_step()
    feedback.render_message(MESSAGE_SLOT)
    if not any(open_file.is_saved for open_file in session.get_view().files):
        return
    days = list_business_days(view_results.get_result().counts)
    day = days[-1] if days else None
    source = session.get_contract_file().contract.name
    st.button(
        f"See the saved day, {day}" if day else "See the saved day",
        icon=":material/arrow_forward:",
        icon_position="right",
        on_click=partial(saved_runs.navigate_to, source=source, day=day),
    )


def render_hints() -> None:
    """Suggest the next steps for the files in view."""
    view = session.get_view()
    uploaded_files = get_state().uploaded_files
    is_upload = view.files[0] in uploaded_files
    other_labels = [file.label for file in uploaded_files if file not in view.batch_files]
    if is_upload and other_labels:
        other_files = format_list(other_labels)
        icons.render_text(
            icons.INFO, f"Of another source, so not shown or saved with these: {other_files}."
        )
    is_unsaved_upload = is_upload and not all(file.is_saved for file in view.files)
    if is_unsaved_upload:
        _render_already_saved_notice()
    if is_unsaved_upload and view_results.get_result().scorecard.causes.get("late"):
        st.button(
            "Old sales that came in time? Leave lateness out",
            icon=":material/history:",
            help="Ticks “Arrival not known” in the sidebar.",
            on_click=_mark_arrival_unknown,
        )
    if view.has_unsaved_contract:
        label = "The contract is not saved yet: review and save it"
        st.page_link(widgets.get_page_path("contract"), label=label, icon=":material/edit_note:")
    elif access.is_analyst() and _has_mismatched_columns():
        st.button("Draft a contract for these columns", on_click=edit_actions.start_draft)


def render_patch_notices() -> None:
    """Say what saving each corrected quarantine file in view would change."""
    files = session.get_view().files
    for index, (open_file, check) in enumerate(view_results.get_file_checks().items()):
        if check.patched_results and open_file in files:
            batch = view_results.get_prepared_check()
            sentences = session.get_or_compute(
                "patch",
                (view_results.get_cache_key(), index),
                partial(
                    save_uploads.describe_patch,
                    saved_runs.get_snapshot(),
                    batch,
                    what_if.get_tolerance(),
                    index,
                ),
                max_entries=16,
            )
            feedback.render_notice(
                ":material/build: This is a fix of quarantined rows", "\n".join(sentences)
            )


def render_correction_prompts() -> None:
    """Ask about each file in view that may have been sent in place of a saved one."""
    if not access.is_analyst():
        return
    checks = view_results.get_visible_checks()
    suspected_files = [file for file, check in checks.items() if _may_be_correction(check)]
    for open_file in suspected_files[:_MAX_CORRECTION_PROMPTS]:
        _render_correction_prompt(open_file, checks[open_file])


def render_replace_button() -> None:
    """Offer to save the one file in view in place of any saved run of its source."""
    files = session.get_view().files
    if not access.is_analyst() or len(files) > 1:
        return
    check = view_results.get_file_checks()[files[0]]
    source = session.get_contract_file().contract.name
    has_runs = saved_runs.get_catalog().get_active_runs(source).height > 0
    if has_runs and not (check.patched_results or _may_be_correction(check)):
        help_text = "Saves this file in its place."
        _render_replacement_button("Replace a run…", files[0], check, help=help_text)


def render_removal_confirmation(
    run_id: str, rows: pl.DataFrame, *, label: str, action: Callable[[], str], message_slot: str
) -> None:
    """Ask in a dialog whether to run `action`, which removes the accepted `rows` of `run_id`."""
    st.write(f"**{messages.format_removed_rows(rows.height)}**")
    # Below the table, the buttons would be off a small screen.
    dialogs.render_confirm_buttons(label, action, message_slot)
    row_tables.render_accepted_rows(f"removed {run_id}", rows, page_size=_DIALOG_PAGE_SIZE)


def _render_already_saved_notice() -> None:
    source = session.get_contract_file().contract.name
    saved_ids = set(saved_runs.get_catalog().get_active_runs(source)["delivery"])
    checks = view_results.get_visible_checks()
    saved_labels = [
        open_file.label
        for open_file, check in checks.items()
        if not check.patched_results and check.result.delivery_id in saved_ids
    ]
    if saved_labels:
        text = f"Already saved: {format_list(saved_labels)}. Saving again counts no sale twice."
        icons.render_text(icons.INFO, text)


def _has_mismatched_columns() -> bool:
    """Return whether the files have rows, but none that the contract could validate."""
    first_check = next(iter(view_results.get_file_checks().values()))
    has_rows = first_check.summary["rows"] > 0
    return bool(view_results.find_read_error()) and has_rows and not first_check.patched_results


def _may_be_correction(check: FileCheckResult) -> bool:
    """Return whether the file resembles a saved one, and is not a mere copy of all its rows."""
    candidate_ids = [candidate.run_id for candidate in check.replacement_candidates]
    scorecard = check.result.scorecard
    if not candidate_ids or not scorecard.has_only_duplicates:
        return bool(candidate_ids)
    saved_counts = saved_runs.get_catalog().all_counts.filter(pl.col("id").is_in(candidate_ids))
    return int(saved_counts["rows"].sum()) != scorecard.rows


def _mark_arrival_unknown() -> None:
    for open_file in session.get_view().files:
        open_file.is_arrival_known = False


def _render_correction_prompt(open_file: OpenFile, check: FileCheckResult) -> None:
    candidates = [f"{run.file_name} (run {run.run_id})" for run in check.replacement_candidates]
    question = (
        f"{open_file.label} may have been sent in place of {format_list(candidates, 2)}. "
        "Is it a correction?"
    )
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        st.text(question, width="stretch")
        _render_replacement_button("Replace that run", open_file, check, type="primary")
        if "correction" in check.result.scorecard.causes:
            st.button(
                "They are more sales",
                key=f"more_sales:{open_file.label}",
                help="Saves it, and counts its rows beside the earlier file's.",
                on_click=feedback.run_analyst_action,
                args=[MESSAGE_SLOT, _save_files, save_uploads.save_as_more_sales, open_file],
            )


def _render_replacement_button(
    label: str, open_file: OpenFile, check: FileCheckResult, **button_options: Any
) -> None:
    st.button(
        label,
        key=f"replace:{open_file.label}",
        on_click=dialogs.open_dialog,
        args=["Replace a saved run?", _render_replacement_dialog, open_file, check],
        **button_options,
    )


def _render_replacement_dialog(open_file: OpenFile, check: FileCheckResult) -> None:
    run_labels = save_uploads.list_replaceable_runs(saved_runs.get_snapshot(), check)
    if not run_labels:
        st.write("This source has no other run to replace.")
        return
    label = f"Save {widgets.to_code_span(open_file.label)} in place of"
    run_id = st.selectbox(
        label,
        run_labels,
        # Only a run that the file resembles is preselected. Any other is probably a good file.
        index=0 if check.replacement_candidates else None,
        format_func=run_labels.__getitem__,
        placeholder="Choose the saved file that should stop counting",
    )
    if run_id is None:
        return
    preview = session.get_or_compute(
        "replacement",
        (view_results.get_cache_key(), open_file.label, run_id),
        lambda: save_uploads.ReplacementPreview.from_upload(
            saved_runs.get_snapshot(), _prepare_check(open_file), what_if.get_tolerance(), run_id
        ),
        max_entries=1,
    )
    st.write(f"Checked without that run: {messages.format_headline(preview.result.scorecard)}")
    if block_reasons := preview.result.summary["blocked"]:
        st.text(" ".join([*block_reasons, "A blocked file replaces nothing."]))
        return
    save = partial(save_uploads.save_upload, replace_run_id=run_id)
    render_removal_confirmation(
        run_id,
        preview.removed_rows,
        label="Replace",
        action=partial(_save_files, save, open_file),
        message_slot=MESSAGE_SLOT,
    )


def _prepare_check(*files: OpenFile) -> PreparedCheck:
    return view_results.get_prepared_check(replace(session.get_view(), batch_files=files))


def _save_files(save: _SaveFunction, *files: OpenFile) -> str:
    """Save `files` and their drafted contract, if they have one, and return the message."""
    upload = _prepare_check(*files)
    tolerance = what_if.get_tolerance()
    message = edit_actions.save_with_current_draft(
        lambda draft: save(
            saved_runs.open_run_store(), upload, tolerance, access.get_user_name(), draft=draft
        )
    )
    for open_file in files:
        open_file.is_saved = True
    return message
