"""Parses the date part of a cell. A column has few distinct dates, so plain Python suffices."""

import re
from datetime import date
from functools import lru_cache

lazy from babel.dates import format_date

from kiosko_dq.table import calendar_words
from kiosko_dq.table.reading import DateOrder

VALID_YEARS = range(1900, 2200)
BUDDHIST_YEAR_PATTERN = r"(?:^|[^0-9])25[0-9]{2}(?:[^0-9]|$)|^25[0-9]{6}"
"""Matches a date in the Buddhist era, which Thailand uses: 2569 is the year 2026."""

_BUDDHIST_YEARS = range(2500, 2600)
_BUDDHIST_ERA_OFFSET = 543
# A two-digit year from this one up is in the 1900s.
_TWO_DIGIT_YEAR_PIVOT = 70

_WORDS = r"[^0-9]*\p{L}[^0-9]*"
_WEEKDAY = r"(?:[^0-9]*[\s,])?"
_DAY_OR_MONTH = r"[0-9]{1,2}"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
_SEPARATOR = r"(?:[-/]|\. ?)"
_YEAR_LAST_NUMERIC = f"{_DAY_OR_MONTH}{_SEPARATOR}{_DAY_OR_MONTH}{_SEPARATOR}{_YEAR}"
_LAYOUTS = (
    f"{_WEEKDAY}[0-9]{{4}}{_SEPARATOR}{_DAY_OR_MONTH}{_SEPARATOR}{_DAY_OR_MONTH}",  # 2026-08-14
    f"{_WEEKDAY}[0-9]{{8}}",  # 20260814
    f"{_WEEKDAY}{_YEAR_LAST_NUMERIC}",  # 14.08.2026
    f"{_WEEKDAY}[0-9]{{4}}{_WORDS}{_DAY_OR_MONTH}",  # 2026. augusztus 14
    f"{_WEEKDAY}{_DAY_OR_MONTH}{_WORDS}{_YEAR}",  # 14 de agosto de 2026
    f"{_WORDS}{_DAY_OR_MONTH}[^0-9:]+{_YEAR}",  # August 14th, 2026
)
DATE_PATTERN = "|".join(_LAYOUTS)
"""A Polars pattern for every supported layout, up to the last digit of the date."""
ORDER_DEPENDENT_DATE_PATTERN = f"^{_WEEKDAY}({_YEAR_LAST_NUMERIC})"
"""Captures a leading date whose meaning can depend on the date order."""

_ORDINAL_SUFFIX = re.compile(r"(?<=[0-9])(?:st|nd|rd|th|er|º)\b", re.IGNORECASE)


@lru_cache(maxsize=100_000)
def parse_date(text: str, date_order: DateOrder) -> date | None:
    """Return the date in `text`, which matches `DATE_PATTERN`, or None if there is none.

    `date_order` applies only if `text` also matches `ORDER_DEPENDENT_DATE_PATTERN`.
    """
    numbers = re.findall("[0-9]+", text)
    word_key = calendar_words.to_word_key(_ORDINAL_SUFFIX.sub("", text))
    if len(numbers) == 2:
        return _parse_date_with_month_name(text, numbers, word_key)
    if not calendar_words.is_filler(word_key):
        return None
    if len(numbers) == 1:
        (digits,) = numbers
        return _build_date(digits[:4], int(digits[4:6]), digits[6:])
    if len(numbers[0]) == 4 or date_order == "year-first":
        year, month, day = numbers
    elif date_order == "month-first":
        month, day, year = numbers
    else:
        day, month, year = numbers
    return _build_date(year, int(month), day)


def parse_in_all_orders(text: str) -> dict[DateOrder, date]:
    """Return the valid date under each order, or nothing if the order makes no difference."""
    date_orders: list[DateOrder] = ["day-first", "month-first"]
    # With dashes, `26-08-14` is as likely to be a shortened ISO date.
    if re.fullmatch(r"..-..-..", text):
        date_orders.append("year-first")
    dates = {date_order: parse_date(text, date_order) for date_order in date_orders}
    if len(set(dates.values())) == 1:
        return {}
    return {date_order: parsed for date_order, parsed in dates.items() if parsed}


def _parse_date_with_month_name(text: str, numbers: list[str], word_key: str) -> date | None:
    day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
    # A product code such as PRO-10-20 starts with a month's name in some language.
    resembles_code = len(year) == 2 and not re.search("[0-9][^0-9]*[^\\W0-9]", text)
    months = calendar_words.find_months(word_key, in_any_language=not resembles_code)
    dates = {language: _build_date(year, month, day) for language, month in months.items()}
    if len(set(months.values())) > 1:
        # `listopada` is November in Polish and October in Croatian. Their punctuation differs.
        dates = {
            language: parsed
            for language, parsed in dates.items()
            if parsed and _is_standard_spelling(text, parsed, language)
        }
    distinct_dates = set(dates.values())
    return distinct_dates.pop() if len(distinct_dates) == 1 else None


def _is_standard_spelling(text: str, parsed: date, language: str) -> bool:
    """Return whether `language` writes the date `parsed` as `text`, apart from leading zeros."""

    def normalize_spelling(spelling: str) -> str:
        return re.sub(r"\b0", "", spelling.casefold())

    return any(
        normalize_spelling(format_date(parsed, width, language)).startswith(
            normalize_spelling(text)
        )
        for width in ("medium", "long", "full")
    )


def _build_date(year_digits: str, month: int, day_digits: str) -> date | None:
    year = int(year_digits)
    if len(year_digits) <= 2:
        year += 2000 if year < _TWO_DIGIT_YEAR_PIVOT else 1900
    elif year in _BUDDHIST_YEARS:
        year -= _BUDDHIST_ERA_OFFSET
    try:
        return date(year, month, int(day_digits)) if year in VALID_YEARS else None
    except ValueError:
        return None
