"""The registry of rule kinds, from which the contract, its form and the scores are built."""

from dataclasses import dataclass
from typing import Literal, get_args

Dimension = Literal[
    "completeness", "uniqueness", "validity", "consistency", "accuracy", "freshness"
]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
Action = Literal["fail", "quarantine", "warn", "off"]

ALL_ACTIONS: tuple[Action, ...] = ("quarantine", "fail", "warn", "off")
_WARN_BY_DEFAULT: tuple[Action, ...] = ("warn", "fail", "quarantine", "off")
# With such a rule off, a value would be lost or a sale counted twice without notice.
_NEVER_OFF: tuple[Action, ...] = ("quarantine", "fail", "warn")
# A rule of a file or a day has no rows to quarantine.
_NEVER_QUARANTINE: tuple[Action, ...] = ("warn", "fail", "off")


@dataclass(frozen=True)
class RuleKind:
    """One kind of rule. Its key in RULE_KINDS is its key under a contract's `actions`."""

    label: str
    dimension: Dimension | None
    """The score that a failure lowers, if any."""
    actions: tuple[Action, ...]
    """The actions that a contract may choose. The first is the default."""
    scope: Literal["cell", "row", "file", "day"]
    """What the rule tests. Only a `cell` rule can have another action for one column."""


RULE_KINDS = {
    "malformed": RuleKind("Broken line", "validity", ("quarantine", "fail"), "row"),
    "missing": RuleKind("Missing value", "completeness", ALL_ACTIONS, "cell"),
    "no_sale": RuleKind("Amount with no sale", "completeness", ALL_ACTIONS, "row"),
    "unparseable": RuleKind("Unreadable value", "validity", _NEVER_OFF, "cell"),
    "range": RuleKind("Out of range", "validity", ALL_ACTIONS, "cell"),
    "pattern": RuleKind("Wrong pattern", "validity", ALL_ACTIONS, "cell"),
    "allowed": RuleKind("Value not on the list", "validity", ALL_ACTIONS, "cell"),
    "unknown_status": RuleKind("Unknown status", "validity", ALL_ACTIONS, "cell"),
    "future": RuleKind("Dated in the future", "validity", ALL_ACTIONS, "row"),
    "damaged_text": RuleKind("Damaged text", "validity", _WARN_BY_DEFAULT, "cell"),
    "orphan": RuleKind("Not in the reference table", "consistency", ALL_ACTIONS, "cell"),
    "cross_column": RuleKind("Columns disagree", "consistency", ALL_ACTIONS, "row"),
    "repeated_key": RuleKind("Repeated key", "uniqueness", ("warn",), "row"),
    "resend": RuleKind("Order sent again", "uniqueness", _NEVER_OFF, "row"),
    "collision": RuleKind("Two orders with one id", "consistency", _NEVER_OFF, "row"),
    "identical_rows": RuleKind("Identical rows", "uniqueness", _WARN_BY_DEFAULT, "row"),
    "duplicated_batch": RuleKind("Duplicated batch", "uniqueness", _NEVER_OFF, "row"),
    "correction": RuleKind("Likely correction", "uniqueness", _NEVER_OFF, "row"),
    "price": RuleKind("Unusual price", "accuracy", ALL_ACTIONS, "row"),
    "late": RuleKind("Late", "freshness", _NEVER_QUARANTINE, "file"),
    "unexpected_column": RuleKind("Unexpected column", None, _NEVER_QUARANTINE, "file"),
    "unconfirmed": RuleKind("Unconfirmed columns", None, ("warn",), "file"),
    "cut_off": RuleKind("File may be cut off", None, _NEVER_QUARANTINE, "file"),
    "missing_store": RuleKind("Store sent nothing", None, _NEVER_QUARANTINE, "day"),
    "new_store": RuleKind("New store", None, _NEVER_QUARANTINE, "day"),
    "volume": RuleKind("Unusual volume", None, _NEVER_QUARANTINE, "day"),
    "hours": RuleKind("Unusual hours", None, _NEVER_QUARANTINE, "day"),
    "clock": RuleKind("Clock has shifted", None, _NEVER_QUARANTINE, "day"),
    "revenue": RuleKind("Unusual revenue", None, _NEVER_QUARANTINE, "day"),
    "large_line": RuleKind("Very large line", None, _NEVER_QUARANTINE, "day"),
    "large_quantity": RuleKind("Very large quantity", None, _NEVER_QUARANTINE, "day"),
    "returns": RuleKind("Many returns", None, _NEVER_QUARANTINE, "day"),
    "voids": RuleKind("Many voids", None, _NEVER_QUARANTINE, "day"),
    "discounts": RuleKind("Many discounts", None, _NEVER_QUARANTINE, "day"),
    "copied_day": RuleKind("Copy of another day or store", None, _NEVER_QUARANTINE, "day"),
    "price_level": RuleKind("All prices have moved", None, _NEVER_QUARANTINE, "day"),
    "missing_cells": RuleKind("Jump in missing cells", None, _NEVER_QUARANTINE, "day"),
    "one_value": RuleKind("One value takes over", None, _NEVER_QUARANTINE, "day"),
    "shape": RuleKind("Unusual values", None, _NEVER_QUARANTINE, "day"),
    "sign": RuleKind("Signs have flipped", None, _NEVER_QUARANTINE, "day"),
    "unknown_products": RuleKind("Many unknown products", None, _NEVER_QUARANTINE, "day"),
    "faults": RuleKind("More problems than usual", None, _NEVER_QUARANTINE, "day"),
    "till_total": RuleKind("Till total differs", None, _NEVER_QUARANTINE, "day"),
}


def get_rule_label(kind: str) -> str:
    """Return the display name of `kind`, even of an unknown kind in a later release's run."""
    return RULE_KINDS[kind].label if kind in RULE_KINDS else kind.replace("_", " ").capitalize()
