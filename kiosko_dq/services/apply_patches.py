"""Applies patches, from an edited quarantine file or from the page, to their deliveries."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.deduplication.stored_rows import mark_as_accepted
from kiosko_dq.delivery.history import History
from kiosko_dq.delivery.model import Delivery, Patch
from kiosko_dq.errors import ReadError, StorageError
from kiosko_dq.export.output_directory import ExistingOutputs
from kiosko_dq.patches.cell_changes import normalize_edited_cells
from kiosko_dq.patches.patch_file import DeliveryPatches, parse_patch_file
from kiosko_dq.review.cell_edits import describe_patches, validate_edited_cells
from kiosko_dq.ruleset.decisions import Decision
from kiosko_dq.services.commits import get_current_time
from kiosko_dq.services.delivery_lookup import get_delivery_state
from kiosko_dq.services.history_loader import load_history
from kiosko_dq.services.ingestion import (
    CheckOptions,
    ReceivedFile,
    build_file_batches,
    reload_run_file,
)
from kiosko_dq.services.line_references import find_marked_lines
from kiosko_dq.services.revalidation import load_run_options
from kiosko_dq.services.validate_deliveries import ValidationRequest, stage_validation
from kiosko_dq.storage.patch_origins import restore_origins
from kiosko_dq.storage.records import compute_options_digest
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.table import dq_columns
from kiosko_dq.table.reading import AUTO_DETECT
from kiosko_dq.table.table import Table
from kiosko_dq.validation.batch import validate_batch
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.in_memory_result import InMemoryResult, split_batch_results
from kiosko_dq.validation.result import select_source_columns
from kiosko_dq.validation.row_filters import IS_QUARANTINED

PATCH_CHOICE = "fix"
"""The `choice` and the `kind` of a patch's entry in the decision log."""
# A decision on a misspelling changes one cell of a saved row. More mean that it is another row.
_MAX_DIFFERING_CELLS = 1

type CellEdits = Mapping[str, Mapping[int, Mapping[str, str]]]
"""The new text of cells, by delivery id, line and column."""


@dataclass(frozen=True)
class PatchedDelivery:
    """A delivery after some patches were applied to it."""

    result: InMemoryResult
    """The result of the whole delivery, with all its patches."""
    lines: Sequence[int]
    """The lines that these patches hold."""
    run_id: str
    superseded_run_ids: Sequence[str] = ()
    is_unchanged: bool = False
    """Whether the active run had these patches already, so that no new run was staged."""


@dataclass(frozen=True)
class _PendingPatch:
    """Patches that are known to fit their delivery, and are not staged yet."""

    patches: Sequence[Patch]
    request: ValidationRequest
    options: CheckOptions
    run: Run | None
    """The delivery's active run, if it is saved."""

    @property
    def lines(self) -> list[int]:
        return [patch.line for patch in self.patches]


def stage_patch_file(
    transaction: Transaction,
    file: ReceivedFile,
    options: CheckOptions,
    output_directory: Path | None = None,
) -> list[PatchedDelivery]:
    """Stage a run for each delivery that the edited quarantine file `file` has rows of.

    If any row does not fit its delivery, this raises ReadError and stages nothing.
    """
    snapshot = transaction.snapshot
    contract = options.rule_set.contract
    table = file.delivery.original_table
    if table.quarantine_metadata is not None:
        has_origins = (table.quarantine_metadata[dq_columns.ORIGIN] != "").any()
        if not has_origins:
            table = restore_origins(table, snapshot.list_patchable_runs(contract.name))
    load_cells = cache(partial(_load_flagged_cells, snapshot))
    groups = parse_patch_file(table, contract, options.read_options, load_cells)
    pending_patches = [_prepare_patch(snapshot, file, group, options) for group in groups]
    delivery_ids = [group.delivery_id for group in groups]
    existing_outputs = ExistingOutputs.from_directory(output_directory, delivery_ids)
    return [_stage_patch(transaction, pending, existing_outputs) for pending in pending_patches]


def stage_cell_edits(transaction: Transaction, edits: CellEdits) -> None:
    """Stage the same patches that a quarantine file with these `edits` would.

    Raises ReadError if an edited cell is invalid.
    """
    snapshot = transaction.snapshot
    pending_patches = []
    for delivery_id, edited_cells in edits.items():
        run = get_delivery_state(snapshot, delivery_id).active_run
        if run is None:
            raise StorageError("The file of these rows has been replaced or deleted.")
        original_cells = _load_flagged_cells(snapshot, delivery_id)
        if missing_lines := edited_cells.keys() - original_cells.keys():
            raise StorageError(
                f"Line {min(missing_lines)} of {run.record.file_name} was fixed meanwhile."
            )
        options = load_run_options(snapshot, run)
        changed_cells = normalize_edited_cells(
            original_cells, edited_cells, options.rule_set.contract, run.summary["reading"]
        )
        patches = [
            Patch(line, original_cells[line], cells) for line, cells in changed_cells.items()
        ]
        if patches:
            group = DeliveryPatches(delivery_id, patches, AUTO_DETECT)
            pending_patches.append(_prepare_patch(snapshot, None, group, options))
    for pending in pending_patches:
        patched_delivery = _stage_patch(transaction, pending, None)
        validate_edited_cells(patched_delivery.result, pending.patches)


