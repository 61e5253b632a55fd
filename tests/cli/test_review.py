import json

from typer.testing import CliRunner

from kiosko_dq.cli.commands import cli
from tests.sales import S04, read_csv, run_cli
from tests.services.review_shop import ReviewShop


def run_command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


def list_review_json(*options):
    return json.loads(run_command("review", "--json", *options))


def test_an_item_is_listed_decided_and_reopened(home, tmp_path):
    assert (list_review_json(), run_command("review")) == ([], "Nothing is open.\n")
    shop = ReviewShop(home)
    shop.save("s04.csv", read_csv(S04))
    first_item = list_review_json()[0]
    expected_fields = {"kind": "price", "product": "P002", "price": 60, "lines": 1, "money": 58.8}
    assert expected_fields.items() <= first_item.items()
    assert first_item["choices"] == ["normal", "new", "wrong", "dismiss"]
    (row,) = list_review_json("--rows", first_item["id"])
    assert (row["dq_line"], row["order_id"]) == (11, "ORD-9509")

    decide_arguments = ["decide", first_item["id"], "--as"]
    assert "1 row of s04.csv came back" in run_command(*decide_arguments, "normal", "--dry-run")
    assert len(shop.list_accepted()) == 7
    run_command(*decide_arguments, "normal", "--comment", "A gift box")
    run_command("review", "--out", tmp_path / "stores")
    open_orders = [row["order_id"] for row in read_csv(tmp_path / "stores" / "open_rows_S04.csv")]
    assert (len(shop.list_accepted()), open_orders) == (8, ["ORD-9503", "ORD-9505", "ORD-9507"])
    run_command(*decide_arguments, "reopen")
    log = [(entry["choice"], entry["comment"]) for entry in list_review_json("--log")]
    assert (list_review_json()[0], log) == (
        first_item,
        [("reopen", None), ("normal", "A gift box")],
    )


def test_normal_price_takes_days_and_stores(home):
    ReviewShop(home).save("s04.csv", read_csv(S04))
    arguments = ["decide", list_review_json()[0]["id"], "--as", "normal", "--store", "S04"]
    output = run_command(*arguments, "--since", "2026-08-13", "--until", "2026-08-14")
    assert "normal from 2026-08-13 until 2026-08-14 in S04." in output
    assert "1 row released. Revenue rose by 60.00." in output
    (entry,) = list_review_json("--log")
    assert (entry["since"], entry["until"], entry["stores"]) == (
        "2026-08-13",
        "2026-08-14",
        ["S04"],
    )


def test_an_unknown_item_is_a_wrong_option():
    process = run_cli("decide", "price-0", "--as", "normal")
    expected_error = "There is no open item price-0. `kiosko-dq review` lists them.\n"
    assert (process.returncode, process.stderr) == (2, expected_error)
