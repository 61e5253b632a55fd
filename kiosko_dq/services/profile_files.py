"""Reads files, directories or frames and profiles them."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from kiosko_dq.errors import ReadError
from kiosko_dq.files.input_files import find_input_files
from kiosko_dq.profiling.profile import Profile, profile_tables
from kiosko_dq.readers.reader import ProgressCallback, ignore_progress, read_table
from kiosko_dq.ruleset.reference_table import ReferenceTable
from kiosko_dq.table.frame_conversion import Frame, to_polars
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.table import Table

type DataInput = str | Path | Frame


def profile_data(
    *data: DataInput,
    key: Sequence[str] = (),
    references: Mapping[str, DataInput] | None = None,
    reading: Reading = AUTO_DETECT,
    progress: ProgressCallback = ignore_progress,
) -> Profile:
    """Profile files, directories or frames together, matching their columns by name.

    `key` names columns to test as a key. `references` maps a column to a table of its valid values.
    """
    reference_tables = {}
    for column_name, reference in (references or {}).items():
        table = _read_tables([reference], AUTO_DETECT, ignore_progress)[0]
        reference_tables[column_name] = ReferenceTable.from_table(table, column_name)
    return profile_tables(
        _read_tables(data, reading, progress),
        read_options=reading,
        references=reference_tables,
        key=[key] if isinstance(key, str) else key,
    )


def _read_tables(
    inputs: Sequence[DataInput], read_options: Reading, on_progress: ProgressCallback
) -> list[Table]:
    frames = [item for item in inputs if not isinstance(item, str | Path)]
    tables = [Table.from_frame(to_polars(frame)) for frame in frames]
    files = find_input_files(Path(item) for item in inputs if isinstance(item, str | Path))

    def report_progress(file_index: int, file_ratio: float) -> None:
        on_progress((file_index + file_ratio) / len(files))

    layout_options = read_options.to_layout_options()
    for file_index, file in enumerate(files):
        try:
            tables.append(read_table(file, layout_options, partial(report_progress, file_index)))
        except ReadError as error:
            raise ReadError(f"{file.name}: {error}") from error
    return tables
