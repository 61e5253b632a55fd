"""The pages without a browser: unusual files, damaged runs and access."""

import gc
import io

import openpyxl
import pytest

from app import PAGES
from kiosko_dq.contract.odcs.exporter import to_odcs
from kiosko_dq.files.directories import SAMPLES_DIRECTORY, TEMPORARY_PREFIX
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.table.table import Table
from tests.services.shop import get_run_directory, load_snapshot, read_quarantine_text
from tests.ui.app_session import HEADER, SALE, AppSession
from tests.ui.streamlit_options import override_options

# Replacing the first text with the second fills the missing price in S04's quarantine file.
PRICE_PATCH = '"P003","3",,', '"P003","3",0.75,'
S04_OPTION = "Sample: orders_2026-08-14.csv"
KIOSKO_CONTRACT = ContractFile.from_path(SAMPLES_DIRECTORY / "kiosko" / "contract.yaml")


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        pytest.param(b"", "The file is empty", id="empty"),
        pytest.param(bytes(range(256)) * 8, "The file is binary", id="binary"),
        pytest.param(HEADER, "a header but no rows", id="no-rows"),
        pytest.param(HEADER + SALE, "The one row is usable", id="one-row"),
        pytest.param(HEADER + "A,,P9,-1,x,no\nB\n", "No row is acceptable", id="only-faults"),
        pytest.param(
            "order_id,store_id,product_id,quantity\nA,S,P,1", "missing", id="missing-columns"
        ),
        pytest.param(
            "colour,size\nred,3\n", "Confirm what these columns mean", id="unknown-columns"
        ),
        pytest.param(
            "a,b,c,d,e,product_id,quantity,unit_price,order_ts\n1,2,3,4,5,P,1,1,2026-08-20",
            "Confirm what these columns mean",
            id="another-till",
        ),
    ],
)
def test_every_page_handles_an_unusual_file(data, expected_text):
    session = AppSession().upload(data)
    assert expected_text in session.text
    for page in PAGES:
        session.open_page(page)
    assert "7 of 12 rows" in session.click("Clear").open_page("scorecard").text


def test_the_file_can_be_switched_on_any_page():
    session = AppSession()
    samples = session.find_widget("selectbox", "Showing").options
    for page, sample in zip(PAGES, samples[1:], strict=False):
        session.open_page(page).set_value("selectbox", "Showing", sample)
        session.set_value("selectbox", "Source", "kiosko")
        assert session.find_widget("selectbox", "Showing").value == sample


def test_ambiguous_date_order_is_prompted_for():
    session = AppSession().upload(HEADER + "A-1,S01,P001,1,0.55,03/08/2026 09:00\n")
    assert "could be day first or month first" in session.text
    assert "month-first in order_ts" in session.click("Month first").text


def test_tile_lists_its_rows_across_the_files_of_a_day():
    unpriced = "".join(f"A-{index},S01,P001,1,,2026-08-20 09:00:00\n" for index in (2, 3))
    orphan = SALE.replace("A-1", "B-1") + "B-2,S02,P099,1,1,2026-08-20 09:00:00\n"
    session = AppSession().upload(HEADER + SALE + unpriced).click("Save run")
    session.upload(HEADER + orphan, "other.csv").click("Save run")
    manager = AppSession()
    assert "day.csv, saved" in manager.text
    assert "other.csv, saved" in manager.text
    assert manager.click_key("see_consistency").find_rows("other.csv", "3", "Quarantined", "P099")


def make_workbook():
    book = openpyxl.Workbook()
    data = io.BytesIO()
    for sheet, row_count in ((book.active, 2), (book.create_sheet("Tuesday"), 1)):
        for line in [HEADER, *(SALE.replace("A-1", f"A-{index}") for index in range(row_count))]:
            sheet.append(line.strip().split(","))
    book.save(data)
    return data.getvalue()


def test_other_sheets_of_a_workbook_are_mentioned_and_selectable():
    session = AppSession().upload(make_workbook(), "week.xlsx")
    assert "2 sheets" in session.text
    assert "The one row is usable" in session.set_value("selectbox", "Sheet", "Tuesday").text
    session.click("Save run").set_value("selectbox", "Sheet", None)
    assert not any(label.startswith("See the saved day") for label in session.button_labels)


def test_an_unknown_arrival_leaves_freshness_unassessed():
    assert "late" not in AppSession().set_value("checkbox", "Arrival not known", True).text


def test_file_options_persist_while_another_file_is_viewed():
    session = (
        AppSession().upload(make_workbook(), "week.xlsx").set_value("selectbox", "Sheet", "Tuesday")
    )
    session.set_value("checkbox", "Arrival not known", True)
    session.set_value("selectbox", "Date order", "day-first")
    assert "the file is late" in session.set_value("selectbox", "Showing", S04_OPTION).text
    session.open_page("history").set_value("selectbox", "Showing", "week.xlsx").open_page(
        "scorecard"
    )
    assert "The one row is usable" in session.text
    assert session.find_widget("checkbox", "Arrival not known").value
    assert session.find_widget("selectbox", "Date order").value == "day-first"


def test_any_encoding_can_be_chosen_and_its_words_are_shown():
    session = AppSession().upload((HEADER + SALE.replace("S01", "Ελλάδα")).encode("cp737"))
    assert "If that is garbled" in session.text
    assert "As cp737, it reads: Ελλάδα" in session.enter_option("Encoding", "cp737").text
    sidebar_texts = session.enter_option("Encoding", "no-such").app.sidebar.text
    assert any("no-such is not known" in text.value for text in sidebar_texts)
    assert "Ελλάδα" in session.text


