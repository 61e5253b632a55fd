"""Reads a quarantine file that this package wrote as the rows that it holds."""

from dataclasses import replace

import polars as pl
import pyarrow as pa

from kiosko_dq.readers.spool import Spool
from kiosko_dq.table import dq_columns
from kiosko_dq.table.dictionary_column import to_batch_column
from kiosko_dq.table.formula_escaping import unescape_formulas
from kiosko_dq.table.table import Block, Table, make_unique_names, normalize_column_name

_METADATA_COLUMNS = (
    dq_columns.ORIGIN,
    dq_columns.RULES,
    dq_columns.ORIGINAL_CELLS,
    dq_columns.READ_OPTIONS,
    dq_columns.RAW_TEXT,
    dq_columns.LINE,
    dq_columns.REASONS,
)
_METADATA_SCHEMA = pl.Schema(dict.fromkeys(_METADATA_COLUMNS, pl.String))
# A spreadsheet user may have changed the case or the punctuation of the names.
_METADATA_COLUMNS_BY_KEY = {normalize_column_name(name): name for name in _METADATA_COLUMNS}


def restore_quarantined_rows(table: Table) -> Table:
    """Unescape the cells of a quarantine file, and move its `dq_` columns to `quarantine_metadata`.

    Any other table is returned unchanged.
    """
    header = [
        _METADATA_COLUMNS_BY_KEY.get(normalize_column_name(name), name) for name in table.header
    ]
    data_indices = [index for index, name in enumerate(header) if not name.startswith("dq_")]
    if not data_indices or {dq_columns.REASONS, dq_columns.ORIGIN}.isdisjoint(header):
        return table
    is_csv = table.read_options.separator is not None
    column_names_by_header = dict(zip(header, table.column_names, strict=True))

    def unescape_text(text: pl.Series) -> pl.Series:
        return unescape_formulas(text) if is_csv else text

    def read_column(block: Block, column_name: str | None) -> pl.Series:
        if column_name is None:
            return pl.repeat("", len(block), eager=True)
        return unescape_text(block.get_column(column_name).to_series())

    data_header = pl.Series([table.header[index] for index in data_indices], dtype=pl.String)
    restored_header = tuple(unescape_text(data_header))
    restored_names = make_unique_names(restored_header)
    batches = Spool()
    metadata_frames = [_METADATA_SCHEMA.to_frame()]
    for block in table.iter_blocks():
        columns = [
            to_batch_column(read_column(block, table.column_names[index])) for index in data_indices
        ]
        columns.append(block.batch[dq_columns.LINE])
        batches.append(pa.record_batch(columns, names=[*restored_names, dq_columns.LINE]))
        metadata = pl.DataFrame(
            {
                name: read_column(block, column_names_by_header.get(name))
                for name in _METADATA_COLUMNS
            }
        )
        trimmed_columns = pl.exclude(dq_columns.RAW_TEXT).str.strip_chars()
        metadata_frames.append(metadata.with_columns(trimmed_columns))
    return replace(
        table,
        column_names=restored_names,
        header=restored_header,
        batches=batches,
        quarantine_metadata=pl.concat(metadata_frames),
    )
