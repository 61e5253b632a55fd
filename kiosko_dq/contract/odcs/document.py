"""The ODCS names that export and import share, and a type-checked view of a document."""

from dataclasses import dataclass
from typing import Any

from kiosko_dq.errors import ContractError

CUSTOM_PROPERTY = "kioskoDq"
"""The custom property that holds whatever the standard's fields cannot express."""
EXCLUSIVE_MAXIMUM_FLAG = "maximum_is_exclusive"
BOUND_OPTIONS = {
    "min": "minimum",
    "max": "maximum",
    "above": "exclusiveMinimum",
    "below": "exclusiveMaximum",
}
"""Maps each bound of a column to its key under `logicalTypeOptions`."""
# The standard prefers `latency`, and datacontract-cli runs only `freshness`.
FRESHNESS_SERVICE_LEVELS = ("freshness", "latency")


def get_bound_time_of_day(bound_key: str) -> str:
    """Return the time of day at which a date bound on a timestamp covers its whole day."""
    return "23:59:59.999999" if bound_key in ("max", "above") else "00:00:00"


@dataclass(frozen=True)
class DocumentNode:
    """One mapping of an untrusted document. A value of the wrong type raises ContractError."""

    fields: dict[str, Any]
    path: str = ""
    """The keys that lead here, each followed by a dot, for error messages."""

    def get_text(self, *keys: str) -> str:
        """Return the value of the first of `keys` that has one, or an empty string."""
        for key in keys:
            if text := self._get_value(key, str, "one value"):
                return str(text)
        return ""

    def get_flag(self, key: str) -> bool:
        return self.get_text(key).lower() in ("true", "yes")

    def get_list(self, key: str) -> list[Any]:
        return self._get_value(key, list, "a list") or []

    def get_child(self, key: str) -> DocumentNode:
        """Return the mapping under `key` without its null values, or an empty mapping."""
        mapping = self._get_value(key, dict, "keys and values") or {}
        fields = {name: value for name, value in mapping.items() if value is not None}
        return DocumentNode(fields, f"{self.path}{key}.")

    def get_children(self, key: str) -> list[DocumentNode]:
        """Return the mappings in the list under `key`."""
        items = {str(number): item for number, item in enumerate(self.get_list(key), 1)}
        list_node = DocumentNode(items, f"{self.path}{key}.")
        return [list_node.get_child(number) for number in items]

    def get_custom_properties(self) -> DocumentNode:
        """Return the value of this node's CUSTOM_PROPERTY, which is empty if it has none."""
        for custom_property in self.get_children("customProperties"):
            if custom_property.get_text("property") == CUSTOM_PROPERTY:
                return custom_property.get_child("value")
        return DocumentNode({})

    def _get_value(self, key: str, expected_type: type, description: str) -> Any:
        value = self.fields.get(key)
        if not isinstance(value, expected_type | None):
            raise ContractError(f"{self.path}{key}: this should be {description}.")
        return value
