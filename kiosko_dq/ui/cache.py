"""Bounded caches that all users share.

Everything that is computed from one set of files is cached in one scope, so that it can be
released together with those files.
"""

import threading
from collections.abc import Callable
from typing import Any, cast

import streamlit as st

from kiosko_dq.readers.reader import ProgressCallback

# A scope can hold whole tables, so these two limits bound the server's memory.
_MAX_SCOPES = 16
_SCOPE_TTL_SECONDS = 3_600
# A smaller input is processed before a progress bar could be read.
_MIN_PROGRESS_BYTES = 5_000_000
_ENTRIES_LOCK = threading.Lock()
# More concurrent passes over large files would finish no sooner, and their memory would add up.
_LARGE_TASK_SEMAPHORE = threading.BoundedSemaphore(2)


def get_or_compute[Value](
    scope: str, kind: str, key: object, compute: Callable[[], Value], max_entries: int = 4
) -> Value:
    """Return the cached value for `key`, calling `compute` if there is none.

    Keys are compared by their `repr`. A scope keeps the `max_entries` most recently used values of
    each `kind`.
    """
    entries = _get_scope(scope).setdefault(kind, {})
    entry_key = repr(key)
    with _ENTRIES_LOCK:
        if entry_key in entries:
            # Reinserting the entry marks it as the most recently used.
            entries[entry_key] = entries.pop(entry_key)
            return cast(Value, entries[entry_key])
    value = compute()
    with _ENTRIES_LOCK:
        entries[entry_key] = value
        for evicted_key in list(entries)[:-max_entries]:
            del entries[evicted_key]
    return value


def clear_scope(scope: str) -> None:
    _get_scope.clear(scope)


def run_with_progress[Value](
    label: str, input_bytes: int, task: Callable[[ProgressCallback], Value]
) -> Value:
    """Run `task`, with a progress bar if `input_bytes` is large enough for the user to wait."""
    if input_bytes < _MIN_PROGRESS_BYTES:
        return task(lambda fraction: None)
    progress_bar = st.progress(0.0, label)

    def report_progress(fraction: float) -> None:
        progress_bar.progress(min(fraction, 1.0), label)

    try:
        with _LARGE_TASK_SEMAPHORE:
            return task(report_progress)
    finally:
        progress_bar.empty()


@st.cache_resource(max_entries=_MAX_SCOPES, ttl=_SCOPE_TTL_SECONDS, show_spinner=False)
def _get_scope(scope: str) -> dict[str, dict[str, Any]]:
    """Return the entries of `scope` by kind and key.

    Streamlit caches only this container. It would record and replay any progress bar that was
    drawn inside a cached function.
    """
    return {}
