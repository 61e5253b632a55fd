"""Translates a syntax tree to Polars SQL, and checks its types.

Only the node classes and functions listed here are translated. Each is a function of one row, so
the result cannot read a file, a table or another row. Columns become the placeholders c0, c1, ...
"""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, NamedTuple

from kiosko_dq.contract.expressions.syntax import ExpressionError, SyntaxNode, get_position
from kiosko_dq.table.parser import CellType
from kiosko_dq.table.table import normalize_column_name

type ValueType = Literal["text", "number", "boolean", "date", "timestamp", "interval", "null"]

# Calculated numbers are compared to this many decimals, so that 0.1 + 0.2 equals 0.3.
COMPARISON_DECIMALS = 6
# BETWEEN and IN repeat their operand, so nesting them could make the SQL grow exponentially.
_MAX_SQL_LENGTH = 100_000

_COMPARISON_OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM",
    "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM",
}
_PATTERN_OPERATORS = {
    "~~": "LIKE",
    "!~~": "NOT LIKE",
    "~~*": "ILIKE",
    "!~~*": "NOT ILIKE",
    "regexp_matches": "~",
}
# For each function: its parameter types, of which trailing ones may be optional, and result type.
_FUNCTION_SIGNATURES: dict[str, tuple[tuple[ValueType, ...], ValueType]] = {
    **dict.fromkeys(("abs", "ceil", "floor", "sign"), (("number",), "number")),
    **dict.fromkeys(("lower", "upper", "trim", "ltrim", "rtrim"), (("text",), "text")),
    **dict.fromkeys(("left", "right"), (("text", "number"), "text")),
    **dict.fromkeys(("substr", "substring"), (("text", "number", "number"), "text")),
    **dict.fromkeys(("starts_with", "ends_with"), (("text", "text"), "boolean")),
    "length": (("text",), "number"),
    "round": (("number", "number"), "number"),
}
# These take arguments of any one type, and return that type.
_GENERIC_FUNCTIONS = ("coalesce", "nullif", "greatest", "least")
_DATE_PARTS = ("year", "quarter", "month", "week", "day", "isodow", "dow", "hour", "minute")
_CAST_TARGETS: dict[str, tuple[str, ValueType]] = {
    **dict.fromkeys(("integer", "bigint"), ("BIGINT", "number")),
    **dict.fromkeys(("double", "float", "decimal"), ("DOUBLE", "number")),
    **dict.fromkeys(("varchar", "text"), ("VARCHAR", "text")),
    "boolean": ("BOOLEAN", "boolean"),
    "date": ("DATE", "date"),
    "timestamp": ("TIMESTAMP", "timestamp"),
}
# The result type of each sum or difference that has a date, a timestamp or an interval.
_TEMPORAL_RESULT_TYPES: dict[tuple[ValueType, str, ValueType], ValueType] = {
    ("timestamp", "-", "timestamp"): "interval",
    ("timestamp", "+", "interval"): "timestamp",
    ("timestamp", "-", "interval"): "timestamp",
    ("interval", "+", "interval"): "interval",
    ("interval", "-", "interval"): "interval",
}


class ColumnInput(NamedTuple):
    """A column that an expression reads, and the form in which it reads it."""

    name: str
    form: Literal["typed", "local_time", "text"] = "typed"
    """A typed timestamp is a UTC instant. `local_time` is its wall time in the contract's zone."""


@dataclass(frozen=True)
class _Term:
    """A translated subexpression."""

    sql: str
    type: ValueType
    is_calculated: bool = False
    """Whether it is a number that may carry floating-point error."""
    column_name: str | None = None
    """The column, if the term is only a column."""
    literal: str | None = None
    """The text, if the term is only a literal."""


