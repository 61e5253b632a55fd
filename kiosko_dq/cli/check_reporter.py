"""Prints the results of `check` as they arrive, and then the totals, the report and the alert."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from kiosko_dq.cli import terminal
from kiosko_dq.cli.exit_codes import NOT_COMPLETED, ROWS_QUARANTINED, SUCCESS
from kiosko_dq.cli.presentation import (
    MAX_LISTED_ROWS,
    print_run_changes,
    print_scorecard,
    print_status,
    send_alert,
    write_html_report,
)
from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import ClusterError
from kiosko_dq.reports import messages
from kiosko_dq.rules.scorecard import Scorecard, concat_counts
from kiosko_dq.services.check_results import FileCheckResult
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.table.formatting import format_count
lazy from kiosko_dq.anomalies.daily_status import DailyStatus
lazy from kiosko_dq.anomalies.open_issues import list_failing_day_rules
lazy from kiosko_dq.anomalies.partition_counts import list_business_days
lazy from kiosko_dq.reports.scorecard_view import ScorecardView, list_quarantined_lines
lazy from kiosko_dq.services.saved_source import SavedSource

_EXIT_CODE_BY_VERDICT = {
    "pass": SUCCESS,
    "warn": SUCCESS,
    "quarantine": ROWS_QUARANTINED,
    "fail": NOT_COMPLETED,
}
_FILE_TABLE_HEADER = ["File", "Verdict", "Rows", "Accepted", "Quarantined", "Main cause", "Run"]


class CheckReporter:
    """Reports on one `check` command. It keeps each file's counts, but not its rows."""

    def __init__(
        self,
        contract: Contract,
        *,
        as_json: bool,
        has_several_files: bool,
        alert_addresses: Sequence[str],
    ) -> None:
        self._contract = contract
        self._as_json = as_json
        self._has_several_files = has_several_files
        self._alert_addresses = alert_addresses
        self._file_table_rows: list[tuple[object, ...]] = []
        self._counts: dict[str, pl.DataFrame] = {}
        """The partition counts of each delivery, by its id."""
        self._file_alerts: list[str] = []
        self._single_result: FileCheckResult | None = None
        self._reduced_file_count = 0
        self._exit_code = SUCCESS

    def add_result(self, file_result: FileCheckResult) -> None:
        """Print one file's result and notes, and add it to the totals."""
        summary = file_result.summary
        scorecard = file_result.result.scorecard
        self._exit_code = max(self._exit_code, _EXIT_CODE_BY_VERDICT[scorecard.verdict])
        if file_result.errors:
            self._exit_code = NOT_COMPLETED
        if self._as_json:
            terminal.print_json(summary)
        _print_file_notes(file_result)

        for result in (*file_result.counted_results, *file_result.reduced_results):
            # A delivery id is a hash of every cell, so it is not computed for a single file.
            self._counts[result.delivery_id if self._has_several_files else ""] = result.counts
        self._reduced_file_count += len(file_result.reduced_results)
        has_failures = file_result.is_counted and scorecard.verdict in ("quarantine", "fail")
        if has_failures or file_result.errors:
            alert = messages.format_file_alert(file_result.file_name, scorecard)
            self._file_alerts.append(" ".join([alert, *file_result.errors]))
        self._file_table_rows.append(
            (
                file_result.file_name,
                scorecard.verdict,
                scorecard.rows,
                scorecard.accepted,
                scorecard.quarantined,
                " ".join(summary["blocked"]) or messages.get_main_cause(scorecard),
                summary.get("run"),
            )
        )
        if not self._has_several_files:
            self._single_result = file_result
            if not self._as_json:
                _print_file_details(file_result, self._contract)

    def report_totals(self, run_store: RunStore | None, report_path: Path | None) -> int:
        """Print the totals, send the alert, write the report, and return the exit code.

        `run_store` is given if the files were saved. Their withheld partitions are then named, and
        after several files, the daily status of their latest day is printed.
        """
        self._print_file_table()
        source = None
        if run_store and (self._has_several_files or list_failing_day_rules(self._contract)):
            source = SavedSource(run_store.load_snapshot(), self._contract.name)
        daily_status = None
        if source and self._counts and source.counts.height:
            counts = concat_counts(self._counts.values())
            self._report_withheld_partitions(source, counts)
            if self._has_several_files:
                days = list_business_days(counts)
                daily_status = source.get_daily_status(days[-1] if days else None)
                print_status(ScorecardView.from_daily_status(daily_status), stderr=self._as_json)
        self._send_alert(daily_status)
        if report_path and (self._single_result or self._counts):
            write_html_report(report_path, *self._build_report(source, daily_status))
        return self._exit_code

    def report_interruption(self, error: ClusterError, file_count: int) -> ClusterError:
        """Report the files that were checked before `error`, and return the error to raise.

        There is no daily status and no report, which would mislead about an incomplete day.
        """
        self._print_file_table()
        unchecked_count = file_count - len(self._file_table_rows)
        unchecked = f"{format_count(unchecked_count, 'file was', 'files were')} not checked"
        interruption = ClusterError(f"{error} {unchecked}.")
        # The failure alert includes an exception's notes.
        for line in self._list_file_alerts():
            interruption.add_note(line)
        return interruption

    def _report_withheld_partitions(self, source: SavedSource, counts: pl.DataFrame) -> None:
        """Name the day rules set to `fail` that the days of `counts` failed, and fail the check."""
        days = counts["day"].drop_nulls().unique().sort()
        if days.is_empty():
            return
        withheld = source.find_withheld_partitions(days[0], days[-1])
        failures = withheld.filter(pl.col("day").is_in(days.implode())).select("day", "text")
        for day, text in failures.unique(maintain_order=True).iter_rows():
            message = f"{day}: {text} These sales are withheld from exports."
            terminal.print_error(message)
            self._file_alerts.append(message)
            self._exit_code = NOT_COMPLETED

    def _print_file_table(self) -> None:
        rows = self._file_table_rows
        if self._as_json or not self._has_several_files or not rows:
            return
        has_run_ids = any(row[-1] for row in rows)
        header = _FILE_TABLE_HEADER if has_run_ids else _FILE_TABLE_HEADER[:-1]
        console = terminal.create_console()
        console.print(terminal.build_table(header, (row[: len(header)] for row in rows)))
        if self._counts:
            scorecard = Scorecard.from_counts(concat_counts(self._counts.values()))
            headline = messages.format_headline(scorecard, "every file")
            console.print(f"\n{format_count(len(rows), 'file')}. {headline}")
        if self._reduced_file_count:
            files = format_count(self._reduced_file_count, "earlier file")
            console.print(f"That leaves out the rows of {files} that later files replaced.")

    def _list_file_alerts(self) -> list[str]:
        lines = self._file_alerts[:MAX_LISTED_ROWS]
        if omitted_count := len(self._file_alerts) - len(lines):
            lines.append(f"And {omitted_count:,} more.")
        return lines

    def _send_alert(self, daily_status: DailyStatus | None) -> None:
        """Send at most one alert. On a trusted day, only a blocked file causes one."""
        lines = self._list_file_alerts()
        if daily_status and daily_status.status != "trust":
            title, reasons = messages.format_daily_alert(daily_status)
            send_alert(self._alert_addresses, title, "\n".join([reasons, *lines]))
        elif lines and (not daily_status or self._exit_code == NOT_COMPLETED):
            subject = format_count(len(self._file_alerts), "file needs", "files need")
            send_alert(self._alert_addresses, f"Kiosko DQ: {subject} a look", "\n".join(lines))

    def _build_report(
        self, source: SavedSource | None, daily_status: DailyStatus | None
    ) -> tuple[ScorecardView, list[tuple[str, str]]]:
        """Return the view and the quarantined lines of the one file, the one day, or all files."""
        if single := self._single_result:
            view = ScorecardView.from_result(
                single.result, self._contract, notes=single.notes, include_amounts=True
            )
            return replace(view, title=single.file_name), list_quarantined_lines(single.result)
        counts = concat_counts(self._counts.values())
        if source and daily_status and len(list_business_days(counts)) == 1:
            view = ScorecardView.from_daily_status(daily_status)
            return view, source.list_quarantined_lines(daily_status)
        scorecard = Scorecard.from_counts(counts)
        title = format_count(len(self._file_table_rows), "file")
        headline = messages.format_headline(scorecard, "every file")
        return ScorecardView(title, "", scorecard.verdict, headline, self._contract, counts), []


