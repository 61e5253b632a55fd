"""Reads the directory of one commit in the current format."""

import io
import json
import re
import uuid
import zipfile
from compression.zstd import ZstdError
from functools import cached_property, lru_cache
from pathlib import Path

import polars as pl
from pydantic import ValidationError

from kiosko_dq.files.input_files import InputFile
from kiosko_dq.storage.checksums import DamagedFileError, verify_checksum, verify_size
from kiosko_dq.storage.originals import ORIGINALS_FILE_NAME, extract_original
from kiosko_dq.storage.records import STORAGE_FORMAT, CommitManifest, RunRecord
from kiosko_dq.storage.run import RunTable
from kiosko_dq.storage.table_file import TableFile

MANIFEST_FILE_NAME = "run.json"
RECORDS_FILE_NAME = "records.jsonl"
_COMMIT_NAME_PATTERN = re.compile(r"([0-9]{8,})-[0-9a-f]{8}")
# `id` is the first field of a record, so a line is found without parsing the others.
_RECORD_LINE_PATTERN = re.compile(rb'^\{"id":"([^"]+)".*$', re.MULTILINE)
# Opening an archive lists all its files, so a small one is opened once for all the commit's runs.
_MAX_CACHED_ARCHIVE_BYTES = 32 << 20


def make_commit_name(commit_number: int) -> str:
    """Return a name for a commit's directory. The names sort in commit order.

    The random part keeps a cache from mistaking it for an earlier commit with the same number,
    which exists if the home directory was restored from a backup.
    """
    return f"{commit_number:08}-{uuid.uuid4().hex[:8]}"


def parse_commit_number(name: str) -> int | None:
    """Return the number in a commit directory's `name`, or None for any other name."""
    match = _COMMIT_NAME_PATTERN.fullmatch(name)
    return int(match[1]) if match else None


class CommitDirectory:
    """The files of one commit. A method raises DamagedFileError if a file that it needs is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._table_files: dict[RunTable, TableFile] = {}

    @cached_property
    def manifest(self) -> CommitManifest:
        """The parsed `run.json`."""
        path = self.path / MANIFEST_FILE_NAME
        try:
            document = json.loads(path.read_bytes())
            if document["format"] > STORAGE_FORMAT:
                raise DamagedFileError(path, "was written by a later release, so upgrade this one")
            manifest = CommitManifest.model_validate(document)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(path) from error
        if manifest.id != self.path.name:
            raise DamagedFileError(path, f"belongs to the directory {manifest.id}")
        return manifest

    def verify_files(self, *, read_content: bool = False) -> None:
        """Compare every file's size with the manifest, and with `read_content` its CRC too."""
        for file_name, checksum in self.manifest.files.items():
            if read_content:
                verify_checksum(self.path / file_name, checksum)
            else:
                verify_size(self.path / file_name, checksum.size)

    def list_run_ids(self) -> list[str]:
        """Return the ids of the commit's runs, from whichever of its files can be read."""
        try:
            return [run.id for run in self.manifest.runs]
        except DamagedFileError:
            return list(self._record_lines)

    def read_record(self, run_id: str) -> RunRecord:
        """Return the record of `run_id`."""
        try:
            return RunRecord.model_validate_json(self._record_lines[run_id])
        except (KeyError, ValidationError) as error:
            raise DamagedFileError(self.path / RECORDS_FILE_NAME) from error

    def open_table(self, table: RunTable) -> TableFile:
        """Return the file of `table`, whose checksum is verified once."""
        if table not in self._table_files:
            path = self._get_verified_path(table)
            try:
                self._table_files[table] = TableFile(path)
            except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
                raise DamagedFileError(path) from error
        return self._table_files[table]

    def read_original(self, sha256: str, file_name: str) -> InputFile:
        """Return the original with hash `sha256`, under the name `file_name`."""
        path = self.path / ORIGINALS_FILE_NAME
        try:
            if path.stat().st_size <= _MAX_CACHED_ARCHIVE_BYTES:
                return extract_original(_load_archive(self), sha256, file_name)
            with zipfile.ZipFile(path) as archive:
                return extract_original(archive, sha256, file_name)
        except OSError as error:
            raise DamagedFileError(path) from error
        except (zipfile.BadZipFile, ZstdError, KeyError, EOFError, RuntimeError) as error:
            raise DamagedFileError(path, "has changed") from error

    @cached_property
    def _record_lines(self) -> dict[str, bytes]:
        path = self._get_verified_path(RECORDS_FILE_NAME)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise DamagedFileError(path) from error
        return {match[1].decode(): match[0] for match in _RECORD_LINE_PATTERN.finditer(content)}

    def _get_verified_path(self, file_name: str) -> Path:
        path = self.path / file_name
        try:
            checksum = self.manifest.files[file_name]
        except DamagedFileError:
            # The runs are reported as damaged, but their sales must not be accepted a second time.
            return path
        except KeyError as error:
            raise DamagedFileError(path, "was deleted") from error
        verify_checksum(path, checksum)
        return path


@lru_cache(maxsize=1)
def _load_archive(commit: CommitDirectory) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BytesIO((commit.path / ORIGINALS_FILE_NAME).read_bytes()))
