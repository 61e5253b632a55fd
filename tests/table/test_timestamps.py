from datetime import UTC, date, datetime, timedelta, timezone

import polars as pl
import pytest
from babel.dates import format_date
from hypothesis import given, settings
from hypothesis import strategies as st

from kiosko_dq.table.timestamps import match_date_orders, parse_dates, parse_timestamps


def reject_order_request():
    raise AssertionError("the order of day and month does not matter here")


def parse_values(values, order=None, zone="UTC"):
    get_date_order = (lambda: order) if order else reject_order_request
    return parse_timestamps(pl.Series(values, dtype=pl.String), get_date_order, zone).to_list()


def make_utc(*parts):
    return datetime(*parts, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "2026-08-14 20:12:00",
        "2026-08-14T20:12",
        "2026-08-14T20:12:00Z",
        "2026-08-14 20:12:00 UTC",
        "2026-08-14T20:12:00.000Z",
        "2026-08-14T20:12:00.0000000",
        "2026-08-14T22:12:00+02:00",
        "2026-08-14 22:12:00+02",
        "2026-08-14 14:42:00 -0530",
        "2026-08-14 22:12:00 GMT+2",
        "2026/8/14 8:12 pm",
        "2026-08-14 08:12:00 PM",
        "20260814T201200Z",
        "20260814201200",
        "14-Aug-26 20:12",
        "14AUG2026:20:12:00",
        "Aug 14, 2026 8:12 p.m.",
        "Friday, 14th August 2026 at 8:12 PM",
        "Fri, 14 Aug 2026 20:12:00 GMT",
        "14 de agosto de 2026 20:12",
        "46248.841666667",
        "46248,841666667",
        "1786738320",
        "1786738320000",
        "1786738320.000",
        "2026-08-14 13:12:00 PDT",
        "2026-08-14 10:12 PM (CEST)",
        "2026-08-14 3:12 pm America/Lima",
        "2026-08-14 16:12 Eastern Time (US & Canada)",
        "2026-08-14T22:12+02:00[Europe/Paris]",
        "Fri Aug 14 16:12:00 EDT 2026",
        "２０２６/０８/１４\u3000２０：１２",
        "2026年8月14日 20:12",
        "2026年8月14日 20時12分00秒",
        "2026/8/14 下午 08:12:00",
        "2026/8/14 下午 20:12",
        "2026年8月14日 星期五 晚上8:12",
        "2026. 8. 14. 오후 8:12:00",
        "14 de agosto de 2026 20:12 hs.",
        "sexta-feira, 14 de ago. de 2026 às 20:12",
        "Freitag, 14. August 2026 um 20:12 Uhr",
        "14 AOUT 2026 à 20h12",
        "14 авг. 2026 г., 20:12:00",
        "14 Ağustos 2026 Cuma 20:12",
        "2026. augusztus 14., péntek 20:12",
        "14 Αυγ 2026, 8:12 μ.μ.",
        "20:12:00 14 thg 8, 2026",
        "14 สิงหาคม พ.ศ. 2569 20:12 น.",
        "2569-08-14 20:12:00",
        "14/Aug/2026:20:12:00 +0000",
        "2026-08-14 17:12 E. South America Standard Time",
    ],
)
def test_spellings_that_need_no_order(text):
    assert parse_values([text]) == [make_utc(2026, 8, 14, 20, 12)]


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("03.08.2026 00:05", "day-first"),
        ("3. 8. 2026 0:05", "day-first"),
        ("03/08/26 00:05:00", "day-first"),
        ("8/3/2026 12:05:00 AM", "month-first"),
        ("08-03-26 00:05", "month-first"),
        ("26-08-03 00:05", "year-first"),
        ("26/08/03 00:05", "year-first"),
    ],
)
def test_spellings_that_need_an_order(text, order):
    assert parse_values([text], order) == [make_utc(2026, 8, 3, 0, 5)]


@pytest.mark.parametrize(
    "text",
    [
        "00/00/0000",
        "0000-00-00 00:00:00",
        "2026-02-30 09:00:00",
        "2026-08-14 24:01:00",
        "2026-08-14 09:60:00",
        "2026-08-14 09:00:60",
        "2026-08-14 09:00:1",
        "2026-08-14 09:1",
        "2026-08-14 0",
        "2026-08-14 13:00 PM",
        "2026-08-14 09:00:00+25:00",
        "2026-08-14 09:00:00 CST",
        "2026-08-14 09:00:00 IST",
        "2026-08-14 09:00:00 void",
        "9999-12-31 00:00:00",
        "0026-08-14 09:00:00",
        "09:00:00",
        "12",
        "ERROR",
        "2026-08-14 24:00:01",
        "2026-08-14 PST 09:00",
        "2026-08-14+02:00",
        "Aug 14 08:00:28",
        "PRO-10-20",
        "14-lis-26",
    ],
)
@pytest.mark.parametrize("neighbour", ["2026-08-14 09:00:00", "2026-08-14 9:00", None])
def test_what_is_not_a_time_is_null_whatever_surrounds_it(text, neighbour):
    *neighbours, parsed = parse_values([neighbour] * 20 + [text])
    assert parsed is None
    assert set(neighbours) == {neighbour and make_utc(2026, 8, 14, 9)}


