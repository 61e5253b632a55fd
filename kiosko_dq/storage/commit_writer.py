"""Writes the files of a commit into a directory that no reader can see yet."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kiosko_dq.files.input_files import InputFile
from kiosko_dq.storage.checksums import compute_checksum
from kiosko_dq.storage.commit_directory import MANIFEST_FILE_NAME, RECORDS_FILE_NAME
from kiosko_dq.storage.originals import ORIGINALS_FILE_NAME, write_originals
from kiosko_dq.storage.records import CommitManifest, FileChecksum, RunRecord
from kiosko_dq.storage.run import Run, RunTable
from kiosko_dq.storage.table_file import write_table_file
from kiosko_dq.table.parallel import run_concurrently


def write_runs(directory: Path, runs: Sequence[Run], originals: Sequence[InputFile]) -> None:
    """Write the tables and the records of `runs`, and the `originals` that are not stored yet."""
    jobs = [partial(write_table_file, directory / table, table, runs) for table in RunTable]
    if originals:
        # After the accepted rows, this is the longest job.
        jobs.insert(1, partial(write_originals, directory / ORIGINALS_FILE_NAME, originals))
    run_concurrently(sum(run.record.row_count for run in runs), *jobs)
    write_records(directory, [run.record for run in runs])


def write_records(directory: Path, records: Sequence[RunRecord]) -> None:
    """Write one line of JSON for each of `records`."""
    with (directory / RECORDS_FILE_NAME).open("wb") as stream:
        for record in records:
            stream.write(record.model_dump_json(exclude_defaults=True).encode() + b"\n")


def compute_checksums(directory: Path) -> dict[str, FileChecksum]:
    """Return the checksum of each file that is directly in `directory`, by file name."""
    paths = sorted(path for path in directory.iterdir() if path.is_file())
    return {path.name: compute_checksum(path) for path in paths}


def write_manifest(directory: Path, manifest: CommitManifest) -> None:
    """Write `manifest` as the `run.json` of `directory`."""
    (directory / MANIFEST_FILE_NAME).write_bytes(manifest.model_dump_json().encode())