def isolate_lines(result: InMemoryResult, lines: Collection[int]) -> InMemoryResult:
    """Return the part of one delivery's `result` that is on `lines`."""
    row_indexes = result.delivery.get_line_numbers().is_in(list(lines)).arg_true()
    return split_batch_results(result.validation.isolate_rows(row_indexes))[0]


def _load_flagged_cells(snapshot: Snapshot, delivery_id: str) -> dict[int, dict[str, str]]:
    """Return the current cells of each flagged row, by line. Empty if the delivery is not saved."""
    run = get_delivery_state(snapshot, delivery_id).run
    cells_by_line: dict[int, dict[str, str]] = {}
    for rows in run.iter_flagged_rows(pl.lit(True)) if run else ():
        row_cells = select_source_columns(rows).to_dicts()
        cells_by_line.update(zip(rows[dq_columns.LINE], row_cells, strict=False))
    return cells_by_line


def _prepare_patch(
    snapshot: Snapshot,
    patch_file: ReceivedFile | None,
    group: DeliveryPatches,
    options: CheckOptions,
) -> _PendingPatch:
    """Return the delivery with `group` applied, or raise ReadError if the patches do not fit it.

    If the delivery is not saved, it consists of the rows of `patch_file` alone.
    """
    state = get_delivery_state(snapshot, group.delivery_id)
    if state.replaced_by:
        raise ReadError(f"These rows are of a file that run {state.replaced_by} has replaced.")
    if state.run:
        try:
            saved_file = reload_run_file(state.run)
        except StorageError as error:
            raise ReadError(str(error)) from error
        _verify_patches(saved_file.delivery, group.patches, options.rule_set.contract)
        delivery = saved_file.delivery.apply_patches(group.patches)
        delivery = find_marked_lines(snapshot.catalog, state.current_runs[0]).apply_to(delivery)
        if not delivery.get_line_numbers().is_in([patch.line for patch in group.patches]).any():
            raise ReadError(f"A later file has replaced these rows of {delivery.name}.")
        file = replace(saved_file, delivery=delivery)
        read_options = state.run.record.read_options
    elif state.current_runs:
        run_id = state.current_runs[0].id
        raise ReadError(snapshot.damage_messages.get(run_id, f"Run {run_id} is damaged."))
    else:
        assert patch_file is not None
        delivery = Delivery.from_patches(
            patch_file.file.name, group.delivery_id, group.patches, patch_file.delivery.arrival_time
        )
        file = ReceivedFile(patch_file.file, delivery)
        read_options = group.read_options.with_defaults(options.read_options)
    request = ValidationRequest(file, state.current_runs)
    return _PendingPatch(
        group.patches, request, replace(options, read_options=read_options), state.run
    )


def _stage_patch(
    transaction: Transaction, pending: _PendingPatch, existing_outputs: ExistingOutputs | None
) -> PatchedDelivery:
    snapshot = transaction.snapshot
    run = pending.run
    options = pending.options
    result = _validate_patch(snapshot, pending, options, existing_outputs)
    if run and not _has_options(run, options):
        # The current rules may accept the patched rows, but must not quarantine any others.
        quarantined_lines = pl.concat(run.iter_flagged_rows(IS_QUARANTINED))[dq_columns.LINE]
        if not result.get_quarantined_lines().is_in([*quarantined_lines, *pending.lines]).all():
            options = load_run_options(snapshot, run)
            result = _validate_patch(snapshot, pending, options, None)

    has_same_edits = run and _list_edits(run.read_patches()) == _list_edits(result.delivery.patches)
    if run and has_same_edits and _has_options(run, options):
        return PatchedDelivery(result, pending.lines, run.id, is_unchanged=True)
    (validated,) = stage_validation(transaction, [pending.request], result.validation, options)
    assert validated.run is not None
    if run:
        _log_patch(transaction, run, validated.run, pending.patches)
    superseded_ids = sorted(validated.run.inputs.replaces)
    return PatchedDelivery(validated.result, pending.lines, validated.run.id, superseded_ids)


