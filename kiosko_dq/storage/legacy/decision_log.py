"""Reads the decision logs of format 2, which are lines of JSON in `decisions/SOURCE.jsonl`."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from kiosko_dq.errors import StorageError
from kiosko_dq.files.directories import may_exist
from kiosko_dq.files.input_files import log_warning
from kiosko_dq.ruleset.decisions import Decision


def get_legacy_log_path(home: Path, source_name: str) -> Path:
    """Return the path at which format 2 kept the decisions of `source_name`."""
    return home / "decisions" / f"{source_name}.jsonl"


def read_legacy_decisions(home: Path, source_names: Iterable[str]) -> list[Decision]:
    """Return the decisions that were logged under any of `source_names`, oldest first."""
    paths = [get_legacy_log_path(home, name) for name in source_names]
    return [decision for path in paths if may_exist(path) for decision in _read_log(path)]


def _read_log(path: Path) -> list[Decision]:
    try:
        lines = path.read_bytes().splitlines(keepends=True)
    except OSError as error:
        raise StorageError(f"The decisions in {path} cannot be read: {error.strerror}.") from error
    decisions = []
    for line_number, line in enumerate(lines, 1):
        try:
            decisions.append(Decision.model_validate_json(line))
        except ValidationError as error:
            problem = f"Line {line_number} of {path} is not a decision."
            remedy = "Restore the file from a backup, or delete that line and decide again."
            if line.endswith(b"\n"):
                raise StorageError(f"{problem} {remedy}") from error
            # Format 2 did not flush the log, so a power cut could truncate its last line.
            log_warning(f"{problem} It is cut short, and is left out. {remedy}")
    return decisions
