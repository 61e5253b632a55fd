"""Serializes standard JSON. Python's encoder writes Infinity and NaN, which parsers reject."""

import json
from typing import Any


def to_json_compatible(data: Any) -> Any:
    """Return `data` in JSON's types only: a non-finite number becomes None, and a date a string."""
    return json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)


def to_json_text(data: Any) -> str:
    """Serialize `data` as one line of ASCII, with null for each non-finite number."""
    try:
        return json.dumps(data, default=str, allow_nan=False)
    except ValueError:
        return json.dumps(to_json_compatible(data))
