"""Serializes a whole source as one ZIP file, called a pack.

A pack is untrusted input. It is read in memory by fixed entry names, and no name in it is used as
a path. Its tables are CSV, whose size bounds their memory use, unlike Parquet.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl
from pydantic import ValidationError

from kiosko_dq.contract.file_paths import get_base_name, map_file_paths
from kiosko_dq.contract.serialization import (
    MAX_CONTRACT_BYTES,
    parse_contract,
    to_yaml,
    update_contract,
)
from kiosko_dq.errors import ContractError, SettingError
from kiosko_dq.files import zip_archives
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.pricing.learned_prices import DAILY_PRICES_SCHEMA
from kiosko_dq.ruleset.auxiliary_tables import PRICE_LIST_SCHEMA
from kiosko_dq.ruleset.decisions import Decision, DecisionLog
from kiosko_dq.ruleset.history_counts import HISTORY_COUNTS_SCHEMA, HistoryCounts
from kiosko_dq.ruleset.reference_table import ReferenceTable, list_match_columns
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.contract_file import CONTRACT_FILE_NAME, decode_text
from kiosko_dq.table.formula_escaping import escape_formulas, unescape_formulas

PACK_SUFFIX = ".source.zip"
# These limits bound the memory and the time that reading a pack can take.
MAX_PACK_BYTES = 512 << 20
MAX_TABLE_LINES = 5_000_000
_MAX_DECISIONS = 200_000
_MAX_REFERENCES = 200

_DECISIONS_ENTRY = "decisions.jsonl"
_HISTORY_ENTRY = "history.csv"
_REFERENCES_ENTRY = "references.csv"
_COMBINATIONS_ENTRY = "combinations.csv"
"""Only a source with `also_match` has this entry. Each `row` is a JSON list of text."""
_PRICE_LIST_ENTRY = "price_list.csv"
_DAILY_PRICES_ENTRY = "learned.csv"
_TABLE_SCHEMAS = {
    _HISTORY_ENTRY: HISTORY_COUNTS_SCHEMA,
    _REFERENCES_ENTRY: pl.Schema(dict.fromkeys(("column", "table", "value"), pl.String)),
    _COMBINATIONS_ENTRY: pl.Schema(dict.fromkeys(("column", "row"), pl.String)),
    _PRICE_LIST_ENTRY: PRICE_LIST_SCHEMA,
    _DAILY_PRICES_ENTRY: DAILY_PRICES_SCHEMA,
}


@dataclass(frozen=True)
class SourcePack:
    """Everything that another home needs to validate files as this one does."""

    rule_set: RuleSet
    """The contract with its tables and decisions."""
    text: str
    """The contract's YAML, whose comments are kept."""
    daily_prices: pl.DataFrame
    """The prices learned on each day, as DAILY_PRICES_SCHEMA."""

    def to_bytes(self) -> bytes:
        """Return the ZIP file."""
        rule_set = self.rule_set
        tables = {
            _HISTORY_ENTRY: rule_set.history.counts,
            _REFERENCES_ENTRY: _to_references_frame(rule_set.references),
            _PRICE_LIST_ENTRY: rule_set.price_list,
            _DAILY_PRICES_ENTRY: self.daily_prices,
        }
        if (combinations := _to_combinations_frame(rule_set.references)).height:
            tables[_COMBINATIONS_ENTRY] = combinations
        # A downloaded contract may name a reference table that this home never had.
        declared = rule_set.contract.references.items()
        references = {name: table for name, table in declared if name in rule_set.references}
        contract = update_contract(rule_set.contract, references=references)
        contract = map_file_paths(contract, get_base_name)
        entries = {
            CONTRACT_FILE_NAME: to_yaml(contract, self.text).encode(),
            _DECISIONS_ENTRY: rule_set.decisions.to_json_lines().encode(),
            **{name: _serialize_table(name, table) for name, table in tables.items()},
        }
        _enforce_limit(
            "The source's size in bytes", sum(map(len, entries.values())), MAX_PACK_BYTES
        )
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zip_file:
            for name, data in entries.items():
                zip_file.writestr(name, data)
        return buffer.getvalue()

    @classmethod
    def from_file(cls, file: InputFile) -> SourcePack:
        """Read a pack, or raise ContractError if it is damaged or over a limit."""
        entries = _read_entries(file)
        contract_data = entries[CONTRACT_FILE_NAME]
        _enforce_limit("The contract's size in bytes", len(contract_data), MAX_CONTRACT_BYTES)
        text = decode_text(contract_data)
        contract = map_file_paths(parse_contract(text), get_base_name)
        tables = {name: _parse_table(name, entries.get(name)) for name in _TABLE_SCHEMAS}
        references = _from_references_frame(tables[_REFERENCES_ENTRY])
        fits_contract = contract.references.keys() <= references.keys() <= contract.columns.keys()
        if not fits_contract or not _has_valid_rows(tables):
            raise _build_damage_error("its tables")
        for name, declaration in contract.references.items():
            if declaration.also_match:
                rows = tables[_COMBINATIONS_ENTRY].filter(column=name)["row"]
                combinations = _parse_combinations(rows, len(declaration.also_match))
                references[name] = replace(references[name], combinations=combinations)
        rule_set = RuleSet(
            contract,
            references=references,
            history=HistoryCounts(tables[_HISTORY_ENTRY]),
            price_list=tables[_PRICE_LIST_ENTRY],
            decisions=_parse_decisions(entries[_DECISIONS_ENTRY]),
        )
        return cls(rule_set, text, tables[_DAILY_PRICES_ENTRY])


