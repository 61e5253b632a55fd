"""Computes and verifies file checksums."""

import zlib
from pathlib import Path

from kiosko_dq.errors import StorageError
from kiosko_dq.storage.records import FileChecksum

_READ_BYTES = 1 << 20


class DamagedFileError(StorageError):
    """A stored file is missing, unreadable or different from what was written."""

    def __init__(self, path: Path, problem: str = "cannot be read") -> None:
        super().__init__(f"{path} {problem}")
        self._path = path
        self._file_state = _get_file_state(path)

    def has_file_changed(self) -> bool:
        """Return whether the file has been written since the error, and so may be repaired."""
        return _get_file_state(self._path) != self._file_state


def _get_file_state(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size


def compute_checksum(path: Path) -> FileChecksum:
    """Return the size and the CRC-32 of the file at `path`."""
    size = 0
    crc32 = 0
    with path.open("rb") as stream:
        while chunk := stream.read(_READ_BYTES):
            size += len(chunk)
            crc32 = zlib.crc32(chunk, crc32)
    return FileChecksum(size=size, crc32=crc32)


def verify_size(path: Path, expected_size: int) -> None:
    """Raise DamagedFileError unless `path` has `expected_size` bytes. The file is not read."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise DamagedFileError(path) from error
    if size != expected_size:
        raise DamagedFileError(path, "has changed")


def verify_checksum(path: Path, expected: FileChecksum) -> None:
    """Raise DamagedFileError unless the content of `path` has the `expected` checksum."""
    try:
        actual = compute_checksum(path)
    except OSError as error:
        raise DamagedFileError(path) from error
    if actual != expected:
        raise DamagedFileError(path, "has changed")
