import pytest

import kiosko_dq
from kiosko_dq.contract.column_matching import find_best_contracts
from kiosko_dq.contract.serialization import parse_contract, to_yaml, update_contract
from kiosko_dq.errors import ContractError
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers.reader import read_table
from kiosko_dq.storage.contract_file import ContractFile
from tests.sales import KIOSKO_DIRECTORY, S04, get_dimension_counts, make_sale, write_csv
from tests.services.commands import (
    check_rows,
    invoke_json,
    make_daily_sales,
    save_shop,
    save_source,
)

TEXT = (KIOSKO_DIRECTORY / "contract.yaml").read_text("utf-8")


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "message"),
    [
        ("min: 1", "mni: 1", r"columns.quantity.mni: .* Did you mean min\?"),
        ("min: 1", "min: one", "columns.quantity.min: this should be a number"),
        ("min: 1", "min: 5, max: 2", "columns.quantity: .* Swap them"),
        ("type: integer", "type: int", "columns.quantity.type: .*'integer'"),
        ("columns: [order_id]", "columns: [id]", "key.columns: id is not under columns"),
        ("price: unit_price", "price: store_id", "roles.price: store_id must have type"),
        ("time_zone: UTC", "time_zone: Mars", "time_zone: use a name such as"),
        ("format: 1", "format: 2", "format: this release reads format 1"),
        ("name: kiosko", "name: ../up", "name: use up to 64 letters"),
        ("notes: Never reused.", "pattern: '('", "columns.order_id.pattern: this is not a usable"),
        ("name: kiosko", "name: a\nname: b", "Line 4: name is given twice"),
        ("name: kiosko", "name: [a", "not valid YAML on line"),
        ("name: kiosko", "name: !!python/name:os.getcwd x", "tags are not supported"),
        ("name: kiosko", "name: &a x\nother: *a", "aliases are not supported"),
    ],
)
def test_an_error_names_its_key_and_the_remedy(valid_text, invalid_text, message):
    with pytest.raises(ContractError, match=message):
        parse_contract(TEXT.replace(valid_text, invalid_text))


def test_values_stay_as_typed():
    contract = parse_contract("name: a\ncolumns: {no: {allowed: [007, NO, 1.10], missing: [null]}}")
    assert contract.columns["no"].allowed == ("007", "NO", "1.10")
    assert contract.columns["no"].missing == ("null",)
    assert parse_contract(to_yaml(contract)) == contract


def test_an_edit_keeps_the_comments():
    before = parse_contract(TEXT)
    columns = {**before.columns, "quantity": {"type": "integer", "max": 9}, "note": {}}
    after = update_contract(before, columns=columns, key=None, prices={"tolerance": 0.3})
    text = to_yaml(after, template=TEXT)
    assert parse_contract(text) == after
    assert "# What every Kiosko store sends" in text


@pytest.mark.parametrize("outside_path", ["{path}", "../../README.md"])
def test_a_contract_from_the_browser_reads_only_source_and_sample_directories(
    tmp_path, outside_path
):
    private = write_csv(tmp_path / "private.csv", [make_sale("A")])
    text = TEXT.replace("dim_product.csv", repr(outside_path.format(path=private)))
    for contract_file in (
        ContractFile.from_browser(text),
        ContractFile.find("kiosko").with_text(text),
    ):
        with pytest.raises(ContractError, match="can read no others"):
            contract_file.load()
    assert ContractFile.from_browser(TEXT).load().history.sales["product"].n_unique() == 4


def test_a_saved_source_needs_none_of_the_files_it_was_built_from(tmp_path):
    history = write_csv(tmp_path / "week.csv", [make_sale("A", unit_price="60.00")])
    contract_file = ContractFile(TEXT.replace("name: kiosko", "name: mine"), (KIOSKO_DIRECTORY,))
    rule_set = contract_file.load(history=[InputFile.from_path(history)])
    save_source(rule_set, contract_file.text)
    history.unlink()
    assert ContractFile.find("mine").load().digest == rule_set.digest
    # Three of the four sales of P002 are at 1.20, and one of those is a duplicate.
    assert get_dimension_counts(kiosko_dq.check(S04, "mine"), "accuracy") == (2, 4)


def test_a_file_selects_the_source_whose_columns_it_has(tmp_path):
    contracts = [kiosko_dq.load_contract(name) for name in ("kiosko", "qsr_pos")]
    other = write_csv(tmp_path / "other.csv", [{"order_id": "A", "item": "tea", "paid": "2"}])
    assert [
        contract.name
        for contract in find_best_contracts(read_table(InputFile.from_path(S04)), contracts)
    ] == ["kiosko"]
    assert find_best_contracts(read_table(InputFile.from_path(other)), contracts) == []


@pytest.mark.parametrize("scalar", ["NULL", "TRUE", "+1", "~", "007", "1.10", "2026-13-45"])
def test_an_edit_keeps_the_spelling_of_scalars(scalar):
    text = f"name: a\ncolumns:\n  flag: {{allowed: [{scalar}]}}\n"
    after = update_contract(parse_contract(text), freshness_hours=1)
    assert parse_contract(to_yaml(after, template=text)).columns["flag"].allowed == (scalar,)


@pytest.mark.parametrize(("roles", "verdict"), [([], "pass"), (["total"], "warn")])
def test_a_check_warns_while_a_role_is_unconfirmed(tmp_path, roles, verdict):
    save_shop(unconfirmed=roles)
    summary = check_rows(tmp_path, make_daily_sales(14))
    assert (summary["verdict"], summary["accepted"]) == (verdict, 3)
    assert [finding["rule"] for finding in summary["findings"]] == ["unconfirmed"] * len(roles)
    anomalies = invoke_json("day", "2026-08-14")["unusual"]
    assert [anomaly["kind"] for anomaly in anomalies] == ["unconfirmed"] * len(roles)
