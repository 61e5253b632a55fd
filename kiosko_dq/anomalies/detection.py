"""Compares each partition with the same store's previous days, and describes the anomalies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from kiosko_dq.anomalies import thresholds
from kiosko_dq.anomalies.exemptions import list_baseline_resets
from kiosko_dq.anomalies.frequent_values import ValueSurge, find_value_surge
from kiosko_dq.anomalies.metric_names import (
    ASSESSED_PRICE_COUNT,
    DECIMAL_SHIFT_COUNT,
    FIRST_SALE_MINUTE,
    LAST_SALE_MINUTE,
)
from kiosko_dq.anomalies.missing_hours import detect_missing_hours
from kiosko_dq.anomalies.model import ALL_STORES, Anomaly, format_clock_time, round_amount
from kiosko_dq.anomalies.monitor_model import MIN_SAMPLE_SIZE, Monitor
from kiosko_dq.anomalies.monitors import MIN_REVENUE
from kiosko_dq.anomalies.partition_history import MetricTable, PartitionHistory
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.anomalies.thresholds import BoolArray, FloatArray, IndexArray
from kiosko_dq.contract.model import Contract
from kiosko_dq.ruleset.decisions import DecisionLog
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.formatting import format_count, format_money, format_percentage

_SUPPRESSED_KINDS_BY_CAUSE = {
    "clock": {"hours"},
    "hours": {"volume", "revenue"},
    "volume": {"revenue"},
    "large_line": {"revenue", "large_quantity"},
    "price_level": {"revenue"},
    "sign": {"revenue"},
}
"""For each kind of anomaly, the kinds that are its consequences and are not reported beside it."""

# Every margin is multiplied by 1 + _MARGIN_GROWTH × ln(number of stores).
_MARGIN_GROWTH = 0.12
# Above this share of decimal shifts, a store's prices are in the wrong unit.
_MAX_DECIMAL_SHIFT_SHARE = 0.3
# A clock shift moves the first and the last sale by at least this ratio of the mean's shift.
_MIN_EDGE_SHIFT_RATIO = 0.5


class PartitionComparison(NamedTuple):
    is_volume_assessed: bool
    anomalies: list[Anomaly]


@dataclass(frozen=True)
class PartitionDetector:
    """Compares each current partition with the store's days in the history window before it."""

    rule_set: RuleSet
    table: MetricTable
    """The current partitions, followed by the previous ones of their stores in day order."""
    history_indexes: Mapping[str | None, IndexArray]
    """The rows of `table` that are previous or trusted days of each store."""
    store_days: pl.DataFrame
    """The `store`, `day` and `is_trusted` of the previous partitions of all stores."""

    @classmethod
    def from_metrics(
        cls,
        current_metrics: pl.DataFrame,
        previous_metrics: pl.DataFrame,
        rule_set: RuleSet,
        store_names: StoreNames,
    ) -> PartitionDetector:
        """Both frames have the partition counts and metrics, with a row for each `store` and `day`.

        The trusted history of `rule_set` adds the row counts of further days.
        """
        frames = [
            previous_metrics.with_columns(is_trusted=False),
            rule_set.history.volumes.with_columns(is_trusted=True),
        ]
        history = pl.concat(frames, how="diagonal_relaxed").drop_nulls("day")
        store_days = history.select("store", "day", "is_trusted")
        history = history.join(current_metrics, on="store", how="semi", nulls_equal=True)
        history = history.sort("day", "is_trusted")
        indexes = (
            history.with_row_index(offset=current_metrics.height).group_by("store").agg("index")
        )
        frame = pl.concat([current_metrics, history], how="diagonal_relaxed")
        return cls(
            rule_set=rule_set,
            table=MetricTable(frame, rule_set.contract, store_names),
            history_indexes={store: np.array(rows, np.intp) for store, rows in indexes.iter_rows()},
            store_days=store_days,
        )

    def compare_partition(self, index: int) -> PartitionComparison:
        """Return the result for the row `index` of the current metrics."""
        table = self.table
        store = table.stores[index]
        if store not in self.history_indexes or np.isnan(table.day_numbers[index]):
            return PartitionComparison(False, [])
        indexes = self.history_indexes[store]
        offsets = table.day_numbers[index] - table.day_numbers[indexes]
        is_in_window = (offsets > 0) & (offsets <= thresholds.HISTORY_WINDOW_DAYS)
        indexes = indexes[is_in_window | table.is_trusted[indexes]]
        # Of a day that is both saved and trusted, the saved one is first.
        indexes = indexes[np.unique(table.day_numbers[indexes], return_index=True)[1]]
        if len(indexes) < thresholds.MIN_SAME_WEEKDAYS:
            return PartitionComparison(False, [])
        margin_factor = self._get_margin_factor(table.get_day(index))
        partition = PartitionHistory(table, store, index, indexes, margin_factor)
        anomalies = _detect_anomalies(partition, self.rule_set.decisions)
        return PartitionComparison(partition.volume_range is not None, anomalies)

    def mark_anomalous(self, index: int) -> None:
        """Record that the current partition `index` has an anomaly, for the days after it."""
        table = self.table
        indexes = self.history_indexes.get(table.stores[index], np.arange(0))
        table.was_anomalous[indexes[table.day_numbers[indexes] == table.day_numbers[index]]] = True

    def _get_margin_factor(self, day: date) -> float:
        """Return the factor for the number of stores in the history of `day`."""
        if day not in self._margin_factors:
            window_start = day - timedelta(thresholds.HISTORY_WINDOW_DAYS)
            is_in_window = pl.col("day").is_between(window_start, day, closed="left")
            stores = self.store_days.filter(is_in_window | pl.col("is_trusted"))["store"]
            self._margin_factors[day] = 1 + _MARGIN_GROWTH * np.log(stores.n_unique())
        return self._margin_factors[day]

    @cached_property
    def _margin_factors(self) -> dict[date, float]:
        return {}


