"""Statistics over the rows of a sample. An array has one element for each row, NaN if missing."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]

# Two amounts are equal within a cent, or within the 1% that a rounded weight can cause.
_ABSOLUTE_TOLERANCE = 0.011
_RELATIVE_TOLERANCE = 0.01


def compute_ratio(mask: BoolArray) -> float:
    """Return the ratio of true elements, or 0 if there are none at all."""
    return float(mask.mean()) if len(mask) else 0.0


def compute_fill_ratio(values: FloatArray) -> float:
    return compute_ratio(~np.isnan(values))


def compute_nonzero_ratio(values: FloatArray) -> float:
    return compute_ratio(np.abs(values) > 0)


def count_distinct(values: FloatArray) -> int:
    return len(np.unique(values[~np.isnan(values)]))


def is_whole(values: FloatArray) -> bool:
    return bool((values[~np.isnan(values)] % 1 == 0).all())


def divide_safely(numerators: FloatArray, denominators: FloatArray) -> FloatArray:
    return numerators / np.where(denominators == 0, np.nan, denominators)


def is_close(first: FloatArray, second: FloatArray) -> BoolArray:
    """Return whether the elements are equal but for their signs and rounding."""
    magnitudes = np.abs(second)
    tolerances = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * magnitudes
    return np.asarray(np.abs(np.abs(first) - magnitudes) <= tolerances)


def pair_rows(values: FloatArray, *groups: FloatArray) -> tuple[IndexArray, IndexArray]:
    """Pair each row that has a value with the next such row of its group, as two index arrays."""
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[np.lexsort([group[rows] for group in groups])]
    is_same_group = np.all([group[rows[:-1]] == group[rows[1:]] for group in groups], axis=0)
    return rows[:-1][is_same_group], rows[1:][is_same_group]


def compute_constancy(values: FloatArray, *groups: FloatArray) -> float | None:
    """Return how often a group keeps its value from row to row, or None if no group repeats."""
    first, second = pair_rows(values, *groups)
    return compute_ratio(values[first] == values[second]) if len(first) else None
