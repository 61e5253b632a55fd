"""Assigns each flagged row to causes, such as one product at one price, and sums them.

A cause is what a person decides about. Its counts can be summed over runs and days.
"""

import polars as pl

from kiosko_dq.contract.rule_kinds import RULE_KINDS
from kiosko_dq.rules.outcomes import RESOLVED_CODE_SUFFIX, format_rule_code
from kiosko_dq.table import dq_columns
from kiosko_dq.table.table import normalize_column_name
from kiosko_dq.validation.result import select_source_columns
from kiosko_dq.validation.row_filters import IS_DUPLICATE, has_failed_rule

CAUSE_KEY = ["kind", "column", "value", "product", "price"]
"""The columns that identify a cause."""
CAUSES_SCHEMA = pl.Schema(
    {
        "kind": pl.String(),
        "column": pl.String(),
        "value": pl.String(),
        "product": pl.String(),
        "price": pl.Float64(),
        "run": pl.String(),
        "stores": pl.List(pl.String),
        "lines": pl.Int64(),
        "held": pl.Int64(),
        "money": pl.Float64(),
        "first_day": pl.Date(),
        "last_day": pl.Date(),
        "reference": pl.Float64(),
        "versions": pl.Int64(),
        "text": pl.String(),
        "name": pl.String(),
        "why": pl.String(),
    }
)
"""The columns are those of `ReviewItem`, but `column` is encoded as in a rule code, and `versions`
is the number of versions in a key conflict."""

_DUPLICATE_KINDS = ("repeated_key", "resend", "identical_rows", "duplicated_batch")
"""One copy of an exact duplicate already counts, so there is nothing to decide."""
_SINGLE_ROW_KINDS = [
    kind for kind in RULE_KINDS if kind not in (*_DUPLICATE_KINDS, "collision", "correction")
]
_UNKNOWN_VALUE_KINDS = ("orphan", "unknown_status")
"""The rules that have one cause for each value."""
_IS_REDUNDANT_COPY = pl.col(dq_columns.QUARANTINE_FLAG) & (
    has_failed_rule("resend", "duplicated_batch")
    | pl.col(dq_columns.RULES).str.contains(rf":{RESOLVED_CODE_SUFFIX}(?:\||$)")
)


def encode_column_name(column: str) -> str:
    """Return the name of `column` as a rule code spells it."""
    return format_rule_code("", column).removeprefix(":")


def get_column_key(column: str) -> str:
    """Return a key that is equal for all spellings of `column`, in a file or a rule code."""
    return normalize_column_name(encode_column_name(column))


def get_column_cells(rows: pl.DataFrame, column: str) -> pl.Series:
    """Return the trimmed cells of `column`, whose name each file may spell differently."""
    column_key = get_column_key(column)
    spellings = [
        cells.alias("")
        for cells in select_source_columns(rows)
        if get_column_key(cells.name) == column_key
    ]
    nulls = pl.Series(dtype=pl.String).clear(rows.height)
    return pl.select(pl.coalesce(nulls, *spellings).str.strip_chars()).to_series()


def list_failing_columns(flagged_rows: pl.DataFrame) -> list[str]:
    """Return the names of the columns in which any of `flagged_rows` fails a rule."""
    rule_codes = flagged_rows[dq_columns.RULES].str.split("|").explode().unique()
    failing_keys = {normalize_column_name(code.partition(":")[2]) for code in rule_codes}
    column_names = select_source_columns(flagged_rows).columns
    return [name for name in column_names if get_column_key(name) in failing_keys]


