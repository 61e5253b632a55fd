"""Which days are anomalous, and which are not."""

from datetime import timedelta

import pytest

from kiosko_dq.reports.messages import format_daily_alert
from kiosko_dq.review.evidence import find_evidence
from tests.anomalies.trading_days import (
    HISTORY_DAY_COUNT,
    TODAY,
    change_contract,
    decide_days,
    keep_rows,
    list_kinds,
    make_day,
    make_faulty_day,
    scale_prices,
)
from tests.validation.in_memory_source import CONTRACT, MONDAY, InMemorySource, make_priced_rows

FAULTS = {
    "missing_store": keep_rows(lambda index, time: False),
    "hours": keep_rows(lambda index, time: not "12:00" <= time < "15:00"),
    "volume": keep_rows(lambda index, time: index % 4 == 0 or time in ("08:00", "19:30")),
    "clock": lambda index, row: {"time": f"{int(row['time'][:2]) - 4:02}{row['time'][2:]}"},
    "price_level": scale_prices(1.2),
    "large_line": lambda index, row: {"quantity": 74_215, "price": 1.0} if index == 200 else {},
    "revenue": lambda index, row: {"quantity": row["quantity"] * 4},
    "sign": lambda index, row: {"quantity": -row["quantity"]} if index % 2 else {},
    "missing_cells": lambda index, row: {"product": ""} if index % 3 == 0 else {},
    "one_value": lambda index, row: {"product": "P00", "price": 1.0},
    "shape": lambda index, row: {"order": f"TILL-2026-{index:08}"},
    "unknown_products": lambda index, row: {"product": row["product"].replace("P", "Q")},
    "faults": lambda index, row: {"price": "n/a"} if index % 5 == 0 else {},
}
STOP_AT_NOON = keep_rows(lambda index, time: time < "12:00")


def test_ordinary_days_are_trusted_with_their_usual_failures(source):
    days = [MONDAY + timedelta(index) for index in range(6, HISTORY_DAY_COUNT)]
    statuses = [source.get_daily_status(day) for day in days]
    assert {status.status for status in statuses} == {"trust"}
    assert sum(status.scorecard.quarantined for status in statuses) > 0


@pytest.mark.parametrize("kind", FAULTS)
def test_a_day_wide_fault_is_reported_with_its_store(source, kind):
    result = source.commit_day(make_faulty_day(FAULTS[kind]))
    status = source.get_daily_status()
    assert status.status == "look"
    assert {anomaly.kind: anomaly.stores for anomaly in status.anomalies}[kind] == ("S02",)
    assert kind in [anomaly["kind"] for anomaly in result.summary["unusual"]]
    assert source.get_daily_status(store="S01").status == "trust"


def test_rows_that_lose_their_store_are_reported(source):
    rows = [row if index % 3 else row | {"store": ""} for index, row in enumerate(make_day(99))]
    change_contract(source, actions={"missing": "warn"})
    result = source.commit_day(rows)
    assert "missing_cells" in [anomaly["kind"] for anomaly in result.summary["unusual"]]
    texts = [anomaly.text for anomaly in source.get_daily_status().anomalies]
    assert any(text.startswith("33.") and "rows have no store" in text for text in texts)


@pytest.mark.parametrize("original", ["yesterday", "S01"])
def test_a_copy_of_another_day_or_store_is_reported(source, original):
    first_store_rows = make_day(99, ["S01"])
    if original == "S01":
        copied_rows = [row | {"store": "S02"} for row in first_store_rows]
    else:
        copied_rows = [row for row in make_day(HISTORY_DAY_COUNT - 1) if row["store"] == "S02"]
    source.commit_day(first_store_rows + copied_rows)
    (anomaly,) = source.get_daily_status().anomalies
    assert (anomaly.kind, anomaly.stores) == ("copied_day", ("S02",))
    assert anomaly.text.endswith("as S01." if original == "S01" else f"on {TODAY - timedelta(1)}.")


