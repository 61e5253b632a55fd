"""Drafting, editing and sending a source, with no code."""

import re

from playwright.sync_api import expect

PRICES = {"TEA": "2.10", "BUN": "1.40", "PIE": "4.25"}


def make_bakery_file(day, has_decimal_shift=False):
    lines = ["Receipt No,Shop,Item Code,Qty,Unit Price,Sold At"]
    for number in range(60):
        item = list(PRICES)[number % 3]
        price = "210.00" if has_decimal_shift and number == 0 else PRICES[item]
        shop = ("North", "South")[number % 2]
        sold_at = f"2026-09-{day} 10:{number:02}:00"
        lines.append(f"R{day}{number:02},{shop},{item},{1 + number % 4},{price},{sold_at}")
    return {f"bakery_{day}.csv": "\n".join(lines)}


def select_tab(tab, name):
    tab.main.get_by_role("tab", name=name).click()
    return tab


def test_an_analyst_drafts_edits_and_sends_a_source(open_dashboard):
    tab = (
        open_dashboard()
        .upload(make_bakery_file(14) | make_bakery_file(15))
        .expect_text("2 × BUN at 1.40, at South")
    )
    tab.main.get_by_label("Name of the source").fill("oven")
    tab.click("Draft a contract").expect_text("All 120 rows are usable")

    tab.upload(make_bakery_file(16, has_decimal_shift=True)).open_page("Contract").expect_text(
        "Not saved yet"
    )
    select_tab(tab, "Actions").select_option("Unusual price", "quarantine")
    tab.expect_text("59 of 60 rows are usable").click("Save source")
    tab.expect_text("Saved as the source oven.")

    download_button = select_tab(tab, "Share").main.get_by_role(
        "button", name="Download the whole source"
    )
    pack_file = {
        "name": "oven.zip",
        "mimeType": "application/zip",
        "buffer": tab.download(download_button),
    }
    tab.click("Delete…").click("Delete", tab.dialog)
    tab.expect_text("Confirm what these columns mean")
    uploader = tab.sidebar.get_by_test_id("stFileUploader").filter(has_text="Another contract")
    tab.sidebar.get_by_text("Contract, history and references").click()
    uploader.locator("input[type=file]").set_input_files([pack_file])
    tab.click("Save it", tab.dialog).expect_text("59 of 60 rows are usable")


def test_what_is_typed_just_before_saving_is_saved(open_dashboard, server):
    tab = (
        open_dashboard("contract")
        .expect_row("quantity", "integer")
        .select_option("Column", "quantity")
    )
    tab.main.get_by_label("At least").fill("2")
    notes = tab.main.get_by_label("Notes")
    notes.click()
    notes.press_sequentially("Sold in ")
    tab.expect_text("quantity is below 2")
    notes.press_sequentially("pairs")
    tab.click("Save source").expect_text("Saved as the source kiosko.")
    contract_path = server.home / "sources" / "kiosko" / "contract.yaml"
    assert "Sold in pairs" in contract_path.read_text()

    tab = open_dashboard("contract")
    yaml_box = select_tab(tab, "YAML").main.get_by_role("textbox", name="YAML")
    expect(yaml_box).to_have_value(re.compile("Sold in pairs"))
    yaml_box.fill(yaml_box.input_value() + "currency: EUR\n")
    # A person's click is this slow, so the text reaches the server before the click does.
    tab.find_button("Save source").click(delay=100)
    tab.expect_text("Saved as the source kiosko.")
    assert "EUR" in contract_path.read_text()


def test_browser_confirms_before_discarding_an_edit(open_dashboard):
    tab = open_dashboard("contract").select_option("Column", "quantity")
    is_unload_prevented = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    assert not tab.page.evaluate(is_unload_prevented)
    tab.main.get_by_label("At least").fill("2")
    tab.main.get_by_label("Notes").click()
    tab.expect_text("quantity is below 2").page.wait_for_function(is_unload_prevented)
    tab.click("Save source").expect_text("Saved as the source kiosko.")
    tab.page.wait_for_function(f"!{is_unload_prevented}")
