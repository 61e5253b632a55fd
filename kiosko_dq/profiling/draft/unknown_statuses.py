"""Finds the status columns, and the statuses whose lines may be cancelled sales."""

import re
from collections.abc import Iterator

import numpy as np

from kiosko_dq.contract.model import UNLESS_NEGATIVE_PREFIX, Contract, Roles
from kiosko_dq.contract.sale_statuses import is_sale_status
from kiosko_dq.profiling.column_names import UNKNOWN, get_meanings, has_meaning
from kiosko_dq.profiling.draft.returns_and_voids import (
    LineMarkers,
    find_sale_word,
    is_order_status,
    match_value,
)
from kiosko_dq.profiling.roles.doubts import RoleDoubt, VoidValue
from kiosko_dq.profiling.roles.non_sales import MAX_LINE_TYPES
from kiosko_dq.profiling.roles.orders import LABEL_TYPES, find_first_lines
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import BoolArray, compute_ratio
from kiosko_dq.profiling.typed_column import TypedColumn
from kiosko_dq.table.formatting import format_list
from kiosko_dq.table.text_folding import fold_text

# These names also mean a province, so only the values can show that the column is a status.
_PROVINCE_NAMES = ("state", "estado", "etat")
# A status column's name may also say whose status it is.
_STATUS_NAME_MEANINGS = {"status", "order", "sale", "line", "product", "id", UNKNOWN}
# Most sales succeed. Cashiers and payment methods share the lines more evenly than this.
_MIN_USUAL_STATUS_RATIO = 0.75
# Cancellations fall on every day, so they are this unlikely to be on the last day only.
_MAX_COINCIDENCE_PROBABILITY = 0.01
# Each offered status costs a further draft, to compute its revenue.
_MAX_OFFERED_STATUSES = 4


def iter_status_doubts(
    sample: RowSample, roles: Roles, markers: LineMarkers
) -> Iterator[RoleDoubt]:
    """Yield a doubt for each status column in which an unknown value's lines add to the revenue."""
    if roles.price_column is None:
        return
    is_counted = markers.match_counted_lines(sample, roles)
    for column, values in _iter_category_columns(sample, roles):
        is_unreadable = sample.has_unknown_language and _is_unreadable(sample, column, values)
        if not (is_unreadable or _is_status_column(sample, column, values)):
            continue
        # The most frequent value is taken for the status of an ordinary sale.
        unknown_values = [
            value
            for value in values[1:]
            if not _is_sale_status(value)
            and (column.name, value) not in markers.doubted_values
            and (rows := match_value(sample, column, value) & is_counted).any()
            and not _is_in_progress(sample, roles, rows)
        ]
        if unknown_values:
            yield _build_doubt(roles, column, unknown_values)


def draft_sale_statuses(
    sample: RowSample, roles: Roles, markers: LineMarkers
) -> dict[str, list[str]]:
    """Return the `sale_statuses` of each status column, so that a later, new value is noticed."""
    if roles.price_column is None:
        return {}
    statuses_by_column = {}
    for column, values in _iter_category_columns(sample, roles):
        marked_values = {
            value.removeprefix(UNLESS_NEGATIVE_PREFIX)
            for values_by_column in (markers.returns, markers.voids)
            for value in values_by_column.get(column.name, ())
        }
        # A `Priority` that is mostly `Normal` resembles a status, but may get any new value.
        is_certain = has_meaning(column.name, "status") or not marked_values.isdisjoint(values)
        if find_sale_word(column) or (is_certain and _is_status_column(sample, column, values)):
            seen_values = column.text.drop_nulls().unique().sort()
            statuses_by_column[column.name] = [
                value for value in seen_values if value.lower() not in marked_values
            ]
    return statuses_by_column


def iter_unreadable_column_notes(sample: RowSample, contract: Contract) -> Iterator[str]:
    """Yield a note for each column that looks like a status, but has no word that is known.

    In a known language, most such columns are not statuses, so they do not raise a doubt.
    """
    if contract.roles.price_column is None or sample.has_unknown_language:
        return
    void_columns = contract.list_condition_columns(contract.voids)
    for column, values in _iter_category_columns(sample, contract.roles):
        if column.name not in void_columns and _is_unreadable(sample, column, values):
            yield (
                f"A line counts as a sale whatever its {column.name}: {_quote_values(values)}. If "
                "one of those means a cancelled sale, add it to voids, or draft again with --void."
            )


