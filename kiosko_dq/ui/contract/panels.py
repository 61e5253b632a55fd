"""The Contract page's title, its status area and its tabs."""

from dataclasses import replace
from functools import partial

import streamlit as st

from kiosko_dq.contract import form_values
from kiosko_dq.services import source_management
from kiosko_dq.services.contract_editing import ContractEdit, iter_save_warnings
from kiosko_dq.table.formatting import format_list
from kiosko_dq.ui import access, saved_runs, session
from kiosko_dq.ui.components import dialogs, feedback, icons, source_picker, widgets
from kiosko_dq.ui.contract import alias_offer, edit_actions, form_tabs, sharing
from kiosko_dq.ui.contract.field_labels import ROLE_LABELS, ROLES_TAB
from kiosko_dq.ui.contract.form_fields import MESSAGE_SLOT, Form
from kiosko_dq.ui.state import get_state, render_bound_widget
from kiosko_dq.ui.view import load_sources

_SOURCE_BOX_WIDTH = 260


def render_title() -> Form:
    """Render the title with a choice of source, and return the form of the chosen one."""
    view = session.get_view()
    title_row = st.container(horizontal=True, vertical_alignment="center")
    title_row.title("Contract", anchor=False)
    contract_file = session.get_contract_file()
    if view.selection and (view.selection.run or saved_runs.is_synthetic()):
        st.info("These saved rows were checked against these rules, which cannot change.")
        return Form(ContractEdit(contract_file, origin=contract_file), disabled=True)
    contract_files, _ = load_sources()
    source_in_view = view.source or ""
    labels = {
        name: source_picker.format_source_label(name) for name in (*contract_files, source_in_view)
    }
    selected_sources = get_state().contract.selected_sources
    name = selected_sources.get(view.source, source_in_view)
    if name not in labels:
        name = source_in_view
    with title_row:
        render_bound_widget(
            st.selectbox,
            "Contract of",
            name,
            partial(selected_sources.__setitem__, view.source),
            key="contract_of",
            options=labels,
            format_func=labels.__getitem__,
            label_visibility="collapsed",
            width=_SOURCE_BOX_WIDTH,
        )
    st.caption(
        "A source is one feed of files, such as a chain's daily export. "
        "Its contract says what those files must hold, and what happens when they do not."
    )
    return Form(edit_actions.get_edit(name), disabled=not access.is_analyst())


def render_status(form: Form) -> None:
    """Render the buttons, and then the messages, so that no message moves a button."""
    if form.disabled:
        return
    edit = form.edit
    has_changes = edit_actions.has_changes(edit.name)
    with st.container(horizontal=True, vertical_alignment="center"):
        # A callback could run before that of a field that was just typed in.
        if st.button("Save source", type="primary"):
            feedback.run_analyst_action(MESSAGE_SLOT, edit_actions.save_edit, edit.name)
            st.rerun()
        if has_changes:
            _render_discard_button(edit)
        st.markdown(_describe_save_state(edit, has_changes=has_changes))
    with st.container():
        has_failed_save = feedback.has_error(MESSAGE_SLOT)
        feedback.render_message(MESSAGE_SLOT)
        # A rule is invalid while it is being typed, and a message here would move its box.
        is_typing = {path[-1] for path in edit.form_state.errors} == {"expression"}
        if edit.error and (has_failed_save or not is_typing):
            _render_errors(form)
        if has_changes and (warnings := _list_save_warnings(edit)):
            feedback.render_notice(f"{icons.WARNING} Before you save", "\n".join(warnings))
        editable_form = replace(form, disabled=edit.yaml_error is not None)
        if edit.is_new:
            _render_new_source_fields(editable_form)
        _render_unconfirmed_roles(editable_form)
        if session.get_view().source == edit.name:
            alias_offer.render_alias_offer()


def render_tabs(form: Form) -> None:
    """Render the form and the YAML. While one has an error, the other would overwrite it."""
    edit = form.edit
    tab_names = [*form_tabs.TAB_RENDERERS, "YAML"]
    if not form.disabled:
        tab_names.append("Share, rename, delete")
    tabs = dict(zip(tab_names, st.tabs(tab_names, key="contract_tabs"), strict=True))
    for tab_name, render_tab in form_tabs.TAB_RENDERERS.items():
        with tabs[tab_name]:
            render_tab(replace(form, disabled=form.disabled or edit.yaml_error is not None))
    with tabs["YAML"]:
        render_bound_widget(
            st.text_area,
            "YAML",
            edit.text,
            partial(feedback.run_analyst_action, MESSAGE_SLOT, edit_actions.change_yaml, edit.name),
            key="contract_yaml",
            height=480,
            label_visibility="collapsed",
            disabled=form.disabled or bool(edit.form_state.errors),
        )
        if edit.yaml_error:
            icons.render_text(icons.ERROR, edit.yaml_error)
    if not form.disabled:
        with tabs[tab_names[-1]]:
            sharing.render_sharing_tab(edit)


