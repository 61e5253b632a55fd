"""The Prices page: which prices are wrong, and what do they cost?"""

import streamlit as st

from kiosko_dq.reports import messages
from kiosko_dq.ui import session, what_if
from kiosko_dq.ui.baseline import flagged_prices, panels
from kiosko_dq.ui.components import widgets

widgets.render_title("Prices")
report = panels.get_price_report()
tolerance = what_if.get_tolerance()
contract = session.get_contract_file().contract

if report.assessed_row_count:
    widgets.render_headline(report.format_headline(tolerance))
    panels.render_tolerance_control()
    panels.render_metrics(report, tolerance)
    panels.render_charts(report, tolerance)
    flagged_prices.render_flagged_prices(report, tolerance)
else:
    widgets.render_headline("No price could be assessed.")
    st.write(messages.explain_not_assessed("accuracy", contract))
    st.caption("History goes under “Contract, history and references” in the sidebar.")
if report.unassessed_products.height and contract.roles.price_column:
    panels.render_unassessed_products(report)
if report.reference_prices.height:
    panels.render_reference_prices(report)
panels.render_price_decisions()
