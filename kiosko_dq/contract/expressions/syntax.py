"""Parses one SQL expression into DuckDB's syntax tree.

Polars' SQL parser opens the files that a subquery names, so it never sees a contract's text.
DuckDB's `json_serialize_sql` only parses, and opens nothing.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

lazy import duckdb

from kiosko_dq.table.table import normalize_column_name

MAX_EXPRESSION_LENGTH = 2_000
MAX_EXPRESSION_DEPTH = 40

type SyntaxNode = dict[str, Any]

_QUERY_PREFIX = "SELECT "
_SERIALIZE_QUERY = (
    "SELECT json_serialize_sql(?::VARCHAR, skip_default := true, skip_empty := true, "
    "skip_null := true)"
)
# The keys of a SELECT node that has no clause besides its select list.
_BARE_SELECT_KEYS = {"type", "cte_map", "select_list", "from_table", "aggregate_handling"}
_DEPTH_MESSAGE = f"the expression is nested over {MAX_EXPRESSION_DEPTH} levels deep. Split it"


class ExpressionError(ValueError):
    """An expression is invalid. The message names the column or the position."""


@lru_cache(maxsize=256)
def parse_expression(text: str) -> SyntaxNode:
    """Return the syntax tree of `text`, which must be one expression within the size limits."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ExpressionError(
            f"the expression has {len(text):,} characters, and the limit is "
            f"{MAX_EXPRESSION_LENGTH:,}. Split it, or use a reference table"
        )
    if not text.strip() or not "".join(text.split()).isprintable():
        raise ExpressionError("write an expression in plain text, such as quantity > 0")
    query = _QUERY_PREFIX + text
    _check_nesting(query)
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        ((serialized,),) = connection.execute(_SERIALIZE_QUERY, [query]).fetchall()
    result = json.loads(serialized)
    if result["error"]:
        raise _build_syntax_error(text, result)
    root = _get_only_expression(result["statements"])
    if _measure_depth(root) > MAX_EXPRESSION_DEPTH:
        raise ExpressionError(_DEPTH_MESSAGE)
    return root


def get_position(text: str, node: SyntaxNode) -> int:
    """Return the position of `node` in `text`, counted in characters from 1."""
    return _to_character_index(text, node.get("query_location", 0)) + 1


def quote_column_name(name: str) -> str:
    """Return `name` as a SQL identifier, in double quotes unless it is a plain word."""
    if name.isidentifier() and name.isascii():
        ((_, token_type),) = duckdb.tokenize(name)
        if token_type == duckdb.token_type.identifier:
            return name
    return '"' + name.replace('"', '""') + '"'


def rename_column_in_expression(text: str, old_name: str, new_name: str) -> str:
    """Return `text` with each reference to the column `old_name` replaced by `new_name`."""
    spans = set()
    for node in _iter_nodes(parse_expression(text)):
        names = node.get("column_names", [])
        if names and normalize_column_name(names[0]) == normalize_column_name(old_name):
            end_offset = node["query_location"] + node["query_location_length"]
            start = _to_character_index(text, node["query_location"])
            spans.add((start, _to_character_index(text, end_offset)))
    for start, end in sorted(spans, reverse=True):
        text = text[:start] + quote_column_name(new_name) + text[end:]
    return text


def _check_nesting(query: str) -> None:
    """Refuse the nesting on which the parser itself would need exponential time or memory."""
    encoded_query = query.encode()
    open_brackets = 0
    is_in_case_operand = False
    for offset, token_type in duckdb.tokenize(query):
        token = encoded_query[offset : offset + 4].upper()
        is_keyword = token_type == duckdb.token_type.keyword
        if token[:1] in (b"(", b"["):
            open_brackets += 1
        elif token[:1] in (b")", b"]"):
            open_brackets -= 1
        elif is_keyword and token == b"WHEN":
            is_in_case_operand = False
        elif is_keyword and token == b"CASE":
            # The parser copies the operand of `CASE operand WHEN` once for each WHEN.
            if is_in_case_operand:
                raise ExpressionError("a CASE cannot be the operand of another CASE. Use CASE WHEN")
            is_in_case_operand = True
        if open_brackets > MAX_EXPRESSION_DEPTH:
            raise ExpressionError(_DEPTH_MESSAGE)


def _build_syntax_error(text: str, result: dict[str, Any]) -> ExpressionError:
    index = _to_character_index(text, int(result.get("position", 0)))
    if not text[index:].strip():
        return ExpressionError(f"the expression is incomplete at position {index + 1}, its end")
    return ExpressionError(
        f"there is a syntax error at position {index + 1}, at {text[index:].split()[0]}. "
        "Put text in 'single quotes', and a column name that has spaces or is an SQL keyword "
        'in "double quotes"'
    )


def _get_only_expression(statements: list[dict[str, Any]]) -> SyntaxNode:
    select = statements[0]["node"]
    is_bare_select = (
        len(statements) == 1
        and select.keys() <= _BARE_SELECT_KEYS
        and select["from_table"]["type"] == "EMPTY"
        and len(select.get("select_list", [])) == 1
    )
    if not is_bare_select:
        raise ExpressionError(
            "write one expression over the row's columns. It cannot have a clause such as FROM, "
            "or read a table"
        )
    root: SyntaxNode = select["select_list"][0]
    if "alias" in root:
        raise ExpressionError(f"{root['alias']} is unexpected at the end. An operator is missing")
    return root


def _list_children(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def _iter_nodes(root: SyntaxNode) -> Iterator[SyntaxNode]:
    stack: list[Any] = [root]
    while stack:
        value = stack.pop()
        if isinstance(value, dict) and "class" in value:
            yield value
        stack += _list_children(value)


def _measure_depth(root: SyntaxNode) -> int:
    max_depth = 0
    stack: list[tuple[Any, int]] = [(root, 0)]
    while stack:
        value, depth = stack.pop()
        if isinstance(value, dict) and "class" in value:
            depth += 1
        max_depth = max(max_depth, depth)
        stack += [(child, depth) for child in _list_children(value)]
    return max_depth


def _to_character_index(text: str, query_offset: int) -> int:
    """Convert a byte offset in the parsed query to an index in `text`."""
    byte_count = max(query_offset - len(_QUERY_PREFIX), 0)
    return len(text.encode()[:byte_count].decode(errors="ignore"))
