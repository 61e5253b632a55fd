"""A number or date format is detected once for each column, and is never guessed."""

from datetime import date

import polars as pl
import pytest

from kiosko_dq.errors import AmbiguousFormatError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers import decoding
from kiosko_dq.readers.reader import read_table
from kiosko_dq.table.parser import ColumnParser
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.table import Table

AUGUST_3 = date(2026, 8, 3)
MARCH_8 = date(2026, 3, 8)
AUGUST_14 = date(2026, 8, 14)


def parse_values(cell_type, values, other=None, read_options=AUTO_DETECT, contract=AUTO_DETECT):
    lines = [f"A{index};{value};{other or ''}" for index, value in enumerate(values)]
    table = read_table(InputFile("day.csv", "\n".join(["id;value;other", *lines]).encode()))
    parser = ColumnParser(table, {"value": cell_type, "other": cell_type}, read_options, contract)
    columns = (
        block.get_column("value").normalize_text().to_series() for block in table.iter_blocks()
    )
    return [value for column in columns for value in parser.parse_column("value", column)]


def test_one_unambiguous_cell_determines_the_format():
    assert parse_values("number", ["1,200", "0,55"]) == [1.2, 0.55]
    assert parse_values("number", ["1,200", "0.55"]) == [1200, 0.55]
    assert parse_values("date", ["03/08/2026", "14/08/2026"]) == [AUGUST_3, AUGUST_14]
    assert parse_values("date", ["03/08/2026", "08/14/2026"]) == [MARCH_8, AUGUST_14]


def test_the_unambiguous_cells_may_be_in_a_later_block(monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 8_000)
    assert parse_values("number", ["1,200"] * 2_000 + ["0,55"] * 30)[0] == 1.2


@pytest.mark.parametrize(
    ("cell_type", "common_value", "typo"),
    [("date", "03/08/2026", "03/18/2026"), ("number", "1.250", "1.50")],
)
def test_a_few_typos_do_not_determine_the_format_of_a_long_column(cell_type, common_value, typo):
    with pytest.raises(AmbiguousFormatError, match=f"{common_value} on line 2 .* too little else"):
        parse_values(cell_type, [common_value] * 5_000 + [typo] * 3)


def test_a_typo_in_another_column_does_not_determine_the_format():
    table = Table.from_frame(pl.DataFrame({"a": "03/08/2026", "b": [None] * 99 + ["03/18/2026"]}))
    with pytest.raises(AmbiguousFormatError):
        ColumnParser(table, {"a": "date", "b": "date"}).resolve_date_order("a")


def test_another_column_outweighs_a_typo():
    assert parse_values("number", ["1.250"] * 100 + ["1.50"], "0,55")[-2:] == [1250, None]


def test_dollars_with_a_comma_are_thousands():
    assert parse_values("number", ["$1,706", "$950"]) == [1706, 950]
    for price in ("$3.459", "R$ 5,799", "1,659 €"):
        with pytest.raises(AmbiguousFormatError):
            parse_values("number", [price])


@pytest.mark.parametrize(
    ("cell_type", "common_value", "outlier"),
    [
        ("timestamp", "2026-08-14 09:00", "41034"),
        ("timestamp", "2026-08-14 09:00", "1786694428"),
        ("timestamp", "1786694428", "41034"),
        ("date", "2026-08-14", "41034"),
        ("date", "2026-08-14", "2562-08-14"),
        ("number", "1.50", "5%"),
    ],
)
def test_a_notation_counts_only_where_the_column_uses_it(cell_type, common_value, outlier):
    *others, parsed_outlier = parse_values(cell_type, [common_value] * 3 + [outlier])
    assert (parsed_outlier, None in others) == (None, False)
    assert None not in parse_values(cell_type, [outlier] * 3)


def test_percentages_parse_as_ratios():
    assert parse_values("number", ["0", "0", "0", "7%", "12,5 %"]) == [0, 0, 0, 0.07, 0.125]


def test_whole_prices_then_a_fraction():
    assert parse_values("number", ["2"] * 21_000 + ["2.49"])[-1] == 2.49


def test_a_cell_in_the_other_convention_is_invalid_not_converted():
    assert parse_values("number", ["0.55", "1.20", "0.75", "4,50"]) == [0.55, 1.2, 0.75, None]
    assert parse_values("date", ["14/08/2026"] * 3 + ["08/14/2026"]) == [AUGUST_14] * 3 + [None]


@pytest.mark.parametrize(
    ("cell_type", "values", "message"),
    [
        ("number", ["5", "1,200"], "1,200 on line 3 .* --decimal"),
        ("integer", ["1.000"], "1.000 on line 2 .* --decimal"),
        ("date", ["08/03/2026"], "line 2 could be day first or month first.* --date-order"),
        ("timestamp", ["08.03.26 09:00"], "day first or month first"),
        ("date", ["26-08-14"], "day first or year first"),
        ("date", ["14/08/2026", "08/14/2026", "08/03/2026"], "08/03/2026 on line 4"),
    ],
)
def test_an_ambiguous_format_raises(cell_type, values, message):
    with pytest.raises(AmbiguousFormatError, match=message):
        parse_values(cell_type, values)


def test_an_irrelevant_format_does_not_raise():
    assert parse_values("date", ["05/05/2026", "00/00/0000"]) == [date(2026, 5, 5), None]
    assert parse_values("number", ["12", "n.a."]) == [12, None]


def test_another_column_takes_precedence_over_the_contract():
    assert parse_values("number", ["1,200"], "0,55", contract=Reading(decimal="point")) == [1.2]


def test_the_contract_resolves_an_ambiguous_format():
    assert parse_values("date", ["08/03/2026"], contract=Reading(date_order="month-first")) == [
        AUGUST_3
    ]
    assert parse_values("date", ["26-08-14"], contract=Reading(date_order="year-first")) == [
        AUGUST_14
    ]


def test_the_file_overrules_the_contract_but_a_typo_does_not():
    contract = Reading(decimal="point")
    assert parse_values("number", ["1,200", "0,55"], contract=contract) == [1.2, 0.55]
    assert parse_values("number", ["1.125"] * 50 + ["0,55"], contract=contract) == [1.125] * 50 + [
        None
    ]


def test_the_user_overrules_the_file():
    assert parse_values("number", ["1,200", "0,55"], read_options=Reading(decimal="point")) == [
        1200,
        None,
    ]


def test_a_stored_number_is_not_ambiguous_but_stored_text_is():
    table = Table.from_frame(pl.DataFrame({"stored": [1.125], "text": ["1,125"]}))
    parser = ColumnParser(table, {"stored": "number", "text": "number"})
    assert parser.parse_column("stored", pl.Series(["1.125"])).to_list() == [1.125]
    with pytest.raises(AmbiguousFormatError):
        parser.parse_column("text", pl.Series(["1,125"]))
