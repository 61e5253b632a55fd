"""The session state of the Review and Prices pages."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from typing import NamedTuple

from kiosko_dq.services.decision_request import DecisionRequest


class PendingDecision(NamedTuple):
    """A decision that waits for the user's confirmation."""

    item_ids: list[str]
    request: DecisionRequest
    asks_for_scope: bool = False
    """Whether the form offers a range of days and a choice of stores."""
    is_revised: bool = False
    """Whether the user has changed the request since its effect was first shown."""


@dataclass
class ListState:
    """The selection and the latest decision in one list of items."""

    selected_ids: list[str] = field(default_factory=list)
    search_text: str = ""
    pending_decision: PendingDecision | None = None
    queued_action: Callable[[], None] | None = None
    """What a button has requested. It runs where that button is drawn, under a spinner."""
    outcome_message: str | None = None
    """What the latest action did."""
    undoable_ids: list[str] = field(default_factory=list)
    """The items to reopen in order to undo the latest action."""
    revision: int = 0
    """A part of the list's widget keys, so that the second of two quick clicks finds no button."""
    _action_lock: Lock = field(default_factory=Lock)

    def run_queued_action(self, runner: Callable[[Callable[[], None]], None]) -> None:
        """Pass `queued_action` to `runner`, and then clear it.

        A browser event stops a script run with a `BaseException` that is not an `Exception`. The
        action then stays queued for the next run.
        """
        with self._action_lock:
            try:
                if self.queued_action:
                    runner(self.queued_action)
            except Exception:
                self.queued_action = None
                raise
            self.queued_action = None

    def select_items(self, item_ids: list[str]) -> None:
        """Record a selection that the table widget already shows."""
        self.selected_ids = item_ids
        self.pending_decision = None
        if item_ids:
            self.outcome_message = None

    def reset_selection(self, item_ids: list[str] | None = None) -> None:
        """Select `item_ids` or nothing, and recreate the list's widgets to show that."""
        self.select_items(item_ids or [])
        self.revision += 1


@dataclass
class ReviewState:
    tab: str = "Open"
    shows_only_new: bool = False
    selected_groups: list[str] = field(default_factory=list)
    """The groups of items to list. An empty list means all groups."""
    charted_products: dict[str, str] = field(default_factory=dict)
    """The product chosen for the chart of prices over time, by the product that it defaults to."""
    list_states: dict[tuple[str, str], ListState] = field(default_factory=dict)
    """The state of each list, by its name and its source's name."""
    cell_edits: dict[tuple[str, int], dict[str, str]] = field(default_factory=dict)
    """The unsaved text of each edited column, by delivery id and line."""
    editor_revision: int = 0
    """A part of the editor's key, which changes when code and not typing changes `cell_edits`."""

    def get_list_state(self, name: str, source_name: str) -> ListState:
        return self.list_states.setdefault((name, source_name), ListState())

    def clear_outcomes(self) -> None:
        """Drop messages and queued actions, which may be outdated when the user returns."""
        for list_state in self.list_states.values():
            list_state.outcome_message = None
            list_state.queued_action = None
