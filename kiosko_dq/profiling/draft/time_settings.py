"""Drafts the time settings: the columns that complete the time, the zone, and the day's start."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import polars as pl
lazy from babel.core import get_global

from kiosko_dq.profiling.column_names import get_meanings
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.time_summary import find_time_of_day_column
from kiosko_dq.profiling.typed_column import TypedColumn
from kiosko_dq.table import time_zones

_MAX_ZONE_NAMES = 50
_FIXED_ZONE_HOURS = range(-12, 15)
# An hour with fewer of the sales than this ratio counts as closed.
_MAX_CLOSED_HOUR_RATIO = 0.002
_CLOSING_HOURS = range(1, 21)
_MIN_CLOSED_HOURS = 3
# A business day starts this long after the last sale, which leaves room for a late night.
_HOURS_AFTER_CLOSING = 2
# No bar closes this late, so sales up to this hour mean that the clock is not the shop's own.
_MIN_FOREIGN_CLOSING_HOUR = 7
_MIN_AFTER_MIDNIGHT_RATIO = 0.75


def draft_time_column_keys(dataset: Dataset, time_name: str) -> dict[str, str]:
    """Return the contract keys that join the time's column to its time of day and its zone."""
    keys = {}
    if time_of_day := find_time_of_day_column(dataset, time_name):
        keys = {"type": "timestamp", "time_from": time_of_day.name}
    has_time_of_day = time_of_day or dataset.columns[time_name].type == "timestamp"
    if has_time_of_day and (zone_column := _find_zone_column(dataset)):
        keys["zone_from"] = zone_column.name
    return keys


def draft_time_zone(dataset: Dataset, time_name: str | None) -> str | None:
    """Return the shop's zone, or None if the times have UTC offsets that no single zone explains.

    In UTC, an American shop's day would end in its afternoon.
    """
    if time_name is None:
        return "UTC"
    if zone_column := _find_zone_column(dataset):
        return _find_named_zone(dataset, time_name, zone_column)
    column = dataset.columns[time_name]
    if column.wall_clock is None or column.type == "date":
        return "UTC"
    times = column.wall_clock.drop_nulls("wall")
    if times.is_empty() or times["offset"].has_nulls():
        return "UTC"
    return _find_zone_from_offsets(times)


def _find_named_zone(dataset: Dataset, time_name: str, zone_column: TypedColumn) -> str | None:
    """Return the most frequent zone of `zone_column`, or one with the offsets of names like PDT."""
    names_by_count = zone_column.text.gather(zone_column.counts.argsort()[::-1].copy())
    usual_name = names_by_count.drop_nulls()[0]
    if zone := time_zones.find_iana_zone(usual_name):
        return zone
    date_column = dataset.columns[time_name]
    hour_column = find_time_of_day_column(dataset, time_name) or date_column
    if (
        date_column.wall_clock is None
        or hour_column.wall_clock is None
        or hour_column.type == "date"
    ):
        return "UTC"
    times = pl.DataFrame(
        {
            "date": date_column.wall_clock["wall"].dt.date().gather(date_column.codes),
            "time": hour_column.wall_clock["wall"].dt.time().gather(hour_column.codes),
            "name": zone_column.text.gather(zone_column.codes),
        }
    )
    times = times.drop_nulls().select("name", wall=pl.col("date").dt.combine(pl.col("time")))
    if times.is_empty():
        return "UTC"
    offsets = time_zones.resolve_utc_offsets(times["wall"], times["name"], "UTC")
    return _find_zone_from_offsets(times.with_columns(offset=offsets))


def _find_zone_from_offsets(times: pl.DataFrame) -> str | None:
    """Return a fixed zone if `times` have one whole-hour `offset`, and otherwise a region's."""
    hours = times["offset"][0] / timedelta(hours=1)
    if times["offset"].n_unique() == 1 and hours in _FIXED_ZONE_HOURS:
        # These zones are named by their hours west of Greenwich.
        return f"Etc/GMT{-int(hours):+}" if hours else "UTC"
    return _find_regional_zone(times)


def _find_regional_zone(times: pl.DataFrame) -> str | None:
    """Return a zone that has each `offset` at the first and last `wall` time written with it."""
    instant = pl.col("wall") - pl.col("offset")
    spans = times.group_by("offset").agg(first=instant.min(), last=instant.max()).rows()

    def has_offsets(zone_name: str) -> bool:
        return all(
            moment.replace(tzinfo=UTC).astimezone(time_zones.load_zone(zone_name)).utcoffset()
            == offset
            for offset, *moments in spans
            for moment in moments
        )

    # Windows names one zone for each region that has its own rules.
    zone_names = list(filter(has_offsets, get_global("windows_zone_mapping").values()))
    regions = {name: get_global("meta_zones").get(name) for name in zone_names}
    region_sizes = Counter(regions.values())
    # The rules that most zones share are the likeliest. The shortest name is usually a capital's.
    zone_names.sort(key=lambda name: (-region_sizes[regions[name]], len(name), name))
    return next(iter(zone_names), None)


