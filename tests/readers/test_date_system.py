"""A serial date without a date format is read in the date system of its workbook."""

import io
import struct
import zipfile
from datetime import UTC, date, datetime

import pytest
import xlsxwriter

import kiosko_dq
from kiosko_dq.readers.date_system import uses_1904_date_system

SALE_DAY = date(2026, 8, 14)
HEADER = ["order_id", "store_id", "product_id", "quantity", "unit_price", "order_ts"]


def write_workbook(path, *, is_1904):
    serial = (SALE_DAY - (date(1904, 1, 1) if is_1904 else date(1899, 12, 30))).days
    with xlsxwriter.Workbook(path, {"date_1904": is_1904}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, HEADER)
        sheet.write_row(1, 0, [44_786, "S01", "P002", 1, 1.2, serial + 0.375])
        sheet.write_row(2, 0, [44_787, "S01", "P002", -1, 1.2, serial + 0.5])
    return path


def make_archive(entry_name, content):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(entry_name, content)
    return data.getvalue()


@pytest.mark.parametrize("is_1904", [False, True])
def test_a_serial_is_read_in_the_date_system_of_its_workbook(is_1904, tmp_path):
    result = kiosko_dq.check(write_workbook(tmp_path / "day.xlsx", is_1904=is_1904))
    assert result.accepted.select("order_id", "order_ts").rows() == [
        ("44786", datetime(2026, 8, 14, 9, tzinfo=UTC))
    ]


def test_a_quarantined_row_keeps_its_date_apart_from_its_workbook(tmp_path):
    result = kiosko_dq.check(write_workbook(tmp_path / "day.xlsx", is_1904=True))
    assert result.quarantined["order_ts"].to_list() == ["2026-08-14 12:00:00"]


@pytest.mark.parametrize("is_1904", [False, True])
def test_each_format_declares_its_date_system(is_1904):
    null_date = "1904-01-01" if is_1904 else "1899-12-30"
    xls = b"\xd0\xcf" + struct.pack("<6H", 0x22, 2, is_1904, 0x0E, 2, 1)
    xlsb = b"\x83\x01\x00\x99\x01\x0c" + struct.pack("<3I", 0x20 | is_1904, 0, 0)
    workbooks = [
        xls,
        make_archive("xl/workbook.bin", xlsb),
        make_archive("content.xml", f'<table:null-date table:date-value="{null_date}"/>'),
    ]
    assert list(map(uses_1904_date_system, workbooks)) == [is_1904] * 3
