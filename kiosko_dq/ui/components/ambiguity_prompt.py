"""The question that is asked when a date order or a decimal mark could be read in two ways.

The answer applies only to the files that raised the question. Another file of the same upload may
plainly use the other format, and forcing the answer on it would change its values.
"""

import streamlit as st

from kiosko_dq.errors import AmbiguousFormatError
from kiosko_dq.table.formatting import format_list
from kiosko_dq.table.table import Table
from kiosko_dq.ui import input_files, session, view_results
from kiosko_dq.ui.components import feedback, widgets
from kiosko_dq.ui.state import OpenFile, get_state
from kiosko_dq.ui.view import read_open_file

_BUTTON_LABELS = {
    "point": "1.20 has a decimal point",
    "comma": "1,20 has a decimal comma",
    "day-first": "Day first",
    "month-first": "Month first",
    "year-first": "Year first",
}


def render_ambiguity_prompt(error: AmbiguousFormatError) -> None:
    """Ask the question of `error`, naming each file in view that its answer will apply to."""
    errors_by_file = _find_ambiguous_files(error.setting)
    files = list(errors_by_file)
    if files:
        file_name = widgets.to_code_span(files[0].label)
        title = f":blue[:material/help:] One question about {file_name}"
        lines = [errors_by_file[files[0]].question]
    else:
        # The error's own message names the history file.
        title = ":blue[:material/help:] One question about the price history"
        lines = [error.question]
    if len(files) > 1:
        other_names = format_list([open_file.label for open_file in files[1:]])
        lines.append(
            f"Your answer also applies to {other_names}, where it is just as unclear. To answer "
            "for one file only, choose it under “Showing” in the sidebar."
        )
    feedback.render_notice(title, "\n".join(lines))
    with st.container(horizontal=True):
        for choice in error.choices:
            st.button(
                _BUTTON_LABELS[choice], on_click=_apply_answer, args=[files, error.setting, choice]
            )


def _find_ambiguous_files(setting: str) -> dict[OpenFile, AmbiguousFormatError]:
    """Return the files in view whose `setting` is ambiguous, each with its own error.

    The result is empty if the ambiguity is in a history file and not in a file in view.
    """
    view = session.get_view()
    if view.contract:
        try:
            checks = view_results.get_visible_checks()
        except AmbiguousFormatError:
            return {}
        errors_by_file = {
            open_file: check.read_error
            for open_file, check in checks.items()
            if isinstance(check.read_error, AmbiguousFormatError)
            and check.read_error.setting == setting
        }
        if errors_by_file:
            return errors_by_file
    # The profile also types the columns that no contract describes.
    key = setting, [(open_file.label, open_file.read_options) for open_file in view.files]
    return session.get_or_compute("ambiguous files", key, lambda: _profile_each_file(setting))


def _profile_each_file(setting: str) -> dict[OpenFile, AmbiguousFormatError]:
    view = session.get_view()
    errors_by_file: dict[OpenFile, AmbiguousFormatError] = {}
    for open_file in view.files:
        if isinstance(read_open_file(open_file, view.contract), Table):
            for error in input_files.get_profile([open_file]).questions:
                if error.setting == setting:
                    errors_by_file.setdefault(open_file, error)
    return errors_by_file


def _apply_answer(files: list[OpenFile], setting: str, choice: str) -> None:
    for open_file in files:
        open_file.set_read_option(setting, choice)
    if not files:
        state = get_state()
        state.history_read_options = state.history_read_options.model_copy(update={setting: choice})
