"""What a flow or a signal needs in order to act. The order client, a layer above, provides it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from pydantic import BaseModel


@dataclass(frozen=True)
class Submission:
    details: BaseModel | Mapping[str, Any] | bytes
    """Bytes are JSON."""
    id: str | None = None
    idempotency_key: str | None = None
    actor: str = "app"
    start_at: datetime | None = None
    priority: int = 0
    rerun_of: str | None = None


@dataclass(frozen=True)
class Sending:
    """A signal, for the order with `order_id`, or for the one of `flow` that has `key`."""

    name: str
    body: Any = None
    order_id: str | None = None
    flow: str | None = None
    key: str | None = None
    idempotency_key: str | None = None
    actor: str = "app"
    step: str | None = None
    """The step that the sender means. If another would get the signal, it is refused."""
    sender: str | None = None
    """What `ctx.sender` says, if that is not `actor`."""
    blind: bool = False
    """Do not compare bodies with another sender's signal: a mismatch would reveal what it held."""


class Desk(Protocol):
    """Each call answers at once if `db` is synchronous, and is to be awaited otherwise."""

    def submit(self, flow: str, submission: Submission, db: Any) -> Any: ...
    def cancel(self, order_id: str, actor: str, reason: str | None, db: Any) -> Any: ...
    def send(self, sending: Sending, db: Any) -> Any: ...
