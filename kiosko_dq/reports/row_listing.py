"""The view model of a table of rows: each row's location, its failures, and its cells."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from kiosko_dq.review.cause_table import get_column_key
from kiosko_dq.table import dq_columns
from kiosko_dq.table.formatting import format_money
from kiosko_dq.validation.duplicate_listing import format_typed_column
from kiosko_dq.validation.result import select_source_columns
from kiosko_dq.validation.row_filters import IS_DUPLICATE, IS_QUARANTINED

_SEARCHED_ANNOTATIONS = (dq_columns.LINE, dq_columns.FILE, dq_columns.REASONS, dq_columns.RAW_TEXT)
_MAX_VISIBLE_WIDTH = 80
"""In rows of more characters than this, a marked cell could be off screen, so it comes first."""
_CELL_PADDING = 2


@dataclass(frozen=True)
class ListedRow:
    """One row of a `RowListing`."""

    facts: Sequence[object]
    """The row's value for each of `RowListing.facts`."""
    cells: Sequence[tuple[str, bool]] = ()
    """The text of each cell, and whether the cell is marked."""
    broken: str | None = None
    """The raw text of a line that could not be split into cells."""
    shaded: bool = False


@dataclass(frozen=True)
class RowListing:
    """A table for the template `rows.html`."""

    facts: Sequence[str]
    """The headings of the annotation columns, such as "Line", which precede the file's columns."""
    columns: Sequence[str]
    lines: Sequence[ListedRow]

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> RowListing:
        """List any frame as it is, with no marked cells."""
        return cls(frame.columns, (), [ListedRow(values) for values in frame.iter_rows()])

    @classmethod
    def from_rows(
        cls,
        rows: pl.DataFrame,
        facts: Mapping[str, pl.Series],
        marked_columns: Sequence[Collection[str]],
        shaded_rows: Sequence[bool] = (),
        *,
        is_narrow: bool = False,
    ) -> RowListing:
        """List `rows`, whose cells are text, after the annotation columns in `facts`.

        `marked_columns` names each row's marked columns in any spelling. An annotation column
        that has only nulls is left out. With `is_narrow`, the marked columns always come first.
        """
        annotations = {heading: values for heading, values in facts.items() if values.count()}
        marked_keys = [{get_column_key(name) for name in names} for names in marked_columns]
        cells = select_source_columns(rows)
        if is_narrow or _estimate_width(cells) > _MAX_VISIBLE_WIDTH:
            all_marked_keys = set[str]().union(*marked_keys)
            cells = pl.DataFrame(
                sorted(cells, key=lambda column: get_column_key(column.name) not in all_marked_keys)
            )
        column_keys = [get_column_key(name) for name in cells.columns]
        listed_rows = [
            ListedRow(
                facts=[values[index] for values in annotations.values()],
                cells=[
                    (column[index] or "", key in marked_keys[index])
                    for column, key in zip(cells, column_keys, strict=True)
                ],
                broken=rows[dq_columns.RAW_TEXT][index] if dq_columns.RAW_TEXT in rows else None,
                shaded=bool(shaded_rows and shaded_rows[index]),
            )
            for index in range(rows.height)
        ]
        return cls(list(annotations), cells.columns, listed_rows)

    @classmethod
    def from_flagged_rows(
        cls,
        rows: pl.DataFrame,
        show_outcome: bool = False,
        *,
        show_reasons: bool = True,
        is_narrow: bool = False,
    ) -> RowListing:
        """List flagged `rows` with their reasons, and mark the cells that failed a rule."""
        annotations = get_row_locations(rows)
        if show_outcome:
            outcome = (
                pl.when(IS_DUPLICATE)
                .then(pl.lit("Duplicate"))
                .when(IS_QUARANTINED)
                .then(pl.lit("Quarantined"))
                .otherwise(pl.lit("Accepted"))
            )
            annotations["Outcome"] = rows.select(outcome).to_series()
        if show_reasons:
            annotations["Why"] = rows[dq_columns.REASONS].str.replace_all("; ", ";\n", literal=True)
        failing_columns = [
            [code.split(":")[1] for code in rule_codes.split("|") if ":" in code]
            for rule_codes in rows[dq_columns.RULES]
        ]
        return cls.from_rows(rows, annotations, failing_columns, is_narrow=is_narrow)

    @classmethod
    def from_sales(
        cls, rows: pl.DataFrame, marked_column: str | None, currency: str | None
    ) -> RowListing:
        """List `rows` with their amounts and any reasons, and mark `marked_column` in each."""
        annotations = get_row_locations(rows)
        if dq_columns.AMOUNT in rows:
            amounts = [
                format_money(float(amount), currency) if amount else None
                for amount in rows[dq_columns.AMOUNT]
            ]
            annotations["Amount"] = pl.Series(amounts, dtype=pl.String)
        if dq_columns.REASONS in rows:
            annotations["Why"] = rows[dq_columns.REASONS]
        marked_columns = [marked_column] if marked_column else []
        return cls.from_rows(rows, annotations, [marked_columns] * rows.height)


def get_row_locations(rows: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the file and line columns that `rows` has, as text and by heading."""
    columns = {"File": dq_columns.FILE, "Line": dq_columns.LINE}
    return {
        heading: rows[name].cast(pl.String) for heading, name in columns.items() if name in rows
    }


def format_typed_rows(rows: pl.DataFrame, time_zone: str) -> pl.DataFrame:
    """Return typed `rows`, such as accepted ones, with every cell as text."""
    return pl.DataFrame(
        [format_typed_column(column.alias(""), time_zone).alias(column.name) for column in rows]
    )


def match_rows(rows: pl.DataFrame, search_text: str) -> pl.Series:
    """Test whether each row has `search_text`, in any case, in a cell, reason, file or line."""
    is_match = pl.repeat(False, rows.height, eager=True)
    for column in rows:
        if column.name in _SEARCHED_ANNOTATIONS or not dq_columns.is_dq_column(column.name):
            texts = column.alias("").cast(pl.String).str.to_lowercase()
            is_match |= texts.str.contains(search_text.lower(), literal=True).fill_null(False)
    return is_match


def _estimate_width(cells: pl.DataFrame) -> int:
    """Return the width of the table of `cells`, in characters."""
    return sum(
        max(len(text or "") for text in (column.name, *column)) + _CELL_PADDING for column in cells
    )
