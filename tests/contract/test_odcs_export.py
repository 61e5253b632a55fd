import json
import re
from datetime import date, datetime
from importlib.resources import files

import jsonschema
import pytest
import yaml
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from kiosko_dq.contract.model import Column, Contract, Key, Prices, Roles, RowRule
from kiosko_dq.contract.odcs.exporter import to_odcs
from kiosko_dq.contract.odcs.importer import from_odcs
from kiosko_dq.contract.serialization import parse_contract, validate_contract
from kiosko_dq.errors import ContractError
from tests.contract.odcs import SEEDED_SETTINGS, export_document, get_property

SCHEMA = json.loads((files("open_data_contract_standard") / "schema.json").read_text("utf-8"))
ODCS_VALIDATOR = jsonschema.Draft201909Validator(SCHEMA)
WORDS = st.sampled_from(["", "null", "NO", "007", "1e3", "a: b", " x\x85\n"]) | st.text(max_size=6)
DAYS = st.dates(date(2000, 1, 1), date(2040, 1, 1))
ACTIONS = st.sampled_from(["fail", "quarantine", "warn", "off"])


def draw_optional_keys(**optional):
    return st.fixed_dictionaries({}, optional=optional)


def draw_column(kind):
    rules = {
        "required": st.booleans(),
        "notes": WORDS,
        "missing": st.lists(WORDS, max_size=2),
        "actions": draw_optional_keys(
            **dict.fromkeys(["missing", "range", "pattern", "allowed"], ACTIONS)
        ),
        "when": draw_optional_keys(id=st.lists(WORDS, max_size=2)),
        "per_order": st.booleans(),
        "sale_statuses": st.lists(WORDS, max_size=2),
    }
    if kind == "text":
        patterns = ["", "Q[0-9]{3}", "a|b", "^a$", "(?:a)|(?:b)", r"a\$", "(?i)x", r"\d+"]
        rules |= {"pattern": st.sampled_from(patterns), "allowed": st.lists(WORDS, max_size=3)}
    elif kind in ("integer", "number"):
        low, high = st.integers(-9, 0) | st.floats(-1e18, 0), st.integers(0, 9) | st.floats(0, 1e18)
        spellings = ["1", "01", "-2", "1.50" if kind == "number" else "7"]
        allowed = st.lists(st.sampled_from(spellings), max_size=3)
        rules |= {"min": low, "above": low, "max": high, "below": high, "allowed": allowed}
    else:
        low, high = st.just(date(1999, 1, 1)), DAYS
        rules |= {"min": low, "above": low, "max": high, "below": high}
    return st.fixed_dictionaries({"type": st.just(kind)}, optional=rules)


@st.composite
def draw_contract(draw):
    kinds = {"id": "text", "Store no.": "text", "qty": "integer", "precio €": "number"}
    kinds["sold.at"] = draw(st.sampled_from(["date", "timestamp"]))
    names = st.sampled_from(list(kinds))
    key = {"columns": st.lists(names, min_size=1, max_size=3)}
    scope = dict.fromkeys(["per_store", "per_day", "per_file"], st.booleans())
    scope["look_back_days"] = st.sampled_from([0, 7, 30])
    file = {"file": st.sampled_from(["menu.csv", "x/menu.csv", "2026 list.xlsx", "kiosko.csv"])}
    approval = {"product": "007", "price": 1.5, "since": "2026-08-15", "at": datetime(2026, 8, 1)}
    data = draw_optional_keys(
        description=WORDS,
        roles=st.just({"store": "Store no.", "time": "sold.at", "order": "id"}),
        key=st.fixed_dictionaries(key, optional=scope),
        references=st.dictionaries(names, st.fixed_dictionaries(file, optional={"column": names})),
        rules=st.just([{"column": "precio €", "equals_product_of": ["qty", "qty"]}]),
        prices=draw_optional_keys(tolerance=st.floats(0, 9), approvals=st.just([approval])),
        freshness_hours=st.floats(1e-6, 1e6),
        time_zone=st.just("Europe/Madrid"),
        reading=draw_optional_keys(sheet=WORDS, header_line=st.integers(0, 3)),
        actions=draw_optional_keys(
            missing=ACTIONS, orphan=ACTIONS, late=st.just("off"), resend=st.just("warn")
        ),
    )
    fields = {name: draw(draw_column(kind)) for name, kind in kinds.items()}
    name = draw(st.sampled_from(["kiosko", "2026", "café-1"]))
    try:
        return validate_contract({"name": name, "columns": fields, **draw(data)})
    except ContractError:
        reject()


