"""Column aliases: suggests them for a file with renamed columns, and applies them to rows."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from difflib import SequenceMatcher

import polars as pl

from kiosko_dq.contract.column_matching import match_columns, resolve_column_name
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.serialization import update_contract
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.errors import AmbiguousFormatError
from kiosko_dq.table.reading import AUTO_DETECT
from kiosko_dq.table.table import Table, normalize_column_name
lazy from kiosko_dq.contract.pandera_schema import get_column_validator

_SAMPLE_ROW_COUNT = 1_000
# A file may have some bad rows, so a renamed column need not be valid in all of them.
_MIN_VALID_RATIO = 0.75
# A file with more unknown columns than this is another export, not a renamed one.
_MAX_CANDIDATE_COUNT = 30


def suggest_aliases(table: Table, contract: Contract) -> dict[str, str]:
    """Map each required column that `table` lacks to the unknown column that best fits it.

    A candidate's values must satisfy the column's type and rules. Among those, a similar name and
    the same position decide. A file that lacks most of the contract's columns gets no suggestion.
    """
    column_match = match_columns(table, contract)
    is_other_export = len(column_match.missing) > len(column_match.file_names)
    if is_other_export or len(column_match.unexpected) > _MAX_CANDIDATE_COUNT:
        return {}
    sample_rows = pl.int_range(min(table.row_count, _SAMPLE_ROW_COUNT), eager=True)
    sample = table.take_rows(sample_rows).to_frame(table.column_names)

    def score_pair(pair: tuple[str, str]) -> float:
        name, file_name = pair
        similarity = SequenceMatcher(None, name.lower(), file_name.lower()).ratio()
        has_same_position = list(contract.columns).index(name) == table.column_names.index(
            file_name
        )
        return similarity + 1 if has_same_position else similarity

    pairs = [(name, other) for name in column_match.missing for other in column_match.unexpected]
    suggestions: dict[str, str] = {}
    for name, file_name in sorted(pairs, key=score_pair, reverse=True):
        is_available = name not in suggestions and file_name not in suggestions.values()
        if is_available and _has_fitting_values(sample[file_name], contract, name):
            suggestions[name] = file_name
    return {name: suggestions[name] for name in column_match.missing if name in suggestions}


def describe_alias_suggestions(suggestions: Mapping[str, str], source_name: str) -> str:
    """Return the sentences that offer `suggestions`, with the command that adds them."""
    fits = ", and ".join(f"{alias} fit {name}" for name, alias in suggestions.items())
    arguments = [f"{name}={alias}" for name, alias in suggestions.items()]
    command = shlex.join(["kiosko-dq", "contract", "alias", source_name, *arguments])
    return f"The values of {fits}. If that is a rename, add it as an alias: {command}"


def add_aliases(contract: Contract, aliases: Mapping[str, str]) -> Contract:
    """Return `contract` with the alias `aliases[name]` added to each column `name`."""
    columns = {name: dict(column) for name, column in contract.columns.items()}
    for name, alias in aliases.items():
        column = columns[resolve_column_name(contract, name)]
        column["aliases"] = list(dict.fromkeys([*column["aliases"], alias]))
    return update_contract(contract, columns=columns)


def rename_aliased_columns(rows: pl.DataFrame, contract: Contract) -> pl.DataFrame:
    """Give each column of `rows` that is named by an alias the contract's name for it.

    Where `rows` has several names of one column, as rows from several runs do, they are merged.
    """
    for name, column in contract.columns.items():
        if not column.aliases:
            continue
        keys = [normalize_column_name(spelling) for spelling in (name, *column.aliases)]
        variants = [values for values in rows if normalize_column_name(values.name) in keys]
        if not variants:
            continue
        index = rows.get_column_index(variants[0].name)
        variants.sort(key=lambda values: keys.index(normalize_column_name(values.name)))
        # A variant that was accepted unparsed, as an unknown column, cannot merge with a typed one.
        is_text = variants[0].dtype == pl.String
        variants = [values for values in variants if (values.dtype == pl.String) == is_text]
        merged = pl.select(pl.coalesce(variants)).to_series().alias(name)
        merged_names = {values.name for values in variants}
        other_columns = [values for values in rows if values.name not in merged_names]
        rows = pl.DataFrame([*other_columns[:index], merged, *other_columns[index:]])
    return rows


def _has_fitting_values(text: pl.Series, contract: Contract, name: str) -> bool:
    """Return whether most cells of `text` are valid values of the contract's column `name`."""
    column = contract.columns[name]
    table = Table.from_frame(text.to_frame(name))
    block = next(TypedTable(replace(table, read_options=AUTO_DETECT), contract).iter_blocks())
    # A conditional or per-order column is empty in many valid rows.
    expected_count = len(block)
    if column.when or column.per_order:
        expected_count = block.get_text(name).to_series().count()
    try:
        values = block.get_typed(name).to_series().drop_nulls()
    except AmbiguousFormatError:
        return True
    is_valid = pl.repeat(True, len(values), eager=True)
    for _, _, has_failed in get_column_validator(column, contract.time_zone).validate_values(
        values
    ):
        is_valid &= ~has_failed
    return is_valid.sum() >= max(_MIN_VALID_RATIO * expected_count, 1)
