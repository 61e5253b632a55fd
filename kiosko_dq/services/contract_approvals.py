"""Keeps the price approvals in a contract's YAML in step with the decision log."""

from collections.abc import Collection

from kiosko_dq.contract.form_values import with_prices
from kiosko_dq.contract.model import Contract
from kiosko_dq.ruleset.decisions import Decision, DecisionLog


def remove_approvals(contract: Contract, item_ids: Collection[str]) -> Contract:
    """Return `contract` without the approvals whose log entries have `item_ids`."""
    remaining_approvals = [
        approval
        for approval in contract.prices.approvals
        if Decision.from_approval(approval).item not in item_ids
    ]
    return with_prices(contract, approvals=remaining_approvals)


def list_restated_approvals(contract: Contract, decisions: DecisionLog) -> list[Decision]:
    """Return the log entries that put back in force the undone approvals that `contract` states."""
    undone_ids = {decision.item for decision in decisions.entries} - decisions.active.keys()
    entries = map(Decision.from_approval, contract.prices.approvals)
    return [entry for entry in entries if entry.item in undone_ids]
