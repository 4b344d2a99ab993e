"""The outbox, where an event joins the transaction that changes the state."""

from collections.abc import Coroutine
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from orderloom.codec.storable import check_name, check_size, check_storable, check_written
from orderloom.db.callers import call_function
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.envelope import MAX_KEY_LENGTH, MAX_TYPE_LENGTH, check_version
from orderloom.events.stored import StoredEvents
from orderloom.events.tokens import Write, read_token

WRITTEN = "outbox"
"""The wake-up that follows a commit to the outbox."""

_sql = Statements(__file__)


class OutboxBacklog(NamedTuple):
    """What waits in the outbox. Times are seconds since 1970, by the server's clock."""

    length: int | None
    now: float
    first_event_time: float | None
    relay: str | None


async def backlog(db: Database) -> OutboxBacklog:
    [row] = await db.fetch(_sql.backlog)
    return OutboxBacklog(*row)


def stored(db: Database) -> StoredEvents:
    return StoredEvents(db, "orderloom.outbox", place="id", payload_type="jsonb")


def publish(
    db: Any, state: BaseModel | None, *, type: str, key: str, version: int | None
) -> str | Coroutine[Any, Any, str]:
    """Write the event and return its read token. A state of None deletes the entity."""
    check_name(type, "type", MAX_TYPE_LENGTH)
    check_name(key, "key", MAX_KEY_LENGTH)
    check_version(version)
    if state is not None:
        if not isinstance(state, BaseModel):
            raise TypeError("The state must be a pydantic model, or None for a deletion")
        check_storable(state.model_dump(by_alias=True))
    data = to_json(state)
    check_size(data, "The event's data")
    check_written(data)
    envelope = to_json({"type": type, "key": key, "version": version})
    request = b'%b,"data":%b}' % (envelope[:-1], data)
    token = read_token(Write(type, "", 0) if version is None else Write(type, key, version))
    return call_function(db, "publish", request.decode(), lambda _: token)
