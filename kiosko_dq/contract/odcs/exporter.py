"""Writes a contract as an ODCS 3.2 document.

The standard's fields state only what holds for every accepted row. A function that writes such a
field removes the setting from `unexported`, and what remains there goes in a custom property.
"""

import re
from collections.abc import Iterable
from datetime import date
from typing import Any

import yaml

from kiosko_dq.contract.file_paths import map_file_paths
from kiosko_dq.contract.model import NUMERIC_TYPES, Column, Contract
from kiosko_dq.contract.odcs.document import (
    BOUND_OPTIONS,
    CUSTOM_PROPERTY,
    EXCLUSIVE_MAXIMUM_FLAG,
    FRESHNESS_SERVICE_LEVELS,
    get_bound_time_of_day,
)
from kiosko_dq.contract.odcs.durations import format_duration
from kiosko_dq.contract.odcs.enforcement import (
    Enforcement,
    get_enforcement,
    list_primary_key_columns,
)
from kiosko_dq.contract.odcs.patterns import to_odcs_pattern
from kiosko_dq.contract.serialization import to_plain_data

type _Fields = dict[str, Any]

_WARNING_SEVERITY = {"severity": "warning"}


class _NumberLiteral(str):
    """Text that is written without quotes, so that it is a number and keeps its spelling."""


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, _NumberLiteral):
            return yaml.ScalarNode(f"tag:yaml.org,2002:{'float' if '.' in data else 'int'}", data)
        if isinstance(data, str) and not (data.isprintable() and data[:1] not in "0123456789+-."):
            # YAML 1.2 reads 08 and 1e3 as numbers, and only double quotes keep every line break.
            return yaml.ScalarNode("tag:yaml.org,2002:str", data, style='"')
        return super().represent_data(data)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def to_odcs(contract: Contract) -> str:
    """Return the YAML of the ODCS document for `contract`."""
    contract = map_file_paths(contract, _strip_absolute_directory)
    unexported = to_plain_data(contract)
    for key in ("name", "description", "columns"):
        unexported.pop(key, None)
    properties = {name: _build_property(contract, name) for name in contract.columns}
    if any(column.type == "timestamp" for column in contract.columns.values()):
        unexported.pop("time_zone", None)
    for position, name in enumerate(list_primary_key_columns(contract), 1):
        properties[name].update(primaryKey=True, primaryKeyPosition=position)
        unexported["key"].pop("columns", None)
    reference_tables = _export_references(contract, properties, unexported)
    service_levels = None
    if contract.roles.time and contract.get_action("late") != "off":
        service_levels = [_build_service_level(contract, name) for name in FRESHNESS_SERVICE_LEVELS]
        unexported.pop("freshness_hours", None)

    table = {"name": contract.name, "logicalType": "object", "properties": [*properties.values()]}
    document = {
        "apiVersion": "v3.2.0",
        "kind": "DataContract",
        "id": contract.name,
        "name": contract.name,
        "version": "1.0.0",
        "status": "active",
        "description": None if contract.description is None else {"purpose": contract.description},
        "schema": [table, *reference_tables],
        "slaProperties": service_levels,
        **_build_custom_properties(**unexported),
    }
    return yaml.dump(
        _drop_nulls(document), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100
    )


def _strip_absolute_directory(path: str) -> str:
    is_absolute = re.match(r"[/\\]|[A-Za-z]:[/\\]", path)
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1] if is_absolute else path


def _export_references(
    contract: Contract, properties: dict[str, _Fields], unexported: _Fields
) -> list[_Fields]:
    """Add a foreign key to `properties` for each enforced reference, and return their tables."""
    tables: list[_Fields] = []
    for name, reference in contract.references.items():
        if get_enforcement(contract, name, "orphan") != "enforced" or reference.also_match:
            continue
        del unexported["references"][name]
        file_stem = reference.file.rpartition("/")[2].partition(".")[0]
        table_name = _to_identifier(
            file_stem, [contract.name, *(table["name"] for table in tables)]
        )
        column_name = name if reference.column is None else reference.column
        key_property = {
            "name": _to_identifier(column_name),
            "physicalName": column_name,
            "logicalType": properties[name]["logicalType"],
        }
        tables.append(
            {
                "name": table_name,
                "physicalType": "file",
                # With the file as its physicalName, datacontract-cli would not find the table.
                **_build_custom_properties(file=reference.file),
                "properties": [key_property],
            }
        )
        relationship = {"type": "foreignKey", "to": f"{table_name}.{key_property['name']}"}
        if reference.column == name:
            relationship |= _build_custom_properties(column=column_name)
        properties[name]["relationships"] = [relationship]
    if not unexported.get("references"):
        unexported.pop("references", None)
    return tables


