"""Loads the `ScorecardView` of the current selection, for the page and its downloadable report."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from kiosko_dq.anomalies.daily_status import DailyStatus
from kiosko_dq.reports.messages import Notice
from kiosko_dq.reports.scorecard_view import ScorecardView
from kiosko_dq.services.control_total_check import compare_control_totals
from kiosko_dq.services.saved_source import build_run_view
from kiosko_dq.services.selection import Selection
from kiosko_dq.ui import saved_runs, session, view_results, what_if
from kiosko_dq.ui.components import uploads
from kiosko_dq.ui.state import get_state
from kiosko_dq.validation.result import ValidationResult

_MAX_FILE_NOTES = 5


def load_scorecard_view() -> ScorecardView:
    """Return the view of the uploaded files, of the selected run, or of the selected day."""
    selection = session.get_view().selection
    if not selection or (what_if.is_active() and selection.run_ids):
        cache_key = view_results.get_cache_key()
        view = session.get_or_compute("scorecard_view", cache_key, _build_file_view)
    elif selection.run:
        run = session.open_selected_runs()[0]
        view = build_run_view(saved_runs.get_snapshot(), run, view_results.get_selected_store())
    else:
        build_view = partial(_build_day_view, selection)
        view = saved_runs.get_or_compute("scorecard_view", _get_cache_key(selection), build_view)
    if saved_runs.is_synthetic():
        return replace(view, title=f"{view.title} (synthetic)")
    return view


def load_daily_status(selection: Selection) -> tuple[DailyStatus, Notice | None]:
    """Return the selected day's status, and a sentence on the uploaded control totals, if any."""
    compute_status = partial(
        compare_control_totals,
        saved_runs.get_saved_source(selection.source),
        None if _is_watching_feed() else selection.day,
        selection.store,
        uploads.get_files(uploads.CONTROL_TOTALS_ZONE),
    )
    return saved_runs.get_or_compute("daily_status", _get_cache_key(selection), compute_status)


def _is_watching_feed() -> bool:
    """Return whether the page follows a real source's latest day, and so reports an overdue one."""
    return get_state().query.day is None and not saved_runs.is_synthetic()


def _get_cache_key(selection: Selection) -> object:
    contract_file = saved_runs.get_saved_source(selection.source).contract_file
    fingerprints = [file.fingerprint for file in uploads.get_files(uploads.CONTROL_TOTALS_ZONE)]
    # A day becomes overdue without any change to the saved runs.
    hour = f"{datetime.now(UTC):%F %H}" if _is_watching_feed() else None
    return (
        selection.request,
        contract_file,
        contract_file.get_modification_times(),
        fingerprints,
        hour,
    )


def _build_day_view(selection: Selection) -> ScorecardView:
    daily_status, _ = load_daily_status(selection)
    return ScorecardView.from_daily_status(daily_status)


def _build_file_view() -> ScorecardView:
    """Build the view of uploaded files, or of a saved day's files under a what-if tolerance."""
    view = session.get_view()
    results = view_results.get_delivery_results()
    checks = [check for file, check in view_results.get_file_checks().items() if file in view.files]
    notes = [
        f"{check.file_name}: {note}" if len(checks) > 1 else note
        for check in checks
        for note in check.notes
    ]
    if view.selection:
        subject = "the day"
    elif len(results) > 1:
        subject = "every file"
    else:
        subject = "the file"
    return ScorecardView.from_result(
        results[0] if len(results) == 1 else ValidationResult.concat(results, view.name),
        session.get_contract_file().contract,
        store=view_results.get_selected_store(),
        notes=notes[:_MAX_FILE_NOTES],
        subject=subject,
        day=view.selection.day if view.selection else None,
        include_amounts=True,
    )