def is_pack(file: InputFile) -> bool:
    """Return whether `file` is a ZIP file, as opposed to a contract's text."""
    with file.open() as stream:
        return stream.read(4).startswith(zip_archives.ZIP_SIGNATURES)


def _to_references_frame(references: Mapping[str, ReferenceTable]) -> pl.DataFrame:
    """Return a row for each valid value. An empty table has one row with a null value."""
    frames = [
        pl.select(
            column=pl.lit(name), table=pl.lit(reference.name), value=reference.values.implode()
        ).explode("value", empty_as_null=True)
        for name, reference in references.items()
    ]
    return pl.concat([_TABLE_SCHEMAS[_REFERENCES_ENTRY].to_frame(), *frames])


def _from_references_frame(frame: pl.DataFrame) -> dict[str, ReferenceTable]:
    _enforce_limit("The number of references", frame["column"].n_unique(), _MAX_REFERENCES)
    return {
        str(name): ReferenceTable(rows["table"][0] or "table", rows["value"].drop_nulls())
        for (name,), rows in frame.group_by("column", maintain_order=True)
    }


def _to_combinations_frame(references: Mapping[str, ReferenceTable]) -> pl.DataFrame:
    rows = [
        (name, json.dumps(row))
        for name, reference in references.items()
        for row in reference.combinations.iter_rows()
    ]
    return pl.DataFrame(rows, _TABLE_SCHEMAS[_COMBINATIONS_ENTRY], orient="row")


def _parse_combinations(rows: pl.Series, matched_count: int) -> pl.DataFrame:
    names = ["value", *list_match_columns(matched_count)]
    try:
        lists = rows.str.json_decode(pl.List(pl.String))
        return pl.DataFrame({name: lists.list.get(index) for index, name in enumerate(names)})
    except pl.exceptions.PolarsError as error:
        raise _build_damage_error(_COMBINATIONS_ENTRY) from error


