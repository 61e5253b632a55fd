"""Converts between UTC and wall-clock time, and resolves the names that exports give to zones.

Every rule comes from the `tzdata` package. Polars has its rules compiled in and `ZoneInfo(name)`
prefers the system's files, so both can be out of date, and can disagree with each other. Use this
module instead of `convert_time_zone`, `replace_time_zone` and `ZoneInfo`.
"""

import re
from bisect import bisect_left
from datetime import UTC, datetime, time, timedelta, timezone
from functools import cache, lru_cache
from itertools import pairwise
from typing import Literal, cast
from zoneinfo import ZoneInfo
lazy from importlib import resources

import polars as pl
lazy from babel.core import get_global

from kiosko_dq.table.series import null_unless

WALL_TIME = pl.Datetime("us")
UTC_TIMESTAMP = pl.Datetime("us", "UTC")
UTC_OFFSET = pl.Duration("us")
MAX_UTC_OFFSET = timedelta(hours=15)

_MICROSECONDS_PER_SECOND = 1_000_000
_SECONDS_PER_DAY = 86_400
_MICROSECONDS_PER_DAY = _SECONDS_PER_DAY * _MICROSECONDS_PER_SECOND
# Transitions are computed and cached for periods of this length.
_SECONDS_PER_PERIOD = 365 * _SECONDS_PER_DAY
# The periods from 1900 to 2200. A time outside them has the offset of the nearest one.
_FIRST_PERIOD = -71
_LAST_PERIOD = 230
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# By hours east of UTC. CST, IST and AST are omitted, because each is in use for several zones.
_ABBREVIATIONS_BY_HOURS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT COT PET",
    -4: "EDT CLT",
    -3.5: "NST",
    -3: "ADT ART BRT CLST",
    -2.5: "NDT",
    0: "Z UTC GMT WET",
    1: "BST CET MEZ WAT WEST",
    2: "CAT CEST EET MESZ SAST",
    3: "EAT EEST IDT MSK TRT",
    5: "PKT",
    7: "ICT WIB",
    8: "AWST HKT MYT PHT SGT WITA",
    9: "JST KST WIT",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_OFFSETS_BY_ABBREVIATION = {
    abbreviation: timedelta(hours=hours)
    for hours, abbreviations in _ABBREVIATIONS_BY_HOURS.items()
    for abbreviation in abbreviations.split()
}
# A zone's own abbreviations are those that it used in winter and in summer.
_SEASON_SAMPLES = (datetime(2025, 1, 1), datetime(2025, 7, 1))
# Names that Rails and people use, and that neither the IANA database nor Windows has.
_INFORMAL_ZONE_NAMES = {
    "America/New_York": ("et",),
    "America/Chicago": ("ct",),
    "America/Denver": ("mt",),
    "America/Los_Angeles": ("pt",),
    "Europe/London": ("edinburgh",),
    "Europe/Berlin": ("bern",),
    # Babel maps India to the obsolete alias Asia/Calcutta.
    "Asia/Kolkata": ("india", "new delhi", "mumbai", "chennai"),
    "Asia/Shanghai": ("beijing",),
    "Pacific/Auckland": ("wellington",),
}
# The parts of a name such as `(GMT-05:00) Eastern Time (US & Canada)` that identify no zone.
_ZONE_NAME_NOISE = re.compile(
    r"^\((?:gmt|utc)[^)]*\) ?| (?:standard |daylight |summer )?time\b| \((?:us & )?canada\)"
)
_NUMERIC_OFFSET_PATTERN = r"(?i)^(?:utc|gmt)?\s*([+-])([0-9]{1,2}?):?([0-9]{2})?$"


@cache
def list_zone_names() -> frozenset[str]:
    """Return the names of the IANA time zones, such as `Europe/Madrid`."""
    return frozenset(resources.files("tzdata").joinpath("zones").read_text("utf-8").split())


@cache
def load_zone(name: str) -> ZoneInfo:
    """Return the IANA zone `name`, for use with `datetime`. Unlike most, it cannot be pickled."""
    if name not in list_zone_names():
        raise ValueError(f"{name} is not a time zone")
    with resources.files("tzdata").joinpath("zoneinfo", *name.split("/")).open("rb") as stream:
        return ZoneInfo.from_file(stream, key=name)


def is_supported_zone(name: str) -> bool:
    """Return whether `name` is an IANA zone that Polars accepts as the label of a column."""
    if name == "UTC":
        return True
    try:
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(name)
    except pl.exceptions.PolarsError:
        return False
    return name in list_zone_names()


