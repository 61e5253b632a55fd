"""A view of a text table through its contract: the contract's column names, with typed values."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property

import polars as pl

from kiosko_dq.contract.column_matching import match_columns
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.order_fields import fill_order_fields
from kiosko_dq.table.dictionary_column import DictionaryColumn, encode_combinations
from kiosko_dq.table.numbers import PERCENTAGE_PATTERN
from kiosko_dq.table.parser import DTYPES, ColumnParser
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.table import Block, Table
from kiosko_dq.table.time_zones import to_wall_time

_MICROSECONDS_PER_DAY = 86_400_000_000
_MIDNIGHT_SUFFIX_PATTERN = r"[ T]0?0:00(?::00(?:\.0+)?)?Z?$"


class TypedTable:
    """A table with its contract, and the parser state that all of its blocks share."""

    def __init__(
        self,
        table: Table,
        contract: Contract,
        read_options: Reading = AUTO_DETECT,
        cache_values: bool = False,
        *,
        format_table: Table | None = None,
        file_offsets: Sequence[int] = (0,),
    ) -> None:
        """With `cache_values`, parsed columns stay in memory for later passes over the rows.

        Number and date formats are inferred from `format_table`, which by default is `table`.
        If `table` concatenates several files, `file_offsets` has the first row of each.
        """
        self.table = table
        self.contract = contract
        self.column_match = match_columns(table, contract)
        self.column_names = [*contract.columns, *self.column_match.unexpected]
        self.order_fields = fill_order_fields(table, contract, self.column_match, file_offsets)
        self.value_cache: dict[tuple[int, str], pl.Series] | None = {} if cache_values else None
        """The parsed values, by a block's first row and the column name."""

        file_names = self.column_match.file_names
        column_types = {
            file_name: contract.columns[name].type for name, file_name in file_names.items()
        }
        self.parser = ColumnParser(
            format_table or table, column_types, read_options, contract.reading, contract.time_zone
        )
        # Any discount can be a percentage, whatever the rest of its column is. No amount can.
        roles = contract.roles
        for name in (roles.quantity, roles.price, roles.total, roles.discount):
            if name in file_names:
                is_discount = name == roles.discount
                self.parser.declared_patterns[file_names[name], PERCENTAGE_PATTERN] = is_discount

    def iter_blocks(self) -> Iterator[TypedBlock]:
        """Yield every block. A table with no rows yields one empty block."""
        table = self.table
        for block in table.iter_blocks() if table.row_count else [table.make_empty_block()]:
            yield TypedBlock(self, block)

    def select_rows(self, rows: pl.Series) -> Iterator[TypedBlock]:
        """Yield blocks of only the rows with the indexes `rows`."""
        return (TypedBlock(self, block, rows) for block in self.table.iter_selected_blocks(rows))


