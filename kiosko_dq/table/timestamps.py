"""Parses timestamps as people and spreadsheets write them.

A column usually has one numeric layout, which Polars parses with a `strptime` format. The values
that remain go through a general pattern that is ten times as slow.
"""

import re
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple, get_args

import polars as pl

from kiosko_dq.table import calendar_words, dates, time_zones
from kiosko_dq.table.dictionary_column import DictionaryColumn
from kiosko_dq.table.reading import DateOrder
from kiosko_dq.table.serial_dates import SERIAL_DATE_PATTERN, parse_serial_dates
from kiosko_dq.table.series import null_unless, to_half_width
from kiosko_dq.table.time_zones import UTC_OFFSET, WALL_TIME
from kiosko_dq.table.time_zones import UTC_TIMESTAMP as UTC_TIMESTAMP

GetDateOrder = Callable[[], DateOrder]
"""Returns the column's date order. It is called only if a value depends on that."""
IsDominantPattern = Callable[[str], bool]
"""Returns whether most of the column matches a pattern, as a rare notation has to."""

_CLOCK_PATTERN = (
    r"(?P<hour>[0-9]{1,2})(?:[:.h]?(?P<minute>[0-9]{2})"
    r"(?:[:.]?(?P<second>[0-9]{2})(?P<fraction>[.,][0-9]+)?)?)?\s*(?P<meridiem>[ap]\.?\s?m\.?)?"
    # An offset, which a zone's name may follow as a comment; or else any words.
    r"(?:\s*(?P<offset>z|(?:utc|gmt)?\s*[+-][0-9]{1,2}(?::?[0-9]{2})?|utc|gmt)"
    r"(?:\s*[\[(][a-z][^0-9]*[\])]|\s[a-z]{3,5})?"
    r"|\s+\((?P<bracketed_suffix>[a-z][^0-9]*)\)|\s*(?P<suffix>\p{L}[^0-9]*))?"
)
# The `infix` stands between the date and the time, and the `trailer` after a date with no time.
_TIMESTAMP_PATTERN = (
    rf"(?i)^(?P<date>{dates.DATE_PATTERN})"
    rf"(?:(?P<infix>[^0-9]*[\s\p{{L}}_]){_CLOCK_PATTERN}|(?P<trailer>[.,\s\p{{L}}][^0-9]*))?$"
)
_TIME_FIRST_PATTERN = r"^([0-9]{1,2}:[0-9:]{2,5}),?\s+(.*[0-9])$"
# Patterns and replacements that rewrite a layout as one that `_TIMESTAMP_PATTERN` matches.
_LAYOUT_REWRITES = (
    (_TIME_FIRST_PATTERN, "${2} ${1}"),  # 20:12 14/8/2026
    (r"^([0-9]{8})([0-9]{6})$", "${1} ${2}"),  # 20260814201200
    # 14AUG2026:20:12:00
    (r"^([0-9]{1,4}[-/.]?(?:[0-9]{1,2}|\p{L}{3})[-/.]?[0-9]{2,4}):", "${1} "),
    # Fri Aug 14 08:00:28 PDT 2026
    (r"^(\w{3} \w{3} +[0-9]+) ([0-9:]{8}(?: \S+)?) ([0-9]{4})$", "${1} ${3} ${2}"),
    # Chinese, Japanese, Korean and Vietnamese number their months, and label each number.
    (r"^([0-9]{4})[年년] ?([0-9]+)[月월] ?([0-9]+)[日일]", "${1}-${2}-${3} "),
    (r"([0-9]+)[時时시] ?([0-9]{2})[分분](?: ?([0-9]{2})[秒초])?", "${1}:${2}${3}"),
    (r"(?i)(?:ngày )?([0-9]+) (?:thg|tháng) ([0-9]+)(?:,| năm) ([0-9]{4})", "${3}-${2}-${1}"),
)
_DIRECTION_MARKS_PATTERN = r"[\x{200e}\x{200f}\x{61c}]"
# Seconds since 1970, for 2001 to 2033, with any thousandths. `2026081409` is a date and an hour.
_UNIX_TIME_PATTERN = r"^(1[0-9]{9})(?:[.,]([0-9]+)|((?:[0-9]{3}){1,3})(?:[.,]0+)?)?$"
_UNIX_MICROSECOND_DIGITS = 16

