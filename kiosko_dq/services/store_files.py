"""Builds a CSV file of unresolved rows for each store, which it corrects and returns as a patch."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from kiosko_dq.export.writers import serialize_rows
from kiosko_dq.files.atomic_write import sanitize_file_name, write_atomically
from kiosko_dq.files.input_files import log_warning
from kiosko_dq.review.conflict_groups import find_conflicting_lines
from kiosko_dq.services.item_rows import iter_flagged_rows
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.storage.run import Run
from kiosko_dq.table import dq_columns
from kiosko_dq.validation.result import (
    ValidationResult,
    iter_quarantine_file_rows,
    select_source_columns,
)

_FILE_PREFIX = "open_rows_"


def get_csv_separator(result: ValidationResult) -> str:
    """Return the separator for a CSV that goes back to the store that sent `result`'s files."""
    first_result = result.delivery_results[0]
    return ";" if first_result.summary["reading"].get("separator") == "semicolon" else ","


def build_store_files(queue: ReviewQueue) -> dict[str, bytes]:
    """Return the content of each store's file, by file name.

    A file has the flagged rows of the open items, and of the prices that are marked wrong.
    """
    frames_by_store: dict[str | None, list[pl.DataFrame]] = defaultdict(list)
    separators_by_store = {}
    for run_id, lines in sorted(_find_unresolved_lines(queue).items()):
        run = queue.saved_source.snapshot.open_run(run_id, verify=False)
        for store, rows in _split_rows_by_store(run, lines):
            frames_by_store[store].append(rows)
            separators_by_store[store] = get_csv_separator(run)

    files: dict[str, bytes] = {}
    for store_number, store in enumerate(sorted(frames_by_store, key=str), start=1):
        rows = pl.concat(frames_by_store[store], how="diagonal")
        annotations = [column for column in rows if dq_columns.is_dq_column(column.name)]
        file_rows = select_source_columns(rows).hstack(annotations)
        stem = _FILE_PREFIX + sanitize_file_name(store or queue.saved_source.name)
        # Two stores' names can sanitize alike, or differ only in case.
        if f"{stem}.csv".lower() in map(str.lower, files):
            stem += f"-{store_number}"
        files[f"{stem}.csv"] = serialize_rows([file_rows], "csv", separators_by_store[store])
    return files


def write_store_files(queue: ReviewQueue, output_directory: Path) -> list[str]:
    """Write each store's file to `output_directory`, and return the file names."""
    files = build_store_files(queue)
    for file_name, content in files.items():
        with write_atomically(output_directory / file_name) as temporary_path:
            temporary_path.write_bytes(content)
    # An outdated file is reported and not deleted, because someone may be editing it.
    for path in sorted(output_directory.glob(f"{_FILE_PREFIX}*.csv")):
        if path.name not in files:
            log_warning(f"{path} is outdated: none of its rows is open in this source.")
    return list(files)


def zip_store_files(queue: ReviewQueue) -> bytes:
    """Return a ZIP snapshot of all the stores' files."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for file_name, content in build_store_files(queue).items():
            zip_file.writestr(file_name, content)
    return buffer.getvalue()


def _find_unresolved_lines(queue: ReviewQueue) -> dict[str, set[int]]:
    """Return the line numbers of the rows that a store must correct, by run id."""
    items = [item for item in queue.all_items if item.decided in (None, "wrong")]
    lines_by_run: dict[str, set[int]] = defaultdict(set)
    for rows in iter_flagged_rows(queue, items):
        for run_id, line in rows[[dq_columns.RUN, dq_columns.LINE]].iter_rows():
            lines_by_run[run_id].add(line)
    return lines_by_run


def _split_rows_by_store(run: Run, lines: set[int]) -> Iterator[tuple[str | None, pl.DataFrame]]:
    """Yield each store with its rows among `lines`. A key conflict's rows all go to one store."""
    conflict_stores: dict[int, str | None] = {}
    if run.summary["repeated_keys"]["collisions"]:
        conflict_stores = find_conflicting_lines(run, lines)
    is_selected = pl.col(dq_columns.LINE).is_in([*lines, *conflict_stores])
    flagged_rows = pl.concat(run.iter_flagged_rows(is_selected))
    line_stores = flagged_rows[[dq_columns.LINE, dq_columns.STORE]].iter_rows()
    stores = pl.Series(
        [conflict_stores.get(line, store) for line, store in line_stores], dtype=pl.String
    )
    file_rows = pl.concat(iter_quarantine_file_rows(run, is_selected))
    for store in stores.unique():
        yield store, file_rows.filter(stores.eq_missing(store))
