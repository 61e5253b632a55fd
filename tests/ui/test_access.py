"""What each role is offered on the pages."""

import pytest

from app import PAGES
from kiosko_dq.auth.sessions import User
from kiosko_dq.ui import access
from tests.ui.app_session import AppSession


@pytest.fixture
def start_session_as(monkeypatch):
    def start_session(name, *, is_analyst):
        monkeypatch.setattr(access, "get_user", lambda: User(name, is_analyst=is_analyst))
        return AppSession()

    return start_session


def get_enabled_labels(widgets):
    return {widget.label for widget in widgets if not widget.disabled}


def test_viewer_is_offered_no_upload_no_change_and_only_the_report(start_session_as):
    session = start_session_as("max@example.com", is_analyst=False)
    button_labels = set()
    download_labels = set()
    for page in PAGES:
        assert not session.open_page(page).app.file_uploader
        button_labels |= get_enabled_labels(session.app.button)
        download_labels |= get_enabled_labels(session.app.get("download_button"))
    change_prefixes = ("Save", "Draft", "Load", "Also a normal", "Delete", "Replace")
    assert [label for label in button_labels if label.startswith(change_prefixes)] == []
    assert "Sign out" in button_labels
    assert download_labels == {"Report"}


def test_approval_records_the_analyst(start_session_as):
    session = start_session_as("ana@example.com", is_analyst=True)
    session.open_page("baseline").click("Also a normal price")
    assert any("ana@example.com" in table.value.to_string() for table in session.app.dataframe)
