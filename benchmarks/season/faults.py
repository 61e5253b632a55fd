"""Day-wide faults to inject into a file's text cells. They depend only on the column roles."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from kiosko_dq.contract.model import Roles

_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


@dataclass(frozen=True)
class Fault:
    inject: Callable[[pl.DataFrame, Roles], pl.DataFrame]
    detected_by: tuple[str, ...]
    """The kinds of anomaly that point to this fault."""


def scale_column(column: str | None, factor: float | pl.Expr) -> pl.Expr:
    """Multiply a text column of numbers by `factor`, and return it as text."""
    number = pl.col(column or "").cast(pl.Float64, strict=False)
    return (number * factor).round(6).cast(pl.String).str.strip_suffix(".0")


def _parse_time(roles: Roles) -> pl.Expr:
    return pl.col(roles.time or "").str.to_datetime(_TIME_FORMAT, strict=False)


def _select_random_rows(share: float) -> pl.Expr:
    return pl.int_range(pl.len()).shuffle(seed=1) < share * pl.len()


def _replace_cells(is_selected: pl.Expr, column: str | None, new_value: pl.Expr) -> pl.Expr:
    return pl.when(is_selected).then(new_value).otherwise(pl.col(column or "")).alias(column or "")


def _inject_huge_line(rows: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    """Raise one line's quantity until the line is worth three normal days."""
    price = pl.col(roles.price or "").cast(pl.Float64)
    quantity = pl.col(roles.quantity or "").cast(pl.Float64)
    is_selected = (
        pl.int_range(pl.len()) == ((price > 0) & (quantity > 0)).arg_true().median().floor()
    )
    units = (3 * (price * quantity).abs().sum() / price).ceil().cast(pl.Int64, strict=False)
    return rows.with_columns(_replace_cells(is_selected, roles.quantity, units.cast(pl.String)))


def _drop_two_orders_in_three(rows: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    return rows.filter(pl.col(roles.order or roles.time or "").rank("dense") % 3 == 0)


FAULTS = {
    "cut off at noon": Fault(
        lambda rows, roles: rows.filter(_parse_time(roles).dt.hour() < 12), ("hours", "volume")
    ),
    "starts at 13:00": Fault(
        lambda rows, roles: rows.filter(_parse_time(roles).dt.hour() >= 13), ("hours", "volume")
    ),
    "nothing from 11:00 to 14:00": Fault(
        lambda rows, roles: rows.filter(~_parse_time(roles).dt.hour().is_between(11, 13)),
        ("hours", "volume"),
    ),
    "two orders in three lost": Fault(_drop_two_orders_in_three, ("volume", "revenue")),
    "clock five hours back": Fault(
        lambda rows, roles: rows.with_columns(
            (_parse_time(roles) - timedelta(hours=5)).dt.to_string(_TIME_FORMAT)
        ),
        ("clock", "hours"),
    ),
    "all prices up 20%": Fault(
        lambda rows, roles: rows.with_columns(scale_column(roles.price, 1.2)), ("price_level",)
    ),
    "prices in cents": Fault(
        lambda rows, roles: rows.with_columns(scale_column(roles.price, 100)),
        ("price_level", "revenue", "faults"),
    ),
    "one huge line": Fault(_inject_huge_line, ("large_line", "large_quantity")),
    "quantities times 12": Fault(
        lambda rows, roles: rows.with_columns(scale_column(roles.quantity, 12)),
        ("revenue", "shape", "large_quantity", "large_line"),
    ),
    "all quantities 1": Fault(
        lambda rows, roles: rows.with_columns(pl.lit("1").alias(roles.quantity or "")),
        ("one_value", "revenue"),
    ),
    "40% of signs flipped": Fault(
        lambda rows, roles: rows.with_columns(
            _replace_cells(
                _select_random_rows(0.4), roles.quantity, scale_column(roles.quantity, -1)
            )
        ),
        ("sign", "returns", "faults"),
    ),
    "30% of products blank": Fault(
        lambda rows, roles: rows.with_columns(
            _replace_cells(_select_random_rows(0.3), roles.product, pl.lit(""))
        ),
        ("missing_cells", "faults"),
    ),
    "one product on 70% of lines": Fault(
        lambda rows, roles: rows.with_columns(
            _replace_cells(
                _select_random_rows(0.7), roles.product, pl.col(roles.product or "").first()
            )
        ),
        ("one_value",),
    ),
    "order ids get a prefix": Fault(
        lambda rows, roles: rows.with_columns(
            ("TX-" + pl.col(roles.order or "")).alias(roles.order or "")
        ),
        ("shape",),
    ),
    "40% of products unknown": Fault(
        lambda rows, roles: rows.with_columns(
            _replace_cells(
                _select_random_rows(0.4), roles.product, pl.col(roles.product or "") + "9"
            )
        ),
        ("unknown_products",),
    ),
}
