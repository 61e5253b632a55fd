import pytest
from streamlit.testing.v1 import AppTest

from kiosko_dq.files.directories import SAMPLES_DIRECTORY
from tests.ui.app_session import HEADER, SALE, AppSession


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setenv("KIOSKO_DQ_HOME", str(tmp_path))

    def run_page():
        import runpy
        from pathlib import Path

        import kiosko_dq
        from kiosko_dq.ui import access, sidebar

        access.get_user()
        sidebar.render_sidebar()
        runpy.run_path(str(Path(kiosko_dq.__file__).parent.parent / "pages" / "profile.py"))

    return AppTest.from_function(run_page, default_timeout=60).run()


def get_page_text(page):
    assert not page.exception
    return "\n".join(element.value for element in [*page.subheader, *page.text])


def test_the_page_opens_on_the_sample_with_its_key_and_its_orphan(page):
    assert "Found: 1 repeated id, 1 missing cell, 1 orphan row." in get_page_text(page)
    assert "order_id is not a key: 12 rows, 11 distinct keys, 1 extra row." in get_page_text(page)


def test_any_columns_can_be_tested_as_a_key(page):
    page.multiselect[0].select("order_ts").run()
    assert "order_id + order_ts is a key" in get_page_text(page)


def test_a_file_with_no_contract_is_profiled_and_its_question_can_be_answered(page):
    data = "ref,sold\n" + "".join(
        f"r{day},{day % 12 + 1:02}/{day // 12 + 1:02}/2026\n" for day in range(30)
    )
    page.sidebar.file_uploader[0].upload("other.csv", data.encode()).run()
    assert "sold is ambiguous" in get_page_text(page)
    next(button for button in page.button if button.label == "Month first").click().run()
    assert "sold runs from 2026-01-01 to 2026-12-02." in get_page_text(page)


def test_a_reference_table_lists_every_orphan_and_stays_with_its_file(page):
    day = "ref,colour\n" + "".join(f"r{number},c{number}\n" for number in range(80))
    page.sidebar.file_uploader[0].upload("one.csv", day.encode()).run()
    page.main.file_uploader[0].upload("colours.csv", b"colour,n\nc1,1\n").run()
    assert "79 values that colours.csv does not know" in get_page_text(page)
    assert 79 in [len(table.value) for table in page.dataframe]
    page.sidebar.file_uploader[0].upload("two.csv", b"ref,size\nr1,S\n").run()
    assert "colours.csv" not in get_page_text(page)


def test_the_key_test_counts_only_the_rows_that_have_the_key(page):
    page.sidebar.file_uploader[0].upload("one.csv", b"ref_id,size\nr1,S\n,M\nr2,L\n").run()
    page.multiselect[0].set_value(["ref_id"]).run()
    assert {metric.label: metric.value for metric in page.metric}["Rows tested"] == "2"
    assert "Not tested: 1 row in which the key is missing." in get_page_text(page)


def test_the_page_names_the_files_of_another_source_that_it_leaves_out():
    menu_sales = (SAMPLES_DIRECTORY / "qsr_pos" / "clean_2026-08-10.csv").read_text("utf-8")
    session = AppSession().upload_all([("kiosk.csv", HEADER + SALE), ("menu.csv", menu_sales)])
    text = session.open_page("profile").text
    assert "covers 1 of the 2 uploaded files" in text
    assert "those of another source: menu.csv" in text
