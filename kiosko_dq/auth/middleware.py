"""Authorizes every request. A path that is not listed as public needs a signed-in user."""

from urllib.parse import SplitResult, quote, urlsplit

import streamlit as st
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit import runtime

from kiosko_dq.auth import config, notices, routes
from kiosko_dq.auth.config import AuthSettings, SettingsError, is_loopback
from kiosko_dq.auth.downloads import DOWNLOAD_PATH_PREFIX, DownloadStore
from kiosko_dq.auth.notices import Notice
from kiosko_dq.auth.sessions import LOCAL_USER, USER_HEADER, SessionStore, User
from kiosko_dq.auth.websocket import AuthenticatedWebSocket

# These hold no data: a container's health check, and Streamlit's own icons and scripts.
_PUBLIC_PATHS = ("/_stcore/health", "/favicon.png", "/manifest.json")
_STATIC_PATH_PREFIX = "/static/"
_WEBSOCKET_PATH = "/_stcore/stream"
_UPLOAD_PATH_PREFIX = "/_stcore/upload_file/"
_HOST_CONFIG_PATH = "/_stcore/host-config"
# Metrics, the agent API, components and static files: the dashboard uses none of them.
_UNUSED_PATH_PREFIXES = ("/_stcore/", "/component/", "/app/static/")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


