"""Names, saves, renames and deletes sources."""

import ntpath
import shutil
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from kiosko_dq.contract.aliases import add_aliases
from kiosko_dq.contract.model import MAX_NAME_LENGTH
from kiosko_dq.contract.serialization import to_yaml, update_contract
from kiosko_dq.errors import ContractError, StorageError
from kiosko_dq.files.directories import SAMPLES_DIRECTORY, may_exist
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services.commits import complete_transaction
from kiosko_dq.services.contract_approvals import list_restated_approvals, remove_approvals
from kiosko_dq.services.run_changes import RunChange
from kiosko_dq.services.source_updates import (
    release_declared_statuses,
    release_explained_rows,
    revalidate_unblocked_runs,
)
from kiosko_dq.storage.catalog import Catalog
from kiosko_dq.storage.contract_file import (
    CONTRACT_FILE_NAME,
    ContractFile,
    decode_text,
    find_contract_path,
    get_source_directory,
    list_contract_paths,
)
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.source_names import (
    list_source_names,
    read_former_names,
    resolve_source_name,
    stage_rename,
)
from kiosko_dq.storage.source_serialization import write_source
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.table.formatting import format_count

# Leaves room for a suffix of up to `_99999`.
_MAX_NAME_STEM_LENGTH = MAX_NAME_LENGTH - 6


def is_saved_source(name: str) -> bool:
    """Return whether `name` is a source in the home directory, as opposed to a sample."""
    return list_contract_paths().get(name) == get_source_directory(name) / CONTRACT_FILE_NAME


def exclude_unused_samples(catalog: Catalog, names: list[str]) -> tuple[str, ...]:
    """Drop the samples that have no runs from `names`, unless that would leave none."""

    def is_unused_sample(name: str) -> bool:
        is_sample = name in list_contract_paths() and not is_saved_source(name)
        return is_sample and catalog.get_active_runs(name).is_empty()

    return tuple([name for name in names if not is_unused_sample(name)] or names)


def fold_name(name: str) -> str:
    """Return the form in which the file systems of Windows and macOS compare `name`."""
    return unicodedata.normalize("NFC", name).casefold()


def require_portable_name(name: str) -> None:
    """Raise if a new source called `name` could not have a directory on every system."""
    if ntpath.isreserved(name):
        raise ContractError(f"name: Windows reserves the name {name}. Choose another.")
    for other_name in list_contract_paths():
        if other_name != name and fold_name(other_name) == fold_name(name):
            raise ContractError(
                f"name: {name} differs from the source {other_name} only in case, so they would "
                f"overwrite each other on Windows and macOS. Use {other_name}, or another name."
            )


def list_used_names(snapshot: Snapshot) -> set[str]:
    """Return the current and former names of sources and runs, as `fold_name` gives them."""
    current_names = read_former_names(snapshot.home)
    names_in_runs = snapshot.catalog.runs["contract"].unique()
    names = [*list_contract_paths(), *current_names, *current_names.values(), *names_in_runs]
    return set(map(fold_name, names))


def find_unused_name(
    snapshot: Snapshot, preferred_name: str, reserved_names: Iterable[str] = ()
) -> str:
    """Return `preferred_name`, with a numeric suffix if it is used or reserved."""
    used_names = list_used_names(snapshot) | set(map(fold_name, reserved_names))
    name = preferred_name
    suffixes = count(2)
    while fold_name(name) in used_names or ntpath.isreserved(name):
        name = f"{preferred_name[:_MAX_NAME_STEM_LENGTH]}_{next(suffixes)}"
    return name


def save_source(
    run_store: RunStore,
    rule_set: RuleSet,
    template: str | None = None,
    *,
    expected_text: str | None = None,
    user: str | None = None,
    log_text: str | None = None,
) -> Sequence[RunChange]:
    """Save `rule_set` under its contract's name, in one commit. See `stage_source`.

    The commit also revalidates the blocked files that now fit, and releases the rows that the
    source's statuses and tables now explain. Returns the changes to those runs.
    """
    name = rule_set.contract.name
    with run_store.begin_transaction(user) as transaction:
        stage_source(transaction, rule_set, template, expected_text=expected_text)
        decisions = transaction.snapshot.get_decisions(name)
        if restated_approvals := list_restated_approvals(rule_set.contract, decisions):
            transaction.add_decisions(name, restated_approvals)
        revalidate_unblocked_runs(transaction, rule_set)
        release_declared_statuses(transaction, rule_set)
        release_explained_rows(transaction, rule_set)
        text = log_text or f"Saved the source {name}"
        return complete_transaction(transaction, name, action="contract", text=text).changes


def save_aliases(
    run_store: RunStore, name: str, aliases: Mapping[str, str], user: str | None
) -> Sequence[RunChange]:
    """Add the alias `aliases[column]` to each column of the source `name`, and save it."""
    contract_file = _read_contract_file(resolve_source_name(run_store.home, name))
    contract = add_aliases(contract_file.contract, aliases)
    updated_file = contract_file.with_text(to_yaml(contract, contract_file.text))
    pairs = ", ".join(f"{alias} for {column}" for column, alias in aliases.items())
    return save_source(
        run_store,
        updated_file.load(),
        updated_file.text,
        expected_text=contract_file.text,
        user=user,
        log_text=f"Added the alias {pairs}",
    )


def stage_changed_tables(transaction: Transaction, name: str) -> None:
    """If a table of the saved source `name` has changed, store it and release what it explains."""
    path = find_contract_path(name)
    if path is None:
        return
    contract_file = ContractFile.from_path(path)
    if contract_file.has_changed_tables():
        rule_set = contract_file.load()
        stage_source(transaction, rule_set, contract_file.text)
        release_explained_rows(transaction, rule_set)


