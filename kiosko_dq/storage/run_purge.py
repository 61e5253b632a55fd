"""Stages the file changes that take the rows of deleted runs off the disk."""

import shutil
import zipfile
from collections.abc import Collection
from compression.zstd import ZstdError
from pathlib import Path

from kiosko_dq.errors import StorageError
from kiosko_dq.storage.catalog import Catalog
from kiosko_dq.storage.checksums import DamagedFileError
from kiosko_dq.storage.commit_directory import CommitDirectory, parse_commit_number
from kiosko_dq.storage.commit_writer import compute_checksums, write_manifest, write_runs
from kiosko_dq.storage.file_changes import FileChanges
from kiosko_dq.storage.originals import ORIGINALS_FILE_NAME, copy_originals
from kiosko_dq.storage.snapshot import Snapshot


def stage_purge(
    deleted_ids: Collection[str], base: Snapshot, catalog: Catalog, file_changes: FileChanges
) -> None:
    """Stage the removal of all that only `deleted_ids` use.

    `base` is the state before the deletion, and `catalog` lists the runs that remain after it.
    """
    if not deleted_ids:
        return
    deleted_counts = base.catalog.all_counts.filter(
        base.catalog.all_counts["id"].is_in(deleted_ids)
    )
    directory_names = {*map(base.find_directory, deleted_ids), *deleted_counts["original_commit"]}
    for name in sorted(filter(None, directory_names)):
        if parse_commit_number(name) is None:
            # A directory of an earlier format holds one run, and shares no file.
            file_changes.stage_removal(base.home / "runs" / name)
        else:
            _stage_commit_rewrite(base.reader.open_commit(name), base, catalog, file_changes)


def _stage_commit_rewrite(
    commit: CommitDirectory, base: Snapshot, catalog: Catalog, file_changes: FileChanges
) -> None:
    """Stage `commit` without the deleted runs. Its log entry and its decisions stay."""
    try:
        remaining_ids = [run_id for run_id in commit.list_run_ids() if catalog.has_run(run_id)]
    except DamagedFileError:
        remaining_ids = []
    try:
        manifest = commit.manifest
    except DamagedFileError:
        if not remaining_ids:
            file_changes.stage_removal(commit.path)
        return

    directory = file_changes.stage_directory(commit.path)
    try:
        if remaining_ids:
            write_runs(directory, [base.open_run(run_id) for run_id in remaining_ids], [])
    except StorageError:
        # Damaged files cannot be rewritten. They go when the last run that uses them is deleted.
        shutil.rmtree(directory)
        return

    fingerprints = catalog.all_counts.filter(original_commit=commit.path.name)["fingerprint"]
    needed_hashes = {fingerprint.partition("-")[2] for fingerprint in fingerprints}
    checksums = {}
    if needed_hashes and not _copy_needed_originals(commit, directory, needed_hashes):
        checksums[ORIGINALS_FILE_NAME] = manifest.files[ORIGINALS_FILE_NAME]
    checksums |= compute_checksums(directory)
    for file_name in manifest.files.keys() - checksums.keys():
        file_changes.stage_removal(commit.path / file_name)
    remaining_runs = tuple(run for run in manifest.runs if run.id in remaining_ids)
    write_manifest(
        directory, manifest.model_copy(update={"runs": remaining_runs, "files": checksums})
    )


def _copy_needed_originals(commit: CommitDirectory, directory: Path, sha256s: set[str]) -> bool:
    """Copy the originals with these hashes into `directory`. Return False if they are damaged."""
    target_path = directory / ORIGINALS_FILE_NAME
    try:
        copy_originals(commit.path / ORIGINALS_FILE_NAME, target_path, sha256s)
    except FileNotFoundError, zipfile.BadZipFile, ZstdError, EOFError:
        target_path.unlink(missing_ok=True)
        return False
    return True
