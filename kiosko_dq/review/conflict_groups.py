"""Finds the key conflicts that still need a decision on which version of the sale is true."""

import polars as pl

from kiosko_dq.rules.outcomes import RESOLVED_CODE_SUFFIX
from kiosko_dq.table import dq_columns
from kiosko_dq.validation.result import ValidationResult
from kiosko_dq.validation.row_filters import has_failed_rule

VERSION = "dq_version"
"""The number of a copy's version within its conflict, from 1. `keep-N` chooses by it."""
FIRST_LINE = "dq_first_line"
"""The first line that a conflict has in its delivery."""
CONFLICT_CAUSES_SCHEMA = pl.Schema(
    {
        dq_columns.RUN: pl.String,
        dq_columns.LINE: pl.UInt32,
        dq_columns.DAY: pl.Date,
        "corrects": pl.Boolean,
        "kind": pl.String,
        "value": pl.String,
        "text": pl.String,
        "money": pl.Float64,
        "versions": pl.Int64,
    }
)
MAX_CONFLICT_ITEMS = 200
"""More conflicts than this in one file are one item, because the contract's key is their cause."""
_MAX_DESCRIBED_VERSIONS = 3

RowReference = tuple[str, int]
"""A row's delivery id and line number."""

_IS_CURRENT = ~pl.col(dq_columns.IS_EARLIER)
"""Whether a copy is in the delivery under review, and not in an earlier one."""


def find_open_conflicts(result: ValidationResult) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the copies in unresolved conflicts, and a frame of their `VERSION` and `FIRST_LINE`.

    With a key, each copy is a version. Without one, each file's whole order is a version.
    """
    copies = (
        result.get_duplicate_rows()
        .filter(pl.col(dq_columns.KIND) == "collision")
        .with_columns(pl.col(dq_columns.DELIVERY).fill_null(result.delivery_id))
    )
    flagged_rows = pl.concat(result.iter_flagged_rows(has_failed_rule("collision")))
    codes_by_line = flagged_rows[[dq_columns.LINE, dq_columns.RULES]]

    group = dq_columns.GROUP
    rule_codes = pl.when(_IS_CURRENT).then(dq_columns.RULES)
    is_rejected = rule_codes.str.contains(rf"collision:(?:[^|]*:)?{RESOLVED_CODE_SUFFIX}(?:\||$)")
    has_no_key = rule_codes.str.contains(rf"(?:^|\|)collision:{RESOLVED_CODE_SUFFIX}(?:\||$)")
    version = (
        pl.when(has_no_key.any().over(group))
        .then(_IS_CURRENT.cast(pl.Int64) + 1)
        .otherwise(pl.int_range(1, pl.len() + 1).over(group))
    )
    # Within one file, a copy is rejected only after a patch or a decision has kept another.
    is_resolved = (_IS_CURRENT.all() & is_rejected.any()).over(group)
    versions = (
        copies[[group, dq_columns.LINE, dq_columns.IS_EARLIER]]
        .join(codes_by_line, on=dq_columns.LINE, how="left", maintain_order="left")
        .select(
            version.alias(VERSION),
            pl.col(dq_columns.LINE).filter(_IS_CURRENT).min().over(group).alias(FIRST_LINE),
            is_open=rule_codes.is_not_null().any().over(group) & ~is_resolved,
        )
    )
    return copies.filter(versions["is_open"]), versions.filter("is_open").drop("is_open")


def list_conflict_causes(
    result: ValidationResult, run_id: str, is_correction: bool
) -> pl.DataFrame:
    """Return the cause of each conflicting line of `result`, in `CONFLICT_CAUSES_SCHEMA`.

    A cause's `value` names the delivery and the conflict's first line.
    """
    copies, versions = find_open_conflicts(result)
    annotations = [column for column in copies if dq_columns.is_dq_column(column.name)]
    group = dq_columns.GROUP
    line = pl.col(dq_columns.LINE)
    amount = pl.col(dq_columns.AMOUNT).abs()
    # Only one of a file's copies can be a real sale, so the largest amount counts once.
    amount_within_file = (
        pl.when(line == pl.col(FIRST_LINE)).then(amount.max().over(group)).otherwise(0)
    )
    location = pl.when(_IS_CURRENT).then(pl.format("line {}", line)).otherwise(dq_columns.FILE)
    version_locations = (
        pl.format("({}) {}", VERSION, location)
        .filter(pl.col(VERSION).is_first_distinct())
        .head(_MAX_DESCRIBED_VERSIONS)
        .str.join(", ")
        .over(group)
    )
    causes = (
        versions.hstack(annotations)
        .with_columns(
            pl.col(dq_columns.DAY).min().over(group),
            pl.lit(run_id).alias(dq_columns.RUN),
            kind=pl.lit("collision"),
            corrects=is_correction,
            value=pl.format("{}-L{}", dq_columns.DELIVERY, FIRST_LINE),
            versions=pl.col(VERSION).max().over(group),
            money=pl.when(_IS_CURRENT.all().over(group)).then(amount_within_file).otherwise(amount),
            text=pl.format(
                "{} came with different values in {}: {}",
                dq_columns.KEY,
                dq_columns.FILE,
                version_locations,
            ),
        )
        .filter(_IS_CURRENT)
    )
    conflict_count = causes[group].n_unique()
    if conflict_count > MAX_CONFLICT_ITEMS:
        summary = f" has {conflict_count:,} sales that came with different values"
        causes = causes.with_columns(
            value=dq_columns.DELIVERY, text=pl.col(dq_columns.FILE) + summary, versions=0
        )
    return causes.select(pl.col(name).cast(dtype) for name, dtype in CONFLICT_CAUSES_SCHEMA.items())


def find_conflicting_lines(result: ValidationResult, lines: set[int]) -> dict[int, str | None]:
    """Map each line in a conflict with one of `lines` to the store of the conflict's first copy.

    A conflict's copies must be sent to one store, because a copy that comes back alone is taken
    as the one to keep.
    """
    copies, _ = find_open_conflicts(result)
    group = dq_columns.GROUP
    current_copies = copies.filter(_IS_CURRENT)[[group, dq_columns.LINE, dq_columns.STORE]]
    has_selected_line = pl.col(dq_columns.LINE).is_in(list(lines)).any().over(group)
    line_stores = current_copies.filter(has_selected_line).select(
        dq_columns.LINE, pl.col(dq_columns.STORE).first().over(group)
    )
    return dict(line_stores.iter_rows())


def find_copies_of(result: ValidationResult, copies: set[RowReference]) -> set[RowReference]:
    """Return the rows of `result` that share a key with one of `copies`, identical or not."""
    duplicates = (
        result.get_duplicate_rows()
        .with_columns(pl.col(dq_columns.DELIVERY).fill_null(result.delivery_id))
        .select(dq_columns.GROUP, dq_columns.DELIVERY, dq_columns.LINE, dq_columns.IS_EARLIER)
        .rows()
    )
    groups = {group for group, delivery_id, line, _ in duplicates if (delivery_id, line) in copies}
    return {
        (delivery_id, line)
        for group, delivery_id, line, is_earlier in duplicates
        if group in groups and not is_earlier
    }
