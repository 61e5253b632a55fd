"""Writes generated orders the way a till or a spreadsheet would."""

from pathlib import Path

import polars as pl
import xlsxwriter

from benchmarks.orders import Fault, Orders
from benchmarks.shapes import Shape

# For each fault that only text can have, the column and the text that replaces its value.
_INVALID_CELLS = {
    Fault.NO_ORDER_ID: ("order_id", ""),
    Fault.NO_PRICE: ("unit_price", ""),
    Fault.WORD_FOR_QUANTITY: ("quantity", "abc"),
    Fault.IMPOSSIBLE_DATE: ("order_ts", "00/00/0000"),
}


def write_orders(orders: Orders, stem: Path) -> None:
    """Write `orders` to `stem`, with the suffix of their file format."""
    if orders.shape.file_format == "workbook":
        _write_workbook(orders, stem.with_suffix(".xlsx"))
    else:
        _write_csv(orders, stem.with_suffix(".csv"))


def _write_csv(orders: Orders, path: Path) -> None:
    is_european = orders.shape.file_format == "european"
    separator = ";" if is_european else ","
    line_end = "\r\n" if is_european else "\n"
    encoding = "utf-8-sig" if is_european else "utf-8"
    quote = '"' if orders.shape.file_format == "quoted" else ""
    fields = pl.concat_str(pl.all(), separator=quote + separator + quote, ignore_nulls=True)
    with path.open("wb") as file:
        for index, block in enumerate(orders.iter_blocks()):
            if index == 0:
                header = separator.join(quote + name + quote for name in block.columns[:-1])
                file.write((header + line_end).encode(encoding))
            lines = _format_cells(block, orders.shape).select(quote + fields + quote)
            lines.write_csv(
                file, include_header=False, quote_style="never", line_terminator=line_end
            )


def _format_cells(block: pl.DataFrame, shape: Shape) -> pl.DataFrame:
    """Return the cells of `block` as text. A null is a field that the line does not have."""
    price = pl.col("unit_price").cast(pl.Decimal(9, 2)).cast(pl.String)
    time_format = "%Y-%m-%dT%H:%M:%S"
    if shape.file_format == "european":
        price = price.str.strip_chars_end("0").str.strip_chars_end(".").str.replace(r"\.", ",")
        time_format = "%d/%m/%Y %H:%M:%S"
    if shape.has_milliseconds:
        time_format += "%.3f"
    cells = block.with_columns(price, pl.col("order_ts").dt.to_string(time_format))
    cells = cells.with_columns(pl.exclude("fault").cast(pl.String))
    fault = pl.col("fault")
    for kind, (column, invalid_text) in _INVALID_CELLS.items():
        cell = pl.when(fault == kind.value).then(pl.lit(invalid_text)).otherwise(column)
        cells = cells.with_columns(cell.alias(column))
    return cells.with_columns(
        order_ts=pl.when(fault != Fault.SHORT_LINE.value).then("order_ts"),
        surplus=pl.when(fault == Fault.LONG_LINE.value).then(pl.lit("surplus")),
    ).drop("fault")


def _write_workbook(orders: Orders, path: Path) -> None:
    """Write numbers and dates as cells of those types, as a real workbook has them."""
    rows = pl.concat(orders.iter_blocks())
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, rows.columns[:-1])
        for row_index, (*cells, fault) in enumerate(rows.iter_rows(), 1):
            if fault in _INVALID_CELLS:
                column, invalid_text = _INVALID_CELLS[fault]
                cells[rows.columns.index(column)] = invalid_text
            sheet.write_row(row_index, 0, cells)
