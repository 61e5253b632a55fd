"""The manager's page and the analyst's rows, on saved days."""

import shutil
from datetime import date, timedelta

import polars as pl
import pytest

from kiosko_dq.export.writers import serialize_rows
from kiosko_dq.ui.components import downloads
from kiosko_dq.ui.state import WhatIf
from tests.sales import ROOT, make_sale, make_sales
from tests.services.shop import Shop, make_contract_file
from tests.ui.app_session import HEADER, SALE, AppSession

DAY = date(2026, 9, 8)


@pytest.fixture
def shop(home, tmp_path):
    return Shop(
        home, tmp_path / "inbox", make_contract_file({"time_zone:": "currency: USD\ntime_zone:"})
    )


@pytest.fixture
def download_builders(monkeypatch):
    """The function behind each rendered download button, by the end of its file name."""
    builders = {}
    render_button = downloads.render_download_button

    def record_button(label, file_name, build_content, **options):
        builders[file_name.rpartition("_")[2]] = build_content
        render_button(label, file_name, build_content, **options)

    monkeypatch.setattr(downloads, "render_download_button", record_button)
    return builders


def make_day_sales(store, day, closing_hour=20, **cells):
    times = (
        f"{day} {hour:02}:{minute}0:00" for hour in range(8, closing_hour) for minute in (0, 2, 4)
    )
    return [make_sale(f"{store}{time}", store_id=store, order_ts=time, **cells) for time in times]


def test_anomalies_appear_on_the_page_in_dialogs_and_in_the_report(shop, download_builders):
    previous_days = (DAY - timedelta(days_ago) for days_ago in range(1, 7))
    shop.save(
        "week.csv",
        [row for day in previous_days for store in "ABC" for row in make_day_sales(store, day)],
    )
    assert "Trust it" in AppSession().text
    shop.save("a.csv", make_day_sales("A", DAY))
    shop.save("b.csv", make_day_sales("B", DAY, closing_hour=10))
    session = AppSession()
    report = download_builders["scorecard.html"]()
    for expected_text in ("Take a look", "B stops at 09:40", "Sent: A, B. Missing: C."):
        assert expected_text in session.text
        assert expected_text in report
    assert "At stake: $43.20" in report
    assert "Usually 100%" in session.text
    assert session.find_widget("metric", "Revenue").value == r"\$50.40"

    reasons = [button for button in session.app.button if (button.key or "").startswith("reason_")]
    assert reasons[0].label == r"**\$43.20** at stake"
    assert "no rows to show" in session.click_key("reason_0").text
    assert "latest sales first" in session.click_key("reason_1").text
    assert session.app.get("plotly_chart")
    assert session.tables[-1][0][:4] == ["b.csv", "7", "$1.20", f"{DAY} 09:40:00"]

    session = AppSession(store="C")
    assert "Nothing has arrived" in session.text
    assert f"No sales from C are saved for {DAY}" in session.open_page("retransmissions").text


def test_findings_tell_a_dropped_duplicate_from_a_quarantined_row():
    session = AppSession()
    assert session.find_rows("order_id is a resend", "1", "drop")
    assert session.find_rows("quantity is below 1", "1", "quarantine")
    assert session.click_key("see_uniqueness").find_rows("7", "Duplicate", "ORD-9502")


def test_sale_past_midnight_does_not_select_the_next_day(shop):
    shop.save(
        "day.csv", [*make_day_sales("A", DAY), make_sale("late", order_ts="2026-09-09 00:04:00")]
    )
    assert AppSession().find_widget("selectbox", "Day").value == DAY


def test_every_page_follows_the_day_and_the_store_over_all_their_files(shop):
    for store in ("S01", "S02"):
        shop.save(f"{store}.csv", [make_sale(store, store_id=store)] * 2)
    shop.save("next.csv", [make_sale("N", order_ts="2026-08-15 09:00:00")])
    session = AppSession().open_page("retransmissions")
    assert "No order was sent twice" in session.text
    assert "2 keys are repeated" in session.set_value("selectbox", "Day", date(2026, 8, 14)).text
    assert "1 key is repeated" in session.set_value("selectbox", "Store", "S02").text
    assert session.app.query_params == {"source": "kiosko", "day": "2026-08-14", "store": "S02"}
    assert "1 of 2 rows is usable" in session.open_page("scorecard").text
    assert "2 rows and 6 columns" in session.open_page("profile").text


