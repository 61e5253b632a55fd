"""The Columns tab: a summary of all columns, and the rules of the selected one."""

from functools import partial
from typing import get_args

import polars as pl
import streamlit as st

from kiosko_dq.contract import form_values
from kiosko_dq.contract.model import NUMERIC_TYPES, TEMPORAL_TYPES
from kiosko_dq.contract.rule_kinds import RULE_KINDS
from kiosko_dq.errors import ReadError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.table.parser import CellType
from kiosko_dq.ui import input_files
from kiosko_dq.ui.components import feedback, widgets
from kiosko_dq.ui.contract import edit_actions
from kiosko_dq.ui.contract.field_labels import ROLE_LABELS, get_field_label
from kiosko_dq.ui.contract.form_fields import DOUBLE_FIELD_WIDTH, FIELD_WIDTH, Form
from kiosko_dq.ui.state import get_state, render_bound_widget

_SUMMARY_KEY = "contract_columns"
_ADD_SLOT = "new_column"
_CHANGE_SLOT = "remove_column"
_BOUND_KEYS = ("min", "above", "max", "below")
# The column types to which each rule applies.
_RULE_TYPES = {
    **dict.fromkeys(_BOUND_KEYS, (*NUMERIC_TYPES, *TEMPORAL_TYPES)),
    "pattern": ("text",),
    "allowed": ("text", *NUMERIC_TYPES, "date"),
    "time_from": ("timestamp",),
    "zone_from": ("timestamp",),
}


def render_columns_tab(form: Form) -> None:
    names = form.list_columns()
    name = get_state().contract.selected_column
    if name is None or name not in names:
        name = names[0]
    summary_area, editor_area = st.columns([4, 5], gap="medium")
    with summary_area:
        st.dataframe(
            pl.DataFrame([_summarize_column(form, column_name) for column_name in names]),
            hide_index=True,
            key=_SUMMARY_KEY,
            selection_mode="single-cell",
            on_select=partial(_select_clicked_column, names),
        )
        render_bound_widget(
            st.text_input,
            "Add a column",
            "",
            partial(_add_column, form),
            key=_ADD_SLOT,
            placeholder="Its name",
            disabled=form.disabled,
        )
        feedback.render_message(_ADD_SLOT)
    with editor_area:
        _render_column_header(form, name)
        _render_column_rules(form, name)
        _render_reference(form, name)
        _render_column_actions(form, name)
        form.render_errors("columns", name)


def _summarize_column(form: Form, name: str) -> dict[str, str]:
    values = form.values
    column = values["columns"][name]
    has_rule = {
        "required": column["required"],
        "key": name in values["key"]["columns"],
        **{
            f"{get_field_label(('columns', name, key)).lower()} {column[key]}": True
            for key in _BOUND_KEYS
            if column[key] is not None
        },
        "pattern": column["pattern"],
        "allowed": column["allowed"],
        "when": column["when"],
        "per order": column["per_order"],
        "reference": name in values["references"],
        "aliases": column["aliases"],
    }
    roles = [label for role, label in ROLE_LABELS.items() if values["roles"][role] == name]
    return {
        "Column": name,
        "Type": column["type"],
        "Role": ", ".join(roles),
        "Rules": ", ".join(rule for rule, is_set in has_rule.items() if is_set),
    }


def _select_column(name: str) -> None:
    get_state().contract.selected_column = name


def _select_clicked_column(names: list[str]) -> None:
    for row_index, _ in st.session_state[_SUMMARY_KEY].selection.cells:
        _select_column(names[row_index])


def _add_column(form: Form, entry: str) -> None:
    name = entry.strip()
    form.apply_change(partial(form_values.add_column, name=name), _ADD_SLOT)
    if not feedback.has_error(_ADD_SLOT):
        _select_column(name)


def _rename_column(form: Form, old_name: str, entry: str) -> None:
    new_name = entry.strip()
    rename = partial(form_values.rename_column, old_name=old_name, new_name=new_name)
    form.apply_change(rename, _CHANGE_SLOT)
    if not feedback.has_error(_CHANGE_SLOT):
        _select_column(new_name)


def _render_column_header(form: Form, name: str) -> None:
    names = form.list_columns()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        render_bound_widget(
            st.selectbox,
            "Column",
            name,
            _select_column,
            key="column",
            options=names,
            width=FIELD_WIDTH,
        )
        render_bound_widget(
            st.text_input,
            "Rename it",
            name,
            partial(_rename_column, form, name),
            key="rename",
            help="Files may still use the old name, and every output uses the new one.",
            width=FIELD_WIDTH,
            disabled=form.disabled,
        )
        if len(names) > 1:
            remove = partial(form_values.remove_column, name=name)
            form.render_button("Remove it", remove, _CHANGE_SLOT)
    feedback.render_message(_CHANGE_SLOT)


