"""The metadata and the partition counts of all runs, as frames, so that queries open no run."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from kiosko_dq.contract.rule_kinds import DIMENSIONS
from kiosko_dq.delivery.line_references import serialize_references
from kiosko_dq.rules.scorecard import MONEY_COLUMNS
from kiosko_dq.storage.legacy.format_1_counts import subtract_patched_rows
from kiosko_dq.storage.records import STORAGE_FORMAT, DeletedRun, RunRecord

# `runs --json` prints these columns under these names.
_LISTED_COLUMNS: dict[str, Any] = {
    "file": pl.String,
    "contract": pl.String,
    "verdict": pl.String,
    "fingerprint": pl.String,
    "rules": pl.String,
    "arrival": pl.String,
    "saved_at": pl.String,
    "saved_by": pl.String,
    "delivery": pl.String,
    "tolerance": pl.Float64,
    "replaces": pl.List(pl.String),
    "resubmitted": pl.Boolean,
}
_RUN_COLUMNS: dict[str, Any] = {
    "id": pl.String,
    "directory": pl.String,
    "format": pl.Int64,
    "original_commit": pl.String,
    "options_digest": pl.String,
    "received_at": pl.String,
    "stored_rows_digest": pl.String,
    "sheet": pl.String,
    "block_reason": pl.String,
    "depends_on": pl.List(pl.String),
    "dependency_digests": pl.List(pl.String),
    "corrects": pl.List(pl.String),
    "decision_count": pl.Int64,
    "is_complete": pl.Boolean,
    "lacks_final_newline": pl.Boolean,
    "line_references": pl.String,
    "referenced_deliveries": pl.List(pl.String),
    **_LISTED_COLUMNS,
}
_COUNT_COLUMNS = [
    *("rows", "accepted", "quarantined", "duplicates", "blocked", "warned", "repeats", "stray"),
    *(f"{dimension}_{count}" for dimension in DIMENSIONS for count in ("judged", "flagged")),
]
_REQUIRED_COUNTS_SCHEMA = pl.Schema(
    {"store": pl.String, "day": pl.Date}
    | dict.fromkeys(_COUNT_COLUMNS, pl.Int64)
    | dict.fromkeys(MONEY_COLUMNS, pl.Float64)
)
# Each appended run adds a chunk, and queries slow down with the number of chunks.
_MAX_CHUNKS = 20


@dataclass(frozen=True)
class IndexedRun:
    """One run as the catalog receives it."""

    record: RunRecord
    counts: pl.DataFrame
    directory: str | None = None
    """The name of its directory under `runs/`. None for a staged run."""
    format: int = STORAGE_FORMAT
    is_patch_run: bool = False
    """Whether it is a patch file that format 1 saved as a run of its own."""


@dataclass(frozen=True)
class RunEntry:
    """What the catalog knows of one run, even if the run is damaged."""

    id: str
    delivery: str
    verdict: str
    received_at: str
    options_digest: str
    is_complete: bool
    line_references: str | None
    """The JSON of `RunRecord.line_references`, or None if there are none."""
    is_active: bool


_ENTRY_COLUMNS = [entry_field.name for entry_field in fields(RunEntry)]


@dataclass(frozen=True)
class Catalog:
    """The runs of a home directory. A run is active while it counts, until it is superseded."""

    all_counts: pl.DataFrame
    """A row for each partition of each run: its counts and metrics, and its run's metadata."""
    absent_runs: Sequence[DeletedRun] = ()
    """Runs that supersede others but have no rows here, because they are deleted or unreadable."""
    damaged: Mapping[str, str] = field(default_factory=dict)
    """A message for each damaged run, by id. Its sales are hidden, but not accepted again."""
    current_names: Mapping[str, str] = field(default_factory=dict)
    """The current name of each renamed source, by former name. The frames have current names."""

    def with_runs(self, runs: Sequence[IndexedRun]) -> Catalog:
        """Return this catalog with `runs` added."""
        new_counts = apply_current_names(build_run_counts(runs), self.current_names)
        all_counts = concat_run_counts([self.all_counts, new_counts])
        if all_counts.n_chunks() > _MAX_CHUNKS:
            all_counts = all_counts.rechunk()
        return replace(self, all_counts=all_counts)

    def without_run(self, deleted_run: DeletedRun) -> Catalog:
        """Return this catalog after the deletion of a run."""
        damaged = dict(self.damaged)
        damaged.pop(deleted_run.id, None)
        return replace(
            self,
            all_counts=self.all_counts.filter(pl.col("id") != deleted_run.id),
            absent_runs=[*self.absent_runs, deleted_run],
            damaged=damaged,
        )

    @cached_property
    def runs(self) -> pl.DataFrame:
        """A row for each run, in the order saved.

        Besides the metadata it has the run's `accepted` row count, its busiest `day` with that
        partition's `rows` and `blocked`, and `is_active`.
        """
        runs = self.all_counts.select(*_RUN_COLUMNS, "day", "rows", "accepted", "blocked")
        if not runs["id"].is_unique().all():
            runs = (
                runs.with_columns(pl.col("accepted").sum().over("id"))
                .sort(pl.col("rows").sum().over("id", "day"), "day")
                .unique("id", keep="last")
            )
        is_current = ~pl.col("id").is_in(list(self.successors))
        # A delivery that one run blocked and another accepted counts once, as accepted.
        accepted_deliveries = pl.col("delivery").filter(is_current, blocked=0).implode()
        is_overruled = (pl.col("blocked") > 0) & pl.col("delivery").is_in(accepted_deliveries)
        return runs.with_columns(is_active=is_current & ~is_overruled).sort("saved_at", "id")

    @cached_property
    def successors(self) -> dict[str, str]:
        """The id of the run that supersedes each superseded run.

        A run that was replaced and then restored is named by two runs. The later one holds.
        """
        superseding_runs = self.all_counts.select("saved_at", "id", "replaces").filter(
            pl.col("replaces").list.len() > 0
        )
        supersessions = superseding_runs.unique("id").rows()
        supersessions += [(run.saved_at, run.id, list(run.replaces)) for run in self.absent_runs]
        return {
            superseded_id: run_id
            for _, run_id, superseded_ids in sorted(supersessions)
            for superseded_id in superseded_ids
        }

    def has_run(self, run_id: str) -> bool:
        """Return whether `run_id` exists, even if it is superseded or damaged."""
        return run_id in self.directories or run_id in self.damaged

    @cached_property
    def directories(self) -> dict[str, str | None]:
        """The name of each run's directory, by run id. It is None for a staged run."""
        return dict(zip(self.all_counts["id"], self.all_counts["directory"], strict=True))

    def find_successor(self, run_id: str) -> str | None:
        """Return the last run in the chain that supersedes `run_id`, which may be `run_id` itself.

        Returns None if that run was deleted.
        """
        visited_ids = set()
        while run_id in self.successors and run_id not in visited_ids:
            visited_ids.add(run_id)
            run_id = self.successors[run_id]
        return run_id if self.has_run(run_id) else None

    def list_delivery_runs(self, delivery_id: str) -> list[RunEntry]:
        """Return every run of `delivery_id`, in the order saved."""
        return [RunEntry(*row) for row in self._entry_rows.filter(delivery=delivery_id).rows()]

    def get_run_entry(self, run_id: str) -> RunEntry:
        """Return the entry of `run_id`, which must be in `runs`."""
        return RunEntry(*self._entry_rows.row(self._run_indexes[run_id]))

    def sort_run_ids(self, run_ids: Iterable[str]) -> list[str]:
        """Return `run_ids` in the order saved, in which each row group of a commit is read once."""
        return sorted(run_ids, key=lambda run_id: self._run_indexes.get(run_id, -1))

    def count_rows(self, run_ids: Iterable[str]) -> int:
        """Return the number of rows that those of `run_ids` that exist have in all."""
        return sum(self._row_counts.get(run_id, 0) for run_id in run_ids)

    @cached_property
    def _row_counts(self) -> dict[str, int]:
        counts = self.all_counts.group_by("id").agg(pl.sum("rows"))
        return dict(zip(counts["id"].to_list(), counts["rows"].to_list(), strict=True))

    @cached_property
    def _entry_rows(self) -> pl.DataFrame:
        return self.runs.select(_ENTRY_COLUMNS)

    @cached_property
    def _run_indexes(self) -> dict[str, int]:
        return {run_id: index for index, run_id in enumerate(self.runs["id"].to_list())}

    def get_active_runs(self, source: str) -> pl.DataFrame:
        """Return the rows of `runs` that are active runs of `source`, damaged ones included."""
        return self.runs.filter("is_active", contract=self.current_names.get(source, source))

    def find_dependents(self, delivery_ids: Collection[str]) -> pl.DataFrame:
        """Return the active runs that match rows of any of `delivery_ids`."""
        run_ids = self.runs.filter(pl.col("delivery").is_in(list(delivery_ids)))["id"]
        links = self.runs.filter("is_active").select("id", "depends_on").explode("depends_on")
        dependent_ids = links.filter(pl.col("depends_on").is_in(run_ids.implode()))["id"]
        return self.runs.filter(pl.col("id").is_in(dependent_ids.implode()))

    @cached_property
    def referring_runs(self) -> pl.DataFrame:
        """The active runs that have line references."""
        return self.runs.filter("is_active", pl.col("line_references").is_not_null())

    @cached_property
    def blocked_counts(self) -> pl.DataFrame:
        """The counts of the active blocked runs, but for partitions that hold duplicates."""
        blocked_ids = self.runs.filter("is_active", blocked=1)["id"].implode()
        has_no_duplicates = pl.col("repeats").fill_null(0) == 0
        return self.all_counts.filter(pl.col("id").is_in(blocked_ids), has_no_duplicates)

    @cached_property
    def active_counts(self) -> pl.DataFrame:
        """The counts of the active runs that are not damaged."""
        active_ids = self.runs.filter("is_active", ~pl.col("id").is_in(list(self.damaged)))["id"]
        is_active = self.all_counts["id"].is_in(active_ids.implode())
        counts = self.all_counts if is_active.all() else self.all_counts.filter(is_active)
        return subtract_patched_rows(counts)

    def get_source_counts(self, source: str) -> pl.DataFrame:
        """Return the `active_counts` of `source`."""
        is_of_source = self.active_counts["contract"] == self.current_names.get(source, source)
        return self.active_counts if is_of_source.all() else self.active_counts.filter(is_of_source)

    @cached_property
    def run_listing(self) -> pl.DataFrame:
        """What `runs --json` prints: a row for each run that is not damaged, in the order saved."""
        successors = pl.DataFrame(
            list(self.successors.items()),
            {"id": pl.String, "superseded_by": pl.String},
            orient="row",
        )
        return (
            self.all_counts.lazy()
            .filter(~pl.col("id").is_in(list(self.damaged)))
            .group_by("id")
            .agg(
                pl.col(list(_LISTED_COLUMNS)).first(),
                pl.col("rows", "accepted", "quarantined").sum(),
                stores=pl.col("store").drop_nulls().n_unique(),
                first_day=pl.col("day").min(),
                last_day=pl.col("day").max(),
            )
            .join(successors.lazy(), on="id", how="left")
            .sort("saved_at", "id")
            .collect()
        )


