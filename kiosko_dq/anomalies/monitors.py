"""The monitors: each is one value that is derived from a partition's metrics and watched by day.

To monitor a new value, yield a `Monitor` from one of the `_iter_*_monitors` functions.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kiosko_dq.anomalies.metric_names import (
    ASSESSED_PRICE_COUNT,
    DUPLICATE_OR_SUSPECT_COUNT,
    LARGEST_LINE_AMOUNT,
    LARGEST_QUANTITY_RATIO,
    LOG_PRICE_RATIO_SUM,
    RETURNED_AMOUNT,
    SALE_MINUTE_SUM,
    SAMPLED_ROW_COUNT,
    TIMED_ROW_COUNT,
    UNKNOWN_PRODUCT_COUNT,
    UNRESOLVED_AMOUNT,
    UNSEEN_PRICE_COUNT,
)
from kiosko_dq.anomalies.model import DIMENSION_FAILURES, FAILURE_RATE
from kiosko_dq.anomalies.monitor_model import Monitor
from kiosko_dq.anomalies.thresholds import FloatArray
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import DIMENSIONS

Metrics = Mapping[str, FloatArray]
"""The columns of the partition counts by name, each with one value for each partition."""

MIN_REVENUE = 0.01
"""Lower revenue is compared as this amount, because zero has no logarithm."""

# A line with less than this share of its day's sales is too small to matter.
_MIN_LARGE_LINE_SHARE = 0.1
# The lines of one order arrive together, so at most this many count as independent events.
_MAX_EVENTS_PER_ORDER = 2
# A counter gains a digit now and then, and free text is longer on some days.
_MIN_LENGTH_CHANGE = 1.1
_MIN_LENGTH_CHANGE_RATIO = 0.15
# The typical quantity is steady. Other numeric columns, such as ids, vary much more.
_MIN_QUANTITY_SIZE_FACTOR = 1.35
_MIN_NUMBER_SIZE_FACTOR = 4


def build_monitors(metrics: Metrics, contract: Contract) -> list[Monitor]:
    """Return each monitor whose metrics are present and whose rule is not `off`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return [
            monitor
            for required_metric, iter_monitors in _MONITOR_FACTORIES.items()
            if required_metric in metrics
            for monitor in iter_monitors(metrics, contract)
            if contract.get_action(monitor.kind) != "off"
        ]


def count_independent_sales(metrics: Metrics) -> FloatArray:
    """Return the number of rows with a time that can be treated as independent events."""
    order_counts = metrics.get("orders", metrics[TIMED_ROW_COUNT])
    return np.fmin(metrics[TIMED_ROW_COUNT], _MAX_EVENTS_PER_ORDER * order_counts)


def _iter_dimension_monitors(metrics: Metrics, contract: Contract) -> Iterator[Monitor]:
    amounts = (
        metrics["overcharged"] + metrics["undercharged"] + np.abs(metrics.get(UNRESOLVED_AMOUNT, 0))
    )
    for dimension in DIMENSIONS:
        assessed_counts = metrics[f"{dimension}_judged"]
        shares = metrics[f"{dimension}_flagged"] / assessed_counts
        if dimension == "freshness":
            yield Monitor(
                FAILURE_RATE,
                "The share of late stores",
                "share",
                shares,
                statement="{value} of the stores are late",
                min_rise=0.5,
            )
            continue
        if dimension == "uniqueness":
            # A duplicate that was dropped did no harm. It is flagged, and so is its original.
            dropped_counts = np.nan_to_num(metrics.get(DUPLICATE_OR_SUSPECT_COUNT, 0))
            shares = (shares - 2 * dropped_counts / assessed_counts).clip(0)
        yield Monitor(
            FAILURE_RATE,
            f"The share of rows flagged for {dimension}",
            "share",
            shares,
            statement=f"{{value}} of the rows {DIMENSION_FAILURES[dimension]}",
            min_rise=0.04,
            sample_sizes=assessed_counts,
            amounts=amounts,
            column=dimension,
        )


def _iter_amount_monitors(metrics: Metrics, contract: Contract) -> Iterator[Monitor]:
    returned = metrics[RETURNED_AMOUNT]
    sold = metrics["revenue"] + returned
    accepted_counts = metrics["accepted"]
    yield Monitor(
        "revenue",
        "Revenue before returns",
        "money",
        np.where(accepted_counts > 0, sold.clip(MIN_REVENUE), np.nan),
        statement="revenue before returns is {value}",
        min_rise=1.5,
        min_fall=1.5,
        sample_sizes=accepted_counts,
        is_weekly=True,
    )

    largest_lines = metrics[LARGEST_LINE_AMOUNT]
    large_line_amounts = np.where(largest_lines >= _MIN_LARGE_LINE_SHARE * sold, largest_lines, 0)
    yield Monitor(
        "large_line",
        "The largest line",
        "money",
        np.where(largest_lines > 0, largest_lines, np.nan),
        statement="the day's largest line is {value}",
        min_rise=3,
        amounts=large_line_amounts,
    )
    yield Monitor(
        "large_line",
        "The largest line's share of the money",
        "share",
        (largest_lines / sold).clip(0, 1),
        statement="the largest line makes up {value} of the day's sales",
        min_rise=0.2,
        sample_sizes=accepted_counts,
        amounts=large_line_amounts,
    )
    yield Monitor(
        "large_quantity",
        "The most that a line exceeds its product's largest quantity",
        "factor",
        metrics[LARGEST_QUANTITY_RATIO],
        statement="one line has {value} the largest quantity that its product has had",
        min_rise=5,
    )
    yield Monitor(
        "returns",
        "The share of returns in the money",
        "share",
        returned / (sold + returned),
        statement="returns make up {value} of the money",
        min_rise=0.12,
        sample_sizes=accepted_counts,
        amounts=returned,
    )


