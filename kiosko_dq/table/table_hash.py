"""Identifies a table by its content, whatever its file name, format, encoding or line endings."""

import hashlib
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.table.table import Table, normalize_column_name

_HASH_LENGTH = 16


def compute_table_hash(table: Table) -> str:
    """Return a hash of the cells of `table` that does not depend on the order of its columns."""
    map_columns = map_in_parallel if len(table.batch_sizes) > 1 else map
    column_digests = map_columns(partial(_hash_column, table), table.column_names)
    digest = hashlib.sha256(b"".join(sorted(column_digests)))
    digest.update(repr(table.malformed_rows["text"].to_list()).encode())
    return get_table_hash_prefix(table) + digest.hexdigest()[:_HASH_LENGTH]


def get_table_hash_prefix(table: Table) -> str:
    """Return the start of the table's hash: its row count, which rules out most matches cheaply."""
    return f"R{table.row_count}x"


def _hash_column(table: Table, column_name: str) -> bytes:
    # Bytes and lengths are hashed separately, so the result is independent of batch boundaries.
    text_digest = hashlib.sha256(normalize_column_name(column_name).encode())
    length_digest = hashlib.sha256()
    for batch in table.batches:
        cells = batch.column(column_name).cast(pa.string())
        if table.multiline_rows.height:
            cells = pc.replace_substring_regex(cells, r"\r\n?", "\n")
        _, offset_buffer, text_buffer = cells.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, 4 * cells.offset)
        text_digest.update(memoryview(text_buffer or b"")[offsets[0] : offsets[-1]])
        length_digest.update(np.diff(offsets).data)
    return text_digest.digest() + length_digest.digest()
