"""Recognizes a delivery that is already saved, in whichever file it arrives again."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from kiosko_dq.delivery.model import Delivery, find_date_in_name
from kiosko_dq.errors import StorageError
from kiosko_dq.services.ingestion import ReceivedFile, reload_run_file
from kiosko_dq.storage.catalog import RunEntry
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.snapshot import Snapshot


@dataclass(frozen=True)
class DeliveryState:
    """What is saved of one delivery. By default, nothing is."""

    current_runs: Sequence[RunEntry] = ()
    """Its runs that are not superseded, the active one first. Any other is a blocked run."""
    run: Run | None = None
    """The active run or, if the delivery was replaced, its last run. None if that is damaged."""
    replaced_by: str | None = None
    """The id of the run of another delivery that has replaced this one."""

    @property
    def active_run(self) -> Run | None:
        """The run that counts, or None if the delivery is not saved, replaced or damaged."""
        return None if self.replaced_by else self.run


def get_delivery_state(snapshot: Snapshot, delivery_id: str) -> DeliveryState:
    """Return the runs of `delivery_id` that count, or the id of the run that replaced it."""
    catalog = snapshot.catalog
    entries = catalog.list_delivery_runs(delivery_id)
    current_runs = [entry for entry in entries if entry.id not in catalog.successors]
    current_runs.sort(key=lambda entry: not entry.is_active)
    replaced_by = None
    if entries and not current_runs:
        replaced_by = catalog.find_successor(entries[-1].id)
    if not current_runs and not replaced_by:
        return DeliveryState()
    run = None
    with suppress(StorageError):
        run = snapshot.open_run(current_runs[0].id if current_runs else entries[-1].id)
    return DeliveryState(current_runs, run, replaced_by)


def get_delivery_states(snapshot: Snapshot, files: Sequence[ReceivedFile]) -> list[DeliveryState]:
    """Return the state of the delivery in each of `files`.

    Hashing takes long, so a file's bytes are hashed only if a saved file has the same size, and its
    rows only if a saved delivery has the same row count.
    """
    runs = snapshot.catalog.runs
    if runs.is_empty():
        return [DeliveryState()] * len(files)
    possible_ids = list_possibly_saved_ids((file.delivery for file in files), runs)
    saved_ids = set(runs.filter(pl.col("delivery").is_in(possible_ids))["delivery"])
    ids_by_content = _match_file_contents(files, runs)

    states = []
    for index, file in enumerate(files):
        delivery_id = ids_by_content.get(index)
        if saved_ids and file.delivery.has_id_in(saved_ids):
            delivery_id = file.delivery.id
        states.append(get_delivery_state(snapshot, delivery_id) if delivery_id else DeliveryState())
    return states


def list_possibly_saved_ids(deliveries: Iterable[Delivery], runs: pl.DataFrame) -> list[str]:
    """Return the ids of `deliveries`, but for those whose row count matches none of `runs`."""
    row_count_prefixes = set(runs["delivery"].str.split("x").list.first().unique())
    return [
        delivery.id
        for delivery in deliveries
        if delivery.assigned_id or f"R{delivery.original_table.row_count}" in row_count_prefixes
    ]


def apply_saved_state(file: ReceivedFile, state: DeliveryState) -> ReceivedFile:
    """Return `file` with the delivery id and the patches that `state` has for it.

    It returns `file` itself if that changes nothing.
    """
    if not state.current_runs:
        return file
    delivery = replace(file.delivery, assigned_id=state.current_runs[0].delivery)
    patches = state.run.read_patches() if state.run else ()
    is_marked = state.run and (state.run.record.withdrawn_lines or state.run.record.duplicate_lines)
    if not (patches or is_marked):
        return file if delivery.id == file.delivery.id else replace(file, delivery=delivery)
    assert state.run is not None
    if state.run.record.is_complete and state.run.record.sha256 != file.file.sha256:
        # Patches and marks refer to the lines of the saved copy, and another may have other lines.
        file = reload_run_file(state.run)
        delivery = replace(delivery, original_table=file.delivery.original_table)
    return replace(file, delivery=delivery.apply_patches(patches))


def _match_file_contents(files: Sequence[ReceivedFile], runs: pl.DataFrame) -> dict[int, str]:
    """Return the delivery that was saved from the same bytes and sheet, by index in `files`.

    Such a file can have another table hash than before, because it is read with other options.
    """
    saved_sizes = set(runs["fingerprint"].str.split("-").list.first().unique())
    keys_by_index = {
        index: (file.file.fingerprint, file.delivery.original_table.read_options.sheet)
        for index, file in enumerate(files)
        if not file.read_error and str(file.file.size) in saved_sizes
    }
    fingerprints = [fingerprint for fingerprint, _ in keys_by_index.values()]
    is_empty_file = pl.col("delivery").str.starts_with("R0x")
    matching_runs = runs.filter(
        pl.col("fingerprint").is_in(fingerprints), "is_complete", ~is_empty_file
    )
    saved_files = matching_runs["fingerprint", "sheet", "file", "delivery"].rows()
    delivery_ids = {}
    for index, key in keys_by_index.items():
        delivery = files[index].delivery
        name_date = delivery.file_name_date if delivery.is_dated_by_name else None
        for fingerprint, sheet, name, delivery_id in saved_files:
            if (fingerprint, sheet) == key and name_date in (None, find_date_in_name(name)):
                delivery_ids[index] = delivery_id
    return delivery_ids
