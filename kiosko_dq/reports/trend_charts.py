"""The charts of the History page. A point's `customdata` is its day, and its store if any."""

from datetime import timedelta
from typing import Any

import plotly.graph_objects as go
from plotly.colors import convert_colors_to_same_type, make_colorscale, sample_colorscale

from kiosko_dq.reports import messages
from kiosko_dq.reports.charts import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    build_category_axis,
    build_day_axis,
    build_figure,
    escape_label,
)
from kiosko_dq.reports.trends import Trends
from kiosko_dq.table.formatting import format_money, format_percentage

# The scale starts at 80%, because that is the range in which real stores differ.
_MIN_COLORED_SCORE = 0.8
_SCORE_COLORS = make_colorscale(
    convert_colors_to_same_type([RED, "#f3b35b", "#f6e8b1", "#a9d8c4"])[0], [0, 0.6, 0.9, 1]
)
# A score axis reaches down to at least this, so that a flat line near 100% looks flat.
_HIGHEST_AXIS_MINIMUM = 0.98
_MAX_RULE_CHANGE_LINES = 50
# The share of its day and of its row that a heatmap cell fills.
_CELL_SIZE = 0.85
_MILLISECONDS_PER_DAY = 86_400_000


def build_score_chart(trends: Trends, score_column: str) -> go.Figure:
    """Return a line chart of `score_column`, which is `usable` or a dimension, by day."""
    days = trends.day_scores.drop_nulls(score_column)
    line = go.Scatter(
        x=days["day"].to_list(),
        y=days[score_column].to_list(),
        text=[format_percentage(score) for score in days[score_column]],
        customdata=[[str(day)] for day in days["day"]],
        hovertemplate="%{x|%a %d %b %Y}: %{text}<extra></extra>",
        mode="lines+markers",
        line={"color": BLUE, "width": 1.5},
        marker={"size": 6 if days.height < 100 else 3},
    )
    lowest_score = min([_HIGHEST_AXIS_MINIMUM, *days[score_column]])
    padding = (1 - lowest_score) / 8
    score_axis = {"tickformat": ".1~%", "range": [lowest_score - padding, 1 + padding]}
    return build_figure([line], height=170, yaxis=score_axis, **_build_period_layout(trends))


def build_partition_heatmap(trends: Trends) -> go.Figure:
    """Return a grid of stores by day, colored by the share of usable rows."""
    plotted_stores = set(trends.partition_scores["store"])
    stores = [store for store in trends.store_scores["store"] if store in plotted_stores]
    cells = trends.partition_scores.select("store", "day", "usable").fill_null(0).rows()
    names = {store: trends.store_names.format_store(store) for store in stores}
    # Bars are sized in days and not in pixels, so they do not overlap on a narrow screen.
    squares = go.Bar(
        x=[day for _, day, _ in cells],
        y=[_CELL_SIZE] * len(cells),
        base=[stores.index(store) - _CELL_SIZE / 2 for store, _, _ in cells],
        width=_CELL_SIZE * _MILLISECONDS_PER_DAY,
        hovertext=[
            f"{escape_label(names[store])}: {format_percentage(share)} usable"
            for store, _, share in cells
        ],
        customdata=[[str(day), store] for store, day, _ in cells],
        hovertemplate="%{x|%a %d %b %Y}<br>%{hovertext}<extra></extra>",
        # Plotly logs a warning for each bar that has a number as its color, which takes seconds.
        marker={"color": _to_score_colors([share for _, _, share in cells]), "line": {"width": 0}},
    )
    color_legend = go.Scatter(
        x=[None],
        y=[None],
        mode="markers",
        marker={
            "color": [1],
            "colorscale": _SCORE_COLORS,
            "cmin": _MIN_COLORED_SCORE,
            "cmax": 1,
            "colorbar": {"tickformat": ".0%", "thickness": 10, "title": "Usable"},
        },
    )
    return build_figure(
        [squares, color_legend],
        height=max(190, 60 + 26 * len(stores)),
        barmode="overlay",
        showlegend=False,
        yaxis=build_category_axis(names.values()) | {"showgrid": False},
        **_build_period_layout(trends),
    )


def _to_score_colors(scores: list[float]) -> list[str]:
    positions = [max(score - _MIN_COLORED_SCORE, 0) / (1 - _MIN_COLORED_SCORE) for score in scores]
    return list(sample_colorscale(_SCORE_COLORS, positions))


def build_amount_chart(trends: Trends) -> go.Figure:
    """Return stacked bars of the overcharged, undercharged and duplicated amounts by day."""
    days = trends.day_scores
    currency = trends.contract.currency
    colors = dict(zip(messages.AMOUNT_LABELS, (RED, ORANGE, BLUE), strict=True))
    bars = [
        go.Bar(
            x=days["day"].to_list(),
            y=days[column].to_list(),
            customdata=[[str(day)] for day in days["day"]],
            hovertext=[escape_label(format_money(amount, currency)) for amount in days[column]],
            hovertemplate="%{x|%a %d %b %Y}: %{hovertext}",
            name=label,
            marker_color=colors[column],
        )
        for column, label in messages.AMOUNT_LABELS.items()
        if trends.scorecard.money[column]
    ]
    return build_figure(
        bars,
        height=260,
        barmode="stack",
        showlegend=True,
        yaxis={"title": escape_label(currency or "")},
        **_build_period_layout(trends),
    )


def _build_period_layout(trends: Trends) -> dict[str, Any]:
    """Return the day axis, and a dotted vertical line on each day on which the rules changed."""
    first_day, last_day = trends.day_scores["day"].gather([0, -1])
    # Over less than a week, the ticks would fall between days and repeat their labels.
    first_day = min(first_day, last_day - timedelta(days=6))
    vertical_line = {
        "type": "line",
        "y0": 0,
        "y1": 1,
        "yref": "paper",
        "line": {"color": GREY, "dash": "dot", "width": 1.5},
        "layer": "below",
    }
    change_days = trends.rule_change_days[-_MAX_RULE_CHANGE_LINES:]
    return {
        "xaxis": build_day_axis(first_day, last_day),
        "shapes": [vertical_line | {"x0": day, "x1": day} for day in change_days],
    }
