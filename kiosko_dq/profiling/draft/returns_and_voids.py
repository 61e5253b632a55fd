"""Finds the values that mark a line as a return, which is subtracted, or a void, which is 0."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from kiosko_dq.contract.model import (
    ANY_DATE,
    NUMERIC_TYPES,
    TEMPORAL_TYPES,
    UNLESS_NEGATIVE_PREFIX,
    Roles,
)
from kiosko_dq.profiling.column_names import (
    UNKNOWN,
    find_words_in_same_language,
    get_meanings,
    has_meaning,
)
from kiosko_dq.profiling.column_summary import count_null_words
from kiosko_dq.profiling.roles.deductions import is_refund_name
from kiosko_dq.profiling.roles.doubts import RoleDoubt, VoidValue
from kiosko_dq.profiling.roles.non_sales import MAX_LINE_TYPES
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    BoolArray,
    compute_ratio,
    count_distinct,
    is_close,
)
from kiosko_dq.profiling.typed_column import TypedColumn

MarkerMeaning = Literal["return", "void"]

_YES_BY_NO = {
    **{"false": "true", "no": "yes", "n": "y", "f": "t", "0": "1", "falso": "verdadero"},
    **{"nein": "ja", "falsch": "wahr", "non": "oui", "faux": "vrai", "não": "sim", "нет": "да"},
}
_YES_WORDS = {*_YES_BY_NO.values(), "si", "sí", "x"}
# A `type` does not match, because that is mostly a product's or a payment's.
_STATUS_NAME_PATTERN = (
    r"stat[uoü]|estado|\b[eé]tat|situa|tila\b|stav\b|stare|[aá]llapot|durum|trạng thái|статус"
    r"|κατάσταση|حالة|状态|狀態|状態|ステータス|상태|สถานะ"
)
# These words say what was cancelled and by whom, and do not change that it was.
_SUBJECT_MEANINGS = {"order", "sale", "product", "line", "person"}
# One refunded line could have any status by coincidence.
_MIN_REFUNDED_LINES = 2
_MIN_LINES_PER_TICKET_TYPE = 5
_MAX_PRICES_PER_TICKET_TYPE = 3


@dataclass
class LineMarkers:
    """The contract's `returns` and `voids`, as the values of each column, and any doubts."""

    returns: dict[str, list[str]] = field(default_factory=dict)
    voids: dict[str, list[str]] = field(default_factory=dict)
    doubts: list[RoleDoubt] = field(default_factory=list)
    doubted_values: set[tuple[str, str]] = field(default_factory=set)
    """The column names and values that `doubts` are about."""

    def add_value(self, meaning: MarkerMeaning, column_name: str, value: str) -> None:
        values_by_column = self.returns if meaning == "return" else self.voids
        values_by_column.setdefault(column_name, []).append(value)

    def match_counted_lines(self, sample: RowSample, roles: Roles) -> BoolArray:
        """Return whether each row adds to the revenue: it is positive, and has no marker."""
        is_counted = sample.get_numbers(sample.find_column(roles.total or roles.price)) > 0
        is_counted &= ~(sample.get_numbers(sample.find_column(roles.quantity)) <= 0)
        for name, values in (*self.returns.items(), *self.voids.items()):
            column = sample.dataset.columns[name]
            if ANY_DATE in values:
                is_counted &= np.isnan(sample.get_labels(column))
            else:
                plain_values = [value.removeprefix(UNLESS_NEGATIVE_PREFIX) for value in values]
                is_marked = sample.get_text(column).str.to_lowercase().is_in(plain_values)
                is_counted &= ~is_marked.fill_null(False).to_numpy()
        return is_counted


def find_line_markers(
    sample: RowSample, roles: Roles, void_values: Sequence[VoidValue] = ()
) -> LineMarkers:
    """Return the markers that the values show, and the `void_values` that a user chose.

    A `refund` line gives money back, whereas a sale that was since `refunded` stops counting.
    """
    markers = LineMarkers()
    for name, value in void_values:
        markers.add_value("void", sample.dataset.get_column(name).name, value.strip().lower())
    is_negative = np.zeros(len(sample), bool)
    for name in filter(None, (roles.quantity, roles.price_column)):
        is_negative |= sample.get_numbers(sample.find_column(name)) < 0
    for column in sample.dataset.columns.values():
        if column.name in dict(roles).values():
            continue
        if is_cancellation_date(column):
            is_filled = sample.get_text(column).is_not_null().to_numpy()
            is_reversal = compute_ratio(is_negative[is_filled]) > 0.5
            markers.add_value("return" if is_reversal else "void", column.name, ANY_DATE)
        elif column.distinct_count > MAX_LINE_TYPES:
            continue
        elif _is_flag(column):
            _add_flag_values(markers, sample, roles, column, is_negative)
        else:
            _add_status_values(markers, sample, roles, column, is_negative)
            _add_unseen_words(markers, column)
    return markers


