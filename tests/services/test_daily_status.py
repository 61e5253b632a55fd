"""The daily status of saved days: its review items, its decisions and what it withholds."""

from datetime import date

import pytest

from kiosko_dq.contract.serialization import to_yaml
from tests.sales import make_kiosko_contract, make_sale, write_csv
from tests.services.commands import invoke_command, invoke_json, save_shop
from tests.services.review_shop import ReviewShop

STORES = ("A", "B")


def make_store_day(store, day, closing_hour=20, **cells):
    """Return three sales an hour from 08:00, at minutes that differ by store and day."""
    minute = (day + 3 * ord(store)) % 20
    times = [
        f"2026-08-{day:02} {hour:02}:{minute + offset:02}:00"
        for hour in range(8, closing_hour)
        for offset in (0, 20, 40)
    ]
    return [make_sale(f"{store}{time}", store_id=store, order_ts=time, **cells) for time in times]


def make_shop(home, **contract_keys):
    """Return a shop that has saved 1 to 6 August for both stores."""
    shop = ReviewShop(home, make_kiosko_contract(**{"prices": {}, **contract_keys}))
    rows = [row for day in range(1, 7) for store in STORES for row in make_store_day(store, day)]
    shop.save("week.csv", rows)
    return shop


def save_short_day(shop, day):
    shop.save(f"{day}.csv", make_store_day("A", day) + make_store_day("B", day, closing_hour=12))


def get_status(shop, day):
    return shop.saved_source.get_daily_status(date(2026, 8, day))


def test_a_lasting_change_is_one_item_that_can_become_the_new_normal(home):
    shop = make_shop(home)
    for day in (7, 8, 9):
        save_short_day(shop, day)
    (item,) = shop.list_items()
    assert (item.kind, item.stores, item.first_day.day, item.last_day.day) == ("hours", ["B"], 7, 9)

    shop.decide(item, "new_normal")
    save_short_day(shop, 10)
    assert [get_status(shop, day).status for day in (7, 10)] == ["trust", "trust"]
    assert shop.list_items() == []
    shop.decide(item, "reopen")
    assert [(reopened.id, reopened.last_day.day) for reopened in shop.list_items()] == [
        (item.id, 10)
    ]


def test_marking_a_lasting_item_as_expected_covers_its_days_only(home):
    shop = make_shop(home)
    for day in (7, 8):
        save_short_day(shop, day)
    item = shop.get_item("hours")
    shop.decide(item, "expected")
    assert shop.decide(item, "expected").decisions == []
    save_short_day(shop, 9)
    assert [get_status(shop, day).status for day in (7, 8, 9)] == ["trust", "trust", "look"]
    assert shop.get_item("hours").first_day.day == 9


def test_a_day_item_does_not_repeat_the_amount_of_its_price_items(home):
    shop = make_shop(
        home,
        prices=make_kiosko_contract().prices,
        actions={"price": "warn", "missing_store": "off"},
    )
    shop.save("7.csv", make_store_day("A", 7) + make_store_day("B", 7, unit_price="2.40"))
    amounts = {item.kind: item.money for item in shop.list_items()}
    assert len(amounts) == 2
    assert amounts["price"] == sum(amounts.values()) == pytest.approx(36 * 1.20)


def test_a_day_rule_withholds_only_the_store_that_fails_it(home):
    shop = make_shop(home, actions={"hours": "fail"})
    rows = make_store_day("A", 7) + make_store_day("B", 7, closing_hour=12)
    assert shop.check("7.csv", rows).summary["verdict"] == "fail"
    shop.save("7.csv")
    day = date(2026, 8, 7)
    assert shop.export_rows(day, day)["store_id"].to_list() == ["A"] * 36
    assert get_status(shop, 7).status == "stop"

    shop.save("afternoon.csv", make_store_day("B", 7)[12:])
    assert (shop.export_rows(day, day).height, get_status(shop, 7).status) == (72, "trust")


def test_a_late_file_does_not_miss_the_stores_that_have_sent(home):
    shop = make_shop(home)
    for day in (7, 8):
        shop.save(f"{day}.csv", make_store_day("A", day) + make_store_day("B", day))
    late_sale = make_sale("late", store_id="A", order_ts="2026-08-08 19:58:00")
    assert shop.save("late.csv", [late_sale]).summary["unusual"] == []


