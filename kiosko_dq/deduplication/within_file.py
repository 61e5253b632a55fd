"""The rows of one file that share a key or, with no key, are identical."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.deduplication.batches import drop_coincidental_batches, find_duplicated_batches
from kiosko_dq.deduplication.match_types import Match
from kiosko_dq.delivery import row_hashes
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.table.parallel import map_in_parallel


@dataclass(frozen=True)
class DuplicateGroups:
    """Every copy of every key that a file repeats. With no key, of every identical row."""

    contract: Contract
    copies: pl.DataFrame
    """Each copy's `row`, `line` and `part`, its `group` (the group's first row), whether the group
    `is_conflict`, and for a row of a duplicated batch the `original_line` that it repeats."""

    @classmethod
    def from_batch(cls, statistics: BatchStatistics, excluded_rows: pl.Series) -> DuplicateGroups:
        """Group the rows of each delivery of a batch, but for `excluded_rows`."""
        contract = statistics.contract
        repeated_hashes = row_hashes.find_repeated_hashes(statistics.sorted_key_hashes)
        rows = row_hashes.find_rows_with_hashes(statistics.key_hashes, repeated_hashes)
        rows = rows.filter(~rows.is_in(excluded_rows.implode()))
        blocks = map_in_parallel(_read_block, statistics.typed_table.select_rows(rows))
        lines, cells, identities = (pl.concat(frames) for frames in zip(*blocks, strict=True))

        located = pl.DataFrame({"row": rows, "part": statistics.get_delivery_indexes(rows)})
        group = pl.col("row").min().over("part", *identities.columns)
        copies = located.hstack(identities).select("row", "part", group=group).hstack(lines)
        is_repeated = copies["group"].is_duplicated()
        copies = copies.filter(is_repeated)
        cells = cells.filter(is_repeated)

        compared_names = get_compared_columns(contract, cells.columns) if contract.key else []
        is_conflict = _find_disagreement(copies["group"], [cells[name] for name in compared_names])
        original_line = _find_batch_originals(copies, cells, contract)
        return cls(
            contract, copies.with_columns(is_conflict=is_conflict, original_line=original_line)
        )

    @property
    def batch_rows(self) -> pl.Series:
        """The rows that are in a duplicated batch."""
        return self.copies.drop_nulls("original_line")["row"]

    def resolve(
        self, is_failed: pl.Series, is_warned: pl.Series, chosen_rows: pl.Series
    ) -> pl.DataFrame:
        """Return `row`, `match` and `original_line` for each copy that must not count.

        Of copies that agree, the first with the fewest failures is kept. `is_failed` and
        `is_warned` are what the other rules found in each row of the batch. A conflict stays open
        unless a person has made one of its copies one of `chosen_rows`.
        """
        if self.contract.key is None:
            return self.copies.drop_nulls("original_line").select(
                "row", "original_line", match=pl.lit(Match.BATCH_COPY.value)
            )
        rows = self.copies["row"]
        is_conflict = pl.col("is_conflict")
        ranked = self.copies.with_columns(
            is_chosen=is_conflict & pl.col("row").is_in(chosen_rows.implode()),
            is_failed=is_failed[rows],
            is_warned=is_warned[rows],
        ).sort(~pl.col("is_chosen"), "is_failed", "is_warned", "row")
        is_open = is_conflict & ~pl.col("is_chosen").first().over("group")
        match = (
            pl.when(is_open)
            .then(pl.lit(Match.OPEN_CONFLICT.value))
            .when(pl.col("group").is_first_distinct())
            .then(None)
            .when(is_conflict)
            .then(pl.lit(Match.REJECTED_COPY.value))
            .otherwise(pl.lit(Match.KEY_COPY.value))
        )
        original_line = pl.when(~is_open).then(pl.col("line").first().over("group"))
        return ranked.select("row", original_line=original_line, match=match).drop_nulls("match")


def get_compared_columns(contract: Contract, column_names: Sequence[str]) -> list[str]:
    """Return those of `column_names` in which the copies of a key must agree."""
    if contract.key is None:
        return list(column_names)
    may_change = contract.key.resend_may_change
    clock_names = (contract.columns[name].time_from for name in may_change)
    ignored = {*contract.key.columns, *may_change, *clock_names}
    return [name for name in column_names if name not in ignored]


def count_distinct_values(groups: pl.Series, columns: Sequence[pl.Series]) -> pl.DataFrame:
    """Return each `group` with the number of distinct values in each column, nulls aside."""
    frame = pl.DataFrame(
        {"group": groups, **{str(at): column for at, column in enumerate(columns)}}
    )
    return frame.group_by("group", maintain_order=True).agg(pl.all().drop_nulls().n_unique())


def _find_disagreement(groups: pl.Series, columns: Sequence[pl.Series]) -> pl.Series:
    """Return whether each copy's group has two values in any of `columns`."""
    differs = pl.any_horizontal(False, *(pl.nth(at + 1) > 1 for at in range(len(columns))))
    return groups.is_in(count_distinct_values(groups, columns).filter(differs)["group"].implode())


def _read_block(block: TypedBlock) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Return a block's lines, its typed cells, and the values that identify each row."""
    columns = row_hashes.get_identity_columns(block)
    identities = pl.DataFrame({str(at): column.to_series() for at, column in enumerate(columns)})
    return block.block.get_line_numbers().to_frame("line"), block.to_frame(), identities


def _find_batch_originals(
    copies: pl.DataFrame, cells: pl.DataFrame, contract: Contract
) -> pl.Series:
    """Return, for each of `copies` that is in a duplicated batch, the line that it repeats."""
    if contract.key or copies.is_empty():
        return copies["line"].clear(copies.height)
    roles = contract.roles
    rows = copies.select("row", "part", content="group")
    if order_name := roles.order or roles.time:
        rows = rows.with_columns(order=cells[order_name])
    batches = find_duplicated_batches(rows)
    if batches.height and not (roles.order or _has_seconds(cells, contract)):
        batches = drop_coincidental_batches(batches, rows)
    batches = batches.join(copies.select(original="row", original_line="line"), on="original")
    return rows.join(batches, on="row", how="left", maintain_order="left")["original_line"]


def _has_seconds(cells: pl.DataFrame, contract: Contract) -> bool:
    time_name = contract.roles.time
    if time_name is None or cells[time_name].dtype != pl.Datetime:
        return False
    return bool((cells[time_name].dt.second() > 0).any())
