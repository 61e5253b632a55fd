"""`publish`, read back with DuckDB and not with the library that wrote the table."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

from kiosko_dq.export.delta_table import DeltaTarget
from tests.delta_reader import read_delta_table
from tests.sales import COMMAND, make_sale, run_cli, run_cli_json, write_csv

CONTRACT = """
name: shop
columns:
  order_id: {required: true}
  store_id: {required: true}
  product_id: {}
  quantity: {type: integer, min: 1}
  unit_price: {type: number}
  order_ts: {type: timestamp}
roles: {store: store_id, product: product_id, quantity: quantity, price: unit_price, time: order_ts}
key: {columns: [order_id]}
"""


@pytest.fixture
def table(tmp_path):
    return tmp_path / "warehouse" / "sales"


@pytest.fixture
def save(tmp_path):
    """Return a function that saves one sale on a day of August, and returns the run's id."""

    def save_sale(order_id, day, contract=CONTRACT, **cells):
        (tmp_path / "shop.yaml").write_text(contract)
        time = f"2026-08-{day} 09:{ord(order_id) % 60:02}:07"
        rows = [make_sale(order_id, **{"order_ts": time, **cells})]
        path = write_csv(tmp_path / f"{order_id}.csv", rows)
        options = ["--contract", tmp_path / "shop.yaml", "--as-of", "unknown", "--save"]
        return run_cli_json("check", path, *options)[0]["run"]

    return save_sale


def publish(table):
    (outcome,) = run_cli_json("publish", table)
    return outcome


def list_orders(table, version=None):
    rows = read_delta_table(table, version)
    return sorted(rows["order_id"]) if rows.height else []


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_the_table_has_the_contract_columns_and_the_lineage(save, table, tmp_path):
    run_id = save("A", 14, quantity="3", store_id="=1+1", note="not in the contract")
    assert publish(table)["rows"] == 1
    expected = {
        **make_sale("A", store_id="=1+1", quantity=3, unit_price=1.2),
        "order_ts": datetime(2026, 8, 14, 9, 5, 7, tzinfo=UTC),
        "dq_day": date(2026, 8, 14),
        "dq_run": run_id,
        "dq_file": "A.csv",
        "dq_line": 2,
        "dq_amount": 3.6,
    }
    assert read_delta_table(table).to_dicts() == [expected]
    run_cli("export", "--lineage", "--out", tmp_path / "rows.parquet")
    assert pl.read_parquet(tmp_path / "rows.parquet").drop("note").to_dicts() == [expected]


def test_only_changed_days_are_rewritten_and_old_versions_stay(save, table):
    save("A", 14)
    deleted_run = save("B", 15)
    save("C", 16)
    assert publish(table)["days_written"] == ["2026-08-14", "2026-08-15", "2026-08-16"]
    files = read_files(table)
    assert (publish(table)["days_written"], read_files(table)) == ([], files)

    save("D", 14)
    run_cli("delete", deleted_run, "--yes")
    outcome = publish(table)
    assert outcome["days_written"] == ["2026-08-14", "2026-08-15"]
    assert (outcome["rows"], outcome["rows_written"], outcome["version"]) == (3, 2, 1)
    assert len(list(table.glob("dq_day=2026-08-16/*"))) == 1
    assert (list_orders(table, version=0), list_orders(table)) == (["A", "B", "C"], ["A", "C", "D"])


def test_deleting_every_run_empties_the_table_but_another_home_does_not(
    save, table, tmp_path, monkeypatch
):
    run_id = save("A", 14)
    command = ["publish", table, "--contract", tmp_path / "shop.yaml"]
    publish(table)
    with monkeypatch.context() as patch:
        patch.setenv("KIOSKO_DQ_HOME", str(table.parent / "empty home"))
        assert "No run of shop is saved" in run_cli(*command).stderr
    assert list_orders(table) == ["A"]
    run_cli("delete", run_id, "--yes")
    run_cli("contract", "save", tmp_path / "shop.yaml")
    assert run_cli(*command).returncode == 0
    assert list_orders(table) == []


def test_rows_without_a_day_are_published_and_replaced(save, table):
    save("A", 14, order_ts="")
    assert publish(table)["days_written"] == [None]
    save("B", 14, order_ts="", quantity="2")
    assert publish(table)["days_written"] == [None]
    assert list_orders(table) == ["A", "B"]


def test_a_new_column_extends_the_table(save, table):
    save("A", 14)
    save("B", 15, cashier="Ana")
    publish(table)
    save("C", 16, CONTRACT.replace("  product_id:", "  cashier: {}\n  product_id:"), cashier="Bo")
    assert publish(table)["days_written"] == ["2026-08-15", "2026-08-16"]
    rows = read_delta_table(table).sort("order_id")
    assert rows["cashier"].to_list() == [None, "Ana", "Bo"]


def test_a_column_that_changes_its_type_loses_no_value(save, table):
    save("A", 14)
    publish(table)
    save("B", 15, CONTRACT.replace("type: integer", "type: number"), quantity="1.5")
    assert publish(table)["days_written"] == ["2026-08-14", "2026-08-15"]
    assert read_delta_table(table).sort("order_id")["quantity"].to_list() == [1, 1.5]