def _render_column_rules(form: Form, name: str) -> None:
    column = form.values["columns"][name]
    path = ("columns", name)

    def is_visible(key: str) -> bool:
        # A rule that no longer suits the type stays visible, so that it can be cleared.
        return column["type"] in _RULE_TYPES[key] or column[key] not in (None, [])

    with st.container(horizontal=True, vertical_alignment="bottom"):
        form.render_select(*path, "type", choices=get_args(CellType))
        form.render_checkbox(*path, "required", help="In the file, and filled in every row.")
        form.render_checkbox(*path, "per_order")
    with st.container(horizontal=True):
        for key in filter(is_visible, _BOUND_KEYS):
            form.render_text(*path, key, width=120)
        if is_visible("pattern"):
            form.render_text(*path, "pattern", help="A regular expression for the whole value.")
        for key in filter(is_visible, ("time_from", "zone_from")):
            text_columns = form.list_columns("text")
            form.render_select(*path, key, choices=text_columns, placeholder="The same cell")
        if is_visible("allowed"):
            form.render_multiselect(*path, "allowed", placeholder="Any")
        form.render_multiselect(*path, "sale_statuses", placeholder="Not a status column")
        form.render_multiselect(*path, "missing")
        form.render_multiselect(*path, "aliases")
    form.render_condition(*path, "when", placeholder="Always")
    form.render_text(*path, "notes", width="stretch")


def _render_reference(form: Form, name: str) -> None:
    if uploaded_file := edit_actions.get_edit_view(form.edit).references.get(name):
        _render_uploaded_reference(form, name, uploaded_file)
        return
    reference = form.values["references"].get(name)
    if not reference:
        return
    table_name = reference["file"].rpartition("/")[2].removesuffix(".parquet")
    sentence = f"Its values must be in {widgets.to_code_span(table_name)}"
    if matched_names := reference["also_match"]:
        sentence += f", with the same {' and '.join(map(widgets.to_code_span, matched_names))}"
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"{sentence}.", width="content")
        remove = partial(form_values.remove_value, key_path=["references", name])
        form.render_button("Remove the reference", remove, "remove_reference")


def _render_uploaded_reference(form: Form, name: str, file: InputFile) -> None:
    """Offer to match further columns against a reference table uploaded in the sidebar."""
    try:
        table_columns = input_files.read_auxiliary_table(file).column_names
    except ReadError:
        return
    reference = form.values["references"].get(name)
    also_match = reference["also_match"] if reference and reference["file"] == file.name else {}

    def set_matched_columns(matched_names: list[str]) -> None:
        matches = {matched: also_match.get(matched, matched) for matched in matched_names}
        declaration = {"file": file.name, "column": None, "also_match": matches}
        form.set_value(("references", name), declaration)

    path = ("references", name, "also_match")
    st.markdown(f"Its values must be in {widgets.to_code_span(file.name)}.")
    with st.container(horizontal=True):
        render_bound_widget(
            st.multiselect,
            get_field_label(path),
            list(also_match),
            set_matched_columns,
            key=f"also_match:{name}",
            options=[other for other in form.list_columns() if other != name],
            placeholder="No other column",
            width=DOUBLE_FIELD_WIDTH,
            disabled=form.disabled,
        )
        for matched_name in also_match:
            label = f"{widgets.to_code_span(matched_name)} in that table"
            form.render_select(*path, matched_name, label=label, choices=table_columns)


def _render_column_actions(form: Form, name: str) -> None:
    actions = form.values["columns"][name]["actions"]

    def set_action(kind_name: str, action: str | None) -> None:
        path = ("columns", name, "actions", kind_name)
        if action:
            form.set_value(path, action)
        else:
            form.apply_change(partial(form_values.remove_value, key_path=path))

    label = get_field_label(("columns", name, "actions"))
    with st.expander(label), st.container(horizontal=True):
        for kind_name, kind in RULE_KINDS.items():
            if kind.scope == "cell":
                render_bound_widget(
                    st.selectbox,
                    f"{kind.label} here",
                    actions.get(kind_name),
                    partial(set_action, kind_name),
                    key=f"column_action:{kind_name}",
                    options=kind.actions,
                    index=None,
                    placeholder=f"As elsewhere: {form.values['actions'][kind_name]}",
                    width=FIELD_WIDTH,
                    disabled=form.disabled,
                )
