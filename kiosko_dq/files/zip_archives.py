"""Extracts ZIP archives, within the size limits and without trusting their entries' paths."""

import os
import shutil
import struct
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits

ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
# Workbooks and other office documents are ZIP files that have one of these entries.
_DOCUMENT_ENTRY_NAMES = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}
_ENCRYPTED_FLAG = 1
# The ids of the extra fields that hold an entry's modification time in UTC.
_UNIX_TIME_FIELD = 0x5455
_OLD_UNIX_TIME_FIELD = 0x5855
_NTFS_TIME_FIELD = 0x000A
# NTFS counts ticks of 100 nanoseconds since 1601.
_NTFS_TICKS_PER_SECOND = 10_000_000
_SECONDS_FROM_1601_TO_1970 = 11_644_473_600
# A later time is corrupt. This is where the unsigned 32-bit Unix time ends, in 2106.
_MAX_UNIX_TIME = 2**32


def is_zip_archive(stream: BinaryIO) -> bool:
    """Return whether `stream` is a ZIP file that is not an office document."""
    if not stream.read(4).startswith(ZIP_SIGNATURES):
        return False
    with _open_archive(stream) as archive:
        return _DOCUMENT_ENTRY_NAMES.isdisjoint(archive.namelist())


def extract_entries(
    stream: BinaryIO, output_directory: Path, should_extract: Callable[[str], bool]
) -> list[tuple[str, Path]]:
    """Extract the selected entries, and return each one's path in the archive and on disk.

    The files on disk are numbered, so that no entry can choose where it is written.
    """
    max_bytes = limits.compute_max_unpacked_bytes(stream.seek(0, os.SEEK_END))
    with _open_archive(stream) as archive:
        entries = [
            entry
            for entry in sorted(archive.infolist(), key=_normalize_entry_path)
            if not entry.filename.endswith("/") and should_extract(_normalize_entry_path(entry))
        ]
        limits.enforce_unpacked_size(sum(entry.file_size for entry in entries), max_bytes)
        extracted_paths = []
        for index, entry in enumerate(entries):
            output_path = output_directory / str(index)
            _extract_entry(archive, entry, output_path)
            extracted_paths.append((_normalize_entry_path(entry), output_path))
        return extracted_paths


def _open_archive(stream: BinaryIO) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise ReadError(
            "The file is not a workbook or a ZIP that can be opened: it is damaged or cut off."
        ) from error


def _normalize_entry_path(entry: zipfile.ZipInfo) -> str:
    """Return the entry's path as a relative POSIX path without `..`."""
    parts = PurePosixPath(entry.filename.replace("\\", "/")).parts
    return "/".join(part for part in parts if part.strip("/") not in ("", ".."))


def _extract_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, output_path: Path) -> None:
    if entry.flag_bits & _ENCRYPTED_FLAG:
        raise ReadError("The ZIP has a password. Unpack it first.")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # Python decompresses the other methods with no bound on memory, or not at all.
        raise ReadError("The ZIP is packed by another method than Deflate. Unpack it first.")
    try:
        with archive.open(entry) as entry_stream, output_path.open("wb") as output_stream:
            shutil.copyfileobj(entry_stream, output_stream)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        entry_path = _normalize_entry_path(entry)
        raise ReadError(f"The ZIP is damaged or cut off, in {entry_path}.") from error
    except OSError as error:
        raise ReadError(f"The ZIP cannot be unpacked: {error.strerror}.") from error
    modified_time = _get_modified_time(entry)
    os.utime(output_path, (modified_time, modified_time))


def _get_modified_time(entry: zipfile.ZipInfo) -> float:
    """Return the entry's modification time, in seconds since 1970.

    The standard DOS time is the local time of an unknown zone, so it is only the last resort.
    """
    utc_times = (seconds for seconds in _iter_utc_times(entry) if 0 < seconds < _MAX_UNIX_TIME)
    return next(utc_times, None) or time.mktime((*entry.date_time, 0, 0, -1))


def _iter_utc_times(entry: zipfile.ZipInfo) -> Iterator[int]:
    """Yield the modification times in the extra fields that zip, macOS and 7-Zip write."""
    remaining_fields = entry.extra
    # A truncated field is ignored, with those after it.
    with suppress(struct.error):
        while remaining_fields:
            field_id, length = struct.unpack_from("<HH", remaining_fields)
            data = remaining_fields[4 : 4 + length]
            remaining_fields = remaining_fields[4 + length :]
            if field_id == _UNIX_TIME_FIELD:
                flags, seconds = struct.unpack_from("<BI", data)
                has_modified_time = flags & 1
                if has_modified_time:
                    yield seconds
            elif field_id == _OLD_UNIX_TIME_FIELD:
                # The access time comes first.
                yield from struct.unpack_from("<4xI", data)
            elif field_id == _NTFS_TIME_FIELD:
                # Four reserved bytes and an attribute header come first.
                (ticks,) = struct.unpack_from("<8xQ", data)
                yield ticks // _NTFS_TICKS_PER_SECOND - _SECONDS_FROM_1601_TO_1970
