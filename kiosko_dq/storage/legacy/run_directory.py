"""Reads the `run.json` of formats 1 and 2, in which each run has a directory of its own."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kiosko_dq.errors import ReadError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.storage.checksums import DamagedFileError, verify_size
from kiosko_dq.storage.commit_directory import MANIFEST_FILE_NAME
from kiosko_dq.storage.records import DeletedRun, RunRecord

ORIGINAL_FILE_NAME = "original"
_RUN_NAME_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d|undated)-[0-9a-f]{8}(-deleted-[0-9a-f]{4})?")
_SUMMARY_KEYS = (
    *("file", "contract", "verdict", "rows", "accepted", "quarantined", "dimensions", "money"),
    *("blocked", "findings", "unusual", "notes", "tolerance", "arrival", "repeated_keys"),
    *("volume", "reading", "lines", "skipped_lines"),
)


@dataclass(frozen=True)
class LegacyMetadata:
    """The content of one run's `run.json`."""

    format: int
    record: RunRecord
    counts: Mapping[str, list[Any]]
    """The partition counts, by column."""
    file_sizes: Mapping[str, int]
    is_patch_run: bool
    """Whether the run is a patch file, which format 1 saved as a run of its own."""

    def to_counts_frame(self) -> pl.DataFrame:
        """Return `counts` as a frame."""
        columns = [
            pl.Series(name, values, _infer_count_type(name, values))
            for name, values in self.counts.items()
        ]
        counts = pl.DataFrame(columns).with_columns(pl.col("day").str.to_date("%Y-%m-%d"))
        # These formats did not count duplicates apart, but they did count each rule's rows.
        copy_count = pl.sum_horizontal(0, pl.col("^cause_(resend|duplicated_batch)$"))
        return counts.with_columns(
            duplicates=pl.min_horizontal(copy_count, "quarantined").cast(pl.Int64)
        )


def is_legacy_run_name(name: str) -> bool:
    """Return whether formats 1 and 2 could have given a directory this `name`."""
    return _RUN_NAME_PATTERN.fullmatch(name) is not None


def read_legacy_metadata(directory: Path) -> LegacyMetadata | DeletedRun:
    """Return the run in `directory`, or what remains of a deleted one. Raises DamagedFileError."""
    path = directory / MANIFEST_FILE_NAME
    try:
        document = json.loads(path.read_bytes())
        if document["id"] != directory.name:
            raise DamagedFileError(path, f"belongs to the directory {document['id']}")
        if document.get("deleted"):
            return DeletedRun(id=document["id"], replaces=document["replaces"])
        return LegacyMetadata(
            format=document["format"],
            record=_convert_record(document),
            counts=document["tallies"],
            file_sizes=document["files"],
            is_patch_run=bool(document.get("resubmitted")),
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(path) from error


def verify_legacy_directory(directory: Path, *, read_content: bool = False) -> None:
    """Raise DamagedFileError if a file in `directory` is missing or has the wrong size.

    These formats stored a checksum only for the original, which `read_content` verifies.
    """
    metadata = read_legacy_metadata(directory)
    if isinstance(metadata, LegacyMetadata):
        for file_name, size in metadata.file_sizes.items():
            verify_size(directory / file_name, size)
        if read_content:
            read_legacy_original(directory, metadata.record)


def read_legacy_original(directory: Path, record: RunRecord) -> InputFile:
    """Return the original file of the run in `directory`. Raises DamagedFileError."""
    path = directory / ORIGINAL_FILE_NAME
    original = InputFile(record.file_name, path)
    try:
        sha256 = original.sha256
    except ReadError as error:
        raise DamagedFileError(path) from error
    if sha256 != record.sha256:
        raise DamagedFileError(path, "has changed")
    return original


def _convert_record(document: dict[str, Any]) -> RunRecord:
    """Return the record that `document` stands for. The defaults are for what format 1 lacks."""
    dependencies = (entry.partition(" ") for entry in document.get("leans_on", []))
    return RunRecord(
        id=document["id"],
        source=document["contract"],
        file_name=document["file"],
        delivery_id=document.get("delivery", f"F{document['sha256'][:16]}"),
        saved_at=document["saved_at"],
        saved_by=document["saved_by"],
        received_at=document.get("received", document["saved_at"]),
        replaces=document["replaces"],
        sha256=document["sha256"],
        fingerprint=document["fingerprint"],
        is_complete=document.get("whole", True),
        lacks_final_newline=document.get("ends_open"),
        rules_name=document.get("rules_at", document["id"]),
        rules_digest=document["rules"],
        options_digest=document["identity"],
        read_options=document["chosen"],
        tolerance=document["tolerance"],
        arrival_time=document["arrival"],
        decision_count=document.get("decided", 0),
        verdict=document["verdict"],
        row_count=document["rows"],
        accepted_count=document["accepted"],
        quarantined_count=document["quarantined"],
        stored_rows_digest=document.get("accepts", document["id"]),
        depends_on={run_id: digest for run_id, _, digest in dependencies},
        corrects=document.get("corrects", ()),
        summary={key: document.get(key, []) for key in _SUMMARY_KEYS},
    )


def _infer_count_type(name: str, values: list[Any]) -> type[pl.DataType]:
    if name in ("store", "day"):
        return pl.String
    # A column of nulls takes the type that other runs give it.
    first_value = next((value for value in values if value is not None), None)
    if first_value is None:
        return pl.Null
    return pl.Int64 if isinstance(first_value, int) else pl.Float64
