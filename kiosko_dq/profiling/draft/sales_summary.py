"""Adds up the sales that a contract reads from the profiled files, before anything is saved."""

from dataclasses import dataclass
from datetime import date

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedBlock, TypedTable
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.draft.overlap import find_repeated_rows
from kiosko_dq.rules.sales import MAX_AMOUNT, Sales
from kiosko_dq.table.formatting import format_count, format_money


@dataclass(frozen=True)
class SalesSummary:
    """A figure is None where the contract lacks the role that it needs."""

    revenue: float | None
    currency: str | None
    order_count: int | None
    line_count: int
    first_day: date | None
    last_day: date | None

    def format_revenue(self) -> str:
        return "none" if self.revenue is None else format_money(self.revenue, self.currency)

    def format_days(self) -> str:
        if self.first_day is None:
            return "no dates"
        if self.first_day == self.last_day:
            return str(self.first_day)
        return f"{self.first_day} to {self.last_day}"

    def __str__(self) -> str:
        count = format_count(self.line_count, "line")
        if self.order_count is not None:
            count = format_count(self.order_count, "order")
        return f"revenue {self.format_revenue()}, {count}, {self.format_days()}"


def summarize_sales(dataset: Dataset, contract: Contract) -> SalesSummary:
    """Count each sale once, with the amounts and the days that a check would compute."""
    roles = contract.roles
    read_options = dataset.read_options
    lines = pl.concat(
        _read_lines(block)
        for table in dataset.tables
        for block in TypedTable(table, contract, read_options).iter_blocks()
    )
    lines = lines.filter(~find_repeated_rows(dataset, roles, contract.key), ~pl.col("is_void"))
    amounts = lines["amount"].filter(lines["amount"].abs() < MAX_AMOUNT)
    days = lines["day"].drop_nulls().sort()
    # Order numbers may restart in each store and on each day.
    orders = lines.drop_nulls("order").select("store", "day", "order")
    return SalesSummary(
        revenue=round(float(amounts.sum()), 2) if roles.price_column else None,
        currency=contract.currency,
        order_count=orders.n_unique() if roles.order else None,
        line_count=lines.height,
        first_day=days[0] if len(days) else None,
        last_day=days[-1] if len(days) else None,
    )


def _read_lines(block: TypedBlock) -> pl.DataFrame:
    """Return the `amount`, `is_void`, `store`, `day` and `order` of the well-formed rows."""
    roles = block.contract.roles
    sales = Sales.from_block(block, include_day=False)
    lines = pl.DataFrame(
        {
            "amount": pl.Series(sales.get_amounts(slice(None)), nan_to_null=True),
            "is_void": (sales.unit_prices["sign"] == 0).gather(sales.row_codes),
            "store": block.get_labels(roles.store).to_series(),
            "day": block.days,
            "order": block.get_labels(roles.order).to_series(),
        }
    )
    return lines.filter(block.is_well_formed)
