"""A person's identity, taken from the token claims that they cannot set themselves."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

# Providers write a true claim as a Boolean or as one of these strings.
_TRUE_CLAIM_VALUES = (True, "true", "1")


@dataclass(frozen=True)
class Identity:
    """The claims that access lists are matched against."""

    display_name: str
    """The name that pages show and runs record. It grants nothing."""
    id: str
    email: str | None
    """The email address, only if the provider has verified it."""
    roles: tuple[str, ...]
    groups: tuple[str, ...]
    has_group_overage: bool
    """Whether Entra ID omitted the groups because the person is in too many for one token."""

    @classmethod
    def from_claims(cls, claims: Mapping[str, Any]) -> Self:
        email = _get_verified_email(claims)
        has_object_id = is_entra_token(claims) and claims.get("oid")
        user_id = str(claims["oid"] if has_object_id else claims["sub"])
        # Users can choose these claims, so such a name is always shown with the id.
        unverified_name = claims.get("preferred_username") or claims.get("email") or "id"
        return cls(
            display_name=email or f"{unverified_name} ({user_id})",
            id=user_id,
            email=email,
            roles=_to_strings(claims.get("roles")),
            groups=_to_strings(claims.get("groups")),
            has_group_overage=_has_group_overage(claims),
        )

    def is_listed(self, access_list: Iterable[str]) -> bool:
        """Return whether any entry of `access_list` matches this identity."""
        return any(map(self._matches_entry, access_list))

    def _matches_entry(self, entry: str) -> bool:
        prefix, _, value = entry.partition(":")
        values_by_prefix = {"id": (self.id,), "role": self.roles, "group": self.groups}
        if prefix not in values_by_prefix:
            return _normalize_email(entry) == self.email
        return _normalize_uuid(value.strip()) in map(_normalize_uuid, values_by_prefix[prefix])


def is_entra_token(claims: Mapping[str, Any]) -> bool:
    """Recognize Entra ID by its issuer, which ends in the tenant id and which no user can set."""
    return str(claims["iss"]).endswith(f"/{claims.get('tid')}/v2.0")


def _get_verified_email(claims: Mapping[str, Any]) -> str | None:
    # Entra ID passes on any address. Its `xms_edov` says that the domain's owner is verified.
    verification_claim = "xms_edov" if is_entra_token(claims) else "email_verified"
    if claims.get(verification_claim) in _TRUE_CLAIM_VALUES and claims.get("email"):
        return _normalize_email(str(claims["email"]))
    return None


def _has_group_overage(claims: Mapping[str, Any]) -> bool:
    """Look for the claims that Entra ID sends in place of more than 200 groups."""
    has_group_reference = "groups" in claims.get("_claim_names", ())
    return has_group_reference or claims.get("hasgroups") in _TRUE_CLAIM_VALUES


def _normalize_email(address: str) -> str:
    # Outside ASCII, two different addresses can have the same lower case.
    return address.lower() if address.isascii() else address


def _normalize_uuid(value: str) -> str:
    """Return an object id in lower case, as Entra ID writes it. Other values keep their case."""
    try:
        is_object_id = str(UUID(value)) == value.lower()
    except ValueError:
        return value
    return value.lower() if is_object_id else value


def _to_strings(claim: object) -> tuple[str, ...]:
    values = claim if isinstance(claim, list) else [claim]
    return tuple(value for value in values if value and isinstance(value, str))
