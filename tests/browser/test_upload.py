"""One day's file, from the upload to the downloads."""

import io
import math
import re

import openpyxl
import polars as pl
from playwright.sync_api import expect

from tests.browser.driver import HEADER, PAGES, make_orders_csv

DAY_CSV = make_orders_csv(
    "A-1,S01,P001,1,0.55,2026-08-20 09:00:00",
    "A-2,S01,P002,1,2.00,2026-08-20 09:05:00",
    "A-3,S02,P002,2,12.00,2026-08-20 09:10:00",
    "A-4,S02,P003,-1,0.75,2026-08-20 09:15:00",
)
S04_TILES = {
    "completeness": ("91.7%", "1 of 12 rows flagged", ["ORD-9503"]),
    "uniqueness": ("83.3%", "2 of 12 rows flagged", ["ORD-9502", "Accepted"]),
    "validity": ("91.7%", "1 of 12 rows flagged", ["ORD-9505"]),
    "consistency": ("91.7%", "1 of 12 rows flagged", ["P099"]),
    "accuracy": ("90.0%", "1 of 10 rows flagged", ["ORD-9509"]),
    "freshness": ("0.0%", "1 of 1 store flagged", ["S04"]),
}
IS_STILL_SCROLLED_SCRIPT = """() => {
    const main = document.querySelector("[data-testid=stMain]");
    window.scrolledPolls = main.scrollTop > 400 ? (window.scrolledPolls || 0) + 1 : 0;
    main.scrollTo(0, main.scrollHeight);
    return window.scrolledPolls > 2;
}"""


def test_the_pages_give_every_s04_figure(open_dashboard):
    tab = open_dashboard().expect_text(
        "7 of 12 rows are usable.",
        "5 are set aside (4 quarantined, 1 duplicate), and the file is late.",
    )
    tab.expect_metric("Usable rows", "58.3%").expect_metric("Overcharged", "58.80")
    tab.expect_metric("Undercharged", "0.00").expect_metric("Duplicates", "1.20")
    for name, (score, count, cells) in S04_TILES.items():
        tab.expect_metric(name, score)
        tab.page.locator(f".st-key-tile_{name}").get_by_role("button", name=count).click()
        tab.expect_row(*cells, within=tab.dialog).wait_until_idle().click("Close", tab.dialog)
        expect(tab.dialog).to_have_count(0)

    tab.open_page("Prices")
    tab.expect_text("1 of 10 prices is more than 50% from its reference.")
    tab.expect_row("P002", "60", "1.2", "+4,900%, 50× the price", "58.8")
    tab.expect_row("11", "ORD-9509")
    tab.expect_row("P001", "0.55", "0", "1", "16")
    tab.open_page("Retransmissions").expect_text("1 resend and 0 collisions")
    tab.expect_row("✓ Counts", "ORD-9502").expect_row("✕ Dropped", "ORD-9502", "59 min")
    tab.open_page("Profile").expect_metric("Distinct keys", "11").expect_row("P099")


def test_deep_link_opens_its_page_inside_the_app(open_dashboard):
    """Other tests open the other pages by their links."""
    tab = open_dashboard("profile")
    expect(tab.main.get_by_role("heading", level=3).first).to_be_visible()
    expect(tab.sidebar).to_contain_text("Drop a day's sales")


def test_the_tolerance_follows_the_file_to_the_scorecard_and_the_quarantine(open_dashboard):
    tab = (
        open_dashboard("baseline").upload({"day.csv": DAY_CSV}).expect_text("2 of 4 prices", "50%")
    )
    tab.page.get_by_role("slider").press("ArrowRight")
    tab.expect_text("the tolerance is 51%").enter_text("Exact (%)", "70")
    tab.expect_text("1 of 4 prices", "70%")
    tab.open_page("Scorecard").expect_text("What-if", "2 of 4 rows are usable")

    quarantine = pl.read_csv(tab.download_rows("quarantine"))
    assert quarantine.select("order_id", "dq_line").rows() == [("A-3", 4), ("A-4", 5)]
    assert "(a what-if)" in tab.download_report()
    tab.click("Reset").expect_text("1 of 4 rows is usable").expect_no_text("What-if")


