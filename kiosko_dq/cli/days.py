"""The `day` command, which prints the status of a saved day."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from kiosko_dq.cli import options, terminal
lazy from kiosko_dq.cli.presentation import print_scorecard, send_alert, write_html_report
lazy from kiosko_dq.export.notifications import require_apprise
lazy from kiosko_dq.files.directories import get_home_directory
lazy from kiosko_dq.files.input_files import find_input_files
lazy from kiosko_dq.reports import messages
lazy from kiosko_dq.reports.scorecard_view import ScorecardView
lazy from kiosko_dq.services.saved_source import SavedSource
lazy from kiosko_dq.storage.run_store import RunStore

_EXIT_CODES = {"trust": 0, "look": 3, "stop": 4}
_MAX_DAMAGE_NOTES = 5
DATE_PARAMETER_SETTINGS: dict[str, Any] = {"formats": ["%Y-%m-%d"], "metavar": "DATE"}


def run_day(
    date: Annotated[
        datetime | None, Argument(**DATE_PARAMETER_SETTINGS, help="By default, the latest day.")
    ] = None,
    contract: options.SourceName = None,
    totals: Annotated[
        list[Path] | None, Option(metavar="FILE", help="The tills' totals, by store and day.")
    ] = None,
    as_json: options.Json = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write it as HTML too.")] = None,
    notify: options.Notify = None,
) -> None:
    """Say whether a day is whole and normal. Exits 0 (trust), 3 (look) or 4 (stop)."""
    if notify:
        require_apprise()
    source = SavedSource.from_name(RunStore(get_home_directory()).load_snapshot(), contract)
    daily_status = source.get_daily_status(
        date and date.date(), control_total_files=find_input_files(totals or [])
    )
    damage_notes = list(source.snapshot.damage_messages.values())[:_MAX_DAMAGE_NOTES]
    view = ScorecardView.from_daily_status(daily_status, damage_notes)
    if as_json:
        terminal.print_json(daily_status.to_json())
    else:
        print_scorecard(view)
    if daily_status.status != "trust":
        send_alert(notify or [], *messages.format_daily_alert(daily_status))
    if report:
        write_html_report(report, view, source.list_quarantined_lines(daily_status))
    raise typer.Exit(_EXIT_CODES[daily_status.status])
