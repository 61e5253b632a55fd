"""The tabs of the contract form, apart from those for the columns and the row rules."""

from collections.abc import Callable
from functools import partial
from typing import get_args

import polars as pl
import streamlit as st

from kiosko_dq.contract import form_values
from kiosko_dq.contract.model import ROLE_TYPES, LoadMode
from kiosko_dq.contract.rule_kinds import RULE_KINDS
from kiosko_dq.errors import ReadError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.storage.contract_file import get_source_directory
from kiosko_dq.table.reading import DateOrder, DecimalMark
from kiosko_dq.table.time_zones import list_zone_names
from kiosko_dq.ui import input_files
from kiosko_dq.ui.components import widgets
from kiosko_dq.ui.contract import column_editor, edit_actions, field_labels, rule_editor
from kiosko_dq.ui.contract.form_fields import FIELD_WIDTH, Form
from kiosko_dq.ui.state import render_bound_widget

_LOAD_MODE_LABELS: dict[LoadMode, str] = {
    "append": "It adds sales (append)",
    "merge": "It adds sales, and updates earlier ones (merge)",
    "replace": "It is the whole truth for its days (replace)",
}
_LOAD_MODE_CAPTIONS = [
    "For daily files, or one file for each till. A sale that comes again unchanged counts once. "
    "One that comes again with other values waits for you in Review.",
    "For exports in which an order can come again with a new status or amount. The newer version "
    "counts in place of the older one. It needs a key.",
    "For month-to-date and rolling exports, or corrected days. For each store and day that the "
    "file covers, its rows count in place of the earlier ones. Other days stay as they are.",
]
_DISCOUNT_UNIT_LABELS = {
    "amount": "An amount, such as 1.50",
    "percent": "A percentage, such as 10",
    "fraction": "A fraction, such as 0.1",
}
_PRICE_LIST_LABELS = {
    "product": "Product in",
    "price": "Price in",
    "store": "Store in",
    "since": "From in",
}
_SCOPE_TITLES = {
    "cell": "A cell",
    "row": "A row",
    "file": "The file",
    "day": "A day that is unlike the others",
}


def _render_roles_tab(form: Form) -> None:
    with st.container(horizontal=True):
        for role in field_labels.ROLE_LABELS:
            choices = form.list_columns(*ROLE_TYPES.get(role, ()))
            form.render_select("roles", role, choices=choices, placeholder="None")
        form.render_text("currency", placeholder="Such as EUR")
    st.caption("A box offers the columns whose type suits it. Set the type under Columns.")
    roles = form.values["roles"]
    if roles["discount"]:
        with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
            form.render_select(
                "discount_unit",
                choices=_DISCOUNT_UNIT_LABELS,
                format_func=_DISCOUNT_UNIT_LABELS.get,
                placeholder="As its heading says",
            )
            if roles["total"]:
                form.render_checkbox("total_before_discount")
    for key in ("returns", "voids"):
        form.render_condition(key, placeholder="No column")
        form.render_errors(key)


def _render_key_tab(form: Form) -> None:
    form.render_multiselect("key", "columns", choices=form.list_columns())
    if form.values["key"]["columns"]:
        with st.container(horizontal=True, gap="medium"):
            for key in ("per_store", "per_day", "per_file"):
                form.render_checkbox("key", key)
        with st.container(horizontal=True):
            form.render_multiselect("key", "resend_may_change", choices=form.list_columns())
            help_text = "How far back another file's key is a duplicate. 0 compares no files."
            form.render_integer("key", "look_back_days", help=help_text)
    else:
        st.caption("With no key, rows are compared by their order, or else by all of their cells.")
    form.render_radio(
        "load_mode",
        choices=_LOAD_MODE_LABELS,
        format_func=_LOAD_MODE_LABELS.get,
        captions=_LOAD_MODE_CAPTIONS,
    )
    form.render_errors("key")
    form.render_errors("load_mode")


def _render_prices_tab(form: Form) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        help_text = "How far a price may be from the product's usual price."
        form.render_percentage("prices", "tolerance", help=help_text)
        form.render_checkbox("prices", "learn")
        help_text = "Leave it off where 0 marks a free item or a stock correction."
        form.render_checkbox("prices", "judge_zero", help=help_text)
    with st.container(horizontal=True):
        form.render_multiselect("prices", "open_priced")
        form.render_multiselect("prices", "fixed_priced")
    if uploaded_file := edit_actions.get_edit_view(form.edit).price_list:
        _render_price_list_columns(form, uploaded_file)
    else:
        _render_saved_price_list(form)
    if approvals := form.values["prices"]["approvals"]:
        st.caption("Approved prices in the contract. Change these in the YAML.")
        table = pl.DataFrame(approvals, infer_schema_length=None)
        widgets.render_table(
            table.with_columns(pl.col("stores").cast(pl.List(str)).list.join(", "))
        )


