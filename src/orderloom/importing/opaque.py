"""Ids that follow from personal values.

An id outlives an erasure and travels wherever events do. So it is a hash under a secret that stays
in the database, and whoever sees only the id cannot test a guess at the values.
"""

import hmac
import unicodedata
from collections.abc import Collection
from typing import Self

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.privacy.erased import Erased, plain_id
from orderloom.privacy.secret import secret_of_ids

_sql = Statements(__file__)


class OpaqueIds:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @classmethod
    async def of(cls, db: Database) -> Self:
        return cls(await secret_of_ids(db))

    def digest(self, text: str) -> bytes:
        return hmac.digest(self._secret, text.encode(), "sha256")

    def of_person(self, email_or_name: str) -> str:
        spelt = unicodedata.normalize("NFC", email_or_name.strip().lower())
        return f"p-{self.digest(f'person {spelt}').hex()[:24]}"


async def link(db: Database, ids: OpaqueIds, persons: Collection[tuple[str, str]]) -> None:
    """Note whose each email address is, without storing it. An erased person gets no link."""
    if not persons:
        return
    erased = (await Erased.among(db, [person for _, person in persons])).persons
    links = sorted(
        {(ids.of_person(email), plain_id(who)) for email, who in persons if who not in erased}
    )
    if links:
        await db.execute(_sql.link, *zip(*links, strict=True))


async def persons_linked_to(db: Database, opaque_id: str) -> set[str]:
    return set(await db.fetchval(_sql.linked, opaque_id))


async def addresses_linked_to(db: Database, persons: Collection[str]) -> set[str]:
    """Each as its opaque id."""
    return set(await db.fetchval(_sql.addresses, list(persons)))


async def unlink(db: Database, persons: Collection[str]) -> None:
    """A link would confirm a guess at an erased person's address."""
    await db.execute(_sql.unlink, list(persons))
