"""The current user and their role, as the authentication middleware determined them."""

import streamlit as st

from kiosko_dq.auth import config
from kiosko_dq.auth.sessions import LOCAL_USER, User
from kiosko_dq.files.directories import get_os_user


def get_user() -> User | None:
    """Return the current user, or None if they may see nothing."""
    if header := st.user.get("visitor"):
        return User.from_header(str(header))
    # There is no header just after a sign-out, or when the app runs without a server, as in tests.
    needs_sign_in = not config.is_local_only() or config.load_settings()
    return None if needs_sign_in else LOCAL_USER


def is_analyst() -> bool:
    user = get_user()
    return user is not None and user.is_analyst


def get_user_name() -> str | None:
    """Return the name to record for a change: the signed-in user's, or else the OS user's."""
    user = get_user()
    return user.name if user and user.name else get_os_user()


def render_sign_out() -> None:
    user = get_user()
    if user and user.name:
        role = "analyst" if user.is_analyst else "viewer"
        st.sidebar.text(f"{user.name} ({role})")
        st.sidebar.button("Sign out", on_click=st.logout)
