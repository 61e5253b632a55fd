"""A saved source follows renamed columns and changed tables, and is found by its columns."""

import polars as pl
import pytest

import kiosko_dq
from kiosko_dq.errors import ContractError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.services import source_management
from kiosko_dq.storage.contract_file import ContractFile, list_contract_paths
from kiosko_dq.storage.run_store import RunStore
from tests.sales import ROOT, make_sales, read_csv, write_csv
from tests.services.commands import (
    check_rows,
    invoke_command,
    invoke_json,
    make_daily_sales,
    save_shop,
)

SHOP = """name: shop
columns:
  order_id: {required: true}
  store_id: {}
  product_id: {required: true}
  quantity: {type: integer}
  unit_price: {type: number, required: true}
  order_ts: {type: timestamp}
roles: {store: store_id, product: product_id, quantity: quantity, price: unit_price, time: order_ts}
key: {columns: [order_id]}
"""


def save_contract(directory, extra_yaml=""):
    (directory / "shop.yaml").write_text(SHOP + extra_yaml)
    return invoke_command("contract", "save", directory / "shop.yaml")


def make_product_sales(day, product):
    return [
        row | {"product_id": product} for row in make_daily_sales(day, prefix=f"{product}{day}-")
    ]


def rename_price(rows):
    return [{key.replace("unit_", "item_"): value for key, value in row.items()} for row in rows]


def count_accepted(day):
    return invoke_json("day", f"2026-08-{day}", "--contract", "shop")["accepted"]


def test_a_blocked_file_is_offered_an_alias_and_one_command_releases_it(tmp_path):
    save_shop()
    check_rows(tmp_path, make_daily_sales(13))
    renamed = [row | {"note": "x"} for row in rename_price(make_daily_sales(14))]
    (reason,) = check_rows(tmp_path, renamed)["blocked"]
    assert reason.endswith("kiosko-dq contract alias shop unit_price=item_price")
    invoke_command("contract", "alias", "shop", "unit_price=item_price")
    assert count_accepted(14) == 3
    assert check_rows(tmp_path, make_daily_sales(15))["accepted"] == 3
    invoke_command("export", "--contract", "shop", "--out", tmp_path / "all.parquet")
    exported = pl.read_parquet(tmp_path / "all.parquet")
    assert "item_price" not in exported
    assert exported["unit_price"].to_list() == [1.2] * 9


def test_a_column_whose_values_do_not_fit_is_not_offered(tmp_path):
    save_shop()
    (reason,) = check_rows(tmp_path, rename_price(make_daily_sales(14, "cheap")))["blocked"]
    assert reason == "Required columns are missing: unit_price. The file has instead: item_price."


def test_an_alias_cannot_name_another_column():
    save_shop()
    with pytest.raises(ContractError, match="Quantity already names the column quantity"):
        invoke_command("contract", "alias", "shop", "unit_price=Quantity")


@pytest.mark.parametrize("saved_next", ["a file", "the source"])
def test_the_next_save_releases_what_a_changed_reference_explains(tmp_path, saved_next):
    products = tmp_path / "products.csv"
    products.write_text("product_id\nOLD\nP002\n")
    save_contract(tmp_path, "references: {product_id: {file: products.csv}}")
    rows = [row for name in ("OLD", "NEW", "TYPO") for row in make_product_sales(13, name)]
    assert check_rows(tmp_path, rows)["accepted"] == 3

    products.write_text("product_id\nNEW\nP002\n")
    assert check_rows(tmp_path, make_product_sales(14, "NEW"), save=False)["accepted"] == 3
    assert count_accepted(13) == 3
    if saved_next == "a file":
        check_rows(tmp_path, make_daily_sales(14))
    else:
        invoke_command("contract", "save", "shop")
    assert count_accepted(13) == 6

    products.unlink()
    later_rows = make_product_sales(15, "NEW") + make_product_sales(15, "OLD")[:1]
    later = check_rows(tmp_path, later_rows)
    assert (later["accepted"], later["quarantined"]) == (3, 1)


def test_an_unreadable_table_falls_back_to_the_stored_copy(tmp_path, caplog):
    (tmp_path / "products.csv").write_text("code\nP002\n")
    save_contract(tmp_path, "references: {product_id: {file: products.csv, column: code}}")
    (tmp_path / "products.csv").write_text("other\nP001\n")
    assert ContractFile.find("shop").load().references["product_id"].values.to_list() == ["P002"]
    assert "has no column code" in caplog.text


def test_a_changed_price_list_releases_rows_and_quarantines_no_accepted_one(tmp_path):
    (tmp_path / "list.csv").write_text("product,price\nP002,1.20\nTEA,1.20\n")
    save_contract(tmp_path, "prices: {list: {file: list.csv}, learn: false}")
    check_rows(tmp_path, make_daily_sales(12) + make_daily_sales(12, "4.00", "X")[:1])
    check_rows(tmp_path, make_daily_sales(13, "4.00") + make_product_sales(13, "TEA"))
    assert [count_accepted(day) for day in (12, 13)] == [3, 3]
    (tmp_path / "list.csv").write_text("product,price\nP002,4.00\nTEA,1.20\n")
    check_rows(tmp_path, make_daily_sales(14, "4.00"))
    assert [count_accepted(day) for day in (12, 13, 14)] == [3, 6, 3]


