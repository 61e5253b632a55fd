"""Atomic file writes: a reader sees the old content or the new, and never a part."""

import errno
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from filelock import FileLock

from kiosko_dq.errors import KioskoError, StorageError

_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.EPIPE)
_FILE_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
_PARTIAL_SUFFIX = ".kiosko-partial"
# A partial file that has not been modified for an hour belongs to a killed process.
_STALE_AFTER_SECONDS = 3_600
_MAX_FILE_NAME_LENGTH = 60


def sanitize_file_name(name: str) -> str:
    """Return `name` without the characters that form a path or that some file system rejects."""
    return re.sub(r"[^\w.-]+", "_", name).strip(".")[-_MAX_FILE_NAME_LENGTH:] or "file"


def find_write_error_message(error: BaseException | None) -> str | None:
    """Return the system's message if `error` was caused by a failed write, such as a full disk."""
    while error:
        # Polars and DuckDB raise their own exception types, which keep only the message.
        for message in map(os.strerror, _WRITE_ERRNOS):
            if message in str(error) and not isinstance(error, KioskoError):
                return message
        error = error.__cause__ or error.__context__
    return None


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Raise an I/O error in the `with` block as a `StorageError` that names `path`."""
    try:
        yield
    except KioskoError:
        raise
    except Exception as error:
        reason = find_write_error_message(error)
        if reason is None and isinstance(error, OSError):
            reason = error.strerror or str(error)
        if reason is None:
            raise
        raise StorageError(f"{path} cannot be written: {reason}.") from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the `with` block succeeds.

    The temporary path does not have the suffix of `path`. An I/O error becomes a `StorageError`.
    """
    partial_path = path.parent / f".{uuid.uuid4().hex}{_PARTIAL_SUFFIX}"
    try:
        with report_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with _create_unnamed_file(link_path=partial_path) as writable_path:
                yield writable_path
            partial_path.replace(path)
    finally:
        with suppress(OSError):
            partial_path.unlink()


@contextmanager
def _create_unnamed_file(link_path: Path) -> Iterator[Path]:
    """Yield a path to write, whose content is at `link_path` once the `with` block succeeds.

    On Linux the file has no name until then, so a killed process leaves nothing. Other systems
    write `link_path` directly.
    """
    descriptor = None
    if (tmpfile_flag := getattr(os, "O_TMPFILE", 0)) and _FILE_DESCRIPTOR_DIRECTORY.is_dir():
        with suppress(OSError):
            descriptor = os.open(link_path.parent, tmpfile_flag | os.O_WRONLY, 0o666)
    if descriptor is None:
        _remove_stale_partial_files(link_path.parent)
        yield link_path
        return
    descriptor_path = _FILE_DESCRIPTOR_DIRECTORY / str(descriptor)
    try:
        yield descriptor_path
        # Python calls `linkat`, which follows the symbolic link, only if `src_dir_fd` is given.
        os.link(descriptor_path, link_path, src_dir_fd=descriptor)
    finally:
        os.close(descriptor)


def _remove_stale_partial_files(directory: Path) -> None:
    for path in directory.glob(f".*{_PARTIAL_SUFFIX}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _STALE_AFTER_SECONDS:
                path.unlink()


@contextmanager
def hold_file_lock(path: Path) -> Iterator[None]:
    """Hold an exclusive lock among threads and processes. The system frees it if a holder dies."""
    with FileLock(path):
        yield


def write_text_atomically(path: Path, text: str) -> None:
    """Write `text` as UTF-8, with the same line endings on every system."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())
