"""The last step of every service that writes: propagate the change, describe it, and commit it."""

from collections.abc import Collection
from datetime import UTC, datetime

import polars as pl

from kiosko_dq.ruleset.decisions import REOPEN, Decision
from kiosko_dq.services.price_history import find_runs_to_warn, load_warned_prices
from kiosko_dq.services.revalidation import (
    revalidate_deliveries,
    revalidate_dependents,
    revalidate_runs,
)
from kiosko_dq.services.run_changes import SnapshotDifference, compare_snapshots
from kiosko_dq.storage.records import Action, LogEntry
from kiosko_dq.storage.transaction import Transaction


def get_current_time() -> datetime:
    """Return the time to record with a commit or a decision: in UTC, to the second."""
    return datetime.now(UTC).replace(microsecond=0)


def complete_transaction(
    transaction: Transaction, source: str | None, *, action: Action, text: str
) -> SnapshotDifference:
    """Revalidate the runs that the staged changes affect, and commit with a log entry.

    A dry run, and a transaction that has staged nothing, are not committed. Returns what changes.
    """
    if not transaction.has_changes:
        return SnapshotDifference()
    if source and (withdrawn_ids := _list_withdrawn_run_ids(transaction)):
        _reopen_lost_conflicts(transaction, source)
        _move_price_warnings(transaction, source, withdrawn_ids)
    revalidate_dependents(transaction)

    difference = compare_snapshots(transaction.base, transaction.snapshot)
    if not transaction.is_dry_run:
        log_entry = LogEntry(
            commit=transaction.base.commit_number + 1,
            at=get_current_time(),
            by=transaction.user,
            action=action,
            contract=source,
            text=text,
            days=tuple(difference.day_amounts),
            rows_added=difference.rows_added,
            rows_removed=difference.rows_removed,
            amount_change=difference.amount_change,
            day_amounts=difference.day_amounts,
        )
        transaction.commit(log_entry, sorted(difference.sources - {source}))
    return difference


def build_reopening(
    decision: Decision, *, user: str | None, comment: str | None, delivery_ids: tuple[str, ...]
) -> Decision:
    """Return the log entry by which `user` undoes `decision` in the deliveries `delivery_ids`."""
    return Decision(
        item=decision.item,
        choice=REOPEN,
        kind=decision.kind,
        text=decision.text,
        by=user,
        at=get_current_time(),
        comment=comment,
        deliveries=delivery_ids,
    )


def _list_withdrawn_run_ids(transaction: Transaction) -> list[str]:
    """Return the runs that were active before, and whose delivery no longer has an active run."""
    active_deliveries = transaction.snapshot.catalog.runs.filter("is_active")["delivery"].implode()
    is_withdrawn = ~pl.col("delivery").is_in(active_deliveries)
    return transaction.base.catalog.runs.filter("is_active", is_withdrawn)["id"].to_list()


def _reopen_lost_conflicts(transaction: Transaction, source: str) -> None:
    """Reopen each key conflict whose kept copy is withdrawn, so that the other copy can count."""
    snapshot = transaction.snapshot
    active_deliveries = set(snapshot.catalog.get_active_runs(source)["delivery"])
    reopenings = [
        build_reopening(
            decision,
            user=transaction.user,
            comment="The kept copy was withdrawn.",
            delivery_ids=decision.deliveries,
        )
        for decision in snapshot.get_decisions(source).active.values()
        if decision.kept
        and active_deliveries.isdisjoint(decision.kept)
        # A source that came in a pack may have the decision, and neither copy.
        and not active_deliveries.isdisjoint(decision.deliveries)
    ]
    if reopenings:
        transaction.add_decisions(source, reopenings)
        delivery_ids = {delivery for decision in reopenings for delivery in decision.deliveries}
        revalidate_deliveries(transaction, delivery_ids)


def _move_price_warnings(
    transaction: Transaction, source: str, withdrawn_ids: Collection[str]
) -> None:
    """Revalidate the first remaining run to sell at each price that a withdrawn run flagged."""
    warned_prices = load_warned_prices(transaction.base, list(withdrawn_ids))
    if warned_prices.is_empty():
        return
    snapshot = transaction.snapshot
    latest_ids = snapshot.catalog.get_active_runs(source)["id"].tail(1)
    for latest_run in snapshot.iter_readable_runs(latest_ids):
        contract = latest_run.load_contract_file().contract
        revalidate_runs(transaction, find_runs_to_warn(snapshot, contract, warned_prices))
