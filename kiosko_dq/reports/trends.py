"""The view model of the History page: a source's partition counts, aggregated over a period."""

from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from kiosko_dq.anomalies.partition_counts import (
    RowStates,
    list_business_days,
    select_comparable_partitions,
)
from kiosko_dq.anomalies.store_coverage import StoreCalendar
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import DIMENSIONS
from kiosko_dq.reports.scorecard_view import format_key_metrics
from kiosko_dq.rules.scorecard import CAUSE_PREFIX, MONEY_COLUMNS, Scorecard, compute_scores_by
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.formatting import format_money, format_percentage

_WEEK = timedelta(days=7)
_EDGE_MARGIN = timedelta(days=7)
_MAX_HEATMAP_STORES = 15
# The previous week is a fair comparison only if it has this many days with rows.
_MIN_DAYS_IN_WEEK = 3
# A smaller change in the share of usable rows is reported as steady.
_MIN_TREND_CHANGE = 0.005
_SUMMED_COLUMNS = pl.selectors.by_name(
    *("rows", "accepted", "quarantined", "blocked", "warned", "revenue"),
    *("withheld", "repeats", "duplicates"),
    *MONEY_COLUMNS,
    require_all=False,
) | pl.selectors.matches(f"^{CAUSE_PREFIX}|^({'|'.join(DIMENSIONS)})_(judged|flagged)$")


@dataclass(frozen=True)
class Trends:
    contract: Contract
    scorecard: Scorecard
    """The scorecard of the whole period. Here and below, duplicates do not count as rows."""
    day_scores: pl.DataFrame
    """The summed counts, `usable` and the score of each dimension, for each `day`."""
    store_scores: pl.DataFrame
    """The same for each `store`, the worst first."""
    partition_scores: pl.DataFrame
    """The same for each `store` and `day`, for the worst stores only."""
    missed_days: pl.DataFrame
    """`store`, `days_missed`, `last_missed` and `last_sent` for each store that missed a day."""
    empty_days: list[date]
    """The days on which nothing arrived, although the source is usually open."""
    store_names: StoreNames
    rule_change_days: list[date]
    headline: str

    @classmethod
    def from_counts(
        cls,
        counts: pl.DataFrame,
        rule_set: RuleSet,
        *,
        store: str | None = None,
        day_count: int | None = None,
    ) -> Trends:
        """Aggregate the last `day_count` days of `counts`, of which at least one row has a day."""
        dated = counts.drop_nulls("day")
        business_days = list_business_days(dated) or dated["day"].unique().sort().to_list()
        # A misdated sale would otherwise stretch the period over decades.
        dated = dated.filter(
            pl.col("day").is_between(
                business_days[0] - _EDGE_MARGIN, business_days[-1] + _EDGE_MARGIN
            )
        )
        selected = dated.select("store", "day", "rules", "saved_at", _SUMMED_COLUMNS)
        if store and store in selected["store"]:
            selected = selected.filter(store=store)
        last_day = selected.select(pl.col("day").max()).item()
        first_day = last_day - timedelta(days=day_count - 1) if day_count else date.min
        period = selected.filter(pl.col("day") >= first_day)
        # Runs in format 1 have no revenue, and a sum without theirs would be too low.
        if "revenue" in period and period.filter(pl.col("accepted") > 0)["revenue"].has_nulls():
            period = period.drop("revenue")

        period = _exclude_duplicates(period)
        store_counts = period.drop_nulls("store")
        store_scores = compute_scores_by(store_counts, "store")
        mispriced_amount = pl.col("overcharged") + pl.col("undercharged")
        store_scores = store_scores.sort("usable", -mispriced_amount, "store", nulls_last=True)
        worst_stores = store_counts.join(
            store_scores.head(_MAX_HEATMAP_STORES), on="store", how="semi"
        )
        day_scores = compute_scores_by(period, "day")
        business_day_scores = day_scores.filter(pl.col("day").is_in(business_days))
        calendar = StoreCalendar.from_partitions(select_comparable_partitions(dated), rule_set)
        period_start = max(first_day, business_days[0])
        calendar_days = pl.date_range(period_start, business_days[-1], eager=True).to_list()
        missed_days = _count_missed_days(dated, calendar, calendar_days)
        return cls(
            contract=rule_set.contract,
            scorecard=Scorecard.from_counts(period),
            day_scores=day_scores,
            store_scores=store_scores,
            partition_scores=compute_scores_by(worst_stores, "store", "day"),
            missed_days=missed_days.filter(store=store) if store else missed_days,
            empty_days=_list_empty_days(dated, calendar, calendar_days),
            store_names=StoreNames.from_counts(dated),
            rule_change_days=[day for day in _list_rule_change_days(selected) if day >= first_day],
            headline=_describe_trend(
                business_day_scores if business_day_scores.height else day_scores
            ),
        )

    @property
    def period_text(self) -> str:
        first_day, last_day = self.day_scores["day"].gather([0, -1])
        return str(last_day) if first_day == last_day else f"{first_day} to {last_day}"

    @property
    def assessed_dimensions(self) -> list[str]:
        return [dimension for dimension in DIMENSIONS if self.day_scores[dimension].count()]

    @property
    def key_metrics(self) -> dict[str, str]:
        has_revenue = self.contract.roles.price_column and "revenue" in self.day_scores
        row_states = RowStates.from_counts(self.day_scores) if has_revenue else None
        return format_key_metrics(self.scorecard, self.contract, row_states)

    def format_worst_stores(self, limit: int) -> pl.DataFrame:
        """Return a table of the `limit` worst stores, with headings and values for display."""
        stores = self.store_scores.head(limit)
        columns = {
            "Store": [self.store_names.format_store(store) for store in stores["store"]],
            "Usable": [format_percentage(share or 0) for share in stores["usable"]],
            "Quarantined": stores["quarantined"],
        }
        if "accuracy" in self.assessed_dimensions:
            amounts = stores["overcharged"] + stores["undercharged"]
            currency = self.contract.currency
            columns["Mispriced by"] = [format_money(amount, currency) for amount in amounts]
        return pl.DataFrame(columns)


