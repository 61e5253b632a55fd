"""Thread-based parallelism for work on blocks. Polars, Arrow and NumPy release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl

THREAD_COUNT = min(max(pl.thread_pool_size(), 2), 8)
"""Each thread holds a block, so 8 bounds memory. Even on one core, a second thread hides I/O."""

# NumPy's temporary arrays for a slice of this size fit in the CPU cache.
_SLICE_ROWS = 1 << 17
# Up to this many rows, starting threads costs more than it saves.
_MAX_SEQUENTIAL_ROWS = 50_000

# Polars binds NumPy on first use, and fails if two threads do that at the same time.
pl.Series(np.zeros(0))


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in order, computing at most `THREAD_COUNT` results in advance."""
    items = iter(items)
    first_items = list(islice(items, 2))
    if len(first_items) < 2:
        # A small file is a single block, which needs no thread.
        yield from map(function, first_items)
        return
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        futures: deque[Future[Result]] = deque()
        # Popping releases the first items, which may be large, as soon as they are processed.
        for item in chain((first_items.pop(0) for _ in range(2)), items):
            futures.append(pool.submit(function, item))
            if len(futures) > THREAD_COUNT:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


def run_concurrently(row_count: int, *jobs: Callable[[], Any]) -> list[Any]:
    """Return the results of `jobs`, using threads if `row_count` justifies them.

    Pass the slowest job first.
    """
    if row_count <= _MAX_SEQUENTIAL_ROWS:
        return [job() for job in jobs]
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(lambda job: job(), jobs))


def split_into_slices(row_count: int) -> list[slice]:
    """Return consecutive slices that cover `row_count` rows and each fit in the CPU cache."""
    return [slice(start, start + _SLICE_ROWS) for start in range(0, row_count, _SLICE_ROWS)]


def run_on_slices(function: Callable[[slice], object], row_count: int) -> None:
    """Call `function` on each slice of `row_count` rows, dividing the slices among threads."""
    slices = split_into_slices(row_count)
    thread_count = min(THREAD_COUNT, len(slices))
    slice_groups = (slices[index::THREAD_COUNT] for index in range(thread_count))
    list(map_in_parallel(lambda group: list(map(function, group)), slice_groups))


@contextmanager
def precompute_in_background(*jobs: Callable[[], object]) -> Iterator[None]:
    """Run `jobs`, which fill caches, on another thread while the `with` block runs.

    Their exceptions are ignored here: a job that fails will fail again when its result is needed.
    """
    with ThreadPoolExecutor(1) as pool:
        for job in jobs:
            pool.submit(job)
        try:
            yield
        finally:
            pool.shutdown(cancel_futures=True)
