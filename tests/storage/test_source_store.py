"""What a saved source names keeps its meaning."""

import shutil
from datetime import date
from pathlib import Path

import pytest

import kiosko_dq
from kiosko_dq.errors import ContractError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.storage.contract_file import ContractFile
from tests.sales import S04, write_csv
from tests.services.commands import (
    check_rows,
    invoke_command,
    invoke_json,
    make_daily_sales,
    save_shop,
    save_source,
)

SHOP = """name: shop
columns:
  store_id: {}
  product_id: {}
  unit_price: {type: number}
  order_ts: {type: timestamp}
roles: {store: store_id, product: product_id, price: unit_price, time: order_ts}
actions: {unexpected_column: "off"}
"""


def write_contract(directory, extra_yaml):
    (directory / "shop.yaml").write_text(SHOP + extra_yaml)
    return directory / "shop.yaml"


def write_control_total(path, total):
    write_csv(path, [{"store": "S01", "day": "2026-08-14", "total": total}])


def has_control_total_anomaly():
    return "till_total" in [entry["kind"] for entry in invoke_json("day")["unusual"]]


@pytest.mark.parametrize("saved", [True, False], ids=["source", "only its runs"])
def test_control_totals_are_read_on_demand_and_may_be_missing(tmp_path, saved):
    contract_path = write_contract(tmp_path, "till_totals: {file: tills.csv}")
    if saved:
        invoke_command("contract", "save", contract_path)
    check_rows(tmp_path, make_daily_sales(14), "shop" if saved else contract_path)
    day = invoke_json("day")
    assert (day["accepted"], "tills.csv" in day["notes"][0]) == (3, True)
    assert "tills.csv" in invoke_command("day").stdout
    assert invoke_command("review").exit_code == 0
    for total, expected in (("9.99", True), ("3.60", False)):
        write_control_total(tmp_path / "tills.csv", total)
        assert has_control_total_anomaly() == expected


def test_a_run_keeps_the_control_totals_that_its_contract_named(tmp_path):
    check_rows(tmp_path, make_daily_sales(13), write_contract(tmp_path, ""))
    write_control_total(tmp_path / "tills.csv", "9.99")
    check_rows(
        tmp_path, make_daily_sales(14), write_contract(tmp_path, "till_totals: {file: tills.csv}")
    )
    assert has_control_total_anomaly()


def test_control_totals_named_in_a_browser_are_in_the_source_directory(tmp_path, home):
    save_source(ContractFile.from_browser(SHOP + "till_totals: {file: tills.csv}").load())
    write_control_total(home / "sources" / "shop" / "tills.csv", "9.99")
    invoke_command("contract", "rename", "shop", "market")
    check_rows(tmp_path, make_daily_sales(14), "market")
    assert has_control_total_anomaly()
    for outside in (tmp_path / "day.csv", "../../../day.csv"):
        with pytest.raises(ContractError, match="browser"):
            ContractFile.from_browser(SHOP + f"till_totals: {{file: '{outside}'}}").load()


def test_a_price_list_loads_back_exactly_however_the_sales_are_written(tmp_path):
    (tmp_path / "list.csv").write_text(
        "what;much;where;when\n007;1,125;01;02/08/2026\n007;1.200,5;;\nNULL;0,1;;13/08/2026\n"
    )
    columns = "product: what, price: much, store: where, since: when"
    settings = "reading: {decimal: comma, date_order: day-first}"
    contract_path = write_contract(
        tmp_path, f"prices: {{list: {{file: list.csv, {columns}}}}}\n{settings}"
    )
    expected = [("007", 1.125, "01", date(2026, 8, 2)), ("007", 1200.5, None, None)]
    expected.append(("NULL", 0.1, None, date(2026, 8, 13)))
    for source in (contract_path, "shop"):
        invoke_command("contract", "save", source)
        assert ContractFile.find("shop").load().price_list.rows() == expected


def test_decisions_stay_when_a_source_is_saved_again(tmp_path):
    save_shop()
    check_rows(tmp_path, make_daily_sales(14) + make_daily_sales(14, "2.00", "X"))
    (item,) = [entry["id"] for entry in invoke_json("review") if entry["kind"] == "price"]
    invoke_command("decide", item, "--as", "normal")
    save_shop(freshness_hours=5)
    assert check_rows(tmp_path, make_daily_sales(15, "2.00"))["accepted"] == 3


def test_a_decision_does_not_bring_back_the_rules_from_before_a_save(tmp_path):
    save_shop()
    check_rows(tmp_path, make_daily_sales(14) + make_daily_sales(14, "2.00", "X"))
    save_shop(stores=["S09"])
    (item,) = [entry["id"] for entry in invoke_json("review") if entry["kind"] == "price"]
    invoke_command("decide", item, "--as", "normal")
    assert "S09" in invoke_json("day")["missing_stores"]


@pytest.mark.parametrize("is_odcs", [False, True], ids=["YAML", "ODCS"])
def test_a_download_applies_its_rules_in_an_empty_home(
    tmp_path, home, monkeypatch, caplog, is_odcs
):
    save_shop()
    download = Path(shutil.copy(home / "sources" / "shop" / "contract.yaml", tmp_path))
    assert kiosko_dq.check(S04, download).scorecard.quarantined == 5
    if is_odcs:
        download.write_text(invoke_command("contract", "export", "shop").stdout)
    monkeypatch.setenv("KIOSKO_DQ_HOME", str(tmp_path / "empty"))
    if is_odcs:
        download.write_text(invoke_command("contract", "import", download).stdout)
    invoke_command("contract", "save", download)
    assert "contract pack" in caplog.text
    for contract in (download, "shop"):
        scorecard = kiosko_dq.check(S04, contract).scorecard
        # Of the five, the unknown product and the wrong price need the tables.
        assert (scorecard.quarantined, scorecard.dimensions["accuracy"].assessed) == (3, 0)


def test_a_saved_source_that_has_lost_a_table_is_an_error(home):
    save_shop()
    next((home / "sources" / "shop").glob("*/baseline.parquet")).unlink()
    with pytest.raises(ContractError, match=r"prices\.baseline: there is no file"):
        ContractFile.find("shop").load()


@pytest.mark.parametrize(
    "header", ["product name,sku,cost price,retail price", "Bezeichnung,Nr,old price,price each"]
)
def test_a_price_list_goes_by_the_known_products_and_the_selling_price(tmp_path, header):
    (tmp_path / "list.csv").write_text(f"{header}\nBar,P002,0.40,1.30\n")
    source = ContractFile.find("kiosko").load(
        price_list_file=InputFile.from_path(tmp_path / "list.csv")
    )
    assert source.price_list.rows() == [("P002", 1.3, None, None)]


def test_a_price_list_with_two_likely_prices_is_refused(tmp_path):
    (tmp_path / "list.csv").write_text("sku,net price,gross price\nP002,1.00,1.20\n")
    with pytest.raises(ContractError, match="could be net price or gross price"):
        ContractFile.find("kiosko").load(price_list_file=InputFile.from_path(tmp_path / "list.csv"))
