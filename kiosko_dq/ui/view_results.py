"""The validation results of the files or saved runs in view. Each is computed when first requested.

A function that accepts a `view` answers for that view in place of the current one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kiosko_dq.errors import AmbiguousFormatError, ReadError
from kiosko_dq.services import prepared_check
from kiosko_dq.services.check_results import FileCheckResult, merge_counted_results
from kiosko_dq.services.ingestion import CheckOptions, build_received_file
from kiosko_dq.services.prepared_check import PreparedCheck
from kiosko_dq.ui import input_files, saved_runs, session, what_if
from kiosko_dq.ui.cache import run_with_progress
from kiosko_dq.ui.state import OpenFile, get_state
from kiosko_dq.ui.view import View, read_open_file
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.result import ValidationResult

# Reopening a saved run has a fixed cost, which is about that of reading this many bytes.
_RUN_OVERHEAD_BYTES = 200_000
# So has validating a batch of files.
_BATCH_OVERHEAD_BYTES = 1_000_000


def get_cache_key(view: View | None = None) -> str:
    """Return a cache key that changes whenever the result of `get_result` would."""
    view = view or session.get_view()
    subject = view.selection.request if view.selection else [file.label for file in view.files]
    revision = saved_runs.get_revision()
    tolerance = what_if.get_tolerance(view)
    return repr((subject, _get_batch_key(view), revision, tolerance, get_state().query.store))


def get_prepared_check(view: View | None = None) -> PreparedCheck:
    """Return the batch of `view`, read and parsed, ready to be validated or saved."""
    view = view or session.get_view()
    contract = session.get_contract_file(view).contract
    rule_set = session.get_rule_set(view)

    def prepare_check() -> PreparedCheck:
        received_files = []
        for open_file in view.batch_files:
            arrival = open_file.arrival if open_file.is_arrival_known else None
            options = CheckOptions(rule_set, arrival, open_file.read_options).resolve_defaults()
            table = read_open_file(open_file, contract)
            received_files.append((build_received_file(open_file.file, options, table), options))
        return run_with_progress(
            "Checking",
            input_files.get_total_bytes(view.batch_files),
            partial(PreparedCheck.from_files, received_files),
        )

    return session.get_or_compute("prepared", _get_batch_key(view), prepare_check, max_entries=2)


def get_file_checks(view: View | None = None) -> dict[OpenFile, FileCheckResult]:
    """Check each file of the batch against the saved runs and the files before it.

    Nothing is saved. The result is empty for a view of saved runs.
    """
    view = view or session.get_view()
    if view.selection:
        return {}
    key = _get_batch_key(view), saved_runs.get_revision()
    tolerance = what_if.get_tolerance(view)
    checks = session.get_or_compute("checks", key, partial(_preview_files, view), max_entries=2)
    if tolerance != session.get_contract_file(view).contract.prices.tolerance:
        checks = session.get_or_compute(
            "what-if",
            (key, tolerance),
            lambda: get_prepared_check(view).change_tolerance(
                saved_runs.get_snapshot(), checks, tolerance
            ),
            max_entries=2,
        )
    return dict(zip(view.batch_files, checks, strict=True))


def get_visible_checks(view: View | None = None) -> dict[OpenFile, FileCheckResult]:
    """Return the checks of only those files of the batch that are in view."""
    view = view or session.get_view()
    return {file: check for file, check in get_file_checks(view).items() if file in view.files}


def get_delivery_results(view: View | None = None) -> Sequence[ValidationResult]:
    """Return the result of each file or run in view, for all its stores and days."""
    view = view or session.get_view()
    if not view.selection:
        checks = list(get_visible_checks(view).values())
        return merge_counted_results(checks) or [checks[0].result]
    if what_if.get_tolerance(view) == what_if.get_contract_tolerance():
        return session.open_selected_runs()
    tolerance = what_if.get_tolerance()
    return saved_runs.get_or_compute(
        "what-if",
        (view.selection.run_ids, tolerance),
        lambda: prepared_check.validate_at_tolerance(_compare_selected_runs(), tolerance),
        max_entries=2,
    )


def list_stores() -> list[str]:
    """Return the stores by which the view can be filtered."""
    view = session.get_view()
    if view.selection:
        return view.selection.stores
    results = get_delivery_results(replace(view, ignore_what_if=True))
    return sorted({store for result in results for store in result.counts["store"] if store})


def get_selected_store() -> str | None:
    """Return the store that the user selected, if the view has it."""
    store = get_state().query.store
    return store if store and store in list_stores() else None


def get_result(view: View | None = None) -> ValidationResult:
    """Return one result for the view, filtered by the selected store and day, with any what-if."""
    view = view or session.get_view()

    def combine_results() -> ValidationResult:
        contract = session.get_contract_file(view).contract
        results = get_delivery_results(view)
        if view.selection:
            results = view.selection.filter_results(results, contract)
        elif store := get_selected_store():
            results = [result.filter(contract, store) for result in results]
            results = [result for result in results if result.counts.height] or results[:1]
        return results[0] if len(results) == 1 else ValidationResult.concat(results, view.name)

    # The result of a file holds its rows in memory, while that of a saved run reads them lazily.
    max_entries = 2 if view.files else 8
    return session.get_or_compute("result", get_cache_key(view), combine_results, max_entries)


def find_read_error(view: View | None = None) -> ReadError | None:
    """Return the first ambiguity in a file in view, or else the error if no file could be read."""
    errors = [check.read_error for check in get_visible_checks(view).values()]
    for error in errors:
        if isinstance(error, AmbiguousFormatError):
            return error
    return errors[0] if errors and all(errors) else None


def require_result() -> ValidationResult:
    """Return the result of `get_result`, or raise the ReadError that left it without rows."""
    if error := find_read_error():
        raise error.with_traceback(None)
    return get_result()


def _preview_files(view: View) -> list[FileCheckResult]:
    """Validate the batch. Each step of the progress bar also lets a user's next click interrupt."""
    upload = get_prepared_check(view)
    return run_with_progress(
        "Comparing with the other files",
        upload.batch_count * _BATCH_OVERHEAD_BYTES,
        lambda on_progress: upload.preview(saved_runs.get_snapshot(), on_progress=on_progress),
    )


def _compare_selected_runs() -> list[HistoryComparison]:
    """Read and parse the selected runs' original files again. Only a what-if needs that."""
    runs = session.open_selected_runs()
    compare_runs = partial(prepared_check.compare_stored_runs, saved_runs.get_snapshot(), runs)
    input_bytes = sum(run.record.file_size + _RUN_OVERHEAD_BYTES for run in runs)
    return saved_runs.get_or_compute(
        "comparisons",
        [run.id for run in runs],
        lambda: run_with_progress("Checking again", input_bytes, compare_runs),
        max_entries=2,
    )


def _get_batch_key(view: View) -> object:
    """Return a cache key for the batch's files, their options and their rule set."""
    if not view.batch_files:
        return None
    file_options = [
        (file.label, file.is_arrival_known and file.arrival, file.read_options)
        for file in view.batch_files
    ]
    decision_count = len(session.get_rule_set(view).decisions.entries)
    return file_options, session.get_rule_set_key(view), decision_count
