"""The real dashboard, started as the container starts it but on loopback, and under a base path."""

import io
import json
import re
import shutil
import tomllib
from contextlib import ExitStack, contextmanager

import openpyxl
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.auth.oidc_provider import CLIENT_SECRET, make_google_account
from tests.auth.protocol_client import ProtocolClient
from tests.browser.driver import DashboardServer, make_orders_csv
from tests.sales import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def make_day_csv(row_count, middle_store="S01"):
    """Return sales of store S01, except for row 10,000, which is a sale of `middle_store`."""
    rows = [
        f"A-{index:06},{middle_store if index == 10_000 else 'S01'},P001,1,0.55,2026-08-20 09:00:00"
        for index in range(row_count)
    ]
    return make_orders_csv(*rows)


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    server = DashboardServer(tmp_path_factory.mktemp("container"))
    server.url += "/dq"
    (server.directory / "tmp").mkdir()
    secrets = provider.build_secrets("google", server.url)
    server.write_secrets(secrets.replace(CLIENT_SECRET, "see the environment"))
    environment = dict(re.findall(r"^ENV (\w+)=(.*)", DOCKERFILE, re.M)) | {
        "KIOSKO_DQ_HOME": str(server.home),
        "KIOSKO_DQ_CLIENT_SECRET": CLIENT_SECRET,
        "STREAMLIT_SERVER_BASE_URL_PATH": "dq",
        "TMPDIR": str(server.directory / "tmp"),
    }
    command = json.loads(re.search("^CMD (.*)", DOCKERFILE, re.M)[1])
    assert command == ["app", "--address", "0.0.0.0"]
    with server.run("--address", "127.0.0.1", **environment):
        yield server
    assert "Traceback" not in server.log_path.read_text()


@pytest.fixture
def connect_as(server, provider):
    """Returns a function that opens a browser and signs in as `name`, or stays anonymous."""

    def connect(name=None):
        client = ProtocolClient(server.url)
        exit_stack.callback(client.close)
        if name:
            provider.account = make_google_account(name)
            client.get("/auth/login").raise_for_status()
        return client

    with ExitStack() as exit_stack:
        yield connect


