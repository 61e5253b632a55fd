"""The offer to add a renamed column as an alias, where a file in view is blocked for it."""

from contextlib import suppress

import streamlit as st

from kiosko_dq.contract.aliases import suggest_aliases
from kiosko_dq.errors import ReadError
from kiosko_dq.services.ingestion import reload_run_file
from kiosko_dq.table.table import Table
from kiosko_dq.ui import access, input_files, saved_runs, session
from kiosko_dq.ui.components import feedback, widgets
from kiosko_dq.ui.contract import edit_actions

_MESSAGE_SLOT = "alias"
# Files with one new layout give one suggestion, so the latest few are enough.
_MAX_INSPECTED_RUNS = 3


def render_alias_offer() -> None:
    """Render a button that adds the suggested aliases, and validates the blocked files again."""
    feedback.render_message(_MESSAGE_SLOT)
    source = session.get_view().source
    if not source or not access.is_analyst() or saved_runs.is_synthetic():
        return
    tables = _read_candidate_tables(source)
    if not tables:
        return
    contract = edit_actions.get_edit(source).contract
    aliases = next(filter(None, (suggest_aliases(table, contract) for table in tables)), None)
    if not aliases:
        return
    with st.container(border=True):
        for name, alias in aliases.items():
            st.markdown(
                f"A blocked file has no column {widgets.to_code_span(name)}, but the values of "
                f"its column {widgets.to_code_span(alias)} fit. Has the column been renamed?"
            )
        st.button(
            "Yes: accept both names, and check again",
            type="primary",
            on_click=feedback.run_analyst_action,
            args=[_MESSAGE_SLOT, edit_actions.add_aliases, source, aliases],
        )


def _read_candidate_tables(source: str) -> list[Table]:
    """Return a table for each layout among the open files, or those of the last blocked runs."""
    view = session.get_view()
    tables = {}
    for open_file in view.files:
        with suppress(ReadError):
            table = input_files.read_table(open_file)
            tables[table.header] = table
    if view.files:
        return list(tables.values())
    snapshot = saved_runs.get_snapshot()
    blocked_ids = snapshot.catalog.get_active_runs(source).filter(accepted=0, blocked=1)["id"]
    run_ids = tuple(blocked_ids.tail(_MAX_INSPECTED_RUNS))
    return session.get_or_compute(
        "blocked tables",
        run_ids,
        lambda: [
            reload_run_file(run).delivery.table for run in snapshot.iter_readable_runs(run_ids)
        ],
    )
