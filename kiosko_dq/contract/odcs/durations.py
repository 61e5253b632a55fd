"""Parses and formats the durations of ODCS service levels."""

import re
from decimal import Decimal

_MINUTE = 60
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_WEEK = 7 * _DAY
_MONTH = 30 * _DAY
_YEAR = 365 * _DAY
_SECONDS_BY_UNIT_PATTERN: dict[str, int | Decimal] = {
    "a|y|y(ea)?rs?": _YEAR,
    "mos?|months?": _MONTH,
    "w|w(ee)?ks?": _WEEK,
    "d|days?": _DAY,
    "h|h(ou)?rs?": _HOUR,
    "m|min(ute)?s?": _MINUTE,
    "s|sec(ond)?s?": 1,
    "ms|millisec(ond)?s?": Decimal("0.001"),
}
_NUMBER = r"([0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]{1,3})?)"
_ISO_8601_PATTERN = re.compile(
    f"p(?:{_NUMBER}y)?(?:{_NUMBER}m)?(?:{_NUMBER}w)?(?:{_NUMBER}d)?"
    f"(?:t(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?)?"
)
_ISO_8601_GROUP_SECONDS = (_YEAR, _MONTH, _WEEK, _DAY, _HOUR, _MINUTE, 1)


def parse_hours(value: str, unit: str) -> float | None:
    """Return the hours in an ISO 8601 duration or a number with a unit, or None if it is neither.

    A unit inside `value`, as in `36h`, takes precedence over `unit`.
    """
    value = value.strip().lower()
    unit = unit.strip().lower()
    if iso_match := _ISO_8601_PATTERN.fullmatch(value.replace(",", ".")):
        parts = zip(iso_match.groups("0"), _ISO_8601_GROUP_SECONDS, strict=True)
        return float(sum(Decimal(amount) * seconds for amount, seconds in parts) / _HOUR)
    if number_match := re.fullmatch(rf"{_NUMBER} *([a-z]*)", value):
        amount, inline_unit = number_match.groups()
        for unit_pattern, seconds in _SECONDS_BY_UNIT_PATTERN.items():
            if re.fullmatch(unit_pattern, inline_unit or unit):
                return float(Decimal(amount) * seconds / _HOUR)
    return None


def format_duration(hours: float) -> dict[str, int | str]:
    """Return the `value` and `unit` fields of a service level."""
    if hours == int(hours):
        return {"value": int(hours), "unit": "h"}
    # datacontract-cli truncates a fractional number, but not an ISO 8601 duration.
    return {"value": f"PT{Decimal(repr(hours)):f}H"}
