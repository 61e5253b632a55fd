"""The panel of the Profile page that looks up columns in reference tables."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import streamlit as st

from kiosko_dq.errors import KioskoError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.profiling.formatting import escape_invisible
from kiosko_dq.profiling.orphans import OrphanSummary, list_orphan_values
from kiosko_dq.profiling.profile import Profile
from kiosko_dq.reports.profile_sections import build_orphans_section
from kiosko_dq.ruleset.reference_table import ReferenceTable
from kiosko_dq.table.table import normalize_column_name
from kiosko_dq.ui import input_files, session
from kiosko_dq.ui.components import downloads, icons, uploads, widgets
from kiosko_dq.ui.profile.panels import COUNT_COLUMN, render_section_body

_ORPHANS_PER_PAGE = 10_000
_MAX_CACHED_LOOKUPS = 16


@dataclass(frozen=True)
class _Lookup:
    """A column, and the reference table in which its values are looked up."""

    column_name: str
    reference: ReferenceTable
    cache_key: Hashable


def render_orphans(profile: Profile, cache_key: Hashable) -> tuple[OrphanSummary, ...]:
    """Look up columns in the source's reference tables and in any that the user uploads."""
    st.subheader("Orphans", anchor=False)
    st.caption("An orphan is a value that a reference table, such as the product list, lacks.")
    result_container = st.container()
    lookups = _collect_lookups(profile)
    summaries = tuple(
        session.get_or_compute(
            "orphans",
            (cache_key, lookup.cache_key),
            partial(profile.find_orphans, lookup.column_name, lookup.reference),
            _MAX_CACHED_LOOKUPS,
        )
        for lookup in lookups
    )
    with result_container:
        render_section_body(build_orphans_section(profile, summaries))
        for number, (summary, lookup) in enumerate(zip(summaries, lookups, strict=True), 1):
            if summary.values > len(summary.examples):
                _render_all_orphans(profile, lookup, cache_key, widget_key=f"orphans_{number}")
    return summaries


def _collect_lookups(profile: Profile) -> list[_Lookup]:
    # Each file in view has its own uploader, since its reference table says nothing of the next.
    fingerprint = input_files.list_files()[0].file.fingerprint
    files = uploads.render_uploader(
        f"compared:{fingerprint}", "Drop a reference file", "Such as the products."
    )
    lookups = []
    if session.get_view().contract_file:
        try:
            lookups += _list_source_lookups(profile)
        except KioskoError as error:
            icons.render_text(
                icons.WARNING, f"The source's reference tables cannot be used. {error}"
            )
    else:
        # Without a source, the sidebar has not matched its reference files to any column.
        files = [*files, *uploads.get_files("references")]
    for index, file in enumerate(files):
        try:
            widget_key = f"look_up:{index}:{file.fingerprint}:{fingerprint}"
            lookups.append(_select_lookup(profile, file, widget_key))
        except KioskoError as error:
            icons.render_text(icons.WARNING, f"{file.name} cannot be read. {error}")
    return lookups


def _list_source_lookups(profile: Profile) -> list[_Lookup]:
    rule_set = session.get_rule_set()
    profiled_names = set(map(normalize_column_name, profile.dataset.columns))
    return [
        _Lookup(column_name, reference, cache_key=(rule_set.digest, column_name))
        for column_name, reference in rule_set.references.items()
        if normalize_column_name(column_name) in profiled_names
    ]


def _select_lookup(profile: Profile, file: InputFile, widget_key: str) -> _Lookup:
    """Let the user pair a profiled column with a column of `file`. Equal names are preselected."""
    table = input_files.read_auxiliary_table(file)
    column_names = list(profile.dataset.columns)
    reference_names = list(map(normalize_column_name, table.column_names))
    shared_names = (
        name
        for reference_name in reference_names
        for name in column_names
        if normalize_column_name(name) == reference_name
    )
    default_name = next(shared_names, profile.roles.product or column_names[0])
    with st.container(horizontal=True):
        column_name = st.selectbox(
            "Look up",
            column_names,
            index=column_names.index(default_name),
            format_func=escape_invisible,
            key=widget_key,
            persist_state="session",
        )
        normalized_name = normalize_column_name(column_name)
        reference_column = st.selectbox(
            f"in this column of {widgets.to_code_span(file.name)}",
            table.column_names,
            index=reference_names.index(normalized_name)
            if normalized_name in reference_names
            else 0,
            format_func=escape_invisible,
            key=f"{widget_key}:{column_name}",
            persist_state="session",
        )
    reference_key = (file.name, file.fingerprint, reference_column)
    reference = session.get_or_compute(
        "reference table",
        reference_key,
        partial(ReferenceTable.from_table, table, reference_column),
        _MAX_CACHED_LOOKUPS,
    )
    return _Lookup(column_name, reference, cache_key=(reference_key, column_name))


def _render_all_orphans(
    profile: Profile, lookup: _Lookup, cache_key: Hashable, *, widget_key: str
) -> None:
    orphans = session.get_or_compute(
        "orphan values",
        (cache_key, lookup.cache_key),
        partial(list_orphan_values, profile.dataset, lookup.column_name, lookup.reference),
        _MAX_CACHED_LOOKUPS,
    )
    column_label = widgets.to_code_span(lookup.column_name)
    with st.expander(f"All {orphans.height:,} orphan values of {column_label}"):
        page = widgets.render_pagination(orphans.height, widget_key, _ORPHANS_PER_PAGE)
        widgets.render_table(orphans[page], None, Rows=COUNT_COLUMN)
        file_stem = widgets.build_file_stem(widget_key)
        downloads.render_row_downloads(
            "Orphan values", file_stem, orphans.height, lambda: [orphans], key=widget_key
        )
