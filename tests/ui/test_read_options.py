"""An answer about an ambiguous format applies only to the files that raised the question."""

from datetime import date

import pytest

from kiosko_dq.services.saved_source import SavedSource
from tests.services.shop import load_snapshot
from tests.ui.app_session import HEADER, AppSession


def make_file(name, *dates):
    rows = [f"{name}-{index},S01,P001,1,0.55,{text} 09:00\n" for index, text in enumerate(dates)]
    return f"{name}.csv", HEADER + "".join(rows)


AMBIGUOUS_FILE = make_file("unclear", "03/08/2026")
MONTH_FIRST_FILE = make_file("american", "08/10/2026", "08/14/2026", "08/15/2026")


def list_saved_days(home):
    counts = SavedSource(load_snapshot(home), "kiosko").counts
    return counts.filter(counts["accepted"] > 0)["day"].unique().sort().to_list()


@pytest.mark.parametrize("step", [1, -1], ids=["ambiguous-first", "ambiguous-last"])
def test_answer_is_not_forced_on_a_file_that_is_plainly_month_first(home, step):
    session = AppSession().upload_all([AMBIGUOUS_FILE, MONTH_FIRST_FILE][::step])
    assert "One question about ` unclear.csv `" in session.text
    assert "american.csv" not in session.text
    session.click("Day first").click("Save 2 runs")
    assert list_saved_days(home) == [date(2026, 8, day) for day in (3, 10, 14, 15)]


def test_ambiguous_files_can_be_answered_together_or_one_by_one(home):
    session = AppSession().upload_all([AMBIGUOUS_FILE, make_file("second", "08/04/2026")])
    assert "also applies to second.csv" in session.text
    session.set_value("selectbox", "Showing", "second.csv").click("Month first")
    session.set_value("selectbox", "Showing", "All 2 dropped files")
    assert "second.csv" not in session.text
    session.click("Day first").click("Save 2 runs")
    assert list_saved_days(home) == [date(2026, 8, 3), date(2026, 8, 4)]


def test_answer_about_the_history_is_not_forced_on_the_sales(home):
    session = AppSession().upload_all([MONTH_FIRST_FILE])
    session.upload(AMBIGUOUS_FILE[1], "history.csv", zone="Trusted history")
    assert "history.csv" in session.text
    session.click("Day first").click("Save run")
    assert list_saved_days(home) == [date(2026, 8, day) for day in (10, 14, 15)]


def test_ambiguous_file_without_a_source_is_asked_about_by_name():
    session = AppSession().upload("Item,Price,Sold At\nTea,2.10,03/08/2026 09:00\n", "cafe.csv")
    assert "One question about ` cafe.csv `" in session.text
    assert "One question" not in session.click("Day first").text
