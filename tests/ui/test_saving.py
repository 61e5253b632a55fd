"""Saving, replacing, patching and deleting, from the Scorecard."""

import errno
import io
import os
import zipfile

import pytest

from kiosko_dq.storage import transaction
from tests.sales import S04
from tests.services.review_shop import HIGH_PRICE, ReviewShop, make_timed_sale
from tests.services.shop import load_snapshot, read_quarantine_text
from tests.ui.app_session import HEADER, AppSession
from tests.ui.test_pages import PRICE_PATCH
from tests.ui.test_review_page import select_item


def make_csv(*order_ids, store="S01"):
    """Return a CSV with one sale for each id. The number in an id is the minute of its sale."""
    return HEADER + "".join(
        f"{order_id},{store},P001,1,0.55,2026-08-20 09:{int(order_id[1:]):02}:00\n"
        for order_id in order_ids
    )


def count_accepted_rows(home):
    return load_snapshot(home).catalog.active_counts["accepted"].sum()


def test_files_of_one_name_can_each_be_opened_and_are_saved_in_order(home):
    texts = [
        make_csv("A1", "A2", "A3"),
        make_csv("A3", "B4", "B5", "B6"),
        make_csv("C1", store="S02"),
    ]
    session = AppSession().upload_all([("orders.csv", text) for text in texts])
    assert "7 of 8 rows are usable" in session.text
    for number, expected_text in enumerate(("All 3 rows", "3 of 4 rows", "The one row"), 1):
        assert (
            expected_text
            in session.set_value("selectbox", "Showing", f"orders.csv ({number})").text
        )
    assert "Saved as runs" in session.click("Save 3 runs").text
    assert "3 files were already saved" in session.click("Save 3 runs").text
    assert count_accepted_rows(home) == 7
    assert "3 files, the worst first" in session.click("See the saved day, 2026-08-20").text


def test_files_with_different_read_options_are_deduplicated_together(home):
    files = [("a.csv", make_csv("A1", "A2", "A3")), ("b.csv", make_csv("A3", "B4", "B5", "B6"))]
    session = AppSession().upload_all([*files, ("copy.csv", files[0][1])]).click_key("open:b.csv")
    assert "3 of 4 rows" in session.set_value("selectbox", "Separator", "comma").text
    assert "same rows as a.csv" in session.set_value("selectbox", "Showing", "copy.csv").text
    assert "No order was sent twice" in session.open_page("retransmissions").text
    assert not list(home.glob("runs/*"))


def test_a_saved_file_or_its_rows_in_another_order_need_no_decision():
    AppSession().upload(make_csv("A1", "A2", "A3"), "first.csv").click("Save run")
    session = AppSession().upload(make_csv("A1", "A2", "A3"), "first.csv")
    assert "Already saved: first.csv." in session.text

    session = AppSession().upload(make_csv("A3", "A2", "A1"), "again.csv")
    assert "Nothing new: these sales were sent before\nAll 3 rows are duplicates." in session.text
    assert "Blocked" not in session.text
    assert "Is it a correction?" not in session.text


def test_zip_upload_is_expanded():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("S01/orders.csv", make_csv("A1"))
        archive.writestr("S02/orders.csv", make_csv("B1", store="S02"))
        archive.writestr("notes.pdf", "")
    session = AppSession().upload(data.getvalue(), "night.zip")
    assert "All 2 rows are usable" in session.text
    assert "S02/orders.csv" in session.find_widget("selectbox", "Showing").options
    assert any("notes.pdf is not read" in text.value for text in session.app.sidebar.text)


@pytest.fixture
def correction_session():
    """A session that has uploaded three of a saved file's four sales under new ids."""
    session = AppSession().upload(make_csv("A1", "A2", "A3", "A4"), "first.csv").click("Save run")
    assert "Is it a correction?" in session.upload(make_csv("B1", "B2", "B3"), "second.csv").text
    return session


def test_replacement_previews_the_removed_rows_before_saving(home, correction_session):
    session = correction_session.click("Replace that run")
    assert "1 accepted row would vanish" in session.text
    assert len(session.find_rows("A4")) == 1
    assert count_accepted_rows(home) == 4
    assert "It supersedes" in session.click("Replace").text
    assert "Is it a correction?" not in session.text
    assert count_accepted_rows(home) == 3


