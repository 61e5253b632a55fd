"""The OpenID Connect flow, against a provider on loopback."""

import html
import re
import time
from types import SimpleNamespace

import httpx2
import pytest
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

from kiosko_dq.auth import sessions, websocket
from tests.auth.oidc_provider import (
    ANALYST_GROUP_ID,
    CLIENT_SECRET,
    GROUP_OVERAGE_CLAIMS,
    UNLISTED_OBJECT_ID,
    VIEWER_OBJECT_ID,
    make_entra_account,
    make_google_account,
    make_okta_account,
)

# An expected user is a display name and whether they are an analyst. None means no access.
ANA = ("ana@example.com", True)
MAX = ("max@example.com", False)
BO_IN_ENTRA = (f"bo@example.com ({UNLISTED_OBJECT_ID})", True)
ACCOUNT_CASES = {
    "google, verified": (make_google_account("ANA"), ANA),
    "google, a viewer": (make_google_account("max"), MAX),
    "google, unverified": (make_google_account("ana", email_verified="false"), None),
    "google, part of an address": (make_google_account("na"), None),
    "google, an address that looks like a role": (
        make_google_account("eve", email="role:Analyst"),
        None,
    ),
    "google, claims that only Entra ID can give": (
        make_google_account(
            "ana", email_verified=False, xms_edov=True, oid=VIEWER_OBJECT_ID, tid="google"
        ),
        None,
    ),
    "okta, verified at the userinfo endpoint": (make_okta_account("ana"), ANA),
    "okta, unverified": (make_okta_account("ana", email_verified=False), None),
    "okta, another address is verified": (make_okta_account("ana", email="eve@example.com"), None),
    "okta, the userinfo of another subject": (make_okta_account("ana", sub="00ueve"), None),
    "okta, by group": (
        make_okta_account("bo", groups=["Everyone", "DQ analysts"]),
        ("bo@example.com", True),
    ),
    "okta, a group name in another case": (make_okta_account("bo", groups=["dq analysts"]), None),
    "entra, an address that anyone can set": (make_entra_account("ana"), None),
    "entra, an unverified domain": (make_entra_account("ana", xms_edov=False), None),
    "entra, a verified domain": (make_entra_account("ana", xms_edov=True), ANA),
    "entra, by role": (make_entra_account("bo", roles=["Analyst"]), BO_IN_ENTRA),
    "entra, by group object id": (make_entra_account("bo", groups=[ANALYST_GROUP_ID]), BO_IN_ENTRA),
    "entra, by role with too many groups": (
        make_entra_account("bo", roles=["Analyst"], **GROUP_OVERAGE_CLAIMS),
        BO_IN_ENTRA,
    ),
    "entra, by id": (
        make_entra_account("ana", oid=VIEWER_OBJECT_ID),
        (f"ana@example.com ({VIEWER_OBJECT_ID})", False),
    ),
}


@pytest.mark.parametrize("case", ACCOUNT_CASES)
def test_only_claims_that_a_user_cannot_set_grant_a_role(configure_sign_in, make_client, case):
    account, expected_user = ACCOUNT_CASES[case]
    configure_sign_in(vendor=case.partition(",")[0])
    client = make_client()
    client.sign_in(account)
    user = client.get_user()
    assert (user and (user["name"], user["is_analyst"])) == expected_user
    assert client.get("/").status_code == (200 if expected_user else 403)


@pytest.mark.parametrize("claims", [GROUP_OVERAGE_CLAIMS, {"hasgroups": True}])
def test_group_overage_is_given_as_the_reason(configure_sign_in, make_client, claims):
    configure_sign_in("entra")
    client = make_client()
    client.sign_in(make_entra_account("bo", **claims))
    page = client.get("/").text
    assert "more than 200 groups" in page
    assert f"<pre>id:{UNLISTED_OBJECT_ID}</pre>" in page
    assert "verified" not in page


def test_unverified_address_is_mentioned_only_if_addresses_are_listed(
    configure_sign_in, make_client
):
    configure_sign_in("entra")
    client = make_client()
    client.sign_in(make_entra_account("bo"))
    assert "has not verified your address" in client.get("/").text
    configure_sign_in("entra", analysts=["role:Analyst"], viewers=["role:Viewer"])
    page = client.get("/").text
    assert "You are not on the list." in page
    assert "verified" not in page


@pytest.mark.parametrize(
    "claim", [{"aud": "another"}, {"iss": "another"}, {"nonce": "old"}, {"exp": 1}], ids=str
)
def test_token_for_another_attempt_is_refused(configure_sign_in, make_client, claim):
    configure_sign_in()
    client = make_client()
    assert "did not work" in client.sign_in(make_google_account("ana", **claim)).text
    assert client.get_user() is None


