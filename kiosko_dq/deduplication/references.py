"""Records, as line references, what each delivery of a batch does to stored rows."""

import polars as pl

from kiosko_dq.deduplication.matching import StoredMatches
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.history import History
from kiosko_dq.delivery.line_references import LineRanges, LineReference, to_line_ranges
from kiosko_dq.table import dq_columns


def build_line_references(
    statistics: BatchStatistics, matches: StoredMatches, displaced: pl.DataFrame, history: History
) -> dict[int, list[LineReference]]:
    """Return the references of each delivery index that has any.

    `displaced` is `Resolution.displaced`.
    """
    rows = pl.concat(
        [
            matches.withdrawn.with_columns(relation=pl.lit("withdrawn")),
            displaced.with_columns(relation=pl.lit("displaced")),
            matches.disputed.with_columns(relation=pl.lit("disputed")),
        ],
        how="diagonal",
    )
    references: dict[int, list[LineReference]] = {}
    if rows.is_empty():
        return references
    locations = history.candidate_rows.select(delivery=dq_columns.DELIVERY, line=dq_columns.LINE)
    rows = rows.hstack(locations[rows["stored"]]).drop_nulls("line")
    keys = ["part", "delivery", "relation", "item"]
    for (part, delivery, relation, item), lines in rows.sort(keys).group_by(
        keys, maintain_order=True
    ):
        displacing_ranges: LineRanges = ()
        if relation == "displaced":
            row_indexes = lines["row"] - statistics.delivery_offsets[part]
            current_lines = statistics.deliveries[part].get_line_numbers()[row_indexes]
            displacing_ranges = to_line_ranges(current_lines)
        reference = LineReference(
            delivery=delivery,
            relation=relation,
            ranges=to_line_ranges(lines["line"]),
            item=item,
            displacing_ranges=displacing_ranges,
        )
        references.setdefault(part, []).append(reference)
    return references
