"""Maps a function over a Dask cluster, with timeouts for a cluster that has stopped working."""

import asyncio
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import islice
from typing import Any

lazy from distributed import Client, Future, KilledWorker
lazy from distributed.client import ClosedClientError

from kiosko_dq.errors import ClusterError, ContractError

CLUSTER_TIMEOUT_SECONDS = 20.0
"""How long the scheduler may be unresponsive, or have no worker."""
# Enough to keep every worker busy, without holding the results of all the items in memory.
_PENDING_TASKS_PER_THREAD = 2
_WORKER_POLL_SECONDS = 0.1
# Workers return pickled objects and Polars hashes, neither of which is stable between releases.
_PINNED_MODULES = ("kiosko_dq", "polars")


def map_on_cluster[Item, Shared, Result](
    function: Callable[[Item, Shared], Result],
    items: Iterable[Item],
    shared_argument: Shared,
    scheduler_address: str,
    on_worker_death: Callable[[Item], Result],
) -> Iterator[Result]:
    """Yield `function(item, shared_argument)` for each of `items`, in order.

    If every worker that tries an item dies, `on_worker_death(item)` is yielded in its place.
    Raises ClusterError if the scheduler stops responding or has no worker, or if a worker has
    other releases than this process.
    """
    with _connect_to_scheduler(scheduler_address) as client:
        with _translate_connection_errors(scheduler_address):
            thread_counts = _wait_for_workers(client)
            verified_workers = _verify_worker_releases(client, thread_counts)
            max_pending = _PENDING_TASKS_PER_THREAD * sum(thread_counts.values())
            # Scattered data would be lost with the worker that holds it. A task is run again.
            shared_future = client.submit(lambda value: value, shared_argument, pure=False)
            submissions = (
                (item, client.submit(function, item, shared_future, pure=False)) for item in items
            )
            pending = deque(islice(submissions, max_pending))
        while pending:
            item, future = pending.popleft()
            with _translate_connection_errors(scheduler_address):
                pending.extend(islice(submissions, 1))
                result, error = _wait_for_result(client, future)
                # A worker may have joined since the last result.
                new_workers = _wait_for_workers(client).keys() - verified_workers
                verified_workers |= _verify_worker_releases(client, new_workers)
            if isinstance(error, KilledWorker):
                result = on_worker_death(item)
            elif error and isinstance(error.__cause__ or error, ImportError):
                raise ClusterError(f"The cluster lacks a package: {error.__cause__ or error}.")
            elif error:
                raise error
            yield result


@contextmanager
def _connect_to_scheduler(address: str) -> Iterator[Client]:
    try:
        import_module("distributed")
    except ImportError as error:
        message = "--scheduler needs the cluster extra: pip install '.[cluster]'"
        raise ContractError(message) from error
    # These loggers would print tracebacks for the failures that become a ClusterError here.
    for name in ("client", "batched", "comm", "core"):
        logging.getLogger(f"distributed.{name}").setLevel(logging.CRITICAL)
    try:
        with _translate_connection_errors(address):
            client = Client(address, timeout=CLUSTER_TIMEOUT_SECONDS / 2, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise ContractError(f"--scheduler takes tcp://HOST:PORT, not {address}.") from error
    try:
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=CLUSTER_TIMEOUT_SECONDS / 4)


@contextmanager
def _translate_connection_errors(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError, ClosedClientError) as error:
        raise ClusterError(f"The Dask scheduler at {address} does not answer.") from error


def _verify_worker_releases(client: Client, addresses: Collection[str]) -> set[str]:
    """Raise ClusterError if a worker at `addresses` has other releases. Return `addresses`."""
    if not addresses:
        return set()
    module_names = _PINNED_MODULES

    # A nested function is pickled by value, so it also runs on a release that lacks it.
    def get_releases() -> dict[str, str]:
        releases = {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}
        for name in module_names:
            try:
                releases[name] = import_module(name).__version__
            except ImportError:
                releases[name] = "missing"
        return releases

    # A worker that has just died has no answer, and Dask moves its tasks elsewhere.
    worker_releases = client.run(
        get_releases,
        workers=list(addresses),
        on_error="ignore",
        callback_timeout=CLUSTER_TIMEOUT_SECONDS,
    )
    for address, releases in worker_releases.items():
        for name, expected in get_releases().items():
            if releases[name] != expected:
                raise ClusterError(
                    f"The worker at {address} has {name} {releases[name]}, and this command has "
                    f"{expected}. Install the same release on every worker."
                )
    return set(addresses)


def _wait_for_workers(client: Client) -> dict[str, int]:
    """Return each worker's thread count, by address. If there is none, wait for a restart."""
    timeout = CLUSTER_TIMEOUT_SECONDS
    deadline = time.monotonic() + timeout
    while client.status == "running":
        if thread_counts := client.nthreads(callback_timeout=timeout):
            return dict(thread_counts)
        if time.monotonic() > deadline:
            raise ClusterError(f"The Dask cluster had no worker for {timeout:g} seconds.")
        time.sleep(_WORKER_POLL_SECONDS)
    raise ConnectionError


def _wait_for_result(client: Client, future: Future) -> tuple[Any, Exception | None]:
    """Return the task's result and None, or None and the error that the task raised.

    Dask would wait for a worker forever, and a timeout on the result would interrupt the transfer
    of a large one. So this waits without a timeout, and meanwhile checks that there is a worker.
    """
    coroutine = client.gather(future, asynchronous=True)
    transfer = asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)
    try:
        while not wait([transfer], CLUSTER_TIMEOUT_SECONDS / 20).done:
            _wait_for_workers(client)
        return transfer.result(), None
    except Exception as error:
        if future.status != "error":
            raise
        return None, error
    finally:
        transfer.cancel()
