"""The entry point of the dashboard: its pages, behind the authentication middleware."""

import streamlit as st

from kiosko_dq.auth import startup
from kiosko_dq.ui import access, page_layout
from kiosko_dq.ui.components import widgets

PAGES = {
    "scorecard": "Scorecard",
    "review": "Review",
    "profile": "Profile",
    "baseline": "Prices",
    "retransmissions": "Retransmissions",
    "history": "History",
    "reconciliation": "Reconciliation",
    "contract": "Contract",
}


def main() -> None:
    st.set_page_config(page_title="Kiosko DQ", page_icon="🧾", layout="wide")
    page_layout.render_branding()
    user = access.get_user()
    pages = [st.Page(widgets.get_page_path(name), title=title) for name, title in PAGES.items()]
    page = st.navigation(pages, position="top" if user else "hidden")
    if user:
        page_layout.render_page(page)
    else:
        st.write("You are not signed in.")


app = st.App(main, middleware=startup.build_middleware(), lifespan=startup.lifespan)
