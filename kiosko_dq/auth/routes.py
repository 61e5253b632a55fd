"""The HTTP routes that sign a user in and out.

They replace Streamlit's own, which keep the claims in a cookie that cannot be revoked, never call
the userinfo endpoint, and lose the link that the user opened.
"""

import hashlib
import logging
import secrets
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response

from kiosko_dq.auth import notices, oidc
from kiosko_dq.auth.config import CALLBACK_PATH, SIGN_IN_PATH, SIGN_OUT_PATH, AuthSettings
from kiosko_dq.auth.sessions import SessionStore

# The time that a user has to finish signing in at the provider.
_ATTEMPT_TTL_SECONDS = 900
# Browsers limit a cookie to 4 KB, and nginx by default limits all response headers to the same.
_MAX_LINK_LENGTH = 3_000
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SignInAttempt:
    """The secrets of one unfinished sign-in.

    They are kept in a cookie, which ties the attempt to one browser. Each attempt has its own
    cookie, named by its OAuth `state`, so that two tabs can sign in at once.
    """

    link: str
    nonce: str = field(default_factory=lambda: secrets.token_hex(16))
    code_verifier: str = field(default_factory=lambda: secrets.token_hex(32))

    @classmethod
    def from_cookie(cls, value: str) -> Self | None:
        match value.split(":"):
            case [nonce, code_verifier, quoted_link]:
                return cls(unquote(quoted_link), nonce, code_verifier)
            case _:
                return None

    def to_cookie(self) -> str:
        quoted_link = quote(self.link, safe="")
        if len(quoted_link) >= _MAX_LINK_LENGTH:
            quoted_link = ""
        return f"{self.nonce}:{self.code_verifier}:{quoted_link}"


def get_session_token(request: HTTPConnection, settings: AuthSettings) -> str:
    """Return the token in the session cookie of `request`, or an empty string."""
    return request.cookies.get(_get_cookie_name(settings), "")


async def _handle_sign_in(
    request: HTTPConnection, settings: AuthSettings, session_store: SessionStore
) -> Response:
    link = request.query_params.get("next", "")
    if session_store.find_session(get_session_token(request, settings), settings):
        return RedirectResponse(settings.build_url(link))
    state = secrets.token_hex(16)
    attempt = _SignInAttempt(link)
    try:
        provider_url = await oidc.build_sign_in_url(
            settings, state=state, nonce=attempt.nonce, code_verifier=attempt.code_verifier
        )
    except Exception as error:
        return _report_failure(settings, link, error)
    response = RedirectResponse(provider_url)
    _set_cookie(response, settings, attempt.to_cookie(), max_age=_ATTEMPT_TTL_SECONDS, state=state)
    return response


async def _handle_callback(
    request: HTTPConnection, settings: AuthSettings, session_store: SessionStore
) -> Response:
    parameters = request.query_params
    if "code" not in parameters and "error" not in parameters:
        # The provider also redirects here after a sign-out.
        return RedirectResponse(settings.build_url(""))
    state = parameters.get("state", "none")
    attempt = _SignInAttempt.from_cookie(request.cookies.get(_get_cookie_name(settings, state), ""))
    if attempt is None:
        return notices.build_unknown_attempt_notice(settings).to_response(request)
    try:
        if "error" in parameters:
            raise PermissionError(parameters.get("error_description") or parameters["error"])
        auth_session = await oidc.exchange_code(
            settings,
            code=parameters["code"],
            nonce=attempt.nonce,
            code_verifier=attempt.code_verifier,
        )
    except Exception as error:
        response = _report_failure(settings, attempt.link, error)
    else:
        # The new cookie overwrites any earlier one, whose session could then never be signed out.
        session_store.remove_session(get_session_token(request, settings))
        token = session_store.add_session(auth_session, settings)
        response = RedirectResponse(settings.build_url(attempt.link))
        _set_cookie(response, settings, token, max_age=round(settings.sign_in_seconds))
    _set_cookie(response, settings, "", max_age=0, state=state)
    return response


async def _handle_sign_out(
    request: HTTPConnection, settings: AuthSettings, session_store: SessionStore
) -> Response:
    if request.headers.get("sec-fetch-site") == "cross-site":
        return RedirectResponse(settings.build_url(""))
    provider_url = None
    if auth_session := session_store.remove_session(get_session_token(request, settings)):
        try:
            provider_url = await oidc.build_sign_out_url(settings, auth_session)
        except Exception as error:
            _logger.warning("The provider was not told of a sign-out: %r", error)
    # This is a page and not a redirect, so that this tab has left before the others are reloaded.
    response = notices.build_signed_out_notice(settings, provider_url).to_html_response()
    _set_cookie(response, settings, "", max_age=0)
    return response


HANDLERS = {
    SIGN_IN_PATH: _handle_sign_in,
    CALLBACK_PATH: _handle_callback,
    SIGN_OUT_PATH: _handle_sign_out,
}


def _report_failure(settings: AuthSettings, link: str, error: Exception) -> Response:
    """Log `error` and return a page that shows it.

    Callers catch every exception, because a provider's response can be invalid in any way and
    three libraries each raise their own error types.
    """
    _logger.warning("A sign-in failed: %r", error)
    reason = str(error) or type(error).__name__
    return notices.build_sign_in_failure_notice(settings, link, reason).to_html_response()


def _get_cookie_name(settings: AuthSettings, state: str = "") -> str:
    """Return the name of the session cookie, or of the cookie of the attempt with `state`."""
    # The prefix stops sibling domains from setting it. The hash separates dashboards on one host.
    prefix = "__Host-" if _is_https(settings) else ""
    url_hash = hashlib.sha256(settings.url.encode()).hexdigest()[:8]
    return f"{prefix}kiosko-dq-{url_hash}{state}"


def _set_cookie(
    response: Response, settings: AuthSettings, value: str, *, max_age: int, state: str = ""
) -> None:
    name = _get_cookie_name(settings, state)
    response.set_cookie(name, value, max_age, secure=_is_https(settings), httponly=True)


def _is_https(settings: AuthSettings) -> bool:
    return settings.url.startswith("https:")
