"""The `contract` commands."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kiosko_dq.cli import options, terminal
from kiosko_dq.errors import KioskoError
lazy from kiosko_dq.cli.draft_view import print_draft_preview
lazy from kiosko_dq.cli.presentation import print_run_changes
lazy from kiosko_dq.contract.file_paths import map_file_paths
lazy from kiosko_dq.contract.odcs.exporter import to_odcs
lazy from kiosko_dq.contract.odcs.importer import from_odcs
lazy from kiosko_dq.contract.serialization import to_yaml, update_contract
lazy from kiosko_dq.files.atomic_write import write_atomically
lazy from kiosko_dq.files.directories import get_home_directory, get_os_user
lazy from kiosko_dq.files.input_files import InputFile
lazy from kiosko_dq.profiling.roles.doubts import VoidValue
lazy from kiosko_dq.services import source_management, source_transfer
lazy from kiosko_dq.services.draft_contracts import draft_from_files
lazy from kiosko_dq.storage.contract_file import ContractFile, decode_text, list_contract_paths
lazy from kiosko_dq.storage.contract_tables import is_stored_table
lazy from kiosko_dq.storage.run_store import RunStore
lazy from kiosko_dq.storage.source_pack import PACK_SUFFIX, SourcePack, is_pack

contract = typer.Typer(no_args_is_help=True, help="Draft contracts, and save and move sources.")
SourceArgument = Annotated[str, Argument(metavar="NAME_OR_FILE")]


@contract.command("draft")
def draft_contract(
    files: options.Files,
    name: Annotated[str | None, Option(help="By default, from the file names.")] = None,
    role: Annotated[
        list[str] | None,
        Option(metavar="ROLE=COLUMN", help="Set or confirm a role. ROLE= clears it. Repeatable."),
    ] = None,
    void: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Count lines with this value as 0. Repeatable."),
    ] = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
) -> None:
    """Print a cautious contract for files like these, with them as its price history."""
    read_options = options.parse_read_options(
        encoding, separator, header_line, sheet, decimal, date_order
    )
    if any("=" not in assignment for assignment in role or ()):
        raise typer.BadParameter("write ROLE=COLUMN, such as price=Amount.", param_hint="--role")
    roles = dict(assignment.split("=", 1) for assignment in role or ())
    if any("=" not in assignment for assignment in void or ()):
        raise typer.BadParameter("write COLUMN=VALUE, such as Status=Lapsed.", param_hint="--void")
    void_values = [VoidValue(*assignment.split("=", 1)) for assignment in void or ()]
    with terminal.show_progress_bar("Profiling") as on_progress:
        draft = draft_from_files(
            files,
            read_options,
            name,
            roles,
            lambda fraction: on_progress(fraction / 2),
            void_values=void_values,
        )
    terminal.print_text(to_yaml(draft.contract))
    print_draft_preview(draft.preview)


@contract.command("save")
def save_contract(
    file: Annotated[Path, Argument(help="A contract's YAML, or a packed source.")],
    name: Annotated[str | None, Option(help="By default, the name in the file.")] = None,
) -> None:
    """Save a contract, with its baseline and references, as a named source."""
    if file.is_file() and is_pack(InputFile.from_path(file)):
        pack = SourcePack.from_file(InputFile.from_path(file))
        name = name or pack.rule_set.contract.name
        run_store = RunStore(get_home_directory())
        print_run_changes(source_transfer.save_pack(run_store, pack, name, get_os_user()), print)
        terminal.print_error(f"It holds {_describe_pack(pack)}")
    else:
        contract_file = ContractFile.find(file)
        name = name or contract_file.contract.name
        rule_set = contract_file.load()
        rule_set = replace(rule_set, contract=update_contract(rule_set.contract, name=name))
        run_store = RunStore(get_home_directory())
        changes = source_management.save_source(
            run_store, rule_set, contract_file.text, user=get_os_user()
        )
        print_run_changes(changes, print)
    print(f"Saved. Use it with --contract {name}")


@contract.command("alias")
def add_aliases(
    name: str,
    assignments: Annotated[list[str], Argument(metavar="COLUMN=ALIAS...")],
) -> None:
    """Let a source's files use another name for a column, and validate its blocked files again."""
    if any("=" not in assignment for assignment in assignments):
        raise typer.BadParameter("write COLUMN=ALIAS, such as unit_price=item_price.")
    aliases = dict(assignment.split("=", 1) for assignment in assignments)
    run_store = RunStore(get_home_directory())
    print_run_changes(
        source_management.save_aliases(run_store, name, aliases, get_os_user()), print
    )
    print(terminal.to_printable(f"Files of {name} may now use {', '.join(aliases.values())}."))


