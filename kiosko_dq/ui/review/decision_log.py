"""The list of a source's decisions, from which they are undone."""

from functools import partial

import polars as pl
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from kiosko_dq.contract.model import Contract
from kiosko_dq.reports.review_report import build_log_table, search_table
from kiosko_dq.ruleset.decisions import REOPEN, DecisionLog
from kiosko_dq.ui import saved_runs
from kiosko_dq.ui.review.decision_form import DecisionForm
from kiosko_dq.ui.review.selectable_list import render_search_box, render_selectable_list
from kiosko_dq.ui.state import get_state

_COLUMN_LABELS = {
    "at": "When",
    "by": "Who",
    "choice": "Decision",
    "status": "Now",
    "text": "What",
    "comment": "Comment",
}


def render_decision_log(
    decisions: DecisionLog,
    contract: Contract,
    *,
    kind: str | None = None,
    is_draft: bool = False,
    toolbar: DeltaGenerator | None = None,
) -> None:
    """Draw the log's entries, or those of one `kind` of item. The search box goes in `toolbar`.

    `decisions` must include the approvals of `contract`. Those of a draft are undone by removing
    them from it.
    """
    list_name = f"log_{kind or 'all'}"
    list_state = get_state().review.get_list_state(list_name, contract.name)
    entries = saved_runs.get_or_compute(
        "log", (contract.name, contract.prices.approvals), partial(build_log_table, decisions)
    )
    if kind:
        entries = entries.filter(kind=kind)
    if entries.is_empty():
        st.caption("Nothing has been decided yet.")
        return
    with toolbar or st.container():
        render_search_box(list_state, list_name)
    entries = search_table(entries, list_state.search_text, "at", "by", "choice", "text", "comment")
    entry_ids = render_selectable_list(list_state, list_name, entries, _COLUMN_LABELS)
    # Of an item's entries, only the one in force can be undone.
    item_ids = entries.filter("is_active", pl.col("id").is_in(entry_ids))["item"].to_list()
    form = DecisionForm(
        list_state, list_name, contract, source_name=None if is_draft else contract.name
    )
    with st.container():
        if item_ids:
            form.render_choices(item_ids, [REOPEN])
        elif saved_runs.is_editable() and not list_state.outcome_message:
            st.caption("Choose a decision that is in force to undo it.")
    form.render_outcome()
