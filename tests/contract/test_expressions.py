"""SQL expressions in `rules`, `when`, `returns` and `voids`."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kiosko_dq
from kiosko_dq.contract import form_values
from kiosko_dq.contract.serialization import parse_contract, to_yaml, validate_contract
from kiosko_dq.contract.typed_table import TypedTable
from kiosko_dq.errors import ContractError
from kiosko_dq.rules.consistency import evaluate_row_rule
from kiosko_dq.rules.sales import compute_line_amounts
from kiosko_dq.table.table import Table

COLUMN_TYPES = {
    "Hotel": "text",
    "Room no": "text",
    "adults": "integer",
    "children": "integer",
    "net": "number",
    "tax": "number",
    "total": "number",
    "arrival": "date",
    "departure": "date",
    "booked": "timestamp",
    "paid": "timestamp",
}
# Madrid's clocks go back at 01:00 UTC on 25 October 2026.
BOOKINGS = pl.read_csv(
    b"""Hotel,Room no,adults,children,net,tax,total,arrival,departure,booked,paid
City,101,2,0,0.10,0.20,0.30,2026-08-02,2026-08-04,2026-08-01T23:00Z,2026-08-01T22:00Z
Resort,101,0,0,100.00,21.00,121.01,2026-10-25,2026-11-30,2026-10-25T00:30Z,2026-10-25T01:10Z
O'Hare,,,1,,5.00,5.00,,2026-08-04,,2026-08-01T10:00Z
""",
    infer_schema=False,
)


def build_contract(**keys):
    columns = {name: {"type": cell_type} for name, cell_type in COLUMN_TYPES.items()}
    return validate_contract(
        {"name": "hotel", "columns": columns, "time_zone": "Europe/Madrid", **keys}
    )


def evaluate_rule(**rule):
    """Return whether each booking passes `rule`, with None where it is not assessed."""
    contract = build_contract(rules=[rule])
    (block,) = TypedTable(Table.from_frame(BOOKINGS), contract).iter_blocks()
    _, has_failed = evaluate_row_rule(contract.rules[0], block)
    return (~has_failed).to_list()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("adults + children > 0", [True, False, None]),
        ("coalesce(adults, 0) + children > 0", [True, False, True]),
        ("total = net + tax", [True, False, None]),
        ("abs(total - net - tax) <= 0.01", [True, True, None]),
        ("ADULTS >= Children", [True, True, None]),
        ("adults / 4 = 0.5", [True, False, None]),
        ("children / adults < 1", [True, None, None]),
        ("adults % 2 = 0 AND -tax < -0.1", [True, True, None]),
        ("adults * 9223372036854775807 > 0", [True, False, None]),
        ("round(total, 1) = 121 OR floor(total) = 5", [False, True, True]),
        ("hotel NOT IN ('City', 'O''Hare')", [False, True, False]),
        ("(hotel, \"Room no\") IN (('City', '101'), ('Resort', '7'))", [True, False, False]),
        ("hotel || '/' || \"Room no\" = 'City/101'", [True, False, None]),
        ("lower(hotel) LIKE 'c%' OR hotel ~ '^R'", [True, True, False]),
        ("length(trim(hotel)) = 4 OR substr(hotel, 2, 1) = 'e'", [True, True, False]),
        ('"Room no" IS NULL', [False, False, True]),
        ("\"Room no\" IS DISTINCT FROM '101'", [False, False, True]),
        ("CAST(hotel AS INTEGER) > 0", [None, None, None]),
        ("CASE WHEN hotel = 'City' THEN adults BETWEEN 1 AND 2 END", [True, None, None]),
        ("CASE hotel WHEN 'City' THEN 2 ELSE 1 END <= adults", [True, False, None]),
        ("departure - arrival <= 30", [True, False, None]),
        ("arrival + adults = departure", [True, False, None]),
        ("arrival > '2026-08-02'", [False, True, None]),
        ("booked >= '2026-08-02 01:00' AND booked >= DATE '2026-08-02'", [True, True, None]),
        ("CAST(booked AS DATE) = arrival", [True, True, None]),
        ("extract(hour FROM booked) = 1 AND month(arrival) = 8", [True, False, None]),
        ("paid >= booked", [False, True, None]),
        ("paid - booked = INTERVAL '40 minutes'", [False, True, None]),
        ("departure < booked + INTERVAL '7 days'", [True, False, None]),
        ("hotel = 'SELECT * FROM x' -- a comment", [False, False, False]),
        (f"adults IN ({', '.join(map(str, range(1, 400)))})", [True, False, None]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_expression_has_its_sql_value(expression, expected):
    assert evaluate_rule(expression=expression) == expected


@pytest.mark.parametrize(
    ("shorthand", "expression"),
    [
        ({"column": "paid", "not_before": "booked"}, "paid >= booked"),
        ({"column": "booked", "not_before": "arrival"}, "booked::DATE >= arrival"),
        (
            {"column": "tax", "equals_product_of": ["net", "adults"]},
            "abs(tax - net * adults) <= 0.01",
        ),
    ],
)
def test_a_shorthand_equals_its_expression(shorthand, expression):
    assert evaluate_rule(**shorthand) == evaluate_rule(expression=expression)


@pytest.mark.parametrize("when", ["hotel = 'Resort' OR adults > 5", {"Hotel": ["resort"]}])
def test_a_rule_is_assessed_only_where_its_condition_is_true(when):
    assert evaluate_rule(expression="children > 0", when=when) == [None, False, None]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (
            "adults + childern > 0",
            r"position 10, there is no column childern. Did you mean children",
        ),
        ("hotel = 'é' AND > 1", "syntax error at position 17"),
        ("adults >", "at position 8, at >"),
        ("adults > 0 children", "children is unexpected"),
        ("adults + children", "not true or false"),
        ("1 = 1", "uses no column"),
        ("hotel > 0", "the text column Hotel cannot be compared with the number 0"),
        ("hotel + 1 > 0", "cannot combine the text column Hotel"),
        ("paid - booked < 3", "interval cannot be compared"),
        ("arrival > 'soon'", "'soon' is not a date"),
        ("hotel ~ '('", "cannot be evaluated"),
        ("left(hotel) = 'a'", "cannot be evaluated"),
        ("total > avg(total)", "avg is not a supported function of one row"),
        ("total > lag(total) OVER ()", "window function"),
        ("EXISTS (SELECT 1)", "subquery"),
        ("COLUMNS(*) > 0", "not supported"),
        ("adults > 0; SELECT 1", "one expression"),
        ("adults > 0, children > 0", "one expression"),
        ("adults > 0 UNION SELECT true", "one expression"),
        ("", "write an expression"),
        ("adults > 0" + " " * 2_000, "the limit is 2,000"),
        ("(" * 41 + "adults > 0" + ")" * 41, "over 40 levels"),
        ("NOT " * 400 + "adults > 0", "over 40 levels"),
        ("1+" * 900 + "adults > 0", "over 40 levels"),
        ("CASE CASE adults WHEN 1 THEN 1 END WHEN 1 THEN true END", "operand of another CASE"),
        ("(" * 30 + "adults > 0" + ") BETWEEN false AND true" * 30, "too complex"),
    ],
    ids=lambda value: value[:30],
)
def test_an_invalid_expression_names_the_column_or_the_position(expression, message):
    with pytest.raises(ContractError, match=rf"^rules\.1\.expression: .*{message}"):
        build_contract(rules=[{"expression": expression}])


@pytest.mark.parametrize(
    "template",
    ["hotel IN (SELECT z FROM read_csv('{}'))", "true FROM read_csv('{}')", "read_text('{}') = ''"],
)
@pytest.mark.parametrize("key", ["voids", "returns"])
def test_an_expression_cannot_read_a_file(tmp_path, template, key):
    path = tmp_path / "other.csv"
    path.write_text("private_header\n1\n")
    with pytest.raises(ContractError, match=f"^{key}: ") as raised:
        build_contract(**{key: template.format(path)})
    assert "private_header" not in str(raised.value)


def test_false_fails_with_the_name_of_the_rule_and_null_is_not_assessed():
    rule = {"name": "has_guests", "expression": "adults + children > 0"}
    result = kiosko_dq.check(BOOKINGS, build_contract(rules=[rule]), as_of=None)
    assert result.quarantined["dq_reasons"].to_list() == [
        "has_guests: adults + children > 0 is false"
    ]
    score = result.scorecard.dimensions["consistency"]
    assert (score.flagged, score.assessed) == (1, 2)


def test_two_rules_that_differ_only_in_their_condition_both_apply():
    rules = [{"expression": "children > 0", "when": f"adults = {count}"} for count in (0, 2)]
    result = kiosko_dq.check(BOOKINGS, build_contract(rules=rules), as_of=None)
    assert result.quarantined["Hotel"].to_list() == ["City", "Resort"]


def test_voids_returns_and_a_column_condition_take_expressions():
    contract = parse_contract("""
        name: shop
        columns:
          Type: {}
          item: {required: true, when: Type = 'Order'}
          qty: {type: integer}
          total: {type: number}
        roles: {product: item, quantity: qty, total: total}
        returns: Type = 'Refund'
        voids: "Type NOT IN ('Order', 'Refund')"
    """)
    rows = [("Order", "A", 1, 5), ("Refund", "A", 1, 2), ("Payout", None, None, 9)]
    rows += [("Order", None, 1, 4)]
    frame = pl.DataFrame(rows, ["Type", "item", "qty", "total"], orient="row")
    result = kiosko_dq.check(frame, contract, as_of=None)
    assert compute_line_amounts(result.accepted, contract).to_list() == [5, -2, 0]
    assert result.quarantined["dq_reasons"].to_list() == ["item is missing"]
    assert parse_contract(to_yaml(contract)) == contract


def test_renaming_a_column_rewrites_only_its_references_in_an_expression():
    contract = build_contract(voids="HOTEL <> 'é hotel' AND length(\"Hotel\") BETWEEN 1 AND 9")
    values = form_values.to_form_values(contract)
    renamed = form_values.from_form_values(form_values.rename_column(values, "Hotel", "order"))
    assert renamed.voids == '"order" <> \'é hotel\' AND length("order") BETWEEN 1 AND 9'
    with pytest.raises(ContractError, match="used under voids"):
        form_values.remove_column(values, "Hotel")


OPERANDS = ["hotel", "adults", "net", "arrival", "booked", "NULL", "TRUE", "0", "-1.5", "1e300"]
OPERANDS += ["9223372036854775807", "''", "'é%'", "'2026-08-02'", "INTERVAL '1 day'", "()", "[1]"]
TEMPLATES = [
    *(
        f"({{}} {operator} {{}})"
        for operator in [
            "+",
            "-",
            "*",
            "/",
            "%",
            "||",
            "=",
            "<",
            "AND",
            "LIKE",
            "~",
            "^",
            "->",
            "IN",
        ]
    ),
    *(
        f"{name}({{}}, {{}})"
        for name in ["round", "left", "right", "substr", "coalesce", "nullif", "least"]
    ),
    *(
        f"{name}({{}})"
        for name in ["abs", "sign", "floor", "trim", "length", "hour", "NOT", "-", "row"]
    ),
    *(
        f"CAST({{}} AS {name})"
        for name in ["INT", "DOUBLE", "TEXT", "BOOLEAN", "DATE", "TIMESTAMP", "INT[]"]
    ),
    *("({} IS NULL)", "({} IS DISTINCT FROM {})", "({} IN ({}, 1))", "CASE WHEN {} THEN {} END"),
    '"*"({})',
]
EXPRESSIONS = st.recursive(
    st.sampled_from(OPERANDS),
    lambda operands: st.builds(str.format, st.sampled_from(TEMPLATES), operands, operands),
    max_leaves=4,
)


@settings(max_examples=100)
@given(EXPRESSIONS)
def test_any_expression_gives_an_outcome_or_a_contract_error(expression):
    try:
        outcomes = evaluate_rule(expression=f"{expression} IS NULL OR children > 0")
    except ContractError as error:
        message = str(error)
        assert message.startswith("rules.1.expression: ")
    else:
        assert outcomes[2] is True
