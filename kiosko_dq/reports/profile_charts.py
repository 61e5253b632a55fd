"""The charts of a profile. They are drawn from counts, so a large file costs no more."""

import plotly.graph_objects as go

from kiosko_dq.profiling.column_summary import ColumnSummary, HistogramBin
from kiosko_dq.profiling.formatting import format_cell
from kiosko_dq.profiling.time_summary import TimeSummary
from kiosko_dq.reports.charts import BLUE, ORANGE, build_count_bar_chart, build_figure

_CHART_HEIGHT = 260
_ROW_COUNT_AXIS = {"title": "Rows", "tickformat": ",~f"}
_HISTOGRAM_TICK_COUNT = 5
_MILLISECONDS_PER_DAY = 86_400_000
# Over a shorter span, Plotly would put several ticks within one day.
_MAX_DAYS_WITH_DAILY_TICKS = 7


def build_frequent_values_chart(column: ColumnSummary) -> go.Figure:
    row_counts = list(column.commonest.values())
    return build_count_bar_chart(map(format_cell, column.commonest), row_counts, bar_height=22)


def build_histogram_chart(column: ColumnSummary) -> go.Figure:
    """Draw the bins at equal widths, so that a far outlier takes no more room than any other."""
    bins = column.histogram
    bars = go.Bar(
        y=[histogram_bin.rows for histogram_bin in bins],
        customdata=list(map(_format_bin_range, bins)),
        hovertemplate="%{customdata}: %{y:,}<extra></extra>",
        marker_color=BLUE,
    )
    tick_spacing = (len(bins) - 1) / (_HISTOGRAM_TICK_COUNT - 1)
    tick_indexes = sorted({round(tick * tick_spacing) for tick in range(_HISTOGRAM_TICK_COUNT)})
    tick_labels = [format_cell(bins[index].start) for index in tick_indexes[:-1]]
    tick_labels.append(f"up to {format_cell(bins[-1].end)}")
    x_axis = {"tickvals": tick_indexes, "ticktext": tick_labels}
    return build_figure([bars], _CHART_HEIGHT, xaxis=x_axis, yaxis=_ROW_COUNT_AXIS, bargap=0.05)


def _format_bin_range(histogram_bin: HistogramBin) -> str:
    if histogram_bin.start == histogram_bin.end:
        return format_cell(histogram_bin.start)
    return f"{format_cell(histogram_bin.start)} to {format_cell(histogram_bin.end)}"


def build_daily_volume_chart(timing: TimeSummary) -> go.Figure:
    """Draw the rows of each day. The normal range is shaded, and a day outside it is orange."""
    normal_range = timing.normal_day
    row_counts = list(timing.days.values())
    volumes = [normal_range.classify_count(count) if normal_range else "" for count in row_counts]
    bars = go.Bar(
        x=list(timing.days),
        y=row_counts,
        customdata=volumes,
        hovertemplate="%{x|%Y-%m-%d}: %{y:,} %{customdata}<extra></extra>",
        marker_color=[ORANGE if volume in ("low", "high") else BLUE for volume in volumes],
    )
    shapes = []
    if normal_range:
        bounds = {
            "xref": "paper",
            "x0": 0,
            "x1": 1,
            "y0": normal_range.low,
            "y1": normal_range.high,
        }
        style = {"type": "rect", "line_width": 0, "opacity": 0.12, "fillcolor": BLUE}
        shapes.append(bounds | style)
    x_axis: dict[str, str | int] = {"tickformat": "%Y-%m-%d"}
    if (timing.last_day - timing.first_day).days <= _MAX_DAYS_WITH_DAILY_TICKS:
        x_axis["dtick"] = _MILLISECONDS_PER_DAY
    return build_figure([bars], _CHART_HEIGHT, shapes=shapes, xaxis=x_axis, yaxis=_ROW_COUNT_AXIS)


def build_hourly_volume_chart(timing: TimeSummary) -> go.Figure:
    bars = go.Bar(
        y=list(timing.hours), hovertemplate="%{x}:00: %{y:,}<extra></extra>", marker_color=BLUE
    )
    x_axis = {"title": "Hour of the day", "dtick": 2}
    return build_figure([bars], _CHART_HEIGHT, xaxis=x_axis, yaxis=_ROW_COUNT_AXIS)
