"""The price tolerance in effect: the source's own, or a what-if that the user is trying."""

import streamlit as st

from kiosko_dq.reports.messages import format_tolerance
from kiosko_dq.ui import session
from kiosko_dq.ui.state import WhatIf, get_state
from kiosko_dq.ui.view import View


def get_contract_tolerance() -> float:
    """Return the contract's tolerance or, for saved runs, the one that the latest of them used."""
    selection = session.get_view().selection
    if selection and selection.counts.height:
        return float(selection.counts.sort("saved_at")["tolerance"][-1])
    return session.get_contract_file().contract.prices.tolerance


def get_tolerance(view: View | None = None) -> float:
    """Return the tolerance at which `view`, by default the current one, is validated.

    A what-if applies only to the current contract, and ends when that contract's tolerance changes.
    """
    if view and view.contract_file is not session.get_view().contract_file:
        return session.get_contract_file(view).contract.prices.tolerance
    source = session.get_contract_file().contract.name
    contract_tolerance = get_contract_tolerance()
    what_ifs = get_state().what_ifs
    if source not in what_ifs or (view and view.ignore_what_if):
        return contract_tolerance
    original_tolerance, tolerance = what_ifs[source]
    if original_tolerance != contract_tolerance:
        del what_ifs[source]
        return contract_tolerance
    return tolerance


def set_tolerance(tolerance: float) -> None:
    """Start a what-if at `tolerance` for the source in view."""
    source = session.get_contract_file().contract.name
    get_state().what_ifs[source] = WhatIf(get_contract_tolerance(), tolerance)


def is_active() -> bool:
    return get_tolerance() != get_contract_tolerance()


def render_notice(*, is_applied: bool = True) -> bool:
    """Render a notice with a Reset button if a what-if is active, and return whether one is.

    A page that shows only saved results passes `is_applied=False`, and the notice says so.
    """
    if not (get_state().what_ifs and session.get_view().contract and is_active()):
        return False
    contract_tolerance = get_contract_tolerance()
    text = (
        f"**What-if:** the tolerance is {format_tolerance(get_tolerance())}, "
        f"where the contract says {format_tolerance(contract_tolerance)}."
    )
    if not is_applied:
        text += " This page shows the saved days without it."
    with st.container(horizontal=True, vertical_alignment="center"):
        st.info(text, icon=":material/science:")
        st.button("Reset", on_click=set_tolerance, args=[contract_tolerance])
    return True