def test_maintenance_rewrites_nothing_and_foreign_rows_are_removed(save, table):
    save("A", 14)
    publish(table)
    DeltaTable(table).alter.set_table_properties({"delta.checkpointInterval": "50"})
    assert publish(table)["days_written"] == []
    foreign_row = pl.read_delta(str(table)).with_columns(
        order_id=pl.lit("X"), dq_day=date(2026, 1, 1)
    )
    write_deltalake(table, foreign_row.to_arrow(), mode="append")
    assert publish(table)["days_written"] == ["2026-01-01", "2026-08-14"]
    assert list_orders(table) == ["A"]


@pytest.mark.parametrize("content", ["another table", "another source", "other files"])
def test_a_target_that_holds_something_else_is_refused_untouched(save, table, content):
    if content == "another table":
        write_deltalake(table, pl.DataFrame({"customer": ["Ana"]}).to_arrow())
    elif content == "another source":
        save("Z", 14, CONTRACT.replace("name: shop", "name: cafe"))
        publish(table)
    else:
        write_csv(table / "notes.csv", [{"note": "keep"}])
    save("A", 14)
    files = read_files(table)
    process = run_cli("publish", table, "--contract", "shop")
    assert (process.returncode, "It was left unchanged" in process.stderr) == (2, True)
    assert read_files(table) == files


def test_a_renamed_source_keeps_its_table(save, table, tmp_path):
    save("A", 14)
    run_cli("contract", "save", tmp_path / "shop.yaml")
    publish(table)
    assert run_cli("contract", "rename", "shop", "kiosk").returncode == 0
    assert publish(table)["days_written"] == []


@pytest.mark.parametrize("suffix", ["://key:s3cret@bucket/sales", "://bucket/sales?sig=s3cret"])
def test_a_target_with_a_credential_is_refused_without_repeating_it(suffix):
    process = run_cli("publish", f"nowhere{suffix}")
    assert (process.returncode, "environment variables" in process.stderr) == (2, True)
    assert "s3cret" not in process.stdout + process.stderr


def test_a_damaged_run_stops_the_publish_and_removes_no_rows(save, table, home):
    save("A", 14)
    publish(table)
    save("B", 14)
    min(home.glob("runs/*/accepted.parquet")).write_bytes(b"")
    process = run_cli("publish", table)
    assert (process.returncode, "damaged" in process.stderr) == (4, True)
    assert list_orders(table) == ["A"]


def test_a_withheld_partition_is_left_out_until_it_is_resolved(save, table, tmp_path):
    totals = tmp_path / "totals.csv"
    totals.write_text("day,store_id,total\n2026-08-14,S01,1.20\n2026-08-14,S02,99\n")
    contract = CONTRACT + "till_totals: {file: totals.csv}\nactions: {till_total: fail}\n"
    save("A", 14, contract)
    save("B", 14, contract, store_id="S02")
    process = run_cli("publish", table, "--json")
    assert (process.returncode, json.loads(process.stdout)["days_withheld"]) == (4, ["2026-08-14"])
    assert "Withheld: 2026-08-14, S02." in process.stderr
    assert list_orders(table) == ["A"]
    process = run_cli("export", "--out", tmp_path / "rows.parquet")
    assert (process.returncode, "1 withheld row (1.20)" in process.stderr) == (4, True)
    assert pl.read_parquet(tmp_path / "rows.parquet")["order_id"].to_list() == ["A"]

    totals.write_text(totals.read_text().replace("99", "1.20"))
    assert publish(table)["days_withheld"] == []
    assert list_orders(table) == ["A", "B"]


@pytest.mark.parametrize("is_first_publish", [True, False])
def test_a_kill_leaves_the_earlier_version(save, table, is_first_publish):
    save("A", 14)
    if not is_first_publish:
        publish(table)
    save("B", 14)
    script = """
import os
from kiosko_dq import cli
from kiosko_dq.services import publishing

iter_table_rows = publishing._iter_table_rows

def die_after_last_block(*arguments):
    yield from iter_table_rows(*arguments)
    os._exit(9)

publishing._iter_table_rows = die_after_last_block
cli.main()
"""
    assert subprocess.run([sys.executable, "-c", script, "publish", table]).returncode == 9
    assert list_orders(table) == ([] if is_first_publish else ["A"])
    publish(table)
    assert list_orders(table) == ["A", "B"]


@pytest.mark.parametrize("is_first_publish", [True, False])
def test_a_publish_that_is_overtaken_does_not_write_older_rows(
    save, table, monkeypatch, is_first_publish
):
    save("A", 14)
    if not is_first_publish:
        publish(table)
    save("B", 14)
    replace_days = DeltaTarget.replace_days

    def let_another_publish_win(*arguments, **options):
        monkeypatch.setattr(DeltaTarget, "replace_days", replace_days)
        save("C", 14)
        subprocess.run([*COMMAND, "publish", table], check=True, stdout=subprocess.DEVNULL)
        return replace_days(*arguments, **options)

    monkeypatch.setattr(DeltaTarget, "replace_days", let_another_publish_win)
    assert publish(table)["days_written"] == []
    assert list_orders(table) == ["A", "B", "C"]


def test_amounts_tell_a_percentage_discount_from_an_amount(save, table):
    contract = CONTRACT.replace("roles: {", "  rebate: {type: number}\nroles: {discount: rebate, ")
    save("A", 14, contract, quantity="10", rebate="25%")
    save("B", 14, contract, quantity="10", rebate="0.25")
    publish(table)
    assert read_delta_table(table).sort("order_id")["dq_amount"].to_list() == [9, 11.75]
    assert run_cli_json("day", "2026-08-14")[0]["revenue"] == 20.75
