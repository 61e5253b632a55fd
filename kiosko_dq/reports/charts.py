"""Shared Plotly building blocks, and the chart that explains an anomaly.

Plotly renders labels as HTML, so all user-supplied text must pass through `escape_label`.
"""

import html
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

import plotly.graph_objects as go

from kiosko_dq.anomalies.model import MetricSeries, Unit, format_clock_time
from kiosko_dq.contract.model import Contract
from kiosko_dq.table.formatting import format_money, format_percentage

BLUE = "#2f7ed8"
ORANGE = "#e08a00"
RED = "#d6453d"
GREY = "#8a919c"

_NO_STORE_LABEL = "(no store)"
_TICK_FORMATS = {"share": ".1~%", "rows": ",~f", "money": ",~f"}
# The free space beyond the largest value, as a ratio of the plotted range.
_AXIS_PADDING = 0.15


def escape_label(text: str | None, max_length: int = 28) -> str:
    """Return `text` truncated to `max_length` and escaped for Plotly."""
    if text is None:
        return _NO_STORE_LABEL
    if len(text) > max_length:
        text = text[: max_length - 1] + "…"
    return html.escape(text, quote=False)


def build_figure(traces: Iterable[Any], height: int, **layout: Any) -> go.Figure:
    """Return a figure with the product's default layout, overridden by `layout`."""
    defaults = {
        "margin": {"l": 0, "r": 10, "t": 10, "b": 0},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "x": 0},
        "dragmode": False,
    }
    return go.Figure(list(traces), {"height": height, **defaults, **layout})


def build_category_axis(names: Iterable[str | None]) -> dict[str, Any]:
    """Return a top-down axis that labels the indexes 0, 1, ... with `names`.

    Traces plot indexes and not names, because a name such as `001` would make the axis numeric.
    """
    labels = [escape_label(name) for name in names]
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [len(labels) - 0.5, -0.5],
        "zeroline": False,
    }


def build_day_axis(first_day: date, last_day: date) -> dict[str, Any]:
    """Return a date axis with one day of padding at each end."""
    padding = timedelta(days=1)
    day_range = [first_day - padding, last_day + padding]
    return {"type": "date", "tickformat": "%d %b", "nticks": 6, "range": day_range}


def build_count_bar_chart(names: Iterable[str], counts: list[int], bar_height: int) -> go.Figure:
    """Return horizontal bars, each labelled with its name and its count."""
    bars = go.Bar(
        x=counts,
        y=list(range(len(counts))),
        orientation="h",
        marker_color=BLUE,
        texttemplate="%{x:,}",
        textposition="outside",
        cliponaxis=False,
        hoverinfo="skip",
    )
    return build_figure(
        [bars],
        height=30 + bar_height * len(counts),
        xaxis={"visible": False, "range": [0, max(counts, default=1) * (1 + _AXIS_PADDING)]},
        yaxis=build_category_axis(names),
    )


def build_anomaly_chart(series: MetricSeries, contract: Contract) -> go.Figure:
    """Return a chart of the anomalous day and its previous days, over their normal range."""
    days = series.days
    values = series.values
    labels = [_format_value(value, series.unit, contract) for value in values]
    day_axis = build_day_axis(min(days[0], days[-1] - timedelta(days=5)), days[-1])
    value_axis = _build_value_axis(series, contract)
    left, right = day_axis["range"]
    bottom, top = value_axis["range"]
    low = bottom if series.low is None else max(series.low, bottom)
    high = top if series.high is None else min(series.high, top)

    normal_range = go.Scatter(
        x=[left, right, right, left],
        y=[low, low, high, high],
        name="Usual",
        mode="none",
        fill="toself",
        fillcolor="rgba(47, 126, 216, 0.16)",
        hoverinfo="skip",
    )
    hover_template = "%{x|%a %d %b %Y}: %{text}<extra></extra>"
    previous_days = go.Scatter(
        x=days[:-1],
        y=values[:-1],
        text=labels[:-1],
        hovertemplate=hover_template,
        name="Earlier days",
        mode="markers",
        marker_color=BLUE,
    )
    anomalous_day = go.Scatter(
        x=days[-1:],
        y=values[-1:],
        text=labels[-1:],
        hovertemplate=hover_template,
        name="This day",
        mode="markers+text",
        textposition="middle left",
        marker={"color": RED, "size": 13, "symbol": "diamond"},
    )
    return build_figure(
        [normal_range, previous_days, anomalous_day],
        height=260,
        xaxis=day_axis | {"title": escape_label(series.label, max_length=70)},
        yaxis=value_axis,
    )


def _build_value_axis(series: MetricSeries, contract: Contract) -> dict[str, Any]:
    smallest = min(series.values)
    largest = max(series.values)
    padding = _AXIS_PADDING * ((largest - smallest) or abs(largest)) or 1
    bottom = smallest - padding
    if smallest >= 0:
        # Leave room below zero for a marker, but not for negative ticks.
        bottom = max(bottom, -padding / 3)
    axis: dict[str, Any] = {
        "range": [bottom, largest + padding],
        "tickformat": _TICK_FORMATS.get(series.unit),
    }
    if series.unit == "clock":
        axis["tickvals"] = sorted({smallest, (smallest + largest) / 2, largest})
        axis["ticktext"] = [_format_value(tick, "clock", contract) for tick in axis["tickvals"]]
    return axis


def _format_value(value: float, unit: Unit, contract: Contract) -> str:
    if unit == "clock":
        return format_clock_time(value, contract.day_starts_at)
    if unit == "money":
        return escape_label(format_money(value, contract.currency))
    if unit == "share":
        return format_percentage(value)
    suffix = "×" if unit == "factor" else ""
    return f"{round(value, 2):,.10g}{suffix}"
