"""What a monitor is, and how far its value must move. `anomalies.monitors` defines each one."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from kiosko_dq.anomalies.model import FAILURE_RATE, Unit
from kiosko_dq.anomalies.thresholds import BoolArray, FloatArray, IndexArray

MIN_SAMPLE_SIZE = 10
"""A value that is computed from fewer rows than this is not compared."""

# How far chance can move the value of a single row. For n rows, it is this over the root of n.
_NOISE_PER_ROW: dict[Unit, float] = {"money": 4.0, "factor": 0.8, "number": 8.0, "clock": 700.0}
# For a share, the noise is this many binomial standard deviations.
_SHARE_SIGMAS = 4
# A share that reaches this is anomalous, however widely it varied before.
_SHARE_UPPER_LIMIT = 0.99


@dataclass(frozen=True)
class Monitor:
    kind: str
    """The rule kind of the anomalies that it reports."""
    label: str
    """The title of its chart."""
    unit: Unit
    values: FloatArray
    """One value for each partition."""
    _: KW_ONLY
    statement: str
    """Says what happened. A format string with the fields `value`, `column` and `direction`."""
    direction_words: tuple[str, str] = ("higher", "lower")
    """The `direction` for a rise and for a fall."""
    min_rise: float = np.inf
    min_fall: float = np.inf
    """The smallest changes beyond the normal range that matter. For a logarithmic monitor they
    are factors. Infinity means that a change in that direction is not reported."""
    sample_sizes: FloatArray | None = None
    """The number of rows behind each value. A value from few rows must change by more."""
    is_weekly: bool = False
    """Whether the value depends on the weekday."""
    amounts: FloatArray | None = None
    """The money at stake in each partition, if its value is anomalous."""
    column: str | None = None
    is_explained_by_value: bool = False
    """Whether a surge of one value in `column` can move it. The reason then names that value."""

    @property
    def is_freshness_monitor(self) -> bool:
        # Every other dimension's monitor has its dimension as `column`.
        return self.kind == FAILURE_RATE and self.column is None

    @property
    def is_logarithmic(self) -> bool:
        return self.unit in ("money", "factor")

    def to_comparison_scale(self, values: FloatArray) -> FloatArray:
        return np.log(values) if self.is_logarithmic else values

    def from_comparison_scale(self, value: float) -> float:
        return float(np.exp(value) if self.is_logarithmic else value)


@dataclass(frozen=True)
class MonitorMatrix:
    """All monitors of a source, with a row for each partition and a column for each monitor."""

    monitors: list[Monitor]
    values: FloatArray
    """The values on their comparison scales. NaN where the sample is too small."""
    sample_sizes: FloatArray

    @classmethod
    def from_monitors(cls, monitors: list[Monitor], partition_count: int) -> MonitorMatrix:
        with np.errstate(divide="ignore", invalid="ignore"):
            values = [monitor.to_comparison_scale(monitor.values) for monitor in monitors]
        unlimited = np.full(partition_count, np.inf)
        sample_sizes = np.transpose(
            [
                unlimited if monitor.sample_sizes is None else monitor.sample_sizes
                for monitor in monitors
            ]
        )
        is_large_enough = sample_sizes >= MIN_SAMPLE_SIZE
        return cls(monitors, np.where(is_large_enough, np.transpose(values), np.nan), sample_sizes)

    @cached_property
    def is_weekly(self) -> BoolArray:
        return np.array([monitor.is_weekly for monitor in self.monitors])

    @cached_property
    def upper_limits(self) -> FloatArray:
        is_share = [monitor.unit == "share" for monitor in self.monitors]
        return np.where(is_share, _SHARE_UPPER_LIMIT, np.inf)

    def compute_margins(
        self, index: int, history_indexes: IndexArray, margin_factor: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return how far each value of partition `index` must rise, and fall, to be anomalous.

        A margin combines the monitor's smallest relevant change with the sampling noise.
        """
        history = self.values[history_indexes]
        day_counts = np.count_nonzero(~np.isnan(history), axis=0).clip(1)
        history_means = np.nansum(history, axis=0) / day_counts
        pooled_shares = (np.nan_to_num(self.values[index]) + history_means) / 2
        share_noise = _SHARE_SIGMAS * np.sqrt((pooled_shares * (1 - pooled_shares)).clip(0))
        noise_per_row = np.where(np.isnan(self._noise_per_row), share_noise, self._noise_per_row)
        sample_sizes = np.nan_to_num(self.sample_sizes[index]).clip(1)
        noise = margin_factor * noise_per_row / np.sqrt(sample_sizes)
        min_rises, min_falls = self._min_changes
        return np.hypot(min_rises, noise), np.hypot(min_falls, noise)

    @cached_property
    def _min_changes(self) -> FloatArray:
        """Two rows: each monitor's `min_rise` and `min_fall`, on its comparison scale."""
        return np.transpose(
            [
                monitor.to_comparison_scale(np.array([monitor.min_rise, monitor.min_fall]))
                for monitor in self.monitors
            ]
        )

    @cached_property
    def _noise_per_row(self) -> FloatArray:
        """NaN for a share, whose noise depends on its value."""
        return np.array([_NOISE_PER_ROW.get(monitor.unit, np.nan) for monitor in self.monitors])