def _render_saved_price_list(form: Form) -> None:
    price_list = form.values["prices"]["list"]
    if price_list["file"]:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown("A price list takes precedence over the history.", width="content")
            remove = partial(
                form_values.with_value, key_path=["prices", "list"], value=dict.fromkeys(price_list)
            )
            form.render_button("Remove the price list", remove, "remove_list")
    st.caption("For a new price list or price history, drop it in the sidebar, beside a file.")


def _render_price_list_columns(form: Form, file: InputFile) -> None:
    """Let the user name the columns of a price list uploaded in the sidebar."""
    try:
        table_columns = input_files.read_auxiliary_table(file).column_names
    except ReadError:
        return
    declaration = form.values["prices"]["list"]
    if declaration["file"] != file.name:
        declaration = dict.fromkeys(declaration) | {"file": file.name}

    def set_column(field_name: str, column_name: str | None) -> None:
        form.set_value(("prices", "list"), declaration | {field_name: column_name})

    st.markdown(f"The columns of the price list {widgets.to_code_span(file.name)}:")
    with st.container(horizontal=True):
        for field_name, label in _PRICE_LIST_LABELS.items():
            render_bound_widget(
                st.selectbox,
                label,
                declaration[field_name] if declaration[field_name] in table_columns else None,
                partial(set_column, field_name),
                key=f"price_list_column:{field_name}",
                options=table_columns,
                index=None,
                placeholder="Found by its name",
                width=FIELD_WIDTH,
                disabled=form.disabled,
            )


def _render_limits_tab(form: Form) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        form.render_select("time_zone", choices=sorted(list_zone_names()))
        form.render_integer("day_starts_at")
        form.render_number("freshness_hours", step=1.0)
        form.render_percentage("volume", "below", max_value=100.0)
        form.render_percentage("volume", "above", step=50.0)
        help_text = "A day is not trusted if more of its rows or its amount wait in quarantine."
        form.render_percentage("max_unresolved", max_value=100.0, step=1.0, help=help_text)
        help_text = "A file is blocked whole if more of its rows are quarantined."
        form.render_percentage(
            "max_quarantined", max_value=100.0, placeholder="Never", help=help_text
        )
        form.render_select("reading", "decimal", choices=get_args(DecimalMark), placeholder="Ask")
        form.render_select("reading", "date_order", choices=get_args(DateOrder), placeholder="Ask")
        form.render_multiselect("stores")
    file_path = form.values["till_totals"]["file"]
    with st.container(horizontal=True):
        help_text = "The name of a table of each store's takings by day, which you keep up to date."
        form.render_text("till_totals", "file", placeholder="None", help=help_text)
        if file_path:
            for key in ("store", "day", "total"):
                form.render_text("till_totals", key, placeholder="Found by its name")
    if file_path and not form.disabled:
        st.text(f"Each day's status reads {get_source_directory(form.edit.name) / file_path}")


def _render_actions_tab(form: Form) -> None:
    st.caption(
        "**fail** blocks the file, or stops the day. **quarantine** sets the row aside. "
        "**warn** accepts it and reports it. **off** skips the rule."
    )
    kind_names_by_title: dict[str, list[str]] = {}
    for kind_name in form.values["actions"]:
        kind_names_by_title.setdefault(_get_group_title(kind_name), []).append(kind_name)
    for title, kind_names in kind_names_by_title.items():
        st.markdown(f"**{title}**")
        with st.container(horizontal=True):
            for kind_name in kind_names:
                form.render_select("actions", kind_name, choices=RULE_KINDS[kind_name].actions)


def _get_group_title(kind_name: str) -> str:
    kind = RULE_KINDS[kind_name]
    if kind.dimension == "uniqueness" or kind_name == "collision":
        return "Duplicates"
    return _SCOPE_TITLES[kind.scope]


TAB_RENDERERS: dict[str, Callable[[Form], None]] = {
    field_labels.COLUMNS_TAB: column_editor.render_columns_tab,
    field_labels.ROLES_TAB: _render_roles_tab,
    field_labels.KEY_TAB: _render_key_tab,
    field_labels.RULES_TAB: rule_editor.render_rules_tab,
    field_labels.PRICES_TAB: _render_prices_tab,
    field_labels.LIMITS_TAB: _render_limits_tab,
    field_labels.ACTIONS_TAB: _render_actions_tab,
}