_NUMERIC_LAYOUT = re.compile(
    r"(?P<date>\d{4}(?P<iso_separator>[-/.])\d\d(?P=iso_separator)\d\d"
    r"|\d\d?(?P<separator>[-/.])\d\d?(?P=separator)(?P<year>\d{4}|\d\d))"
    r"(?:(?P<infix>[T ])\d\d?:\d\d(?P<second>:\d\d(?P<fraction>\.\d{1,9})?)?(?P<meridiem> [AP]M)?"
    r"(?P<offset>Z| UTC| ?[+-](?:0\d|1[0-4])(?::?[0-5]\d)?)?)?",
    re.ASCII,
)
_MAX_FAST_LAYOUTS = 4
_LAYOUT_SAMPLE_SIZE = 9
# A numeric date fits in this many characters, or in the larger number after a weekday.
_NUMERIC_DATE_LENGTH = 12
_WEEKDAY_AND_DATE_LENGTH = 32
_EMPTY_RESULT = pl.DataFrame(schema={"wall": WALL_TIME, "offset": UTC_OFFSET})


def _accept_any_pattern(pattern: str) -> bool:
    return True


class _ColumnContext(NamedTuple):
    """What the parser may need to know about the whole column that its values come from."""

    get_date_order: GetDateOrder
    is_dominant_pattern: IsDominantPattern
    time_zone: str


class _Layout(NamedTuple):
    """A numeric layout that `strptime` can parse."""

    strptime_format: str
    length: int | None
    """The length of every value, or None if the numbers are not padded."""
    pattern: str
    """Matches the values whose minutes and seconds are complete."""
    offset: str | None
    """The text of the UTC offset with which every value ends."""


def parse_timestamps(
    text: pl.Series,
    get_date_order: GetDateOrder,
    time_zone: str,
    is_dominant_pattern: IsDominantPattern = _accept_any_pattern,
    zone_names: pl.Series | None = None,
) -> pl.Series:
    """Return `text` as UTC timestamps, with null for each invalid value.

    A value is in the zone that it states, or else in its entry of `zone_names`, or in `time_zone`.
    """
    wall_times, offsets = parse_wall_clock(text, get_date_order, is_dominant_pattern, time_zone)
    if zone_names is not None:
        named_offsets = time_zones.resolve_utc_offsets(wall_times, zone_names, time_zone)
        offsets = offsets.fill_null(named_offsets)
        wall_times = null_unless(wall_times, zone_names.is_null() | offsets.is_not_null())
    utc_times = wall_times
    if time_zone != "UTC" and offsets.has_nulls():
        utc_times = wall_times - time_zones.compute_utc_offsets(wall_times, time_zone)
    if offsets.count():
        utc_times = (wall_times - offsets).fill_null(utc_times)
    return utc_times.to_physical().cast(UTC_TIMESTAMP)


def parse_dates(
    text: pl.Series,
    get_date_order: GetDateOrder,
    is_dominant_pattern: IsDominantPattern = _accept_any_pattern,
    time_zone: str = "UTC",
) -> pl.Series:
    """Return the date that each value of `text` states, whatever its time and zone, or null."""
    return parse_wall_clock(text, get_date_order, is_dominant_pattern, time_zone)["wall"].dt.date()


def parse_wall_clock(
    text: pl.Series,
    get_date_order: GetDateOrder,
    is_dominant_pattern: IsDominantPattern = _accept_any_pattern,
    time_zone: str = "UTC",
) -> pl.DataFrame:
    """Return the columns `wall`, each value's time as written, and `offset`, if it states one."""
    context = _ColumnContext(get_date_order, is_dominant_pattern, time_zone)
    return _parse_by_layout(text, context, remaining_layouts=_MAX_FAST_LAYOUTS)


def match_date_orders(text: pl.Series) -> dict[DateOrder, pl.Series]:
    """Return, for each date order, a mask of the values that are valid dates in that order.

    A value that means the same in every order is no evidence, and matches none.
    """
    if not str(text.max()).isascii():
        text = _normalize_characters(text)
    if text.str.contains("^[0-9]{1,2}:").any():
        text = text.str.replace(_TIME_FIRST_PATTERN, "${2}")
    # Without their times, a million timestamps are a few dates.
    starts_with_digit = str(text.max())[:1].isdigit()
    prefixes = text.str.head(
        _NUMERIC_DATE_LENGTH if starts_with_digit else _WEEKDAY_AND_DATE_LENGTH
    )
    distinct_prefixes = prefixes.unique()
    date_texts = distinct_prefixes.str.extract(dates.ORDER_DEPENDENT_DATE_PATTERN)
    valid_prefixes: dict[DateOrder, list[str]] = {order: [] for order in get_args(DateOrder)}
    for prefix, date_text in zip(distinct_prefixes, date_texts, strict=True):
        if date_text:
            for date_order in dates.parse_in_all_orders(date_text):
                valid_prefixes[date_order].append(prefix)
    return {order: prefixes.is_in(values) for order, values in valid_prefixes.items()}