def test_attempt_cannot_be_finished_in_another_browser(configure_sign_in, make_client):
    configure_sign_in()
    callback_url = make_client().start_sign_in(make_google_account("ana"))
    other_client = make_client()
    assert "begun in another browser" in other_client.get(callback_url).text
    assert other_client.get_user() is None


def test_provider_errors_are_shown(configure_sign_in, secrets_path, make_client):
    configure_sign_in()
    assert "access_denied" in make_client().sign_in(None).text
    secrets_path.write_text(secrets_path.read_text().replace(CLIENT_SECRET, "x"))
    assert "invalid_client" in make_client().sign_in(make_google_account("ana")).text
    configure_sign_in("common")
    assert "your own Entra ID tenant" in make_client().get("/auth/login").text


def test_claims_are_escaped_in_notices(configure_sign_in, make_client):
    configure_sign_in()
    client = make_client()
    client.sign_in(make_google_account("<img src=x>"))
    assert "&lt;img src=x&gt;@example.com" in client.get("/").text


def test_two_tabs_each_return_to_their_own_link(configure_sign_in, make_client, provider):
    configure_sign_in()
    client = make_client()
    provider.account = make_google_account("max")
    links = [
        "https://dq.example.com/?day=2026-08-14&store=S%26+4",
        "https://dq.example.com/history",
    ]
    pages = [client.get(link).text for link in links]
    sign_in_urls = [html.unescape(re.search('href="(.*?)"', page)[1]) for page in pages]
    provider_urls = [client.get(url).headers["location"] for url in sign_in_urls]
    callback_urls = [httpx2.get(url).headers["location"] for url in provider_urls]
    assert [client.get(url).headers["location"] for url in callback_urls] == links


@pytest.mark.parametrize(
    "link", ["//example.org", "https://example.org", "@example.org", "\\a.org"]
)
def test_link_never_redirects_to_another_site(configure_sign_in, make_client, link):
    configure_sign_in()
    redirect_url = make_client().sign_in(make_google_account("ana"), link).headers["location"]
    assert redirect_url.startswith("https://dq.example.com/")


def test_session_cookie_is_http_only_and_secure(configure_sign_in, make_client):
    configure_sign_in()
    cookie = make_client().sign_in(make_google_account("ana")).headers.get_list("set-cookie")[0]
    assert cookie.startswith("__Host-")
    assert {"HttpOnly", "Secure", "SameSite=lax", "Max-Age=36000"} <= {*cookie.split("; ")}


def test_sign_out_revokes_a_copied_cookie_but_no_other_session(configure_sign_in, make_client):
    configure_sign_in()
    client = make_client()
    client.sign_in(make_google_account("ana"))
    second_device = make_client()
    second_device.sign_in(make_google_account("ana"))
    cookie_copy = make_client()
    cookie_copy.cookies.update(client.cookies)
    assert cookie_copy.get_user()
    client.get("/auth/logout")
    assert cookie_copy.get_user() is None
    assert second_device.get_user()


def test_second_sign_in_in_one_browser_ends_the_first(configure_sign_in, make_client):
    configure_sign_in()
    client = make_client()
    second_callback_url = client.start_sign_in(make_google_account("max"))
    client.sign_in(make_google_account("ana"))
    cookie_copy = make_client()
    cookie_copy.cookies.update(client.cookies)
    client.get(second_callback_url)
    assert cookie_copy.get_user() is None
    assert client.get_user()["name"] == "max@example.com"


@pytest.mark.parametrize("cause", ["sign-out", "expiry", "unlisted", "another provider"])
def test_revoked_tab_is_reloaded_and_its_next_click_is_dropped(
    configure_sign_in, make_client, dashboard, monkeypatch, cause
):
    monkeypatch.setattr(websocket, "_RELOAD_DELAY_SECONDS", 0)
    configure_sign_in()
    client = make_client()
    client.sign_in(make_google_account("max"))
    signed_in_at = time.time()

    def advance_clock(hours):
        clock = SimpleNamespace(time=lambda: signed_in_at + hours * 3_600)
        monkeypatch.setattr(sessions, "time", clock)

    revoke_access = {
        "sign-out": lambda: client.get("/auth/logout"),
        "expiry": lambda: advance_clock(10.1),
        "unlisted": lambda: configure_sign_in(viewers=[]),
        "another provider": lambda: configure_sign_in("okta"),
    }[cause]
    with client.open_websocket() as tab:
        tab.receive_json()
        advance_clock(9.9)
        tab.send_bytes(b"click")
        assert tab.receive_bytes() == b"data"
        revoke_access()
        tab.send_bytes(b"click")
        assert ForwardMsg.FromString(tab.receive_bytes()).WhichOneof("type") == "auth_redirect"
        assert tab.receive()["type"] == "websocket.close"
    assert len(dashboard.received_messages) == 1
    assert client.get_user() is None
