"""Every download button. Each file is built on click, for the user who was shown the button.

The function that builds a file runs outside the session, so it must close over its values.
"""

from collections.abc import Callable, Iterable
from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.auth.downloads import DeferredDownload
from kiosko_dq.export.writers import MAX_EXCEL_ROWS, OutputFormat, serialize_rows
from kiosko_dq.files.atomic_write import sanitize_file_name
from kiosko_dq.ui import access

_FORMAT_LABELS: dict[OutputFormat, str] = {"csv": "CSV", "xlsx": "Excel", "parquet": "Parquet"}


def render_download_button(
    label: str,
    file_name: str,
    build_content: Callable[[], bytes | str],
    *,
    allow_viewers: bool = False,
    key: str | None = None,
    help: str | None = None,
    disabled: bool = False,
) -> None:
    """Render a download button for analysts, and with `allow_viewers` for viewers too.

    `label` and `help` are Markdown. `file_name` may be a user's text, and is sanitized here.
    """
    user = access.get_user()
    if not user or not (user.is_analyst or allow_viewers):
        return
    safe_file_name = ".".join(map(sanitize_file_name, file_name.rsplit(".", maxsplit=1)))
    st.download_button(
        label,
        DeferredDownload(user, safe_file_name, build_content),
        safe_file_name,
        key=key,
        help=help,
        on_click="ignore",
        icon=":material/download:",
        disabled=disabled,
    )


def render_row_downloads(
    label: str,
    file_stem: str,
    row_count: int,
    load_frames: Callable[[], Iterable[pl.DataFrame]],
    *,
    key: str,
    separator: str = ",",
) -> None:
    """Offer analysts the rows of `load_frames` as CSV with `separator`, Excel and Parquet."""
    if not access.is_analyst():
        return

    def build_content(output_format: OutputFormat) -> bytes:
        return serialize_rows(load_frames(), output_format, separator)

    with st.container(border=True, width="content", gap="xsmall"):
        st.markdown(f"**{label}** ({row_count:,})")
        with st.container(horizontal=True, gap="xsmall"):
            for output_format, format_label in _FORMAT_LABELS.items():
                exceeds_excel_limit = output_format == "xlsx" and row_count > MAX_EXCEL_ROWS
                render_download_button(
                    format_label,
                    f"{file_stem}.{output_format}",
                    partial(build_content, output_format),
                    key=f"download_{key}_{output_format}",
                    help="More rows than Excel holds." if exceeds_excel_limit else None,
                    disabled=exceeds_excel_limit or not row_count,
                )


def render_report_download(build_html: Callable[[], str], file_stem: str) -> None:
    """Offer the HTML report, which is the only download that viewers have."""
    render_download_button(
        "Report",
        f"{file_stem}.html",
        build_html,
        allow_viewers=True,
        help="One HTML file that opens offline and prints well.",
    )
