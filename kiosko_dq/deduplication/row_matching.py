"""Exact matching without a key: by order, or else by whole rows in any order."""

import polars as pl

from kiosko_dq.deduplication.compared_rows import CELL_PREFIX, ComparedRows, join_equal_rows
from kiosko_dq.deduplication.likelihood import (
    CERTAIN_BITS,
    SUSPECTED_BITS,
    measure_evidence,
    measure_resent_starts,
)
from kiosko_dq.deduplication.match_types import IS_COPY, PAIRS_SCHEMA, Match, to_pairs
from kiosko_dq.delivery.history import StoredState

_ROW = ["scope", "time", "content"]
_ORDER = ["scope", "time", "order"]
_COPY_MATCH = (
    pl.when(pl.col("order").is_null())
    .then(pl.lit(Match.ROW_COPY.value))
    .otherwise(pl.lit(Match.ORDER_COPY.value))
)


def match_rows(rows: ComparedRows, key_pairs: pl.DataFrame) -> pl.DataFrame:
    """Return `key_pairs`, with pairs for the other rows that copy or contradict a stored row."""
    pairs = pl.concat([key_pairs, _match_equal_rows(rows, key_pairs)])
    pairs = pl.concat([pairs, _match_incomplete_rows(rows, pairs)])
    conflicts = _find_order_conflicts(rows, pairs)
    return pl.concat([pairs.join(conflicts, "row", "anti"), conflicts])


def drop_paired_rows(rows: ComparedRows, pairs: pl.DataFrame) -> ComparedRows:
    """Return the rows of both sides that are in none of `pairs`."""
    current = rows.current.join(pairs, "row", "anti", maintain_order="left")
    return ComparedRows(current, rows.drop_stored_rows(pairs).stored)


