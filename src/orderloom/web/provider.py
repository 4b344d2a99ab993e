"""The OpenID provider: signing a person in, and checking the access tokens that it has made."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import jwt
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from orderloom.codec.storable import printable
from orderloom.errors import Misconfigured
from orderloom.grants import Grants, Roles
from orderloom.settings import Settings
from orderloom.telemetry.logs import log
from orderloom.web.callers import Caller, Person

try:
    from authlib.integrations.base_client import OAuthError
    from authlib.integrations.httpx_client import AsyncOAuth2Client
except ImportError:
    raise Misconfigured("ORDERLOOM_OIDC_ISSUER needs `pip install 'orderloom[oidc]'`") from None

PATIENCE = 5.0
KEYS_LAST = 60.0
"""Seconds for which a signing key is still trusted after the provider has withdrawn it."""

# No HMAC: its secret would be the provider's public key.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS += ["EdDSA"]


class _Description(BaseModel):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: list[str] = []


class Provider:
    """Nothing is asked of it before a person needs it, so it can be away without harm to keys."""

    def __init__(self, settings: Settings, roles: Roles) -> None:
        self._settings = settings
        self._issuer = settings.oidc_issuer or ""
        self._roles = roles
        self._roles_by_group = settings.roles_by_group
        if not (settings.oidc_client_id or settings.oidc_audience):
            raise Misconfigured(
                "ORDERLOOM_OIDC_ISSUER needs ORDERLOOM_OIDC_CLIENT_ID for the console, "
                "or ORDERLOOM_OIDC_AUDIENCE for the API"
            )
        named = {role for each in self._roles_by_group.values() for role in each}
        if unknown := named - set(roles.names):
            raise Misconfigured(
                f"ORDERLOOM_OIDC_ROLES names the role {min(unknown)}, which the app does not "
                f"declare. Its roles are: {', '.join(roles.names)}"
            )
        self._known: tuple[_Description, jwt.PyJWKClient] | None = None
        self._asking = asyncio.Lock()

    def caller(self, person: Person) -> Caller | None:
        """The groups are mapped at each request, so a changed setting reaches open sessions."""
        if person.issuer != self._issuer:
            return None
        mapped = (self._roles_by_group.get(group, ()) for group in person.groups)
        roles = list(dict.fromkeys(role for each in mapped for role in each))
        actor = person.name if person.name == person.login else f"{person.name} ({person.login})"
        return Caller(person.name, actor, Grants(self._roles.grants_of(roles)), roles)

    def state(self, secret: str) -> str:
        return _derived(secret, "state")

    async def address_for(self, callback: str, secret: str) -> str:
        """Where a browser goes to sign in. The answer fits only the one that keeps `secret`."""
        async with _reaching(), self._client(callback) as client:
            description, _ = await self._discover()
            offered = [each for each in ("groups",) if each in description.scopes_supported]
            address, _ = client.create_authorization_url(
                description.authorization_endpoint,
                state=self.state(secret),
                code_verifier=_derived(secret, "verifier"),
                nonce=_derived(secret, "nonce"),
                scope=self._settings.oidc_scopes or ["openid", "profile", "email", *offered],
            )
            return str(address)

    async def person_with_code(self, code: str, callback: str, secret: str) -> Person:
        async with _reaching(), self._client(callback) as client:
            description, _ = await self._discover()
            tokens = await client.fetch_token(
                description.token_endpoint, code=code, code_verifier=_derived(secret, "verifier")
            )
            claims = await self._verified(tokens.get("id_token", ""), self._settings.oidc_client_id)
            if claims.get("nonce") != _derived(secret, "nonce"):
                raise jwt.InvalidTokenError("It was made for another sign-in")
            # Many providers tell of names and groups only when they are asked.
            if description.userinfo_endpoint and not (self._groups(claims) and "name" in claims):
                answer = await client.get(description.userinfo_endpoint)
                if answer.is_success and answer.json().get("sub") == claims["sub"]:
                    claims = answer.json() | claims
        return self._person(claims)

    async def person_with_token(self, token: str) -> Person | None:
        """None if it does not claim to be an access token of this provider."""
        try:
            issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
        except jwt.InvalidTokenError:
            return None
        audience = self._settings.oidc_audience
        if not (audience and self._is_issuer(issuer)):
            return None
        async with _reaching():
            return self._person(await self._verified(token, audience))

    async def _verified(self, token: str, audience: str | None) -> dict[str, Any]:
        description, keys = await self._discover()
        # One at a time, so that a provider that hangs cannot use up the process's threads.
        async with self._asking:
            key = await asyncio.to_thread(keys.get_signing_key_from_jwt, token)
        # `iat` is left alone, since the provider's clock may be a little ahead.
        return jwt.decode(
            token,
            key.key,
            _ALGORITHMS,
            {"require": ["exp", "sub"], "verify_iat": False},
            audience=audience,
            issuer=description.issuer,
        )

    async def _discover(self) -> tuple[_Description, jwt.PyJWKClient]:
        if self._known is None:
            address = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
            async with AsyncOAuth2Client() as client:
                answer = await client.request("GET", address, withhold_token=True)
            description = _Description.model_validate_json(answer.raise_for_status().content)
            if not self._is_issuer(description.issuer):
                raise ValueError(f"it calls itself {description.issuer}")
            keys = jwt.PyJWKClient(
                description.jwks_uri, lifespan=KEYS_LAST, timeout=PATIENCE, cooldown_duration=1
            )
            self._known = description, keys
        return self._known

    def _is_issuer(self, name: object) -> bool:
        return isinstance(name, str) and name.rstrip("/") == self._issuer.rstrip("/")

    def _client(self, callback: str) -> AsyncOAuth2Client:
        secret = self._settings.oidc_client_secret
        return AsyncOAuth2Client(
            self._settings.oidc_client_id,
            secret.get_secret_value() if secret else None,
            redirect_uri=callback,
            code_challenge_method="S256",
        )

    def _person(self, claims: Mapping[str, Any]) -> Person:
        login = claims.get("email") or claims.get("preferred_username") or claims["sub"]
        return Person(
            issuer=self._issuer,
            name=printable(str(claims.get("name") or login), 100),
            login=printable(str(login), 255),
            groups=[each for each in self._groups(claims) if each in self._roles_by_group],
        )

    def _groups(self, claims: Mapping[str, Any]) -> list[str]:
        """A claim's own name may have dots, as a URL does. Otherwise they lead inside it."""
        name, found = self._settings.oidc_groups_claim, claims
        for step in [name] if name in claims else name.split("."):
            found = found.get(step, {}) if isinstance(found, Mapping) else {}
        listed: list[Any] = found if isinstance(found, list) else [found]
        return [each for each in listed if isinstance(each, str)]


def _derived(secret: str, purpose: str) -> str:
    return hmac.digest(secret.encode(), purpose.encode(), "sha256").hex()


@asynccontextmanager
async def _reaching() -> AsyncIterator[None]:
    """Whatever goes wrong lets nobody in."""
    refused = jwt.InvalidTokenError, jwt.InvalidKeyError, jwt.PyJWKClientError, OAuthError
    try:
        async with asyncio.timeout(2 * PATIENCE):
            yield
    except Exception as error:
        if isinstance(error, refused) and not isinstance(error, jwt.PyJWKClientConnectionError):
            cause = f"The sign-in is not valid: {printable(str(error), 200)}"
            raise HTTPException(401, cause, {"WWW-Authenticate": "Bearer"}) from None
        log.warning("the OpenID provider cannot be used", cause=str(error) or type(error).__name__)
        away = "The OpenID provider cannot be reached. API keys still work."
        raise HTTPException(503, away) from None
