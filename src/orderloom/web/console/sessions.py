"""Tokens that stand for an API key or a person: a browser's session, and a link that signs in once.

A token has no rights of its own. Each request looks its key up again, so revoking or replacing
the key ends its sessions on every web process.
"""

import hmac
import secrets
from datetime import timedelta

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.web.callers import Person
from orderloom.web.keys import digest_of

LIFETIME = timedelta(hours=12)

Holder = bytes | Person
"""Bytes are the digest of a key."""

_sql = Statements(__file__)


async def sign_in_link(db: Database, base_url: str, key: str) -> str:
    """A link that signs one browser in with `key`, and does not reveal it."""
    return f"{base_url}/console/sign-in?token={await _issue(db, 'link', digest_of(key))}"


async def use_link(db: Database, token: str) -> Holder | None:
    """Only the first time."""
    return await _holder_of(db, _sql.use_link, token)


async def start_session(db: Database, holder: Holder) -> str:
    return await _issue(db, "session", holder)


async def find_session(db: Database, token: str) -> Holder | None:
    return await _holder_of(db, _sql.find_session, token)


async def end_session(db: Database, token: str) -> None:
    await db.execute(_sql.end_session, digest_of(token))


def form_token(session: str) -> str:
    """What a form must carry to show that it came from a page of this session."""
    return _derive(session, b"form").hex()


async def _issue(db: Database, kind: str, holder: Holder) -> str:
    token = secrets.token_urlsafe(24)
    sealed = _seal(holder, token) if isinstance(holder, bytes) else None
    person = holder.model_dump_json() if isinstance(holder, Person) else None
    await db.execute(_sql.issue, digest_of(token), kind, sealed, person, LIFETIME)
    return token


async def _holder_of(db: Database, statement: str, token: str) -> Holder | None:
    if (row := await db.fetchrow(statement, digest_of(token))) is None:
        return None
    sealed, person = row
    return _seal(sealed, token) if sealed else Person.model_validate_json(person)


def _seal(key_digest: bytes, token: str) -> bytes:
    """Encrypt a key's digest with a token, or decrypt it: the same call does both.

    ORDERLOOM_API_KEY may be guessable, so not even its hash is stored in the clear.
    """
    return bytes(a ^ b for a, b in zip(key_digest, _derive(token, b"seal"), strict=True))


def _derive(token: str, purpose: bytes) -> bytes:
    return hmac.digest(token.encode(errors="replace"), purpose, "sha256")
