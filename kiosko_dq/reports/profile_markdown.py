"""Renders a profile as Markdown, to send to whoever produces the files."""

import re
from collections.abc import Iterable

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.profiling.formatting import escape_invisible, format_cell
from kiosko_dq.profiling.profile import Profile
from kiosko_dq.reports.profile_layout import Section
from kiosko_dq.reports.profile_sections import build_all_sections, format_headline
from kiosko_dq.reports.severity import build_severity_table
from kiosko_dq.table.formatting import format_list

_MAX_TABLE_ROWS = 50
_MAX_TITLE_FILES = 5
# Markdown syntax, and text that viewers turn into a link, a mention, a formula or an emoji.
_MARKUP_PATTERN = re.compile(
    r"(?i)[\\`*\[\]<>|~$@#]|&\w+;|://|www\.|:[\w+-]+:(?<!:\d\d:)|(?<![^\W_])_|_(?![^\W_])"
)
_BLOCK_START_PATTERN = re.compile(r"[#+=-]|\d+[.)](?:\s|$)")


def render_profile_markdown(profile: Profile, contract: Contract | None = None) -> str:
    """Return the report. With a `contract`, it ends with the action of each of its rules."""
    file_names = format_list([table.name for table in profile.tables], _MAX_TITLE_FILES)
    blocks = [f"# Profile of {_escape_markdown(file_names)}", format_headline(profile)]
    for section in build_all_sections(profile):
        blocks += _render_section(section)
    if contract:
        caption = f"What a file that breaks each rule of the contract {contract.name} leads to."
        severity_table = _render_table(build_severity_table(contract))
        blocks += ["## Severity", _escape_markdown(caption), severity_table]
    return "\n\n".join(blocks) + "\n"


def _escape_markdown(text: str) -> str:
    """Wrap each word that holds markup in a code span. A backslash would not prevent a link."""
    words = escape_invisible(text).strip().split(" ")
    return " ".join(_to_code_span(word) if _MARKUP_PATTERN.search(word) else word for word in words)


def _to_code_span(word: str) -> str:
    longest_backtick_run = max(map(len, re.findall("`+", word)), default=0)
    fence = "`" * (longest_backtick_run + 1)
    padding = " " if longest_backtick_run else ""
    return f"{fence}{padding}{word}{padding}{fence}"


def _render_paragraph(sentences: Iterable[str]) -> str:
    text = _escape_markdown(" ".join(sentences))
    if not _BLOCK_START_PATTERN.match(text):
        return text
    first_word, separator, remainder = text.partition(" ")
    return _to_code_span(first_word) + separator + remainder


def _render_section(section: Section) -> list[str]:
    blocks = [f"## {section.title}", _render_paragraph(section.sentences)]
    for table, note in section.iter_tables(_MAX_TABLE_ROWS):
        blocks.append(_render_table(table))
        if note:
            blocks.append(note)
    return blocks


def _render_table(table: pl.DataFrame) -> str:
    alignments = ["---:" if dtype.is_numeric() else "---" for dtype in table.dtypes]
    rows = [table.columns, alignments, *(map(_render_cell, row) for row in table.rows())]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _render_cell(value: object) -> str:
    text = _escape_markdown(value if isinstance(value, str) else format_cell(value))
    # A table is split at its pipes before code spans are parsed, so every pipe needs a backslash.
    return re.sub(r"(\\*)\|", r"\1\1\\|", text)