def stage_approval_removal(transaction: Transaction, name: str, item_ids: Collection[str]) -> None:
    """Take the approvals that have `item_ids` out of the contract of `name`, if that is saved."""
    if not is_saved_source(name):
        return
    contract_file = _read_contract_file(name)
    contract = remove_approvals(contract_file.contract, item_ids)
    if contract.prices.approvals != contract_file.contract.prices.approvals:
        updated_file = contract_file.with_text(to_yaml(contract, contract_file.text))
        stage_source(transaction, updated_file.load(), updated_file.text)


def stage_source(
    transaction: Transaction,
    rule_set: RuleSet,
    template: str | None = None,
    *,
    expected_text: str | None = None,
) -> Path:
    """Stage `rule_set` as the source of its contract's name, and return the staged directory.

    The contract keeps the comments of the YAML `template`. With `expected_text`, this raises
    StorageError if the saved contract is no longer that text.
    """
    name = rule_set.contract.name
    current_name = resolve_source_name(transaction.base.home, name)
    if current_name != name and current_name in list_contract_paths():
        raise StorageError(f"{name} has been renamed {current_name}. Use that name, or a new one.")
    if not is_saved_source(name):
        require_portable_name(name)
    path = get_source_directory(name) / CONTRACT_FILE_NAME
    is_guarded = expected_text is not None and may_exist(path)
    if is_guarded and decode_text(path.read_bytes()) != expected_text:
        raise StorageError(f"Someone has saved the source {name} meanwhile.")
    staged_directory = transaction.file_changes.stage_directory(path.parent)
    write_source(staged_directory, rule_set, template)
    return staged_directory


def rename_source(
    run_store: RunStore, old_name: str, new_name: str, user: str | None = None
) -> None:
    """Rename a source with its runs, decisions and learned prices. `old_name` still resolves."""
    with run_store.begin_transaction(user) as transaction:
        snapshot = transaction.base
        contract_file = _read_contract_file(old_name)
        contract = update_contract(contract_file.contract, name=new_name)
        is_taken = fold_name(new_name) in list_used_names(snapshot)
        if is_taken and not _is_former_name(snapshot, new_name, of_source=old_name):
            raise StorageError(
                f"The name {new_name} is taken, by a source or by saved runs. Choose another."
            )
        require_portable_name(new_name)
        file_changes = transaction.file_changes
        directory = file_changes.stage_directory(get_source_directory(new_name))
        if is_saved_source(old_name):
            shutil.copytree(get_source_directory(old_name), directory, dirs_exist_ok=True)
            text = to_yaml(contract, contract_file.text)
            (directory / CONTRACT_FILE_NAME).write_bytes(text.encode())
            file_changes.stage_removal(get_source_directory(old_name))
        else:
            rule_set = contract_file.load()
            rule_set = replace(rule_set, contract=update_contract(rule_set.contract, name=new_name))
            write_source(directory, rule_set, contract_file.text)
        stage_rename(file_changes, snapshot.home, old_name, new_name)
        log_text = f"Renamed the source {old_name} to {new_name}"
        complete_transaction(transaction, new_name, action="contract", text=log_text)


def describe_deletion(snapshot: Snapshot, name: str) -> str:
    """Describe what deleting the source `name` removes and what it keeps."""
    _require_saved_source(name)
    run_count = snapshot.catalog.get_active_runs(name).height
    decision_count = len(snapshot.get_decisions(name).active)
    sentences = [f"The contract of {name} is removed, with its history, references and price list."]
    if run_count:
        remaining = format_count(run_count, "saved run")
        if decision_count:
            remaining += f" and {format_count(decision_count, 'decision')}"
        sentences.append(
            f"What stays: {remaining}. Those sales still count, until you delete the runs, "
            f"and a source that is saved as {name} takes them over."
        )
    else:
        sentences.append("It has no saved runs.")
        if decision_count:
            sentences.append("Its decisions are removed too.")
    if (SAMPLES_DIRECTORY / name / CONTRACT_FILE_NAME).exists():
        sentences.append("The sample of that name comes back.")
    return " ".join(sentences)


def delete_source(run_store: RunStore, name: str, user: str | None = None) -> None:
    """Delete the saved source `name`. Its runs stay. With no runs, its names are released."""
    with run_store.begin_transaction(user) as transaction:
        _require_saved_source(name)
        transaction.file_changes.stage_removal(get_source_directory(name))
        if transaction.base.catalog.get_active_runs(name).is_empty():
            transaction.clear_decisions(list_source_names(run_store.home, name))
            stage_rename(transaction.file_changes, run_store.home, name, None)
        complete_transaction(
            transaction, name, action="contract", text=f"Deleted the source {name}"
        )


def _is_former_name(snapshot: Snapshot, name: str, *, of_source: str) -> bool:
    if name in list_contract_paths():
        return False
    home = snapshot.home
    return resolve_source_name(home, name) == resolve_source_name(home, of_source)


def _read_contract_file(name: str) -> ContractFile:
    paths = list_contract_paths()
    if name not in paths:
        raise StorageError(f"There is no source {name}. There are: {', '.join(paths)}.")
    return ContractFile.from_path(paths[name])


def _require_saved_source(name: str) -> None:
    """Raise unless `name` is saved. Its contract is not parsed, so a damaged one can be deleted."""
    if not is_saved_source(name):
        _read_contract_file(name)
        raise StorageError(f"{name} is a sample, which cannot be deleted.")
