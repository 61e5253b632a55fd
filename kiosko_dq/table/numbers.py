"""Parses numbers as people write them: `1,20`, `1.200,00`, `$2.39`, `($5)`, `5-`, `1e3`."""

import polars as pl

from kiosko_dq.table.reading import DecimalMark
from kiosko_dq.table.series import null_unless, to_half_width

DECIMAL_AND_GROUP_MARKS: dict[DecimalMark, tuple[str, str]] = {
    "point": (".", ","),
    "comma": (",", "."),
}
PERCENTAGE_PATTERN = r"[0-9０-９]\s*[%％]\)?$"

# Above this, a float no longer holds every integer.
_MAX_EXACT_INTEGER = 2**53
_CURRENCY_SYMBOL_PATTERN = r"(?:[A-Z]{1,3}|Mex|Col|\$)?\p{Sc}(?:U|\s?US|\s?CA)?"
# ISO 4217 codes, without those that are also words or units, such as ALL, CUP and TOP.
_CURRENCY_CODES = (
    "AED ARS AUD BDT BGN BHD BOB BRL CAD CHF CLP CNY COP CRC CZK DKK DOP EGP EUR GBP GHS GTQ HKD "
    "HNL HUF IDR ILS INR ISK JOD JPY KES KRW KWD KZT LKR MAD MXN MYR NGN NOK NPR NZD OMR PEN PHP "
    "PKR PLN PYG QAR RMB RON RSD RUB SAR SEK SGD THB TND TRY TWD TZS UAH UGX USD UYU VND ZAR"
)
_CURRENCY_ABBREVIATIONS = (
    "S/ B/ RM Rp Rs RS Bs Gs KSh Ksh Tk Dh Dhs DH Php Fr SFr kr Kr zł Kč Ft lei Lei TL din "
    "руб р грн лв тг đ 元 円 원 บาท"
)
# The reverse order puts `Dhs` before `Dh`. An abbreviation may end in a point, but a code may
# not: in `USD.50` the point is the decimal mark.
_CURRENCY_PATTERN = "|".join(
    [
        _CURRENCY_SYMBOL_PATTERN,
        *_CURRENCY_CODES.split(),
        *(rf"{name}\.?" for name in sorted(_CURRENCY_ABBREVIATIONS.split(), reverse=True)),
    ]
)
# The one-letter signs of the rand, the quetzal and others need cents: `R12` is probably a code.
_CURRENCY_LETTER_PATTERN = r"^([(+-]?)(?:R\s|[RQLKNP]\s?([0-9][0-9,\s]*[.,][0-9]{2}\)?$))"
# After these signs, a comma before three digits is never the decimal mark.
_COMMA_GROUPED_AMOUNT_PATTERN = (
    r"^[(+-]?(?:US|[CAS]|CA|AU|NZ|HK|MX)?[$£¥￥₹₩₱]\s*-?[1-9][0-9]{0,2},[0-9]{3}\)?$"
)
# Regular expressions and their replacements, which `_normalize_affixes` applies in this order.
_AFFIX_REPLACEMENTS = (
    (r"[−–]", "-"),
    # An exporter writes `'-12.00` to prevent a spreadsheet from evaluating the cell.
    (r"^'([+-])", "${1}"),
    (r"\s+%", "%"),
    (_CURRENCY_LETTER_PATTERN, "${1}${2}"),
    (rf"^([(+-]?)\s*(?:{_CURRENCY_PATTERN})\s*", "${1}"),
    (rf"\s*(?:{_CURRENCY_PATTERN})(\)?)$", "${1}"),
    (r"([0-9])[.,/]--?$", "${1}"),  # `35,-` is a whole amount.
    (r"^\(\s*([^()]*?)\s*\)$", "-${1}"),  # `(5)` is negative.
    (r"^([^-]+)-$", "-${1}"),  # `5-` is negative.
)


