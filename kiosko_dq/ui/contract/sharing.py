"""The tab that downloads, uploads, renames and deletes a whole source."""

from functools import partial

import streamlit as st

from kiosko_dq.contract.odcs.exporter import to_odcs
from kiosko_dq.errors import KioskoError
from kiosko_dq.files.directories import get_home_directory
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services import source_management, source_transfer
from kiosko_dq.services.contract_editing import ContractEdit
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.source_pack import PACK_SUFFIX
from kiosko_dq.ui import access, saved_runs, session
from kiosko_dq.ui.components import dialogs, downloads, feedback, uploads
from kiosko_dq.ui.contract import edit_actions
from kiosko_dq.ui.state import get_state

_UPLOAD_ZONE = "source"
_MANAGEMENT_SLOT = "manage"


def render_sharing_tab(edit: ContractEdit) -> None:
    download_column, management_column = st.columns(2, gap="large")
    with download_column:
        _render_downloads(edit)
    with management_column:
        help_text = f"A whole source (NAME{PACK_SUFFIX}), a contract's YAML, or ODCS."
        uploads.render_uploader(
            _UPLOAD_ZONE,
            "Open a colleague's source",
            help_text,
            accept_multiple=False,
            on_change=partial(feedback.run_analyst_action, _UPLOAD_ZONE, _open_upload),
        )
        feedback.render_message(_UPLOAD_ZONE)
        if not edit.is_new:
            _render_rename_and_delete(edit.name)
        feedback.render_message(_MANAGEMENT_SLOT)
        view = session.get_view()
        if view.files and view.source == edit.name:
            st.button("Draft another source from this file", on_click=edit_actions.start_draft)


def _render_downloads(edit: ContractEdit) -> None:
    try:
        rule_set = session.get_rule_set(edit_actions.get_edit_view(edit))
        omitted = source_transfer.describe_omitted_data(saved_runs.get_snapshot(), rule_set)
    except KioskoError as error:
        st.text(f"The whole source cannot be downloaded. {error}")
        omitted = "the files that it names"
    else:
        build_content = partial(_serialize_pack, rule_set, edit.contract_file.text)
        file_name = edit.name + PACK_SUFFIX
        downloads.render_download_button("Download the whole source", file_name, build_content)
        contents = f"the contract, {omitted}" if omitted else "the contract"
        exclusions = source_transfer.describe_exclusions(rule_set)
        st.text(f"One file for a colleague, with {contents}. {exclusions}")
    with st.container(horizontal=True):
        downloads.render_download_button(
            "Download YAML",
            f"{edit.name}.yaml",
            lambda: source_transfer.with_omission_note(edit.contract_file.text, omitted),
        )
        downloads.render_download_button(
            "Export to ODCS",
            f"{edit.name}.odcs.yaml",
            lambda: source_transfer.with_omission_note(to_odcs(edit.contract), omitted),
        )
    if omitted:
        st.text(f"These two hold only the rules. They leave out {omitted}.")


def _serialize_pack(rule_set: RuleSet, text: str) -> bytes:
    return source_transfer.build_pack(
        RunStore(get_home_directory()).load_snapshot(), rule_set, text
    ).to_bytes()


def _open_upload() -> str | None:
    (file,) = uploads.get_files(_UPLOAD_ZONE)
    uploads.set_files(_UPLOAD_ZONE, [])
    edit = edit_actions.open_contract_file(file, _UPLOAD_ZONE)
    if edit is None:
        return None
    get_state().contract.selected_sources[session.get_view().source] = edit.name
    return f"{file.name} is open as {edit.name}. Press Save source to keep it."


def _render_rename_and_delete(name: str) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        new_name = st.text_input("New name", key=f"new_name:{name}", width=220).strip()
        if st.button("Rename", help="Its runs, decisions and learned prices follow."):
            feedback.run_analyst_action(_MANAGEMENT_SLOT, _rename_source, name, new_name)
            st.rerun()
        if source_management.is_saved_source(name):
            dialog_arguments = ["Delete this source?", _render_delete_confirmation, name]
            st.button("Delete…", on_click=dialogs.open_dialog, args=dialog_arguments)


def _render_delete_confirmation(name: str) -> None:
    st.text(source_management.describe_deletion(saved_runs.get_snapshot(), name))
    dialogs.render_confirm_buttons("Delete", partial(_delete_source, name), _MANAGEMENT_SLOT)


def _rename_source(old_name: str, new_name: str) -> str:
    if old_name in get_state().contract.edits:
        raise KioskoError("Save or discard your changes first.")
    source_management.rename_source(
        RunStore(get_home_directory()), old_name, new_name, access.get_user_name()
    )
    edit_actions.rename_in_session(old_name, new_name)
    return f"{old_name} is now {new_name}, with its runs, decisions and learned prices."


def _delete_source(name: str) -> str:
    source_management.delete_source(RunStore(get_home_directory()), name, access.get_user_name())
    get_state().contract.edits.pop(name, None)
    edit_actions.rename_in_session(name, None)
    return f"The source {name} is deleted."
