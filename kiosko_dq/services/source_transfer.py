"""Moves a source to another home: whole as a pack, or as YAML with a note of what it omits."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from textwrap import fill

import polars as pl

from kiosko_dq.contract.file_paths import get_base_name
from kiosko_dq.contract.model import Contract, ControlTotals
from kiosko_dq.contract.serialization import update_contract
from kiosko_dq.errors import ContractError
from kiosko_dq.pricing.store_prices import pool_store_prices
from kiosko_dq.ruleset.decisions import Decision, DecisionLog
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services.apply_patches import PATCH_CHOICE
from kiosko_dq.services.commits import complete_transaction
from kiosko_dq.services.price_history import open_daily_prices
from kiosko_dq.services.revalidation import revalidate_deliveries
from kiosko_dq.services.run_changes import RunChange
from kiosko_dq.services.source_management import is_saved_source, stage_source
from kiosko_dq.storage import imported_prices
from kiosko_dq.storage.contract_file import ContractFile, list_contract_paths
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.source_pack import MAX_TABLE_LINES, SourcePack
from kiosko_dq.table.formatting import format_count

# These decisions make one run supersede another, so they mean nothing in a home without the runs.
_RUN_SPECIFIC_CHOICES = (PATCH_CHOICE, "replace")
_OMISSION_NOTE_PREFIX = "# Left out"


def build_pack(snapshot: Snapshot, rule_set: RuleSet, text: str) -> SourcePack:
    """Pack `rule_set` with its source's decisions and learned prices. `text` is its YAML."""
    entries = snapshot.get_decisions(rule_set.contract.name).entries
    portable = tuple(entry for entry in entries if entry.choice not in _RUN_SPECIFIC_CHOICES)
    daily_prices = _collect_daily_prices(snapshot, rule_set.contract)
    return SourcePack(replace(rule_set, decisions=DecisionLog(portable)), text, daily_prices)


def save_pack(
    run_store: RunStore, pack: SourcePack, name: str, user: str | None
) -> Sequence[RunChange]:
    """Save `pack` as the source `name`, and return the runs that its decisions changed.

    It replaces any source of that name, whose runs and later decisions stay.
    """
    control_totals = _resolve_control_totals(pack, name)
    contract = update_contract(pack.rule_set.contract, name=name, till_totals=control_totals)
    with run_store.begin_transaction(user) as transaction:
        snapshot = transaction.base
        rule_set = replace(pack.rule_set, contract=contract)
        directory = stage_source(transaction, rule_set, with_omission_note(pack.text, None))
        is_local_day = pl.col("day").is_in(_list_local_days(snapshot, name))
        imported_prices.write_daily_prices(directory, pack.daily_prices.filter(~is_local_day))
        new_decisions = _list_new_decisions(snapshot.get_decisions(name), rule_set.decisions)
        new_decisions = _attach_local_deliveries(snapshot, name, new_decisions)
        transaction.add_decisions(name, new_decisions)
        delivery_ids = {delivery for decision in new_decisions for delivery in decision.deliveries}
        source_runs = snapshot.catalog.get_active_runs(name)
        revalidate_deliveries(transaction, delivery_ids.intersection(source_runs["delivery"]))
        text = f"Saved the source {name} from a pack"
        return complete_transaction(transaction, name, action="contract", text=text).changes


def describe_contents(pack: SourcePack) -> str:
    """List what `pack` holds, as a phrase."""
    day_count = pack.daily_prices["day"].n_unique()
    return ", ".join(["the contract", *_describe_data(pack.rule_set, day_count)])


def describe_exclusions(rule_set: RuleSet) -> str:
    """Describe what a pack of `rule_set` does not hold."""
    description = "Saved runs stay where they are."
    if control_totals := rule_set.contract.till_totals:
        file_name = get_base_name(control_totals.file)
        description += f" So do the till totals: put {file_name} in the source's directory."
    return description


def describe_omitted_data(snapshot: Snapshot, rule_set: RuleSet) -> str | None:
    """List what the source has beyond its contract's text, or return None if it has nothing."""
    contract = rule_set.contract
    days: set[date] = set()
    if contract.prices.learn and contract.roles.price_column:
        days.update(_list_local_days(snapshot, contract.name))
        days.update(imported_prices.read_daily_prices(snapshot.home, contract.name)["day"].unique())
    rule_set = replace(rule_set, decisions=snapshot.get_decisions(contract.name))
    return ", ".join(_describe_data(rule_set, len(days))) or None


