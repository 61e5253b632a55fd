"""Makes a Delta table equal to a source's accepted rows, by rewriting the days that differ."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import ContractError, PublishError
from kiosko_dq.export.delta_table import ConcurrentWriteError, DayDigests, DeltaTarget
from kiosko_dq.reports.reconciliation import Omission, list_omissions
from kiosko_dq.services.row_export import (
    LINEAGE_SCHEMA,
    is_withheld,
    iter_run_rows,
    merge_schemas,
    read_accepted_schema,
)
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.storage.publications import record_publication
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.table.parser import DTYPES

# A writer that loses a race starts again, and then usually finds nothing left to write.
_MAX_ATTEMPTS = 5


@dataclass(frozen=True)
class PublishOutcome:
    """What one `publish` did."""

    contract: Contract
    source_name: str
    days_written: list[date | None]
    """The days that were rewritten or emptied. None stands for the rows that have no day."""
    written_row_count: int
    table_row_count: int
    table_version: int
    omissions: list[Omission]
    withheld_partitions: pl.DataFrame
    """The `day`, `store` and reason (`text`) of each partition that a `fail` rule withholds."""

    def to_json(self) -> dict[str, Any]:
        days_withheld = self.withheld_partitions["day"].unique().sort()
        return {
            "contract": self.source_name,
            "days_written": [day and day.isoformat() for day in self.days_written],
            "days_withheld": days_withheld.cast(pl.String).to_list(),
            "rows": self.table_row_count,
            "rows_written": self.written_row_count,
            "version": self.table_version,
        }


def publish_source(run_store: RunStore, source_name: str | None, location: str) -> PublishOutcome:
    """Make the Delta table at `location` equal to the source's accepted rows, in one commit."""
    for _ in range(_MAX_ATTEMPTS):
        try:
            # The table is read before the runs. A commit succeeds only if the table is unchanged
            # since, so older runs can never overwrite newer ones.
            target = DeltaTarget.open(location)
            return _publish_once(
                SavedSource.from_name(run_store.load_snapshot(), source_name), target
            )
        except ConcurrentWriteError:
            continue
    raise PublishError(f"{location} was not published: other programs kept writing to it.")


def _publish_once(source: SavedSource, target: DeltaTarget) -> PublishOutcome:
    _require_publishable(source, target)
    withheld_partitions = source.find_withheld_partitions()
    is_published = ~is_withheld(withheld_partitions)
    counts = source.counts.filter(is_published, pl.col("accepted") > 0)
    day_digests = _compute_day_digests(counts)

    days = _find_changed_days(source, target, counts, day_digests)
    runs = source.open_runs(counts.filter(_is_day_in(days)))
    schema = _build_table_schema(source, target, runs)
    keeps_columns = all(schema.get(name) == dtype for name, dtype in (target.schema or {}).items())
    is_incremental = target.day_digests is not None and keeps_columns
    if not is_incremental:
        days = target.list_days() | set(day_digests)
        runs = source.open_runs(counts)
        schema = _build_table_schema(source, target, runs)

    version = target.version
    if days or not is_incremental or schema != target.schema:
        version = target.replace_days(
            _iter_table_rows(source, runs, is_published & _is_day_in(days), schema),
            schema=schema,
            days=days if is_incremental else None,
            day_digests=day_digests,
            source_name=source.name,
        )
    assert version is not None
    snapshot = source.snapshot
    record_publication(
        snapshot.home, source.name, snapshot.commit_number, filter(None, day_digests)
    )
    return PublishOutcome(
        contract=source.contract_file.contract,
        source_name=source.name,
        days_written=sorted(days, key=lambda day: day or date.max),
        written_row_count=int(counts.filter(_is_day_in(days))["accepted"].sum()),
        table_row_count=int(counts["accepted"].sum()),
        table_version=version,
        omissions=list_omissions(source.counts, ~is_published),
        withheld_partitions=withheld_partitions,
    )


def _require_publishable(source: SavedSource, target: DeltaTarget) -> None:
    """Raise if publishing would overwrite another source, or would drop rows by accident."""
    catalog = source.snapshot.catalog
    owner = target.source_name
    if owner and catalog.current_names.get(owner, owner) != source.name:
        raise ContractError(
            f"{target.location} holds the source {owner}, not {source.name}. "
            "It was left unchanged. Choose another TARGET, or pass --contract."
        )
    for message in source.snapshot.damage_messages.values():
        raise PublishError(f"{message} Nothing was published. Restore that run, or delete it.")
    # If every run has been deleted, the table is emptied. A wrong home directory must not do that.
    if source.counts.is_empty() and not (owner and source.snapshot.list_log(source.name)):
        source.require_runs()


def _compute_day_digests(counts: pl.DataFrame) -> DayDigests:
    """Return a digest of each day's runs and stores. Runs never change, so these fix its rows."""
    partitions = counts.select("day", "id", "store").unique().sort("id", "store")
    return {
        day: hashlib.sha256(repr((run_ids, stores)).encode()).hexdigest()[:16]
        for day, run_ids, stores in partitions.group_by("day").agg("id", "store").iter_rows()
    }


def _find_changed_days(
    source: SavedSource, target: DeltaTarget, counts: pl.DataFrame, day_digests: DayDigests
) -> set[date | None]:
    """Return the days whose rows differ from those that were last published to `target`."""
    if target.day_digests is None or target.schema is None:
        return set()
    days = {day for day, _ in day_digests.items() ^ target.day_digests.items()}
    if new_columns := source.contract_file.contract.columns.keys() - target.schema.keys():
        # Older files may have had a column before the contract declared it.
        for run in source.open_runs(counts):
            if new_columns & read_accepted_schema(source, run).keys():
                days.update(counts.filter(id=run.id)["day"])
    return days


def _build_table_schema(source: SavedSource, target: DeltaTarget, runs: Sequence[Run]) -> pl.Schema:
    """Return the contract's columns and the lineage columns.

    A column's type is widened if `runs` or the table hold values of another type.
    """
    columns = source.contract_file.contract.columns
    declared = {name: DTYPES[column.type] for name, column in columns.items()}
    run_schemas = (read_accepted_schema(source, run) for run in runs)
    merged = merge_schemas([declared, target.schema or {}, *run_schemas])
    schema = {name: merged[name] for name in declared} | dict(LINEAGE_SCHEMA)
    # Columns keep their positions in the table, and new ones come last.
    names = dict.fromkeys([*(target.schema or ()), *schema])
    return pl.Schema({name: schema[name] for name in names if name in schema})


def _iter_table_rows(
    source: SavedSource, runs: Sequence[Run], is_selected: pl.Expr, schema: pl.Schema
) -> Iterator[pl.DataFrame]:
    """Yield the selected rows of `runs`, with exactly the columns and types of `schema`."""
    no_rows = schema.to_frame()
    for run in runs:
        for rows in iter_run_rows(source, run, is_selected, include_lineage=True):
            table_columns = pl.DataFrame([column for column in rows if column.name in schema])
            yield pl.concat([no_rows, table_columns], how="diagonal_relaxed")


def _is_day_in(days: Collection[date | None]) -> pl.Expr:
    return pl.col("day").is_in(pl.Series(list(days), dtype=pl.Date).implode(), nulls_equal=True)
