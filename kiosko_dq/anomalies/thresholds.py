"""The normal range of a metric, estimated so that an anomalous day does not widen it."""

import statistics
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kiosko_dq.contract.model import Volume

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]

HISTORY_WINDOW_DAYS = 63
"""A day is compared with the days in this window before it: nine weeks, or two whole months."""
MIN_HISTORY_DAYS = 5
"""With fewer previous days than this, only the row count is compared."""
MIN_SAME_WEEKDAYS = 3
"""With this many previous days of the same weekday, the row count is compared with those only."""
MIN_WEEKS_FOR_RANGE = 4
"""The same for other weekly metrics. Their range is trimmed, so fewer days would give no width."""

# A change that has lasted this many days is no longer excluded from the history.
_LASTING_CHANGE_DAYS = 14
# One day in this many is trimmed from each end of the range: one outlier a week.
_TRIM_DIVISOR = 7
# The range of few days underestimates the true spread, so it is widened by this over their count.
_SMALL_SAMPLE_WIDENING = 4

_VOLUME_RECENT_DAYS = 28
_VOLUME_RECENT_WEEKS = 8
_MIN_VOLUME_DAYS = 3
# With a lower median row count than this, chance alone moves the count out of any range.
_MIN_VOLUME_ROWS = 5
# A row count must differ from every normal previous count by this ratio. A contract with a
# stricter `volume.below` lowers the ratio in proportion.
_MAX_VOLUME_MARGIN = 0.25
_VOLUME_MARGIN_PER_LIMIT = 1 / 1.6
# A row count must also differ from the median by this many standard deviations.
_VOLUME_SIGMAS = 3
# Lines arrive in orders, so their count varies this much more than a Poisson count does.
_POISSON_OVERDISPERSION = 1.6
_MEDIAN_DEVIATION_TO_SIGMA = 1.5
# In a store whose count swings from week to week, a drop must also be this many of its own standard
# deviations on a log scale: the customary cutoff for a z-score that is based on medians. A contract
# with a stricter `volume.below` than the default lowers the cutoff in proportion.
_VOLATILITY_SIGMAS = 3.5
_MIN_WEEK_PAIRS = 5
# However volatile a store is, a count below this ratio of the median is anomalous.
_MIN_VOLATILE_RATIO = 0.25


@dataclass(frozen=True)
class NormalRanges:
    """The median and the bounds of each monitor. They are NaN for a monitor with no history."""

    median: FloatArray
    low: FloatArray
    high: FloatArray


@dataclass(frozen=True)
class VolumeRange:
    """The median row count, and the counts at or beyond which a day is anomalous."""

    median: float
    low: float
    high: float


def compute_median(values: FloatArray) -> float:
    """Return the median of a few `values` that are not NaN, far faster than NumPy does."""
    return float(statistics.median(values.tolist()))


def count_excluded_days(is_anomalous: BoolArray) -> int:
    """Return how many of the latest days to exclude from the history, as an unbroken anomaly."""
    streak_length = int(np.logical_and.accumulate(is_anomalous[::-1]).sum())
    return streak_length if streak_length < _LASTING_CHANGE_DAYS else 0


