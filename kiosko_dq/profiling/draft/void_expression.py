"""Writes the lines that count for no money as one SQL expression, for the contract's `voids`."""

from collections.abc import Iterable, Mapping, Sequence

from kiosko_dq.contract.expressions.syntax import quote_column_name
from kiosko_dq.contract.model import ANY_DATE, UNLESS_NEGATIVE_PREFIX, Roles
from kiosko_dq.profiling.roles.non_sales import LineFilter


def format_line_filters(filters: Iterable[LineFilter]) -> str:
    """Return the SQL that is true for a line that any of `filters` selects."""
    return _join_alternatives([_list_filter_terms(line_filter) for line_filter in filters])


def format_voids(
    filters: Iterable[LineFilter], void_values: Mapping[str, Sequence[str]], roles: Roles
) -> str:
    """Return the SQL for `filters`, and for `void_values` in the mapping form of `voids`."""
    alternatives = [_list_filter_terms(line_filter) for line_filter in filters]
    non_negative_terms = [
        f"coalesce({quote_column_name(name)}, 0) >= 0"
        for name in (roles.quantity, roles.price_column)
        if name
    ]
    for name, values in void_values.items():
        if ANY_DATE in values:
            alternatives.append([f"{quote_column_name(name)} IS NOT NULL"])
            continue
        plain_values = [value for value in values if not value.startswith(UNLESS_NEGATIVE_PREFIX)]
        unless_negative = [value[1:] for value in values if value not in plain_values]
        if plain_values:
            alternatives.append([_format_membership(name, "IN", plain_values)])
        if unless_negative:
            membership = _format_membership(name, "IN", unless_negative)
            alternatives.append([membership, *non_negative_terms])
    return _join_alternatives(alternatives)


def _list_filter_terms(line_filter: LineFilter) -> list[str]:
    terms = [f"{quote_column_name(name)} IS NULL" for name in line_filter.blank_columns]
    if line_filter.type_column:
        operator = "NOT IN" if line_filter.is_negated else "IN"
        terms.append(_format_membership(line_filter.type_column, operator, line_filter.types))
    return terms


def _join_alternatives(alternatives: Sequence[Sequence[str]]) -> str:
    conjunctions = [" AND ".join(terms) for terms in alternatives]
    if len(conjunctions) == 1:
        return conjunctions[0]
    return " OR ".join(f"({conjunction})" for conjunction in conjunctions)


def _format_membership(column_name: str, operator: str, values: Iterable[str]) -> str:
    literals = ", ".join("'" + value.replace("'", "''") + "'" for value in values)
    # `coalesce` gives a blank cell a definite answer.
    return f"lower(coalesce({quote_column_name(column_name)}, '')) {operator} ({literals})"
