"""Accounts for every received row and amount by partition, against the control totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any, Literal, get_args

import polars as pl

from kiosko_dq.anomalies.control_totals import is_total_mismatch
from kiosko_dq.anomalies.partition_counts import add_row_states
from kiosko_dq.contract.model import Contract
from kiosko_dq.table.formatting import format_count, format_list, format_money

RowState = Literal["received", "accepted", "duplicate", "quarantined"]
ROW_STATES: tuple[RowState, ...] = get_args(RowState)
"""Received rows are the sum of the other three states."""
COLUMN_LABELS = {
    "day": "Day",
    "store": "Store",
    **{f"{state}_rows": f"{state.capitalize()} rows" for state in ROW_STATES},
    **{f"{state}_amount": f"{state.capitalize()} amount" for state in ROW_STATES},
    "control_total": "Control total",
    "difference": "Difference",
}
"""The columns of a reconciliation, which are the keys of `reconcile --json`, and their headings."""

_PARTITION_KEY = ["day", "store"]
# Partition metrics are stored with this precision, since a price can be finer than a cent.
_AMOUNT_DECIMALS = 4


@dataclass(frozen=True)
class Omission:
    """The rows of one kind that an export leaves out."""

    kind: Literal["quarantined", "duplicate", "withheld"]
    row_count: int
    amount: float


@dataclass(frozen=True)
class PublishedDayChange:
    """A commit that changed a day's accepted rows after that day was first published."""

    day: date
    at: datetime
    by: str | None
    text: str
    amount_change: float
    is_published: bool
    """Whether a later publish has included the change."""


@dataclass(frozen=True)
class Reconciliation:
    """The received rows of some days by state, and how they compare with the control totals."""

    contract: Contract
    partitions: pl.DataFrame
    """A row for each day and store, with the columns of `COLUMN_LABELS`. `difference` is the
    accepted and quarantined amounts less the control total."""
    changes: Sequence[PublishedDayChange] = ()
    notes: Sequence[str] = ()

    @property
    def has_amounts(self) -> bool:
        return self.contract.roles.price_column is not None

    @cached_property
    def totals(self) -> dict[str, Any]:
        """The sum of each numeric column, or None for a column that has no values."""
        numbers = pl.selectors.numeric()
        return self.partitions.select(pl.when(numbers.count() > 0).then(numbers.sum())).row(
            0, named=True
        )

    @cached_property
    def mismatches(self) -> pl.DataFrame:
        """The partitions whose rows do not add up to their control total."""
        return self.partitions.filter(
            is_total_mismatch(pl.col("difference"), pl.col("control_total"))
        )

    @property
    def headline(self) -> str:
        """The answer to "does it add up, and if not, where is the rest?"."""
        if self.partitions.is_empty():
            return "Nothing was received for these days."
        compared = self.partitions.drop_nulls("difference")
        if compared.is_empty():
            return self._describe_row_states()
        return self._describe_control_totals(compared)

    @property
    def coverage_note(self) -> str | None:
        """A sentence on the partitions that have no control total, if any lack one."""
        uncompared = self.partitions.filter(pl.col("control_total").is_null())
        if uncompared.is_empty() or not self.has_amounts:
            return None
        if uncompared.height == self.partitions.height:
            return "There are no control totals for these days, so missing sales cannot be seen."
        subject = format_count(uncompared.height, "store day has", "store days have")
        amount = self.format_amount(uncompared["accepted_amount"].sum())
        return f"{subject} no control total, and {amount} of accepted sales that are not compared."

    def format_amount(self, amount: Any) -> str:
        return format_money(float(amount), self.contract.currency)

    def format_state_total(self, state: RowState) -> str:
        """Return the total amount of `state` or, for a source with no prices, its row count."""
        if self.has_amounts:
            return self.format_amount(self.totals[f"{state}_amount"] or 0)
        return format_count(self.totals[f"{state}_rows"] or 0, "row")

    def describe_change(self, change: PublishedDayChange) -> str:
        """Return who changed a published day, and by how much."""
        text = f"Changed by {change.by or 'an unknown user'} on {change.at:%Y-%m-%d}"
        if self.has_amounts:
            sign = "+" if change.amount_change > 0 else ""
            text += f": {sign}{self.format_amount(change.amount_change)}"
        return text if change.is_published else f"{text} (not published yet)"

    def to_display_table(self) -> pl.DataFrame:
        """Return the amounts of `partitions`, or else its row counts, without empty columns."""
        hidden_suffix = "_rows" if self.has_amounts else "_amount"
        return self.partitions.select(
            column.name
            for column in self.partitions
            if column.count() and not column.name.endswith(hidden_suffix)
        )

    def to_marked_table(self) -> pl.DataFrame:
        """Return `partitions` with `changed_after_publish`, which describes the day's changes."""
        descriptions: dict[date, list[str]] = {}
        for change in self.changes:
            descriptions.setdefault(change.day, []).append(self.describe_change(change))
        marks = ["; ".join(descriptions.get(day, [])) or None for day in self.partitions["day"]]
        return self.partitions.with_columns(changed_after_publish=pl.Series(marks, dtype=pl.String))

    def to_json(self) -> list[dict[str, Any]]:
        return self.partitions.with_columns(pl.col("day").cast(pl.String)).to_dicts()

    def _describe_row_states(self) -> str:
        received = self.format_state_total("received")
        parts = [
            f"{self.format_state_total(state)} {label}"
            for state, label in _EXCLUDED_STATE_LABELS.items()
            if self.totals[f"{state}_rows"]
        ]
        if not parts:
            return f"Everything that was received is accepted: {received}."
        accepted = self.format_state_total("accepted")
        return f"{accepted} accepted of {received} received, with {' and '.join(parts)}."

    def _describe_control_totals(self, compared: pl.DataFrame) -> str:
        accepted = self.format_amount(compared["accepted_amount"].sum())
        control_total = self.format_amount(compared["control_total"].sum())
        parts = []
        if compared["quarantined_rows"].sum():
            parts.append(
                f"{self.format_amount(compared['quarantined_amount'].sum())} is quarantined"
            )
        # Shortfalls and excesses are given apart, because in a sum they would hide each other.
        differences = self.mismatches["difference"]
        for amounts, label in (
            (differences.filter(differences < 0), "is missing from"),
            (differences.filter(differences > 0), "is extra in"),
        ):
            if len(amounts):
                partitions = format_count(len(amounts), "store day")
                parts.append(f"{self.format_amount(amounts.abs().sum())} {label} {partitions}")
        if not parts:
            return f"It adds up: {accepted} accepted, against control totals of {control_total}."
        verdict = "It does not add up" if self.mismatches.height else "It is all accounted for"
        return (
            f"{verdict}: {accepted} accepted, against control totals of {control_total}. "
            f"{', and '.join(parts)}."
        )