@pytest.mark.parametrize(
    ("kind", "cells"),
    [("voids", {"kind": "void"}), ("discounts", {"off": 0.1}), ("shape", {"order": None})],
)
def test_many_voids_or_discounts_and_split_orders_are_reported(kind, cells):
    source = InMemorySource.from_trusted_rows(
        columns=CONTRACT.columns | {"kind": {}, "off": {"type": "number"}},
        roles=dict(CONTRACT.roles) | {"discount": "off"},
        voids={"kind": ["void"]},
        max_unresolved=0.05,
    )

    def make_orders(seed, **changes):
        """Every second row gets `changes`, in which None stands for a new order id."""
        rows = []
        for index, row in enumerate(make_day(seed, ["S01"])):
            rows.append({"kind": "sale", "off": 0, "order": f"{seed:02}-{index // 4:04}", **row})
            if index % 2:
                new_order = f"{seed:02}-{index + 500:04}"
                rows[-1] |= {column: cell or new_order for column, cell in changes.items()}
        return rows

    for seed in range(7):
        source.commit_day(make_orders(seed))
    assert source.get_daily_status().status == "trust"
    rows = make_orders(7, **cells)
    result = source.commit_day(rows)
    anomaly = {anomaly.kind: anomaly for anomaly in source.get_daily_status().anomalies}[kind]
    expected_count = sum(row["price"] != "" for row in (rows if kind == "shape" else rows[1::2]))
    evidence = find_evidence(anomaly, result, source.rule_set.contract)
    assert evidence.accepted_row_count == expected_count


