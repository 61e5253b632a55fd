"""The actions on a user's contract edits, which stay in the session until saved or discarded.

A function that returns a message is an action for `feedback.run_analyst_action`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kiosko_dq.contract import aliases as contract_aliases
from kiosko_dq.contract.form_state import FormChange
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.serialization import to_yaml
from kiosko_dq.errors import ContractError
from kiosko_dq.files.directories import get_home_directory
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.reports import messages
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services import source_management
from kiosko_dq.services.contract_editing import (
    ContractEdit,
    find_saved_contract,
    rename_contract,
)
from kiosko_dq.services.run_changes import RunChange
from kiosko_dq.services.save_uploads import SourceDraft
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.source_pack import SourcePack, is_pack
from kiosko_dq.table.formatting import format_list
from kiosko_dq.ui import access, saved_runs, session
from kiosko_dq.ui.components import feedback, uploads
from kiosko_dq.ui.contract import pack_dialog
from kiosko_dq.ui.contract.edit_state import NO_SOURCE
from kiosko_dq.ui.state import get_state
from kiosko_dq.ui.view import View

_SIDEBAR_UPLOAD_ZONE = "contract"


def get_edit(name: str) -> ContractEdit:
    """Return the edit of the source `name`, or start one.

    A deleted source that still has runs starts from the contract of those runs.
    """
    if edit := get_state().contract.edits.get(name):
        return edit
    if contract_file := find_saved_contract(name):
        return ContractEdit(contract_file, origin=contract_file)
    return ContractEdit(rename_contract(saved_runs.get_saved_source(name).contract_file, name))


def update_edit(name: str, transform: Callable[[ContractEdit], ContractEdit]) -> None:
    """Replace the edit of the source `name` by `transform` of it."""
    edits = get_state().contract.edits
    edit = transform(get_edit(name))
    edits.pop(name, None)
    if edit.has_changes:
        edits[edit.name] = edit
    rename_in_session(name, edit.name)


def change_form(name: str, change: FormChange) -> None:
    """Apply `change` to the form of the source `name`."""
    other_names = get_state().contract.edits.keys() - {name}
    update_edit(name, lambda edit: edit.apply_form_change(change, other_names))


def change_yaml(name: str, text: str) -> None:
    """Replace the YAML of the source `name` by `text`."""
    other_names = get_state().contract.edits.keys() - {name}
    update_edit(name, lambda edit: edit.apply_yaml(text, other_names))


def rename_in_session(old_name: str, new_name: str | None) -> None:
    """Point the user's open files and selections at `new_name`, or at no source if it is None."""
    if old_name == new_name:
        return
    state = get_state()
    view = session.get_view()
    is_in_view = view.source == old_name
    for open_file in (*state.uploaded_files, *state.sample_files):
        if open_file.source == old_name or (is_in_view and open_file in view.batch_files):
            open_file.source = new_name
    if state.query.source == old_name:
        state.query = replace(state.query, source=new_name)
    selected_sources = state.contract.selected_sources
    for viewed_name, selected_name in list(selected_sources.items()):
        if selected_name == old_name and new_name:
            selected_sources[viewed_name] = new_name
        elif selected_name == old_name:
            del selected_sources[viewed_name]
    if view.selection and is_in_view and new_name:
        selected_sources[old_name] = new_name


def get_edit_view(edit: ContractEdit) -> View:
    """Return the view of `edit`, with the sidebar's tables if they belong to its source."""
    view = session.get_view()
    if view.files and view.source == edit.name:
        return replace(view, contract_file=edit.contract_file)
    return View(source=edit.name, contract_file=edit.contract_file, history_files=edit.history)


def has_error(name: str) -> bool:
    """Return whether the edit of the source `name` has invalid input."""
    edit = get_state().contract.edits.get(name)
    return bool(edit and edit.error)


def has_changes(name: str) -> bool:
    """Return whether the source `name` has an edit, or a table uploaded in the sidebar."""
    view = get_edit_view(get_edit(name))
    has_uploaded_tables = bool(view.references or view.history_files or view.price_list)
    return name in get_state().contract.edits or has_uploaded_tables


def save_edit(name: str) -> str:
    if source_management.is_saved_source(name) and not has_changes(name):
        return f"Nothing has changed in {name}."
    edit = get_edit(name)
    merged_edit = edit.prepare_save()
    contract_file = merged_edit.contract_file
    rule_set = session.get_rule_set(replace(get_edit_view(edit), contract_file=contract_file))
    expected_text = merged_edit.origin.text if merged_edit.origin else ""
    changes = _save_source(rule_set, contract_file.text, expected_text)
    _remove_edit(name)
    rename_in_session(name, merged_edit.name)
    message = f"Saved as the source {merged_edit.name}."
    if merged_edit is not edit:
        message += " What was saved meanwhile is kept, where you changed nothing."
    return " ".join([message, *_describe_run_changes(changes)])


