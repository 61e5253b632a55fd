import gzip
import io
import pickle

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers import decoding, spool
from kiosko_dq.readers.reader import read_table
from tests.readers.helpers import read_data


def make_parquet(frame):
    data = io.BytesIO()
    frame.write_parquet(data)
    return data.getvalue()


@pytest.mark.parametrize(
    ("limit", "data", "message"),
    [
        ("MAX_FILE_BYTES", b"id\n" + b"1\n" * 600, "file's size"),
        ("MAX_FILE_BYTES", gzip.compress(b"id\n" + b"1\n" * 600, mtime=0), "unpacked size"),
        ("MAX_FILE_BYTES", make_parquet(pl.DataFrame({"id": [1] * 600})), "unpacked size"),
        ("MAX_LINES", b"id\n" + b"1\n" * 1_000, "number of lines"),
        ("MAX_IRREGULAR_LINES", b"id,a\n" + b"\n" * 1_001, "skipped and broken lines"),
        ("MAX_IRREGULAR_LINES", b"id,a,b\n" + b"1,2\n" * 1_001, "skipped and broken lines"),
        ("MAX_PADDED_CELLS", b"a,b,c,d,e,f\n" + b"\n" * 200, "short lines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_over_a_limit_is_rejected(limit, data, message, monkeypatch):
    monkeypatch.setattr(limits, limit, 1_000)
    with pytest.raises(ReadError, match=f"{message}.* over the limit of 1,000"):
        read_data(data)


def test_the_column_limit():
    names = [f"c{index}" for index in range(limits.MAX_COLUMNS + 1)]
    assert len(read_data(",".join(names[1:]).encode()).column_names) == limits.MAX_COLUMNS
    for data in ",".join(names).encode(), make_parquet(pl.DataFrame(dict.fromkeys(names, 1))):
        with pytest.raises(ReadError, match="columns is over the limit of 2,000"):
            read_data(data)


@pytest.mark.parametrize("line", ["A2,{}", 'A2,"{}"', "A2,x,{}"])
def test_the_cell_length_limit(line):
    def make_csv(length):
        return f"id,note\nA1,x\n{line.format('x' * length)}\nA3,x\n".encode()

    assert read_data(make_csv(limits.MAX_CELL_BYTES)).row_count == 3
    with pytest.raises(ReadError, match="Line 3 has a cell that is over the limit of 100,000"):
        read_data(make_csv(limits.MAX_CELL_BYTES + 1))


def test_an_endless_line_is_refused_before_its_end(monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 100)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1_000)
    with pytest.raises(ReadError, match="length of a line"):
        list(decoding.iter_line_chunks(iter(lambda: b"x" * 100, None)))


def test_a_line_just_over_the_limit():
    with pytest.raises(ReadError, match="length of a line"):
        read_data(b"id,note\nA1,x\n" + b"ab," * (limits.MAX_LINE_BYTES // 3 + 1) + b"\nA2,x\n")


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_dictionary_that_expands_to_gigabytes_is_rejected(nested):
    notes = pa.DictionaryArray.from_arrays([0] * 30_000, ["x" * 90_000])
    table = pa.table({"note": pa.StructArray.from_arrays([notes], ["text"]) if nested else notes})
    data = io.BytesIO()
    pq.write_table(table, data, store_schema=False)
    with pytest.raises(ReadError, match="unpacked size"):
        read_data(data.getvalue())


def test_a_spooled_table_is_complete_after_pickling(monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 100_000)
    monkeypatch.setattr(spool, "MAX_IN_MEMORY_BYTES", 500_000)
    orders = [f"ORDER-{index},S{index % 7},{index % 5}" for index in range(160_000)]
    progress_values = []
    data = "\n".join(["id,store,quantity", *orders]).encode()
    table = pickle.loads(
        pickle.dumps(read_table(InputFile("big", data), on_progress=progress_values.append))
    )
    cells = pl.concat(block.to_frame(table.column_names) for block in table.iter_blocks())
    assert list(map(",".join, cells.rows())) == orders
    assert progress_values == sorted(progress_values)
    assert progress_values[-1] == 1


@pytest.mark.parametrize("line", [b"1,2", b'"1,2",3', b'1,"2'])
def test_too_many_broken_lines_are_rejected_before_they_are_parsed(line, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MALFORMED_LINES", 2_000)
    leading_rows = b"id,a,b\n" + b"1,2,3\n" * 200
    assert read_data(leading_rows + (line + b"\n") * 2_000).malformed_rows.height == 2_000
    monkeypatch.setattr("kiosko_dq.readers.delimited.classify_lines", pytest.fail)
    with pytest.raises(ReadError, match=r"broken lines is over the limit of 2,000.*--separator"):
        read_data(leading_rows + (line + b"\n") * 2_001)


def test_broken_lines_are_counted_across_chunks(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MALFORMED_LINES", 2_000)
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 6_000)
    with pytest.raises(ReadError, match="broken lines is over the limit of 2,000"):
        read_data(b"id,a,b\n" + b"1,2,3\n1,2,3\n1,2\n" * 2_001)
