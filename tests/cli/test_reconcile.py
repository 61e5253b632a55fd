"""`reconcile`, and what `export` says that it left out.

The amounts come from the lines of the S04 sample, by hand.
"""

import shutil
from datetime import date, datetime

import openpyxl
import polars as pl
import pytest

from kiosko_dq.services.reconciliation import load_state_rows
from tests.sales import ROOT, S04, make_sale, make_sales, read_csv, run_cli, run_cli_json, write_csv

ACCEPTED_AMOUNT = 17.40
DUPLICATE_AMOUNT = 1.20


def compute_received_amount():
    return sum(int(row["quantity"]) * float(row["unit_price"] or 0) for row in read_csv(S04))


@pytest.fixture
def saved_s04():
    run_cli("check", S04, "--as-of", "unknown", "--save")


def write_totals(path, *rows):
    return write_csv(
        path, [dict(zip(("day", "store_id", "total"), row, strict=True)) for row in rows]
    )


@pytest.mark.usefixtures("saved_s04")
def test_the_states_add_up_and_a_missing_file_is_listed(tmp_path):
    totals = write_totals(
        tmp_path / "totals.csv", ("2026-08-14", "S04", 100), ("2026-08-14", "S05", 7)
    )
    ((received, missing),) = run_cli_json("reconcile", "--totals", totals)
    received_amount = compute_received_amount()
    assert received == pytest.approx(
        {
            "day": "2026-08-14",
            "store": "S04",
            "received_rows": 12,
            "accepted_rows": 7,
            "duplicate_rows": 1,
            "quarantined_rows": 4,
            "received_amount": received_amount,
            "accepted_amount": ACCEPTED_AMOUNT,
            "duplicate_amount": DUPLICATE_AMOUNT,
            "quarantined_amount": received_amount - ACCEPTED_AMOUNT - DUPLICATE_AMOUNT,
            "control_total": 100,
            "difference": received_amount - DUPLICATE_AMOUNT - 100,
        }
    )
    assert (missing["store"], missing["received_rows"], missing["difference"]) == ("S05", 0, -7)


@pytest.mark.parametrize(
    ("control_totals", "headline"),
    [
        ((2.4, 1.2), "It adds up: 3.60 accepted, against control totals of 3.60."),
        (
            (3.4, 0.2),
            "It does not add up: 3.60 accepted, against control totals of 3.60. "
            "1.00 is missing from 1 store day, and 1.00 is extra in 1 store day.",
        ),
    ],
)
def test_the_headline_does_not_net_shortfalls_against_excesses(tmp_path, control_totals, headline):
    rows = [*make_sales(2), make_sale("B", store_id="S02")]
    run_cli("check", write_csv(tmp_path / "day.csv", rows), "--save")
    totals = zip(["2026-08-14"] * 2, ["S01", "S02"], control_totals, strict=True)
    process = run_cli("reconcile", "--totals", write_totals(tmp_path / "totals.csv", *totals))
    assert process.stdout.splitlines()[0] == headline


@pytest.mark.usefixtures("saved_s04")
def test_a_range_selects_days_and_must_be_in_order():
    assert run_cli_json("reconcile", "--from", "2026-08-15") == [[]]
    assert len(run_cli_json("reconcile", "--from", "2026-08-14", "--to", "2026-08-14")[0]) == 1
    process = run_cli("reconcile", "--from", "2026-08-15", "--to", "2026-08-14")
    assert (process.returncode, "is after the last" in process.stderr) == (2, True)


def test_the_workbook_has_real_numbers_and_dates_and_no_formulas(tmp_path):
    run_cli("check", write_csv(tmp_path / "day.csv", make_sales(2, store_id="=1+1")), "--save")
    assert run_cli("reconcile", "--out", tmp_path / "august.xlsx").returncode == 0
    header, row = openpyxl.load_workbook(tmp_path / "august.xlsx").active.rows
    cells = {heading.value: cell for heading, cell in zip(header, row, strict=True)}
    assert cells["day"].value == datetime(2026, 8, 14)
    assert (cells["store"].value, cells["store"].data_type) == ("=1+1", "s")
    assert cells["accepted_amount"].value == 2.4


def test_a_source_without_prices_has_row_counts_and_no_amounts(tmp_path):
    (tmp_path / "visits.yaml").write_text("{name: visits, columns: {id: {required: true}, a: {}}}")
    path = write_csv(tmp_path / "2026-08-14.csv", [{"id": "1", "a": "x"}, {"id": "", "a": "y"}])
    run_cli("check", path, "--contract", tmp_path / "visits.yaml", "--save")
    ((partition,),) = run_cli_json("reconcile")
    assert (partition["quarantined_rows"], partition["accepted_amount"]) == (1, None)
    assert "1 row accepted of 2 rows received" in run_cli("reconcile").stdout


@pytest.mark.usefixtures("saved_s04")
def test_a_day_that_changes_after_it_is_published_is_marked(tmp_path, monkeypatch):
    run_cli("publish", tmp_path / "table")
    assert "Changed" not in run_cli("reconcile").stdout
    monkeypatch.setattr("kiosko_dq.cli.check.get_os_user", lambda: "ana")
    rows = [make_sale("LATE", quantity="2"), make_sale("NEXT", order_ts="2026-08-15 10:00")]
    run_cli("check", write_csv(tmp_path / "late.csv", rows), "--as-of", "unknown", "--save")

    def list_changes():
        return [line for line in run_cli("reconcile").stdout.splitlines() if "Changed by" in line]

    (change,) = list_changes()
    assert change.startswith("2026-08-14  Changed by ana")
    assert "+2.40 (not published yet)" in change
    run_cli("publish", tmp_path / "table")
    (change,) = list_changes()
    assert "+2.40." in change


@pytest.mark.usefixtures("saved_s04")
def test_export_says_what_it_left_out(tmp_path):
    process = run_cli("export", "--lineage", "--out", tmp_path / "rows.parquet")
    quarantined_amount = compute_received_amount() - ACCEPTED_AMOUNT - DUPLICATE_AMOUNT
    expected = f"Left out: 4 quarantined rows ({quarantined_amount:.2f}), 1 duplicate row (1.20).\n"
    assert (process.returncode, process.stderr) == (0, expected)
    amounts = pl.read_parquet(tmp_path / "rows.parquet")["dq_amount"]
    assert amounts.sum() == pytest.approx(ACCEPTED_AMOUNT)


def test_a_run_of_format_1_reconciles_like_a_new_one(home):
    shutil.copytree(ROOT / "tests" / "stored" / "format_1", home)
    ((partition,),) = run_cli_json("reconcile")
    assert (partition["duplicate_rows"], partition["quarantined_rows"]) == (1, 4)
    assert partition["received_amount"] == pytest.approx(compute_received_amount())


def test_a_resent_row_is_a_duplicate_of_its_own_day(shop):
    first_day = make_sales(2)
    shop.save("14.csv", first_day)
    shop.save("15.csv", [first_day[1], *make_sales(3, "B", order_ts="2026-08-15 10:00")])
    (partitions,) = run_cli_json("reconcile")
    counts = [(row["day"], row["received_rows"], row["duplicate_rows"]) for row in partitions]
    assert counts == [("2026-08-14", 3, 1), ("2026-08-15", 3, 0)]
    is_first_day = pl.col("day") == date(2026, 8, 14)
    rows = load_state_rows(shop.saved_source, "duplicate", is_first_day, max_rows=10)
    assert rows.select("order_id", "dq_file").rows() == [("A1", "15.csv")]
