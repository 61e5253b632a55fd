import json
from datetime import date, datetime

import polars as pl
import pytest

from kiosko_dq.errors import ContractError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.profiling.profile import profile_first_rows, profile_tables
from kiosko_dq.readers.reader import read_table
from kiosko_dq.ruleset.reference_table import ReferenceTable
from kiosko_dq.table.reading import Reading


def profile_csv(*texts, **options):
    files = [InputFile(f"day{number}.csv", text.encode()) for number, text in enumerate(texts, 1)]
    return profile_tables([read_table(file) for file in files], **options)


def summarize_cells(name, *cells, **options):
    rows = "".join(f'r{number},"{cell}"\n' for number, cell in enumerate(cells))
    return profile_csv(f"id,{name}\n{rows}", **options).columns[1]


def get_line_numbers(example):
    return [location.line for location in example.lines]


@pytest.mark.parametrize(
    ("name", "cells", "kind", "low", "high"),
    [
        ("n", ["2", "10", "3.0"], "integer", 2, 10),
        ("price", ["2.0", "3.0"], "number", 2, 3),
        ("n", ["$2.39 ", "($5)"], "number", -5, 2.39),
        ("n", ["1,20", "1.200,00"], "number", 1.2, 1200),
        ("n", ["007", "07", "7"], "text", "007", "7"),
        ("n", ["1" * 23, "1" * 22 + "2"], "text", "1" * 23, "1" * 22 + "2"),
        ("InvoiceNo", ["999", "1000"], "text", "999", "1000"),
        ("n", ["14.08.2026", "01.09.2026"], "date", date(2026, 8, 14), date(2026, 9, 1)),
        ("sale_date", ["20260814", "20260815"], "date", date(2026, 8, 14), date(2026, 8, 15)),
        ("n", ["20260814", "20260815"], "integer", 20260814, 20260815),
        ("n", ["", " "], "text", None, None),
    ],
)
def test_a_column_gets_the_type_and_range_of_its_values(name, cells, kind, low, high):
    result = summarize_cells(name, *cells)
    assert (result.type, result.min, result.max) == (kind, low, high)


def test_a_mostly_numeric_column_is_numeric_and_lists_what_does_not_fit():
    result = summarize_cells("n", "1.5", "ERROR", "2.5", "NaN", "ERROR", "inf", "abc", "5")
    assert (result.type, result.mean, result.misfits) == ("number", 3, 5)
    assert (result.misfit_examples[0].value, get_line_numbers(result.misfit_examples[0])) == (
        "ERROR",
        [3, 6],
    )


def test_one_fraction_after_many_whole_numbers_is_not_truncated():
    result = summarize_cells("n", *["2"] * 21_000, "2.49")
    assert (result.type, result.max) == ("number", 2.49)


def test_empty_cells_blanks_and_null_words_are_counted_apart():
    result = summarize_cells("store", "", "", "  ", "NULL", "NA", " S1", "S1")
    assert (result.missing, result.empty, result.blank, result.padded) == (3, 2, 1, 1)
    assert (result.null_words, result.distinct) == ({"NULL": 1}, 3)


def test_two_spellings_of_a_number_are_one_value():
    result = summarize_cells("n", "1.2", "1.20", "0.55")
    assert (result.distinct, result.commonest, result.median) == (2, {"1.2": 2, "0.55": 1}, 1.2)


def test_a_mean_shows_no_floating_point_noise():
    assert summarize_cells("n", *["0.55"] * 1_000).mean == 0.55


def test_a_histogram_holds_every_row_and_sets_an_outlier_apart():
    result = summarize_cells("n", *range(300), 1_000_000)
    assert sum(item.rows for item in result.histogram) == 301
    assert max(item.rows for item in result.histogram) <= 11


def test_an_ambiguous_column_asks_and_the_others_go_on():
    text = "id,sold,n\na,08/03/2026,1\nb,08/04/2026,2\n"
    _, sold, number = profile_csv(text).columns
    assert "--date-order" in sold.question
    assert (sold.min, sold.misfits, sold.distinct, number.max) == (None, 0, 2, 2)
    for answer in ("read_options", "fallback_options"):
        answered = profile_csv(text, **{answer: Reading(date_order="month-first")})
        assert (answered.questions, answered.columns[1].min) == ([], date(2026, 8, 3))


def test_one_file_settles_the_date_order_of_another():
    result = profile_csv("id,sold\na,03/08/2026\n", "id,sold\nb,14/08/2026\n")
    assert result.columns[1].min == date(2026, 8, 3)


def test_a_date_valid_in_both_orders_resolves_nothing():
    assert profile_csv("id,sold\na,03/08/2026\n", "id,sold\nb,08/08/2026\n").questions


def test_files_are_read_together_by_name_in_their_respective_formats():
    result = profile_csv("order_id,unit_price\na,1.20\n", "Unit Price;note;Order ID\n1,20;hi;b\n")
    _, price, note = result.columns
    assert (result.rows, price.name, price.distinct, price.sum) == (2, "unit_price", 1, 2.4)
    assert (note.absent_from, note.missing) == (("day1.csv",), 0)


