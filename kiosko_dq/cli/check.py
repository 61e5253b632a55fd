"""The `check` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Option
lazy import polars as pl

from kiosko_dq.cli import options, terminal
from kiosko_dq.errors import ClusterError, ContractError
lazy from kiosko_dq.cli.check_reporter import CheckReporter
lazy from kiosko_dq.cli.presentation import confirm_row_removal
lazy from kiosko_dq.export.notifications import require_apprise
lazy from kiosko_dq.files.directories import get_home_directory, get_os_user
lazy from kiosko_dq.files.input_files import InputFile, find_input_files
lazy from kiosko_dq.readers.prefetch import prefetch_tables
lazy from kiosko_dq.services.check_files import check_files
lazy from kiosko_dq.services.check_results import OutputOptions
lazy from kiosko_dq.services.ingestion import CheckOptions
lazy from kiosko_dq.services.source_detection import detect_source
lazy from kiosko_dq.storage.contract_file import ContractFile
lazy from kiosko_dq.storage.run_store import RunStore


def run_check(
    files: options.Files,
    contract: Annotated[
        str | None,
        Option(metavar="NAME_OR_FILE", help="By default, the source that fits the file's columns."),
    ] = None,
    as_of: Annotated[
        str, Option(metavar="TIME", help="When the files arrived; or now, modified, unknown.")
    ] = "now",
    tolerance: Annotated[
        float | None, Option(help="The allowed price deviation: 0.5 is 50%.")
    ] = None,
    reference: options.References = None,
    history: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Trusted sales, for the price baseline.")
    ] = None,
    prices: Annotated[
        Path | None, Option(metavar="FILE", help="A price list, which outranks the history.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write accepted.parquet and quarantine.csv here.")
    ] = None,
    save: Annotated[bool, Option("--save", help="Keep each result as a run.")] = False,
    replace: Annotated[
        str | None, Option(metavar="RUN", help="Save this corrected file in place of a run.")
    ] = None,
    yes: options.Yes = False,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write the scorecard as one HTML file.")
    ] = None,
    notify: options.Notify = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread the files over a Dask cluster.")
    ] = None,
    as_json: options.Json = False,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
) -> None:
    """Validate files. Exits 0 (pass or warn), 3 (rows quarantined), 4 (blocked), 2 (bad option)."""
    read_options = options.parse_read_options(
        encoding, separator, header_line, sheet, decimal, date_order
    )
    _validate_output_paths(out, report)
    if notify:
        require_apprise()
    input_files = find_input_files(files)
    first_table = None
    if contract is None:
        contract_file, first_table = detect_source(input_files, read_options)
    else:
        contract_file = ContractFile.find(contract)
    has_several_files = len(input_files) > 1 or files[0].is_dir()

    def confirm_replacement(removed_rows: pl.DataFrame) -> None:
        is_confirmed = yes or removed_rows.is_empty()
        confirm_row_removal(removed_rows, f"Replace run {replace}?", is_confirmed=is_confirmed)

    with ExitStack() as stack:
        # The first files are read while the rule set and the other modules load.
        started_read = None
        if not scheduler:
            prefetch = prefetch_tables(
                contract_file.contract, input_files, read_options, first_table=first_table
            )
            started_read = stack.enter_context(prefetch)
        on_progress = stack.enter_context(
            terminal.show_progress_bar("Checking", len(input_files), hidden=bool(replace))
        )
        reference_paths = options.parse_references(reference)
        rule_set = contract_file.load(
            {column: InputFile.from_path(path) for column, path in reference_paths.items()},
            find_input_files(history or []),
            read_options=read_options,
            price_list_file=InputFile.from_path(prices) if prices else None,
        )
        run_store = RunStore(get_home_directory())
        check_options = CheckOptions(
            rule_set, as_of=as_of, read_options=read_options, tolerance=tolerance
        ).resolve_defaults()
        output_options = OutputOptions(
            output_directory=out,
            use_subdirectories=has_several_files,
            save=save or bool(replace),
            user=get_os_user(),
            replace_run_id=replace,
            confirm_removal=confirm_replacement,
        )
        reporter = CheckReporter(
            rule_set.contract,
            as_json=as_json,
            has_several_files=has_several_files,
            alert_addresses=notify or [],
        )
        try:
            file_results = check_files(
                input_files,
                check_options,
                run_store,
                output_options,
                scheduler,
                on_progress,
                started_read,
            )
            for file_result in file_results:
                reporter.add_result(file_result)
        except ClusterError as error:
            raise reporter.report_interruption(error, len(input_files)) from error
    raise typer.Exit(reporter.report_totals(run_store if save or replace else None, report))


def _validate_output_paths(output_directory: Path | None, report_path: Path | None) -> None:
    if output_directory and output_directory.exists() and not output_directory.is_dir():
        raise ContractError(f"--out takes a directory, and {output_directory} is a file.")
    if report_path and report_path.is_dir():
        raise ContractError(f"--report takes a file, and {report_path} is a directory.")