def export_and_round_trip(column="{}", rest=""):
    """Return the export of a contract with these rules, after asserting its round trip."""
    columns = f"columns: {{it: {column}, other: {{}}, at: {{type: timestamp}}}}"
    contract = parse_contract(f"name: shop\n{columns}\nroles: {{order: other, time: at}}\n{rest}")
    assert from_odcs(to_odcs(contract)) == (contract, [])
    ODCS_VALIDATOR.validate(export_document(contract))
    return export_document(contract)


@settings(SEEDED_SETTINGS, max_examples=60)
@given(draw_contract())
def test_an_export_is_valid_and_a_round_trip_loses_nothing(contract):
    text = to_odcs(contract)
    ODCS_VALIDATOR.validate(yaml.safe_load(text))
    imported, unenforced = from_odcs(text)
    assert (imported, unenforced) == (contract, [])
    assert list(imported.columns) == list(contract.columns)


EVERY_KEY = """
name: shop
description: All of it.
columns:
  id: {required: true, pattern: A.*, allowed: [A1], missing: ["-"], notes: Hi, per_order: true}
  state: {sale_statuses: [baked]}
  n: {type: number, min: 0, above: 1, below: 8, max: 9, when: {id: [A1]}, actions: {range: off}}
  at: {type: timestamp, aliases: [sold], time_from: id, zone_from: id}
roles:
  {store: id, product: id, quantity: n, price: n, time: at, order: id, total: n, discount: n,
   name: id, store_name: id}
unconfirmed: [total]
total_before_discount: true
discount_unit: percent
load_mode: replace
max_unresolved: 0.02
currency: EUR
returns: {id: [R]}
voids: {id: [V, "no"]}
stores: ["007"]
key:
  {columns: [id], per_store: true, per_day: true, per_file: true, resend_may_change: [at],
   look_back_days: 0}
references: {id: {file: ids.csv, column: code, also_match: {n: size}}}
rules:
  - {column: n, equals_product_of: [n, n], within: 1, when: {id: [A1]}, action: off}
  - {column: at, not_before: at}
  - {name: positive, expression: n > 0 OR id = 'A1', when: id IS NOT NULL}
prices:
  {tolerance: 0.1, judge_zero: false, history: [july.csv], baseline: base.parquet, learn: false,
   approvals: [{product: A1, price: 2, since: 2026-08-15}], list: {file: list.csv, price: eur},
   open_priced: [POST], fixed_priced: [A1]}
freshness_hours: 0.5
volume: {below: 0.1}
till_totals: {file: tills.csv, total: eur}
time_zone: Europe/Madrid
day_starts_at: 4
reading: {decimal: comma}
max_quarantined: 0.2
actions: {hours: off}
format: 1
"""


def test_a_round_trip_keeps_every_key():
    contract = parse_contract(EVERY_KEY)
    parts = {Contract: [contract], Column: contract.columns.values(), RowRule: contract.rules}
    parts |= {Key: [contract.key], Prices: [contract.prices], Roles: [contract.roles]}
    for model, used in parts.items():
        assert set().union(*(instance.model_fields_set for instance in used)) == set(
            model.model_fields
        )
    assert from_odcs(to_odcs(contract)) == (contract, [])


def test_no_absolute_path_is_exported():
    directories = {"ids": "/srv/", "july": "C:\\srv\\", "base": "\\\\srv\\share\\"}
    text = re.sub(
        r"(\w+)\.(csv|parquet)",
        lambda found: directories.get(found[1], "/srv/x/") + found[0],
        EVERY_KEY,
    )
    assert to_odcs(parse_contract(text)) == to_odcs(parse_contract(EVERY_KEY))


TEXT_RULES = "required: true, pattern: a, allowed: [a]"
KEYED = "{required: true}"


