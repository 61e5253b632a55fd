"""Reads the tables that a contract names: reference tables, history files and price lists."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from kiosko_dq.contract.column_matching import index_column_names
from kiosko_dq.contract.model import Contract, PriceList, Reference
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.errors import AmbiguousFormatError, ContractError, ReadError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers.reader import read_table_for_contract
from kiosko_dq.ruleset.auxiliary_tables import (
    PRICE_LIST_SCHEMA,
    parse_control_totals,
    parse_price_list,
)
from kiosko_dq.ruleset.history_counts import HistoryCounts
from kiosko_dq.ruleset.reference_table import ReferenceTable
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.table import Table, normalize_column_name
from kiosko_dq.table.table_hash import compute_table_hash

# Lazy, so that the command line can read a file while pandera is imported.
lazy from kiosko_dq.pricing.history_files import count_history_file

TableInput = InputFile | pl.DataFrame

# Saving a source stores each table as `<content hash>/<name>.parquet`, with these column names.
STORED_HASH_LENGTH = 12
STORED_VALUE_COLUMN = "dq_value"
STORED_PRICE_COLUMNS = {name: f"dq_{name}" for name in PRICE_LIST_SCHEMA}


def is_stored_table(path: str) -> bool:
    """Return whether `path`, as a contract names it, is a table that saving a source wrote."""
    return bool(re.fullmatch(rf"[0-9a-f]{{{STORED_HASH_LENGTH}}}/[^/]+\.parquet", path))


def read_stored_table(path: Path, schema: pl.Schema, *, contract_key: str) -> pl.DataFrame:
    """Read a stored baseline or price list as `schema`. An error names `contract_key`."""
    try:
        table = pl.read_parquet(path, glob=False)
        return table.rename(lambda name: name.removeprefix("dq_")).select(*schema).cast(schema)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise ContractError(
            f"{contract_key}: {path.name} is not a table that saving a source wrote. "
            "List sales files under prices.history, and a price list with its own columns."
        ) from error


def get_origin_path(stored_path: Path) -> Path:
    """Return the path of the JSON file that says where a stored table was read from."""
    return stored_path.with_suffix(".origin.json")


def read_origin[Origin: (Reference, PriceList)](
    stored_path: Path, model: type[Origin]
) -> Origin | None:
    """Return the declaration of the file behind a stored table, or None if none is recorded."""
    try:
        return model.model_validate_json(get_origin_path(stored_path).read_bytes())
    except OSError, ValueError:
        return None


def read_reference_table(
    file: TableInput, column_names: Sequence[str], declaration: Reference
) -> ReferenceTable:
    """Read the valid values of a contract column, whose name and aliases are `column_names`."""

    def parse_table(table: Table) -> ReferenceTable:
        table_keys = index_column_names(table.column_names)
        names_in_table = (
            name for name in column_names if normalize_column_name(name) in table_keys
        )
        return ReferenceTable.from_table(
            table,
            declaration.column or next(names_in_table, column_names[0]),
            exact_name=bool(declaration.column),
            matched_columns=list(declaration.also_match.values()),
        )

    reference = _read_and_parse(file, "reference", parse_table)
    if declaration.column == STORED_VALUE_COLUMN:
        return replace(reference, name=reference.name.removesuffix(".parquet"))
    return reference


def read_price_list(file: TableInput, contract: Contract, products: pl.Series) -> pl.DataFrame:
    """Read a price list as PRICE_LIST_SCHEMA. `products` identify its product column."""
    parse = partial(parse_price_list, contract=contract, products=products)
    return _read_and_parse(file, "price list", parse)


def read_control_totals(file: TableInput, contract: Contract) -> pl.DataFrame:
    """Read a table of control totals, as the columns `store`, `day` and `total`."""
    parse = partial(parse_control_totals, contract=contract)
    return _read_and_parse(file, "table of till totals", parse)


def read_history(
    file: TableInput, contract: Contract, read_options: Reading = AUTO_DETECT
) -> HistoryCounts:
    """Count the sales in a history file.

    `read_options` are those of the file being validated. They apply only where the history file
    is ambiguous.
    """
    formats = Reading(decimal=read_options.decimal, date_order=read_options.date_order)
    contract = contract.model_copy(update={"reading": formats.with_defaults(contract.reading)})

    def count_sales(table: Table) -> HistoryCounts:
        return count_history_file(TypedTable(table, contract), compute_table_hash(table))

    return _read_and_parse(file, "history", count_sales, contract=contract)


def _read_and_parse[Parsed](
    file: TableInput,
    purpose: str,
    parse: Callable[[Table], Parsed],
    *,
    contract: Contract | None = None,
) -> Parsed:
    """Apply `parse` to the table in `file`. An error names the file and its `purpose`."""
    name = file.name if isinstance(file, InputFile) else f"the {purpose} frame"
    try:
        if isinstance(file, InputFile):
            return parse(read_table_for_contract(contract, file))
        return parse(Table.from_frame(file, name))
    except AmbiguousFormatError as error:
        question = f"In the {purpose} {name}, {error.question}"
        raise AmbiguousFormatError(question, error.setting, error.choices) from error
    except ReadError as error:
        raise ContractError(f"The {purpose} {name} cannot be read. {error}") from error
