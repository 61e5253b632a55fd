"""The Reconciliation page, without a browser."""

import pytest

from tests.sales import S04, make_sale, run_cli
from tests.ui.app_session import AppSession

UPLOADER = "Drop the month's control totals: a table with a day, a total and any store"


@pytest.fixture
def session(shop):
    shop.save(S04)
    shop.save("july.csv", [make_sale("J", order_ts="2026-07-31 09:00")])
    return AppSession().open_page("reconciliation")


def test_uploaded_totals_say_where_the_rest_of_the_month_is(session):
    assert "17.40 accepted of" in session.text
    totals = "day,store_id,total\n2026-08-14,S04,100\n2026-08-15,S04,7\n2026-07-31,S01,1.20\n"
    session.upload(totals, "totals.csv", zone=UPLOADER)
    assert "17.40 accepted, against control totals of 107.00" in session.text
    assert "is missing from 2 store days" in session.text
    session.rerun(session.find_widget("selectbox", "Month").select_index(1))
    assert "It adds up" in session.text


def test_unreadable_totals_are_reported_and_can_be_cleared(session):
    session.upload("day,store_id,total\n2026-08-14,S04,plenty\n", "totals.csv", zone=UPLOADER)
    assert "plenty on line 2 is not a number" in session.text
    assert "17.40 accepted of" in session.text
    assert "plenty" not in session.click_key("clear:totals").text


@pytest.mark.parametrize(
    ("state", "row_count"),
    [("received", 12), ("accepted", 7), ("duplicate", 1), ("quarantined", 4)],
)
def test_each_total_lists_its_rows(session, state, row_count):
    session.rerun(session.app.button_group("reconciliation_state").set_value(state))
    assert len(session.find_rows(S04.name)) == row_count


def test_a_day_that_changed_after_it_was_published_is_marked(session, shop, tmp_path):
    run_cli("publish", tmp_path / "table")
    shop.save("late.csv", [make_sale("LATE", quantity="2")], user="ana")
    assert "1 day changed after being published" in session.rerun(session.app).text
    changes = session.app.dataframe[0].value
    assert (changes["by"].item(), changes["amount_change"].item()) == ("ana", 2.4)