def _has_options(run: Run, options: CheckOptions) -> bool:
    digest = compute_options_digest(options.rule_set, options.tolerance, options.read_options)
    return run.record.options_digest == digest


def _list_edits(patches: Sequence[Patch]) -> list[tuple[int, Mapping[str, str], bool]]:
    ordered_patches = sorted(patches, key=lambda patch: patch.line)
    return [(patch.line, patch.changes, patch.chosen) for patch in ordered_patches]


def _validate_patch(
    snapshot: Snapshot,
    pending: _PendingPatch,
    options: CheckOptions,
    existing_outputs: ExistingOutputs | None,
) -> InMemoryResult:
    request = pending.request
    ((_, statistics),) = build_file_batches([request.file], options)
    assert statistics is not None
    history = load_history(snapshot, statistics, request.list_displaced_run_ids(snapshot))
    delivery = request.file.delivery
    if existing_outputs and not delivery.is_complete and statistics.contract.compares_keys:
        history = _add_output_rows(
            history, existing_outputs, delivery.id, pending.lines, statistics.contract
        )
    validation = validate_batch(HistoryComparison(statistics, history), options.tolerance)
    return split_batch_results(validation)[0]


def _add_output_rows(
    history: History,
    outputs: ExistingOutputs,
    delivery_id: str,
    lines: Sequence[int],
    contract: Contract,
) -> History:
    """Return `history` with the rows of an unsaved original's `accepted.parquet` as candidates."""
    rows = outputs.read_accepted_rows([f"{delivery_id}-L{line}" for line in lines])
    if rows.is_empty():
        return history
    candidate_rows = rows.with_columns(
        pl.lit("a row of accepted.parquet").alias(dq_columns.FILE),
        pl.lit(delivery_id).alias(dq_columns.DELIVERY),
        pl.lit(None, pl.UInt32).alias(dq_columns.LINE),
        pl.lit("").alias(dq_columns.RUN),
    )
    candidate_rows = mark_as_accepted(candidate_rows, contract)
    return replace(
        history,
        candidate_rows=pl.concat([history.candidate_rows, candidate_rows], how="diagonal_relaxed"),
    )


def _verify_patches(delivery: Delivery, patches: Sequence[Patch], contract: Contract) -> None:
    """Raise ReadError unless each patch was made from the row that `delivery` has on its line.

    A copy of the file with another title above its header has the same rows on other lines.
    """
    if not delivery.is_complete:
        return
    table = delivery.original_table
    patched_lines = [patch.line for patch in patches]
    block = table.take_rows(_get_line_numbers(table).is_in(patched_lines).arg_true())
    row_cells = block.to_frame(table.column_names).to_dicts()
    cells_by_line = dict(zip(block.get_line_numbers(), row_cells, strict=True))
    earlier_changes = {patch.line: patch.changes for patch in delivery.patches}
    # In a quarantine file, a blank in these columns has the value of its order's first line.
    inherited_columns = TypedTable(table, contract).order_fields
    for patch in patches:
        saved_cells = cells_by_line.get(patch.line, {})
        differing_columns = [
            name
            for name, text in patch.was.items()
            if saved_cells.get(name, "").split() != text.split()
            and (name not in inherited_columns or saved_cells.get(name, "").strip())
            and name not in earlier_changes.get(patch.line, {})
        ]
        if not saved_cells or len(differing_columns) > _MAX_DIFFERING_CELLS:
            raise ReadError(
                f"Line {patch.line} of the saved {delivery.name} is not the row that this file has "
                "for it. Download its quarantined rows again, and fix those."
            )


def _get_line_numbers(table: Table) -> pl.Series:
    blocks = [block.get_line_numbers() for block in table.iter_blocks()]
    return pl.concat([pl.Series(dtype=pl.UInt32), *blocks])


def _log_patch(
    transaction: Transaction, old_run: Run, new_run: Run, patches: Sequence[Patch]
) -> None:
    """Add `patches` to the decision log, with all that is needed to undo them."""
    effective_patches = [patch for patch in patches if patch.changes or patch.chosen]
    lines = tuple(patch.line for patch in effective_patches)
    if not lines:
        return
    decision = Decision(
        item=f"{PATCH_CHOICE}-{new_run.id}",
        choice=PATCH_CHOICE,
        kind=PATCH_CHOICE,
        text=describe_patches(old_run.record.file_name, effective_patches),
        by=transaction.user,
        at=get_current_time(),
        lines=lines,
        run=old_run.id,
        pair=(old_run.delivery_id,),
        previous_patches=tuple(
            asdict(patch) for patch in old_run.read_patches() if patch.line in lines
        ),
    )
    transaction.add_decisions(new_run.record.source, [decision])
