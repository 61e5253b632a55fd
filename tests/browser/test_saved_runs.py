"""What one user saves, another sees."""

from playwright.sync_api import expect

from tests.browser.driver import make_orders_csv

SALES = [f"B-{index},S01,P001,1,0.55,2026-08-20 09:0{index}:00" for index in range(5)]


def test_a_second_browser_opens_on_the_saved_run(open_dashboard, server):
    analyst = open_dashboard().upload({"monday.csv": make_orders_csv(*SALES)})
    analyst.expect_text("All 5 rows are usable")
    analyst.click("Save run").expect_text("Saved as run")
    analyst.click("Save run").expect_text("already saved")

    manager = open_dashboard(in_new_browser=True).expect_text(
        "The feed has stopped", "The 5 rows that arrived are usable", "monday.csv, saved"
    )
    expect(manager.page).to_have_url(f"{server.url}/?source=kiosko")
    manager.click("Link to this day")
    expect(manager.page).to_have_url(f"{server.url}/?source=kiosko&day=2026-08-20")
    link = manager.page.url
    manager.expect_text("All 5 rows are usable")
    assert "All 5 rows are usable" in manager.download_report()
    manager.click("See the sample").expect_text("7 of 12 rows are usable")

    tuesday = make_orders_csv(
        SALES[0].replace("08-20", "08-21"), "C-1,S01,P001,1,0.55,2026-08-21 09:00:00"
    )
    analyst.upload({"tuesday.csv": tuesday}).expect_text("1 of 2 rows is usable")
    analyst.click("Save run").expect_text("Saved as run")
    analyst.open_page("Retransmissions").expect_row("✓ Counts", "monday.csv", "B-0")
    manager.open_url(link).expect_text("monday.csv, saved", "There is a newer day")


def test_a_corrected_file_replaces_a_run_and_a_run_can_be_deleted(open_dashboard):
    tab = open_dashboard().upload({"first.csv": make_orders_csv(*SALES)})
    tab.click("Save run").expect_text("Saved as run")
    tab.upload({"corrected.csv": make_orders_csv(*SALES[:4])}).expect_text("Is it a correction?")
    tab.click("Replace that run").expect_row("B-4", within=tab.dialog)
    expect(tab.dialog).to_contain_text("1 accepted row would vanish.")
    tab.wait_until_idle().click("Replace", tab.dialog)
    tab.expect_text("It supersedes", "All 4 rows are usable")

    new_session = open_dashboard().expect_text("corrected.csv, saved").click("Delete")
    expect(new_session.dialog).to_contain_text("4 accepted rows would vanish.")
    new_session.wait_until_idle().click("Delete this run", new_session.dialog)
    new_session.expect_text("is deleted.", "7 of 12")
    new_session.open_page("History").expect_text("No day is saved yet.")


def test_a_point_in_the_history_leads_to_its_run(open_dashboard, server):
    tab = open_dashboard("history").click("Load a synthetic month")
    tab.expect_text("Quality is", "Synthetic month")
    # The squares go by store and then by day, so the first is Harbour's first day.
    square = tab.main.get_by_test_id("stPlotlyChart").first.locator(".point").first
    square.hover(force=True)
    expect(tab.main.locator(".hovertext")).to_contain_text("Harbour")
    square.click(force=True)
    tab.expect_text("synthetic_2026-08-01.csv, saved", "Synthetic month")
    expect(tab.page).to_have_url(f"{server.url}/?source=kiosko&day=2026-08-01&store=Harbour&demo=1")
    tab.select_option("Day", "2026-08-30").expect_text("synthetic_2026-08-30.csv, saved")
    tab.page.go_back()
    tab.expect_text("synthetic_2026-08-01.csv, saved")
    open_dashboard().expect_text("7 of 12 rows are usable")

    phone = open_dashboard("?day=2026-08-20&demo=1", viewport={"width": 390, "height": 700})
    phone.expect_text("Market stops at")
    expect(phone.page.locator(".st-key-row_states")).to_be_in_viewport(ratio=1)
    phone.page.locator(".st-key-reason_0 button").click()
    expect(phone.dialog.get_by_test_id("stPlotlyChart")).to_contain_text("This day")
    phone.expect_row("Market", "2026-08-20 11:45:00", within=phone.dialog)