def _detect_anomalies(partition: PartitionHistory, decisions: DecisionLog) -> list[Anomaly]:
    anomalies = _run_detectors(partition)
    for first_day, decision in list_baseline_resets(decisions, partition.day):
        # A change in one store also changes the chain's aggregate.
        if not decision.stores or partition.store in (*decision.stores, ALL_STORES):
            kinds = {decision.kind, *_SUPPRESSED_KINDS_BY_CAUSE.get(decision.kind, ())}
            since_change = _run_detectors(partition.restart_at(first_day))
            anomalies = [anomaly for anomaly in anomalies if anomaly.kind not in kinds]
            anomalies += [anomaly for anomaly in since_change if anomaly.kind in kinds]
    suppressed = {
        kind for anomaly in anomalies for kind in _SUPPRESSED_KINDS_BY_CAUSE.get(anomaly.kind, ())
    }
    # A rule that is set to `fail` withholds rows, so a mere warning must not hide it.
    suppressed = {kind for kind in suppressed if partition.contract.get_action(kind) != "fail"}
    stores = (partition.store,) if partition.store else ()
    return [
        replace(anomaly, stores=stores) for anomaly in anomalies if anomaly.kind not in suppressed
    ]


def _run_detectors(partition: PartitionHistory) -> list[Anomaly]:
    anomalies = list(_detect_volume_anomaly(partition))
    if len(partition.reference_indexes) >= thresholds.MIN_HISTORY_DAYS:
        anomalies += _detect_decimal_shifts(partition)
        anomalies += _detect_monitor_anomalies(partition)
        anomalies += detect_missing_hours(partition)
    return anomalies


