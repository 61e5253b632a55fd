"""An OpenID Connect provider on loopback, with the token shapes of Entra ID, Okta and Google."""

import base64
import hashlib
import json
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

TENANT_ID = "11111111-2222-3333-4444-555555555555"
CLIENT_ID = "kiosko"
CLIENT_SECRET = "only-for-these-tests"
UNLISTED_OBJECT_ID = "aaaaaaaa-0000-0000-0000-000000000001"
VIEWER_OBJECT_ID = "aaaaaaaa-0000-0000-0000-000000000002"
ANALYST_GROUP_ID = "bbbbbbbb-0000-0000-0000-00000000000c"
ANALYSTS = [
    "ana@example.com",
    "role:Analyst",
    "group:DQ analysts",
    f"group:{ANALYST_GROUP_ID.upper()}",
]
VIEWERS = ["Max@example.com", f"id:{VIEWER_OBJECT_ID}"]
# Entra ID sends these claims in place of more than 200 groups. Nothing requests the endpoint.
GROUP_OVERAGE_CLAIMS = {
    "_claim_names": {"groups": "src1"},
    "_claim_sources": {"src1": {"endpoint": "https://graph.invalid/getMemberObjects"}},
}


def make_google_account(name, **claims):
    email_claims = {"email": f"{name}@example.com", "email_verified": True, "hd": "example.com"}
    return {"id_token": {"sub": f"1097{name}", **email_claims, **claims}}


def make_okta_account(name, **userinfo):
    """Okta's ID token has few claims. The rest are at its userinfo endpoint."""
    address = f"{name}@example.com"
    claims = {"sub": f"00u{name}", "ver": 1, "email": address, "preferred_username": address}
    return {"id_token": claims, "userinfo": {**claims, "email_verified": True, **userinfo}}


def make_entra_account(name, **claims):
    address = f"{name}@example.com"
    names = {"email": address, "preferred_username": address}
    ids = {"sub": f"pairwise-{name}", "oid": UNLISTED_OBJECT_ID, "tid": TENANT_ID}
    return {"id_token": {"ver": "2.0", **ids, **names, **claims}}


class OidcProvider(ThreadingHTTPServer):
    """Redirects every browser straight back, signed in as `account`. None denies the sign-in."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = RSAKey.generate_key(2048, {"kid": "one"})
        self.account = None
        self.grants_by_code = {}
        self.signed_out_claims = []

    @contextmanager
    def run(self):
        with self:
            threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
            yield self
            self.shutdown()

    def get_issuer(self, vendor):
        paths = {"entra": f"entra/{TENANT_ID}/v2.0", "common": "common/{tenantid}/v2.0"}
        return f"{self.url}/{paths.get(vendor, vendor)}"

    def get_metadata_url(self, vendor):
        base_url = self.get_issuer(vendor).replace("/{tenantid}", "")
        return f"{base_url}/.well-known/openid-configuration"

    def build_secrets(self, vendor, dashboard_url, analysts=ANALYSTS, viewers=VIEWERS):
        """Return a secrets.toml in the form that release 0.1.0 documented."""
        return f"""
[auth]
redirect_uri = "{dashboard_url}/oauth2callback"
cookie_secret = "only for these tests, and long enough for its algorithm"
client_id = "{CLIENT_ID}"
client_secret = "{CLIENT_SECRET}"
server_metadata_url = "{self.get_metadata_url(vendor)}"

[access]
analysts = {json.dumps(analysts)}
viewers = {json.dumps(viewers)}
"""


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider = self.server
        url = urlsplit(self.path)
        vendor, _, endpoint = url.path[1:].partition("/")
        query = dict(parse_qsl(url.query))
        if endpoint == "authorize":
            code = uuid.uuid4().hex
            provider.grants_by_code[code] = query, provider.account
            result = {"code": code} if provider.account else {"error": "access_denied"}
            self.send_redirect(
                f"{query['redirect_uri']}?{urlencode(result)}&state={query['state']}"
            )
        elif endpoint == "logout":
            id_token = jwt.decode(query["id_token_hint"], provider.key)
            provider.signed_out_claims.append(id_token.claims)
            self.send_redirect(query["post_logout_redirect_uri"])
        elif endpoint == "keys":
            self.send_json({"keys": [provider.key.as_dict(private=False)]})
        elif endpoint == "userinfo":
            access_token = self.headers["Authorization"].removeprefix("Bearer ")
            _, account = provider.grants_by_code[access_token]
            self.send_json(account.get("userinfo", account["id_token"]))
        else:
            self.send_json(self.build_metadata(vendor))

    def do_POST(self):
        """Serve the token endpoint."""
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        authorization, account = self.server.grants_by_code[form["code"]]
        if not self.is_valid_token_request(form, authorization):
            self.send_json({"error": "invalid_client"}, status=401)
            return
        now = int(time.time())
        issuer = self.server.get_issuer(self.path.split("/")[1])
        claims = {"iss": issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 3600}
        claims |= {"nonce": authorization["nonce"], **account["id_token"]}
        id_token = jwt.encode({"alg": "RS256", "kid": "one"}, claims, self.server.key)
        self.send_json({"access_token": form["code"], "token_type": "Bearer", "id_token": id_token})

    def is_valid_token_request(self, form, authorization):
        verifier_hash = hashlib.sha256(form["code_verifier"].encode()).digest()
        code_challenge = base64.urlsafe_b64encode(verifier_hash).decode().rstrip("=")
        credentials = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        return (
            self.headers["Authorization"] == f"Basic {credentials}"
            and code_challenge == authorization["code_challenge"]
            and form["redirect_uri"] == authorization["redirect_uri"]
        )

    def build_metadata(self, vendor):
        base_url = f"{self.server.url}/{vendor}"
        metadata = {
            "issuer": self.server.get_issuer(vendor),
            "authorization_endpoint": f"{base_url}/authorize",
            "token_endpoint": f"{base_url}/token",
            "userinfo_endpoint": f"{base_url}/userinfo",
            "jwks_uri": f"{base_url}/keys",
            "code_challenge_methods_supported": ["S256"],
        }
        if vendor != "google":
            metadata["end_session_endpoint"] = f"{base_url}/logout"
        return metadata

    def send_json(self, content, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def send_redirect(self, url):
        self.send_response(302)
        self.send_header("Location", url)
        self.end_headers()

    def log_message(self, *_):
        pass
