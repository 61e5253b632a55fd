"""Text that is not plainly delimited: JSON lines, web pages and ruled lists."""

import pytest

from kiosko_dq.readers import json_lines
from tests.readers.helpers import get_malformed_reasons, get_rows, get_skip_reasons, read_data

NAMES = ("id", "item", "price")
CELLS = [("A1", "Tea", "0.50"), ("A2", "Bun", "1.25")]


@pytest.mark.parametrize("batch_lines", [1, 100])
def test_json_lines(batch_lines, monkeypatch):
    monkeypatch.setattr(json_lines, "_BATCH_LINES", batch_lines)
    lines = [
        "// till 3",
        '{"id": 12345678901234567890, "price": 1.20}',
        '{"id": 2, "pri',
        '{"price": null, "id": "007", "item": {"name": "T\\u00e9"}, "paid": true}',
        "[1]",
        '{"id": 1, "id": 2}',
        '{"id": "\\ud800"}',
        " ",
    ]
    table = read_data("\ufeff" + "\r\n".join(lines))
    assert table.column_names == ("id", "price", "item.name", "paid")
    assert get_rows(table)[0:3:2] == [
        ("12345678901234567890", "1.20", "", ""),
        ("007", "", "Té", "true"),
    ]
    assert (get_skip_reasons(table), list(get_malformed_reasons(table))) == (
        {1: "comment", 8: "blank line"},
        [3, 5, 6, 7],
    )


@pytest.mark.parametrize(
    "page",
    [
        "<TABLE><TR><TH>id<TH>item<TH>price<TR><TD>A1<TD>Tea<TD>0.50<TR><TD>A2<TD>Bun<TD>1.25",
        """<?xml version="1.0"?><!DOCTYPE html><html><h1>Sales</h1><table><tr><td>
        <table><tr><td colspan=3>Daily sales</td></tr></table>
        <table><thead><tr><th>id</th><th>item</th><th>price</th></tr></thead>
        <tr><td>A1</td><td>&nbsp;<b>T</b>ea<script>x()</script></td><td>0.50<br></td></tr>
        <tr><td>&#65;2</td><td>Bun<!-- iced --></td><td>\n 1.25</td></tr>
        <tr><td colspan=2>Total</td><td>1.75</td></tr></table></td></tr></table></html>""",
        """<meta charset="windows-1252"><table>
        <tr><th rowspan=2>id<th colspan=2>Sold<tr><th>item<th>price
        <tr><td>A1<td>Tea<td>0.50</table>
        <table><tr><th>id<th>item<th>price<tr><td>A2<td>Bun<td>1.25</table>""",
    ],
    ids=["unclosed", "nested", "paged"],
)
def test_a_web_page(page):
    table = read_data(page)
    assert (table.column_names, get_rows(table)) == (NAMES, CELLS)


def test_a_cell_of_a_web_page_belongs_to_each_row_that_it_spans():
    page = "<table><tr><td>id<td>item<tr><td rowspan=2>A1<td>Piña<tr><td>Iced<br>bun</table>"
    assert get_rows(read_data(page.encode("windows-1252"))) == [("A1", "Piña"), ("A1", "Iced bun")]


@pytest.mark.parametrize(
    ("rule", "row"),
    [
        ("-" * 20, "|{:4}|{:5}|{:6}|"),
        ("+----+-----+------+", "| {} | {} | {} |"),
        ("|:---|-----|-----:|", "| {} | {} | {} |"),
        ("|" + "=" * 18 + "|", "|{}|{}|{}|"),
        ("----+------+------", " {} | {} | {}"),
        ("--,----,-----", "{},{},{}"),
    ],
)
def test_a_ruled_list(rule, row):
    header, first, second = (row.format(*cells) for cells in (NAMES, *CELLS))
    table = read_data("\n".join([rule, header, rule, first, rule, second, rule, "(2 rows)"]))
    assert table.column_names == NAMES
    assert [tuple(map(str.strip, cells)) for cells in get_rows(table)] == CELLS
    assert [line for line, reason in get_skip_reasons(table).items() if reason == "ruled line"] == [
        1,
        3,
        5,
        7,
    ]


@pytest.mark.parametrize(
    ("upper", "lower", "names"),
    [
        ("id,Sold,,at", ",qty,price,", ("id", "qty", "price", "at")),
        ("id,Net,,Unit", ",qty,price,cost", ("id", "qty", "price", "Unit cost")),
        ("id,qty,price,at", ",-,€,", ("id", "qty", "price", "at")),
        ("Net,,Gross,", "qty,sum,qty,sum", ("Net qty", "Net sum", "Gross qty", "Gross sum")),
    ],
)
def test_a_header_of_two_rows(upper, lower, names):
    table = read_data(f"{upper}\n{lower}\n1,2,3,4\n5,6,7,8\n")
    assert (table.column_names, table.row_count, get_skip_reasons(table)) == (
        names,
        2,
        {1: "upper row of the header"},
    )
