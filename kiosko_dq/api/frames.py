"""Single checks on frames, for notebooks and scripts. They share their code with `check`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from kiosko_dq.contract.model import Approval
from kiosko_dq.deduplication.within_file import count_distinct_values
from kiosko_dq.errors import ContractError
from kiosko_dq.pricing.approved_prices import match_approved_prices, to_approved_prices
from kiosko_dq.pricing.baseline import Baseline, to_stated_prices
from kiosko_dq.profiling.dataset import build_dataset
from kiosko_dq.ruleset.reference_table import is_orphan
from kiosko_dq.table.dictionary_column import DictionaryColumn
from kiosko_dq.table.frame_conversion import Frame, to_polars
from kiosko_dq.table.parser import CellType, ColumnParser
from kiosko_dq.table.reading import AUTO_DETECT
from kiosko_dq.table.series import null_unless, to_text
from kiosko_dq.table.table import Table
from kiosko_dq.validation.row_outcomes import validate_tolerance


def build_baseline(
    history: Frame,
    approvals: Sequence[Approval] = (),
    *,
    product: str = "product_id",
    price: str = "unit_price",
    time: str = "order_ts",
) -> Baseline:
    """Return the baseline of `history`: each product's mean price and its normal prices."""
    sales = _extract_sales(to_polars(history), product, price, time if approvals else None)
    valid_sales = sales.drop_nulls("product").filter(pl.col("price") > 0)
    baseline = Baseline.from_sales(
        valid_sales.with_columns(rows=pl.lit(1, pl.Int64)), to_stated_prices(approvals)
    )
    return replace(baseline, approved_prices=to_approved_prices(approvals))


def build_reference_prices(
    history: Frame, *, product: str = "product_id", price: str = "unit_price"
) -> dict[Any, float]:
    """Return the mean price of each product, ignoring prices that are missing or not positive."""
    history = to_polars(history)
    periods = build_baseline(history, product=product, price=price).periods
    products = periods["product"]
    if history[product].dtype.is_numeric():
        products = products.cast(history[product].dtype)
    return dict(zip(products, periods["reference_price"], strict=True))


def check_price_baseline(
    df: Frame,
    reference_prices: Mapping[Any, float | None] | Baseline,
    tolerance: float = 0.5,
    *,
    product: str = "product_id",
    price: str = "unit_price",
    time: str = "order_ts",
    store: str = "store_id",
) -> pl.DataFrame:
    """Return the rows that deviate by more than `tolerance`.

    They have two more columns, `reference_price` and `deviation`. The `store` column is read only
    if an approval names stores.
    """
    df = to_polars(df)
    baseline = reference_prices
    if not isinstance(baseline, Baseline):
        baseline = Baseline.from_reference_prices(dict(baseline))
    approved_prices = baseline.approved_prices
    sales = _extract_sales(df, product, price, time if baseline.depends_on_day else None)
    stores = pl.lit(None, pl.String)
    if approved_prices["stores"].list.len().sum():
        stores = pl.lit(to_text(_get_clean_column(df, store)))
    matches = match_approved_prices(sales.with_columns(store=stores), approved_prices)
    approved_rows = matches.filter(approved_deviation=0)
    deviations = baseline.compare_prices(sales).join(approved_rows, on="row", how="anti")
    flagged = deviations.filter(pl.col("deviation") > validate_tolerance(tolerance)).sort("row")
    return df[flagged["row"]].with_columns(flagged["reference_price"], flagged["deviation"])


def check_retransmission_consistency(
    df: Frame,
    key: str | Sequence[str] = "order_id",
    *,
    may_change: Sequence[str] = ("order_ts",),
) -> pl.DataFrame:
    """Return the keys of `df` whose copies disagree in any column outside `may_change`.

    The columns are the key's, `<column>_nunique` for each compared column, and `occurrences`.
    """
    df = to_polars(df)
    key_names = [key] if isinstance(key, str) else list(key)
    # Working columns are named by index, because a user's name could be `row` or a pattern.
    keys = pl.DataFrame(
        {str(index): _get_clean_column(df, name) for index, name in enumerate(key_names)}
    )
    copies = (
        keys.with_row_index("row")
        .drop_nulls()
        .select("row", group=pl.col("row").min().over(keys.columns))
        .filter(pl.len().over("group") > 1)
    )
    compared_names = [name for name in df.columns if name not in (*key_names, *may_change)]
    values = [_get_comparable_values(df, name, copies["row"]) for name in compared_names]
    counts = count_distinct_values(copies["group"], values)
    counts = counts.with_columns(occurrences=copies["group"].unique_counts())
    has_several_values = (pl.col(str(index)) > 1 for index in range(len(compared_names)))
    conflicts = counts.filter(pl.any_horizontal(False, *has_several_values))

    columns = {name: keys[str(index)][conflicts["group"]] for index, name in enumerate(key_names)}
    for index, name in enumerate(compared_names):
        columns[f"{name}_nunique"] = conflicts[str(index)]
    columns["occurrences"] = conflicts["occurrences"]
    return pl.DataFrame(columns)


def validate_referential_integrity(
    df: Frame, reference: Frame, on: str = "product_id"
) -> pl.DataFrame:
    """Return the rows of `df` whose column `on` has a value that `reference` lacks."""
    df = to_polars(df)
    reference = to_polars(reference)
    return df.filter(is_orphan(_get_clean_column(df, on), _get_clean_column(reference, on)))


def _get_clean_column(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return column `name`, with text trimmed, and null for blanks, NaN and infinity."""
    if name not in frame.columns:
        raise ContractError(f"The frame has no column {name}. It has: {', '.join(frame.columns)}.")
    column = frame[name]
    if column.dtype.is_float():
        return null_unless(column, column.is_finite())
    if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        return DictionaryColumn(column.cast(pl.String)).normalize_text().values
    return column


def _parse_column(frame: pl.DataFrame, name: str, cell_type: CellType) -> pl.Series:
    column = _get_clean_column(frame, name)
    if column.dtype != pl.String:
        return column
    table = Table.from_frame(column.to_frame("cell"))
    return ColumnParser(table, {"cell": cell_type}).parse_column("cell", column)


def _get_comparable_values(frame: pl.DataFrame, name: str, rows: pl.Series) -> pl.Series:
    """Return column `name` at `rows`. Text is parsed as its profiled type, or else is null."""
    column = _get_clean_column(frame, name)
    if column.dtype != pl.String or rows.is_empty():
        return column[rows]
    dataset = build_dataset([Table.from_frame(column.to_frame())], AUTO_DETECT, AUTO_DETECT)
    (values,) = dataset.columns.values()
    return pl.Series(values.get_comparable_ids(rows.to_numpy())).replace(0, None)


def _extract_sales(frame: pl.DataFrame, product: str, price: str, time: str | None) -> pl.DataFrame:
    """Return the `product`, `price` and `day` of each row, from the columns with these names."""
    prices = _parse_column(frame, price, "number")
    if prices.dtype == pl.Float32:
        # Widened directly, 1.2 would become 1.2000000476837158.
        prices = prices.cast(pl.String)
    days = (
        _parse_column(frame, time, "date") if time in frame.columns else prices.clear(frame.height)
    )
    return pl.DataFrame(
        {
            "product": to_text(_get_clean_column(frame, product)).replace("", None),
            "price": prices.cast(pl.Float64),
            "day": days.dt.date() if days.dtype == pl.Datetime else days.cast(pl.Date),
        }
    )