def test_a_malformed_line_is_a_row_and_in_no_other_figure():
    result = profile_csv("id,a,b\nx,1,2\ny,1\ny,1\n\nz,3,4\n").to_json()
    assert (result["rows"], result["malformed"], result["skipped"]) == (4, 2, 1)
    assert (result["duplicate_rows"], result["columns"][0]["missing"]) == (0, 0)
    assert ["id"] in result["keys"]
    assert [item["line"] for item in result["files"][0]["malformed_lines"]] == [3, 4]


def test_columns_may_have_any_name():
    names = ["*", "^a$", "order", 'a"b', "row", "len", "c0", "key", "value"]
    text = pl.DataFrame({name: ["x", "x", "y?z"] for name in names}).write_csv()
    lookup = ReferenceTable("known.csv", pl.Series(["x"]))
    references = dict.fromkeys(names, lookup)
    result = profile_csv(text, key=names, references=references)
    assert [item.name for item in result.columns] == names
    assert (result.key_test.extra_rows, {item.rows for item in result.orphans}) == (1, {1})


def test_both_columns_of_a_repeated_name_are_shown():
    result = profile_csv("id,price,price\na,1,2\n")
    assert [item.max for item in result.columns] == ["a", 1, 2]


@pytest.mark.parametrize("option", [{"key": ["nope"]}, {"references": {"nope": None}}])
def test_a_wrong_column_names_the_choices(option):
    with pytest.raises(ContractError, match=r"nope.*id, n"):
        profile_csv("id,n\na,1\n", **option)


def test_orphans_come_by_value_with_their_near_matches():
    known = ReferenceTable("products.csv", pl.Series(["007", "P001", "Big Mac"]))
    text = "n,product\n1,7\n2,p001\n3,P001\n4,\n5,BigMac\n6,P099\n7,P099\n"
    result = profile_csv(text).find_orphans("Product", known)
    assert (result.judged, result.rows, result.values) == (6, 5, 4)
    assert {item.value: (get_line_numbers(item), item.likely) for item in result.examples} == {
        "7": ([2], "007"),
        "p001": ([3], "P001"),
        "BigMac": ([6], "Big Mac"),
        "P099": ([7, 8], None),
    }


def test_a_row_that_two_references_lack_is_one_orphan_row():
    reference = ReferenceTable("known.csv", pl.Series(["x"]))
    result = profile_csv("a,b\ny,y\ny,x\nx,x\n", references={"a": reference, "b": reference})
    assert ([summary.rows for summary in result.orphans], result.orphan_row_count) == ([2, 1], 2)
    assert "entry_mask" not in result.to_json()["orphans"][0]


def test_a_first_look_knows_only_the_first_rows():
    table = read_table(InputFile("day.csv", b"id,n\na,1\nb\nc,2\nd,9\ne\n"))
    first = profile_first_rows(table, 3, Reading(), Reading())
    assert (first.rows, len(first.dataset), first.columns[1].max) == (3, 2, 2)


def test_a_batch_spans_several_orders_and_a_repeated_order_is_none():
    one_order = "order_id,item\nA,x\nA,y\nA,x\nA,y\nB,x\n"
    assert (profile_csv(one_order).duplicate_rows, profile_csv(one_order).duplicates.batches) == (
        2,
        (),
    )
    (batch,) = profile_csv("order_id,item\nA,x\nB,y\nC,x\nD,z\nB,y\nC,x\n").duplicates.batches
    locations = batch.first, batch.last, batch.original_first, batch.original_last
    assert [location.line for location in locations] == [6, 7, 3, 4]


def test_time_has_its_span_in_utc_and_its_hours_as_written():
    result = profile_csv("id,at\na,2026-08-14T09:00:00+02:00\nb,2026-08-14T08:30:00Z\n")
    assert result.columns[1].min == datetime(2026, 8, 14, 7)
    assert result.timing.offsets == {"+00:00": 1, "+02:00": 1}
    assert [hour for hour, rows in enumerate(result.timing.hours) if rows] == [8, 9]


def test_the_hours_may_be_in_a_separate_column():
    timing = profile_csv("id,date,time\na,2026-08-14,1:15 PM\nb,2026-08-14,13:40\n").timing
    assert (timing.time_from, timing.hours[13]) == ("time", 2)


def test_volume_by_day_has_a_normal_range():
    days = {10: 10, 11: 10, 12: 6, 14: 10, 15: 30}
    rows = "".join(f"x,2026-08-{day}\n" * count for day, count in days.items())
    timing = profile_csv(f"id,day\n{rows}").timing
    volumes = [timing.normal_day.classify_count(count) for count in timing.days.values()]
    assert volumes == ["normal", "normal", "low", "normal", "high"]
    assert timing.days_without_rows == 1


@pytest.mark.parametrize("text", ["id,n\n", "id,n,at\na,1e308,2026-08-14 09:00\nb,1.5e308,\n"])
def test_the_json_is_strict_and_the_same_every_time(text):
    first, second = (json.dumps(profile_csv(text).to_json(), allow_nan=False) for _ in range(2))
    assert first == second
    result = json.loads(first)
    assert result.keys() >= {"rows", "encoding", "duplicate_rows", "keys", "encoding_issues"}
    assert result["columns"][0].keys() >= {"name", "type", "missing", "distinct", "min", "max"}
