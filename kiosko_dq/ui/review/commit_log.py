"""The tab of the Review page that lists every commit of the source."""

import streamlit as st

from kiosko_dq.services.commit_log import build_log_table
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.ui import saved_runs
from kiosko_dq.ui.components import widgets

_COLUMN_LABELS = {
    "at": "When",
    "by": "Who",
    "text": "What",
    "days": "Days changed",
    "rows_added": "Rows added",
    "rows_removed": "Rows removed",
    "amount_change": "Revenue change",
    "commit": "Commit",
}


def render_commit_log(source: SavedSource) -> None:
    """Draw the commits of `source`, the latest first."""
    table = saved_runs.get_or_compute(
        "commit log", source.name, lambda: build_log_table(source.snapshot.list_log(source.name))
    )
    if table.is_empty():
        st.caption("Each save, fix, decision, deletion and contract change is listed here.")
        return
    widgets.render_table(
        table.reverse().select(*_COLUMN_LABELS), _COLUMN_LABELS, amount_change=widgets.MONEY_COLUMN
    )
