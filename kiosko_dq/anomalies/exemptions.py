"""The decisions that exempt days from anomaly detection, or that redefine what is normal."""

from datetime import date

from kiosko_dq.ruleset.decisions import Decision, DecisionLog, make_item_id

EXPECTED = "expected"
"""The choice for days that are meant to be unusual, such as a holiday or a closure."""
NEW_NORMAL = "new_normal"
"""The choice for a lasting change. From its `since`, the anomalies of its `kind` are detected
against the days since then only."""


def get_day_item_id(day: date | None) -> str:
    """Return the id of the review item for the anomalies of one day."""
    return make_item_id("day", str(day))


def is_expected(decisions: DecisionLog, day: date, store: str | None = None) -> bool:
    """Return whether `store`, or with None every store, is expected to be unusual on `day`."""
    return not remove_expected_stores(decisions, day, {store})


def remove_expected_stores[Store: str | None](
    decisions: DecisionLog, day: date, stores: set[Store]
) -> set[Store]:
    """Return those of `stores` that are not expected to be unusual on `day`."""
    for decision in decisions.list_active(EXPECTED):
        if _is_day_covered(decision, day):
            stores = stores.difference(decision.stores) if decision.stores else set()
    return stores


def list_baseline_resets(decisions: DecisionLog, day: date) -> list[tuple[date, Decision]]:
    """Return the first day and the decision of each change accepted by `day`, oldest first."""
    changes = [
        (decision.since, decision)
        for decision in decisions.list_active(NEW_NORMAL)
        if decision.since and decision.since <= day
    ]
    return sorted(changes, key=lambda change: change[0])


def list_day_decisions(decisions: DecisionLog, day: date) -> list[Decision]:
    """Return the decisions in force that can affect the anomalies of `day`."""
    exemptions = [
        decision for decision in decisions.list_active(EXPECTED) if _is_day_covered(decision, day)
    ]
    return exemptions + [decision for _, decision in list_baseline_resets(decisions, day)]


def _is_day_covered(decision: Decision, day: date) -> bool:
    if decision.since is None:
        return decision.item == get_day_item_id(day)
    return decision.since <= day <= (decision.until or decision.since)