class AuthMiddleware:
    """ASGI middleware that signs users in and passes only authorized requests to `app`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._session_store = SessionStore()
        self._download_store = DownloadStore()
        self._was_sign_in_configured = False
        self._users_without_websocket: set[User] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        # Only this middleware may say who the user is.
        scope["headers"] = _remove_headers(scope, USER_HEADER)
        request = HTTPConnection(scope)
        if scope["type"] == "websocket":
            await self._serve_websocket(request, receive, send)
        else:
            handler = await self._intercept_request(request) or self._app
            await handler(scope, receive, send)

    async def _intercept_request(self, request: HTTPConnection) -> Response | None:
        """Return the response to `request`, or None if Streamlit may answer it."""
        path = _get_path(request)
        if path in _PUBLIC_PATHS or path.startswith(_STATIC_PATH_PREFIX):
            return None
        settings = self._resolve_settings(request)
        if isinstance(settings, AuthSettings) and path in routes.HANDLERS:
            return await routes.HANDLERS[path](request, settings, self._session_store)
        user = self._authenticate(request)
        if isinstance(user, Notice):
            return user.to_response(request)
        if path.startswith(DOWNLOAD_PATH_PREFIX):
            return self._download_store.build_response(request, path, user)
        refusal = self._find_refusal(request, path, user)
        return refusal.to_response(request) if refusal else None

    def _find_refusal(self, request: HTTPConnection, path: str, user: User) -> Notice | None:
        """Return the notice that refuses `path` to a signed-in `user`, if it is refused."""
        if path.startswith(_UPLOAD_PATH_PREFIX):
            streamlit_session_id = path.removeprefix(_UPLOAD_PATH_PREFIX).partition("/")[0]
            may_upload = user.is_analyst and _is_session_owner(user, streamlit_session_id)
            return None if may_upload else notices.FORBIDDEN
        # A plain HTTP request for the WebSocket path means that a proxy dropped the upgrade. The
        # page shows nothing when its socket fails, but it does show why its next request failed.
        if path == _WEBSOCKET_PATH:
            self._users_without_websocket.add(user)
        elif notices.is_page_request(request):
            self._users_without_websocket.discard(user)
        if path in (_WEBSOCKET_PATH, _HOST_CONFIG_PATH):
            return notices.NO_WEBSOCKET if user in self._users_without_websocket else None
        return notices.FORBIDDEN if path.startswith(_UNUSED_PATH_PREFIXES) else None

    async def _serve_websocket(self, request: HTTPConnection, receive: Receive, send: Send) -> None:
        user = self._authenticate(request)
        if isinstance(user, Notice) or _get_path(request) != _WEBSOCKET_PATH:
            await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
            return
        # Host and Origin are already validated. Streamlit does not know the redirect_uri, so it
        # would validate them again, and would look up this machine's public address if in doubt.
        allowed_host = next(iter(st.get_option("server.allowedHosts")), "localhost")
        headers = [
            *_remove_headers(request.scope, "host", "origin"),
            (b"host", allowed_host.encode()),
            (USER_HEADER.encode(), user.to_header().encode()),
        ]
        websocket = AuthenticatedWebSocket(
            receive,
            send,
            user=user,
            authenticate=lambda: self._authenticate(request),
            download_store=self._download_store,
        )
        await self._app({**request.scope, "headers": headers}, websocket.receive, websocket.send)

    def _authenticate(self, request: HTTPConnection) -> User | Notice:
        """Return the user who sent `request`, or the notice that says why there is none."""
        settings = self._resolve_settings(request)
        if settings is None:
            return LOCAL_USER
        if isinstance(settings, Notice):
            return settings
        token = routes.get_session_token(request, settings)
        auth_session = self._session_store.find_session(token, settings)
        if not auth_session:
            return notices.build_sign_in_notice(settings, _get_link(request))
        # A browser also sends the cookie with requests that a sibling domain makes.
        origin = request.headers.get("origin", settings.url)
        if _normalize_origin(origin) != _normalize_origin(settings.url):
            return notices.FORBIDDEN
        user = auth_session.resolve_user(settings)
        return user or notices.build_not_listed_notice(settings, auth_session.identity)

    def _resolve_settings(self, request: HTTPConnection) -> AuthSettings | Notice | None:
        """Return the sign-in settings that apply to `request`, or the notice that refuses it.

        The result is None for a request from this machine to a dashboard that needs no sign-in.
        """
        try:
            settings = config.load_settings()
        except SettingsError as error:
            return notices.build_misconfiguration_notice(str(error))
        if not settings:
            # A secrets file that disappears must not turn authentication off.
            if self._was_sign_in_configured:
                return notices.NO_SIGN_IN
            is_local = config.is_local_only() and _is_local_request(request)
            return None if is_local else notices.NO_SIGN_IN
        self._was_sign_in_configured = True
        if _get_hostname(request) != _split_url(settings.url).hostname:
            return notices.build_wrong_host_notice(settings, _get_link(request))
        return settings


def _remove_headers(scope: Scope, *names: str) -> list[tuple[bytes, bytes]]:
    """Return the headers of `scope` without those that have one of the lower-case `names`."""
    encoded_names = [name.encode() for name in names]
    return [(name, value) for name, value in scope["headers"] if name not in encoded_names]


def _is_local_request(request: HTTPConnection) -> bool:
    """Check the headers, because a proxy on this machine also connects from loopback."""
    if any(name in request.headers for name in _PROXY_HEADERS):
        return False
    # Any site may link to a page, so the referrer of a page request is not checked.
    url_headers = ("origin",) if notices.is_page_request(request) else ("origin", "referer")
    urls = [request.headers[name] for name in url_headers if name in request.headers]
    hostnames = [_get_hostname(request), *(_split_url(url).hostname for url in urls)]
    return all(map(is_loopback, hostnames))


def _is_session_owner(user: User, streamlit_session_id: str) -> bool:
    client = runtime.get_instance().get_client(streamlit_session_id)
    context = client.client_context if client else None
    return context is not None and (USER_HEADER, user.to_header()) in context.headers


def _get_path(request: HTTPConnection) -> str:
    """Return the path of `request` without the dashboard's base path."""
    return str(request.scope["path"]).removeprefix(config.get_base_path())


def _get_link(request: HTTPConnection) -> str:
    """Return the path and query string to which the user returns after signing in."""
    path = quote(_get_path(request))
    query = request.scope["query_string"].decode("latin-1")
    return f"{path}?{query}" if query else path


def _get_hostname(request: HTTPConnection) -> str | None:
    return _split_url(f"//{request.headers.get('host', '')}").hostname


def _normalize_origin(url: str) -> tuple[str, str]:
    """Return the scheme and the network location of `url`, without a default port."""
    parts = _split_url(url.lower())
    default_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.removesuffix(default_port)


def _split_url(url: str) -> SplitResult:
    """Split `url`. A malformed URL gives empty parts, which match no host."""
    try:
        return urlsplit(url)
    except ValueError:
        return urlsplit("")