def draft_day_start(dataset: Dataset, time_name: str | None) -> int:
    """Return the hour at which a business day starts, if the files run past midnight.

    Otherwise a bar's night, or a day in Hawaii that is written in UTC, would be two partial days.
    """
    if time_name is None:
        return 0
    date_column = dataset.columns[time_name]
    hour_column = find_time_of_day_column(dataset, time_name) or date_column
    if date_column.wall_clock is None or hour_column.wall_clock is None:
        return 0
    rows = pl.DataFrame(
        {
            "file": dataset.file_indexes,
            "day": date_column.wall_clock["wall"].cast(pl.Date).gather(date_column.codes),
            "hour": hour_column.wall_clock["wall"].dt.hour().gather(hour_column.codes),
        }
    )
    counts = rows.drop_nulls().group_by("file", "day", "hour").len("row_count")
    closing_hour = _find_closing_hour(counts)
    if closing_hour is None:
        return 0
    start_hour = closing_hour + _HOURS_AFTER_CLOSING
    business_day = pl.col("day").cast(pl.Int32) - (pl.col("hour") < start_hour).cast(pl.Int32)
    # Files that end at midnight would each be split by a later start.
    if counts.select("file", business_day).n_unique() >= counts.select("file", "day").n_unique():
        return 0
    offsets = date_column.wall_clock["offset"].drop_nulls()
    if not (offsets == timedelta(0)).all() or _find_zone_column(dataset):
        return start_hour
    if _is_east_of_utc(dataset, counts, closing_hour, is_utc=len(offsets) > 0):
        return start_hour - 24
    return start_hour


def _find_closing_hour(counts: pl.DataFrame) -> int | None:
    """Return the start of the first long break, if sales go on across midnight."""
    hourly_counts = counts.group_by("hour").agg(pl.col("row_count").sum())
    is_open = pl.col("row_count") > _MAX_CLOSED_HOUR_RATIO * pl.col("row_count").sum()
    open_hours = set(hourly_counts.filter(is_open)["hour"])
    if not {23, 0} <= open_hours:
        return None
    for hour in _CLOSING_HOURS:
        if open_hours.isdisjoint(range(hour, hour + _MIN_CLOSED_HOURS)):
            return hour
    return None


def _is_east_of_utc(
    dataset: Dataset, counts: pl.DataFrame, closing_hour: int, *, is_utc: bool
) -> bool:
    """Return whether the shop's date is the one after midnight, as Sydney's is in UTC.

    Auckland's hours are also Hawaii's, and only the dates in the file names tell them apart.
    """
    late_counts = counts.filter(pl.col("hour") < closing_hour)
    after_midnight_ratio = int(late_counts["row_count"].sum()) / int(counts["row_count"].sum())
    spans = counts.group_by("file").agg(first=pl.col("day").min(), last=pl.col("day").max())
    later_date_votes = 0
    for file_index, first_day, last_day in spans.iter_rows():
        digits = re.sub(r"\D", "", dataset.tables[file_index].name)
        if f"{last_day:%Y%m%d}" in digits:
            later_date_votes += 1
        if f"{first_day:%Y%m%d}" in digits:
            later_date_votes -= 1
    if later_date_votes > 0 and is_utc:
        return bool(after_midnight_ratio > 0.5)
    is_late = after_midnight_ratio > _MIN_AFTER_MIDNIGHT_RATIO
    return bool(later_date_votes >= 0 and is_late and closing_hour >= _MIN_FOREIGN_CLOSING_HOUR)


def _find_zone_column(dataset: Dataset) -> TypedColumn | None:
    """Return a column of zone names, if all are known. An unknown one would make rows invalid."""
    for column in dataset.columns.values():
        has_zone_name = get_meanings(column.name) - {"name", "id", "store"} == {"zone"}
        if has_zone_name and column.type == "text" and 0 < column.distinct_count <= _MAX_ZONE_NAMES:
            zone_names = column.text.drop_nulls()
            noon = pl.repeat(datetime(2026, 1, 1, 12), len(zone_names), eager=True)
            if not time_zones.resolve_utc_offsets(noon, zone_names, "UTC").has_nulls():
                return column
    return None
