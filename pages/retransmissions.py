"""Which sales came more than once, and which copy of each counts?"""

from functools import partial

import streamlit as st

from kiosko_dq.reports.duplicates import (
    DuplicateReport,
    build_duplicate_table,
    format_kind,
    search_duplicate_groups,
)
from kiosko_dq.reports.row_listing import RowListing
from kiosko_dq.table.dq_columns import KIND
from kiosko_dq.ui import session, view_results, what_if
from kiosko_dq.ui.components import row_tables, widgets

widgets.render_title("Retransmissions")
result = view_results.require_result()
contract = session.get_contract_file().contract
report = session.get_or_compute(
    "copies",
    view_results.get_cache_key(),
    lambda: DuplicateReport.from_result(result, contract),
    max_entries=2,
)
widgets.render_headline(report.format_headline())
what_if.render_notice()

if contract.key:
    st.caption(
        "The copies of a **resend** agree, so the first good one is kept. Those of a **collision** "
        "differ, and nobody can tell which is true. Cells that differ are marked."
    )
else:
    st.caption(
        "This source has no key, so a lone identical row counts as a second item. A **resend** is "
        "a whole order that an earlier file had, and a **duplicated batch** is many lines that "
        "appear again."
    )

if report.rows.height:
    widgets.render_metrics(report.metrics)
    st.caption(
        "A **dropped** copy needs no action. One that **waits** is in Review. "
        "A **replaced** one was withdrawn by a later file."
    )
    kind = None
    if len(report.kinds) > 1:
        kind = st.segmented_control("Show only", report.kinds, format_func=format_kind)
    rows = report.rows.filter(report.rows[KIND] == kind) if kind else report.rows
    build_table = partial(
        build_duplicate_table, currency=contract.currency, show_files=report.has_several_files
    )
    row_tables.render_rows(f"copies {kind}", rows, build_table, search_duplicate_groups)
if report.unpaired_rows.height:
    st.markdown("#### Copies of sales that are kept elsewhere")
    row_tables.render_rows("unpaired", report.unpaired_rows, RowListing.from_flagged_rows)
