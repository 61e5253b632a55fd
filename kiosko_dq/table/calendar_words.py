"""The words in dates and times, in every language: months, weekdays, AM and PM.

They come from the Unicode CLDR, through Babel. Words are compared as keys, without case, accents,
spaces or punctuation, so `Février`, `FEVRIER` and `fevrier.` are the same word.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

lazy from babel import Locale, localedata
lazy from babel.core import get_global
lazy from babel.dates import tokenize_pattern
lazy from babel.units import format_unit

COMMON_LANGUAGES = ("en", "es", "de", "fr")
"""These are tried first and in order. Loading all the others takes about half a second."""

AM_START_HOUR = 0
PM_START_HOUR = 12
_SECONDS_PER_HOUR = 3_600
# A name may be shortened to this many letters, as in `Sept` or `Thurs`.
_MIN_PREFIX_LENGTH = 3
# No date has more letters. This bounds the work on a cell of free text.
_MAX_KEY_LENGTH = 60

# Words that exports use and the CLDR's patterns lack.
_EXTRA_MONTHS = {"de": {"mrz": 3}}
_EXTRA_FILLERS = {"en": ("at", "of", "the"), "th": ("พ.ศ.",)}
_EXTRA_CLOCK_SUFFIXES = {"en": ("hrs",), "es": ("hs",)}


@dataclass(frozen=True)
class _Vocabulary:
    """The keys of one language's words."""

    months: Mapping[str, int]
    month_prefixes: Mapping[str, int]
    day_periods: Mapping[str, int]
    """For a word such as `PM` or `evening`, the first of the 12 hours that it can refer to."""
    fillers: frozenset[str]
    """The words that add nothing to a date: weekdays, eras, and literals such as `de`."""
    clock_suffixes: frozenset[str]
    """The words that add nothing to a time, such as `Uhr`."""


def to_word_key(text: str) -> str:
    """Return the letters of `text` in lower case, without the accents of European scripts."""
    decomposed = unicodedata.normalize("NFKD", text).casefold().replace("ı", "i")
    letters = (char for char in decomposed if unicodedata.category(char)[0] in "LM")
    return re.sub("[\u0300-\u036f\u02bc]", "", "".join(letters))


@lru_cache(maxsize=10_000)
def find_months(key: str, *, in_any_language: bool = True) -> Mapping[str, int]:
    """Return the month that `key` names, apart from its fillers, in each language that has one."""
    if key.isascii() and len(key) < _MIN_PREFIX_LENGTH:
        # Text such as `12 oz 24` is no reason to load every language.
        return {}
    for languages in _iter_language_groups(in_any_language=in_any_language):
        # One language's own word outranks a prefix of another's.
        for use_prefixes in (False, True):
            months = {}
            for language in languages:
                vocabulary = _load_vocabulary(language)
                names = vocabulary.month_prefixes if use_prefixes else vocabulary.months
                if month := _find_among_fillers(key, names, vocabulary.fillers):
                    months[language] = month
            if months:
                return months
    return {}


@lru_cache(maxsize=10_000)
def is_filler(key: str) -> bool:
    """Return whether `key` is empty or, in some language, adds nothing to a date."""
    return not key or any(
        _consists_of(key, vocabulary.fillers) for vocabulary in _iter_vocabularies()
    )


@lru_cache(maxsize=10_000)
def find_day_period(key: str) -> int | None:
    """Return the start hour of the day period that `key` names, apart from its fillers."""
    for vocabulary in _iter_vocabularies():
        start_hour = _find_among_fillers(key, vocabulary.day_periods, vocabulary.fillers)
        if start_hour is not None:
            return start_hour
    return None


@lru_cache(maxsize=10_000)
def is_common_filler(key: str) -> bool:
    """Return whether `key` is empty or adds nothing to a date in one of `COMMON_LANGUAGES`."""
    return not key or any(
        _consists_of(key, _load_vocabulary(language).fillers) for language in COMMON_LANGUAGES
    )


@lru_cache(maxsize=10_000)
def is_clock_suffix(key: str) -> bool:
    """Return whether `key` may follow a 24-hour time in some language, as `Uhr` or `hs` does."""
    return any(key in vocabulary.clock_suffixes for vocabulary in _iter_vocabularies())


def _find_among_fillers(key: str, names: Mapping[str, int], fillers: frozenset[str]) -> int | None:
    """Return the value of the longest of `names` that only `fillers` surround in `key`."""
    for name in sorted((name for name in names if name in key), key=len, reverse=True):
        for match in re.finditer(re.escape(name), key):
            before = key[: match.start()]
            after = key[match.end() :]
            if _consists_of(before, fillers) and _consists_of(after, fillers):
                return names[name]
    return None


