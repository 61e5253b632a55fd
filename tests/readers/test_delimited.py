"""Delimited text as people save it."""

import gzip

import pytest

from kiosko_dq.errors import ReadError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers import decoding
from kiosko_dq.readers.reader import read_table
from kiosko_dq.table.reading import Reading
from tests.readers.helpers import get_malformed_reasons, get_rows, get_skip_reasons

HEADER = "id,store,item,quantity,price"
ORDERS = ["A1,S1,Tea,1,0.50", "A2,S1,Bun,2,1.25", "A3,S2,Tea,4,0.50"]
CELLS = [tuple(order.split(",")) for order in ORDERS]
MALFORMED_ROW = ("",) * 5


def read_lines(*lines, encoding="utf-8", **read_options):
    return read_table(
        InputFile("day.csv", "\n".join(lines).encode(encoding)), Reading(**read_options)
    )


@pytest.mark.parametrize(
    "cell", ["0041", "12345678901234567890123", "NA", "NULL", "NaN", "#3", "  ", 'Sub 6"', "1e5"]
)
def test_cells_are_kept_as_text(cell):
    assert get_rows(read_lines(HEADER, f"{cell},{cell},Tea,1,2", *ORDERS))[0][:2] == (cell, cell)


@pytest.mark.parametrize(
    ("cell_text", "cell"),
    [
        ('""', ""),
        ('"Tea, green"', "Tea, green"),
        (' "Tea, green" ', "Tea, green"),
        ('"Sub 6"""', 'Sub 6"'),
        ('"12" pizza"', '12" pizza'),
        ('"Big" bun', '"Big" bun'),
        ('"two\r\nlines"', "two\r\nlines"),
        (r'"Sub 6\", toasted"', 'Sub 6", toasted'),
        (r'"Sub 6\""', 'Sub 6"'),
        (r'"a \"b\" C:\N"', r'a "b" C:\N'),
        (r'"C:\tills\"', "C:\\tills\\"),
        (r'"a\""b"', r"a\"b"),
        ('="0041"', "0041"),
        ('"=""0041"""', "0041"),
    ],
)
def test_quotes(cell_text, cell):
    table = read_lines(HEADER, f"A0,S1,{cell_text},1,2", *ORDERS)
    assert get_rows(table) == [("A0", "S1", cell, "1", "2"), *CELLS]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("#2,S1,Tea,1", "4 fields where 5"),
        ("B1", "1 field where 5"),
        ("B1,S1,Tea,1,0,50", "6 fields where 5"),
        ("B1,S1,Tea, green,1,", "6 fields where 5"),
        ('B1,S1,"Tea,1,0.50', "never closed"),
        ('"B1","S1","Te', "never closed"),
    ],
)
@pytest.mark.parametrize("row_index", [0, 1, 3])
def test_a_malformed_line_does_not_affect_other_rows(line, reason, row_index):
    orders = [*ORDERS, "A4,S2,Tea,1,"]
    cells = [tuple(order.split(",")) for order in orders]
    row_index += row_index == 3
    table = read_lines(HEADER, *orders[:row_index], line, *orders[row_index:])
    assert get_rows(table) == [*cells[:row_index], MALFORMED_ROW, *cells[row_index:]]
    assert table.malformed_rows.select("row", "line", "text").rows() == [
        (row_index, row_index + 2, line)
    ]
    assert reason in get_malformed_reasons(table)[row_index + 2]


@pytest.mark.parametrize("unclosed", ['B1,S1,"Tea,1,0.50', 'B1,S1,"Te'])
def test_an_inch_mark_does_not_close_an_earlier_quote(unclosed):
    table = read_lines(HEADER, unclosed, *ORDERS, 'B2,S1,Sub 6",1,3')
    assert get_rows(table) == [MALFORMED_ROW, *CELLS, ("B2", "S1", 'Sub 6"', "1", "3")]


@pytest.mark.parametrize(
    ("last", "is_well_formed"),
    [("2026-08-1", False), ("2026-08-14 10:30", True), ("2026-08-1\n", True)],
)
def test_a_file_that_stops_inside_its_last_timestamp(last, is_well_formed):
    table = read_lines("id,at", "A1,2026-08-14 09:00", "A2,2026-08-14 09:30", f"A3,{last}")
    assert get_malformed_reasons(table) == (
        {} if is_well_formed else {4: "the file is cut off in the middle of this line"}
    )


