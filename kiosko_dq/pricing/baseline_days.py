"""Lets one price book hold a baseline for each of several days.

A small day costs little more than the fixed cost of the queries that build its baseline. To pay
that once for many days, each product and store gets the day as a prefix. To the queries, Monday's
coffee and Tuesday's coffee are then two products.
"""

from dataclasses import dataclass
from datetime import date

import polars as pl

AS_OF = "as_of"
"""The column with the day whose baseline applies. It is null if there is only one baseline."""
_PREFIX_LENGTH = len("2026-08-15")


@dataclass(frozen=True)
class BaselineDays:
    """The days that each have a baseline. With no days there is one baseline, and no prefix."""

    days: tuple[date, ...] = ()

    def get_as_of(self, day: pl.Expr) -> pl.Expr:
        """Return `AS_OF` for the sales of `day`."""
        return (day if self.days else pl.lit(None, pl.Date)).alias(AS_OF)

    def add_prefix(self, value: pl.Expr) -> pl.Expr:
        """Return `value`, a product or a store, as the baseline of `AS_OF` names it."""
        return pl.col(AS_OF).cast(pl.String) + value if self.days else value

    def remove_prefix(self, value: pl.Expr) -> pl.Expr:
        """Return the product or store that `add_prefix` made `value` from."""
        return value.str.slice(_PREFIX_LENGTH) if self.days else value

    def parse_prefix(self, value: pl.Expr) -> pl.Expr:
        """Return the `AS_OF` that `add_prefix` made `value` with."""
        return self.get_as_of(value.str.head(_PREFIX_LENGTH).str.to_date("%Y-%m-%d"))

    def repeat_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of `frame` once for each baseline, with its `AS_OF`."""
        if not self.days:
            return frame.hstack([pl.Series(AS_OF, dtype=pl.Date).clear(frame.height)])
        days = pl.DataFrame({AS_OF: self.days})
        return days.join(frame, how="cross", maintain_order="left_right")

    def add_prefixes(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `frame` with `AS_OF` moved into the prefix of its `store` and its `product`."""
        if self.days:
            names = [name for name in ("store", "product") if name in frame]
            frame = frame.with_columns(self.add_prefix(pl.col(name)).alias(name) for name in names)
        return frame.drop(AS_OF)

    def copy_per_day(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of `frame` once for each baseline, with that baseline's prefix."""
        return self.add_prefixes(self.repeat_rows(frame)) if self.days else frame