def with_omission_note(text: str, omitted: str | None) -> str:
    """Start the YAML `text` with a comment on what is `omitted`, replacing any earlier one."""
    text = re.sub(rf"\A{_OMISSION_NOTE_PREFIX}.*\n(?:#.*\n)*\n", "", text)
    if not omitted:
        return text
    printable = "".join(character if character.isprintable() else " " for character in omitted)
    note = (
        f"{_OMISSION_NOTE_PREFIX}: {printable}. `kiosko-dq contract pack` writes the whole source."
    )
    return f"{fill(note, 100, subsequent_indent='# ')}\n\n{text}"


def _collect_daily_prices(snapshot: Snapshot, contract: Contract) -> pl.DataFrame:
    """Return the imported and learned prices of the latest days that fit in MAX_TABLE_LINES."""
    name = contract.name
    is_local_day = pl.col("day").is_in(_list_local_days(snapshot, name))
    imported = imported_prices.read_daily_prices(snapshot.home, name).filter(~is_local_day)
    aggregate = open_daily_prices(snapshot, contract, snapshot.catalog.get_source_counts(name))
    frames = [imported]
    line_count = 0
    for day, run_ids in reversed(aggregate.get_run_ids_by_day().items()):
        if line_count > MAX_TABLE_LINES:
            break
        day_prices = pool_store_prices(aggregate.load_day(day, run_ids)).with_columns(day=day)
        frames.append(day_prices)
        line_count += day_prices.height
    daily_prices = pl.concat(frames, how="diagonal_relaxed").sort("day")
    if daily_prices.height <= MAX_TABLE_LINES:
        return daily_prices
    last_dropped_day = daily_prices["day"][-MAX_TABLE_LINES - 1]
    return daily_prices.filter(pl.col("day") > last_dropped_day)


def _describe_data(rule_set: RuleSet, learned_day_count: int) -> list[str]:
    phrases = []
    if file_count := len(rule_set.history.files):
        phrases.append(f"the history of {format_count(file_count, 'trusted file')}")
    if rule_set.references:
        phrases.append(f"the known values of {' and '.join(rule_set.references)}")
    if price_count := rule_set.price_list.height:
        phrases.append(f"a list of {format_count(price_count, 'price')}")
    if learned_day_count:
        phrases.append(f"the prices learned on {format_count(learned_day_count, 'day')}")
    if decision_count := len(rule_set.decisions.active):
        phrases.append(format_count(decision_count, "decision"))
    return phrases


def _list_local_days(snapshot: Snapshot, name: str) -> list[date]:
    """Return the days on which this home's runs of the source have accepted rows."""
    counts = snapshot.catalog.get_source_counts(name)
    return counts.filter(pl.col("accepted") > 0)["day"].drop_nulls().unique().to_list()


def _resolve_control_totals(pack: SourcePack, name: str) -> ControlTotals | None:
    """Restore the control totals path from the source being replaced, as a pack has no paths."""
    control_totals = pack.rule_set.contract.till_totals
    if control_totals and is_saved_source(name):
        with suppress(ContractError):
            local = ContractFile.from_path(list_contract_paths()[name]).contract.till_totals
            if local and get_base_name(local.file) == control_totals.file:
                return control_totals.model_copy(update={"file": local.file})
    return control_totals


def _list_new_decisions(local: DecisionLog, incoming: DecisionLog) -> list[Decision]:
    """Return the `incoming` decisions that `local` neither has nor supersedes with a later one."""

    def get_time(decision: Decision) -> datetime:
        time = decision.at or datetime.min
        return time.replace(tzinfo=time.tzinfo or UTC)

    def get_identity(decision: Decision) -> str:
        return decision.model_dump_json(exclude={"deliveries"})

    local_identities = set(map(get_identity, local.entries))
    latest_local_times = {decision.item: get_time(decision) for decision in local.entries}
    return [
        decision
        for decision in incoming.entries
        if decision.choice not in _RUN_SPECIFIC_CHOICES
        and get_identity(decision) not in local_identities
        and get_time(decision) >= latest_local_times.get(decision.item, get_time(decision))
    ]


def _attach_local_deliveries(
    snapshot: Snapshot, name: str, decisions: list[Decision]
) -> list[Decision]:
    """Make the last of `decisions` that revalidated runs in its home revalidate runs here too.

    Those are the runs with quarantined rows, and those that an earlier decision on one of the
    same items released.
    """
    revalidating = [decision for decision in decisions if decision.deliveries]
    if not revalidating:
        return decisions
    last = revalidating[-1]
    item_ids = {decision.item for decision in revalidating}
    counts = snapshot.catalog.get_source_counts(name)
    delivery_ids = {*last.deliveries, *counts.filter(pl.col("quarantined") > 0)["delivery"]}
    for earlier in snapshot.get_decisions(name).entries:
        if earlier.item in item_ids:
            delivery_ids.update(earlier.deliveries)
    updated = last.model_copy(update={"deliveries": tuple(sorted(delivery_ids))})
    return [updated if decision is last else decision for decision in decisions]
