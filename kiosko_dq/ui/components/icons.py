"""The status icons, as Markdown. Their font comes with the dashboard, unlike an emoji font."""

import streamlit as st

SUCCESS = ":green[:material/check_circle:]"
WARNING = ":orange[:material/warning:]"
ERROR = ":red[:material/block:]"
INFO = ":blue[:material/info:]"
NOT_ASSESSED = ":gray[:material/remove:]"

BY_SEVERITY = {"success": SUCCESS, "warning": WARNING, "error": ERROR, "info": INFO}


def render_text(icon: str, text: str) -> None:
    """Render `text` after `icon`. The text is plain, and may be a user's."""
    with st.container(horizontal=True, wrap=False, gap="xsmall"):
        st.markdown(icon, width="content")
        st.text(text, width="stretch")
