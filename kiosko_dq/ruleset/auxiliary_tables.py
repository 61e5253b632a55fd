"""Parses the small tables that accompany a source's sales: the price list and control totals."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from kiosko_dq.contract.column_matching import index_column_names
from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import ContractError
from kiosko_dq.table.parser import DTYPES, CellType, ColumnParser
from kiosko_dq.table.table import Table, normalize_column_name

PRICE_LIST_SCHEMA = pl.Schema(
    {"product": pl.String, "price": pl.Float64, "store": pl.String, "since": pl.Date}
)
_FIELD_TYPES: dict[str, CellType] = {
    "product": "text",
    "store": "text",
    "price": "number",
    "total": "number",
    "since": "date",
    "day": "date",
}
# The substrings of a column name that identify each field, the strongest first.
_NAME_HINTS = {
    "product": ("product", "item", "sku", "code"),
    "price": ("price",),
    "store": ("store", "shop", "branch"),
    "since": ("since", "from", "start", "effective"),
    "day": ("day", "date"),
    "total": ("total", "amount", "takings", "revenue", "sales"),
}
_AMOUNT_FIELDS = ("price", "total")
_NON_SALE_AMOUNT_PATTERN = re.compile(
    r"cost|purchase|buy|supplier|wholesale|previous|(?<![a-z])old"
)


def parse_price_list(table: Table, contract: Contract, products: pl.Series) -> pl.DataFrame:
    """Return the rows of `table` that have a product and a positive price, as PRICE_LIST_SCHEMA.

    `products` are the source's known products, which identify the table's product column.
    """
    declared_names = dict(contract.prices.list or {})
    if not declared_names.get("product"):
        declared_names["product"] = _find_product_column(table, products)
    column_names = _resolve_column_names(
        table,
        contract,
        declared_names,
        required_fields=("product", "price"),
        optional_fields=("store", "since"),
    )
    prices = _parse_fields(table, contract, column_names, fields=PRICE_LIST_SCHEMA.names())
    return prices.drop_nulls("product").filter(pl.col("price") > 0).unique(maintain_order=True)


def parse_control_totals(table: Table, contract: Contract) -> pl.DataFrame:
    """Return the columns `store`, `day` and `total`, with the rows of each partition summed."""
    required_fields = ("day", "total", "store") if contract.roles.store else ("day", "total")
    declared_names = dict(contract.till_totals or {})
    column_names = _resolve_column_names(
        table, contract, declared_names, required_fields=required_fields
    )
    totals = _parse_fields(table, contract, column_names, fields=("day", "total", "store"))
    return totals.drop_nulls(["day", "total"]).group_by("store", "day").agg(pl.col("total").sum())


def _find_product_column(table: Table, products: pl.Series) -> str | None:
    """Return the column with most of the known `products`, as a list can have codes and names."""
    block = table.take_rows(pl.int_range(table.row_count, eager=True))
    match_counts = {}
    for name in table.column_names:
        distinct_values = block.get_column(name).normalize_text().values.unique()
        match_counts[name] = distinct_values.is_in(products.implode()).sum()
    best_name = max(match_counts, key=match_counts.__getitem__)
    if 2 * match_counts[best_name] > min(products.n_unique(), table.row_count):
        return best_name
    return None


def _resolve_column_names(
    table: Table,
    contract: Contract,
    declared_names: Mapping[str, str | None],
    *,
    required_fields: Sequence[str],
    optional_fields: Sequence[str] = (),
) -> dict[str, str]:
    """Map each field to a column of `table`.

    The column is the declared one. If none is declared, it is the one named like the sales
    file's column for that role, or like the field, or else one whose name has a hint.
    """
    name_by_key = index_column_names(table.column_names)
    column_names: dict[str, str] = {}
    for field in (*required_fields, *optional_fields):
        declared_name = declared_names.get(field)
        expected_name = declared_name or getattr(contract.roles, field, None) or field
        name = name_by_key.get(normalize_column_name(expected_name))
        if not name and not declared_name:
            unused_names = [
                name for name in table.column_names if name not in column_names.values()
            ]
            name = name_by_key.get(field) or _find_column_by_hint(table, field, unused_names)
        if name:
            column_names[field] = name
        elif field in required_fields or declared_name:
            raise ContractError(
                f"{table.name} has no column {expected_name}, for the {field}. "
                f"It has: {', '.join(table.column_names)}. Name the right one in the contract."
            )
    return column_names


def _find_column_by_hint(table: Table, field: str, candidates: Sequence[str]) -> str | None:
    for hint in _NAME_HINTS[field]:
        names = [name for name in candidates if hint in normalize_column_name(name)]
        if field in _AMOUNT_FIELDS:
            names = [name for name in names if not _NON_SALE_AMOUNT_PATTERN.search(name.lower())]
            # A wrong guess between two amounts would misprice every sale.
            if len(names) > 1:
                raise ContractError(
                    f"In {table.name}, the {field} could be {' or '.join(names)}. "
                    f"Name the right one in the contract, or give it the heading {field}."
                )
        if names:
            return names[0]
    return None


def _parse_fields(
    table: Table, contract: Contract, column_names: Mapping[str, str], *, fields: Sequence[str]
) -> pl.DataFrame:
    """Return a typed column for each of `fields`. It is all null if `column_names` lacks it."""
    column_types = {name: _FIELD_TYPES[field] for field, name in column_names.items()}
    parser = ColumnParser(table, column_types, contract_options=contract.reading)
    block = table.take_rows(pl.int_range(table.row_count, eager=True))
    columns = {}
    for field in fields:
        name = column_names.get(field)
        if name is None:
            dtype = DTYPES[_FIELD_TYPES[field]]
            columns[field] = pl.repeat(None, table.row_count, dtype=dtype, eager=True)
            continue
        text = block.get_column(name).normalize_text().to_series()
        columns[field] = parser.parse_column(name, text)
        unparsed_rows = (columns[field].is_null() & text.is_not_null()).arg_true()
        if len(unparsed_rows):
            row_index = unparsed_rows[0]
            raise ContractError(
                f"In {table.name}, {text[row_index]} on line {block.get_line_numbers()[row_index]} "
                f"is not a {column_types[name]}."
            )
    return pl.DataFrame(columns)
