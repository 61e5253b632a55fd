import re
from contextlib import suppress

import polars as pl
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kiosko_dq.contract.model import Column
from kiosko_dq.contract.odcs.importer import from_odcs
from kiosko_dq.contract.serialization import parse_contract
from kiosko_dq.errors import ContractError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.services.contract_editing import ContractEdit
from tests.contract.odcs import KIOSKO, SEEDED_SETTINGS, export_document, get_property
from tests.services.commands import invoke_command


def import_document(*properties, version="v3.1.0", table=None, **top):
    schema = [{"name": "sales", "properties": list(properties), **(table or {})}]
    document = {"kind": "DataContract", "apiVersion": version, "schema": schema, **top}
    return from_odcs(yaml.safe_dump(document))


@pytest.mark.parametrize("sla", [0, 1])
def test_an_edit_to_a_native_field_takes_effect(sla):
    document = export_document()
    get_property(document, "quantity").update(required=False, logicalTypeOptions={"maximum": 9})
    get_property(document, "store_id").update(
        primaryKey=True, primaryKeyPosition=2, enum=[{"value": "S1"}]
    )
    get_property(document, "order_ts")["logicalTypeOptions"]["defaultTimezone"] = "Europe/Madrid"
    document["schema"][1]["physicalName"] = "menu.csv"
    document["slaProperties"][sla].update(value=2, unit="d")
    contract, unenforced = from_odcs(yaml.safe_dump(document))
    assert not contract.columns["quantity"].required
    assert contract.columns["quantity"].bounds == {"max": 9}
    assert contract.columns["store_id"].allowed == ("S1",)
    assert contract.key.columns == ("order_id", "store_id")
    assert contract.references["product_id"].file == "menu.csv"
    assert (contract.freshness_hours, contract.time_zone, unenforced) == (48, "Europe/Madrid", [])


@pytest.mark.parametrize("pattern", ["ab", "^a", "b$", "^ab$", "^a|b$", "^(?:a)|(?:b)$", r"^a\$"])
def test_a_foreign_pattern_accepts_the_same_cells(pattern):
    contract, _ = import_document({"name": "code", "logicalTypeOptions": {"pattern": pattern}})
    for cell in ("a", "b", "ab", "xab", "abx", "xabx", "a$", "a$x", "x"):
        actual = re.fullmatch(contract.columns["code"].pattern, cell)
        assert bool(actual) == bool(re.search(pattern, cell)), cell


@pytest.mark.parametrize(
    "pattern",
    [
        r"^\d+$",
        r"^\D+$",
        r"^\w+$",
        r"^[^\W]+$",
        r"^[\w-.]+$",
        r"a\b",
        r"^\\d$",
        r"^\<a\>$",
        "[a&&b]",
    ],
)
@pytest.mark.filterwarnings("ignore:Possible set")
def test_a_foreign_pattern_keeps_its_meaning_in_our_engine(pattern):
    contract, unenforced = import_document(
        {"name": "code", "logicalTypeOptions": {"pattern": pattern}}
    )
    cells = ["12", "١٢", "a", "añ", "a-b.c", "a b", "\\d", "<a>", "&"]
    actual = pl.Series(cells).str.contains(f"^(?:{contract.columns['code'].pattern})$")
    # With this flag Python reads these as ECMA-262 does, but for a dash after a class.
    expected_pattern = re.compile(pattern.replace("w-", r"w\-"), re.ASCII)
    assert (actual.to_list(), unenforced) == (
        [bool(expected_pattern.search(cell)) for cell in cells],
        [],
    )


def test_a_primary_key_is_required():
    contract, _ = import_document({"name": "id", "primaryKey": True}, {"name": "other"})
    assert [column.required for column in contract.columns.values()] == [True, False]


def test_a_second_rule_never_weakens_the_first():
    warning = {"mustBe": 0, "severity": "warning"}
    rules = [
        {"metric": "missingValues", "arguments": {"missingValues": ["-"]}, **warning},
        {"metric": "missingValues", "arguments": {"missingValues": ["?"]}, **warning},
        {"metric": "invalidValues", "arguments": {"pattern": "^b$"}, **warning},
    ]
    options = {"pattern": "^a$"}
    contract, _ = import_document(
        {"name": "it", "required": True, "logicalTypeOptions": options, "quality": rules}
    )
    assert contract.columns["it"] == Column(required=True, pattern="a", missing=("-", "?"))


@pytest.mark.parametrize(
    ("value", "unit", "hours"),
    [
        (1, "yr", 8760),
        (2, "months", 1440),
        (1, "mo", 720),
        (1, "wk", 168),
        (2, "Days", 48),
        (90, "m", 1.5),
        (1800, "s", 0.5),
        (900_000, "ms", 0.25),
        ("36h", None, 36),
        ("P1DT12H", None, 36),
        ("P1M", None, 720),
        ("PT30M", "d", 0.5),
        ("P1Y2W", None, 9096),
        ("PT0,5H", None, 0.5),
    ],
)
def test_every_way_to_write_a_duration_is_read(value, unit, hours):
    contract, unenforced = import_document(
        {"name": "at", "logicalType": "timestamp"},
        slaProperties=[{"property": "latency", "value": value, "unit": unit}],
    )
    assert (contract.freshness_hours, unenforced) == (hours, [])


