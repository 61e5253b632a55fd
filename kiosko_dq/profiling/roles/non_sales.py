"""Finds the lines that have an amount but are not sales: subtotals, payouts and fees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kiosko_dq.contract.model import Roles
from kiosko_dq.profiling.column_names import NameMatch, has_meaning, match_role
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import (
    BoolArray,
    FloatArray,
    IndexArray,
    compute_fill_ratio,
    compute_ratio,
)
from kiosko_dq.profiling.type_inference import NULL_WORD_PATTERN
from kiosko_dq.profiling.typed_column import TypedColumn

MAX_LINE_TYPES = 20
"""A column with more distinct values than this does not state a line's type or status."""

# Subtotals are sought in consecutive rows, because a sample would cut their groups apart.
_MAX_SUBTOTAL_SEARCH_ROWS = 50_000
_MAX_CHECKED_SUBTOTALS = 100
_MAX_NESTED_GROUPS = 200
_MIN_SUBTOTAL_RATIO = 0.8
_MIN_LINES_IN_GRAND_TOTAL = 3
_SUM_TOLERANCE = 0.011
_MAX_SUBTOTAL_LINE_RATIO = 0.5
_MAX_BLANK_COLUMNS = 3
_MIN_FILL_RATIO = 0.8
_MAX_BLANK_FILL_RATIO = 0.05
_MIN_NEGATIVE_RATIO = 0.8
_SUBTOTALS = "subtotals"


@dataclass(frozen=True)
class LineFilter:
    """Selects the lines in which all `blank_columns` are blank and the type has a listed value."""

    description: str
    blank_columns: tuple[str, ...] = ()
    type_column: str | None = None
    types: tuple[str, ...] = ()
    """Values of `type_column`, in lower case."""
    is_negated: bool = False
    """Whether the type must be none of `types`, which also selects types not seen yet."""
    is_certain: bool = True

    @property
    def is_subtotal(self) -> bool:
        return self.description == _SUBTOTALS

    def match_rows(self, sample: RowSample) -> BoolArray:
        mask = np.ones(len(sample), bool)
        for name in self.blank_columns:
            mask &= np.isnan(sample.get_labels(sample.find_column(name)))
        if self.type_column:
            line_types = _get_line_types(sample, sample.dataset.columns[self.type_column])
            mask &= line_types.is_in(self.types).to_numpy() != self.is_negated
        return mask


def find_non_sale_lines(sample: RowSample, roles: Roles) -> list[LineFilter]:
    amount = sample.find_column(roles.total or roles.price)
    if amount is None or amount.ambiguity:
        return []
    subtotals = _find_subtotals(sample.dataset, amount, roles)
    filters = [subtotals] if subtotals else []
    sample = exclude_lines(sample, filters)
    type_columns = _list_type_columns(sample, roles)
    for column in type_columns:
        if ledger_filters := list(_iter_ledger_filters(sample, column, amount)):
            return filters + ledger_filters
    return filters + list(_iter_bare_deductions(sample, amount, roles))


def exclude_lines(sample: RowSample, filters: Sequence[LineFilter]) -> RowSample:
    """Return `sample` without the rows that any of `filters` selects, unless none would be left."""
    if not filters:
        return sample
    is_sale = ~np.any([line_filter.match_rows(sample) for line_filter in filters], axis=0)
    return sample.filter_rows(is_sale) if is_sale.any() else sample


def _list_type_columns(sample: RowSample, roles: Roles) -> list[TypedColumn]:
    """Return the text columns that have few values, those named as a type first."""
    columns = [
        column
        for column in sample.list_columns(("text",))
        if 1 < column.distinct_count <= MAX_LINE_TYPES
        and column.name not in (roles.store, roles.order, roles.time)
    ]
    return sorted(columns, key=lambda column: not has_meaning(column.name, "status"))


def _get_line_types(sample: RowSample, column: TypedColumn) -> pl.Series:
    return sample.get_text(column).str.to_lowercase().fill_null("")