def _parse_by_layout(
    text: pl.Series, context: _ColumnContext, remaining_layouts: int
) -> pl.DataFrame:
    """Parse the values that have the most frequent numeric layout, and then the others."""
    layout = _find_common_layout(text, context.get_date_order) if remaining_layouts else None
    if layout is None:
        return _parse_any_layout(text, context)
    column = DictionaryColumn(text)
    if layout.length is None:
        # Unpadded numbers are five times as slow to parse, so each value is parsed only once.
        column = DictionaryColumn.from_arrow(text.rechunk().to_arrow().dictionary_encode())
    wall_times = column.expand_to_rows(_parse_layout(column.values, layout))
    offset = pl.select(_parse_offset(pl.lit(layout.offset))).item() if layout.offset else None
    offsets = pl.Series([offset], dtype=UTC_OFFSET).new_from_index(0, len(text))
    if wall_times.null_count() > text.null_count():
        unparsed_indices = (wall_times.is_null() & text.is_not_null()).arg_true()
        others = _parse_by_layout(text.gather(unparsed_indices), context, remaining_layouts - 1)
        wall_times = wall_times.scatter(unparsed_indices, others["wall"])
        if offset is not None or others["offset"].count():
            offsets = offsets.scatter(unparsed_indices, others["offset"])
    return pl.DataFrame({"wall": wall_times, "offset": offsets})