def test_rows_download_in_every_format(open_dashboard):
    tab = open_dashboard()
    for name, row_count in (("quarantine", 5), ("accepted", 7)):
        assert pl.read_csv(tab.download_rows(name)).height == row_count
        assert pl.read_parquet(tab.download_rows(name, "parquet")).height == row_count
        book = openpyxl.load_workbook(io.BytesIO(tab.download_rows(name, "xlsx")))
        assert book.active.max_row == row_count + 1


def test_upload_scrolls_the_headline_into_view(open_dashboard):
    tab = open_dashboard(viewport={"width": 1500, "height": 600})
    # The page also scrolls to the top for the sample, at a moment that nothing signals.
    tab.page.wait_for_function(IS_STILL_SCROLLED_SCRIPT, polling=250)
    expect(tab.page.locator(".st-key-answer")).not_to_be_in_viewport()
    tab.upload({"day.csv": DAY_CSV}).expect_text("1 of 4 rows is usable")
    expect(tab.page.locator(".st-key-answer")).to_be_in_viewport()


def test_upload_is_invisible_to_other_users(open_dashboard):
    first = open_dashboard().upload({"private.csv": DAY_CSV}).expect_text("1 of 4 rows is usable")
    second = open_dashboard(in_new_browser=True).expect_text("7 of 12 rows are usable")
    second.page.get_by_role("combobox", name="Showing").click()
    expect(second.page.get_by_role("option").first).to_contain_text("Sample")
    second.expect_no_text("private.csv", "A-3")
    first.click("Clear").expect_text("7 of 12 rows are usable")


def test_markup_and_formulas_stay_inert(open_dashboard):
    # A name reserved never to resolve. The browser's requests to it are refused and counted.
    image = "![x](http://cells.invalid/a.png)"
    tag = "<img src=http://cells.invalid/b.png>"
    link = "<a href='http://cells.invalid'>go</a>"
    name = "![x](y) <b>`day`.csv"
    rows = [
        f"{image},{link},P002,1,60,2026-08-20 09:00:00,{tag}",
        f"{image},{tag},{image},1,1.20,2026-08-20 09:05:00,x",
        "=1+1,[go](http://cells.invalid),P001,=2+2,0.55,2026-08-20 09:10:00,x",
        f"A-4,{image},P001,1,0.55,2026-08-20 09:15:00,x",
    ]
    tab = (
        open_dashboard()
        .upload({name: "\n".join([f"{HEADER},{image}", *rows])})
        .expect_text(name, image)
    )
    assert "'=1+1" in tab.download_rows("quarantine").decode()
    assert "<img" not in tab.download_report()
    tab.click("Save run").expect_text("Saved as run")

    def assert_no_markup_on_any_page(tab):
        for title in reversed(PAGES.values()):
            tab.open_page(title)
            expect(tab.main.locator("img, a[href*='cells.invalid']")).to_have_count(0)
            assert tab.main.locator("svg a").count() == 0

    assert_no_markup_on_any_page(tab)
    assert_no_markup_on_any_page(open_dashboard().expect_text("Saved days"))


def test_captions_have_enough_contrast_in_light_and_dark(open_dashboard):
    page = open_dashboard("retransmissions").page
    caption = page.get_by_test_id("stMain").get_by_test_id("stCaptionContainer").first
    # Our own styles come a moment after the page.
    expect(page.get_by_test_id("stMainBlockContainer")).to_have_css("max-width", "1500px")

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        expect(app := page.get_by_test_id("stApp")).to_have_css("color-scheme", scheme)
        red, green, blue, *color_alpha = read_style_numbers(caption, "color")
        alpha = math.prod([*color_alpha, *read_style_numbers(caption, "opacity")])
        background = read_style_numbers(app, "backgroundColor")[:3]
        foreground = [
            alpha * text_channel + (1 - alpha) * background_channel
            for text_channel, background_channel in zip((red, green, blue), background, strict=True)
        ]
        darker, lighter = sorted(map(compute_luminance, (foreground, background)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def read_style_numbers(element, property_name):
    value = element.evaluate("(node, name) => getComputedStyle(node)[name]", property_name)
    return list(map(float, re.findall(r"[\d.]+", value)))


def compute_luminance(color):
    """Return the relative luminance of an sRGB color, as WCAG defines it."""
    linear_channels = [((channel / 255 + 0.055) / 1.055) ** 2.4 for channel in color]
    return math.sumprod(linear_channels, (0.2126, 0.7152, 0.0722))
