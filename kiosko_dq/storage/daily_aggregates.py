"""Tables that are summed over a source's days and cached, so that day 300 costs what day 30 does.

A cache file is named after the runs that it was computed from, so it is never out of date.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import accumulate, chain
from pathlib import Path

import polars as pl

from kiosko_dq.errors import StorageError
from kiosko_dq.files.atomic_write import write_atomically
from kiosko_dq.storage.snapshot import Snapshot

# Running totals stay cached for the latest few days, and for one day in each interval, from which
# the total up to any other day is quick to compute.
_LATEST_TOTALS_KEPT = 4
_CHECKPOINT_INTERVAL_DAYS = 16
# Days are computed together up to this many rows, which bounds memory.
_MAX_BATCH_ROWS = 200_000

type RunIdsByDay = dict[date, list[str]]


@dataclass(frozen=True)
class DailyAggregate:
    """A table that is computed for each day from that day's runs, and combined over days."""

    snapshot: Snapshot
    name: str
    """The path of its cache within the cache directory."""
    counts: pl.DataFrame
    """The partition counts of the runs to aggregate. Only `id` and `day` are read."""
    compute_days: Callable[[RunIdsByDay], Iterable[pl.DataFrame]]
    """Returns the table of each day, in the same order. Small days are passed together."""
    combine: Callable[[pl.DataFrame], pl.DataFrame]
    """Returns the total of several concatenated tables."""

    def get_run_ids_by_day(self) -> RunIdsByDay:
        """Return the ids of the runs of each day, with the days in ascending order."""
        runs = self.counts.select("day", "id").drop_nulls().unique().sort("day", "id")
        return dict(runs.group_by("day", maintain_order=True).agg("id").iter_rows())

    def load_day(self, day: date, run_ids: list[str]) -> pl.DataFrame:
        """Return the table of `day`, from the cache if it is there."""
        (table,) = self.iter_days({day: run_ids})
        return table

    def iter_days(self, run_ids_by_day: RunIdsByDay) -> Iterator[pl.DataFrame]:
        """Yield the table of each day in the same order, from the cache if it is there."""
        pending_days: RunIdsByDay = {}
        pending_row_count = 0
        for day, run_ids in run_ids_by_day.items():
            table = _read_cache(self._get_day_path(day, run_ids))
            if table is None:
                pending_days[day] = run_ids
                pending_row_count += self.snapshot.catalog.count_rows(run_ids)
            if table is not None or pending_row_count > _MAX_BATCH_ROWS:
                yield from self._compute_and_cache(pending_days)
                pending_days = {}
                pending_row_count = 0
            if table is not None:
                yield table
        yield from self._compute_and_cache(pending_days)

    def _compute_and_cache(self, run_ids_by_day: RunIdsByDay) -> Iterator[pl.DataFrame]:
        if not run_ids_by_day:
            return
        tables = self.compute_days(run_ids_by_day)
        for (day, run_ids), table in zip(run_ids_by_day.items(), tables, strict=True):
            self._write_cache(self._get_day_path(day, run_ids), table, run_ids)
            yield table

    def filter_days(self, predicate: pl.Expr) -> list[pl.DataFrame]:
        """Return the rows of every day's table that match `predicate`, in one or more frames."""
        days_by_path = {
            self._get_day_path(day, run_ids): (day, run_ids)
            for day, run_ids in self.get_run_ids_by_day().items()
        }
        frames = []
        if cached_paths := [path for path in days_by_path if path.exists()]:
            with suppress(OSError, pl.exceptions.PolarsError):
                frames.append(pl.scan_parquet(cached_paths, glob=False).filter(predicate).collect())
                for path in cached_paths:
                    del days_by_path[path]
        frames += [table.filter(predicate) for table in self.iter_days(dict(days_by_path.values()))]
        return frames

    def load_total(self, empty_total: pl.DataFrame) -> pl.DataFrame:
        """Return the combined table of all days, or `empty_total` if there is no day."""
        run_ids_by_day = self.get_run_ids_by_day()
        days = list(run_ids_by_day)
        digests = list(accumulate(run_ids_by_day.values(), hash_run_ids, initial=""))[1:]
        all_run_ids = [run_id for run_ids in run_ids_by_day.values() for run_id in run_ids]
        cache_directory = self.snapshot.get_cache_directory(all_run_ids)
        searched_directories = {self.snapshot.get_cache_directory([]), cache_directory}

        cached_day_count = 0
        frames = [empty_total]
        for index in reversed(range(len(days))):
            cached_total = self._find_total(searched_directories, days[index], digests[index])
            if cached_total is not None:
                cached_day_count = index + 1
                frames = [cached_total]
                break

        remaining_days = days[cached_day_count:]
        tables = self.iter_days({day: run_ids_by_day[day] for day in remaining_days})
        for day, digest, table in zip(
            remaining_days, digests[cached_day_count:], tables, strict=True
        ):
            frames.append(table)
            if day == days[-1] or _is_checkpoint(day):
                total = self.combine(pl.concat(frames, how="diagonal_relaxed"))
                frames = [total]
                path = self._get_path(cache_directory, "sum", day, digest)
                self._write_cache(path, total, all_run_ids)
                _remove_old_totals(path)
        return frames[0]

    def _find_total(
        self, cache_directories: Collection[Path], day: date, digest: str
    ) -> pl.DataFrame | None:
        for cache_directory in cache_directories:
            total = _read_cache(self._get_path(cache_directory, "sum", day, digest))
            if total is not None:
                return total
        return None

    def _get_day_path(self, day: date, run_ids: list[str]) -> Path:
        cache_directory = self.snapshot.get_cache_directory(run_ids)
        return self._get_path(cache_directory, "day", day, hash_run_ids("", run_ids))

    def _get_path(self, cache_directory: Path, kind: str, day: date, digest: str) -> Path:
        return cache_directory / self.name / f"{kind}-{day}-{digest}.parquet"

    def _write_cache(self, path: Path, table: pl.DataFrame, run_ids: Collection[str]) -> None:
        # The table lacks the rows of an unreadable run, and would still lack them after a repair.
        if not self.snapshot.damage_messages.keys().isdisjoint(run_ids):
            return
        with suppress(StorageError), write_atomically(path) as temporary_path:
            table.write_parquet(temporary_path, compression="lz4")
        remove_outdated_caches(path)


