"""Finds the stored rows that may have any of a batch's keys, from a cache of their hashes.

The runs of one day share a cache file, which is named after them and so is never out of date.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.delivery import row_hashes
from kiosko_dq.delivery.row_hashes import Hashes, HashPrefilter
from kiosko_dq.errors import StorageError
from kiosko_dq.files.atomic_write import write_atomically, write_text_atomically
from kiosko_dq.storage.comparable_rows import ComparableRows
from kiosko_dq.storage.daily_aggregates import hash_run_ids, remove_outdated_caches
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.table.parallel import map_in_parallel, split_into_slices

# Binary search beats a scan once a day has this many times as many keys as the batch.
_SEARCH_RATIO = 8
_MIN_MAPPED_BYTES = 4 << 20
# Increase it when what a cache file holds changes.
_CACHE_VERSION = 2


@dataclass(frozen=True)
class _DayHashes:
    """The key hashes of one day's runs: each run's accepted rows, and then its other rows."""

    row_counts: dict[str, int]
    """The number of hashes of each run, in the order of `hashes`."""
    hashes: Hashes
    sorted_hashes: Hashes

    def split_by_run(self) -> dict[str, Hashes]:
        ends = np.cumsum(list(self.row_counts.values()))
        return dict(zip(self.row_counts, np.split(self.hashes, ends), strict=False))

    def find_positions(self, targets: Hashes, prefilter: HashPrefilter) -> dict[str, pl.Series]:
        """Return where each run has any of the sorted `targets`, which `prefilter` passes."""
        if len(self.sorted_hashes) > _SEARCH_RATIO * len(targets):
            shared = _intersect_sorted_hashes(targets, self.sorted_hashes)
        else:
            chunks = (self.sorted_hashes[rows] for rows in split_into_slices(len(self.hashes)))
            shared_chunks = (
                _intersect_sorted_hashes(chunk[prefilter.may_contain(chunk)], targets)
                for chunk in chunks
            )
            shared = np.concatenate([targets[:0], *shared_chunks])
        rows = row_hashes.find_rows_with_hashes(self.hashes, shared).to_numpy()
        starts = np.cumsum([0, *self.row_counts.values()])
        rows_by_run = np.split(rows, np.searchsorted(rows, starts[1:]))
        return {
            run_id: pl.Series(run_rows - start)
            for run_id, run_rows, start in zip(self.row_counts, rows_by_run, starts, strict=False)
            if len(run_rows)
        }


@dataclass(frozen=True)
class KeyIndex:
    """The keys of a source's runs, as `contract` defines them."""

    snapshot: Snapshot
    contract: Contract

    def find_rows(self, runs: pl.DataFrame, sorted_hashes: Hashes) -> dict[str, pl.Series]:
        """Return the positions at which each of `runs` has any of `sorted_hashes`.

        A position past a run's accepted rows stands for one of `ComparableRows.read_other_rows`.
        """
        first_key = np.searchsorted(sorted_hashes, np.uint64(row_hashes.NO_KEY), "right")
        targets = sorted_hashes[first_key:]
        if runs.is_empty() or not len(targets):
            return {}
        prefilter = HashPrefilter.from_hashes(targets)
        days = [self._load_day(day, run_ids, {}) for day, run_ids in _group_by_day(runs)]
        positions: dict[str, pl.Series] = {}
        for found in map_in_parallel(lambda day: day.find_positions(targets, prefilter), days):
            positions |= found
        return positions

    def cache_hashes(self, runs: pl.DataFrame, hashes_by_run: Mapping[str, Hashes]) -> None:
        """Cache the days of `hashes_by_run`, so that those need not be computed from rows."""
        for day, run_ids in _group_by_day(runs):
            if not hashes_by_run.keys().isdisjoint(run_ids):
                self._load_day(day, run_ids, hashes_by_run)

    @cached_property
    def _relative_directory(self) -> Path:
        return Path("keys", self.contract.name, _get_scheme_name(self.contract))

    def _load_day(
        self, day: date | None, run_ids: list[str], hashes_by_run: Mapping[str, Hashes]
    ) -> _DayHashes:
        directory = self._relative_directory
        cache_directory = self.snapshot.get_cache_directory(run_ids)
        path = cache_directory / directory / f"{day}-{hash_run_ids('', run_ids)}.hashes"
        if cached := _read_day(path):
            return cached

        # An earlier cache of the day has the hashes of most of its runs.
        known_hashes = dict(hashes_by_run)
        for parent in {self.snapshot.get_cache_directory([]), cache_directory}:
            for other_path in (parent / directory).glob(f"{day}-*.hashes"):
                if other := _read_day(other_path):
                    known_hashes |= other.split_by_run()
        for run_id in self.snapshot.catalog.sort_run_ids(set(run_ids).difference(known_hashes)):
            known_hashes[run_id] = self._hash_run(run_id)
        parts = [known_hashes[run_id] for run_id in run_ids]
        hashes = np.concatenate(parts) if len(parts) > 1 else parts[0]
        row_counts = dict(zip(run_ids, map(len, parts), strict=True))
        day_hashes = _DayHashes(row_counts, hashes, row_hashes.sort_hashes(hashes))
        with suppress(StorageError):
            write_text_atomically(path.with_suffix(".json"), json.dumps(row_counts))
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
                stream.writelines([hashes.data, day_hashes.sorted_hashes.data])
            remove_outdated_caches(path)
        return day_hashes

    def _hash_run(self, run_id: str) -> Hashes:
        rows = ComparableRows(self.snapshot.open_run(run_id, verify=False), self.contract)
        frames = (block for _, block in rows.iter_accepted_blocks())
        hashes = [row_hashes.hash_stored_keys(frame, self.contract) for frame in frames]
        hashes.append(row_hashes.hash_stored_keys(rows.read_other_rows([]), self.contract))
        return np.concatenate(hashes)


def _group_by_day(runs: pl.DataFrame) -> list[tuple[date | None, list[str]]]:
    return runs.sort("day", "id").group_by("day", maintain_order=True).agg("id").rows()


def _read_day(path: Path) -> _DayHashes | None:
    with suppress(OSError, ValueError):
        row_counts = json.loads(path.with_suffix(".json").read_bytes())
        if path.stat().st_size > _MIN_MAPPED_BYTES:
            content = np.asarray(np.memmap(path, np.uint64, "r"))
        else:
            content = np.fromfile(path, np.uint64)
        return _DayHashes(row_counts, *content.reshape(2, sum(row_counts.values())))
    return None


def _intersect_sorted_hashes(fewer: Hashes, more: Hashes) -> Hashes:
    """Return those of the sorted hashes `fewer` that are among the sorted hashes `more`."""
    if not len(fewer):
        return fewer
    low, high = np.searchsorted(more, fewer[[0, -1]])
    in_range = more[low : high + 1]
    if not len(in_range):
        return in_range
    shared: Hashes = fewer[in_range.take(np.searchsorted(in_range, fewer), mode="clip") == fewer]
    return shared


def _get_scheme_name(contract: Contract) -> str:
    """Return a name for all that a key's hash depends on. Polars may change it in any release."""
    scope = contract.key and (contract.key.per_store, contract.key.per_day)
    columns = [(name, contract.columns[name].type) for name in row_hashes.get_key_columns(contract)]
    hash_version = (_CACHE_VERSION, pl.__version__, pl.Series(["probe"]).hash().item())
    scheme = (hash_version, scope, columns, contract.time_zone, contract.day_starts_at)
    return hashlib.sha256(repr(scheme).encode()).hexdigest()[:16]
