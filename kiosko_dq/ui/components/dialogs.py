"""Modal dialogs. One is open at a time, it survives reruns, and it shows its own errors."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from kiosko_dq.ui.components import feedback
from kiosko_dq.ui.state import Dialog, get_state

_MESSAGE_SLOT = "dialog"


def open_dialog(title: str, render_body: Callable[..., None], *arguments: object) -> None:
    """Open a dialog from a button's callback. `title` is Markdown, so never a user's text."""
    get_state().dialog = Dialog(title, partial(render_body, *arguments))


def close_dialog() -> None:
    get_state().dialog = None


def render_open_dialog() -> None:
    if dialog := get_state().dialog:
        st.dialog(dialog.title, width="large", on_dismiss=close_dialog)(_render_body)()


def render_confirm_buttons(label: str, action: Callable[[], str], message_slot: str) -> None:
    """Render a button that runs `action`, and a Cancel button.

    On success the dialog closes, and the message that `action` returns is shown in `message_slot`.
    """

    def run_confirmed_action() -> None:
        state = get_state()
        # The second click of a double click arrives after the dialog has closed.
        if state.dialog:
            feedback.run_analyst_action(_MESSAGE_SLOT, action)
        if _MESSAGE_SLOT in state.messages and not feedback.has_error(_MESSAGE_SLOT):
            state.messages[message_slot] = state.messages.pop(_MESSAGE_SLOT)
            close_dialog()

    with st.container(horizontal=True):
        st.button(label, type="primary", on_click=run_confirmed_action)
        st.button("Cancel", on_click=close_dialog)
    feedback.render_message(_MESSAGE_SLOT)


def _render_body() -> None:
    dialog = get_state().dialog
    # A click inside a dialog reruns only the dialog. Closing it needs a rerun of the whole page.
    if not dialog:
        st.rerun()
    feedback.run_action(_MESSAGE_SLOT, dialog.render_body)
    feedback.render_message(_MESSAGE_SLOT)