class Translator:
    """Translates one expression. `inputs` lists the columns behind the placeholders."""

    def __init__(self, text: str, column_types: Mapping[str, CellType]) -> None:
        self.inputs: list[ColumnInput] = []
        self._text = text
        self._column_types = column_types

    def translate_predicate(self, root: SyntaxNode) -> str:
        """Return the Polars SQL for `root`, which must be true or false."""
        term = self._translate(root)
        if term.type != "boolean":
            raise ExpressionError(
                f"the expression gives {_describe_term(term)}, not true or false. "
                "Compare it, as in quantity > 0"
            )
        if not self.inputs:
            raise ExpressionError("the expression uses no column. Name one, as in quantity > 0")
        return term.sql

    def _translate(self, node: SyntaxNode) -> _Term:
        match node["class"]:
            case "COLUMN_REF":
                term = self._translate_column(node)
            case "CONSTANT":
                term = self._translate_constant(node)
            case "COMPARISON" if node["type"] in _COMPARISON_OPERATORS:
                operator = _COMPARISON_OPERATORS[node["type"]]
                term = self._compare(node, node["left"], operator, node["right"])
            case "BETWEEN":
                lower = self._compare(node, node["input"], ">=", node["lower"])
                upper = self._compare(node, node["input"], "<=", node["upper"])
                term = _join_predicates([lower, upper], "AND")
            case "CONJUNCTION":
                predicates = [self._translate_as(child, "boolean") for child in node["children"]]
                term = _join_predicates(predicates, node["type"].removeprefix("CONJUNCTION_"))
            case "OPERATOR":
                term = self._translate_operator(node)
            case "FUNCTION":
                term = self._translate_function(node)
            case "CASE":
                term = self._translate_case(node)
            case "CAST":
                term = self._translate_cast(node)
            case "SUBQUERY" | "WINDOW":
                subject = "a subquery" if node["class"] == "SUBQUERY" else "a window function"
                raise self._build_error(node, f"{subject} is refused: it reads beyond the row")
            case _:
                raise self._build_error(node, "this syntax is not supported")
        if len(term.sql) > _MAX_SQL_LENGTH:
            raise self._build_error(node, "the expression is too complex. Split it")
        return term

    def _translate_as(self, node: SyntaxNode, expected_type: ValueType) -> _Term:
        term = self._translate(node)
        if term.type not in (expected_type, "null"):
            raise self._build_error(
                node, f"expected {expected_type}, and got {_describe_term(term)}"
            )
        return term

    def _translate_column(self, node: SyntaxNode) -> _Term:
        written_name = ".".join(node["column_names"])
        names = {normalize_column_name(name): name for name in self._column_types}
        name = names.get(normalize_column_name(written_name))
        if name is None:
            close_names = difflib.get_close_matches(written_name, list(self._column_types), n=1)
            remedy = "Add the column, or put text in 'single quotes'"
            if close_names:
                remedy = f"Did you mean {close_names[0]}?"
            raise self._build_error(node, f"there is no column {written_name}. {remedy}")
        cell_type = self._column_types[name]
        value_type: ValueType = "number" if cell_type == "integer" else cell_type
        column_input = ColumnInput(name, "local_time" if cell_type == "timestamp" else "typed")
        return _Term(self._get_placeholder(column_input), value_type, column_name=name)

    def _get_placeholder(self, column_input: ColumnInput) -> str:
        if column_input not in self.inputs:
            self.inputs.append(column_input)
        return f"c{self.inputs.index(column_input)}"

    def _translate_constant(self, node: SyntaxNode) -> _Term:
        literal = node["literal"].get("text", "")
        match node["literal"]["kind"]:
            case "STRING":
                return _Term(_quote_text(literal), "text", literal=literal)
            case "INTEGER" if abs(int(literal)) < 2**63:
                return _Term(str(int(literal)), "number", literal=literal)
            case "NUMERIC" if abs(float(literal)) < 2**63:
                return _Term(f"{float(literal):.17f}", "number", literal=literal)
            case "BOOLEAN":
                return _Term("TRUE" if literal == "true" else "FALSE", "boolean")
            case "NULL_LITERAL":
                return _Term("NULL", "null")
        raise self._build_error(node, f"the literal {literal} is not supported")

    def _translate_operator(self, node: SyntaxNode) -> _Term:
        children = node.get("children", [])
        match node["type"]:
            case "OPERATOR_NOT":
                return _Term(f"(NOT {self._translate_as(children[0], 'boolean').sql})", "boolean")
            case "OPERATOR_IS_NULL":
                return _Term(f"({self._translate(children[0]).sql} IS NULL)", "boolean")
            case "OPERATOR_IS_NOT_NULL":
                return _Term(f"({self._translate(children[0]).sql} IS NOT NULL)", "boolean")
            case "OPERATOR_COALESCE":
                return self._call_generic_function(node, "coalesce", children)
            case "COMPARE_IN":
                matches = [self._match_row(node, children[0], item) for item in children[1:]]
                return _join_predicates(matches, "OR")
        raise self._build_error(node, "this operator is not supported")

    def _match_row(self, node: SyntaxNode, left: SyntaxNode, right: SyntaxNode) -> _Term:
        """Test two values, or two rows such as `(hotel, room)`, for equality."""
        left_items = _list_row_items(left)
        right_items = _list_row_items(right)
        if len(left_items) != len(right_items):
            raise self._build_error(right, f"expected a list of {len(left_items)} values")
        pairs = zip(left_items, right_items, strict=True)
        return _join_predicates([self._compare(node, a, "=", b) for a, b in pairs], "AND")

    def _compare(
        self, node: SyntaxNode, left_node: SyntaxNode, operator: str, right_node: SyntaxNode
    ) -> _Term:
        terms = self._unify_types(node, [self._translate(left_node), self._translate(right_node)])
        left, right = self._use_instants(terms)
        if left.is_calculated or right.is_calculated:
            left, right = (_round_for_comparison(term) for term in terms)
        return _Term(f"({left.sql} {operator} {right.sql})", "boolean")

    def _use_instants(self, terms: list[_Term]) -> list[_Term]:
        """Relate two timestamp columns as instants, because wall time repeats when DST ends."""
        names = [term.column_name for term in terms if term.type == "timestamp"]
        if len(names) != len(terms) or None in names:
            return terms
        return [_Term(self._get_placeholder(ColumnInput(str(name))), "timestamp") for name in names]

    def _unify_types(self, node: SyntaxNode, terms: list[_Term]) -> list[_Term]:
        """Convert `terms` to one type. A text literal can be a date, and a date a timestamp."""
        types = {term.type for term in terms}
        if types & {"date", "timestamp"}:
            terms = [self._parse_temporal_literal(node, term) for term in terms]
        if any(term.type == "timestamp" for term in terms):
            terms = [_to_timestamp(term) for term in terms]
        non_null_terms = [term for term in terms if term.type != "null"]
        for term in non_null_terms:
            if term.type != non_null_terms[0].type:
                raise self._build_error(
                    node,
                    f"{_describe_term(non_null_terms[0])} cannot be compared with "
                    f"{_describe_term(term)}. Change the column's type, or the value",
                )
        return terms

    def _parse_temporal_literal(self, node: SyntaxNode, term: _Term) -> _Term:
        if term.type != "text" or term.literal is None:
            return term
        try:
            if len(term.literal) <= len("YYYY-MM-DD"):
                return _Term(f"DATE '{date.fromisoformat(term.literal)}'", "date")
            timestamp = datetime.fromisoformat(term.literal)
        except ValueError:
            raise self._build_error(node, f"{term.sql} is not a date like '2026-08-14'") from None
        if timestamp.tzinfo:
            raise self._build_error(node, f"write {term.sql} in local time, with no offset")
        return _Term(f"TIMESTAMP '{timestamp}'", "timestamp")

    def _translate_function(self, node: SyntaxNode) -> _Term:
        name = node["function_name"].lower()
        arguments = [argument["expression"] for argument in node.get("arguments", [])]
        if node.get("distinct") or "filter" in node:
            raise self._build_error(node, f"{name} cannot have DISTINCT or FILTER")
        if name in ("+", "-") and len(arguments) == 1:
            operand = self._translate_as(arguments[0], "number")
            return _Term(f"(0 {name} {operand.sql})", "number", operand.is_calculated)
        if name in ("+", "-", "*", "/", "%") and len(arguments) == 2:
            return self._calculate(node, name, [self._translate(child) for child in arguments])
        if name == "||" and len(arguments) == 2:
            left, right = (self._translate(child).sql for child in arguments)
            return _Term(f"(CAST({left} AS VARCHAR) || CAST({right} AS VARCHAR))", "text")
        if name in _PATTERN_OPERATORS and len(arguments) == 2:
            value, pattern = (self._translate_as(child, "text") for child in arguments)
            if pattern.literal is None:
                raise self._build_error(node, "a pattern must be text in 'single quotes'")
            return _Term(f"({value.sql} {_PATTERN_OPERATORS[name]} {pattern.sql})", "boolean")
        if name == "date_part" and len(arguments) == 2:
            part = (self._translate(arguments[0]).literal or "").lower()
            return self._extract_date_part(node, part, arguments[1])
        if name in _DATE_PARTS and len(arguments) == 1:
            return self._extract_date_part(node, name, arguments[0])
        if name in _GENERIC_FUNCTIONS and arguments:
            return self._call_generic_function(node, name, arguments)
        if name in _FUNCTION_SIGNATURES:
            return self._call_function(node, name, arguments)
        if name.startswith("to_") and name.endswith("s"):
            raise self._build_error(node, "write an interval as text, as in INTERVAL '3 days'")
        supported_names = ", ".join(sorted([*_FUNCTION_SIGNATURES, *_GENERIC_FUNCTIONS, "extract"]))
        raise self._build_error(
            node, f"{name} is not a supported function of one row. Use one of: {supported_names}"
        )

    def _call_function(self, node: SyntaxNode, name: str, arguments: list[SyntaxNode]) -> _Term:
        parameter_types, result_type = _FUNCTION_SIGNATURES[name]
        if not 0 < len(arguments) <= len(parameter_types):
            raise self._build_error(node, f"{name} takes ({', '.join(parameter_types)})")
        terms = list(map(self._translate_as, arguments, parameter_types, strict=False))
        is_calculated = result_type == "number" and terms[0].is_calculated
        return _Term(_format_call(name, terms), result_type, is_calculated)

    def _call_generic_function(
        self, node: SyntaxNode, name: str, arguments: list[SyntaxNode]
    ) -> _Term:
        terms = self._unify_types(node, [self._translate(child) for child in arguments])
        return _merge_branches(_format_call(name, terms), terms)

    def _extract_date_part(self, node: SyntaxNode, part: str, argument: SyntaxNode) -> _Term:
        term = _to_timestamp(self._translate(argument))
        if part not in _DATE_PARTS or term.type != "timestamp":
            parts = ", ".join(_DATE_PARTS)
            raise self._build_error(node, f"extract takes one of {parts}, from a date or timestamp")
        return _Term(f"CAST(DATE_PART('{part}', {term.sql}) AS BIGINT)", "number")

    def _calculate(self, node: SyntaxNode, operator: str, terms: list[_Term]) -> _Term:
        left, right = terms
        if left.type == right.type == "number":
            # A division by zero is null, where Polars would give NaN or infinity.
            right_sql = f"NULLIF({right.sql}, 0)" if operator in ("/", "%") else right.sql
            # Integers would wrap around on overflow, which a remainder cannot do.
            left_sql = left.sql if operator == "%" else f"CAST({left.sql} AS DOUBLE)"
            return _Term(f"({left_sql} {operator} {right_sql})", "number", is_calculated=True)
        left_days = f"CAST({left.sql} AS INTEGER)"
        if left.type == right.type == "date" and operator == "-":
            return _Term(f"({left_days} - CAST({right.sql} AS INTEGER))", "number")
        if left.type == "date" and right.type == "number" and operator in ("+", "-"):
            days = f"TRY_CAST({left_days} {operator} {right.sql} AS INTEGER)"
            return _Term(f"CAST({days} AS DATE)", "date")
        left, right = self._use_instants([_to_timestamp(left), _to_timestamp(right)])
        if result_type := _TEMPORAL_RESULT_TYPES.get((left.type, operator, right.type)):
            return _Term(f"({left.sql} {operator} {right.sql})", result_type)
        operands = f"{_describe_term(terms[0])} and {_describe_term(terms[1])}"
        raise self._build_error(node, f"{operator} cannot combine {operands}. Check the types")

    def _translate_case(self, node: SyntaxNode) -> _Term:
        checks = node["case_checks"]
        conditions = [self._translate_as(check["when_expr"], "boolean") for check in checks]
        branch_nodes = [*(check["then_expr"] for check in checks), node["else_expr"]]
        branches = self._unify_types(node, [self._translate(child) for child in branch_nodes])
        clauses = " ".join(
            f"WHEN {condition.sql} THEN {branch.sql}"
            for condition, branch in zip(conditions, branches[:-1], strict=True)
        )
        return _merge_branches(f"(CASE {clauses} ELSE {branches[-1].sql} END)", branches)

    def _translate_cast(self, node: SyntaxNode) -> _Term:
        type_name = node["type_expr"].get("type_name", "").lower()
        term = self._translate(node["child"])
        if type_name == "interval" and term.type == "text" and term.literal:
            return _Term(f"INTERVAL {term.sql}", "interval")
        if type_name not in _CAST_TARGETS:
            supported_names = ", ".join(_CAST_TARGETS)
            raise self._build_error(node, f"cannot cast to {type_name}. Use: {supported_names}")
        sql_type, value_type = _CAST_TARGETS[type_name]
        if value_type in ("date", "timestamp"):
            term = self._parse_temporal_literal(node, term)
        # A value that cannot be converted is null, and does not stop the whole file.
        return _Term(f"TRY_CAST({term.sql} AS {sql_type})", value_type, sql_type == "DOUBLE")

    def _build_error(self, node: SyntaxNode, problem: str) -> ExpressionError:
        return ExpressionError(f"at position {get_position(self._text, node)}, {problem}")