def _find_subtotals(dataset: Dataset, amount: TypedColumn, roles: Roles) -> LineFilter | None:
    """Find lines, marked by a blank cell or by one value, that are sums of their neighbours."""
    head = RowSample(dataset, np.arange(min(len(dataset), _MAX_SUBTOTAL_SEARCH_ROWS)))
    amounts = np.nan_to_num(head.get_numbers(amount))
    blank_masks = {
        column.name: np.isnan(head.get_labels(column))
        for column in dataset.columns.values()
        if column is not amount and _has_blanks(column)
    }
    for mask in blank_masks.values():
        if _is_sum_of_neighbours(amounts, mask):
            blank_columns = [
                name
                for name, is_blank in blank_masks.items()
                if is_blank[mask].all() and compute_ratio(~is_blank[~mask]) >= _MIN_FILL_RATIO
            ]
            role_columns = dict(roles).values()
            blank_columns.sort(key=lambda name: name not in role_columns)
            return LineFilter(_SUBTOTALS, tuple(blank_columns[:_MAX_BLANK_COLUMNS]))
    for column in _list_type_columns(head, roles):
        line_types = _get_line_types(head, column)
        for line_type in line_types.unique(maintain_order=True):
            if _is_sum_of_neighbours(amounts, (line_types == line_type).to_numpy()):
                return LineFilter(_SUBTOTALS, type_column=column.name, types=(line_type,))
    return None


def _has_blanks(column: TypedColumn) -> bool:
    if column.missing_count:
        return True
    return column.text.head(_MAX_SUBTOTAL_SEARCH_ROWS).str.contains(NULL_WORD_PATTERN).any()


def _is_sum_of_neighbours(amounts: FloatArray, mask: BoolArray) -> bool:
    """Return whether the masked lines equal the sum of the other lines just above or below them.

    A sum runs to another masked line or to an end of the file, which allows nested groups.
    """
    if not 0 < compute_ratio(mask) <= _MAX_SUBTOTAL_LINE_RATIO:
        return False
    boundaries: IndexArray = np.concatenate([[0], np.flatnonzero(mask) + 1, [len(mask)]])
    running_sums = np.concatenate([[0], np.cumsum(np.where(mask, 0, amounts))])[boundaries]
    running_counts = np.concatenate([[0], np.cumsum(~mask & (amounts != 0))])[boundaries]
    subtotals = amounts[mask]
    checked_indexes = np.flatnonzero(subtotals)[:_MAX_CHECKED_SUBTOTALS]

    if len(checked_indexes) == 1:
        # One line can equal its neighbours by chance, so it must be the total of the whole file.
        is_grand_total = abs(running_sums[-1] - subtotals.sum()) < _SUM_TOLERANCE
        return bool(is_grand_total and running_counts[-1] >= _MIN_LINES_IN_GRAND_TOTAL)

    max_unexplained_count = (1 - _MIN_SUBTOTAL_RATIO) * len(checked_indexes)
    unexplained_count = 0
    adjacent_count = 0
    nested_count = 0
    has_several_lines = False
    for index in checked_indexes + 1:
        window = np.arange(max(0, int(index) - _MAX_NESTED_GROUPS), index + _MAX_NESTED_GROUPS)
        window = window[window < len(boundaries)]
        sums = (running_sums[window] - running_sums[index]) * np.sign(window - index)
        line_counts = np.abs(running_counts[window] - running_counts[index])
        is_equal = np.abs(sums - subtotals[index - 1]) < _SUM_TOLERANCE
        has_several_lines |= bool((is_equal & (line_counts > 1)).any())
        if (is_equal & (np.abs(window - index) == 1)).any():
            adjacent_count += 1
        elif is_equal.any():
            nested_count += 1
        else:
            unexplained_count += 1
            if unexplained_count > max_unexplained_count:
                return False
    return has_several_lines and adjacent_count >= nested_count