def build_run_counts(runs: Sequence[IndexedRun]) -> pl.DataFrame:
    """Return the rows that `runs` have in `Catalog.all_counts`."""
    metadata = pl.DataFrame([_get_run_columns(run) for run in runs], _RUN_COLUMNS)
    partition_counts = np.array([run.counts.height for run in runs], dtype=np.int64)
    run_indexes = np.repeat(np.arange(len(runs)), partition_counts)
    counts = concat_run_counts([_REQUIRED_COUNTS_SCHEMA.to_frame(), *(run.counts for run in runs)])
    return metadata[run_indexes].hstack(counts.rechunk())


@cache
def get_empty_run_counts() -> pl.DataFrame:
    """Return a frame with the columns that `Catalog.all_counts` always has, and no rows."""
    return build_run_counts([])


def concat_run_counts(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate frames of counts. A count or a metric that a run lacks is null."""
    return pl.concat(frames, how="diagonal_relaxed")


def apply_current_names(counts: pl.DataFrame, current_names: Mapping[str, str]) -> pl.DataFrame:
    """Return `counts` with each former source name in `contract` replaced by the current one."""
    if not current_names:
        return counts
    return counts.with_columns(pl.col("contract").replace(current_names))


def _get_run_columns(run: IndexedRun) -> dict[str, Any]:
    record = run.record
    return {
        "id": record.id,
        "directory": run.directory,
        "format": run.format,
        "original_commit": record.original_commit or run.directory,
        "options_digest": record.options_digest,
        "received_at": record.received_at,
        "stored_rows_digest": record.stored_rows_digest,
        "sheet": record.summary["reading"].get("sheet"),
        "block_reason": " ".join(record.summary["blocked"]) or None,
        "depends_on": list(record.depends_on),
        "dependency_digests": list(record.depends_on.values()),
        "corrects": list(record.corrects),
        "decision_count": record.decision_count,
        "is_complete": record.is_complete,
        "lacks_final_newline": record.lacks_final_newline,
        "line_references": serialize_references(record.line_references),
        "referenced_deliveries": sorted(
            {reference.delivery for reference in record.line_references}
        ),
        "file": record.file_name,
        "contract": record.source,
        "verdict": record.verdict,
        "fingerprint": record.fingerprint,
        "rules": record.rules_digest,
        "arrival": record.summary["arrival"],
        "saved_at": record.saved_at,
        "saved_by": record.saved_by,
        "delivery": record.delivery_id,
        "tolerance": record.tolerance,
        "replaces": list(record.replaces),
        "resubmitted": run.is_patch_run,
    }
