"""What makes a day complete: its stores, its quarantined rows, its totals and its arrival."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from kiosko_dq.anomalies.daily_status import compute_daily_status
from kiosko_dq.anomalies.exemptions import get_day_item_id, list_day_decisions
from kiosko_dq.anomalies.model import Deletion
from tests.anomalies.trading_days import TODAY, decide_days, list_kinds, make_day
from tests.validation.in_memory_source import CONTRACT, MONDAY, InMemorySource, make_priced_rows


def make_store_rows(*stores, **cells):
    return [{"price": 1.2, "store": store, **cells} for store in stores]


def test_a_store_that_sent_on_every_earlier_day_is_expected_from_the_second_day():
    source = InMemorySource.from_trusted_rows()
    source.commit_day(make_store_rows("A", "B"))
    source.commit_day(make_store_rows("A", "C"))
    source.commit_day(make_store_rows("A"))
    second_day = source.get_daily_status(MONDAY + timedelta(1))
    assert (second_day.status, second_day.missing_stores) == ("look", ["B"])
    assert source.get_daily_status().missing_stores == []


def test_a_store_in_the_contract_is_expected_from_the_first_day():
    source = InMemorySource.from_trusted_rows(stores=["S01", "S09"])
    source.commit_day(make_priced_rows(1.2))
    status = source.get_daily_status()
    assert (status.status, status.missing_stores) == ("look", ["S09"])


def test_a_store_is_not_expected_on_the_weekday_on_which_it_closes():
    source = InMemorySource.from_trusted_rows()
    for index in range(21):
        source.commit_day(
            make_store_rows("S01") if index % 7 == 6 else make_store_rows("S01", "S02")
        )
    assert source.get_daily_status().missing_stores == []
    source.commit_day(make_store_rows("S01"))
    assert source.get_daily_status().missing_stores == ["S02"]


def test_a_single_shop_is_not_expected_on_the_weekday_on_which_it_closes():
    source = InMemorySource.from_trusted_rows()
    for _ in range(2):
        for _ in range(6):
            source.commit_day(make_priced_rows(1.2))
        source.day_index += 1
    assert source.get_daily_status(MONDAY + timedelta(13)).missing_stores == []
    assert source.get_daily_status(MONDAY + timedelta(14)).missing_stores == ["S01"]


def test_a_decision_concerns_only_its_own_days(source):
    decide_days(source, "expected", item="holiday", since=TODAY, until=TODAY)
    decide_days(source, "new_normal", item="change", kind="hours", since=TODAY)
    items_by_day = [
        [decision.item for decision in list_day_decisions(source.rule_set.decisions, day)]
        for day in (TODAY - timedelta(1), TODAY, TODAY + timedelta(1))
    ]
    assert items_by_day == [[], ["holiday", "change"], ["change"]]


def test_a_store_that_is_accepted_as_closed_is_no_longer_expected(source):
    source.commit_day(make_day(99, ["S01"]))
    decide_days(source, "new_normal", kind="missing_store", since=TODAY, stores=("S02",))
    source.commit_day(make_day(100, ["S01"]))
    assert source.get_daily_status().status == "trust"


def test_a_new_store_is_announced_once(source):
    kinds = []
    for seed in range(100, 103):
        source.commit_day(make_day(seed, ["S01", "S02", "S03"]))
        kinds.append(list_kinds(source.get_daily_status()))
    assert kinds == [["new_store"], [], []]


def test_a_day_with_nothing_or_with_a_blocked_file_stops(source):
    empty_day = source.get_daily_status(TODAY)
    assert (empty_day.status, empty_day.missing_stores) == ("stop", ["S01", "S02"])
    source.commit_day(make_priced_rows("", ""))
    status = source.get_daily_status()
    assert (status.status, status.anomalies[0].kind) == ("stop", "blocked")


def test_a_sale_just_past_midnight_makes_no_new_day(source):
    source.commit_day(make_priced_rows(1.0, time="00:04", product="P00"))
    status = source.get_daily_status()
    assert (status.day, status.status) == (TODAY - timedelta(1), "trust")


def test_a_store_with_only_an_overnight_sale_has_not_sent(source):
    source.commit_day(make_priced_rows(1.0, time="00:04", product="P00"))
    is_stray = (pl.col("day") == TODAY).cast(pl.Int64)
    counts = source.history.partition_counts.with_columns(stray=is_stray)
    status = compute_daily_status(counts, source.rule_set, TODAY)
    assert (status.status, status.stores, status.missing_stores) == ("stop", [], ["S01", "S02"])


def test_a_sale_that_is_dated_decades_ahead_is_not_the_latest_day(source):
    source.day_index = 17_000
    source.commit_day(make_priced_rows(1.0, product="P00"))
    assert source.get_daily_status().day == TODAY - timedelta(1)


@pytest.mark.parametrize(
    ("quarantined_rows", "expected_kinds"),
    [
        (make_priced_rows(1.0, product=""), []),
        (make_priced_rows(0.1, 0.1, product=""), ["unresolved"]),
        (make_priced_rows(1.5, product=""), ["unresolved"]),
    ],
    ids=["at the limit", "too many rows", "too much money"],
)
def test_quarantined_rows_are_limited_by_count_and_by_amount(quarantined_rows, expected_kinds):
    source = InMemorySource.from_trusted_rows()
    source.commit_day(make_priced_rows(*[1.0] * 99) + quarantined_rows)
    status = source.get_daily_status()
    assert list_kinds(status) == expected_kinds
    assert status.to_json()["quarantined_amount"] == sum(row["price"] for row in quarantined_rows)


def test_a_large_quarantine_never_becomes_normal_and_cannot_be_expected():
    source = InMemorySource.from_trusted_rows()
    for seed in range(17):
        source.commit_day(make_day(seed, ["S01"], blank_share=0.33))
    assert list_kinds(source.get_daily_status()) == ["unresolved"]
    decide_days(source, "expected", since=MONDAY, until=MONDAY + timedelta(30))
    assert list_kinds(source.get_daily_status()) == ["unresolved"]


def test_lateness_is_not_named_as_a_cause_of_a_quarantine():
    source = InMemorySource.from_trusted_rows()
    source.commit_day(make_priced_rows(1.2, 1.2))
    source.commit_day(make_priced_rows(1.2, ""), late=True)
    assert source.get_daily_status(MONDAY).status == "trust"
    (anomaly,) = source.get_daily_status().anomalies
    assert anomaly.text == "1 row is quarantined, 50.0% of the rows: missing value."


def test_widespread_warnings_are_a_reason_while_the_history_is_short():
    source = InMemorySource.from_trusted_rows(make_priced_rows(*[1.2] * 10))
    source.commit_day(make_priced_rows(*[1.2] * 19, 120))
    source.commit_day(make_priced_rows(*[120] * 20))
    assert source.get_daily_status(MONDAY).status == "trust"
    status = source.get_daily_status()
    assert (list_kinds(status), status.usual_scores) == (["faults"], {})


def test_dropped_duplicates_are_a_note_and_not_a_reason():
    source = InMemorySource.from_trusted_rows(key={"columns": ["order"]})
    for seed in range(7):
        rows = make_day(seed, ["S01"], blank_share=0)
        rows = [row | {"order": f"{seed}-{index:03}"} for index, row in enumerate(rows)]
        source.commit_day(rows + rows[:80] if seed == 6 else rows)
    status = source.get_daily_status()
    assert (status.status, status.row_states.duplicate_count) == ("trust", 80)
    assert status.notes[0].startswith("S01 sent 80 rows again.")


def test_a_contract_with_an_unconfirmed_role_is_never_trusted():
    source = InMemorySource.from_trusted_rows(unconfirmed=["price"])
    source.commit_day(make_priced_rows(1.2))
    decide_days(source, "expected", since=MONDAY)
    assert list_kinds(source.get_daily_status()) == ["unconfirmed"]


def test_a_day_that_is_marked_as_expected_is_trusted(source):
    source.commit_day(make_day(99, ["S01"]))
    decide_days(source, "expected", item=get_day_item_id(TODAY))
    assert source.get_daily_status().status == "trust"


def test_an_expected_range_covers_only_its_days_and_its_stores(source):
    decide_days(source, "expected", since=TODAY, until=TODAY + timedelta(1), stores=("S02",))
    missing_stores = []
    for seed, store in enumerate(["S01", "S02", "S01"], start=100):
        source.commit_day(make_day(seed, [store]))
        missing_stores.append(source.get_daily_status().missing_stores)
    assert missing_stores == [[], ["S01"], ["S02"]]


def test_accepted_and_quarantined_amounts_are_compared_with_the_control_totals():
    source = InMemorySource.from_trusted_rows(max_unresolved=1)
    source.commit_day(
        make_priced_rows(10.0)
        + make_priced_rows(5.0, product="")
        + make_priced_rows(7.0, store="S02")
    )
    totals = pl.DataFrame({"store": ["S01", "S02"], "day": MONDAY, "total": [15.0, 9.5]})
    (anomaly,) = source.get_daily_status(control_totals=totals).anomalies
    assert (anomaly.kind, anomaly.stores, anomaly.amount) == ("till_total", ("S02",), 2.5)


def test_a_deleted_file_is_not_reported_as_never_sent(source):
    source.commit_day(make_day(99, ["S01"]))
    deleted_at = datetime(2026, 6, 20, tzinfo=UTC)
    tomorrow = TODAY + timedelta(1)
    deletions = [Deletion("S02", day, "s02.csv", "ana", deleted_at) for day in (TODAY, tomorrow)]
    (missing_store,) = source.get_daily_status(deletions=deletions).anomalies
    (empty_day,) = source.get_daily_status(tomorrow, deletions=deletions).anomalies
    assert empty_day.text == "s02.csv was deleted by ana on 2026-06-20."
    assert missing_store.text == f"The sales of S02 are missing. {empty_day.text}"


def test_reasons_name_stores_and_json_keeps_their_ids():
    source = InMemorySource.from_trusted_rows(
        columns=CONTRACT.columns | {"location": {}},
        roles=dict(CONTRACT.roles) | {"store_name": "location"},
    )
    astoria = make_store_rows("3", location="Astoria")
    source.commit_day(
        make_store_rows("8", location="")
        + make_store_rows("5", location="Lower Manhattan")
        + astoria
    )
    source.commit_day(astoria)
    (anomaly,) = source.get_daily_status().to_json()["unusual"]
    assert anomaly["text"].startswith("Lower Manhattan, Store 8 sent nothing.")
    assert anomaly["stores"] == ["5", "8"]


class TestOverdueFeed:
    """The last saved day is 15 June. The 16th ends at midnight, and is due 24 hours later."""

    DEADLINE = datetime(2026, 6, 18, tzinfo=UTC)
    JUST_AFTER = DEADLINE + timedelta(minutes=1)

    def compute_status(self, source, now, day=None, arrival=None):
        nightly = (pl.col("day") + timedelta(1)).dt.to_string("%Y-%m-%dT01:00:00+00:00")
        counts = source.history.partition_counts
        counts = counts.with_columns(arrival=nightly if arrival is None else arrival)
        return compute_daily_status(counts, source.rule_set, day, now=now)

    def test_the_latest_day_stops_once_the_next_is_overdue(self, source):
        assert self.compute_status(source, self.DEADLINE).status == "trust"
        status = self.compute_status(source, self.JUST_AFTER)
        assert (status.status, list_kinds(status)) == ("stop", ["overdue"])
        assert "Tuesday 2026-06-16 was due by 2026-06-18 00:00" in status.anomalies[0].text

    def test_a_named_day_and_a_backfill_are_unaffected(self, source):
        unknown = pl.lit(None, pl.String)
        assert self.compute_status(source, self.JUST_AFTER, TODAY - timedelta(1)).status == "trust"
        assert self.compute_status(source, self.JUST_AFTER, arrival=unknown).status == "trust"

    def test_an_expected_closure_is_not_overdue(self, source):
        decide_days(source, "expected", since=TODAY, until=TODAY + timedelta(2))
        assert self.compute_status(source, self.JUST_AFTER + timedelta(2)).status == "trust"
        assert self.compute_status(source, self.JUST_AFTER + timedelta(3)).status == "stop"

    def test_a_weekly_feed_is_overdue_only_after_a_week(self, source):
        weekly = pl.col("day").dt.truncate("1w").dt.to_string("%Y-%m-%dT23:00:00+00:00")
        for delay, expected_status in ((5, "trust"), (6, "stop")):
            now = self.JUST_AFTER + timedelta(delay)
            assert self.compute_status(source, now, arrival=weekly).status == expected_status