def _iter_ledger_filters(
    sample: RowSample, type_column: TypedColumn, amount: TypedColumn
) -> Iterator[LineFilter]:
    """Yield filters for the values of `type_column` whose lines sell nothing."""
    line_types = _get_line_types(sample, type_column)
    amounts = sample.get_numbers(amount)
    has_amount = ~np.isnan(amounts)
    rows_by_type = {
        line_type: (line_types == line_type).to_numpy() & has_amount
        for line_type in line_types.filter(has_amount).unique().sort()
    }
    negative_types = {
        line_type
        for line_type, rows in rows_by_type.items()
        if compute_ratio(amounts[rows] < 0) >= _MIN_NEGATIVE_RATIO
    }
    if len(negative_types) == len(rows_by_type):
        return
    products = _list_named_columns(sample, "product", excluded=type_column)
    quantities = _list_named_columns(sample, "quantity", excluded=type_column)
    product_gaps = _find_blank_columns(sample, products, rows_by_type)
    quantity_gaps = _find_blank_columns(sample, quantities, rows_by_type)
    is_named_as_type = has_meaning(type_column.name, "status", "description")

    blank_columns_by_type = {}
    fee_types = []
    unexplained_types = []
    for line_type in rows_by_type:
        if has_meaning(line_type, "return", "void", "discount"):
            continue
        lacks_product = bool(product_gaps[line_type])
        lacks_quantity = bool(quantity_gaps[line_type])
        lacks_every_product = lacks_product and len(product_gaps[line_type]) == len(products)
        is_negative = line_type in negative_types
        lacks_item = lacks_product and lacks_quantity if quantities else lacks_every_product
        # One positive line with blank cells is more likely a sale with missing values.
        lacks_item &= is_named_as_type and rows_by_type[line_type].sum() > 1
        if lacks_item or (is_negative and (lacks_product or lacks_quantity)):
            blank_columns_by_type[line_type] = product_gaps[line_type] + quantity_gaps[line_type]
        elif is_negative and is_named_as_type and has_meaning(line_type, "extra"):
            fee_types.append(line_type)
        elif is_negative and is_named_as_type and not (products or quantities):
            unexplained_types.append(line_type)

    if blank_columns_by_type:
        yield _build_ledger_filter(type_column, list(rows_by_type), blank_columns_by_type)
    if fee_types:
        yield LineFilter("fees", type_column=type_column.name, types=tuple(fee_types))
    if unexplained_types:
        yield LineFilter(
            "negative lines that are not called refunds",
            type_column=type_column.name,
            types=tuple(unexplained_types),
            is_certain=False,
        )


def _build_ledger_filter(
    type_column: TypedColumn, all_types: Sequence[str], blank_columns_by_type: dict[str, list[str]]
) -> LineFilter:
    """Prefer a filter that also selects a new type of fee, and that spares a new type of sale."""
    description = "payouts and fees"
    blank_column_lists = list(blank_columns_by_type.values())
    for name in blank_column_lists[0]:
        if all(name in blank_columns for blank_columns in blank_column_lists):
            sale_types = tuple(value for value in all_types if value not in blank_columns_by_type)
            return LineFilter(description, (name,), type_column.name, sale_types, is_negated=True)
    return LineFilter(description, type_column=type_column.name, types=tuple(blank_columns_by_type))


def _list_named_columns(sample: RowSample, role: str, excluded: TypedColumn) -> list[TypedColumn]:
    return [
        column
        for column in sample.dataset.columns.values()
        if column is not excluded and match_role(column.name, role) >= NameMatch.LIKELY
    ]


def _find_blank_columns(
    sample: RowSample, columns: Sequence[TypedColumn], rows_by_type: dict[str, BoolArray]
) -> dict[str, list[str]]:
    """Return for each line type the `columns` that it leaves blank and another type fills."""
    blank_columns: dict[str, list[str]] = {line_type: [] for line_type in rows_by_type}
    for column in columns:
        labels = sample.get_labels(column)
        fill_ratios = {
            name: compute_fill_ratio(labels[rows]) for name, rows in rows_by_type.items()
        }
        if max(fill_ratios.values()) >= _MIN_FILL_RATIO:
            for line_type, fill_ratio in fill_ratios.items():
                if fill_ratio <= _MAX_BLANK_FILL_RATIO:
                    blank_columns[line_type].append(column.name)
    return blank_columns


def _iter_bare_deductions(
    sample: RowSample, amount: TypedColumn, roles: Roles
) -> Iterator[LineFilter]:
    """Yield a filter for negative lines that have no product, no quantity and no type."""
    columns = [
        column
        for role in ("product", "quantity")
        for column in _list_named_columns(sample, role, excluded=amount)[:1]
    ]
    if not roles.total or not columns:
        return
    line_filter = LineFilter(
        "negative lines with no product", tuple(column.name for column in columns), is_certain=False
    )
    amounts = sample.get_numbers(amount)
    is_bare = line_filter.match_rows(sample) & ~np.isnan(amounts)
    if not is_bare.all() and compute_ratio(amounts[is_bare] < 0) >= _MIN_NEGATIVE_RATIO:
        yield line_filter
