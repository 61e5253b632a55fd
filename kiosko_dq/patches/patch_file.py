"""Reads a patch file, which is an edited quarantine file, as patches to its deliveries."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import get_args

import polars as pl

from kiosko_dq.contract.column_matching import match_columns
from kiosko_dq.contract.model import Contract
from kiosko_dq.delivery.model import Patch
from kiosko_dq.delivery.row_hashes import get_key_columns
from kiosko_dq.patches.cell_changes import ChangedCell, EditResolver, interpret_texts
from kiosko_dq.rules.outcomes import RESOLVED_CODE_SUFFIX, format_rule_code
from kiosko_dq.table.dq_columns import ORIGIN, ORIGINAL_CELLS, RAW_TEXT, READ_OPTIONS, RULES
from kiosko_dq.table.reading import DateOrder, DecimalMark, Reading
from kiosko_dq.table.table import Table, normalize_column_name

UNCHECKED_CODE = "unchecked"
"""The code of a row whose file was refused for its columns. A patch file adds it as a new row."""
_ORIGIN_PATTERN = re.compile(r"(\w+)-L(\d+)")
_DUPLICATE_KINDS = ("resend", "duplicated_batch")

_Origin = tuple[str, int]
"""A delivery's id and a line number in that delivery."""


@dataclass(frozen=True)
class DeliveryPatches:
    """The patches that a patch file holds for one delivery."""

    delivery_id: str
    patches: list[Patch]
    read_options: Reading
    """The decimal mark and date order of the delivery's original file."""


@dataclass(frozen=True)
class _EditedRow:
    """A row of a patch file that came from a line of some delivery."""

    delivery_id: str
    line: int
    cells: Mapping[str, str]
    original_cells: Mapping[str, str]
    rule_codes: list[str]
    raw_text: str
    format_names: str
    """Its `dq_reading`, such as `comma day-first`."""


def format_origin(delivery_id: pl.Expr, line: pl.Expr) -> pl.Expr:
    """Return the `dq_origin` of rows, which identifies each row's delivery and line."""
    return pl.format("{}-L{}", delivery_id, line)


def parse_patch_file(
    table: Table,
    contract: Contract,
    read_options: Reading,
    load_original_cells: Callable[[str], Mapping[int, Mapping[str, str]]] = lambda delivery_id: {},
) -> list[DeliveryPatches]:
    """Return the patches in `table`, grouped by delivery.

    Rows with no origin, such as those that a user added, form a new delivery, which comes last.
    `load_original_cells` returns a delivery's flagged cells by line. It is called for rows whose
    `dq_was` has been lost.
    """
    assert table.quarantine_metadata is not None
    edited_rows, added_rows = _split_rows(table, load_original_cells)
    format_names = {row.delivery_id: row.format_names for row in edited_rows}
    formats = {delivery_id: _parse_formats(names) for delivery_id, names in format_names.items()}
    changes = _find_cell_changes(
        edited_rows, table=table, contract=contract, read_options=read_options, formats=formats
    )

    rows_by_delivery: dict[str, list[_EditedRow]] = {}
    for row in edited_rows:
        rows_by_delivery.setdefault(row.delivery_id, []).append(row)
    results = [
        DeliveryPatches(delivery_id, _build_patches(rows, changes, contract), formats[delivery_id])
        for delivery_id, rows in rows_by_delivery.items()
    ]
    if added_rows:
        content = repr([(patch.was, patch.text) for patch in added_rows])
        delivery_id = f"R{len(added_rows)}x{hashlib.sha256(content.encode()).hexdigest()[:16]}"
        stated_formats = _parse_formats(" ".join(table.quarantine_metadata[READ_OPTIONS].unique()))
        results.append(
            DeliveryPatches(delivery_id, added_rows, read_options.with_defaults(stated_formats))
        )
    return results


def _split_rows(
    table: Table, load_original_cells: Callable[[str], Mapping[int, Mapping[str, str]]]
) -> tuple[list[_EditedRow], list[Patch]]:
    """Return the rows of `table` that have an origin, and the added rows as patches.

    A second row with the same origin is an added row if its cells differ, and is dropped if not.
    """
    assert table.quarantine_metadata is not None
    block = table.take_rows(pl.int_range(table.row_count, eager=True))
    malformed_texts = dict(table.malformed_rows.select("line", "text").iter_rows())
    edited_rows: dict[_Origin, _EditedRow] = {}
    added_rows = []
    for line, metadata, cells in zip(
        block.get_line_numbers(),
        table.quarantine_metadata.to_dicts(),
        block.to_frame(table.column_names).to_dicts(),
        strict=True,
    ):
        origin = None if UNCHECKED_CODE in metadata[RULES] else _parse_origin(metadata[ORIGIN])
        if origin and origin not in edited_rows:
            delivery_id, original_line = origin
            original_cells = (
                _parse_original_cells(metadata[ORIGINAL_CELLS])
                or load_original_cells(delivery_id).get(original_line)
                or cells
            )
            edited_rows[origin] = _EditedRow(
                delivery_id=delivery_id,
                line=original_line,
                cells=cells,
                original_cells=original_cells,
                rule_codes=metadata[RULES].split("|"),
                raw_text=metadata[RAW_TEXT],
                format_names=metadata[READ_OPTIONS],
            )
        elif not origin or edited_rows[origin].cells != cells:
            added_rows.append(
                Patch(line, cells, text=malformed_texts.get(line, metadata[RAW_TEXT]))
            )
    return list(edited_rows.values()), added_rows


