"""One tick of a schedule: calling its function, and submitting the orders that it returns."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, date, datetime
from functools import partial
from typing import Any
from uuid import UUID

from orderloom.calls.call import Call, Kind
from orderloom.calls.outcomes import Raised, Returned, TimedOut
from orderloom.calls.quarantine import contain
from orderloom.calls.runner import runner
from orderloom.errors import Invalid, Unavailable
from orderloom.orders.client.orders import Orders
from orderloom.orders.definition.desk import Submission
from orderloom.orders.definition.flows import Flows
from orderloom.orders.schedules.schedule import Schedule

_AT_A_TIME = 200


class TickFailed(Exception):
    """Its message is safe to store: it holds none of the users' data."""


class Ticks:
    def __init__(self, flows: Flows, orders: Orders, deps: Any, lease: float) -> None:
        self._flows = flows
        self._orders = orders
        self._lease = lease
        self._deps = deps

    async def run(self, schedule: Schedule, tick: datetime) -> int:
        """Return the number of its orders, or raise `TickFailed`. A second run repeats no order."""
        wanted = await self._ask(schedule, tick)
        await self._submit(schedule, tick, wanted)
        return len(wanted)

    async def _ask(self, schedule: Schedule, tick: datetime) -> dict[str, Any]:
        """A function that is past its timeout is left behind: what it returns is never used."""
        code = schedule.code
        function = partial(code.function, *((tick, self._deps) if schedule.takes_deps else (tick,)))
        call = Call(
            Kind("schedule", schedule.name),
            tick.isoformat(),
            function,
            is_async=code.is_async,
            timeout=code.timeout,
            lease=self._lease,
        )
        call.read = _by_key
        # Not by tick: a function that has killed its process at one will often do so at the next.
        match await contain(f"schedule {schedule.name}", None, partial(runner().run, call)):
            case Returned(dict() as wanted):
                return wanted
            case Raised(TickFailed() as failure):
                raise failure
            case Raised(error):
                raise TickFailed(type(error).__name__) from error
            case TimedOut(message, interrupt):
                raise TickFailed(message[0].lower() + message[1:]) from interrupt
        raise Unavailable(f"The schedule {schedule.name} has been put off")

    async def _submit(self, schedule: Schedule, tick: datetime, wanted: dict[str, Any]) -> None:
        """Details that do not fit fail the tick, once the orders of all other keys are stored."""
        flow, keys = self._flows.newest(schedule.flow), list(wanted)
        refusals: list[Invalid] = []
        for start in range(0, len(keys), _AT_A_TIME):
            submissions = [
                Submission(
                    wanted[key],
                    idempotency_key=_idempotency_key(schedule, tick, key),
                    actor=f"schedule {schedule.name}",
                    priority=schedule.priority,
                )
                for key in keys[start : start + _AT_A_TIME]
            ]
            try:
                answers = await self._orders.submit_many(flow, submissions)
            except Unavailable:
                raise
            except Exception as error:
                raise TickFailed(type(error).__name__) from error
            # A key that an earlier run of this tick gave other details has its order already.
            refusals += [
                answer
                for answer in answers
                if isinstance(answer, Invalid) and "Idempotency-Key" not in answer.fields
            ]
        if refusals:
            cause = f"the details of {len(refusals):,} of {len(keys):,} keys do not fit the flow"
            raise TickFailed(cause) from refusals[0]


def _by_key(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TickFailed(f"it returned a {type(value).__name__}, not a dict of details by key")
    # A key has to read the same on every node, which an object's address does not.
    if not all(isinstance(key, (str, int, UUID, date)) for key in value):
        raise TickFailed("a key is not a str, an int, a UUID or a date")
    by_key = {str(key): details for key, details in value.items()}
    if len(by_key) < len(value):
        raise TickFailed("two of its keys are the same as text")
    return by_key


def _idempotency_key(schedule: Schedule, tick: datetime, key: str) -> str:
    """With a hash of the key, which may be long or personal."""
    moment = f"{tick.astimezone(UTC):%Y%m%dT%H%M%SZ}"
    digest = hashlib.sha256(f"{moment}/{key}".encode(errors="surrogatepass")).hexdigest()[:32]
    return f"schedule/{schedule.name}/{moment}/{digest}"
