"""Registers every command, and defines `--version` and `profile`."""

from typing import Annotated

import typer
from typer import Option

from kiosko_dq import __version__
from kiosko_dq.cli import days, options, review, runs, terminal, warehouse
from kiosko_dq.cli.app import serve_dashboard
from kiosko_dq.cli.check import run_check
from kiosko_dq.cli.contract import contract
lazy from kiosko_dq.cli.profile_view import print_profile
lazy from kiosko_dq.reports.profile_markdown import render_profile_markdown
lazy from kiosko_dq.services.profile_files import profile_data

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@cli.callback(invoke_without_command=True)
def handle_version(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Finds what is wrong with a daily sales file, on which line, and what it costs."""
    if version:
        print(__version__)
        raise typer.Exit


def run_profile(
    files: options.Files,
    key: Annotated[str | None, Option(metavar="A,B", help="Test these columns as a key.")] = None,
    reference: options.References = None,
    as_json: options.Json = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown, to send on.")] = False,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
) -> None:
    """Describe any table: its columns, keys, damage and more. Needs no contract."""
    with terminal.show_progress_bar("Profiling") as on_progress:
        profile = profile_data(
            *files,
            key=[name.strip() for name in key.split(",")] if key else (),
            references=options.parse_references(reference),
            reading=options.parse_read_options(
                encoding, separator, header_line, sheet, decimal, date_order
            ),
            progress=lambda fraction: on_progress(fraction / 2),
        )
    if as_json:
        terminal.print_json(profile.to_json())
    elif markdown:
        terminal.print_text(render_profile_markdown(profile))
    else:
        print_profile(profile, terminal.create_console())


cli.command("app")(serve_dashboard)
cli.command("check")(run_check)
cli.command("profile")(run_profile)
cli.command("day")(days.run_day)
cli.command("export")(warehouse.run_export)
cli.command("publish")(warehouse.run_publish)
cli.command("reconcile")(warehouse.run_reconcile)
cli.command("review")(review.review)
cli.command("decide")(review.decide)
cli.command("runs")(runs.list_runs)
cli.command("log")(runs.list_commits)
cli.command("report")(runs.write_run_report)
cli.command("delete")(runs.delete_run)
cli.add_typer(contract, name="contract")
