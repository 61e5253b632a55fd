"""Prints a profile. Values from files go in as `Text`, which Rich never reads as markup."""

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kiosko_dq.profiling.formatting import escape_invisible, format_cell
from kiosko_dq.profiling.profile import Profile
from kiosko_dq.reports.profile_sections import build_all_sections, format_headline

_MAX_TABLE_ROWS = 24


def print_profile(profile: Profile, console: Console) -> None:
    console.print(Text(format_headline(profile), style="bold"))
    for section in build_all_sections(profile):
        console.print(Text(f"\n{section.title}", style="bold cyan"))
        for sentence in section.sentences:
            console.print(Text(escape_invisible(sentence)))
        for table, note in section.iter_tables(_MAX_TABLE_ROWS):
            console.print(_to_rich_table(table))
            if note:
                console.print(Text(f"{note} --json lists more.", style="dim"))


def _to_rich_table(frame: pl.DataFrame) -> Table:
    table = Table(box=box.ROUNDED, border_style="dim")
    for name, dtype in frame.schema.items():
        table.add_column(name, justify="right" if dtype.is_numeric() else "left", overflow="fold")
    for row in frame.rows():
        table.add_row(*(Text(cell if isinstance(cell, str) else format_cell(cell)) for cell in row))
    return table
