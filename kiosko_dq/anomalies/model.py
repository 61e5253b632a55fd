"""The `Anomaly` record, and how the anomalies of several stores are merged."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any, Literal, SupportsFloat

from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.contract.rule_kinds import Dimension

ALL_STORES = "\0all"
"""The store id of the metrics that are aggregated over all stores. No file can contain it."""

# The kinds of anomaly that no contract can turn off. All other kinds are day rules.
BLOCKED = "blocked"
NOTHING_ARRIVED = "nothing_arrived"
OVERDUE = "overdue"
CORRECTION = "correction"
UNRESOLVED = "unresolved"
UNCONFIRMED = "unconfirmed"

FAILURE_RATE = "faults"
"""The day rule for a dimension whose share of flagged rows is far above the usual."""
DIMENSION_FAILURES: dict[Dimension, str] = {
    "completeness": "lack a required value",
    "uniqueness": "repeat another row and were still accepted",
    "validity": "have a value that is unreadable or out of range",
    "consistency": "disagree with a reference table or with another value",
    "accuracy": "have a price that is far from the product's usual one",
}
"""For each dimension of rows, the end of the sentence "12.0% of the rows ..."."""

Unit = Literal["share", "money", "number", "factor", "clock", "rows"]


@dataclass(frozen=True)
class MetricSeries:
    """One metric on the previous days and, as the last value, on the anomalous day."""

    label: str
    unit: Unit
    days: list[date]
    values: list[float]
    low: float | None
    high: float | None
    """The bounds of the normal range. None means that it is unbounded on that side."""


@dataclass(frozen=True)
class Anomaly:
    """One way in which a day is incomplete or differs from the source's previous days."""

    kind: str
    text: str
    stores: tuple[str, ...] = ()
    """The ids of the affected stores. Empty if the anomaly concerns the whole day."""
    amount: float | None = None
    """The money at stake, if it can be estimated."""
    column: str | None = None
    """The column or the dimension that the anomaly concerns."""
    cell_value: str | None = None
    """The value of `column` that explains the anomaly. `text` has it in curly quotes."""
    series: MetricSeries | None = field(default=None, compare=False)
    store_amounts: Mapping[str, float] = field(default_factory=dict, compare=False)
    """The money at stake at each store, for an anomaly of several stores."""

    @property
    def is_lateness(self) -> bool:
        """Whether it reports late stores: the only failure rate that has no `column`."""
        return self.kind == FAILURE_RATE and self.column is None and self.series is not None

    def redact_cell_value(self) -> Anomaly:
        """Return this anomaly with a text that quotes no cell."""
        if self.cell_value is None:
            return self
        text = self.text.replace(f"“{self.cell_value}”", "the same value")
        return replace(self, text=text, cell_value=None)

    def get_store_amount(self, store: str) -> float:
        """Return the money at stake at `store`, or 0 if that is unknown."""
        if self.stores == (store,):
            return self.amount or 0
        return self.store_amounts.get(store, 0)

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "text": self.text,
            "stores": list(self.stores),
            "money": self.amount,
        }


@dataclass(frozen=True)
class Deletion:
    """One partition of a file that a person deleted."""

    store: str | None
    day: date | None
    file_name: str
    user: str | None
    deleted_at: datetime


def round_amount(amount: float | None) -> float | None:
    """Return the magnitude of `amount` in whole cents, or None if it is zero or not finite."""
    if not amount or not math.isfinite(amount):
        return None
    return round(abs(float(amount)), 2)


def format_clock_time(minute: SupportsFloat, day_start_hour: int) -> str:
    """Format `minute`, which is measured from the start of the business day, as HH:MM."""
    minutes = round(float(minute)) + 60 * day_start_hour
    return f"{minutes // 60 % 24:02}:{minutes % 60:02}"


def sort_by_amount(anomalies: Iterable[Anomaly]) -> list[Anomaly]:
    """Return `anomalies` in descending order of the amount at stake."""
    return sorted(anomalies, key=lambda anomaly: -(anomaly.amount or 0))


def merge_anomalies(anomalies: Iterable[Anomaly], store_names: StoreNames) -> list[Anomaly]:
    """Return one anomaly for each kind, in descending order of the amount at stake."""
    by_kind: dict[str, dict[tuple[str, ...], Anomaly]] = {}
    for anomaly in sort_by_amount(anomalies):
        by_kind.setdefault(anomaly.kind, {}).setdefault(anomaly.stores, anomaly)
    return sort_by_amount(_merge_stores(by_stores, store_names) for by_stores in by_kind.values())


def _merge_stores(by_stores: dict[tuple[str, ...], Anomaly], store_names: StoreNames) -> Anomaly:
    """Merge anomalies of one kind, which are sorted by descending amount.

    The result describes the whole chain if its aggregate is anomalous and no single store accounts
    for that. Otherwise it describes the store with the largest amount, and lists the others.
    """
    chain_anomaly = by_stores.pop((ALL_STORES,), None)
    stores = tuple(store for store_ids in by_stores for store in store_ids)
    store_amounts = {
        store: anomaly.get_store_amount(store)
        for anomaly in by_stores.values()
        for store in anomaly.stores
    }
    if chain_anomaly and len(stores) != 1:
        suffix = f" Above all at {store_names.format_stores(stores)}." if stores else ""
        return replace(
            chain_anomaly,
            text=chain_anomaly.text + suffix,
            stores=stores,
            store_amounts=store_amounts,
        )

    largest = next(iter(by_stores.values()))
    other_stores = stores[len(largest.stores) :]
    suffix = f" Also at {store_names.format_stores(other_stores)}." if other_stores else ""
    total_amount = sum(anomaly.amount or 0 for anomaly in by_stores.values())
    return replace(
        largest,
        text=largest.text + suffix,
        stores=stores,
        amount=round_amount(total_amount),
        store_amounts=store_amounts,
    )
