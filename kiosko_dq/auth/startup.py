"""The middleware and lifespan that `st.App` needs, and the message that is printed at startup."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import streamlit as st
from starlette.formparsers import MultiPartParser
from starlette.middleware import Middleware

from kiosko_dq.auth import config, notices
from kiosko_dq.auth.middleware import AuthMiddleware

_USAGE_EXIT_CODE = 2


def build_middleware() -> list[Middleware]:
    """Return the app's middleware. Exit first if the sign-in settings are invalid."""
    try:
        config.load_settings()
    except config.SettingsError as error:
        print(error, file=sys.stderr)
        sys.exit(_USAGE_EXIT_CODE)
    return [Middleware(AuthMiddleware)]


@asynccontextmanager
async def lifespan(_: st.App) -> AsyncIterator[None]:
    # Streamlit reads an upload into memory anyway. If Starlette spooled it to a full disk first,
    # the user would see a bare status code. The page writes it later, and can explain the error.
    MultiPartParser.spool_max_size = sys.maxsize
    print(build_startup_message(), flush=True)
    yield


def build_startup_message() -> str:
    """Return the lines that say where the dashboard listens and who can reach it."""
    address = st.get_option("server.address") or "0.0.0.0"
    port = st.get_option("server.port")
    lines = [f"Kiosko DQ is listening on {address}, port {port}."]
    if settings := config.load_settings():
        lines.append(f"People sign in at {settings.url}")
    elif config.is_local_only():
        host = f"[{address}]" if ":" in address else address
        scheme = "https" if st.get_option("server.sslCertFile") else "http"
        lines.append(f"Open {scheme}://{host}:{port}{config.get_base_path()}")
    else:
        lines += [notices.NO_SIGN_IN.headline, notices.NO_SIGN_IN.text, notices.NO_SIGN_IN.code]
    if config.is_loopback(address):
        lines.append("Nothing outside this machine or container can connect: see docs/deploy.md.")
    return "\n".join(lines)
