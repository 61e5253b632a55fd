"""Which requests are authorized, and what the others are told."""

import os
import re
from unittest.mock import MagicMock

import pytest
from streamlit.web.server.starlette.starlette_app import create_streamlit_routes

from kiosko_dq.auth import startup
from kiosko_dq.auth.sessions import LOCAL_USER, USER_HEADER
from tests.auth.oidc_provider import CLIENT_ID, CLIENT_SECRET, make_google_account
from tests.ui.streamlit_options import override_options

LOCALHOST = "http://localhost:8501"
PUBLIC_ROUTES = ["/_stcore/health"]
SIGN_IN_ROUTES = ["/auth/login", "/auth/logout", "/oauth2callback"]
USER_ROUTES = [
    "",
    "/_stcore/host-config",
    "/_stcore/stream",
    "/_stcore/upload_file/{session_id}/{file_id}",
    "/media/{file_id:path}",
]
UNUSED_ROUTES = [
    "/_stcore/agent/interact",
    "/_stcore/agent/mcp",
    "/_stcore/agent/openapi.json",
    "/_stcore/bidi-components/{path:path}",
    "/_stcore/metrics",
    "/_stcore/script-health-check",
    "/app/static/{path:path}",
    "/component/{path:path}",
]


def collect_status_codes(client, routes):
    paths = [re.sub("{.*?}", "x", route) or "/" for route in routes]
    methods = ("GET", "HEAD", "PUT", "POST", "DELETE", "OPTIONS")
    return {client.request(method, path).status_code for path in paths for method in methods}


def test_every_streamlit_route_is_classified(secrets_path):
    with override_options(enableStaticServing=True, scriptHealthCheckEnabled=True):
        routes = create_streamlit_routes(MagicMock())
    expected = {*PUBLIC_ROUTES, *SIGN_IN_ROUTES, *USER_ROUTES, *UNUSED_ROUTES}
    assert {route.path for route in routes} == expected


def test_anonymous_client_is_refused_on_every_route(configure_sign_in, make_client):
    configure_sign_in()
    client = make_client()
    routes = [*USER_ROUTES, *UNUSED_ROUTES, "/history", "/a-new-route"]
    assert collect_status_codes(client, routes) == {401}
    assert client.get_user() is None
    assert client.get("/_stcore/health", headers={"Host": "pod"}).status_code == 200


def test_unlisted_user_is_refused_on_every_route(configure_sign_in, make_client):
    configure_sign_in()
    client = make_client()
    client.sign_in(make_google_account("eve"))
    assert collect_status_codes(client, [*USER_ROUTES, *UNUSED_ROUTES]) == {403}
    assert "<pre>eve@example.com</pre>" in client.get("/").text


def test_unused_routes_are_refused_even_to_an_analyst(make_client):
    assert collect_status_codes(make_client(LOCALHOST), UNUSED_ROUTES) == {403}


@pytest.mark.parametrize(
    "options",
    [{"address": "0.0.0.0"}, {"address": None}, {"allowedHosts": ["dq.example.com"]}],
    ids=str,
)
def test_non_local_server_without_sign_in_shows_only_a_notice(make_client, options):
    client = make_client(LOCALHOST)
    with override_options(**options):
        routes = [*USER_ROUTES, *UNUSED_ROUTES, *SIGN_IN_ROUTES]
        assert collect_status_codes(client, routes) == {401}
        assert client.get_user() is None
        assert "has no sign-in" in client.get("/").text
        assert "has no sign-in" in startup.build_startup_message()


@pytest.mark.parametrize(
    "header",
    [
        {"Host": "dq.example.com"},
        {"Host": "["},
        {"X-Forwarded-For": "192.0.2.1"},
        {"Origin": "https://dq.example.com"},
        {"Referer": "https://dq.example.com/"},
    ],
    ids=str,
)
def test_local_server_refuses_a_proxy_or_another_host_name(make_client, header):
    client = make_client(LOCALHOST)
    assert client.get_user()["is_analyst"]
    assert client.get_user(**header) is None
    response = client.get("/_stcore/host-config", headers={"Accept": "*/*", **header})
    assert response.status_code == 401
    assert "has no sign-in" in response.json()


def test_link_from_another_site_opens_on_localhost(make_client):
    response = make_client(LOCALHOST).get("/", headers={"Referer": "https://wiki.example.com/"})
    assert response.is_success


