"""Converts the data frames that callers pass to the Python API."""

import sys
from contextlib import suppress

import polars as pl
import pyarrow as pa
lazy import pandas as pd

from kiosko_dq.errors import ContractError
from kiosko_dq.table.table import make_unique_names

type Frame = pl.DataFrame | pl.LazyFrame | pd.DataFrame


def is_frame(data: object) -> bool:
    """Return whether `data` is a Polars or pandas frame."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return True
    # pandas is slow to import, and a caller who has a pandas frame has already imported it.
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def to_polars(frame: Frame) -> pl.DataFrame:
    """Return `frame` as an eager Polars frame. A named pandas index becomes a column."""
    if not is_frame(frame):
        raise ContractError(f"This takes a Polars or pandas frame, not a {type(frame).__name__}.")
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    index_names = [name for name in frame.index.names if name and name not in frame.columns]
    if index_names:
        frame = frame.reset_index(index_names)
    column_names = tuple(map(str, frame.columns))
    if len(set(column_names)) < len(column_names):
        column_names = make_unique_names(column_names)
    return pl.DataFrame(
        {name: _to_polars_series(frame.iloc[:, index]) for index, name in enumerate(column_names)}
    )


def _to_polars_series(column: pd.Series) -> pl.Series:
    """Convert `column`, as text if it has no Polars type.

    A word among numbers must reach the rules, which report it, so it cannot be an error here.
    """
    with suppress(pa.ArrowException, pl.exceptions.PolarsError, OverflowError):
        array = pa.array(column, from_pandas=True)
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if not isinstance(array.type, pa.BaseExtensionType):
            return pl.Series(array)
    return pl.Series(pa.array(column.astype("string"), from_pandas=True))
