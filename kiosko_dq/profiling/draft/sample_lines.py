"""Describes a few lines as sales, so that a person can tell whether the roles are right."""

from datetime import date, datetime

import numpy as np

from kiosko_dq.contract.model import Roles
from kiosko_dq.profiling.draft.column_rules import is_per_order
from kiosko_dq.profiling.formatting import format_cell
from kiosko_dq.profiling.roles.orders import find_first_lines
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.time_summary import find_time_of_day_column

_LINE_COUNT = 3


def format_sample_lines(sample: RowSample, roles: Roles) -> list[str]:
    """Return lines such as `2 × Rye loaf at 4.25, at Shop 1, 14 Aug 09:12`, as plain text."""
    return [_format_sale(sample, roles, index) for index in _choose_rows(sample, roles)]


def _choose_rows(sample: RowSample, roles: Roles) -> list[int]:
    """Prefer complete lines of different products.

    One has several units, because that shows a total which was taken for a price.
    """
    missing_counts = np.zeros(len(sample), int)
    for name in filter(None, dict(roles).values()):
        column = sample.dataset.columns[name]
        if not is_per_order(sample, column, roles):
            missing_counts += column.get_typed_rows(sample.rows).is_null().to_numpy()
    products = sample.get_labels(sample.find_column(roles.product))
    is_repeated_product = np.ones(len(sample), bool)
    is_repeated_product[np.unique(products, return_index=True)[1]] = False
    ranked_rows = np.lexsort([is_repeated_product, missing_counts])
    quantities = sample.get_numbers(sample.find_column(roles.quantity))
    multi_unit_rows = ranked_rows[quantities[ranked_rows] > 1]
    chosen_rows = dict.fromkeys([*multi_unit_rows[:1].tolist(), *ranked_rows.tolist()])
    return sorted(list(chosen_rows)[:_LINE_COUNT])


def _format_sale(sample: RowSample, roles: Roles, index: int) -> str:
    cells = {role: _get_cell(sample, roles, name, index) for role, name in roles if name}
    quantity = cells.get("quantity", 1)
    price = cells.get("price")
    total = cells.get("total")
    if not roles.price and quantity and isinstance(total, int | float):
        price = total / quantity if isinstance(quantity, int | float) else None
    product = format_cell(cells.get("name") or cells.get("product"))
    if cells.get("name") and cells.get("product"):
        product += f" ({format_cell(cells['product'])})"

    item = f"{format_cell(quantity) or '?'} × {product or 'an unnamed item'}"
    parts = [f"{item} at {_format_amount(price)}" if roles.price_column else item]
    if roles.total:
        parts.append(f"{_format_amount(total)} in all")
    if cells.get("discount"):
        parts.append(f"discount {_format_amount(cells['discount'])}")
    if roles.store:
        parts.append(f"at {format_cell(cells['store']) or '?'}")
    if roles.time:
        clock_column = find_time_of_day_column(sample.dataset, roles.time)
        time_of_day = _get_cell(sample, roles, clock_column.name, index) if clock_column else None
        parts.append(_format_time(cells["time"], time_of_day))
    if roles.order:
        parts.append(f"order {format_cell(cells['order']) or '?'}")
    return ", ".join(parts)


def _get_cell(sample: RowSample, roles: Roles, column_name: str, index: int) -> object:
    """Return a typed value, a timestamp's wall-clock time, or the text of what does not parse."""
    column = sample.dataset.columns[column_name]
    if is_per_order(sample, column, roles):
        first_lines = find_first_lines(sample, sample.find_column(roles.order))
        index = int(np.flatnonzero(first_lines[: index + 1])[-1])
    values = column.typed
    if column.type == "timestamp" and column.wall_clock is not None:
        values = column.wall_clock["wall"]
    entry = int(column.codes[sample.rows[index]])
    return column.text[entry] if values[entry] is None else values[entry]


def _format_amount(amount: object) -> str:
    return f"{amount:,.2f}" if isinstance(amount, int | float) else format_cell(amount) or "?"


def _format_time(day: object, time_of_day: object) -> str:
    if not isinstance(day, date):
        return format_cell(day) or "?"
    if isinstance(day, datetime):
        time_of_day = day.time()
    return f"{day.day} {day:%b} {format_cell(time_of_day)[: len('09:12')]}".strip()