def to_wall_time(timestamps: pl.Series, zone: str) -> pl.Series:
    """Return what a clock in `zone` shows at each of `timestamps`, as times without a zone."""
    instants = _to_microseconds(timestamps)
    if zone != "UTC":
        instants += _look_up_offsets(instants, zone)
    return instants.cast(WALL_TIME)


def to_utc(
    wall_times: pl.Series, zone: str, ambiguous: Literal["earliest", "latest"] = "earliest"
) -> pl.Series:
    """Return the UTC timestamps at which a clock in `zone` shows `wall_times`.

    A time that the clocks skip is null. `ambiguous` selects an occurrence of a repeated time.
    """
    local = _to_microseconds(wall_times)
    if zone == "UTC":
        return local.cast(UTC_TIMESTAMP)
    # A UTC offset is less than a day, so these two enclose any transition near the time.
    offsets_before = _look_up_offsets(local - _MICROSECONDS_PER_DAY, zone)
    offsets_after = _look_up_offsets(local + _MICROSECONDS_PER_DAY, zone)
    if (offsets_before == offsets_after).all():
        return (local - offsets_before).cast(UTC_TIMESTAMP)

    def subtract_if_in_effect(offsets: pl.Series) -> pl.Series:
        instants = local - offsets
        return null_unless(instants, _look_up_offsets(instants, zone) == offsets)

    earlier = subtract_if_in_effect(offsets_before)
    later = subtract_if_in_effect(offsets_after)
    instants = earlier.fill_null(later) if ambiguous == "earliest" else later.fill_null(earlier)
    return instants.cast(UTC_TIMESTAMP)


def compute_utc_offsets(wall_times: pl.Series, zone: str) -> pl.Series:
    """Return the UTC offset of `zone` at each of `wall_times`, or null if the clocks skip it."""
    timestamps = to_utc(wall_times, zone)
    if timestamps.null_count() > wall_times.null_count():
        # Midnight also represents a date with no time, and in some zones a day can start at 01:00.
        midnights = null_unless(wall_times, wall_times.dt.time() == time.min)
        timestamps = timestamps.fill_null(to_utc(midnights + timedelta(hours=1), zone))
    return (_to_microseconds(wall_times) - timestamps.to_physical()).cast(UTC_OFFSET)


def format_iso_timestamps(timestamps: pl.Series, zone: str) -> pl.Series:
    """Return `timestamps` as ISO 8601 text in `zone`, such as `2026-08-14T09:00:00+02:00`."""
    wall_times = to_wall_time(timestamps, zone)
    offsets = wall_times.to_physical() - _to_microseconds(timestamps)
    offset_texts = {
        offset: _format_offset(timedelta(microseconds=offset))
        for offset in offsets.drop_nulls().unique()
    }
    suffixes = offsets.replace_strict(offset_texts, default=None, return_dtype=pl.String)
    return wall_times.dt.to_string("%Y-%m-%dT%H:%M:%S%.f") + suffixes


def _format_offset(offset: timedelta) -> str:
    return _EPOCH.astimezone(timezone(offset)).strftime("%:z")


def _to_microseconds(times: pl.Series) -> pl.Series:
    return times.dt.cast_time_unit("us").to_physical()


def _look_up_offsets(instants: pl.Series, zone: str) -> pl.Series:
    """Return the UTC offset of `zone` at each of `instants`. Both are in microseconds."""
    if not instants.count():
        return instants
    first_period = _to_period(cast(int, instants.min()))
    last_period = _to_period(cast(int, instants.max()))
    offsets = [_get_offset_seconds(zone, first_period * _SECONDS_PER_PERIOD)]
    starts = []
    for period in range(first_period, last_period + 1):
        for start in _find_transitions(zone, period):
            starts.append(start)
            offsets.append(_get_offset_seconds(zone, start))
    start_instants = pl.Series(starts, dtype=pl.Int64) * _MICROSECONDS_PER_SECOND
    offset_indices = start_instants.search_sorted(instants.fill_null(0), side="right")
    return (pl.Series(offsets, dtype=pl.Int64) * _MICROSECONDS_PER_SECOND).gather(offset_indices)


def _to_period(instant: int) -> int:
    period = instant // (_SECONDS_PER_PERIOD * _MICROSECONDS_PER_SECOND)
    return min(max(period, _FIRST_PERIOD), _LAST_PERIOD)


