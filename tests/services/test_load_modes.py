"""Row states, load modes and answers, across saved files."""

import random
from datetime import timedelta

import polars as pl
import pytest

import kiosko_dq
from kiosko_dq.contract.serialization import update_contract
from kiosko_dq.services.check_results import merge_counted_results
from tests.sales import run_cli, write_csv
from tests.services.review_shop import ReviewShop
from tests.services.shop import BY_ORDER, NO_KEY, make_contract_file
from tests.services.test_duplicates import FRIDAY, generate_sales, renumber_orders

DAYS = [generate_sales(10, f"D{day}-", FRIDAY + timedelta(day), seed=day) for day in range(5)]
parametrize_identities = pytest.mark.parametrize(
    "identity", [{}, BY_ORDER, NO_KEY], ids=["key", "order", "neither"]
)


@pytest.fixture
def shop(home):
    return ReviewShop(home)


def set_contract(shop, changes=None, load_mode="append"):
    mode = {"name: kiosko\n": f"name: kiosko\nload_mode: {load_mode}\n"}
    shop.contract_file = make_contract_file(mode | (changes or {}))


def join_days(first, last):
    return [row for day in DAYS[first : last + 1] for row in day]


def change_row(rows, index, **cells):
    return [*rows[:index], rows[index] | cells, *rows[index + 1 :]]


def assert_accepted(shop, rows):
    """Assert that the export and the documented SQL both have exactly the sales of `rows`."""
    expected = sorted((row["order_id"], int(row["quantity"])) for row in rows)
    assert shop.list_accepted("order_id", "quantity") == expected
    assert sorted(shop.query_accepted()["order_id", "quantity"].rows()) == expected


@parametrize_identities
def test_a_quarantined_row_in_three_exports_is_one_row(shop, identity):
    set_contract(shop, identity)
    rows = change_row(join_days(0, 2), 4, product_id="P002", unit_price="60.00", quantity="1")
    results = [shop.save(f"{end}.csv", rows[:end]).summary for end in (10, 20, 30)]
    counts = [(result["quarantined"], result["duplicates"]) for result in results]
    assert counts == [(1, 0), (10, 10), (20, 20)]
    (item,) = shop.list_items()
    assert (item.lines, item.money) == (1, 58.8)
    assert [result["money"]["overcharged"] for result in results] == [58.8, 0, 0]
    assert len(shop.decide(item, "normal").changes) == 1
    assert_accepted(shop, rows)


@parametrize_identities
def test_replace_on_a_rolling_export_keeps_its_oldest_day(shop, identity):
    set_contract(shop, identity)
    shop.save("a.csv", join_days(0, 2))
    second = change_row(join_days(1, 3), 4, quantity="9")
    shop.save("b.csv", second)
    assert_accepted(shop, join_days(0, 3))
    item = shop.get_item("correction")
    shop.decide(item, "replace")
    assert_accepted(shop, [*DAYS[0], *second])
    assert shop.list_items() == []
    shop.decide(item, "reopen")
    assert_accepted(shop, join_days(0, 3))


@parametrize_identities
def test_a_plain_rolling_export_raises_no_question(shop, identity):
    set_contract(shop, identity)
    for first in range(3):
        assert not shop.save(f"{first}.csv", join_days(first, first + 2)).replacement_candidates
    assert shop.list_items() == []
    assert_accepted(shop, join_days(0, 4))


@parametrize_identities
def test_a_patched_row_is_resent_once_and_hides_no_new_sale(shop, identity):
    set_contract(shop, identity)
    with_blank = change_row(DAYS[0], 3, unit_price="")
    shop.patch(shop.save("a.csv", with_blank), {5: {"unit_price": DAYS[0][3]["unit_price"]}})
    shop.save("b.csv", [*with_blank, *DAYS[1]])
    assert shop.list_items() == []
    assert_accepted(shop, join_days(0, 1))