@pytest.mark.parametrize("language", ["it", "nl", "pl", "hr", "cs", "fi", "uk", "id", "he", "hi"])
@pytest.mark.parametrize("width", ["medium", "long", "full"])
def test_every_month_is_read_in_other_languages(language, width):
    days = [date(2026, month, 14) for month in range(1, 13)]
    text = pl.Series([format_date(day, width, language) for day in days])
    assert parse_dates(text, lambda: "day-first").to_list() == days


@pytest.mark.parametrize(
    "text", ["2026-08-13T24:00:00", "13 Aug 2026 24:00", "2026/8/14 上午12:00"]
)
def test_spellings_of_midnight(text):
    assert parse_values([text]) == [make_utc(2026, 8, 14)]


def test_a_buddhist_year_has_the_leap_day_of_its_gregorian_year():
    assert parse_values(["29/02/2567 09:00"], "day-first") == [make_utc(2024, 2, 29, 9)]


def test_clock_changes():
    skipped, repeated, stated = "2026-03-08 02:30", "2026-11-01 01:30", "2026-11-01 01:30-05:00"
    assert parse_values([skipped, repeated, stated], zone="America/New_York") == [
        None,
        make_utc(2026, 11, 1, 5, 30),
        make_utc(2026, 11, 1, 6, 30),
    ]


def test_a_day_whose_midnight_is_skipped_starts_an_hour_later():
    assert parse_values(["2026-09-06", "2026-09-06 00:30"], zone="America/Santiago") == [
        make_utc(2026, 9, 6, 4),
        None,
    ]


@pytest.mark.parametrize(("zone", "hour"), [("America/Chicago", 15), ("Asia/Shanghai", 1)])
def test_the_contract_says_which_zone_a_shared_name_means(zone, hour):
    assert parse_values(["2026-01-14 09:00 CST"], zone=zone) == [make_utc(2026, 1, 14, hour)]


def test_seconds_since_1970_are_in_no_zone():
    assert parse_values(["1786738320"], zone="Asia/Tokyo") == [make_utc(2026, 8, 14, 20, 12)]


@pytest.mark.parametrize("clock", ["", " 9:00", " 09:00", " 9:00 AM"])
def test_two_digit_years_turn_at_1970(clock):
    text = pl.Series([f"31/12/69{clock}", f"31/12/70{clock}"])
    assert parse_dates(text, lambda: "day-first").to_list() == [
        date(2069, 12, 31),
        date(1970, 12, 31),
    ]


@pytest.mark.parametrize(
    ("text", "orders"),
    [
        ("14/08/2026 09:00", {"day-first"}),
        ("Friday, 8/14/2026 9:00", {"month-first"}),
        ("08/03/2026", {"day-first", "month-first"}),
        ("26-08-14", {"day-first", "year-first"}),
        ("05/05/2026", set()),
        ("09:00 14/08/2026", {"day-first"}),
        ("viernes, 14/08/2026", {"day-first"}),
        ("14\u200f/8\u200f/2026", {"day-first"}),
        ("14/08/2569", {"day-first"}),
        ("2026-08-03", set()),
        ("00/00/0000", set()),
    ],
)
def test_match_date_orders(text, orders):
    assert {
        order for order, mask in match_date_orders(pl.Series([text])).items() if mask[0]
    } == orders


LAYOUTS = [
    lambda instant: instant.isoformat(),
    lambda instant: instant.astimezone(timezone(timedelta(hours=-3, minutes=-30))).isoformat(" "),
    lambda instant: instant.astimezone(timezone(timedelta(hours=2))).isoformat(
        timespec="milliseconds"
    ),
    lambda instant: f"{instant:%Y-%m-%dT%H:%M:%S.%f}Z",
    lambda instant: f"{instant:%m/%d/%y %H:%M:%S.%f}",
    lambda instant: (
        f"{instant.month}/{instant.day}/{instant.year} "
        f"{instant.hour % 12 or 12}:{instant:%M:%S.%f %p}"
    ),
    lambda instant: f"{instant:%d %b %Y %H:%M:%S.%f}",
]
INSTANTS = st.datetimes(datetime(2000, 1, 1), datetime(2060, 1, 1)).map(
    lambda instant: instant.replace(microsecond=instant.microsecond // 1000 * 1000, tzinfo=UTC)
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(INSTANTS, st.sampled_from(LAYOUTS)), max_size=30))
def test_any_mixture_of_layouts_is_read_back(cells):
    assert parse_values([write(instant) for instant, write in cells], "month-first") == [
        instant for instant, _ in cells
    ]