def test_review_previews_the_rows_that_a_saved_correction_would_remove(home, correction_session):
    correction_session.open_page("retransmissions")
    assert "3 sales are repeated: 3 likely corrections." in correction_session.text
    assert "Save the dropped ones" in correction_session.open_page("review").text
    session = correction_session.open_page("scorecard").click("Save run").open_page("review")
    assert "Save the dropped ones" not in session.text
    select_item(session, ReviewShop(home).get_item("correction")).click("Replaces the earlier file")
    assert session.find_rows("A4", "2026-08-20 09:04:00")


def test_suspected_duplicates_can_be_saved_as_more_sales(home, correction_session):
    assert "count as more sales" in correction_session.click("They are more sales").text
    assert "All 3 rows are usable" in correction_session.text
    assert "Is it a correction?" not in correction_session.text
    assert count_accepted_rows(home) == 7


def test_any_run_can_be_replaced_and_a_blocked_one_too():
    session = (
        AppSession().upload(make_csv("A1").replace("P001", "P099"), "bad.csv").click("Save run")
    )
    assert "Stop: the day is not whole" in AppSession().text
    session.upload(make_csv("B2", store="S09"), "good.csv").click("Replace a run…")
    assert "Replace" not in session.button_labels
    run_box = next(box for box in session.app.selectbox if box.label.endswith("in place of"))
    assert run_box.value is None
    session.rerun(run_box.select_index(0))
    assert "No accepted row would vanish" in session.text
    session.click("Replace")
    assert "The one row is usable" in AppSession(day="2026-08-20").text


def test_deleting_a_file_reports_the_released_rows(home):
    files = [("a.csv", make_csv("A1", "A2", "A3")), ("b.csv", make_csv("A3", "B4", "B5", "B6"))]
    AppSession().upload_all(files).click("Save 2 runs")
    run_id = load_snapshot(home).catalog.runs.filter(file="a.csv")["id"].item()
    session = AppSession(day="2026-08-20").click_key(f"delete:{run_id}")
    assert "3 accepted rows would vanish" in session.text
    assert "would vanish" not in session.click("Cancel").text
    session.click_key(f"delete:{run_id}").click("Delete this run")
    assert f"Run {run_id} is deleted. 1 row of b.csv came back, and now counts." in session.text
    assert "All 4 rows are usable" in session.text


def test_uploaded_patch_previews_its_rows_and_the_daily_status(home):
    session = AppSession().click("Save run")
    quarantine_text = read_quarantine_text(home)
    session.upload(quarantine_text.replace(*PRICE_PATCH), "quarantine.csv")
    assert "It fixes 1 row of orders_2026-08-14.csv. 4 stay in quarantine." in session.text
    assert "2026-08-14, once it is saved: 1 thing needs attention. 8 of 12 rows" in session.text
    assert count_accepted_rows(home) == 7
    session.click("Save run").click("See the saved day, 2026-08-14")
    *_, quarantined_rows, duplicate_rows = session.tables
    assert [row[0] for row in quarantined_rows] == ["6", "9", "11"]
    assert [row[0] for row in duplicate_rows] == ["7"]


def test_file_with_a_saved_patch_is_shown_with_a_notice(home):
    session = AppSession().click("Save run")
    assert "fixed earlier" not in session.text
    session.upload(read_quarantine_text(home).replace(*PRICE_PATCH)).click("Save run")
    session.upload(S04.read_bytes(), S04.name)
    assert "1 line was fixed earlier. The result includes those fixes." in session.text


def test_saving_a_replaced_file_again_is_an_error(home, correction_session):
    session = correction_session.click("Replace that run").click("Replace")
    session.upload(make_csv("A1", "A2", "A3", "A4"), "first.csv").click("Save run")
    assert "Nothing was saved. first.csv: Run" in session.text
    assert "Done" not in session.text
    assert count_accepted_rows(home) == 3


def test_full_disk_is_reported_beside_the_button_and_inside_a_dialog(
    home, correction_session, monkeypatch
):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(transaction, "write_manifest", raise_disk_full)
    assert os.strerror(errno.ENOSPC) in correction_session.click("Save run").text
    session = correction_session.click("Replace that run").click("Replace")
    assert os.strerror(errno.ENOSPC) in session.text
    assert "would vanish" in session.text
    assert count_accepted_rows(home) == 4


def test_superseded_run_of_a_deleted_file_is_not_shown(home):
    shop = ReviewShop(home)
    shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B", **HIGH_PRICE)])
    shop.decide(shop.get_item("price"), "normal")
    session = AppSession().click("Delete").click("Delete this run")
    assert "7 of 12 rows are usable" in session.text
    assert "7 of 12 rows are usable" in AppSession().text
    assert "Replace a run…" not in session.button_labels
