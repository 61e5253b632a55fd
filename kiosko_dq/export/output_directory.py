"""Writes `accepted.parquet` and `quarantine.csv` into the directory that `--out` names."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from kiosko_dq.errors import StorageError
from kiosko_dq.export.writers import write_csv, write_parquet
from kiosko_dq.files.atomic_write import write_atomically
from kiosko_dq.files.directories import may_exist
from kiosko_dq.files.input_files import ACCEPTED_FILE_NAME, QUARANTINE_FILE_NAME, InputFile
from kiosko_dq.patches.patch_file import format_origin
from kiosko_dq.readers.reader import read_table
from kiosko_dq.table.dq_columns import LINE, ORIGIN
from kiosko_dq.table.formula_escaping import unescape_formulas
from kiosko_dq.table.parallel import run_concurrently
from kiosko_dq.validation.in_memory_result import InMemoryResult
from kiosko_dq.validation.result import ValidationResult, iter_quarantine_file_rows

# The Parquet metadata entry that lets a later patch be merged into the directory. It is a JSON
# object with the keys `deliveries` and `mended`, as in `ExistingOutputs`.
_METADATA_KEY = "kiosko_dq"
_SEPARATORS = {"semicolon": ";", "tab": "\t"}


@dataclass(frozen=True)
class ExistingOutputs:
    """The files that an earlier check left in an output directory."""

    directory: Path
    delivery_ids: list[str] | None
    """The deliveries whose quarantined rows were written, or None if they were not recorded."""
    patched_row_indexes: dict[str, int]
    """For each `dq_origin` that a patch released, the row's index in `accepted.parquet`."""

    @classmethod
    def from_directory(
        cls, directory: Path | None, delivery_ids: Collection[str]
    ) -> ExistingOutputs | None:
        """Return the outputs in `directory`, or None unless they may be those of `delivery_ids`."""
        if directory is None or not delivery_ids:
            return None
        try:
            with (directory / ACCEPTED_FILE_NAME).open("rb") as file:
                metadata = json.loads(pl.read_parquet_metadata(file).get(_METADATA_KEY, "{}"))
        except OSError, ValueError, pl.exceptions.PolarsError:
            return None
        recorded_ids = metadata.get("deliveries")
        if recorded_ids is not None and set(recorded_ids).isdisjoint(delivery_ids):
            return None
        return cls(directory, recorded_ids, metadata.get("mended", {}))

    def read_accepted_rows(self, excluded_origins: list[str]) -> pl.DataFrame:
        """Return the accepted rows, with a `dq_origin` that is null unless they were patched."""
        path = self.directory / ACCEPTED_FILE_NAME
        try:
            rows = pl.read_parquet(path, glob=False)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise StorageError(f"{path} cannot be read.") from error
        origins = pl.Series(ORIGIN, dtype=pl.String).clear(rows.height)
        for origin, row_index in self.patched_row_indexes.items():
            origins[row_index] = origin
        return rows.with_columns(origins).filter(~origins.is_in(excluded_origins).fill_null(False))

    def read_quarantined_rows(self, excluded_origins: list[str]) -> pl.DataFrame:
        """Return the rows of `quarantine.csv` as text. A spreadsheet may have saved it since."""
        path = self.directory / QUARANTINE_FILE_NAME
        if not may_exist(path) or self.delivery_ids is None:
            return pl.DataFrame()
        separator_name = read_table(InputFile.from_path(path)).read_options.separator
        separator = _SEPARATORS.get(separator_name or "", ",")
        try:
            rows = pl.read_csv(
                path, separator=separator, infer_schema=False, glob=False, encoding="utf8-lossy"
            )
            rows = rows.filter(
                pl.col(ORIGIN).is_not_null(), ~pl.col(ORIGIN).is_in(excluded_origins)
            )
        except pl.exceptions.PolarsError as error:
            raise StorageError(f"{path} cannot be read, and would lose its rows.") from error
        names = unescape_formulas(pl.Series(rows.columns))
        return pl.DataFrame(dict(zip(names, map(unescape_formulas, rows), strict=True)))


