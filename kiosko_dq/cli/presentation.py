"""Output that several commands share: statuses, scorecards, reports, alerts and confirmations."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from kiosko_dq.cli import terminal
from kiosko_dq.export.notifications import send_notification
from kiosko_dq.files.atomic_write import write_text_atomically
from kiosko_dq.reports import messages
from kiosko_dq.services.run_changes import RunChange
from kiosko_dq.table.formatting import format_percentage
lazy from kiosko_dq.anomalies.daily_status import MAX_LEADING_REASONS
lazy from kiosko_dq.reports import html
lazy from kiosko_dq.reports.scorecard_view import ScorecardView

MAX_LISTED_ROWS = 15
_STATUS_STYLES = {"pass": "green", "trust": "green", "warn": "yellow", "fail": "red", "stop": "red"}
_DEFAULT_STATUS_STYLE = "dark_orange"


def send_alert(addresses: Sequence[str], title: str, body: str) -> None:
    """Notify each of `addresses`. A failure is reported by number, as an address is a secret."""
    for number, address in enumerate(addresses, 1):
        if not send_notification(address, title, body):
            terminal.print_error(f"Notification {number} was not delivered. Check its address.")


def write_html_report(
    path: Path, view: ScorecardView, quarantined_lines: Sequence[tuple[str, str]]
) -> None:
    write_text_atomically(path, html.render_report(view, quarantined_lines))


def print_run_changes(changes: Sequence[RunChange], print_line: Callable[[str], None]) -> None:
    """Print how the accepted row counts of other files changed when they were revalidated."""
    change_by_file: Counter[str] = Counter()
    for change in changes:
        change_by_file[change.file_name] += change.accepted_change
    for sentence in messages.format_accepted_changes(change_by_file):
        print_line(terminal.to_printable(sentence))


def print_status(view: ScorecardView, stderr: bool = False) -> None:
    """Print the verdict or daily status of `view`, its headline and its reasons."""
    console = terminal.create_console(stderr)
    style = _STATUS_STYLES.get(view.status, _DEFAULT_STATUS_STYLE)
    console.print(terminal.to_printable(f"{view.title}: {view.status}"), style=f"bold {style}")
    currency = view.contract.currency
    reasons = [f"- {messages.format_reason(anomaly, currency)}" for anomaly in view.reasons]
    if len(reasons) > MAX_LEADING_REASONS:
        reasons.insert(MAX_LEADING_REASONS, "Also:")
    for line in (" ".join([view.headline, *view.notes]), *reasons):
        console.print(terminal.to_printable(line))


def print_scorecard(view: ScorecardView) -> None:
    """Print the status of `view`, then its scores, key metrics and findings."""
    print_status(view)
    console = terminal.create_console()
    if view.scorecard.dimensions["validity"].assessed:
        _print_scores(view)
        metrics = (f"{name}: {value}." for name, value in view.key_metrics.items())
        console.print("\n" + terminal.to_printable(" ".join(metrics)))
    if view.findings:
        rows = [
            (finding["action"], finding["rows"], finding["message"]) for finding in view.findings
        ]
        console.print("", terminal.build_table(["Action", "Rows", "Finding"], rows))


def _print_scores(view: ScorecardView) -> None:
    usual_scores = view.usual_scores
    header = ["Dimension", "Score", "Usually", ""] if usual_scores else ["Dimension", "Score", ""]
    rows = []
    for dimension, score in view.scorecard.dimensions.items():
        row = [dimension.capitalize(), messages.format_score(score)]
        if dimension in usual_scores:
            row.append(format_percentage(usual_scores[dimension]))
        elif usual_scores:
            row.append("")
        rows.append([*row, view.format_caption(dimension)])
    terminal.create_console().print("", terminal.build_table(header, rows))


def confirm_row_removal(rows: pl.DataFrame, question: str, is_confirmed: bool) -> None:
    """Show the accepted `rows` that would be removed, and raise unless the user agrees."""
    console = terminal.create_console(stderr=True)
    console.print(messages.format_removed_rows(rows.height))
    if rows.height:
        console.print(terminal.build_table(rows.columns, rows.head(MAX_LISTED_ROWS).iter_rows()))
    if not is_confirmed:
        terminal.require_confirmation(question)