_EXCLUDED_STATE_LABELS: dict[RowState, str] = {
    "quarantined": "in quarantine",
    "duplicate": "in duplicates",
}


def reconcile_partitions(
    counts: pl.DataFrame, control_totals: pl.DataFrame | None, contract: Contract
) -> pl.DataFrame:
    """Return the columns of `COLUMN_LABELS` for each day and store.

    `control_totals` has `day`, `store` and `total`. A partition with a total and no rows is listed
    too, since that is a file that never arrived.
    """
    partitions = (
        add_row_states(counts)
        .group_by(_PARTITION_KEY)
        .agg(
            received_rows=pl.col("rows").sum(),
            accepted_rows=pl.col("accepted").sum(),
            duplicate_rows=pl.col("duplicates").sum(),
            quarantined_rows=pl.col("unresolved").sum(),
            accepted_amount=pl.col("revenue").sum(),
            duplicate_amount=pl.col("duplicate_amount").sum(),
            quarantined_amount=pl.col("withheld").sum(),
        )
        .filter(pl.col("received_rows") > 0)
    )
    if control_totals is None:
        partitions = partitions.with_columns(control_total=pl.lit(None, pl.Float64))
    else:
        totals = control_totals.select(*_PARTITION_KEY, control_total="total")
        partitions = partitions.join(
            totals, on=_PARTITION_KEY, how="full", nulls_equal=True, coalesce=True
        )

    amounts = pl.selectors.ends_with("_amount")
    partitions = partitions.with_columns(
        pl.selectors.ends_with("_rows").fill_null(0),
        amounts.fill_null(0.0) if contract.roles.price_column else amounts * None,
    )
    counted_amount = pl.col("accepted_amount") + pl.col("quarantined_amount")
    return (
        partitions.with_columns(
            received_amount=counted_amount + pl.col("duplicate_amount"),
            difference=counted_amount - pl.col("control_total"),
        )
        # Adding 0.0 turns the -0.0 that rounding can leave into 0.0.
        .with_columns(pl.selectors.float().round(_AMOUNT_DECIMALS) + 0.0)
        .select(list(COLUMN_LABELS))
        .sort(_PARTITION_KEY, nulls_last=True)
    )


def list_omissions(counts: pl.DataFrame, is_withheld: pl.Expr) -> list[Omission]:
    """Return the rows of `counts` that an export of accepted rows leaves out, by kind."""
    states = add_row_states(counts)
    withheld = states.filter(is_withheld)
    omissions = [
        Omission("quarantined", int(states["unresolved"].sum()), float(states["withheld"].sum())),
        Omission(
            "duplicate", int(states["duplicates"].sum()), float(states["duplicate_amount"].sum())
        ),
        Omission("withheld", int(withheld["accepted"].sum()), float(withheld["revenue"].sum())),
    ]
    return [omission for omission in omissions if omission.row_count]


def format_omissions(omissions: Sequence[Omission], contract: Contract) -> str:
    """Return a sentence such as `Left out: 4 quarantined rows (62.55), 1 duplicate row (1.20).`"""
    parts = []
    for omission in omissions:
        text = format_count(omission.row_count, f"{omission.kind} row")
        if contract.roles.price_column:
            text += f" ({format_money(omission.amount, contract.currency)})"
        parts.append(text)
    return f"Left out: {', '.join(parts)}."


def format_withheld_partitions(partitions: pl.DataFrame) -> list[str]:
    """Return a sentence for each `day` and reason (`text`), which names each withheld `store`."""
    groups = partitions.sort("day", "store").group_by("day", "text", maintain_order=True)
    sentences = []
    for day, reason, stores in groups.agg("store").iter_rows():
        scope = "every store" if None in stores else format_list(stores, max_items=len(stores))
        sentences.append(f"Withheld: {day}, {scope}. {reason}")
    return sentences
