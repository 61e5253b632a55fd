"""The dialog that asks under which name to save an uploaded pack."""

import uuid
from functools import partial

import streamlit as st

from kiosko_dq.errors import ContractError
from kiosko_dq.files.directories import get_home_directory
from kiosko_dq.services import source_management, source_transfer
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.source_pack import SourcePack
from kiosko_dq.table.formatting import format_count
from kiosko_dq.ui import access, session
from kiosko_dq.ui.components import dialogs
from kiosko_dq.ui.state import get_state


def open_pack_dialog(pack: SourcePack, message_slot: str) -> None:
    """Open the dialog. The outcome is shown in `message_slot`."""
    name_widget_key = f"pack:{uuid.uuid4().hex}"
    dialogs.open_dialog("Save this source?", _render_body, pack, name_widget_key, message_slot)


def _render_body(pack: SourcePack, name_widget_key: str, message_slot: str) -> None:
    contents = source_transfer.describe_contents(pack)
    st.text(f"It holds {contents}. {source_transfer.describe_exclusions(pack.rule_set)}")
    name = st.text_input("Save it as", pack.rule_set.contract.name, key=name_widget_key).strip()
    warned_name = None
    if source_management.is_saved_source(name):
        st.warning("This replaces your source of that name. Its runs and decisions stay.")
        warned_name = name
    save = partial(_save_pack, pack, name_widget_key, warned_name)
    dialogs.render_confirm_buttons("Save it", save, message_slot)


def _save_pack(pack: SourcePack, name_widget_key: str, warned_name: str | None) -> str:
    """Save `pack`. An existing source is replaced only if the dialog warned about that name."""
    # The name is read here, because it may have been typed just before the click.
    name = st.session_state[name_widget_key].strip()
    contract_state = get_state().contract
    if source_management.is_saved_source(name) and name != warned_name:
        raise ContractError(f"You have a source {name} already. Save again to replace it.")
    if name in contract_state.edits:
        raise ContractError(f"You have unsaved changes to {name}. Discard them, or rename this.")
    run_store = RunStore(get_home_directory())
    changes = source_transfer.save_pack(run_store, pack, name, access.get_user_name())
    contract_state.selected_sources[session.get_view().source] = name
    message = f"Saved as the source {name}."
    if changes:
        message += f" Its decisions have changed {format_count(len(changes), 'saved run')}."
    return message
