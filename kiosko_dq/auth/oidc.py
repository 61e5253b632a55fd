"""The OpenID Connect client. Authlib checks each token's signature, issuer, audience and expiry."""

from typing import Any

lazy from authlib.integrations.base_client.errors import MismatchingIssuerError
lazy from authlib.integrations.starlette_client import OAuth

from kiosko_dq.auth.config import AuthSettings, SettingsError
from kiosko_dq.auth.identity import Identity, is_entra_token
from kiosko_dq.auth.sessions import AuthSession

_DEFAULT_CLIENT_KWARGS = {"scope": "openid email profile", "code_challenge_method": "S256"}


async def build_sign_in_url(
    settings: AuthSettings, *, state: str, nonce: str, code_verifier: str
) -> str:
    """Return the provider's authorization URL for one sign-in attempt."""
    client = _create_client(settings)
    try:
        metadata = await client.load_server_metadata()
    except MismatchingIssuerError as error:
        raise SettingsError(
            "server_metadata_url must begin with the issuer that is named at that address. With "
            "Microsoft, give the id of your own Entra ID tenant: not its domain, nor common or "
            "organizations, where any other tenant could give its users your roles."
        ) from error
    # If the provider has no sign-out endpoint, this prompt is the only way to change accounts.
    if "end_session_endpoint" not in metadata:
        client.client_kwargs.setdefault("prompt", "select_account")
    authorization = await client.create_authorization_url(
        settings.redirect_uri, state=state, nonce=nonce, code_verifier=code_verifier
    )
    return str(authorization["url"])


async def exchange_code(
    settings: AuthSettings, *, code: str, nonce: str, code_verifier: str
) -> AuthSession:
    """Exchange the authorization `code` for an ID token, and return a session for its subject."""
    client = _create_client(settings)
    token = await client.fetch_access_token(
        settings.redirect_uri, code=code, code_verifier=code_verifier
    )
    claims = dict(await client.parse_id_token(token, nonce))
    # Okta gives `email_verified` and the groups only at its userinfo endpoint.
    needs_userinfo = "email_verified" not in claims and not is_entra_token(claims)
    if needs_userinfo and "userinfo_endpoint" in client.server_metadata:
        userinfo = await client.userinfo(token=token)
        if userinfo.get("sub") == claims["sub"]:
            # `email_verified` describes the address in the same response, not the token's.
            claims = {**userinfo, **claims, "email": userinfo.get("email")}
    return AuthSession(
        identity=Identity.from_claims(claims),
        server_metadata_url=settings.server_metadata_url,
        id_token=token["id_token"],
    )


async def build_sign_out_url(settings: AuthSettings, auth_session: AuthSession) -> str | None:
    """Return the URL that ends `auth_session` at the provider, or None if it has no such URL."""
    client = _create_client(settings)
    if "end_session_endpoint" not in await client.load_server_metadata():
        return None
    logout = await client.create_logout_url(
        settings.redirect_uri, auth_session.id_token, client_id=settings.client_id
    )
    return str(logout["url"])


def _create_client(settings: AuthSettings) -> Any:
    return OAuth().register(
        "provider",
        client_id=settings.client_id,
        client_secret=settings.client_secret,
        server_metadata_url=settings.server_metadata_url,
        client_kwargs={**_DEFAULT_CLIENT_KWARGS, **settings.client_kwargs},
    )
