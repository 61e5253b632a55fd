"""`kiosko_dq.check`, which runs the whole validation in one call, and its `Result`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.serialization import to_yaml
from kiosko_dq.errors import ContractError
from kiosko_dq.export.writers import drop_line_numbers
from kiosko_dq.files.input_files import InputFile, find_input_files
from kiosko_dq.reports.messages import format_headline
from kiosko_dq.rules.scorecard import Scorecard
from kiosko_dq.services.check_results import FileCheckResult, merge_counted_results
from kiosko_dq.services.ingestion import CheckOptions
from kiosko_dq.services.prepared_check import PreparedCheck
from kiosko_dq.storage.contract_file import DEFAULT_SOURCE, ContractFile, TableInput
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.table.frame_conversion import Frame, is_frame, to_polars
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.strict_json import to_json_compatible
from kiosko_dq.validation.result import ValidationResult, iter_quarantine_file_rows

type Data = str | Path | Frame


@dataclass(frozen=True)
class Result:
    """The outcome of `check`: a scorecard, the accepted rows and the quarantined rows."""

    validation_result: ValidationResult
    _summary: dict[str, Any]
    _revalidate: Callable[[float], Result]
    files: Sequence[Result] = ()
    """If a directory or a ZIP was checked, the result for each of its files."""

    @property
    def scorecard(self) -> Scorecard:
        return Scorecard.from_counts(self.validation_result.counts)

    @property
    def accepted(self) -> pl.DataFrame:
        """The accepted rows, with the contract's types."""
        return pl.concat(drop_line_numbers(self.validation_result.iter_accepted_rows()))

    @property
    def quarantined(self) -> pl.DataFrame:
        """The quarantined rows as text, with the `dq_` columns of a quarantine file."""
        return pl.concat(iter_quarantine_file_rows(self.validation_result))

    def at_tolerance(self, tolerance: float) -> Result:
        """Return the result at another price `tolerance`, without reading the data again."""
        return self._revalidate(tolerance)

    def to_json(self) -> dict[str, Any]:
        """Return the object that `kiosko-dq check --json` prints."""
        summary: dict[str, Any] = to_json_compatible(self._summary)
        return summary

    def __repr__(self) -> str:
        subject = "every file" if self.files else "the file"
        return f"<Result: {format_headline(self.scorecard, subject)}>"


def check(
    data: Data,
    contract: str | Path | Contract = DEFAULT_SOURCE,
    *,
    as_of: datetime | str | None = "now",
    tolerance: float | None = None,
    references: Mapping[str, Data] | None = None,
    history: Data | Sequence[Data] = (),
    reading: Reading = AUTO_DETECT,
) -> Result:
    """Validate a file, a frame, or the files of a directory or ZIP in name order.

    `contract` is a source's name, a contract file's path or a `Contract`. `references` (by column
    name), `history` and `tolerance` replace the contract's own. No saved run is read, and nothing
    is written.
    """
    if not isinstance(reading, Reading):
        raise ContractError(f"reading must be a kiosko_dq.Reading, not {type(reading).__name__}.")
    reference_tables = {name: _to_table_input(table) for name, table in (references or {}).items()}
    is_single_history = isinstance(history, str | Path) or is_frame(history)
    history_items: Any = [history] if is_single_history else history
    history_tables = [table for item in history_items for table in _list_table_inputs(item)]
    rule_set = _resolve_contract_file(contract).load(reference_tables, history_tables, reading)
    rule_set = replace(rule_set, can_withhold_partitions=False)

    options = CheckOptions(rule_set, as_of=as_of, read_options=reading, tolerance=tolerance)
    options = options.resolve_defaults()
    has_history_frame = any(isinstance(table, pl.DataFrame) for table in history_tables)
    tables = _list_table_inputs(data)
    prepared_check = PreparedCheck.from_tables(tables, options, has_frame_history=has_history_frame)

    path = Path(data) if isinstance(data, str | Path) else None
    if len(tables) == 1 and not (path and path.is_dir()):
        return _build_file_result(prepared_check, 0, tolerance)
    return _build_combined_result(prepared_check, path.name if path else "", tolerance)


def _build_file_result(files: PreparedCheck, file_index: int, tolerance: float | None) -> Result:
    return _wrap_file_result(
        files.preview(Snapshot.create_empty(), tolerance)[file_index], files, file_index
    )


def _wrap_file_result(file_result: FileCheckResult, files: PreparedCheck, index: int) -> Result:
    revalidate = partial(_build_file_result, files, index)
    return Result(file_result.result, file_result.summary, revalidate)


def _build_combined_result(files: PreparedCheck, name: str, tolerance: float | None) -> Result:
    file_results = files.preview(Snapshot.create_empty(), tolerance)
    combined = ValidationResult.concat(merge_counted_results(file_results), name)
    return Result(
        combined,
        combined.summary,
        partial(_build_combined_result, files, name),
        files=[
            _wrap_file_result(result, files, index) for index, result in enumerate(file_results)
        ],
    )


def _resolve_contract_file(contract: str | Path | Contract) -> ContractFile:
    if isinstance(contract, Contract):
        return ContractFile(to_yaml(contract), (Path.cwd(),))
    if not isinstance(contract, str | Path):
        raise ContractError(
            "contract must be a source's name, a path or a kiosko_dq.Contract, "
            f"not {type(contract).__name__}."
        )
    return ContractFile.find(contract)


def _to_table_input(data: Data) -> TableInput:
    return InputFile.from_path(data) if isinstance(data, str | Path) else to_polars(data)


def _list_table_inputs(data: Data) -> Sequence[TableInput]:
    """Return the tables of `data`. A directory or a ZIP may have several."""
    return find_input_files([Path(data)]) if isinstance(data, str | Path) else [to_polars(data)]
