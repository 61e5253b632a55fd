"""Infers all roles. Names are hints and values decide, and no role is better than a wrong one."""

from collections.abc import Sequence

from kiosko_dq.contract.model import Roles
from kiosko_dq.profiling.column_names import NameMatch, match_role
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.roles.amounts import choose_amount_columns
from kiosko_dq.profiling.roles.discounts import find_discount_column, infer_discount_terms
from kiosko_dq.profiling.roles.equations import list_amount_columns, list_factor_columns
from kiosko_dq.profiling.roles.non_sales import exclude_lines, find_non_sale_lines
from kiosko_dq.profiling.roles.orders import find_order_column
from kiosko_dq.profiling.roles.products import find_product_column, find_product_name_column
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.roles.sample_statistics import FloatArray, divide_safely
from kiosko_dq.profiling.roles.stores import find_store_column, find_store_name_column
from kiosko_dq.profiling.roles.times import find_time_column
from kiosko_dq.profiling.typed_column import TypedColumn

_MAX_QUANTITY_CANDIDATES = 3


def infer_roles(dataset: Dataset) -> Roles:
    if not len(dataset):
        return Roles()
    sample = RowSample.from_dataset(dataset)
    roles = _infer_from_sample(sample)
    # Subtotals and payouts leave the product and the order blank, which hides those roles.
    if non_sale_lines := find_non_sale_lines(sample, roles):
        return _infer_from_sample(exclude_lines(sample, non_sale_lines))
    return roles


def _infer_from_sample(sample: RowSample) -> Roles:
    time = find_time_column(sample)
    order = find_order_column(sample, time)
    store = find_store_column(sample, order)
    amount_columns = list_amount_columns(sample, order)
    assigned_names = [column.name for column in (order, store) if column]
    product = find_product_column(sample, assigned_names, _list_unit_prices(sample, amount_columns))
    amount_columns = [column for column in amount_columns if column.name not in assigned_names]
    amounts = choose_amount_columns(sample, amount_columns, product=product, order=order)
    columns = {
        "time": time,
        "order": order,
        "store": store,
        "store_name": find_store_name_column(sample, store),
        "product": product,
        "name": find_product_name_column(sample, product),
    }
    amount_names = vars(amounts).values()
    roles = Roles(
        **{
            role: column.name
            for role, column in columns.items()
            if column and column.name not in amount_names
        },
        **vars(amounts),
    )
    return _add_discount(sample, roles)


def _list_unit_prices(sample: RowSample, amount_columns: Sequence[TypedColumn]) -> list[FloatArray]:
    """Return each amount as it stands, and divided by each of the likeliest quantities."""
    # Any integer may follow a product. Unless it is named as money, an amount needs decimals.
    amounts = [
        column
        for column in amount_columns
        if column.type == "number"
        or max(match_role(column.name, "price"), match_role(column.name, "total"))
        > NameMatch.NEUTRAL
    ]
    quantities = [None, *list_factor_columns(sample)[:_MAX_QUANTITY_CANDIDATES]]
    return [
        divide_safely(sample.get_numbers(amount), sample.get_numbers(quantity))
        for amount in amounts
        for quantity in quantities
        if quantity is not amount
    ]


def _add_discount(sample: RowSample, roles: Roles) -> Roles:
    discount = sample.find_column(roles.discount) or find_discount_column(sample, roles)
    if discount is None:
        return roles
    with_discount = roles.model_copy(update={"discount": discount.name})
    terms = infer_discount_terms(sample, with_discount)
    # Without a total, the discount is subtracted from a price that may already include it.
    if terms and terms.is_included and not roles.total:
        return roles
    return with_discount
