"""The Contract page and the offer of a draft: no work is lost, and none is misreported."""

import io
import zipfile

import pytest

from kiosko_dq.contract.odcs.exporter import to_odcs
from kiosko_dq.services import source_management, source_transfer
from kiosko_dq.storage.contract_file import ContractFile, list_contract_paths
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.ui import access
from tests.sales import S04
from tests.services.commands import invoke_json, save_shop
from tests.ui.app_session import AppSession

KIOSKO = ContractFile.find("kiosko")
LATE, ORPHAN = "Late after (hours)", "Not in the reference table"


def make_bakery_csv(day, tea="2.10"):
    lines = ["Receipt,Item,Qty,Unit Price,Cost,Sold At"]
    for number in range(12):
        item, price = [("TEA", tea), ("BUN", "1.40"), ("PIE", "4.25")][number % 3]
        lines.append(
            f"R{day}{number:02},{item},{1 + number % 4},{price},0.3,2026-09-{day} 10:{number:02}"
        )
    return "\n".join(lines)


def draft_bakery():
    return (
        AppSession().upload(make_bakery_csv(14), "bakery_2026-09-14.csv").click("Draft a contract")
    )


def load_saved_contract(name="kiosko"):
    return ContractFile.find(name).contract


def test_a_draft_shows_its_lines_as_sales_and_takes_a_corrected_role():
    visit = AppSession().upload(make_bakery_csv(14), "bakery.csv")
    assert "2 × BUN at 1.40" in visit.text
    assert "2 × BUN at 0.30" in visit.set_value("selectbox", "Unit price", "Cost").text
    visit.set_value("selectbox", "Discount", "Cost").set_value("selectbox", "Unit price", "Cost")
    assert "All 12 rows are usable" in visit.click("Draft a contract").text
    visit.open_page("contract").click("Save source")
    assert (
        load_saved_contract("bakery").roles.price,
        load_saved_contract("bakery").roles.discount,
    ) == ("Cost", None)


def test_a_draft_asks_about_an_ambiguous_date_first():
    visit = AppSession().upload("Day,Item,Price\n03/08/2026,Tea,2.10\n04/08/2026,Bun,1.40\n")
    assert "3 Aug" in visit.click("Day first").text
    visit.click("Draft a contract").open_page("contract").click("Save source")
    assert load_saved_contract("day").reading.date_order == "day-first"


def test_a_new_day_joins_a_drafts_history_only_when_asked():
    visit = draft_bakery().upload(make_bakery_csv(15, tea="60.00"), "new.csv").open_page("contract")
    assert visit.app.dataframe[-1].value["Accuracy"].to_list() == ["66.7%"]
    visit.click("Save source")
    assert list(ContractFile.find("bakery").load().history.files.values()) == [
        "bakery_2026-09-14.csv"
    ]


def test_a_day_can_be_added_to_a_drafts_history():
    visit = draft_bakery().upload(make_bakery_csv(15), "new.csv").open_page("contract")
    visit.rerun(visit.app.button("add_to_history").click()).click("Save source")
    assert len(ContractFile.find("bakery").load().history.files) == 2


def test_a_saved_draft_has_the_same_rules_as_its_first_run(home):
    draft_bakery().click("Save run")
    AppSession().upload(make_bakery_csv(15)).click("Save run")
    first_rules, second_rules = RunStore(home).load_snapshot().catalog.runs["rules"]
    assert first_rules == second_rules


def test_saving_a_run_keeps_its_draft_in_the_same_commit(home):
    assert "The draft is saved too" in draft_bakery().click("Save run").text
    assert len(list((home / "runs").iterdir())) == 1
    assert (
        AppSession().upload(make_bakery_csv(15)).find_widget("selectbox", "Source").value
        == "bakery"
    )


def test_a_draft_and_an_edit_outlast_other_pages_and_other_sources():
    visit = draft_bakery().set_value("selectbox", "Source", "kiosko").open_page("contract")
    visit.set_value("number_input", LATE, 48.0).open_page("profile").set_value(
        "selectbox", "Source", "bakery"
    )
    visit.open_page("contract").click("Save source").set_value("selectbox", "Contract of", "kiosko")
    assert (
        visit.find_widget("number_input", LATE).value,
        load_saved_contract().freshness_hours,
    ) == (48, 24)
    assert "bakery" in list_contract_paths()


