"""The Scorecard's table of stores: what happened at each, and what is at stake."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from kiosko_dq.anomalies.model import BLOCKED, UNRESOLVED, Anomaly
from kiosko_dq.anomalies.partition_counts import add_row_states
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.contract.rule_kinds import DIMENSIONS, Dimension
from kiosko_dq.reports.messages import Notice, get_reason_label
from kiosko_dq.rules.scorecard import compute_scores_by

# A failure of uniqueness is left out, because a dropped duplicate needs no attention.
_VALUE_DIMENSIONS: tuple[Dimension, ...] = ("completeness", "validity", "consistency", "accuracy")


@dataclass(frozen=True)
class StoreRow:
    name: str
    problems: list[str]
    """The labels of the reasons that concern the store. Empty if there are none."""
    is_absent: bool
    """Whether its sales are missing, or are in a blocked file."""
    row_count: int
    revenue: float
    amount_at_stake: float
    """The largest amount of its reasons, its quarantined rows and its mispriced rows."""
    unresolved_count: int
    duplicate_count: int
    is_late: bool
    has_warnings: bool
    scores: dict[Dimension, float | None]

    @property
    def status(self) -> Notice:
        if self.problems:
            return Notice("error" if self.is_absent else "warning", ", ".join(self.problems))
        if self.unresolved_count:
            return Notice("info", "Some rows quarantined")
        if self.is_late:
            return Notice("info", "Late")
        if self.has_warnings:
            return Notice("info", "Some warnings")
        return Notice("success", "Fine")


def list_store_rows(
    counts: pl.DataFrame,
    anomalies: Sequence[Anomaly],
    *,
    missing_stores: Sequence[str],
    store_names: StoreNames,
) -> list[StoreRow]:
    """Return a row for each store in `counts` or in `missing_stores`, the worst first."""
    totals = compute_scores_by(add_row_states(counts.drop_nulls("store")), "store")
    absent = pl.DataFrame({"store": missing_stores}, {"store": pl.String})
    totals = totals.join(absent, on="store", how="full", coalesce=True)
    totals = totals.with_columns(
        (pl.selectors.numeric() - pl.selectors.by_name(DIMENSIONS)).fill_null(0)
    )
    anomalies_by_store: dict[str, list[Anomaly]] = {}
    for anomaly in anomalies:
        for store in anomaly.stores:
            anomalies_by_store.setdefault(store, []).append(anomaly)

    rows = []
    for total in totals.iter_rows(named=True):
        store = total["store"]
        store_anomalies = anomalies_by_store.get(store, [])
        # Quarantined rows have a status of their own.
        kinds = [
            "late" if anomaly.is_lateness else anomaly.kind
            for anomaly in store_anomalies
            if anomaly.kind != UNRESOLVED
        ]
        if store in missing_stores:
            kinds.append("missing_store")
        if total["blocked"] and total["unresolved"] and not kinds:
            kinds.append(BLOCKED)
        amounts = [
            abs(total["withheld"]),
            total["overcharged"] + total["undercharged"],
            *(anomaly.get_store_amount(store) for anomaly in store_anomalies),
        ]
        rows.append(
            StoreRow(
                name=store_names.format_store(store),
                problems=[get_reason_label(kind) for kind in dict.fromkeys(kinds)],
                is_absent=BLOCKED in kinds or "missing_store" in kinds,
                row_count=total["rows"],
                revenue=total["revenue"],
                amount_at_stake=max(amounts),
                unresolved_count=total["unresolved"],
                duplicate_count=total["duplicates"],
                is_late=total["freshness_flagged"] > 0,
                has_warnings=any(total[f"{name}_flagged"] for name in _VALUE_DIMENSIONS),
                scores={dimension: total[dimension] for dimension in DIMENSIONS},
            )
        )
    return sorted(rows, key=_rank_row)


def _rank_row(row: StoreRow) -> tuple[bool, bool, float, float, str]:
    unresolved_share = row.unresolved_count / max(row.row_count, 1)
    return not row.is_absent, not row.problems, -row.amount_at_stake, -unresolved_share, row.name
