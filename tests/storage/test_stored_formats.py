"""Home directories as each release wrote them. Each holds S04's day, and is never edited."""

import shutil
from datetime import date
from pathlib import Path

import pytest

from tests.sales import KIOSKO_DIRECTORY, ROOT, S04, read_csv, run_cli, run_cli_json
from tests.services.review_shop import ReviewShop
from tests.services.shop import list_documented_queries, run_query

NEXT_DAY = KIOSKO_DIRECTORY / "orders_2026-08-15.csv"
S04_DAY = date(2026, 8, 14)


def restore_home(home, name, source="kiosko"):
    shutil.copytree(ROOT / "tests" / "stored" / name, home)
    return ReviewShop(home, source)


def list_quarantined_lines(shop):
    return shop.export_rows(S04_DAY, S04_DAY, quarantined=True)["dq_line"].to_list()


def test_a_home_in_format_1_opens(home):
    restore_home(home, "format_1")
    (run,) = run_cli_json("runs")[0]
    assert (run["rows"], run["accepted"]) == (12, 7)
    assert "7 of 12 rows are usable" in run_cli("report", run["id"]).stdout
    (next_day,) = run_cli_json("check", NEXT_DAY)
    assert (next_day["repeated_keys"]["resends"], next_day["accepted"]) == (1, 9)


@pytest.mark.parametrize("name", ["format_1_with_a_fix", "format_2"])
def test_a_day_that_was_patched_in_part_can_be_patched_further(home, name):
    shop = restore_home(home, name)
    status = shop.saved_source.get_daily_status(S04_DAY)
    assert (status.scorecard.rows, status.scorecard.accepted) == (12, 8)
    assert status.revenue == 17.4 + 3 * 0.75
    assert list_quarantined_lines(shop) == [6, 7, 9, 11]
    assert shop.list_items("missing") == []

    quarantined_rows = shop.export_rows(S04_DAY, S04_DAY, quarantined=True).to_dicts()
    shop.save("fix.csv", [row | {"quantity": "1"} for row in quarantined_rows])
    shop.save(S04)
    assert [order_id for order_id in shop.list_order_ids() if order_id <= "ORD-9511"] == [
        f"ORD-95{number:02}" for number in (1, 2, 3, 4, 5, 6, 8, 10, 11)
    ]
    assert list_quarantined_lines(shop) == [7, 9, 11]
    assert shop.saved_source.get_daily_status(S04_DAY).scorecard.quarantined == 3


def test_the_quarantine_file_of_a_patch_run_in_format_1_patches_the_original(home):
    shop = restore_home(home, "format_1_with_a_fix")
    (run_id,) = shop.saved_source.counts.filter("resubmitted")["id"].unique()
    rows = read_csv(home / "runs" / run_id / "quarantine.csv")
    shop.save("fix.csv", [row | {"quantity": "1"} for row in rows])
    scorecard = shop.saved_source.get_daily_status(S04_DAY).scorecard
    assert (scorecard.rows, scorecard.accepted) == (12, 9)
    assert list_quarantined_lines(shop) == [7, 9, 11]


def test_a_quarantine_file_of_format_1_patches_its_run(home):
    shop = restore_home(home, "format_1")
    rows = read_csv(*home.glob("runs/*/quarantine.csv"))
    shop.save("fix.csv", [row | {"unit_price": row["unit_price"] or "0.75"} for row in rows])
    scorecard = shop.saved_source.get_daily_status().scorecard
    assert (scorecard.rows, scorecard.accepted, len(set(shop.list_order_ids()))) == (12, 8, 8)


@pytest.mark.parametrize("name", ["format_1_with_a_fix", "format_2"])
def test_deleting_a_stored_run_releases_the_duplicate_of_its_sale(home, name):
    shop = restore_home(home, name)
    (run_id,) = shop.saved_source.counts.filter(file=S04.name)["id"]
    shop.delete(run_id)
    assert shop.export_rows().filter(order_id="ORD-9511")["order_ts"].dt.day().to_list() == [15]
    assert not (home / "runs" / run_id).exists()


def test_the_decisions_of_format_2_hold_and_can_be_undone(home):
    shop = restore_home(home, "format_2_with_decisions", "market")
    patch, addition, replacement = shop.load_review().decisions.entries
    s04_ids = {f"ORD-95{number:02}" for number in (1, 2, 3, 4, 6, 7, 8, 10, 11)}
    assert set(shop.list_order_ids()) == s04_ids | {"B1", "B2", "B3", "B4"}
    assert sorted(item.kind for item in shop.list_items()) == ["price", "range"]

    shop.decide([patch.item, addition.item, replacement.item], "reopen")
    expected_ids = s04_ids - {"ORD-9503", "ORD-9507"} | {"A1", "A2", "A3", "B4"}
    assert shop.list_order_ids() == shop.list_accepted() == sorted(expected_ids)
    one_source_query = list_documented_queries()[1]
    assert run_query(home, one_source_query)["orders"].sum() == len(expected_ids)


def test_a_quarantine_file_of_format_2_patches_its_run(home):
    shop = restore_home(home, "format_2_with_decisions", "market")
    (run_id,) = shop.saved_source.counts.filter(file=S04.name)["id"]
    rows = read_csv(home / "runs" / run_id / "quarantine.csv")
    shop.save("fix.csv", [row | {"quantity": "1"} for row in rows])
    assert list_quarantined_lines(shop) == [7, 11]


def test_a_truncated_decision_log_loses_only_its_last_entry(home):
    restore_home(home, "format_2_with_decisions", "market")
    path = home / "decisions" / "market.jsonl"
    path.write_bytes(path.read_bytes()[:-10])
    process = run_cli("review", "--log")
    assert (process.returncode, "P099" in process.stdout) == (0, True)
    assert f"Line 3 of {path} is not a decision" in process.stderr


def test_the_revenue_of_a_run_in_format_2_is_net_of_its_discounts(home, tmp_path):
    shutil.copytree(Path(__file__).with_name("format_2_with_discounts"), home)
    (day,) = run_cli_json("day", "2026-08-14")
    assert (day["revenue"], day["discounts"], day["gross_revenue"]) == (40.5, 4.5, 45)
    run_cli("export", "--lineage", "--out", tmp_path / "rows.csv")
    # The second line's discount is written as 10%, and the others as amounts.
    amounts = [float(row["dq_amount"]) for row in read_csv(tmp_path / "rows.csv")]
    assert amounts == [17, 9, 5, 9.5]


def test_a_home_in_format_3_keeps_its_log_and_its_changes_can_be_undone(home):
    shop = restore_home(home, "format_3")
    (log_entries,) = run_cli_json("log")
    assert [entry["action"] for entry in log_entries] == [
        "check",
        "fix",
        "decide",
        "check",
        "delete",
    ]
    assert not shop.snapshot.damage_messages
    # S04's 7 rows and 1 patched row, and the next day's 10 rows without 1 resend.
    assert len(shop.list_accepted()) == 17

    shop.decide([entry.item for entry in shop.load_review().decisions.entries], "reopen")
    # The patched row and the 4 sales at the new price are quarantined again.
    assert len(shop.list_accepted()) == 12
    assert list_quarantined_lines(shop) == [4, 6, 7, 9, 11]
