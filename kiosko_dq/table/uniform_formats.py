"""Tests whether files that were parsed as one table were each parsed as they would be alone."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from kiosko_dq.table.numbers import match_decimal_marks
from kiosko_dq.table.parser import NON_ZERO_DIGIT_PATTERN, ColumnParser
from kiosko_dq.table.timestamps import match_date_orders


def has_uniform_formats(parser: ColumnParser, file_offsets: Sequence[int]) -> bool:
    """Return whether all that `parser` has inferred holds for any of the files of its table.

    `file_offsets` has the index of each file's first row, followed by the row count.
    """
    return _has_uniform_settings(parser) and all(
        (
            _find_dominance_by_file(parser, column_name, pattern, file_offsets=file_offsets)
            == is_dominant
        ).all()
        for (column_name, pattern), is_dominant in parser.dominant_patterns.items()
    )


def _has_uniform_settings(parser: ColumnParser) -> bool:
    """Return whether any subset of the rows would resolve to the same number and date formats."""
    for (column_name, setting), choice in parser.resolved_formats.items():
        if getattr(parser.user_options, setting):
            continue
        match_formats = match_decimal_marks if setting == "decimal" else match_date_orders
        is_contract_default = getattr(parser.contract_options, setting) == choice
        for block in parser.table.iter_blocks():
            values = block.get_column(column_name).normalize_text().values
            matches = pl.DataFrame(match_formats(values))
            could_differ = matches.drop(choice).sum_horizontal() > 0
            if is_contract_default:
                # A value that fits several formats falls back on the contract's anyway.
                could_differ &= ~matches[choice]
            if could_differ.any():
                return False
    return True


def _find_dominance_by_file(
    parser: ColumnParser, column_name: str, pattern: str, *, file_offsets: Sequence[int]
) -> np.ndarray:
    """Return whether `pattern` is dominant in the column of each file."""
    columns = [
        block.get_column(column_name).normalize_text() for block in parser.table.iter_blocks()
    ]

    def count_matches(cell_pattern: str) -> np.ndarray:
        matches = pl.concat(
            column.expand_to_rows(column.values.str.contains(cell_pattern)) for column in columns
        )
        return np.diff(np.searchsorted(matches.arg_true().to_numpy(), file_offsets))

    return np.asarray(2 * count_matches(pattern) > count_matches(NON_ZERO_DIGIT_PATTERN))
