"""Turns anomalous days into review causes: one for a day, or one for a change that lasts."""

from dataclasses import dataclass, field
from datetime import date
from itertools import groupby
from typing import Any

import polars as pl

from kiosko_dq.anomalies import model
from kiosko_dq.anomalies.daily_status import DailyStatus
from kiosko_dq.anomalies.exemptions import EXPECTED, NEW_NORMAL
from kiosko_dq.anomalies.model import Anomaly
from kiosko_dq.contract.rule_kinds import RULE_KINDS
from kiosko_dq.review.cause_table import CAUSES_SCHEMA

DAY_COLUMN = ":day"
"""The `column` of an anomalous day's cause. No rule code can have a column of this name."""

_Cause = dict[str, Any]
"""One row of a frame in `CAUSES_SCHEMA`."""

# These reasons are about rows or files that have items of their own, or about the contract.
_KINDS_WITHOUT_ITEM = (model.CORRECTION, model.UNRESOLVED, model.UNCONFIRMED)
# An empty day is an item only if the contract lists stores, or after this many saved days.
_MIN_DAYS_BEFORE_GAP = 3
# Wrong prices can cause these anomalies, and then the price items already have their amount.
_PRICE_DRIVEN_KINDS = ("price_level", "revenue", "large_line")
# These rules compare with a fixed reference, so a different history would not change them.
_KINDS_WITHOUT_HISTORY = ("till_total", "copied_day", "new_store")


def list_anomaly_causes(status: DailyStatus) -> pl.DataFrame:
    """Return a row in `CAUSES_SCHEMA` for each anomaly of one day that needs a decision."""
    causes = [
        {
            "kind": anomaly.kind,
            "column": DAY_COLUMN,
            "value": str(status.day),
            "stores": sorted(anomaly.stores),
            "lines": status.scorecard.rows,
            "held": 0,
            "money": _get_unexplained_amount(anomaly, status.counts),
            "first_day": status.day,
            "last_day": status.day,
            "text": anomaly.text,
        }
        for anomaly in status.anomalies
        if _needs_item(anomaly, status)
    ]
    for cause in causes:
        if cause["kind"] == model.NOTHING_ARRIVED:
            cause["stores"] = status.missing_stores
    return pl.DataFrame(causes, CAUSES_SCHEMA)


def _needs_item(anomaly: Anomaly, status: DailyStatus) -> bool:
    if anomaly.kind == model.NOTHING_ARRIVED:
        sends_daily = status.contract.stores or status.history_day_count >= _MIN_DAYS_BEFORE_GAP
        return bool(status.missing_stores and sends_daily)
    # Without a series, nothing was compared: the anomaly only restates the flagged rows.
    is_early_warning = anomaly.kind == "faults" and anomaly.series is None
    return anomaly.kind not in _KINDS_WITHOUT_ITEM and not is_early_warning


def _get_unexplained_amount(anomaly: Anomaly, day_counts: pl.DataFrame) -> float:
    """Return the anomaly's amount, less what the items of the day's flagged rows already have."""
    if anomaly.kind == "faults" or not anomaly.amount:
        return 0
    if anomaly.kind not in _PRICE_DRIVEN_KINDS:
        return anomaly.amount
    if anomaly.stores:
        day_counts = day_counts.filter(pl.col("store").is_in(anomaly.stores))
    mispriced_amount = float((day_counts["overcharged"] + day_counts["undercharged"]).sum())
    return max(anomaly.amount - mispriced_amount, 0)


@dataclass
class _Streak:
    """Anomalies of one kind on consecutive days, each of which shares a store with the last."""

    causes: list[_Cause] = field(default_factory=list)

    def is_continued_by(self, cause: _Cause, previous_day: date | None) -> bool:
        last = self.causes[-1]
        if (last["kind"], last["last_day"]) != (cause["kind"], previous_day):
            return False
        shares_store = bool(set(last["stores"]) & set(cause["stores"]))
        return shares_store or not last["stores"] or not cause["stores"]


def group_anomaly_causes(anomaly_causes: pl.DataFrame, business_days: set[date]) -> pl.DataFrame:
    """Merge rows of `list_anomaly_causes`, and return the causes of the review items.

    An anomaly on consecutive `business_days` is one cause. The others are merged by day.
    """
    days = sorted(business_days.union(anomaly_causes["first_day"]))
    previous_days = dict(zip(days[1:], days, strict=False))
    streaks: list[_Streak] = []
    for cause in anomaly_causes.sort("first_day", "kind").iter_rows(named=True):
        previous_day = previous_days.get(cause["first_day"])
        continued = (streak for streak in streaks if streak.is_continued_by(cause, previous_day))
        # Each blocked file needs a replacement of its own.
        streak = next(continued, None) if cause["kind"] != model.BLOCKED else None
        if streak:
            streak.causes.append(cause)
        else:
            streaks.append(_Streak([cause]))

    causes = [_merge_streak(streak.causes) for streak in streaks if len(streak.causes) > 1]
    single_days = [streak.causes[0] for streak in streaks if len(streak.causes) == 1]
    for _, day_causes in groupby(single_days, key=lambda cause: cause["first_day"]):
        causes.append(_merge_day(list(day_causes)))
    return pl.DataFrame(causes, CAUSES_SCHEMA)


def _merge_streak(causes: list[_Cause]) -> _Cause:
    first = causes[0]
    last = causes[-1]
    return first | {
        "stores": _list_stores(causes),
        "lines": sum(cause["lines"] for cause in causes),
        "money": sum(cause["money"] for cause in causes),
        "last_day": last["last_day"],
        "text": f"{len(causes)} days, {first['first_day']} to {last['last_day']}: {last['text']}",
    }


def _merge_day(causes: list[_Cause]) -> _Cause:
    """Merge the anomalies of one day. Their amounts overlap, so the leading one's is kept."""
    causes = sorted(causes, key=lambda cause: (cause["kind"] != model.BLOCKED, -cause["money"]))
    texts = " ".join(cause["text"] for cause in causes)
    return causes[0] | {"stores": _list_stores(causes), "text": f"{causes[0]['value']}: {texts}"}


def _list_stores(causes: list[_Cause]) -> list[str]:
    """Return the stores of `causes`, or none if one of them concerns the whole day."""
    if not all(cause["stores"] for cause in causes):
        return []
    return sorted({store for cause in causes for store in cause["stores"]})


def list_day_choices(cause: _Cause) -> list[str]:
    """Return the choices for a row of `group_anomaly_causes`, apart from dismissing it."""
    kind = cause["kind"]
    if kind == model.BLOCKED:
        return []
    is_lasting = cause["first_day"] != cause["last_day"]
    if is_lasting and kind in RULE_KINDS and kind not in _KINDS_WITHOUT_HISTORY:
        return [NEW_NORMAL, EXPECTED]
    return [EXPECTED]
