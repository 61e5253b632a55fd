"""The pages' cached access to the saved runs, and the selection of a source, a day and a store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import streamlit as st

from kiosko_dq.errors import StorageError
from kiosko_dq.files.directories import get_home_directory
from kiosko_dq.services.demo import get_demo_home
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.services.selection import Selection, SelectionRequest
from kiosko_dq.storage.catalog import Catalog
from kiosko_dq.storage.contract_file import list_contract_paths
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.ui import access, cache
from kiosko_dq.ui.state import DEMO_OPTION, SAVED_RUNS_OPTION, get_state

# Loading the catalog verifies only this many of the latest runs. Others are verified when opened.
_VERIFIED_RUN_COUNT = 200
_QUERY_PARAMETERS = tuple(query_field.name for query_field in fields(SelectionRequest))
_DEMO_PARAMETER = "demo"


@dataclass
class _DamageState:
    """The damage that the pages have met in one home directory since its latest commit."""

    messages: dict[str, str] = field(default_factory=dict)
    """By run id, the errors of runs that the catalog lists but that did not open."""
    snapshots: list[Snapshot] = field(default_factory=list)
    """The snapshots that were loaded. Each knows which files it failed to read."""
    repair_count: int = 0

    def reset(self) -> None:
        """Forget the damage, so that everything is read again."""
        self.messages = {}
        self.snapshots = []
        self.repair_count += 1


def is_synthetic() -> bool:
    """Return whether the demo's synthetic month is shown in place of the real saved runs."""
    return get_state().selected_option == DEMO_OPTION


def is_editable() -> bool:
    """Return whether the current user may change the saved runs that are shown."""
    return access.is_analyst() and not is_synthetic()


def get_active_home() -> Path:
    return get_demo_home() if is_synthetic() else get_home_directory()


def get_revision(home_directory: Path | None = None) -> str:
    """Return a cache key that changes with each commit, and when damage is found or repaired."""
    home_directory = home_directory or get_active_home()
    revision = RunStore(home_directory).get_revision()
    damage = _get_damage_state(home_directory)
    if any(snapshot.may_be_repaired() for snapshot in damage.snapshots):
        damage.reset()
    return repr((revision, damage.repair_count, *damage.messages))


def get_or_compute[Value](
    kind: str, key: object, compute: Callable[[], Value], max_entries: int = 16
) -> Value:
    """Cache a value that is derived from the saved runs, until they change."""
    scope = _get_cache_scope(get_active_home())
    return cache.get_or_compute(scope, kind, key, compute, max_entries)


def get_snapshot(home_directory: Path | None = None) -> Snapshot:
    """Return the snapshot of the latest commit, which all users share."""
    home_directory = home_directory or get_active_home()

    def load_snapshot() -> Snapshot:
        damage = _get_damage_state(home_directory)
        snapshot = RunStore(home_directory).load_snapshot(verify_latest=_VERIFIED_RUN_COUNT)
        damage.snapshots.append(snapshot)
        return snapshot.with_damage(damage.messages)

    return cache.get_or_compute(_get_cache_scope(home_directory), "snapshot", None, load_snapshot)


def get_catalog(home_directory: Path | None = None) -> Catalog:
    """Return the catalog of `get_snapshot`."""
    return get_snapshot(home_directory).catalog


def open_run_store() -> RunStore:
    """Return the run store in which the current page's changes are committed."""
    return RunStore(get_active_home())


def get_saved_source(name: str) -> SavedSource:
    """Return the saved source `name`. All users share it, so it is only for reading."""
    contract_path = list_contract_paths().get(name)
    key = name, contract_path and contract_path.stat().st_mtime_ns
    return get_or_compute("source", key, lambda: SavedSource(get_snapshot(), name))


def resolve_selection(query: SelectionRequest) -> Selection | None:
    """Return the saved runs that `query` asks for, or None if nothing is saved."""
    return get_or_compute("selection", query, lambda: Selection.from_request(get_catalog(), query))


def open_runs(run_ids: list[str]) -> list[Run]:
    """Return the runs with `run_ids`, which come from the catalog, after verifying their files."""
    snapshot = get_snapshot()

    def open_run(run_id: str) -> Run:
        with _exclude_if_damaged(run_id):
            return snapshot.open_run(run_id, verify=False)

    runs = get_or_compute("runs", run_ids, lambda: list(map(open_run, run_ids)), max_entries=8)
    for run_id, run in zip(run_ids, runs, strict=True):
        with _exclude_if_damaged(run_id):
            run.verify_files()
    return list(runs)


def update_query(**changes: object) -> None:
    """Set any of the query's source, day, store and run. None means the latest, or all."""
    state = get_state()
    values = {name: str(value) if value else None for name, value in changes.items()}
    state.query = replace(state.query, **values)


def adopt_selection(selection: Selection) -> None:
    """Make the query name what `selection` resolved to, but keep following the latest day."""
    state = get_state()
    state.query = selection.request if state.query.day else replace(selection.request, day=None)


def navigate_to(page: str = "scorecard", **query: object) -> None:
    """Open `page` on the saved runs in the next script run, at any source, day, store and run."""
    state = get_state()
    state.query = SelectionRequest()
    update_query(**query)
    state.selected_option = DEMO_OPTION if is_synthetic() else SAVED_RUNS_OPTION
    state.next_page = page


def apply_url_parameters() -> None:
    """Select the saved runs that the URL's query string names, if it names any."""
    query = {name: st.query_params.get(name) for name in _QUERY_PARAMETERS}
    if any(query.values()):
        update_query(**query)
        is_demo = _DEMO_PARAMETER in st.query_params
        get_state().selected_option = DEMO_OPTION if is_demo else SAVED_RUNS_OPTION


def build_url_parameters(selection: Selection | None) -> dict[str, str]:
    """Return the query parameters of a link to `selection`.

    The day is left out unless the user chose it, so that a reload shows the latest day.
    """
    query = selection.request if selection else SelectionRequest()
    if not get_state().query.day:
        query = replace(query, day=None)
    parameters = {name: value for name, value in vars(query).items() if value}
    if is_synthetic():
        parameters[_DEMO_PARAMETER] = "1"
    return parameters


def update_url(selection: Selection | None) -> None:
    """Make the browser's URL name `selection`, so that it can be shared."""
    current_parameters = st.query_params.to_dict()
    unrelated_parameters = {
        name: value
        for name, value in current_parameters.items()
        if name not in (*_QUERY_PARAMETERS, _DEMO_PARAMETER)
    }
    parameters = build_url_parameters(selection) | unrelated_parameters
    if parameters != current_parameters:
        st.query_params.from_dict(parameters)


@contextmanager
def _exclude_if_damaged(run_id: str) -> Iterator[None]:
    """On a StorageError, record the run as damaged and render the page again without it."""
    try:
        yield
    except StorageError as error:
        _get_damage_state(get_active_home()).messages[run_id] = str(error)
        st.rerun()


def _get_cache_scope(home_directory: Path) -> str:
    """Return the cache scope of the current revision, and release that of the previous one."""
    scope = f"{home_directory} {get_revision(home_directory)}"
    latest = cache.get_or_compute(str(home_directory), "latest", None, lambda: {"scope": scope})
    if latest["scope"] != scope:
        cache.clear_scope(latest["scope"])
        latest["scope"] = scope
    return scope


def _get_damage_state(home_directory: Path) -> _DamageState:
    revision = RunStore(home_directory).get_revision()
    return cache.get_or_compute(
        str(home_directory), "damage", revision, _DamageState, max_entries=1
    )
