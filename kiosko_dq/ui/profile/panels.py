"""The panels of the Profile page. The report sections supply the text, which is shown literally."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial

import streamlit as st

from kiosko_dq.errors import ContractError
from kiosko_dq.profiling.formatting import escape_invisible
from kiosko_dq.profiling.key_check import KeyCheck
from kiosko_dq.profiling.profile import Profile, profile_first_rows
from kiosko_dq.reports import profile_charts, profile_column_sections, profile_sections
from kiosko_dq.reports.profile_layout import Section
from kiosko_dq.reports.profile_markdown import render_profile_markdown
from kiosko_dq.table.formatting import format_list
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.ui import access, input_files, session
from kiosko_dq.ui.components import downloads, widgets
from kiosko_dq.ui.components.ambiguity_prompt import render_ambiguity_prompt
from kiosko_dq.ui.state import OpenFile, get_state

COUNT_COLUMN = st.column_config.NumberColumn(format="%,d")
# This is wide enough for a timestamp with its seconds.
_RANGE_COLUMN = st.column_config.TextColumn(width=150)
_MAX_TABLE_ROWS = 500
# A profile of more cells takes long enough to show a preview of the first rows meanwhile.
_MIN_CELLS_FOR_PREVIEW = 2_000_000
_PREVIEW_ROW_COUNT = 10_000


def select_files() -> Sequence[OpenFile]:
    """Return the files in view. Where a saved day has several, the user can choose one."""
    files = input_files.list_files()
    if len(files) == 1 or not session.get_view().selection:
        return files
    selected_index = st.selectbox(
        "File",
        range(len(files)),
        index=None,
        format_func=lambda index: files[index].label,
        placeholder=f"All {len(files):,} files together",
        width=360,
    )
    return files if selected_index is None else [files[selected_index]]


def render_omitted_files() -> None:
    """Name the uploaded files that the profile leaves out because they have another source."""
    view = session.get_view()
    uploaded_files = get_state().uploaded_files
    if not view.files or view.files != view.batch_files or view.files[0] not in uploaded_files:
        return
    if omitted_labels := [file.label for file in uploaded_files if file not in view.files]:
        st.text(
            f"This profile covers {len(view.files):,} of the {len(uploaded_files):,} uploaded "
            f"files. It leaves out those of another source: {format_list(omitted_labels)}. "
            "Choose one in the sidebar to profile it."
        )


def build_cache_key(files: Sequence[OpenFile]) -> Hashable:
    """Return a value that changes whenever the profile of `files` would."""
    contents = [(open_file.file.content, open_file.read_options) for open_file in files]
    return repr((contents, _get_contract_read_options()))


def _get_contract_read_options() -> Reading:
    contract = session.get_view().contract
    return contract.reading if contract else AUTO_DETECT


def load_profile(files: Sequence[OpenFile]) -> Profile:
    """Profile `files`. While large files are profiled, an overview of the first rows is shown."""
    placeholder = st.empty()
    tables = [input_files.read_table(open_file) for open_file in files]

    def render_preview() -> None:
        preview = profile_first_rows(
            tables[0],
            _PREVIEW_ROW_COUNT,
            read_options=files[0].read_options,
            fallback_options=_get_contract_read_options(),
        )
        row_count = sum(table.row_count for table in tables)
        with placeholder.container():
            widgets.render_headline(
                f"{row_count:,} rows. While all are counted, here are the first {preview.rows:,}."
            )
            render_section_body(profile_column_sections.build_overview_section(preview))
            input_files.get_profile(files)
        placeholder.empty()

    cell_count = sum(table.row_count * len(table.column_names) for table in tables)
    if cell_count > _MIN_CELLS_FOR_PREVIEW:
        session.get_or_compute("profile preview", build_cache_key(files), render_preview)
    with placeholder.container():
        return input_files.get_profile(files)


def render_totals(profile: Profile) -> None:
    widgets.render_metrics(
        {
            "Rows": profile.rows,
            "Columns": len(profile.columns),
            "Duplicate rows": profile.duplicate_rows,
            "Missing cells": profile.missing_cell_count,
            "Damaged cells": profile.damaged_cell_count,
        }
    )


def render_format_questions(profile: Profile) -> None:
    """Ask once about each ambiguous setting. A saved run can no longer be read differently."""
    if session.get_view().selection:
        return
    first_questions = {question.setting: question for question in reversed(profile.questions)}
    for question in first_questions.values():
        render_ambiguity_prompt(question)


def render_section(section: Section) -> None:
    st.subheader(section.title, anchor=False)
    render_section_body(section)


def render_section_body(section: Section) -> None:
    if section.sentences:
        st.text("\n".join(map(escape_invisible, section.sentences)))
    for table, note in section.iter_tables(_MAX_TABLE_ROWS):
        column_config = {"Min": _RANGE_COLUMN, "Max": _RANGE_COLUMN}
        for name, dtype in table.schema.items():
            if dtype.is_integer():
                column_config[name] = COUNT_COLUMN
        widgets.render_table(table, None, **column_config)
        if note:
            st.caption(note)


def render_columns(profile: Profile) -> None:
    render_section(profile_column_sections.build_overview_section(profile))
    summaries = {column.name: column for column in profile.columns}
    default_index = list(summaries).index(profile.roles.price or profile.columns[0].name)
    name = st.selectbox("Distribution of", summaries, default_index, escape_invisible, width=360)
    column = summaries[name]
    left, right = st.columns(2) if column.histogram else (st.container(), None)
    if column.commonest:
        with left:
            st.caption("Commonest values")
            widgets.render_chart(profile_charts.build_frequent_values_chart(column), "commonest")
    if right:
        with right:
            st.caption("All values, from the lowest to the highest")
            widgets.render_chart(profile_charts.build_histogram_chart(column), "histogram")
    render_section_body(profile_column_sections.build_statistics_section(profile))


def render_key_check(profile: Profile, cache_key: Hashable) -> KeyCheck | None:
    """Let the user test any columns as a key, and return the result."""
    st.subheader("Key test", anchor=False)
    column_names = st.multiselect(
        "Columns that should tell every row apart",
        profile.dataset.columns,
        default=_get_default_key(profile),
        format_func=escape_invisible,
        key=f"key_test:{cache_key}",
        persist_state="session",
    )
    if not column_names:
        return None
    finished_checks = {check.columns: check for check in profile.keys.near_keys}
    check = finished_checks.get(tuple(column_names)) or session.get_or_compute(
        "key test", (cache_key, column_names), partial(profile.test_key, column_names)
    )
    widgets.render_metrics(
        {
            "Rows tested": check.tested_row_count,
            "Distinct keys": check.distinct,
            "Extra rows": check.extra_rows,
        }
    )
    render_section_body(profile_sections.build_key_check_section(profile, check))
    return check


def _get_default_key(profile: Profile) -> tuple[str, ...]:
    """Return the contract's key if the files have its columns, and else the likeliest key."""
    contract = session.get_view().contract
    if contract and contract.key:
        with suppress(ContractError):
            return tuple(profile.dataset.get_column(name).name for name in contract.key.columns)
    return profile.suggested_key


def render_volume_and_time(profile: Profile) -> None:
    timing = profile.timing
    left, right = st.columns(2)
    with left:
        render_section(profile_sections.build_volume_section(profile))
        if timing and len(timing.days) > 1:
            widgets.render_chart(profile_charts.build_daily_volume_chart(timing), "days")
    with right:
        # The chart replaces the section's table of hours.
        section = profile_sections.build_time_section(profile)
        render_section(Section(section.title, section.sentences))
        if timing and timing.hours:
            widgets.render_chart(profile_charts.build_hourly_volume_chart(timing), "hours")


def render_markdown_download(profile: Profile, cache_key: Hashable) -> None:
    if not access.is_analyst():
        return
    view = session.get_view()
    # The text is rendered now, because a callback would keep every user's profile in memory.
    markdown = session.get_or_compute(
        "markdown",
        (cache_key, view.contract_file, profile.key_test, profile.orphans),
        partial(render_profile_markdown, profile, view.contract),
    )
    downloads.render_download_button(
        "Download as Markdown", widgets.build_file_stem("profile.md"), lambda: markdown
    )
