"""Reconciles a source's saved days, and finds the rows behind each amount."""

from collections.abc import Iterator, Sequence
from datetime import date

import polars as pl

from kiosko_dq.reports.reconciliation import (
    PublishedDayChange,
    Reconciliation,
    RowState,
    format_withheld_partitions,
    reconcile_partitions,
)
from kiosko_dq.reports.row_listing import format_typed_rows
from kiosko_dq.services.row_export import PartitionFilter, iter_run_rows
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.storage.contract_file import TableInput
from kiosko_dq.storage.publications import read_publication_record
from kiosko_dq.table import dq_columns
from kiosko_dq.validation.result import select_source_columns
from kiosko_dq.validation.row_filters import IS_DUPLICATE, IS_QUARANTINED

_FLAGGED_ROW_PREDICATES = {"duplicate": IS_DUPLICATE, "quarantined": IS_QUARANTINED & ~IS_DUPLICATE}
_LISTED_DQ_COLUMNS = (dq_columns.FILE, dq_columns.LINE, dq_columns.AMOUNT, dq_columns.REASONS)


def reconcile_source(
    source: SavedSource, selection: PartitionFilter, control_total_files: Sequence[TableInput] = ()
) -> Reconciliation:
    """Reconcile `selection`. `control_total_files` replace the totals that the contract names."""
    source.require_runs()
    contract = source.contract_file.contract
    notes: tuple[str, ...] = ()
    if control_total_files:
        control_totals = source.contract_file.load_control_totals(control_total_files)
    else:
        control_totals, notes = source.control_totals
    is_selected = selection.to_predicate()
    if control_totals is not None:
        control_totals = control_totals.filter(is_selected)
    counts = _use_sale_days(source.counts).filter(is_selected)
    partitions = reconcile_partitions(counts, control_totals, contract)

    withheld_partitions = source.find_withheld_partitions(selection.first_day, selection.last_day)
    damage_notes = (
        f"{message} It is left out." for message in source.snapshot.damage_messages.values()
    )
    return Reconciliation(
        contract=contract,
        partitions=partitions,
        changes=_find_published_day_changes(source, selection),
        notes=(*notes, *format_withheld_partitions(withheld_partitions), *damage_notes),
    )


def _use_sale_days(partitions: pl.DataFrame) -> pl.DataFrame:
    """Return `partitions` with resent rows on their own `day`, and not on that of their file.

    Runs that earlier releases saved have no `sale_day`.
    """
    sale_day = pl.selectors.by_name("sale_day", dq_columns.SALE_DAY, require_all=False)
    return partitions.with_columns(day=pl.coalesce(sale_day, "day"))


def _find_published_day_changes(
    source: SavedSource, selection: PartitionFilter
) -> list[PublishedDayChange]:
    """Return each change to a selected day since it was first published, by day."""
    record = read_publication_record(source.snapshot.home, source.name)
    first_commits = {
        day: commit
        for day, commit in record.first_commit_by_day.items()
        if (selection.first_day or date.min) <= day <= (selection.last_day or date.max)
    }
    if not first_commits:
        return []
    changes = [
        PublishedDayChange(
            day=day,
            at=entry.at,
            by=entry.by,
            text=entry.text,
            amount_change=entry.day_amounts.get(day, 0.0),
            is_published=entry.commit <= record.last_commit,
        )
        for entry in source.snapshot.list_log(source.name, since=min(first_commits.values()))
        for day in entry.days
        if day in first_commits and entry.commit > first_commits[day]
    ]
    return sorted(changes, key=lambda change: change.day)


def load_state_rows(
    source: SavedSource, state: RowState, is_selected: pl.Expr, max_rows: int
) -> pl.DataFrame:
    """Return the first `max_rows` rows in `state` whose `day` and `store` satisfy `is_selected`.

    They have their cells, `dq_file`, `dq_line`, `dq_amount` and, if they are not accepted,
    `dq_reasons`. All columns are text.
    """
    blocks = [pl.DataFrame()]
    row_count = 0
    time_zone = source.contract_file.contract.time_zone
    for rows in _iter_state_rows(source, state, is_selected):
        rows = rows.head(max_rows - row_count)
        annotations = [rows[name] for name in _LISTED_DQ_COLUMNS if name in rows]
        blocks.append(format_typed_rows(select_source_columns(rows).hstack(annotations), time_zone))
        row_count += rows.height
        if row_count == max_rows:
            break
    return pl.concat(blocks, how="diagonal")


def _iter_state_rows(
    source: SavedSource, state: RowState, is_selected: pl.Expr
) -> Iterator[pl.DataFrame]:
    if state == "received":
        for part in ("quarantined", "duplicate", "accepted"):
            yield from _iter_state_rows(source, part, is_selected)
        return
    has_rows = pl.col("accepted" if state == "accepted" else "quarantined") > 0
    for run in source.open_runs(_use_sale_days(source.counts).filter(is_selected, has_rows)):
        if state == "accepted":
            yield from iter_run_rows(source, run, is_selected, include_lineage=True)
            continue
        file_name = pl.lit(run.summary["file"]).alias(dq_columns.FILE)
        for rows in run.iter_flagged_rows(_FLAGGED_ROW_PREDICATES[state]):
            days = rows.select(
                pl.selectors.by_name(
                    dq_columns.DAY, dq_columns.SALE_DAY, dq_columns.STORE, require_all=False
                )
            )
            partitions = _use_sale_days(
                days.rename({dq_columns.DAY: "day", dq_columns.STORE: "store"})
            )
            mask = partitions.with_columns(is_selected=is_selected)["is_selected"]
            yield rows.filter(mask).with_columns(file_name)