def _describe_term(term: _Term) -> str:
    if term.column_name:
        return f"the {term.type} column {term.column_name}"
    if term.literal is not None:
        return f"the {term.type} {term.sql if term.type == 'text' else term.literal}"
    return f"a value of type {term.type}"


def _quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _format_call(name: str, terms: Sequence[_Term]) -> str:
    return f"{name.upper()}({', '.join(term.sql for term in terms)})"


def _list_row_items(node: SyntaxNode) -> list[SyntaxNode]:
    if node.get("function_name") == "row" and "arguments" in node:
        return [argument["expression"] for argument in node["arguments"]]
    return [node]


def _to_timestamp(term: _Term) -> _Term:
    """Return a date as midnight of that date, and any other term unchanged."""
    return _Term(f"CAST({term.sql} AS TIMESTAMP)", "timestamp") if term.type == "date" else term


def _round_for_comparison(term: _Term) -> _Term:
    return _Term(f"ROUND(CAST({term.sql} AS DOUBLE), {COMPARISON_DECIMALS})", term.type)


def _merge_branches(sql: str, branches: Sequence[_Term]) -> _Term:
    """Return the term for `sql`, whose value is that of one of `branches`."""
    value_type: ValueType = next((term.type for term in branches if term.type != "null"), "null")
    return _Term(sql, value_type, any(term.is_calculated for term in branches))


def _join_predicates(predicates: Sequence[_Term], operator: str) -> _Term:
    """Join with AND or OR as a balanced tree, so that a long list does not nest deeply."""
    if len(predicates) == 1:
        return predicates[0]
    middle = len(predicates) // 2
    left = _join_predicates(predicates[:middle], operator)
    right = _join_predicates(predicates[middle:], operator)
    return _Term(f"({left.sql} {operator} {right.sql})", "boolean")
