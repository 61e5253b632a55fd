"""Determines which rules hold for every accepted row, as a rule in a standard ODCS field must."""

from typing import Literal

from kiosko_dq.contract.model import Contract

Enforcement = Literal["enforced", "warning", "none"]


def get_enforcement(contract: Contract, column_name: str, kind: str) -> Enforcement:
    """Return how a column's rule of this `kind` is enforced. A conditional rule gives "none"."""
    column = contract.columns[column_name]
    action = contract.get_action(kind, column_name)
    is_conditional = (column.when and kind != "orphan") or (column.per_order and kind == "missing")
    if is_conditional or action == "off":
        return "none"
    if action == "warn":
        return "warning"
    # An unparseable cell that only warns is accepted as null.
    accepts_unparseable = contract.get_action("unparseable", column_name) == "warn"
    if kind == "missing" and column.type != "text" and accepts_unparseable:
        return "none"
    return "enforced"


def list_primary_key_columns(contract: Contract) -> list[str]:
    """Return the key's columns if they are never null and are unique across days and files."""
    key = contract.key
    if key is None or key.per_day or not contract.compares_keys:
        return []
    if "warn" in map(contract.get_action, ("resend", "collision")):
        return []
    names = list(key.columns)
    if key.per_store and contract.roles.store:
        names.append(contract.roles.store)
    is_never_null = all(
        contract.columns[name].required and get_enforcement(contract, name, "missing") == "enforced"
        for name in names
    )
    return names if is_never_null and len(set(names)) == len(names) else []
