"""Counts the sales of a history file, for the price baseline and the usual daily volume."""

import polars as pl

from kiosko_dq.contract.pandera_schema import get_column_validator
from kiosko_dq.contract.typed_table import TypedBlock, TypedTable
from kiosko_dq.errors import AmbiguousFormatError, ContractError
from kiosko_dq.rules.sales import Sales
from kiosko_dq.ruleset.history_counts import HISTORY_COUNTS_SCHEMA, HistoryCounts
from kiosko_dq.table.parallel import map_in_parallel


def count_history_file(typed_table: TypedTable, fingerprint: str = "") -> HistoryCounts:
    """Return the file's row counts by store and day, and by store, day, product and price."""
    roles = typed_table.contract.roles
    file_name = typed_table.table.name
    for column_name in (roles.product, roles.price_column):
        if column_name and column_name not in typed_table.column_match.file_names:
            raise ContractError(
                f"The history {file_name} has no column {column_name}. "
                "Add the column, or remove the file from prices.history."
            )
    block_counts = list(map_in_parallel(_count_block, typed_table.iter_blocks()))
    counts = pl.concat(block_counts)
    if len(block_counts) > 1:
        groups = counts.group_by("store", "product", "price", "day", maintain_order=True)
        counts = groups.agg(pl.col("rows").sum())
    counts = counts.with_columns(file=pl.lit(file_name), fingerprint=pl.lit(fingerprint))
    return HistoryCounts(counts.select(HISTORY_COUNTS_SCHEMA.names()))


def _count_block(block: TypedBlock) -> pl.DataFrame:
    roles = block.contract.roles
    partition_keys = pl.DataFrame(
        {"store": block.get_labels(roles.store).to_series(), "day": _get_business_days(block)}
    )
    key_frames = [partition_keys.drop_nulls("day")]
    if roles.product and roles.price_column:
        price_keys = partition_keys.hstack(_get_valid_prices(block))
        key_frames.append(price_keys.drop_nulls(["product", "price"]))
    counts = [keys.group_by(keys.columns, maintain_order=True).len("rows") for keys in key_frames]
    return pl.concat([HISTORY_COUNTS_SCHEMA.to_frame(), *counts], how="diagonal_relaxed")


def _get_valid_prices(block: TypedBlock) -> pl.DataFrame:
    """Return each row's `product` and `price`, which is null if invalid, discounted or void."""
    contract = block.contract
    sales = Sales.from_block(block, include_day=False)
    unit_prices = sales.unit_prices
    is_valid = (unit_prices["price"] > 0) & unit_prices["discount"].is_null()
    if contract.roles.price:
        validator = get_column_validator(contract.columns[contract.roles.price], contract.time_zone)
        for _, _, has_failed in validator.validate_values(sales.frame["price"]):
            is_valid &= ~has_failed
    return unit_prices.select("product", price=pl.when(is_valid).then("price"))[sales.row_codes]


def _get_business_days(block: TypedBlock) -> pl.Series:
    """Return each row's business day, or nulls if the dates are ambiguous and not needed."""
    try:
        return block.days
    except AmbiguousFormatError:
        # Days matter to the baseline only where a price changes on a date.
        if block.contract.prices.approvals:
            raise
        return pl.repeat(None, len(block), dtype=pl.Date, eager=True)