def _describe_save_state(edit: ContractEdit, *, has_changes: bool) -> str:
    if has_changes:
        return ":orange-badge[:material/edit: Not saved yet] Your own pages already use it."
    if not edit.origin:
        return "Only its saved runs hold this contract. Save it to make it a source."
    if source_management.is_saved_source(edit.name):
        return ":green-badge[✓ Saved]"
    return "A sample. Saving makes it your own."


def _render_discard_button(edit: ContractEdit) -> None:
    discard = partial(edit_actions.discard_edit, edit.name)
    if edit.origin:
        st.button("Discard", on_click=feedback.run_analyst_action, args=[MESSAGE_SLOT, discard])
        return
    # Unlike an edit, a draft cannot be had back by choosing its source again.
    confirm = partial(dialogs.render_confirm_buttons, "Discard it", discard, MESSAGE_SLOT)
    st.button("Discard", on_click=dialogs.open_dialog, args=["Discard the whole draft?", confirm])


def _render_errors(form: Form) -> None:
    with st.container(border=True, gap="xsmall"):
        if form.edit.yaml_error:
            st.markdown(
                f"{icons.ERROR} **The YAML has an error, so your latest changes do not apply yet**"
            )
            st.text(form.edit.yaml_error)
        else:
            st.markdown(f"{icons.ERROR} **This does not apply yet. Your other changes do**")
            st.text("\n".join(form.list_errors()))
        st.button(
            "Undo the invalid changes", on_click=form.update_edit, args=[ContractEdit.revert_error]
        )


def _list_save_warnings(edit: ContractEdit) -> list[str]:
    view = edit_actions.get_edit_view(edit)
    warnings = list(iter_save_warnings(saved_runs.get_snapshot(), edit, bool(view.history_files)))
    if view.history_files != edit.history:
        file_names = format_list([file.name for file in view.history_files])
        warnings.append(f"The price history becomes {file_names}.")
    if tables := [*view.references.values(), *filter(None, [view.price_list])]:
        warnings.append(f"The source keeps {format_list([file.name for file in tables])} too.")
    if edit.find_concurrent_save():
        warnings.append(
            "Someone has saved this source since you began. "
            "Saving keeps their changes, except where you changed the same thing."
        )
    return warnings + [f"Imported, but not enforced: {note}" for note in edit.unenforced]


def _render_unconfirmed_roles(form: Form) -> None:
    if not form.values["unconfirmed"]:
        return
    with st.container(border=True, gap="xsmall"):
        st.markdown(
            f"{icons.WARNING} **The draft is not sure of these.** "
            "No day is trusted until you confirm each, "
            f"or choose its column under {ROLES_TAB}."
        )
        for role in form.values["unconfirmed"]:
            name = form.values["roles"][role]
            column = f"the column {widgets.to_code_span(name)}" if name else "in no column"
            with st.container(horizontal=True, vertical_alignment="center"):
                st.markdown(f"{ROLE_LABELS[role]} is {column}.", width="content")
                confirm = partial(form_values.confirm_roles, role_names=[role])
                form.render_button("Confirm", confirm, f"confirm_role:{role}")


def _render_new_source_fields(form: Form) -> None:
    edit = form.edit
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        form.render_text("name", width=_SOURCE_BOX_WIDTH)
        if not edit.drafted_from:
            return
        file_names = format_list([file.name for file in edit.drafted_from], max_items=3)
        render_bound_widget(
            st.checkbox,
            f"Trust the prices in {widgets.to_code_span(file_names)}",
            edit.uses_draft_files_as_history,
            lambda is_used: form.update_edit(partial(replace, uses_draft_files_as_history=is_used)),
            key="use_as_history",
            help="Each of these is compared with the others, and later days with all of them.",
        )
        view = edit_actions.get_edit_view(edit)
        files_in_view = [open_file.file for open_file in view.files]
        if new_files := [file for file in files_in_view if file not in edit.drafted_from]:
            st.button(
                f"Add {widgets.to_code_span(view.name)} to them",
                key="add_to_history",
                on_click=form.update_edit,
                args=[partial(replace, drafted_from=(*edit.drafted_from, *new_files))],
            )
