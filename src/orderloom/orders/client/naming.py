"""The ids that the engine gives to orders."""

import hmac
import json
import os
import time
import uuid


def new_id() -> str:
    """A version 7 UUID. Its leading time keeps new orders together in the index."""
    return _uuid(time.time_ns() // 1_000_000 << 80 | int.from_bytes(os.urandom(10)), version=7)


def id_after(secret: bytes, *cause: str) -> str:
    """The id of an order that may be made again, after a restore has lost it.

    Its steps' idempotency keys follow from its id, so other services know their calls as repeats.
    The cause may be personal. Without the database's secret, the id confirms no guess at it.
    A release may make an order again that an earlier one made, so this must never change.
    """
    digest = hmac.digest(secret, f"order {json.dumps(cause)}".encode(), "sha256")
    return _uuid(int.from_bytes(digest[:16]), version=8)


def _uuid(bits: int, version: int) -> str:
    return str(uuid.UUID(int=bits & ~(0xF << 76 | 0x3 << 62) | version << 76 | 0x2 << 62))
