"""The page's address, and what a user is told as they move between files and days."""

from datetime import date

from tests.sales import make_sale
from tests.ui.app_session import HEADER, SALE, AppSession


def save_day(shop, day):
    rows = [
        make_sale(f"{store}-{day}", store_id=store, order_ts=f"{day} 09:00:00") for store in "AB"
    ]
    shop.save(f"{day}.csv", rows)


def test_reloading_the_home_page_shows_the_latest_day(shop):
    save_day(shop, "2026-08-14")
    session = AppSession().set_value("selectbox", "Store", "A")
    assert session.app.query_params == {"source": "kiosko", "store": "A"}
    save_day(shop, "2026-08-15")
    reloaded = AppSession(**session.app.query_params)
    assert reloaded.find_widget("selectbox", "Day").value == date(2026, 8, 15)


def test_linked_day_stays_selected_and_points_to_a_newer_one(shop):
    save_day(shop, "2026-08-14")
    link = AppSession().click("Link to this day").app.query_params
    assert link == {"source": "kiosko", "day": "2026-08-14"}
    save_day(shop, "2026-08-15")
    session = AppSession(**link)
    assert session.find_widget("selectbox", "Day").value == date(2026, 8, 14)
    session.click("There is a newer day: open Saturday 2026-08-15")
    assert session.find_widget("selectbox", "Day").value == date(2026, 8, 15)
    assert not any("newer day" in label for label in session.button_labels)


def test_link_to_an_unknown_store_says_what_is_shown_instead(shop):
    save_day(shop, "2026-08-14")
    expected = (
        "Nothing is saved for the store ` Z `. This page shows ` kiosko 2026-08-14 ` instead."
    )
    assert expected in AppSession(store="Z").text


def test_search_text_does_not_carry_over_to_the_next_file():
    def make_file(prefix):
        rows = [f"{prefix}-{index},S01,P099,1,1,2026-08-20 09:00:00\n" for index in range(12)]
        return HEADER + SALE + "".join(rows)

    session = AppSession().upload(make_file("B")).set_value("text_input", "Search", "B-11")
    assert len(session.tables[-1]) == 1
    session.upload(make_file("C"))
    assert session.find_widget("text_input", "Search").value == ""
    assert len(session.tables[-1]) == 12


def test_steps_lead_from_an_upload_to_saving_and_explain_their_terms():
    session = AppSession().upload("Item,Price,Sold At\nTea,2.10,2026-08-20 09:00\n")
    assert "**2 · Confirm the columns**" in session.text
    assert "belong to one **source**" in session.text
    session.upload(HEADER + SALE)
    assert "**3 · Read the scorecard**" in session.text
    assert "as a **run**" in session.text
    assert "Read the scorecard" not in session.click("Save run").text