def _detect_volume_anomaly(partition: PartitionHistory) -> Iterator[Anomaly]:
    volume_range = partition.volume_range
    row_counts = partition.table.row_counts
    row_count = row_counts[partition.index]
    # Rounding keeps a count that is exactly at the contract's limit outside the range.
    if volume_range is None or round(volume_range.low, 6) < row_count < round(volume_range.high, 6):
        return
    yield Anomaly(
        "volume",
        f"{partition.subject} has {format_count(int(row_count), 'row')} on {partition.day}. "
        f"It usually has about {volume_range.median:,.0f}.",
        amount=partition.estimate_amount(abs(row_count - volume_range.median)),
        series=partition.build_series(
            "Rows",
            "rows",
            row_counts,
            indexes=partition.window_indexes,
            low=volume_range.low,
            high=volume_range.high,
        ),
    )


def _detect_decimal_shifts(partition: PartitionHistory) -> Iterator[Anomaly]:
    """Detect prices in the wrong unit, such as cents. They are reported regardless of history."""
    metrics = partition.table.metrics
    index = partition.index
    if DECIMAL_SHIFT_COUNT not in metrics or partition.contract.get_action("price_level") == "off":
        return
    shares = metrics[DECIMAL_SHIFT_COUNT] / metrics[ASSESSED_PRICE_COUNT].clip(MIN_SAMPLE_SIZE)
    if shares[index] > _MAX_DECIMAL_SHIFT_SHARE:
        percentage = format_percentage(
            metrics[DECIMAL_SHIFT_COUNT][index] / metrics[ASSESSED_PRICE_COUNT][index]
        )
        yield Anomaly(
            "price_level",
            f"{partition.subject} has {percentage} of its prices with the decimal point in the "
            "wrong place. They are 10, 100 or 1,000 times off.",
            amount=round_amount(metrics["overcharged"][index] + metrics["undercharged"][index]),
            series=partition.build_series(
                "The share of prices with a shifted decimal point",
                "share",
                shares,
                indexes=partition.window_indexes,
                high=_MAX_DECIMAL_SHIFT_SHARE,
            ),
        )


def _detect_monitor_anomalies(partition: PartitionHistory) -> Iterator[Anomaly]:
    matrix = partition.table.monitor_matrix
    if not matrix.monitors:
        return
    indexes = partition.reference_indexes
    margin_factor = partition.margin_factor
    values = matrix.values[partition.index]
    history = matrix.values[indexes]
    rise_margins, fall_margins = matrix.compute_margins(partition.index, indexes, margin_factor)

    is_same_weekday = partition.is_same_weekday(indexes)
    uses_weekday = matrix.is_weekly & (is_same_weekday.sum() >= thresholds.MIN_WEEKS_FOR_RANGE)
    is_reference = is_same_weekday[:, None] | ~uses_weekday
    ranges = thresholds.compute_normal_ranges(
        np.where(is_reference, history, np.nan),
        rise_margins=rise_margins,
        fall_margins=fall_margins,
        upper_limits=matrix.upper_limits,
        margin_factor=margin_factor,
    )
    is_anomalous = (values < ranges.low) | (values > ranges.high)
    is_anomalous &= np.count_nonzero(~np.isnan(history), axis=0) >= thresholds.MIN_HISTORY_DAYS

    def is_close_to_all(reference_values: FloatArray) -> BoolArray:
        is_close = (values >= reference_values - fall_margins) & (
            values <= reference_values + rise_margins
        )
        return np.asarray(is_close.all(axis=0))

    # A Tuesday offer is normal if the last two Tuesdays had it. For a weekly monitor, such as a
    # quiet Sunday's revenue, a single previous week is enough.
    last_weeks = history[is_same_weekday][-2:]
    has_enough_weeks = len(last_weeks) >= np.where(matrix.is_weekly, 1, 2)
    is_anomalous &= ~(is_close_to_all(last_weeks) & has_enough_weeks)
    # A peak on the same day of each month is normal from the third month.
    last_months = matrix.values[partition.monthly_indexes]
    if len(last_months) == 2:
        is_anomalous &= ~is_close_to_all(last_months)

    for monitor_index in np.flatnonzero(is_anomalous):
        monitor = matrix.monitors[monitor_index]
        reference_indexes = indexes[is_reference[:, monitor_index]]
        median = monitor.from_comparison_scale(ranges.median[monitor_index])
        anomaly = _describe_anomaly(partition, monitor, median, reference_indexes)
        if anomaly:
            series = partition.build_series(
                monitor.label,
                monitor.unit,
                monitor.values,
                indexes=reference_indexes,
                low=monitor.from_comparison_scale(ranges.low[monitor_index]),
                high=monitor.from_comparison_scale(ranges.high[monitor_index]),
            )
            yield replace(anomaly, column=monitor.column, series=series)