@parametrize_identities
def test_a_valid_copy_supersedes_a_quarantined_row_until_it_is_deleted(shop, identity):
    set_contract(shop, identity)
    shop.save("a.csv", change_row(DAYS[0], 3, quantity="-1"))
    (run_id,) = shop.save("b.csv", join_days(0, 1)).run_ids
    assert shop.list_items() == []
    assert_accepted(shop, join_days(0, 1))
    shop.delete(run_id)
    assert shop.get_item("range").lines == 1


def test_a_filled_in_line_of_an_order_survives_revalidation_of_either_file(shop):
    set_contract(shop, BY_ORDER)
    rows = [*DAYS[0], DAYS[0][-1] | {"product_id": "P004", "unit_price": "4.50", "quantity": "7"}]
    shop.save("a.csv", change_row(rows, 10, unit_price=""))
    shop.save("b.csv", [*rows[-2:], *DAYS[1]])
    for name in ("b.csv", "a.csv"):
        shop.save(name, tolerance=0.6)
        assert_accepted(shop, [*rows, *DAYS[1]])


@parametrize_identities
@pytest.mark.parametrize("choice", ["replace", "more_sales"])
def test_a_file_that_leaves_out_a_sale_is_asked_about(shop, identity, choice):
    set_contract(shop, identity)
    shop.save("a.csv", DAYS[0])
    shorter = [*DAYS[0][:4], *DAYS[0][5:]]
    shop.save("b.csv", shorter)
    assert shop.saved_source.get_daily_status(FRIDAY).to_json()["answer"] != "trust"
    shop.decide(shop.get_item("correction"), choice)
    assert shop.list_items("correction") == []
    assert_accepted(shop, shorter if choice == "replace" else DAYS[0])


def test_a_default_answer_is_given_once_and_can_be_undone(shop):
    shop.save("a.csv", join_days(0, 1))
    shop.save("b.csv", renumber_orders(DAYS[0]))
    decided = run_cli("decide", shop.get_item("correction").id, "--as", "replace", "--always")
    assert decided.returncode == 0, decided.stderr
    shop.save("c.csv", renumber_orders(DAYS[1]))
    assert shop.list_items() == []
    assert_accepted(shop, renumber_orders(join_days(0, 1)))
    shop.decide("correction-always", "reopen")
    assert_accepted(shop, [*renumber_orders(DAYS[0]), *DAYS[1]])
    assert shop.get_item("correction").lines == 10


def test_merge_keeps_the_latest_version_whichever_file_is_deleted(shop):
    set_contract(shop, load_mode="merge")
    shop.save("a.csv", DAYS[0])
    shop.save("resent.csv", [DAYS[0][2], *DAYS[1]])
    second = shop.save("b.csv", [DAYS[0][2] | {"quantity": "5"}])
    third = shop.save("c.csv", [DAYS[0][2] | {"quantity": "7"}])
    assert (second.summary["verdict"], shop.list_items()) == ("pass", [])
    entry = shop.snapshot.list_log()[-1]
    assert (entry.rows_added, entry.rows_removed, entry.days) == (1, 1, (FRIDAY,))
    assert_accepted(shop, change_row(join_days(0, 1), 2, quantity="7"))
    shop.delete(shop.snapshot.catalog.find_successor(second.run_ids[0]))
    assert_accepted(shop, change_row(join_days(0, 1), 2, quantity="7"))
    shop.delete(shop.snapshot.catalog.find_successor(third.run_ids[0]))
    assert_accepted(shop, join_days(0, 1))
    assert shop.list_items() == []


@parametrize_identities
def test_replace_follows_month_to_date_files_and_is_undone_by_reopening(shop, identity):
    set_contract(shop, identity, "replace")
    write_csv(shop.inbox / "1.csv", DAYS[0])
    write_csv(shop.inbox / "2.csv", join_days(0, 1))
    results = shop.check_all("1.csv", "2.csv", save=True)
    assert [result.summary["verdict"] for result in results] == ["pass", "pass"]
    latest = [*DAYS[0][:4], *DAYS[0][5:], *join_days(1, 2)]
    shop.save("3.csv", latest)
    assert_accepted(shop, latest)
    assert shop.save("1.csv").was_already_saved
    assert shop.saved_source.get_daily_status(FRIDAY).scorecard.rows == 9

    withdrawal = shop.load_review().decisions.entries[-1]
    assert withdrawal.text == "3.csv replaced 20 earlier rows"
    shop.decide(withdrawal.item, "reopen")
    assert_accepted(shop, join_days(0, 2))