def test_later_upload_is_not_added_to_the_history_of_a_draft():
    def make_day_file(number, price):
        lines = (
            f"R{number}{index},Tea,1,{price if index == 0 else 2.1},2026-09-{number} 10:0{index}:00"
            for index in range(9)
        )
        return f"{number}.csv", "\n".join(["Receipt,Item,Qty,Price,Sold At", *lines])

    session = (
        AppSession()
        .upload_all([make_day_file(14, 2.1), make_day_file(15, 2.1)])
        .click("Draft a contract")
    )
    assert (
        session.upload_all([make_day_file(16, 60)]).find_widget("metric", "Overcharged").value
        == "57.90"
    )


def test_cleared_file_is_released_from_memory_and_disk():
    session = AppSession().upload(HEADER + SALE)
    session.open_page("retransmissions").open_page("profile").open_page("scorecard")
    path = session.app.session_state["state"].uploaded_files[0].file.content

    def find_private_tables():
        gc.collect()
        tables = [value for value in gc.get_objects() if type(value) is Table]
        return [table for table in tables if table.name == "private.csv"]

    assert path.exists()
    assert path.parent.name.startswith(TEMPORARY_PREFIX)
    session.upload(HEADER + SALE, "private.csv").open_page("profile").open_page("scorecard")
    assert find_private_tables()
    assert not path.exists()
    session.click("Clear").open_page("scorecard")
    assert not find_private_tables()


@pytest.mark.parametrize(
    ("zone", "data", "accepted_count"),
    [
        ("Another contract", KIOSKO_CONTRACT.text.replace("tolerance: 0.5", "tolerance: 49"), 8),
        ("Another contract", to_odcs(KIOSKO_CONTRACT.contract), 7),
        ("Another contract", "colums: misspelt", 7),
        ("Trusted history", HEADER + "H-1,S01,P002,1,60,2026-08-01 09:00:00\n", 6),
        ("Reference tables", "product_id\nP001\nP002\nP003\nP004\nP099\n", 8),
        ("Price list", "product,price\nP002,60\n", 6),
    ],
    ids=["yaml", "odcs", "invalid", "history", "reference", "prices"],
)
def test_uploaded_rules_apply_until_they_are_cleared(zone, data, accepted_count):
    session = AppSession().upload(data, zone=zone)
    assert f"{accepted_count} of 12 rows" in session.text
    assert "7 of 12 rows" in session.click("Clear").text


def test_what_if_tolerance_can_be_saved():
    session = AppSession().open_page("baseline").set_value("number_input", "Exact (%)", 4900)
    assert "What-if" in session.text
    assert "no undercharge can be flagged" in session.text
    assert "What-if" not in session.click("Save to the contract").text
    assert "8 of 12 rows" in AppSession().text


def test_a_price_can_be_approved_as_also_normal():
    session = AppSession().set_value("selectbox", "Showing", "Sample: orders_2026-08-15.csv")
    session.open_page("baseline")
    assert "None of the 10 assessed prices" in session.click("Also a normal price").text


def test_patched_quarantine_file_releases_rows_and_counts_none_twice(home):
    session = AppSession().click("Save run")
    quarantine_text = read_quarantine_text(home)
    session.upload(quarantine_text.replace(*PRICE_PATCH), "quarantine.csv").click("Save run")
    manager = AppSession()
    assert "8 of 12 rows are usable" in manager.text
    assert "3 rows are quarantined" in manager.text
    assert "1 row dropped" in manager.text
    assert manager.find_widget("metric", "Overcharged").value == "58.80"
    assert "Is it a correction?" not in manager.click("Check again").text


def test_damaged_run_is_reported_and_hides_no_other(home):
    AppSession().click("Save run").upload(HEADER + SALE).click("Save run")
    manager = AppSession()
    assert "The 1 row that arrived is usable" in manager.text
    run_id = load_snapshot(home).catalog.runs["id"][-1]
    (get_run_directory(home, run_id) / "accepted.parquet").unlink()
    for page in reversed(PAGES):
        manager.open_page(page)
    assert f"Run {run_id} is damaged" in manager.text
    assert "7 of 12 rows" in manager.text


def test_a_blocked_run_opens_on_every_page():
    AppSession().upload(HEADER).click("Save run")
    manager = AppSession()
    assert "Blocked" in manager.text
    for page in PAGES:
        manager.open_page(page)


def test_link_to_a_deleted_run_shows_a_notice():
    AppSession().click("Save run")
    assert "Nothing is saved for" in AppSession(run="2026-08-01-deleted").text
    assert "Nothing is saved for" not in AppSession(day="2026-08-14", store="S04").text


@pytest.mark.parametrize(
    "options",
    [{"address": "0.0.0.0"}, {"address": None}, {"allowedHosts": ["dq.example.com"]}],
    ids=str,
)
def test_non_local_server_shows_nothing_without_sign_in(options):
    """Only the options change: AppTest opens no socket."""
    with override_options(**options):
        session = AppSession()
        for page in PAGES:
            assert "not signed in" in session.open_page(page).text
            assert not [*session.app.metric, *session.app.dataframe, *session.app.file_uploader]
