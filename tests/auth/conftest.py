"""The middleware in this process, in front of an app that answers every request with data."""

from urllib.parse import urlsplit

import httpx2
import pytest
from starlette.responses import Response
from starlette.testclient import TestClient
from starlette.websockets import WebSocket, WebSocketDisconnect

from kiosko_dq.auth.middleware import AuthMiddleware
from kiosko_dq.auth.sessions import USER_HEADER
from tests.auth.oidc_provider import OidcProvider
from tests.ui.streamlit_options import override_options

DASHBOARD_URL = "https://dq.example.com"


class UnprotectedApp:
    """Stands in for Streamlit. Its WebSocket sends the user header, then answers each message."""

    def __init__(self):
        self.received_messages = []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            await Response("data")(scope, receive, send)
            return
        websocket = WebSocket(scope, receive, send)
        await websocket.accept()
        await websocket.send_text(websocket.headers[USER_HEADER])
        async for message in websocket.iter_bytes():
            self.received_messages.append(message)
            await websocket.send_bytes(b"data")


class BrowserClient(TestClient):
    """One browser's cookies. It calls the middleware directly, and opens no socket to `url`."""

    def __init__(self, middleware, url, provider):
        super().__init__(middleware, url, follow_redirects=False, headers={"Accept": "text/html"})
        self.url = url
        self.provider = provider

    def start_sign_in(self, account, link=""):
        """Return the callback URL to which the provider redirects the browser."""
        self.provider.account = account
        provider_url = self.get("/auth/login", params={"next": link}).headers["location"]
        assert urlsplit(provider_url).hostname == "127.0.0.1"
        return httpx2.get(provider_url).headers["location"]

    def sign_in(self, account, link=""):
        return self.get(self.start_sign_in(account, link))

    def open_websocket(self, **headers):
        url = f"{self.url.replace('http', 'ws', 1)}/_stcore/stream"
        return self.websocket_connect(url, headers={"Accept": "*/*", **headers})

    def get_user(self, **headers):
        """Return the user as a page would see them, or None if the WebSocket is refused."""
        try:
            with self.open_websocket(**headers) as websocket:
                return websocket.receive_json()
        except WebSocketDisconnect:
            return None


@pytest.fixture(scope="session")
def provider():
    with OidcProvider().run() as oidc_provider:
        yield oidc_provider


@pytest.fixture
def secrets_path(tmp_path):
    """The path of the dashboard's secrets file, which does not exist yet."""
    path = tmp_path / "secrets.toml"
    with (
        override_options(address="127.0.0.1", allowedHosts=["localhost"]),
        override_options("secrets", files=[str(path)]),
    ):
        yield path


@pytest.fixture
def dashboard():
    return UnprotectedApp()


@pytest.fixture
def make_client(secrets_path, provider, dashboard):
    """Each call returns another browser at the same dashboard."""
    middleware = AuthMiddleware(dashboard)
    return lambda url=DASHBOARD_URL: BrowserClient(middleware, url, provider)


@pytest.fixture
def configure_sign_in(secrets_path, provider):
    def write_secrets(vendor="google", url=DASHBOARD_URL, **access_lists):
        secrets_path.write_text(provider.build_secrets(vendor, url, **access_lists))

    return write_secrets
