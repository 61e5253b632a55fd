"""The Profile page, which describes the files in view and needs no contract."""

from dataclasses import replace

import streamlit as st

from kiosko_dq.reports import profile_column_sections, profile_sections
from kiosko_dq.ui.components import widgets
from kiosko_dq.ui.profile import orphans_panel, panels

title_container = widgets.render_title("Profile", "files")
files = panels.select_files()
profile = panels.load_profile(files)
cache_key = panels.build_cache_key(files)

# The headline and the download are filled in last, as they include the key test and the orphans.
headline_container = st.container()
panels.render_omitted_files()
panels.render_totals(profile)
panels.render_format_questions(profile)
panels.render_columns(profile)
panels.render_section(profile_sections.build_keys_section(profile))
key_check = panels.render_key_check(profile, cache_key)
panels.render_section(profile_sections.build_duplicates_section(profile))
orphans = orphans_panel.render_orphans(profile, cache_key)
panels.render_section(profile_column_sections.build_text_damage_section(profile))
panels.render_section(profile_column_sections.build_types_section(profile))
panels.render_section(profile_column_sections.build_missing_values_section(profile))
panels.render_volume_and_time(profile)
panels.render_section(profile_sections.build_read_options_section(profile))

profile = replace(profile, key_test=key_check, orphans=orphans)
with headline_container:
    widgets.render_headline(profile_sections.format_headline(profile))
with title_container:
    panels.render_markdown_download(profile, cache_key)
