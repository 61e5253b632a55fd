"""Undoes decisions and patches, and revalidates the runs that they affected."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from kiosko_dq.deduplication.answers import MORE_SALES, REPLACE
from kiosko_dq.delivery.line_references import parse_references
from kiosko_dq.delivery.model import Patch
from kiosko_dq.errors import ContractError, StorageError
from kiosko_dq.ruleset.decisions import Decision, DecisionLog
from kiosko_dq.services.affected_runs import find_deliveries_saved_since
from kiosko_dq.services.apply_patches import PATCH_CHOICE
from kiosko_dq.services.commits import build_reopening
from kiosko_dq.services.decision_request import DecisionRequest
from kiosko_dq.services.delivery_lookup import get_delivery_state
from kiosko_dq.services.ingestion import reload_run_file
from kiosko_dq.services.revalidation import (
    load_run_options,
    revalidate_deliveries,
    revalidate_runs,
)
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.services.source_management import stage_approval_removal
from kiosko_dq.services.validate_deliveries import ValidationRequest, validate_deliveries
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction


def stage_undo(
    transaction: Transaction, source: str, item_ids: Sequence[str], request: DecisionRequest
) -> None:
    """Stage the reopening of `item_ids`. An item that is open already is left as it is."""
    snapshot = transaction.snapshot
    saved_source = SavedSource(snapshot, source)
    approvals = saved_source.contract_file.contract.prices.approvals
    log = snapshot.get_decisions(source).with_contract_approvals(approvals)
    # A contract's approvals get negative indexes, because they precede every stored entry.
    undone = {
        index - len(approvals): decision
        for index, decision in _select_undone_decisions(log, item_ids).items()
    }
    if not undone:
        return
    later_deliveries = find_deliveries_saved_since(saved_source, undone)
    reopenings = []
    for decision in undone.values():
        delivery_ids = {*decision.deliveries, *later_deliveries.get(decision.item, ())}
        if decision.choice in (REPLACE, MORE_SALES):
            delivery_ids.update(decision.pair[:1], _list_answered_deliveries(snapshot, decision))
        reopenings.append(
            build_reopening(
                decision,
                user=transaction.user,
                comment=request.comment or None,
                delivery_ids=tuple(sorted(delivery_ids)),
            )
        )
    transaction.add_decisions(source, reopenings)
    if approvals:
        stage_approval_removal(transaction, source, item_ids)

    conflict_deliveries: set[str] = set()
    for decision in undone.values():
        if decision.choice == PATCH_CHOICE:
            _remove_patches(transaction, decision)
        elif decision.choice == REPLACE and decision.pair:
            _restore_replaced_deliveries(transaction, decision)
        elif decision.set_aside:
            conflict_deliveries.update(decision.deliveries)
    _restore_conflicts(transaction, source, conflict_deliveries)
    affected_deliveries = {delivery for entry in reopenings for delivery in entry.deliveries}
    revalidate_deliveries(transaction, affected_deliveries - conflict_deliveries)


def _list_answered_deliveries(snapshot: Snapshot, decision: Decision) -> list[str]:
    """Return the deliveries whose question `decision` has answered, as a default answer does."""
    return [
        delivery_id
        for delivery_id, text in snapshot.catalog.referring_runs[
            "delivery", "line_references"
        ].rows()
        if any(reference.item == decision.item for reference in parse_references(text))
    ]


def _select_undone_decisions(log: DecisionLog, item_ids: Sequence[str]) -> dict[int, Decision]:
    """Return the active decisions of `item_ids` by their index in `log`, the latest first."""
    indexes = {decision.item: index for index, decision in enumerate(log.entries)}
    for item_id in item_ids:
        if item_id not in indexes:
            raise ContractError(f"Nothing has been decided of {item_id}, so it cannot be reopened.")
    undone_indexes = sorted(
        (indexes[item_id] for item_id in log.active.keys() & item_ids), reverse=True
    )
    undone = {index: log.entries[index] for index in undone_indexes}

    remaining_patches = [
        entry for entry in log.list_active(PATCH_CHOICE) if entry.item not in item_ids
    ]
    for index, decision in undone.items():
        for other in remaining_patches if decision.choice == PATCH_CHOICE else ():
            shares_lines = other.pair == decision.pair and set(other.lines) & set(decision.lines)
            if shares_lines and indexes[other.item] > index:
                raise ContractError(
                    f"{decision.text}: undo the later fix of its rows, {other.item}."
                )
    return undone


def _remove_patches(transaction: Transaction, decision: Decision) -> None:
    """Return the lines of a patch to what they were before it. Other patches stay."""
    snapshot = transaction.snapshot
    state = get_delivery_state(snapshot, decision.pair[0])
    if not state.current_runs:
        return
    run = snapshot.open_run(state.current_runs[0].id)
    file = reload_run_file(run)
    patches = [patch for patch in file.delivery.patches if patch.line not in decision.lines]
    patches += _load_previous_patches(snapshot, decision)
    delivery = replace(file.delivery, patches=()).apply_patches(patches)
    request = ValidationRequest(
        replace(file, delivery=delivery), state.current_runs, supersedes_if_blocked=True
    )
    validate_deliveries(transaction, [request], load_run_options(snapshot, run))


def _load_previous_patches(snapshot: Snapshot, decision: Decision) -> list[Patch]:
    """Return the patches that the lines of the patch `decision` had before it."""
    if decision.previous_patches is not None:
        return [Patch(**fields) for fields in decision.previous_patches]
    # An entry that release 0.2.0 logged names only the earlier run, which may have been deleted.
    if not snapshot.catalog.has_run(decision.run or ""):
        return []
    earlier_patches = snapshot.open_run(decision.run or "").read_patches()
    return [patch for patch in earlier_patches if patch.line in decision.lines]


def _restore_replaced_deliveries(transaction: Transaction, decision: Decision) -> None:
    """Make the deliveries that a correction replaced count again, if it superseded their runs.

    Release 0.2.0 did that. A correction now withdraws lines, which come back with its revalidation.
    """
    snapshot = transaction.snapshot
    correction, *corrected = (get_delivery_state(snapshot, delivery) for delivery in decision.pair)
    correction_ids = [entry.id for entry in correction.current_runs]
    for state in corrected:
        if state.replaced_by and state.run is None:
            raise StorageError(" ".join(snapshot.damage_messages.values()))
        if state.replaced_by in correction_ids and state.run:
            revalidate_runs(transaction, [state.run.id], excluded_run_ids=correction_ids)


def _restore_conflicts(
    transaction: Transaction, source: str, delivery_ids: Collection[str]
) -> None:
    """Revalidate in order of arrival, so that the first copy counts again and not the kept one."""
    runs = transaction.snapshot.catalog.get_active_runs(source)
    conflict_runs = runs.filter(pl.col("delivery").is_in(list(delivery_ids)))
    run_ids = conflict_runs.sort("received_at")["id"].to_list()
    for run_id in run_ids:
        revalidate_runs(transaction, [run_id], excluded_run_ids=run_ids)
