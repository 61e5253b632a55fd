"""Applies a user's corrections to the inferred roles, and converts the columns to suit them."""

from collections.abc import Mapping
from dataclasses import replace

from kiosko_dq.contract.model import NUMERIC_TYPES, TEMPORAL_TYPES, Roles
from kiosko_dq.errors import ContractError
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.type_inference import ColumnType, can_parse_as
from kiosko_dq.profiling.typed_column import TypedColumn

RoleOverrides = Roles | Mapping[str, str | None]
"""All the roles, or only those to change. An empty column name clears a role."""

_TYPE_BY_ROLE: dict[str, ColumnType] = {
    **dict.fromkeys(Roles.model_fields, "text"),
    **dict.fromkeys(("quantity", "price", "total", "discount"), "number"),
    "time": "timestamp",
}
_COMPATIBLE_TYPES = {"text": ("text",), "number": NUMERIC_TYPES, "timestamp": TEMPORAL_TYPES}
_TYPE_DESCRIPTIONS = {"text": "values", "number": "numbers", "timestamp": "dates or times"}


def list_eligible_columns(dataset: Dataset) -> dict[str, list[str]]:
    """Return the names of the columns that each role could take."""
    names_by_type = {
        column_type: [
            name for name, column in dataset.columns.items() if _can_convert(column, column_type)
        ]
        for column_type in set(_TYPE_BY_ROLE.values())
    }
    return {role: names_by_type[column_type] for role, column_type in _TYPE_BY_ROLE.items()}


def apply_overrides(dataset: Dataset, inferred: Roles, overrides: RoleOverrides | None) -> Roles:
    """Return the corrected roles. A column that is given a role loses the one that was inferred."""
    assigned: dict[str, str | None] = {}
    for role, name in dict(overrides or {}).items():
        if role not in _TYPE_BY_ROLE:
            raise ContractError(f"There is no role {role}. Use one of: {', '.join(_TYPE_BY_ROLE)}.")
        if not name:
            assigned[role] = None
            continue
        column = dataset.get_column(name)
        _require_eligible(dataset, column, role)
        for other_role, other_name in assigned.items():
            if other_name == column.name:
                raise ContractError(
                    f"{name} cannot be both the {other_role} and the {role}. Clear one."
                )
        assigned[role] = column.name
    roles = {role: name for role, name in inferred if name not in assigned.values()} | assigned
    if roles.get("store") != inferred.store and "store_name" not in assigned:
        # The inferred name belongs to the inferred store.
        roles["store_name"] = None
    return Roles(**roles)


def convert_role_columns(dataset: Dataset, roles: Roles) -> Dataset:
    """Parse each role's column as the role needs: the product `41` is text, and not a number."""
    converted = {
        name: dataset.columns[name].to_type(_TYPE_BY_ROLE[role])
        for role, name in roles
        if name and dataset.columns[name].type not in _COMPATIBLE_TYPES[_TYPE_BY_ROLE[role]]
    }
    return replace(dataset, columns=dataset.columns | converted) if converted else dataset


def _require_eligible(dataset: Dataset, column: TypedColumn, role: str) -> None:
    column_type = _TYPE_BY_ROLE[role]
    if _can_convert(column, column_type):
        return
    eligible_names = list_eligible_columns(dataset)[role]
    remedy = f"Use one of: {', '.join(eligible_names)}." if eligible_names else "No column does."
    raise ContractError(
        f"{column.name} cannot be the {role}: it does not hold "
        f"{_TYPE_DESCRIPTIONS[column_type]}. {remedy}"
    )


def _can_convert(column: TypedColumn, column_type: ColumnType) -> bool:
    if column_type == "text" or column.type in _COMPATIBLE_TYPES[column_type]:
        return bool(column.text.count())
    return can_parse_as(column_type, column.text, column.counts)
