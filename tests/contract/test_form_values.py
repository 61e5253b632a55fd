"""A form's values lose nothing of a contract."""

import re

import pytest

from kiosko_dq.contract import form_values
from kiosko_dq.contract.serialization import parse_contract, to_yaml
from kiosko_dq.errors import ContractError
from tests.sales import ROOT

MANUAL = (ROOT / "docs" / "contract.md").read_text("utf-8")
TEXT = re.findall(r"```yaml\n(.*?)```", MANUAL, re.S)[0]
EVERY_KEY = parse_contract(TEXT)
VALUES = form_values.to_form_values(EVERY_KEY)


@pytest.mark.parametrize("contract", [EVERY_KEY, parse_contract("name: a\ncolumns: {b: {}}")])
def test_a_round_trip_keeps_every_key(contract):
    assert form_values.from_form_values(form_values.to_form_values(contract)) == contract


@pytest.mark.parametrize("name", EVERY_KEY.columns)
def test_renaming_a_column_updates_every_mention_and_keeps_its_position(name):
    renamed = form_values.from_form_values(form_values.rename_column(VALUES, name, "other"))
    reparsed = parse_contract(to_yaml(renamed, TEXT))
    assert list(reparsed.columns).index("other") == list(EVERY_KEY.columns).index(name)
    assert reparsed.columns["other"].aliases == (*EVERY_KEY.columns[name].aliases, name)
    restored = form_values.rename_column(form_values.to_form_values(reparsed), "other", name)
    restored["columns"][name]["aliases"].remove("other")
    assert restored == VALUES


def test_a_column_is_not_renamed_over_another():
    with pytest.raises(ContractError, match="already"):
        form_values.rename_column(VALUES, "qty", "Price")


def test_a_column_that_is_in_use_is_not_removed():
    with pytest.raises(ContractError, match="used under roles, key"):
        form_values.remove_column(VALUES, "receipt")
    assert form_values.remove_column(form_values.add_column(VALUES, "spare"), "spare") == VALUES


def test_an_incomplete_rule_or_condition_is_omitted_and_listed():
    with_new_rule = form_values.add_rule(VALUES, "equals_product_of")
    incomplete = form_values.with_value(with_new_rule, ["columns", "qty", "when"], {"kind": []})
    assert form_values.list_incomplete_parts(incomplete) == ["rule 4", "the condition on kind"]
    assert form_values.from_form_values(incomplete) == EVERY_KEY


def test_a_merge_keeps_both_sides_changes_and_removals():
    base = {"a": 1, "b": {"c": 1, "d": 1}, "gone": 1}
    local, remote = {"a": 2, "b": {"c": 1, "d": 1}, "gone": 1}, {"a": 3, "b": {"c": 4}, "new": 5}
    assert form_values.merge_values(base, local, remote) == {"a": 2, "b": {"c": 4}, "new": 5}
