"""The view: the files or saved runs that every page shows, derived from the session state."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from kiosko_dq.contract.column_matching import find_best_contracts
from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import KioskoError, ReadError
from kiosko_dq.files.directories import get_home_directory
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers.reader import ProgressCallback, read_table_for_contract
from kiosko_dq.services import source_management
from kiosko_dq.services.demo import get_demo_home
from kiosko_dq.services.selection import Selection
from kiosko_dq.storage.contract_file import ContractFile, list_contract_paths, list_sample_files
from kiosko_dq.storage.source_names import resolve_source_name
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.table import Table, normalize_column_name
from kiosko_dq.ui import cache, saved_runs
from kiosko_dq.ui.components import uploads
from kiosko_dq.ui.contract.edit_state import NO_SOURCE
from kiosko_dq.ui.state import DEMO_OPTION, SAMPLE_PREFIX, SAVED_RUNS_OPTION, OpenFile, get_state

_SAMPLE_CACHE_SCOPE = "samples"


@dataclass(frozen=True)
class View:
    """Either uploaded or sample `files`, or a `selection` of saved runs."""

    files: tuple[OpenFile, ...] = ()
    batch_files: tuple[OpenFile, ...] = ()
    """`files` and the others of the same upload and source. They are checked and saved together."""
    selection: Selection | None = None
    source: str | None = None
    """The name of the source whose contract applies."""
    candidate_sources: tuple[str, ...] = ()
    """The sources that match the columns equally well, until the user chooses one."""
    contract_file: ContractFile | None = None
    """It is None if no source matches."""
    references: Mapping[str, InputFile] = field(default_factory=dict)
    history_files: tuple[InputFile, ...] = ()
    history_read_options: Reading = AUTO_DETECT
    price_list: InputFile | None = None
    """Uploaded references, history files and a price list replace those of the contract."""
    ignore_what_if: bool = False
    """Whether to validate at the source's own tolerance even while a what-if is active."""

    @property
    def has_unsaved_contract(self) -> bool:
        """Whether the contract exists only in this session."""
        return bool(self.files) and self.source in get_state().contract.edits

    @property
    def contract(self) -> Contract | None:
        return self.contract_file.contract if self.contract_file else None

    @property
    def read_options(self) -> Reading:
        """The read options that all the files have in common."""
        return get_shared_read_options(self.files)

    @property
    def id(self) -> str:
        """A hexadecimal digest that changes whenever other files or saved runs come into view."""
        file_keys = [(file.cache_scope, file.label) for file in self.files]
        subject = self.selection.request if self.selection else file_keys
        return hashlib.sha256(repr(subject).encode()).hexdigest()[:16]

    @property
    def name(self) -> str:
        """A name for display. It contains users' text, so it must not be rendered as Markdown."""
        if self.selection:
            return " ".join(value for value in vars(self.selection.request).values() if value)
        return self.files[0].label if len(self.files) == 1 else f"{len(self.files):,} files"


def list_view_options() -> dict[str, list[OpenFile]]:
    """Return the files of each option of the "Showing" box. Options for saved runs have none."""
    state = get_state()
    options: dict[str, list[OpenFile]] = {}
    if len(state.uploaded_files) > 1:
        options[f"All {len(state.uploaded_files):,} dropped files"] = state.uploaded_files
    options |= {open_file.label: [open_file] for open_file in state.uploaded_files}
    if _has_viewable_runs(get_home_directory()):
        options[SAVED_RUNS_OPTION] = []
    if _has_viewable_runs(get_demo_home()):
        options[DEMO_OPTION] = []
    state.sample_files = state.sample_files or _open_sample_files()
    return options | {open_file.label: [open_file] for open_file in state.sample_files}


def load_sources() -> tuple[dict[str, ContractFile], list[str]]:
    """Return the contracts by source name, and an error message for each that cannot be loaded.

    The user's unsaved edits take the place of the saved contracts.
    """
    contract_files = {}
    errors = []
    for name, path in list_contract_paths().items():
        try:
            contract_files[name] = ContractFile.from_path(path)
        except KioskoError as error:
            errors.append(f"The source {name} cannot be used. {error}")
    for name, edit in get_state().contract.edits.items():
        contract_files[name] = edit.contract_file
    return contract_files, errors


def resolve_view() -> View:
    """Return the view for the option of the "Showing" box, selecting the default if need be."""
    state = get_state()
    options = list_view_options()
    if state.selected_option not in options:
        state.selected_option = next(option for option in options if option != DEMO_OPTION)
    if files := options[state.selected_option]:
        return _build_file_view(files)
    selection = saved_runs.resolve_selection(state.query)
    assert selection
    if selection.run:
        contract_file = saved_runs.open_runs([selection.run])[0].load_contract_file()
    else:
        contract_file = saved_runs.get_saved_source(selection.source).contract_file
    return View(selection=selection, source=selection.source, contract_file=contract_file)


def read_open_file(open_file: OpenFile, contract: Contract | None = None) -> Table | ReadError:
    """Return the file's table, or the error that prevents reading it. Either is cached."""
    file = open_file.file
    read_options = open_file.read_options

    def read_table(on_progress: ProgressCallback) -> Table | ReadError:
        try:
            return read_table_for_contract(contract, file, read_options, on_progress)
        except ReadError as error:
            # A cached traceback would keep the reader's buffers alive.
            return error.with_traceback(None)

    contract_options = contract.reading if contract else AUTO_DETECT
    return cache.get_or_compute(
        open_file.cache_scope,
        f"table {file.name} {file.content!r}",
        read_options.with_defaults(contract_options).to_layout_options(),
        lambda: cache.run_with_progress("Reading", file.size, read_table),
        max_entries=2,
    )