def add_aliases(name: str, aliases: Mapping[str, str]) -> str:
    """Add `aliases` to the source `name`, and save it at once unless it is being edited."""
    message = f"Files may now use {format_list(list(aliases.values()))}."
    if name in get_state().contract.edits:
        return amend_contract(partial(contract_aliases.add_aliases, aliases=aliases), message)
    run_store = RunStore(get_home_directory())
    changes = source_management.save_aliases(run_store, name, aliases, access.get_user_name())
    return " ".join([message, *_describe_run_changes(changes)])


def save_with_current_draft(save_files: Callable[[SourceDraft | None], str]) -> str:
    """Call `save_files` with the draft in view, if any, so that later files find their source."""
    edit = get_state().contract.edits.get(session.get_view().source or "")
    if not edit:
        return save_files(None)
    if not edit.is_new:
        note = f"Your changes to {edit.name} were used for this, and are still not saved."
        return f"{save_files(None)} {note}"
    edit = edit.revert_error().prepare_save()
    rule_set = session.get_rule_set(get_edit_view(edit))
    message = save_files(SourceDraft(rule_set, edit.contract_file.text))
    _remove_edit(edit.name)
    rename_in_session(edit.name, edit.name)
    return f"{message} The draft is saved too, as the source {edit.name}."


def discard_edit(name: str) -> str:
    origin = get_edit(name).origin
    _remove_edit(name)
    rename_in_session(name, origin.contract.name if origin else None)
    return "Your changes are discarded."


def amend_contract(transform: Callable[[Contract], Contract], success_message: str) -> str:
    """Apply `transform` to the source in view, and save it at once unless it is being edited."""
    name = session.get_view().source or ""
    edit = get_edit(name)
    if edit.error:
        raise ContractError(f"Correct this on the Contract page first. {edit.error}")
    amended_edit = edit.apply_yaml(to_yaml(transform(edit.contract), edit.contract_file.text))
    if name in get_state().contract.edits:
        update_edit(name, lambda _: amended_edit)
        return f"{success_message} Save the source to keep it."
    contract_file = amended_edit.contract_file
    _save_source(contract_file.load(), contract_file.text, edit.contract_file.text)
    return success_message


def _save_source(rule_set: RuleSet, template: str, expected_text: str) -> Sequence[RunChange]:
    return source_management.save_source(
        RunStore(get_home_directory()),
        rule_set,
        template,
        expected_text=expected_text,
        user=access.get_user_name(),
    )


def start_draft() -> None:
    """Detach the files in view from their source, so that the page offers to draft one."""
    session.select_source(NO_SOURCE)


def open_sidebar_upload() -> None:
    """Open the contract uploaded in the sidebar, after discarding the previous upload's edit."""
    contract_state = get_state().contract
    previous_name = contract_state.uploaded_edit_name
    if previous_name in contract_state.edits:
        origin = contract_state.edits.pop(previous_name).origin
        rename_in_session(previous_name, origin.contract.name if origin else None)
    for file in uploads.get_files(_SIDEBAR_UPLOAD_ZONE):
        feedback.run_analyst_action(feedback.TOP_SLOT, _apply_upload_to_view, file)


def open_contract_file(file: InputFile, feedback_key: str) -> ContractEdit | None:
    """Open a YAML or ODCS `file` as an edit. For a pack, open a dialog and return None."""
    if is_pack(file):
        pack_dialog.open_pack_dialog(SourcePack.from_file(file), feedback_key)
        return None
    edit = ContractEdit.from_file(file)
    edits = get_state().contract.edits
    if edit.name in edits:
        raise ContractError(f"You have unsaved changes to {edit.name}. Save or discard them first.")
    edits[edit.name] = edit
    return edit


def _apply_upload_to_view(file: InputFile) -> None:
    if is_pack(file):
        uploads.set_files(_SIDEBAR_UPLOAD_ZONE, [])
    if edit := open_contract_file(file, feedback.TOP_SLOT):
        get_state().contract.uploaded_edit_name = edit.name
        session.select_source(edit.name)


def _remove_edit(name: str) -> None:
    """Remove the edit of `name` from the session, with the tables uploaded for it."""
    contract_state = get_state().contract
    contract_state.edits.pop(name, None)
    view = session.get_view()
    if view.files and view.source == name:
        for zone in uploads.RULE_ZONES:
            uploads.set_files(zone, [])
    if contract_state.uploaded_edit_name == name:
        contract_state.uploaded_edit_name = None


def _describe_run_changes(changes: Sequence[RunChange]) -> Iterable[str]:
    change_by_file: Counter[str] = Counter()
    for change in changes:
        change_by_file[change.file_name] += change.accepted_change
    return messages.format_accepted_changes(change_by_file)
