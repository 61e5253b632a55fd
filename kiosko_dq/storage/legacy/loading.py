"""Opens and indexes a directory of format 1 or 2 as a commit that has one run."""

from contextlib import suppress
from functools import partial

import polars as pl

from kiosko_dq.errors import StorageError
from kiosko_dq.storage.catalog import Catalog, IndexedRun
from kiosko_dq.storage.checksums import DamagedFileError
from kiosko_dq.storage.legacy.format_1 import Format1Run
from kiosko_dq.storage.legacy.format_2 import Format2Run
from kiosko_dq.storage.legacy.run_directory import LegacyMetadata, read_legacy_metadata
from kiosko_dq.storage.records import DeletedRun
from kiosko_dq.storage.stored_run import HomeReader
from kiosko_dq.table.dq_columns import RUN


def index_legacy_directory(reader: HomeReader, name: str) -> IndexedRun | DeletedRun:
    """Return what the catalog needs of the directory `name`. Raises DamagedFileError."""
    metadata = read_legacy_metadata(reader.home / "runs" / name)
    if isinstance(metadata, DeletedRun):
        return metadata
    record = metadata.record
    counts = metadata.to_counts_frame()
    # The reader records a failure, and the run is then reported as damaged.
    with suppress(StorageError):
        if metadata.format == 2:
            counts = Format2Run(reader, metadata).subtract_discounts(counts)
        else:
            run = Format1Run(reader, metadata)
            counts = run.compute_counts_with_amounts()
            earlier_rows = run.read_earlier_rows()
            if earlier_rows.height and not metadata.is_patch_run:
                # The accepted digest of a run of format 1 is its id.
                depends_on = {run_id: run_id for run_id in earlier_rows[RUN].unique().sort()}
                record = record.model_copy(update={"depends_on": depends_on})
    return IndexedRun(record, counts, name, metadata.format, metadata.is_patch_run)


def open_legacy_run(reader: HomeReader, run_id: str, catalog: Catalog) -> Format2Run:
    """Return the run in the directory `run_id`. Raises StorageError if it is damaged."""
    directory = reader.home / "runs" / run_id
    with reader.report_damage(run_id, directory):
        metadata = read_legacy_metadata(directory)
        if not isinstance(metadata, LegacyMetadata):
            raise DamagedFileError(directory, "holds a deleted run")
    if metadata.format == 1:
        return Format1Run(reader, metadata, partial(_list_partition_runs, reader, catalog))
    return Format2Run(reader, metadata)


def _list_partition_runs(reader: HomeReader, catalog: Catalog, run: Format1Run) -> list[Format1Run]:
    """Return the runs of format 1 that share a partition with `run`, in the order saved.

    Of the patch runs, only those that still count are included.
    """
    source = catalog.current_names.get(run.record.source, run.record.source)
    is_superseded_patch_run = pl.col("resubmitted") & pl.col("id").is_in(list(catalog.successors))
    counts = catalog.all_counts.filter(~is_superseded_patch_run, format=1, contract=source)
    shared_counts = counts.join(run.counts, ["store", "day"], "semi", nulls_equal=True)
    run_ids = shared_counts.sort("saved_at")["id"].unique(maintain_order=True)
    runs = [open_legacy_run(reader, run_id, catalog) for run_id in run_ids]
    return [other_run for other_run in runs if isinstance(other_run, Format1Run)]
