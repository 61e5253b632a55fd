"""Evaluates one of a contract's `rules` on sample tables, to show its effect while it is edited."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from kiosko_dq.contract.model import RowRule
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.rules.consistency import evaluate_row_rule
from kiosko_dq.table import dq_columns

# A preview runs on every keystroke, so it stops at the first block that reaches this many rows.
MAX_PREVIEW_ROWS = 100_000
MAX_LISTED_FAILURES = 100


@dataclass(frozen=True)
class RulePreview:
    """The outcome of one rule on the first rows of some tables."""

    row_count: int
    assessed_count: int
    failed_count: int
    failed_rows: pl.DataFrame
    """The first failing rows: `dq_file`, `dq_line` and the text of the rule's columns."""


def preview_row_rule(row_rule: RowRule, typed_tables: Iterable[TypedTable]) -> RulePreview:
    """Evaluate `row_rule` on about the first MAX_PREVIEW_ROWS rows of `typed_tables`."""
    row_count = 0
    assessed_count = 0
    failed_count = 0
    frames = []
    for block in (block for table in typed_tables for block in table.iter_blocks()):
        _, has_failed = evaluate_row_rule(row_rule, block)
        if has_failed.any() and failed_count < MAX_LISTED_FAILURES:
            names = row_rule.compile(block.contract.column_types).column_names
            names += block.contract.list_condition_columns(row_rule.when)
            columns = {
                dq_columns.FILE: pl.repeat(block.typed_table.table.name, len(block), eager=True),
                dq_columns.LINE: block.block.get_line_numbers(),
                **{name: block.get_text(name).to_series() for name in names},
            }
            frames.append(pl.DataFrame(columns).filter(has_failed))
        row_count += len(block)
        assessed_count += has_failed.count()
        failed_count += int(has_failed.sum())
        if row_count >= MAX_PREVIEW_ROWS:
            break
    failed_rows = pl.concat(frames).head(MAX_LISTED_FAILURES) if frames else pl.DataFrame()
    return RulePreview(row_count, assessed_count, failed_count, failed_rows)
