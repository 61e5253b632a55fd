"""The Row rules tab: each rule, with the rows in view that fail it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import streamlit as st

from kiosko_dq.contract import form_values
from kiosko_dq.contract.form_values import RuleTest
from kiosko_dq.contract.model import NUMERIC_TYPES, TEMPORAL_TYPES
from kiosko_dq.contract.rule_kinds import ALL_ACTIONS
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.errors import KioskoError, ReadError
from kiosko_dq.rules.rule_preview import MAX_PREVIEW_ROWS, RulePreview, preview_row_rule
from kiosko_dq.table import dq_columns
from kiosko_dq.table.formatting import format_count
from kiosko_dq.ui import input_files, session
from kiosko_dq.ui.components import icons, widgets
from kiosko_dq.ui.contract.form_fields import Form

_ADD_BUTTON_LABELS: dict[RuleTest, str] = {
    "expression": "Add a rule",
    "equals_product_of": "Add: a column is one times another",
    "not_before": "Add: a column is not before another",
}
_OPERAND_WIDTH = 170
# A month of saved runs can be hundreds of files, which a preview must not wait for.
_MAX_PREVIEW_FILES = 10


def render_rules_tab(form: Form) -> None:
    st.caption(
        "A rule is a condition that every row must meet, such as `adults + children > 0`. "
        "A row in which one of its columns is empty is not assessed."
    )
    for rule_index in range(len(form.values["rules"])):
        with st.container(border=True):
            _render_rule(form, rule_index)
    with st.container(horizontal=True):
        for test, label in _ADD_BUTTON_LABELS.items():
            form.render_button(label, partial(form_values.add_rule, test=test), f"add_rule:{test}")


def _render_rule(form: Form, rule_index: int) -> None:
    rule = form.values["rules"][rule_index]
    path = ("rules", rule_index)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if rule["expression"] is None:
            _render_shorthand(form, rule_index)
        else:
            form.render_text(*path, "name", placeholder=f"Rule {rule_index + 1}", width=150)
            form.render_expression(*path, "expression")
        default_action = f"As usual: {form.values['actions']['cross_column']}"
        form.render_select(*path, "action", choices=ALL_ACTIONS, placeholder=default_action)
        remove = partial(form_values.remove_value, key_path=path)
        form.render_button("Remove", remove, f"remove_rule:{rule_index}")
    form.render_condition(*path, "when", placeholder="Always")
    form.render_errors(*path)
    if not form.list_errors(path):
        _render_preview(form, rule_index)


def _render_shorthand(form: Form, rule_index: int) -> None:
    path = ("rules", rule_index)
    is_product = bool(form.values["rules"][rule_index]["equals_product_of"])
    render_operand = partial(
        form.render_select,
        choices=form.list_columns(*(NUMERIC_TYPES if is_product else TEMPORAL_TYPES)),
        placeholder="Choose",
        width=_OPERAND_WIDTH,
    )
    render_operand(*path, "column", label=f"Rule {rule_index + 1}")
    if is_product:
        render_operand(*path, "equals_product_of", 0)
        render_operand(*path, "equals_product_of", 1, label="times")
        form.render_number(*path, "within", width=120)
    else:
        render_operand(*path, "not_before")


def _render_preview(form: Form, rule_index: int) -> None:
    row_rule = form_values.get_complete_rule(form.edit.form_state.valid_values, rule_index)
    if row_rule is None:
        return
    try:
        preview = preview_row_rule(row_rule, _iter_typed_tables(form))
    except KioskoError as error:
        st.text(f"The rule cannot be tried. {error}")
        return
    st.markdown(_describe_preview(preview))
    if preview.failed_count:
        widgets.render_table(
            preview.failed_rows.rename({dq_columns.FILE: "In file", dq_columns.LINE: "On line"})
        )


def _iter_typed_tables(form: Form) -> Iterator[TypedTable]:
    """Yield the readable files in view, if they belong to the source that is being edited."""
    if session.get_view().source != form.edit.name:
        return
    for open_file in input_files.list_files()[:_MAX_PREVIEW_FILES]:
        with suppress(ReadError):
            table = input_files.read_table(open_file)
            yield TypedTable(table, form.edit.contract, open_file.read_options)


def _describe_preview(preview: RulePreview) -> str:
    if not preview.row_count:
        return "Drop a file of this source to see the rows that fail this rule."
    rows = format_count(preview.row_count, "row")
    if preview.row_count >= MAX_PREVIEW_ROWS:
        rows = f"the first {rows}"
    icon = icons.WARNING if preview.failed_count else icons.SUCCESS
    sentence = f"{icon} **This rule fails in {preview.failed_count:,} of {rows}.**"
    if unassessed_count := preview.row_count - preview.assessed_count:
        sentence += f" It does not assess {format_count(unassessed_count, 'row')}."
    return sentence
