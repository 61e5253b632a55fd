"""Writing a row rule, and accepting a renamed column."""

from playwright.sync_api import expect

from tests.sales import S04


def test_a_rule_shows_its_failing_rows_without_taking_the_cursor(open_dashboard):
    tab = open_dashboard("contract")
    tab.main.get_by_role("tab", name="Row rules").click()
    tab.click("Add a rule")
    box = tab.main.get_by_role("textbox", name="Must be true in every row")
    box.press_sequentially("unit_price < ")
    tab.expect_text("there is a syntax error at position 12")
    tab.page.keyboard.type("50")
    tab.expect_text("This rule fails in 1 of 12 rows")
    expect(box).to_be_focused()
    tab.click("Save source").expect_text("Saved as the source kiosko.")


def test_one_click_accepts_a_renamed_column(open_dashboard):
    renamed = S04.read_text().replace("unit_price", "item_price")
    tab = open_dashboard().upload({"renamed.csv": renamed})
    tab.expect_text("Has the column been renamed?")
    tab.click("Yes: accept both names, and check again")
    tab.expect_text("Files may now use item_price.").expect_no_text("Required columns are missing")
