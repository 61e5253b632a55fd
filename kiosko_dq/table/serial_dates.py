"""Spreadsheet serial dates, which count the days since the epoch of the workbook's date system."""

from datetime import datetime

import polars as pl

from kiosko_dq.table.series import null_unless

SERIAL_DATE_PATTERN = r"^[2-6][0-9]{4}(?:[.,][0-9]+)?$"
"""Matches the serials for the years from about 1954 to 2091."""
EPOCH_1900 = datetime(1899, 12, 30)
EPOCH_1904 = datetime(1904, 1, 1)

_SECONDS_PER_DAY = 86_400


def parse_serial_dates(text: pl.Series, epoch: datetime = EPOCH_1900) -> pl.Series:
    """Return each serial in `text` as a wall-clock time, to the second, and null for other text."""
    serials = null_unless(text, text.str.contains(SERIAL_DATE_PATTERN))
    days = serials.str.replace(",", ".").cast(pl.Float64)
    elapsed = pl.duration(seconds=pl.lit(days * _SECONDS_PER_DAY).round())
    return pl.select(pl.lit(epoch, pl.Datetime("us")) + elapsed).to_series()


def format_1904_serials(text: pl.Series) -> pl.Series:
    """Replace each serial of the 1904 date system with its date, and its time if it has one."""
    wall_times = parse_serial_dates(text, EPOCH_1904)
    formatted = wall_times.dt.to_string("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")
    return formatted.fill_null(text)
