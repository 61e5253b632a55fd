"""Validates and describes the cells that a patch changes."""

from collections.abc import Sequence

import polars as pl

from kiosko_dq.contract.rule_kinds import get_rule_label
from kiosko_dq.delivery.model import Patch
from kiosko_dq.errors import ReadError
from kiosko_dq.review.cause_table import get_column_key
from kiosko_dq.table import dq_columns
from kiosko_dq.table.formatting import format_count, format_list
from kiosko_dq.validation.result import ValidationResult
from kiosko_dq.validation.row_filters import has_failed_rule

_CELL_RULE_KINDS = ("missing", "unparseable", "range", "pattern", "allowed", "future")
"""A value that fails one of these is wrong by itself. An unusual price or an unknown product may
be true, so it is saved, and becomes a review item."""
_MAX_DESCRIBED_CELLS = 100
"""This covers a full editor, and keeps the log entry of a returned spreadsheet a readable size."""


def validate_edited_cells(result: ValidationResult, patches: Sequence[Patch]) -> None:
    """Raise ReadError if `result` shows that `patches` put an invalid value into a cell."""
    changes_by_line = {patch.line: patch.changes for patch in patches}
    invalid_rows = pl.concat(result.iter_flagged_rows(has_failed_rule(*_CELL_RULE_KINDS)))
    outcomes = invalid_rows[[dq_columns.LINE, dq_columns.RULES, dq_columns.QUARANTINE_FLAG]]
    outcomes = outcomes.filter(pl.col(dq_columns.LINE).is_in(list(changes_by_line)))
    errors = []
    for line, rule_codes, is_quarantined in outcomes.iter_rows():
        for code in rule_codes.split("|"):
            kind, _, failed_column = code.partition(":")
            if kind not in _CELL_RULE_KINDS or not (is_quarantined or kind == "unparseable"):
                continue
            errors += [
                f"line {line}, {column} {_quote_cell(text)} ({get_rule_label(kind).lower()})"
                for column, text in changes_by_line[line].items()
                if get_column_key(column) == get_column_key(failed_column)
            ]
    if errors:
        cells = format_list(errors, separator="; ")
        raise ReadError(f"Nothing was saved. Correct the new value on {cells}.")


def describe_patches(file_name: str, patches: Sequence[Patch]) -> str:
    """Return the log's text for `patches`, with each cell's line, column, old and new value."""
    edits = []
    for patch in patches:
        for column, text in patch.changes.items():
            old_value = _quote_cell(patch.was.get(column))
            edits.append(f"line {patch.line}, {column}: {old_value} → {_quote_cell(text)}")
        if patch.chosen:
            edits.append(f"line {patch.line} kept")
    details = format_list(edits, _MAX_DESCRIBED_CELLS, separator="; ")
    return f"{format_count(len(patches), 'row')} of {file_name} fixed: {details}"


def _quote_cell(text: str | None) -> str:
    return f"“{text}”" if text else "(empty)"