class TypedBlock:
    """A block of rows whose columns are parsed on first use. An absent column is all null."""

    def __init__(
        self, typed_table: TypedTable, block: Block, selected_rows: pl.Series | None = None
    ) -> None:
        """If `block` is part of a selection, `selected_rows` has that selection's row indexes."""
        self.typed_table = typed_table
        self.block = block
        self.contract = typed_table.contract
        self._selected_rows = selected_rows
        self._zone_names: dict[str, pl.Series] = {}
        self._text_columns: dict[str, DictionaryColumn] = {}
        self._typed_columns: dict[str, DictionaryColumn] = {}

    def __len__(self) -> int:
        return len(self.block)

    def get_text(self, name: str) -> DictionaryColumn:
        """Return the trimmed text of the column `name`, with null for a missing value."""
        if name not in self._text_columns:
            self._text_columns[name] = self._read_text(name)
        return self._text_columns[name]

    def get_typed(self, name: str) -> DictionaryColumn:
        """Return the parsed column `name`, with null for a missing or unparseable value."""
        if name not in self._typed_columns:
            column = self.get_text(name)
            if name in self.typed_table.column_match.file_names:
                column = column.with_values(self._parse_values(name, column.values))
            elif name in self.contract.columns:
                dtype = DTYPES[self.contract.columns[name].type]
                column = column.with_values(pl.Series([None], dtype=dtype))
            self._typed_columns[name] = column
        return self._typed_columns[name]

    def get_labels(self, name: str | None) -> DictionaryColumn:
        """Return the parsed column `name` as text, or an all-null column if `name` is None."""
        column = self.get_typed(name) if name else self._null_column
        return column.with_values(column.values.cast(pl.String))

    def to_frame(self) -> pl.DataFrame:
        """Return the contract's columns, parsed, followed by the file's other columns."""
        names = self.typed_table.column_names
        return pl.DataFrame({name: self.get_typed(name).to_series() for name in names})

    @cached_property
    def days(self) -> pl.Series:
        """The business day of each row, which is null if the row has no valid time."""
        if self.contract.roles.time is None:
            return self._null_column.expand_to_rows(pl.Series([None], dtype=pl.Date))
        times = self.get_typed(self.contract.roles.time)
        return times.expand_to_rows(to_business_days(times.values, self.contract))

    @cached_property
    def is_well_formed(self) -> pl.Series:
        """Whether each row's line could be split into the header's columns."""
        return self.typed_table.table.get_well_formed_mask(self.block)

    @cached_property
    def _null_column(self) -> DictionaryColumn:
        codes = pl.Series([0], dtype=pl.UInt32).new_from_index(0, len(self))
        return DictionaryColumn(pl.Series([None], dtype=pl.String), codes)

    def _parse_values(self, name: str, text: pl.Series) -> pl.Series:
        cache = self.typed_table.value_cache
        is_text = self.contract.columns[name].type == "text"
        if cache is None or self._selected_rows is not None or is_text:
            cache = {}
        cache_key = (self.block.first_row, name)
        if cache_key not in cache:
            file_name = self.typed_table.column_match.file_names[name]
            parser = self.typed_table.parser
            cache[cache_key] = parser.parse_column(file_name, text, self._zone_names.get(name))
        return cache[cache_key]

    def _read_text(self, name: str) -> DictionaryColumn:
        column_match = self.typed_table.column_match
        column = self.contract.columns.get(name)
        if column is None:
            return self.block.get_column(name).normalize_text()
        if name not in column_match.file_names:
            return self._null_column
        text = self._read_file_column(column_match.file_names[name], column.missing)
        if name in column_match.time_of_day_columns:
            markers = self.contract.columns[column.time_from].missing if column.time_from else ()
            times_of_day = self._read_file_column(column_match.time_of_day_columns[name], markers)
            text = _append_time_of_day(text, times_of_day)
        if column.zone_from:
            text, zones = encode_combinations(text, self.get_text(column.zone_from))
            self._zone_names[name] = zones.values
        return text

    def _read_file_column(
        self, file_name: str, missing_markers: tuple[str, ...]
    ) -> DictionaryColumn:
        """Return the normalized text of the file's column, forward-filled if it is `per_order`."""
        filled_column = self.typed_table.order_fields.get(file_name)
        if filled_column is None:
            return self.block.get_column(file_name).normalize_text(missing_markers)
        assert filled_column.codes is not None
        block_slice = slice(self.block.first_row, self.block.first_row + len(self))
        if self._selected_rows is None:
            codes = filled_column.codes[block_slice]
        else:
            codes = filled_column.codes[self._selected_rows[block_slice]]
        used_codes = DictionaryColumn.from_series(codes)
        return used_codes.with_values(filled_column.values.gather(used_codes.values))


def to_business_days(times: pl.Series, contract: Contract) -> pl.Series:
    """Return the business day of each timestamp in `times`. Dates are returned unchanged."""
    if times.dtype == pl.Date:
        return times
    microseconds = to_wall_time(times, contract.time_zone).to_physical()
    if contract.day_starts_at:
        microseconds -= timedelta(hours=contract.day_starts_at) // timedelta(microseconds=1)
    # Every day number fits in 32 bits, and the unchecked cast is several times as fast.
    epoch_days = (microseconds // _MICROSECONDS_PER_DAY).cast(pl.Int32, wrap_numerical=True)
    return epoch_days.cast(pl.Date)


def _append_time_of_day(
    dates: DictionaryColumn, times_of_day: DictionaryColumn
) -> DictionaryColumn:
    """Join each date to its time of day. A cell with a time other than midnight is unchanged."""
    date_text = dates.values.str.replace(_MIDNIGHT_SUFFIX_PATTERN, "")
    timestamps = dates.expand_to_rows(date_text) + " " + times_of_day.to_series()
    has_time = date_text.str.contains(":", literal=True).fill_null(False)
    if has_time.any():
        timestamps = dates.to_series().zip_with(dates.expand_to_rows(has_time), timestamps)
    return DictionaryColumn(timestamps)
