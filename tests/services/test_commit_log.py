"""The log says who changed what, and which business days a warehouse has to load again."""

import pytest

from tests.sales import KIOSKO_DIRECTORY, run_cli, run_cli_json, write_csv
from tests.services.commands import save_shop
from tests.services.review_shop import HIGH_PRICE, ReviewShop, make_timed_sale
from tests.services.shop import list_documented_queries, run_query

CHANGE_KEYS = ("action", "days", "rows_added", "rows_removed", "amount_change")


@pytest.fixture
def shop(home):
    return ReviewShop(home)


def read_changes(*options):
    (entries,) = run_cli_json("log", *options)
    return [tuple(entry[key] for key in CHANGE_KEYS) for entry in entries]


def test_each_action_is_one_entry_with_its_days_rows_and_amount(shop):
    run_cli("contract", "save", KIOSKO_DIRECTORY / "contract.yaml")
    rows = [
        make_timed_sale("A"),
        make_timed_sale("B", 15),
        make_timed_sale("C", 15, **HIGH_PRICE),
        make_timed_sale("D", quantity="0"),
    ]
    saved = shop.save("a.csv", rows, user="ana")
    shop.patch(saved, {5: {"quantity": "2"}}, user="ben")
    outcome = shop.decide(shop.get_item("price"), "normal", user="ana")
    shop.delete(outcome.changes[0].run_id)
    assert read_changes() == [
        ("contract", [], 0, 0, 0),
        ("check", ["2026-08-14", "2026-08-15"], 2, 0, 2.4),
        ("fix", ["2026-08-14"], 1, 0, 2.4),
        ("decide", ["2026-08-15"], 1, 0, 3.0),
        ("delete", ["2026-08-14", "2026-08-15"], 0, 4, -7.8),
    ]
    (entries,) = run_cli_json("log")
    assert [entry["commit"] for entry in entries] == [1, 2, 3, 4, 5]
    assert [entry["by"] for entry in entries[1:4]] == ["ana", "ben", "ana"]
    assert entries[-1]["by"] == entries[0]["by"] is not None
    assert "Deleted a.csv" in run_cli("log").stdout
    assert read_changes("--since", 4) == read_changes()[-1:]


def test_added_and_removed_rows_are_not_netted(shop):
    unchanged_rows = [make_timed_sale("A"), make_timed_sale("B", 15)]
    (run_id,) = shop.save("a.csv", [*unchanged_rows, make_timed_sale("C", 15)]).run_ids
    shop.save("b.csv", [make_timed_sale("D", 15), *unchanged_rows], replace_run_id=run_id)
    assert read_changes("--since", 1) == [("replace", ["2026-08-15"], 1, 1, 0)]


def test_a_batch_is_one_commit_and_a_repeat_or_a_preview_is_none(shop):
    for day in (14, 15):
        rows = [make_timed_sale(f"A{day}", day), make_timed_sale(f"B{day}", day, **HIGH_PRICE)]
        write_csv(shop.inbox / f"{day}.csv", rows)
    for _ in range(2):
        shop.check_all("", save=True)
    shop.decide(shop.get_item("price"), "normal", dry_run=True)
    assert read_changes() == [("check", ["2026-08-14", "2026-08-15"], 2, 0, 2.4)]


def test_the_log_and_the_documented_sql_select_one_source(shop, home):
    shop.save("a.csv", [make_timed_sale("A")])
    save_shop("market")
    ReviewShop(home, "market").save("b.csv", [make_timed_sale("B"), make_timed_sale("C")])
    assert [change[:3] for change in read_changes("--contract", "market")] == [
        ("contract", [], 0),
        ("check", ["2026-08-14"], 2),
    ]
    assert run_cli("log", "--contract", "nowhere").returncode == 2
    all_sources_query, one_source_query = list_documented_queries()[:2]
    assert run_query(home, all_sources_query)["orders"].sum() == 3
    assert run_query(home, one_source_query)["orders"].sum() == 1
