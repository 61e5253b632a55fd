"""Sales that come again in another spelling: of their time, their store or their id."""

import pytest

from tests.sales import make_sale, write_csv
from tests.services.shop import NO_KEY, make_contract_file
from tests.services.test_duplicates import generate_sales, parametrize_contracts, renumber_orders

EITHER_FIRST = pytest.mark.parametrize("names", ["ab", "ba"])


def drop_seconds(rows):
    return [row | {"order_ts": row["order_ts"][:-3]} for row in rows]


@parametrize_contracts
@EITHER_FIRST
@pytest.mark.parametrize("ids", [list, renumber_orders])
def test_a_day_that_a_spreadsheet_saved_without_seconds_counts_once(shop, changes, names, ids):
    shop.contract_file = make_contract_file(changes)
    day = generate_sales(30)
    write_csv(shop.inbox / "a", day)
    write_csv(shop.inbox / "b", ids(drop_seconds(day)))
    first, second = shop.check_all(*names, save=True)
    assert (shop.export_rows().height, second.summary["corrects"]) == (30, list(first.run_ids))
    shop.delete(*first.run_ids)
    assert shop.export_rows().height == 30


@EITHER_FIRST
def test_a_line_that_was_changed_in_that_spreadsheet_counts_once(shop, names):
    shop.contract_file = make_contract_file(NO_KEY)
    day = generate_sales(30)
    write_csv(shop.inbox / "a", day)
    write_csv(shop.inbox / "b", drop_seconds([*day[:12], day[12] | {"quantity": "9"}, *day[13:]]))
    shop.check_all(*names, save=True)
    assert shop.export_rows().height == 30


@parametrize_contracts
def test_a_second_till_that_writes_seconds_is_no_copy_of_one_that_does_not(shop, changes):
    shop.contract_file = make_contract_file(changes)
    shop.save("one.csv", generate_sales(300, seconds=False, minutes=30))
    second = shop.save("two.csv", generate_sales(300, "B", seed=1, minutes=30))
    assert (second.summary["accepted"], second.replacement_candidates) == (300, [])


@parametrize_contracts
@pytest.mark.parametrize("steps", [("fix.csv", "b.csv"), ("b.csv", "fix.csv")], ids=str)
@pytest.mark.parametrize("guess", [{"order_ts": "2026-08-14 12:00"}, {"store_id": "S02"}], ids=str)
def test_a_line_that_both_a_correction_and_a_fix_have_changed_counts_once(
    shop, changes, steps, guess
):
    shop.contract_file = make_contract_file(changes)
    day = generate_sales(30)
    first = shop.save("a.csv", [*day[:12], day[12] | dict.fromkeys(guess, ""), *day[13:]])
    write_csv(shop.inbox / "fix.csv", [row | guess for row in shop.read_quarantine(first)])
    write_csv(
        shop.inbox / "b.csv", [*day, make_sale("new", quantity="7", order_ts="2026-08-14 23:00")]
    )
    for name in steps:
        shop.save(name)
    assert shop.list_order_ids() == sorted(["new", *(row["order_id"] for row in day)])
    shop.save("b.csv", replace_run_id=shop.save("a.csv").run_ids[0])
    assert shop.export_rows()["order_ts"].dt.to_string("%F %T").to_list()[12] == day[12]["order_ts"]
    assert shop.export_rows()["store_id"].to_list() == ["S01"] * 31


@parametrize_contracts
def test_a_run_of_the_mornings_sales_under_new_ids_counts_once(shop, changes):
    shop.contract_file = make_contract_file(changes)
    day = generate_sales(60)
    shop.save("am.csv", [*day[:26], day[26] | {"unit_price": ""}, *day[27:30]])
    result = shop.save("pm.csv", [*renumber_orders(day[24:30]), *day[30:]])
    assert (result.summary["quarantined"], shop.export_rows().height) == (6, 59)
    assert [run.file_name for run in result.replacement_candidates] == ["am.csv"]


@pytest.mark.parametrize(
    ("indexes", "accepted_count"), [([7], 30), (range(4), 26), (range(0, 30, 3), 20)], ids=str
)
def test_one_equal_sale_may_be_chance_but_several_are_suspected(shop, indexes, accepted_count):
    shop.save("one.csv", first := generate_sales(30))
    second = generate_sales(30, "B", seed=1)
    for index in indexes:
        second[index] = first[index] | {"order_id": f"B{index}"}
    assert shop.save("two.csv", second).summary["accepted"] == accepted_count