def _is_flag(column: TypedColumn) -> bool:
    """Return True for a yes/no column such as `Returned?` or `Void`."""
    meanings = get_meanings(column.name) - {"status", "line", "product", "order"}
    return meanings in ({"return"}, {"void"}) and _YES_WORDS.issuperset(_list_yes_values(column))


def _list_yes_values(column: TypedColumn) -> list[str]:
    return sorted({_YES_BY_NO.get(value, value) for value in _list_values(column)})


def _add_flag_values(
    markers: LineMarkers,
    sample: RowSample,
    roles: Roles,
    column: TypedColumn,
    is_negative: BoolArray,
) -> None:
    for value in _list_yes_values(column):
        rows = match_value(sample, column, value)
        if compute_ratio(is_negative[rows]) > 0.5:
            markers.add_value("return", column.name, value)
        elif has_meaning(column.name, "void"):
            markers.add_value("void", column.name, value)
        elif _is_reversal_of_other_lines(sample, roles, rows):
            markers.add_value("return", column.name, value)
        else:
            # The flag is on the sale itself, so subtracting it would take its amount off twice.
            markers.add_value("void", column.name, UNLESS_NEGATIVE_PREFIX + value)


def _is_reversal_of_other_lines(sample: RowSample, roles: Roles, rows: BoolArray) -> bool:
    """Return whether most of `rows` repeat the order and the product of an unflagged line."""
    if roles.order is None:
        return False
    orders = sample.get_labels(sample.find_column(roles.order))
    products = sample.get_labels(sample.find_column(roles.product))
    sales = set(zip(orders[~rows], products[~rows], strict=True))
    reversals = [line in sales for line in zip(orders[rows], products[rows], strict=True)]
    return compute_ratio(np.array(reversals, bool)) > 0.5


def _add_status_values(
    markers: LineMarkers,
    sample: RowSample,
    roles: Roles,
    column: TypedColumn,
    is_negative: BoolArray,
) -> None:
    # These columns are not about the sale. A failed delivery, for one, may be attempted again.
    if has_meaning(column.name, "note", "address", "person", "later"):
        return
    is_status = has_meaning(column.name, "status")
    for value in _list_values(column):
        if value in markers.voids.get(column.name, ()):
            continue
        meanings = get_meanings(value) - _SUBJECT_MEANINGS
        rows = match_value(sample, column, value)
        is_reversal = compute_ratio(is_negative[rows]) > 0.5
        is_minority = 0 < compute_ratio(rows) < 0.5
        if meanings == {"return"}:
            if is_negative[rows].any() or not _is_product_type(sample, roles, rows):
                markers.add_value("return", column.name, value)
        elif meanings == {"void"} or (is_status and _has_leading_void_word(value)):
            markers.add_value("return" if is_reversal else "void", column.name, value)
            if meanings != {"void"} and not is_reversal:
                markers.doubts.append(_build_void_doubt(roles, column, value))
        elif is_status and is_minority and _is_refunded_in_full(sample, roles, rows):
            markers.add_value("void", column.name, UNLESS_NEGATIVE_PREFIX + value)
        elif is_status and meanings & {"return", "void"} and not is_reversal and is_minority:
            markers.doubts.append(_build_sale_doubt(roles, column, value))
            markers.doubted_values.add((column.name, value))


def _is_refunded_in_full(sample: RowSample, roles: Roles, rows: BoolArray) -> bool:
    """Return whether `rows`, and no others, have a refunded amount that equals their total."""
    if roles.total is None or rows.sum() < _MIN_REFUNDED_LINES:
        return False
    totals = sample.get_numbers(sample.find_column(roles.total))
    return any(
        ((is_close(sample.get_numbers(column), totals) & (totals > 0)) == rows).all()
        for column in sample.list_columns(NUMERIC_TYPES)
        if is_refund_name(column.name) and not column.ambiguity
    )


