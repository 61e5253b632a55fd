"""Drafts the rules of each column. They must also suit days that the draft has not seen."""

import re
from collections.abc import Collection
from typing import Any

import polars as pl

from kiosko_dq.contract.model import NUMERIC_TYPES, Roles
from kiosko_dq.profiling.column_names import has_meaning, is_id_name
from kiosko_dq.profiling.column_summary import count_null_words
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.draft.returns_and_voids import is_cancellation_date
from kiosko_dq.profiling.roles.orders import find_first_lines, is_on_first_line_only
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import compute_fill_ratio
from kiosko_dq.profiling.typed_column import TypedColumn
from kiosko_dq.table.text_damage import classify_text_damage

# In a text column, `None` or `-` may be a real value. These words never are.
_UNAMBIGUOUS_NULL_WORDS = ("null", "(null)", "n/a", "#n/a", "\\n")
_MAX_UNPARSEABLE_RATIO = 0.05

_MIN_IDS_FOR_PATTERN = 10
_PATTERN_SAMPLE_SIZE = 50_000
_MIN_PATTERN_MATCH_RATIO = 0.995
# A shape with more rows than this is another kind of id, such as a credit note's.
_MAX_ROWS_OF_OTHER_SHAPE = 2

_MAX_ALLOWED_VALUES = 8
# A rarer value suggests that there are others, which these files do not have.
_MIN_ROWS_PER_ALLOWED_VALUE = 10
_MIN_ALLOWED_VALUE_RATIO = 0.01
# A column with one of these meanings keeps getting new values.
_OPEN_ENDED_MEANINGS = (
    *("id", "name", "description", "note", "address", "person", "period", "time", "zone", "status"),
    *("product", "variant", "store", "place", "till", "discount", "return", "void"),
)


def collect_null_markers(dataset: Dataset, blank_columns: Collection[str]) -> set[str]:
    """Return the words that mean no value. One that replaces a number does so in text too.

    Any null word counts in `blank_columns`, whose blank cells mark a line as not a sale.
    """
    return {
        word
        for column in dataset.columns.values()
        for word in count_null_words(column)
        if column.type != "text"
        or column.name in blank_columns
        or word.lower() in _UNAMBIGUOUS_NULL_WORDS
    }


def is_per_order(sample: RowSample, column: TypedColumn, roles: Roles) -> bool:
    """Return whether the value on an order's first line applies to its other lines.

    An order's amounts never do, so that a sum counts them once.
    """
    order = sample.find_column(roles.order)
    if order is None or column.type in NUMERIC_TYPES or column.name in (roles.product, roles.name):
        return False
    if roles.time and is_cancellation_date(column):
        # Too few orders are cancelled to show where it is written, so it follows the order's time.
        if sample.get_text(column).filter(~find_first_lines(sample, order)).count():
            return False
        column = sample.dataset.columns[roles.time]
    return is_on_first_line_only(sample, column, order)


def draft_column(
    sample: RowSample, column: TypedColumn, roles: Roles, null_markers: Collection[str]
) -> dict[str, Any]:
    """Return a column's contract keys. `sample` holds only the lines that are sales."""
    missing_words = [word for word in count_null_words(column) if word in null_markers]
    if (column.is_unparseable & (column.text == "NA")).any():
        missing_words.append("NA")
    is_marker = column.text.is_in(missing_words)
    per_order = is_per_order(sample, column, roles)
    if _is_needed_for_sale(column, roles):
        is_filled = per_order or compute_fill_ratio(sample.get_labels(column)) >= 0.5
    else:
        # Any other column that was ever blank will be so again.
        is_filled = not (column.missing_count or column.count_rows(is_marker))
    keys: dict[str, Any] = {
        "type": _draft_type(column, roles, is_marker),
        "required": is_filled and all(source.name for source in column.sources),
        "missing": missing_words,
        "per_order": per_order,
    }
    if column.ambiguity:
        keys["notes"] = "Left as text, because the files do not settle how to read it."
    elif column.type == "text":
        if column.name != roles.product:
            keys["pattern"] = _draft_pattern(column, is_marker)
        if column.name not in dict(roles).values():
            keys["allowed"] = _draft_allowed_values(column, is_marker)
    return keys


