"""Builders of ordinary trading days, and of sources that have saved some."""

import random
from dataclasses import replace
from datetime import timedelta
from functools import cache

from kiosko_dq.contract.serialization import update_contract
from kiosko_dq.ruleset.decisions import Decision, DecisionLog
from tests.validation.in_memory_source import MONDAY, InMemorySource, make_priced_rows

PRICES = {f"P{index:02}": round(1 + 0.35 * index, 2) for index in range(15)}
HISTORY_DAY_COUNT = 15
TODAY = MONDAY + timedelta(HISTORY_DAY_COUNT)
OPENING_MINUTE = 8 * 60
CLOSING_MINUTE = 19 * 60 + 30


def make_day(seed, stores=("S01", "S02"), blank_share=0.01):
    """Return each store's sales from 08:00 to 19:30, of which `blank_share` have no price."""
    generator = random.Random(seed)
    rows = []
    for store in stores:
        row_count = generator.randint(110, 140)
        minutes = generator.sample(range(OPENING_MINUTE, CLOSING_MINUTE), row_count)
        for minute in sorted([OPENING_MINUTE, CLOSING_MINUTE, *minutes]):
            product = generator.choice(list(PRICES))
            rows += make_priced_rows(
                "" if generator.random() < blank_share else PRICES[product],
                store=store,
                product=product,
                quantity=generator.choice([1, 1, 2, 3]),
                time=f"{minute // 60:02}:{minute % 60:02}",
            )
    return rows


def make_faulty_day(change_row, seed=99):
    """Return a day in which `change_row(index, row)` gives S02's new cells, or None to drop it."""
    rows = []
    for index, row in enumerate(make_day(seed)):
        changes = {} if row["store"] == "S01" else change_row(index, row)
        if changes is not None:
            rows.append(row | changes)
    return rows


def keep_rows(predicate):
    """Return a `change_row` that keeps the rows for which `predicate(index, time)` holds."""
    return lambda index, row: {} if predicate(index, row["time"]) else None


def scale_prices(factor):
    return lambda index, row: {"price": row["price"] and round(row["price"] * factor, 2)}


@cache
def _build_source_with_history():
    # The blank prices would exceed the default limit on some days.
    source = InMemorySource.from_trusted_rows(max_unresolved=0.05)
    for seed in range(HISTORY_DAY_COUNT):
        source.commit_day(make_day(seed))
    return source


def make_source_with_history():
    """Return a source that has saved the ordinary days before `TODAY`."""
    return replace(_build_source_with_history())


def change_contract(source, **changes):
    contract = update_contract(source.rule_set.contract, **changes)
    source.rule_set = replace(source.rule_set, contract=contract)


def decide_days(source, choice, item="item", kind="day", **fields):
    decision = Decision(item=item, choice=choice, kind=kind, text="", **fields)
    decisions = DecisionLog((*source.rule_set.decisions.entries, decision))
    source.rule_set = replace(source.rule_set, decisions=decisions)


def list_kinds(daily_status):
    return [anomaly.kind for anomaly in daily_status.anomalies]