@pytest.mark.parametrize(
    "lines",
    [
        ["item", '"Tea', "Bun", 'Sub 6"'],
        ["id,item", '1,"Tea', '3,Sub 6"'],
        ["id,item,price", '1,"Tea,2', "2,Bun,3", '3,Sub 6",4'],
        ["id,item,price", '1,"Te', '3,Sub 6",4'],
        ["id,item,price", '1,"Tea,2', "2,Bun,3", '3,Big",4'],
    ],
)
def test_an_inch_mark_does_not_close_a_quote_in_a_narrow_table(lines):
    table = read_lines(*lines)
    assert list(get_malformed_reasons(table)) == [2]
    assert list(map(",".join, get_rows(table)[1:])) == lines[2:]


@pytest.mark.parametrize(
    ("end", "lacks_final_newline"),
    [("", True), ("\n", False), ("\r", False), ("\nEnd of report", False)],
)
def test_a_last_row_with_no_line_end_is_noted(end, lacks_final_newline):
    assert (
        read_lines(HEADER, *ORDERS[:2], ORDERS[2] + end).lacks_final_newline == lacks_final_newline
    )


def test_an_address_with_a_comma_on_each_line():
    table = read_lines("id,address", '1,"Flat 2\nLeeds, UK"', "2,York")
    assert get_rows(table) == [("1", "Flat 2\nLeeds, UK"), ("2", "York")]
    assert table.multiline_rows.rows() == [(2, 3)]


@pytest.mark.parametrize(("header", "row"), [("", ","), (",", ","), (",", ""), (",,", ",,")])
def test_a_trailing_separator_shifts_nothing(header, row):
    table = read_lines(HEADER + header, *(order + row for order in ORDERS))
    assert (table.column_names, get_rows(table)) == (tuple(HEADER.split(",")), CELLS)


def test_a_declared_separator():
    table = read_lines("sep=;", "item;price", "Tea, green;0,55")
    assert get_rows(table) == [("Tea, green", "0,55")]
    assert get_skip_reasons(table) == {1: "separator declaration"}


@pytest.mark.parametrize(
    ("lines", "separator"),
    [
        (["low;high", "0,5;1,5", "0,7;1,9"], "semicolon"),
        (["0,5;1,5", "0,7;1,9"], "semicolon"),
        (["Price, EUR;Item", "0,5;Tea"], "semicolon"),
        (["id,tags", "1,a|b|c|d", "2,e|f|g|h"], "comma"),
        (["item,tags", "Tea,a;b;c", "Bun,e;f;g"], "comma"),
        (["Sales, by day, by store", "id\titem", "1\tTea", "2\tBun"], "tab"),
    ],
)
def test_the_separator_need_not_be_the_most_frequent_character(lines, separator):
    assert read_lines(*lines).read_options.separator == separator


@pytest.mark.parametrize(
    "titles",
    [
        ["Daily sales"],
        ["Daily sales,,,,", ",,,,"],
        ["# exported 2026-08-14", "# by till 3"],
        ["Store,S4", "Date,2026-08-14", "Rows,3", "Total,5.00", "Till,2", ""],
        ["Store:,S4,Region:,North,Till 2"],
        ["Store,S4,Region,North"],
        ["From,2026-08-01,To,2026-08-14"],
        ['"Daily sales\nAugust"'],
        [""] * 150,
    ],
)
def test_titles_are_listed(titles):
    table = read_lines(*titles, HEADER, *ORDERS)
    title_line_count = len("\n".join(titles).split("\n"))
    assert (table.column_names, get_rows(table)) == (tuple(HEADER.split(",")), CELLS)
    assert list(get_skip_reasons(table)) == list(range(1, title_line_count + 1))


