"""Compares each store's rows with its control total: the takings that its till reports."""

import polars as pl

from kiosko_dq.anomalies.model import Anomaly, round_amount
from kiosko_dq.anomalies.partition_counts import add_row_states
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.table.formatting import format_money

# Lines and totals are rounded separately, so they may differ by this much plus this ratio.
_ABSOLUTE_TOLERANCE = 0.02
_RELATIVE_TOLERANCE = 1e-5


def is_total_mismatch(difference: pl.Expr, total: pl.Expr) -> pl.Expr:
    """Return whether `difference` from the control `total` is more than rounding explains."""
    return difference.round(2).abs() > _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * total.abs()


def find_total_mismatches(counts: pl.DataFrame, control_totals: pl.DataFrame) -> pl.DataFrame:
    """Return the `day`, `store`, `total` and `row_total` of each control total that differs.

    `row_total` is the amount of the accepted and the quarantined rows, without duplicates.
    """
    row_totals = (
        add_row_states(counts)
        .group_by("day", "store")
        .agg(row_total=(pl.col("revenue") + pl.col("withheld")).sum())
    )
    return (
        control_totals.join(row_totals, on=["day", "store"], how="left", nulls_equal=True)
        .select("day", "store", "total", pl.col("row_total").fill_null(0))
        .filter(is_total_mismatch(pl.col("row_total") - pl.col("total"), pl.col("total")))
        .sort("day", "store")
    )


def detect_total_mismatches(
    day_counts: pl.DataFrame,
    day_totals: pl.DataFrame,
    *,
    currency: str | None,
    store_names: StoreNames,
) -> list[Anomaly]:
    """Return an anomaly for each `store` whose `total` in `day_totals` differs from its rows."""
    if "revenue" not in day_counts:
        return []
    mismatches = find_total_mismatches(day_counts, day_totals)
    return [
        Anomaly(
            "till_total",
            f"The rows of {store_names.format_store(store) if store else 'the day'} add up to "
            f"{format_money(row_total, currency)}, quarantined ones included. "
            f"The till says {format_money(control_total, currency)}.",
            stores=(store,) if store else (),
            amount=round_amount(row_total - control_total),
        )
        for _, store, control_total, row_total in mismatches.iter_rows()
    ]