def test_changes_apply_to_one_user_until_they_are_saved():
    visit = AppSession().open_page("contract").set_value("selectbox", ORPHAN, "warn")
    assert "8 of 12 rows" in visit.text
    assert "As saved: 7 of 12 rows" in visit.text
    assert "7 of 12 rows" in AppSession().text
    visit.click("Save source")
    assert "8 of 12 rows" in AppSession().text


def test_a_change_that_is_taken_back_is_no_change():
    visit = AppSession().open_page("contract").set_value("number_input", LATE, 48.0)
    assert "Not saved yet" in visit.text
    assert "Not saved yet" not in visit.set_value("number_input", LATE, 24.0).text


def test_saving_takes_the_yaml_even_when_both_come_at_once():
    visit = AppSession().open_page("contract")
    visit.find_widget("text_area", "YAML").set_value(KIOSKO.text + "currency: PEN # soles\n")
    visit.click("Save source").set_value("number_input", LATE, 48.0).click("Save source")
    assert (load_saved_contract().currency, load_saved_contract().freshness_hours) == ("PEN", 48)
    assert "# soles" in ContractFile.find("kiosko").text


def test_invalid_yaml_stays_in_the_editor_and_prevents_saving(home):
    visit = (
        AppSession()
        .open_page("contract")
        .set_value("text_area", "YAML", KIOSKO.text + "curency: PEN\n")
    )
    visit.open_page("profile").open_page("contract").click("Save source")
    assert "Did you mean currency?" in visit.text
    assert "Nothing was saved" in visit.text
    assert visit.find_widget("number_input", LATE).disabled
    assert not source_management.is_saved_source("kiosko")
    assert (
        visit.click("Undo the invalid changes").find_widget("text_area", "YAML").value
        == KIOSKO.text
    )


def test_a_rule_applies_once_it_is_whole_and_is_not_saved_before():
    visit = AppSession().open_page("contract").click("Add: a column is one times another")
    visit.set_value("selectbox", "Rule 1", "unit_price").set_value(
        "selectbox", "equals", "unit_price"
    )
    assert "Finish or remove rule 1" in visit.click("Save source").text
    visit.set_value("selectbox", "times", "quantity").click("Save source")
    assert load_saved_contract().rules[0].equals_product_of == ("unit_price", "quantity")


def test_two_people_lose_nothing():
    first, second = AppSession().open_page("contract"), AppSession().open_page("contract")
    first.set_value("number_input", LATE, 48.0)
    second.set_value("text_input", "Currency", "PEN").click("Save source")
    assert "Someone has saved this source" in first.open_page("contract").text
    first.click("Save source")
    assert (load_saved_contract().currency, load_saved_contract().freshness_hours) == ("PEN", 48)
    assert "7 of 12 rows" in first.text


def test_a_what_if_is_marked_and_credited_to_nobody():
    visit = AppSession().open_page("contract")
    visit.app.session_state["state"].what_ifs["kiosko"] = (0.5, 49.0)
    visit.set_value("number_input", LATE, 25.0)
    assert "What-if" in visit.text
    assert visit.app.dataframe[-1].value["Accepted"].to_list() == [7, 7]
    visit.set_value("number_input", "Price tolerance (%)", 60.0).click("Save source")
    assert "What-if" not in visit.set_value("number_input", "Price tolerance (%)", 50.0).text


def test_a_renamed_column_keeps_its_reference_and_its_prices():
    visit = AppSession().upload(S04.read_text().replace("product_id", "sku")).open_page("contract")
    visit.set_value("selectbox", "Column", "product_id").set_value("text_input", "Rename it", "sku")
    assert "7 of 12 rows" in visit.text
    assert "7 of 12 rows" in visit.click("Save source").text
    assert list(load_saved_contract().columns)[2] == load_saved_contract().roles.product == "sku"


@pytest.mark.parametrize(
    ("column", "words"), [("order_id", "prices are not assessed"), (None, "No price is assessed")]
)
def test_another_product_column_says_what_becomes_of_accuracy(column, words):
    visit = AppSession().open_page("contract").click("Save source")
    assert words in visit.set_value("selectbox", "Product", column).text


