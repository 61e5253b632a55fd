import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from apprise.plugins.discord import NotifyDiscord

from kiosko_dq.export.notifications import send_notification


@pytest.fixture
def discord(monkeypatch):
    """Stands in for Discord on loopback, and refuses what is over its limit."""
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["content"]
            messages.append(text)
            self.send_response(400 if len(text) > 2_000 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setattr(NotifyDiscord, "notify_url", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield messages
        server.shutdown()


@pytest.mark.parametrize(
    ("options", "parts"), [("", 3), ("?overflow=upstream", 3), ("?overflow=truncate", 1)]
)
def test_an_alert_over_the_services_limit_arrives(discord, options, parts):
    lines = [f"{number:03}.csv: 7 of 12 rows are usable." for number in range(150)]
    assert send_notification(
        f"discord://{'1' * 24}/{'t' * 64}{options}", "A look", "\n".join(lines)
    )
    assert len(discord) == parts
    assert all(line in "".join(discord) for line in lines) == (parts > 1)
