"""The column labels and the plain tables of the Prices page."""

import polars as pl

from kiosko_dq.ui import session
from kiosko_dq.ui.components import widgets

_AMOUNT_LABELS = {
    "price": "Price",
    "reference_price": "Reference",
    "nearest": "Closest accepted price",
    "money": "Money",
    "standard_deviation": "Standard deviation",
    "median": "Median",
    "lowest": "Lowest price",
    "highest": "Highest price",
}
_OTHER_LABELS = {
    "product": "Product",
    "name": "Name",
    "store": "Store",
    "why": "Why",
    "decided": "Decided",
    "rows": "Rows",
    "basis": "Reference from",
    "distinct_prices": "Distinct prices",
    "since": "From",
}


def get_column_labels(*columns: str) -> dict[str, str]:
    """Return the label of each of `columns`. An amount's label ends with the currency."""
    currency = session.get_contract_file().contract.currency
    suffix = f" ({currency})" if currency else ""
    labels = _OTHER_LABELS | {column: label + suffix for column, label in _AMOUNT_LABELS.items()}
    return {column: labels[column] for column in columns}


def render_price_table(frame: pl.DataFrame, *columns: str) -> None:
    """Draw `columns` of `frame`, leaving out those that have only nulls."""
    non_null_columns = [column for column in columns if frame[column].count()] or [columns[0]]
    formats = dict.fromkeys(_AMOUNT_LABELS, widgets.MONEY_COLUMN)
    widgets.render_table(frame, get_column_labels(*non_null_columns), **formats)