@pytest.mark.parametrize(
    ("column", "rest", "absent_fields"),
    [
        (f"{{{TEXT_RULES}, when: {{other: [x]}}}}", "", "required enum logicalTypeOptions quality"),
        (
            f"{{{TEXT_RULES}}}",
            "actions: {missing: off, pattern: off, allowed: off}",
            "required enum logicalTypeOptions quality",
        ),
        ("{required: true, per_order: true}", "key: {columns: [it]}", "required primaryKey"),
        ("{type: date, required: true, actions: {unparseable: warn}}", "", "required"),
        ("{type: integer, min: 1, actions: {range: warn}}", "", "logicalTypeOptions"),
        ("{actions: {orphan: warn}}", "references: {it: {file: a.csv}}", "relationships"),
        ("{}", "key: {columns: [it]}", "primaryKey"),
        (KEYED, "key: {columns: [it], per_file: true}", "primaryKey"),
        (KEYED, "key: {columns: [it], look_back_days: 0}", "primaryKey"),
        (KEYED, "key: {columns: [it]}\nactions: {collision: warn}", "primaryKey"),
    ],
)
def test_an_export_promises_no_more_than_the_accepted_rows_keep(column, rest, absent_fields):
    assert not set(get_property(export_and_round_trip(column, rest), "it")) & set(
        absent_fields.split()
    )


def test_a_rule_that_warns_is_exported_as_a_warning():
    found = get_property(
        export_and_round_trip(
            f"{{{TEXT_RULES}}}", "actions: {missing: warn, pattern: warn, allowed: warn}"
        ),
        "it",
    )
    assert not set(found) & {"required", "enum", "logicalTypeOptions"}
    assert [rule["severity"] for rule in found["quality"]] == ["warning"] * 2


@pytest.mark.parametrize(
    ("rest", "values"),
    [("actions: {late: off}", []), ("freshness_hours: 1.5", ["PT1.5H", "PT1.5H"])],
)
def test_freshness_is_promised_only_when_checked_and_never_rounded(rest, values):
    assert [
        sla["value"] for sla in export_and_round_trip(rest=rest).get("slaProperties", [])
    ] == values


@pytest.mark.parametrize(
    ("rules", "expected_options"),
    [
        ("above: 0, below: 100", {"exclusiveMinimum": 0, "maximum": 100}),
        ("min: 0, above: 1, max: 9", {"exclusiveMinimum": 1, "maximum": 9}),
        ("below: 8, max: 9", {"exclusiveMaximum": 8}),
    ],
)
def test_a_range_has_one_lower_and_one_upper_bound_and_at_most_one_is_exclusive(
    rules, expected_options
):
    assert (
        get_property(export_and_round_trip(f"{{type: number, {rules}}}"), "it")[
            "logicalTypeOptions"
        ]
        == expected_options
    )


@pytest.mark.parametrize(
    "pattern",
    ["(?i)a", r"\p{Lu}", "[[:alpha:]]", "[a-z&&[^b]]", "[a-c--b]", "(?P<n>a)", r"a\z", r"\x{e9}"],
)
def test_a_pattern_that_other_engines_read_otherwise_is_not_promised(pattern):
    assert "logicalTypeOptions" not in get_property(
        export_and_round_trip(f"{{pattern: '{pattern}'}}"), "it"
    )


def test_an_exported_pattern_refuses_nothing_that_ours_accepts():
    pattern = get_property(export_and_round_trip(r"{pattern: '[\w-]{2,8}\d'}"), "it")[
        "logicalTypeOptions"
    ]["pattern"]
    matches = [bool(re.search(pattern, cell, re.ASCII)) for cell in ("a-1", "Piña1", "a b1", "ab")]
    assert matches == [True, True, False, False]


def test_a_promise_added_to_a_rule_that_is_off_is_listed():
    document = export_and_round_trip("{actions: {missing: off}}")
    get_property(document, "it")["required"] = True
    (line,) = from_odcs(yaml.safe_dump(document))[1]
    assert "it: the rule missing is not enforced" in line


def test_the_sample_contract_is_exported_in_standard_fields():
    document = export_document()
    assert get_property(document, "order_id")["primaryKey"]
    assert get_property(document, "unit_price")["logicalTypeOptions"] == {"exclusiveMinimum": 0}
    assert (
        get_property(document, "product_id")["relationships"][0]["to"] == "dim_product.product_id"
    )
    assert not any("physicalName" in table for table in document["schema"])
    levels = {sla["property"]: (sla["value"], sla["element"]) for sla in document["slaProperties"]}
    assert levels == dict.fromkeys(["freshness", "latency"], (24, "kiosko.order_ts"))
