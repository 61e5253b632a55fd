"""One partition's metrics beside those of the same store's other days, as NumPy arrays."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from kiosko_dq.anomalies import thresholds
from kiosko_dq.anomalies.metric_names import DUPLICATE_OR_SUSPECT_COUNT
from kiosko_dq.anomalies.model import ALL_STORES, MetricSeries, Unit, round_amount
from kiosko_dq.anomalies.monitor_model import MonitorMatrix
from kiosko_dq.anomalies.monitors import build_monitors, count_independent_sales
from kiosko_dq.anomalies.partition_counts import HOUR_COLUMNS
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.anomalies.thresholds import BoolArray, FloatArray, IndexArray, VolumeRange
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS
from kiosko_dq.rules.scorecard import CAUSE_PREFIX

_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class MetricTable:
    """The metrics of all stores' previous and current partitions. Arrays follow `frame`'s rows."""

    frame: pl.DataFrame
    contract: Contract
    store_names: StoreNames

    @cached_property
    def stores(self) -> list[str | None]:
        return self.frame["store"].to_list()

    @cached_property
    def is_trusted(self) -> BoolArray:
        """Whether each row is from the trusted history, which has only row counts."""
        return self.frame["is_trusted"].fill_null(False).to_numpy()

    @cached_property
    def metrics(self) -> dict[str, FloatArray]:
        numeric = self.frame.select(pl.selectors.numeric().cast(pl.Float64))
        return dict(zip(numeric.columns, numeric.to_numpy().T, strict=True))

    @cached_property
    def day_numbers(self) -> FloatArray:
        """Days since 1970-01-01."""
        return self.frame["day"].to_physical().to_numpy()

    @cached_property
    def row_counts(self) -> FloatArray:
        """Row counts without duplicates."""
        duplicate_counts: FloatArray = np.nan_to_num(
            self.metrics.get(DUPLICATE_OR_SUSPECT_COUNT, 0)
        )
        return self.metrics["rows"] - duplicate_counts

    @cached_property
    def was_anomalous(self) -> BoolArray:
        """Whether each partition had an anomaly when its file was saved."""
        was_anomalous = np.zeros(self.frame.height, bool)
        for name, rule_kind in RULE_KINDS.items():
            if rule_kind.scope == "day" and CAUSE_PREFIX + name in self.metrics:
                was_anomalous |= self.metrics[CAUSE_PREFIX + name] > 0
        return was_anomalous

    @cached_property
    def hourly_counts(self) -> FloatArray:
        """Row counts, with one column for each hour of the business day."""
        return np.column_stack([self.metrics[column] for column in HOUR_COLUMNS])

    @cached_property
    def independent_sale_counts(self) -> FloatArray:
        return count_independent_sales(self.metrics)

    @cached_property
    def days_of_month(self) -> FloatArray:
        return self.frame["day"].dt.day().to_numpy()

    @cached_property
    def is_month_end(self) -> BoolArray:
        days = self.frame["day"]
        return (days == days.dt.month_end()).fill_null(False).to_numpy()

    @cached_property
    def monitor_matrix(self) -> MonitorMatrix:
        monitors = build_monitors(self.metrics, self.contract)
        return MonitorMatrix.from_monitors(monitors, self.frame.height)

    def get_day(self, index: int) -> date:
        return _EPOCH + timedelta(days=int(self.day_numbers[index]))


@dataclass(frozen=True)
class PartitionHistory:
    """Row `index` of `table`, and the rows `history_indexes` of the same store, sorted by day."""

    table: MetricTable
    store: str | None
    index: int
    history_indexes: IndexArray
    margin_factor: float
    """Widens every margin. Among many stores, one nearly always deviates a little by chance."""
    is_change_accepted: bool = False
    """Whether a person has accepted `history_indexes` as normal, although they were anomalous."""

    def restart_at(self, first_day: date) -> PartitionHistory:
        """Return this history without the days before `first_day`, on which a change began."""
        is_since_change = self.table.day_numbers[self.history_indexes] >= (first_day - _EPOCH).days
        return replace(
            self, history_indexes=self.history_indexes[is_since_change], is_change_accepted=True
        )

    @property
    def contract(self) -> Contract:
        return self.table.contract

    @property
    def subject(self) -> str:
        """The store, as the subject of a sentence."""
        if self.store is None:
            return "The shop"
        if self.store == ALL_STORES:
            return "The chain"
        return self.table.store_names.format_store(self.store)

    @property
    def day(self) -> date:
        return self.table.get_day(self.index)

    @cached_property
    def window_indexes(self) -> IndexArray:
        """The store's previous days within the history window, trusted days included."""
        offsets = self.get_day_offsets(self.history_indexes)
        return self.history_indexes[(offsets > 0) & (offsets <= thresholds.HISTORY_WINDOW_DAYS)]

    @cached_property
    def reference_indexes(self) -> IndexArray:
        """The days that define what is normal: saved ones, without an ongoing anomaly.

        A trusted day is left out, because only its row count is known.
        """
        saved = self.window_indexes[self.table.metrics["accepted"][self.window_indexes] > 0]
        if self.is_change_accepted:
            return saved
        excluded_count = thresholds.count_excluded_days(self.table.was_anomalous[saved])
        return saved[: len(saved) - excluded_count]

    @cached_property
    def monthly_indexes(self) -> IndexArray:
        """The same day of the last two months. For a month's last day, it is their last days."""
        table = self.table
        if table.is_month_end[self.index]:
            is_same_day = table.is_month_end[self.window_indexes]
        else:
            is_same_day = (
                table.days_of_month[self.window_indexes] == table.days_of_month[self.index]
            )
        return self.window_indexes[is_same_day][-2:]

    @cached_property
    def volume_range(self) -> VolumeRange | None:
        """None if the row count is not assessed."""
        if self.contract.get_action("volume") == "off":
            return None
        indexes = self.history_indexes[self.get_day_offsets(self.history_indexes) != 0]
        return thresholds.compute_volume_range(
            self.table.row_counts[indexes],
            self.get_day_offsets(indexes),
            monthly_counts=self.table.row_counts[self.monthly_indexes],
            limits=self.contract.volume,
            margin_factor=self.margin_factor,
        )

    def get_day_offsets(self, indexes: IndexArray) -> FloatArray:
        """Return how many days before this partition each of `indexes` is."""
        offsets: FloatArray = self.table.day_numbers[self.index] - self.table.day_numbers[indexes]
        return offsets

    def is_same_weekday(self, indexes: IndexArray) -> BoolArray:
        is_same: BoolArray = self.get_day_offsets(indexes) % 7 == 0
        return is_same

    def estimate_amount(self, row_count: float) -> float | None:
        """Return the usual revenue of `row_count` rows, or None if the source has no prices."""
        if "revenue" not in self.table.metrics:
            return None
        revenues = self.table.metrics["revenue"][self.reference_indexes]
        per_row = revenues / self.table.row_counts[self.reference_indexes].clip(1)
        per_row = per_row[~np.isnan(per_row)]
        if not per_row.size:
            return None
        return round_amount(max(row_count, 0) * float(np.median(per_row)))

    def build_series(
        self,
        label: str,
        unit: Unit,
        values: FloatArray,
        *,
        indexes: IndexArray,
        low: float = -np.inf,
        high: float = np.inf,
    ) -> MetricSeries:
        """Return the known `values` at `indexes`, followed by this partition's value."""
        plotted = [index for index in (*indexes, self.index) if not np.isnan(values[index])]
        return MetricSeries(
            label=label,
            unit=unit,
            days=[self.table.get_day(index) for index in plotted],
            values=values[plotted].tolist(),
            low=float(low) if np.isfinite(low) else None,
            high=float(high) if np.isfinite(high) else None,
        )
