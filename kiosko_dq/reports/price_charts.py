"""The charts of prices on the Prices and Review pages."""

import math
from datetime import timedelta
from typing import Any

import plotly.graph_objects as go
import polars as pl

from kiosko_dq.reports.charts import BLUE, GREY, ORANGE, RED, build_category_axis, build_figure

_CHART_HEIGHT = 320
_HISTORY_CHART_HEIGHT = 220
_FLAGGED_MARKER = {"color": RED, "symbol": "x", "size": 11}
_MARKERS_BY_KIND = {
    "Normal price": {"color": GREY, "symbol": "circle-open", "size": 9},
    "Within the tolerance": {"color": BLUE, "symbol": "circle", "size": 9},
    "Flagged": _FLAGGED_MARKER,
}
_RATIO_TICKS = [0.001, 0.01, 0.1, 0.5, 1, 2, 10, 100, 1000]
_TOLERANCE_TICKS = [0.01, 0.1, 0.5, 1, 10, 100]
_MIN_RATIO_RANGE = (0.4, 2.5)
"""The ratio axis covers at least this range, so that the default tolerance fits inside it."""
_RATIO_AXIS_MARGIN = 1.5
_MAX_COUNT_WITH_UNIT_TICKS = 5
"""Up to this many rows, Plotly's own ticks would fall between whole numbers."""
_MAX_LINEAR_PRICE_RATIO = 8
"""On a linear axis, one shifted decimal would flatten a gradual change in all the other prices."""
_MAX_HISTORY_SPAN = timedelta(days=400)
_MAX_DAY_TICKS = 5
_MILLISECONDS_PER_DAY = 86_400_000


def plot_price_band(points: pl.DataFrame, tolerance: float) -> go.Figure:
    """Plot each price as a multiple of its reference, over the band that `tolerance` allows.

    `points` comes from `PriceReport.select_chart_points`.
    """
    labels = dict(points.select("product", label=pl.coalesce("name", "product")).rows())
    points = points.with_columns(
        pl.col("ratio").clip(_RATIO_TICKS[0]),
        y=pl.col("product").replace_strict(list(labels), range(len(labels))),
    )
    traces = []
    for kind, marker in _MARKERS_BY_KIND.items():
        kind_points = points.filter(kind=kind)
        if kind_points.height:
            trace = go.Scatter(
                x=kind_points["ratio"].to_list(),
                y=kind_points["y"].to_list(),
                customdata=kind_points.select("price", "usual", "rows").rows(),
                hovertemplate="%{customdata[0]:,.2f} against %{customdata[1]:,.2f}; rows: "
                "%{customdata[2]:,}",
                mode="markers",
                marker=marker,
                name=kind,
            )
            traces.append(trace)
    min_ratio = min([_MIN_RATIO_RANGE[0], *points["ratio"]]) / _RATIO_AXIS_MARGIN
    max_ratio = max([_MIN_RATIO_RANGE[1], 1 + tolerance, *points["ratio"]]) * _RATIO_AXIS_MARGIN
    band = {
        "type": "rect",
        "x0": max(1 - tolerance, min_ratio),
        "x1": 1 + tolerance,
        "y0": 0,
        "y1": 1,
        "yref": "paper",
        "fillcolor": BLUE,
        "opacity": 0.15,
        "line_width": 0,
    }
    return build_figure(
        traces,
        _CHART_HEIGHT,
        showlegend=True,
        shapes=[band],
        xaxis={
            "type": "log",
            "range": [math.log10(min_ratio), math.log10(max_ratio)],
            "tickvals": _RATIO_TICKS,
            "ticktext": [f"{tick:g}×" for tick in _RATIO_TICKS],
            "title": "Times its reference; tolerance shaded",
        },
        yaxis=build_category_axis(labels.values()),
    )


def plot_tolerance_curve(curve: pl.DataFrame, tolerance: float) -> go.Figure:
    """Plot the number of `flagged` rows against the `tolerance`, and mark the current one."""
    # A tolerance of 0 has no position on a logarithmic axis.
    curve = curve.filter(pl.col("tolerance") > 0)

    def build_trace(points: pl.DataFrame, **style: Any) -> go.Scatter:
        return go.Scatter(
            x=points["tolerance"].to_list(),
            y=points["flagged"].to_list(),
            hovertemplate="%{y:,} flagged at %{x:,.0%}<extra></extra>",
            **style,
        )

    current_point = curve.filter(tolerance=tolerance)
    traces = [
        build_trace(curve, name="Rows flagged", mode="lines", line={"color": BLUE, "shape": "hv"}),
        build_trace(
            current_point, name="Now", mode="markers", marker={"color": ORANGE, "size": 12}
        ),
    ]
    max_count = max([1, *curve["flagged"]])
    return build_figure(
        traces,
        _CHART_HEIGHT,
        xaxis={
            "type": "log",
            "title": "Tolerance",
            "tickvals": _TOLERANCE_TICKS,
            "tickformat": ",.0%",
        },
        yaxis={
            "range": [-0.05 * max_count, 1.1 * max_count],
            "tickformat": ",d",
            "dtick": 1 if max_count <= _MAX_COUNT_WITH_UNIT_TICKS else None,
        },
    )


def plot_price_history(product_prices: pl.DataFrame) -> go.Figure:
    """Plot one product's prices over time, from a frame of `day`, `price`, `rows` and `flagged`."""
    series = [
        ("Not flagged", product_prices.filter(flagged=False), {"color": BLUE, "size": 7}),
        ("Flagged", product_prices.filter(flagged=True), _FLAGGED_MARKER),
    ]
    traces = [
        go.Scatter(
            x=points["day"].to_list(),
            y=points["price"].to_list(),
            customdata=points["rows"].to_list(),
            hovertemplate="%{y:,.2f} on %{x|%Y-%m-%d}; rows: %{customdata:,}<extra></extra>",
            mode="markers",
            marker=marker,
            name=name,
        )
        for name, points, marker in series
        if points.height
    ]
    prices = product_prices["price"].to_list()
    price_axis = {"tickformat": ",.2f", "rangemode": "tozero"}
    if 0 < _MAX_LINEAR_PRICE_RATIO * min(prices) < max(prices):
        price_axis = {"tickformat": ",.2f", "type": "log", "dtick": "D2"}
    days = product_prices["day"].to_list()
    last_day = max(days)
    first_day = max(min(days), last_day - _MAX_HISTORY_SPAN)
    span = last_day - first_day
    margin = max(timedelta(days=1), span / 30)
    day_axis = {
        "range": [first_day - margin, last_day + margin],
        "tickformat": "%d %b",
        "dtick": _MILLISECONDS_PER_DAY * (1 + span.days // _MAX_DAY_TICKS),
    }
    return build_figure(
        traces, _HISTORY_CHART_HEIGHT, showlegend=True, xaxis=day_axis, yaxis=price_axis
    )
