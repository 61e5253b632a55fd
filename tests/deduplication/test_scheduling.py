"""Which files of one command are validated together, and which one after another."""

import polars as pl
import pytest

from kiosko_dq.deduplication.scheduling import split_into_day_series
from kiosko_dq.delivery.batch_statistics import compute_batch_statistics
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.table import Table
from tests.deduplication.sales import generate_sales, make_contract, renumber_orders, shift_times

DAY_SALES = generate_sales(400)
HOURLY_FILES = [DAY_SALES[start : start + 40] for start in range(0, 400, 40)]
parametrize_identities = pytest.mark.parametrize("identity", ["key", "order", None])


def split_files(contract, files):
    deliveries = [
        Delivery(Table.from_frame(pl.DataFrame(rows).select(list(contract.columns))))
        for rows in files
    ]
    (statistics,) = compute_batch_statistics(deliveries, RuleSet(contract))
    return [group.indexes for series in split_into_day_series(statistics) for group in series]


@parametrize_identities
def test_hourly_files_are_validated_together(identity):
    assert split_files(make_contract(identity), HOURLY_FILES) == [list(range(10))]


@parametrize_identities
@pytest.mark.parametrize(
    "copied_rows",
    [
        HOURLY_FILES[3][10:14],
        shift_times(HOURLY_FILES[3][1:], hours=1, seconds=5),
        [row | {"time": row["time"][:-2] + "00"} for row in HOURLY_FILES[3][:-1]],
    ],
    ids=["four sales", "shifted clock", "lost seconds"],
)
def test_a_copy_is_validated_after_its_original(identity, copied_rows):
    *earlier_groups, last_group = split_files(
        make_contract(identity), [*HOURLY_FILES, renumber_orders(copied_rows)]
    )
    assert 10 in last_group
    assert any(3 in group for group in earlier_groups)


def test_an_order_with_a_further_line_is_validated_after_the_order():
    further_line = HOURLY_FILES[3][0] | {"product": "cake"}
    assert split_files(make_contract("order"), [*HOURLY_FILES, [further_line]])[0] == [3]


def test_files_that_replace_a_partition_are_validated_in_turn():
    groups = split_files(make_contract("key", load_mode="replace"), HOURLY_FILES)
    assert groups == [[index] for index in range(10)]
