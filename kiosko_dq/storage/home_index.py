"""Lists the commits of a home directory, with a cache, so that a year of them opens quickly.

The directories under `runs/` are the truth. The cache holds what was read from each of them, and
is brought up to date from their names, so it can be deleted at any time.
"""

import io
import os
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from pathlib import Path

import polars as pl

from kiosko_dq.errors import StorageError
from kiosko_dq.files.atomic_write import write_atomically
from kiosko_dq.storage.catalog import (
    IndexedRun,
    build_run_counts,
    concat_run_counts,
    get_empty_run_counts,
)
from kiosko_dq.storage.checksums import DamagedFileError
from kiosko_dq.storage.commit_directory import MANIFEST_FILE_NAME, parse_commit_number
from kiosko_dq.storage.legacy.run_directory import is_legacy_run_name, verify_legacy_directory
from kiosko_dq.storage.records import STORAGE_FORMAT, CommitManifest, DeletedRun
from kiosko_dq.storage.stored_run import CommittedRun, HomeReader
lazy from kiosko_dq.storage.legacy.loading import index_legacy_directory

_DIRECTORIES_SCHEMA = pl.Schema(
    {
        "name": pl.String,
        "manifest": pl.String,
        "affects_other_commits": pl.Boolean,
        "tombstone": pl.String,
    }
)
# Fewer new runs or commits than this are quicker to read again than the cache is to write.
_MIN_NEW_ENTRIES_TO_CACHE = 20
# Bounds the memory that the records of a large home take while they are indexed.
_DIRECTORIES_PER_BATCH = 2_000


@dataclass
class Damage:
    """The damage that a scan of `runs/` found."""

    errors: dict[str, DamagedFileError] = field(default_factory=dict)
    """By run id. A directory whose runs are unknown stands for itself, under its name."""
    directories: dict[str, str] = field(default_factory=dict)
    """The name of the directory of each of those."""
    unindexed_runs: list[DeletedRun] = field(default_factory=list)
    """What the runs without a readable record supersede."""

    def add(self, directory_name: str, run_ids: Sequence[str], error: DamagedFileError) -> None:
        """Record that `error` affects `run_ids`, which are in the directory `directory_name`."""
        for run_id in run_ids or [directory_name]:
            self.errors[run_id] = error
            self.directories[run_id] = directory_name


@dataclass(frozen=True)
class HomeIndex:
    """What the directories under `runs/` hold, apart from their rows."""

    names: frozenset[str] = frozenset()
    """Every entry of `runs/`, as it was listed."""
    run_counts: pl.DataFrame = field(default_factory=get_empty_run_counts)
    directories: pl.DataFrame = field(default_factory=_DIRECTORIES_SCHEMA.to_frame)
    """A row for each readable directory, in commit order."""
    damage: Damage = field(default_factory=Damage)

    @cached_property
    def commit_number(self) -> int:
        """The number of the latest commit, readable or not, or 0."""
        return max(filter(None, map(parse_commit_number, self.names)), default=0)

    @cached_property
    def stateful_manifests(self) -> list[CommitManifest]:
        """The commits that have decisions or deletions, oldest first, without their file lists."""
        manifests = self.directories.filter("affects_other_commits")["manifest"]
        return [CommitManifest.model_validate_json(manifest) for manifest in manifests]

    @cached_property
    def deleted_runs(self) -> list[DeletedRun]:
        """Every run that was deleted."""
        tombstones = self.directories["tombstone"].drop_nulls()
        deleted_runs = [DeletedRun.model_validate_json(tombstone) for tombstone in tombstones]
        for manifest in self.stateful_manifests:
            deleted_runs += manifest.deleted_runs
        return deleted_runs

    def list_manifests(self, since: int) -> list[CommitManifest]:
        """Return the commits after number `since`, oldest first, without their file lists."""
        commits = self.directories.drop_nulls("manifest").select("name", "manifest")
        return [
            CommitManifest.model_validate_json(manifest)
            for name, manifest in commits.iter_rows()
            if (parse_commit_number(name) or 0) > since
        ]


def list_run_directories(home: Path) -> frozenset[str]:
    """Return the names of the entries of `runs/`."""
    try:
        return frozenset(os.listdir(home / "runs"))
    except FileNotFoundError:
        return frozenset()
    except OSError as error:
        raise StorageError(f"{home / 'runs'} cannot be read: {error.strerror}.") from error


