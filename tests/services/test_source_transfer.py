"""A source moves to another machine as one file."""

import io
import shutil
import zipfile

import pytest

import kiosko_dq
from kiosko_dq.errors import ContractError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.services import source_transfer
from kiosko_dq.storage import source_pack
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.source_pack import SourcePack
from tests.sales import ROOT, S04, write_csv
from tests.services.commands import (
    check_rows,
    invoke_command,
    invoke_json,
    make_daily_sales,
    save_shop,
)
from tests.services.shop import load_snapshot


@pytest.fixture
def transfer_to(tmp_path, monkeypatch):
    """Return a function that packs `shop`, switches to another home, and saves it there."""

    def transfer_source(machine, prepare_home=lambda: None):
        invoke_command("contract", "pack", "shop", "--out", tmp_path / "shop.zip")
        monkeypatch.setenv("KIOSKO_DQ_HOME", str(tmp_path / machine))
        prepare_home()
        invoke_command("contract", "save", tmp_path / "shop.zip")

    return transfer_source


def count_flagged_prices(directory, rows):
    return check_rows(directory, rows, save=False)["dimensions"]["accuracy"]["flagged"]


def get_price_item_id():
    return next(entry["id"] for entry in invoke_json("review") if entry["kind"] == "price")


def test_the_rules_and_their_tables_arrive_exactly(tmp_path, transfer_to):
    write_csv(tmp_path / "list.csv", [{"product": '=1,"x"\n', "price": "0.1", "store": "007"}])
    write_csv(tmp_path / "none.csv", [{"store_id": ""}])
    sample = ContractFile.find("kiosko")
    text = sample.text.replace("name: kiosko", "name: shop").replace(
        "references:", "references:\n  store_id: {file: none.csv}"
    )
    text = text.replace("  history:", "  list: {file: list.csv}\n  history:")
    for name in ("dim_product.csv", "canonical_week.csv"):
        text = text.replace(name, str(sample.directories[0] / name))
    (tmp_path / "shop.yaml").write_text(text)
    invoke_command("contract", "save", tmp_path / "shop.yaml")
    before = ContractFile.find("shop").load()
    transfer_to("colleague")
    transferred = ContractFile.find("shop")
    assert (transferred.load().digest, before.price_list.height) == (before.digest, 1)
    assert transferred.load().references["product_id"].name == "dim_product.csv"
    assert "# a fraction of the reference price" in transferred.text


def test_learned_prices_are_transferred_and_apply_only_to_later_days(tmp_path, transfer_to):
    save_shop(actions={"price": "warn"})
    check_rows(tmp_path, make_daily_sales(14, "2.00"))
    transfer_to("colleague")
    assert [
        count_flagged_prices(tmp_path, make_daily_sales(day, "2.00")) for day in (13, 14, 15)
    ] == [3, 3, 0]
    check_rows(tmp_path, make_daily_sales(16, "0.40"))
    transfer_to("third")
    invoke_command("contract", "rename", "shop", "market")
    assert (
        count_flagged_prices(
            tmp_path, make_daily_sales(17, "2.00") + make_daily_sales(17, "0.40", "X")
        )
        == 0
    )
    result = kiosko_dq.check(tmp_path / "day.csv", "market")
    assert result.scorecard.dimensions["accuracy"].flagged == 6


def test_a_deleted_run_adds_no_prices_after_its_pack_is_saved_over_the_source(
    tmp_path, transfer_to
):
    save_shop(actions={"price": "warn"})
    run = check_rows(tmp_path, make_daily_sales(14, "2.00"))["run"]
    transfer_to("home")
    invoke_command("delete", run, "--yes")
    assert count_flagged_prices(tmp_path, make_daily_sales(15, "2.00")) == 3


def test_a_decision_is_imported_once_and_releases_quarantined_rows(tmp_path, transfer_to):
    save_shop()
    check_rows(tmp_path, make_daily_sales(14) + make_daily_sales(14, "2.00", "X"))
    invoke_command("decide", get_price_item_id(), "--as", "normal")
    transfer_to(
        "colleague",
        lambda: (
            save_shop(),
            check_rows(tmp_path, make_daily_sales(15) + make_daily_sales(15, "2.00", "Y")),
        ),
    )
    assert invoke_json("day")["accepted"] == 6
    transfer_to("home")
    assert len(invoke_json("review", "--log")) == 1


def test_an_old_pack_does_not_undo_a_later_decision(tmp_path, transfer_to):
    save_shop()
    check_rows(tmp_path, make_daily_sales(14) + make_daily_sales(14, "2.00", "X"))
    invoke_command("decide", item := get_price_item_id(), "--as", "normal")
    transfer_to("home", lambda: invoke_command("decide", item, "--as", "reopen"))
    assert get_price_item_id() == item


