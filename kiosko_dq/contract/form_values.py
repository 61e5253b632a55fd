"""A contract as the nested plain values that a form edits.

Between two edits the values may be incomplete or invalid, which a `Contract` cannot be. Each
function returns new values and leaves its argument unchanged.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from typing import Any, Literal

from kiosko_dq.contract.expressions.syntax import ExpressionError, rename_column_in_expression
from kiosko_dq.contract.model import (
    Column,
    Contract,
    ControlTotals,
    Key,
    PriceList,
    RowRule,
)
from kiosko_dq.contract.serialization import update_contract, validate_contract
from kiosko_dq.errors import ContractError
from kiosko_dq.table.table import normalize_column_name

FormValues = dict[str, Any]
KeyPath = Sequence[str | int]
"""The keys and list indexes that lead to one value, such as `("columns", "qty", "min")`."""
RuleTest = Literal["expression", "equals_product_of", "not_before"]

_ABSENT = object()


def to_form_values(contract: Contract) -> FormValues:
    """Return every key of `contract`. An optional section that it lacks is present and blank."""
    values = contract.model_dump(mode="json")
    values["key"] = values["key"] or dict(Key.model_construct(columns=()))
    values["till_totals"] = values["till_totals"] or dict.fromkeys(ControlTotals.model_fields)
    values["prices"]["list"] = values["prices"]["list"] or dict.fromkeys(PriceList.model_fields)
    for field_name in ("columns", "resend_may_change"):
        values["key"][field_name] = list(values["key"][field_name])
    return values


def from_form_values(values: FormValues) -> Contract:
    """Return the validated contract, without its blank sections and incomplete parts."""
    data = deepcopy(values)
    if not data["key"]["columns"]:
        data["key"] = None
    if not data["till_totals"]["file"]:
        data["till_totals"] = None
    if not data["prices"]["list"]["file"]:
        data["prices"]["list"] = None
    for parent, key in _list_conditions(data):
        if isinstance(parent[key], dict):
            parent[key] = {name: markers for name, markers in parent[key].items() if markers}
    for column in data["columns"].values():
        column["allowed"] = column["allowed"] or None
    data["rules"] = [rule for rule in data["rules"] if _is_rule_complete(rule)]
    return validate_contract(data)


def list_incomplete_parts(values: FormValues) -> list[str]:
    """Describe the partly filled rules and conditions that `from_form_values` omits."""
    parts = [
        f"rule {rule_number}"
        for rule_number, rule in enumerate(values["rules"], 1)
        if not _is_rule_complete(rule)
    ]
    for parent, key in _list_conditions(values):
        if isinstance(parent[key], dict):
            empty_names = [name for name, markers in parent[key].items() if not markers]
            parts += [f"the condition on {name}" for name in empty_names]
    return parts


def get_value(values: FormValues, key_path: KeyPath) -> Any:
    """Return the value at `key_path`."""
    value: Any = values
    for key in key_path:
        value = value[key]
    return value


def with_value(values: FormValues, key_path: KeyPath, value: object) -> FormValues:
    """Return `values` with `value` at `key_path`."""
    updated = deepcopy(values)
    get_value(updated, key_path[:-1])[key_path[-1]] = value
    return updated


def remove_value(values: FormValues, key_path: KeyPath) -> FormValues:
    """Return `values` without the entry at `key_path`."""
    updated = deepcopy(values)
    del get_value(updated, key_path[:-1])[key_path[-1]]
    return updated


def add_rule(values: FormValues, test: RuleTest) -> FormValues:
    """Append a rule of the kind `test`, whose expression or columns are still blank."""
    blank_tests = {"expression": "", "equals_product_of": [None, None], "not_before": None}
    rule = dict(RowRule.model_construct()) | {test: blank_tests[test]}
    return with_value(values, ["rules"], [*values["rules"], rule])


def get_complete_rule(values: FormValues, rule_index: int) -> RowRule | None:
    """Return the rule at `rule_index` of valid `values`, or None if it is incomplete."""
    rules = values["rules"]
    if not _is_rule_complete(rules[rule_index]):
        return None
    return from_form_values(values | {"rules": [rules[rule_index]]}).rules[0]


def confirm_roles(values: FormValues, role_names: Collection[str]) -> FormValues:
    """Remove `role_names` from the unconfirmed roles."""
    remaining = [name for name in values["unconfirmed"] if name not in role_names]
    return with_value(values, ["unconfirmed"], remaining)


def add_column(values: FormValues, name: str) -> FormValues:
    """Append an optional text column called `name`."""
    _require_unused_name(name, list(values["columns"]))
    return with_value(values, ["columns", name], Column().model_dump(mode="json"))


def remove_column(values: FormValues, name: str) -> FormValues:
    """Remove the column `name` and its reference. Raise if another section still uses it."""
    updated = remove_value(values, ["columns", name])
    updated["references"].pop(name, None)
    without_mentions = _replace_column_name(updated, name, "")
    sections = [section for section in updated if without_mentions[section] != updated[section]]
    if sections:
        raise ContractError(f"{name} is still used under {', '.join(sections)}. Change that first.")
    return updated


def rename_column(values: FormValues, old_name: str, new_name: str) -> FormValues:
    """Rename a column, also in the roles, key, references, rules and conditions.

    `old_name` becomes an alias, so that history files and earlier layouts still match.
    """
    _require_unused_name(new_name, [name for name in values["columns"] if name != old_name])
    updated = _replace_column_name(values, old_name, new_name)
    column = updated["columns"][new_name]
    column["aliases"] = [
        alias
        for alias in [*column["aliases"], old_name]
        if normalize_column_name(alias) != normalize_column_name(new_name)
    ]
    return updated


def merge_values(base: Any, local: Any, remote: Any) -> Any:
    """Merge two edits of `base`. Where both changed the same value, `local` wins."""
    if local == base:
        return remote
    versions = (base, local, remote)
    if not all(isinstance(version, dict) for version in versions):
        return local
    merged = {
        key: merge_values(*(version.get(key, _ABSENT) for version in versions))
        for key in local | remote
    }
    return {key: value for key, value in merged.items() if value is not _ABSENT}


def with_prices(contract: Contract, **changes: Any) -> Contract:
    """Return `contract` with `changes` applied to its `prices` section."""
    return update_contract(contract, prices={**dict(contract.prices), **changes})


def add_approval(contract: Contract, by: str | None, at: datetime, **approval: Any) -> Contract:
    """Append a price approval. `approval` has its `product`, `price`, `kind` and `since`."""
    record = {**approval, "by": by, "at": at}
    return with_prices(contract, approvals=[*contract.prices.approvals, record])


def _is_rule_complete(rule: FormValues) -> bool:
    if rule["expression"] is not None:
        return bool(rule["expression"].strip())
    operands = rule["equals_product_of"] or [rule["not_before"]]
    return all([rule["column"], *operands])


def _require_unused_name(name: str, other_names: list[str]) -> None:
    if not name.strip():
        raise ContractError("A column needs a name.")
    if normalize_column_name(name) in map(normalize_column_name, other_names):
        raise ContractError(f"There is a column {name} already. Choose another name.")


def _list_conditions(values: FormValues) -> list[tuple[FormValues, str]]:
    """Return the parent mapping and the key of every condition."""
    conditions = [(values, "returns"), (values, "voids")]
    conditions += [(parent, "when") for parent in [*values["columns"].values(), *values["rules"]]]
    return conditions


def _list_column_mentions(values: FormValues) -> list[tuple[FormValues, str]]:
    """Return the parent mapping and the key of every value that holds column names."""
    mentions = [(values, "columns"), (values, "references")]
    for parent, key in _list_conditions(values):
        if isinstance(parent[key], dict):
            mentions.append((parent, key))
    mentions += [(reference, "also_match") for reference in values["references"].values()]
    mentions += [(values["roles"], role) for role in values["roles"]]
    mentions += [(values["key"], "columns"), (values["key"], "resend_may_change")]
    for column in values["columns"].values():
        mentions += [(column, "time_from"), (column, "zone_from")]
    for rule in values["rules"]:
        mentions += [(rule, "column"), (rule, "equals_product_of"), (rule, "not_before")]
    return mentions


def _replace_column_name(values: FormValues, old_name: str, new_name: str) -> FormValues:
    def replace_in(names: Any) -> Any:
        if isinstance(names, dict):
            return {replace_in(name): value for name, value in names.items()}
        if isinstance(names, list):
            return [replace_in(name) for name in names]
        return new_name if names == old_name else names

    updated = deepcopy(values)
    for parent, key in _list_column_mentions(updated):
        parent[key] = replace_in(parent[key])
    rule_expressions = [(rule, "expression") for rule in updated["rules"]]
    for parent, key in [*_list_conditions(updated), *rule_expressions]:
        # An expression with a syntax error has no known columns, and stays as it was typed.
        if isinstance(parent[key], str):
            with suppress(ExpressionError):
                parent[key] = rename_column_in_expression(parent[key], old_name, new_name)
    return updated