def test_replace_keeps_a_patch_and_the_formats_of_the_whole_file(shop):
    set_contract(shop, load_mode="replace")

    def write_day_first(rows, day):
        return [row | {"order_ts": f"{day}/08/2026{row['order_ts'][10:]}"} for row in rows]

    older = write_day_first(DAYS[0], "12")
    newer = write_day_first(change_row(DAYS[1], 3, unit_price=""), "13")
    price = DAYS[1][3]["unit_price"]
    shop.patch(shop.save("a.csv", [*older, *newer]), {15: {"unit_price": price}})
    shop.save("b.csv", [*newer, *write_day_first(DAYS[2], "14")])
    assert shop.list_items() == []
    assert_accepted(shop, join_days(0, 2))


@pytest.mark.parametrize(
    "changes", [{"order_ts": "sold_at"}, {"time_zone: UTC": "time_zone: Europe/Madrid"}], ids=str
)
@pytest.mark.parametrize("offset", ["", "Z"])
def test_a_changed_contract_does_not_defeat_exact_matching(shop, changes, offset):
    rows = [row | {"order_ts": row["order_ts"] + offset} for row in join_days(0, 2)]
    no_history = NO_KEY | {r"  history: .*\n": ""}
    set_contract(shop, no_history)
    shop.save("a.csv", rows[:20])
    set_contract(shop, no_history | changes)
    renamed = [{changes.get(name, name): cell for name, cell in row.items()} for row in rows[10:]]
    summary = shop.save("b.csv", renamed).summary
    assert (summary["accepted"], summary["duplicates"]) == (10, 10)


def test_with_dates_only_the_same_lines_in_another_order_are_duplicates(shop):
    set_contract(shop, NO_KEY | {"type: timestamp": "type: date", r"  order_id: .*\n": ""})
    rows = [row | {"order_ts": str(FRIDAY)} for row in generate_sales(30)]
    for row in rows:
        del row["order_id"]
    shop.save("a.csv", rows)
    assert shop.save("b.csv", random.Random(0).sample(rows, 30)).summary["duplicates"] == 30


def test_with_no_time_the_date_in_the_name_makes_another_delivery(shop):
    set_contract(
        shop, NO_KEY | {r"  order_ts: .*\n": "", ", time: order_ts": "", r"  history: .*\n": ""}
    )
    rows = [{name: cell for name, cell in row.items() if name != "order_ts"} for row in DAYS[0][:4]]
    names = ["2026-08-14.csv", "2026-08-15.csv", "copy_2026-08-15.csv"]
    assert [shop.save(name, rows).was_already_saved for name in names] == [False, False, True]
    assert shop.export_rows().height == 8


def test_deleting_the_wrong_copy_resolves_a_conflict_with_two_equal_copies(shop):
    sale = DAYS[0][0]
    file_result = shop.save("a.csv", [*DAYS[0], sale, sale | {"quantity": "9"}])
    shop.save(
        "fix.csv", [row for row in shop.read_quarantine(file_result) if row["quantity"] != "9"]
    )
    assert shop.list_items() == []
    assert_accepted(shop, DAYS[0])


def test_a_rejected_version_that_comes_again_is_not_asked_about_again(shop):
    changed = DAYS[0][2] | {"quantity": "9"}
    shop.save("a.csv", DAYS[0])
    shop.save("b.csv", [changed, *DAYS[1]])
    shop.decide(shop.get_item("collision"), "keep-1")
    assert shop.save("c.csv", [changed, *DAYS[2]]).summary["duplicates"] == 1
    assert shop.list_items() == []