def test_control_totals_keep_their_path_only_in_the_original_home(tmp_path, transfer_to):
    save_shop(till_totals={"file": str(tmp_path / "tills.csv")})
    for machine, file in (("home", str(tmp_path / "tills.csv")), ("colleague", "tills.csv")):
        transfer_to(machine)
        assert ContractFile.find("shop").contract.till_totals.file == file


def test_a_source_and_a_run_in_format_1_are_renamed_and_move(tmp_path, home, transfer_to):
    shutil.copytree(ROOT / "tests" / "stored" / "format_1", home)
    invoke_command("contract", "rename", "kiosko", "shop")
    assert invoke_json("day", "--contract", "shop")["accepted"] == 7
    transfer_to("colleague")
    assert kiosko_dq.check(S04, "shop").scorecard.money["overcharged"] == 58.8


def build_modified_pack(home, **changes):
    contract_file, out = ContractFile.find("kiosko"), io.BytesIO()
    original_zip = zipfile.ZipFile(
        io.BytesIO(
            source_transfer.build_pack(
                load_snapshot(home), contract_file.load(), contract_file.text
            ).to_bytes()
        )
    )
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as packed:
        for name in original_zip.namelist():
            change = changes.get(name.partition(".")[0], str)
            if change:
                packed.writestr(name, change(original_zip.read(name).decode()))
        packed.writestr("../../outside.txt", "x")
    return InputFile("x.zip", out.getvalue())


def test_no_path_in_a_pack_is_followed(tmp_path, home):
    def add_outside_paths(text):
        text = text.replace("canonical_week.csv", str(S04))
        return text + "till_totals: {file: ../../../day.csv}\n"

    packed = SourcePack.from_file(build_modified_pack(home, contract=add_outside_paths))
    source_transfer.save_pack(RunStore(home), packed, "shop", None)
    source = ContractFile.find("shop").load()
    assert list(source.history.files.values()) == ["canonical_week.csv"]
    assert source.contract.till_totals.file == "day.csv"
    assert not list(tmp_path.parent.rglob("outside.txt"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"history": None}, "not a packed source"),
        ({"history": lambda text: text + "a,b,c,d,cheap,,1\n"}, "history.csv"),
        ({"history": lambda text: text + "a,b,c,d,NaN,,1\n"}, "its tables"),
        ({"history": lambda text: text + "\n" * 2_000}, "limit of 1,000"),
        ({"learned": lambda text: text + " " * 200_000}, "limit of 100,000"),
        ({"references": lambda text: text.replace("product_id", "other")}, "its tables"),
        ({"contract": lambda text: text.replace("name: kiosko", "name: ../up")}, "name"),
        (
            {"decisions": lambda _: '{"item":"","choice":"new","kind":"","text":"","price":1}\n'},
            "decisions",
        ),
    ],
)
def test_a_damaged_or_huge_pack_is_refused(home, monkeypatch, changes, words):
    monkeypatch.setattr(source_pack, "MAX_TABLE_LINES", 1_000)
    monkeypatch.setattr(source_pack, "MAX_PACK_BYTES", 100_000)
    with pytest.raises(ContractError, match=words):
        SourcePack.from_file(build_modified_pack(home, **changes))


def test_a_pack_that_is_cut_off_is_refused(home):
    with pytest.raises(ContractError, match="damaged"):
        SourcePack.from_file(InputFile("x.zip", build_modified_pack(home).content[:-40]))


def test_an_export_says_what_it_leaves_out(tmp_path):
    save_shop()
    check_rows(tmp_path, make_daily_sales(14))
    result = invoke_command("contract", "export", "shop")
    for output in (result.stderr, result.stdout.replace("\n# ", " ")):
        assert (
            "1 trusted file, the known values of product_id, the prices learned on 1 day" in output
        )


def test_stores_with_equal_prices_are_packed_as_one(home, tmp_path, transfer_to):
    save_shop(actions={"price": "warn"})
    stores = [f"S{number}" for number in range(30)]
    day = [
        row | {"store_id": store}
        for store in stores
        for row in make_daily_sales(14, "2.00", f"{store}-")
    ]
    check_rows(tmp_path, day)
    contract_file = ContractFile.find("shop")
    daily_prices = source_transfer.build_pack(
        load_snapshot(home), contract_file.load(), contract_file.text
    ).daily_prices.drop_nulls("price")
    assert daily_prices.select("store", "product", "price", "rows").rows() == [
        (None, "P002", 2.0, 90)
    ]
    transfer_to("colleague")
    assert count_flagged_prices(tmp_path, make_daily_sales(15, "2.00")) == 0
