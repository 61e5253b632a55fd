"""Holds a large table's batches in a temporary file, so that memory does not grow with its size."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

import pyarrow as pa

from kiosko_dq.files.limits import MB

MAX_IN_MEMORY_BYTES = 16 * MB


class _FileRegion(NamedTuple):
    offset: int
    length: int


class Spool(Sequence[pa.RecordBatch]):
    """An append-only sequence of record batches. Those past `MAX_IN_MEMORY_BYTES` go to disk."""

    def __init__(self, batches: Iterable[pa.RecordBatch] = ()) -> None:
        self._entries: list[pa.RecordBatch | _FileRegion] = []
        self._total_bytes = 0
        self._file: IO[bytes] | None = None
        for batch in batches:
            self.append(batch)

    def append(self, batch: pa.RecordBatch) -> None:
        self._total_bytes += batch.get_total_buffer_size()
        if self._total_bytes <= MAX_IN_MEMORY_BYTES:
            self._entries.append(batch)
            return
        if self._file is None:
            # The file has no name, so the system removes it even if the process is killed.
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, _discard_file, self._file)
        # A memory map must start at a multiple of the allocation granularity.
        padding_bytes = -self._file.tell() % mmap.ALLOCATIONGRANULARITY
        offset = self._file.seek(self._file.tell() + padding_bytes)
        with pa.ipc.new_stream(self._file, batch.schema) as writer:
            writer.write_batch(batch)
        self._file.flush()
        self._entries.append(_FileRegion(offset, length=self._file.tell() - offset))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> pa.RecordBatch:
        entry = self._entries[index]
        if not isinstance(entry, _FileRegion):
            return entry
        assert self._file is not None
        memory_map = mmap.mmap(
            self._file.fileno(), entry.length, access=mmap.ACCESS_READ, offset=entry.offset
        )
        return pa.ipc.open_stream(pa.py_buffer(memory_map)).read_next_batch()

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (list(self),)


def _discard_file(file: IO[bytes]) -> None:
    # Closing flushes the buffer, which fails again if the disk was full.
    with suppress(OSError):
        file.close()