def parse_numbers(text: pl.Series, decimal: DecimalMark) -> pl.Series:
    """Return `text` as finite floats, with null for any other value."""
    numbers = _to_float_literals(text, decimal).cast(pl.Float64, strict=False)
    return null_unless(numbers, numbers.is_finite())


def parse_percentages(text: pl.Series, decimal: DecimalMark) -> pl.Series:
    """Return `5%` as 0.05, as a spreadsheet stores it, and null for a value without `%`."""
    normalized = _normalize_affixes(text)
    digits = null_unless(normalized, normalized.str.ends_with("%")).str.strip_suffix("%")
    # An exponent avoids the rounding error of a division by 100.
    return (_to_float_literals(digits, decimal) + "e-2").cast(pl.Float64, strict=False)


def parse_integers(text: pl.Series, decimal: DecimalMark) -> pl.Series:
    """Return `text` as exact integers, or null. `2.0` and `1e3` are integers and `1.5` is not."""
    literals = _to_float_literals(text, decimal)
    integers = literals.cast(pl.Int64, strict=False)
    if integers.null_count() == literals.null_count():
        return integers
    integers = literals.str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)
    floats = null_unless(literals, literals.str.contains("[eE]")).cast(pl.Float64, strict=False)
    is_integer = (floats == floats.floor()) & (floats.abs() < _MAX_EXACT_INTEGER)
    return integers.fill_null(null_unless(floats, is_integer).cast(pl.Int64))


def has_point_or_comma(text: pl.Series) -> bool:
    """Return whether the choice of decimal mark can affect any value of `text`."""
    return bool(text.str.contains(r"[.,．，]").any())


def match_decimal_marks(text: pl.Series) -> dict[DecimalMark, pl.Series]:
    """Return, for each decimal mark, a mask of the values that are numbers under that mark.

    A value with neither a point nor a comma is no evidence, and matches neither mark.
    """
    digits = _normalize_affixes(text).str.strip_suffix("%")
    has_mark = digits.str.contains(r"[0-9][.,]|[.,][0-9]")
    matches = {
        decimal: has_mark & digits.str.contains(_build_number_pattern(decimal))
        for decimal in DECIMAL_AND_GROUP_MARKS
    }
    matches["comma"] &= ~text.str.contains(_COMMA_GROUPED_AMOUNT_PATTERN)
    return matches


def _to_float_literals(text: pl.Series, decimal: DecimalMark) -> pl.Series:
    """Rewrite each number in Python's syntax. A value that is not a number becomes null."""
    decimal_mark, group_mark = DECIMAL_AND_GROUP_MARKS[decimal]
    if not text.str.contains(rf"^-?[0-9]+(?:[{decimal_mark}][0-9]+)?$").all():
        normalized = _normalize_affixes(text)
        text = null_unless(normalized, normalized.str.contains(_build_number_pattern(decimal)))
        text = text.str.replace_all(rf"[{group_mark}'’\s+]", "")
    return text if decimal_mark == "." else text.str.replace(decimal_mark, ".", literal=True)


def _normalize_affixes(text: pl.Series) -> pl.Series:
    """Remove each value's currency, and write its sign as a leading ASCII character."""
    if not text.str.contains(r"[^0-9.,]").any():
        return text
    text = to_half_width(text)
    for pattern, replacement in _AFFIX_REPLACEMENTS:
        text = text.str.replace(pattern, replacement)
    return text


def _build_number_pattern(decimal: DecimalMark) -> str:
    decimal_mark, group_mark = DECIMAL_AND_GROUP_MARKS[decimal]
    thousands = rf"[1-9][0-9]{{0,2}}(?:[{group_mark}'’\s][0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?(?:[{group_mark}][0-9]{{2}})+[{group_mark}][0-9]{{3}}"
    mantissa = rf"(?:[0-9]+|{thousands}|{lakhs})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    return rf"^[+-]?(?:{mantissa})(?:[eE][+-]?[0-9]+)?$"
