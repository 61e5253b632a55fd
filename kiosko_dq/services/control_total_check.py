"""Compares a saved day with control totals that a user uploads, and describes the outcome."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from kiosko_dq.anomalies.daily_status import DailyStatus
from kiosko_dq.errors import KioskoError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.reports.messages import Notice
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.table.formatting import format_count


def compare_control_totals(
    source: SavedSource, day: date | None, store: str | None, files: Sequence[InputFile]
) -> tuple[DailyStatus, Notice | None]:
    """Return the daily status with the control totals in `files`, and a message about them.

    The message is None if there are no files.
    """
    try:
        totals = source.contract_file.load_control_totals(files) if files else None
    except KioskoError as error:
        return source.get_daily_status(day, store), Notice("error", str(error))
    status = source.get_daily_status(day, store, files)
    if totals is None:
        return status, None
    return status, _describe_comparison(status, totals, store)


def _describe_comparison(status: DailyStatus, totals: pl.DataFrame, store: str | None) -> Notice:
    day_totals = totals.filter(day=status.day)
    if store:
        day_totals = day_totals.filter(store=store)
    if day_totals.is_empty():
        return Notice("warning", f"The uploaded file has no total for {status.day}.")
    if status.is_expected:
        return Notice(
            "warning", f"The totals are not compared, because {status.day} is marked as expected."
        )
    if status.contract.get_action("till_total") == "off":
        return Notice(
            "warning", "The totals are not compared, because the rule `till_total` is off."
        )
    for anomaly in status.anomalies:
        if anomaly.kind == "till_total":
            return Notice("warning", anomaly.text)
    total_count = format_count(day_totals.height, "till total")
    return Notice("success", f"The rows agree with {total_count} of {status.day}.")
