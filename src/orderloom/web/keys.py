"""API keys. Only a hash is stored; a key is random, so a fast hash is enough."""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from datetime import datetime
from time import monotonic
from typing import Self

import asyncpg
from pydantic import BaseModel, SecretStr

from orderloom.codec.storable import check_name
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Invalid, NotFound, unknown_name
from orderloom.grants import Grants, Roles, check_grants, service_publishing
from orderloom.web.callers import Caller

CACHE_SECONDS = 1.0
"""How long a server goes on trusting a key that it has looked up."""

_sql = Statements(__file__)


class KeyInfo(BaseModel):
    id: str
    name: str
    role: str | None
    allow: list[str] | None
    """Its own grants. None if it has its role's."""
    created_at: datetime
    revoked_at: datetime | None

    @classmethod
    def of(cls, row: asyncpg.Record, **more: str) -> Self:
        fields = dict(row, **more)
        # Release 0.2.0 stores a service's key with the event types that it may post.
        if row["publish"] is not None:
            fields["allow"] = service_publishing(row["publish"])
        return cls.model_validate(fields)


class NewKey(KeyInfo):
    key: str


def digest_of(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


class Keys:
    def __init__(
        self, db: Database, configured: SecretStr | None = None, roles: Roles | None = None
    ) -> None:
        self._db = db
        self._configured = digest_of(configured.get_secret_value()) if configured else None
        self._roles = roles or Roles()
        self._operator = self._caller("ORDERLOOM_API_KEY", "operator", "operator", None)
        self._cache: dict[bytes, tuple[float, Caller]] = {}

    async def identify(self, digest: bytes) -> Caller | None:
        """Who holds the key that has this digest."""
        if self._configured and hmac.compare_digest(digest, self._configured):
            return self._operator
        asked_at = monotonic()
        if (cached := self._cache.get(digest)) and asked_at < cached[0]:
            return cached[1]
        row = await self._db.fetchrow(_sql.identify, digest)
        if row is None:
            return None
        key = KeyInfo.of(row)
        caller = self._caller(key.id, key.name, key.role, key.allow)
        self._cache[digest] = asked_at + CACHE_SECONDS, caller
        return caller

    def _caller(self, key_id: str, name: str, role: str | None, allow: list[str] | None) -> Caller:
        roles = [role] if role else []
        grants = Grants(self._roles.grants_of(roles) if allow is None else allow)
        return Caller(name, f"{name} (key {key_id})", grants, roles)

    async def create(
        self, role: str | None = None, name: str | None = None, allow: Sequence[str] | None = None
    ) -> NewKey:
        if (role is None) == (allow is None):
            raise Invalid("Give a key either a role or grants of its own: --role or --allow")
        if role is not None and role not in self._roles.names:
            raise unknown_name("role", role, self._roles.names)
        check_grants(allow or ())
        name = name or role or "key"
        check_name(name, "name", 100)
        key = _new_secret()
        (row,) = await self._db.fetch(
            _sql.create, secrets.token_hex(4), name, role, digest_of(key), allow
        )
        return NewKey.of(row, key=key)

    async def create_first(self) -> str | None:
        """An operator's key, unless one is configured or any operator's has ever been made."""
        key = _new_secret()
        made = not self._configured and await self._db.fetchval(_sql.create_first, digest_of(key))
        return key if made else None

    async def all(self) -> list[KeyInfo]:
        return [KeyInfo.of(row) for row in await self._db.fetch(_sql.list)]

    async def revoke(self, key_id: str) -> KeyInfo:
        check_name(key_id, "id", 100)
        row = await self._db.fetchrow(_sql.revoke, key_id)
        if row is None:
            raise NotFound("No key has that id. `orderloom keys list` shows the ids.")
        return KeyInfo.of(row)


def _new_secret() -> str:
    return f"olk_{secrets.token_urlsafe(32)}"
