"""Time zone rules come from the `tzdata` package, whatever Polars or the system has."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from babel.core import get_global

from kiosko_dq.table.time_zones import (
    find_iana_zone,
    format_iso_timestamps,
    is_supported_zone,
    load_zone,
    to_utc,
    to_wall_time,
)

# Zones whose rules changed recently, with a 30-minute shift, a skipped day and no transitions.
ZONES = [
    "America/Vancouver",
    "America/Havana",
    "Africa/Casablanca",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "Asia/Tokyo",
]


def make_times(time_zone=None):
    """Return times every 210 minutes in the years 2011, 2026 and 2027, and a null."""
    ranges = [
        pl.datetime_range(datetime(year, 1, 1), datetime(year + 1, 1, 2), "210m", eager=True)
        for year in (2011, 2026, 2027)
    ]
    return pl.concat(ranges).extend_constant(None, 1).dt.replace_time_zone(time_zone)


@pytest.mark.parametrize("zone", ZONES)
def test_wall_times_agree_with_the_standard_library(zone):
    timestamps = make_times("UTC")
    expected = [
        timestamp and timestamp.astimezone(load_zone(zone)).replace(tzinfo=None)
        for timestamp in timestamps
    ]
    assert to_wall_time(timestamps, zone).to_list() == expected


@pytest.mark.parametrize("zone", ZONES)
def test_utc_timestamps_agree_with_the_standard_library(zone):
    def convert_time(wall_time):
        timestamp = wall_time.replace(tzinfo=load_zone(zone)).astimezone(UTC)
        exists = timestamp.astimezone(load_zone(zone)).replace(tzinfo=None) == wall_time
        return timestamp if exists else None

    wall_times = make_times()
    expected = [wall_time and convert_time(wall_time) for wall_time in wall_times]
    assert to_utc(wall_times, zone).to_list() == expected


def test_a_transition_is_exact_to_the_microsecond():
    transition = datetime(2026, 3, 29, 1, tzinfo=UTC)
    timestamps = pl.Series([transition - timedelta(microseconds=1), transition])
    assert format_iso_timestamps(timestamps, "Europe/Madrid").to_list() == [
        "2026-03-29T01:59:59.999999+01:00",
        "2026-03-29T03:00:00+02:00",
    ]


@pytest.mark.parametrize(("ambiguous", "hour"), [("earliest", 5), ("latest", 6)])
def test_either_occurrence_of_a_repeated_time_can_be_selected(ambiguous, hour):
    repeated = pl.Series([datetime(2026, 11, 1, 1, 30)])
    expected = datetime(2026, 11, 1, hour, 30, tzinfo=UTC)
    assert to_utc(repeated, "America/New_York", ambiguous).item() == expected


def test_british_columbia_stays_on_summer_time_from_2026():
    wall_times = pl.Series([datetime(2027, 1, 7, 0, 30), datetime(2027, 3, 14, 2, 30)])
    assert to_utc(wall_times, "America/Vancouver").to_list() == [
        datetime(2027, 1, 7, 7, 30, tzinfo=UTC),
        datetime(2027, 3, 14, 9, 30, tzinfo=UTC),
    ]


@pytest.mark.parametrize("values", [[], [None]])
def test_a_series_without_values_is_converted(values):
    wall_times = pl.Series(values, dtype=pl.Datetime("us"))
    assert to_wall_time(to_utc(wall_times, "Europe/Madrid"), "Europe/Madrid").to_list() == values


def test_every_windows_zone_name_is_known():
    names = [name for name in get_global("windows_zone_mapping") if not name.startswith("UTC")]
    assert [name for name in names if find_iana_zone(name) is None] == []
    assert find_iana_zone("E. South America Standard Time") == "America/Sao_Paulo"
    assert find_iana_zone("Pacific Standard Time (Mexico)") == "America/Tijuana"


@pytest.mark.parametrize("name", ["Mars/Olympus", "../zones", "", "+02:00"])
def test_only_iana_names_are_zones(name):
    assert not is_supported_zone(name)
    with pytest.raises(ValueError, match="is not a time zone"):
        load_zone(name)