@pytest.mark.parametrize(
    ("file_count", "sample_size", "expected_rows"),
    [(1, 1000, "54 rows"), (2, 1000, "54 rows"), (1, 100, "about 44% of the rows")],
)
def test_a_reason_names_the_value_that_changed_a_column(
    monkeypatch, file_count, sample_size, expected_rows
):
    monkeypatch.setattr("kiosko_dq.validation.partition_metrics._MAX_SAMPLE_ROWS", sample_size)
    source = InMemorySource.from_trusted_rows(columns=CONTRACT.columns | {"meal": {}})

    def make_meals(seed):
        rows = make_day(seed, ["S01"], blank_share=0)
        return [row | {"meal": "BB" if index % 3 else "HB"} for index, row in enumerate(rows)]

    for seed in range(7):
        source.commit_day(make_meals(seed))
    rows = make_meals(7)
    rows[:54] = [row | {"meal": "Undefined"} for row in rows[:54]]
    for start in range(file_count):
        source.day_index = 7
        result = source.commit_day(rows[start::file_count])

    status = source.get_daily_status()
    (anomaly,) = status.anomalies
    expected_text = f"At S01, {expected_rows} have “Undefined” in meal. That value is usually rare."
    assert anomaly.text == expected_text
    assert result.anomalies[0].text == expected_text
    evidence = find_evidence(anomaly, result, source.rule_set.contract)
    assert evidence.accepted_rows["meal"].to_list() == ["Undefined"] * (54 // file_count)
    _, alert_body = format_daily_alert(status)
    assert f"{expected_rows} have the same value in meal." in alert_body


def test_a_reason_says_what_is_usual(source):
    last_sale = make_priced_rows(1.0, store="S02", time="12:04")
    source.commit_day(make_faulty_day(STOP_AT_NOON) + last_sale)
    (anomaly,) = source.get_daily_status().anomalies
    assert anomaly.text == "S02 stops at 12:04. It usually sells until about 19:30."
    assert anomaly.series.values[-2:] == [19.5 * 60, 12 * 60 + 4]


def test_the_reason_with_the_largest_amount_is_first(source):
    huge_line = make_priced_rows(4.5, product="P10", quantity=9_000, time="12:00")
    source.commit_day(make_faulty_day(FAULTS["missing_store"]) + huge_line)
    status = source.get_daily_status()
    assert (status.anomalies[0].kind, status.anomalies[0].amount) == ("large_line", 40_500)
    assert status.missing_stores == ["S02"]


def test_an_anomalous_day_does_not_widen_the_normal_range_for_two_weeks(source):
    kinds = []
    for seed in range(100, 115):
        source.commit_day(make_faulty_day(FAULTS["shape"], seed))
        kinds.append(list_kinds(source.get_daily_status()))
    assert kinds == [["shape"]] * 14 + [[]]


def test_a_weekly_offer_and_a_seasonal_drop_are_normal_after_two_weeks(source):
    kinds = []
    for index in range(15):
        rows = make_faulty_day(scale_prices(1 if index % 7 else 0.8), seed=100 + index)
        source.commit_day(
            [row for number, row in enumerate(rows) if row["store"] == "S02" or number % 3 == 0]
        )
        kinds.append(set(list_kinds(source.get_daily_status())))
    assert kinds[7] >= {"price_level", "volume"}
    assert kinds[14] == set()


def test_prices_in_cents_never_become_normal(source):
    for seed in range(100, 118):
        source.commit_day(make_faulty_day(scale_prices(100), seed))
    (anomaly,) = source.get_daily_status().anomalies
    assert (anomaly.kind, anomaly.stores) == ("price_level", ("S02",))
    assert "100% of its prices with the decimal point in the wrong place" in anomaly.text


@pytest.mark.parametrize(("action", "expected_status"), [("off", "trust"), ("fail", "stop")])
def test_the_contract_can_turn_a_rule_off_or_stop_on_it(source, action, expected_status):
    change_contract(source, actions={"price": "warn", "hours": action})
    source.commit_day(make_faulty_day(keep_rows(lambda _, time: not "12:00" <= time < "14:00")))
    assert source.get_daily_status().status == expected_status


def test_a_late_store_is_reported(source):
    for seed in range(100, 106):
        source.commit_day(make_day(seed), late=seed == 105)
    anomalies = source.get_daily_status(store="S02").anomalies
    assert anomalies[0].text == "S02 is late. It is usually on time."


@pytest.mark.parametrize("times", [("04:00", "04:30", "05:00"), ("23:00", "23:20", "23:40")])
def test_longer_opening_hours_are_not_an_anomaly(source, times):
    extra_sales = [{"price": 1.0, "product": "P00", "store": "S02", "time": time} for time in times]
    source.commit_day(make_day(99) + extra_sales)
    assert source.get_daily_status().status == "trust"


def test_a_later_start_that_loses_few_sales_is_not_an_anomaly():
    source = InMemorySource.from_trusted_rows()
    early_sale = make_priced_rows(1.0, product="P00", time="05:00")
    for seed in range(7):
        source.commit_day(early_sale + make_day(seed, ["S01"], blank_share=0))
    source.commit_day(make_day(7, ["S01"], blank_share=0))
    assert source.get_daily_status().status == "trust"


def test_a_peak_on_the_same_day_of_each_month_is_normal_the_third_time():
    source = InMemorySource.from_trusted_rows()
    kinds = []
    for day_index in range(69):
        day = MONDAY + timedelta(day_index)
        # Weeks that do not bear on the peaks are skipped, to keep the test fast.
        if day.day <= 8:
            source.day_index = day_index
            rows = make_day(day_index, ["S01"], blank_share=0)
            if day.day == 8:
                rows += make_priced_rows(1.0, product="P00", quantity=900)
            source.commit_day(rows)
        if day.day == 8:
            kinds.append(list_kinds(source.get_daily_status()))
    assert kinds == [["large_line"], ["large_line"], []]


def test_a_change_that_is_accepted_as_normal_is_no_longer_reported(source):
    for seed in (100, 101):
        source.commit_day(make_faulty_day(STOP_AT_NOON, seed))
    assert list_kinds(source.get_daily_status()) == ["hours"]
    decide_days(source, "new_normal", kind="hours", since=TODAY, stores=("S02",))
    assert source.get_daily_status(TODAY).status == "trust"
    for seed in range(102, 108):
        assert source.commit_day(make_faulty_day(STOP_AT_NOON, seed)).summary["unusual"] == []
        assert source.get_daily_status().status == "trust"

    source.commit_day(make_faulty_day(keep_rows(lambda _, time: time < "09:30"), 108))
    assert list_kinds(source.get_daily_status()) == ["hours"]


def test_accepting_one_change_hides_no_other_kind_and_no_other_store(source):
    decide_days(source, "new_normal", kind="hours", since=TODAY, stores=("S02",))
    rows = make_faulty_day(scale_prices(1.2))
    source.commit_day([row for row in rows if row["store"] == "S02" or row["time"] < "12:00"])
    stores = {anomaly.kind: anomaly.stores for anomaly in source.get_daily_status().anomalies}
    assert (stores["hours"], stores["price_level"]) == (("S01",), ("S02",))
