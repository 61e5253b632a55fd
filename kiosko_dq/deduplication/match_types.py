"""The ways in which a row can repeat another, and the frame in which matches are passed around."""

from enum import StrEnum

import polars as pl


class Match(StrEnum):
    """How a row of the batch relates to another row."""

    KEY_COPY = "key_copy"
    """It has the other's key, and agrees with it."""
    ORDER_COPY = "order_copy"
    """It is a line of a stored order."""
    ROW_COPY = "row_copy"
    """It equals a stored row, as do more of its file's rows than chance explains."""
    BATCH_COPY = "batch_copy"
    """It is in a run of lines that its own file has twice."""
    REJECTED_COPY = "rejected_copy"
    """Another copy was kept in its place, by a person or because only that one is valid."""
    OPEN_CONFLICT = "open_conflict"
    """It shares its key with a row of its own file that differs."""
    KEY_CONFLICT = "key_conflict"
    """It has the key of a stored row, and differs from it."""
    ORDER_CONFLICT = "order_conflict"
    """Its order is stored with other lines."""
    SUSPECTED = "suspected"
    """It may be a stored sale, which only a person can say."""
    OMISSION = "omission"
    """It is a copy that marks a partition from which its file leaves out stored sales."""


COPIES = [Match.KEY_COPY, Match.ORDER_COPY, Match.ROW_COPY, Match.BATCH_COPY, Match.REJECTED_COPY]
"""The matches that put a row in the state Duplicate."""
CONFLICTS = [Match.OPEN_CONFLICT, Match.KEY_CONFLICT, Match.ORDER_CONFLICT]
QUESTIONS = [Match.SUSPECTED, Match.OMISSION]
"""The matches that raise a Review item of kind `correction`."""

IS_COPY = pl.col("match").is_in(COPIES)
IS_CONFLICT = pl.col("match").is_in(CONFLICTS)
IS_QUESTION = pl.col("match").is_in(QUESTIONS)

PAIRS_SCHEMA = pl.Schema(
    {
        "part": pl.UInt32,
        "row": pl.UInt32,
        "stored": pl.UInt32,
        "match": pl.String,
        "is_identical": pl.Boolean,
    }
)
"""A `row` of the batch, its delivery's index, and the index of the `stored` row that it matches.
A pair `is_identical` if it does not rely on a missing cell."""


def to_pairs(
    rows: pl.DataFrame, match: Match | pl.Expr, *, is_identical: bool | pl.Expr = False
) -> pl.DataFrame:
    """Return `rows`, which have `part`, `row` and `stored`, as a frame of `PAIRS_SCHEMA`."""
    match_column = pl.lit(match.value) if isinstance(match, Match) else match
    pairs = rows.with_columns(match=match_column, is_identical=is_identical)
    return pairs.select(pl.col(name).cast(dtype) for name, dtype in PAIRS_SCHEMA.items())
