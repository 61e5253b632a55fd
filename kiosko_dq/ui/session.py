"""The current view's contract, rule set and saved runs. Each is loaded when first requested.

A function that accepts a `view`, such as `replace(get_view(), contract_file=other)`, answers for
that view in place of the current one.
"""

from collections.abc import Callable
from dataclasses import replace

from kiosko_dq.errors import KioskoError
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services.selection import Selection
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.run import Run
from kiosko_dq.ui import cache, saved_runs
from kiosko_dq.ui.state import get_state
from kiosko_dq.ui.view import View


class NoSourceError(Exception):
    """No contract matches the file. The page offers to draft one instead."""


class NoDeliveryError(KioskoError):
    """The selected store has no file on the selected day."""


def get_view() -> View:
    view = get_state().view
    assert view, "The sidebar resolves the view before any page runs."
    return view


def get_or_compute[Value](
    kind: str, key: object, compute: Callable[[], Value], max_entries: int = 4
) -> Value:
    """Cache a value that is derived from the files or runs in view, until they are released."""
    if files := get_view().files:
        return cache.get_or_compute(files[0].cache_scope, kind, key, compute, max_entries)
    return saved_runs.get_or_compute(kind, key, compute, max_entries)


def get_contract_file(view: View | None = None) -> ContractFile:
    """Return the contract of `view`. Raise NoSourceError if it has none."""
    contract_file = (view or get_view()).contract_file
    if contract_file is None:
        raise NoSourceError
    return contract_file


def get_rule_set(view: View | None = None) -> RuleSet:
    """Return the contract of `view` with its tables loaded and its saved decisions applied."""
    view = view or get_view()
    contract_file = get_contract_file(view)
    source = contract_file.contract.name

    def load_rule_set() -> RuleSet:
        return contract_file.load(
            view.references, view.history_files, view.history_read_options, view.price_list
        )

    rule_set = cache.get_or_compute(
        "sources", "rule set", get_rule_set_key(view), load_rule_set, max_entries=12
    )
    decisions = saved_runs.get_snapshot().get_decisions(source)
    return replace(rule_set, decisions=decisions) if decisions.entries else rule_set


def get_rule_set_key(view: View) -> object:
    """Return a cache key that changes whenever the contract of `view` or any of its tables does."""
    contract_file = get_contract_file(view)
    tables = [*view.references.items(), *enumerate(view.history_files), (None, view.price_list)]
    return (
        contract_file,
        contract_file.get_modification_times(),
        [(purpose, file.name, file.fingerprint) for purpose, file in tables if file],
        view.history_read_options.decimal,
        view.history_read_options.date_order,
    )


def select_source(name: str | None) -> None:
    """Assign the source `name` to the files in view and the rest of their batch."""
    for open_file in get_view().batch_files:
        open_file.source = name


def get_selection() -> Selection | None:
    """Return the saved source and store in view, or None if nothing is saved.

    While a file is in view, the source is that file's, provided that it has saved runs.
    """
    view = get_view()
    if view.selection and not view.selection.run:
        return view.selection
    query = get_state().query
    source = view.contract.name if view.contract else query.source
    return saved_runs.resolve_selection(replace(query, source=source, run=None))


def open_selected_runs() -> list[Run]:
    """Return the saved runs in view. Raise NoDeliveryError if the selection has none."""
    selection = get_view().selection
    if not selection:
        return []
    if not selection.run_ids:
        location = f" from {selection.store}" if selection.store else ""
        raise NoDeliveryError(f"No sales{location} are saved for {selection.day}.")
    return saved_runs.open_runs(selection.run_ids)
