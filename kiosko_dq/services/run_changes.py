"""Compares two snapshots: which deliveries changed, and which accepted rows came and went."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby

import polars as pl

from kiosko_dq.errors import StorageError
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.table.concatenation import coalesce_frames
from kiosko_dq.table.dq_columns import LINE, RUN

# Sums of floating-point amounts differ beyond this many decimals although no row has changed.
_AMOUNT_DECIMALS = 6
# Small runs are hashed together, because each query has a fixed cost.
_MIN_HASHED_ROWS = 50_000


@dataclass(frozen=True)
class RunChange:
    """How the accepted rows of one delivery changed."""

    file_name: str
    run_id: str
    """The delivery's new run or, if it was withdrawn, its last run."""
    accepted_change: int
    """Negative if fewer rows are accepted than before."""
    revenue_change: float
    is_revalidation: bool
    """Whether the delivery has an active run both before and after the change."""


@dataclass(frozen=True)
class SnapshotDifference:
    """What changed in the accepted rows. A row whose values changed is both removed and added."""

    changes: Sequence[RunChange] = ()
    rows_added: int = 0
    rows_removed: int = 0
    day_amounts: dict[date, float] = field(default_factory=dict)
    """The change in revenue of each business day whose accepted rows changed, in order of day."""
    sources: frozenset[str] = frozenset()

    @property
    def amount_change(self) -> float:
        """The change in revenue."""
        return round(sum(change.revenue_change for change in self.changes), _AMOUNT_DECIMALS)


def compare_snapshots(before: Snapshot, after: Snapshot) -> SnapshotDifference:
    """Return what differs between the active runs of `before` and those of `after`."""
    old_counts = _select_exclusive_counts(before, after)
    new_counts = _select_exclusive_counts(after, before)
    signed_counts = pl.concat(
        [
            old_counts.with_columns(-pl.col("accepted", "revenue"), is_new=False),
            new_counts.with_columns(is_new=True),
        ]
    )
    day_totals = signed_counts.group_by("day", "store").agg(pl.sum("accepted", "revenue"))
    has_changed = (pl.col("accepted") != 0) | (pl.col("revenue").round(_AMOUNT_DECIMALS) != 0)
    changed_days = set(day_totals.filter(has_changed)["day"])

    rows_removed = int(old_counts["accepted"].sum())
    rows_added = int(new_counts["accepted"].sum())
    if rows_removed and rows_added:
        try:
            old_rows = _hash_accepted_rows(before, old_counts)
            new_rows = _hash_accepted_rows(after, new_counts)
            removed_rows = old_rows.join(new_rows, on=["hash", "occurrence"], how="anti")
            added_rows = new_rows.join(old_rows, on=["hash", "occurrence"], how="anti")
            changed_days |= _find_days(before, removed_rows) | _find_days(after, added_rows)
            rows_removed = removed_rows.height
            rows_added = added_rows.height
        except StorageError:
            # A damaged run can be deleted or replaced. All its rows then count as removed.
            changed_days |= set(signed_counts.filter(pl.col("accepted") != 0)["day"])

    amounts_by_day = dict(day_totals.group_by("day").agg(pl.sum("revenue")).iter_rows())
    return SnapshotDifference(
        changes=_list_run_changes(signed_counts),
        rows_added=rows_added,
        rows_removed=rows_removed,
        day_amounts={
            day: round(amounts_by_day.get(day, 0.0), _AMOUNT_DECIMALS)
            for day in sorted(filter(None, changed_days))
        },
        sources=frozenset(signed_counts["contract"]),
    )


def _select_exclusive_counts(snapshot: Snapshot, other: Snapshot) -> pl.DataFrame:
    """Return the partition counts of the runs that are active in `snapshot` but not in `other`."""
    active_ids = snapshot.catalog.runs.filter("is_active")["id"]
    other_ids = other.catalog.runs.filter("is_active")["id"].implode()
    exclusive_ids = active_ids.filter(~active_ids.is_in(other_ids)).implode()
    counts = snapshot.catalog.all_counts.filter(pl.col("id").is_in(exclusive_ids))
    revenue = pl.col("revenue") if "revenue" in counts else pl.lit(None)
    return counts.select(
        *("id", "delivery", "file", "contract", "store", "day", "accepted"),
        revenue=revenue.cast(pl.Float64).fill_null(0.0),
    )


def _list_run_changes(signed_counts: pl.DataFrame) -> list[RunChange]:
    """Return a change for each delivery. Its old counts are negated, and come before its new."""
    changes = signed_counts.group_by("delivery", maintain_order=True).agg(
        pl.last("file", "id"),
        pl.sum("accepted", "revenue"),
        is_revalidation=pl.col("is_new").n_unique() == 2,
    )
    return [RunChange(*values) for values in changes.drop("delivery").iter_rows()]


def _hash_accepted_rows(snapshot: Snapshot, counts: pl.DataFrame) -> pl.DataFrame:
    """Return the run `id`, the line and the `hash` of each accepted row of the runs in `counts`.

    `occurrence` numbers the rows that have the same hash, so that equal rows are paired one to one.
    """
    run_ids = counts.filter(pl.col("accepted") > 0)["id"].unique(maintain_order=True)
    blocks = (
        rows.hstack([pl.Series(RUN, [run_id], pl.Categorical).new_from_index(0, rows.height)])
        for run_id in run_ids
        for rows in snapshot.open_run(run_id, verify=False).iter_accepted_rows()
    )
    frames = [
        rows.select(LINE, hash=_build_row_hash(schema), id=RUN)
        for schema, similar_blocks in groupby(blocks, lambda rows: rows.schema)
        for rows in coalesce_frames(similar_blocks, _MIN_HASHED_ROWS)
    ]
    hashes = pl.concat(frames, how="vertical_relaxed")
    if hashes["hash"].is_unique().all():
        return hashes.with_columns(occurrence=pl.lit(0, pl.Int64))
    return hashes.with_columns(occurrence=pl.int_range(pl.len()).over("hash"))


def _build_row_hash(schema: pl.Schema) -> pl.Expr:
    """Return a hash of a row's values that the order of columns and null columns do not affect."""
    row_hash = pl.lit(0, pl.UInt64)
    for index, (name, dtype) in enumerate(schema.items()):
        if name in (LINE, RUN):
            continue
        # By index, because Polars would take a name such as ^a$ for a pattern.
        column = pl.nth(index)
        values = column.cast(pl.Float64) if dtype.is_numeric() else column
        seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:4])
        row_hash ^= pl.when(column.is_not_null()).then(values.hash(seed)).otherwise(0)
    return row_hash


def _find_days(snapshot: Snapshot, changed_rows: pl.DataFrame) -> set[date | None]:
    """Return the business days of `changed_rows`, which are rows of `_hash_accepted_rows`."""
    days: set[date | None] = set()
    for (run_id,), run_rows in changed_rows.group_by("id"):
        run = snapshot.open_run(str(run_id), verify=False)
        run_days = set(run.counts.filter(pl.col("accepted") > 0)["day"])
        if len(run_days) == 1:
            days |= run_days
            continue
        contract = run.load_contract_file().contract
        for rows in run.iter_accepted_rows():
            selected_rows = rows.filter(rows[LINE].is_in(run_rows[LINE].implode()))
            days.update(run.locate_accepted_rows(contract, selected_rows)["day"].unique())
    return days
