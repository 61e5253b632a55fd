"""Generated sales, and their comparison with stored files by the pure core alone."""

import random
from collections import Counter
from datetime import date, datetime, timedelta

import polars as pl

from kiosko_dq.contract.serialization import parse_contract, update_contract
from kiosko_dq.deduplication.candidates import link_partitions
from kiosko_dq.deduplication.matching import match_stored_rows
from kiosko_dq.deduplication.stored_rows import mark_as_accepted
from kiosko_dq.delivery.batch_statistics import compute_batch_statistics
from kiosko_dq.delivery.history import History
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.ruleset.decisions import Decision, DecisionLog
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.table import Table

DAY = date(2026, 8, 14)
PRICES = {"tea": "0.55", "bar": "1.20", "gum": "0.75", "pie": "4.50"}
_BASE = parse_contract("""
name: shop
columns:
  store: {}
  product: {}
  quantity: {type: integer, min: 1}
  price: {type: number}
  time: {type: timestamp}
roles: {store: store, product: product, quantity: quantity, price: price, time: time}
""")


def make_contract(identity=None, time_type="timestamp", **changes):
    """Return a contract whose `identity` is "key", "order" or None."""
    data = _BASE.model_dump(exclude_defaults=True)
    data["columns"]["time"]["type"] = time_type
    if identity:
        data["columns"]["id"] = {}
    if identity == "key":
        data["key"] = {"columns": ["id"]}
    if identity == "order":
        data["roles"]["order"] = "id"
    return update_contract(_BASE, **data, **changes)


def generate_sales(count, *, seed=0, day=DAY, prefix="A", step=1, hours=10, weights=None):
    """Return `count` random sales from 08:00 in time order, at multiples of `step` seconds."""
    generator = random.Random(seed)
    opening = datetime(day.year, day.month, day.day, 8)
    offsets = sorted(generator.randrange(hours * 3_600) // step * step for _ in range(count))
    products = generator.choices(list(PRICES), weights, k=count)
    return [
        {
            "id": f"{prefix}{number}",
            "store": "S01",
            "product": product,
            "quantity": "1" if weights else str(generator.randint(1, 2)),
            "price": PRICES[product],
            "time": str(opening + timedelta(seconds=offset)),
        }
        for number, (offset, product) in enumerate(zip(offsets, products, strict=True))
    ]


def renumber_orders(rows):
    return [row | {"id": f"N{row['id']}"} for row in rows]


def shift_times(rows, **duration):
    return [
        row | {"time": str(datetime.fromisoformat(row["time"]) + timedelta(**duration))}
        for row in rows
    ]


def drop_times(rows):
    return [row | {"time": row["time"][:10]} for row in rows]


def compute_statistics(rows, contract, decisions=()):
    frame = pl.DataFrame(rows).select(list(contract.columns))
    rule_set = RuleSet(contract, decisions=DecisionLog(tuple(decisions)))
    (statistics,) = compute_batch_statistics([Delivery(Table.from_frame(frame))], rule_set)
    return statistics


def match_files(contract, *files, answer=None):
    """Return the matches of the last of `files` with the others, whose rows are all accepted."""
    *stored_files, current = files
    decisions = []
    if answer:
        decisions.append(
            Decision(item="correction-always", choice=answer, kind="correction", text="")
        )
    statistics = compute_statistics(current, contract, decisions)
    stored_rows = []
    for number, rows in enumerate(stored_files):
        (block,) = compute_statistics(rows, contract).typed_table.iter_blocks()
        stored_rows.append(
            mark_as_accepted(block.to_frame(), contract).with_columns(
                block.block.get_line_numbers(),
                dq_run=pl.lit(str(number)),
                dq_delivery=pl.lit(str(number)),
            )
        )
    candidates = pl.concat(stored_rows)
    clock = pl.col("time").cast(pl.Datetime("us")).max()
    counts = candidates.group_by(id="dq_run", store="dq_store", day="dq_day").agg(
        rows=pl.len().cast(pl.Int64),
        accepted=pl.len(),
        last=clock.dt.hour().cast(pl.Int64) * 60 + clock.dt.minute(),
    )
    counts = counts.with_columns(duplicates=0, blocked=0, stray=0)
    links = link_partitions(statistics, counts).with_columns(feed="run")
    history = History(candidate_rows=candidates, partition_links=links)
    return match_stored_rows(statistics, history, pl.Series("row", dtype=pl.UInt32))


def count_matches(contract, *files, **options):
    """Return how many rows of the last of `files` have each kind of match."""
    return Counter(match_files(contract, *files, **options).pairs["match"])
