"""Converts a line's discount, however it is written, to the money that it takes off the line."""

import numpy as np
from numpy.typing import NDArray

from kiosko_dq.contract.model import Contract

FloatArray = NDArray[np.float64]


def compute_discount_amounts(
    line_amounts: FloatArray,
    discounts: FloatArray,
    *,
    has_percent_sign: NDArray[np.bool_],
    contract: Contract,
    is_before_discount: bool,
) -> FloatArray:
    """Return the money that each of `discounts` takes off, with the sign of its line.

    A cell with a percent sign is a rate, whatever the contract says. It was parsed as a fraction.
    """
    sizes = np.abs(np.nan_to_num(discounts))
    rates = np.where(has_percent_sign, sizes, _to_fractions(sizes, contract)).clip(0, 1)
    if not is_before_discount:
        # A line that was given away shows nothing of its earlier amount.
        rates = np.divide(rates, 1 - rates, out=np.zeros_like(rates), where=rates < 1)
    with np.errstate(invalid="ignore"):
        rate_amounts = rates * line_amounts
    fixed_amounts = np.where(line_amounts < 0, -sizes, sizes)
    return np.where(has_percent_sign | contract.has_rate_discount, rate_amounts, fixed_amounts)


def _to_fractions(sizes: FloatArray, contract: Contract) -> FloatArray:
    """Return the rates `sizes`, which are in the contract's `discount_unit`, as fractions."""
    if contract.discount_unit == "percent":
        return sizes / 100
    if contract.discount_unit == "fraction":
        return sizes
    # Under a heading with a percent sign, a spreadsheet exports 10% as either 10 or 0.1.
    return np.where(sizes < 1, sizes, sizes / 100)