def _iter_category_columns(
    sample: RowSample, roles: Roles
) -> Iterator[tuple[TypedColumn, list[str]]]:
    """Yield each column that has no role and few values, with `_list_values_by_frequency`."""
    for column in sample.list_columns(LABEL_TYPES):
        if column.name in dict(roles).values() or column.distinct_count > MAX_LINE_TYPES:
            continue
        if values := _list_values_by_frequency(sample, column):
            yield column, values


def _list_values_by_frequency(sample: RowSample, column: TypedColumn) -> list[str]:
    """Return the column's values in lower case, the most frequent first."""
    is_filled = ~np.isnan(sample.get_labels(column))
    values = sample.get_text(column).filter(is_filled).str.to_lowercase().alias("value")
    counts = values.value_counts().sort("count", "value", descending=[True, False])
    return counts["value"].to_list()


def _is_status_column(sample: RowSample, column: TypedColumn, values: list[str]) -> bool:
    """Return whether the name of `column`, or its `values`, are those of a sale's status."""
    if is_order_status(column.name) and fold_text(column.name) not in _PROVINCE_NAMES:
        return True
    meanings = get_meanings(column.name)
    if column.type != "text" or not meanings <= _STATUS_NAME_MEANINGS:
        return False
    if _is_sale_status(values[0]) and meanings != {UNKNOWN}:
        return True
    if "status" in meanings:
        return find_sale_word(column) is not None
    has_status_value = any(
        _is_sale_status(value) or get_meanings(value) == {"void"} for value in values
    )
    return has_status_value and _has_usual_value(sample, column, values[0])


def _is_unreadable(sample: RowSample, column: TypedColumn, values: list[str]) -> bool:
    """Return whether `column` is distributed as a status is, in words of unknown meaning."""
    has_unknown_words = all(get_meanings(text) == {UNKNOWN} for text in (column.name, *values))
    is_category = column.type == "text" and len(values) > 1
    return is_category and has_unknown_words and _has_usual_value(sample, column, values[0])


def _has_usual_value(sample: RowSample, column: TypedColumn, value: str) -> bool:
    return compute_ratio(match_value(sample, column, value)) >= _MIN_USUAL_STATUS_RATIO


def _is_sale_status(value: str) -> bool:
    """Return True for `Delivered` and `Order delivered`, and False for `Not delivered`."""
    words = re.split(r"[\s_-]+", fold_text(value))
    status_words = [word for word in words if get_meanings(word) not in ({"order"}, {"sale"})]
    return not status_words or is_sale_status(value) or is_sale_status(" ".join(status_words))


def _is_in_progress(sample: RowSample, roles: Roles, rows: BoolArray) -> bool:
    """Return whether `rows` are all on the last day, as orders that are not yet complete are."""
    days = sample.get_days(sample.find_column(roles.time))
    is_last_day = days == np.nanmax(days, initial=-np.inf)
    order_count = int((rows & find_first_lines(sample, sample.find_column(roles.order))).sum())
    probability = compute_ratio(is_last_day) ** order_count
    return bool(is_last_day[rows].all()) and probability < _MAX_COINCIDENCE_PROBABILITY


def _build_doubt(roles: Roles, column: TypedColumn, values: list[str]) -> RoleDoubt:
    void_values = tuple(VoidValue(column.name, value) for value in values)
    alternatives: list[tuple[VoidValue, ...]] = [
        (void_value,) for void_value in void_values[:_MAX_OFFERED_STATUSES]
    ]
    if len(values) > 1:
        alternatives.append(void_values)
    return RoleDoubt(
        "total" if roles.total else "price",
        f"{column.name} has values that may mean a cancelled sale: {_quote_values(values)}. "
        "Their lines count as sales.",
        void_alternatives=tuple(alternatives),
    )


def _quote_values(values: list[str]) -> str:
    return format_list([f'"{value}"' for value in values])