def test_image_copies_what_the_wheel_needs_and_no_secrets():
    copy_lines = re.findall("^COPY (.*)", DOCKERFILE, re.M)
    copied_paths = {path for line in copy_lines for path in line.split()[:-1]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    metadata_files = {"pyproject.toml", "requirements.txt", "README.md", "LICENSE"}
    assert copied_paths == {*wheel["packages"], *wheel["force-include"], *metadata_files}


def test_container_recipe_mounts_the_secrets_directory():
    """A container keeps the old content of a mounted file after an editor replaces it."""
    working_directory = re.findall("^WORKDIR (.*)", DOCKERFILE, re.M)[-1]
    recipe = (ROOT / "docs/deploy.md").read_text("utf-8")
    mount_targets = re.findall(r'--volume "[^:"]+:([^:"]+):ro"', recipe)
    assert mount_targets == [f"{working_directory}/.streamlit"]


def test_disconnected_session_outlasts_a_default_sign_in():
    options = tomllib.loads((ROOT / ".streamlit/config.toml").read_text())
    assert options["server"]["disconnectedSessionTTL"] >= 10 * 3_600


def test_two_large_files_that_differ_in_one_cell_get_separate_downloads(connect_as):
    tabs = {
        store: connect_as("ana").open_tab().upload(make_day_csv(40_000, store))
        for store in ("S02", "S03")
    }
    urls = {store: tab.get_download_url("accepted_csv") for store, tab in tabs.items()}
    for store, tab in tabs.items():
        assert re.findall(",(S0[23]),", tab.client.get(urls[store]).text) == [store]


def test_download_is_served_only_to_the_session_that_requested_it(connect_as):
    analyst = connect_as("ana")
    analyst_tab = analyst.open_tab()
    url = analyst_tab.get_download_url("quarantine_csv")
    response = analyst.get(url)
    assert response.status_code == 200
    assert response.headers["cache-control"] == "no-store"
    assert response.headers["content-disposition"].endswith("orders_2026-08-14_quarantine.csv")
    viewer = connect_as("max")
    other_clients = (connect_as(), viewer, connect_as("ana"))
    assert [client.get(url).status_code for client in other_clients] == [401, 403, 403]

    viewer_tab = viewer.open_tab()
    assert [button.label for button in viewer_tab.list_elements("download_button")] == ["Report"]
    assert "7 of 12 rows are usable" in viewer.get(viewer_tab.get_download_url("Report")).text
    analyst_button = analyst_tab.find_element("download_button", "quarantine_csv")
    refusal = viewer_tab.request_download(analyst_button)
    assert refusal.deferred_file.url == ""
    assert "no longer available" in refusal.error_msg


def test_upload_is_accepted_only_into_an_analysts_own_tab(connect_as):
    def put_file(client, tab):
        url = tab.request_upload_urls().upload_url
        return client.put(url, files={"file": ("day.csv", "a")}).status_code

    analyst = connect_as("ana")
    viewer = connect_as("max")
    tab = analyst.open_tab()
    clients = (connect_as(), viewer, connect_as("ana"), analyst)
    assert [put_file(client, tab) for client in clients] == [401, 403, 403, 204]
    assert put_file(viewer, viewer.open_tab()) == 403


def test_tab_resumes_with_its_upload_only_under_its_own_sign_in(connect_as):
    analyst = connect_as("ana")
    tab = analyst.open_tab().upload(make_day_csv(3))
    tab.websocket.close()
    assert connect_as("max").open_tab(tab.session_id).session_id != tab.session_id
    resumed_tab = analyst.open_tab(tab.session_id)
    assert resumed_tab.session_id == tab.session_id
    assert "day.csv" in resumed_tab.text


def test_tab_can_neither_save_nor_download_after_sign_out(connect_as, server):
    analyst = connect_as("ana")
    tab = analyst.open_tab()
    other_tab = analyst.open_tab()
    url = tab.get_download_url("accepted_csv")
    cookies = dict(analyst.cookies)
    analyst.get("/auth/logout")
    analyst.cookies.clear()
    analyst.cookies.update(cookies)
    assert analyst.get(url).status_code == 401
    with pytest.raises(InvalidStatus, match="403"):
        analyst.open_tab()
    with pytest.raises(ConnectionClosed):
        tab.run_script({"id": tab.find_element("button", "Save run").id, "trigger_value": True})
    with pytest.raises(ConnectionClosed):
        other_tab.get_download_url("accepted_csv")
    assert not list(server.home.glob("runs/*"))


@contextmanager
def limit_file_size(server):
    process = psutil.Process(server.pid)
    soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (50_000, hard_limit))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, (soft_limit, hard_limit))


@contextmanager
def remove_temporary_directory(server):
    shutil.rmtree(server.directory / "tmp")
    try:
        yield
    finally:
        (server.directory / "tmp").mkdir()


@pytest.mark.skipif(
    not hasattr(psutil, "RLIMIT_FSIZE"), reason="It limits the file size of another process."
)
@pytest.mark.parametrize("break_disk", [limit_file_size, remove_temporary_directory])
def test_disk_errors_are_shown_and_the_tab_recovers(connect_as, server, break_disk):
    tab = connect_as("ana").open_tab().upload(make_day_csv(1_000))
    with break_disk(server):
        paths_before = set(server.directory.glob("tmp/**/*"))
        button = tab.find_element("download_button", "accepted_xlsx")
        download_error = tab.request_download(button).error_msg
        page_text = tab.upload(make_day_csv(30_000)).text
        assert set(server.directory.glob("tmp/**/*")) <= paths_before
    assert re.match(r"The download cannot be made: .*\(TMPDIR\)", download_error)
    assert re.search(r"Your file cannot be received: .*\(TMPDIR\)", page_text)
    url = tab.upload(make_day_csv(3)).get_download_url("accepted_xlsx")
    assert openpyxl.load_workbook(io.BytesIO(tab.client.get(url).content)).active.max_row == 4
    assert "Traceback" not in server.log_path.read_text()
