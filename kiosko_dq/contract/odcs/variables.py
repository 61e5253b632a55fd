"""Resolves the variable references `${NAME}` and `${NAME:-default}` in an ODCS document."""

import re
from collections.abc import Mapping
from typing import Any

from kiosko_dq.contract.odcs.document import CUSTOM_PROPERTY, FRESHNESS_SERVICE_LEVELS
from kiosko_dq.errors import ContractError

_REFERENCE_PATTERN = re.compile(r"\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}")
# No rule comes from these keys, so a reference under them may stay unresolved.
_DESCRIPTIVE_KEYS = frozenset(
    {
        *("servers", "team", "support", "tenant", "domain", "dataProduct", "tags", "price"),
        *("description", "examples", "authoritativeDefinitions", "context", "businessName"),
        *("query", "implementation", "transformLogic", "transformSourceObjects", "version"),
    }
)
_IMPORTED_PROPERTIES = (CUSTOM_PROPERTY, *FRESHNESS_SERVICE_LEVELS)


def resolve_variables(data: Any, variables: Mapping[str, str], *, is_required: bool = True) -> Any:
    """Return `data` with each reference in its strings replaced by its variable or its default.

    An empty variable counts as unset. If a rule needs a reference that has neither a value nor a
    default, ContractError is raised.
    """
    if isinstance(data, list):
        return [resolve_variables(item, variables, is_required=is_required) for item in data]
    if isinstance(data, dict):
        # Other tools' custom properties, and other service levels, are not imported.
        if "property" in data and data["property"] not in _IMPORTED_PROPERTIES:
            is_required = False
        return {
            key: resolve_variables(
                value, variables, is_required=is_required and key not in _DESCRIPTIVE_KEYS
            )
            for key, value in data.items()
        }
    if not isinstance(data, str):
        return data

    def resolve_reference(reference: re.Match[str]) -> str:
        value = variables.get(reference["name"]) or reference["default"]
        if value is None and is_required:
            raise ContractError(
                f"The variable {reference['name']} has no value. Give it a default, as in "
                f"${{{reference['name']}:-value}}, or set it in the environment of "
                "`kiosko-dq contract import`."
            )
        return reference[0] if value is None else value

    return _REFERENCE_PATTERN.sub(resolve_reference, data)
