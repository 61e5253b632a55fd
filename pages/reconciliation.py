"""The Reconciliation page: whether a month adds up, and if not, where the rest is."""

import streamlit as st

from kiosko_dq.ui import session
from kiosko_dq.ui.components import widgets
from kiosko_dq.ui.reconciliation import panels

toolbar = widgets.render_title("Reconciliation", "source")
selection = session.get_selection()

if selection and selection.days:
    with toolbar:
        month = panels.render_month_picker(selection)
    view = panels.load_view(selection, month)
    panels.render_answer(view)
    panels.render_chart(view)
    panels.render_control_totals_uploader(view)
    panels.render_changed_days(view)
    selected_cell = panels.render_partition_table(view)
    panels.render_rows(view, selected_cell)
else:
    widgets.render_headline("No day is saved yet.")
    st.write(
        "Press **Save run** on the Scorecard, or run `kiosko-dq check FILE --save` each night."
    )