def _consists_of(key: str, words: frozenset[str]) -> bool:
    """Return whether `key` is a concatenation of any number of `words`."""
    if len(key) > _MAX_KEY_LENGTH:
        return False
    word_ends = [0]
    for end in range(1, len(key) + 1):
        if any(key[start:end] in words for start in word_ends):
            word_ends.append(end)
    return word_ends[-1] == len(key)


def _iter_language_groups(*, in_any_language: bool = True) -> Iterator[tuple[str, ...]]:
    yield from ((language,) for language in COMMON_LANGUAGES)
    if in_any_language:
        yield _list_other_languages()


def _iter_vocabularies() -> Iterator[_Vocabulary]:
    for languages in _iter_language_groups():
        yield from map(_load_vocabulary, languages)


@cache
def _list_other_languages() -> tuple[str, ...]:
    """Return the remaining languages that are official in some country."""
    official_languages: set[str] = {
        language
        for languages in get_global("territory_languages").values()
        for language, usage in languages.items()
        if usage["official_status"] in ("official", "de_facto_official")
    }
    return tuple(sorted(filter(localedata.exists, official_languages - set(COMMON_LANGUAGES))))


@cache
def _load_vocabulary(language: str) -> _Vocabulary:
    locale = Locale.parse(language)
    months = _collect_names(locale.months) | _EXTRA_MONTHS.get(language, {})
    weekdays = _collect_names(locale.days)
    date_patterns = [*locale.date_formats.values(), locale.datetime_skeletons["yMMMM"]]
    time_patterns = [locale.time_formats["short"], locale.datetime_skeletons["H"]]
    fillers = [
        *weekdays,
        *_collect_prefixes(weekdays),
        locale.eras["abbreviated"][1],
        *_extract_literals(pattern.pattern for pattern in date_patterns),
        *_extract_literals(map(str, locale.datetime_formats.values())),
        *_EXTRA_FILLERS.get(language, ()),
    ]
    hour_units = [
        format_unit(count, "duration-hour", length, locale=locale)
        for count in (1, 9)
        for length in ("short", "long")
    ]
    clock_suffixes = [
        *_extract_literals(pattern.pattern for pattern in time_patterns),
        *hour_units,
        *_EXTRA_CLOCK_SUFFIXES.get(language, ()),
    ]
    return _Vocabulary(
        months=months,
        month_prefixes=_collect_prefixes(months),
        day_periods=_collect_day_periods(locale),
        fillers=frozenset(map(to_word_key, fillers)),
        clock_suffixes=frozenset(map(to_word_key, clock_suffixes)),
    )


def _collect_names(
    names_by_context: Mapping[str, Mapping[str, Mapping[int, str]]],
) -> dict[str, int]:
    """Return the numbers of the months or weekdays by key, in every grammatical form."""
    return {
        to_word_key(name): number
        for context in ("stand-alone", "format")
        for width in ("wide", "abbreviated")
        for number, name in names_by_context[context][width].items()
        # Chinese, for example, numbers its months instead of naming them.
        if not re.search(r"\d", name)
    }


def _collect_prefixes(numbers_by_name: Mapping[str, int]) -> dict[str, int]:
    """Return the numbers by each prefix of their names that identifies only one of them."""
    candidates: dict[str, set[int]] = {}
    for name, number in numbers_by_name.items():
        for length in range(_MIN_PREFIX_LENGTH, len(name)):
            candidates.setdefault(name[:length], set()).add(number)
    return {prefix: numbers.pop() for prefix, numbers in candidates.items() if len(numbers) == 1}


def _collect_day_periods(locale: Locale) -> dict[str, int]:
    start_hours = {}
    for period, rules in locale.day_period_rules.get(None, {}).items():
        for rule in rules:
            if "from" in rule:
                first_hour = rule["from"] // _SECONDS_PER_HOUR
                hour_count = (rule["before"] // _SECONDS_PER_HOUR - first_hour) % 24
                # People disagree on where an evening starts, so the 12 hours are centred on it.
                start_hours[period] = (first_hour + hour_count // 2 - 6) % 24
    start_hours |= {"am": AM_START_HOUR, "pm": PM_START_HOUR}
    return {
        to_word_key(names[period]): start_hour
        for period, start_hour in start_hours.items()
        for names in (locale.day_periods["format"][width] for width in ("wide", "abbreviated"))
        if period in names
    }


def _extract_literals(patterns: Iterable[str]) -> Iterator[str]:
    """Yield each word of the literal text in CLDR date and time patterns."""
    for pattern in patterns:
        for kind, value in tokenize_pattern(pattern):
            if kind == "chars":
                yield from str(value).split()