def _iter_price_monitors(metrics: Metrics, contract: Contract) -> Iterator[Monitor]:
    priced_counts = metrics[ASSESSED_PRICE_COUNT]
    price_levels = np.exp(metrics[LOG_PRICE_RATIO_SUM] / priced_counts)
    amounts = np.abs(metrics.get("revenue", np.nan) * (1 - 1 / price_levels))
    yield Monitor(
        "price_level",
        "The share of prices that were never charged before",
        "share",
        metrics[UNSEEN_PRICE_COUNT] / priced_counts,
        statement="{value} of the prices were never charged before",
        min_rise=0.3,
        sample_sizes=priced_counts,
        amounts=amounts,
    )
    yield Monitor(
        "price_level",
        "The level of all prices, against their references",
        "factor",
        price_levels,
        statement="all prices are {direction}, at {value} their earlier level",
        min_rise=1.1,
        min_fall=1.1,
        sample_sizes=priced_counts,
        amounts=amounts,
    )
    shares = metrics[UNKNOWN_PRODUCT_COUNT] / metrics[SAMPLED_ROW_COUNT]
    yield Monitor(
        "unknown_products",
        "The share of rows with an unknown product",
        "share",
        shares,
        statement="{value} of the rows have a product that is not known",
        min_rise=0.15,
        sample_sizes=metrics[SAMPLED_ROW_COUNT],
        amounts=_estimate_amounts(metrics, shares),
    )


def _iter_void_monitors(metrics: Metrics, contract: Contract) -> Iterator[Monitor]:
    shares = metrics["voided"] / metrics[SAMPLED_ROW_COUNT]
    yield Monitor(
        "voids",
        "The share of void lines",
        "share",
        shares,
        statement="{value} of the lines are void",
        min_rise=0.1,
        sample_sizes=metrics[SAMPLED_ROW_COUNT],
        amounts=_estimate_amounts(metrics, shares),
    )


def _iter_discount_monitors(metrics: Metrics, contract: Contract) -> Iterator[Monitor]:
    yield Monitor(
        "discounts",
        "The share of lines with a discount",
        "share",
        metrics["discounted"] / metrics[SAMPLED_ROW_COUNT],
        statement="{value} of the lines have a discount",
        min_rise=0.25,
        sample_sizes=metrics[SAMPLED_ROW_COUNT],
    )


def _iter_order_monitors(metrics: Metrics, contract: Contract) -> Iterator[Monitor]:
    # A sample holds only some lines of each order, so only a complete partition has this value.
    is_complete = metrics[SAMPLED_ROW_COUNT] >= metrics["rows"] - np.nan_to_num(
        metrics.get(DUPLICATE_OR_SUSPECT_COUNT, 0)
    )
    yield Monitor(
        "shape",
        "The mean number of lines in an order",
        "factor",
        np.where(is_complete, metrics[SAMPLED_ROW_COUNT] / metrics["orders"], np.nan),
        statement="orders have {direction} lines, {value} on average",
        direction_words=("more", "fewer"),
        min_rise=1.3,
        min_fall=1.3,
        sample_sizes=metrics["orders"],
        column=contract.roles.order,
    )


def _iter_time_monitors(metrics: Metrics, contract: Contract) -> Iterator[Monitor]:
    yield Monitor(
        "clock",
        "The mean time of a sale",
        "clock",
        metrics[SALE_MINUTE_SUM] / metrics[TIMED_ROW_COUNT],
        statement="the clock seems shifted: all sales are {direction}, on average at {value}",
        direction_words=("later", "earlier"),
        min_rise=30,
        min_fall=30,
        sample_sizes=count_independent_sales(metrics),
        is_weekly=True,
    )


@dataclass(frozen=True)
class _CellShare:
    """The monitor of a per-column metric that counts cells with some property."""

    kind: str
    description: str
    statement: str
    min_rise: float
    min_fall: float = np.inf


