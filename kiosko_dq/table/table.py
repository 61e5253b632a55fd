"""A file's cells as unparsed text, in blocks, with every physical line accounted for."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from kiosko_dq.table.dictionary_column import DictionaryColumn, to_batch_column
from kiosko_dq.table.dq_columns import LINE, is_dq_column
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.series import to_text

MALFORMED_ROWS_SCHEMA = pl.Schema(
    {"row": pl.UInt32, "line": pl.UInt32, "text": pl.String, "reason": pl.String}
)
SKIPPED_LINES_SCHEMA = pl.Schema({"line": pl.UInt32, "text": pl.String, "reason": pl.String})
MULTILINE_ROWS_SCHEMA = pl.Schema({"line": pl.UInt32, "last_line": pl.UInt32})

BLOCK_CELLS = 2_000_000
"""The target size of a block, which bounds the memory that one thread needs."""


@lru_cache(maxsize=10_000)
def normalize_column_name(name: str) -> str:
    """Return the key by which column names match: `name` without case, spaces or punctuation."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-.\ufeff\u200b]+", "", folded) or folded


def make_unique_names(header: Iterable[str]) -> tuple[str, ...]:
    """Number the empty, repeated and reserved names in `header`, so that no column is hidden."""
    unique_names: dict[str, None] = {}
    for column_number, header_name in enumerate(header, 1):
        base_name = header_name or f"column_{column_number}"
        name = base_name
        occurrence = 1
        while name in unique_names or is_dq_column(name):
            occurrence += 1
            name = f"{base_name} ({occurrence})"
        unique_names[name] = None
    return tuple(unique_names)


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table. A malformed line is a row of empty cells."""

    batch: pa.RecordBatch
    """The table's columns as text, and `dq_line`."""
    first_row: int = 0
    """The index of the block's first row in its table."""

    def __len__(self) -> int:
        return int(self.batch.num_rows)

    def get_column(self, column_name: str) -> DictionaryColumn:
        return DictionaryColumn.from_arrow(self.batch.column(column_name))

    def get_line_numbers(self) -> pl.Series:
        return pl.Series(LINE, self.batch.column(LINE))

    def to_frame(self, column_names: Iterable[str]) -> pl.DataFrame:
        """Return the text of `column_names`, with one entry for each row."""
        return pl.DataFrame({name: self.get_column(name).to_series() for name in column_names})


@dataclass(frozen=True)
class Table:
    """The result of reading one file. Row indices start at 0, and physical line numbers at 1."""

    name: str
    column_names: tuple[str, ...]
    """The names of the columns, made unique."""
    header: tuple[str, ...]
    """The same names, as the file wrote them."""
    batches: Sequence[pa.RecordBatch]
    """One record batch for each block. A large table loads them from disk on access."""
    batch_sizes: tuple[int, ...]
    """The number of rows in each batch."""
    line_count: int
    malformed_rows: pl.DataFrame = field(default_factory=MALFORMED_ROWS_SCHEMA.to_frame)
    """The rows whose line could not be split into the header's columns."""
    skipped_lines: pl.DataFrame = field(default_factory=SKIPPED_LINES_SCHEMA.to_frame)
    """The lines that are neither the header nor part of a row."""
    multiline_rows: pl.DataFrame = field(default_factory=MULTILINE_ROWS_SCHEMA.to_frame)
    """The rows that have a line break inside a quoted cell."""
    read_options: Reading = AUTO_DETECT
    """How the file was read. Only formats that store typed numbers set `decimal`."""
    sheet_names: tuple[str, ...] = ()
    has_1904_serials: bool = False
    """True for a workbook in which a date without a date format counts its days from 1904."""
    is_ascii: bool = False
    lacks_final_newline: bool = False
    """True for delimited text whose last row has no line ending, and so may be truncated."""
    quarantine_metadata: pl.DataFrame | None = None
    """The `dq_` columns of each row, if the file is a quarantine file that this package wrote."""

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, name: str = "frame") -> Table:
        """Convert `frame` to text, numbering its lines as if it were saved under a header."""
        column_names = make_unique_names(frame.columns)
        rows_per_block = max(1, BLOCK_CELLS // max(1, frame.width))
        batches = [
            _to_text_batch(frame.slice(start, rows_per_block), column_names, first_line=start + 2)
            for start in range(0, frame.height, rows_per_block)
        ]
        return cls(
            name=name,
            column_names=column_names,
            header=tuple(frame.columns),
            batches=batches,
            batch_sizes=tuple(batch.num_rows for batch in batches),
            line_count=frame.height + 1,
            read_options=Reading(header_line=1, decimal="point"),
        )

    @property
    def row_count(self) -> int:
        return sum(self.batch_sizes)

    def iter_blocks(self) -> Iterator[Block]:
        first_rows = accumulate(self.batch_sizes, initial=0)
        for batch, first_row in zip(self.batches, first_rows, strict=False):
            yield Block(batch, first_row)

    def iter_selected_blocks(self, row_indices: pl.Series) -> Iterator[Block]:
        """Yield the rows at the ascending `row_indices`, renumbered, in at least one block."""
        # A few scattered rows do not justify one block for each block that they come from.
        if len(row_indices) * len(self.column_names) <= BLOCK_CELLS // 2:
            return iter([self.take_rows(row_indices)])
        return self._take_from_batches(row_indices)

    def take_rows(self, row_indices: pl.Series) -> Block:
        """Return the rows at the ascending `row_indices` as one block."""
        empty_batch = self.make_empty_block().batch
        schema = empty_batch.schema
        batches = [
            block.batch.select(schema.names).cast(schema)
            for block in self._take_from_batches(row_indices)
        ]
        return Block(pa.concat_batches([empty_batch, *batches]))

    def _take_from_batches(self, row_indices: pl.Series) -> Iterator[Block]:
        indices = row_indices.to_numpy().astype(np.int64)
        batch_offsets = np.array([0, *accumulate(self.batch_sizes)])
        boundaries = np.searchsorted(indices, batch_offsets)
        for batch_index, (start, stop) in enumerate(pairwise(boundaries)):
            if stop > start:
                indices_in_batch = indices[start:stop] - batch_offsets[batch_index]
                yield Block(self.batches[batch_index].take(indices_in_batch), int(start))

    def make_empty_block(self) -> Block:
        text_fields = [(name, pa.large_string()) for name in self.column_names]
        return Block(pa.RecordBatch.from_pylist([], pa.schema([*text_fields, (LINE, "uint32")])))

    def get_well_formed_mask(self, block: Block) -> pl.Series:
        """Return whether each row of `block` comes from a line that could be split into cells."""
        malformed_indices = self.malformed_rows["row"].to_numpy()
        row_range = [block.first_row, block.first_row + len(block)]
        start, stop = np.searchsorted(malformed_indices, row_range)
        is_well_formed = np.ones(len(block), bool)
        is_well_formed[malformed_indices[start:stop] - block.first_row] = False
        return pl.Series(is_well_formed)


def _to_text_batch(
    frame: pl.DataFrame, column_names: Sequence[str], first_line: int
) -> pa.RecordBatch:
    """Convert a typed frame to text, so that it is validated exactly as a CSV file is."""
    columns = [to_batch_column(to_text(column)) for column in frame]
    line_numbers = np.arange(first_line, first_line + frame.height, dtype=np.uint32)
    return pa.record_batch([*columns, line_numbers], names=[*column_names, LINE])
