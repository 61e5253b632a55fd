"""What should this source's files hold, and what happens when they do not?"""

import streamlit as st

from kiosko_dq.ui.contract import effects, panels

form = panels.render_title()
panels.render_status(form)
# This is filled last, so that validating a large file again does not delay the form.
headline_area = st.container(gap="xsmall")
panels.render_tabs(form)
effects.render_effect(form.edit, headline_area)
effects.render_severity_table(form.edit.contract)
