"""A signal that a flow has declared, with the model of its body."""

from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar, cast, overload
from uuid import UUID

from pydantic import TypeAdapter

from orderloom.codec import roundtrip
from orderloom.codec.storable import check_name
from orderloom.db.callers import AsyncCaller, SyncCaller
from orderloom.orders.definition.context import Context
from orderloom.orders.definition.desk import Desk, Sending
from orderloom.orders.reports import Order

MAX_SIGNAL_KEY_LENGTH = 255

B = TypeVar("B")


class Signal(Generic[B]):
    """A message from outside that a step waits for. `flow.signal` makes it."""

    def __init__(
        self,
        desk: Desk,
        flow: str,
        name: str,
        model: type[B],
        key: Callable[[Context[Any]], object] | None,
    ) -> None:
        self.flow = flow
        self.name = name
        self.model = model
        self.key = key
        self.body_type = TypeAdapter(model)
        self._desk = desk

    def read_body(self, text: str) -> B:
        return cast(B, roundtrip.read(self.body_type, text))

    def key_of(self, ctx: Context[Any]) -> str:
        assert self.key, "only a signal that has a key is asked for it"
        value = self.key(ctx)
        key = "" if value is None else str(value)
        check_name(key, f"The key of signal {self.name}", MAX_SIGNAL_KEY_LENGTH)
        return key

    @overload
    def send(
        self,
        body: B,
        *,
        order_id: str | None = None,
        key: str | int | UUID | None = None,
        idempotency_key: str | None = None,
        actor: str = "app",
        db: AsyncCaller | None = None,
    ) -> Coroutine[Any, Any, Order | None]: ...
    @overload
    def send(
        self,
        body: B,
        *,
        order_id: str | None = None,
        key: str | int | UUID | None = None,
        idempotency_key: str | None = None,
        actor: str = "app",
        db: SyncCaller,
    ) -> Order | None: ...
    def send(
        self,
        body: B,
        *,
        order_id: str | None = None,
        key: str | int | UUID | None = None,
        idempotency_key: str | None = None,
        actor: str = "app",
        db: Any = None,
    ) -> Any:
        """Send this signal to the order with `order_id`, or to the one that has `key`.

        Returns the order. If no order with `key` can use the signal, it returns None, and the
        signal is kept for seven days. With `order_id`, that raises `Conflict`.

        With `db`, it is written in that connection's or session's transaction. Await the call
        unless `db` is synchronous.

        A repeat of an `idempotency_key` changes nothing, even after its order was erased or pruned.
        """
        if (order_id is None) == (key is None):
            raise TypeError("Give either order_id= or key=")
        text = None if key is None else str(key)
        sending = Sending(self.name, body, order_id, self.flow, text, idempotency_key, actor)
        return self._desk.send(sending, db)
