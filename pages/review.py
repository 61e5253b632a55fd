"""The Review page: what is still open, and what is to be done about it?"""

import polars as pl
import streamlit as st

from kiosko_dq.reports.review_report import format_headline
from kiosko_dq.ui import session, what_if
from kiosko_dq.ui.components import widgets
from kiosko_dq.ui.review import closure_form, commit_log, decision_log, panels, queries

title_slot = widgets.render_title("Review", "source")
selection = session.get_selection()
what_if.render_notice(is_applied=False)
if selection:
    queue = queries.get_review_queue(selection.source)
    items = queries.get_item_table(queue, selection.store)
    open_items = items.filter(pl.col("decided").is_null())
    with title_slot:
        panels.render_store_files_button(queue)
    widgets.render_headline(format_headline(open_items))
    panels.render_scope_notice()
    panels.render_damage_notice(queue)
    toolbar = st.container(horizontal=True, vertical_alignment="center")
    with toolbar:
        tab = panels.render_tab_picker()
    if tab == panels.OPEN_TAB:
        panels.render_items(queue, open_items, tab=tab, toolbar=toolbar)
        closure_form.render_closure_form(selection.source, queue.contract)
    elif tab == panels.CLOSED_TAB:
        panels.render_items(queue, items.drop_nulls("decided"), tab=tab, toolbar=toolbar)
    elif tab == panels.COMMITS_TAB:
        commit_log.render_commit_log(queue.saved_source)
    else:
        decision_log.render_decision_log(queue.decisions, queue.contract, toolbar=toolbar)
else:
    panels.render_empty_state()
