"""Fills every line of an order with the fields that a file writes on its first line only."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from kiosko_dq.contract.column_matching import ColumnMatch
from kiosko_dq.contract.model import Contract
from kiosko_dq.table.dictionary_column import DictionaryColumn
from kiosko_dq.table.numbers import PERCENTAGE_PATTERN
from kiosko_dq.table.series import null_unless
from kiosko_dq.table.table import Table


def fill_order_fields(
    table: Table, contract: Contract, column_match: ColumnMatch, file_offsets: Sequence[int]
) -> dict[str, DictionaryColumn]:
    """Return the forward-filled text of each `per_order` column, by the file's column name.

    Each column covers the whole table, because the lines of an order can be in any block.
    `file_offsets` has the first row of each file in `table`. No order continues in the next file.
    """
    file_names = column_match.file_names
    order_name = file_names.get(contract.roles.order or "")
    names_to_fill = _list_per_order_columns(contract, column_match)
    if not names_to_fill or order_name is None or not table.row_count:
        return {}
    missing_markers = {
        file_name: contract.columns[name].missing for name, file_name in file_names.items()
    }
    filled_columns = {}
    file_indexes = pl.Series(np.searchsorted(file_offsets, np.arange(table.row_count), "right"))
    orders = _read_whole_column(table, order_name, missing_markers[order_name])
    if order_name in names_to_fill:
        is_well_formed = pl.concat(map(table.get_well_formed_mask, table.iter_blocks()))
        # A malformed line may have started another order, so the fill stops there.
        segments = (~is_well_formed).cum_sum() + file_indexes
        orders = _fill_forward(orders, groups=segments, mask=is_well_formed)
        filled_columns[order_name] = orders

    def read_column(name: str) -> DictionaryColumn:
        return _read_whole_column(table, name, missing_markers.get(name, ()))

    # Order numbers may restart in each store and on each day, so those two narrow an order.
    roles = contract.roles
    order_codes = _to_value_codes(orders) + file_indexes * len(orders.values)
    has_order = orders.expand_to_rows(orders.values.is_not_null())
    store_name = file_names.get(roles.store or "")
    time_name = file_names.get(roles.time or "")
    scope_codes = [order_codes]
    for name in (store_name, time_name):
        if name in names_to_fill:
            column = _fill_forward(read_column(name), groups=order_codes, mask=has_order)
            filled_columns[name] = column
            scope_codes.append(_to_value_codes(column))
    if store_name and store_name not in names_to_fill:
        scope_codes.append(_to_value_codes(read_column(store_name)))
    groups = pl.DataFrame(
        {str(index): codes for index, codes in enumerate(scope_codes)}
    ).to_struct()

    amount_names = [file_names.get(name) for name in _list_amount_columns(contract)]
    product_name = file_names.get(roles.product or "", order_name)
    for name in names_to_fill - filled_columns.keys() - {order_name}:
        column = read_column(name)
        filled_columns[name] = _fill_forward(column, groups=groups, mask=has_order)
        if name in amount_names:
            is_further_line = _find_further_lines(column, read_column(product_name), groups)
            filled_columns[name] = _clear_amounts(filled_columns[name], has_order & is_further_line)
    return filled_columns


def _list_amount_columns(contract: Contract) -> list[str]:
    """Return the columns whose values are money, which is summed over an order's lines."""
    roles = contract.roles
    discount_name = None if contract.has_rate_discount else roles.discount
    return [name for name in (roles.total, discount_name) if name]


def _find_further_lines(
    amounts: DictionaryColumn, products: DictionaryColumn, groups: pl.Series
) -> pl.Series:
    """Return whether each row leaves its order's amount blank, or repeats it for another product.

    A row that repeats the product too may be a resent first line, which must equal its original.
    """
    frame = pl.DataFrame(
        {"amount": _to_value_codes(amounts), "product": _to_value_codes(products), "group": groups}
    )
    product = pl.col("product")
    has_other_product = frame.select(product != product.first().over("group", "amount")).to_series()
    return amounts.expand_to_rows(amounts.values.is_null()) | has_other_product


def _clear_amounts(column: DictionaryColumn, mask: pl.Series) -> DictionaryColumn:
    """Replace the amounts in the rows of `mask` by 0, so that an order's amount counts once.

    A percentage is no amount, and applies to every line.
    """
    assert column.codes is not None
    is_amount = ~column.values.str.contains(PERCENTAGE_PATTERN).fill_null(True)
    values = pl.concat([column.values, pl.Series(["0"])], rechunk=True)
    codes = column.codes.set(mask & column.expand_to_rows(is_amount), len(column.values))
    return DictionaryColumn(values, codes)


def _to_value_codes(column: DictionaryColumn) -> pl.Series:
    """Return a code for each row that is equal for equal values, also across blocks."""
    distinct_values = DictionaryColumn.from_series(column.values)
    assert distinct_values.codes is not None
    return column.expand_to_rows(distinct_values.codes)


def _list_per_order_columns(contract: Contract, column_match: ColumnMatch) -> set[str]:
    """Return the file's names of the `per_order` columns, and of their time and zone parts."""
    file_names: set[str | None] = set()
    for name, column in contract.columns.items():
        if column.per_order:
            file_names.add(column_match.file_names.get(name))
            file_names.add(column_match.time_of_day_columns.get(name))
            file_names.add(column_match.file_names.get(column.zone_from or ""))
    return {name for name in file_names if name}


def _read_whole_column(
    table: Table, column_name: str, missing_markers: tuple[str, ...]
) -> DictionaryColumn:
    """Concatenate the normalized text of one column over all blocks."""
    values = []
    codes = []
    code_offset = 0
    for block in table.iter_blocks():
        column = block.get_column(column_name).normalize_text(missing_markers)
        block_codes = pl.int_range(len(column.values), dtype=pl.UInt32, eager=True)
        values.append(column.values)
        codes.append(column.expand_to_rows(block_codes + code_offset))
        code_offset += len(block_codes)
    return DictionaryColumn(pl.concat(values, rechunk=True), pl.concat(codes, rechunk=True))


def _fill_forward(
    column: DictionaryColumn, *, groups: pl.Series, mask: pl.Series
) -> DictionaryColumn:
    """Replace each null in the rows of `mask` by the previous value in the same group."""
    assert column.codes is not None
    non_null_codes = null_unless(column.codes, column.expand_to_rows(column.values.is_not_null()))
    frame = pl.DataFrame({"code": non_null_codes, "group": groups})
    filled_codes = frame.select(pl.col("code").forward_fill().over("group")).to_series()
    return DictionaryColumn(column.values, null_unless(filled_codes, mask).fill_null(column.codes))