def _exclude_duplicates(counts: pl.DataFrame) -> pl.DataFrame:
    """Return `counts` without dropped duplicates, so that a resend does not lower the quality."""
    return counts.with_columns(pl.col("rows", "quarantined", "duplicates") - pl.col("duplicates"))


def _list_rule_change_days(counts: pl.DataFrame) -> list[date]:
    """Return the days whose latest run used other rules than the previous day's latest run."""
    latest_rules = pl.col("rules").get(pl.col("saved_at").arg_max())
    daily_rules = counts.group_by("day").agg(latest_rules).sort("day")
    return daily_rules.filter(pl.col("rules") != pl.col("rules").shift())["day"].to_list()


def _list_empty_days(counts: pl.DataFrame, calendar: StoreCalendar, days: list[date]) -> list[date]:
    saved_days = set(counts["day"])
    return [
        day
        for day in days
        if day not in saved_days
        and not calendar.is_closed_on(day)
        and not calendar.is_closure_expected(day)
    ]


def _count_missed_days(
    counts: pl.DataFrame, calendar: StoreCalendar, days: list[date]
) -> pl.DataFrame:
    """Return `Trends.missed_days` for `days`, with the most recent miss first."""
    expected = pl.DataFrame(
        [(store, day) for day in days for store in calendar.find_expected_stores(day)],
        schema={"store": pl.String, "day": pl.Date},
        orient="row",
    )
    sent = counts.filter(pl.col("stray").fill_null(0) == 0).select("store", "day")
    last_sent = sent.group_by("store").agg(last_sent=pl.col("day").max())
    return (
        expected.join(sent, on=["store", "day"], how="anti")
        .group_by("store")
        .agg(days_missed=pl.len(), last_missed=pl.col("day").max())
        .join(last_sent, on="store", how="left")
        .sort("last_missed", "days_missed", "store", descending=[True, True, False])
    )


def _describe_trend(day_scores: pl.DataFrame) -> str:
    """Compare the last week with the week before or, failing that, recent days with the rest."""
    days = day_scores.filter(pl.col("rows") > 0)
    if days.is_empty():
        return "No row has arrived."
    if days.height == 1:
        percentage = format_percentage(_compute_usable_share(days))
        return f"{percentage} of rows were usable. One more day will show a direction."

    week_start = days["day"][-1] - _WEEK
    recent = days.filter(pl.col("day") > week_start)
    previous = days.filter(pl.col("day").is_between(week_start - _WEEK, week_start, "right"))
    recent_label = "in the last week"
    previous_label = "the week before"
    if previous.height < _MIN_DAYS_IN_WEEK:
        recent = days.tail(min(days.height // 2, _WEEK.days))
        previous = days.head(days.height - recent.height)
        recent_label = (
            f"in the last {recent.height} days on record"
            if recent.height > 1
            else "on the last day"
        )
        previous_label = (
            f"in the {previous.height} days before" if previous.height > 1 else "the day before"
        )

    recent_share = _compute_usable_share(recent)
    previous_share = _compute_usable_share(previous)
    if abs(recent_share - previous_share) < _MIN_TREND_CHANGE:
        trend = "steady"
    else:
        trend = "getting better" if recent_share > previous_share else "getting worse"
    return (
        f"Quality is {trend}: {format_percentage(recent_share)} of rows were usable "
        f"{recent_label}, {format_percentage(previous_share)} {previous_label}."
    )


def _compute_usable_share(day_scores: pl.DataFrame) -> float:
    return int(day_scores["accepted"].sum()) / int(day_scores["rows"].sum())
