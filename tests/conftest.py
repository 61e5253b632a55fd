import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import settings

import kiosko_dq
from tests.sales import NEXT_MORNING, write_csv
from tests.services.shop import Shop, make_contract_file

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def flushed(monkeypatch):
    """Replace `os.fsync`, which is slow, and return the inodes that it is called for."""
    inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.append(os.fstat(descriptor).st_ino))
    return inodes


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Give each test its own empty home directory, and no notification address."""
    monkeypatch.setenv("KIOSKO_DQ_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("KIOSKO_DQ_NOTIFY", raising=False)
    return tmp_path / "home"


@pytest.fixture
def check(tmp_path):
    """Return a function that checks rows as a CSV file that arrived the next morning."""

    def check_rows(rows, contract="kiosko", **options):
        path = write_csv(tmp_path / "day.csv", rows)
        return kiosko_dq.check(path, contract, **{"as_of": NEXT_MORNING, **options})

    return check_rows


@pytest.fixture
def shop(home, tmp_path):
    return Shop(home, tmp_path / "inbox", make_contract_file())


@pytest.fixture
def alert_server():
    """A server on loopback that records each message, and rejects a path containing `refuse`."""
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(403 if "refuse" in self.path else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"json://bot:s3cret@127.0.0.1:{server.server_port}", messages
        server.shutdown()
