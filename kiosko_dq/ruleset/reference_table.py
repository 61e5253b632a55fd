"""The valid values of a column, as a reference table lists them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from kiosko_dq.contract.column_matching import index_column_names
from kiosko_dq.contract.model import Reference
from kiosko_dq.errors import ContractError
from kiosko_dq.table.numbers import parse_numbers
from kiosko_dq.table.table import Table, normalize_column_name

_DISPLAY_NAME_SUFFIXES = ("name", "title", "description")


@dataclass(frozen=True)
class ReferenceTable:
    """The contents of one reference file."""

    name: str
    """The file's name, for failure reasons."""
    values: pl.Series
    """The distinct valid values, as trimmed text."""
    display_names: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The columns `value` and `name`, if the file has a column of names."""
    combinations: pl.DataFrame = field(default_factory=pl.DataFrame)
    """For a reference with `also_match`, the distinct valid rows as text: the value, and then
    each matched column in the contract's order."""
    added_values: tuple[str, ...] = ()
    """The values that decisions have added to `values`. They are valid in any combination."""
    origin: Reference | None = None
    """The file from which the table was read, if it can be read again by its absolute path."""

    @classmethod
    def from_table(
        cls,
        table: Table,
        column: str,
        exact_name: bool = False,
        matched_columns: Sequence[str] = (),
    ) -> ReferenceTable:
        """Read the values of `column` from `table`, and their combinations with `matched_columns`.

        Unless `exact_name` is set, the fallback for `column` is a column whose name is a suffix
        of it (`id` for `product_id`), and then the first column.
        """
        value_column = _find_value_column(table, column, exact_name=exact_name)
        match_columns = {
            name: _find_value_column(table, matched_column, exact_name=True)
            for name, matched_column in zip(
                list_match_columns(len(matched_columns)), matched_columns, strict=True
            )
        }
        name_column = _find_display_name_column(table, value_column)
        file_names = {"value": value_column, "name": name_column, **match_columns}
        rows = pl.concat(
            pl.DataFrame(
                {
                    name: block.get_column(file_name).normalize_text().to_series()
                    for name, file_name in file_names.items()
                }
            )
            for block in [table.make_empty_block(), *table.iter_blocks()]
        ).drop_nulls("value")
        entries = rows.select("value", "name").unique("value", keep="first").sort("value")
        reference = cls(
            table.name, entries["value"], entries.filter(pl.col("name") != pl.col("value"))
        )
        if not matched_columns:
            return reference
        return replace(reference, combinations=rows.drop("name").unique().sort(pl.all()))

    def with_added_values(self, added_values: Sequence[str]) -> ReferenceTable:
        """Return this table with `added_values` as further valid values."""
        if not added_values:
            return self
        values = pl.concat([self.values, pl.Series(added_values)])
        return replace(self, values=values, added_values=tuple(added_values))

    def merge(self, other: ReferenceTable) -> ReferenceTable:
        """Return a table that accepts whatever this one or `other` accepts."""
        values = pl.concat([self.values, other.values]).unique().sort()
        combinations = self.combinations
        if combinations.width and combinations.width == other.combinations.width:
            combinations = pl.concat([combinations, other.combinations]).unique().sort(pl.all())
        return replace(self, values=values, combinations=combinations)

    def find_orphans(
        self, values: pl.Series, matched_values: Sequence[pl.Series] = ()
    ) -> pl.Series:
        """Return whether each value, with its `matched_values`, is absent from the table.

        A null value gives null. Where a matched value is null, only the value is looked up.
        """
        is_unknown = is_orphan(values, self.values)
        if not matched_values:
            return is_unknown
        keys = {}
        valid_keys = {}
        for column, valid_column in zip([values, *matched_values], self.combinations, strict=True):
            name = valid_column.name
            keys[name], valid_keys[name] = _to_comparable(column, valid_column)
        valid_rows = pl.DataFrame(valid_keys).unique().with_columns(is_listed=True)
        rows = pl.DataFrame(keys).join(valid_rows, on=list(keys), how="left", maintain_order="left")
        is_complete = pl.all_horizontal(pl.col(list(keys)).is_not_null())
        is_unlisted = rows.select(is_complete & pl.col("is_listed").is_null()).to_series()
        is_not_added = is_orphan(values, pl.Series(self.added_values, dtype=pl.String))
        return is_unknown | (is_unlisted & is_not_added)


def list_match_columns(count: int) -> list[str]:
    """Return the names of the `count` columns of `combinations` that follow `value`."""
    return [f"dq_match_{number}" for number in range(1, count + 1)]


def is_orphan(values: pl.Series, reference_values: pl.Series) -> pl.Series:
    """Return whether each value is absent from `reference_values`, or null for a null value.

    Numbers are compared as numbers. In text, trailing decimal zeros are ignored (`17850.0` is
    `17850`), and leading zeros are significant (`0041` is not `41`).
    """
    values, reference_values = _to_comparable(values, reference_values)
    return ~values.is_in(reference_values.drop_nulls().implode())


def _to_comparable(values: pl.Series, reference_values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Convert both series to one type, in which equal values have equal representations."""
    if values.dtype.is_numeric() and reference_values.dtype == pl.String:
        reference_values = _parse_reference_numbers(reference_values, values.dtype)
    if values.dtype.is_numeric() and reference_values.dtype.is_numeric():
        common_dtype = values.dtype if values.dtype == reference_values.dtype else pl.Float64
        return values.cast(common_dtype), reference_values.cast(common_dtype)
    return _strip_trailing_zeros(values), _strip_trailing_zeros(reference_values)


def _find_value_column(table: Table, column: str, *, exact_name: bool) -> str:
    name_by_key = index_column_names(table.column_names)
    column_key = normalize_column_name(column)
    if column_key in name_by_key:
        return name_by_key[column_key]
    if exact_name:
        raise ContractError(
            f"{table.name} has no column {column}. It has: {', '.join(table.column_names)}."
        )
    for key, name in name_by_key.items():
        if len(key) > 1 and column_key.endswith(key):
            return name
    return table.column_names[0]


def _find_display_name_column(table: Table, value_column: str) -> str:
    """Return the first other column that is named like a name, or else `value_column`."""
    for name in table.column_names:
        if name != value_column and normalize_column_name(name).endswith(_DISPLAY_NAME_SUFFIXES):
            return name
    return value_column


def _parse_reference_numbers(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    cast_values = text.cast(dtype, strict=False)
    if cast_values.null_count() == text.null_count():
        return cast_values
    # A table has one decimal mark: the one with which more of its values parse.
    with_point = parse_numbers(text, "point")
    with_comma = parse_numbers(text, "comma")
    if with_comma.count() > with_point.count():
        return with_comma
    return cast_values.fill_null(with_point)


def _strip_trailing_zeros(values: pl.Series) -> pl.Series:
    text = values.cast(pl.String)
    if not text.str.contains(".", literal=True).any():
        return text
    return text.str.replace(r"^(-?[0-9]+)(?:\.0+|(\.[0-9]*[1-9])0+)$", "${1}${2}")
