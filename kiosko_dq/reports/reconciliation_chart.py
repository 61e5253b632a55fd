"""The waterfall chart of a reconciliation."""

import plotly.graph_objects as go

from kiosko_dq.reports.charts import BLUE, GREY, ORANGE, build_figure, escape_label
from kiosko_dq.reports.reconciliation import Reconciliation, RowState

_GREEN = "#2e9d6b"
_BAR_COLORS: dict[RowState, str] = {
    "received": BLUE,
    "duplicate": GREY,
    "quarantined": ORANGE,
    "accepted": _GREEN,
}


def build_waterfall_chart(reconciliation: Reconciliation) -> go.Figure:
    """Return bars that step down from received to accepted, beside the control total.

    The `customdata` of a bar is its row state.
    """
    measure = "amount" if reconciliation.has_amounts else "rows"
    values = {state: reconciliation.totals[f"{state}_{measure}"] or 0 for state in _BAR_COLORS}
    bases = {
        "duplicate": values["accepted"] + values["quarantined"],
        "quarantined": values["accepted"],
    }
    style = {"textposition": "outside", "cliponaxis": False, "hoverinfo": "none"}
    traces = [
        go.Bar(
            x=[state.capitalize() for state in values],
            y=list(values.values()),
            base=[bases.get(state, 0) for state in values],
            text=[escape_label(reconciliation.format_state_total(state)) for state in values],
            customdata=list(values),
            marker_color=list(_BAR_COLORS.values()),
            **style,
        )
    ]
    control_total = reconciliation.totals["control_total"]
    if control_total is not None and reconciliation.has_amounts:
        marker = {"color": "rgba(0, 0, 0, 0)", "line": {"color": GREY, "width": 2}}
        label = escape_label(reconciliation.format_amount(control_total))
        traces.append(
            go.Bar(x=["Control totals"], y=[control_total], text=[label], marker=marker, **style)
        )
    return build_figure(
        traces,
        height=260,
        barmode="overlay",
        showlegend=False,
        margin={"l": 0, "r": 10, "t": 24, "b": 0},
        yaxis={"tickformat": ",~f"},
    )