def list_distinct_run_ids(run_ids_by_day: RunIdsByDay) -> list[str]:
    """Return the id of each run of `run_ids_by_day` once."""
    return list(dict.fromkeys(chain.from_iterable(run_ids_by_day.values())))


def split_by_day(table: pl.DataFrame, days: Iterable[date]) -> list[pl.DataFrame]:
    """Return the rows of `table` for each of `days`, without the column `day`."""
    tables = table.partition_by("day", as_dict=True, include_key=False)
    empty_table = table.clear().drop("day")
    return [tables.get((day,), empty_table) for day in days]


def hash_run_ids(previous_digest: str, run_ids: list[str]) -> str:
    """Return a digest of `run_ids` and of the runs that `previous_digest` stands for."""
    return hashlib.sha256(" ".join([previous_digest, *run_ids]).encode()).hexdigest()[:16]


def remove_outdated_caches(path: Path) -> None:
    """Remove the cache files whose name differs from that of `path` only in its digest."""
    prefix = path.name.rpartition("-")[0] + "-"
    with suppress(OSError):
        for name in os.listdir(path.parent):
            if name.startswith(prefix) and not name.startswith(path.stem):
                (path.parent / name).unlink(missing_ok=True)


def _read_cache(path: Path) -> pl.DataFrame | None:
    with suppress(OSError, pl.exceptions.PolarsError):
        return pl.read_parquet(path.read_bytes())
    return None


def _is_checkpoint(day: date) -> bool:
    return day.toordinal() % _CHECKPOINT_INTERVAL_DAYS == 0


def _remove_old_totals(newest_path: Path) -> None:
    for path in sorted(newest_path.parent.glob("sum-*"))[:-_LATEST_TOTALS_KEPT]:
        day = date.fromisoformat(path.stem.removeprefix("sum-").rpartition("-")[0])
        if path != newest_path and not _is_checkpoint(day):
            with suppress(OSError):
                path.unlink()