def test_two_sources_that_fit_equally_are_offered_as_a_choice():
    save_shop("airport")
    assert (
        AppSession().upload(S04.read_text()).find_widget("selectbox", "Source").value == "airport"
    )
    save_shop("zoo")
    visit = AppSession()
    assert visit.find_widget("selectbox", "Source").value == "kiosko"
    assert "Which one is this?" in visit.upload(S04.read_text()).text
    visit.rerun(visit.app.button("is:airport").click())
    assert visit.find_widget("selectbox", "Source").value == "airport"


def test_a_source_is_edited_renamed_and_deleted_beside_its_saved_days(home):
    draft_bakery().click("Save run")
    visit = (
        AppSession()
        .open_page("contract")
        .set_value("number_input", LATE, 48.0)
        .click("Save source")
    )
    visit.set_value("text_input", "New name", "oven").click("Rename")
    assert (load_saved_contract("oven").freshness_hours, "bakery" in list_contract_paths()) == (
        48,
        False,
    )
    assert "The 12 rows that arrived are usable" in visit.open_page("scorecard").text
    visit.open_page("contract").click("Delete…")
    assert any("1 saved run" in element.value for element in visit.app.text)
    assert "Only its saved runs hold this contract" in visit.click("Delete").text
    assert "oven" not in list_contract_paths()
    visit.click("Save source")
    assert (source_management.is_saved_source("oven"), load_saved_contract("oven").name) == (
        True,
        "oven",
    )


@pytest.mark.parametrize("zone", ["Another contract", "Open a colleague's source"])
def test_a_pack_is_saved_when_a_person_says_so(home, zone):
    packed = source_transfer.build_pack(
        RunStore(home).load_snapshot(), KIOSKO.load(), KIOSKO.text
    ).to_bytes()
    visit = AppSession().open_page("contract").upload(packed, "kiosko.source.zip", zone)
    visit.find_widget("text_input", "Save it as").set_value("theirs")
    assert "theirs" not in list_contract_paths()
    assert "Saved as the source theirs" in visit.click("Save it").text
    assert ContractFile.find("theirs").load().history.counts.equals(KIOSKO.load().history.counts)


def test_a_viewer_and_a_saved_run_change_nothing(home, monkeypatch):
    AppSession().click("Save run")
    visits = [AppSession(run=invoke_json("runs")[0]["id"]).open_page("contract")]
    monkeypatch.setattr(access, "is_analyst", lambda: False)
    for visit in (*visits, AppSession().open_page("contract")):
        assert visit.find_widget("number_input", LATE).disabled
        assert visit.find_widget("text_area", "YAML").disabled
        assert [element.label for element in visit.app.main.button if not element.disabled] == []


def test_a_zip_that_is_no_pack_is_refused():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as other:
        other.writestr("day.csv", "a,b")
    assert (
        "not a packed source"
        in AppSession().upload(data.getvalue(), "x.zip", "Another contract").text
    )


@pytest.mark.parametrize(
    "written", [lambda rules: rules.text, lambda rules: to_odcs(rules.contract)]
)
def test_a_download_says_what_it_lacks_and_can_be_saved_over_its_source(written):
    save_shop()
    visit = AppSession().open_page("contract").set_value("selectbox", "Contract of", "shop")
    assert "They leave out the history of 1 trusted file" in visit.text
    text = source_transfer.with_omission_note(written(ContractFile.find("shop")), "its tables")
    visit.upload(text, "shop.yaml", "Open a colleague's source").set_value(
        "number_input", LATE, 48.0
    )
    visit.click("Save source")
    source = ContractFile.find("shop")
    assert (source.contract.freshness_hours, len(source.load().history.files)) == (48, 1)
    assert "Left out" not in source.text


def test_a_price_list_with_any_headings_is_saved():
    visit = (
        AppSession()
        .open_page("contract")
        .upload("Was,Wieviel\nP002,60\n", "liste.csv", "Price list")
    )
    assert "has no column" in visit.text
    visit.set_value("selectbox", "Product in", "Was").set_value("selectbox", "Price in", "Wieviel")
    visit.click("Save source")
    assert ContractFile.find("kiosko").load().price_list.rows() == [("P002", 60, None, None)]


