"""Reads from the decision log what people have said about one delivery replacing another."""

from kiosko_dq.ruleset.decisions import Decision, DecisionLog, make_item_id

REPLACE = "replace"
MORE_SALES = "more_sales"
DEFAULT_ANSWER_ITEM = "correction-always"
"""The item of the answer that holds for every suspected correction of a source."""
LOAD_KIND = "load"
"""The kind and the choice of the log entry that records what a load mode has withdrawn."""


def find_correction_answer(decisions: DecisionLog, delivery_id: str) -> Decision | None:
    """Return the answer to a delivery's question, or else the source's default answer."""
    for decision in decisions.list_active(REPLACE, MORE_SALES):
        if decision.pair[:1] == (delivery_id,):
            return decision
    return decisions.active.get(DEFAULT_ANSWER_ITEM)


def make_load_item(delivery_id: str) -> str:
    """Return the item under which the rows that a delivery withdraws by load mode are logged."""
    return make_item_id(LOAD_KIND, delivery_id)


def list_reopened_items(decisions: DecisionLog) -> set[str]:
    """Return the items whose last decision has been undone."""
    return {decision.item for decision in decisions.entries} - decisions.active.keys()