def _find_common_layout(text: pl.Series, get_date_order: GetDateOrder) -> _Layout | None:
    sample = text.gather_every(len(text) // _LAYOUT_SAMPLE_SIZE + 1).drop_nulls().to_list()
    layouts = Counter(filter(None, (_infer_layout(value, get_date_order) for value in sample)))
    return layouts.most_common(1)[0][0] if layouts else None


def _infer_layout(value: str, get_date_order: GetDateOrder) -> _Layout | None:
    match = _NUMERIC_LAYOUT.fullmatch(value)
    if not match:
        return None
    if match["iso_separator"]:
        strptime_format = match["iso_separator"].join(["%Y", "%m", "%d"])
    # A date such as 05/05/2026 must not cause the date order to be requested.
    elif not dates.parse_in_all_orders(match["date"]) or get_date_order() == "year-first":
        return None
    else:
        fields = ["%d", "%m"] if get_date_order() == "day-first" else ["%m", "%d"]
        fields.append("%Y" if len(match["year"]) == 4 else "%y")
        strptime_format = match["separator"].join(fields)
    pattern = r"[0-9]+[-/.][0-9]+[-/.][0-9]+"
    if match["infix"]:
        strptime_format += match["infix"] + ("%I:%M" if match["meridiem"] else "%H:%M")
        pattern += ".[0-9]+:[0-9]{2}"
    if match["second"]:
        strptime_format += ":%S"
        pattern += ":[0-5][0-9]"
    fraction_digits = len(match["fraction"] or ".") - 1
    # `strptime` has fixed-width formats for 3, 6 and 9 digits only.
    has_odd_fraction = fraction_digits % 3 != 0
    if fraction_digits:
        strptime_format += "%.f" if has_odd_fraction else f".%{fraction_digits}f"
    if match["meridiem"]:
        strptime_format += " %p"
    has_unpadded_number = re.search(r"(?<![0-9])[0-9][-/.:]", value)
    has_fixed_length = not (has_odd_fraction or match["meridiem"] or has_unpadded_number)
    return _Layout(
        strptime_format=strptime_format + (match["offset"] or ""),
        length=len(value) if has_fixed_length else None,
        pattern=f"^{pattern}(?:[^0-9]|$)",
        offset=match["offset"],
    )


def _parse_layout(text: pl.Series, layout: _Layout) -> pl.Series:
    """Return the wall times of the values that have exactly `layout`, and null for the others.

    Polars alone would read a truncated `09:1` as 09:01, second 60 as a minute, and `26` as AD 26.
    """
    if layout.length is None:
        is_valid = text.str.contains(layout.pattern)
    else:
        if layout.strptime_format.endswith("%S"):
            has_leap_second = text.str.ends_with(":60")
        else:
            has_leap_second = text.str.contains(":60", literal=True)
        is_valid = (text.str.len_bytes() == layout.length) & ~has_leap_second
    if layout.offset:
        is_valid &= text.str.ends_with(layout.offset)
    parsed = text.str.to_datetime(layout.strptime_format, time_unit="us", strict=False, cache=False)
    # A `Z` in the format makes Polars attach a time zone.
    wall_times = parsed.to_physical().cast(WALL_TIME)
    is_valid &= wall_times.is_between(
        datetime(dates.VALID_YEARS.start, 1, 1), datetime(dates.VALID_YEARS.stop, 1, 1), "left"
    )
    return wall_times if is_valid.all() else null_unless(wall_times, is_valid)


def _parse_any_layout(text: pl.Series, context: _ColumnContext) -> pl.DataFrame:
    rewritten = _normalize_characters(text)
    for pattern, replacement in _LAYOUT_REWRITES:
        rewritten = rewritten.str.replace(pattern, replacement)
    groups = rewritten.str.strip_chars().str.extract_groups(_TIMESTAMP_PATTERN).struct.unnest()
    days = _parse_date_groups(groups["date"], context)
    if days.count():
        parsed = _add_times_of_day(days, groups, context.time_zone)
    else:
        parsed = _EMPTY_RESULT.clear(len(text))
    return _fill_numeric_times(parsed, text, context.is_dominant_pattern)


def _normalize_characters(text: pl.Series) -> pl.Series:
    return to_half_width(text).str.replace_all(_DIRECTION_MARKS_PATTERN, "")


def _parse_date_groups(date_texts: pl.Series, context: _ColumnContext) -> pl.Series:
    distinct_texts = date_texts.drop_nulls().unique()
    numeric_dates = distinct_texts.str.extract(dates.ORDER_DEPENDENT_DATE_PATTERN).drop_nulls()
    date_order: DateOrder = "day-first"
    if any(map(dates.parse_in_all_orders, numeric_dates)):
        date_order = context.get_date_order()
    days = pl.Series([dates.parse_date(text, date_order) for text in distinct_texts], dtype=pl.Date)
    # Among Gregorian dates, a year such as 2562 is a typo.
    is_buddhist = distinct_texts.str.contains(dates.BUDDHIST_YEAR_PATTERN)
    if is_buddhist.any() and not context.is_dominant_pattern(dates.BUDDHIST_YEAR_PATTERN):
        days = null_unless(days, ~is_buddhist)
    return date_texts.replace_strict(distinct_texts, days, default=None, return_dtype=pl.Date)


def _add_times_of_day(days: pl.Series, groups: pl.DataFrame, time_zone: str) -> pl.DataFrame:
    """Return `wall` and `offset`, from `days` and the other `groups` of `_TIMESTAMP_PATTERN`."""
    suffixes = groups["suffix"].fill_null(groups["bracketed_suffix"])
    is_zone = _map_words(suffixes, lambda name: time_zones.is_zone_name(name, time_zone))
    clock_words = null_unless(suffixes, ~is_zone)
    period_start_hours = pl.coalesce(
        pl.col("meridiem")
        .str.head(1)
        .str.to_lowercase()
        .replace_strict({"a": calendar_words.AM_START_HOUR, "p": calendar_words.PM_START_HOUR}),
        pl.lit(_map_words(groups["infix"], _parse_infix, pl.Int64)),
        pl.lit(_map_words(clock_words, _parse_day_period, pl.Int64)),
    )
    has_known_words = (
        _map_words(clock_words, _is_clock_word).fill_null(True)
        & _map_words(groups["trailer"], _is_filler).fill_null(True)
        # An upper-case word before the time would be a zone, which must not be ignored.
        & ~groups["infix"].str.contains(r"\b[A-Z]{2,4}T\b|\bUTC\b").fill_null(False)
    )
    offset = _parse_offset(pl.col("offset"))
    is_valid = pl.lit(has_known_words) & (offset.abs() <= time_zones.MAX_UTC_OFFSET).fill_null(True)
    wall_time = pl.lit(days).cast(WALL_TIME) + _build_time_of_day(period_start_hours)
    wall_times, offsets = groups.select(wall=pl.when(is_valid).then(wall_time), offset=offset)
    if is_zone.any():
        zone_names = null_unless(suffixes, is_zone)
        named_offsets = time_zones.resolve_utc_offsets(wall_times, zone_names, time_zone)
        wall_times = null_unless(wall_times, zone_names.is_null() | named_offsets.is_not_null())
        offsets = offsets.fill_null(named_offsets)
    return pl.DataFrame({"wall": wall_times, "offset": offsets})


def _build_time_of_day(period_start_hour: pl.Expr) -> pl.Expr:
    """Return the duration since midnight that the clock groups state, or null if it is invalid.

    `period_start_hour` is the first of the 12 hours that a word such as PM selects, or null.
    """
    hour, minute, second = (
        pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second")
    )
    fraction = pl.col("fraction").str.slice(1, 6).str.pad_end(6, "0").cast(pl.Int64).fill_null(0)
    has_period = period_start_hour.is_not_null()
    hour_in_period = (period_start_hour + (hour - period_start_hour) % 12) % 24
    # `24:00` is the end of the day.
    is_end_of_day = (hour == 24) & (minute + second + fraction == 0)
    # Some languages also put the period before a 24-hour time, but `13:00 PM` is a mistake.
    agrees_with_period = (hour == hour_in_period) & pl.col("meridiem").is_null()
    is_valid_hour = (
        pl.when(has_period)
        .then((hour <= 12) | agrees_with_period)
        .otherwise((hour < 24) | is_end_of_day)
    )
    # An hour with neither minutes nor AM or PM is a truncated cell.
    is_complete = pl.col("hour").is_null() | pl.col("minute").is_not_null() | has_period
    time_of_day = pl.duration(
        hours=pl.coalesce(hour_in_period, hour),
        minutes=minute,
        seconds=second,
        microseconds=fraction,
    )
    return pl.when(is_valid_hour & is_complete & (minute < 60) & (second < 60)).then(time_of_day)


def _map_words(
    words: pl.Series, function: Callable[[str], object], dtype: type[pl.DataType] = pl.Boolean
) -> pl.Series:
    """Apply `function` once to each distinct value of `words`. Null stays null."""
    distinct_words = words.drop_nulls().unique()
    results = pl.Series([function(word) for word in distinct_words], dtype=dtype)
    return words.replace_strict(distinct_words, results, default=None, return_dtype=dtype)


def _parse_infix(words: str) -> int | None:
    """Return the day period between a date and a time. Other words there only join the two."""
    key = calendar_words.to_word_key(words)
    if key == "t" or calendar_words.is_common_filler(key):
        return None
    return calendar_words.find_day_period(key)


def _parse_day_period(words: str) -> int | None:
    key = calendar_words.to_word_key(words)
    return None if calendar_words.is_clock_suffix(key) else calendar_words.find_day_period(key)


def _is_clock_word(words: str) -> bool:
    is_suffix = calendar_words.is_clock_suffix(calendar_words.to_word_key(words))
    return is_suffix or _parse_day_period(words) is not None


def _is_filler(words: str) -> bool:
    return calendar_words.is_filler(calendar_words.to_word_key(words))


def _fill_numeric_times(
    parsed: pl.DataFrame, text: pl.Series, is_dominant_pattern: IsDominantPattern
) -> pl.DataFrame:
    """Fill `parsed` with the values of `text` that are spreadsheet serials or Unix times."""
    wall_times, offsets = parsed
    if text.str.contains(SERIAL_DATE_PATTERN).any() and is_dominant_pattern(SERIAL_DATE_PATTERN):
        wall_times = wall_times.fill_null(parse_serial_dates(text))
    is_unix_time = text.str.contains(_UNIX_TIME_PATTERN)
    if is_unix_time.any() and is_dominant_pattern(_UNIX_TIME_PATTERN):
        unix_times = null_unless(text, is_unix_time)
        digits = unix_times.str.replace(_UNIX_TIME_PATTERN, "${1}${2}${3}000000")
        microseconds = digits.str.head(_UNIX_MICROSECOND_DIGITS).cast(pl.Int64)
        wall_times = wall_times.fill_null(microseconds.cast(WALL_TIME))
        offsets = offsets.scatter(is_unix_time.arg_true(), timedelta(0))
    return pl.DataFrame([wall_times, offsets])


def _parse_offset(text: pl.Expr) -> pl.Expr:
    """Return the UTC offset in `text`. `Z`, `UTC` and `GMT` have no digits, and mean zero."""
    offset = time_zones.parse_numeric_offset(text).fill_null(timedelta(0))
    return pl.when(text.is_not_null()).then(offset)
