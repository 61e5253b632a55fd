"""The Prices page."""

import shutil
from datetime import date

import pytest

from kiosko_dq.services import prepared_check
from tests.sales import ROOT, make_kiosko_contract
from tests.services.review_shop import HIGH_PRICE, ReviewShop, make_timed_sale
from tests.ui.app_session import HEADER, AppSession


def get_metrics(page):
    return {entry.label: entry.value for entry in page.app.metric}


def test_page_covers_all_files_of_a_day_and_the_slider_revalidates_none(home, monkeypatch):
    shop = ReviewShop(home, make_kiosko_contract(currency="EUR"))
    shop.save("13.csv", [make_timed_sale("A", 13)])
    shop.save(
        "s01.csv",
        [
            make_timed_sale("B"),
            make_timed_sale("C", **HIGH_PRICE),
            make_timed_sale("D", unit_price=""),
        ],
    )
    other_rows = [
        make_timed_sale("E", unit_price="0.30"),
        make_timed_sale("F"),
        make_timed_sale("G", product_id="P099"),
    ]
    shop.save("s02.csv", [row | {"store_id": "S02"} for row in other_rows])
    monkeypatch.delattr(prepared_check, "validate_at_tolerance")
    page = AppSession().open_page("baseline")
    assert "2 of 4 prices are more than 50%" in page.text
    assert get_metrics(page) == {
        "Overcharged": "€1.80",
        "Undercharged": "€0.90",
        "Not assessed: new product": "1",
        "Not assessed: no price": "1",
    }
    flagged = page.app.dataframe[0].value[["name", "why", "basis"]].to_numpy().tolist()
    assert flagged[0] == ["Energy Bar", "+150%, 2.5× the price", "History and 1 learned day"]
    assert "1 of 4 prices is more than 75%" in page.set_value("number_input", "Exact (%)", 75).text
    assert "2 of 4 prices" in page.set_value("number_input", "Exact (%)", 10).text
    assert "1 of 2 prices" in page.set_value("selectbox", "Store", "S02").text


def test_page_opens_a_format_1_run(home):
    shutil.copytree(ROOT / "tests" / "stored" / "format_1", home)
    assert get_metrics(AppSession().open_page("baseline"))["Overcharged"] == "58.80"


def test_a_new_price_takes_the_typed_day_and_no_other(home):
    page = AppSession().open_page("baseline")
    assert "From" not in [entry.label for entry in page.app.text_input]
    page.click("New price from a date")
    page.find_widget("text_input", "From").set_value("2026-02-30")
    assert "2026-02-30 is not a day" in page.click("Confirm").text
    assert ReviewShop(home).load_review().decisions.entries == ()
    page.find_widget("text_input", "From").set_value("2026-08-12")
    assert "That is the effect of what you entered" in page.click("Confirm").text
    page.click("Confirm")
    (approval,) = ReviewShop(home).load_review().decisions.approvals
    assert (approval.price, approval.since) == (60, date(2026, 8, 12))


def test_preview_counts_an_unsaved_file_at_the_typed_day(home):
    sales = [(14, "3.00"), (14, "1.20"), (15, "3.00"), (15, "1.20"), (16, "3.00")]
    lines = [
        f"A{n},S01,P002,1,{price},2026-08-{day} 09:0{n}:00\n"
        for n, (day, price) in enumerate(sales)
    ]
    page = AppSession().upload(HEADER + "".join(lines)).open_page("baseline")
    page.click("New price from a date")
    assert "3 rows will be released and 2 accepted rows will be taken out" in page.text
    page.find_widget("text_input", "From").set_value("2026-08-15")
    page.click("Confirm")
    assert "2 rows will be released and 1 accepted row will be taken out" in page.text
    page.find_widget("text_input", "From").set_value("2206-08-15")
    assert "is more than a year ahead" in page.click("Confirm").text
    assert ReviewShop(home).load_review().decisions.entries == ()


def test_every_flagged_price_can_be_approved_and_a_sale_of_1970_dates_none(home):
    lines = [f"A{n},S01,P002,1,{20 + n}.50,2026-08-20 09:00:00\n" for n in range(60)]
    misdated_lines = (
        "B,S01,P002,1,20.50,1970-01-01 00:00:00\nC,S01,P001,1,0.55,2026-08-20 09:00:00\n"
    )
    page = AppSession().upload(HEADER + "".join(lines) + misdated_lines).open_page("baseline")
    page.click("Select all 60").click("Also a normal price").click("Confirm")
    assert "None of the 62 assessed prices" in page.text
    page.click("Undo").click("Select all 60").click("New price from a date").click("Confirm")
    assert {entry.since for entry in ReviewShop(home).load_review().decisions.entries[-60:]} == {
        date(2026, 8, 20)
    }


def test_under_a_draft_an_approval_goes_into_its_contract(home):
    def make_day_csv(number, last):
        prices = [*["1.40", "2.20", "3.10"] * 6, last]
        sales = enumerate(zip(["BUN", "TART", "PIE"] * 7, prices, strict=False))
        rows = (
            f"{number}-{n},{name},1,{price},2026-08-{number} 09:{n:02}"
            for n, (name, price) in sales
        )
        return "\n".join(["receipt,product,quantity,price,time", *rows, ""])

    page = AppSession().upload(make_day_csv(14, "1.40"), "14.csv").click("Draft a contract")
    page.upload(make_day_csv(15, "4.00"), "15.csv").open_page("baseline").click(
        "Also a normal price"
    )
    assert "None of the 19 assessed prices" in page.text
    assert not (home / "decisions").exists()
    assert "1 of 19 prices" in page.click("Undo").text


def test_a_price_is_explained_by_its_reference_and_costed_from_the_nearest_normal_price(home):
    shop = ReviewShop(home)
    shop.save("13.csv", [make_timed_sale("A", 13), make_timed_sale("B", 13, **HIGH_PRICE)])
    shop.decide(shop.get_item("price"), "normal")
    shop.save("14.csv", [make_timed_sale("C"), make_timed_sale("D", unit_price="3.60")])
    (flagged,) = AppSession().open_page("baseline").app.dataframe[0].value.to_dict("records")
    assert (flagged["reference_price"], flagged["why"]) == (1.2, "+200%, 3× the price")
    assert [flagged["nearest"], flagged["money"]] == pytest.approx([3.0, 0.6])
