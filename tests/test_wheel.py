"""The wheel, installed in a new environment and run from an unrelated directory."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from tests.sales import ROOT, S04

pytestmark = pytest.mark.skipif(
    not os.environ.get("CI"), reason="It installs every dependency anew. Set CI=true to run it."
)


def test_the_wheel_serves_and_checks_like_the_checkout(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    scripts = tmp_path / "env" / Path(sys.executable).parent.name
    subprocess.run([scripts / "pip", "install", "-q", *tmp_path.glob("*.whl")], check=True)
    assert list((tmp_path / "env").rglob("kiosko_dq/py.typed"))
    shutil.copy(S04, tmp_path / "day.csv")

    def run_json(*arguments):
        command = [scripts / "kiosko-dq", *arguments, "day.csv", "--json"]
        return json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE).stdout)

    assert run_json("check", "--report", "day.html")["accepted"] == 7
    assert "58.80" in (tmp_path / "day.html").read_text("utf-8")
    assert run_json("profile")["rows"] == 12

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    # Were its settings missing, it must still not listen beyond loopback.
    command = [scripts / "kiosko-dq", "app", "--port", str(port), "--address", "127.0.0.1"]
    headless = os.environ | {"STREAMLIT_SERVER_HEADLESS": "true"}
    with (
        subprocess.Popen(command, cwd=tmp_path, env=headless) as server,
        sync_playwright() as playwright,
    ):
        try:
            wait_until_healthy(address)
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            )
            page = browser.new_page()
            page.goto(address)
            expect(page.get_by_text("7 of 12 rows are usable")).to_be_visible(timeout=90_000)
            # Both come from the packaged settings: the upload limit, and the theme's blue.
            expect(page.get_by_text("1GB per file").first).to_be_visible()
            save = page.get_by_role("button", name="Save run")
            expect(save).to_have_css("background-color", "rgb(31, 102, 184)")
            page.goto(f"{address}/retransmissions")
            expect(page.get_by_text("1 resend")).to_be_visible(timeout=60_000)
        finally:
            server.terminate()


def wait_until_healthy(address):
    for _ in range(240):
        try:
            return urllib.request.urlopen(f"{address}/_stcore/health").close()
        except OSError:
            time.sleep(0.5)
    raise TimeoutError(address)
