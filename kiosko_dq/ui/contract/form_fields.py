"""The widgets of the contract form. Each is bound to one key path, and applies a change at once."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import streamlit as st

from kiosko_dq.contract import form_values
from kiosko_dq.contract.form_state import FieldPath, FormChange
from kiosko_dq.contract.form_values import FormValues
from kiosko_dq.services.contract_editing import ContractEdit
from kiosko_dq.ui.components import feedback, icons, widgets
from kiosko_dq.ui.contract import edit_actions
from kiosko_dq.ui.contract.field_labels import describe_field_error, get_field_label
from kiosko_dq.ui.state import render_bound_widget

MESSAGE_SLOT = "contract"
FIELD_WIDTH = 210
# Two fields and the gap between them.
DOUBLE_FIELD_WIDTH = 2 * FIELD_WIDTH + 16
EXPRESSION_HELP = (
    "SQL over one row, such as `adults + children > 0` or `Type NOT IN ('Order', 'Refund')`. "
    "Put text in 'single quotes', and a column name with spaces in \"double quotes\"."
)
_NEW_OPTION_PLACEHOLDER = "Type one, then Enter"
# Rounding to this many decimals removes the error of converting a fraction to a percentage.
_PERCENT_DECIMALS = 10


@dataclass(frozen=True)
class Form:
    """Renders the fields of `edit`. Extra keyword arguments go to the Streamlit widget."""

    edit: ContractEdit
    disabled: bool

    @property
    def values(self) -> FormValues:
        return self.edit.values

    def list_columns(self, *types: str) -> list[str]:
        """Return the names of the columns that have one of `types`, or of all if none is given."""
        columns = self.values["columns"].items()
        return [name for name, column in columns if not types or column["type"] in types]

    def list_errors(self, path_prefix: FieldPath = ()) -> list[str]:
        """Describe each invalid field whose path starts with `path_prefix`."""
        return [
            describe_field_error(path, error, self.values)
            for path, error in self.edit.form_state.errors.items()
            if path[: len(path_prefix)] == path_prefix
        ]

    def update_edit(
        self, transform: Callable[[ContractEdit], ContractEdit], slot: str = MESSAGE_SLOT
    ) -> None:
        """Apply `transform` to the edit. An error is shown in the message `slot`."""
        feedback.run_analyst_action(slot, edit_actions.update_edit, self.edit.name, transform)

    def apply_change(self, change: FormChange, slot: str = MESSAGE_SLOT) -> None:
        """Apply `change` to the form's values. An error is shown in the message `slot`."""
        # The browser may send two changes together, of which the first removes the other's field.
        with suppress(LookupError):
            feedback.run_analyst_action(slot, edit_actions.change_form, self.edit.name, change)

    def set_value(self, path: FieldPath, value: object) -> None:
        """Store `value` at `path`. Choosing a role's column also confirms that role."""

        def change(values: FormValues) -> FormValues:
            if path[0] == "roles":
                values = form_values.confirm_roles(values, [str(path[1])])
            return form_values.with_value(values, path, value)

        self.apply_change(change)
        # A rule's errors appear below it as it is typed, where a toast would only interrupt.
        if path[0] != "rules" and not self.edit.error and edit_actions.has_error(self.edit.name):
            st.toast(
                "That change does not apply yet. The top of the page says why.",
                icon=":material/block:",
            )

    def render_errors(self, *path_prefix: str | int) -> None:
        """Show the errors of the fields under `path_prefix`, where those fields are."""
        with st.container():
            for error in self.list_errors(path_prefix):
                icons.render_text(icons.ERROR, str(error))

    def render_text(self, *path: str | int, **options: Any) -> None:
        value = form_values.get_value(self.values, path)
        text = "" if value is None else str(value)
        self._render(st.text_input, path, text, lambda entry: entry.strip() or None, **options)

    def render_expression(self, *path: str | int, **options: Any) -> None:
        """Render a SQL box that applies what is typed without waiting for Enter."""
        # Trimming the text would replace the widget, and take the cursor out of it.
        text = form_values.get_value(self.values, path)
        options |= {"live": "500ms", "help": EXPRESSION_HELP, "width": "stretch"}
        self._render(st.text_input, path, text, str, **options)

    def render_integer(self, *path: str | int, **options: Any) -> None:
        value = form_values.get_value(self.values, path)
        self._render(st.number_input, path, value, int, step=1, **options)

    def render_number(self, *path: str | int, **options: Any) -> None:
        value = float(form_values.get_value(self.values, path))
        self._render(st.number_input, path, value, float, format="%g", **options)

    def render_percentage(self, *path: str | int, **options: Any) -> None:
        """Render a fraction in percent. With a `placeholder`, the box can be cleared."""

        def to_fraction(percentage: float | None) -> float | None:
            return None if percentage is None else round(percentage / 100, _PERCENT_DECIMALS)

        fraction = form_values.get_value(self.values, path)
        percentage = None if fraction is None else round(100.0 * fraction, _PERCENT_DECIMALS)
        # Streamlit lets a user clear only a box that starts empty.
        if "placeholder" in options:
            options["value"] = None
        options = {"format": "%g", "step": 5.0, "min_value": 0.0, **options}
        self._render(st.number_input, path, percentage, to_fraction, **options)

    def render_checkbox(self, *path: str | int, **options: Any) -> None:
        value = form_values.get_value(self.values, path)
        self._render(st.checkbox, path, value, bool, width="content", **options)

    def render_radio(self, *path: str | int, choices: Iterable[str], **options: Any) -> None:
        value = form_values.get_value(self.values, path)
        self._render(st.radio, path, value, str, options=list(choices), width="stretch", **options)

    def render_select(self, *path: str | int, choices: Iterable[str], **options: Any) -> None:
        """Render a choice of one value. With a `placeholder`, the box can be cleared."""
        value = form_values.get_value(self.values, path)
        options["options"] = dict.fromkeys([*choices, *filter(None, [value])])
        if "placeholder" in options:
            options["index"] = None
        self._render(st.selectbox, path, value, lambda choice: choice, **options)

    def render_multiselect(
        self, *path: str | int, choices: Iterable[str] | None = None, **options: Any
    ) -> None:
        """Render a choice of several values. Without `choices`, any text can be typed."""
        selected = list(form_values.get_value(self.values, path) or ())
        defaults: dict[str, Any] = {
            "options": dict.fromkeys([*(choices or ()), *selected]),
            "accept_new_options": choices is None,
            "placeholder": _NEW_OPTION_PLACEHOLDER if choices is None else "None",
            "width": DOUBLE_FIELD_WIDTH,
        }
        self._render(st.multiselect, path, selected, list, **(defaults | options))

    def render_condition(self, *path: str | int, placeholder: str) -> None:
        """Render a condition as columns with marker values, or as a SQL expression."""
        condition = form_values.get_value(self.values, path)
        with st.container(horizontal=True):
            if isinstance(condition, dict):
                self._render_markers(path, condition, placeholder)
            if isinstance(condition, str) or not condition:
                self._render(
                    st.text_input,
                    path,
                    condition or "",
                    lambda entry: entry.strip() or {},
                    label=f"{get_field_label(path)} (as SQL)",
                    key_suffix=":sql",
                    help=EXPRESSION_HELP,
                    placeholder="Or an expression",
                    width=DOUBLE_FIELD_WIDTH,
                )

    def render_button(self, label: str, change: FormChange, key: str, **options: Any) -> None:
        """Render a button that applies `change`. An error is shown in the message slot `key`."""
        on_click = partial(self.apply_change, change, key)
        st.button(label, key=key, on_click=on_click, disabled=self.disabled, **options)

    def _render_markers(
        self, path: FieldPath, markers: dict[str, list[str]], placeholder: str
    ) -> None:
        self._render(
            st.multiselect,
            path,
            list(markers),
            lambda names: {name: markers.get(name, []) for name in names},
            options=self.list_columns(),
            placeholder=placeholder,
            width=DOUBLE_FIELD_WIDTH,
        )
        for name in markers:
            self.render_multiselect(
                *path,
                name,
                label=f"{widgets.to_code_span(name)} is one of",
                choices=[*(self.values["columns"][name]["allowed"] or ()), ""],
                accept_new_options=True,
                format_func=lambda marker: marker or "(empty)",
                placeholder=_NEW_OPTION_PLACEHOLDER,
            )

    def _render(
        self,
        widget: Callable[..., Any],
        path: FieldPath,
        current_value: object,
        convert: Callable[[Any], object],
        *,
        label: str | None = None,
        key_suffix: str = "",
        **options: Any,
    ) -> None:
        """Render `widget`, and store `convert` of each new value at `path`."""
        render_bound_widget(
            widget,
            label or get_field_label(path),
            current_value,
            lambda new_value: self.set_value(path, convert(new_value)),
            key=f"contract:{path!r}{key_suffix}",
            **{"width": FIELD_WIDTH, **options, "disabled": self.disabled},
        )
