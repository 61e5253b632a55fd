"""The steps from an upload to a saved scorecard, with the terms that each step introduces."""

import streamlit as st

from kiosko_dq.ui import access, session
from kiosko_dq.ui.components import widgets
from kiosko_dq.ui.state import get_state

_STEPS = ("Upload", "Confirm the columns", "Read the scorecard", "Save")


def render_column_step() -> None:
    """Introduce sources and contracts, for files that have no source yet."""
    _render_steps(
        "Confirm the columns",
        "Files with the same columns belong to one **source**, such as your tills' daily export. "
        "Its **contract** lists those columns and the rules that each file must meet.",
    )


def render_scorecard_step() -> None:
    """Tell an analyst how to go on from a sample, or from an upload that is not saved yet."""
    view = session.get_view()
    if not access.is_analyst() or all(open_file.is_saved for open_file in view.files):
        return
    if view.files[0] in get_state().sample_files:
        st.caption("This is a sample. To check your own sales, drop a file in the sidebar.")
        return
    source = widgets.to_code_span(session.get_contract_file().contract.name)
    _render_steps(
        "Read the scorecard",
        f"The **source** (the feed of files) is {source}, and its **contract** has the rules. "
        "Saving keeps each file's result as a **run**, which managers can see.",
    )


def _render_steps(current_step: str, explanation: str) -> None:
    current_number = _STEPS.index(current_step) + 1
    badges = []
    for number, step in enumerate(_STEPS, 1):
        if number < current_number:
            badges.append(f":green-badge[✓ {step}]")
        elif number == current_number:
            badges.append(f":blue-badge[**{number} · {step}**]")
        else:
            badges.append(f":gray-badge[{number} · {step}]")
    with st.container(gap="xxsmall", key="steps"):
        st.markdown(" ".join(badges))
        st.caption(explanation)
