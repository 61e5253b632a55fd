"""A source that is validated by the pure core alone, with no files, clock or home directory."""

from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta

import polars as pl

from kiosko_dq.anomalies.daily_status import compute_daily_status
from kiosko_dq.contract.serialization import parse_contract, update_contract
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.delivery.batch_statistics import compute_batch_statistics
from kiosko_dq.delivery.history import History
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.pricing.history_files import count_history_file
from kiosko_dq.pricing.learned_prices import sum_learned_prices
from kiosko_dq.pricing.store_prices import pool_store_prices
from kiosko_dq.rules.scorecard import concat_counts
from kiosko_dq.ruleset.decisions import Decision, DecisionLog
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.table import Table
from kiosko_dq.validation.batch import validate_batch
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.in_memory_result import split_batch_results
from kiosko_dq.validation.price_counts import summarize_prices_by_day
from kiosko_dq.validation.row_filters import has_failed_rule

MONDAY = date(2026, 6, 1)
CONTRACT = parse_contract("""
name: till
columns:
  order: {required: true}
  store: {required: true}
  product: {required: true}
  quantity: {type: number, required: true}
  price: {type: number, required: true, min: 0}
  time: {type: timestamp, required: true}
roles: {order: order, store: store, product: product, quantity: quantity, price: price, time: time}
actions: {price: warn}
""")


def make_table(rows, day=0):
    """Return `rows` as a table. Each is its own order, and omitted cells have ordinary values."""
    business_day = MONDAY + timedelta(day)
    defaults = {"store": "S01", "product": "bar", "quantity": 1, "price": 1.2, "time": "09:00"}
    complete_rows = [
        {"order": f"{day + 100}-{index:04}", **defaults, **row} for index, row in enumerate(rows)
    ]
    dated_rows = [{**row, "time": f"{business_day} {row['time']}"} for row in complete_rows]
    cells = [{name: str(cell) for name, cell in row.items()} for row in dated_rows]
    return Table.from_frame(pl.DataFrame(cells).fill_null(""), f"day{day}.csv")


def make_priced_rows(*prices, **cells):
    return [{"price": price, **cells} for price in prices]


def get_flagged_indexes(result, kind="price"):
    """Return the indexes of the rows that fail a rule of `kind`."""
    return [
        line - 2
        for rows in result.iter_flagged_rows(has_failed_rule(kind))
        for line in rows["dq_line"]
    ]


@dataclass
class InMemorySource:
    rule_set: RuleSet
    history: History = field(default_factory=History)
    day_index: int = 0

    @classmethod
    def from_trusted_rows(cls, trusted_rows=(), **changes):
        rule_set = RuleSet(update_contract(CONTRACT, **changes))
        if trusted_rows:
            history_counts = count_history_file(
                TypedTable(make_table(trusted_rows, -1), rule_set.contract)
            )
            rule_set = replace(rule_set, history=history_counts)
        return cls(rule_set)

    def validate_rows(self, rows, tolerance=None, patches=(), late=None):
        midnight = datetime.combine(MONDAY + timedelta(self.day_index + 1), time(), UTC)
        arrival = None if late is None else midnight + timedelta(2 * late)
        delivery = Delivery(make_table(rows, self.day_index), arrival).apply_patches(patches)
        (statistics,) = compute_batch_statistics([delivery], self.rule_set)
        return split_batch_results(
            validate_batch(HistoryComparison(statistics, self.history), tolerance)
        )[0]

    def commit_day(self, rows, late=None):
        """Validate `rows` as the next day, and add its counts and prices to the history."""
        result = self.validate_rows(rows, late=late)
        name = pl.lit(f"day{self.day_index}")
        counts = result.counts.hstack(result.metrics).with_columns(id=name, file=name)
        daily_prices = pool_store_prices(
            summarize_prices_by_day(result.get_price_counts()).drop("day")
        )
        prices = sum_learned_prices(pl.concat([self.history.prices, daily_prices]))
        self.history = History(prices, concat_counts([self.history.partition_counts, counts]))
        self.day_index += 1
        return result

    def add_decision(self, choice, **fields):
        decision = Decision(item=repr(fields), choice=choice, kind="price", text="", **fields)
        decisions = DecisionLog((*self.rule_set.decisions.entries, decision))
        self.rule_set = replace(self.rule_set, decisions=decisions)

    def get_daily_status(self, day=None, **options):
        return compute_daily_status(self.history.partition_counts, self.rule_set, day, **options)