def write_outputs(
    result: ValidationResult, directory: Path, existing: ExistingOutputs | None = None
) -> None:
    """Write the rows of `result`. Neither file replaces an earlier one until both are complete.

    If `result` patches some rows of the `existing` outputs, it is merged into them.
    """
    results = result.delivery_results
    accepted_blocks: Iterable[pl.DataFrame] = (
        rows for single in results for rows in _iter_accepted_with_origins(single)
    )
    quarantined_blocks: Iterable[pl.DataFrame] = iter_quarantine_file_rows(result)
    has_patches = any(
        isinstance(single, InMemoryResult) and single.delivery.patches for single in results
    )
    delivery_ids = [
        single.delivery_id for single in results if has_patches or single.summary["quarantined"]
    ]
    if existing:
        accepted_blocks, quarantined_blocks = _merge_into_existing(
            existing, list(accepted_blocks), list(quarantined_blocks)
        )
        delivery_ids = list({*delivery_ids, *(existing.delivery_ids or ())})
    if existing or len(results) > 1:
        accepted_blocks = [pl.concat(accepted_blocks, how="diagonal_relaxed")]

    patched_row_indexes: dict[str, int] = {}
    accepted_blocks = _extract_origins(accepted_blocks, patched_row_indexes)

    def get_metadata() -> dict[str, str]:
        # Called after the last block, when `patched_row_indexes` is complete.
        metadata = {"deliveries": delivery_ids, "mended": patched_row_indexes}
        return {_METADATA_KEY: json.dumps(metadata)}

    is_ascii = isinstance(result, InMemoryResult) and result.delivery.original_table.is_ascii
    with (
        write_atomically(directory / ACCEPTED_FILE_NAME) as accepted_path,
        write_atomically(directory / QUARANTINE_FILE_NAME) as quarantine_path,
        accepted_path.open("wb") as accepted_file,
        quarantine_path.open("wb") as quarantine_file,
    ):
        run_concurrently(
            result.summary["rows"],
            lambda: write_parquet(accepted_blocks, accepted_file, get_metadata),
            lambda: write_csv(
                quarantined_blocks, quarantine_file, include_bom=has_patches or not is_ascii
            ),
        )


def remove_outputs(directory: Path) -> None:
    """Remove the outputs of a file that no longer counts, so that they are not loaded twice."""
    with suppress(OSError):
        for name in (ACCEPTED_FILE_NAME, QUARANTINE_FILE_NAME):
            (directory / name).unlink()
        directory.rmdir()


def _iter_accepted_with_origins(result: ValidationResult) -> Iterator[pl.DataFrame]:
    """Yield the accepted rows with `dq_origin`, which is null unless a patch covers the row."""
    origin = pl.lit(None, pl.String)
    if isinstance(result, InMemoryResult) and result.patched_lines:
        is_patched = pl.col(LINE).is_in(result.patched_lines)
        origin = pl.when(is_patched).then(format_origin(pl.lit(result.delivery_id), pl.col(LINE)))
    for rows in result.iter_accepted_rows():
        yield rows.with_columns(origin.alias(ORIGIN)).drop(LINE)


def _merge_into_existing(
    existing: ExistingOutputs,
    accepted_blocks: list[pl.DataFrame],
    quarantined_blocks: list[pl.DataFrame],
) -> tuple[list[pl.DataFrame], list[pl.DataFrame]]:
    """Return the new blocks together with the existing rows that they do not replace."""
    new_origins = [
        origin
        for rows in (*accepted_blocks, *quarantined_blocks)
        for origin in rows[ORIGIN].drop_nulls()
    ]
    all_accepted = [existing.read_accepted_rows(new_origins), *accepted_blocks]
    all_quarantined = [existing.read_quarantined_rows(new_origins), *quarantined_blocks]
    quarantined_rows = pl.concat([rows.cast(pl.String) for rows in all_quarantined], how="diagonal")
    return all_accepted, [quarantined_rows.sort(pl.col(LINE).cast(pl.UInt32, strict=False))]


def _extract_origins(
    blocks: Iterable[pl.DataFrame], row_indexes: dict[str, int]
) -> Iterator[pl.DataFrame]:
    """Yield `blocks` without `dq_origin`, and record each origin's row index in `row_indexes`."""
    offset = 0
    for rows in blocks:
        origins = rows.select(ORIGIN).with_row_index(offset=offset).drop_nulls()
        row_indexes.update(origins.select(ORIGIN, "index").iter_rows())
        offset += rows.height
        yield rows.drop(ORIGIN)
