"""The changes that a commit makes to files outside its own directory.

A commit may save a contract, or remove a deleted run's rows from an earlier commit. The new files
travel inside the commit's directory, so the rename that publishes it decides them too. They are
moved into place right after that rename. If the process dies first, a marker file makes the next
reader or writer finish the moves, which are safe to repeat.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

lazy from filelock import FileLock

from kiosko_dq.files.directories import may_exist
from kiosko_dq.files.durability import flush_directory

LOCK_FILE_NAME = "lock"
PENDING_DIRECTORY_NAME = "pending"
_MARKER_FILE_NAME = "pending.json"
# These files refer to the others in their directory, so they are moved last.
_ROOT_FILE_NAMES = ("contract.yaml", "run.json")


class FileChanges:
    """The files under `home` that a transaction will write or remove when it is committed."""

    def __init__(self, home: Path, get_pending_directory: Callable[[], Path]) -> None:
        self.removed_paths: list[Path] = []
        self._home = home
        self._get_pending_directory = get_pending_directory
        self._has_staged_paths = False

    @property
    def has_changes(self) -> bool:
        """Whether any file is staged for writing or for removal."""
        return self._has_staged_paths or bool(self.removed_paths)

    def stage_directory(self, target_directory: Path) -> Path:
        """Return a directory whose files the commit moves into `target_directory`."""
        directory = self._get_pending_directory() / target_directory.relative_to(self._home)
        directory.mkdir(parents=True, exist_ok=True)
        self._has_staged_paths = True
        return directory

    def stage_file(self, target_path: Path, content: bytes) -> None:
        """Make the commit write `content` to `target_path`."""
        (self.stage_directory(target_path.parent) / target_path.name).write_bytes(content)

    def stage_removal(self, path: Path) -> None:
        """Make the commit remove the file or the directory at `path`, after all its writes."""
        self.removed_paths.append(path)


def write_marker(home: Path, commit_name: str, removed_paths: Sequence[Path]) -> None:
    """Record durably that the commit `commit_name`, once published, has changes to apply."""
    removals = [path.relative_to(home).as_posix() for path in removed_paths]
    with (home / _MARKER_FILE_NAME).open("wb") as stream:
        stream.write(json.dumps({"commit": commit_name, "removals": removals}).encode())
        stream.flush()
        os.fsync(stream.fileno())
    flush_directory(home)


def apply_file_changes(home: Path) -> None:
    """Apply the changes that the marker names, if any. The caller holds the write lock."""
    marker_path = home / _MARKER_FILE_NAME
    try:
        marker = json.loads(marker_path.read_bytes())
    except FileNotFoundError:
        return
    except ValueError:
        # The marker is complete before its commit is published, so that commit never was.
        marker = None
    if marker and may_exist(commit_path := home / "runs" / marker["commit"]):
        _move_pending_files(commit_path / PENDING_DIRECTORY_NAME, home)
        for relative_path in marker["removals"]:
            _remove_path(home / relative_path, home)
    marker_path.unlink()
    flush_directory(home)


def finish_interrupted_changes(home: Path) -> None:
    """Apply the changes of a writer that died, for a reader. It never waits for a live writer."""
    if (home / _MARKER_FILE_NAME).exists():
        with suppress(OSError), FileLock(home / LOCK_FILE_NAME, blocking=False):
            apply_file_changes(home)


def _move_pending_files(pending_directory: Path, home: Path) -> None:
    paths = [path for path in pending_directory.rglob("*") if path.is_file()]
    for path in sorted(paths, key=lambda path: (path.name in _ROOT_FILE_NAMES, path)):
        relative_path = path.relative_to(pending_directory)
        (home / relative_path).parent.mkdir(parents=True, exist_ok=True)
        path.replace(home / relative_path)
        for relative_directory in relative_path.parents:
            flush_directory(home / relative_directory)
    shutil.rmtree(pending_directory, ignore_errors=True)


def _remove_path(path: Path, home: Path) -> None:
    if path.is_dir():
        # A rename first, so that no reader sees half of the directory.
        trash_path = home / "scratch" / uuid.uuid4().hex
        trash_path.parent.mkdir(exist_ok=True)
        path.rename(trash_path)
        shutil.rmtree(trash_path)
    else:
        path.unlink(missing_ok=True)
    if path.parent.is_dir():
        flush_directory(path.parent)
