"""Small operations on a Polars series that the parsers and the rules share."""

from functools import cache

import polars as pl

# Unicode repeats printable ASCII at this distance, in the width of a Chinese character.
_FULL_WIDTH_SHIFT = 0xFEE0
_FULL_WIDTH_TO_ASCII = {chr(code + _FULL_WIDTH_SHIFT): chr(code) for code in range(0x21, 0x7F)}
_FULL_WIDTH_TO_ASCII["\u3000"] = " "
_FALSE_SCALAR = pl.Series([False])


def null_unless(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `values` with null wherever `mask` is false or null."""
    if mask.all(ignore_nulls=False):
        return values
    return values.zip_with(mask, _make_null_scalar(values.dtype))


@cache
def _make_null_scalar(dtype: pl.DataType) -> pl.Series:
    return pl.Series([None], dtype=dtype)


def make_false_mask(row_count: int) -> pl.Series:
    """Return `row_count` false values: the failure mask of a rule that every row passes."""
    return _FALSE_SCALAR.new_from_index(0, row_count)


def to_half_width(text: pl.Series) -> pl.Series:
    """Replace the full-width digits, letters and signs of East Asian text with ASCII."""
    has_full_width = text.str.contains(r"[\u3000\uff01-\uff5e]").any()
    return text.str.replace_many(_FULL_WIDTH_TO_ASCII) if has_full_width else text


def to_text(column: pl.Series) -> pl.Series:
    """Return a typed column as the text that a CSV of it would hold, with "" for null."""
    column_name = column.name
    # Polars would interpret a name such as ^a$ as a pattern.
    column = column.alias("")
    if column.dtype == pl.Binary or column.dtype.is_nested() or column.dtype == pl.Object:
        texts = [None if value is None else str(value) for value in column.to_list()]
        column = pl.Series(texts, dtype=pl.String)
    elif column.dtype.is_float():
        # An id that a spreadsheet or pandas turned into 17.0 is still 17.
        column = column.cast(pl.String).str.strip_suffix(".0")
    elif column.dtype == pl.Duration:
        column = column.dt.to_string()
    return column.cast(pl.String).fill_null("").alias(column_name)
