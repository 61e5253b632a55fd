"""The input fields that complete a decision: its days, its stores, or a correct spelling."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import streamlit as st

from kiosko_dq.contract.model import Contract
from kiosko_dq.deduplication.answers import MORE_SALES, REPLACE
from kiosko_dq.errors import ContractError
from kiosko_dq.review.review_items import ReviewItem
from kiosko_dq.services.decision_request import DecisionRequest
from kiosko_dq.services.decision_scope import list_known_stores
from kiosko_dq.ui import saved_runs
from kiosko_dq.ui.review.review_state import PendingDecision


def render_first_day_field(request: DecisionRequest, key: str) -> None:
    _render_day_field("From", request.since, f"since_{key}", placeholder="Its first sale")


def render_scope_fields(
    request: DecisionRequest, contract: Contract, items: Sequence[ReviewItem], *, key: str
) -> None:
    """Draw the first day, the last day and, if the source has several, the stores."""
    _render_day_field("From", request.since, f"since_{key}", placeholder="No first day")
    _render_day_field("Until", request.until, f"until_{key}", placeholder="No last day")
    stores = list_known_stores(saved_runs.get_catalog(), contract, items)
    if len(stores) > 1:
        st.multiselect("Stores", stores, key=f"stores_{key}", placeholder="All stores")


def render_correction_field(known_values: Sequence[str], key: str) -> None:
    st.selectbox(
        "It should be", known_values, index=None, key=f"means_{key}", accept_new_options=True
    )


def render_default_answer_field(key: str) -> None:
    st.checkbox("Answer every later correction of this source the same way", key=f"always_{key}")


def read_request(pending_decision: PendingDecision, key: str) -> DecisionRequest:
    """Return the pending request with the values of the fields that were drawn under `key`."""
    request = pending_decision.request
    values = st.session_state
    if pending_decision.asks_for_scope:
        return replace(
            request,
            since=parse_day(values[f"since_{key}"]),
            until=parse_day(values[f"until_{key}"]),
            stores=tuple(values.get(f"stores_{key}", ())),
        )
    if request.choice == "new":
        return replace(request, since=parse_day(values[f"since_{key}"]))
    if request.choice in (REPLACE, MORE_SALES):
        return replace(request, is_default_answer=values[f"always_{key}"])
    if request.choice == "misspelling":
        return replace(request, means=values[f"means_{key}"])
    return request


def _render_day_field(label: str, day: date | None, key: str, *, placeholder: str) -> None:
    # A date input would keep its old value while the typed text is invalid.
    st.text_input(label, str(day or ""), key=key, placeholder=placeholder, width=140)


def parse_day(text: str) -> date | None:
    """Return the ISO date in `text`, or None if it is blank."""
    if not text.strip():
        return None
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise ContractError(f"{text} is not a day. Write it as 2026-08-15.") from None
