"""Checking a signal on its way in, and reading the database's answer to it."""

from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from orderloom.codec import roundtrip, storable
from orderloom.errors import Conflict, Invalid, NotFound
from orderloom.orders.client.answers import NO_SUCH_ORDER, check_order_id, read_reply
from orderloom.orders.client.submission import MAX_KEY_LENGTH
from orderloom.orders.definition.desk import Sending
from orderloom.orders.definition.flows import Flows
from orderloom.orders.definition.signals import MAX_SIGNAL_KEY_LENGTH, Signal
from orderloom.orders.reports import Order

MAX_SIGNALS = 1000


class NewSignal:
    """A signal that has passed every check that needs no database.

    Only the database knows which flow version the order has. So the body is checked against every
    version that declares a signal of this name. The versions whose model refuses it, the misfits,
    go along to the database, which refuses the signal if the order has one of them.
    """

    def __init__(self, flows: Flows, sending: Sending) -> None:
        newest = None
        if sending.order_id is not None:
            check_order_id(sending.order_id)
        else:
            newest = _check_keyed(flows, sending)
        storable.check_name(sending.name, "name", 200)
        if sending.idempotency_key is not None:
            storable.check_name(sending.idempotency_key, "Idempotency-Key", MAX_KEY_LENGTH)
        declared = {
            f"{flow.name}/{flow.version}": flow.signals[sending.name]
            for flow in flows
            if sending.name in flow.signals
        }
        body = _body_as_json(sending.body, list(declared.values()))
        self._sending = sending
        self._newest = newest
        self._misfits = {
            version: misfit
            for version, signal in declared.items()
            if (misfit := _misfit(signal, body))
        }
        self.json = to_json(
            vars(sending)
            | {
                "body": body,
                "actor": storable.printable(sending.actor),
                "sender": sending.sender and storable.printable(sending.sender),
                "step": sending.step and storable.printable(sending.step),
                "misfits": list(self._misfits),
                "newest": newest,
            }
        ).decode()

    def accept(self, answer: str) -> Order | None:
        """The order that got it, or None if it is kept. Raises if it was refused."""
        reply, name = read_reply(answer), self._sending.name
        order = reply.order
        match reply.refusal:
            case None:
                return order.to_order() if order else None
            case "not_found":
                raise NotFound(NO_SUCH_ORDER)
            case "misfit":
                version = f"{order.flow}/{order.flow_version}" if order else self._newest
                raise self._misfits[version or ""]
            case "other_body":
                raise Invalid.of({"Idempotency-Key": "was already used with another body"})
            case "too_many":
                raise Conflict(f"The order has had its limit of {MAX_SIGNALS:,} signals")
        assert order, "the other refusals are an order's"
        if reply.refusal == "unknown_name":
            known = ", ".join(sorted({each.signal for each in order.awaits}))
            cause = f"must be one of: {known}" if known else "this flow has no signals"
            raise Invalid.of({"name": cause})
        if reply.refusal == "too_late":
            raise Conflict(
                f"The order's wait for {name} is over: its step or its deadline has passed"
            )
        status = order.state.status
        state = "cancelled" if status in ("SCHEDULED", "IN_PROGRESS") else status
        raise Conflict(f"The order is {state}, and takes no more signals")


def _check_keyed(flows: Flows, sending: Sending) -> str:
    """Returns the flow's newest version."""
    newest = flows.newest(sending.flow)
    keyed = {
        signal.name
        for flow in flows
        if flow.name == newest.name
        for signals in flow.keyed_signals.values()
        for signal in signals
    }
    if sending.name not in keyed:
        known = ", ".join(sorted(keyed))
        cause = f"must be one of: {known}" if known else "this flow has no signal with a key"
        raise Invalid.of({"name": cause})
    storable.check_name(sending.key or "", "key", MAX_SIGNAL_KEY_LENGTH)
    return f"{newest.name}/{newest.version}"


def _body_as_json(body: Any, declared: list[Signal[Any]]) -> str:
    try:
        for signal in declared:
            if isinstance(body, BaseModel) and type(body) is signal.model:
                return roundtrip.write(signal.body_type, body, "The signal's body").decode()
        storable.check_storable(body.model_dump() if isinstance(body, BaseModel) else body)
        text = to_json(body)
        storable.check_written(text)
    except PydanticSerializationError:
        raise Invalid("The signal's body holds a value that JSON cannot") from None
    storable.check_size(text, "The signal's body")
    return text.decode()


def _misfit(signal: Signal[Any], body: str) -> Invalid | None:
    try:
        signal.read_body(body)
    except ValidationError as error:
        return Invalid.from_validation(error)
    except Exception as error:
        # The model may be another flow's, and was never meant for this body.
        return Invalid(f"The signal's model cannot read the body ({type(error).__name__})")
    return None
