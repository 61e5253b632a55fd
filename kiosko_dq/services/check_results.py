"""The options that say what to do with checked files, and the outcome for each file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kiosko_dq.errors import ReadError
from kiosko_dq.services.run_changes import RunChange
from kiosko_dq.validation.in_memory_result import InMemoryResult
from kiosko_dq.validation.result import ValidationResult


@dataclass(frozen=True)
class OutputOptions:
    """What to do with the results of a check."""

    output_directory: Path | None = None
    use_subdirectories: bool = False
    """Whether each file's outputs go in a subdirectory of `output_directory`."""
    save: bool = False
    user: str | None = None
    replace_run_id: str | None = None
    confirm_removal: Callable[[pl.DataFrame], None] = lambda rows: None
    """Receives the accepted rows that a replacement would remove, and raises to cancel it."""


@dataclass(frozen=True)
class ReplacementCandidate:
    """A saved run that a file may have been sent to replace."""

    run_id: str
    file_name: str


@dataclass(frozen=True)
class FileCheckResult:
    """The outcome of checking one file."""

    file_name: str
    result: ValidationResult
    """For a patch file, the result of only its own rows."""
    run_ids: tuple[str, ...] = ()
    """The runs that store the file. A patch file has one for each delivery that it patches."""
    was_already_saved: bool = False
    """Whether those runs existed before, with the same options."""
    superseded_run_ids: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    """What could not be written. The result is valid all the same."""
    is_counted: bool = True
    """False for a further copy of a file in the same check, and for a file that was replaced."""
    replacement_candidates: Sequence[ReplacementCandidate] = ()
    changes: Sequence[RunChange] = ()
    """The changes to other runs, which were revalidated because of this check."""
    patched_results: Sequence[InMemoryResult] = ()
    """For a patch file, the result of each whole delivery that it patches."""
    patch_totals: Sequence[ValidationResult] = ()
    """For a patch file, all that the check has seen of each of those deliveries so far."""
    reduced_results: Sequence[ValidationResult] = ()
    """For the last file of a check, what remains of the files whose rows a later one withdrew."""
    read_error: ReadError | None = None

    @property
    def counted_results(self) -> Sequence[ValidationResult]:
        """What the file adds to the totals. Each replaces an earlier one of its delivery."""
        if not self.is_counted:
            return []
        return self.patch_totals or [self.result]

    @property
    def summary(self) -> dict[str, Any]:
        """The object that `check --json` prints."""
        result_summary = self.result.summary
        summary = result_summary | {
            "file": self.file_name,
            "notes": [*result_summary["notes"], *self.notes],
        }
        if self.replacement_candidates:
            summary["corrects"] = [candidate.run_id for candidate in self.replacement_candidates]
        if self.run_ids:
            summary["run"] = self.run_ids[0]
        return summary


def merge_counted_results(file_results: Sequence[FileCheckResult]) -> list[ValidationResult]:
    """Return one result for each delivery in `file_results`, so that no row is counted twice."""
    results = [result for file_result in file_results for result in file_result.counted_results]
    # A delivery id is a hash of every cell, so it is not computed for a single result.
    if len(results) < 2:
        return results
    results_by_id = {result.delivery_id: result for result in results}
    reduced_results = {result.delivery_id: result for result in file_results[-1].reduced_results}
    return [
        reduced_results.get(delivery_id, result) for delivery_id, result in results_by_id.items()
    ]
