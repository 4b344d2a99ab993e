"""Reader tokens, each of which opens one owner's rows for a while."""

import asyncio
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import ceil
from uuid import UUID

from pydantic import BaseModel

from orderloom.codec.storable import check_name, check_storable
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Invalid
from orderloom.views.definition.views import Views

DEFAULT_TTL, LONGEST_TTL = 900, 86_400

_LONGEST_OWNER = 500
_AUDIENCE = "orderloom reader"

_sql = Statements(__file__)


class ReaderToken(BaseModel):
    token: str
    expires_at: datetime


@dataclass(frozen=True)
class TokenHolder:
    owner: str
    field: str | None
    """The owner field. None opens nothing: the token names none, and the app has several."""
    expires_at: float

    @property
    def seconds_left(self) -> float:
        return self.expires_at - time.time()


class ReaderTokens:
    """They are signed with a secret that stays in the database, so checking one needs no query."""

    def __init__(self, db: Database, views: Views) -> None:
        self._db = db
        self._views = views
        self._secret: bytes | None = None
        self._loading = asyncio.Lock()

    async def issue(
        self,
        owner: str | int | UUID,
        ttl: float | timedelta = DEFAULT_TTL,
        field: str | None = None,
    ) -> ReaderToken:
        import jwt

        seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
        if not 0 < seconds <= LONGEST_TTL:
            raise Invalid.of({"ttl": f"must be above 0 and at most {LONGEST_TTL} seconds"})
        # Accept only real ids. A guest's None would otherwise open the rows of the owner "None".
        is_id = isinstance(owner, (str, int, UUID)) and not isinstance(owner, bool)
        if not is_id or not 0 < len(str(owner)) <= _LONGEST_OWNER:
            raise Invalid.of({"owner": f"must be an id of 1 to {_LONGEST_OWNER} characters"})
        check_storable(str(owner))
        expires = ceil(time.time() + seconds)
        claims = {"sub": str(owner), "exp": expires, "aud": _AUDIENCE, "field": self.field(field)}
        token = jwt.encode(claims, await self._load_secret(), "HS256")
        return ReaderToken(token=token, expires_at=datetime.fromtimestamp(expires, UTC))

    async def reader_of(self, token: str) -> TokenHolder | None:
        """None if it is no token of this deployment. It may have expired."""
        import jwt

        if token.count(".") != 2:
            return None
        try:
            claims = jwt.decode(
                token,
                await self._load_secret(),
                ["HS256"],
                {"require": ["sub", "exp"], "verify_exp": False},
                audience=_AUDIENCE,
            )
        except jwt.InvalidTokenError:
            return None
        return TokenHolder(claims["sub"], claims.get("field") or self._only_field, claims["exp"])

    def field(self, named: str | None) -> str | None:
        """The owner field that a new token is for. An app without any takes every name."""
        if named is not None:
            check_name(named, "field", 63)
        field = named or self._only_field
        if self._fields and field not in self._fields:
            choices = ", ".join(self._fields)
            raise Invalid.of({"field": f"must say which owner field the id is for: {choices}"})
        return field

    @property
    def _fields(self) -> list[str]:
        return sorted({name for view in self._views for name in view.owners})

    @property
    def _only_field(self) -> str | None:
        return self._fields[0] if len(self._fields) == 1 else None

    async def _load_secret(self) -> bytes:
        async with self._loading:
            while self._secret is None:
                self._secret = await self._db.fetchval(_sql.secret)
                if self._secret is None:
                    await self._db.execute(_sql.make_secret, secrets.token_bytes(32))
            return self._secret
