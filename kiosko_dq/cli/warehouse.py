"""The commands `export`, `publish` and `reconcile`, which hand saved rows to other systems."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option
lazy import polars as pl

from kiosko_dq.cli import options, terminal
from kiosko_dq.cli.days import DATE_PARAMETER_SETTINGS
from kiosko_dq.cli.exit_codes import NOT_COMPLETED
from kiosko_dq.errors import ContractError
lazy from kiosko_dq.cli.presentation import send_alert
lazy from kiosko_dq.contract.model import Contract
lazy from kiosko_dq.export.notifications import require_apprise
lazy from kiosko_dq.files.directories import get_home_directory
lazy from kiosko_dq.files.input_files import find_input_files
lazy from kiosko_dq.reports.reconciliation import (
    COLUMN_LABELS,
    Omission,
    Reconciliation,
    format_omissions,
    format_withheld_partitions,
)
lazy from kiosko_dq.services import row_export
lazy from kiosko_dq.services.publishing import publish_source
lazy from kiosko_dq.services.reconciliation import reconcile_source
lazy from kiosko_dq.services.saved_source import SavedSource
lazy from kiosko_dq.storage.run_store import RunStore
lazy from kiosko_dq.table.formatting import format_count, format_list

FirstDay = Annotated[
    datetime | None, Option("--from", **DATE_PARAMETER_SETTINGS, help="The first business day.")
]
LastDay = Annotated[
    datetime | None, Option("--to", **DATE_PARAMETER_SETTINGS, help="The last business day.")
]
_MAX_LISTED_DAYS = 10


def run_export(
    out: Annotated[Path, Option(metavar="FILE", help="Ending in .parquet, .csv or .xlsx.")],
    contract: options.SourceName = None,
    first_day: FirstDay = None,
    last_day: LastDay = None,
    quarantined: Annotated[
        bool, Option("--quarantined", help="The quarantined rows, to fix and check again.")
    ] = False,
    lineage: Annotated[
        bool, Option("--lineage", help="Add each row's day, run, file, line and amount.")
    ] = False,
) -> None:
    """Write the accepted rows of some business days to one file. Exits 4 if any are withheld."""
    if quarantined and lineage:
        raise ContractError(
            "--lineage is for accepted rows. Quarantined rows have dq_line and dq_origin."
        )
    selection = _parse_day_range(first_day, last_day)
    source = _open_source(contract)
    outcome = None
    if quarantined:
        rows = row_export.iter_quarantined_rows(source, selection)
        row_count = row_export.write_row_file(rows, out)
    else:
        outcome = row_export.export_accepted_rows(source, out, selection, include_lineage=lineage)
        row_count = outcome.row_count
    for message in source.snapshot.damage_messages.values():
        terminal.print_error(f"{message} It is left out.")
    print(terminal.to_printable(f"Wrote {format_count(row_count, 'row')} to {out}."))
    if outcome:
        _print_omissions(
            outcome.omissions, outcome.withheld_partitions, source.contract_file.contract
        )
        if outcome.withheld_partitions.height:
            raise typer.Exit(NOT_COMPLETED)


def run_publish(
    target: Annotated[
        str, Argument(metavar="TARGET", help="The Delta table: a directory or a URI such as s3://.")
    ],
    contract: options.SourceName = None,
    as_json: options.Json = False,
    notify: options.Notify = None,
) -> None:
    """Make a Delta table equal to the accepted rows. Exits 4 if any are withheld."""
    if notify:
        require_apprise()
    outcome = publish_source(RunStore(get_home_directory()), contract, target)
    table_size = format_count(outcome.table_row_count, "row")
    if as_json:
        terminal.print_json(outcome.to_json())
    elif outcome.days_written:
        days = [str(day or "undated rows") for day in outcome.days_written]
        print(
            f"Published {format_count(len(days), 'day')}: {format_list(days, _MAX_LISTED_DAYS)}. "
            f"The table has {table_size}, at version {outcome.table_version}."
        )
    else:
        print(
            f"No day has changed. The table has {table_size}, at version {outcome.table_version}."
        )
    _print_omissions(outcome.omissions, outcome.withheld_partitions, outcome.contract)
    if outcome.withheld_partitions.height:
        body = "\n".join(format_withheld_partitions(outcome.withheld_partitions))
        send_alert(notify or [], "Kiosko DQ: publish withheld some rows", body)
        raise typer.Exit(NOT_COMPLETED)


def run_reconcile(
    contract: options.SourceName = None,
    first_day: FirstDay = None,
    last_day: LastDay = None,
    totals: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Control totals, by store and day.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the table as .xlsx, .csv or .parquet.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Account for every received row and amount, by store and day, against control totals."""
    selection = _parse_day_range(first_day, last_day)
    reconciliation = reconcile_source(
        _open_source(contract), selection, find_input_files(totals or [])
    )
    if out:
        row_export.write_row_file([reconciliation.to_marked_table()], out)
    if as_json:
        terminal.print_json(reconciliation.to_json())
    else:
        _print_reconciliation(reconciliation, include_table=out is None)
    for note in reconciliation.notes:
        terminal.print_error(note)


def _open_source(name: str | None) -> SavedSource:
    return SavedSource.from_name(RunStore(get_home_directory()).load_snapshot(), name)


def _parse_day_range(first: datetime | None, last: datetime | None) -> row_export.PartitionFilter:
    return row_export.PartitionFilter(first and first.date(), last and last.date())


def _print_omissions(
    omissions: Sequence[Omission], withheld_partitions: pl.DataFrame, contract: Contract
) -> None:
    if omissions:
        terminal.print_error(format_omissions(omissions, contract))
    for sentence in format_withheld_partitions(withheld_partitions):
        terminal.print_error(sentence)


def _print_reconciliation(reconciliation: Reconciliation, *, include_table: bool) -> None:
    """Print the headline, the amounts (or else the row counts), and the changed days."""
    for sentence in filter(None, (reconciliation.headline, reconciliation.coverage_note)):
        print(terminal.to_printable(sentence))
    if include_table and reconciliation.partitions.height:
        table = reconciliation.to_display_table()
        rows = (
            [f"{value:,.2f}" if isinstance(value, float) else value for value in row]
            for row in table.iter_rows()
        )
        print()
        print(terminal.format_plain_table([COLUMN_LABELS[name] for name in table.columns], rows))
    if reconciliation.changes:
        print("\nChanged after they were published:")
    for change in reconciliation.changes:
        line = f"{change.day}  {reconciliation.describe_change(change)}. {change.text}"
        print(terminal.to_printable(line))
