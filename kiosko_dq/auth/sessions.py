"""Who is signed in. Sessions are kept on the server, so that the server can end them."""

import json
import secrets
import time
from dataclasses import asdict, dataclass, field
from typing import Self

from kiosko_dq.auth.config import AuthSettings
from kiosko_dq.auth.identity import Identity

USER_HEADER = "x-kiosko-visitor"
"""Only the middleware sets this header. `config.toml` maps it to `st.user["visitor"]`."""


@dataclass(frozen=True)
class User:
    """A person who may see the dashboard, as the pages know them."""

    name: str | None
    """The display name, or None if the dashboard has no sign-in."""
    is_analyst: bool
    session_id: str = ""
    """Distinguishes two sign-ins, even of the same person. It is not a credential."""

    def to_header(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_header(cls, header: str) -> Self:
        return cls(**json.loads(header))


LOCAL_USER = User(name=None, is_analyst=True)


@dataclass(frozen=True)
class AuthSession:
    """One completed sign-in."""

    identity: Identity
    server_metadata_url: str
    """Identifies the provider that issued the token."""
    id_token: str = field(repr=False)
    id: str = field(default_factory=secrets.token_hex)
    started_at: float = field(default_factory=time.time)

    def is_valid(self, settings: AuthSettings) -> bool:
        """Return whether the session is unexpired and comes from the configured provider."""
        is_unexpired = time.time() - self.started_at < settings.sign_in_seconds
        return is_unexpired and self.server_metadata_url == settings.server_metadata_url

    def resolve_user(self, settings: AuthSettings) -> User | None:
        """Return the user with their current role, or None if they are on neither access list."""
        is_analyst = self.identity.is_listed(settings.analysts)
        if is_analyst or self.identity.is_listed(settings.viewers):
            return User(self.identity.display_name, is_analyst=is_analyst, session_id=self.id)
        return None


class SessionStore:
    """The active sessions in memory, keyed by the random token in each one's cookie."""

    def __init__(self) -> None:
        self._sessions_by_token: dict[str, AuthSession] = {}

    def add_session(self, auth_session: AuthSession, settings: AuthSettings) -> str:
        """Store `auth_session` and return its new token. Invalid sessions are removed."""
        self._sessions_by_token = {
            token: stored_session
            for token, stored_session in self._sessions_by_token.items()
            if stored_session.is_valid(settings)
        }
        token = secrets.token_urlsafe()
        self._sessions_by_token[token] = auth_session
        return token

    def find_session(self, token: str, settings: AuthSettings) -> AuthSession | None:
        """Return the session of `token`. A session that is no longer valid is removed."""
        auth_session = self._sessions_by_token.get(token)
        if auth_session and not auth_session.is_valid(settings):
            self.remove_session(token)
            return None
        return auth_session

    def remove_session(self, token: str) -> AuthSession | None:
        return self._sessions_by_token.pop(token, None)
