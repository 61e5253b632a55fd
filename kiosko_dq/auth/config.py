"""The sign-in settings, read from `secrets.toml`. Environment variables override the file."""

import ipaddress
import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import streamlit as st

from kiosko_dq.errors import KioskoError

SIGN_IN_PATH = "/auth/login"
# `st.logout` navigates to this path.
SIGN_OUT_PATH = "/auth/logout"
CALLBACK_PATH = "/oauth2callback"
# One working day, so that nobody signs in twice in a shift.
_DEFAULT_SIGN_IN_HOURS = 10
# Roles and groups are read at sign-in, so they must not be trusted for more than 30 days.
_MAX_SIGN_IN_HOURS = 720
_AUTH_KEYS = ("redirect_uri", "client_id", "client_secret", "server_metadata_url")
_ACCESS_KEYS = ("analysts", "viewers", "sign_in_hours")


class SettingsError(KioskoError):
    """The sign-in settings are invalid. The message never contains a secret."""


@dataclass(frozen=True)
class AuthSettings:
    redirect_uri: str
    client_id: str
    client_secret: str = field(repr=False)
    server_metadata_url: str
    client_kwargs: Mapping[str, Any]
    analysts: list[str]
    viewers: list[str]
    sign_in_hours: float

    @property
    def url(self) -> str:
        """The dashboard's public URL, with no trailing slash."""
        return self.redirect_uri.removesuffix(CALLBACK_PATH)

    @property
    def sign_in_seconds(self) -> float:
        return self.sign_in_hours * 3_600

    @property
    def has_group_entries(self) -> bool:
        return any(entry.startswith("group:") for entry in (*self.analysts, *self.viewers))

    @property
    def has_email_entries(self) -> bool:
        return any("@" in entry for entry in (*self.analysts, *self.viewers))

    def build_url(self, link: str) -> str:
        """Return the URL of `link`, a path with any query. It cannot point to another site."""
        return f"{self.url}/{link.lstrip('/')}"


def load_settings() -> AuthSettings | None:
    """Return the current settings, or None if sign-in is not configured.

    The files are read on each call, so a change to an access list needs no restart.
    """
    secrets = _read_secrets()
    auth = _get_section(secrets, "auth", _AUTH_KEYS)
    access = _get_section(secrets, "access", _ACCESS_KEYS)
    if not auth and not access:
        return None
    if missing_keys := [key for key in _AUTH_KEYS if not auth.get(key)]:
        raise SettingsError(
            f"Sign-in needs {', '.join(missing_keys)} under [auth] in secrets.toml, "
            f"or {', '.join(map(_to_variable_name, missing_keys))} in the environment."
        )
    return AuthSettings(
        redirect_uri=_parse_redirect_uri(str(auth["redirect_uri"])),
        client_id=str(auth["client_id"]),
        client_secret=str(auth["client_secret"]),
        server_metadata_url=str(auth["server_metadata_url"]),
        client_kwargs=auth.get("client_kwargs", {}),
        analysts=_parse_access_list(access.get("analysts", [])),
        viewers=_parse_access_list(access.get("viewers", [])),
        sign_in_hours=_parse_sign_in_hours(access.get("sign_in_hours", _DEFAULT_SIGN_IN_HOURS)),
    )


def is_local_only() -> bool:
    """Return whether the server listens on loopback and accepts only loopback host names."""
    hosts = [st.get_option("server.address"), *st.get_option("server.allowedHosts")]
    return all(map(is_loopback, hosts))


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address((host or "").strip("[]")).is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


def get_base_path() -> str:
    """Return the path under which the dashboard is served, such as `/dq`, or an empty string."""
    return f"/{st.get_option('server.baseUrlPath').strip('/')}".rstrip("/")


def _read_secrets() -> dict[str, Any]:
    """Return the sections of all of Streamlit's secrets files. A later file's section wins.

    `st.secrets` is not used, because its watcher ignores a replacement that has an older
    modification time and stops for good if the file is briefly missing. A person who was removed
    from a list would then keep their access.
    """
    secrets: dict[str, Any] = {}
    for path in st.get_option("secrets.files"):
        # A file that cannot be understood must not be treated as "no sign-in configured".
        try:
            secrets |= _parse_toml(Path(path).read_text("utf-8-sig"))
        except FileNotFoundError:
            continue
        except OSError as error:
            raise SettingsError(f"{path} cannot be read: {error.strerror}.") from error
        except UnicodeError as error:
            raise SettingsError(f"{path} must be saved as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise SettingsError(f"{path} is not valid TOML: {error}.") from error
    return secrets


# The settings are loaded for every WebSocket message, and their text rarely changes.
@lru_cache(maxsize=4)
def _parse_toml(text: str) -> dict[str, Any]:
    return tomllib.loads(text)


def _get_section(secrets: Mapping[str, Any], name: str, keys: tuple[str, ...]) -> dict[str, Any]:
    """Return the section `name` of `secrets`, with the environment variables for `keys` applied."""
    section = secrets.get(name, {})
    if not isinstance(section, Mapping):
        raise SettingsError(f"In secrets.toml, {name} must be a section: [{name}].")
    overrides = {key: value for key in keys if (value := os.environ.get(_to_variable_name(key)))}
    return {**section, **overrides}


def _to_variable_name(key: str) -> str:
    return f"KIOSKO_DQ_{key.upper()}"


def _parse_redirect_uri(value: str) -> str:
    uri = value.replace("{port}", str(st.get_option("server.port")))
    expected_path = get_base_path() + CALLBACK_PATH
    try:
        parts = urlsplit(uri)
        is_web_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_web_url = False
    if not is_web_url or uri != f"{parts.scheme}://{parts.netloc}{expected_path}":
        raise SettingsError(
            f"redirect_uri must have the form https://dq.example.com{expected_path}."
        )
    return uri


def _parse_access_list(value: object) -> list[str]:
    """Return the entries of a TOML array, or of a comma-separated environment variable."""
    entries = value if isinstance(value, list) else str(value).split(",")
    return [str(entry).strip() for entry in entries]


def _parse_sign_in_hours(value: object) -> float:
    try:
        hours = float(str(value))
    except ValueError:
        hours = math.nan
    if not 0 < hours <= _MAX_SIGN_IN_HOURS:
        raise SettingsError(
            f"sign_in_hours must be a number above 0 and at most {_MAX_SIGN_IN_HOURS}, "
            f"not {value!r}."
        )
    return hours
