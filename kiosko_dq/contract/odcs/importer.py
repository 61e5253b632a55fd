"""Reads an ODCS document of version 3.0 to 3.2. Nothing that the document names is opened."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from kiosko_dq.contract.model import MAX_NAME_LENGTH, TEMPORAL_TYPES, Contract
from kiosko_dq.contract.odcs.document import (
    BOUND_OPTIONS,
    CUSTOM_PROPERTY,
    EXCLUSIVE_MAXIMUM_FLAG,
    FRESHNESS_SERVICE_LEVELS,
    DocumentNode,
    get_bound_time_of_day,
)
from kiosko_dq.contract.odcs.durations import parse_hours
from kiosko_dq.contract.odcs.enforcement import get_enforcement
from kiosko_dq.contract.odcs.patterns import from_odcs_pattern
from kiosko_dq.contract.odcs.variables import resolve_variables
from kiosko_dq.contract.serialization import parse_yaml, validate_contract
from kiosko_dq.errors import ContractError

_COLUMN_TYPES = {
    "string": "text",
    "integer": "integer",
    "number": "number",
    "date": "date",
    "timestamp": "timestamp",
}
# These settings name other columns, so they are reset when a column is validated alone.
_CROSS_COLUMN_DEFAULTS: dict[str, Any] = {
    "time_from": None,
    "zone_from": None,
    "when": {},
    "per_order": False,
}
# The keys that are imported, or that are only descriptive. Any other is reported as not enforced.
_KNOWN_KEY_PATTERN = re.compile(
    r"apiVersion|kind|id|name|version|status|tenant|domain|dataProduct|description|tags|context|"
    r"schema|sla(Properties|DefaultElement)|team|support|price|roles|contractCreatedTs|synonyms|"
    r"customProperties|authoritativeDefinitions|businessName|dataGranularityDescription|"
    r"physical(Name|Type)|logicalType(Options)?|primaryKey(Position)?|required|unique|enum|quality|"
    r"relationships|partition(ed|KeyPosition)|classification|encryptedName|examples|deprecated|"
    r"transform(SourceObjects|Logic|Description)|criticalDataElement|semanticType"
)


class _FreshnessLimit(NamedTuple):
    """One freshness service level. The least tuple wins: an edited one, then the strictest."""

    is_unedited: bool
    hours: float
    time_column: str
    description: str


def from_odcs(text: str, variables: Mapping[str, str] | None = None) -> tuple[Contract, list[str]]:
    """Return the contract for the document's first table, and a note on each unenforced rule.

    `variables` has the values of `${NAME}` references. Without it, only their defaults apply.
    """
    data = resolve_variables(parse_yaml(text), variables or {})
    if not isinstance(data, dict) or data.get("kind") != "DataContract":
        raise ContractError("This is not an ODCS contract: it should have kind: DataContract.")
    document = DocumentNode(data)
    if not re.match(r"v?3\.", document.get_text("apiVersion")):
        raise ContractError("apiVersion: only version 3 of ODCS is read. Convert it to v3.2.0.")
    tables = [
        table for table in document.get_children("schema") if table.get_children("properties")
    ]
    if not tables:
        raise ContractError("schema: there is no table with properties. Add one.")
    importer = _Importer(document, tables[0])
    contract = importer.build_contract()
    return contract, list(dict.fromkeys(importer.unenforced))


class _Importer:
    """Accumulates the data of a contract while it walks one table of a document."""

    def __init__(self, document: DocumentNode, table: DocumentNode) -> None:
        self.document = document
        self.table = table
        self.custom = document.get_custom_properties()
        self.is_exported = bool(self.custom.fields)
        self.columns: dict[str, dict[str, Any]] = {}
        self.references = self.custom.get_child("references").fields
        self.data = {**self.custom.fields, "columns": self.columns, "references": self.references}
        self.declared_rules: dict[tuple[str, str], bool] = {}
        """Whether each declared rule, by column and kind, is strict and not only a warning."""
        self.unique_column_sets: list[list[str]] = []
        self.unenforced: list[str] = []

    def build_contract(self) -> Contract:
        name = self.document.get_text("name") or self.table.get_text("name")
        name = re.sub(r"[^\w-]+", "_", name)[:MAX_NAME_LENGTH]
        self.data["name"] = name if name.strip("_-") else "imported"
        self.data["description"] = self.document.get_child("description").fields.get("purpose")
        for field in self.table.get_children("properties"):
            self._import_column(field)
        for rule in self.table.get_children("quality"):
            self._import_quality_rule(rule, "")
        for relationship in self.table.get_children("relationships"):
            column_name = self._resolve_column(relationship.fields.get("from"))
            self._import_relationship(relationship, column_name)
        self._import_key()
        self._import_freshness()
        self._report_unused_parts()
        return self._apply_severities(validate_contract(self.data))

    def _report_unused_parts(self) -> None:
        references = DocumentNode(self.data).get_child("references")
        files = [references.get_child(name).get_text("file") for name in references.fields]
        for table in self.document.get_children("schema"):
            if table != self.table and _get_file_name(table) not in files:
                subject = f"table {table.get_text('name')}"
                self._report_unenforced("", subject, "only the first table is imported")
        for key in (*self.document.fields, *self.table.fields):
            if key != "properties" and not _KNOWN_KEY_PATTERN.fullmatch(key):
                self._report_unenforced("", key)

    def _apply_severities(self, contract: Contract) -> Contract:
        """Set `warn` on the rules that only warn, and report strict rules that are relaxed."""
        for (name, kind), is_strict in self.declared_rules.items():
            if is_strict and get_enforcement(contract, name, kind) != "enforced":
                reason = f"an action or a condition under {CUSTOM_PROPERTY} relaxes it"
                self._report_unenforced(name, f"the rule {kind}", reason)
            elif not is_strict and contract.get_action(kind, name) != "warn":
                actions = DocumentNode(self.columns[name]).get_child("actions").fields
                self.columns[name]["actions"] = actions | {kind: "warn"}
        return validate_contract(self.data)

    def _declare_rule(self, name: str, kind: str, *, is_strict: bool = True) -> None:
        self.declared_rules[name, kind] = is_strict or self.declared_rules.get((name, kind), False)

    def _report_unenforced(
        self, name: str, subject: str, reason: str = "Kiosko DQ has no such check"
    ) -> None:
        self.unenforced.append(f"{name or 'The contract'}: {subject} is not enforced: {reason}.")

    def _add_column_rule(
        self,
        name: str,
        settings: dict[str, Any],
        *,
        subject: str,
        kind: str,
        is_strict: bool = True,
    ) -> None:
        """Add `settings` to the column `name`, or report why the contract model refuses them."""
        problem = _find_validation_problem(self.columns[name] | settings)
        if problem is None:
            self.columns[name].update(settings)
            self._declare_rule(name, kind, is_strict=is_strict)
        else:
            self._report_unenforced(name, subject, problem)

    def _import_column(self, field: DocumentNode) -> None:
        name = _get_column_name(field)
        if name in self.columns:
            raise ContractError(f"{field.path}name: {name} is given twice. Keep one.")
        custom = field.get_custom_properties()
        is_required = field.get_flag("required") or field.get_flag("primaryKey")
        is_custom_required = custom.get_flag("required") and not field.get_text("required")
        self.columns[name] = custom.fields | {
            "type": self._import_type(field),
            "required": is_required or is_custom_required,
            "notes": field.fields.get("description"),
        }
        self.columns[name].pop(EXCLUSIVE_MAXIMUM_FLAG, None)
        if is_required:
            self._declare_rule(name, "missing")
        self._import_type_options(
            name,
            field.get_child("logicalTypeOptions"),
            is_maximum_exclusive=custom.get_flag(EXCLUSIVE_MAXIMUM_FLAG),
        )
        if entries := field.get_list("enum"):
            values = [entry.get("value") if isinstance(entry, dict) else entry for entry in entries]
            allowed = [value for value in values if value is not None]
            self._add_column_rule(name, {"allowed": allowed}, subject="enum", kind="allowed")
        if field.get_flag("unique"):
            self.unique_column_sets.append([name])
        for rule in field.get_children("quality"):
            self._import_quality_rule(rule, name, is_optional=field.get_text("required") == "false")
        for relationship in field.get_children("relationships"):
            self._import_relationship(relationship, name)
        for key in field.fields:
            if key in ("properties", "items", "map"):
                self._report_unenforced(name, f"what is nested under {key}")
            elif not _KNOWN_KEY_PATTERN.fullmatch(key):
                self._report_unenforced(name, key)

    def _import_type(self, field: DocumentNode) -> str:
        logical_type = field.get_text("logicalType")
        # Version 3.0 has one logical type for dates and timestamps.
        is_version_3_0 = self.document.get_text("apiVersion").lstrip("v").startswith("3.0")
        is_date = logical_type == "date"
        if is_version_3_0 and is_date and "time" in field.get_text("physicalType").lower():
            return "timestamp"
        if logical_type in _COLUMN_TYPES:
            return _COLUMN_TYPES[logical_type]
        if declared_type := logical_type or field.get_text("physicalType"):
            subject = f"type {declared_type}"
            self._report_unenforced(_get_column_name(field), subject, "the column is read as text")
        return "text"

    def _import_type_options(
        self, name: str, options: DocumentNode, *, is_maximum_exclusive: bool
    ) -> None:
        remaining = dict(options.fields)
        if is_maximum_exclusive:
            remaining.setdefault("exclusiveMaximum", "true")
        # In version 3.0, the exclusive option is a flag on the inclusive one.
        for inclusive, exclusive in (
            ("minimum", "exclusiveMinimum"),
            ("maximum", "exclusiveMaximum"),
        ):
            if remaining.get(exclusive) in ("true", "false"):
                is_exclusive = remaining.pop(exclusive) == "true"
                if is_exclusive and inclusive in remaining:
                    remaining[exclusive] = remaining.pop(inclusive)
        for bound_key, option in BOUND_OPTIONS.items():
            if option in remaining:
                self._import_bound(name, bound_key, str(remaining.pop(option)))
        if remaining.pop("pattern", None) is not None:
            self._import_pattern(name, options.get_text("pattern"))
        time_zone = options.get_text("defaultTimezone")
        if time_zone and not _find_validation_problem({}, time_zone=time_zone):
            if self.data.setdefault("time_zone", time_zone) != time_zone:
                self._report_unenforced(name, f"time zone {time_zone}", "all columns share one")
            del remaining["defaultTimezone"]
        for option, value in remaining.items():
            self._report_unenforced(name, f"{option} {value}")

    def _import_bound(self, name: str, bound_key: str, value: str) -> None:
        subject = f"{BOUND_OPTIONS[bound_key]} {value}"
        if timestamp_match := re.fullmatch(r"(\d{4}-\d\d-\d\d)[T ](.+)", value):
            value, time_of_day = timestamp_match.groups()
            if time_of_day != get_bound_time_of_day(bound_key):
                reason = "all of that day is accepted"
                self._report_unenforced(name, f"the time of day in {subject}", reason)
                bound_key = {"above": "min", "below": "max"}.get(bound_key, bound_key)
        self._add_column_rule(name, {bound_key: value}, subject=subject, kind="range")

    def _import_pattern(self, name: str, pattern: str, *, is_strict: bool = True) -> None:
        subject = f"pattern {pattern}"
        if "pattern" in self.columns[name]:
            self._report_unenforced(name, subject, "a column has only one")
            return
        settings = {"pattern": from_odcs_pattern(pattern, is_exported=self.is_exported)}
        self._add_column_rule(name, settings, subject=subject, kind="pattern", is_strict=is_strict)

    def _import_quality_rule(
        self, rule: DocumentNode, name: str, *, is_optional: bool = False
    ) -> None:
        """Import a quality rule of the column `name`, or of the table if `name` is empty."""
        metric = rule.get_text("metric", "rule")
        rule_type = rule.get_text("type")
        arguments = rule.get_child("arguments")
        subject = f"quality rule {rule.get_text('name', 'description') or metric or rule_type}"
        must_be_zero = rule.get_text("mustBe", "mustBeLessOrEqualTo") in ("0", "0.0")
        is_strict = rule.get_text("severity") not in ("warning", "info")
        column = self.columns.get(name)
        if column and metric == "missingValues":
            self._import_missing_markers(column, arguments.get_list("missingValues"))
            if rule.get_text("unit") == "percent" and rule.get_text("mustBeLessOrEqualTo") == "100":
                return
        if rule_type not in ("", "library"):
            self._report_unenforced(name, subject, f"{rule_type} rules are never run")
        elif metric in ("duplicateValues", "duplicateCount") and must_be_zero:
            names = [self._resolve_column(target) for target in arguments.get_list("properties")]
            self.unique_column_sets.append([name] if name else names)
        elif column and metric == "missingValues" and must_be_zero and is_optional:
            self._report_unenforced(name, subject, "the column says required: false")
        elif column and metric in ("missingValues", "nullValues", "nullCheck") and must_be_zero:
            column["required"] = True
            self._declare_rule(name, "missing", is_strict=is_strict)
        elif column and (metric == "validValues" or (metric == "invalidValues" and must_be_zero)):
            parameters = rule.fields | arguments.fields
            self._import_valid_values(name, parameters, subject=subject, is_strict=is_strict)
        else:
            reason = "only rules that forbid a failure in every row are"
            self._report_unenforced(name, subject, reason)

    def _import_missing_markers(self, column: dict[str, Any], markers: list[Any]) -> None:
        # Other tools list null to mean an empty cell, which is always missing here.
        null_markers = () if self.is_exported else ("", "~", "null")
        new_markers = [marker for marker in markers if marker not in null_markers]
        column["missing"] = [*DocumentNode(column).get_list("missing"), *new_markers]

    def _import_valid_values(
        self, name: str, parameters: dict[str, Any], *, subject: str, is_strict: bool
    ) -> None:
        if "validValues" in parameters and "allowed" not in self.columns[name]:
            settings = {"allowed": parameters["validValues"]}
            self._add_column_rule(
                name, settings, subject=subject, kind="allowed", is_strict=is_strict
            )
        elif "validValues" in parameters or "pattern" not in parameters:
            self._report_unenforced(name, subject, "a column takes one list of valid values")
        if "pattern" in parameters:
            self._import_pattern(name, str(parameters["pattern"]), is_strict=is_strict)

    def _resolve_column(self, target: Any) -> str:
        """Return the column of the imported table that `target` refers to, or an empty string."""
        table, field = self._find_property(target)
        return _get_column_name(field) if table == self.table else ""

    def _find_property(self, target: Any) -> tuple[DocumentNode, DocumentNode]:
        """Return the table and property for `column`, `table.column` or a path of ids."""
        if isinstance(target, list) and len(target) == 1:
            (target,) = target
        for table in self.document.get_children("schema"):
            for field in table.get_children("properties"):
                id_path = f"schema/{table.get_text('id')}/properties/{field.get_text('id')}"
                qualified_name = f"{table.get_text('name')}.{field.get_text('name')}"
                if target in (qualified_name, field.get_text("name"), id_path, f"/{id_path}"):
                    return table, field
        return DocumentNode({}), DocumentNode({})

    def _import_relationship(self, relationship: DocumentNode, name: str) -> None:
        target = relationship.fields.get("to")
        table, field = self._find_property(target)
        if not name or name in self.references or table.get_text("physicalType") != "file":
            reason = "only a relationship from one column to a file is. Add it under references"
            self._report_unenforced(name, f"the relationship to {target}", reason)
            return
        column_name = _get_column_name(field)
        is_explicit = column_name != name or "column" in relationship.get_custom_properties().fields
        self.references[name] = {
            "file": _get_file_name(table),
            "column": column_name if is_explicit else None,
        }
        self._declare_rule(name, "orphan")

    def _import_key(self) -> None:
        """Use the primary key, or else the first unique column set, as the contract's key."""
        fields = self.table.get_children("properties")
        key_fields = [field for field in fields if field.get_flag("primaryKey")]
        key_fields.sort(key=lambda field: field.get_text("primaryKeyPosition").zfill(9))
        candidates = [[_get_column_name(field) for field in key_fields], *self.unique_column_sets]
        key_columns = next((names for names in candidates if names and all(names)), [])
        custom_key = self.custom.get_child("key")
        key = custom_key.fields
        if key_columns:
            store = self.custom.get_child("roles").get_text("store")
            is_per_store = (
                custom_key.get_flag("per_store") and store in key_columns and len(key_columns) > 1
            )
            key = key | {
                "columns": [name for name in key_columns if not (is_per_store and name == store)],
                "per_store": is_per_store,
                "per_day": False,
                "per_file": False,
            }
        self.data["key"] = key if "columns" in key else None
        for names in self.unique_column_sets:
            if not names or set(names) != set(key_columns):
                subject = f"uniqueness of {', '.join(names) or 'whole rows'}"
                reason = "a contract has one key, made of its own columns"
                self._report_unenforced("", subject, reason)

    def _import_freshness(self) -> None:
        service_levels = self.document.get_children("slaProperties")
        limits = [limit for level in service_levels if (limit := self._parse_service_level(level))]
        if not limits:
            return
        chosen = min(limits)
        self.data["freshness_hours"] = chosen.hours
        if chosen.time_column:
            roles = self.custom.get_child("roles").fields
            self.data["roles"] = roles | {"time": chosen.time_column}
        for limit in limits:
            differs = limit.hours != chosen.hours or limit.time_column != chosen.time_column
            if differs and not limit.is_unedited:
                reason = "only the strictest freshness limit is"
                self._report_unenforced("", limit.description, reason)

    def _parse_service_level(self, service_level: DocumentNode) -> _FreshnessLimit | None:
        """Return the freshness limit in `service_level`, or report it and return None."""
        property_name = service_level.get_text("property")
        value = service_level.get_text("value")
        unit = service_level.get_text("unit")
        description = f"service level {property_name} {value}{unit}"
        if property_name not in FRESHNESS_SERVICE_LEVELS:
            self._report_unenforced("", description)
            return None

        columns = self.columns.items()
        time_columns = [name for name, column in columns if column["type"] in TEMPORAL_TYPES]
        element = service_level.get_text("element") or self.document.get_text("slaDefaultElement")
        time_column = ""
        if element:
            time_column = self._resolve_column(element)
        elif len(time_columns) == 1 and not self.is_exported:
            time_column = time_columns[0]
        custom = service_level.get_custom_properties()
        hours = parse_hours(value, unit)
        has_time_column = time_column in time_columns or custom.fields
        if not hours or _find_validation_problem({}, freshness_hours=hours) or not has_time_column:
            self._report_unenforced("", description, "it needs a length of time and a date column")
            return None
        is_unedited = hours == parse_hours(custom.get_text("exported_hours"), "h")
        return _FreshnessLimit(is_unedited, hours, time_column, description)


def _get_column_name(field: DocumentNode) -> str:
    return field.get_text("physicalName", "name")


def _get_file_name(table: DocumentNode) -> str:
    custom_file = table.get_custom_properties().get_text("file")
    return table.get_text("physicalName") or custom_file or table.get_text("name")


def _find_validation_problem(column: dict[str, Any], **settings: Any) -> str | None:
    """Return why the contract model refuses `column` or the top-level `settings`, if it does."""
    columns = {"probe": column | _CROSS_COLUMN_DEFAULTS}
    try:
        validate_contract({"name": "probe", "columns": columns, **settings})
    except ContractError as error:
        message = str(error).partition(": ")[2]
        return message.partition(". ")[0].rstrip(".")
    return None
