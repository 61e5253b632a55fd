"""Starts the dashboard, and drives it in a browser."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

TIMEOUT_SECONDS = 60
DEFAULT_VIEWPORT = {"width": 1500, "height": 1600}
SALES_UPLOADER = "Drop a day's sales"
HEADER = "order_id,store_id,product_id,quantity,unit_price,order_ts"
PAGES = {
    "": "Scorecard",
    "review": "Review",
    "profile": "Profile",
    "baseline": "Prices",
    "retransmissions": "Retransmissions",
    "history": "History",
    "reconciliation": "Reconciliation",
    "contract": "Contract",
}
_NOT_LOOPBACK = re.compile(r"^(?!https?://(localhost|127\.0\.0\.1):\d+/)(https?|wss?)://")

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


def make_orders_csv(*rows):
    return "\n".join([HEADER, *rows, ""])


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def run_server_process(command, port, log_path, **options):
    with log_path.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not _is_listening(port):
            assert process.poll() is None, log_path.read_text()
            assert time.monotonic() < deadline, "The server did not start."
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class DashboardServer:
    """The dashboard as a process, with its working directory, home and log in `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self.home = directory / "home"
        self.log_path = directory / "server.log"
        self.port = find_free_port()
        self.url = f"http://localhost:{self.port}"

    def write_secrets(self, text):
        """Replace secrets.toml with a rename, as many editors do."""
        draft_path = self.directory / ".streamlit" / "secrets.toml.new"
        draft_path.parent.mkdir(exist_ok=True)
        draft_path.write_text(text)
        draft_path.replace(draft_path.with_suffix(""))

    @contextmanager
    def run(self, *options, **variables):
        command = [sys.executable, "-m", "kiosko_dq", "app", "--port", str(self.port), *options]
        defaults = {"KIOSKO_DQ_HOME": str(self.home), "STREAMLIT_SERVER_HEADLESS": "true"}
        environment = os.environ | defaults | variables
        with run_server_process(
            command, self.port, self.log_path, cwd=self.directory, env=environment
        ) as process:
            self.pid = process.pid
            yield self


class BrowserTab:
    """One user's tab. Follow each action with `expect_text`, which waits for its result."""

    def __init__(self, browser, context=None):
        """By default the tab has a new browser context, and so shares no cookies."""
        if context is None:
            context = browser.new_context(viewport=DEFAULT_VIEWPORT, ignore_https_errors=True)
        self.page = context.new_page()
        self.page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        self.main = self.page.get_by_test_id("stMain")
        self.sidebar = self.page.get_by_test_id("stSidebar")
        self.dialog = self.page.get_by_role("dialog")
        self.outside_requests = []
        context.on("request", self._record_outside_request)

    def _record_outside_request(self, request):
        if _NOT_LOOPBACK.match(request.url):
            self.outside_requests.append(request.url)

    def open_url(self, url):
        self.page.goto(url)
        expect(self.main.get_by_role("heading", level=1)).to_be_visible()
        return self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.page.get_by_test_id("stApp")).to_have_attribute(
            "data-test-script-state", "notRunning"
        )
        expect(self.page.get_by_test_id("stException")).to_have_count(0)
        return self

    def expect_text(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)
        return self.wait_until_idle()

    def expect_no_text(self, *texts):
        for text in texts:
            expect(self.page.locator("body")).not_to_contain_text(text)
        return self

    def expect_row(self, *cells, within=None):
        """Wait for a row with `cells`, in an HTML table or a canvas table's accessible copy."""
        rows = (within or self.main).locator("tr")
        for cell in cells:
            cell_pattern = re.compile(f"^{re.escape(cell)}$".replace("/", r"\/"))
            rows = rows.filter(has=self.page.locator("td", has_text=cell_pattern))
        expect(rows.first).to_be_attached()
        return self

    def expect_metric(self, label, value):
        metric = self.main.get_by_test_id("stMetric").filter(has_text=label)
        expect(metric.get_by_test_id("stMetricValue")).to_have_text(value)
        return self

    def open_page(self, title):
        self.page.get_by_test_id("stTopNavLink").filter(has_text=title).last.click()
        expect(self.main.get_by_role("heading", level=1)).to_have_text(title)
        return self.wait_until_idle()

    def find_button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def click(self, name, within=None):
        self.find_button(name, within).click()
        return self

    def select_option(self, label, option):
        self.page.get_by_role("combobox", name=label).click()
        self.page.get_by_role("option", name=option).click()
        return self

    def enter_text(self, label, text):
        field = self.page.get_by_label(label, exact=True)
        field.fill(text)
        field.press("Enter")
        return self

    def upload(self, files, zone=SALES_UPLOADER):
        """Upload `files`, which maps names to their text or bytes."""
        payloads = [
            {
                "name": name,
                "mimeType": "text/csv",
                "buffer": data.encode() if isinstance(data, str) else data,
            }
            for name, data in files.items()
        ]
        uploader = self.page.get_by_test_id("stFileUploader").filter(has_text=zone)
        uploader.locator("input[type=file]").set_input_files(payloads)
        displayed_name = next(iter(files)) if len(files) == 1 else f"{len(files)} files"
        expect(self.sidebar).to_contain_text(f"✓ {displayed_name}")
        return self.wait_until_idle()

    def download(self, button):
        with self.page.expect_download() as download_info:
            button.click()
        return Path(download_info.value.path()).read_bytes()

    def download_rows(self, name, file_format="csv"):
        return self.download(
            self.page.locator(f".st-key-download_{name}_{file_format} button:visible")
        )

    def download_report(self):
        return self.download(self.main.get_by_role("button", name="Report")).decode()
