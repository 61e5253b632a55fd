"""Which stores are expected to send sales on a day. The daily status and History both use this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kiosko_dq.anomalies.exemptions import is_expected, list_baseline_resets, remove_expected_stores
from kiosko_dq.anomalies.model import Anomaly, Deletion, MetricSeries
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.anomalies.thresholds import HISTORY_WINDOW_DAYS, MIN_HISTORY_DAYS, BoolArray
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.formatting import format_list

# A store that has sent nothing for longer than this has closed.
_MAX_SILENT_DAYS = 15
# From this many previous days of a weekday, a store is judged by that weekday alone.
_MIN_WEEKS = 2
# An expected store may have missed one such weekday in this many.
_WEEKS_PER_MISS = 4
# With fewer weeks, it must have had this many saved days, and may have missed one in this many.
_MIN_SAVED_DAYS = 3
_SAVED_DAYS_PER_MISS = 8
# New stores are not announced in a source that had some on more than this share of its days.
_MAX_OPENING_DAY_SHARE = 0.2


@dataclass(frozen=True)
class StoreCalendar:
    """Which stores sent sales on which days."""

    rule_set: RuleSet
    stores: list[str]
    day_ordinals: NDArray[np.int64]
    """The days on which anything was sent, ascending, as `date.toordinal` numbers them."""
    has_sent: BoolArray
    """A row for each day and a column for each store."""
    is_saved: BoolArray
    """Whether each day has a saved run, and not only trusted history."""

    @classmethod
    def from_partitions(cls, saved_partitions: pl.DataFrame, rule_set: RuleSet) -> StoreCalendar:
        """Build the calendar from the `store` and `day` of saved runs and of trusted history."""
        partitions = pl.concat(
            [
                saved_partitions.select("store", "day", is_saved=True),
                rule_set.history.volumes.select("store", "day", is_saved=False),
            ]
        ).drop_nulls("day")
        days = partitions.group_by("day").agg(pl.col("is_saved").any()).sort("day")
        stores = partitions["store"].drop_nulls().unique().sort()
        cells = partitions.select(pl.col("day", "store").rank("dense") - 1).drop_nulls()
        has_sent = np.zeros((days.height, len(stores)), bool)
        has_sent[cells["day"].to_numpy(), cells["store"].to_numpy()] = True
        return cls(
            rule_set=rule_set,
            stores=stores.to_list(),
            day_ordinals=np.array([day.toordinal() for day in days["day"]], np.int64),
            has_sent=has_sent,
            is_saved=days["is_saved"].to_numpy(),
        )

    def find_expected_stores(self, day: date) -> set[str]:
        """Return the contract's stores, and those that nearly always send on `day`'s weekday.

        A store whose absence a person has marked as expected is left out.
        """
        stores = set(self.rule_set.contract.stores)
        if not self.is_closed_on(day):
            stores |= self._find_regular_stores(day)
        return remove_expected_stores(self.rule_set.decisions, day, stores)

    def is_closure_expected(self, day: date) -> bool:
        """Return whether a person has marked `day` as expected, as a whole or for every store."""
        decisions = self.rule_set.decisions
        if is_expected(decisions, day):
            return True
        stores = set(self.stores)
        has_exempt_store = remove_expected_stores(decisions, day, stores) != stores
        return has_exempt_store and not self.find_expected_stores(day)

    def _find_regular_stores(self, day: date) -> set[str]:
        days_before = day.toordinal() - self.day_ordinals
        in_window = (days_before > 0) & (days_before <= HISTORY_WINDOW_DAYS)
        days_before = days_before[in_window]
        has_sent = self.has_sent[in_window]
        is_saved = self.is_saved[in_window]
        for first_day, decision in list_baseline_resets(self.rule_set.decisions, day):
            if decision.kind == "missing_store":
                is_before_change = days_before > (day - first_day).days
                has_sent[np.ix_(is_before_change, np.isin(self.stores, decision.stores))] = False
        is_same_weekday = days_before % 7 == 0
        has_opened = np.logical_or.accumulate(has_sent, axis=0)
        has_missed = has_opened & ~has_sent

        week_counts = has_opened[is_same_weekday].sum(axis=0)
        weekday_misses = has_missed[is_same_weekday].sum(axis=0)
        allowed_misses = np.where(
            week_counts > _MIN_WEEKS, (week_counts // _WEEKS_PER_MISS).clip(1), 0
        )
        saved_day_counts = has_opened[is_saved].sum(axis=0)
        saved_day_misses = has_missed[is_saved].sum(axis=0)
        sends_daily = (saved_day_counts >= _MIN_SAVED_DAYS) & (
            saved_day_misses <= saved_day_counts // _SAVED_DAYS_PER_MISS
        )
        # With a short history, a store that has sent on every saved day is expected on the next.
        sends_daily |= has_sent[is_saved].all(axis=0) & is_saved.any()
        is_regular = (weekday_misses <= allowed_misses) & (
            (week_counts >= _MIN_WEEKS) | sends_daily
        )
        is_regular &= has_sent[days_before <= _MAX_SILENT_DAYS].any(axis=0)
        return {self.stores[index] for index in np.flatnonzero(is_regular)}

    def is_closed_on(self, day: date) -> bool:
        """Return whether the whole source is closed on `day`'s weekday.

        It is if nothing was ever sent on that weekday, although in at least one week something was
        sent just before it and just after it.
        """
        days_before = day.toordinal() - self.day_ordinals
        offsets = set(days_before[(days_before > 0) & (days_before <= HISTORY_WINDOW_DAYS)])
        same_weekdays = range(7, HISTORY_WINDOW_DAYS + 1, 7)
        return offsets.isdisjoint(same_weekdays) and any(
            offsets & {offset + 1, offset + 2} and offsets & {offset - 1, offset - 2}
            for offset in same_weekdays
        )


def describe_new_stores(
    stores: pl.Series, previous_partitions: pl.DataFrame, rule_set: RuleSet, store_names: StoreNames
) -> Iterator[Anomaly]:
    """Yield one anomaly for those of `stores` that the source has never had before.

    `previous_partitions` has the `store` and the `day` of all saved partitions before this day.
    """
    day_count = previous_partitions["day"].n_unique()
    openings = previous_partitions.group_by("store").agg(pl.col("day").min())
    later_opening_count = openings["day"].n_unique() - 1
    if day_count < MIN_HISTORY_DAYS or later_opening_count > _MAX_OPENING_DAY_SHARE * day_count:
        return
    trusted_stores = rule_set.history.volumes["store"]
    known_stores = {*openings["store"], *trusted_stores, *rule_set.contract.stores}
    if new_stores := sorted(set(stores.drop_nulls()) - known_stores):
        predicate = "is a new store" if len(new_stores) == 1 else "are new stores"
        text = f"{store_names.format_stores(new_stores)} {predicate}, with no earlier sales."
        yield Anomaly("new_store", text, stores=tuple(new_stores))


def describe_deletions(deletions: Sequence[Deletion]) -> str:
    """Say which files were deleted, and who made the latest of `deletions`."""
    file_names = sorted({deletion.file_name for deletion in deletions})
    latest = max(deletions, key=lambda deletion: deletion.deleted_at)
    verb = "was" if len(file_names) == 1 else "were"
    author = f" by {latest.user}" if latest.user else ""
    return f"{format_list(file_names)} {verb} deleted{author} on {latest.deleted_at:%Y-%m-%d}."


def describe_missing_stores(
    stores: list[str], previous_metrics: pl.DataFrame, day: date, store_names: StoreNames
) -> Anomaly:
    """Return the anomaly for `stores` that sent nothing on `day`, with what they usually send.

    `previous_metrics` has `rows`, and optionally `revenue`, for each `store` and `day`.
    """
    window_start = day - timedelta(days=HISTORY_WINDOW_DAYS)
    history = previous_metrics.filter(
        pl.col("store").is_in(stores), pl.col("day").is_between(window_start, day, closed="left")
    )
    statement = f"{store_names.format_stores(stores)} sent nothing."
    if history.is_empty():
        subject = "It is" if len(stores) == 1 else "They are"
        text = f"{statement} {subject} expected on a {day:%A}."
        return Anomaly("missing_store", text, stores=tuple(stores))

    is_same_weekday = pl.col("day").dt.weekday() == day.isoweekday()
    metrics = pl.selectors.by_name("rows", "revenue", require_all=False)
    store_medians = (
        history.filter(is_same_weekday | ~is_same_weekday.any().over("store"))
        .group_by("store")
        .agg(metrics.median())
    )
    usual = store_medians.select(metrics.sum()).row(0, named=True)
    subject = "It usually sends" if len(stores) == 1 else "They usually send"
    daily_totals = history.group_by("day").agg(pl.col("rows").sum()).sort("day")
    row_counts = daily_totals["rows"].to_list()
    return Anomaly(
        "missing_store",
        f"{statement} {subject} about {usual['rows']:,.0f} rows on a {day:%A}.",
        stores=tuple(stores),
        amount=round(usual["revenue"], 2) if usual.get("revenue") else None,
        store_amounts={
            medians["store"]: medians.get("revenue") or 0
            for medians in store_medians.iter_rows(named=True)
        },
        series=MetricSeries(
            label="Rows",
            unit="rows",
            days=[*daily_totals["day"], day],
            values=[*row_counts, 0],
            low=min(row_counts),
            high=max(row_counts),
        ),
    )