def test_downloads_of_a_day_equal_its_export(shop, download_builders):
    day = date(2026, 8, 14)
    shop.save(
        "both.csv",
        [*make_sales(3), make_sale("X", quantity="0"), *make_day_sales("S01", "2026-08-13")],
    )
    shop.save(
        "other.csv", [make_sale("B", store_id="S02"), make_sale("Y", store_id="S02", unit_price="")]
    )
    session = AppSession(day=str(day))
    assert "4 of 6 rows are usable" in session.text
    assert [row[0] for row in session.tables[-1]] == ["both.csv", "other.csv"]
    for name, is_quarantined, row_count in (("accepted", False, 4), ("quarantine", True, 2)):
        assert download_builders[f"{name}.csv"]() == serialize_rows(
            [shop.export_rows(day, day, is_quarantined)], "csv"
        )
        assert pl.read_parquet(download_builders[f"{name}.parquet"]()).height == row_count

    session.open_page("history")
    assert pl.read_csv(download_builders["accepted.csv"]()).height == 40
    session.set_value("selectbox", "From", day).set_value("selectbox", "Store", "S02")
    assert pl.read_csv(download_builders["quarantined.csv"]())["order_id"].to_list() == ["Y"]


def test_quarantine_download_keeps_the_semicolon_separator(download_builders):
    AppSession().upload((HEADER + SALE + "B,S01,P001,0,0.55,2026-08-20\n").replace(",", ";"))
    assert pl.read_csv(download_builders["quarantine.csv"](), separator=";")[
        "order_id"
    ].to_list() == ["B"]


def test_store_filters_the_scorecard_of_an_upload():
    overpriced = "B,S01,P002,1,2.00,2026-08-20 09:05:00\nC,S02,P002,2,12.00,2026-08-20 09:10:00\n"
    session = AppSession().upload(HEADER + SALE + overpriced)
    assert [row[0] for row in session.tables[0]] == ["S02", "S01"]
    assert "1 of 2 rows is usable" in session.set_value("selectbox", "Store", "S01").text
    assert session.find_widget("metric", "Overcharged").value == "0.80"


def test_store_filters_the_report_of_an_upload(download_builders):
    session = AppSession().upload(HEADER + SALE + "B,S02,P099,1,1,2026-08-20 09:00:00\n")
    assert "P099" not in str(session.set_value("selectbox", "Store", "S01").tables)
    report = download_builders["scorecard.html"]()
    assert "The one row is usable" in report
    assert "Quarantined lines" not in report


def test_search_covers_every_page_and_finds_malformed_lines():
    faulty = "".join(f"B-{index},S01,P099,0,1,2026-08-20 09:00:00\n" for index in range(60))
    session = AppSession().upload(HEADER + SALE + faulty + "B-57,cut short\n")
    assert len(session.tables[-1]) == 25
    faulty_row, malformed_row = session.set_value("text_input", "Search", "b-57").tables[-1]
    assert faulty_row[:3] == [
        "60",
        "quantity is below 1;\nproduct_id is not in dim_product.csv",
        "B-57",
    ]
    assert (malformed_row[0], malformed_row[2:]) == ("63", ["B-57,cut short"])


@pytest.mark.parametrize(
    ("totals", "expected_text"),
    [
        ("store,day,total\nS01,2026-08-14,3.60", "The rows agree with 1 till total"),
        ("store,day,total\nS01,2026-08-14,9.60", "The till says $9.60"),
        ("store,day,total\nS01,2026-08-01,9.60", "no total for 2026-08-14"),
        ("colour\nred", "has no column"),
    ],
)
def test_control_totals_can_be_uploaded(shop, totals, expected_text):
    shop.save("day.csv", make_sales(3))
    text = AppSession().upload(totals, zone="Drop the till totals").text
    assert expected_text in text
    assert ("Take a look" if "till says" in expected_text else "Trust it") in text


def test_metrics_without_their_roles_are_not_rendered(shop):
    shop.contract_file = make_contract_file({r"roles: .*": "roles: {time: order_ts}"})
    shop.save("day.csv", [*make_sales(2), make_sale("N", order_ts="2026-08-13 09:00:00")])
    session = AppSession()
    for page in ("scorecard", "history"):
        metric_labels = {metric.label for metric in session.open_page(page).app.metric}
        assert "Usable rows" in metric_labels
        assert not metric_labels & {"Revenue", "Overcharged"}
        assert not any(
            "." in metric.value for metric in session.app.metric if metric.label == "Duplicates"
        )
        assert "Stores" not in session.text