def load_home_index(
    reader: HomeReader, *, verify_latest: int = 0, read_content: bool = False
) -> HomeIndex:
    """Return the index of `reader.home`.

    The files of every directory that is not in the cache are verified, and so are those of the
    `verify_latest` latest runs. With `read_content`, checksums are compared, and not only sizes.
    """
    names = list_run_directories(reader.home)
    if not names:
        return HomeIndex()
    cache_path = reader.home / "cache" / f"runs-{STORAGE_FORMAT}.zip"
    cached_counts, cached_directories = _read_cache(cache_path)
    name_list = pl.Series(list(names), dtype=pl.String).implode()
    directories = cached_directories.filter(pl.col("name").is_in(name_list))
    run_counts = cached_counts
    if directories.height < cached_directories.height:
        run_counts = cached_counts.filter(pl.col("directory").is_in(name_list))

    damage = Damage()
    latest_names = run_counts.select("saved_at", "directory").top_k(
        min(verify_latest, run_counts.height), by="saved_at"
    )["directory"]
    for name in set(directories["name"] if read_content else latest_names):
        _verify_directory(reader, name, damage, read_content=read_content)

    new_names = sorted(names.difference(directories["name"]))
    new_run_count = 0
    for batch in batched(new_names, _DIRECTORIES_PER_BATCH, strict=False):
        runs, rows = _read_directories(reader, batch, damage, read_content=read_content)
        new_run_count += len(runs)
        run_counts = concat_run_counts([run_counts, build_run_counts(runs)])
        directories = pl.concat([directories, pl.DataFrame(rows, _DIRECTORIES_SCHEMA)])

    index = HomeIndex(names, run_counts, directories.sort("name"), damage)
    is_deleted = run_counts["id"].is_in([run.id for run in index.deleted_runs])
    if is_deleted.any():
        index = HomeIndex(names, run_counts.filter(~is_deleted), index.directories, damage)
    has_many_new_entries = max(new_run_count, len(new_names)) >= _MIN_NEW_ENTRIES_TO_CACHE
    has_lost_entries = is_deleted.any() or not names.issuperset(cached_directories["name"])
    if has_many_new_entries or has_lost_entries:
        _write_cache(cache_path, index)
    return index


def _read_directories(
    reader: HomeReader, names: Sequence[str], damage: Damage, *, read_content: bool
) -> tuple[list[IndexedRun], list[dict[str, object]]]:
    """Return the runs in the directories `names`, and a row of the index for each directory."""
    runs: list[IndexedRun] = []
    rows: list[dict[str, object]] = []
    for name in names:
        if parse_commit_number(name) is not None:
            runs += _read_commit_runs(reader, name, damage)
            with suppress(DamagedFileError):
                rows.append(_describe_commit(reader.open_commit(name).manifest))
        elif _is_legacy_directory(reader.home / "runs" / name):
            with suppress(DamagedFileError):
                entry = index_legacy_directory(reader, name)
                if isinstance(entry, DeletedRun):
                    rows.append({"name": name, "tombstone": entry.model_dump_json()})
                else:
                    runs.append(entry)
                    if name in reader.read_errors:
                        damage.add(name, [name], reader.read_errors[name])
                    rows.append({"name": name})
        else:
            continue
        _verify_directory(reader, name, damage, read_content=read_content)
    return runs, rows


def _is_legacy_directory(path: Path) -> bool:
    """Return whether `path` is a run of an earlier format, and not a stray such as desktop.ini."""
    if path.name.startswith("."):
        return False
    return is_legacy_run_name(path.name) or (path / MANIFEST_FILE_NAME).exists()


def _read_commit_runs(reader: HomeReader, name: str, damage: Damage) -> list[IndexedRun]:
    commit = reader.open_commit(name)
    run_ids: list[str] = []
    try:
        run_ids = commit.list_run_ids()
        records = [commit.read_record(run_id) for run_id in run_ids]
    except DamagedFileError as error:
        damage.add(name, run_ids, error)
        with suppress(DamagedFileError):
            stand_in_id = next(iter(run_ids), name)
            damage.unindexed_runs.append(
                DeletedRun(id=stand_in_id, replaces=commit.manifest.replaces)
            )
        return []

    runs = []
    for record in records:
        try:
            counts = CommittedRun(reader, record.id, name).counts
        except StorageError:
            damage.add(name, [record.id], reader.read_errors[record.id])
            # With no day, its accepted rows are compared with every later file.
            totals = {"rows": record.row_count, "accepted": record.accepted_count, "blocked": 0}
            counts = pl.DataFrame([totals])
        runs.append(IndexedRun(record, counts, name))
    return runs


def _describe_commit(manifest: CommitManifest) -> dict[str, object]:
    is_stateful = manifest.decisions or manifest.deleted_runs or manifest.cleared_sources
    return {
        "name": manifest.id,
        "manifest": manifest.model_dump_json(exclude={"files", "runs", "replaces"}),
        "affects_other_commits": bool(is_stateful),
    }


def _verify_directory(reader: HomeReader, name: str, damage: Damage, *, read_content: bool) -> None:
    run_ids = [name]
    try:
        if parse_commit_number(name) is None:
            verify_legacy_directory(reader.home / "runs" / name, read_content=read_content)
        else:
            commit = reader.open_commit(name)
            run_ids = commit.list_run_ids()
            commit.verify_files(read_content=read_content)
    except DamagedFileError as error:
        damage.add(name, run_ids, error)


def _read_cache(path: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    try:
        with zipfile.ZipFile(path) as archive:
            run_counts = pl.read_parquet(archive.read("run_counts.parquet"))
            directories = pl.read_parquet(archive.read("directories.parquet"))
        return concat_run_counts([get_empty_run_counts(), run_counts]), directories
    except OSError, KeyError, zipfile.BadZipFile, pl.exceptions.PolarsError:
        return get_empty_run_counts(), _DIRECTORIES_SCHEMA.to_frame()


def _write_cache(path: Path, index: HomeIndex) -> None:
    """Cache the intact directories of `index`. A damaged one is read again until it is repaired."""
    damaged_names = list(index.damage.directories.values())
    frames = {
        "run_counts.parquet": index.run_counts.filter(~pl.col("directory").is_in(damaged_names)),
        "directories.parquet": index.directories.filter(~pl.col("name").is_in(damaged_names)),
    }
    with (
        suppress(StorageError),
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        for member_name, frame in frames.items():
            buffer = io.BytesIO()
            frame.write_parquet(buffer, compression="lz4")
            archive.writestr(member_name, buffer.getvalue())