def _is_needed_for_sale(column: TypedColumn, roles: Roles) -> bool:
    optional_names = (roles.name, roles.store_name, roles.discount)
    return column.name in dict(roles).values() and column.name not in optional_names


def _draft_type(column: TypedColumn, roles: Roles, is_marker: pl.Series) -> str:
    if column.ambiguity or column.type in ("text", "time"):
        return "text"
    unparseable_count = column.count_rows(column.is_unparseable & ~is_marker)
    is_unreliable = unparseable_count > max(1, _MAX_UNPARSEABLE_RATIO * len(column.codes))
    if is_unreliable and column.name not in dict(roles).values():
        return "text"
    if column.type != "integer":
        return column.type
    # Only a count is whole by nature, and one that is written `1.000` will have weights.
    is_count = column.name == roles.quantity and not column.text.str.contains("[.,]0+$").any()
    return "integer" if is_count else "number"


def draft_lower_bounds(dataset: Dataset, roles: Roles) -> dict[str, dict[str, int]]:
    """Return the bounds of the quantity and the price, unless they would reject a return."""

    def get_minimum(name: str | None) -> float:
        minimum = dataset.columns[name].typed.min() if name else None
        return float(minimum) if isinstance(minimum, int | float) else 1

    names = [roles.quantity, roles.price]
    if min(map(get_minimum, (roles.quantity, roles.price, roles.total))) < 0:
        names = [roles.price] if get_minimum(roles.price) >= 0 else []
    return {name: {"above" if get_minimum(name) else "min": 0} for name in names if name}


def _draft_pattern(column: TypedColumn, is_marker: pl.Series) -> str | None:
    """Return a pattern for ids that nearly all have one shape, such as `INV-` and any digits."""
    if not is_id_name(column.name) or column.distinct_count < _MIN_IDS_FOR_PATTERN:
        return None
    ids = pl.DataFrame({"id": column.text, "row_count": column.counts}).filter(~is_marker)
    shapes = (
        ids.gather_every(ids.height // _PATTERN_SAMPLE_SIZE + 1)
        .group_by(shape=pl.col("id").str.replace_all("[0-9]+", "0"))
        .agg(pl.col("row_count").sum())
        .sort("row_count")
    )
    if shapes.is_empty():
        return None
    shape, row_count = shapes.row(-1)
    has_other_kind = (shapes["row_count"].head(-1) > _MAX_ROWS_OF_OTHER_SHAPE).any()
    if has_other_kind or row_count < _MIN_PATTERN_MATCH_RATIO * int(shapes["row_count"].sum()):
        return None
    if "0" in shape and re.fullmatch(r"[A-Za-z0_-]{1,20}", shape):
        return str(shape.replace("0", "[0-9]+"))
    return None


def _draft_allowed_values(column: TypedColumn, is_marker: pl.Series) -> list[str] | None:
    """Return a column's values if they are few, and if every one of them is frequent."""
    is_open_ended = has_meaning(column.name, *_OPEN_ENDED_MEANINGS)
    if is_open_ended or column.distinct_count > _MAX_ALLOWED_VALUES:
        return None
    is_intact = ~is_marker & classify_text_damage(column.text).is_null() & (column.text != "ERROR")
    values = pl.DataFrame({"value": column.text, "row_count": column.counts}).filter(is_intact)
    values = values.group_by("value").sum().sort("value")
    min_row_count = max(_MIN_ROWS_PER_ALLOWED_VALUE, _MIN_ALLOWED_VALUE_RATIO * len(column.codes))
    if values.height > 1 and (values["row_count"] >= min_row_count).all():
        return values["value"].to_list()
    return None
