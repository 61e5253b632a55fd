"""Turns input files into deliveries and batch statistics.

These steps need no other file and no saved run, so the workers of a cluster can run them.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import groupby

import polars as pl

from kiosko_dq.delivery.batch_statistics import (
    BatchStatistics,
    build_unreadable_statistics,
    compute_batch_statistics,
)
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.errors import ContractError, ReadError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers.prefetch import read_tables
from kiosko_dq.readers.reader import ProgressCallback, ignore_progress, read_table_for_contract
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.run import Run
from kiosko_dq.table.reading import AUTO_DETECT, DateOrder, Reading
from kiosko_dq.table.table import Table
from kiosko_dq.table.time_zones import load_zone
from kiosko_dq.table.timestamps import parse_timestamps
from kiosko_dq.validation.row_outcomes import validate_tolerance

OWN_HISTORY_NOTE = (
    "This file is also in the trusted history. Its prices are compared only with those of other "
    "files, because no file is its own baseline."
)
# The timestamp parser would take a short number for a spreadsheet's serial date.
_SHORT_NUMBER = re.compile(r"[\d.,]{1,7}")


@dataclass(frozen=True)
class CheckOptions:
    """The options that all the files of one check share."""

    rule_set: RuleSet
    as_of: datetime | str | None = "now"
    """The arrival time, or `now`, `modified` (each file's modification time) or `unknown`."""
    read_options: Reading = AUTO_DETECT
    tolerance: float | None = None
    """The price tolerance. By default it is the contract's."""
    writes_rows: bool = False
    """Whether the accepted rows will be written, so that parsed columns are worth caching."""

    def resolve_defaults(self) -> CheckOptions:
        """Return these options with a fixed time for `now`, and the tolerance filled in.

        Raises ContractError for an invalid option, so call it before any file is read.
        """
        contract = self.rule_set.contract
        as_of = self.as_of
        if as_of != "modified":
            as_of = resolve_arrival_time(as_of, contract.time_zone)
        tolerance = contract.prices.tolerance if self.tolerance is None else self.tolerance
        return replace(self, as_of=as_of, tolerance=validate_tolerance(tolerance))


@dataclass(frozen=True)
class ReceivedFile:
    """An input file with its delivery. If it could not be read, the delivery has no rows."""

    file: InputFile
    delivery: Delivery
    read_error: ReadError | None = None
    original_commit: str | None = None
    """The commit that stores `file`, if it was read from a saved run."""

    @property
    def is_accessible(self) -> bool:
        """False for a path that cannot be opened, which leaves nothing to save."""
        try:
            return self.file.size >= 0
        except ReadError:
            return False

    @property
    def is_patch_file(self) -> bool:
        """Whether this is a quarantine file that has been sent back with at least one row."""
        table = self.delivery.original_table
        return table.quarantine_metadata is not None and table.row_count > 0


FileBatch = tuple[list[ReceivedFile], BatchStatistics | None]
"""Files that were scanned as one table, and their statistics. A patch file is alone and has None,
because it is scanned later, as part of the delivery that it patches."""


def build_received_file(
    file: InputFile, options: CheckOptions, table_or_error: Table | ReadError
) -> ReceivedFile:
    """Return `file` with its delivery, given the outcome of reading it."""
    contract = options.rule_set.contract
    read_error = None
    if isinstance(table_or_error, ReadError):
        read_error = table_or_error
        table = _make_empty_table(file.name)
    else:
        table = table_or_error

    notes = []
    requested_sheet = options.read_options.with_defaults(contract.reading).sheet
    sheet = table.read_options.sheet
    if len(table.sheet_names) > 1 and sheet != requested_sheet:
        notes.append(f"Of {len(table.sheet_names)} sheets, only {sheet} was read.")

    arrival_time = resolve_arrival_time(options.as_of, contract.time_zone, file)
    delivery = Delivery(
        table, arrival_time, notes=tuple(notes), is_dated_by_name=contract.roles.time is None
    )
    if not table.row_count:
        # With no rows to hash, every store's and every night's empty file would have one id.
        arrival_date = arrival_time.date() if arrival_time else None
        identity = repr((file.relative_path, arrival_date, table.header)).encode()
        delivery = replace(delivery, assigned_id=f"R0x{hashlib.sha256(identity).hexdigest()[:16]}")
    return ReceivedFile(file, delivery, read_error)


def read_file_batches(files: Sequence[InputFile], options: CheckOptions) -> list[FileBatch]:
    """Read `files` and return their batches. This is the task that a cluster's worker runs."""
    tables = read_tables(options.rule_set.contract, files, options.read_options)
    received_files = [
        build_received_file(file, options, table) for file, table in zip(files, tables, strict=True)
    ]
    return build_file_batches(received_files, options)


def build_file_batches(
    files: Sequence[ReceivedFile],
    options: CheckOptions,
    on_progress: ProgressCallback = ignore_progress,
) -> list[FileBatch]:
    """Return the batches of `files`, in order. Consecutive files of one layout share one."""
    batches: list[FileBatch] = []
    rule_set = options.rule_set
    files = [_mark_history_file(file, rule_set.history.files) for file in files]
    for _, grouped_files in groupby(files, _get_batch_key):
        group = list(grouped_files)
        first_file = group[0]
        if read_error := first_file.read_error:
            statistics = build_unreadable_statistics(first_file.delivery, rule_set, read_error)
            batches.append((group, statistics))
        elif _is_unapplied_patch_file(first_file):
            batches.append((group, None))
        else:
            all_statistics = compute_batch_statistics(
                [file.delivery for file in group],
                rule_set,
                read_options=options.read_options,
                on_progress=on_progress,
                cache_parsed_columns=options.writes_rows,
            )
            for statistics in all_statistics:
                file_count = len(statistics.deliveries)
                batches.append((group[:file_count], statistics))
                group = group[file_count:]
    return batches


@dataclass(frozen=True)
class _BatchKey:
    """What consecutive files must have in common to be scanned as one table."""

    header: Sequence[str]
    decimal_mark: str | None
    has_arrival_time: bool
    unique_token: int | None
    """Set for a file that must be scanned alone."""


def _get_batch_key(file: ReceivedFile) -> _BatchKey:
    table = file.delivery.table
    is_alone = not table.row_count or _is_unapplied_patch_file(file)
    return _BatchKey(
        header=table.header,
        decimal_mark=table.read_options.decimal,
        has_arrival_time=file.delivery.arrival_time is not None,
        unique_token=id(file) if is_alone else None,
    )


def _is_unapplied_patch_file(file: ReceivedFile) -> bool:
    return file.is_patch_file and not file.delivery.patches


def _mark_history_file(file: ReceivedFile, history_files: dict[str, str]) -> ReceivedFile:
    """Return `file` with its `history_file_ids`, and with a note if it has any."""
    file_ids = _find_in_trusted_history(file, history_files)
    if file_ids != file.delivery.history_file_ids:
        file = replace(file, delivery=replace(file.delivery, history_file_ids=file_ids))
    return add_delivery_note(file, OWN_HISTORY_NOTE) if file_ids else file


def _find_in_trusted_history(file: ReceivedFile, history_files: dict[str, str]) -> tuple[str, ...]:
    """Return the ids under which `file` is one of the trusted `history_files`.

    An id is a delivery id or, in a baseline saved by release 0.1, a fingerprint of the bytes.
    """
    if file.read_error:
        return ()
    # A fingerprint starts with the size, so the bytes are hashed only if some size matches.
    size_prefix = f"{file.file.size}-"
    file_ids = [
        file_id
        for file_id in history_files
        if file_id.startswith(size_prefix) and file_id == file.file.fingerprint
    ]
    delivery = file.delivery
    if delivery.is_dated_by_name:
        delivery = replace(delivery, is_dated_by_name=False)
    if delivery.has_id_in(history_files):
        file_ids.append(delivery.id)
    return tuple(file_ids)


def add_delivery_note(received_file: ReceivedFile, note: str) -> ReceivedFile:
    delivery = received_file.delivery
    if note in delivery.notes:
        return received_file
    return replace(received_file, delivery=replace(delivery, notes=(*delivery.notes, note)))


def reload_run_file(run: Run, on_progress: ProgressCallback = ignore_progress) -> ReceivedFile:
    """Read the delivery of a saved `run` again, with its patches, so that it can be revalidated."""
    record = run.record
    file = run.read_original()
    patches = tuple(run.read_patches())
    read_error = None
    if not record.is_complete:
        delivery = Delivery.from_patches(file.name, run.delivery_id, patches, record.arrival_time)
    else:
        contract = run.load_contract_file().contract
        try:
            table = read_table_for_contract(contract, file, record.read_options, on_progress)
            table = replace(table, quarantine_metadata=None)
        except ReadError as error:
            table = _make_empty_table(file.name)
            patches = ()
            read_error = error
        delivery = Delivery(table, record.arrival_time, patches, assigned_id=run.delivery_id)
    delivery = replace(
        delivery, withdrawn_lines=record.withdrawn_lines, duplicate_lines=record.duplicate_lines
    )
    return ReceivedFile(file, delivery, read_error, run.original_commit)


def _make_empty_table(name: str) -> Table:
    return Table(name, (), (), (), (), 0)


def resolve_arrival_time(
    as_of: datetime | str | None, time_zone: str, file: InputFile | None = None
) -> datetime | None:
    """Return the time that `as_of` stands for, in UTC, or None if it is unknown.

    A time with no offset is in `time_zone`. `modified` is the modification time of `file`.
    """
    # The NaT of pandas is a datetime that is not equal to itself.
    if isinstance(as_of, datetime) and as_of == as_of:
        aware_time = as_of if as_of.tzinfo else as_of.replace(tzinfo=load_zone(time_zone))
        return aware_time.astimezone(UTC)
    if as_of is None or as_of == "unknown":
        return None
    if as_of == "now":
        return datetime.now(UTC).replace(microsecond=0)
    if as_of == "modified":
        return file.modified_time if file else None
    return _parse_arrival_time(str(as_of), time_zone).astimezone(UTC)


def _parse_arrival_time(text: str, time_zone: str) -> datetime:
    error = ContractError(
        f"The arrival time {text} is not understood. "
        "Write it as 2026-08-16 09:00, or use now, modified or unknown."
    )

    def refuse_ambiguous_date() -> DateOrder:
        raise error

    times = parse_timestamps(pl.Series([text.strip()]), refuse_ambiguous_date, time_zone)
    time: datetime | None = times.item()
    if time is None or _SHORT_NUMBER.fullmatch(text):
        raise error
    return time
