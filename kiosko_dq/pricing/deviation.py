"""The measure by which a price is compared with another."""

from typing import Final

import polars as pl

MAX_NEAR_DEVIATION = 0.1
"""A price within this deviation of a normal price passes, unless the tolerance is smaller."""
IN_MEMORY_ENGINE: Final = "in-memory"
"""For tables of prices, Polars' streaming engine takes up to three times as long."""


def get_deviation(price: pl.Expr, reference: pl.Expr) -> pl.Expr:
    """Return `|price - reference| / reference`."""
    # The result is rounded, because in binary 1.80 is slightly more than 50% above 1.20.
    return ((price - reference).abs() / reference).round(9)
