from datetime import date, timedelta

import polars as pl
import pytest

from kiosko_dq.contract.rule_kinds import DIMENSIONS
from kiosko_dq.reports.trend_charts import build_partition_heatmap
from kiosko_dq.reports.trends import Trends
from kiosko_dq.rules.scorecard import MONEY_COLUMNS
from kiosko_dq.ruleset.rule_set import RuleSet
from tests.sales import make_kiosko_contract

MONDAY = date(2026, 8, 3)
ZERO_COLUMNS = ["duplicates", "blocked", "warned", "stray", *MONEY_COLUMNS]
ZERO_COLUMNS += [f"{name}_{part}" for name in DIMENSIONS for part in ("judged", "flagged")]


def make_trends(partitions, stores=(), **columns):
    """Each partition is a store, a day index, and how many of its 100 rows are quarantined."""
    rows = [
        {
            "store": store,
            "day": MONDAY + timedelta(day),
            "quarantined": quarantined,
            "accepted": 100 - quarantined,
        }
        | {"rows": 100, "rules": "", "saved_at": "", **dict.fromkeys(ZERO_COLUMNS, 0)}
        for store, day, quarantined in partitions
    ]
    counts = pl.DataFrame(rows).with_columns(**columns)
    return Trends.from_counts(counts, RuleSet(make_kiosko_contract(stores=stores)))


@pytest.mark.parametrize(
    ("quarantined", "expected_text"),
    [
        ([10], "90.0% of rows were usable. One more day"),
        ([10, 2], "better: 98.0% of rows were usable on the last day, 90.0% the day before."),
        ([0, 0, 0, 4, 6], "worse: 95.0% of rows were usable in the last 2 days on record, 100%"),
        ([50] * 7 + [1] * 14, "steady: 99.0% of rows were usable in the last week, 99.0% the week"),
    ],
)
def test_the_trend_is_reported_from_the_second_day(quarantined, expected_text):
    assert expected_text in make_trends(("A", *entry) for entry in enumerate(quarantined)).headline


def test_a_store_misses_only_the_days_on_which_it_usually_sends():
    always = [("A", day, 0) for day in range(28)]
    closed_on_sundays = [("B", day, 0) for day in range(28) if day % 7 < 6 and day != 9]
    # The first Sunday is a miss too: until then, B had sent on every day.
    missed_days = make_trends(always + closed_on_sundays).missed_days
    assert missed_days["store", "days_missed", "last_missed"].rows() == [
        ("B", 2, date(2026, 8, 12))
    ]


@pytest.mark.parametrize(("first_revenue", "expected_text"), [(5.0, "12.00"), (None, None)])
def test_revenue_is_shown_only_if_every_run_has_it(first_revenue, expected_text):
    trends = make_trends([("A", 0, 0), ("A", 1, 0)], revenue=pl.Series([first_revenue, 7.0]))
    assert trends.key_metrics.get("Revenue") == expected_text


def test_a_store_that_the_contract_lists_misses_every_day_without_sales():
    missed_days = make_trends([("A", day, 0) for day in range(3)], stores=["Z"]).missed_days
    assert missed_days.rows() == [("Z", 3, date(2026, 8, 5), None)]


def test_a_day_on_which_nothing_arrived_is_missed_by_every_store():
    trends = make_trends((store, day, 0) for store in "AB" for day in range(10) if day != 8)
    assert trends.empty_days == [date(2026, 8, 11)]
    assert trends.missed_days["store", "days_missed"].rows() == [("A", 1), ("B", 1)]


def test_a_sale_that_is_dated_decades_ahead_does_not_move_the_period():
    partitions = [("A", 0, 0), ("A", 1, 0), ("A", 17_000, 0)]
    trends = make_trends(partitions, rows=pl.Series([100, 100, 1]))
    assert trends.period_text == "2026-08-03 to 2026-08-04"


def test_dropped_duplicates_do_not_lower_the_trend():
    trends = make_trends([("A", 0, 0), ("A", 1, 40)], duplicates=pl.Series([0, 40]))
    assert trends.headline.startswith("Quality is steady: 100% of rows were usable")
    assert trends.key_metrics["Usable rows"] == "100%"
    assert trends.day_scores["usable"].to_list() == [1, 1]


def test_dropped_duplicates_do_not_lower_a_store():
    trends = make_trends([("A", 0, 40), ("B", 0, 5)], duplicates=pl.Series([40, 0]))
    assert trends.store_scores["store", "usable"].rows() == [("B", 0.95), ("A", 1.0)]


def test_a_store_day_is_red_at_80_percent_or_less_and_green_at_100():
    trends = make_trends([("S01", 0, 50), ("S01", 1, 20), ("S02", 0, 0)])
    squares = build_partition_heatmap(trends).data[0]
    colors = dict(zip(map(tuple, squares.customdata), squares.marker.color, strict=True))
    assert colors == {
        ("2026-08-03", "S01"): "rgb(214, 69, 61)",
        ("2026-08-04", "S01"): "rgb(214, 69, 61)",
        ("2026-08-03", "S02"): "rgb(169, 216, 196)",
    }