def find_coincident_rows(rows: ComparedRows, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return `part`, `row` and `stored` for the rows that equal an accepted one, outside `pairs`.

    Chance explains those matches, so both rows count.
    """
    unpaired = drop_paired_rows(rows, pairs)
    stored = unpaired.stored.filter(
        "is_same_store",
        ~pl.col("is_variant"),
        ~pl.col("is_unrelated"),
        state=StoredState.ACCEPTED,
    )
    current = unpaired.current.unique("row", keep="first", maintain_order=True)
    return join_equal_rows(current, stored, _ROW).select("part", "row", "stored")


def _match_equal_rows(rows: ComparedRows, key_pairs: pl.DataFrame) -> pl.DataFrame:
    """Pair the rows that are equal. With no order id, chance must not explain it."""
    stored = rows.stored.filter("is_same_store", ~pl.col("is_variant"))
    stored = stored.with_columns(position=pl.int_range(pl.len()).over("group"))
    unpaired = drop_paired_rows(ComparedRows(rows.current, stored), key_pairs)
    current = unpaired.current.unique("row", keep="first", maintain_order=True)
    candidates = unpaired.stored.join(current, _ROW, "semi", nulls_equal=True)
    if candidates.is_empty():
        return PAIRS_SCHEMA.to_frame()

    has_order = pl.col("order").is_not_null() & pl.col("time").is_not_null()
    doubtful_groups = candidates.filter(~has_order)["group"].unique().implode()
    sides = [
        side.filter(pl.col("group").is_in(doubtful_groups)).with_columns(signature="content")
        for side in (rows.current, stored)
    ]
    evidence = pl.concat([measure_evidence(*sides), measure_resent_starts(*sides)])
    evidence = evidence.sort("bits").unique("group", keep="last")
    is_in_overlap = pl.col("position") >= pl.col("first_position")
    bits = pl.when(is_in_overlap).then("bits").fill_null(0)
    candidates = (
        candidates.join(evidence, "group", "left")
        .with_columns(is_certain=has_order | (bits >= CERTAIN_BITS))
        .filter(pl.col("is_certain") | ((bits >= SUSPECTED_BITS) & ~pl.col("is_unrelated")))
        .sort(~pl.col("is_certain"), pl.col("state") != StoredState.ACCEPTED, "stored")
    )
    pairs = join_equal_rows(current, candidates, _ROW).join(
        candidates.select("scope", "stored", "is_certain"), ["scope", "stored"]
    )
    match = pl.when("is_certain").then(_COPY_MATCH).otherwise(pl.lit(Match.SUSPECTED.value))
    return to_pairs(pairs, match, is_identical=True)


def _match_incomplete_rows(rows: ComparedRows, pairs: pl.DataFrame) -> pl.DataFrame:
    """Pair the rows that agree in every cell that both have. A missing cell contradicts nothing.

    A row with no time would agree with any sale of its product. So both rows must have one order
    id, or lie among the lines that the two files are already known to share.
    """
    current, stored = _select_rows_in_overlap(rows, pairs.filter(IS_COPY))
    unpaired = drop_paired_rows(ComparedRows(current, stored), pairs)
    pair_frames = [PAIRS_SCHEMA.to_frame()]
    if unpaired.current.is_empty() or unpaired.stored.is_empty():
        return pair_frames[0]
    cell_names = [name for name in current.columns if name.startswith(CELL_PREFIX)]
    missing_cells = pl.col(cell_names).is_null()
    stored_patterns = list(unpaired.stored.group_by(missing_cells, maintain_order=True))
    for current_gaps, current in unpaired.current.group_by(missing_cells, maintain_order=True):
        for stored_gaps, stored in stored_patterns:
            gaps = zip(cell_names, current_gaps, stored_gaps, strict=True)
            filled_names = [name for name, *is_missing in gaps if not any(is_missing)]
            if 2 * len(filled_names) <= len(cell_names):
                continue
            is_identical = current_gaps == stored_gaps
            # With the same gaps, only a variant can equal a row that is still unpaired.
            candidates = stored.filter("is_variant") if is_identical else stored
            remaining = drop_paired_rows(ComparedRows(current, candidates), pl.concat(pair_frames))
            matched = join_equal_rows(remaining.current, remaining.stored, ["part", *filled_names])
            matched = matched.unique(["part", "stored"], keep="first", maintain_order=True)
            pair_frames.append(to_pairs(matched, _COPY_MATCH, is_identical=is_identical))
    return pl.concat(pair_frames)


def _select_rows_in_overlap(
    rows: ComparedRows, copies: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each side's rows that share an order with the other, or lie next to `copies`."""
    current = rows.current.unique("row", keep="first", maintain_order=True)
    stored = rows.stored.filter(
        pl.col("group") == pl.col("group").min().over("part", "stored"),
    )
    marked = copies.select("part", "row", "stored", is_copy=True)

    def select_side_rows(
        side: pl.DataFrame, other: pl.DataFrame, index: str, *file: str
    ) -> pl.DataFrame:
        on = ["part", index]
        is_copy = marked.select(*on, "is_copy").unique()
        side = side.join(is_copy, on, "left", maintain_order="left")
        copied_line = pl.when("is_copy").then(pl.col("line").cast(pl.Int64))
        in_overlap = pl.col("line").is_between(
            copied_line.min().over(file) - 1, copied_line.max().over(file) + 1
        )
        shares_order = pl.col("order").is_in(other["order"].drop_nulls().implode())
        return side.filter(in_overlap | shares_order).drop("is_copy")

    return select_side_rows(current, stored, "row", "part"), select_side_rows(
        stored, current, "stored", "part", "delivery"
    )


def _find_order_conflicts(rows: ComparedRows, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return a pair for every line of each earlier order that now has a further, valid line."""
    is_binding = pl.col("state").is_in([StoredState.ACCEPTED, StoredState.PENDING])
    stored_orders = (
        rows.stored.filter("is_same_store", "is_earlier", is_binding, ~pl.col("is_variant"))
        .group_by(_ORDER)
        .agg(pl.col("stored").min())
    )
    lines = rows.current.unique("row").join(stored_orders, _ORDER)
    is_new = ~pl.col("row").is_in(pairs["row"].implode()) & pl.col("may_conflict")
    return to_pairs(lines.filter(is_new.any().over(_ORDER)), Match.ORDER_CONFLICT)