def test_a_what_if_is_marked_beside_saved_days_too():
    visit = (
        AppSession()
        .click("Save run")
        .set_value("selectbox", "Showing", "Saved days")
        .open_page("baseline")
    )
    assert (
        "What-if" in visit.set_value("number_input", "Exact (%)", 10.0).open_page("contract").text
    )


def test_an_error_names_its_box_and_undo_keeps_the_valid_edits():
    visit = AppSession().open_page("contract").set_value("selectbox", "Column", "quantity")
    visit.set_value("text_input", "At least", "one").set_value("number_input", LATE, 48.0)
    visit.set_value("selectbox", "Type", "date")
    assert "Columns › quantity › At least: this should be a number" in visit.text
    assert "columns.quantity" not in visit.text
    visit.click("Undo the invalid changes").click("Save source")
    saved = load_saved_contract()
    assert (saved.columns, saved.freshness_hours) == (KIOSKO.contract.columns, 48)


def test_an_error_caused_elsewhere_names_both_boxes():
    visit = AppSession().open_page("contract").set_value("selectbox", "Column", "order_ts")
    visit.set_value("selectbox", "Type", "text")
    assert "Columns › order_ts › Type conflicts with Roles › Time: order_ts must" in visit.text


def test_undoing_a_yaml_error_keeps_the_valid_lines():
    text = KIOSKO.text + "curency: PEN\nstores:\n  - S09\n"
    visit = AppSession().open_page("contract").set_value("text_area", "YAML", text)
    visit.click("Undo the invalid changes").click("Save source")
    assert (load_saved_contract().stores, load_saved_contract().currency) == (("S09",), None)


def test_a_rule_shows_its_failing_rows_while_it_is_written():
    visit = AppSession().open_page("contract").click("Add a rule")
    visit.set_value("text_input", "Must be true in every row", "unit_pric < 50")
    assert "Rule 1 › Must be true in every row: at position 1, there is no column" in visit.text
    visit.set_value("text_input", "Must be true in every row", "unit_price < 50")
    assert "This rule fails in 1 of 12 rows.** It does not assess 1 row." in visit.text
    (preview,) = [table.value for table in visit.app.dataframe if "On line" in table.value]
    assert preview["unit_price"].to_list() == ["60.00"]
    visit.click("Save source")
    assert load_saved_contract().rules[0].expression == "unit_price < 50"


def test_the_form_sets_the_load_mode_a_sql_condition_and_percentages():
    visit = (
        AppSession().open_page("contract").set_value("radio", "What a later file means", "merge")
    )
    visit.set_value("text_input", "Voids are marked in (as SQL)", "quantity = 0")
    visit.set_value("number_input", "Trust a day with quarantined (%)", 7.0).click("Save source")
    saved = load_saved_contract()
    assert (saved.load_mode, saved.voids, saved.max_unresolved) == ("merge", "quantity = 0", 0.07)


def test_a_role_is_confirmed_by_its_button_or_by_choosing_its_column():
    save_shop(unconfirmed=["total", "price", "store"])
    visit = AppSession().open_page("contract").set_value("selectbox", "Contract of", "shop")
    visit.click_key("confirm_role:price").set_value("selectbox", "Line total", "unit_price")
    visit.click("Save source")
    assert load_saved_contract("shop").unconfirmed == ("store",)


@pytest.mark.parametrize("is_saved", [False, True])
def test_one_click_adds_an_alias_and_checks_the_blocked_file_again(is_saved):
    visit = AppSession().upload(S04.read_text().replace("unit_price", "item_price"))
    if is_saved:
        visit.click("Save run")
        visit = AppSession()
    visit.open_page("contract").click("Yes: accept both names, and check again")
    assert load_saved_contract().columns["unit_price"].aliases == ("item_price",)
    assert "Yes: accept both names, and check again" not in visit.button_labels
    if is_saved:
        assert invoke_json("day", "2026-08-14")["accepted"] == 7
    else:
        assert "7 of 12 rows" in visit.text
