"""Reversible escaping that prevents a spreadsheet from evaluating text as a formula."""

import polars as pl

from kiosko_dq.table.series import null_unless

_FORMULA_START_PATTERN = r"(?:[\t\r]|\s*[=+\-@＝＋－＠])"
_SIGNED_NUMBER_PATTERN = r"^\s*[+-][0-9.,]*[0-9](?:[eE][+-]?[0-9]+)?\s*$"


def needs_escape(text: pl.Expr) -> pl.Expr:
    """Return whether each value starts like a formula and is not a signed number."""
    # Text that already looks escaped needs another apostrophe, or unescaping would change it.
    starts_like_formula = text.str.contains(f"^'*{_FORMULA_START_PATTERN}")
    return starts_like_formula & ~text.str.contains(_SIGNED_NUMBER_PATTERN)


def escape_formulas(text: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each value that a spreadsheet would evaluate."""
    # Polars would interpret a name such as ^a$ as a pattern.
    values = text.alias("")
    escape_mask = pl.select(needs_escape(pl.lit(values))).to_series()
    if not escape_mask.any():
        return text
    return null_unless("'" + values, escape_mask).fill_null(values).alias(text.name)


def unescape_formulas(text: pl.Series) -> pl.Series:
    """Remove the apostrophes that `escape_formulas` added."""
    return text.str.replace(f"^'('*{_FORMULA_START_PATTERN})", "${1}")
