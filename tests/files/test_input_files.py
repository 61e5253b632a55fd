"""Every entry of a directory or a ZIP archive is either read or reported."""

import gc
import io
import pickle
import struct
import zipfile
from datetime import UTC, datetime

import pytest
import xlsxwriter

import kiosko_dq
from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits
from kiosko_dq.files.input_files import InputFile, expand_zip, find_input_files
from kiosko_dq.readers.reader import read_table
from kiosko_dq.services.ingestion import resolve_arrival_time
from tests.sales import S04, run_cli


def make_zip(entries, extra_fields=b""):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in entries.items():
            entry = zipfile.ZipInfo(name, (2026, 8, 15, 6, 0, 0))
            entry.extra = extra_fields
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def test_a_directory_yields_its_tables_and_reports_other_entries(tmp_path):
    inbox, elsewhere = tmp_path / "inbox", tmp_path / "elsewhere"
    for name in (
        "inbox/b.DAT",
        "inbox/a/c.ods",
        "inbox/notes.pdf",
        "inbox/.part",
        "elsewhere/d.csv",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("id\n")
    (inbox / "e.zip").write_bytes(make_zip({"north/f.csv": "id", "logo.png": "", "empty/": ""}))
    xlsxwriter.Workbook(inbox / "g.xlsx").close()
    links = {"a.csv": "b.DAT", "far": elsewhere, "loop": ".", "lost.csv": "nowhere"}
    for name, target in links.items():
        (inbox / name).symlink_to(target)
    skip_messages = []
    relative_paths = [
        file.relative_path for file in find_input_files([inbox], on_skip=skip_messages.append)
    ]
    assert relative_paths == ["a/c.ods", "b.DAT", "e.zip/north/f.csv", "far/d.csv", "g.xlsx"]
    assert sorted(message.removeprefix(f"{inbox}/").split()[0] for message in skip_messages) == [
        *(".part", "a.csv", "e.zip/logo.png", "loop", "lost.csv", "notes.pdf")
    ]


def test_extracted_files_keep_their_times_and_exist_while_referenced():
    entries = {"../../up.csv": "up", "/b/day.csv": "day", "__MACOSX/b/._day.csv": ""}
    day, up = expand_zip(InputFile("upload", make_zip(entries)))
    assert [(file.name, file.relative_path) for file in (day, up)] == [
        ("day.csv", "b/day.csv"),
        ("up.csv", "up.csv"),
    ]
    extracted_path = up.content
    assert datetime.fromtimestamp(extracted_path.stat().st_mtime) == datetime(2026, 8, 15, 6)
    pickled = pickle.dumps(up)
    del day, up
    gc.collect()
    assert not extracted_path.exists()
    assert pickle.loads(pickled).content == b"up"


UNIX_TIME = int(datetime(2026, 8, 14, 20, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    "extra_fields",
    [
        struct.pack("<HHBI", 0x5455, 5, 3, UNIX_TIME),
        struct.pack("<HH", 0xCAFE, 0) + struct.pack("<HHII", 0x5855, 8, 1, UNIX_TIME),
        struct.pack("<HHIHH3Q", 0x0A, 32, 0, 1, 24, (UNIX_TIME + 11_644_473_600) * 10**7, 0, 0),
    ],
    ids=["zip", "macOS", "7-Zip"],
)
def test_a_zip_from_another_time_zone_gives_its_utc_times(extra_fields):
    (file,) = expand_zip(InputFile("sydney.zip", make_zip({"day.csv": "id"}, extra_fields)))
    assert file.modified_time == datetime(2026, 8, 14, 20, tzinfo=UTC)


@pytest.mark.parametrize(
    "extra_fields",
    [struct.pack("<HHB", 0x5455, 1, 1), struct.pack("<HH", 0x0A, 32) + b"\xff" * 32],
    ids=["truncated", "out of range"],
)
def test_a_corrupt_utc_time_is_ignored(extra_fields):
    (file,) = expand_zip(InputFile("day.zip", make_zip({"day.csv": "id"}, extra_fields)))
    assert file.modified_time == datetime(2026, 8, 15, 6).astimezone()


def test_a_zip_with_one_table_is_that_table(tmp_path):
    (tmp_path / "day.zip").write_bytes(make_zip({"day.csv": S04.read_bytes(), "logo.png": ""}))
    assert kiosko_dq.check(tmp_path / "day.zip").accepted.height == 7


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (make_zip({"a.csv": "id", "b.csv": "id"}), "One table is expected.* a.csv, b.csv"),
        (make_zip({"a.zip": make_zip({"b.csv": "id"})}), "Unpack it first"),
        (make_zip({"a.pdf": ""}), "has no file that ends in"),
        (make_zip({"a.csv": "id"})[:-9], "damaged"),
        (make_zip({"a.csv": "id"}).replace(b"a.csv", b"b.csv", 1), "damaged or cut off, in a.csv"),
        (make_zip({"a.csv": "id\n" * 9_000}), "unpacked size"),
    ],
    ids=["two", "nested", "none", "cut", "corrupt", "huge"],
)
def test_a_zip_that_is_not_one_table_says_why(data, message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(ReadError, match=message):
        read_table(InputFile("day.zip", data))


def test_the_command_line_names_what_it_does_not_read_and_goes_on(tmp_path):
    entries = {"a.csv": "id\nA1", "b.csv": "id\nA2", "logo\x1b[0m.png": ""}
    (tmp_path / "night.zip").write_bytes(make_zip(entries))
    process = run_cli("profile", tmp_path / "night.zip", "--json")
    assert (process.returncode, '"rows": 2' in process.stdout) == (0, True)
    assert process.stderr.startswith("night.zip/logo\\x1b[0m.png is not read")


def test_a_pickled_zip_entry_keeps_its_arrival_time():
    extra_fields = struct.pack("<HHBI", 0x5455, 5, 1, UNIX_TIME)
    (file,) = expand_zip(InputFile("sydney.zip", make_zip({"day.csv": "id"}, extra_fields)))
    arrival_time = resolve_arrival_time("modified", "UTC", pickle.loads(pickle.dumps(file)))
    assert arrival_time == datetime(2026, 8, 14, 20, tzinfo=UTC)
