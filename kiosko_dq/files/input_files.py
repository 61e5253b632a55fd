"""Input files, on disk or uploaded, and their discovery in directories and ZIP archives."""

import hashlib
import io
import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple, cast

from kiosko_dq.errors import ReadError
from kiosko_dq.files import zip_archives
from kiosko_dq.files.directories import TEMPORARY_PREFIX

TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".jsonl", ".ndjson"),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".gz", ".zip"),
)
ACCEPTED_FILE_NAME = "accepted.parquet"
QUARANTINE_FILE_NAME = "quarantine.csv"
_OUTPUT_FILE_NAMES = (ACCEPTED_FILE_NAME, QUARANTINE_FILE_NAME)
# Dot files, the lock files of Microsoft Office, and the resource forks of macOS.
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")

SkipCallback = Callable[[str], None]
"""Receives a message for each entry of a directory or a ZIP archive that is not read."""


class _FileState(NamedTuple):
    size: int
    modified_ns: int


class ExtractedArchive:
    """The temporary directory of a ZIP's files. It is deleted when none of them is referenced."""

    def __init__(self, archive: InputFile) -> None:
        self.archive = archive
        self.directory = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX))
        weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)


@dataclass(frozen=True)
class InputFile:
    """A file to read. Its `content` is a path, or the bytes of an upload."""

    name: str
    content: Path | bytes = field(repr=False)
    relative_path: str = ""
    """The path within the directory or ZIP archive that holds the file. It defaults to `name`."""
    extracted_from: ExtractedArchive | None = field(default=None, repr=False, compare=False)
    content_modified_time: datetime | None = field(default=None, repr=False, compare=False)
    """The modification time of the file that `content` was read from, if it is bytes."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "relative_path", self.relative_path or self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        content = self.content
        modified_time = self.content_modified_time
        # A worker on another machine cannot read this machine's temporary directory.
        if self.extracted_from and isinstance(content, Path):
            content = content.read_bytes()
            modified_time = self.modified_time
        return InputFile, (self.name, content, self.relative_path, None, modified_time)

    @classmethod
    def from_path(cls, path: str | Path, relative_path: str = "") -> InputFile:
        path = Path(path).absolute()
        # A pipe can be read only once, so its content is held in memory.
        content = path.read_bytes() if path.is_fifo() else path
        return cls(_to_valid_unicode(path.name), content, _to_valid_unicode(relative_path))

    @property
    def origin(self) -> Path | bytes:
        """The content that a contract can refer to: the file, or the ZIP archive that holds it."""
        return self.extracted_from.archive.content if self.extracted_from else self.content

    @property
    def modified_time(self) -> datetime | None:
        """When the file was last modified, to the second, or None for an upload or a pipe."""
        if isinstance(self.content, Path) and self.content.exists():
            return datetime.fromtimestamp(int(self.content.stat().st_mtime), UTC)
        return self.content_modified_time

    def open(self) -> BinaryIO:
        """Open the file for reading, or raise `ReadError`."""
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        if self.content.is_dir():
            raise ReadError(f"The directory has no file that ends in {', '.join(TABLE_SUFFIXES)}.")
        try:
            return self.content.open("rb")
        except OSError as error:
            raise ReadError(f"The file cannot be opened: {error.strerror}.") from error

    @property
    def size(self) -> int:
        """The size in bytes when it was first requested, which a reader does before it reads."""
        return self._initial_state.size

    def has_changed(self) -> bool:
        """Return whether the file has been written to since its `size` was first requested."""
        return self._initial_state != self._read_state()

    @cached_property
    def _initial_state(self) -> _FileState:
        return self._read_state()

    def _read_state(self) -> _FileState:
        if isinstance(self.content, bytes):
            return _FileState(len(self.content), modified_ns=0)
        with self.open() as stream:
            return _FileState(stream.seek(0, os.SEEK_END), os.fstat(stream.fileno()).st_mtime_ns)

    @cached_property
    def sha256(self) -> str:
        if isinstance(self.content, bytes):
            return hashlib.sha256(self.content).hexdigest()
        with self.open() as stream:
            return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").hexdigest()

    @property
    def fingerprint(self) -> str:
        return f"{self.size}-{self.sha256}"


def log_warning(message: str) -> None:
    """Log `message` with its control characters escaped, by default to standard error."""
    escaped = "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)
    logging.getLogger("kiosko_dq").warning(escaped)


def find_input_files(paths: Iterable[Path], on_skip: SkipCallback = log_warning) -> list[InputFile]:
    """Return the files in `paths`, with each directory or ZIP replaced by its tables, by name."""
    files = []
    for path in paths:
        if path.is_dir():
            # An empty directory stays in the list, and is reported like any unreadable file.
            files += _expand_directory(path, on_skip) or [InputFile.from_path(path)]
        else:
            files += expand_zip(InputFile.from_path(path), on_skip)
    return files


def expand_zip(file: InputFile, on_skip: SkipCallback = log_warning) -> list[InputFile]:
    """Return the tables in a ZIP archive, or `[file]` if it is not one or yields none."""
    # The reader meets the same error again, and reports it as the file's result.
    with suppress(ReadError, OSError):
        return extract_tables(file, on_skip) or [file]
    return [file]


def extract_tables(file: InputFile, on_skip: SkipCallback = log_warning) -> list[InputFile] | None:
    """Extract the tables in a ZIP archive. Return None for any other file, including a workbook."""

    def should_extract(entry_path: str) -> bool:
        reason = _check_hidden(*entry_path.split("/")) or _check_suffix(entry_path)
        if reason:
            on_skip(f"{file.relative_path}/{entry_path} is not read: {reason}.")
        return reason is None

    with file.open() as stream:
        if not zip_archives.is_zip_archive(stream):
            return None
        extraction = ExtractedArchive(file)
        entries = zip_archives.extract_entries(stream, extraction.directory, should_extract)
    return [
        InputFile(PurePosixPath(entry_path).name, path, entry_path, extracted_from=extraction)
        for entry_path, path in entries
    ]


def _expand_directory(directory: Path, on_skip: SkipCallback) -> list[InputFile]:
    tables = []
    for path in _list_table_paths(directory, on_skip):
        if _is_check_output(path):
            _report_skip(on_skip, path, "it is the output of a check. Name it to check it")
            continue
        file = InputFile.from_path(path, path.relative_to(directory).as_posix())
        for table in expand_zip(file, on_skip):
            if table is not file:
                table = replace(table, relative_path=f"{file.relative_path}/{table.relative_path}")
            tables.append(table)
    return tables


def _list_table_paths(root: Path, on_skip: SkipCallback) -> list[Path]:
    """Return the sorted paths of the tables at any depth under `root`.

    Symbolic links are followed last, so a file with two paths is listed once, by its real name.
    """
    first_path_by_target: dict[str, Path] = {}
    pending_links: list[Path] = []

    def visit_directory(directory: Path) -> Iterator[Path]:
        for child in sorted(directory.iterdir()):
            if reason := _check_hidden(child.name):
                _report_skip(on_skip, child, reason)
            elif child.is_symlink():
                pending_links.append(child)
            else:
                yield from visit_path(child)

    def visit_path(path: Path) -> Iterator[Path]:
        reason: str | None
        try:
            first_path = first_path_by_target.setdefault(os.path.realpath(path, strict=True), path)
            if first_path != path:
                reason = f"it is the same as {first_path}"
            elif path.is_dir():
                yield from visit_directory(path)
                return
            else:
                reason = _check_suffix(path.name) if path.is_file() else "it is not a file"
        except OSError as error:
            reason = f"{error.strerror}" if path.exists() else "it is a link to nothing"
        if reason:
            _report_skip(on_skip, path, reason)
        else:
            yield path

    table_paths = list(visit_path(root))
    while pending_links:
        table_paths += visit_path(pending_links.pop(0))
    return sorted(table_paths)


def _is_check_output(path: Path) -> bool:
    """Return whether `path` is in an `--out` directory, which may lie inside the input."""
    return path.name in _OUTPUT_FILE_NAMES and all(
        path.with_name(name).exists() for name in _OUTPUT_FILE_NAMES
    )


def _check_hidden(*path_parts: str) -> str | None:
    """Return the reason to skip a path if any of its parts is hidden, and otherwise None."""
    is_hidden = any(part.startswith(_HIDDEN_PREFIXES) for part in path_parts)
    return "it is hidden" if is_hidden else None


def _check_suffix(name: str) -> str | None:
    """Return the reason to skip a file unless `name` has a table's suffix, and otherwise None."""
    has_table_suffix = name.lower().endswith(TABLE_SUFFIXES)
    return None if has_table_suffix else "its name does not end like a table's"


def _report_skip(on_skip: SkipCallback, path: Path, reason: str) -> None:
    on_skip(_to_valid_unicode(f"{path} is not read: {reason}."))


def _to_valid_unicode(path_text: str) -> str:
    """Replace the bytes of a file name that are invalid in the file system's encoding."""
    return os.fsencode(path_text).decode(errors="replace")