def _describe_anomaly(
    partition: PartitionHistory, monitor: Monitor, median: float, reference_indexes: IndexArray
) -> Anomaly | None:
    """Describe a value outside its normal range, or return None if it needs no attention."""
    contract = partition.contract
    value = float(monitor.values[partition.index])
    amount = None if monitor.amounts is None else float(monitor.amounts[partition.index])
    if monitor.is_freshness_monitor and partition.store != ALL_STORES:
        return Anomaly(monitor.kind, f"{partition.subject} is late. It is usually on time.")
    if monitor.kind == "clock" and not _is_clock_shift(
        partition, value - median, reference_indexes
    ):
        return None
    if monitor.kind == "large_line" and not amount:
        return None
    if monitor.kind == "revenue":
        value = 0 if value <= MIN_REVENUE else value
        amount = value - median
    if monitor.column and monitor.is_explained_by_value:
        surge = find_value_surge(partition, monitor.column, reference_indexes)
        if surge:
            return Anomaly(
                monitor.kind,
                _add_subject(partition, _describe_surge(surge, monitor.column)),
                amount=round_amount(amount),
                cell_value=surge.value,
            )
    rise_word, fall_word = monitor.direction_words
    statement = monitor.statement.format(
        value=_format_value(monitor, value, contract),
        column=monitor.column,
        direction=rise_word if value > median else fall_word,
    )
    usual = f"about {_format_value(monitor, median, contract)}"
    if monitor.unit == "share" and median == 0:
        usual = "0%"
    text = f"{statement}. It is usually {usual}."
    return Anomaly(monitor.kind, _add_subject(partition, text), amount=round_amount(amount))


def _describe_surge(surge: ValueSurge, column: str) -> str:
    if surge.row_count is None:
        rows = f"about {surge.share:.0%} of the rows"
    else:
        rows = format_count(surge.row_count, "row")
    usual = f"in about {surge.usual_share:.0%} of the rows" if surge.usual_share else "rare"
    return f"{rows} have “{surge.value}” in {column}. That value is usually {usual}."


def _add_subject(partition: PartitionHistory, text: str) -> str:
    if partition.store in (None, ALL_STORES):
        return text[0].upper() + text[1:]
    return f"At {partition.subject}, {text}"


def _is_clock_shift(
    partition: PartitionHistory, mean_shift: float, reference_indexes: IndexArray
) -> bool:
    """Return whether both ends of the day moved with its mean time.

    Sales that are lost at one end of the day also move the mean, but not the other end.
    """
    for metric in (FIRST_SALE_MINUTE, LAST_SALE_MINUTE):
        minutes = partition.table.metrics[metric]
        edge_shift = minutes[partition.index] - np.nanmedian(minutes[reference_indexes])
        if edge_shift / mean_shift < _MIN_EDGE_SHIFT_RATIO:
            return False
    return True


def _format_value(monitor: Monitor, value: float, contract: Contract) -> str:
    if monitor.unit == "money":
        return format_money(value, contract.currency)
    if monitor.unit == "clock":
        return format_clock_time(value, contract.day_starts_at)
    if monitor.unit == "share":
        return format_percentage(value)
    rounded = float(f"{value:.3g}")
    # A column's mean is compared as a factor, but it is a plain number.
    suffix = "×" if monitor.unit == "factor" and not monitor.column else ""
    return f"{rounded:,g}{suffix}"
