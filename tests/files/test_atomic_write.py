import os
import subprocess
import sys

import polars as pl
import pytest

from kiosko_dq.errors import StorageError
from kiosko_dq.files.atomic_write import write_atomically, write_text_atomically

resource = pytest.importorskip("resource")

KILLED_WRITER_SCRIPT = """
import os, sys
from pathlib import Path
from kiosko_dq.files.atomic_write import write_atomically
{}
with write_atomically(Path(sys.argv[1])) as temporary_path:
    temporary_path.write_text("half")
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def existing_path(tmp_path):
    write_text_atomically(tmp_path / "out" / "rows", "earlier")
    return tmp_path / "out" / "rows"


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def kill_writer(path, setup_code=""):
    assert (
        subprocess.run(
            [sys.executable, "-c", KILLED_WRITER_SCRIPT.format(setup_code), path]
        ).returncode
        == -9
    )


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files with no name.")
def test_a_killed_writer_leaves_nothing(existing_path):
    kill_writer(existing_path)
    assert read_directory(existing_path.parent) == {"rows": "earlier"}


def test_without_tmpfile_a_later_writer_removes_stale_partial_files(existing_path):
    kill_writer(existing_path, setup_code="vars(os).pop('O_TMPFILE', None)")
    (partial_path,) = set(existing_path.parent.iterdir()) - {existing_path}
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(os, "O_TMPFILE", raising=False)
        write_text_atomically(existing_path, "beside a writer that may be alive")
        assert partial_path.exists()
        os.utime(partial_path, (0, 0))
        write_text_atomically(existing_path, "later")
    assert read_directory(existing_path.parent) == {"rows": "later"}


@pytest.mark.parametrize("has_tmpfile", [True, False])
@pytest.mark.parametrize("writer", ["write_csv", "write_parquet"])
def test_a_full_disk_loses_and_leaves_nothing(existing_path, monkeypatch, writer, has_tmpfile):
    if not has_tmpfile:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    write = getattr(pl.select(pl.int_range(100_000).hash()), writer)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with (
            pytest.raises(StorageError, match="rows cannot be written: File too large"),
            write_atomically(existing_path) as temporary_path,
        ):
            write(temporary_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_directory(existing_path.parent) == {"rows": "earlier"}


def test_a_written_file_is_as_readable_as_any_other(existing_path, tmp_path):
    (tmp_path / "plain").touch()
    assert existing_path.stat().st_mode == (tmp_path / "plain").stat().st_mode
