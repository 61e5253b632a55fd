"""The ZIP file in which a commit stores original files, each under its SHA-256."""

import hashlib
import shutil
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import IO

from kiosko_dq.errors import KioskoError
from kiosko_dq.files.input_files import ExtractedArchive, InputFile

ORIGINALS_FILE_NAME = "originals.zip"
# A larger original is extracted to a temporary file instead of memory.
_MAX_IN_MEMORY_BYTES = 32 << 20
_COPY_BYTES = 1 << 20


def write_originals(path: Path, files: Iterable[InputFile]) -> None:
    """Write each distinct file of `files` to the ZIP file at `path`.

    Raises KioskoError if a file no longer has the content that was validated.
    """
    with _create_archive(path) as archive:
        for sha256, file in {file.sha256: file for file in files}.items():
            with file.open() as stream:
                copied_sha256 = _add_member(archive, sha256, stream)
            # A file is hashed after it is read, so its hash does not show a write in between.
            if copied_sha256 != sha256 or file.has_changed():
                raise KioskoError(
                    f"{file.name} changed while it was being checked. Check it again."
                )


def copy_originals(source_path: Path, target_path: Path, sha256s: Collection[str]) -> None:
    """Write to `target_path` those originals of `source_path` whose hash is in `sha256s`."""
    with zipfile.ZipFile(source_path) as source, _create_archive(target_path) as target:
        for sha256 in source.namelist():
            if sha256 in sha256s:
                with source.open(sha256) as stream:
                    _add_member(target, sha256, stream)


def extract_original(archive: zipfile.ZipFile, sha256: str, file_name: str) -> InputFile:
    """Return the original with hash `sha256`. The ZIP's own CRC detects damage."""
    if archive.getinfo(sha256).file_size <= _MAX_IN_MEMORY_BYTES:
        return InputFile(file_name, archive.read(sha256))
    extraction = ExtractedArchive(InputFile(file_name, b""))
    path = extraction.directory / sha256
    with archive.open(sha256) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target, _COPY_BYTES)
    return InputFile(file_name, path, file_name, extracted_from=extraction)


def _create_archive(path: Path) -> zipfile.ZipFile:
    return zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD, compresslevel=1)


def _add_member(archive: zipfile.ZipFile, name: str, stream: IO[bytes]) -> str:
    """Copy `stream` into `archive` as `name`, and return the SHA-256 of what was copied."""
    digest = hashlib.sha256()
    with archive.open(name, "w", force_zip64=True) as member:
        while chunk := stream.read(_COPY_BYTES):
            digest.update(chunk)
            member.write(chunk)
    return digest.hexdigest()