def _build_property(contract: Contract, name: str) -> _Fields:
    """Return the ODCS property for the column `name`."""
    column = contract.columns[name]
    unexported = column.model_dump(mode="json", exclude={"type", "notes"}, exclude_defaults=True)
    options = {}
    if get_enforcement(contract, name, "range") == "enforced":
        options = _export_bounds(column, unexported)
    if column.type == "timestamp":
        options["defaultTimezone"] = contract.time_zone
    required, quality_rules = _export_completeness(
        column, get_enforcement(contract, name, "missing"), unexported
    )
    warning_arguments: _Fields = {}

    pattern = None if column.pattern is None else to_odcs_pattern(column.pattern)
    enforcement = get_enforcement(contract, name, "pattern")
    if pattern and enforcement != "none":
        target = options if enforcement == "enforced" else warning_arguments
        target["pattern"] = pattern
        del unexported["pattern"]

    enum = None
    enforcement = get_enforcement(contract, name, "allowed")
    if column.allowed is not None and enforcement != "none":
        values = [_to_literal(value, column) for value in unexported.pop("allowed")]
        if enforcement == "warning":
            warning_arguments["validValues"] = values
        # An ODCS enum can be neither empty nor repetitive.
        elif values and len(set(column.parse_allowed_values())) == len(values):
            enum = [{"value": value} for value in values]
        else:
            quality_rules.append(_build_metric("invalidValues", "conformity", validValues=values))

    if warning_arguments:
        metric = _build_metric("invalidValues", "conformity", **warning_arguments)
        quality_rules.append(metric | _WARNING_SEVERITY)
    return _drop_nulls(
        {
            "name": name,
            "description": column.notes,
            "logicalType": "string" if column.type == "text" else column.type,
            "logicalTypeOptions": options or None,
            "required": required,
            "enum": enum,
            "quality": quality_rules or None,
            **_build_custom_properties(**unexported),
        }
    )


def _export_bounds(column: Column, unexported: _Fields) -> _Fields:
    """Return one bound for each end, at most one exclusive: datacontract-cli fails on more."""
    bounds = column.bounds
    lower_key = "above" if "above" in bounds else "min"
    upper_key = "below" if "below" in bounds else "max"
    options: _Fields = {}
    for key in (lower_key, upper_key):
        if key not in bounds:
            continue
        del unexported[key]
        option = BOUND_OPTIONS[key]
        if key == "below" and lower_key == "above":
            option = BOUND_OPTIONS["max"]
            unexported[EXCLUSIVE_MAXIMUM_FLAG] = True
        bound = bounds[key]
        if column.type == "timestamp":
            options[option] = f"{bound}T{get_bound_time_of_day(key)}"
        else:
            options[option] = str(bound) if isinstance(bound, date) else bound
    return options


def _export_completeness(
    column: Column, enforcement: Enforcement, unexported: _Fields
) -> tuple[bool | None, list[_Fields]]:
    """Return the `required` field, or None if neither value is true, and the quality rules."""
    is_required = enforcement != "none" and unexported.pop("required", False)
    if column.missing:
        markers = unexported.pop("missing")
        rule = _build_metric("missingValues", "completeness", missingValues=markers)
    else:
        rule = _build_metric("nullValues", "completeness")
    if is_required and enforcement == "warning":
        return None, [rule | _WARNING_SEVERITY]
    if not is_required:
        # This rule always passes, and only declares the markers.
        del rule["mustBe"]
        rule.update(mustBeLessOrEqualTo=100, unit="percent")
    required = None if "required" in unexported else is_required
    return required, [rule] if column.missing else []


def _to_literal(value: str, column: Column) -> str:
    is_number = column.type in NUMERIC_TYPES and re.fullmatch(
        r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", value
    )
    return _NumberLiteral(value) if is_number else value


def _build_metric(metric: str, dimension: str, **arguments: Any) -> _Fields:
    return _drop_nulls(
        {"metric": metric, "dimension": dimension, "arguments": arguments or None, "mustBe": 0}
    )


def _build_service_level(contract: Contract, name: str) -> _Fields:
    return {
        "property": name,
        **format_duration(contract.freshness_hours),
        "element": f"{contract.name}.{contract.roles.time}",
        # The limit is written under two names, and an import must find the one that was edited.
        **_build_custom_properties(exported_hours=contract.freshness_hours),
    }


def _to_identifier(text: str, used_names: Iterable[str] = ()) -> str:
    """Return a name that a relationship can refer to, and that is not in `used_names`."""
    name = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_]", "_", text)
    used_names = set(used_names)
    while name in used_names:
        name += "_"
    return name


def _build_custom_properties(**values: Any) -> _Fields:
    return {"customProperties": [{"property": CUSTOM_PROPERTY, "value": values}]} if values else {}


def _drop_nulls(fields: _Fields) -> _Fields:
    return {key: value for key, value in fields.items() if value is not None}