def test_version_3_0_spellings_are_understood():
    limits = {"minimum": 0, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False}
    contract, unenforced = import_document(
        {
            "name": "Total",
            "physicalName": "tot",
            "logicalType": "number",
            "logicalTypeOptions": limits,
        },
        {"name": "At", "physicalName": "at", "logicalType": "date", "physicalType": "timestamp"},
        {"name": "way", "unique": True, "quality": [{"rule": "validValues", "validValues": ["a"]}]},
        version="v3.0.2",
        slaDefaultElement="sales.At",
        slaProperties=[{"property": "latency", "value": 4, "unit": "d"}],
    )
    assert contract.columns["tot"].bounds == {"above": 0, "max": 5}
    assert contract.columns["at"].type == "timestamp"
    assert (contract.roles.time, contract.freshness_hours) == ("at", 96)
    assert (contract.key.columns, contract.columns["way"].allowed) == (("way",), ("a",))
    assert unenforced == []


def test_library_rules_become_column_rules():
    markers = {"missingValues": [None, "", "N/A"]}
    rule = {"metric": "missingValues", "arguments": markers, "mustBe": 0, "severity": "warning"}
    uniqueness_rule = {
        "metric": "duplicateValues",
        "arguments": {"properties": ["a", "b"]},
        "mustBe": 0,
    }
    contract, unenforced = import_document(
        {"name": "a", "quality": [rule]}, {"name": "b"}, table={"quality": [uniqueness_rule]}
    )
    assert (contract.columns["a"].required, contract.columns["a"].missing) == (True, ("N/A",))
    assert contract.get_action("missing", "a") == "warn"
    assert (contract.key.columns, unenforced) == (("a", "b"), [])


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"logicalType": "boolean"}, "type boolean"),
        ({"logicalType": "object", "properties": [{"name": "x"}]}, "nested under properties"),
        ({"logicalTypeOptions": {"pattern": "^(?!x).*$"}}, "pattern ^(?!x).*$"),
        ({"logicalTypeOptions": {"maxLength": 3}}, "maxLength 3"),
        ({"logicalTypeOptions": {"minimum": 3}}, "minimum 3"),
        ({"logicalTypeOptions": {"defaultTimezone": "Mars"}}, "defaultTimezone Mars"),
        (
            {"logicalType": "timestamp", "logicalTypeOptions": {"minimum": "2026-08-14 10:00:00"}},
            "time of day",
        ),
        ({"quality": [{"type": "sql", "query": "DROP TABLE x", "mustBe": 0}]}, "sql rules"),
        ({"quality": [{"type": "custom", "engine": "soda"}]}, "custom rules"),
        ({"quality": [{"metric": "nullValues", "mustBeLessThan": 5}]}, "nullValues"),
        ({"relationships": [{"to": "customers.id"}]}, "customers.id"),
        ({"unique": True}, "uniqueness of it"),
        ({"requird": True}, "requird"),
    ],
)
def test_what_a_column_cannot_enforce_is_listed(rules, words):
    _, unenforced = import_document({"name": "id", "primaryKey": True}, {"name": "it", **rules})
    assert any(words in note for note in unenforced), unenforced


def test_other_tables_servers_and_service_levels_are_listed():
    document = export_document()
    document["schema"].append({"name": "refunds", "properties": [{"name": "id"}]})
    document["servers"] = [{"server": "main", "type": "local", "path": "x.csv", "format": "csv"}]
    document["slaProperties"].append({"property": "retention", "value": 3, "unit": "y"})
    contract, unenforced = from_odcs(yaml.safe_dump(document))
    assert contract == KIOSKO
    for words, line in zip(["retention", "refunds", "servers"], unenforced, strict=True):
        assert words in line


@pytest.mark.parametrize(
    "text", ["", "[", "- a", "kind: DataContract", "kind: DataContract\napiVersion: v3.2.0"]
)
def test_what_is_not_a_contract_is_refused(text):
    with pytest.raises(ContractError):
        from_odcs(text)


def iter_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_entries(node[key])


@settings(SEEDED_SETTINGS, max_examples=100)
@given(st.data(), st.sampled_from([None, "", "x", -1, [], [[]], [None], {}, {"a": {}}, [{}]]))
def test_a_wrong_shape_anywhere_is_never_a_crash(data, invalid_value):
    document = export_document()
    entries = list(iter_entries(document))
    parent, key = entries[data.draw(st.integers(0, len(entries) - 1))]
    parent[key] = invalid_value
    with suppress(ContractError):
        from_odcs(yaml.safe_dump(document))


CURRENCY_DOCUMENT = """
kind: DataContract
apiVersion: v3.2.0
servers: [{server: main, host: "${DB_HOST}"}]
schema:
  - name: sales
    properties: [{name: currency, enum: [{value: "${CURRENCY:-EUR}"}]}]
"""


@pytest.mark.parametrize(("value", "expected"), [("PEN", "PEN"), ("", "EUR")])
def test_the_command_resolves_variables_and_a_browser_gets_their_defaults(
    tmp_path, monkeypatch, value, expected
):
    monkeypatch.setenv("CURRENCY", value)
    path = tmp_path / "sales.odcs.yaml"
    path.write_text(CURRENCY_DOCUMENT)
    imported = parse_contract(invoke_command("contract", "import", path).stdout)
    assert imported.columns["currency"].allowed == (expected,)
    uploaded = ContractEdit.from_file(InputFile.from_path(path)).contract
    assert uploaded.columns["currency"].allowed == ("EUR",)


def test_a_rule_with_an_unset_variable_and_no_default_is_an_error():
    with pytest.raises(ContractError, match="The variable CURRENCY has no value"):
        from_odcs(CURRENCY_DOCUMENT.replace(":-EUR", ""))
