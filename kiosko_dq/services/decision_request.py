"""What a person answers to some review items, and what that answer changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from kiosko_dq.errors import ContractError
from kiosko_dq.review.review_items import KEEP_PREFIX
from kiosko_dq.ruleset.decisions import PRICE_CHOICES, Decision
from kiosko_dq.services.run_changes import RunChange, SnapshotDifference

# These and the `keep-N` choices act on flagged rows.
_ROW_CHANGING_CHOICES = (
    *PRICE_CHOICES,
    *("add", "misspelling", "replace", "more_sales"),
)
SCOPED_CHOICES = ("normal", "expected")
"""The choices that can be limited to a range of days and to some stores."""


@dataclass(frozen=True)
class DecisionRequest:
    """One choice for some review items."""

    choice: str
    user: str | None = None
    comment: str | None = None
    since: date | None = None
    """The first day to which it applies. A new price defaults to the day it was first seen."""
    until: date | None = None
    """The last day to which it applies."""
    stores: tuple[str, ...] = ()
    """The stores to which it applies. An empty tuple means every store."""
    means: str | None = None
    """The known value of which an unknown one is a misspelling."""
    is_default_answer: bool = False
    """Whether `replace` or `more_sales` also answers the source's other and future corrections."""

    def __post_init__(self) -> None:
        scoped_choices = " and ".join(SCOPED_CHOICES)
        if self.choice not in SCOPED_CHOICES and (self.until or self.stores):
            raise ContractError(
                f"A last day and stores apply only to {scoped_choices}, not to {self.choice}."
            )
        if self.since and self.choice not in (*SCOPED_CHOICES, "new"):
            raise ContractError(
                f"A first day applies only to new, {scoped_choices}, not to {self.choice}."
            )
        if self.since and self.until and self.until < self.since:
            raise ContractError(
                f"The last day, {self.until}, is before the first, {self.since}. Swap them."
            )

    @property
    def is_limited(self) -> bool:
        """Whether the request names days or stores."""
        return bool(self.since or self.until or self.stores)

    def is_repeat_of(self, decision: Decision) -> bool:
        """Return whether the request asks for what `decision` has already done."""
        if self.choice != decision.choice:
            return False
        if self.choice not in SCOPED_CHOICES:
            return self.since in (None, decision.since)
        if self.choice == "expected":
            # Whatever the request leaves out was taken from the item.
            has_same_days = self.since in (None, decision.since) and self.until in (
                None,
                decision.until,
            )
            return has_same_days and set(self.stores) in (set(), set(decision.stores))
        has_same_days = (self.since, self.until) == (decision.since, decision.until)
        return has_same_days and set(self.stores) == set(decision.stores)

    @property
    def changes_rows(self) -> bool:
        """Whether the choice can change which saved rows are accepted."""
        return self.choice in _ROW_CHANGING_CHOICES or self.choice.startswith(KEEP_PREFIX)


@dataclass(frozen=True)
class DecisionOutcome:
    """The entries that were added to the decision log, and their effect on the accepted rows."""

    decisions: Sequence[Decision]
    difference: SnapshotDifference = field(default_factory=SnapshotDifference)
    removed_rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The accepted rows that a replacement removes."""
    new_item_count: int = 0
    """The number of review items that exist only because of the decisions."""

    @property
    def changes(self) -> Sequence[RunChange]:
        """The change to each delivery that was revalidated or withdrawn."""
        return self.difference.changes

    @property
    def accepted_change(self) -> int:
        """The net change in the number of accepted rows."""
        return sum(change.accepted_change for change in self.changes)

    @property
    def revenue_change(self) -> float:
        """The net change in revenue."""
        return round(self.difference.amount_change, 2)
