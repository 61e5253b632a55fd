"""The files in view as tables and profiles, before any rule is applied to them."""

from collections.abc import Sequence

from kiosko_dq.errors import ReadError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.profiling.profile import Profile, profile_tables
from kiosko_dq.readers.reader import ProgressCallback
from kiosko_dq.table.reading import AUTO_DETECT
from kiosko_dq.table.table import Table
from kiosko_dq.ui import cache, saved_runs, session
from kiosko_dq.ui.state import OpenFile
from kiosko_dq.ui.view import View, get_shared_read_options, read_open_file

# Profiling reports no progress, so the bar stays at about the share that reading took.
_PROFILING_PROGRESS = 0.3


def list_files() -> Sequence[OpenFile]:
    """Return the files in view. For saved runs, these are the stored originals."""
    view = session.get_view()
    if view.files:
        return view.files
    cache_scope = f"files of {view.name}"
    runs = session.open_selected_runs()

    def extract_originals() -> list[OpenFile]:
        return [
            OpenFile(
                run.read_original(),
                run.record.file_name,
                cache_scope,
                read_options=run.record.read_options,
            )
            for run in runs
        ]

    run_ids = [run.id for run in runs]
    return saved_runs.get_or_compute("originals", run_ids, extract_originals, max_entries=2)


def read_table(open_file: OpenFile | None = None, view: View | None = None) -> Table:
    """Return the table of `open_file`, by default the first file in view, or raise ReadError."""
    table = read_open_file(open_file or list_files()[0], (view or session.get_view()).contract)
    if isinstance(table, ReadError):
        raise table.with_traceback(None)
    return table


def read_auxiliary_table(file: InputFile) -> Table:
    """Return the table of a file that has no contract, such as a reference table."""
    return read_table(OpenFile(file, file.name, list_files()[0].cache_scope), View())


def get_profile(open_files: Sequence[OpenFile] = ()) -> Profile:
    """Return one profile of `open_files`, by default of all the files in view."""
    open_files = open_files or list_files()
    contract = session.get_view().contract
    # An option that only some of the files have must not override what the others plainly show.
    fallback_options = contract.reading if contract else AUTO_DETECT
    for open_file in open_files:
        fallback_options = open_file.read_options.with_defaults(fallback_options)
    shared_options = get_shared_read_options(open_files)
    tables = list(map(read_table, open_files))

    def compute_profile(on_progress: ProgressCallback) -> Profile:
        on_progress(_PROFILING_PROGRESS)
        return profile_tables(tables, shared_options, fallback_options=fallback_options)

    file_keys = [(open_file.file.content, open_file.read_options) for open_file in open_files]
    return cache.get_or_compute(
        open_files[0].cache_scope,
        "profile",
        (file_keys, fallback_options),
        lambda: cache.run_with_progress("Profiling", get_total_bytes(open_files), compute_profile),
        max_entries=2,
    )


def get_total_bytes(open_files: Sequence[OpenFile]) -> int:
    return sum(open_file.file.size for open_file in open_files)
