"""What surrounds every page: the sidebar, messages, and any error that stops the page."""

from pathlib import Path

import streamlit as st
from streamlit.navigation.page import Page
from streamlit.runtime.scriptrunner import get_script_run_ctx

from kiosko_dq.errors import AmbiguousFormatError, ContractError, KioskoError, ReadError
from kiosko_dq.ui import access, saved_runs, session, sidebar
from kiosko_dq.ui.components import (
    dialogs,
    draft_form,
    feedback,
    icons,
    upload_steps,
    uploads,
    widgets,
)
from kiosko_dq.ui.components.ambiguity_prompt import render_ambiguity_prompt
from kiosko_dq.ui.state import get_state

_LOGO = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 124 24" width="124" height="24">
<rect width="24" height="24" rx="6" fill="#2f7ed8"/>
<path d="M6 12.5l4 4 8-9" fill="none" stroke="#fff" stroke-width="2.6" stroke-linecap="round"/>
<text x="31" y="18" textLength="91" font-family="sans-serif" font-size="17" font-weight="700"
 fill="#2f7ed8">Kiosko DQ</text></svg>"""
_STYLE = Path(__file__).with_name("style.css").read_text("utf-8")
_SCROLL_TO_TOP = "document.querySelector('[data-testid=stMain]').scrollTo(0, 0)"
# Streamlit gives the default page an empty URL path.
_DEFAULT_PAGE = "scorecard"


def render_branding() -> None:
    st.logo(_LOGO)
    st.html(f"<style>{_STYLE}</style>")


def render_page(page: Page) -> None:
    """Render the sidebar and `page`, or the error that prevents them."""
    _handle_navigation(page)
    message_area = st.container(key="messages")
    # A full disk can stop any page, because even reading a file needs temporary space.
    feedback.run_action(feedback.TOP_SLOT, _render_content, page)
    with message_area:
        feedback.render_pending_messages()
    _confirm_before_unload()
    access.render_sign_out()


def render_error(error: KioskoError) -> None:
    # A saved run cannot change, so an ambiguity in its file can no longer be resolved.
    if isinstance(error, AmbiguousFormatError) and not session.get_view().selection:
        render_ambiguity_prompt(error)
    elif isinstance(error, session.NoDeliveryError):
        feedback.render_notice(f"{icons.INFO} Nothing to show", str(error))
    elif isinstance(error, ReadError):
        feedback.render_notice(f"{icons.ERROR} This file cannot be checked", str(error))
    else:
        feedback.render_notice(feedback.ERROR_TITLE, str(error))
        if isinstance(error, ContractError) and any(map(uploads.get_files, uploads.RULE_ZONES)):
            st.caption("Clear or replace your file under “Contract, history and references”.")


def _handle_navigation(page: Page) -> None:
    """Apply a link, the browser's Back button, or a callback's request for another page."""
    state = get_state()
    context = get_script_run_ctx()
    if state.page is None or (context and context.is_history_navigation):
        saved_runs.apply_url_parameters()
    if state.page != page.title:
        state.page = page.title
        state.dialog = None
        state.review.clear_outcomes()
    next_page = state.next_page
    state.next_page = None
    if next_page and next_page != (page.url_path or _DEFAULT_PAGE):
        parameters = saved_runs.build_url_parameters(saved_runs.resolve_selection(state.query))
        st.switch_page(widgets.get_page_path(next_page), query_params=parameters)


def _render_content(page: Page) -> None:
    try:
        sidebar.render_sidebar()
        saved_runs.update_url(session.get_view().selection)
        _scroll_to_top_on_change()
        try:
            page.run()
        except session.NoSourceError:
            upload_steps.render_column_step()
            draft_form.render_draft_form()
        dialogs.render_open_dialog()
    except KioskoError as error:
        render_error(error)


def _scroll_to_top_on_change() -> None:
    """Scroll to the top whenever it has a new message, or other files or runs come into view."""
    state = get_state()
    if feedback.TOP_SLOT in state.messages:
        state.top_message_count += 1
    # The browser runs a script again only if its text changes.
    version = f"{session.get_view().id} {state.top_message_count}"
    _render_script("script", f"/* {version} */ {_SCROLL_TO_TOP}")


def _confirm_before_unload() -> None:
    """Have the browser ask first, because a reload starts a session with no unsaved contracts."""
    handler = "event => event.preventDefault()" if get_state().contract.edits else "null"
    _render_script("script_before_unload", f"window.onbeforeunload = {handler}")


def _render_script(key: str, code: str) -> None:
    """Run `code` in the browser. The stylesheet hides containers whose key starts with `script`."""
    st.container(key=key).html(f"<script>{code}</script>", unsafe_allow_javascript=True)
