"""Lists the commits of a home directory, for the `log` command and the Review page."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.storage.records import LogEntry
from kiosko_dq.storage.snapshot import Snapshot

_MAX_LISTED_DAYS = 3


def list_log_entries(
    snapshot: Snapshot, name_or_file: str | None, since: int = 0
) -> list[LogEntry]:
    """Return the commits after number `since`, oldest first. None selects all sources."""
    if name_or_file is None:
        return snapshot.list_log(since=since)
    # A deleted source has no contract to find it by, but its commits are still in the log.
    if entries := snapshot.list_log(name_or_file):
        return [entry for entry in entries if entry.commit > since]
    return snapshot.list_log(SavedSource.from_name(snapshot, name_or_file).name, since)


def build_log_table(entries: Sequence[LogEntry]) -> pl.DataFrame:
    """Return `entries` as a table to show, with the times and the days as text."""
    rows = [
        {
            "commit": entry.commit,
            "at": f"{entry.at:%Y-%m-%d %H:%M} UTC",
            "by": entry.by,
            "action": entry.action,
            "text": entry.text,
            "days": _format_days(entry.days),
            "rows_added": entry.rows_added,
            "rows_removed": entry.rows_removed,
            "amount_change": round(entry.amount_change, 2),
        }
        for entry in entries
    ]
    return pl.DataFrame(rows, schema_overrides={"by": pl.String})


def _format_days(days: Sequence[date]) -> str:
    if len(days) <= _MAX_LISTED_DAYS:
        return ", ".join(map(str, days))
    return f"{len(days):,} days from {days[0]} to {days[-1]}"
