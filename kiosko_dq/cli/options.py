"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
lazy from pydantic import ValidationError

from kiosko_dq.errors import ContractError
lazy from kiosko_dq.table.reading import Reading


def _make_read_option(help_text: str) -> Any:
    return Option(help=help_text, rich_help_panel="Read options, where the file is ambiguous")


Files = Annotated[
    list[Path], Argument(metavar="FILE", help="Files, or directories or ZIPs of them.")
]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask before accepted rows are removed.")]
SourceName = Annotated[
    str | None, Option("--contract", metavar="NAME", help="The source whose saved runs to use.")
]
Notify = Annotated[
    list[str] | None,
    Option(metavar="URL", envvar="KIOSKO_DQ_NOTIFY", help="An Apprise address for alerts."),
]
References = Annotated[
    list[str] | None, Option(metavar="COLUMN=FILE", help="A table of the column's known values.")
]
Encoding = Annotated[str | None, _make_read_option("Such as utf-8, windows-1250 or shift-jis.")]
Separator = Annotated[str | None, _make_read_option("comma, semicolon, tab or pipe.")]
HeaderLine = Annotated[int | None, _make_read_option("The header's line; 0 for none.")]
Sheet = Annotated[str | None, _make_read_option("A workbook's sheet.")]
Decimal = Annotated[str | None, _make_read_option("point or comma.")]
DateOrder = Annotated[str | None, _make_read_option("day-first, month-first or year-first.")]

_SYMBOL_NAMES = {
    ",": "comma",
    ".": "point",
    ";": "semicolon",
    "\t": "tab",
    "\\t": "tab",
    "|": "pipe",
}


def parse_read_options(
    encoding: str | None,
    separator: str | None,
    header_line: int | None,
    sheet: str | None,
    decimal: str | None,
    date_order: str | None,
) -> Reading:
    """Return the read options of a command. Raises ContractError, naming an invalid option."""
    named_values = {
        "encoding": encoding,
        "separator": separator,
        "decimal": decimal,
        "date_order": date_order,
    }
    settings = {
        key: value and _SYMBOL_NAMES.get(value.lower(), value.lower())
        for key, value in named_values.items()
    }
    try:
        return Reading.model_validate({**settings, "header_line": header_line, "sheet": sheet})
    except ValidationError as error:
        details = error.errors()[0]
        option = str(details["loc"][0]).replace("_", "-")
        problem = details["msg"].removeprefix("Input").replace("Value error,", ":")
        raise ContractError(f"--{option}{problem}.") from error


def parse_references(pairs: list[str] | None) -> dict[str, Path]:
    """Return the path of each `--reference COLUMN=FILE`, by column name."""
    paths = {}
    for pair in pairs or []:
        column, _, path = pair.partition("=")
        if not (column and path):
            raise ContractError(f"--reference takes COLUMN=FILE, not {pair}.")
        paths[column] = Path(path)
    return paths