def _parse_origin(text: str) -> _Origin | None:
    match = _ORIGIN_PATTERN.fullmatch(text)
    return (match[1], int(match[2])) if match else None


def _parse_original_cells(text: str) -> dict[str, str]:
    """Return the cells in a `dq_was` value, or an empty dictionary if it is damaged."""
    with suppress(ValueError, RecursionError):
        cells = json.loads(text)
        if isinstance(cells, dict) and all(isinstance(cell, str) for cell in cells.values()):
            return cells
    return {}


def _parse_formats(format_names: str) -> Reading:
    """Return the decimal mark and the date order, each if `format_names` has exactly one."""
    settings = {}
    for setting, choices in (("decimal", DecimalMark), ("date_order", DateOrder)):
        named_choices = set(format_names.split()) & set(get_args(choices))
        if len(named_choices) == 1:
            settings[setting] = named_choices.pop()
    return Reading.model_validate(settings)


def _find_cell_changes(
    rows: Sequence[_EditedRow],
    *,
    table: Table,
    contract: Contract,
    read_options: Reading,
    formats: Mapping[str, Reading],
) -> dict[_Origin, dict[str, str]]:
    """Return the new text of each cell whose value was edited, by origin and column name."""
    contract_names = {}
    patch_file_names = {normalize_column_name(name): name for name in table.column_names}
    for name, file_name in match_columns(table, contract).file_names.items():
        # The original cells may be under an alias, where the patch file has the contract's name.
        for spelling in (file_name, name, *contract.columns[name].aliases):
            contract_names[normalize_column_name(spelling)] = name
            patch_file_names.setdefault(normalize_column_name(spelling), file_name)
    differences = []
    for row in rows:
        for name, old_text in row.original_cells.items():
            patch_file_name = patch_file_names.get(normalize_column_name(name))
            if patch_file_name is not None and row.cells[patch_file_name] != old_text:
                differences.append((row, name, old_text, row.cells[patch_file_name]))
    old_values = interpret_texts([old_text for _, _, old_text, _ in differences])
    new_values = interpret_texts([new_text for _, _, _, new_text in differences])

    changed_cells = []
    for (row, name, _, _), old, new in zip(differences, old_values, new_values, strict=True):
        contract_name = contract_names.get(normalize_column_name(name))
        code_suffix = format_rule_code("", contract_name)
        cell = ChangedCell(
            line=row.line,
            column=name,
            type=contract.columns[contract_name].type if contract_name else "text",
            old=old,
            new=new,
            is_flagged=any(code.endswith(code_suffix) for code in row.rule_codes),
        )
        changed_cells.append(cell)

    is_workbook = not table.read_options.separator
    resolver = EditResolver(changed_cells, read_options, has_typed_numbers=is_workbook)
    changes: dict[_Origin, dict[str, str]] = {}
    for (row, *_), cell in zip(differences, changed_cells, strict=True):
        text = resolver.resolve_edit(cell, formats[row.delivery_id])
        if text is not None:
            changes.setdefault((row.delivery_id, row.line), {})[cell.column] = text
    return changes


def _build_patches(
    rows: Sequence[_EditedRow], changes: Mapping[_Origin, dict[str, str]], contract: Contract
) -> list[Patch]:
    """Return a patch for each of one delivery's `rows`.

    A row whose identifying columns are unchanged is still the same sale. It then stays a duplicate
    if it was one, and it resolves a key conflict if the user has deleted the other versions.
    """
    roles = contract.roles
    identifying_names = get_key_columns(contract) or [roles.order or roles.time or ""]
    identifying_columns = set(map(normalize_column_name, identifying_names))
    key_columns = identifying_columns
    if contract.key and contract.key.per_day:
        # The last column of such a key is the time, in which the copies of a key may differ.
        key_columns = set(
            map(normalize_column_name, [*contract.key.columns, *identifying_names[:-1]])
        )

    def get_original_key(row: _EditedRow) -> tuple[str, ...]:
        return tuple(
            text.strip()
            for name, text in row.original_cells.items()
            if normalize_column_name(name) in key_columns
        )

    may_change = contract.key.resend_may_change if contract.key else ()
    ignored_columns = set(map(normalize_column_name, may_change))
    versions_by_key: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for row in rows:
        version = tuple(
            text.strip()
            for name, text in row.original_cells.items()
            if normalize_column_name(name) not in ignored_columns
        )
        versions_by_key.setdefault(get_original_key(row), set()).add(version)

    patches = []
    for row in rows:
        row_changes = changes.get((row.delivery_id, row.line), {})
        patch = Patch(row.line, row.original_cells, row_changes, text=row.raw_text)
        # With no identifying columns, any edit makes the row another sale.
        is_another_sale = any(
            normalize_column_name(name) in identifying_columns or not any(identifying_names)
            for name in row_changes
        )
        if not is_another_sale:
            duplicate_kind = _find_duplicate_kind(row.rule_codes)
            is_conflict = any(code.partition(":")[0] == "collision" for code in row.rule_codes)
            is_only_version = len(versions_by_key[get_original_key(row)]) == 1
            is_chosen = is_conflict and is_only_version and duplicate_kind is None
            patch = replace(patch, repeats=duplicate_kind, chosen=is_chosen)
        patches.append(patch)
    return patches


def _find_duplicate_kind(rule_codes: Sequence[str]) -> str | None:
    """Return the kind of the first rule that says that another copy of the row counts."""
    for code in rule_codes:
        kind = code.partition(":")[0]
        if kind in _DUPLICATE_KINDS or code.endswith(f":{RESOLVED_CODE_SUFFIX}"):
            return kind
    return None
