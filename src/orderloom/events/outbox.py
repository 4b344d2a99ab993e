"""Publishing from Python: an event joins the transaction that changes the state."""

from collections.abc import Coroutine
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from orderloom.db.callers import call_function
from orderloom.documents import check_name, check_size, check_storable
from orderloom.events.tokens import Write, read_token

WRITTEN = "outbox"
"""The wake-up that follows a commit to the outbox."""


def publish(
    db: Any, state: BaseModel | None, *, type: str, key: str, version: int | None
) -> str | Coroutine[Any, Any, str]:
    """Write the event and return its read token. A state of None deletes the entity."""
    check_name(type, "type", 200)
    check_name(key, "key", 512)
    data = None if state is None else state.model_dump(by_alias=True)
    check_storable(data)
    request = to_json({"type": type, "key": key, "version": version, "data": state})
    check_size(request, "The event")
    token = read_token() if version is None else read_token(Write(type, key, version))
    return call_function(db, "publish", request.decode(), lambda _: token)
