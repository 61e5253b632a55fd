"""Detects a feed that has stopped: an expected day whose file is overdue."""

from datetime import date, datetime, time, timedelta

import polars as pl

from kiosko_dq.anomalies.model import OVERDUE, Anomaly
from kiosko_dq.anomalies.store_coverage import StoreCalendar
from kiosko_dq.contract.model import Contract
from kiosko_dq.table.time_zones import load_zone

_DAY = timedelta(days=1)
# The interval between deliveries is estimated from this many arrival dates, at least and at most.
_MIN_ARRIVAL_DATES = 3
_MAX_ARRIVAL_DATES = 10


def detect_overdue_day(
    counts: pl.DataFrame, calendar: StoreCalendar, *, latest_day: date, now: datetime
) -> Anomaly | None:
    """Return an anomaly if the first expected day after `latest_day` should have arrived by `now`.

    A source whose latest day has no `arrival` time is a back-fill, and is never overdue.
    """
    if not counts.filter(day=latest_day)["arrival"].count():
        return None
    contract = calendar.rule_set.contract
    day = latest_day + _estimate_delivery_interval(counts)
    while day <= now.date() and _compute_deadline(day, contract) < now:
        if not calendar.is_closed_on(day) and not calendar.is_closure_expected(day):
            return Anomaly(
                OVERDUE,
                f"The feed has stopped. No sales have arrived for any day after {latest_day}, and "
                f"{day:%A} {day} was due by {_compute_deadline(day, contract):%Y-%m-%d %H:%M}.",
            )
        day += _DAY
    return None


def _compute_deadline(day: date, contract: Contract) -> datetime:
    """Return the end of the business `day` plus the freshness limit, in the contract's zone."""
    midnight = datetime.combine(day + _DAY, time(), load_zone(contract.time_zone))
    return midnight + timedelta(hours=contract.day_starts_at + contract.freshness_hours)


def _estimate_delivery_interval(counts: pl.DataFrame) -> timedelta:
    """Return the usual time between deliveries: a day, or a week for a weekly export."""
    arrivals = counts["arrival"].drop_nulls().unique()
    dates = arrivals.str.head(len("YYYY-MM-DD")).str.to_date("%Y-%m-%d").unique().sort()
    if len(dates) < _MIN_ARRIVAL_DATES:
        return _DAY
    intervals = dates.tail(_MAX_ARRIVAL_DATES).diff().drop_nulls().sort()
    lower_median: timedelta = intervals[(len(intervals) - 1) // 2]
    return lower_median