def compute_normal_ranges(
    history: FloatArray,
    *,
    rise_margins: FloatArray,
    fall_margins: FloatArray,
    upper_limits: FloatArray,
    margin_factor: float,
) -> NormalRanges:
    """Return the normal range of each column of `history`, which has one row for each day.

    NaN values are ignored. The trimmed range is extended on each side by its own width and by the
    margin. Its width never extends it beyond `upper_limits`: however widely a share varies, a jump
    to 100% is anomalous.
    """
    sorted_values = np.sort(history, axis=0)
    day_counts = np.count_nonzero(~np.isnan(sorted_values), axis=0)
    columns = np.arange(history.shape[1])
    last_indexes = (day_counts - 1).clip(0)
    trim_counts = np.minimum(np.maximum(day_counts // _TRIM_DIVISOR, 1), last_indexes // 2)
    trimmed_low = sorted_values[trim_counts, columns]
    trimmed_high = sorted_values[last_indexes - trim_counts, columns]

    widening = 1 + _SMALL_SAMPLE_WIDENING / day_counts.clip(1)
    spread = margin_factor * (trimmed_high - trimmed_low) * widening
    lower_fence = trimmed_low - spread - fall_margins
    upper_fence = np.clip(
        upper_limits, trimmed_high + rise_margins, trimmed_high + spread + rise_margins
    )
    # A previous value inside the fences was normal, so a value within the margin of it is too.
    is_normal = (sorted_values >= lower_fence) & (sorted_values <= upper_fence)
    normal_values = np.where(is_normal, sorted_values, np.nan)
    lower_median = sorted_values[last_indexes // 2, columns]
    upper_median = sorted_values[day_counts // 2, columns]
    return NormalRanges(
        median=(lower_median + upper_median) / 2,
        low=np.fmin(lower_fence, np.fmin.reduce(normal_values) - fall_margins),
        high=np.fmax(upper_fence, np.fmax.reduce(normal_values) + rise_margins),
    )


def compute_volume_range(
    row_counts: FloatArray,
    day_offsets: FloatArray,
    *,
    monthly_counts: FloatArray,
    limits: Volume,
    margin_factor: float,
) -> VolumeRange | None:
    """Return the normal range of a store's row count, or None if there is too little history.

    `row_counts` are those of its other days, and `day_offsets` their distances in days.
    `monthly_counts` are those of the same day of the last two months.
    """
    by_distance = np.argsort(np.abs(day_offsets), kind="stable")
    same_weekday = by_distance[day_offsets[by_distance] % 7 == 0]
    weekday_counts = row_counts[same_weekday[:_VOLUME_RECENT_WEEKS]]
    recent_counts = row_counts[by_distance[:_VOLUME_RECENT_DAYS]]
    has_weekday_history = len(weekday_counts) >= MIN_SAME_WEEKDAYS
    reference_counts = weekday_counts if has_weekday_history else recent_counts
    if len(reference_counts) < _MIN_VOLUME_DAYS:
        return None
    median = compute_median(reference_counts)
    if median < _MIN_VOLUME_ROWS:
        return None

    low = median * (1 - limits.below)
    high = median * (1 + limits.above)
    is_normal = (reference_counts > low) & (reference_counts < high)
    normal_counts = [median, *reference_counts[is_normal]]
    if not has_weekday_history and len(weekday_counts):
        # A quiet Sunday is normal if the one or two Sundays before it were quiet too.
        normal_counts += [min(median, weekday_counts.max()), max(median, weekday_counts.min())]
    last_two_weeks = weekday_counts[:2]
    if len(last_two_weeks) == 2 and (last_two_weeks.max() <= low or last_two_weeks.min() >= high):
        # Two weeks beyond the same bound are a seasonal change of level.
        normal_counts += list(last_two_weeks)

    if len(monthly_counts) == 2:
        # A peak or a dip on the same day of both months is a monthly pattern.
        normal_counts.append(float(np.clip(median, monthly_counts.min(), monthly_counts.max())))

    poisson_sigma = _POISSON_OVERDISPERSION * np.sqrt(median)
    observed_sigma = _MEDIAN_DEVIATION_TO_SIGMA * compute_median(np.abs(recent_counts - median))
    noise = _VOLUME_SIGMAS * margin_factor * min(poisson_sigma, observed_sigma)
    ratio = 1 - min(_MAX_VOLUME_MARGIN, limits.below * _VOLUME_MARGIN_PER_LIMIT)
    # A quiet weekday has fewer customers than the average day, and so varies more.
    weekday_factor = np.sqrt(max(compute_median(recent_counts) / median, 1))
    volatility = _estimate_volatility(row_counts, day_offsets) * weekday_factor
    sigmas = _VOLATILITY_SIGMAS * min(limits.below / Volume().below, 1)
    volatile_low = median * max(np.exp(-sigmas * volatility), _MIN_VOLATILE_RATIO)
    return VolumeRange(
        median=median,
        low=min(low, min(normal_counts) * ratio, median - noise, volatile_low),
        high=max(high, max(normal_counts) / ratio, median + noise),
    )


def _estimate_volatility(row_counts: FloatArray, day_offsets: FloatArray) -> float:
    """Return the standard deviation of the log row count, or 0 if it cannot be estimated.

    It is estimated from pairs of days that are a week apart, so the weekly pattern adds nothing.
    """
    _, earlier, later = np.intersect1d(day_offsets, day_offsets + 7, return_indices=True)
    if len(earlier) < _MIN_WEEK_PAIRS:
        return 0
    log_counts = np.log(row_counts.clip(1))
    median_change = compute_median(np.abs(log_counts[later] - log_counts[earlier]))
    return float(_MEDIAN_DEVIATION_TO_SIGMA * median_change / np.sqrt(2))
