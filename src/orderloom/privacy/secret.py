"""The database's secret, under which ids are made from values that may be personal."""

import secrets
from typing import Any

from orderloom.db.callers import call_function


def secret_of_ids(db: Any) -> Any:
    """Its bytes. Await them unless `db`, a pool or a caller's connection, is synchronous."""
    return call_function(db, "secret_of_ids", secrets.token_hex(32), bytes.fromhex)