def _has_valid_rows(tables: Mapping[str, pl.DataFrame]) -> bool:
    is_valid_price = (pl.col("price") > 0) & pl.col("price").is_finite()
    is_valid_count = (pl.col("rows") > 0) & is_valid_price.fill_null(True)
    has_file = pl.col("file").is_not_null() & pl.col("fingerprint").is_not_null()
    predicates = {
        _HISTORY_ENTRY: is_valid_count & has_file,
        _PRICE_LIST_ENTRY: is_valid_price & pl.col("product").is_not_null(),
        _DAILY_PRICES_ENTRY: is_valid_count | pl.col("price").is_null(),
    }
    return all(
        tables[name].filter(predicate).height == tables[name].height
        for name, predicate in predicates.items()
    )


def _read_entries(file: InputFile) -> dict[str, bytes]:
    entry_names = [CONTRACT_FILE_NAME, _DECISIONS_ENTRY, *_TABLE_SCHEMAS]
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as zip_file:
            if _COMBINATIONS_ENTRY not in zip_file.namelist():
                entry_names.remove(_COMBINATIONS_ENTRY)
            entries = [zip_file.getinfo(name) for name in entry_names]
            total_bytes = sum(entry.file_size for entry in entries)
            _enforce_limit("The unpacked size in bytes", total_bytes, MAX_PACK_BYTES)
            # Python decompresses the other methods with no bound on memory.
            methods = {entry.compress_type for entry in entries}
            if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise _build_damage_error("its compression method")
            # With a length, no more is decompressed than the entry declares.
            return {
                entry.filename: zip_file.open(entry).read(entry.file_size + 1) for entry in entries
            }
    except KeyError as error:
        raise ContractError(
            f"This is not a packed source. Its name would end in {PACK_SUFFIX}."
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise _build_damage_error("the ZIP") from error


def _serialize_table(entry_name: str, table: pl.DataFrame) -> bytes:
    _enforce_limit(f"The number of lines in {entry_name}", table.height, MAX_TABLE_LINES)
    table = table.select(*_TABLE_SCHEMAS[entry_name])
    escaped_columns = [escape_formulas(column) for column in table if column.dtype == pl.String]
    return table.with_columns(escaped_columns).write_csv().encode()


def _parse_table(entry_name: str, data: bytes | None) -> pl.DataFrame:
    schema = _TABLE_SCHEMAS[entry_name]
    if data is None:
        return schema.to_frame()
    _enforce_limit(f"The number of lines in {entry_name}", data.count(b"\n") - 1, MAX_TABLE_LINES)
    # The header check also refuses compressed data, which Polars would decompress.
    if not data.startswith(",".join(schema).encode() + b"\n"):
        raise _build_damage_error(entry_name)
    try:
        table = pl.read_csv(data, schema=schema)
    except pl.exceptions.PolarsError as error:
        raise _build_damage_error(entry_name) from error
    for column in table:
        if column.dtype == pl.Date and not column.dt.year().is_between(1, 9999).all():
            raise _build_damage_error(entry_name)
    return table.with_columns(
        unescape_formulas(column) for column in table if column.dtype == pl.String
    )


def _parse_decisions(data: bytes) -> DecisionLog:
    _enforce_limit("The number of decisions", data.count(b"\n"), _MAX_DECISIONS)
    try:
        decisions = tuple(map(Decision.model_validate_json, data.split(b"\n")[:-1]))
        # An undo can make any entry active, so each must yield a valid approval by itself.
        for decision in decisions:
            _ = DecisionLog((decision,)).approvals
    except (ValidationError, SettingError) as error:
        raise _build_damage_error(_DECISIONS_ENTRY) from error
    line_numbers = (line for decision in decisions for _, line in decision.set_aside)
    if any(not 0 <= line_number < 2**32 for line_number in line_numbers):
        raise _build_damage_error(_DECISIONS_ENTRY)
    return DecisionLog(decisions)


def _enforce_limit(subject: str, value: int, limit: int) -> None:
    if value > limit:
        raise ContractError(f"{subject} is over a packed source's limit of {limit:,}.")


def _build_damage_error(part: str) -> ContractError:
    return ContractError(f"The packed source is damaged, in {part}. Ask for it again.")
