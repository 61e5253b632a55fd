import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import kiosko_dq
from kiosko_dq.export.output_directory import write_outputs
from kiosko_dq.export.writers import serialize_rows
from kiosko_dq.reports.html import render_report
from kiosko_dq.reports.scorecard_view import ScorecardView, list_quarantined_lines
from tests.sales import (
    NEXT_MORNING,
    get_quarantine_reasons,
    make_kiosko_contract,
    make_sale,
    make_sales,
    read_csv,
    write_csv,
)

FORMULA_LIKE_TEXTS = [
    "=1+1",
    "+SUM(A1)",
    "-2+3",
    "@cmd",
    "'=kept",
    "{=1}",
    "Piña",
    "http://localhost/x",
]


@pytest.fixture
def result(check):
    invalid_sales = [make_sale(text, quantity="-1", **{"=note": ""}) for text in FORMULA_LIKE_TEXTS]
    return check([make_sale("A", **{"=note": "=2"}), *invalid_sales])


def test_the_quarantine_is_safe_to_open_and_reads_back_as_it_arrived(result, tmp_path):
    write_outputs(result.validation_result, tmp_path / "out")
    rows = read_csv(tmp_path / "out" / "quarantine.csv")
    assert [row["order_id"] for row in rows] == [
        *("'" + text for text in FORMULA_LIKE_TEXTS[:5]),
        *FORMULA_LIKE_TEXTS[5:],
    ]
    assert {row["quantity"] for row in rows} == {"-1"}
    assert "'=note" in rows[0]
    second_result = kiosko_dq.check(tmp_path / "out" / "quarantine.csv", as_of=NEXT_MORNING)
    assert second_result.quarantined.equals(result.quarantined)


def test_accepted_rows_are_typed(result, tmp_path):
    write_outputs(result.validation_result, tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out" / "accepted.parquet").rows() == [
        ("A", "S01", "P002", 1, 1.2, datetime(2026, 8, 14, 9, tzinfo=UTC), "=2")
    ]


def test_a_workbook_holds_text_and_no_formula_or_link(result):
    sheet = openpyxl.load_workbook(io.BytesIO(serialize_rows([result.quarantined], "xlsx"))).active
    assert [cell.value for cell in sheet["A"][1:]] == FORMULA_LIKE_TEXTS
    cells = [cell for row in sheet.iter_rows() for cell in row]
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in cells)


def test_a_broken_line_stays_quarantined_until_its_cells_are_filled_in(tmp_path):
    day_path = write_csv(tmp_path / "day.csv", [make_sale("A")])
    day_path.write_text(day_path.read_text() + "B,S01,P002,1,1,20,2026-08-14 09:00:00\n")
    write_outputs(kiosko_dq.check(day_path).validation_result, tmp_path)
    assert list(get_quarantine_reasons(kiosko_dq.check(tmp_path / "quarantine.csv"))) == [3]
    patched_rows = [row | make_sale("B") for row in read_csv(tmp_path / "quarantine.csv")]
    assert kiosko_dq.check(write_csv(tmp_path / "fixed.csv", patched_rows)).accepted.height == 1


def test_the_report_is_inert_and_fetches_nothing(check):
    validation_result = check(
        [make_sale("A"), make_sale("B", store_id="<img src=x>", quantity="0")]
    ).validation_result
    page = render_report(
        ScorecardView.from_result(validation_result, make_kiosko_contract()),
        list_quarantined_lines(validation_result),
    )
    assert "1 of 2 rows is usable" in page
    assert "&lt;img src=x&gt;" in page
    assert not any(tag in page for tag in ("<img", "<script", "<link", "url("))


def test_a_quarantine_file_keeps_its_originals_date_order_and_needs_none_of_its_layout(tmp_path):
    contract = make_kiosko_contract(reading={"separator": "semicolon"}, max_quarantined=0.3)
    invalid_sales = [
        make_sale("B", quantity="0", order_ts="03/08/2026"),
        make_sale("C", order_ts="08/14/2026"),
    ]
    day_path = write_csv(
        tmp_path / "day.csv", [*make_sales(9, order_ts="14/08/2026"), *invalid_sales]
    )
    day_path.write_text(day_path.read_text().replace(",", ";"))
    write_outputs(kiosko_dq.check(day_path, contract).validation_result, tmp_path)
    patched_rows = [row | {"quantity": "1"} for row in read_csv(tmp_path / "quarantine.csv")]
    accepted = kiosko_dq.check(write_csv(tmp_path / "fixed.csv", patched_rows), contract).accepted
    assert accepted.select("order_id", "order_ts").rows() == [
        ("B", datetime(2026, 8, 3, tzinfo=UTC))
    ]


@pytest.mark.parametrize("name", ["^a.*$", "dq_text", "dq_line"])
def test_any_column_name_is_written(check, name):
    result = check([make_sale("A", **{name: "x"}), make_sale("B", quantity="0", **{name: "=y"})])
    for output_format in ("csv", "xlsx", "parquet"):
        assert serialize_rows([result.quarantined], output_format)
    assert b"'=y" in serialize_rows([result.quarantined], "csv")


@pytest.mark.parametrize("rows", [0, 3, 6_000])
def test_parquet_keeps_time_zones_and_plain_text(rows):
    start = datetime(2026, 8, 14, tzinfo=ZoneInfo("Europe/Madrid"))
    frame = pl.select(number=pl.int_range(rows)).with_columns(
        text=pl.col("number").cast(pl.String), time=start + pl.duration(seconds="number")
    )
    content = serialize_rows([frame, frame], "parquet")
    assert_frame_equal(pl.read_parquet(content), pl.concat([frame, frame]))
    arrow_types = pq.read_schema(io.BytesIO(content)).types
    assert arrow_types == [pa.int64(), pa.large_string(), pa.timestamp("us", "Europe/Madrid")]


def test_local_times_are_written_by_the_current_zone_rules():
    timestamps = pl.Series([datetime(2027, 1, 7, 7, 30, tzinfo=UTC), None])
    frame = timestamps.dt.convert_time_zone("America/Vancouver").alias("sold_at").to_frame()
    lines = serialize_rows([frame], "csv").decode("utf-8-sig").splitlines()
    assert lines == ["sold_at", "2027-01-07T00:30:00-07:00", ""]
    sheet = openpyxl.load_workbook(io.BytesIO(serialize_rows([frame], "xlsx"))).active
    assert sheet["A2"].value == datetime(2027, 1, 7, 0, 30)
