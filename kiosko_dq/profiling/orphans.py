"""Finds the values that a reference table does not list, and the values that they nearly match."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from kiosko_dq.contract.model import NUMERIC_TYPES
from kiosko_dq.profiling.dataset import Dataset, Example
from kiosko_dq.profiling.typed_column import TypedColumn
from kiosko_dq.ruleset.reference_table import ReferenceTable, is_orphan


@dataclass(frozen=True)
class OrphanSummary:
    """The orphans of one column against one reference table. The field names are JSON keys."""

    column: str
    reference: str
    judged: int
    """The number of rows that have a value. A missing cell is not an orphan."""
    rows: int
    values: int
    """The number of distinct orphan values."""
    examples: tuple[Example, ...]
    entry_mask: pl.Series = field(repr=False, compare=False)
    """Whether each of the column's dictionary entries is an orphan. It is left out of the JSON."""


def find_orphans(dataset: Dataset, column_name: str, reference: ReferenceTable) -> OrphanSummary:
    column = dataset.get_column(column_name)
    entry_mask = _match_orphan_entries(column, reference)
    examples = dataset.collect_examples(column, entry_mask)
    example_values = pl.Series([example.value for example in examples], dtype=pl.String)
    near_matches = _find_near_matches(example_values, reference)
    return OrphanSummary(
        column=column.name,
        reference=reference.name,
        judged=len(dataset) - column.missing_count,
        rows=column.count_rows(entry_mask),
        values=column.text.filter(entry_mask).n_unique(),
        examples=tuple(
            replace(example, likely=near_match)
            for example, near_match in zip(examples, near_matches, strict=True)
        ),
        entry_mask=entry_mask,
    )


def count_orphan_rows(dataset: Dataset, summaries: Sequence[OrphanSummary]) -> int:
    """Return the number of rows that any reference table lacks a value of, counting each once."""
    if len(summaries) <= 1:
        return sum(summary.rows for summary in summaries)
    is_orphan_row = np.zeros(len(dataset), bool)
    for summary in summaries:
        is_orphan_row |= summary.entry_mask.to_numpy()[dataset.columns[summary.column].codes]
    return int(is_orphan_row.sum())


def list_orphan_values(
    dataset: Dataset, column_name: str, reference: ReferenceTable
) -> pl.DataFrame:
    """Return every orphan, the most frequent first, as `Orphan`, `Rows` and `Near match`."""
    column = dataset.get_column(column_name)
    orphans = (
        pl.DataFrame({"Orphan": column.text, "Rows": column.counts})
        .filter(_match_orphan_entries(column, reference))
        .group_by("Orphan")
        .sum()
        .sort("Rows", "Orphan", descending=[True, False])
    )
    near_matches = _find_near_matches(orphans["Orphan"], reference)
    return orphans.with_columns(near_matches.alias("Near match"))


def _match_orphan_entries(column: TypedColumn, reference: ReferenceTable) -> pl.Series:
    """Return whether each dictionary entry is an orphan. An unparsed number is compared as text."""
    entry_mask = is_orphan(column.text, reference.values)
    if column.type in NUMERIC_TYPES and not column.ambiguity:
        entry_mask = is_orphan(column.typed, reference.values).fill_null(entry_mask)
    return entry_mask.fill_null(False)


def _find_near_matches(values: pl.Series, reference: ReferenceTable) -> pl.Series:
    """Return the reference value that equals each of `values` after normalization, or null."""
    if values.is_empty():
        return values
    reference_values = pl.DataFrame(
        {"normalized": _normalize_codes(reference.values), "value": reference.values}
    ).unique("normalized", keep="first")
    normalized = _normalize_codes(values).to_frame("normalized")
    return normalized.join(reference_values, "normalized", "left", maintain_order="left")["value"]


def _normalize_codes(text: pl.Series) -> pl.Series:
    """Remove what spreadsheets and typists change: case, spaces, accents, leading zeros, `.0`."""
    return (
        text.str.normalize("NFKD")
        .str.to_lowercase()
        .str.replace_all(r"[\s\p{M}\p{Cf}_-]|\.0+$", "")
        .str.replace_all(r"(^|[^0-9])0+([0-9])", "${1}${2}")
    )
