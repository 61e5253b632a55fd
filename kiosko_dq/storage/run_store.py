"""The entry point to a home directory. Readers need no lock, and writers take one in turn."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kiosko_dq.files.atomic_write import hold_file_lock, report_write_errors
from kiosko_dq.files.directories import get_os_user
from kiosko_dq.files.durability import flush_directory
from kiosko_dq.storage.file_changes import (
    LOCK_FILE_NAME,
    apply_file_changes,
    finish_interrupted_changes,
)
from kiosko_dq.storage.home_index import list_run_directories
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction

_REVISION_FILE_NAME = "revision"


class RunStore:
    """The saved runs, decisions and sources of one home directory."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._snapshot: Snapshot | None = None

    def load_snapshot(self, *, verify_latest: int = 0, read_content: bool = False) -> Snapshot:
        """Return the state at the latest commit.

        The sizes of the files of the `verify_latest` latest runs are verified. With `read_content`,
        the checksum of every file is.
        """
        finish_interrupted_changes(self.home)
        snapshot = self._snapshot
        is_current = snapshot and snapshot.index.names == list_run_directories(self.home)
        if (
            snapshot is None
            or not is_current
            or snapshot.may_be_repaired()
            or verify_latest
            or read_content
        ):
            snapshot = Snapshot.from_home(
                self.home, verify_latest=verify_latest, read_content=read_content
            )
        self._snapshot = snapshot
        return snapshot

    def get_revision(self) -> tuple[int, str]:
        """Return a value that changes with every commit, without loading a snapshot."""
        modified_ns = 0
        token = ""
        with suppress(OSError):
            modified_ns = (self.home / "runs").stat().st_mtime_ns
            token = (self.home / _REVISION_FILE_NAME).read_text()
        return modified_ns, token

    @contextmanager
    def begin_transaction(
        self, user: str | None = None, *, dry_run: bool = False
    ) -> Iterator[Transaction]:
        """Yield a transaction of `user`, by default the operating system's user.

        Unless it is a `dry_run`, it holds the write lock, so that no other writer comes between
        what it reads and what it commits. Whatever is not committed is discarded. A failure to
        write is raised as a StorageError.
        """
        user = user or get_os_user()
        if dry_run:
            yield Transaction(self.load_snapshot(), user)
            return
        scratch_directory = self.home / "scratch"
        with report_write_errors(self.home):
            self._create_directories()
            with hold_file_lock(self.home / LOCK_FILE_NAME):
                apply_file_changes(self.home)
                shutil.rmtree(scratch_directory, ignore_errors=True)
                scratch_directory.mkdir()
                try:
                    base = self.load_snapshot()
                    yield Transaction(base, user, scratch_directory=scratch_directory)
                finally:
                    shutil.rmtree(scratch_directory, ignore_errors=True)
                # The modification time of `runs/` is too coarse on some file systems.
                with suppress(OSError):
                    (self.home / _REVISION_FILE_NAME).write_text(uuid.uuid4().hex)

    def _create_directories(self) -> None:
        runs_directory = self.home / "runs"
        missing_directories = [
            directory
            for directory in (runs_directory, *runs_directory.parents)
            if not directory.exists()
        ]
        runs_directory.mkdir(parents=True, exist_ok=True)
        for directory in missing_directories:
            flush_directory(directory.parent)