def test_a_reference_on_two_columns_holds_when_saved_and_packed(tmp_path, monkeypatch):
    (tmp_path / "range.csv").write_text("product_id,shop\nP002,S01\nTEA,S02\n")
    save_contract(
        tmp_path, "references: {product_id: {file: range.csv, also_match: {store_id: shop}}}"
    )
    pairs = [("P002", "S01"), ("P002", "S02"), ("TEA", "S02"), ("TEA", ""), ("PIE", "")]
    rows = [
        row | {"product_id": product, "store_id": store}
        for row, (product, store) in zip(make_sales(5), pairs, strict=True)
    ]
    path = write_csv(tmp_path / "day.csv", rows)

    def list_failures(source):
        quarantined = kiosko_dq.check(path, source, as_of=None).quarantined
        return quarantined.select("order_id", "dq_reasons").rows()

    reason = "product_id is not in range.csv for this store_id"
    assert list_failures(tmp_path / "shop.yaml") == [("A1", reason), ("A4", reason)]
    (tmp_path / "range.csv").unlink()
    assert list_failures("shop") == [("A1", reason), ("A4", reason)]
    invoke_command("contract", "pack", "shop", "--out", tmp_path / "shop.zip")
    monkeypatch.setenv("KIOSKO_DQ_HOME", str(tmp_path / "colleague"))
    invoke_command("contract", "save", tmp_path / "shop.zip")
    assert list_failures("shop") == [("A1", reason), ("A4", reason)]


def test_a_table_given_for_one_check_is_not_stored_in_the_source(tmp_path):
    save_shop()
    (tmp_path / "other.csv").write_text("product_id\nNEW\n")
    path = write_csv(tmp_path / "day.csv", make_product_sales(14, "NEW"))
    invoke_command("check", path, "--save", "--reference", f"product_id={tmp_path / 'other.csv'}")
    assert "NEW" not in ContractFile.find("shop").load().references["product_id"].values


def test_check_finds_the_source_by_its_columns(tmp_path):
    path = write_csv(tmp_path / "day.csv", make_sales(3_000))
    assert InputFile.from_path(path).size > 100_000
    assert invoke_json("check", path)["contract"] == "kiosko"
    assert invoke_json("check", ROOT / "data/qsr_pos/clean_2026-08-10.csv")["contract"] == "qsr_pos"
    save_shop()
    assert invoke_json("check", path)["contract"] == "shop"
    other = write_csv(tmp_path / "other.csv", [{"guest": "Ana", "room": "101"}])
    blocked = invoke_json("check", other)
    assert (blocked["contract"], blocked["verdict"]) == ("shop", "fail")
    save_shop("airport")
    with pytest.raises(ContractError, match="fits several sources: airport, shop"):
        invoke_command("check", path)
    with pytest.raises(ContractError, match=r"No source fits other\.csv"):
        invoke_command("check", other)


@pytest.mark.parametrize("name", ["Shop", "KIOSKO", "CON", "aux", "com1", "Nul"])
def test_a_name_that_windows_or_macos_cannot_keep_is_refused(home, name):
    save_shop()
    with pytest.raises(ContractError, match="Windows"):
        save_shop(name)
    with pytest.raises(kiosko_dq.KioskoError, match=r"Windows|taken"):
        source_management.rename_source(RunStore(home), "shop", name)
    assert set(list_contract_paths()) == {"kiosko", "qsr_pos", "shop"}
    assert source_management.find_unused_name(RunStore(home).load_snapshot(), name) == f"{name}_2"


def test_every_output_has_the_current_name_of_a_renamed_column(tmp_path):
    save_contract(tmp_path)
    check_rows(tmp_path, make_daily_sales(13) + make_daily_sales(13, "", "X")[:1])
    invoke_command("publish", tmp_path / "table", "--contract", "shop")
    renamed = SHOP.replace("unit_price: {", "item_price: {aliases: [unit_price], ")
    (tmp_path / "shop.yaml").write_text(renamed.replace("price: unit_price", "price: item_price"))
    invoke_command("contract", "save", tmp_path / "shop.yaml")
    check_rows(tmp_path, rename_price(make_daily_sales(14, "1.30")))
    check_rows(tmp_path, make_daily_sales(15, "1.40") + make_daily_sales(15, "", "Y")[:1])

    invoke_command("export", "--contract", "shop", "--out", tmp_path / "all.parquet")
    invoke_command("publish", tmp_path / "table", "--contract", "shop")
    published = pl.read_delta(tmp_path / "table")
    for rows in (pl.read_parquet(tmp_path / "all.parquet"), published):
        assert "unit_price" not in rows
        assert sorted(rows["item_price"]) == [1.2] * 3 + [1.3] * 3 + [1.4] * 3

    invoke_command("export", "--contract", "shop", "--quarantined", "--out", tmp_path / "held.csv")
    quarantined = read_csv(tmp_path / "held.csv")
    assert [("unit_price" in row, row["item_price"]) for row in quarantined] == [(False, "")] * 2
    check_rows(tmp_path, [row | {"item_price": "1.25"} for row in quarantined])
    assert [count_accepted(day) for day in (13, 14, 15)] == [4, 3, 4]


def test_a_quarantine_file_has_the_name_of_a_column_that_came_under_an_alias(tmp_path):
    save_shop()
    invoke_command("contract", "alias", "shop", "unit_price=item_price")
    path = write_csv(
        tmp_path / "in.csv", rename_price(make_sales(2) + make_sales(1, "X", unit_price=""))
    )
    summary = invoke_json("check", path, "--save", "--out", tmp_path / "out")
    assert summary["aliases"] == {"item_price": "unit_price"}
    (row,) = read_csv(tmp_path / "out" / "quarantine.csv")
    assert ("item_price" in row, row["unit_price"]) == (False, "")
    check_rows(tmp_path, [row | {"unit_price": "1.20"}])
    assert count_accepted(14) == 3
