"""Reads and writes a contract as YAML. The YAML is plain data: tags and aliases are refused."""

import difflib
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
lazy from ruamel.yaml import YAML
lazy from ruamel.yaml.error import YAMLError

from kiosko_dq.contract.model import CONTRACT_FORMAT, UNION_TAGS, Contract
from kiosko_dq.errors import ContractError

MAX_CONTRACT_LENGTH = 2_000_000
MAX_CONTRACT_BYTES = 4 * MAX_CONTRACT_LENGTH
"""A character takes at most four bytes in any supported encoding."""

_NULL_SCALARS = ("", "~", "null")
_MAX_REPORTED_ERRORS = 10
_BOUND_KEYS = ("min", "max", "above", "below")
# ruamel.yaml would rewrite these plain scalars as null, a Boolean or a number.
_REWRITTEN_SCALAR_PATTERN = re.compile(r"NULL|Null|TRUE|True|FALSE|False|\+\d+")


def parse_yaml(text: str) -> Any:
    """Parse `text` with every scalar as a string, so that `007` and `NO` keep their spelling."""
    if len(text) > MAX_CONTRACT_LENGTH:
        raise ContractError(
            f"The contract is over the limit of {MAX_CONTRACT_LENGTH:,} characters."
        )
    try:
        return _convert_node(yaml.compose(text, yaml.BaseLoader), visited_ids=set())
    except (yaml.YAMLError, RecursionError, OverflowError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f" on line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it cannot be read as text"
        raise ContractError(
            f"The contract is not valid YAML{location}: {problem}. "
            "Check the indentation, and put quotes around text that has : # [ or { in it."
        ) from error


def parse_contract(text: str) -> Contract:
    """Parse and validate the YAML of a contract."""
    data = parse_yaml(text)
    if not isinstance(data, dict):
        raise ContractError("This is not a contract: it should start with format, name, columns.")
    if isinstance(data.get("columns"), dict):
        data["columns"] = {name: rules or {} for name, rules in data["columns"].items()}
    return validate_contract(_drop_null_entries(data))


def validate_contract(data: Mapping[str, Any]) -> Contract:
    """Return the contract in `data`, or raise an error that names each wrong key and its remedy."""
    try:
        return Contract.model_validate(data)
    except ValidationError as error:
        messages = list(dict.fromkeys(map(_format_error, error.errors())))
        raise ContractError("\n".join(messages[:_MAX_REPORTED_ERRORS])) from error


def update_contract(contract: Contract, **changes: Any) -> Contract:
    """Return a validated copy of `contract` with the top-level keys in `changes` replaced."""
    return validate_contract({**dict(contract), **changes})


def to_plain_data(contract: Contract) -> dict[str, Any]:
    """Return the format number and the values that differ from their defaults."""
    return {"format": CONTRACT_FORMAT, **contract.model_dump(mode="json", exclude_defaults=True)}


def to_yaml(contract: Contract, template: str | None = None) -> str:
    """Serialize `contract`, keeping the comments and layout of the earlier YAML `template`."""
    if template is not None:
        with suppress(ContractError, ValueError):
            text = _update_template(template, contract)
            # The comments are dropped if keeping them would change a rule.
            if parse_contract(text) == contract:
                return text
    return yaml.safe_dump(
        to_plain_data(contract),
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=100,
    )


def _convert_node(node: yaml.Node | None, visited_ids: set[int]) -> Any:
    """Convert a YAML node to strings, lists and dictionaries."""
    if node is None:
        return None
    location = f"Line {node.start_mark.line + 1}"
    if id(node) in visited_ids:
        raise ContractError(f"{location}: YAML aliases are not supported. Write the value out.")
    visited_ids.add(id(node))
    if not node.tag.endswith((":str", ":seq", ":map")):
        raise ContractError(f"{location}: YAML tags are not supported. Remove {node.tag}.")
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item, visited_ids) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return node.value
    entries: dict[str, Any] = {}
    for key_node, value_node in node.value:
        key = str(_convert_node(key_node, visited_ids))
        if key in entries:
            line_number = key_node.start_mark.line + 1
            raise ContractError(f"Line {line_number}: {key} is given twice. Keep one.")
        entries[key] = None if _is_null(value_node) else _convert_node(value_node, visited_ids)
    return entries


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULL_SCALARS


