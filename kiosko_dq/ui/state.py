"""Everything that one user has chosen. Widgets only display this state, and may come and go."""

import tempfile
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, cast

import streamlit as st

from kiosko_dq.files.input_files import InputFile
from kiosko_dq.services.selection import SelectionRequest
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.ui.contract.edit_state import ContractState
from kiosko_dq.ui.review.review_state import ReviewState
lazy from kiosko_dq.ui.view import View

# The options of the sidebar's "Showing" box, beside the names of the uploaded files.
SAVED_RUNS_OPTION = "Saved days"
DEMO_OPTION = "Synthetic month"
SAMPLE_PREFIX = "Sample: "


@dataclass(eq=False)
class OpenFile:
    """An uploaded or sample file, with the options that the user has chosen for it."""

    file: InputFile
    label: str
    """A name that is unique among the user's open files."""
    cache_scope: str
    """The scope of all that is computed from the file. Files uploaded together share one."""
    arrival: datetime | str | None = None
    """The arrival time. Without an offset, it is in the contract's time zone."""
    is_arrival_known: bool = True
    read_options: Reading = AUTO_DETECT
    source: str | None = None
    """The source that the user chose. By default it is the one that the columns match."""
    is_saved: bool = False

    def set_read_option(self, name: str, value: object) -> None:
        """Change one field of `read_options`. None lets the reader detect its value."""
        self.read_options = Reading.model_validate(dict(self.read_options) | {name: value})
        self.is_saved = False


@dataclass
class UploadZone:
    """The files that one uploader widget has received."""

    files: list[InputFile] = field(default_factory=list)
    skipped_notes: list[str] = field(default_factory=list)
    """A sentence for each member of a ZIP that is not a table."""
    widget_key: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Changing this key empties the widget, ready for the next upload."""


@dataclass(frozen=True)
class Message:
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class Dialog:
    title: str
    render_body: Callable[[], None]


class WhatIf(NamedTuple):
    """A price tolerance that the user is trying."""

    contract_tolerance: float
    """The source's own tolerance when the what-if began."""
    tolerance: float


@dataclass
class SessionState:
    selected_option: str | None = None
    """The option of the "Showing" box. By default it is the first."""
    query: SelectionRequest = field(default_factory=SelectionRequest)
    """The requested source, day, store and run. The store also filters an uploaded file."""
    uploaded_files: list[OpenFile] = field(default_factory=list)
    sample_files: list[OpenFile] = field(default_factory=list)
    upload_zones: dict[str, UploadZone] = field(default_factory=dict)
    upload_directory: tempfile.TemporaryDirectory[str] | None = None
    reference_columns: dict[tuple[str, str], str] = field(default_factory=dict)
    """The column whose values an uploaded reference table lists, by its fingerprint and source."""
    history_read_options: Reading = AUTO_DETECT
    """The user's answers to questions about the format of trusted history files."""
    what_ifs: dict[str, WhatIf] = field(default_factory=dict)
    """The what-if of each source, by the source's name."""
    messages: dict[str, Message] = field(default_factory=dict)
    """The messages that wait to be shown, by their slot on the page."""
    top_message_count: int = 0
    """How many messages have been shown at the top of the page."""
    period: str = "90 days"
    """The period that the History page shows."""
    dialog: Dialog | None = None
    page: str | None = None
    """The title of the page that was rendered last."""
    next_page: str | None = None
    """The page to which a callback has asked to switch."""
    view: View | None = None
    """It is derived from the other fields at the start of each script run."""
    contract: ContractState = field(default_factory=ContractState)
    review: ReviewState = field(default_factory=ReviewState)
    widget_versions: Counter[str] = field(default_factory=Counter)
    """How often each bound widget has been recreated, by its key."""

    def select_option(self, option: str) -> None:
        self.selected_option = option


def get_state() -> SessionState:
    if "state" not in st.session_state:
        st.session_state["state"] = SessionState()
    return cast(SessionState, st.session_state["state"])


def render_bound_widget[Value](
    widget: Callable[..., Any],
    label: str,
    current_value: Value,
    on_change: Callable[[Any], object],
    *,
    key: str,
    **options: Any,
) -> Value:
    """Render a widget that displays `current_value` and passes each new value to `on_change`."""
    versions = get_state().widget_versions
    # To display another value, the widget is recreated under a new key. The browser sends every
    # widget's value with each click, so a click in flight would look like a change back.
    if st.session_state.get(f"{key}:{versions[key]}", current_value) != current_value:
        versions[key] += 1
    version = versions[key]
    widget_key = f"{key}:{version}"

    def handle_change() -> None:
        if version == versions[key]:
            on_change(st.session_state[widget_key])

    if widget_key not in st.session_state:
        st.session_state[widget_key] = current_value
    widget(label, key=widget_key, on_change=handle_change, **options)
    return current_value
