"""Ids that follow from personal values.

An id outlives an erasure and travels wherever events do. So it is a hash under a secret that stays
in the database, and whoever sees only the id cannot test a guess at the values.
"""

import hmac
import secrets
import unicodedata
from typing import Self

from orderloom.db.pool import Database
from orderloom.db.sql import Statements

_sql = Statements(__file__)


class OpaqueIds:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @classmethod
    async def of(cls, db: Database) -> Self:
        while (secret := await db.fetchval(_sql.secret)) is None:
            await db.execute(_sql.make_secret, secrets.token_bytes(32))
        return cls(secret)

    def digest(self, text: str) -> bytes:
        return hmac.digest(self._secret, text.encode(), "sha256")

    def of_person(self, email_or_name: str) -> str:
        spelt = unicodedata.normalize("NFC", email_or_name.strip().lower())
        return f"p-{self.digest(f'person {spelt}').hex()[:24]}"