def _has_leading_void_word(phrase: str) -> bool:
    """Return True for `Order cancelled, out of stock`, and False for `partially refunded`."""
    for word in re.findall(r"\w+", phrase):
        if meanings := get_meanings(word) - _SUBJECT_MEANINGS:
            return meanings == {"void"}
    return False


def _build_void_doubt(roles: Roles, column: TypedColumn, value: str) -> RoleDoubt:
    return RoleDoubt(
        "total" if roles.total else "price",
        f'The lines whose {column.name} is "{value}" count for no money. If that is wrong, change '
        "voids in the contract.",
    )


def _build_sale_doubt(roles: Roles, column: TypedColumn, value: str) -> RoleDoubt:
    return RoleDoubt(
        "total" if roles.total else "price",
        f'The lines whose {column.name} is "{value}" count as sales.',
        void_alternatives=((VoidValue(column.name, value),),),
    )


def _add_unseen_words(markers: LineMarkers, column: TypedColumn) -> None:
    """Add the language's other words for a return and a void, which a later file may have.

    Such a void may be the sale itself or a negative line that undoes it, so it spares the latter.
    """
    seen_markers = [*markers.returns.get(column.name, ()), *markers.voids.get(column.name, ())]
    known_values = [
        value
        for value in (find_sale_word(column), *seen_markers)
        if value and has_meaning(value, "sale", "payment", "return", "void")
    ]
    language_clues = [word for value in known_values for word in value.split()]
    if not language_clues and column.type == "text" and is_order_status(column.name):
        language_clues = column.name.split()
    if not language_clues:
        return
    seen_values = column.text.drop_nulls().unique().to_list()
    if known_values:
        for word in find_words_in_same_language(language_clues, "return", seen_values):
            markers.add_value("return", column.name, word)
    for word in find_words_in_same_language(language_clues, "void", seen_values):
        markers.add_value("void", column.name, UNLESS_NEGATIVE_PREFIX + word)


def is_order_status(name: str) -> bool:
    """Return True for `Order status`, and False for `Order type` and `Customer status`."""
    meanings = get_meanings(name) - {"order", "sale", "line", "payment", "id", UNKNOWN}
    return meanings == {"status"} and bool(re.search(_STATUS_NAME_PATTERN, name, re.IGNORECASE))


def is_cancellation_date(column: TypedColumn) -> bool:
    """Return True for a column such as `Cancelled at`, which under half of the lines fill.

    A `Cancel date` on most lines is a deadline. What was `Returned at` may have been a rental.
    """
    if get_meanings(column.name) - {"order", "line"} != {"void", "time"}:
        return False
    if re.search("(?i)return|refund|devuel|re+mbo", column.name):
        return False
    row_count = len(column.codes)
    filled_count = row_count - column.missing_count - sum(count_null_words(column).values())
    return not filled_count or (column.type in TEMPORAL_TYPES and 2 * filled_count < row_count)


def find_sale_word(column: TypedColumn) -> str | None:
    """Return the column's most frequent value, if that says that a line is a sale."""
    if column.type != "text" or not 0 < column.distinct_count <= MAX_LINE_TYPES:
        return None
    value = column.text[int(column.counts.argmax())] or ""
    # `Payment` cannot go by its meaning, which `Card` and `Cash` share.
    return value if get_meanings(value) == {"sale"} or value.lower() == "payment" else None


def _is_product_type(sample: RowSample, roles: Roles, rows: BoolArray) -> bool:
    """A return ticket is sold often, at few prices, and never without the word `return`."""
    products = sample.get_labels(sample.find_column(roles.product))
    prices = sample.get_labels(sample.find_column(roles.price_column))
    has_product = ~np.isnan(products)
    marked_products = set(products[rows & has_product])
    if not marked_products or not marked_products.isdisjoint(products[~rows & has_product]):
        return False
    is_frequent = rows.sum() >= _MIN_LINES_PER_TICKET_TYPE * len(marked_products)
    max_price_count = _MAX_PRICES_PER_TICKET_TYPE * len(marked_products)
    return bool(is_frequent) and count_distinct(prices[rows]) <= max_price_count


def _list_values(column: TypedColumn) -> list[str]:
    return column.text.drop_nulls().str.to_lowercase().unique().sort().to_list()


def match_value(sample: RowSample, column: TypedColumn, value: str) -> BoolArray:
    """Return whether each row has `value`, which is in lower case, in `column`."""
    return (sample.get_text(column).str.to_lowercase() == value).fill_null(False).to_numpy()
