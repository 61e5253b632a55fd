"""Finds the source that a file belongs to by its columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kiosko_dq.contract.column_matching import find_best_contracts
from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import ContractError, ReadError
from kiosko_dq.files.directories import get_home_directory
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers.reader import read_table_for_contract
from kiosko_dq.storage.contract_file import (
    DEFAULT_SOURCE,
    ContractFile,
    get_source_directory,
    list_contract_paths,
)
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.table import Table
lazy from kiosko_dq.services.source_management import exclude_unused_samples
lazy from kiosko_dq.storage.run_store import RunStore

# The header of a large text file is in its first bytes, so the rest need not be read twice.
_SAMPLE_BYTES = 64 << 10


class DetectedSource(NamedTuple):
    contract_file: ContractFile
    first_table: Table | None = None
    """The first file, if it had to be read whole and with no contract, as a workbook has to."""


class _Fit(NamedTuple):
    source_names: list[str]
    whole_table: Table | None = None


def detect_source(files: Sequence[InputFile], read_options: Reading) -> DetectedSource:
    """Return the contract of the source that fits the first of `files` that fits any.

    If none fits, it is the only saved source, or the default sample if none is saved, so that
    validation says what is wrong with the file. Raises ContractError if the choice is ambiguous.
    """
    paths = list_contract_paths()
    contracts = {name: _read_contract(name, path) for name, path in paths.items()}
    for file in files:
        names, whole_table = _find_fitting_sources(file, contracts, read_options)
        if len(names) > 1:
            catalog = RunStore(get_home_directory()).load_snapshot().catalog
            names = list(exclude_unused_samples(catalog, names))
        if len(names) > 1:
            raise ContractError(
                f"{file.name} fits several sources: {', '.join(names)}. Choose one with --contract."
            )
        if names:
            first_table = whole_table if file is files[0] else None
            return DetectedSource(ContractFile.from_path(paths[names[0]]), first_table)
    saved_names = [
        name for name, path in paths.items() if path.parent == get_source_directory(name)
    ]
    if len(saved_names) > 1:
        raise ContractError(
            f"No source fits {files[0].name}. Choose one with --contract: {', '.join(saved_names)}."
        )
    return DetectedSource(ContractFile.find(saved_names[0] if saved_names else DEFAULT_SOURCE))


def _read_contract(name: str, path: Path) -> Contract:
    """Read a source's contract. A damaged one is an error, since the file may belong to it."""
    try:
        return ContractFile.from_path(path).contract
    except ContractError as error:
        raise ContractError(
            f"The source {name} is damaged, in {path}. {error} "
            "Correct it, or choose another with --contract."
        ) from error


def _find_fitting_sources(
    file: InputFile, contracts: Mapping[str, Contract], read_options: Reading
) -> _Fit:
    """Return the best fits for `file` as detected, or else as some contract says to read it."""
    contract_by_layout = {
        contract.reading.to_layout_options(): contract for contract in contracts.values()
    }
    contract_by_layout.pop(Reading(), None)
    for layout_contract in (None, *contract_by_layout.values()):
        with suppress(ReadError):
            sample = _read_first_rows(file, layout_contract, read_options)
            table = sample or read_table_for_contract(layout_contract, file, read_options)
            if best_contracts := find_best_contracts(table, contracts.values()):
                names = [name for name, contract in contracts.items() if contract in best_contracts]
                return _Fit(names, None if sample or layout_contract else table)
    return _Fit([])


def _read_first_rows(
    file: InputFile, contract: Contract | None, read_options: Reading
) -> Table | None:
    """Read the start of `file`. Return None if it is small or cannot be read in part."""
    if file.size > _SAMPLE_BYTES:
        with file.open() as stream, suppress(ReadError):
            sample = stream.read(_SAMPLE_BYTES)
            whole_lines = InputFile(file.name, sample[: sample.rfind(b"\n") + 1])
            return read_table_for_contract(contract, whole_lines, read_options)
    return None