def test_what_if_covers_all_files_of_a_saved_day_and_changes_none(shop, download_builders):
    for store in ("S01", "S02"):
        overpriced = make_sale(f"{store}x", store_id=store, unit_price="2.00")
        shop.save(f"{store}.csv", [make_sale(store, store_id=store), overpriced])
    session = AppSession()
    session.app.session_state["state"].what_ifs["kiosko"] = WhatIf(0.5, 0.7)
    assert "All 4 rows are usable" in session.open_page("scorecard").text
    assert "(a what-if)" in download_builders["scorecard.html"]()
    assert pl.read_csv(download_builders["accepted.csv"]()).height == 4
    assert "All 2 rows" in session.set_value("selectbox", "Store", "S02").text
    assert "1 of 2 rows is usable" in session.click("Reset").text


def test_superseded_run_is_marked_on_the_page_and_in_its_report(shop, download_builders):
    (superseded_run_id,) = shop.save("first.csv", make_sales(3)).run_ids
    shop.save("second.csv", make_sales(2), replace_run_id=superseded_run_id)
    assert "no longer counts" in AppSession(run=superseded_run_id).text
    assert "no longer counts" in download_builders["scorecard.html"]()


def test_a_run_in_format_1_opens_with_its_rows(home):
    shutil.copytree(ROOT / "tests" / "stored" / "format_1", home)
    session = AppSession()
    assert "7 of 12 rows are usable" in session.text
    assert session.click_key("see_accuracy").find_rows("ORD-9509", "60.00")
    assert "1 resend" in session.open_page("retransmissions").text
    assert "63.6% of rows were usable" in session.open_page("history").text


def test_reason_names_its_file_and_lateness_can_be_ignored():
    def make_day_file(days_ago):
        day = date(2026, 8, 28) - timedelta(days_ago)
        return f"{day}.csv", pl.DataFrame(
            make_day_sales("A", day, 20 if days_ago else 9)
        ).write_csv()

    session = AppSession().upload_all(map(make_day_file, range(4, -1, -1)))
    assert "2026-08-28.csv: A has 3 rows" in session.text
    assert session.find_rows("the newest sale was over 24 h old: 5 of 5 deliveries flagged")
    assert "(3 accepted)" in session.click_key("reason_0").text
    assert "is late" in session.text
    assert "is late" not in session.click("Old sales that came in time? Leave lateness out").text


def test_the_sample_shows_each_row_state_with_its_amount():
    session = AppSession()
    amounts = {metric.label: metric.value for metric in session.app.metric}
    assert "7 of 12 rows are usable" in session.text
    assert {"7 rows counted", "4 rows to review", "1 row dropped"} <= {
        caption.value for caption in session.app.caption
    }
    labels = ("Revenue", "Quarantined", "Duplicates")
    assert [amounts[label] for label in labels] == ["17.40", "61.55", "1.20"]


def test_the_store_table_ranks_missing_then_anomalous_stores_and_forgives_a_resend(shop):
    previous_days = [DAY - timedelta(days_ago) for days_ago in range(1, 7)]
    rows = [row for day in previous_days for store in "ABCD" for row in make_day_sales(store, day)]
    shop.save("week.csv", rows)
    resent_rows = make_day_sales("A", previous_days[0])
    shop.save("a.csv", make_day_sales("A", DAY) + resent_rows)
    shop.save("b.csv", make_day_sales("B", DAY))
    shop.save("c.csv", make_day_sales("C", DAY, closing_hour=12))
    table = AppSession().tables[0]
    # The estimate is made from hourly counts. The 24 lost sales were worth 28.80.
    estimate = table[1][2]
    assert float(estimate.removeprefix("$")) == pytest.approx(28.80, rel=0.1)
    assert [row[:4] for row in table] == [
        ["D", "Sales missing", "$43.20", "$0.00"],
        ["C", "Unusual hours", estimate, "$14.40"],
        ["A", "Fine", "–", "$43.20"],
        ["B", "Fine", "–", "$43.20"],
    ]


def test_a_day_on_which_nothing_arrived_can_be_opened(shop):
    for day in (DAY - timedelta(1), DAY + timedelta(1)):
        shop.save(f"{day}.csv", make_day_sales("A", day))
    session = AppSession(day=str(DAY))
    assert "Nothing has arrived for this day" in session.text
    assert "Trust it" not in session.text


def test_the_home_page_reports_a_stopped_feed_unless_a_day_is_chosen(shop):
    shop.save("day.csv", make_day_sales("A", DAY), as_of="2026-09-09T01:00")
    assert "The feed has stopped" in AppSession().text
    assert "Trust it" in AppSession(day=str(DAY)).text
