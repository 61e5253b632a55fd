"""The buttons that decide on selected items, with the preview, the confirmation and the outcome."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.contract.model import Contract
from kiosko_dq.deduplication.answers import MORE_SALES, REPLACE
from kiosko_dq.errors import KioskoError
from kiosko_dq.reports import html, messages, review_report
from kiosko_dq.reports.row_listing import RowListing, format_typed_rows
from kiosko_dq.review.review_items import ReviewItem
from kiosko_dq.ruleset.decisions import REOPEN, Decision
from kiosko_dq.services import apply_decisions, contract_approvals
from kiosko_dq.services.decision_request import DecisionOutcome, DecisionRequest
from kiosko_dq.table.formatting import format_count
from kiosko_dq.ui import access, saved_runs, session, view_results
from kiosko_dq.ui.components import feedback, icons
from kiosko_dq.ui.contract import edit_actions
from kiosko_dq.ui.review import request_fields
from kiosko_dq.ui.review.review_state import ListState, PendingDecision

_MAX_REMOVED_ROWS_SHOWN = 20
_ALWAYS_CONFIRMED_CHOICES = ("new", "misspelling", REPLACE, MORE_SALES)
"""These need more input or remove rows, so they are confirmed even for a single item."""
_SCOPED_BUTTONS = {
    "normal": ("Normal on some days", "As in a promotion. You choose the days and the stores."),
    "expected": (
        "Expected on several days",
        "As in a closure. You choose the days and the stores.",
    ),
}
"""The label and the help text of the button that limits a choice to some days and stores."""


def make_widget_key(*parts: object) -> str:
    """Return a short key that changes whenever one of `parts` does."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class DecisionForm:
    """The decision controls of one list."""

    list_state: ListState
    name: str
    """The list's name, which is a part of its widget keys and names its message slot."""
    contract: Contract
    source_name: str | None
    """None for a contract that is not saved. Its approvals go into the contract itself."""
    items: Sequence[ReviewItem] = ()
    """The selected items."""
    includes_files_in_view: bool = False
    """Whether `items` come from the files in view, which the saved runs may not have."""

    @property
    def _unsaved_items(self) -> Sequence[ReviewItem]:
        return self.items if self.includes_files_in_view else ()

    def render_choices(
        self, item_ids: list[str], choices: list[str], known_values: Sequence[str] = ()
    ) -> None:
        """Draw a button for each choice, or the confirmation of the one that was pressed.

        `known_values` are the values of which the selected item may be a misspelling.
        """
        if not (choices and saved_runs.is_editable()):
            return
        self._run_queued_action()
        key = f"{self.name}_{make_widget_key(item_ids, self.list_state.revision)}"
        pending_decision = self.list_state.pending_decision
        if pending_decision and pending_decision.item_ids == item_ids:
            self._render_confirmation(pending_decision, key, known_values)
        else:
            self._render_choice_buttons(item_ids, choices, key)
        feedback.render_message(self.name)

    def render_outcome(self) -> None:
        """Draw what the latest action did, with its Undo button, until the selection changes."""
        self._run_queued_action()
        feedback.render_message(self.name)
        state = self.list_state
        if not state.outcome_message:
            return
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            icons.render_text(icons.SUCCESS, state.outcome_message)
            if state.undoable_ids and saved_runs.is_editable():
                request = DecisionRequest(REOPEN, access.get_user_name())
                undo = partial(self._apply_request, state.undoable_ids, request)
                key = f"undo_{self.name}_{state.revision}"
                st.button("Undo", key, on_click=self.queue_action, args=[undo])

    def queue_action(self, action: Callable[[], None]) -> None:
        """Run `action` in the next script run. A callback could not show its progress."""
        self.list_state.queued_action = action

    def record_outcome(self, message: str, outcome: DecisionOutcome) -> None:
        """Store what an action did. It draws nothing, so that a click cannot interrupt it."""
        if outcome.changes:
            message += f" {self._describe_outcome(outcome, is_applied=True)}"
        self.list_state.reset_selection()
        self.list_state.outcome_message = message
        self.list_state.undoable_ids = [
            decision.item for decision in outcome.decisions if decision.choice != REOPEN
        ]

    def _run_queued_action(self) -> None:
        if self.list_state.queued_action:
            with st.spinner("Validating the saved days again"):
                self.list_state.run_queued_action(partial(feedback.run_analyst_action, self.name))
            st.rerun()

    def _render_choice_buttons(self, item_ids: list[str], choices: list[str], key: str) -> None:
        # In a form, the typed comment always reaches the server together with the click.
        with (
            st.form(f"decide_{key}", border=False, enter_to_submit=False),
            st.container(horizontal=True, vertical_alignment="center"),
        ):
            for choice in choices:
                st.form_submit_button(
                    review_report.get_choice_label(choice),
                    help=review_report.CHOICE_HELP_TEXTS.get(choice),
                    on_click=feedback.run_analyst_action,
                    args=(self.name, self._handle_choice, item_ids, choice, key),
                    key=f"{choice}_{key}",
                )
                if choice in _SCOPED_BUTTONS and self.contract.roles.time:
                    st.form_submit_button(
                        *_SCOPED_BUTTONS[choice],
                        on_click=feedback.run_analyst_action,
                        args=(self.name, self._handle_scoped_choice, item_ids, choice, key),
                        key=f"scoped_{choice}_{key}",
                    )
            if self.source_name:
                st.text_input(
                    "Comment",
                    key=f"comment_{key}",
                    placeholder="Comment, for the log",
                    label_visibility="collapsed",
                    width=260,
                )

    def _handle_choice(self, item_ids: list[str], choice: str, key: str) -> None:
        comment = st.session_state.get(f"comment_{key}")
        request = DecisionRequest(choice, user=access.get_user_name(), comment=comment)
        is_bulk_change = (
            len(item_ids) > 1 and self.source_name and (request.changes_rows or choice == REOPEN)
        )
        if is_bulk_change or choice in _ALWAYS_CONFIRMED_CHOICES:
            self.list_state.pending_decision = PendingDecision(item_ids, request)
        else:
            self.queue_action(partial(self._apply_request, item_ids, request))

    def _handle_scoped_choice(self, item_ids: list[str], choice: str, key: str) -> None:
        """Ask for the scope, and start from the days on which the selected items occurred."""
        days = [day for item in self.items for day in (item.first_day, item.last_day) if day]
        request = DecisionRequest(
            choice,
            user=access.get_user_name(),
            comment=st.session_state.get(f"comment_{key}"),
            since=min(days, default=None),
            until=max(days, default=None),
        )
        self.list_state.pending_decision = PendingDecision(item_ids, request, asks_for_scope=True)

    def _render_confirmation(
        self, pending_decision: PendingDecision, key: str, known_values: Sequence[str]
    ) -> None:
        request = pending_decision.request
        with st.form(f"confirm_{key}", border=False, enter_to_submit=False):
            label = review_report.get_choice_label(request.choice)
            if pending_decision.asks_for_scope:
                label, _ = _SCOPED_BUTTONS[request.choice]
            st.markdown(f"**{label}**: {format_count(len(pending_decision.item_ids), 'item')}")
            with st.container(horizontal=True, vertical_alignment="bottom"):
                if pending_decision.asks_for_scope:
                    request_fields.render_scope_fields(request, self.contract, self.items, key=key)
                elif request.choice == "new":
                    request_fields.render_first_day_field(request, key)
                elif request.choice == "misspelling":
                    request_fields.render_correction_field(known_values, key)
                elif request.choice in (REPLACE, MORE_SALES):
                    request_fields.render_default_answer_field(key)
            with st.container():
                if self.source_name and request.choice != "misspelling":
                    self._render_preview(pending_decision, self.source_name)
                if pending_decision.is_revised:
                    st.info("That is the effect of what you entered. Confirm it to go ahead.")
            with st.container(horizontal=True):
                st.form_submit_button(
                    "Confirm",
                    on_click=feedback.run_analyst_action,
                    args=(self.name, self._handle_confirmation, pending_decision, key),
                    type="primary",
                )
                state = self.list_state
                st.form_submit_button(
                    "Cancel", on_click=state.select_items, args=[state.selected_ids]
                )

    def _render_preview(self, pending_decision: PendingDecision, source_name: str) -> None:
        item_ids = pending_decision.item_ids
        request = pending_decision.request
        has_files = self.includes_files_in_view and bool(session.get_view().files)

        def compute_preview() -> DecisionOutcome:
            return apply_decisions.preview_decisions(
                saved_runs.get_snapshot(),
                source_name,
                item_ids,
                request,
                unsaved_items=self._unsaved_items,
                unsaved_files=view_results.get_prepared_check() if has_files else None,
            )

        cache_key = (source_name, item_ids, request, has_files and view_results.get_cache_key())
        try:
            with st.spinner("Working out the effect"):
                outcome = saved_runs.get_or_compute(
                    "preview", cache_key, compute_preview, max_entries=4
                )
        except KioskoError as error:
            feedback.render_notice(feedback.ERROR_TITLE, str(error))
            return
        if outcome.changes:
            files = format_count(len({change.file_name for change in outcome.changes}), "file")
            effect = self._describe_outcome(outcome, is_applied=False)
            st.text(f"{files} will be validated again. {effect}")
        else:
            st.text("No row will change.")
        if outcome.removed_rows.height:
            self._render_removed_rows(outcome.removed_rows)

    def _render_removed_rows(self, removed_rows: pl.DataFrame) -> None:
        caption = messages.format_removed_rows(removed_rows.height)
        if removed_rows.height > _MAX_REMOVED_ROWS_SHOWN:
            caption += f" The first {_MAX_REMOVED_ROWS_SHOWN}:"
        st.text(caption)
        rows = format_typed_rows(
            removed_rows.head(_MAX_REMOVED_ROWS_SHOWN), self.contract.time_zone
        )
        st.html(html.render_listing(RowListing.from_sales(rows, None, self.contract.currency)))

    def _handle_confirmation(self, pending_decision: PendingDecision, key: str) -> None:
        """Apply the request or, if the user has changed its days or stores, show its new effect."""
        request = request_fields.read_request(pending_decision, key)
        has_preview = self.source_name and request.choice != "misspelling"
        if has_preview and request != pending_decision.request:
            self.list_state.pending_decision = pending_decision._replace(
                request=request, is_revised=True
            )
        else:
            self.queue_action(partial(self._apply_request, pending_decision.item_ids, request))

    def _apply_request(self, item_ids: list[str], request: DecisionRequest) -> None:
        if self.source_name is None:
            self._apply_request_to_draft(item_ids, request)
            return
        outcome = apply_decisions.apply_decisions(
            saved_runs.open_run_store(), self.source_name, item_ids, request, self._unsaved_items
        )
        if outcome.decisions:
            item_texts = [decision.text for decision in outcome.decisions]
            self.record_outcome(
                review_report.describe_decision(item_texts, request.choice), outcome
            )
        elif not self.list_state.outcome_message:
            self.record_outcome("That has been done already.", outcome)

    def _apply_request_to_draft(self, item_ids: list[str], request: DecisionRequest) -> None:
        """Change the approvals in the draft's contract, since a draft has no decision log."""
        if request.choice == REOPEN:
            remove_approvals = partial(contract_approvals.remove_approvals, item_ids=item_ids)
            message = edit_actions.amend_contract(remove_approvals, "The approval is undone.")
            self.record_outcome(message, DecisionOutcome([]))
            return
        contract = apply_decisions.apply_decisions_to_draft(self.contract, self.items, request)
        added_approvals = contract.prices.approvals[len(self.contract.prices.approvals) :]
        message = review_report.describe_decision(
            [item.text for item in self.items], request.choice
        )
        message = edit_actions.amend_contract(lambda _: contract, message)
        self.record_outcome(
            message, DecisionOutcome(list(map(Decision.from_approval, added_approvals)))
        )

    def _describe_outcome(self, outcome: DecisionOutcome, *, is_applied: bool) -> str:
        row_changes = review_report.describe_row_changes(
            outcome.difference.rows_added,
            outcome.difference.rows_removed,
            outcome.revenue_change,
            currency=self.contract.currency,
            is_applied=is_applied,
        )
        return row_changes + review_report.describe_opened_items(outcome.new_item_count, is_applied)