def test_deleting_the_secrets_file_does_not_disable_sign_in(
    configure_sign_in, secrets_path, make_client
):
    configure_sign_in(url=LOCALHOST)
    assert make_client(LOCALHOST).get_user() is None
    secrets_path.unlink()
    assert make_client(LOCALHOST).get_user() is None


def test_replacing_the_secrets_file_with_an_older_one_removes_an_analyst(
    configure_sign_in, secrets_path, make_client
):
    configure_sign_in()
    client = make_client()
    client.sign_in(make_google_account("ana"))
    assert client.get_user()["is_analyst"]
    replacement = secrets_path.with_name("backup.toml")
    replacement.write_text(secrets_path.read_text().replace("ana@", "amy@"))
    os.utime(replacement, (1, 1))
    replacement.replace(secrets_path)
    assert client.get_user() is None


def test_client_cannot_set_the_user_header(configure_sign_in, make_client):
    configure_sign_in()
    forged_header = {USER_HEADER: LOCAL_USER.to_header()}
    assert make_client().get_user(**forged_header) is None
    viewer = make_client()
    viewer.sign_in(make_google_account("max"))
    assert viewer.get_user(**forged_header)["is_analyst"] is False


def test_another_origin_cannot_use_a_session(configure_sign_in, make_client):
    configure_sign_in()
    client = make_client()
    client.sign_in(make_google_account("ana"))
    assert client.get_user(Origin="https://shop.example.com") is None
    client.get("/auth/logout", headers={"Sec-Fetch-Site": "cross-site"})
    assert client.get_user(Origin="https://dq.example.com")


def test_proxy_that_drops_the_host_header_is_reported(configure_sign_in, make_client):
    configure_sign_in()
    page = make_client(LOCALHOST).get("/history?store=S04").text
    assert "must pass on the Host header" in page
    assert 'href="https://dq.example.com/history?store=S04"' in page


def test_proxy_that_drops_websockets_is_reported_until_the_next_page_load(make_client):
    client = make_client(LOCALHOST)
    script_headers = {"Accept": "*/*"}
    client.get("/_stcore/stream", headers=script_headers)
    assert "WebSockets" in client.get("/_stcore/host-config", headers=script_headers).json()
    client.get("/")
    assert client.get("/_stcore/host-config", headers=script_headers).is_success


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_reason"),
    [
        ("[access]", "[access", "secrets.toml is not valid TOML"),
        ("client_id", "clientid", "KIOSKO_DQ_CLIENT_ID"),
        ("/oauth2callback", "/", "redirect_uri must have the form"),
        ("[access]", "[access]\nsign_in_hours = 0", "sign_in_hours must be"),
        ("[access]", "[access]\nsign_in_hours = 'a day'", "sign_in_hours must be"),
    ],
)
def test_invalid_settings_stop_startup_and_close_a_running_dashboard(
    secrets_path, provider, make_client, capsys, valid_text, invalid_text, expected_reason
):
    secrets = provider.build_secrets("google", LOCALHOST)
    secrets_path.write_text(secrets.replace(valid_text, invalid_text))
    response = make_client(LOCALHOST).get("/")
    assert response.status_code == 503
    assert expected_reason in response.text
    assert CLIENT_SECRET not in response.text
    with pytest.raises(SystemExit, match="2"):
        startup.build_middleware()
    assert expected_reason in capsys.readouterr().err


def test_directory_in_place_of_the_secrets_file_is_reported(secrets_path, make_client):
    secrets_path.mkdir()
    assert "secrets.toml cannot be read" in make_client(LOCALHOST).get("/").text


def test_environment_variables_alone_configure_sign_in(monkeypatch, provider, make_client):
    for name, value in {
        "REDIRECT_URI": "https://dq.example.com/oauth2callback",
        "CLIENT_ID": CLIENT_ID,
        "CLIENT_SECRET": CLIENT_SECRET,
        "SERVER_METADATA_URL": provider.get_metadata_url("google"),
        "ANALYSTS": "bo@example.com, cy@example.com",
        "SIGN_IN_HOURS": "1.5",
    }.items():
        monkeypatch.setenv(f"KIOSKO_DQ_{name}", value)
    client = make_client()
    assert "lasts 1.5 hours" in client.get("/").text
    client.sign_in(make_google_account("cy"))
    assert client.get_user()["is_analyst"]
