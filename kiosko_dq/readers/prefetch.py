"""Reads many files in parallel, and the first of them while the caller still imports libraries."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import ReadError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.files.limits import MB
from kiosko_dq.readers.reader import ProgressCallback, ignore_progress, read_table_for_contract
from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.table import Table

ReadResults = list[Table | ReadError]
"""One entry for each file. An unreadable file is a result, so that it does not stop the others."""
WaitForTables = Callable[[ProgressCallback], ReadResults]

# Small files are validated together, up to about a million rows.
_DEFAULT_GROUP_BYTES = 64 * MB


def group_files_by_size(
    files: Sequence[InputFile], max_bytes: int | None = None
) -> Iterator[list[InputFile]]:
    """Yield consecutive `files` in groups of at most `max_bytes`. A larger file stands alone."""
    group: list[InputFile] = []
    group_bytes = 0
    for file in files:
        try:
            file_bytes = file.size
        except ReadError:
            file_bytes = 0
        if group and group_bytes + file_bytes > (max_bytes or _DEFAULT_GROUP_BYTES):
            yield group
            group = []
            group_bytes = 0
        group.append(file)
        group_bytes += file_bytes
    if group:
        yield group


def read_tables(
    contract: Contract,
    files: Sequence[InputFile],
    read_options: Reading,
    on_progress: ProgressCallback = ignore_progress,
    *,
    first_table: Table | None = None,
) -> ReadResults:
    """Read `files` in parallel, and return each one's table or read error, in order.

    `first_table` is the first file as it was read with no contract, if that is known already.
    """
    # Several files report progress by file, and a single file by byte.
    on_file_progress = ignore_progress if len(files) > 1 else on_progress

    def read_file(file: InputFile) -> Table | ReadError:
        detected_table = first_table if file is files[0] else None
        try:
            return read_table_for_contract(
                contract, file, read_options, on_file_progress, detected_table=detected_table
            )
        except ReadError as error:
            return error

    results: ReadResults = []
    for result in map_in_parallel(read_file, files):
        results.append(result)
        on_progress(len(results) / len(files))
    return results


@contextmanager
def prefetch_tables(
    contract: Contract,
    files: Sequence[InputFile],
    read_options: Reading,
    *,
    first_table: Table | None = None,
) -> Iterator[WaitForTables]:
    """Start reading the first group of `files`, and yield a function that waits for the results.

    Leaving the `with` block cancels a read that is still running. `read_tables` describes
    `first_table`.
    """
    current_callback: ProgressCallback = ignore_progress

    def report_progress(fraction: float) -> None:
        current_callback(fraction)

    def wait_for_tables(on_progress: ProgressCallback) -> ReadResults:
        nonlocal current_callback
        current_callback = on_progress
        return future.result()

    with ThreadPoolExecutor(1) as pool:
        first_group = next(group_files_by_size(files))
        future = pool.submit(
            read_tables,
            contract,
            first_group,
            read_options,
            report_progress,
            first_table=first_table,
        )
        try:
            yield wait_for_tables
        finally:
            current_callback = _cancel_read


def _cancel_read(fraction: float) -> None:
    raise CancelledError
