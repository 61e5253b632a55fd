"""Clicks on the Reconciliation page's chart and table, which only a browser can make."""

from tests.sales import S04, read_csv
from tests.services.review_shop import ReviewShop


def test_a_bar_and_a_cell_lead_to_their_rows(open_dashboard, server):
    ReviewShop(server.home).save("s04.csv", read_csv(S04))
    tab = open_dashboard("reconciliation").expect_text("4 quarantined rows of August 2026.")
    tab.main.locator(".barlayer .point").nth(3).click(force=True)
    tab.expect_text("7 accepted rows of August 2026.")
    # The table is drawn on a canvas. Its last column is the quarantined amount.
    table = tab.main.get_by_test_id("stDataFrame").first
    position = {"x": table.bounding_box()["width"] - 30, "y": 52}
    table.hover(position=position)
    table.click(position=position, delay=100)
    tab.expect_text("4 quarantined rows of S04 on 2026-08-14.").expect_row("ORD-9509")
