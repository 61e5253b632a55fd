"""Upload widgets. Each file moves at once from memory to its user's temporary directory.

A zone is one uploader with the files that it has received.
"""

import tempfile
import uuid
import weakref
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.runtime.uploaded_file_manager import UploadedFile

from kiosko_dq.auth.downloads import build_disk_error
from kiosko_dq.files.directories import TEMPORARY_PREFIX
from kiosko_dq.files.input_files import InputFile, expand_zip
from kiosko_dq.table.formatting import format_list
from kiosko_dq.table.reading import AUTO_DETECT
from kiosko_dq.ui import access, cache
from kiosko_dq.ui.components import feedback
from kiosko_dq.ui.state import DEMO_OPTION, SAVED_RUNS_OPTION, OpenFile, UploadZone, get_state

SALES_ZONE = "day"
CONTROL_TOTALS_ZONE = "totals"
CONTRACT_ZONE = "contract"
HISTORY_ZONE = "history"
REFERENCES_ZONE = "references"
PRICE_LIST_ZONE = "prices"
RULE_ZONES = (CONTRACT_ZONE, HISTORY_ZONE, REFERENCES_ZONE, PRICE_LIST_ZONE)
"""The zones whose files replace the source's contract or one of its tables."""


def get_files(zone: str) -> list[InputFile]:
    return _get_zone(zone).files


def set_files(zone: str, files: list[InputFile]) -> None:
    """Replace the files of `zone`. Files in the sales zone also come into view."""
    _get_zone(zone).files = files
    if zone == SALES_ZONE:
        _open_sales_files(files)
    elif zone == HISTORY_ZONE:
        get_state().history_read_options = AUTO_DETECT


def render_uploader(
    zone: str,
    label: str,
    help: str | None = None,
    accept_multiple: bool = True,
    on_change: Callable[[], object] = lambda: None,
) -> list[InputFile]:
    """Render the uploader of `zone` for analysts, and return its files.

    `on_change` is called whenever the zone is filled or cleared.
    """
    if not access.is_analyst():
        return []
    upload_zone = _get_zone(zone)
    widget_key = upload_zone.widget_key

    def receive_files() -> None:
        value = st.session_state[widget_key]
        values = value if accept_multiple else [value]
        uploaded_files = [file for file in values if isinstance(file, UploadedFile)]
        if not uploaded_files:
            return
        upload_zone.widget_key = uuid.uuid4().hex
        try:
            files = _move_to_disk(uploaded_files)
        except OSError as error:
            message = str(build_disk_error("Your file cannot be received", error))
            feedback.set_message(feedback.TOP_SLOT, message, is_error=True)
            return
        skipped_notes: list[str] = []
        if accept_multiple:
            files = [member for file in files for member in expand_zip(file, skipped_notes.append)]
        set_files(zone, files)
        upload_zone.skipped_notes = skipped_notes
        on_change()

    def clear_files() -> None:
        set_files(zone, [])
        on_change()

    st.file_uploader(
        label,
        accept_multiple_files=accept_multiple,
        key=widget_key,
        help=help,
        on_change=receive_files,
    )
    files = upload_zone.files
    if files:
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            name = files[0].name if len(files) == 1 else f"{len(files)} files"
            st.text(f"✓ {name}", width="stretch")
            st.button("Clear", key=f"clear:{zone}", type="tertiary", on_click=clear_files)
        if upload_zone.skipped_notes:
            st.text(format_list(upload_zone.skipped_notes, separator="\n"))
    return files


def _get_zone(name: str) -> UploadZone:
    return get_state().upload_zones.setdefault(name, UploadZone())


def _open_sales_files(files: list[InputFile]) -> None:
    """Replace the user's uploaded files with `files`, which arrive now, and show them."""
    state = get_state()
    for previous_scope in {open_file.cache_scope for open_file in state.uploaded_files}:
        cache.clear_scope(previous_scope)
    cache_scope = uuid.uuid4().hex
    arrival = datetime.now(UTC).replace(second=0, microsecond=0)
    label_counts = Counter(file.relative_path for file in files)
    label_counts.update([SAVED_RUNS_OPTION, DEMO_OPTION])
    state.uploaded_files = []
    for number, file in enumerate(files, 1):
        label = file.relative_path
        if label_counts[label] > 1:
            label = f"{label} ({number})"
        state.uploaded_files.append(OpenFile(file, label, cache_scope, arrival))
    state.selected_option = None


def _move_to_disk(uploaded_files: list[UploadedFile]) -> list[InputFile]:
    """Write all of `uploaded_files` or none of them. Either way, they leave the server's memory."""
    paths: list[Path] = []
    try:
        for uploaded_file in uploaded_files:
            path = _get_upload_directory() / uuid.uuid4().hex
            paths.append(path)
            path.write_bytes(uploaded_file.getvalue())
    except OSError:
        for path in paths:
            path.unlink(missing_ok=True)
        raise
    finally:
        if context := get_script_run_ctx():
            for uploaded_file in uploaded_files:
                context.uploaded_file_mgr.remove_file(context.session_id, uploaded_file.file_id)  # type: ignore[attr-defined]
    files = []
    for uploaded_file, path in zip(uploaded_files, paths, strict=True):
        file = InputFile(uploaded_file.name, path)
        # A draft may still need a file that has left its zone, so the last reference deletes it.
        weakref.finalize(file, path.unlink, missing_ok=True)
        files.append(file)
    return files


def _get_upload_directory() -> Path:
    """Return the user's temporary directory, which is removed with their session."""
    state = get_state()
    # The system's cleaner of temporary files may have removed it.
    if not state.upload_directory or not Path(state.upload_directory.name).is_dir():
        state.upload_directory = tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX)
    return Path(state.upload_directory.name)
