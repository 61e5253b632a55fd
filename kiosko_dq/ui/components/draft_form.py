"""The form for files that match no source: it previews their sales and drafts a contract."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from kiosko_dq.profiling.draft.draft_preview import DraftPreview, RoleCandidate, RoleQuestion
from kiosko_dq.profiling.draft.file_shapes import has_same_shape
from kiosko_dq.profiling.formatting import escape_invisible
from kiosko_dq.profiling.roles.doubts import RoleChanges
from kiosko_dq.services import draft_contracts
from kiosko_dq.services.draft_contracts import Draft
from kiosko_dq.table.formatting import format_list
from kiosko_dq.table.table import Table
from kiosko_dq.ui import access, input_files, saved_runs, session
from kiosko_dq.ui.components import feedback, source_picker, widgets
from kiosko_dq.ui.contract import edit_actions
from kiosko_dq.ui.contract.edit_state import NO_SOURCE, DraftOptions
from kiosko_dq.ui.contract.field_labels import ROLE_LABELS
from kiosko_dq.ui.state import OpenFile, get_state, render_bound_widget
from kiosko_dq.ui.view import View, read_open_file

_MAX_LISTED_FILES = 3


def render_draft_form() -> None:
    """Draw the form. An unreadable file, or an ambiguous format, raises its error instead."""
    view = session.get_view()
    if view.candidate_sources:
        source_picker.render_source_prompt(view)
        if access.is_analyst():
            st.button(
                "None: draft a new source", type="tertiary", on_click=edit_actions.start_draft
            )
        return
    files = _list_readable_files(view)
    profile = input_files.get_profile(files)
    options = get_state().contract.draft_options.setdefault(
        (files[0].cache_scope, *profile.dataset.columns), DraftOptions()
    )
    draft = session.get_or_compute(
        "draft",
        (
            [(file.label, file.read_options) for file in files],
            options.roles,
            options.void_values,
            options.key_columns,
        ),
        partial(
            draft_contracts.draft_from_profile,
            profile,
            roles=options.roles,
            void_values=options.void_values,
            key_columns=options.key_columns,
        ),
    )
    preview = draft.preview

    widgets.render_headline("Confirm what these columns mean.")
    st.markdown("**Do these sales look right?**")
    _render_result(preview)
    for question in preview.questions:
        _render_question(question, options)
    st.markdown("**If not, correct the columns.**")
    _render_column_choices(draft, options)
    if options.void_values:
        st.button(
            "Count the excluded lines again",
            type="tertiary",
            on_click=partial(setattr, options, "void_values", []),
        )
    _render_submission(draft, files, options, can_cancel=view.files[0].source == NO_SOURCE)
    st.page_link(
        widgets.get_page_path("profile"), label="See the profile first", icon=":material/search:"
    )


def _list_readable_files(view: View) -> list[OpenFile]:
    """Return the files that were uploaded with those in view and that also have no source."""

    def is_readable(file: OpenFile) -> bool:
        return isinstance(read_open_file(file), Table)

    if not any(map(is_readable, view.files)):
        # Profiling these raises their read error.
        return list(view.files)
    files = list(filter(is_readable, view.batch_files))
    if len(view.files) > 1:
        return files
    # One file was chosen, so only the files of its shape belong to its draft.
    chosen_table = input_files.read_table(view.files[0])
    return [file for file in files if has_same_shape(input_files.read_table(file), chosen_table)]


def _render_result(preview: DraftPreview) -> None:
    summary = preview.summary
    count_label = "Lines" if summary.order_count is None else "Orders"
    count = summary.line_count if summary.order_count is None else summary.order_count
    # The currency comes from the file, so the totals are plain text and not Markdown.
    totals = f"Revenue: {summary.format_revenue()}\n{count_label}: {count:,}"
    totals += f"\nDays: {summary.format_days()}"
    totals_column, lines_column = st.columns([1, 2], border=True)
    totals_column.text(totals)
    lines_column.text("\n".join(preview.lines))
    if preview.notes:
        st.text("\n".join(map(escape_invisible, preview.notes)))


def _render_question(question: RoleQuestion, options: DraftOptions) -> None:
    with st.container(border=True):
        st.markdown(
            f":orange[:material/help:] **{ROLE_LABELS[question.role]}: unconfirmed.** "
            "No day is trusted until you choose."
        )
        st.text("\n".join(map(escape_invisible, question.reasons)))
        for index, candidate in enumerate(question.candidates):
            with st.container(horizontal=True, vertical_alignment="center"):
                st.button(
                    "Use this" if index else "Confirm",
                    key=f"draft_candidate:{question.role}:{index}",
                    on_click=_choose_candidate,
                    args=[options, candidate],
                )
                st.text(f"{_describe_candidate(candidate)}: {candidate.summary}")


def _describe_candidate(candidate: RoleCandidate) -> str:
    if candidate.void_values:
        conditions = (f"{name} is {value}" for name, value in candidate.void_values)
        return escape_invisible(f"No sale where {' or '.join(conditions)}")
    return ", ".join(
        f"{ROLE_LABELS[role]} = {escape_invisible(column_name or 'none')}"
        for role, column_name in candidate.changes.items()
    )


def _render_column_choices(draft: Draft, options: DraftOptions) -> None:
    contract = draft.contract
    with st.container(horizontal=True):
        for role, label in ROLE_LABELS.items():
            if role == "store_name" and not contract.roles.store:
                continue
            render_bound_widget(
                st.selectbox,
                label,
                getattr(contract.roles, role),
                partial(_assign_role, options, role),
                key=f"draft:{role}",
                options=draft.preview.eligible_columns[role],
                index=None,
                placeholder="None",
                width=190,
            )
        render_bound_widget(
            st.multiselect,
            "Key (tells rows apart)",
            list(contract.key.columns) if contract.key else [],
            partial(setattr, options, "key_columns"),
            key="draft:key",
            options=list(contract.columns),
            placeholder="None",
            help="Two rows with the same values in these columns are one sale, and count once.",
            width=300,
        )
    if not (contract.roles.product and contract.roles.price_column):
        st.caption("To check prices, a product is needed, and a unit price or a line total.")


def _render_submission(
    draft: Draft, files: Sequence[OpenFile], options: DraftOptions, *, can_cancel: bool
) -> None:
    name = options.name or draft_contracts.suggest_source_name(
        saved_runs.get_snapshot(), draft, get_state().contract.edits
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        set_name = partial(setattr, options, "name")
        render_bound_widget(
            st.text_input, "Name of the source", name, set_name, key="draft_name", width=260
        )
        # A callback could run before that of a name which was just typed.
        if st.button("Draft a contract", type="primary", disabled=not access.is_analyst()):
            feedback.run_analyst_action("draft", _start_edit, draft, files, options, name.strip())
            st.rerun()
        if can_cancel:
            st.button("Cancel", on_click=session.select_source, args=[None])
    feedback.render_message("draft")
    file_names = format_list([table.name for table in draft.profile.tables], _MAX_LISTED_FILES)
    st.caption(
        f"Nothing is saved yet. The draft trusts the prices in {widgets.to_code_span(file_names)}. "
        "You can change all of it on the Contract page."
    )


def _choose_candidate(options: DraftOptions, candidate: RoleCandidate) -> None:
    _assign_roles(options, candidate.changes)
    options.void_values = [*options.void_values, *candidate.void_values]


def _assign_role(options: DraftOptions, role: str, column_name: str | None) -> None:
    _assign_roles(options, {role: column_name})


def _assign_roles(options: DraftOptions, changes: RoleChanges) -> None:
    """Record `changes`. A column has one role, so it loses any that the user gave it earlier."""
    earlier_roles = {
        role: None if column_name in changes.values() else column_name
        for role, column_name in options.roles.items()
    }
    if "store" in changes:
        earlier_roles.pop("store_name", None)
    options.roles = earlier_roles | dict(changes)


def _start_edit(draft: Draft, files: Sequence[OpenFile], options: DraftOptions, name: str) -> None:
    edits = get_state().contract.edits
    edit = draft_contracts.create_contract_edit(draft, [file.file for file in files], name, edits)
    edits[edit.name] = edit
    options.name = None
    session.select_source(edit.name)
