"""The decision log of a source. It is append-only, and an item's last entry is the one in force."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any

from kiosko_dq.contract.model import Approval
from kiosko_dq.table.formatting import format_price
from kiosko_dq.table.strict_model import StrictModel

REOPEN = "reopen"
"""The choice that undoes an item's decision."""
APPROVAL_CHOICES = ("normal", "new")
"""The choices that approve a price. Each is also a `kind` of `Approval`."""
PRICE_CHOICES = (*APPROVAL_CHOICES, "wrong")
"""The choices that change how a price is assessed."""
_APPROVAL_FIELDS = {"product", "price", "since", "until", "stores", "by", "at"}
"""The fields that an `Approval` and a `Decision` share."""


class Decision(StrictModel):
    """One entry of the log. The field names are stored, and which are set depends on `choice`."""

    item: str
    """The id of the review item."""
    choice: str
    kind: str
    """The kind of the rule that the item's rows failed."""
    text: str
    """The item's description at the time of the decision."""
    by: str | None = None
    at: datetime | None = None
    comment: str | None = None
    product: str | None = None
    price: float | None = None
    reference: float | None = None
    """The reference price against which `price` was flagged."""
    since: date | None = None
    """The first business day to which the decision applies. None sets no limit."""
    until: date | None = None
    """The last business day to which the decision applies. None sets no limit."""
    stores: tuple[str, ...] = ()
    """The stores to which the decision applies. An empty tuple means every store."""
    column: str | None = None
    value: str | None = None
    """A value of `column` that its reference table lacks."""
    means: str | None = None
    """The known value of which `value` is a misspelling."""
    set_aside: tuple[tuple[str, int], ...] = ()
    """The delivery id and the line of each copy in a key conflict that was rejected."""
    kept: tuple[str, ...] = ()
    """The delivery ids of the copies in a key conflict that were kept."""
    pair: tuple[str, ...] = ()
    """The delivery id of a suspected correction, followed by the ids of those that it corrects."""
    lines: tuple[int, ...] = ()
    """The lines that a patch changed."""
    previous_patches: tuple[dict[str, Any], ...] | None = None
    """The patches that `lines` had before this one. None in an entry that release 0.2.0 logged."""
    run: str | None = None
    """The id of the run that has `lines` as they were before the patch."""
    deliveries: tuple[str, ...] = ()
    """The ids of the saved deliveries that the decision revalidates."""

    @classmethod
    def from_approval(cls, approval: Approval) -> Decision:
        """Return the entry that stands for an approval in a contract."""
        return cls(
            item=make_item_id("approval", approval.model_dump_json(exclude_defaults=True)),
            choice=approval.kind,
            kind="price",
            text=f"{approval.product} at {format_price(approval.price, None)}, in the contract",
            **approval.model_dump(include=_APPROVAL_FIELDS),
        )

    def to_approval(self) -> Approval:
        """Return this decision, whose choice is one of `APPROVAL_CHOICES`, as an approval."""
        fields = self.model_dump(include=_APPROVAL_FIELDS)
        return Approval.model_validate(fields | {"kind": self.choice})

    @property
    def is_limited(self) -> bool:
        """Whether the decision applies only to some days or stores."""
        return bool(self.since or self.until or self.stores)


@dataclass(frozen=True)
class DecisionLog:
    """A source's decisions, oldest first."""

    entries: tuple[Decision, ...] = ()

    @cached_property
    def active(self) -> dict[str, Decision]:
        """The decisions in force, by item id."""
        last_entries = {decision.item: decision for decision in self.entries}
        return {
            item_id: decision
            for item_id, decision in last_entries.items()
            if decision.choice != REOPEN
        }

    def with_contract_approvals(self, approvals: Iterable[Approval]) -> DecisionLog:
        """Return the log with a contract's `approvals` as its first entries.

        Such an approval is then listed and undone like any decision. Undoing it also reaches the
        saved runs, although each of those keeps the contract that validated it.
        """
        return DecisionLog((*map(Decision.from_approval, approvals), *self.entries))

    def to_json_lines(self) -> str:
        """Return the log as it is stored, with one JSON object on each line."""
        return "".join(
            decision.model_dump_json(exclude_defaults=True) + "\n" for decision in self.entries
        )

    def list_active(self, *choices: str) -> list[Decision]:
        """Return the decisions in force whose choice is one of `choices`."""
        return [decision for decision in self.active.values() if decision.choice in choices]

    @cached_property
    def approvals(self) -> list[Approval]:
        """The price approvals in force."""
        return [
            decision.to_approval()
            for decision in self.list_active(*APPROVAL_CHOICES)
            if decision.price and decision.price > 0
        ]

    @cached_property
    def closed_prices(self) -> dict[tuple[str | None, float | None], Decision]:
        """The decisions in force that close a price's item, by product and price."""
        return {
            (decision.product, decision.price): decision
            for decision in self.list_active("wrong", "dismiss")
            if decision.kind == "price"
        }

    def list_added_values(self, column: str) -> list[str]:
        """Return the values of `column` that are approved although its reference lacks them."""
        return [
            decision.value or ""
            for decision in self.list_active("add")
            if decision.column == column
        ]

    @cached_property
    def misspellings(self) -> dict[str, dict[str, str]]:
        """For each column, the known value that each misspelled value stands for."""
        corrections_by_column: dict[str, dict[str, str]] = {}
        for decision in self.list_active("misspelling"):
            corrections = corrections_by_column.setdefault(decision.column or "", {})
            corrections[decision.value or ""] = decision.means or ""
        return corrections_by_column

    @cached_property
    def rejected_copies(self) -> list[tuple[str, int]]:
        """The delivery id and the line of each copy that lost a key conflict."""
        return [copy for decision in self.active.values() for copy in decision.set_aside]


def make_item_id(kind: str, *cause: object) -> str:
    """Return an item's id, which is the same for the same `cause` on every day, in every store."""
    cause_hash = hashlib.sha256(repr(cause).encode()).hexdigest()
    return f"{kind}-{cause_hash[:8]}"
