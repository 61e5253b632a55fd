"""Writes a rule set as a self-contained directory: the contract, and a copy of each table."""

import hashlib
import io
from pathlib import Path

import polars as pl

from kiosko_dq.contract.model import PriceList, Reference
from kiosko_dq.contract.serialization import to_yaml
from kiosko_dq.files.atomic_write import sanitize_file_name
from kiosko_dq.ruleset.reference_table import ReferenceTable
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.contract_file import CONTRACT_FILE_NAME
from kiosko_dq.storage.contract_tables import (
    STORED_HASH_LENGTH,
    STORED_PRICE_COLUMNS,
    STORED_VALUE_COLUMN,
    get_origin_path,
)


def serialize_source(rule_set: RuleSet, template: str | None = None) -> dict[str, bytes]:
    """Return the files of a source's directory by relative path, with the contract last.

    The contract keeps the comments of the YAML `template`, and names the stored tables.
    """
    files: dict[str, bytes] = {}

    def add_table(
        frame: pl.DataFrame, name: str, origin: Reference | PriceList | None = None
    ) -> str:
        buffer = io.BytesIO()
        frame.write_parquet(buffer)
        content_hash = hashlib.sha256(buffer.getvalue()).hexdigest()[:STORED_HASH_LENGTH]
        relative_path = f"{content_hash}/{sanitize_file_name(name)}.parquet"
        files[relative_path] = buffer.getvalue()
        if origin:
            files[get_origin_path(Path(relative_path)).as_posix()] = (
                origin.model_dump_json().encode()
            )
        return relative_path

    references = {}
    for name, reference in rule_set.references.items():
        also_match = {}
        if reference.combinations.width:
            matched_names = rule_set.contract.references[name].also_match
            also_match = dict(zip(matched_names, reference.combinations.columns[1:], strict=True))
        file_path = add_table(_to_stored_frame(reference), reference.name, reference.origin)
        references[name] = Reference(
            file=file_path, column=STORED_VALUE_COLUMN, also_match=also_match
        )
    baseline = None
    if rule_set.history.counts.height:
        baseline = add_table(rule_set.history.counts, "baseline")
    price_list = None
    if rule_set.price_list.height:
        frame = rule_set.price_list.rename(STORED_PRICE_COLUMNS)
        file_path = add_table(frame, "price_list", rule_set.price_list_origin)
        price_list = PriceList(file=file_path, **STORED_PRICE_COLUMNS)
    prices = rule_set.contract.prices.model_copy(
        update={"history": (), "baseline": baseline, "list": price_list}
    )
    contract = rule_set.contract.model_copy(update={"references": references, "prices": prices})
    files[CONTRACT_FILE_NAME] = to_yaml(contract, template).encode()
    return files


def write_source(directory: Path, rule_set: RuleSet, template: str | None = None) -> None:
    """Write `rule_set` to `directory`. This is not atomic, so stage it and rename it afterwards."""
    for relative_path, data in serialize_source(rule_set, template).items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def _to_stored_frame(reference: ReferenceTable) -> pl.DataFrame:
    """Return STORED_VALUE_COLUMN, any matched columns and, if the table has names, `name`."""
    frame = reference.values.to_frame("value")
    if reference.combinations.width:
        frame = reference.combinations
    if reference.display_names.height:
        frame = frame.join(reference.display_names, on="value", how="left", maintain_order="left")
    return frame.rename({"value": STORED_VALUE_COLUMN})
