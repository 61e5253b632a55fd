"""Finds where one sequence of rows overlaps another, as a rolling or cumulative export does."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kiosko_dq.delivery.row_hashes import Hashes

# Shorter runs of equal rows are common by chance, and say nothing about the alignment.
_RUN_LENGTH = 5
# An inserted or removed line moves the alignment by one row. This many are tolerated.
_MAX_DRIFT = 3
# What choosing a further alignment, and an unmatched row inside the overlap, cost in evidence.
_ALIGNMENT_BITS = 8.0
_MISMATCH_BITS = 3.0
# Files that are sorted by product share short runs anywhere, but not most of an overlap.
_MIN_MATCHED_SHARE = 0.7


class SequenceOverlap(NamedTuple):
    """The overlap of two sequences."""

    first_position: int
    """The position in the stored sequence at which the overlap starts."""
    bits: float
    """The information in the matched rows: how improbable it is that they match by chance."""


def find_sequence_overlap(current: Hashes, stored: Hashes) -> SequenceOverlap | None:
    """Return the overlap that runs from the start of one sequence to the end of one, if any."""
    if min(len(current), len(stored)) < _RUN_LENGTH:
        return None
    current_runs = _hash_runs(current)
    stored_runs = _hash_runs(stored)
    main_offset = _find_most_frequent_offset(current_runs, stored_runs)
    if main_offset is None:
        return None

    information = _measure_information(current)
    is_matched = np.zeros(len(current), bool)
    bits = _ALIGNMENT_BITS
    first_offset = main_offset
    for drift in sorted(range(-_MAX_DRIFT, _MAX_DRIFT + 1), key=abs):
        is_new = _match_runs(current_runs, stored_runs, main_offset + drift) & ~is_matched
        gain = information[is_new].sum() - _ALIGNMENT_BITS
        if drift and gain <= 0:
            continue
        if is_new.argmax() < is_matched.argmax():
            first_offset = main_offset + drift
        bits += gain
        is_matched |= is_new

    overlap = is_matched[max(-main_offset, 0) : len(stored) - main_offset]
    if overlap.mean() < _MIN_MATCHED_SHARE:
        return None
    return SequenceOverlap(max(first_offset, 0), bits - _MISMATCH_BITS * (~overlap).sum())


def _hash_runs(sequence: Hashes) -> Hashes:
    """Return a hash of the `_RUN_LENGTH` rows that start at each position."""
    weights = np.uint64(0x9E3779B97F4A7C15) ** np.arange(_RUN_LENGTH, dtype=np.uint64)
    hashes: Hashes = sliding_window_view(sequence, _RUN_LENGTH) @ weights
    return hashes


def _find_most_frequent_offset(current_runs: Hashes, stored_runs: Hashes) -> int | None:
    """Return the commonest distance from a current run to an equal stored run."""
    _, current_positions, stored_positions = np.intersect1d(
        current_runs, stored_runs, return_indices=True
    )
    if not len(current_positions):
        return None
    offsets, votes = np.unique_counts(stored_positions - current_positions)
    return int(offsets[votes.argmax()])


def _match_runs(current_runs: Hashes, stored_runs: Hashes, offset: int) -> NDArray[np.bool_]:
    """Return whether each current row is in a run that equals the stored run `offset` further."""
    positions = np.arange(len(current_runs)) + offset
    exists = (positions >= 0) & (positions < len(stored_runs))
    starts_run = exists & (stored_runs.take(positions, mode="clip") == current_runs)
    return np.convolve(starts_run, np.ones(_RUN_LENGTH)) > 0


def _measure_information(sequence: Hashes) -> NDArray[np.float64]:
    """Return each row's information in bits. A row that equals the one before it has none."""
    _, codes, counts = np.unique(sequence, return_inverse=True, return_counts=True)
    information: NDArray[np.float64] = np.log2(len(sequence) / counts[codes])
    information[1:][sequence[1:] == sequence[:-1]] = 0
    return information