def get_shared_read_options(open_files: Sequence[OpenFile]) -> Reading:
    """Return the read options that have the same value in all of `open_files`."""
    shared_options = {}
    for name in Reading.model_fields:
        values = {getattr(open_file.read_options, name) for open_file in open_files}
        if len(values) == 1:
            shared_options[name] = values.pop()
    return Reading.model_validate(shared_options)


def find_reference_column(file: InputFile, view: View) -> str:
    """Return the contract column whose values the uploaded reference table `file` lists."""
    contract = view.contract
    assert contract
    selected_column = get_state().reference_columns.get((file.fingerprint, contract.name))
    if selected_column and selected_column in contract.columns:
        return selected_column
    table = read_open_file(OpenFile(file, file.name, view.files[0].cache_scope))
    header = [] if isinstance(table, ReadError) else table.column_names
    header_names = set(map(normalize_column_name, header))

    def rank_column(column: str) -> tuple[bool, ...]:
        reference = contract.references.get(column)
        return (
            reference is not None and reference.file.endswith(file.name),
            normalize_column_name(column) in header_names,
            reference is not None,
            column == contract.roles.product,
        )

    return max(contract.columns, key=rank_column)


def _has_viewable_runs(home_directory: Path) -> bool:
    catalog = saved_runs.get_catalog(home_directory)
    # A superseded run is shown only to someone who requests it by id.
    is_requested = pl.col("id") == (get_state().query.run or "")
    run_ids = catalog.runs.filter(pl.col("is_active") | is_requested)["id"]
    return not run_ids.is_in(list(catalog.damaged)).all()


def _open_sample_files() -> list[OpenFile]:
    return [
        OpenFile(
            InputFile.from_path(path),
            label=f"{SAMPLE_PREFIX}{path.name}",
            cache_scope=_SAMPLE_CACHE_SCOPE,
            arrival=arrival,
        )
        for path, arrival in list_sample_files().items()
    ]


def _build_file_view(selected_files: list[OpenFile]) -> View:
    """Return the view of those of `selected_files` that have the same source as the first."""
    state = get_state()
    contract_files, _ = load_sources()
    is_upload = selected_files[0] in state.uploaded_files
    upload_files = state.uploaded_files if is_upload else selected_files
    sources_by_file = _match_sources(upload_files, contract_files)
    sources = sources_by_file[selected_files[0]]
    source = sources[0] if len(sources) == 1 else None
    batch_files = tuple(file for file in upload_files if sources_by_file[file] == sources)
    history_files = tuple(uploads.get_files(uploads.HISTORY_ZONE))
    history_read_options = state.history_read_options
    if not history_files:
        history_files = tuple(state.contract.get_history_files(source))
        # A draft's history is the uploaded files themselves, so their read options apply to it.
        drafted_files = [file for file in batch_files if file.file in history_files]
        history_read_options = history_read_options.with_defaults(
            get_shared_read_options(drafted_files)
        )
    view = View(
        files=tuple(file for file in selected_files if sources_by_file[file] == sources),
        batch_files=batch_files,
        source=source,
        candidate_sources=() if source else sources,
        contract_file=contract_files[source] if source else None,
        history_files=history_files,
        history_read_options=history_read_options,
        price_list=next(iter(uploads.get_files(uploads.PRICE_LIST_ZONE)), None),
    )
    if not view.contract_file:
        return view
    reference_files = uploads.get_files(uploads.REFERENCES_ZONE)
    references = {find_reference_column(file, view): file for file in reference_files}
    return replace(view, references=references)


def _match_sources(
    open_files: list[OpenFile], contract_files: dict[str, ContractFile]
) -> dict[OpenFile, tuple[str, ...]]:
    """Return the names of the sources that fit each file best.

    A file that matches no source gets the most common source of the others, and is blocked there.
    """
    sources_by_header: dict[tuple[str, ...], tuple[str, ...]] = {}

    def match_file(open_file: OpenFile) -> tuple[str, ...]:
        if source := _find_assigned_source(open_file, contract_files):
            return (source,)
        table = read_open_file(open_file)
        if isinstance(table, ReadError):
            return ()
        if table.header not in sources_by_header:
            sources_by_header[table.header] = _match_columns(table, contract_files)
        return sources_by_header[table.header]

    matches = {file: match_file(file) for file in open_files if file.source != NO_SOURCE}
    match_counts = Counter(filter(None, matches.values()))
    most_common_match = max(match_counts, key=match_counts.__getitem__, default=())
    matches = {file: sources or most_common_match for file, sources in matches.items()}
    return {file: matches.get(file, ()) for file in open_files}


def _find_assigned_source(
    open_file: OpenFile, contract_files: dict[str, ContractFile]
) -> str | None:
    """Return the source that the user chose, or that a sample belongs to, if it still exists."""
    name = open_file.source
    content = open_file.file.content
    if not name and open_file.cache_scope == _SAMPLE_CACHE_SCOPE and isinstance(content, Path):
        name = content.parent.name
    if name and name not in contract_files:
        name = resolve_source_name(get_home_directory(), name)
    return name if name in contract_files else None


def _match_columns(table: Table, contract_files: dict[str, ContractFile]) -> tuple[str, ...]:
    contracts = {name: contract_file.contract for name, contract_file in contract_files.items()}
    best_contracts = find_best_contracts(table, contracts.values())
    names = [name for name, contract in contracts.items() if contract in best_contracts]
    catalog = saved_runs.get_catalog(get_home_directory())
    return source_management.exclude_unused_samples(catalog, names)