def test_a_file_that_a_day_rule_blocked_is_withheld_until_its_day_is_expected(home):
    shop = make_shop(home, actions={"hours": "fail"})
    shop.save(
        "7.csv", [row for store in STORES for row in make_store_day(store, 7, closing_hour=12)]
    )
    withheld = shop.saved_source.find_withheld_partitions()
    assert withheld["store", "kind"].rows() == [("A", "hours"), ("B", "hours")]

    item = shop.get_item("hours")
    shop.decide(item, "expected")
    assert (get_status(shop, 7).status, get_status(shop, 7).scorecard.accepted) == ("trust", 24)
    assert shop.saved_source.find_withheld_partitions().is_empty()
    shop.decide(item, "reopen")
    assert (get_status(shop, 7).status, get_status(shop, 7).scorecard.accepted) == ("stop", 0)


def test_a_deleted_file_is_named_in_its_day(home):
    shop = make_shop(home)
    shop.save("a.csv", make_store_day("A", 7))
    shop.delete(shop.save("b.csv", make_store_day("B", 7)).run_ids[0])
    (anomaly,) = get_status(shop, 7).anomalies
    assert anomaly.text.startswith("The sales of B are missing. b.csv was deleted")


def test_a_failed_control_total_fails_the_check_until_its_day_is_expected(home, tmp_path):
    totals_path = tmp_path / "totals.csv"
    totals_path.write_text("store,day,total\nA,2026-08-07,43.20\nB,2026-08-07,50.00\n")
    contract_path = tmp_path / "contract.yaml"
    contract = make_kiosko_contract(
        name="tills",
        references={},
        prices={},
        till_totals={"file": "totals.csv"},
        actions={"till_total": "fail"},
    )
    contract_path.write_text(to_yaml(contract))
    path = write_csv(tmp_path / "day.csv", make_store_day("A", 7) + make_store_day("B", 7))
    check = ["check", path, "--contract", contract_path, "--as-of", "unknown", "--save"]

    result = invoke_command(*check)
    assert (result.exit_code, "The till says 50.00" in result.stderr) == (4, True)
    invoke_command("decide", "--as", "expected", "--since", "2026-08-07", "--store", "B")
    assert invoke_command(*check).exit_code == 0


def test_a_future_closure_is_marked_without_an_item(home, tmp_path):
    save_shop()
    path = write_csv(tmp_path / "day.csv", make_store_day("A", 7))
    invoke_command("check", path, "--contract", "shop", "--as-of", "unknown", "--save")
    invoke_command("decide", "--as", "expected", "--since", "2030-12-24", "--until", "2030-12-26")
    answers = [invoke_json("day", f"2030-12-{day}")["answer"] for day in (23, 24, 26, 27)]
    assert answers == ["stop", "trust", "trust", "stop"]


def test_a_correction_that_waits_for_a_decision_is_on_its_own_day(home):
    shop = make_shop(home)
    rows = make_store_day("A", 7)
    shop.save("a.csv", rows + make_store_day("B", 7))
    shop.save("8.csv", make_store_day("A", 8) + make_store_day("B", 8))
    shop.save("corrected.csv", [rows[0] | {"quantity": "5"}, *rows[1:]])
    assert "correction" in [anomaly.kind for anomaly in get_status(shop, 7).anomalies]
    assert get_status(shop, 8).status == "trust"


def test_a_correction_that_only_removes_a_sale_is_not_trusted(home):
    shop = make_shop(home)
    rows = make_store_day("A", 7) + make_store_day("B", 7)
    shop.save("7.csv", rows)
    shop.save("corrected.csv", rows[:5] + rows[6:])
    assert [anomaly.kind for anomaly in get_status(shop, 7).anomalies] == ["correction"]
    assert [item.kind for item in shop.list_items()] == ["correction"]


def test_a_rolling_export_is_trusted_although_it_repeats_earlier_days(home):
    shop = make_shop(home)
    for day in (7, 8):
        window = range(day - 2, day + 1)
        rows = [row for past in window for store in STORES for row in make_store_day(store, past)]
        shop.save(f"{day}.csv", rows)
    statuses = [get_status(shop, day) for day in (6, 7, 8)]
    assert [(status.status, status.revenue) for status in statuses] == [("trust", 86.40)] * 3
