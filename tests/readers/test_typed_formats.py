"""Workbooks and Parquet, which store cells and not lines."""

import gzip
import io
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from kiosko_dq.errors import ReadError
from kiosko_dq.table.parser import ColumnParser
from tests.readers.helpers import get_rows, read_data

MORNING = datetime(2026, 8, 14, 8, 12, 0, 250_000)


def make_xlsx(corner="A1", hidden=(), **sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        top, left = xlsxwriter.utility.xl_cell_to_rowcol(corner)
        for name, lines in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(lines, top):
                for column, cell in enumerate(cells, left):
                    if str(cell).startswith("#"):
                        sheet.write_formula(row, column, "=1/0", None, cell)
                    else:
                        sheet.write(row, column, cell)
            if name in hidden:
                sheet.hide()
    return data.getvalue()


def make_parquet(**columns):
    data = io.BytesIO()
    pq.write_table(pa.table(columns), data)
    return data.getvalue()


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ("0041", "0041"),
        (41, "41"),
        (202608140000001, "202608140000001"),
        (0.1 + 0.2, "0.3"),
        (123456789.12, "123456789.12"),
        (98765432.1, "98765432.1"),
        (0.00001, "0.00001"),
        (True, "true"),
        (date(2026, 8, 14), "2026-08-14"),
        (datetime(2026, 8, 14, 8, 12, 59), "2026-08-14 08:12:59"),
        (MORNING, "2026-08-14 08:12:00.250"),
        (time(8, 12), "08:12:00"),
        ("#DIV/0!", "#ERROR!"),
        ("#N/A", "#ERROR!"),
        ("NULL", "NULL"),
        (None, ""),
    ],
)
@pytest.mark.parametrize("corner", ["A1", "C3"])
def test_workbook_cells(stored, text, corner):
    data = make_xlsx(corner, Day=[["id", "value", "price"], ["A1", stored, 1.2]])
    assert get_rows(read_data(data)) == [("A1", text, "1.2")]


def test_lines_are_the_rows_of_the_sheet():
    lines = [["Sales"], [], ["id", "item", "price"], ["A1", "Tea", 1], [], ["A2", "Bun", 2]]
    table = read_data(make_xlsx("B2", Day=[*lines, ["Total", None, 3]]))
    assert (table.column_names, table.read_options.header_line) == (("id", "item", "price"), 4)
    assert next(table.iter_blocks()).get_line_numbers().to_list() == [5, 7]
    assert table.skipped_lines["line"].to_list() == [1, 2, 3, 6, 8]


def test_the_fullest_visible_sheet_is_read_unless_one_is_chosen():
    sheets = {"Cover": [["Sales"]], "Day": [["id"], ["A1"]], "Old": [["id"], ["B1"], ["B2"]]}
    data = make_xlsx(hidden=["Old"], Empty=[], **sheets)
    assert (read_data(data).read_options.sheet, read_data(data).sheet_names) == (
        "Day",
        ("Empty", *sheets),
    )
    assert get_rows(read_data(data, sheet="Old")) == [("B1",), ("B2",)]
    with pytest.raises(ReadError, match=r"no sheet Week\. The sheets are: Empty, Cover, Day, Old"):
        read_data(data, sheet="Week")
    with pytest.raises(ReadError, match="empty"):
        read_data(data, sheet="Empty")


@pytest.mark.parametrize(
    ("value", "data_type", "text"),
    [
        (2**63 + 1, pa.uint64(), "9223372036854775809"),
        (0.55, pa.float32(), "0.55"),
        (0.5, pa.float16(), "0.5"),
        (float("nan"), pa.float64(), "NaN"),
        (Decimal("1.20"), pa.decimal128(9, 2), "1.20"),
        (Decimal("1.20"), pa.decimal256(60, 2), "1.20"),
        (True, pa.bool_(), "true"),
        ("Piña", pa.dictionary(pa.int8(), pa.string()), "Piña"),
        ("Piña".encode(), pa.binary(), "Piña"),
        (b"\xff", pa.binary(), r"b'\xff'"),
        (uuid.UUID(int=1).bytes, pa.uuid(), "00000000-0000-0000-0000-000000000001"),
        (date(2026, 8, 14), pa.date32(), "2026-08-14"),
        (time(8, 12), pa.time32("ms"), "08:12:00"),
        (timedelta(minutes=5), pa.duration("s"), "PT5M"),
        ([1, 2], pa.list_(pa.int8()), "[1, 2]"),
        ({"a": 1}, pa.struct({"a": pa.int8()}), "{'a': 1}"),
        (None, pa.null(), ""),
    ],
)
def test_parquet_cells(value, data_type, text):
    data = make_parquet(id=["A1", "A2"], value=pa.array([value, None], data_type))
    assert get_rows(read_data(data)) == [("A1", text), ("A2", "")]


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "+05:30"])
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_parquet_timestamps_keep_their_instant(zone, unit):
    table = read_data(make_parquet(at=pa.array([MORNING], pa.timestamp(unit, zone))))
    parsed = ColumnParser(table, {"at": "timestamp"}).parse_column(
        "at", pl.Series(get_rows(table)[0])
    )
    assert parsed.to_list() == [MORNING.replace(tzinfo=UTC)]


def test_the_index_that_pandas_writes_is_no_column():
    assert read_data(make_parquet(id=["A1"], __index_level_0__=[7])).column_names == ("id",)


def test_a_category_that_no_row_has_is_no_value():
    categories = pa.DictionaryArray.from_arrays([1, 1], ["unused", "Tea"])
    assert next(read_data(make_parquet(item=categories)).iter_blocks()).get_column(
        "item"
    ).values.to_list() == ["Tea"]


def test_parquet_without_rows():
    table = read_data(make_parquet(id=pa.array([], pa.string())))
    assert (table.column_names, table.row_count) == (("id",), 0)


@pytest.mark.parametrize(
    "data", [make_xlsx(Day=[["id"], ["A1"]]), make_parquet(id=["A1"])], ids=["xlsx", "parquet"]
)
def test_compressed_and_truncated_files(data):
    assert get_rows(read_data(gzip.compress(data, mtime=0))) == [("A1",)]
    with pytest.raises(ReadError, match="damaged"):
        read_data(data[:-30])
