"""A state machine of rolling exports under every load mode, checked against a model.

Set KIOSKO_DQ_SEEDS to a number of examples for a long run.
"""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.services.review_shop import ReviewShop
from tests.services.test_duplicates import FRIDAY, generate_sales
from tests.services.test_load_modes import assert_accepted, set_contract

LOAD_MODES = ["append", "merge", "replace"]
EXAMPLE_COUNT = int(os.environ.get("KIOSKO_DQ_SEEDS", "2"))
ROWS_PER_DAY = 10
DELIVERY_INDEXES = st.integers(0, 9)


@dataclass(eq=False)
class Delivery:
    file_name: str
    load_mode: str
    rows: list


def get_day(row):
    return row["order_ts"][:10]


def compute_accepted_rows(deliveries):
    """Return the rows that remain when `deliveries` are loaded in order, each in its own mode."""
    accepted = {}
    for delivery in deliveries:
        rows = {row["order_id"]: row for row in delivery.rows}
        if delivery.load_mode == "replace":
            days = set(map(get_day, delivery.rows))
            accepted = {key: row for key, row in accepted.items() if get_day(row) not in days}
        accepted = rows | accepted if delivery.load_mode == "append" else accepted | rows
    return list(accepted.values())


class RollingWindowMachine(RuleBasedStateMachine):
    def __init__(self, load_mode):
        super().__init__()
        self.cleanup = ExitStack()
        home = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory())) / "home"
        self.cleanup.enter_context(mock.patch.dict(os.environ, KIOSKO_DQ_HOME=str(home)))
        self.shop = ReviewShop(home)
        self.load_mode = load_mode
        self.source_days = []
        self.deliveries = []
        self.serial_numbers = count(10)

    def teardown(self):
        self.cleanup.close()

    @initialize()
    def send_first_windows(self):
        self.send_window(day_count=1, change=None, row_index=1)
        self.send_window(day_count=2, change="amend", row_index=1)

    @rule(
        day_count=st.integers(2, 4),
        change=st.sampled_from([None, "amend", "void"]),
        row_index=st.integers(1, ROWS_PER_DAY - 2),
    )
    def send_window(self, day_count, change, row_index):
        """Export a new day and the days before it, after a `change` to one row of yesterday."""
        serial_number = next(self.serial_numbers)
        if change == "amend":
            yesterday = self.source_days[-1]
            yesterday[row_index] = yesterday[row_index] | {"quantity": str(serial_number)}
        elif change == "void":
            del self.source_days[-1][row_index]
        day = FRIDAY + timedelta(len(self.source_days))
        self.source_days.append(
            generate_sales(ROWS_PER_DAY, f"D{serial_number}-", day, seed=serial_number)
        )
        rows = [row for day_rows in self.source_days[-day_count:] for row in day_rows]
        delivery = Delivery(f"export{serial_number}.csv", self.load_mode, rows)
        set_contract(self.shop, load_mode=self.load_mode)
        self.shop.save(delivery.file_name, rows)
        self.deliveries.append(delivery)

    @rule(load_mode=st.sampled_from(LOAD_MODES))
    def change_load_mode(self, load_mode):
        self.load_mode = load_mode
        self.send_window(day_count=3, change="amend", row_index=2)

    @rule(index=DELIVERY_INDEXES, tolerance=st.sampled_from([0.6, 0.7]))
    def revalidate_delivery(self, index, tolerance):
        """Save a file again under another tolerance, which must not make it the latest."""
        delivery = self.deliveries[index % len(self.deliveries)]
        set_contract(self.shop, load_mode=delivery.load_mode)
        self.shop.save(delivery.file_name, tolerance=tolerance)

    @precondition(lambda self: len(self.deliveries) > 1)
    @rule(index=DELIVERY_INDEXES)
    def delete_delivery(self, index):
        delivery = self.deliveries.pop(index % len(self.deliveries))
        runs = self.shop.snapshot.catalog.runs.filter("is_active", file=delivery.file_name)
        self.shop.delete(runs["id"].item())

    @invariant()
    def check_against_model(self):
        assert_accepted(self.shop, compute_accepted_rows(self.deliveries))


@pytest.mark.parametrize("load_mode", LOAD_MODES)
def test_rolling_exports_match_the_model_after_any_steps(load_mode):
    options = settings(
        max_examples=EXAMPLE_COUNT,
        stateful_step_count=7,
        # Shrinking would replay the saves hundreds of times.
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: RollingWindowMachine(load_mode), settings=options)