@cache
def _find_transitions(zone: str, period: int) -> tuple[int, ...]:
    """Return the seconds since 1970 at which the offset of `zone` changes within `period`.

    `zoneinfo` does not expose transitions, so the days are compared and then bisected.
    """
    period_start = period * _SECONDS_PER_PERIOD
    day_starts = range(period_start, period_start + _SECONDS_PER_PERIOD + 1, _SECONDS_PER_DAY)
    return tuple(
        _bisect_transition(zone, start, end)
        for start, end in pairwise(day_starts)
        if _get_offset_seconds(zone, start) != _get_offset_seconds(zone, end)
    )


def _bisect_transition(zone: str, start: int, end: int) -> int:
    """Return the first second after `start` at which `zone` has a different offset."""
    old_offset = _get_offset_seconds(zone, start)
    return start + bisect_left(
        range(start, end + 1), True, key=lambda at: _get_offset_seconds(zone, at) != old_offset
    )


def _get_offset_seconds(zone: str, epoch_seconds: int) -> int:
    local_time = (_EPOCH + timedelta(seconds=epoch_seconds)).astimezone(load_zone(zone))
    return int(cast(timedelta, local_time.utcoffset()).total_seconds())


def parse_numeric_offset(text: pl.Expr) -> pl.Expr:
    """Return the offset that text such as `+02:00` or `GMT-5` states, or null for other text."""
    groups = text.str.extract_groups(_NUMERIC_OFFSET_PATTERN).struct
    minutes = groups[1].cast(pl.Int64) * 60 + groups[2].cast(pl.Int64).fill_null(0)
    return pl.duration(minutes=pl.when(groups[0] == "-").then(-minutes).otherwise(minutes))


def resolve_utc_offsets(
    wall_times: pl.Series, zone_names: pl.Series, default_zone: str
) -> pl.Series:
    """Return the UTC offset that each of `zone_names` has at its wall time, or null if unknown.

    An abbreviation that `default_zone` uses, such as CST, refers to that zone.
    """
    offsets = pl.select(parse_numeric_offset(pl.lit(zone_names))).to_series()
    offsets = null_unless(offsets, offsets.abs() <= MAX_UTC_OFFSET)
    for name in zone_names.filter(offsets.is_null()).drop_nulls().unique():
        zone = _resolve_zone_name(name, default_zone)
        row_indices = (zone_names == name).arg_true()
        if isinstance(zone, str):
            offsets.scatter(row_indices, compute_utc_offsets(wall_times.gather(row_indices), zone))
        elif zone is not None:
            offsets.scatter(row_indices, zone)
    return offsets


def is_zone_name(name: str, default_zone: str) -> bool:
    """Return whether `resolve_utc_offsets` knows `name`, which is not a numeric offset."""
    return _resolve_zone_name(name, default_zone) is not None


def find_iana_zone(name: str) -> str | None:
    """Return the IANA zone that `name` refers to, or None if it is unknown or a fixed offset."""
    zone = _resolve_zone_name(name, "UTC")
    return zone if isinstance(zone, str) and is_supported_zone(zone) else None


@lru_cache(maxsize=1_000)
def _resolve_zone_name(name: str, default_zone: str) -> str | timedelta | None:
    """Return the fixed offset of an abbreviation, or the IANA zone of any other known name."""
    for sample in _SEASON_SAMPLES:
        local_time = sample.replace(tzinfo=load_zone(default_zone))
        if local_time.tzname() == name.upper():
            return local_time.utcoffset()
    if name.upper() in _OFFSETS_BY_ABBREVIATION:
        return _OFFSETS_BY_ABBREVIATION[name.upper()]
    return _build_zone_index().get(_normalize_zone_name(name))


@cache
def _build_zone_index() -> dict[str, str]:
    """Return the IANA zones by their normalized full names, cities, Windows and informal names."""
    zones = {}
    for zone in sorted(list_zone_names() - {"Factory"}):
        zones[_normalize_zone_name(zone)] = zone
        zones[_normalize_zone_name(zone.rpartition("/")[2])] = zone
    for windows_name, zone in get_global("windows_zone_mapping").items():
        zones[_normalize_zone_name(windows_name)] = zone
    for zone, names in _INFORMAL_ZONE_NAMES.items():
        zones |= dict.fromkeys(names, zone)
    return zones


def _normalize_zone_name(name: str) -> str:
    return _ZONE_NAME_NOISE.sub("", name.lower().replace("_", " "))
