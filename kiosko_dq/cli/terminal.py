"""Terminal input and output. Users' text is never treated as markup or an escape sequence."""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

lazy from rich import box
lazy from rich.cells import cell_len, set_cell_size
lazy from rich.console import Console
lazy from rich.progress import Progress
lazy from rich.table import Column, Table

from kiosko_dq.errors import ContractError
from kiosko_dq.table.strict_json import to_json_text

# Control characters other than the newline, and those that override the direction of text.
_UNSAFE_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e]")
_REDIRECTED_WIDTH = 140


def configure_stdout() -> None:
    """Make standard output accept any character in any encoding, and raise if a write fails."""
    if sys.stdout is None:
        sys.stdout = io.TextIOWrapper(io.BytesIO())
    elif isinstance(sys.stdout.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, the bytes that a full disk refuses are dropped silently.
        buffered = io.BufferedWriter(sys.stdout.buffer)
        sys.stdout = io.TextIOWrapper(buffered, sys.stdout.encoding, line_buffering=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def to_printable(value: object) -> str:
    """Return `value` as text for a terminal, with control characters escaped."""
    if value is None:
        return ""
    if type(value) is int:
        return f"{value:,}"
    text = ", ".join(value) if isinstance(value, list) else str(value)
    return _UNSAFE_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def create_console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _REDIRECTED_WIDTH
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def build_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """Return a Rich table whose long cells are wrapped."""
    columns = (Column(to_printable(name), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(to_printable, row))
    return table


def format_plain_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Return a table that wraps no cell. Use it for long lists: Rich draws 2,000 rows a second."""
    lines = [header, *(list(map(to_printable, row)) for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "   ".join(map(set_cell_size, line, widths, strict=True)).rstrip() for line in lines
    )


def print_error(message: str) -> None:
    print(to_printable(message), file=sys.stderr)


def require_confirmation(question: str) -> None:
    """Ask `question`, and raise ContractError unless the user answers yes."""
    print(f"{to_printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise ContractError("Nothing was changed. Answer y, or pass --yes.")


def print_json(data: Any) -> None:
    print(to_json_text(data), flush=True)


def print_text(text: str) -> None:
    """Print a document as UTF-8 whatever the terminal's encoding, since it is meant for a file."""
    sys.stdout.buffer.write(text.encode())


@contextmanager
def show_progress_bar(
    label: str, total: int = 1, hidden: bool = False
) -> Iterator[Callable[[float], None]]:
    """Yield a function that sets how much of `total` is done. Only a terminal shows the bar."""
    if hidden or not sys.stderr.isatty():
        yield lambda completed: None
        return
    console = create_console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(label, total=total)
        yield lambda completed: bar.update(task, completed=completed)
