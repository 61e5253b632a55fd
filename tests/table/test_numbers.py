import polars as pl
import pytest

from kiosko_dq.table.formula_escaping import escape_formulas, unescape_formulas
from kiosko_dq.table.numbers import match_decimal_marks, parse_integers, parse_numbers


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        ("1.20", "point", 1.2),
        ("1,20", "comma", 1.2),
        ("1,200.50", "point", 1200.5),
        ("1.200,50", "comma", 1200.5),
        ("1\u202f200,50", "comma", 1200.5),
        ("1'200.50", "point", 1200.5),
        ("1,20,000", "point", 120_000),
        ("$2.39", "point", 2.39),
        ("2,39\xa0€", "comma", 2.39),
        ("EUR 2,39", "comma", 2.39),
        ("S/ 3.40", "point", 3.4),
        ("S/.3.40", "point", 3.4),
        ("-RM3.40", "point", -3.4),
        ("Rp 15.000", "comma", 15_000),
        ("R3.40", "point", 3.4),
        ("USD.50", "point", 0.5),
        ("3,40 руб.", "comma", 3.4),
        ("35,- Kč", "comma", 35),
        ("￥１，２００", "point", 1200),
        ("($5)", "point", -5),
        ("$(5.00)", "point", -5),
        ("-$5", "point", -5),
        ("$-5", "point", -5),
        ("5-", "point", -5),
        ("'-12.00", "point", -12),
        ("'-€1.200,50", "comma", -1200.5),
        ("−5", "point", -5),
        ("+5", "point", 5),
        (".5", "point", 0.5),
        ("5.5E-01", "point", 0.55),
        ("5,5e-1", "comma", 0.55),
    ],
)
def test_numbers(text, decimal, number):
    assert parse_numbers(pl.Series([text, "7", None]), decimal).to_list() == [number, 7, None]


@pytest.mark.parametrize(
    "text",
    [
        "abc",
        "NaN",
        "inf",
        "-Infinity",
        "1e999",
        "1,20",
        "1.2.3",
        "1 2",
        "5%",
        "(-5)",
        "(5",
        "٣",
        "R12",
        "5²",
    ],
)
def test_what_is_not_a_number_is_null(text):
    assert parse_numbers(pl.Series([text, "1.5"]), "point").to_list() == [None, 1.5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2.0", 2),
        ("007", 7),
        ("1,200", 1200),
        ("1e3", 1000),
        ("9007199254740993", 2**53 + 1),
        ("9007199254740993.00", 2**53 + 1),
        ("1.5", None),
        ("15e-1", None),
        ("9223372036854775808", None),
    ],
)
def test_integers(text, expected):
    assert parse_integers(pl.Series([text, "1"]), "point").to_list() == [expected, 1]


@pytest.mark.parametrize(
    ("text", "expected_marks"),
    [
        ("1,200", {"point", "comma"}),
        ("$1.200", {"point", "comma"}),
        ("$1,200", {"point"}),
        ("0,550", {"comma"}),
        ("1234,567", {"comma"}),
        ("1.200.000", {"comma"}),
        ("1.2", {"point"}),
        ("12", set()),
        ("n.a.", set()),
    ],
)
def test_match_decimal_marks(text, expected_marks):
    masks = match_decimal_marks(pl.Series([text]))
    assert {decimal for decimal, mask in masks.items() if mask[0]} == expected_marks


def test_escaping_spares_numbers_and_can_be_undone():
    text = pl.Series(["=1+1", "@A1", " +cmd", "-1+1", "'=1", "-1", "-1,5", "'tis", "", None])
    escaped = ["'=1+1", "'@A1", "' +cmd", "'-1+1", "''=1", "-1", "-1,5", "'tis", "", None]
    assert escape_formulas(text).to_list() == escaped
    assert unescape_formulas(escape_formulas(text)).to_list() == text.to_list()
