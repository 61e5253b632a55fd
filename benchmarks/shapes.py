"""The properties of the generated files, such as their format and their share of faulty rows."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Shape:
    fault_rate: float = 0.008
    """The share of rows that have a planted fault."""
    product_count: int = 2_000
    file_format: Literal["csv", "quoted", "european", "workbook"] = "csv"
    ragged_line_count: int = 0
    extra_column_count: int = 0
    has_milliseconds: bool = False
    single_key_share: float = 0
    """The share of rows that are duplicates of one order."""
    previous_day_count: int = 0
    """The number of days that are saved before the day that is timed."""
    file_count: int = 1
    min_rows_per_file: int = 2_000
    has_file_per_store: bool = False

    def fit_to_rows(self, row_count: int) -> Shape:
        """Return this shape with no more products or files than `row_count` rows can fill."""
        return replace(
            self,
            product_count=min(self.product_count, row_count // 2),
            file_count=max(1, min(self.file_count, row_count // self.min_rows_per_file)),
        )


SHAPES = {
    "plain": Shape(),
    "quoted": Shape(file_format="quoted"),
    "european": Shape(file_format="european"),
    "faulty": Shape(fault_rate=0.4),
    "ragged": Shape(ragged_line_count=6),
    "wide": Shape(extra_column_count=194),
    "products": Shape(product_count=1_000_000),
    "milliseconds": Shape(has_milliseconds=True),
    "one-key": Shape(single_key_share=0.5),
    "workbook": Shape(file_format="workbook"),
    "look-back": Shape(previous_day_count=30),
    "directory": Shape(file_count=500),
    "night": Shape(file_count=500, has_file_per_store=True),
    "nights": Shape(file_count=500, has_file_per_store=True, previous_day_count=30),
    "year": Shape(
        product_count=200,
        file_count=100,
        has_file_per_store=True,
        previous_day_count=365,
        min_rows_per_file=50,
    ),
}
