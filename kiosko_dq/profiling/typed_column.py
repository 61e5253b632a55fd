"""One column of all the profiled files, parsed as its type."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kiosko_dq.errors import AmbiguousFormatError
from kiosko_dq.profiling.column_names import has_meaning
from kiosko_dq.profiling.encoded_column import Codes, Counts, EncodedColumn, encode_values
from kiosko_dq.profiling.type_inference import ColumnType
from kiosko_dq.table import numbers, timestamps
from kiosko_dq.table.parser import ColumnParser, FormatSetting
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.serial_dates import format_1904_serials

FORMAT_SETTING_BY_TYPE: dict[ColumnType, FormatSetting] = {
    "integer": "decimal",
    "number": "decimal",
    "date": "date_order",
    "timestamp": "date_order",
}
_FORMAT_SAMPLE_SIZE = 2_000
_MAX_EXACT_FLOAT_INTEGER = 2**53


@dataclass(frozen=True)
class FileColumn:
    """A column in one file. `name` is None where the file lacks the column."""

    name: str | None
    encoded: EncodedColumn
    parser: ColumnParser


@dataclass(frozen=True)
class TypedColumn:
    """A dictionary-encoded column that spans several files.

    The dictionary has an entry for each distinct value of each file. `text`, `typed`, `counts`
    and `wall_clock` have one element for each entry, and `codes` has one for each row.
    """

    name: str
    type: ColumnType
    sources: Sequence[FileColumn]
    text: pl.Series
    typed: pl.Series
    """Null where the text is missing or does not parse, and throughout if `ambiguity` is set."""
    counts: Counts
    codes: Codes
    wall_clock: pl.DataFrame | None = None
    """For dates and times, the columns `wall` and `offset` as the file wrote them."""
    conventions: tuple[str, ...] = ()
    """The decimal marks or date orders that the files' values prove."""
    ambiguity: AmbiguousFormatError | None = None
    """Set when the files do not determine the decimal mark or the date order."""

    @cached_property
    def value_ids(self) -> Codes:
        """An id for each entry. Equal values (1.2 and 1.20) share one, and 0 means missing."""
        if self.type == "text" and len(self.sources) == 1:
            ids = np.arange(len(self.text), dtype=np.uint32)
        else:
            distinct_values, ids = encode_values(self.typed)
            if self.is_unparseable.any() or self.ambiguity:
                is_unparsed = self.typed.is_null()
                _, text_ids = encode_values(self.text.filter(is_unparsed))
                ids = ids.copy()
                ids[is_unparsed.to_numpy()] = len(distinct_values) + text_ids
        return np.where(self.text.is_null().to_numpy(), np.uint32(0), ids + np.uint32(1))

    @cached_property
    def is_unparseable(self) -> pl.Series:
        """Whether each entry has text that is not of the column's type."""
        return self.typed.is_null() & self.text.is_not_null() & (self.ambiguity is None)

    @cached_property
    def missing_count(self) -> int:
        """The number of rows with no value, including those of files that lack the column."""
        return self.count_rows(self.text.is_null())

    @cached_property
    def frequencies(self) -> Counts:
        """The row count of each value id."""
        return np.bincount(self.value_ids, self.counts, minlength=1).astype(np.int64)

    @cached_property
    def distinct_count(self) -> int:
        return int(np.count_nonzero(self.frequencies[1:]))

    def count_rows(self, entry_mask: pl.Series) -> int:
        """Return the number of rows whose dictionary entry is selected by `entry_mask`."""
        return int(self.counts[entry_mask.fill_null(False).to_numpy()].sum())

    def get_value_ids(self, rows: NDArray[Any] | slice = slice(None)) -> Codes:
        return self.value_ids[self.codes[rows]]

    def get_typed_rows(self, rows: NDArray[Any] | slice = slice(None)) -> pl.Series:
        return self.typed.gather(self.codes[rows])

    def get_comparable_ids(self, rows: NDArray[Any]) -> Codes:
        """Return value ids, with 0 for an unparseable cell because it contradicts no value."""
        is_unparseable = self.is_unparseable.to_numpy()[self.codes[rows]]
        return np.where(is_unparseable, 0, self.get_value_ids(rows))

    def to_type(self, column_type: ColumnType) -> TypedColumn:
        """Return this column parsed again as `column_type`."""
        sources = []
        for source in self.sources:
            column_types = dict(source.parser.column_types)
            if source.name and column_type != "time":
                column_types[source.name] = column_type
            parser = replace(source.parser, column_types=column_types)
            sources.append(replace(source, parser=parser))
        return parse_column(self.name, column_type, sources, text=self.text, counts=self.counts)


