"""The state of a contract form, in which an invalid field does not hold back the valid ones."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kiosko_dq.contract.form_values import FormValues, get_value, with_value
from kiosko_dq.errors import ContractError

type FieldPath = tuple[str | int, ...]
type FormChange = Callable[[FormValues], FormValues]
type FormValidator = Callable[[FormValues], object]
"""Raises ContractError if the values are invalid."""


@dataclass(frozen=True)
class FormState:
    """What a form shows, and the part of that which makes a valid contract."""

    values: FormValues
    valid_values: FormValues
    """`values`, with the last valid value in each field of `errors`."""
    errors: Mapping[FieldPath, str] = field(default_factory=dict)

    def apply(self, change: FormChange, validate: FormValidator) -> FormState:
        """Return the state after `change`. Each invalid field is tried again."""
        values = change(self.values)
        if _find_error(values, validate) is None:
            return FormState(values, values)
        valid_values = self.valid_values
        # The change may concern something that only the invalid fields have.
        with suppress(LookupError, ContractError):
            changed_values = change(valid_values)
            validate(changed_values)
            valid_values = changed_values
        errors = {}
        for path in list(_iter_differences(values, valid_values)):
            candidate = with_value(valid_values, path, get_value(values, path))
            if error := _find_error(candidate, validate):
                errors[path] = error
            else:
                valid_values = candidate
        return FormState(values, valid_values, errors)

    def revert_errors(self) -> FormState:
        """Return the state with each invalid field reset to its last valid value."""
        return FormState(self.valid_values, self.valid_values)


def _find_error(values: FormValues, validate: FormValidator) -> str | None:
    try:
        validate(values)
    except ContractError as error:
        return str(error)
    return None


def _iter_differences(left: Any, right: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path of each field in which `left` and `right` differ."""
    if left == right:
        return
    if isinstance(left, dict) and isinstance(right, dict) and left.keys() == right.keys():
        for key in left:
            yield from _iter_differences(left[key], right[key], (*path, key))
    elif path == ("rules",) and len(left) == len(right):
        for index, (left_rule, right_rule) in enumerate(zip(left, right, strict=True)):
            yield from _iter_differences(left_rule, right_rule, (*path, index))
    else:
        yield path
