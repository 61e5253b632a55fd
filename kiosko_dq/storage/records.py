"""The typed metadata of runs and commits. Pydantic reads and writes its JSON."""

import hashlib
from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from kiosko_dq.delivery.line_references import LineRanges, LineReference
from kiosko_dq.delivery.model import Patch
from kiosko_dq.ruleset.decisions import Decision
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.reading import Reading

STORAGE_FORMAT = 3

type Action = Literal["check", "fix", "replace", "delete", "decide", "contract"]


class StoredModel(BaseModel):
    """The base of all stored metadata. It is immutable, and its schema is built on first use."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class RunRecord(StoredModel):
    """The metadata of one run, which is one delivery as it was validated at one time."""

    id: str
    source: str
    """The name that the source had when the run was saved."""
    file_name: str
    delivery_id: str
    saved_at: str
    """An ISO 8601 time in UTC. It increases from run to run, so it orders them."""
    saved_by: str | None = None
    received_at: str
    """The `saved_at` of the delivery's first run. It orders deliveries."""
    replaces: tuple[str, ...] = ()
    """The ids of the runs that this run supersedes."""

    sha256: str
    """The SHA-256 of the original file."""
    fingerprint: str
    """The size and the SHA-256 of the original file."""
    original_commit: str | None = None
    """The earlier commit that stores the original file, or None if this run's commit does."""
    is_complete: bool = True
    """False if only the rows of a patch file are known, because the original was not saved."""
    patches: tuple[Patch, ...] = ()
    lacks_final_newline: bool | None = None
    """None for a file that is not delimited text."""

    rules_name: str
    """The name of the directory under `rules/` that stores the run's rule set."""
    rules_digest: str
    options_digest: str
    read_options: Reading
    tolerance: float
    arrival_time: datetime | None = None
    decision_count: int = 0
    """The number of entries that the source's decision log had during validation."""

    verdict: str
    row_count: int
    accepted_count: int
    quarantined_count: int
    stored_rows_digest: str
    """Equal for two runs of one delivery that give later deliveries the same rows to copy."""
    depends_on: dict[str, str] = {}
    """The `stored_rows_digest` of each run whose rows this run matches, by run id."""
    line_references: tuple[LineReference, ...] = ()
    """What the delivery does to the lines of earlier ones."""
    withdrawn_lines: LineRanges = ()
    duplicate_lines: LineRanges = ()
    """The fields of the `Delivery` that was validated."""
    corrects: tuple[str, ...] = ()
    """The ids of the deliveries that this one may have been sent to correct."""
    summary: dict[str, Any]
    """The JSON document that `check --json` printed for the run."""

    @property
    def file_size(self) -> int:
        """The size of the original file in bytes."""
        return int(self.fingerprint.partition("-")[0])


class LogEntry(StoredModel):
    """What one commit changed, and who made it. The field names are the keys of `log --json`."""

    commit: int
    at: datetime
    by: str | None
    action: Action
    contract: str | None
    """The name of the source. It is None if a run was deleted whose record was unreadable."""
    text: str
    days: tuple[date, ...] = ()
    """The business days whose accepted rows changed."""
    rows_added: int = 0
    rows_removed: int = 0
    amount_change: float = 0.0
    day_amounts: dict[date, float] = {}
    """The part of `amount_change` that falls on each of `days`."""


class FileChecksum(StoredModel):
    """What a file of a commit must match in order to be read."""

    size: int
    crc32: int


class RunReference(StoredModel):
    """A run of a commit. The documented SQL selects one source's rows with these fields."""

    id: str
    contract: str


class DeletedRun(StoredModel):
    """What remains of a deleted run. The runs that it superseded stay superseded."""

    id: str
    saved_at: str = ""
    replaces: tuple[str, ...] = ()
    file_name: str = ""
    partitions: tuple[tuple[str | None, date | None], ...] = ()
    """The store and the business day of each partition, if the run counted until its deletion."""


class CommitManifest(StoredModel):
    """The content of a commit's `run.json`."""

    format: int = STORAGE_FORMAT
    id: str
    """The name of the commit's directory."""
    log: LogEntry
    other_sources: tuple[str, ...] = ()
    """The sources besides `log.contract` that lose a run, when a file is saved under a new one."""
    replaces: tuple[str, ...] = ()
    """The ids of all runs that stop counting with this commit. The documented SQL reads it."""
    runs: tuple[RunReference, ...] = ()
    deleted_runs: tuple[DeletedRun, ...] = ()
    decisions: tuple[Decision, ...] = ()
    """The entries that this commit appends to the decision log of `log.contract`."""
    cleared_sources: tuple[str, ...] = ()
    """The source names whose earlier decisions no longer apply, because the source was deleted."""
    files: dict[str, FileChecksum] = {}


def compute_digest(*values: object) -> str:
    """Return a short hash of the `repr` of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def compute_rules_digest(rule_set: RuleSet, tolerance: float | None) -> str:
    """Return a hash that is equal for rules that validate a table in the same way."""
    return compute_digest(rule_set.digest, tolerance)


def compute_options_digest(
    rule_set: RuleSet, tolerance: float | None, read_options: Reading
) -> str:
    """Return a hash that is equal for options that read and validate a file in the same way."""
    rules_digest = compute_rules_digest(rule_set, tolerance)
    return compute_digest(rules_digest, read_options.model_dump_json(exclude_none=True))
