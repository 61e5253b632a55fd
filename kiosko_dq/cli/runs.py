"""The commands `runs`, `log`, `report` and `delete`, which act on what is saved."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kiosko_dq.cli import options, terminal
lazy from kiosko_dq.cli.presentation import confirm_row_removal, print_run_changes
lazy from kiosko_dq.files.atomic_write import write_text_atomically
lazy from kiosko_dq.files.directories import get_home_directory, get_os_user
lazy from kiosko_dq.reports import html
lazy from kiosko_dq.reports.scorecard_view import list_quarantined_lines
lazy from kiosko_dq.services import withdraw_runs
lazy from kiosko_dq.services.commit_log import build_log_table, list_log_entries
lazy from kiosko_dq.services.saved_source import build_run_view
lazy from kiosko_dq.storage.run_store import RunStore
lazy from kiosko_dq.table.formatting import format_count

RunId = Annotated[str, Argument(help="A run's id, as `runs` lists it.")]


def list_runs(as_json: options.Json = False) -> None:
    """List the saved runs."""
    catalog = RunStore(get_home_directory()).load_snapshot(read_content=True).catalog
    columns = ["id", "file", "contract", "verdict", "rows", "accepted", "saved_by", "superseded_by"]
    if as_json:
        terminal.print_json(catalog.run_listing.to_dicts())
    elif catalog.run_listing.height:
        print(terminal.format_plain_table(columns, catalog.run_listing.select(columns).iter_rows()))
    else:
        print("No run is saved yet. Use `kiosko-dq check FILE --save`.")
    for message in catalog.damaged.values():
        terminal.print_error(message)


def list_commits(
    contract: Annotated[
        str | None, Option(metavar="NAME", help="Only this source's commits.")
    ] = None,
    since: Annotated[
        int, Option(metavar="COMMIT", min=0, help="Only the commits after this one.")
    ] = 0,
    as_json: options.Json = False,
) -> None:
    """List who changed what, oldest first, with the business days that each change affected."""
    snapshot = RunStore(get_home_directory()).load_snapshot()
    entries = list_log_entries(snapshot, contract, since)
    if as_json:
        terminal.print_json([entry.model_dump(mode="json") for entry in entries])
    elif entries:
        table = build_log_table(entries)
        rows = ((*cells, f"{amount:,.2f}") for *cells, amount in table.iter_rows())
        print(terminal.format_plain_table(table.columns, rows))
    else:
        print(f"There is no commit after {since}." if since else "Nothing is saved yet.")
    for message in snapshot.damage_messages.values():
        terminal.print_error(message)


def write_run_report(
    run: RunId,
    out: Annotated[Path | None, Option(help="A file; by default, standard output.")] = None,
) -> None:
    """Write a saved run's scorecard as one HTML file."""
    snapshot = RunStore(get_home_directory()).load_snapshot()
    saved_run = snapshot.open_run(run)
    page = html.render_report(
        build_run_view(snapshot, saved_run), list_quarantined_lines(saved_run)
    )
    if out:
        write_text_atomically(out, page)
    else:
        terminal.print_text(page)


def delete_run(run: RunId, yes: options.Yes = False) -> None:
    """Delete a saved run. Duplicates of its sales in later runs are then accepted."""
    run_store = RunStore(get_home_directory())
    snapshot = run_store.load_snapshot(verify_latest=sys.maxsize)
    successor_id = snapshot.catalog.find_successor(run)
    if successor_id not in (run, None):
        terminal.print_error(
            f"Run {run} no longer counts: run {successor_id} has taken its place, and stays."
        )
    removed_rows = withdraw_runs.find_removed_rows(snapshot, run)
    if not yes and (restored_count := withdraw_runs.count_restored_rows(snapshot, run)):
        rows = format_count(restored_count, "row")
        terminal.print_error(f"{rows} of other files would count in place of this run's.")
    confirm_row_removal(removed_rows, f"Delete run {run}?", is_confirmed=yes)
    changes = withdraw_runs.delete_run(run_store, run, get_os_user())
    print(f"Run {run} is deleted.")
    print_run_changes(changes, print)
