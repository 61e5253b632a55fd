"""Merged cells, formulas, date systems and size limits in workbooks."""

import io
import re
import struct
import zipfile
from datetime import datetime, time
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from kiosko_dq.errors import ReadError
from tests.readers.helpers import get_rows, read_data


def make_sheet(*lines, merged=()):
    sheet = openpyxl.Workbook().active
    for line in lines:
        sheet.append(line)
    for cells in merged:
        sheet.merge_cells(cells)
    return sheet


def save_workbook(sheet, pattern=b"^", replacement=b""):
    """Return the workbook as bytes, with `pattern` replaced in the XML of its sheets."""
    data, changed = io.BytesIO(), io.BytesIO()
    sheet.parent.save(data)
    with zipfile.ZipFile(data) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            part = old.read(name)
            new.writestr(name, re.sub(pattern, replacement, part) if "/sheet" in name else part)
    return changed.getvalue()


def make_ods(table_rows):
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    cells = re.sub(r"<(/?)(row|cell)", r"<\1table:table-\2", table_rows)
    cells = re.sub(r"=(\w+)=", r'office:value-type="string" office:string-value="\1"', cells)
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Day">{cells}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return data.getvalue()


def test_a_merged_value_fills_the_non_empty_rows_that_it_covers():
    lines = [[None, "Sales"], [None, "id", "price"], [None, "A1", 1], [None, None, 2], []]
    sheet = make_sheet(*lines, [None, "A2", 3], merged=["B1:C1", "B3:B5"])
    assert get_rows(read_data(save_workbook(sheet))) == [("A1", "1"), ("A1", "2"), ("A2", "3")]


def test_a_header_of_two_rows():
    lines = [["id", "Sold", None, "Unit"], [None, "item", "qty", "price"], ["A1", "Tea", 1, 2]]
    table = read_data(save_workbook(make_sheet(*lines, merged=["A1:A2", "B1:C1"])))
    assert (table.column_names, table.row_count) == (("id", "item", "qty", "Unit price"), 1)


def test_the_1904_date_system():
    sheet = make_sheet(["at", "clock"], [datetime(2026, 8, 14, 8, 12), time(8, 12)])
    sheet.parent.epoch = CALENDAR_MAC_1904
    assert get_rows(read_data(save_workbook(sheet))) == [("2026-08-14 08:12:00", "08:12:00")]


def test_midnight_among_other_times_keeps_its_clock():
    sheet = make_sheet(["at"], [datetime(2026, 8, 14)], [datetime(2026, 8, 14, 9)])
    assert get_rows(read_data(save_workbook(sheet))) == [
        ("2026-08-14 00:00:00",),
        ("2026-08-14 09:00:00",),
    ]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (b"><f>1+1</f><v></v>", "#ERROR!"),
        (b'><f t="shared" si="0"/>', "#ERROR!"),
        (b' t="e"><f>A1:A9</f><v>#SPILL!</v>', "#ERROR!"),
        (b' t="str"><f>""</f><v></v>', ""),
        (b"><f>1+1</f><v>2</v>", "2"),
    ],
)
def test_a_formula(cell, text):
    sheet = make_sheet(["id", "total"], ["A1", 7])
    assert get_rows(read_data(save_workbook(sheet, rb'(?<=r="B2").*?(?=</c>)', cell))) == [
        ("A1", text)
    ]


def test_the_sheet_is_chosen_by_its_filled_cells():
    sheet = make_sheet(["id", "item"], ["A1", "Tea"])
    notes = sheet.parent.create_sheet("Notes", 0)
    notes["A1"] = notes["ZZ900000"] = "note"
    assert get_rows(read_data(save_workbook(sheet))) == [("A1", "Tea")]


def test_a_far_cell_with_only_a_format_is_ignored():
    sheet = make_sheet(["id"], ["A1"])
    sheet["XFD1048576"].number_format = "0.00"
    assert get_rows(read_data(save_workbook(sheet))) == [("A1",)]


