"""The commands `review` and `decide`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kiosko_dq.cli import options, terminal
from kiosko_dq.cli.days import DATE_PARAMETER_SETTINGS
from kiosko_dq.errors import ContractError
lazy from kiosko_dq.cli.presentation import print_run_changes
lazy from kiosko_dq.files.directories import get_home_directory, get_os_user
lazy from kiosko_dq.reports import messages
lazy from kiosko_dq.reports.review_report import (
    describe_opened_items,
    describe_row_changes,
    describe_scope,
)
lazy from kiosko_dq.services import apply_decisions
lazy from kiosko_dq.services.decision_request import DecisionOutcome, DecisionRequest
lazy from kiosko_dq.services.item_rows import collect_rows, iter_item_rows, select_display_columns
lazy from kiosko_dq.services.review_queue import ReviewQueue
lazy from kiosko_dq.services.saved_source import SavedSource
lazy from kiosko_dq.services.store_files import write_store_files
lazy from kiosko_dq.storage.run_store import RunStore

_MAX_TABLE_ROWS = 50
_ITEM_COLUMNS = ["id", "text", "lines", "money", "last_day", "choices"]
_LOG_COLUMNS = ["at", "by", "item", "choice", "text", "comment"]


def review(
    contract: options.SourceName = None,
    as_json: options.Json = False,
    show_log: Annotated[bool, Option("--log", help="List the decisions instead.")] = False,
    item_id: Annotated[
        str | None, Option("--rows", metavar="ITEM", help="List one item's rows instead.")
    ] = None,
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Also write each store's open rows there.")
    ] = None,
) -> None:
    """List what is still open, the costliest first."""
    snapshot = RunStore(get_home_directory()).load_snapshot()
    queue = ReviewQueue(SavedSource.from_name(snapshot, contract))
    if show_log:
        _print_log(queue, as_json=as_json)
    elif item_id:
        _print_item_rows(queue, item_id, as_json=as_json)
    else:
        records = [item.to_json() for item in queue.open_items]
        _print_records(records, _ITEM_COLUMNS, as_json=as_json, empty_message="Nothing is open.")
    if output_directory:
        file_names = write_store_files(queue, output_directory)
        message = f"Wrote {', '.join(file_names)} to {output_directory}."
        terminal.print_error(message if file_names else "No rows are open.")
    for message in snapshot.damage_messages.values():
        terminal.print_error(message)


def decide(
    choice: Annotated[str, Option("--as", help="One of the item's choices, or reopen.")],
    items: Annotated[
        list[str] | None, Argument(metavar="ITEM", help="Ids, as `review` lists them.")
    ] = None,
    contract: options.SourceName = None,
    comment: Annotated[str | None, Option(help="Why, for the log.")] = None,
    since: Annotated[
        datetime | None,
        Option(
            **DATE_PARAMETER_SETTINGS,
            help="The first day of a new price, or of normal or expected.",
        ),
    ] = None,
    until: Annotated[
        datetime | None,
        Option(**DATE_PARAMETER_SETTINGS, help="The last day of normal or expected."),
    ] = None,
    stores: Annotated[
        list[str] | None,
        Option(
            "--store", metavar="ID", help="Limit normal or expected to a store. It can be repeated."
        ),
    ] = None,
    means: Annotated[
        str | None, Option("--to", metavar="VALUE", help="What a misspelling should be.")
    ] = None,
    is_default_answer: Annotated[
        bool, Option("--always", help="Answer every later correction of the source the same way.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the effect.")] = False,
) -> None:
    """Decide open items. It takes effect on the saved days."""
    item_ids = items or []
    if not item_ids and not (choice == "expected" and since):
        raise ContractError("Name an ITEM, or mark days in advance: --as expected --since DATE.")
    run_store = RunStore(get_home_directory())
    source = SavedSource.from_name(run_store.load_snapshot(), contract)
    request = DecisionRequest(
        choice,
        user=get_os_user(),
        comment=comment,
        since=since and since.date(),
        until=until and until.date(),
        stores=tuple(dict.fromkeys(stores or ())),
        means=means,
        is_default_answer=is_default_answer,
    )
    if dry_run:
        outcome = apply_decisions.preview_decisions(source.snapshot, source.name, item_ids, request)
    else:
        outcome = apply_decisions.apply_decisions(run_store, source.name, item_ids, request)
    for decision in outcome.decisions:
        print(
            terminal.to_printable(f"{decision.text}: {decision.choice}{describe_scope(decision)}.")
        )
    if outcome.changes:
        _print_row_changes(outcome, source.contract_file.contract.currency, is_applied=not dry_run)
    if choice == "replace" and dry_run and outcome.removed_rows.height:
        print(messages.format_removed_rows(outcome.removed_rows.height))
    if outcome.new_item_count:
        print(describe_opened_items(outcome.new_item_count, is_applied=not dry_run).strip())
    if dry_run or not outcome.decisions:
        print("Nothing was changed.")


def _print_row_changes(outcome: DecisionOutcome, currency: str | None, *, is_applied: bool) -> None:
    difference = outcome.difference
    # A file's line gives its net change, which would hide rows that move in both directions.
    if not (difference.rows_added and difference.rows_removed):
        print_run_changes(outcome.changes, print)
    summary = describe_row_changes(
        difference.rows_added,
        difference.rows_removed,
        outcome.revenue_change,
        currency=currency,
        is_applied=is_applied,
    )
    print(terminal.to_printable(summary))


def _print_log(queue: ReviewQueue, *, as_json: bool) -> None:
    records = [
        decision.model_dump(mode="json", include={*_LOG_COLUMNS, "since", "until", "stores"})
        for decision in reversed(queue.decisions.entries)
    ]
    if not as_json:
        for record, decision in zip(records, reversed(queue.decisions.entries), strict=True):
            record["choice"] += describe_scope(decision)
    _print_records(
        records, _LOG_COLUMNS, as_json=as_json, empty_message="Nothing has been decided."
    )


def _print_item_rows(queue: ReviewQueue, item_id: str, *, as_json: bool) -> None:
    items = queue.find_items([item_id])
    if not items:
        raise ContractError(f"There is no open item {item_id}. `kiosko-dq review` lists the ids.")
    rows = select_display_columns(collect_rows(iter_item_rows(queue, items)))
    empty_message = "`kiosko-dq export` gives a day's rows."
    _print_records(rows.to_dicts(), rows.columns, as_json=as_json, empty_message=empty_message)


def _print_records(
    records: list[dict[str, Any]], columns: list[str], *, as_json: bool, empty_message: str
) -> None:
    """Print all of `records` as JSON, or `columns` of the first of them as a table."""
    if as_json:
        terminal.print_json(records)
        return
    if not records:
        print(empty_message)
        return
    rows = [
        [_format_cell(record[name]) for name in columns] for record in records[:_MAX_TABLE_ROWS]
    ]
    console = terminal.create_console()
    console.print(terminal.build_table(columns, rows))
    if len(records) > _MAX_TABLE_ROWS:
        console.print(f"And {len(records) - _MAX_TABLE_ROWS:,} more. --json lists them all.")


def _format_cell(value: object) -> object:
    return f"{value:,.2f}" if isinstance(value, float) else value
