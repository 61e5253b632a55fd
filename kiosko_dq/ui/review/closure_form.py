"""The form that marks a holiday or a closure as expected, before it has a review item."""

import streamlit as st

from kiosko_dq.anomalies.exemptions import EXPECTED
from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import ContractError
from kiosko_dq.reports.review_report import describe_scope
from kiosko_dq.services.apply_decisions import apply_decisions
from kiosko_dq.services.decision_request import DecisionRequest
from kiosko_dq.services.decision_scope import list_known_stores
from kiosko_dq.ui import access, saved_runs
from kiosko_dq.ui.components import feedback
from kiosko_dq.ui.review.request_fields import parse_day

_MESSAGE_SLOT = "closure"


def render_closure_form(source_name: str, contract: Contract) -> None:
    if not (saved_runs.is_editable() and contract.roles.time):
        return
    with st.expander("Mark a holiday or a closure"):
        with (
            st.form("closure", border=False, enter_to_submit=False),
            st.container(horizontal=True, vertical_alignment="bottom"),
        ):
            st.text_input("First day", key="closure_since", placeholder="2026-12-24", width=140)
            st.text_input("Last day", key="closure_until", placeholder="The same day", width=140)
            stores = list_known_stores(saved_runs.get_catalog(), contract, items=())
            if len(stores) > 1:
                st.multiselect("At", stores, key="closure_stores", placeholder="All stores")
            st.form_submit_button(
                "Mark as expected",
                on_click=feedback.run_analyst_action,
                args=(_MESSAGE_SLOT, _mark_days, source_name),
            )
        feedback.render_message(_MESSAGE_SLOT)


def _mark_days(source_name: str) -> str:
    """Log the days that are entered in the form, and return the confirmation to show."""
    request = DecisionRequest(
        EXPECTED,
        user=access.get_user_name(),
        since=parse_day(st.session_state["closure_since"]),
        until=parse_day(st.session_state["closure_until"]),
        stores=tuple(st.session_state.get("closure_stores", ())),
    )
    if request.since is None:
        raise ContractError("Enter the first day, such as 2026-12-24.")
    outcome = apply_decisions(saved_runs.open_run_store(), source_name, [], request)
    if not outcome.decisions:
        return "Those days are already marked."
    return f"Marked as expected{describe_scope(outcome.decisions[0])}."