def parse_column(
    name: str,
    column_type: ColumnType,
    sources: Sequence[FileColumn],
    *,
    text: pl.Series,
    counts: Counts,
) -> TypedColumn:
    """Parse a column. `text` and `counts` are the concatenated dictionaries of `sources`."""
    column = TypedColumn(
        name=name,
        type=column_type,
        sources=sources,
        text=text,
        typed=text,
        counts=counts,
        codes=_concat_codes(sources),
    )
    if column_type == "text":
        return column
    if column_type == "time":
        wall_clock = timestamps.parse_wall_clock("2000-01-01 " + text, lambda: "day-first")
        return replace(column, typed=wall_clock["wall"].dt.time(), wall_clock=wall_clock)
    try:
        parsed, conventions = _parse_files(column_type, sources)
    except AmbiguousFormatError as ambiguity:
        return replace(column, typed=text.clear(len(text)), ambiguity=ambiguity)
    column = replace(column, conventions=conventions)
    if column_type == "number":
        return _attach_numbers(column, parsed["number"])
    return _attach_timestamps(column, parsed)


def _concat_codes(sources: Sequence[FileColumn]) -> Codes:
    if len(sources) == 1:
        return sources[0].encoded.codes
    offsets = np.cumsum([0, *(len(source.encoded.text) for source in sources)], dtype=np.uint32)
    return np.concatenate(
        [source.encoded.codes + offset for source, offset in zip(sources, offsets, strict=False)]
    )


def _attach_numbers(column: TypedColumn, values: pl.Series) -> TypedColumn:
    # Adding 0.0 turns -0.0 into 0.0, so that the two get one value id.
    values = values + 0.0
    is_whole = ((values == values.floor()) & (values.abs() < _MAX_EXACT_FLOAT_INTEGER)).all()
    if is_whole and not has_meaning(column.name, "price", "total", "amount"):
        return replace(column, type="integer", typed=values.cast(pl.Int64))
    return replace(column, typed=values)


def _attach_timestamps(column: TypedColumn, wall_clock: pl.DataFrame) -> TypedColumn:
    wall_times = wall_clock["wall"]
    offsets = wall_clock["offset"]
    if (wall_times.dt.truncate("1d") == wall_times).all():
        return replace(column, type="date", typed=wall_times.dt.date(), wall_clock=wall_clock)
    instants = (wall_times - offsets).fill_null(wall_times) if offsets.count() else wall_times
    return replace(column, typed=instants, wall_clock=wall_clock)


def _parse_files(
    column_type: ColumnType, sources: Sequence[FileColumn]
) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Parse each file in its own format. An ambiguous file follows the others, if they agree."""
    setting = FORMAT_SETTING_BY_TYPE[column_type]
    parsed_by_file: dict[int, pl.DataFrame] = {}
    conventions: set[str] = set()
    for index, source in enumerate(sources):
        with suppress(AmbiguousFormatError):
            parsed_by_file[index] = _parse_file(column_type, source, source.parser)
            if convention := _get_proven_convention(source, setting):
                conventions.add(convention)

    agreed_setting = {setting: min(conventions)} if len(conventions) == 1 else {}
    for index, source in enumerate(sources):
        if index not in parsed_by_file:
            parser = replace(source.parser, contract_options=Reading.model_validate(agreed_setting))
            parsed_by_file[index] = _parse_file(column_type, source, parser)
    frames = [parsed_by_file[index] for index in range(len(sources))]
    return pl.concat(frames, rechunk=True), tuple(sorted(conventions))


def _parse_file(column_type: ColumnType, source: FileColumn, parser: ColumnParser) -> pl.DataFrame:
    """Return the column `number`, or the columns `wall` and `offset`, for a file's dictionary."""
    text = source.encoded.text
    if column_type == "number":
        values = parser.parse_column(source.name, text) if source.name else text.cast(pl.Float64)
        return values.to_frame("number")
    if parser.table.has_1904_serials:
        text = format_1904_serials(text)
    column_name = source.name or ""
    return timestamps.parse_wall_clock(
        text,
        partial(parser.resolve_date_order, column_name),
        partial(parser.is_dominant_pattern, column_name),
    )


def _get_proven_convention(source: FileColumn, setting: FormatSetting) -> str | None:
    """Return the file's format, unless it is only a default that no cell depends on."""
    convention = source.parser.resolved_formats.get((source.name or "", setting))
    if convention is None or getattr(source.parser.table.read_options, setting):
        return None
    text = source.encoded.text
    sample = text.gather_every(len(text) // _FORMAT_SAMPLE_SIZE + 1)
    matches: Mapping[Any, pl.Series]
    if setting == "decimal":
        matches = numbers.match_decimal_marks(sample)
    else:
        matches = timestamps.match_date_orders(sample)
    return convention if any(mask.any() for mask in matches.values()) else None