@pytest.mark.parametrize(
    ("lines", "header_line", "row_count"),
    [
        (["item,kind,origin", "Tea,drink,India", "Bun,food,"], 1, 2),
        (["Products", "Store,North", "item,kind,origin", "Tea,drink,India"], 3, 1),
        (["item,kind,origin", "Tea,drink,India,x", "Bun,food,Bath,y"], 1, 2),
        (["item", "Tea", "Bun, iced", "Total"], 1, 3),
        (["item", "Tea, green", "Bun"], 1, 2),
        (["price", "1,20", "0,55"], 1, 2),
        (["id", "1", "2"], 1, 2),
        (["1", "2", "3"], 0, 3),
        (["item,kind", "Tea,drink"], 1, 1),
        (["item,kind", "", "Tea,drink", "Bun,food"], 1, 2),
        (["item,price", "", "Tea,n/a", "Bun,1.2", "Pie,2"], 1, 3),
        (["Products", "item,price", "Tea,0.5"], 2, 1),
        (["Products", "August", "North", "Draft", "item,price", "Tea,0.5"], 5, 1),
        (["Store:,S4", "item,price", "Tea,0.5"], 2, 1),
        (["Store,S4", "Date,2026-08-14", "", "item,price", "Tea,0.5", "Bun,1"], 4, 2),
        (["Store,S4", "item,kind,price", "Tea,drink,0.5"], 2, 1),
        ([",item,price", "a,Tea,ERROR", "b,Bun,1.2", "c,Pie,2"], 1, 3),
        (["item,2025,2026", "Tea,10,12", "Bun,8,9"], 1, 2),
        (["item,2026-08-13,2026-08-14", "Tea,10,12", "Bun,8,9"], 1, 2),
        (["id,year", "a,2025", "b,2026"], 1, 2),
        ([HEADER], 1, 0),
        ([HEADER, ORDERS[0]], 1, 1),
        ([HEADER, "A0,S1,Tea,ERROR,ERROR", *ORDERS], 1, 4),
        ([HEADER, *(order[:-5] for order in ORDERS)], 1, 3),
        ([HEADER, *(order + ",x,y" for order in ORDERS)], 1, 3),
        ([HEADER, "A1,1", "A2,2", "A3,3", "A4,4"], 1, 4),
        (ORDERS, 0, 3),
        (ORDERS[:1], 0, 1),
        (["A0,S1,Tea,1,", *ORDERS], 0, 4),
        (["A0,S1,Tea,,", *ORDERS], 0, 4),
    ],
)
def test_the_header_is_found_and_no_row_is_lost(lines, header_line, row_count):
    table = read_lines(*lines)
    assert (table.read_options.header_line, table.row_count) == (header_line, row_count)


def test_repeated_and_missing_names_hide_no_column():
    table = read_lines("id,price,,price", "A1,1,x,2")
    assert table.header == ("id", "price", "", "price")
    assert table.column_names == ("id", "price", "column_3", "price (2)")


@pytest.mark.parametrize(
    ("footer", "reason"),
    [
        ("Total,7,5.00", "totals line"),
        ("TOTAL,,,7,", "totals line"),
        (",,Grand total:,7,$5.00", "totals line"),
        ("Total,2 stores,,7,", "totals line"),
        (",,,7,2.25", "totals line"),
        ("Generated on 2026-08-15 by till 3", "export details below the table"),
        ("(3 rows affected)", "export details below the table"),
        ("\x1a", "blank line"),
        ("\0" * 9, "blank line"),
    ],
)
def test_footer_lines_are_skipped(footer, reason):
    table = read_lines(HEADER, *ORDERS, "", footer)
    assert (get_rows(table), get_skip_reasons(table)) == (CELLS, {5: "blank line", 6: reason})


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *ORDERS, "Total,S1,Tea,7,2.25"],
        [HEADER, *ORDERS, "Total,S1,Tea,1,"],
        [HEADER, *ORDERS, "Total,4,17,1,"],
        [HEADER, *ORDERS, ",,,1,0.50"],
        [HEADER, *ORDERS, "id,store,Tea,1,0.50"],
        [HEADER, *ORDERS, "-,-,-,-,-"],
        ["item,quantity,price", "Tea,1,2", "Bun,1,2", "Total,1,4.5"],
        ["item,price", "Tea,1", "Printed mug,"],
    ],
)
def test_an_order_is_never_skipped(lines):
    table = read_lines(*lines)
    assert (table.row_count, get_skip_reasons(table)) == (len(lines) - 1, {})


def test_concatenated_files():
    day = ["\ufeffSales of 2026-08-13", HEADER, *ORDERS, "Total,,,7,"]
    table = read_lines(*day, *(line.replace("-13", "-14") for line in day))
    assert get_rows(table) == CELLS * 2
    assert get_skip_reasons(table) == {
        1: "title or export details above the header",
        6: "totals line",
        7: "title above a repeated header",
        8: "repeated header",
        12: "totals line",
    }


