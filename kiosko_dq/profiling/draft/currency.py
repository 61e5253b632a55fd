"""Finds the currency of the amounts."""

import re

from kiosko_dq.contract.model import Roles
from kiosko_dq.profiling.column_names import get_meanings
from kiosko_dq.profiling.roles.row_sample import RowSample

# The two groups are the text before and after a number.
_AFFIX_PATTERN = r"^[-−(+'\s]*([^\d\s(+.,−-]*\.?)[^\d]*[\d.,'’\s]+([^\d\s)%-]*)[)-]?$"
_CURRENCY_IN_NAME_PATTERN = (
    r"\b(?:USD|EUR|GBP|CHF|CAD|AUD|SEK|NOK|DKK|PLN|CZK|MXN|BRL|INR|JPY|RMB|CNY)\b|\B[$€£¥₹₽]"
)
_MAX_CURRENCY_LENGTH = 8


def draft_currency(sample: RowSample, roles: Roles) -> str | None:
    """Take the currency from a column that names it, from the amounts, or from their heading."""
    amount = sample.find_column(roles.price_column)
    if amount is None:
        return None
    currency_cells = [
        sample.get_text(column)
        for column in sample.dataset.columns.values()
        if get_meanings(column.name) - {"id"} == {"currency"}
    ]
    prefixes, suffixes = sample.get_text(amount).str.extract_groups(_AFFIX_PATTERN).struct.unnest()
    for cells in (*currency_cells, (prefixes + suffixes).str.strip_prefix(".")):
        currencies = cells.filter(cells != "").unique()
        if len(currencies) == 1 and len(currencies[0]) <= _MAX_CURRENCY_LENGTH:
            return str(currencies[0])
        if len(currencies):
            return None
    match = re.search(_CURRENCY_IN_NAME_PATTERN, amount.name.replace("_", " ").upper())
    return match[0] if match else None