def test_a_change_to_merge_settles_a_conflict_that_is_sent_again(shop):
    shop.save("a.csv", DAYS[0])
    rows = change_row(join_days(0, 2), 4, quantity="9")
    shop.save("b.csv", rows[:20])
    set_contract(shop, load_mode="merge")
    shop.save("c.csv", rows)
    assert_accepted(shop, rows)
    assert shop.list_items() == []


@parametrize_identities
def test_a_copy_that_adds_the_amount_of_an_accepted_row_raises_a_question(shop, identity):
    set_contract(shop, identity | {"late: warn": "missing: warn"})
    shop.save("a.csv", change_row(DAYS[0], 3, unit_price=""))
    shop.save("b.csv", DAYS[0])
    assert shop.export_rows()["unit_price"].null_count() == 1
    shop.decide(shop.get_item("correction"), "replace")
    assert_accepted(shop, DAYS[0])
    assert shop.export_rows()["unit_price"].null_count() == 0


def test_a_key_that_a_run_holds_only_as_a_duplicate_may_come_on_another_day(shop):
    shop.save("a.csv", change_row(DAYS[0], 3, quantity="-1"))
    shop.save("b.csv", join_days(0, 1))
    shop.save("c.csv", change_row(DAYS[4], 3, order_id=DAYS[0][3]["order_id"]))
    assert_accepted(shop, [*join_days(0, 1), *DAYS[4][:3], *DAYS[4][4:]])


def write_month_to_date_files(shop, load_mode):
    """Write three cumulative files, each of which changes a sale. Return the last one's rows."""
    set_contract(shop, load_mode=load_mode)
    for day in range(3):
        rows = change_row(join_days(0, day), 4, quantity=str(10 + day))
        write_csv(shop.inbox / f"month_{day}.csv", rows)
    return sorted((row["order_id"], int(row["quantity"])) for row in rows)


@pytest.mark.parametrize("load_mode", ["merge", "replace"])
@pytest.mark.parametrize("save", [False, True])
def test_the_outputs_of_one_check_lack_what_its_later_files_withdraw(
    shop, tmp_path, load_mode, save
):
    expected = write_month_to_date_files(shop, load_mode)
    output_directory = tmp_path / "out"
    file_results = shop.check_all(
        ".", save=save, output_directory=output_directory, use_subdirectories=True
    )
    written_rows = pl.read_parquet(output_directory / "*" / "accepted.parquet")
    assert sorted(written_rows["order_id", "quantity"].rows()) == expected
    assert sum(result.scorecard.accepted for result in merge_counted_results(file_results)) == 30


@pytest.mark.parametrize("load_mode", ["merge", "replace"])
def test_the_python_result_of_a_directory_lacks_what_later_files_withdraw(shop, load_mode):
    expected = write_month_to_date_files(shop, load_mode)
    contract = update_contract(shop.contract_file.contract, references={}, prices={})
    result = kiosko_dq.check(shop.inbox, contract, as_of=None)
    assert sorted(result.accepted["order_id", "quantity"].rows()) == expected
    assert result.at_tolerance(0.1).scorecard.accepted == 30


def test_a_copy_that_fills_in_a_total_raises_a_question(shop):
    total_column = {
        "columns:\n  order_id": "columns:\n  total: {type: number}\n  order_id",
        "time: order_ts}": "time: order_ts, total: total}",
    }
    set_contract(shop, total_column)
    rows = [row | {"total": "2.00"} for row in DAYS[0]]
    shop.save("first.csv", change_row(rows, 3, total=""))
    shop.save("second.csv", rows)
    shop.decide(shop.get_item("correction"), "replace")
    assert shop.get_revenue() == 20


@pytest.mark.parametrize("save", [False, True])
def test_a_replaced_file_that_is_checked_again_says_so_and_corrects_nothing(shop, save):
    write_month_to_date_files(shop, "replace")
    shop.check_all(".", save=True)
    shop.save("other.csv", [{"other": "columns"}])
    summary = shop.check("month_0.csv", save=save).summary
    assert (summary["rows"], "corrects" in summary) == (0, False)
    assert summary["notes"][0].startswith("A later file has replaced 10 rows of this one")
