"""The pages for someone who is not let in. Each gives the reason and the next step."""

import textwrap
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response

from kiosko_dq.auth.config import SIGN_IN_PATH, SIGN_OUT_PATH, AuthSettings
from kiosko_dq.auth.identity import Identity

PRIVATE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
# Streamlit's connection error dialog does not wrap lines.
_DIALOG_LINE_WIDTH = 48
_TEMPLATES = Environment(loader=PackageLoader("kiosko_dq.auth", "."), autoescape=True)
_EXAMPLE_SECRETS = """\
[auth]
redirect_uri = "https://dq.example.com/oauth2callback"
client_id = "from your provider"
client_secret = "from your provider"
server_metadata_url = "https://login.example.com/.well-known/openid-configuration"

[access]
analysts = ["analyst@example.com"]
viewers = ["manager@example.com"]"""


@dataclass(frozen=True)
class Button:
    label: str
    url: str


@dataclass(frozen=True)
class Notice:
    status: HTTPStatus
    headline: str
    text: str = ""
    code: str = ""
    """Text that is shown in a monospaced block, to be copied."""
    button: Button | None = None
    redirect_url: str | None = None
    """Where the browser goes as soon as the page has loaded."""

    def to_html_response(self) -> Response:
        page = _TEMPLATES.get_template("notice.html").render(notice=self)
        return HTMLResponse(page, self.status, PRIVATE_HEADERS)

    def to_response(self, request: HTTPConnection) -> Response:
        """Return a page, or else JSON, which a tab that cannot reconnect shows in a dialog."""
        if is_page_request(request):
            return self.to_html_response()
        headline = f"{self.headline} Reload the page." if self.button else self.headline
        paragraphs = [textwrap.fill(text, _DIALOG_LINE_WIDTH) for text in (headline, self.text)]
        return JSONResponse("\n".join(paragraphs), self.status, PRIVATE_HEADERS)


NO_SIGN_IN = Notice(
    HTTPStatus.UNAUTHORIZED,
    "This dashboard can be reached from other machines, but has no sign-in.",
    "No data is shown. In a container, behind a proxy or on a host it needs sign-in, as "
    "docs/deploy.md describes. Set that up in the environment, or in .streamlit/secrets.toml in "
    "the directory from which you start it.",
    code=_EXAMPLE_SECRETS,
)
NO_WEBSOCKET = Notice(
    HTTPStatus.BAD_GATEWAY,
    "The proxy in front of this dashboard does not pass on WebSockets.",
    "It must forward the Upgrade and Connection headers. docs/deploy.md has an example.",
)
FORBIDDEN = Notice(HTTPStatus.FORBIDDEN, "You do not have access to this.")
DOWNLOAD_EXPIRED = Notice(
    HTTPStatus.NOT_FOUND, "This download has expired.", "Press its button again."
)


def is_page_request(request: HTTPConnection) -> bool:
    """Return whether `request` is a browser's navigation, and not a request by a script."""
    return "text/html" in request.headers.get("accept", "")


def build_misconfiguration_notice(reason: str) -> Notice:
    headline = "Sign-in is not set up correctly, so no data is shown."
    return Notice(HTTPStatus.SERVICE_UNAVAILABLE, headline, reason)


def build_wrong_host_notice(settings: AuthSettings, link: str) -> Notice:
    return Notice(
        HTTPStatus.UNAUTHORIZED,
        "This dashboard has another address.",
        f"Its sign-in is for {settings.url}. If that is where you are, the proxy in front of it "
        "must pass on the Host header.",
        button=Button("Go there", settings.build_url(link)),
    )


def build_sign_in_notice(settings: AuthSettings, link: str) -> Notice:
    unit = "hour" if settings.sign_in_hours == 1 else "hours"
    return Notice(
        HTTPStatus.UNAUTHORIZED,
        "Sign in to see the scorecards.",
        f"A sign-in lasts {settings.sign_in_hours:g} {unit}.",
        button=_build_sign_in_button(settings, link),
    )


def build_sign_in_failure_notice(settings: AuthSettings, link: str, reason: str) -> Notice:
    return Notice(
        HTTPStatus.UNAUTHORIZED,
        "Signing in did not work.",
        "Try again, or pass this on to whoever runs this dashboard.",
        code=reason,
        button=_build_sign_in_button(settings, link),
    )


def build_unknown_attempt_notice(settings: AuthSettings) -> Notice:
    return Notice(
        HTTPStatus.UNAUTHORIZED,
        "Signing in did not work.",
        "It took too long, was begun in another browser, or this one refuses cookies.",
        button=_build_sign_in_button(settings),
    )


def build_signed_out_notice(settings: AuthSettings, provider_sign_out_url: str | None) -> Notice:
    # The provider's URL holds the ID token, which grows with the user's groups. In a response
    # header it would overflow a proxy's header buffer, so it goes in the page.
    return Notice(
        HTTPStatus.OK,
        "You are signed out.",
        button=_build_sign_in_button(settings),
        redirect_url=provider_sign_out_url,
    )


def build_not_listed_notice(settings: AuthSettings, identity: Identity) -> Notice:
    if identity.has_group_overage and settings.has_group_entries:
        headline = "Your groups could not be checked."
        text = (
            "You are in more than 200 groups, so Microsoft Entra ID sent none of them. Ask whoever "
            "runs this dashboard to send only the groups assigned to the application, to give you "
            "an app role, or to add you as:"
        )
    else:
        headline = "You are not on the list."
        text = "Ask whoever runs this dashboard to add you as:"
        if settings.has_email_entries and not identity.email:
            text = f"Your provider has not verified your address. {text}"
    return Notice(
        HTTPStatus.FORBIDDEN,
        headline,
        text,
        code=identity.email or f"id:{identity.id}",
        button=Button("Sign out", settings.build_url(SIGN_OUT_PATH)),
    )


def _build_sign_in_button(settings: AuthSettings, link: str = "") -> Button:
    return Button("Sign in", settings.build_url(f"{SIGN_IN_PATH}?{urlencode({'next': link})}"))
