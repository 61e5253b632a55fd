"""A source is renamed or deleted, and each sale still counts once."""

import polars as pl
import pytest

from kiosko_dq.errors import KioskoError
from kiosko_dq.services import source_management
from kiosko_dq.storage.contract_file import ContractFile, list_contract_paths
from kiosko_dq.storage.run_store import RunStore
from tests.services.commands import (
    check_rows,
    invoke_command,
    invoke_json,
    make_daily_sales,
    save_shop,
)
from tests.services.shop import load_snapshot


def test_runs_and_the_look_back_follow_a_rename(tmp_path):
    save_shop()
    check_rows(tmp_path, make_daily_sales(14))
    invoke_command("contract", "rename", "shop", "market")
    resent = check_rows(tmp_path, make_daily_sales(14)[:1] + make_daily_sales(15), "market")
    assert (resent["accepted"], resent["quarantined"]) == (3, 1)
    day = invoke_json("day", "2026-08-14", "--contract", "market")
    assert (day["contract"], day["accepted"]) == ("market", 3)
    invoke_command("export", "--contract", "market", "--out", tmp_path / "all.parquet")
    assert pl.read_parquet(tmp_path / "all.parquet").height == 6
    assert {entry["contract"] for entry in invoke_json("runs")} == {"market"}
    assert "shop" not in list_contract_paths()


def test_learned_prices_follow_a_rename(tmp_path, home):
    save_shop(actions={"price": "warn"})
    assert (
        check_rows(tmp_path, make_daily_sales(14, "2.00"))["dimensions"]["accuracy"]["flagged"] == 3
    )
    source_management.rename_source(RunStore(home), "shop", "market")
    assert (
        check_rows(tmp_path, make_daily_sales(15, "2.00"), "market")["dimensions"]["accuracy"][
            "flagged"
        ]
        == 0
    )


def test_a_decision_from_before_two_renames_holds_and_can_be_undone(tmp_path, home):
    save_shop()
    check_rows(tmp_path, make_daily_sales(14) + make_daily_sales(14, "2.00", "X"))
    (item,) = [entry["id"] for entry in invoke_json("review") if entry["kind"] == "price"]
    invoke_command("decide", item, "--as", "normal")
    source_management.rename_source(RunStore(home), "shop", "market")
    source_management.rename_source(RunStore(home), "market", "stall")
    assert check_rows(tmp_path, make_daily_sales(15, "2.00"), "stall", save=False)["accepted"] == 3
    invoke_command("decide", item, "--as", "reopen", "--contract", "stall")
    day = invoke_json("day", "--contract", "stall")
    assert (day["contract"], day["accepted"], day["quarantined"]) == ("stall", 3, 3)
    assert item in [entry["id"] for entry in invoke_json("review", "--contract", "stall")]


def test_a_script_that_still_uses_the_old_name_or_file_reaches_the_same_source(tmp_path, home):
    contract_path = tmp_path / "own.yaml"
    contract_path.write_text("name: shop\ncolumns: {order_id: {}}\nkey: {columns: [order_id]}")
    invoke_command("contract", "save", contract_path)
    source_management.rename_source(RunStore(home), "shop", "market")
    check_rows(tmp_path, make_daily_sales(14), contract_path)
    assert (
        check_rows(tmp_path, make_daily_sales(14)[:1] + make_daily_sales(15), "shop")["quarantined"]
        == 1
    )
    with pytest.raises(KioskoError, match="renamed market"):
        invoke_command("contract", "save", contract_path)


def test_a_renamed_sample_is_the_default_and_can_be_renamed_back(tmp_path, home):
    check_rows(tmp_path, make_daily_sales(14), "kiosko")
    source_management.rename_source(RunStore(home), "kiosko", "market")
    assert "kiosko" not in list_contract_paths()
    assert ContractFile.find("kiosko").contract.name == invoke_json("day")["contract"] == "market"
    source_management.rename_source(RunStore(home), "market", "kiosko")
    assert (invoke_json("day")["contract"], invoke_json("day")["accepted"]) == ("kiosko", 3)


@pytest.mark.parametrize("name", ["shop", "SHOP", "qsr_pos", "former", "other", "../up", ""])
def test_a_name_that_is_taken_or_unfit_changes_nothing(home, name):
    save_shop()
    save_shop("former")
    source_management.rename_source(RunStore(home), "former", "other")
    with pytest.raises(KioskoError, match="name"):
        source_management.rename_source(RunStore(home), "shop", name)
    assert set(list_contract_paths()) == {"kiosko", "qsr_pos", "shop", "other"}


def test_deleting_asks_and_says_that_the_runs_stay(tmp_path, home):
    save_shop()
    check_rows(tmp_path, make_daily_sales(14))
    with pytest.raises(KioskoError, match="Nothing was changed"):
        invoke_command("contract", "delete", "shop", answer="n\n")
    assert "1 saved run" in invoke_command("contract", "delete", "shop", answer="y\n").stderr
    assert "shop" not in list_contract_paths()
    assert invoke_json("day", "--contract", "shop")["accepted"] == 3
    assert source_management.find_unused_name(load_snapshot(home), "shop") == "shop_2"


def test_deleting_a_source_with_no_runs_frees_all_its_names(home):
    save_shop()
    source_management.rename_source(RunStore(home), "shop", "market")
    source_management.delete_source(RunStore(home), "market")
    assert source_management.list_used_names(load_snapshot(home)) == {"kiosko", "qsr_pos"}


@pytest.mark.parametrize("name", ["kiosko", "..", "nowhere"])
def test_only_a_saved_source_is_deleted(home, name):
    with pytest.raises(KioskoError, match=r"sample|no source"):
        source_management.delete_source(RunStore(home), name)