_CELL_SHARES = {
    "missing": _CellShare(
        "missing_cells", "empty cells", "{value} of the rows have no {column}", min_rise=0.12
    ),
    "commonest": _CellShare(
        "one_value",
        "the commonest value",
        "{value} of the rows have one and the same {column}",
        min_rise=0.25,
    ),
    "lettered": _CellShare(
        "shape",
        "values with letters",
        "{value} of the values in {column} contain letters",
        min_rise=0.3,
        min_fall=0.3,
    ),
    "small": _CellShare(
        "shape",
        "values with small letters",
        "{value} of the values in {column} contain small letters",
        min_rise=0.3,
        min_fall=0.3,
    ),
    "negative": _CellShare(
        "sign",
        "values below 0",
        "{value} of the values in {column} are negative",
        min_rise=0.08,
        min_fall=0.2,
    ),
    "zero": _CellShare(
        "one_value", "zeros", "{value} of the values in {column} are 0", min_rise=0.2
    ),
}


def _iter_column_monitors(metrics: Metrics, contract: Contract) -> Iterator[Monitor]:
    for column in contract.columns:
        if f"missing:{column}" in metrics:
            filled_counts = metrics[SAMPLED_ROW_COUNT] - metrics[f"missing:{column}"]
            yield from _iter_cell_share_monitors(metrics, column, filled_counts)
            if f"length:{column}" in metrics:
                yield _build_length_monitor(metrics, column, filled_counts)
            if f"digits:{column}" in metrics and column != contract.roles.price_column:
                is_quantity = column == contract.roles.quantity
                yield _build_size_monitor(metrics, column, filled_counts, is_quantity=is_quantity)


def _iter_cell_share_monitors(
    metrics: Metrics, column: str, filled_counts: FloatArray
) -> Iterator[Monitor]:
    for metric, cell_share in _CELL_SHARES.items():
        if f"{metric}:{column}" not in metrics:
            continue
        sample_sizes = metrics[SAMPLED_ROW_COUNT] if metric == "missing" else filled_counts
        shares = metrics[f"{metric}:{column}"] / sample_sizes
        yield Monitor(
            cell_share.kind,
            f"The share of {cell_share.description} in {column}",
            "share",
            shares,
            statement=cell_share.statement,
            min_rise=cell_share.min_rise,
            min_fall=cell_share.min_fall,
            sample_sizes=sample_sizes,
            amounts=_estimate_amounts(metrics, shares),
            column=column,
            is_explained_by_value=metric != "missing",
        )


def _build_length_monitor(metrics: Metrics, column: str, filled_counts: FloatArray) -> Monitor:
    mean_lengths = metrics[f"length:{column}"] / filled_counts
    # The extra 0 gives the median a value when no partition has a filled cell.
    median_length = float(np.nanmedian([*mean_lengths, 0]))
    min_change = max(_MIN_LENGTH_CHANGE, _MIN_LENGTH_CHANGE_RATIO * median_length)
    return Monitor(
        "shape",
        f"The mean length of {column}",
        "number",
        mean_lengths,
        statement="the values in {column} have become {direction}, {value} characters on average",
        direction_words=("longer", "shorter"),
        min_rise=min_change,
        min_fall=min_change,
        sample_sizes=filled_counts,
        column=column,
        is_explained_by_value=True,
    )


def _build_size_monitor(
    metrics: Metrics, column: str, filled_counts: FloatArray, *, is_quantity: bool
) -> Monitor:
    """Monitor the geometric mean of the non-zero magnitudes in `column`."""
    nonzero_counts = filled_counts - metrics[f"zero:{column}"]
    min_factor = _MIN_QUANTITY_SIZE_FACTOR if is_quantity else _MIN_NUMBER_SIZE_FACTOR
    return Monitor(
        "shape",
        f"The typical size of {column}",
        "factor",
        10 ** (metrics[f"digits:{column}"] / nonzero_counts),
        statement="the numbers in {column} have become {direction}, typically {value}",
        direction_words=("larger", "smaller"),
        min_rise=min_factor,
        min_fall=min_factor,
        sample_sizes=nonzero_counts,
        column=column,
    )


def _estimate_amounts(metrics: Metrics, row_shares: FloatArray) -> FloatArray:
    """Estimate the money in `row_shares` of each partition's rows. NaN if there are no prices."""
    totals = np.abs(metrics.get("revenue", np.nan)) + np.abs(metrics.get(UNRESOLVED_AMOUNT, 0))
    return np.asarray(totals * row_shares)


_MONITOR_FACTORIES: dict[str, Callable[[Metrics, Contract], Iterator[Monitor]]] = {
    "rows": _iter_dimension_monitors,
    "revenue": _iter_amount_monitors,
    ASSESSED_PRICE_COUNT: _iter_price_monitors,
    TIMED_ROW_COUNT: _iter_time_monitors,
    "voided": _iter_void_monitors,
    "discounted": _iter_discount_monitors,
    "orders": _iter_order_monitors,
    SAMPLED_ROW_COUNT: _iter_column_monitors,
}
"""Each factory is keyed by a metric that is present exactly when its monitors apply."""
