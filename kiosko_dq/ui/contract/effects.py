"""Shows what a contract does: to the files in view, and for each rule that fails."""

from dataclasses import replace

import polars as pl
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import AmbiguousFormatError, KioskoError
from kiosko_dq.reports import messages
from kiosko_dq.reports.severity import build_severity_table
from kiosko_dq.rules.scorecard import Scorecard
from kiosko_dq.services.contract_editing import ContractEdit
from kiosko_dq.ui import session, view_results, what_if
from kiosko_dq.ui.components import feedback, icons, widgets
from kiosko_dq.ui.components.ambiguity_prompt import render_ambiguity_prompt
from kiosko_dq.ui.contract import edit_actions

_SAVED_LABEL = "As saved"
_MAX_BLOCK_REASONS = 3
# A longer list of rules scrolls, so that it does not push the others off the page.
_MAX_UNSCROLLED_RULES = 20


def render_effect(edit: ContractEdit, headline_area: DeltaGenerator) -> None:
    """Render the scores of the files in view under `edit`, and under the saved contract."""
    view = session.get_view()
    if not (view.files and view.source == edit.name):
        caption = "Drop a file of this source to see what the contract makes of it."
        if view.selection:
            caption = f"Saved days keep the rules that they were checked against. {caption}"
        with headline_area:
            st.caption(caption)
            if view.source == edit.name:
                what_if.render_notice()
        return
    with headline_area:
        try:
            scorecards = _compute_scorecards(edit)
            _render_headline(scorecards)
        except AmbiguousFormatError as error:
            render_ambiguity_prompt(error)
            return
        except KioskoError as error:
            feedback.render_notice(f"{icons.ERROR} This contract cannot check the file", str(error))
            return
    st.markdown("#### Its effect on the scores")
    rows = [_to_table_row(label, scorecard) for label, scorecard in scorecards.items()]
    widgets.render_table(pl.DataFrame(rows))


def render_severity_table(contract: Contract) -> None:
    """List the rules by action, as text, because a table's cells would clip the long ones."""
    st.markdown("#### Severity table: what breaking each rule does")
    groups = build_severity_table(contract).group_by("Action", "Effect", maintain_order=True)
    for (action, effect), rules in groups:
        action_area, rules_area = st.container(border=True).columns([1, 3])
        action_area.markdown(f"**{str(action).capitalize()}**  \n{effect}")
        lines = [f"• {rule} ({dimension})" for rule, dimension, *_ in rules.iter_rows()]
        is_long = len(lines) > _MAX_UNSCROLLED_RULES
        with rules_area.container(height=400 if is_long else "content", border=False):
            st.text("\n".join(lines))


def _compute_scorecards(edit: ContractEdit) -> dict[str, Scorecard]:
    """Return the scorecard under `edit` last, after that under the saved contract if it differs."""
    read_error = view_results.find_read_error()
    if isinstance(read_error, AmbiguousFormatError):
        raise read_error.with_traceback(None)
    view = replace(session.get_view(), contract_file=edit.contract_file, ignore_what_if=True)
    scorecard = view_results.get_result(view).scorecard
    if not (edit.origin and edit_actions.has_changes(edit.name)):
        return {"This contract": scorecard}
    saved_view = replace(
        view, contract_file=edit.origin, references={}, history_files=(), price_list=None
    )
    return {
        _SAVED_LABEL: view_results.get_result(saved_view).scorecard,
        "With your changes": scorecard,
    }


def _render_headline(scorecards: dict[str, Scorecard]) -> None:
    *_, current_scorecard = scorecards.values()
    widgets.render_headline(messages.format_headline(current_scorecard))
    caption = widgets.to_code_span(session.get_view().name)
    if saved_scorecard := scorecards.get(_SAVED_LABEL):
        caption += f" {_SAVED_LABEL}: {messages.format_headline(saved_scorecard)}"
    st.caption(caption)
    for reason in view_results.get_result().summary["blocked"][:_MAX_BLOCK_REASONS]:
        st.text(reason)
    if what_if.render_notice():
        st.caption("The figures on this page leave the what-if out.")


def _to_table_row(label: str, scorecard: Scorecard) -> dict[str, str | int]:
    scores = {
        dimension.capitalize(): messages.format_score(score)
        for dimension, score in scorecard.dimensions.items()
    }
    return {
        "": label,
        "Verdict": scorecard.verdict,
        "Accepted": scorecard.accepted,
        "Quarantined": scorecard.quarantined - scorecard.duplicates,
        "Duplicates": scorecard.duplicates,
        **scores,
    }
