"""Dictionary-encoded columns, which let a rule run once for each distinct value, not each row."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from kiosko_dq.table.series import make_false_mask, null_unless

SAMPLE_ROWS = 20_000
"""The number of leading rows from which a column's cardinality is estimated."""

# Up to this many codes, comparing every row with each code is faster than gathering bits.
_MAX_CODES_TO_COMPARE = 4


@dataclass(frozen=True)
class DictionaryColumn:
    """A column stored as its distinct `values` and, for each row, a code that indexes them."""

    values: pl.Series
    codes: pl.Series | None = None
    """Each row's index in `values`. It is None if `values` already has one entry for each row."""
    is_printable_ascii: bool = False
    """True if the values are known to be printable ASCII without `?`, so none can be damaged."""
    has_no_spaces: bool = False
    """True if the values are known to need no trimming."""

    @classmethod
    def from_arrow(cls, array: pa.Array) -> DictionaryColumn:
        """Wrap an Arrow array of text, which may be plain or dictionary-encoded."""
        codes = None
        if pa.types.is_dictionary(array.type):
            codes = pl.Series(array.indices.view(pa.uint32()))
            # The copy prevents a retained value from holding its whole block in memory.
            array = pa.concat_arrays([array.dictionary])
        text_bytes = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        min_byte = text_bytes.min(initial=ord("~"))
        is_printable_ascii = bool(
            min_byte >= ord(" ")
            and text_bytes.max(initial=0) <= ord("~")
            and not (text_bytes == ord("?")).any()
        )
        return cls(
            values=pl.Series(array),
            codes=codes,
            is_printable_ascii=is_printable_ascii,
            has_no_spaces=is_printable_ascii and bool(min_byte > ord(" ")),
        )

    @classmethod
    def from_series(cls, column: pl.Series) -> DictionaryColumn:
        """Dictionary-encode `column`. Null gets a code like any other value."""
        array = column.rechunk().to_arrow().dictionary_encode("encode")
        return cls(pl.Series(array.dictionary), pl.Series(array.indices.view(pa.uint32())))

    @classmethod
    def from_dates(cls, dates: pl.Series) -> DictionaryColumn:
        """Encode `dates` without hashing: a code is the distance from the earliest date."""
        epoch_days = dates.to_physical()
        if not epoch_days.count():
            return cls.from_series(dates)
        first_day = cast(int, epoch_days.min())
        last_day = cast(int, epoch_days.max())
        # Code 0 stands for null.
        values = pl.Series([None, *range(first_day, last_day + 1)], dtype=pl.Int32).cast(pl.Date)
        codes = (epoch_days - (first_day - 1)).fill_null(0).reinterpret(signed=False)
        return cls(values, codes)

    def with_values(self, values: pl.Series) -> DictionaryColumn:
        """Return a column with the same codes, which index `values` instead."""
        return DictionaryColumn(values, self.codes)

    def expand_to_rows(self, per_value: pl.Series) -> pl.Series:
        """Turn `per_value`, which has one result for each of `values`, into one for each row."""
        if self.codes is None:
            return per_value
        is_large_mask = per_value.dtype == pl.Boolean and len(self.codes) > SAMPLE_ROWS
        if not is_large_mask or per_value.null_count() + per_value.sum() > _MAX_CODES_TO_COMPARE:
            return per_value.gather(self.codes)
        row_mask = _match_codes(self.codes, per_value)
        if not per_value.has_nulls():
            return row_mask
        return null_unless(row_mask, ~_match_codes(self.codes, per_value.is_null()))

    def to_series(self) -> pl.Series:
        """Return the decoded column, with one entry for each row."""
        return self.expand_to_rows(self.values)

    def gather_rows(self, row_indices: pl.Series) -> pl.Series:
        """Return the values of the rows at `row_indices`."""
        if self.codes is None:
            return self.values.gather(row_indices)
        return self.values.gather(self.codes.gather(row_indices))

    def count_rows_per_value(self) -> pl.Series:
        """Return the number of rows that hold each of `values`."""
        if self.codes is None:
            return pl.Series(np.ones(len(self.values), np.int64))
        return pl.Series(np.bincount(self.codes.to_numpy(), minlength=len(self.values)))

    def normalize_text(self, missing_markers: Collection[str] = ()) -> DictionaryColumn:
        """Trim the values, compose their accents, and turn "" and `missing_markers` into null."""
        values = self.values if self.has_no_spaces else self.values.str.strip_chars()
        if not self.is_printable_ascii:
            values = values.str.normalize("NFC")
        is_missing = values.is_in(["", *missing_markers]) if missing_markers else values == ""
        if is_missing.any():
            values = null_unless(values, ~is_missing)
        return replace(self, values=values)


def _match_codes(codes: pl.Series, value_mask: pl.Series) -> pl.Series:
    """Return whether each of `codes` indexes a true entry of `value_mask`."""
    row_mask = make_false_mask(len(codes))
    for code in value_mask.arg_true().to_list():
        row_mask = row_mask | (codes == code)
    return row_mask


def encode_combinations(
    first: DictionaryColumn, *others: DictionaryColumn
) -> list[DictionaryColumn]:
    """Return the same columns with shared codes: one for each distinct combination of values."""
    columns = [_ensure_encoded(first)]
    for right in map(_ensure_encoded, others):
        left = columns[0]
        assert left.codes is not None
        assert right.codes is not None
        radix = max(len(right.values), 1)
        code_type = np.uint32 if len(left.values) * radix < 2**32 else np.uint64
        left_codes = left.codes.to_numpy().astype(code_type, copy=False)
        pairs = DictionaryColumn.from_series(pl.Series(left_codes * radix + right.codes.to_numpy()))
        columns = [pairs.with_values(column.values[pairs.values // radix]) for column in columns]
        columns.append(pairs.with_values(right.values[pairs.values % radix]))
    return columns


def _ensure_encoded(column: DictionaryColumn) -> DictionaryColumn:
    return DictionaryColumn.from_series(column.values) if column.codes is None else column


def get_dictionary_values(column: pa.Array) -> pa.Array:
    """Return the dictionary of an encoded Arrow array, or a plain array itself."""
    return getattr(column, "dictionary", column)


def is_low_cardinality(column: pa.Array) -> bool:
    """Return whether the leading rows of `column` repeat enough to justify a dictionary."""
    return bool(pc.count_distinct(column[:SAMPLE_ROWS]).as_py() <= SAMPLE_ROWS // 2)


def encode_if_low_cardinality(column: pa.Array) -> pa.Array:
    return column.dictionary_encode() if is_low_cardinality(column) else column


def to_batch_column(text: pl.Series) -> pa.Array:
    """Return `text` as a column of a table's record batch."""
    return encode_if_low_cardinality(text.rechunk().to_arrow())
