"""Signing in and out in a real browser, behind nginx as the docs configure it."""

import os
import re
import shutil
import subprocess
import uuid

import pytest
from playwright.sync_api import expect

from tests.auth.oidc_provider import (
    ANALYST_GROUP_ID,
    GROUP_OVERAGE_CLAIMS,
    OidcProvider,
    make_entra_account,
    make_okta_account,
)
from tests.browser.driver import (
    BrowserTab,
    DashboardServer,
    find_free_port,
    make_orders_csv,
    run_server_process,
)
from tests.sales import ROOT

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{ access_log off; {temporary_paths} {site} }}
"""
CREATE_CERTIFICATE_COMMAND = (
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout dq.key -out dq.pem"
)
ONE_SALE_FILE = {"later.csv": make_orders_csv("A-1,S01,P001,1,0.55,2026-08-20 09:00:00")}


def run_https_proxy(server, port):
    nginx_path = shutil.which("nginx")
    if not nginx_path:
        abort = pytest.fail if os.environ.get("CI") else pytest.skip
        abort("This needs nginx on the PATH.")
    directory = server.directory
    subprocess.run(
        CREATE_CERTIFICATE_COMMAND.split(), cwd=directory, check=True, capture_output=True
    )
    site = re.search("```nginx(.*?)```", (ROOT / "docs/deploy.md").read_text("utf-8"), re.S)[1]
    site, listen_count = re.subn("listen .*", f"listen 127.0.0.1:{port} ssl;", site)
    assert listen_count == 1
    site = site.replace("/etc/ssl", str(directory)).replace(":8501", f":{server.port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary_paths = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    config = NGINX_CONFIG.format(temporary_paths=temporary_paths, site=site)
    (directory / "nginx.conf").write_text(config)
    command = [nginx_path, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    return run_server_process(command, port, directory / "nginx.log")


@pytest.fixture(scope="module")
def provider():
    with OidcProvider().run() as oidc_provider:
        yield oidc_provider


@pytest.fixture(scope="module")
def server(chromium_path, provider, tmp_path_factory):
    server = DashboardServer(tmp_path_factory.mktemp("team"))
    proxy_port = find_free_port()
    server.url = f"https://localhost:{proxy_port}"
    server.write_secrets(provider.build_secrets("okta", server.url))
    with run_https_proxy(server, proxy_port), server.run("--host", "dq.example.com"):
        yield server


@pytest.fixture
def sign_in(browser, server, provider):
    """Returns a function that opens `link` in a new browser and signs in as `account`."""
    tabs = []

    def open_and_sign_in(vendor, account, link=""):
        server.write_secrets(provider.build_secrets(vendor, server.url))
        provider.account = account
        tab = BrowserTab(browser)
        tabs.append(tab)
        tab.page.goto(f"{server.url}/{link}")
        expect_sign_in_page(tab).page.get_by_role("link", name="Sign in").click()
        return tab

    shutil.rmtree(server.home, ignore_errors=True)
    provider.signed_out_claims.clear()
    yield open_and_sign_in
    for tab in tabs:
        tab.page.context.close()
    assert [url for tab in tabs for url in tab.outside_requests] == []
    assert "Traceback" not in server.log_path.read_text()


def expect_sign_in_page(tab):
    expect(tab.page.get_by_text("Sign in to see the scorecards.")).to_be_visible()
    return tab.expect_no_text("7 of 12")


def test_analyst_saves_viewer_follows_a_link_and_sign_out_ends_every_tab(
    browser, server, provider, sign_in
):
    analyst = sign_in("okta", make_okta_account("ana")).expect_text("7 of 12")
    analyst.click("Save run").expect_text("Saved as run")
    analyst.upload(ONE_SALE_FILE).expect_text("later.csv")
    assert b"A-1" in analyst.download_rows("accepted")
    analyst.click("Save run").expect_text("Saved as run 2026-08-20")
    analyst.page.context.close()

    link = "?source=kiosko&day=2026-08-14&store=S04"
    viewer = sign_in("okta", make_okta_account("max"), link)
    viewer.expect_text("7 of 12", "by ana@example.com")
    expect(viewer.page).to_have_url(f"{server.url}/{link}")
    viewer.expect_no_text("Delete", "Check again", "Parquet", "Upload")

    other_tab = BrowserTab(browser, viewer.page.context)
    other_tab.open_url(f"{server.url}/{link}").expect_text("7 of 12")
    viewer.click("Sign out")
    expect_sign_in_page(viewer)
    assert [claims["sub"] for claims in provider.signed_out_claims] == ["00umax"]
    assert expect_sign_in_page(other_tab).page.url == f"{server.url}/{link}"


def test_member_of_200_groups_signs_in_by_object_id_and_signs_out(provider, sign_in):
    groups = [ANALYST_GROUP_ID, *(str(uuid.UUID(int=index)) for index in range(199))]
    tab = sign_in("entra", make_entra_account("bo", groups=groups)).expect_text("7 of 12")
    expect(tab.sidebar).to_contain_text("(analyst)")
    expect_sign_in_page(tab.click("Sign out"))
    assert [claims["groups"] for claims in provider.signed_out_claims] == [groups]


def test_member_of_too_many_groups_is_told_why_they_are_refused(sign_in):
    tab = sign_in("entra", make_entra_account("bo", **GROUP_OVERAGE_CLAIMS))
    expect(tab.page.get_by_text("more than 200 groups")).to_be_visible()
    tab.expect_no_text("verified", "7 of 12")


def test_replacing_the_secrets_file_closes_a_removed_analysts_tab(server, provider, sign_in):
    tab = sign_in("okta", make_okta_account("ana")).expect_text("7 of 12")
    server.write_secrets(provider.build_secrets("okta", server.url, analysts=["amy@example.com"]))
    expect(tab.page.get_by_text("You are not on the list.")).to_be_visible()
    tab.expect_no_text("7 of 12")
