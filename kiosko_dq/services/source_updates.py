"""Revalidates the saved runs that a source's new aliases, statuses or tables can release."""

from dataclasses import replace

import polars as pl

from kiosko_dq.contract.column_matching import find_column_name, match_columns
from kiosko_dq.contract.model import Contract
from kiosko_dq.rules.scorecard import CAUSE_PREFIX
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services.ingestion import reload_run_file
from kiosko_dq.services.revalidation import revalidate_runs
from kiosko_dq.services.run_changes import compare_snapshots
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction


def revalidate_unblocked_runs(transaction: Transaction, rule_set: RuleSet) -> None:
    """Validate against `rule_set` each run that was blocked for columns that now match."""
    snapshot = transaction.snapshot
    blocked_runs = snapshot.catalog.get_active_runs(rule_set.contract.name).filter(
        pl.col("blocked") > 0
    )
    run_ids = [
        run.id
        for run in snapshot.iter_readable_runs(blocked_runs.sort("day", "received_at")["id"])
        if _has_newly_matching_columns(run, rule_set.contract)
    ]
    revalidate_runs(transaction, run_ids, rule_set=rule_set)


def release_explained_rows(transaction: Transaction, rule_set: RuleSet) -> None:
    """Revalidate the runs whose failures the tables of `rule_set` may explain.

    Each run keeps its own contract, and no accepted row is quarantined by a table's change.
    """
    source = rule_set.contract.name
    if not rule_set.price_list.is_empty():
        for run in _list_failing_runs(transaction.snapshot, source, kind="price"):
            _apply_price_list(transaction, run, rule_set.price_list)
    for run in _list_failing_runs(transaction.snapshot, source, kind="orphan"):
        run_rule_set = run.load_rule_set()
        extended_rule_set = _extend_references(run_rule_set, rule_set)
        if extended_rule_set.digest != run_rule_set.digest:
            revalidate_runs(transaction, [run.id], rule_set=extended_rule_set)


def release_declared_statuses(transaction: Transaction, rule_set: RuleSet) -> None:
    """Validate against `rule_set` each run with an unknown status, if the statuses have changed."""
    contract = rule_set.contract
    run_ids = [
        run.id
        for run in _list_failing_runs(transaction.snapshot, contract.name, kind="unknown_status")
        if _get_status_settings(run.load_contract()) != _get_status_settings(contract)
    ]
    revalidate_runs(transaction, run_ids, rule_set=rule_set)


def _get_status_settings(contract: Contract) -> tuple[object, ...]:
    """Return all that the rule `unknown_status` depends on."""
    columns = {
        name: (column.sale_statuses, contract.get_action("unknown_status", name))
        for name, column in contract.columns.items()
        if column.sale_statuses
    }
    return columns, contract.voids, contract.returns


def _apply_price_list(transaction: Transaction, run: Run, price_list: pl.DataFrame) -> None:
    """Revalidate a committed `run` with `price_list`, if that releases rows and removes none.

    A list with no dates also changes the reference of past sales, so the effect is previewed.
    """
    if not transaction.base.catalog.has_run(run.id):
        return
    run_rule_set = run.load_rule_set()
    if price_list.equals(run_rule_set.price_list):
        return
    rule_set = replace(run_rule_set, price_list=price_list)
    preview = Transaction(transaction.base)
    revalidate_runs(preview, [run.id], rule_set=rule_set)
    difference = compare_snapshots(preview.base, preview.snapshot)
    if difference.rows_added and not difference.rows_removed:
        revalidate_runs(transaction, [run.id], rule_set=rule_set)


def _has_newly_matching_columns(run: Run, contract: Contract) -> bool:
    run_contract = run.load_contract_file().contract
    if run_contract.columns == contract.columns:
        return False
    table = reload_run_file(run).delivery.table
    was_complete = match_columns(table, run_contract).is_complete
    return not was_complete and match_columns(table, contract).is_complete


def _list_failing_runs(snapshot: Snapshot, source: str, *, kind: str) -> list[Run]:
    """Return the active runs of `source` in which the rule `kind` failed, from the earliest day."""
    counts = snapshot.catalog.get_source_counts(source)
    if CAUSE_PREFIX + kind not in counts:
        return []
    failing_counts = counts.filter(pl.col(CAUSE_PREFIX + kind) > 0).sort("day", "received_at")
    return list(snapshot.iter_readable_runs(failing_counts["id"].unique(maintain_order=True)))


def _extend_references(run_rule_set: RuleSet, current_rule_set: RuleSet) -> RuleSet:
    """Return `run_rule_set` with the current tables' entries added to its reference tables."""
    references = {}
    for name, reference in run_rule_set.references.items():
        current_name = find_column_name(current_rule_set.contract, name)
        current_reference = current_rule_set.references.get(current_name or "")
        references[name] = reference.merge(current_reference) if current_reference else reference
    return replace(run_rule_set, references=references)