def _drop_null_entries(data: Any) -> Any:
    if isinstance(data, list):
        return [_drop_null_entries(item) for item in data]
    if isinstance(data, dict):
        return {key: _drop_null_entries(value) for key, value in data.items() if value is not None}
    return data


def _format_error(error: ErrorDetails) -> str:
    """Format a Pydantic error as `key.path: remedy.`, with list items numbered from 1."""
    keys = [key for key in error["loc"] if key not in ("[key]", *UNION_TAGS)]
    key_path = [str(key + 1) if isinstance(key, int) else key for key in keys]
    # Pydantic reports a wrong bound once for each member of the union, one level deeper.
    if len(key_path) == 4 and key_path[0] == "columns" and key_path[2] in _BOUND_KEYS:
        key_path = key_path[:3]
        remedy = "this should be a number, or a date such as 2026-08-14"
    else:
        remedy = _describe_remedy(error)
    if not remedy.endswith("?"):
        remedy += "."
    return f"{'.'.join(key_path)}: {remedy}" if key_path else remedy


def _describe_remedy(error: ErrorDetails) -> str:
    location = error["loc"]
    match error["type"]:
        case "extra_forbidden":
            valid_keys = _list_valid_keys(location[:-1])
            if close_keys := difflib.get_close_matches(str(location[-1]), valid_keys, n=1):
                return f"this key is not known. Did you mean {close_keys[0]}?"
            return f"this key is not known. Use one of: {', '.join(valid_keys)}"
        case "missing":
            return "this key is needed. Add it"
        case "tuple_type":
            return "this should be a list, such as [a, b]"
        case "model_type":
            example_key = _list_valid_keys(location)[0]
            return f"this should hold keys and values, such as {{{example_key}: ...}}"
        case "dict_type":
            return "this should hold keys and values, such as {a: b}"
    return error["msg"].removeprefix("Value error, ").replace("Input should be", "this should be")


def _list_valid_keys(location: tuple[int | str, ...]) -> list[str]:
    """Return the field names of the model at `location` in a contract."""
    model: type[BaseModel] = Contract
    is_mapping_key = False
    for key in location:
        if is_mapping_key or key not in model.model_fields:
            is_mapping_key = False
            continue
        annotation: Any = model.model_fields[str(key)].annotation
        is_mapping_key = get_origin(annotation) is dict
        for candidate in (annotation, *get_args(annotation)):
            if hasattr(candidate, "model_fields"):
                model = candidate
                break
    return list(model.model_fields)


def _update_template(template: str, contract: Contract) -> str:
    """Edit the YAML `template` until it describes `contract`."""
    editor = YAML()
    editor.preserve_quotes = True
    editor.width = 1_000
    editor.indent(mapping=2, sequence=4, offset=2)
    output = io.StringIO()
    before = parse_contract(template).model_dump(mode="json")
    after = contract.model_dump(mode="json")
    try:
        document = editor.load(_quote_ambiguous_scalars(template))
        _update_mapping(document, before=before, after=after, non_default=to_plain_data(contract))
        editor.dump(document, output)
    except YAMLError as error:
        raise ValueError(error) from error
    return output.getvalue()


def _quote_ambiguous_scalars(text: str) -> str:
    scalars = [token for token in yaml.scan(text) if isinstance(token, yaml.ScalarToken)]
    for token in reversed(scalars):
        if token.plain and _REWRITTEN_SCALAR_PATTERN.fullmatch(token.value) and token.start_mark:
            start = token.start_mark.index
            end = start + len(token.value)
            text = f'{text[:start]}"{token.value}"{text[end:]}'
    return text


def _update_mapping(document: Any, *, before: Any, after: Any, non_default: Any) -> None:
    """Apply the difference from `before` to `after` to the YAML mapping `document`.

    `non_default` is `after` without its default values, which need not be written.
    """
    for key in [key for key in document if str(key) not in after]:
        del document[key]
    for key, value in after.items():
        if key in before and before[key] == value:
            continue
        if all(isinstance(mapping.get(key), dict) for mapping in (document, before, after)):
            _update_mapping(
                document[key], before=before[key], after=value, non_default=non_default.get(key, {})
            )
        elif key not in before and key in non_default:
            document.insert(list(after).index(key), key, non_default[key])
        elif key in non_default:
            document[key] = non_default[key]
        elif value in (None, [], {}):
            document.pop(key, None)
        else:
            document[key] = value
