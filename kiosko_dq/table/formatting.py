"""Formats counts, percentages, money and lists for messages."""

from collections.abc import Sequence

_CURRENCY_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
# A smaller negative amount rounds to zero, and must not be shown as -0.00.
_HALF_CENT = 0.005
_MAX_PRICE_DECIMALS = 6


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return text such as `1 row` or `1,200 rows`. `plural` defaults to `noun` with an s."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def format_percentage(ratio: float) -> str:
    """Return `ratio` as a percentage. A ratio below 1 is never rounded up to 100%."""
    return "100%" if ratio == 1 else f"{min(round(ratio * 100, 1), 99.9):.1f}%"


def format_money(amount: float, currency: str | None = None) -> str:
    """Return `amount` with two decimals, such as `-£1,234.50`."""
    return _add_currency(f"{abs(amount):,.2f}", currency, is_negative=amount <= -_HALF_CENT)


def format_price(value: float, currency: str | None = None) -> str:
    """Return a unit price with two decimals, or with more if it has them."""
    magnitude = round(abs(value), _MAX_PRICE_DECIMALS)
    digits = f"{magnitude:,.2f}" if round(magnitude, 2) == magnitude else f"{magnitude:,}"
    return _add_currency(digits, currency, is_negative=value < 0)


def _add_currency(digits: str, currency: str | None, *, is_negative: bool) -> str:
    symbol = _CURRENCY_SYMBOLS.get(currency or "", currency or "")
    sign = "-" if is_negative else ""
    return f"{sign}{digits} {symbol}" if symbol.isalpha() else f"{sign}{symbol}{digits}"


def format_list(items: Sequence[str], max_items: int = 5, separator: str = ", ") -> str:
    """Join the first `max_items` of `items`, and count the rest: `a, b and 3 more`."""
    text = separator.join(items[:max_items])
    if len(items) > max_items:
        text += f" and {len(items) - max_items:,} more"
    return text
