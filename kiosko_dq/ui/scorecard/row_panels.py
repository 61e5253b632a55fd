"""The Scorecard's rows: the quarantined rows, the downloads, and how the file was read."""

from collections.abc import Callable, Iterable
from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.anomalies.partition_counts import RowStates
from kiosko_dq.export.writers import drop_line_numbers
from kiosko_dq.reports import html, messages
from kiosko_dq.reports.scorecard_view import ScorecardView, list_quarantined_lines
from kiosko_dq.services import row_export
from kiosko_dq.services.store_files import get_csv_separator
from kiosko_dq.table.formatting import format_count
from kiosko_dq.table.table import Table
from kiosko_dq.ui import access, input_files, saved_runs, session, sidebar, view_results, what_if
from kiosko_dq.ui.components import downloads, icons, row_tables, widgets
from kiosko_dq.validation.result import ValidationResult, iter_quarantine_file_rows
from kiosko_dq.validation.row_filters import IS_DUPLICATE, IS_QUARANTINED, IS_WARNED

_FrameLoader = Callable[[], Iterable[pl.DataFrame]]


def render_report_download(scorecard_view: ScorecardView) -> None:
    result = view_results.get_result() if scorecard_view.scorecard.quarantined else None

    def build_html() -> str:
        return html.render_report(scorecard_view, list_quarantined_lines(result) if result else [])

    downloads.render_report_download(build_html, widgets.build_file_stem("scorecard"))


def render_quarantined_rows(scorecard_view: ScorecardView) -> None:
    """List the rows that wait for a person and, collapsed, the duplicates, which need no action."""
    if not scorecard_view.scorecard.quarantined or view_results.find_read_error():
        return
    result = view_results.get_result()
    states = RowStates.from_counts(scorecard_view.counts)
    if states.unresolved_count:
        st.markdown("#### Quarantined rows")
        predicate = IS_QUARANTINED & ~IS_DUPLICATE
        row_tables.render_flagged_rows("quarantine", result, predicate, states.unresolved_count)
    if states.duplicate_count:
        with st.expander(f"Duplicates, which need no action ({states.duplicate_count:,})"):
            row_tables.render_flagged_rows(
                "duplicates", result, IS_DUPLICATE, states.duplicate_count
            )


def render_row_downloads(scorecard_view: ScorecardView) -> None:
    """Offer analysts the quarantined rows, the accepted rows, and any that have warnings."""
    scorecard = scorecard_view.scorecard
    if not (access.is_analyst() and scorecard.rows):
        return
    result = view_results.get_result()
    load_quarantined, load_accepted = _get_row_loaders(result)
    # Flagged rows go back to the source, whose spreadsheet expects its own separator.
    separator = get_csv_separator(result)
    has_duplicates = RowStates.from_counts(scorecard_view.counts).duplicate_count > 0
    st.markdown("#### Downloads")
    with st.container(horizontal=True):
        _render_download(
            "Quarantined and duplicate rows"
            if has_duplicates
            else "Quarantined rows, with reasons",
            "quarantine",
            scorecard.quarantined,
            load_quarantined,
            separator=separator,
        )
        _render_download("Accepted rows", "accepted", scorecard.accepted, load_accepted)
        # A drafted contract only warns, but its owner still has bad lines to send to the vendor.
        warned_count = session.get_or_compute(
            "warned", view_results.get_cache_key(), partial(result.count_flagged_rows, IS_WARNED)
        )
        if warned_count:
            _render_download(
                "Accepted rows with warnings",
                "warnings",
                warned_count,
                partial(iter_quarantine_file_rows, result, IS_WARNED),
                separator=separator,
            )


def render_read_details() -> None:
    """Show the read options and the skipped lines, if exactly one file is in view."""
    view = session.get_view()
    if len(view.selection.run_ids if view.selection else view.files) != 1:
        return
    summary = view_results.get_delivery_results()[0].summary
    line_counts = summary["lines"]
    title = f"{format_count(line_counts['total'], 'line')}, {line_counts['skipped']:,} skipped"
    with st.expander(f"How the file was read: {title}"):
        st.text("\n".join(messages.format_read_options(summary["reading"])))
        skipped_lines = pl.DataFrame(summary["skipped_lines"])
        if view.files and not view_results.find_read_error():
            st.caption("To change any of this, use “How the file is read” in the sidebar.")
            table = input_files.read_table()
            _render_multiline_rows(table)
            # The summary lists only the first few, while the table has them all.
            skipped_lines = table.skipped_lines.select("line", "reason", "text")
        if skipped_lines.height:
            labels = {"line": "Skipped line", "reason": "Why", "text": "Text"}
            rows = skipped_lines.cast(pl.String).rename(labels, strict=False)
            row_tables.render_rows("skipped", rows)


def render_encoding_hint() -> None:
    """Show some decoded words, because only a person can tell if a code page was misdetected."""
    if not session.get_view().files:
        return
    if decoded_words := sidebar.describe_decoded_words(skip_unicode=True):
        icons.render_text(
            icons.INFO,
            f"{decoded_words}. If that is garbled, choose another encoding in the sidebar.",
        )


def _get_row_loaders(result: ValidationResult) -> tuple[_FrameLoader, _FrameLoader]:
    """Return loaders of the quarantined and the accepted rows. A saved day's match its export."""
    selection = session.get_view().selection
    if selection and selection.day and not what_if.is_active():
        saved_source = saved_runs.get_saved_source(selection.source)
        partition_filter = row_export.PartitionFilter(selection.day, selection.day, selection.store)
        return (
            partial(row_export.iter_quarantined_rows, saved_source, partition_filter),
            partial(row_export.iter_accepted_rows, saved_source, partition_filter),
        )
    return (
        partial(iter_quarantine_file_rows, result),
        lambda: drop_line_numbers(result.iter_accepted_rows()),
    )


def _render_download(
    label: str, name: str, row_count: int, load_frames: _FrameLoader, *, separator: str = ","
) -> None:
    file_stem = widgets.build_file_stem(name)
    downloads.render_row_downloads(
        label, file_stem, row_count, load_frames, key=name, separator=separator
    )


def _render_multiline_rows(table: Table) -> None:
    rows = table.multiline_rows
    if rows.height:
        st.caption(f"Rows with a line break inside a cell: {rows.height:,}.")
        labels = {"line": "From line", "last_line": "To line"}
        row_tables.render_rows("multiline", rows.cast(pl.String).rename(labels))