def list_row_causes(flagged_rows: pl.DataFrame, conflict_causes: pl.DataFrame) -> pl.DataFrame:
    """Return each cause of each flagged row, in `CAUSES_SCHEMA` with the row's index as `row`.

    `flagged_rows` must have its run, delivery and file columns, and `DISPUTED_AMOUNT` if it has a
    correction. `conflict_causes` comes from `list_conflict_causes`, for the same runs.
    """
    annotations = pl.DataFrame(
        [column for column in flagged_rows if dq_columns.is_dq_column(column.name)]
    ).with_row_index("row")
    conflicts = annotations.drop(dq_columns.DAY).join(
        conflict_causes, on=[dq_columns.RUN, dq_columns.LINE]
    )
    # A correction that keeps its ids shows up only as key conflicts.
    is_corrected = annotations["row"].is_in(conflicts.filter("corrects")["row"].implode())
    corrections = annotations.filter(has_failed_rule("correction") | is_corrected).with_columns(
        kind=pl.lit("correction"),
        value=dq_columns.DELIVERY,
        # A duplicate's own amount already counts, in the stored copy.
        money=pl.sum_horizontal(
            pl.when(~IS_DUPLICATE).then(pl.col(dq_columns.AMOUNT).abs()),
            pl.selectors.by_name(dq_columns.DISPUTED_AMOUNT, require_all=False),
        ),
        text=dq_columns.FILE,
    )
    failures = _list_rule_failures(flagged_rows, annotations)
    causes = pl.concat(
        [CAUSES_SCHEMA.to_frame(), failures, conflicts, corrections], how="diagonal_relaxed"
    )
    return causes.with_columns(
        run=dq_columns.RUN,
        stores=pl.concat_list(dq_columns.STORE),
        lines=1,
        held=dq_columns.QUARANTINE_FLAG,
        money=pl.col("money").abs(),
        first_day=dq_columns.DAY,
        last_day=dq_columns.DAY,
    ).select("row", *(pl.col(name).cast(dtype) for name, dtype in CAUSES_SCHEMA.items()))


def cast_causes(causes: pl.DataFrame) -> pl.DataFrame:
    """Return `causes` with exactly the columns of `CAUSES_SCHEMA`. Missing ones are null."""
    return pl.concat([CAUSES_SCHEMA.to_frame(), causes], how="diagonal_relaxed").select(
        pl.col(name).cast(dtype) for name, dtype in CAUSES_SCHEMA.items()
    )


def sum_causes(causes: pl.DataFrame, *extra_keys: str | pl.Expr) -> pl.DataFrame:
    """Sum `causes` by `CAUSE_KEY` and `extra_keys`. The earliest day supplies the description."""
    return (
        cast_causes(causes)
        .sort("first_day", "reference", nulls_last=True)
        .group_by(*CAUSE_KEY, *extra_keys)
        .agg(
            pl.col("stores").explode().drop_nulls().unique().sort(),
            pl.col("lines", "held", "money").sum(),
            pl.col("first_day").min(),
            pl.col("last_day").max(),
            pl.col("reference", "versions", "text", "name", "why").drop_nulls().first(),
        )
    )


def from_price_counts(price_counts: pl.DataFrame) -> pl.DataFrame:
    """Return a cause for each price in `price_counts`, whose result does not have to be saved."""
    price_gap = pl.col("price") - pl.col("reference_price")
    return sum_causes(
        price_counts.with_columns(
            kind=pl.lit("price"),
            stores=pl.concat_list("store"),
            lines="rows",
            held=pl.col("rows") - pl.col("accepted"),
            money=(price_gap * pl.col("quantity")).abs(),
            first_day="day",
            last_day="day",
            reference="reference_price",
        )
    )


def _list_rule_failures(flagged_rows: pl.DataFrame, annotations: pl.DataFrame) -> pl.DataFrame:
    """Return a row of `annotations` for each single-row rule that it fails, with its cause."""
    code_parts = pl.col("code").str.split(":")
    failures = (
        annotations.filter(~_IS_REDUNDANT_COPY)
        .with_columns(code=pl.col(dq_columns.RULES).str.split("|").list.unique())
        .explode("code")
        .with_columns(kind=code_parts.list.first(), column=code_parts.list.get(1, null_on_oob=True))
        .filter(pl.col("kind").is_in(_SINGLE_ROW_KINDS))
    )
    is_unknown_value = pl.col("kind").is_in(_UNKNOWN_VALUE_KINDS)
    unknown_values = [
        pl.when(is_unknown_value, column=name).then(
            get_column_cells(flagged_rows, name)[failures["row"]]
        )
        for name in failures.filter(is_unknown_value)["column"].unique()
    ]
    is_price = pl.col("kind") == "price"
    return failures.with_columns(
        column=pl.when(~is_price).then("column"),
        value=pl.coalesce(pl.lit(None, pl.String), *unknown_values),
        product=pl.when(is_price).then(dq_columns.PRODUCT),
        price=pl.when(is_price).then(dq_columns.PRICE),
        reference=pl.when(is_price).then(dq_columns.REFERENCE_PRICE),
        money=pl.when(is_price).then(dq_columns.PRICE_IMPACT).otherwise(dq_columns.AMOUNT),
    )