def _print_file_notes(file_result: FileCheckResult) -> None:
    """Print a file's notes and errors, and its effect on other runs, to standard error."""
    # --replace would also withdraw the days of that run which the file does not hold.
    is_review_item = any(
        finding["rule"] == "correction" for finding in file_result.summary["findings"]
    )
    hints = [
        f"It may be a correction of {run.file_name}. "
        + (
            "Once it is saved, `kiosko-dq review` lists the question."
            if is_review_item
            else f"If so, add --replace {run.run_id}."
        )
        for run in file_result.replacement_candidates
    ]
    for message in (*file_result.summary["notes"], *hints, *file_result.errors):
        terminal.print_error(f"{file_result.file_name}: {message}")
    print_run_changes(file_result.changes, terminal.print_error)


def _print_file_details(file_result: FileCheckResult, contract: Contract) -> None:
    """Print a file's scorecard, its first quarantined and skipped lines, and its saved runs."""
    result = file_result.result
    summary = result.summary
    console = terminal.create_console()
    view = ScorecardView.from_result(result, contract)
    print_scorecard(replace(view, title=file_result.file_name))
    if summary["quarantined"] and not file_result.read_error:
        lines = list_quarantined_lines(result, limit=MAX_LISTED_ROWS)
        console.print("", terminal.build_table(["Line", "Quarantined because"], lines))
        omitted_count = summary["quarantined"] - MAX_LISTED_ROWS
        if omitted_count > 0:
            console.print(f"And {omitted_count:,} more. --out DIR writes them all.")
    if skipped_lines := summary["skipped_lines"][:MAX_LISTED_ROWS]:
        header = ["Line", f"Skipped ({summary['lines']['skipped']:,} in all)"]
        console.print("", terminal.build_table(header, (line.values() for line in skipped_lines)))
    if file_result.run_ids:
        message = messages.format_saved_runs(
            file_result.run_ids, file_result.was_already_saved, file_result.superseded_run_ids
        )
        console.print(f"\n{message}")
