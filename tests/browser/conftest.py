"""Real servers on loopback, and a real Chromium that can reach nothing else."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.driver import DEFAULT_VIEWPORT, PAGES, BrowserTab, DashboardServer

NO_BACKGROUND_TRAFFIC_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-pings",
]
# Playwright's own way to refuse requests would turn the browser's cache off.
LOOPBACK_ONLY_FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]
# Most of these tests' time is Chromium's, spent on a page that lives for seconds.
SPEED_FLAGS = [
    "--force-prefers-reduced-motion",
    "--js-flags=--no-opt --no-maglev --min-semi-space-size=64 --initial-old-space-size=512",
]


@pytest.fixture(scope="session")
def chromium_path():
    # The headless shell has no window to draw, and is a sixth quicker.
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        abort = pytest.fail if os.environ.get("CI") else pytest.skip
        abort("The browser tests need Chromium on the PATH.")
    return path


# Playwright keeps an event loop running, which tests in other packages must not inherit.
@pytest.fixture(scope="package")
def browser(chromium_path):
    with sync_playwright() as playwright:
        flags = NO_BACKGROUND_TRAFFIC_FLAGS + LOOPBACK_ONLY_FLAGS + SPEED_FLAGS
        yield playwright.chromium.launch(executable_path=chromium_path, args=flags)


@pytest.fixture(scope="package")
def shared_tab(browser):
    """Loading a page starts a new session anyway, and takes half the time with a warm cache."""
    return BrowserTab(browser)


@pytest.fixture(scope="package")
def server(chromium_path, tmp_path_factory):
    server = DashboardServer(tmp_path_factory.mktemp("server"))
    with server.run(STREAMLIT_RUNNER_POST_SCRIPT_GC="false"):
        yield server


@pytest.fixture
def open_dashboard(browser, server, shared_tab):
    """Returns a function that opens a page in a new session, by default in the shared tab.

    Each test starts with nothing saved. It fails if the server logs an exception or a page requests
    anything beyond loopback.
    """
    extra_tabs = []

    def open_tab(path="", *, in_new_browser=False, viewport=DEFAULT_VIEWPORT):
        tab = shared_tab
        if in_new_browser:
            tab = BrowserTab(browser)
            extra_tabs.append(tab)
        tab.page.set_viewport_size(viewport)
        tab.open_url(f"{server.url}/{path}")
        expect(tab.main.get_by_role("heading", level=1)).to_have_text(PAGES[path.partition("?")[0]])
        return tab

    shutil.rmtree(server.home, ignore_errors=True)
    log_offset = len(server.log_path.read_text())
    yield open_tab
    shared_tab.page.goto(f"{server.url}/_stcore/health")
    shared_tab.page.evaluate("localStorage.clear()")
    shared_tab.page.emulate_media(color_scheme="light")
    for tab in extra_tabs:
        tab.page.context.close()
    outside_requests = [url for tab in (shared_tab, *extra_tabs) for url in tab.outside_requests]
    shared_tab.outside_requests.clear()
    assert outside_requests == []
    log = server.log_path.read_text()[log_offset:]
    assert "Traceback" not in log
    assert "Uncaught app execution" not in log
