"""Finds the minimal keys of up to three columns, and the combinations that are nearly keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, combinations, islice
from math import prod

from kiosko_dq.contract.model import Roles
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.duplicate_rows import DuplicateRows
from kiosko_dq.profiling.key_candidates import ColumnKind, ColumnNames, KeyRanker, KeySample
from kiosko_dq.profiling.key_check import (
    KeyCheck,
    build_value_id_frame,
    check_key,
    query_value_ids,
)

# The number of columns, the likeliest first, that are tried in pairs and in triples.
_MAX_COLUMNS_BY_KEY_SIZE = {2: 60, 3: 24}
# Combinations are counted in full until they add up to this many rows, within the two bounds.
_COUNTED_ROW_BUDGET = 50_000_000
_MIN_FULL_COUNTS = 20
_MAX_FULL_COUNTS = 400
# These keep the hash tables of one DuckDB query small.
_MAX_ROWS_PER_QUERY = 2_000_000
_MAX_CANDIDATES_PER_QUERY = 50

_SMALL_SAMPLE_SIZE = 4_096
_MEDIUM_SAMPLE_SIZE = 32_768
_LARGE_SAMPLE_SIZE = 300_000

_MAX_NEAR_KEY_COLUMNS = 12
_MAX_NEAR_KEYS = 3
_MAX_NEAR_KEY_REPEAT_RATIO = 0.1
# Where fewer rows than this repeat a key, a further column would only hide those errors.
_MIN_REPEAT_RATIO_TO_EXTEND = 0.01


@dataclass(frozen=True)
class KeySearchResult:
    minimal_keys: tuple[ColumnNames, ...] = ()
    likely_keys: tuple[ColumnNames, ...] = ()
    """The leading `minimal_keys`, which look like identifiers and not like accidents."""
    near_keys: tuple[KeyCheck, ...] = ()
    """The combinations that a few repeated or missing values prevent from being keys."""
    limit_notes: tuple[str, ...] = ()
    """Sentences that say what the search left out."""


def search_keys(dataset: Dataset, roles: Roles, duplicates: DuplicateRows) -> KeySearchResult:
    if not len(dataset):
        return KeySearchResult()
    ranker = KeyRanker(dataset, roles)
    keys: list[ColumnNames] = []
    limit_notes: list[str] = []
    # No columns can tell apart two rows that are equal throughout.
    if not len(duplicates.row_indexes):
        keys, limit_notes = _find_minimal_keys(dataset, ranker)
    keys.sort(key=ranker.get_sort_key)
    near_keys = _find_near_keys(dataset, ranker, keys)
    return KeySearchResult(
        minimal_keys=tuple(keys),
        likely_keys=tuple(filter(ranker.is_identifier, keys)),
        near_keys=tuple(check_key(dataset, duplicates, names) for names in near_keys),
        limit_notes=tuple(limit_notes),
    )


def _find_minimal_keys(dataset: Dataset, ranker: KeyRanker) -> tuple[list[ColumnNames], list[str]]:
    """Return the keys and the limit notes. Only what a sample cannot rule out is fully counted."""
    row_count = len(dataset)
    distinct_counts = {
        name: dataset.columns[name].distinct_count
        for name in ranker.ranked_columns
        if not dataset.columns[name].missing_count
    }
    keys: list[ColumnNames] = [
        (name,) for name, count in distinct_counts.items() if count == row_count
    ]
    partial_columns = [name for name, count in distinct_counts.items() if 1 < count < row_count]
    count_budget = min(_MAX_FULL_COUNTS, max(_MIN_FULL_COUNTS, _COUNTED_ROW_BUDGET // row_count))
    sample = KeySample(dataset, _SMALL_SAMPLE_SIZE)
    limit_notes = []
    for key_size, max_columns in _MAX_COLUMNS_BY_KEY_SIZE.items():
        if len(partial_columns) > max_columns:
            limit_notes.append(
                f"Keys of {key_size} columns were sought among the likeliest {max_columns} "
                f"of {len(partial_columns):,}."
            )
        smaller_keys = set(keys)
        combined = combinations(partial_columns[:max_columns], key_size)
        possible_keys = (
            names
            for names in sorted(map(ranker.sort_in_file_order, combined), key=ranker.get_sort_key)
            if prod(distinct_counts[name] for name in names) >= row_count
            and smaller_keys.isdisjoint(combinations(names, 2))
            and not sample.estimate_repeat_ratio(names)
        )
        candidates = list(islice(possible_keys, count_budget))
        count_budget -= len(candidates)
        keys += _iter_unique_combinations(dataset, candidates)
        if next(possible_keys, None):
            limit_notes.append(
                "So many combinations could be keys that only the likeliest were counted."
            )
            break
    return keys, limit_notes


def _iter_unique_combinations(
    dataset: Dataset, candidates: Sequence[ColumnNames]
) -> Iterator[ColumnNames]:
    """Yield the `candidates` that have as many distinct values as the dataset has rows."""
    if len(dataset) > _LARGE_SAMPLE_SIZE:
        # A rare repeat escapes the small sample, and a large one still costs less than a count.
        candidates = [
            names
            for names in candidates
            if not KeySample(dataset, _LARGE_SAMPLE_SIZE).estimate_repeat_ratio(names)
        ]
    batch_size = max(1, min(_MAX_CANDIDATES_PER_QUERY, _MAX_ROWS_PER_QUERY // len(dataset)))
    for batch in batched(candidates, batch_size, strict=False):
        column_names = list(dict.fromkeys(name for names in batch for name in names))
        value_ids = build_value_id_frame([dataset.columns[name] for name in column_names])
        aliases = dict(zip(column_names, value_ids.columns, strict=True))
        sql = " UNION ALL ".join(
            f"SELECT {index} AS candidate, count(*) AS key_count "
            f"FROM (SELECT DISTINCT {', '.join(aliases[name] for name in names)} FROM value_ids)"
            for index, names in enumerate(batch)
        )
        for index in query_value_ids(sql, value_ids).filter(key_count=len(dataset))["candidate"]:
            yield batch[index]


def _find_near_keys(
    dataset: Dataset, ranker: KeyRanker, keys: Sequence[ColumnNames]
) -> list[ColumnNames]:
    """Return the failed keys with the fewest repeats. Identifiers take precedence."""
    has_likely_key = any(map(ranker.is_identifier, keys))
    repeat_ratios = _measure_failed_keys(dataset, ranker, keys, only_identifiers=has_likely_key)
    failed_keys = sorted(repeat_ratios, key=repeat_ratios.__getitem__)
    near_keys = [
        names for names in failed_keys if repeat_ratios[names] <= _MAX_NEAR_KEY_REPEAT_RATIO
    ]
    identifiers = list(filter(ranker.is_identifier, near_keys))
    if not identifiers and not has_likely_key:
        # In a handful of rows, one repeat is already a large ratio.
        identifiers = list(filter(ranker.is_identifier, failed_keys))[:1]
    return (identifiers or near_keys)[:_MAX_NEAR_KEYS]


def _measure_failed_keys(
    dataset: Dataset, ranker: KeyRanker, keys: Sequence[ColumnNames], *, only_identifiers: bool
) -> dict[ColumnNames, float]:
    """Return the repeat ratio of each failed key in which every column halves the repeats."""
    column_names = [
        name
        for name in ranker.ranked_columns
        if ranker.kinds[name] < ColumnKind.MEASURE
        and dataset.columns[name].distinct_count
        and (
            dataset.columns[name].missing_count * 2 <= len(dataset) or ranker.is_identifier((name,))
        )
    ]
    known_keys = set(keys)
    sample = KeySample(dataset, _MEDIUM_SAMPLE_SIZE)
    measured_ratios: dict[ColumnNames, float] = {}
    failed_keys = {}
    for key_size in (1, 2, 3):
        combined = combinations(column_names[:_MAX_NEAR_KEY_COLUMNS], key_size)
        for names in map(ranker.sort_in_file_order, combined):
            subsets = [
                subset for size in range(1, key_size) for subset in combinations(names, size)
            ]
            if not known_keys.isdisjoint([names, *subsets]):
                continue
            if only_identifiers and not ranker.is_identifier(names):
                continue
            ratio = sample.estimate_repeat_ratio(names)
            measured_ratios[names] = ratio
            min_subset_ratio = max(2 * ratio, _MIN_REPEAT_RATIO_TO_EXTEND)
            if all(measured_ratios.get(subset, 1) > min_subset_ratio for subset in subsets):
                failed_keys[names] = ratio
    return failed_keys
