"""Records when each day of a source was published, so that later changes can be pointed out."""

import hashlib
from collections.abc import Iterable
from datetime import date
from pathlib import Path

from pydantic import BaseModel, ValidationError

from kiosko_dq.errors import StorageError
from kiosko_dq.files.atomic_write import hold_file_lock, write_text_atomically
from kiosko_dq.storage.source_names import resolve_source_name

_DIRECTORY_NAME = "published"


class PublicationRecord(BaseModel):
    """What has been published of one source, in terms of the run store's commit numbers."""

    source: str
    last_commit: int = 0
    """The latest commit that has been published."""
    first_commit_by_day: dict[date, int] = {}
    """For each published day, the commit at which it was first published."""


def read_publication_record(home: Path, source_name: str) -> PublicationRecord:
    """Return the record of `source_name`, which is empty if it has never been published."""
    return _find_record(home, source_name)[1]


def record_publication(home: Path, source_name: str, commit: int, days: Iterable[date]) -> None:
    """Record that a table now holds `days` of `source_name` as they were at `commit`."""
    directory = home / _DIRECTORY_NAME
    directory.mkdir(exist_ok=True)
    with hold_file_lock(directory / ".lock"):
        path, record = _find_record(home, source_name)
        updated_record = PublicationRecord(
            source=source_name,
            last_commit=max(commit, record.last_commit),
            first_commit_by_day=dict.fromkeys(days, commit) | record.first_commit_by_day,
        )
        if updated_record != record:
            write_text_atomically(path, updated_record.model_dump_json())


def _find_record(home: Path, source_name: str) -> tuple[Path, PublicationRecord]:
    """Return the path and the record of `source_name`, which may be under a former name."""
    directory = home / _DIRECTORY_NAME
    for path in sorted(directory.glob("*.json")):
        try:
            record = PublicationRecord.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            raise StorageError(
                f"{path} cannot be read. Delete it: it only records which days were published."
            ) from error
        if resolve_source_name(home, record.source) == source_name:
            return path, record
    # A digest is a valid file name on every system, whatever the source is called.
    file_stem = hashlib.sha256(source_name.encode()).hexdigest()[:16]
    return directory / f"{file_stem}.json", PublicationRecord(source=source_name)
