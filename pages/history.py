"""The History page: whether quality is improving, and which stores have the most failures."""

import streamlit as st

from kiosko_dq.ui import session, what_if
from kiosko_dq.ui.components import widgets
from kiosko_dq.ui.history import panels
from kiosko_dq.ui.scorecard import file_panels

toolbar = widgets.render_title("History", "source")
selection = session.get_selection()
what_if.render_notice(is_applied=False)
file_panels.render_damaged_runs()

if selection and selection.days:
    with toolbar:
        panels.render_period_picker()
    trends = panels.load_trends(selection)
    widgets.render_headline(trends.headline)
    caption = f"{trends.period_text}, without duplicates. Click any point to open its day."
    if trends.rule_change_days:
        caption += " Dotted lines mark where the rules changed."
    st.caption(caption)
    widgets.render_metrics(trends.key_metrics)
    panels.render_usable_rows_chart(trends, selection)
    panels.render_worst_stores_and_causes(trends)
    panels.render_dimension_charts(trends, selection)
    panels.render_amount_chart(trends, selection)
    panels.render_missed_days(trends)
    panels.render_export(trends, selection)
else:
    widgets.render_headline("No day is saved yet.")
    st.write(
        "Press **Save run** on the Scorecard, or run `kiosko-dq check FILE --save` each night."
    )

if selection:
    panels.render_run_list()
panels.render_demo_button()