@pytest.mark.parametrize("distant_cells", [["AT1000000"], ["IV3", "A65536"]])
def test_far_values_are_refused_whatever_the_sheet_says_of_its_size(distant_cells):
    sheet = make_sheet(["id"], ["A1"])
    for cell in distant_cells:
        sheet[cell] = "x"
    with pytest.raises(ReadError, match=r"as far out as row (1,000,000|65,536) .* stray"):
        read_data(save_workbook(sheet, rb"<dimension[^>]*>"))


def make_xlsb(cells):
    """Return an .xlsb workbook of one sheet. A cell with empty text has only a format."""

    def encode_record(record_type, body=b""):
        return (
            bytes(
                [record_type] if record_type < 128 else [record_type & 127 | 128, record_type >> 7]
            )
            + bytes([len(body)])
            + body
        )

    def encode_text(cell_text):
        return struct.pack("<I", len(cell_text)) + cell_text.encode("utf-16-le")

    rows, columns = map(max, zip(*cells, strict=True))
    sheet = (
        encode_record(129)
        + encode_record(148, struct.pack("<4I", 0, rows, 0, columns))
        + encode_record(145)
    )
    for (row, column), cell_text in cells.items():
        address = struct.pack("<2I", column, 0)
        sheet += encode_record(0, struct.pack("<I", row) + bytes(13))
        sheet += (
            encode_record(6, address + encode_text(cell_text))
            if cell_text
            else encode_record(1, address)
        )
    sheet_entry = encode_record(156, bytes(8) + encode_text("rId1") + encode_text("Day"))
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr(
            "xl/workbook.bin",
            encode_record(131) + sheet_entry + encode_record(144) + encode_record(132),
        )
        archive.writestr(
            "xl/_rels/workbook.bin.rels",
            '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin" Type="http://'
            'schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"/></Relationships>',
        )
        archive.writestr(
            "xl/worksheets/sheet1.bin", sheet + encode_record(146) + encode_record(130)
        )
    return data.getvalue()


def test_a_far_value_in_a_binary_workbook_is_refused_before_it_is_loaded(monkeypatch):
    near = {(0, 0): "id", (1, 0): "A1"}
    assert get_rows(read_data(make_xlsb(near | {(999_999, 45): ""}))) == [("A1",)]
    monkeypatch.delattr("python_calamine.load_workbook")
    with pytest.raises(ReadError, match="as far out as row 1,000,000 and column 46"):
        read_data(make_xlsb(near | {(999_999, 45): "x"}))


@pytest.mark.parametrize("stage", ["before it is loaded", "after"])
def test_a_far_value_in_an_old_workbook_is_refused(stage, monkeypatch):
    if stage == "after":
        monkeypatch.setattr("kiosko_dq.readers.binary_sheet_scan.enforce_xls_size", len)
    else:
        monkeypatch.delattr("python_calamine.load_workbook")
    with pytest.raises(ReadError, match="as far out as row 65,536 and column 78"):
        read_data(Path(__file__).with_name("far_cell.xls").read_bytes())


def test_an_open_document():
    top = "<row><cell =id=/><cell =item=/></row>"
    merged = '<row><cell =A1= table:number-rows-spanned="2"/><cell =Tea=/></row>'
    formula = '<row><table:covered-table-cell/><cell table:formula="of:=1"/></row>'
    assert get_rows(
        read_data(make_ods(top + merged + "<row><cell/><cell =Bun=/></row>" + formula))
    ) == [
        ("A1", "Tea"),
        ("A1", "Bun"),
        ("", "#ERROR!"),
    ]
    gap = '<row table:number-rows-repeated="900000"><cell/></row>'
    distant_cells = '<row><cell table:number-columns-repeated="90"/><cell =x=/></row>'
    with pytest.raises(ReadError, match="as far out as row 900,002 and column 91"):
        read_data(make_ods(top + gap + distant_cells))
