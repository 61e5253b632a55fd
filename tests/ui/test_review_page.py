"""The Review page. Choosing in a table needs a browser, so these choose by searching."""

import pytest
import streamlit as st

from kiosko_dq.auth.sessions import User
from kiosko_dq.services import apply_decisions
from kiosko_dq.ui import access
from kiosko_dq.ui.review.selectable_list import merge_page_selection
from tests.sales import S04, make_kiosko_contract, read_csv
from tests.services.review_shop import HIGH_PRICE, ReviewShop, make_timed_sale
from tests.ui.app_session import AppSession


def select_item(page, item):
    page.app.session_state["state"].review.get_list_state("Open", "kiosko").reset_selection(
        [item.id]
    )
    return page.rerun(page.app)


@pytest.fixture
def shop(home):
    review_shop = ReviewShop(home)
    review_shop.save("s04.csv", read_csv(S04))
    return review_shop


def test_forty_new_prices_take_four_clicks_and_show_their_effect_first(home):
    shop = ReviewShop(home, make_kiosko_contract(references={}, prices={}))
    products = [f"X{n}" for n in range(40)]
    shop.save("14.csv", [make_timed_sale(f"A{entry}", product_id=entry) for entry in products])
    raised_sales = [
        make_timed_sale(f"B{entry}", 15, product_id=entry, **HIGH_PRICE) for entry in products
    ]
    shop.save(
        "15.csv",
        [
            *raised_sales,
            make_timed_sale("C", 15, product_id="X0", quantity="0"),
            make_timed_sale("D", 15),
        ],
    )
    page = AppSession().open_page("review")
    page.rerun(page.app.pills[0].select("Unusual price, one day")).click("Select all 40")
    page.click("New price from a date")
    assert "40 rows will be released. Revenue will rise by 120.00." in page.text
    assert len(shop.list_accepted()) == 41
    assert "40 rows released" in page.click("Confirm").text
    assert len(shop.list_accepted()) == 81
    assert "40 accepted rows taken out" in page.click("Undo").text


def test_promotion_is_approved_for_its_days_in_one_store(home):
    shop = ReviewShop(home)
    for day in (14, 15):
        rows = [
            make_timed_sale(f"{day}{store}", day, store_id=store, **HIGH_PRICE)
            for store in ("S01", "S02")
        ]
        shop.save(f"{day}.csv", [make_timed_sale(f"{day}", day), *rows])
    page = select_item(AppSession().open_page("review"), shop.get_item("price"))
    assert "4 rows will be released" in page.click("Normal on some days").text
    assert page.find_widget("text_input", "Until").value == "2026-08-15"
    page.find_widget("text_input", "Until").set_value("2026-08-14")
    page.find_widget("multiselect", "Stores").set_value(["S02"])
    assert "1 row will be released" in page.click("Confirm").text
    page.click("Confirm")
    assert shop.list_accepted() == ["14", "14S02", "15"]


def test_unticking_a_row_keeps_the_selection_on_the_other_pages():
    item_ids = [str(number) for number in range(1008)]
    selected_ids = merge_page_selection(item_ids, item_ids[:500], list(range(1, 500)))
    assert sorted(selected_ids) == sorted(item_ids[1:])


@pytest.mark.parametrize("page_name", ["review", "history"])
def test_what_if_is_marked_as_not_applied_to_saved_days(shop, page_name):
    page = AppSession().open_page("baseline").set_value("select_slider", "Tolerance", 0.1)
    assert "the tolerance is 10%" in page.open_page(page_name).text
    assert "This page shows the saved days without it." in page.text
    assert "What-if" not in page.click("Reset").text


def test_a_suggestion_waits_to_be_asked_for_and_saved(shop):
    page = select_item(AppSession().open_page("review"), shop.get_item("missing"))
    assert list(page.app.data_editor[0].value["Suggestion"]) == [
        "0.75 (the product's normal price)"
    ]
    assert "No cell is changed yet" in page.click("Save the fix").text
    page.click("Fill in 1 suggestion").open_page("history").open_page("review")
    assert len(shop.list_accepted()) == 7
    assert "1 row is changed, and not saved yet." in page.text
    assert "1 row released. Revenue rose by 2.25" in page.click("Save the fix").text
    assert "1 row released" not in page.open_page("history").open_page("review").text


def test_interrupted_action_is_finished_by_the_next_script_run(shop, monkeypatch):
    decide = apply_decisions.apply_decisions
    interruptions = [st.rerun]

    def apply_after_one_interruption(*arguments):
        if interruptions:
            interruptions.pop()()
        return decide(*arguments)

    monkeypatch.setattr(apply_decisions, "apply_decisions", apply_after_one_interruption)
    select_item(AppSession().open_page("review"), shop.get_item("price")).click(
        "Also a normal price"
    )
    assert [entry.choice for entry in shop.load_review().decisions.entries] == ["normal"]


def test_the_list_can_be_narrowed_to_what_the_latest_day_brought(home):
    shop = ReviewShop(home)
    shop.save("14.csv", [make_timed_sale("A"), make_timed_sale("B", **HIGH_PRICE)])
    shop.save(
        "15.csv",
        [
            make_timed_sale("C", 15),
            make_timed_sale("D", 15, **HIGH_PRICE),
            make_timed_sale("E", 15, quantity="0"),
        ],
    )
    page = AppSession().open_page("review")
    assert len(page.app.dataframe[0].value) == 2
    page.set_value("toggle", "New on 2026-08-15 · 1", True)
    assert list(page.app.dataframe[0].value["description"]) == ["Out of range in quantity"]


def test_an_item_that_a_colleague_has_decided_is_not_decided_again(shop):
    item = shop.get_item("price")
    page = select_item(AppSession().open_page("review"), item)
    shop.decide(item, "wrong", user="Bo")
    assert "decided as wrong by Bo" in page.click("Also a normal price").text
    assert len(shop.list_accepted()) == 7


def test_a_viewer_reads_the_items_and_the_log_and_can_change_nothing(shop, monkeypatch):
    shop.decide(shop.get_item("range"), "dismiss", user="Ana", comment="![](http://x) *test*")
    monkeypatch.setattr(access, "get_user", lambda: User("Max", False))
    page = select_item(AppSession().open_page("review"), shop.get_item("missing"))
    assert "Missing value in unit_price. 1 line, 1 in quarantine." in page.text
    main = page.app.main
    labels = [entry.label for entry in main.button]
    assert labels == ["Select all 3", "Select none", "Back to the list"]
    assert not [*main.data_editor, *main.get("download_button")]
    page.rerun(page.app.segmented_control[0].set_value("Decisions"))
    (entry,) = page.app.dataframe[0].value.to_dict("records")
    assert (entry["by"], entry["comment"]) == ("Ana", "![](http://x) *test*")


def test_a_closure_can_be_marked_in_advance(shop):
    page = AppSession().open_page("review")
    assert "Enter the first day" in page.click("Mark as expected").text
    page.find_widget("text_input", "First day").set_value("2030-12-24")
    page.find_widget("text_input", "Last day").set_value("2030-12-26")
    assert "from 2030-12-24 until 2030-12-26" in page.click("Mark as expected").text
    (decision,) = shop.load_review().decisions.list_active("expected")
    assert (str(decision.since), str(decision.until)) == ("2030-12-24", "2030-12-26")
