"""Cells that take their meaning from another line, or another column."""

from datetime import UTC, datetime

import polars as pl
import pytest

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers import decoding
from kiosko_dq.readers.reader import read_table

SHOP = {"order": {}, "shop": {"per_order": True}}


def build_typed_table(lines, columns, **rest):
    contract = Contract.model_validate({"name": "shop", "columns": columns, **rest})
    return TypedTable(read_table(InputFile("day.csv", "\n".join(lines).encode())), contract)


def read_column(blocks, name):
    return [value for block in blocks for value in block.get_typed(name).to_series()]


def make_timestamp(hour):
    return datetime(2026, 8, 14, hour, tzinfo=UTC)


def test_a_blank_takes_the_previous_value_in_the_same_order():
    lines = ["A,North,1", "B,,1", "A,,1", "B,South,1", "A,East,1", "A, ,1", ",West,1", ",,1"]
    table = build_typed_table(["order,shop,qty", *lines], SHOP, roles={"order": "order"})
    shops = ["North", None, "North", "South", "East", "East", "West", None]
    assert read_column(table.iter_blocks(), "shop") == shops


@pytest.mark.parametrize("block_cells", [10, 1_000_000])
def test_the_first_line_may_be_in_another_block_or_not_selected(block_cells, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 9_000)
    monkeypatch.setattr("kiosko_dq.table.table.BLOCK_CELLS", block_cells)
    lines = [f"O{row % 7},{f'S{row}' * (row < 7)}" for row in range(6_000)]
    table = build_typed_table(["order,shop", *lines], SHOP, roles={"order": "order"})
    assert len(table.table.batch_sizes) > 2
    assert read_column(table.iter_blocks(), "shop") == [f"S{row % 7}" for row in range(6_000)]
    assert read_column(table.select_rows(pl.Series([8, 3_000, 5_999])), "shop") == [
        "S1",
        "S4",
        "S0",
    ]


def test_the_order_itself_may_be_written_once_but_is_not_carried_past_a_broken_line():
    lines = ["order,shop,qty", "A,North,1", ",,2", "B,South", ",,3", "C,East,1"]
    table = build_typed_table(
        lines, {**SHOP, "order": {"per_order": True}}, roles={"order": "order"}
    )
    assert read_column(table.iter_blocks(), "order") == ["A", "A", None, None, "C"]
    assert read_column(table.iter_blocks(), "shop") == ["North", "North", None, None, "East"]


def test_an_order_number_that_another_store_uses_inherits_nothing():
    lines = ["order,shop,coupon", "1,North,SPRING", "1,,", "1,South,", "1,,"]
    columns = SHOP | {"coupon": {"per_order": True}}
    table = build_typed_table(lines, columns, roles={"order": "order", "store": "shop"})
    assert read_column(table.iter_blocks(), "coupon") == ["SPRING", "SPRING", None, None]


def test_a_time_in_three_columns_is_shared_whole():
    day = {"type": "timestamp", "time_from": "clock", "zone_from": "zone", "per_order": True}
    lines = ["order,day,clock,zone,qty", "A,2026-08-14,09:00,Asia/Dubai,1", "A,,,,2"]
    columns = {"order": {}, "day": day, "clock": {}, "zone": {}}
    assert (
        read_column(
            build_typed_table(lines, columns, roles={"order": "order"}).iter_blocks(), "day"
        )
        == [make_timestamp(5)] * 2
    )


def test_a_column_names_the_zone():
    zones = {
        "America/New_York": make_timestamp(13),
        "Pacific Time (US & Canada)": make_timestamp(16),
        "W. Europe Standard Time": make_timestamp(7),
        "London": make_timestamp(8),
        "PDT": make_timestamp(16),
        "UTC+4": make_timestamp(5),
        "": make_timestamp(0),
        "Atlantis": None,
    }
    lines = ["at,zone", *(f"2026-08-14 09:00,{zone}" for zone in zones), "2026-08-14 09:00Z,PDT"]
    columns = {"at": {"type": "timestamp", "zone_from": "zone"}, "zone": {}}
    table = build_typed_table(lines, columns, time_zone="Asia/Tokyo")
    assert read_column(table.iter_blocks(), "at") == [*zones.values(), make_timestamp(9)]


def test_a_discount_may_be_a_percentage_and_a_price_may_not():
    columns = {name: {"type": "number"} for name in ("price", "off")}
    lines = ["price,off", "5%,1", "5%,2", "5%,10%"]
    table = build_typed_table(lines, columns, roles={"price": "price", "discount": "off"})
    assert read_column(table.iter_blocks(), "price") == [None] * 3
    assert read_column(table.iter_blocks(), "off") == [1, 2, 0.1]
