"""The outcome of a button's action, shown beside that button.

`run_action` stores a message for a named slot, and `render_message` shows it there in the next
script run. A message whose slot is no longer on the page appears at the top.
"""

from collections.abc import Callable

import streamlit as st

from kiosko_dq.errors import KioskoError
from kiosko_dq.files.atomic_write import find_write_error_message
from kiosko_dq.ui import access
from kiosko_dq.ui.components import icons
from kiosko_dq.ui.state import Message, get_state

TOP_SLOT = ""
ERROR_TITLE = f"{icons.ERROR} That cannot be done"
_SUCCESS_TITLE = f"{icons.SUCCESS} Done"


def run_action(slot: str, action: Callable[..., str | None], *arguments: object) -> None:
    """Call `action` and store its outcome for `slot`: the text it returns, or its KioskoError.

    Viewers can run it, so `action` must change nothing but the user's own view.
    """
    try:
        if text := action(*arguments):
            set_message(slot, text)
    except KioskoError as error:
        set_message(slot, str(error), is_error=True)
    except Exception as error:
        reason = find_write_error_message(error)
        if not reason:
            raise
        set_message(slot, f"The server's disk cannot be written: {reason}.", is_error=True)


def run_analyst_action(slot: str, action: Callable[..., str | None], *arguments: object) -> None:
    """Call `run_action` if the user is an analyst. Every change to shared data goes through it."""
    if access.is_analyst():
        run_action(slot, action, *arguments)


def has_error(slot: str) -> bool:
    """Return whether the message that waits for `slot` is an error."""
    message = get_state().messages.get(slot)
    return message is not None and message.is_error


def set_message(slot: str, text: str, is_error: bool = False) -> None:
    get_state().messages[slot] = Message(text, is_error)


def render_message(slot: str) -> None:
    """Show and discard the message for `slot`, if there is one."""
    # The placeholder is always there, so that a message does not shift and recreate what follows.
    placeholder = st.empty()
    if message := get_state().messages.pop(slot, None):
        with placeholder:
            render_notice(ERROR_TITLE if message.is_error else _SUCCESS_TITLE, message.text)


def render_pending_messages() -> None:
    """Show the messages whose slots the page did not render."""
    for slot in list(get_state().messages):
        render_message(slot)


def render_notice(title: str, text: str) -> None:
    """Render a box. `title` is Markdown, while `text` is plain and may be a user's."""
    with st.container(border=True, gap="xsmall"):
        st.markdown(f"**{title}**")
        st.text(text)
