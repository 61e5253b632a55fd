"""Drafts the key. It is compared over weeks of files, so its values must not be reused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from kiosko_dq.contract.model import TEMPORAL_TYPES, Key, Roles
from kiosko_dq.profiling.column_names import UNKNOWN, get_meanings, has_meaning, is_id_name
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.draft.overlap import build_scope_frame, find_resent_ids
from kiosko_dq.profiling.duplicate_rows import DuplicateRows
from kiosko_dq.profiling.key_check import build_value_id_frame
from kiosko_dq.profiling.roles.non_sales import LineFilter
from kiosko_dq.profiling.roles.orders import CODE_PATTERN
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import BoolArray
from kiosko_dq.profiling.typed_column import TypedColumn

_MAX_MISSING_RATIO = 0.01
# Repeats up to this count or this ratio are errors. More mean that the numbering restarts.
_MAX_STRAY_COUNT = 3
_MAX_STRAY_RATIO = 0.02
# In a file of a few rows, even one repeat may be the way in which the file is built.
_MIN_ROWS_PER_STRAY = 10
# A repeat that looks like an order's second line is an error only if it is this rare.
_MAX_SECOND_LINE_COUNT = 2
_MIN_ROWS_PER_SECOND_LINE = 100

# A counter that starts below these values may have restarted recently, or may do so soon.
_MAX_FRESH_COUNTER = 100
_MAX_SMALL_COUNTER = 9_999
# Two days may be one evening that ran past midnight.
_MIN_DAYS_WITHOUT_RESTART = 3
_MAX_COUNTER_PREFIXES = 3
_ROW_NUMBER_SAMPLE_SIZE = 50


@dataclass(frozen=True)
class _KeyCandidate:
    column_names: tuple[str, ...]
    scopes: frozenset[str]
    """The flags of `Key` within which the ids were seen to restart."""
    stray_count: int


def draft_key(
    sample: RowSample, roles: Roles, duplicates: DuplicateRows, non_sale_lines: Sequence[LineFilter]
) -> Key | None:
    """Return an identifier that hardly any row repeats, if need be within a store, day or file."""
    dataset = sample.dataset
    is_subtotal = _match_lines(dataset, [lines for lines in non_sale_lines if lines.is_subtotal])
    is_sale = ~_match_lines(dataset, non_sale_lines)
    best = None
    for names in _iter_identifiers(dataset, roles):
        if non_sale_lines and not _can_identify_non_sales(
            dataset, roles, names, is_sale=is_sale, is_subtotal=is_subtotal
        ):
            continue
        candidate = _test_identifier(dataset, roles, duplicates, names, is_sale=is_sale)
        if candidate and (best is None or candidate.stray_count < best.stray_count):
            best = candidate
        if best and not best.stray_count:
            break
    return _build_key(sample, roles, best) if best else None


def build_chosen_key(
    sample: RowSample, roles: Roles, duplicates: DuplicateRows, column_names: Sequence[str]
) -> Key | None:
    """Return the key of the columns that a user chose, with the scopes that their values need."""
    names = tuple(sample.dataset.get_column(name).name for name in column_names)
    if not names:
        return None
    is_sale = np.ones(len(sample.dataset), bool)
    candidate = _test_identifier(sample.dataset, roles, duplicates, names, is_sale=is_sale)
    return _build_key(sample, roles, candidate or _KeyCandidate(names, frozenset(), 0))


def _build_key(sample: RowSample, roles: Roles, candidate: _KeyCandidate) -> Key:
    used_names = (*candidate.column_names, *dict(roles).values())
    transmission_names = [
        column.name
        for column in sample.dataset.columns.values()
        if column.name not in used_names and _is_transmission_column(column)
    ]
    scopes = candidate.scopes | _predict_restarts(sample, roles, candidate)
    return Key.model_validate(
        {
            "columns": candidate.column_names,
            "resend_may_change": transmission_names,
            **dict.fromkeys(scopes, True),
        }
    )


def _iter_identifiers(dataset: Dataset, roles: Roles) -> Iterator[tuple[str, ...]]:
    """An order and a product are never proposed: someone will order the same thing twice."""
    free_names = [name for name in dataset.columns if name not in dict(roles).values()]
    if roles.order:
        yield (roles.order,)
        for name in free_names:
            meanings = get_meanings(name)
            if "line" in meanings and meanings <= {"line", "id", "product", "order", "sale"}:
                yield roles.order, name
    row_id_meanings = {"line", "row", "id", "order"} if roles.order else {"line", "row", "id"}
    first_name = next(iter(dataset.columns))
    for name in free_names:
        is_leading = name == first_name and not roles.order
        is_row_id = is_id_name(name) and (is_leading or get_meanings(name) <= row_id_meanings)
        if is_row_id or _is_row_number(dataset.columns[name]):
            yield (name,)


def _is_row_number(column: TypedColumn) -> bool:
    """Return whether each file counts its rows in this column, from 0 or 1."""
    if get_meanings(column.name) - {"line", "row", "id", "order", "description", UNKNOWN}:
        return False
    for source in column.sources:
        cells = source.encoded.text.gather(source.encoded.codes[:_ROW_NUMBER_SAMPLE_SIZE])
        numbers = cells.cast(pl.Int64, strict=False)
        if len(numbers) < 3 or numbers.has_nulls() or numbers[0] > 1 or (numbers.diff() != 1).any():
            return False
    return True


def _is_transmission_column(column: TypedColumn) -> bool:
    is_sending_time = column.type in TEMPORAL_TYPES and has_meaning(column.name, "sent")
    return is_sending_time or has_meaning(column.name, "sending") or _is_row_number(column)


def _match_lines(dataset: Dataset, filters: Sequence[LineFilter]) -> BoolArray:
    """Return for every row of `dataset` whether any of `filters` selects it."""
    mask = np.zeros(len(dataset), bool)
    for line_filter in filters:
        mask |= line_filter.match_rows(RowSample(dataset, np.arange(len(dataset))))
    return mask


def _can_identify_non_sales(
    dataset: Dataset,
    roles: Roles,
    names: tuple[str, ...],
    *,
    is_sale: BoolArray,
    is_subtotal: BoolArray,
) -> bool:
    """Return whether each line that is not a sale leaves `names` blank or has an id of its own.

    A subtotal's label, or a fee's order number, comes again without being a duplicate.
    """
    columns = [dataset.columns[name] for name in names]
    ids = build_value_id_frame(columns)
    has_id = ids.select(pl.all_horizontal(pl.all() > 0)).to_series().to_numpy()
    if has_id[is_subtotal].any():
        return False
    is_ledger_entry = ~is_sale & ~is_subtotal
    if roles.order in names and not has_id[is_ledger_entry].all():
        # An id that a payout lacks is the order's, and a later refund will repeat it.
        return False
    entry_rows = has_id & is_ledger_entry
    entry_ids = columns[0].text.gather(columns[0].codes[entry_rows])
    is_repeated = ids.with_columns(file=dataset.file_indexes).is_duplicated().to_numpy()
    return entry_ids.str.contains(CODE_PATTERN).all() and not is_repeated[entry_rows].any()


def _test_identifier(
    dataset: Dataset,
    roles: Roles,
    duplicates: DuplicateRows,
    names: tuple[str, ...],
    *,
    is_sale: BoolArray,
) -> _KeyCandidate | None:
    """Find the fewest scopes within which the ids hardly repeat, or None if there are none."""
    ids = build_value_id_frame([dataset.columns[name] for name in names])
    is_complete = ids.select(pl.all_horizontal(pl.all() > 0)).to_series()
    if is_complete.filter(is_sale).sum() < (1 - _MAX_MISSING_RATIO) * is_sale.sum():
        return None
    max_second_lines = min(_MAX_SECOND_LINE_COUNT, len(dataset) // _MIN_ROWS_PER_SECOND_LINE)
    if _count_second_lines(dataset, roles, ids) > max_second_lines:
        return None

    # A row that is sent again is what the key is for, and no evidence against it.
    is_resent = find_resent_ids(dataset, roles, names).scatter(duplicates.row_indexes, True)
    scopes = build_scope_frame(dataset, roles)
    rows = ids.hstack(scopes).filter(is_complete & ~is_resent)
    max_strays = max(_MAX_STRAY_COUNT, _MAX_STRAY_RATIO * rows.height)
    max_strays = min(max_strays, rows.height / _MIN_ROWS_PER_STRAY)
    if rows.height - rows.n_unique() > max_strays:
        return None
    for scope_count in range(scopes.width + 1):
        for scope_names in combinations(scopes.columns, scope_count):
            stray_count = rows.height - rows.n_unique([*ids.columns, *scope_names])
            if stray_count <= max_strays:
                return _KeyCandidate(names, frozenset(scope_names), stray_count)
    return None


def _count_second_lines(dataset: Dataset, roles: Roles, ids: pl.DataFrame) -> int:
    """Count the rows that have the id and the time of the row above, and sell a further item."""
    if roles.product is None:
        return 0
    is_same_id = (pl.all() == pl.all().shift()) & (pl.all() > 0)
    is_second_line = ids.select(pl.all_horizontal(is_same_id)).to_series()
    if roles.time:
        times = pl.Series(dataset.columns[roles.time].get_value_ids())
        is_second_line &= (times == times.shift()) | (times == 0)
    # A till that writes no quantity repeats the same product for each unit.
    if roles.quantity:
        products = pl.Series(dataset.columns[roles.product].get_value_ids()).replace(0, None)
        is_second_line &= products != products.shift()
    return int(is_second_line.sum())


def _predict_restarts(sample: RowSample, roles: Roles, candidate: _KeyCandidate) -> set[str]:
    """Return the scopes in which a counter may restart, although these files do not show it."""
    dataset = sample.dataset
    column = dataset.columns[candidate.column_names[0]]
    ids = sample.get_text(column)
    prefixes, digits = ids.str.extract_groups(r"^(.*?)([0-9]{1,18})$").struct.unnest()
    counters = digits.cast(pl.Int64)
    has_many_prefixes = prefixes.n_unique() > max(_MAX_COUNTER_PREFIXES, ids.n_unique() / 2)
    if counters.count() * 2 < len(ids) or has_many_prefixes:
        return set()

    scopes = build_scope_frame(dataset, roles)
    predicted = set()
    if roles.store:
        # A counter that the whole chain shares would alternate between the stores.
        stores = scopes["per_store"].gather(sample.rows).gather(counters.arg_sort())
        if len(stores.rle()) <= stores.n_unique():
            predicted.add("per_store")
    lowest_counter = counters.drop_nulls().sort()[0]
    has_date_prefix = prefixes.str.contains("[1-9][0-9]{5}").all()
    if lowest_counter > _MAX_SMALL_COUNTER or has_date_prefix:
        return predicted

    if "per_day" in candidate.scopes:
        # Without a store column, only the file tells one store's number 7 from another's.
        is_unique_across_files = roles.store is not None
    else:
        file_count = len(dataset.tables)
        day_count = scopes["per_day"].n_unique() if roles.time else file_count
        is_fresh = file_count == 1 and lowest_counter <= _MAX_FRESH_COUNTER
        is_unique_across_files = day_count >= _MIN_DAYS_WITHOUT_RESTART and not is_fresh
        # Files that overlap show that an id keeps its sale from one file to the next.
        is_unique_across_files |= find_resent_ids(dataset, roles, candidate.column_names).any()
    if not is_unique_across_files or _is_row_number(column):
        predicted.add("per_file")
    return predicted