def test_totals_are_checked_within_their_concatenated_file():
    table = read_lines(HEADER, *ORDERS, ",,,7,", HEADER, *ORDERS[:2], ",,,3,")
    assert get_skip_reasons(table) == {5: "totals line", 6: "repeated header", 9: "totals line"}


def test_a_chunk_boundary_does_not_hide_a_footer(monkeypatch):
    lines = [HEADER, *ORDERS * 400, "Total,,,2800,", "", "End of report"]
    monkeypatch.setattr(decoding, "CHUNK_BYTES", len("\n".join(lines[:-1])) + 1)
    assert read_lines(*lines).row_count == 1200


@pytest.mark.parametrize("second", ["id,store,item,price,quantity", HEADER + ",tax"])
def test_a_joined_file_with_other_columns_is_refused(second):
    with pytest.raises(ReadError, match="Line 5 is a second header"):
        read_lines(HEADER, *ORDERS, second, *ORDERS)


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252"])
def test_the_first_accent_may_come_late(encoding, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 5_000)
    table = read_lines(HEADER, *ORDERS * 400, "B1,S1,PIÑA,1,2", encoding=encoding)
    assert (table.read_options.encoding, get_rows(table)[-1][2]) == (encoding, "PIÑA")


def test_read_options_override_detection():
    lines = ["x,y,z", "a|b,c", "é|2,3"]
    table = read_lines(*lines, separator="pipe", header_line=2)
    assert (table.column_names, get_rows(table)) == (("a", "b,c"), [("é", "2,3")])
    assert read_lines(*lines, header_line=0).row_count == 3
    misread_table = read_table(
        InputFile("day.csv", "item\né".encode()), Reading(encoding="windows-1252")
    )
    assert get_rows(misread_table) == [("Ã©",)]


def test_a_file_name_is_not_a_glob_pattern(tmp_path):
    (tmp_path / "o1.csv").write_text("wrong\n")
    (tmp_path / "o[1].csv").write_text("right\n")
    assert read_table(InputFile.from_path(tmp_path / "o[1].csv")).column_names == ("right",)


@pytest.mark.parametrize(
    ("data", "read_options", "message"),
    [
        (b"", {}, "empty"),
        (b"\xef\xbb\xbf\r\n,,\n", {}, "empty"),
        pytest.param(b"\n" * 10_001 + b"id\n", {}, "first 10,000 lines are blank", id="blank"),
        (b'[{"id": 1}]', {}, "JSON"),
        (b"<html><table>", {}, "web page"),
        (b"%PDF-1.7\n", {}, "PDF"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {}, "a picture"),
        (bytes(range(256)), {}, "binary"),
        (b'{"orders": [{"id": 1}, {"id": 2}]}', {}, "one JSON document.*JSON lines"),
        (b'{\n  "id": 1\n}', {}, "one JSON document"),
        (b'<?xml version="1.0"?>\n<orders/>', {}, "is XML.*Save it as CSV"),
        (b'<Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet">', {}, "XML Spreadsheet"),
        (b"SQLite format 3\0", {}, "SQLite.*Export"),
        (b"BZh91AY&SY", {}, "bzip2.*Unpack"),
        (gzip.compress(b"id\n1\n", mtime=0)[:-9], {}, "cut off"),
        (b"PK\x03\x04 no more", {}, "not a workbook"),
        (b"PAR1\x15 no more", {}, "Parquet file is damaged"),
        (b"id\n1\n", {"header_line": 9}, "Line 9 cannot be the header"),
        (b"id\n1\n", {"encoding": "utf-16"}, "not utf-16"),
    ],
)
def test_unreadable_content_is_named_in_the_error(data, read_options, message):
    with pytest.raises(ReadError, match=message):
        read_table(InputFile("day.csv", data), Reading(**read_options))


def test_our_quarantine_file_is_read_as_its_rows():
    table = read_lines(
        "id,item,dq_line,dq_reasons,dq_text",
        "A1,'=1+1,7,no price,",
        ',,9,too short,"A2"',
        "A3,Tea,11,too short,A3",
    )
    assert get_rows(table) == [("A1", "=1+1"), ("", ""), ("A3", "Tea")]
    assert table.quarantine_metadata["dq_text"].to_list() == ["", "A2", "A3"]