@contract.command("pack")
def pack_source(
    source: SourceArgument,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default, NAME.source.zip.")] = None,
) -> None:
    """Write a whole source as one file, for `contract save` on another machine."""
    contract_file = ContractFile.find(source)
    run_store = RunStore(get_home_directory())
    pack = source_transfer.build_pack(
        run_store.load_snapshot(), contract_file.load(), contract_file.text
    )
    output_path = out or Path(contract_file.contract.name + PACK_SUFFIX)
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(pack.to_bytes())
    print(terminal.to_printable(f"Wrote {output_path}, with {_describe_pack(pack)}"))


@contract.command("rename")
def rename_source(name: str, new_name: str) -> None:
    """Rename a source. Its runs, decisions and learned prices follow."""
    source_management.rename_source(RunStore(get_home_directory()), name, new_name)
    print(f"Renamed. Use it with --contract {new_name}. The old name leads to it too.")


@contract.command("delete")
def delete_source(
    name: str, yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False
) -> None:
    """Delete a saved source. Its runs stay."""
    run_store = RunStore(get_home_directory())
    terminal.print_error(source_management.describe_deletion(run_store.load_snapshot(), name))
    if not yes:
        terminal.require_confirmation(f"Delete {name}?")
    source_management.delete_source(run_store, name)
    print(f"The source {name} is deleted.")


@contract.command("export")
def export_odcs(source: SourceArgument) -> None:
    """Print a contract in the Open Data Contract Standard."""
    contract_file = ContractFile.find(source)
    try:
        run_store = RunStore(get_home_directory())
        omitted = source_transfer.describe_omitted_data(
            run_store.load_snapshot(), contract_file.load()
        )
    except KioskoError:
        omitted = "the files that it names"

    def to_relative_path(file_path: str) -> str:
        directory = contract_file.directories[0]
        if Path(file_path).is_relative_to(directory):
            return Path(file_path).relative_to(directory).as_posix()
        return file_path

    document = to_odcs(map_file_paths(contract_file.contract, to_relative_path))
    terminal.print_text(source_transfer.with_omission_note(document, omitted))
    if omitted:
        terminal.print_error(f"Left out: {omitted}. `contract pack` writes the whole source.")


@contract.command("import")
def import_odcs(file: Annotated[Path, Argument(exists=True, dir_okay=False)]) -> None:
    """Print an Open Data Contract Standard file as a contract, and list what is not enforced."""
    imported, unenforced = from_odcs(decode_text(file.read_bytes()), os.environ)
    directories = [file.absolute().parent]
    if source_path := list_contract_paths().get(imported.name):
        directories.append(source_path.absolute().parent)

    def to_absolute_path(file_path: str) -> str:
        """Resolve `file_path` now, because the printed contract can be saved anywhere."""
        if Path(file_path).anchor:
            return file_path
        for directory in directories:
            if (directory / file_path).exists():
                return str(directory / file_path)
        if is_stored_table(file_path):
            terminal.print_error(f"{file_path} stayed with its source, so it is not used.")
        else:
            terminal.print_error(f"{file_path} was not found. Put it beside the contract.")
        return file_path

    terminal.print_text(to_yaml(map_file_paths(imported, to_absolute_path)))
    for note in unenforced:
        terminal.print_error(f"Not enforced: {note}")


def _describe_pack(pack: SourcePack) -> str:
    contents = source_transfer.describe_contents(pack)
    return f"{contents}. {source_transfer.describe_exclusions(pack.rule_set)}"
