"""Writes each checked file's accepted and quarantined rows to the directory that `--out` names."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import polars as pl

from kiosko_dq.errors import KioskoError
from kiosko_dq.files.atomic_write import sanitize_file_name
from kiosko_dq.files.input_files import ACCEPTED_FILE_NAME, InputFile
from kiosko_dq.services.check_results import FileCheckResult, OutputOptions
lazy from kiosko_dq.export.output_directory import ExistingOutputs, remove_outputs, write_outputs

# A subdirectory belongs to a file if that file accepts more than this share of its first rows.
_MIN_SHARED_ROW_RATIO = 0.5
_SAMPLED_ROW_COUNT = 1_000


class OutputWriter:
    """Writes the outputs of the files of one check, each known by its index in `files`."""

    def __init__(self, files: Sequence[InputFile], options: OutputOptions) -> None:
        self._options = options
        self._subdirectory_names = [""] * len(files)
        self._former_directories: list[list[Path]] = [[] for _ in files]
        """For each file, the subdirectories that it may have had in a check with other files."""
        self._written_directories: dict[str, Path] = {}
        """The subdirectory that holds each delivery's rows, by delivery id."""
        if options.output_directory and options.use_subdirectories:
            candidate_names = [_list_subdirectory_names(file) for file in files]
            self._subdirectory_names = _choose_unique_names(candidate_names)
            used_names = {name.lower() for name in self._subdirectory_names}
            unused_paths = {
                path.name: path
                for path in options.output_directory.glob("*")
                if path.name.lower() not in used_names
            }
            self._former_directories = [
                [unused_paths[name] for name in unused_paths.keys() & names]
                for names in candidate_names
            ]

    def get_directory(self, file_index: int) -> Path | None:
        """Return the directory of a file's outputs, or None if none are written."""
        root = self._options.output_directory
        return root / self._subdirectory_names[file_index] if root else None

    def write(self, file_index: int, file_result: FileCheckResult) -> FileCheckResult:
        """Write a file's outputs and remove its former ones. Return its result, with any error."""
        directory = self.get_directory(file_index)
        if directory is None:
            return file_result
        former_directories = list(self._former_directories[file_index])
        if not file_result.is_counted and self._options.use_subdirectories:
            former_directories.append(directory)
            if self._options.save:
                remove_outputs(directory)
        try:
            if file_result.is_counted and not file_result.summary["blocked"]:
                _write_file_outputs(file_result, directory)
                if self._options.use_subdirectories and not file_result.patched_results:
                    self._written_directories[file_result.result.delivery_id] = directory
            for result in file_result.reduced_results:
                if earlier_directory := self._written_directories.get(result.delivery_id):
                    write_outputs(result, earlier_directory)
        except KioskoError as error:
            return replace(file_result, errors=(*file_result.errors, str(error)))
        for former_directory in former_directories:
            _remove_if_owned(former_directory, file_result)
        return file_result


def _write_file_outputs(file_result: FileCheckResult, directory: Path) -> None:
    """Write the outputs. A patch that goes to its original's directory updates what is there."""
    patched_results = file_result.patched_results
    delivery_ids = [result.delivery_id for result in patched_results]
    existing = ExistingOutputs.from_directory(directory, delivery_ids)
    holds_only_original = (
        existing and len(delivery_ids) == 1 and existing.delivery_ids == delivery_ids
    )
    if holds_only_original and patched_results[0].delivery.is_complete:
        write_outputs(patched_results[0], directory)
    else:
        write_outputs(file_result.result, directory, existing)


def _remove_if_owned(directory: Path, file_result: FileCheckResult) -> None:
    """Remove the outputs in `directory` if they are this file's, and not another command's."""
    with suppress(OSError, KioskoError, pl.exceptions.PolarsError):
        path = directory / ACCEPTED_FILE_NAME
        sample = pl.read_parquet(path, n_rows=_SAMPLED_ROW_COUNT, glob=False)
        shared_count = 0
        for rows in file_result.result.iter_accepted_rows():
            shared_count += sample.join(rows, sample.columns, "semi", nulls_equal=True).height
            if shared_count > _MIN_SHARED_ROW_RATIO * sample.height:
                remove_outputs(directory)
                return


def _list_subdirectory_names(file: InputFile) -> list[str]:
    """Return the names that a file's subdirectory could have, the shortest first.

    They depend only on the file's path, so that a repeated check writes where the first one did.
    """
    relative_path = PurePosixPath(file.relative_path)
    file_stem = PurePosixPath(relative_path.name.removesuffix(".gz")).stem
    stem = "_".join([*relative_path.parts[:-1], file_stem])
    parents: tuple[str, ...] = ()
    if isinstance(file.origin, Path):
        parents = file.origin.parts[1 : -len(relative_path.parts)]
    qualified_stems = ["_".join([*parents[-depth:], stem]) for depth in range(1, len(parents) + 1)]
    names = [stem, *qualified_stems[:1], "_".join(relative_path.parts), *qualified_stems[1:]]
    return [sanitize_file_name(name) for name in names]


def _choose_unique_names(candidate_names: Sequence[Sequence[str]]) -> list[str]:
    """Return for each file its first name that no other file could have, ignoring case."""
    use_counts = Counter(
        name for names in candidate_names for name in {name.lower() for name in names}
    )
    return [
        next((name for name in names if use_counts[name.lower()] == 1), f"{names[0]}-{number}")
        for number, names in enumerate(candidate_names, 1)
    ]
