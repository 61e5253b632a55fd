"""A day that comes again with its clock shifted, or its store respelled."""

from datetime import datetime, timedelta

import pytest

from tests.sales import make_sale, write_csv
from tests.services.review_shop import ReviewShop
from tests.services.shop import BY_ORDER, NO_KEY, make_contract_file
from tests.services.test_duplicates import FRIDAY, SATURDAY, generate_sales, renumber_orders

PER_STORE = {"look_back_days: 30": "per_store: true"}
ABROAD = {"time_zone: UTC": "time_zone: Asia/Kolkata\nday_starts_at: 4"}
NO_STORE = {"store: store_id, ": ""}


def shift_sales(rows, hours=0, **cells):
    def shift_time(row):
        return str(datetime.fromisoformat(row["order_ts"]) + timedelta(hours=hours))

    return [row | {"order_ts": shift_time(row), **cells} for row in rows]


@pytest.fixture
def shop(home):
    shop = ReviewShop(home)
    shop.contract_file = make_contract_file(BY_ORDER)
    return shop


@pytest.mark.parametrize(
    ("changes", "move"),
    [
        (BY_ORDER, {"hours": 1}),
        (BY_ORDER, {"hours": -9.5}),
        (BY_ORDER, {"store_id": "Main Street"}),
        (NO_KEY, {"hours": 14}),
        (NO_KEY, {"hours": 2, "store_id": "S1"}),
        (NO_KEY | NO_STORE, {"hours": -1}),
        (NO_KEY | ABROAD, {"hours": 5.5}),
        (PER_STORE, {"store_id": "s01"}),
    ],
)
def test_a_shifted_day_waits_until_it_is_said_to_replace(shop, changes, move):
    shop.contract_file = make_contract_file(changes)
    day = generate_sales(30)
    shop.save("thursday.csv", generate_sales(30, "T", FRIDAY - timedelta(1), seed=1))
    (old,) = shop.save("a.csv", day).run_ids
    result = shop.save("b.csv", shift_sales(day, **move))
    assert (result.summary["accepted"], result.summary["corrects"]) == (0, [old])
    shop.decide(shop.get_item("correction"), "replace")
    assert shop.export_rows().height == 60
    assert shop.snapshot.catalog.find_successor(old) != old


def test_a_shifted_day_counts_beside_the_other_once_it_is_said_to_be_more_sales(shop):
    shop.save("a.csv", day := generate_sales(30))
    shop.save("b.csv", shift_sales(day, 1))
    shop.decide(shop.get_item("correction"), "more_sales")
    assert shop.export_rows().height == 60


def test_a_respelled_day_comes_back_when_the_other_is_deleted(shop):
    (old,) = shop.save("a.csv", day := generate_sales(30)).run_ids
    shop.save("b.csv", shift_sales(day, store_id="S1"))
    shop.delete(old)
    assert shop.list_accepted("store_id") == [("S1",)] * 30


def test_a_renamed_store_may_send_one_day_after_another_again(shop):
    days = [generate_sales(30, day=FRIDAY + timedelta(later), seed=later) for later in range(3)]
    runs = [shop.save(f"{at}.csv", day).run_ids[0] for at, day in enumerate(days)]
    shop.save("again.csv", shift_sales(days[1], store_id="S1"), replace_run_id=runs[1])
    assert (
        shop.save("more.csv", shift_sales(days[2], store_id="S1")).summary["corrects"] == runs[2:]
    )
    assert shop.export_rows().height == 90


def test_a_shift_may_take_the_whole_evening_into_the_next_day(shop):
    shop.save("a.csv", evening := shift_sales(generate_sales(30, minutes=300), 10))
    assert shop.save("b.csv", shift_sales(evening, 7)).summary["accepted"] == 0


def test_a_line_that_it_also_changes_waits_too(shop):
    shop.save("a.csv", day := generate_sales(30))
    changed = [*day[:12], day[12] | {"quantity": "9"}, *day[13:]]
    assert shop.save("b.csv", shift_sales(changed, 1)).summary["accepted"] == 0


@pytest.mark.parametrize("move", [{"hours": 1}, {"store_id": "S2"}])
def test_one_store_of_a_file_may_have_moved(shop, move):
    first = generate_sales(40)
    second = shift_sales(generate_sales(20, "B", seed=1), store_id="S02")
    shop.save("a.csv", first + second)
    shop.save("b.csv", first + shift_sales(second, **move))
    assert (shop.export_rows().height, shop.get_item("correction").lines) == (60, 20)


@pytest.mark.parametrize("move", [{"hours": 1}, {"store_id": "S1"}])
def test_both_may_come_in_one_command(shop, move):
    write_csv(shop.inbox / "a.csv", day := generate_sales(30))
    write_csv(shop.inbox / "b.csv", shift_sales(day, **move))
    assert [result.summary["accepted"] for result in shop.check_all("a.csv", "b.csv")] == [30, 0]


@pytest.mark.parametrize("seconds", [True, False])
@pytest.mark.parametrize("move", [{"hours": 6}, {"store_id": "S02"}])
def test_other_sales_that_are_as_many_and_as_dear_need_no_answer(shop, seconds, move):
    shop.contract_file = make_contract_file(NO_KEY)
    day = generate_sales(300, minutes=120, seconds=seconds)
    shop.save("a.csv", day)
    times = [row["order_ts"] for row in generate_sales(300, seed=1, minutes=120, seconds=seconds)]
    others = [row | {"order_ts": time} for row, time in zip(day[::-1], times, strict=True)]
    result = shop.save("b.csv", shift_sales(renumber_orders(others), **move))
    assert (result.summary["accepted"], result.replacement_candidates) == (300, [])


def test_the_same_round_on_the_next_day_or_at_a_known_store_is_more_sales(shop):
    shop.save("other.csv", shift_sales(generate_sales(9, seed=1), store_id="S02"))
    shop.save("friday.csv", generate_sales(30))
    shop.save("saturday.csv", again := generate_sales(30, day=SATURDAY))
    shop.save("other again.csv", shift_sales(again, store_id="S02"))
    assert shop.export_rows().height == 99


def test_the_afternoons_hourly_report_is_no_shift_of_the_mornings(shop):
    morning = [make_sale(f"A{hour}", order_ts=f"{FRIDAY} {hour:02}:00") for hour in range(6, 14)]
    shop.save("am.csv", morning)
    assert shop.save("pm.csv", shift_sales(renumber_orders(morning), 8)).summary["accepted"] == 8
