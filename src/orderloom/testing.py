"""Test flows, reactions and views on the real engine and a throwaway database."""

import asyncio
import secrets
import warnings
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr
from pydantic_core import to_json

from orderloom.app import App
from orderloom.calls.code import Code
from orderloom.db.address import parameters_of, with_database
from orderloom.db.embedded import throwaway_server
from orderloom.db.pool import Database
from orderloom.durations import Duration, in_seconds, seconds_of
from orderloom.errors import Misconfigured
from orderloom.events.log.stream import Message
from orderloom.orders.client.flows import EVERYTHING
from orderloom.orders.definition.context import Context, Reject
from orderloom.orders.definition.steps import Step
from orderloom.orders.machine.rules import DEFAULT_RETRY
from orderloom.orders.reports import AuditEntry, Order
from orderloom.orders.store.clock import Clock, Outlook
from orderloom.roles.node import running_node
from orderloom.runtime import Runtime
from orderloom.settings import DEFAULT_CONCURRENCY
from orderloom.views.sinks.store import Server

_NO_URL = SecretStr("")
"""None would let the environment's URL through, and an empty text is refused as a mistake."""

if TYPE_CHECKING:
    import httpx

SHORT_DELAY = 2
"""`run_until_idle` sits out a delay of up to this many seconds. A longer one needs `advance`."""
MOST_STOPS = 200
"""After as many, an `advance` stops only for timers. An endless poll would make it very slow."""


@dataclass
class _StandIn:
    act: Callable[[Context[Any]], Any]
    times: int | None


class Harness:
    """Steers the engine in a test: its clock, its steps and what an operator can do."""

    def __init__(self, app: App, runtime: Runtime) -> None:
        self.runtime = runtime
        self.app = app
        self.db = runtime.db
        self.database_url = runtime.db.url
        self._clock = Clock(runtime.db, runtime.wakeups)
        self._stand_ins: dict[tuple[str, str], _StandIn] = {}

    async def run_until_idle(self, timeout: Duration = 60) -> None:
        """Return when no order or reaction can move without help, and the views show everything.

        It waits through a timer, a limit or a retry's pause of up to 2 s. For a step with no
        `retry` of its own, it moves the clock past such a pause instead.
        """
        runtime, views = self.runtime, self.runtime.views
        patience = _Patience(timeout)
        await self._come_to_rest(patience, SHORT_DELAY)
        await self._relay_everything()
        while await views.is_mending() or not await views.caught_up() or await views.is_mending():
            await patience.pause("the views to catch up")
            await runtime.inputs.stand_in()

    async def advance(self, seconds: Duration) -> None:
        """Move the orders' clock forward, stopping to run each timer and retry on the way.

        It also fires schedules and prunes old orders, and returns as `run_until_idle` does. After
        200 stops it stops only for timers and deadlines. A running step's `timeout` stays in real
        time.
        """
        if in_seconds(seconds) < 0:
            raise ValueError("The clock only moves forward")
        outlook = await self._come_to_rest(_Patience(60), 0)
        end = await self._clock.now() + timedelta(seconds=seconds_of(seconds, "The time"))
        for stops in count():
            stop = outlook.next_timer
            if stops < MOST_STOPS:
                moments = outlook.next_due, await self._next_reaction()
                stop = min(filter(None, moments), default=None)
            if stop is None or stop >= end:
                break
            await self._clock.move_to(stop)
            outlook = await self._come_to_rest(_Patience(60), 0)
        await self._clock.move_to(end)
        await self.runtime.orders.pruner.prune()
        await self.run_until_idle()

    async def deliver(
        self,
        input: str,
        value: Any,
        *,
        key: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        topic: str | None = None,
    ) -> None:
        """Give an input one message, and run until idle. What would be a dead letter raises.

        A `value` that is not bytes is written as JSON.
        """
        body = value if isinstance(value, bytes) else to_json(value)

        def message(first_topic: str) -> Message:
            return Message(topic or first_topic, key, headers or {}, body, datetime.now(UTC))

        await self.runtime.inputs.deliver(input, message)
        await self.run_until_idle()

    def fail(
        self,
        step: str | Step[Any, Any],
        error: BaseException | None = None,
        *,
        times: int | None = None,
        undo: bool = False,
    ) -> None:
        """Make the step, or its undo, raise instead of running: always, or `times` times.

        The default error is a `Reject`. `times=0` mends it again.
        """
        name = self._name_of(step)

        def raise_error(_: Context[Any]) -> None:
            raise (error or Reject(f"the test made {name} fail")).with_traceback(None)

        self._stand_ins[name, "undo" if undo else "run"] = _StandIn(raise_error, times)

    def stub(
        self,
        step: str | Step[Any, Any],
        returns: Any = None,
        *,
        times: int | None = None,
        undo: bool = False,
    ) -> list[Context[Any]]:
        """Make the step, or its undo, return a value instead of running.

        The list that this returns collects the context of each such call.
        """
        calls: list[Context[Any]] = []

        def note_call(ctx: Context[Any]) -> Any:
            calls.append(ctx)
            return returns

        self._stand_ins[self._name_of(step), "undo" if undo else "run"] = _StandIn(note_call, times)
        return calls

    async def now(self) -> datetime:
        """Return the time on the orders' clock, which `advance` moves."""
        return await self._clock.now()

    async def retry(self, order_id: str) -> Order:
        """Try a stuck step or undo again now, as an operator would."""
        return await self.runtime.orders.commands.retry(order_id, actor="test")

    async def resolve(self, order_id: str, reason: str) -> Order:
        """Count a stuck step or undo as settled by hand, as an operator would."""
        return await self.runtime.orders.commands.resolve(order_id, actor="test", reason=reason)

    async def audit(self, order_id: str) -> list[AuditEntry]:
        """Return the order's audit trail, oldest entry first."""
        return (await self.runtime.orders.audit(order_id, limit=1_000_000)).items

    def client(self) -> "httpx.AsyncClient":
        """A client of the app's HTTP API with an operator's key. It needs httpx."""
        import httpx

        key = self.runtime.settings.api_key
        return httpx.AsyncClient(
            transport=httpx.ASGITransport(self.app.asgi()),
            base_url="http://localhost",
            headers={"Authorization": f"Bearer {key.get_secret_value() if key else ''}"},
        )

    async def _come_to_rest(self, patience: "_Patience", short_delay: float) -> Outlook:
        """Orders set off reactions and reactions move orders, so both must stand still at once."""
        reactions, done_before = self.runtime.reactions, None
        while True:
            outlook = await self._let_orders_rest(patience, short_delay)
            if not self.app.reactions:
                return outlook
            await self._relay_everything()
            end = (await self.runtime.log.bounds()).end
            while not await reactions.have_read(end) or await self._is_reacting(short_delay):
                await patience.pause("reactions to come to rest")
            done = end, [(each.applied, each.dead_letters) for each in await reactions.statuses()]
            if done == done_before:
                return outlook
            done_before = done
            await patience.pause("orders and reactions to stop setting each other off")

    async def _is_reacting(self, short_delay: float) -> bool:
        due = await self._next_reaction()
        return due is not None and due <= await self.now() + timedelta(seconds=short_delay)

    async def _next_reaction(self) -> datetime | None:
        if any(each.flow == EVERYTHING for each in await self.runtime.orders.flows.pauses()):
            return None
        return await self.runtime.reactions.first_due()

    async def _relay_everything(self) -> None:
        await self.runtime.new_relay().drain()
        await self.runtime.inputs.stand_in()

    async def _let_orders_rest(self, patience: "_Patience", short_delay: float) -> Outlook:
        """Nobody chose the default retry's pauses, so the clock skips those instead of waiting."""
        skipped = [
            f"{flow.plan_id}/{rules.name}"
            for flow in self.app.flows
            for rules in flow.plan
            if rules.retry is DEFAULT_RETRY
        ]
        began = await self._clock.now()
        while True:
            outlook = await self._clock.look_ahead(short_delay, began, skipped)
            if outlook.is_busy:
                await patience.pause("orders to come to rest")
            elif outlook.skip_to:
                await self._clock.move_to(outlook.skip_to)
            else:
                return outlook

    def _name_of(self, step: str | Step[Any, Any]) -> str:
        name = step if isinstance(step, str) else step.name
        known = {rules.name for flow in self.app.flows for rules in flow.plan}
        if name not in known:
            raise Misconfigured(f"No step is named {name}. The steps: {', '.join(sorted(known))}")
        return name

    def _stand_in(self, step: str, work: str, code: Code) -> Code:
        stand_in = self._stand_ins.get((step, work))
        if stand_in is None or stand_in.times == 0:
            return code
        if stand_in.times is not None:
            stand_in.times -= 1

        async def act(ctx: Context[Any]) -> Any:
            return stand_in.act(ctx)

        return Code(act, code.timeout)


class _Patience:
    def __init__(self, timeout: Duration) -> None:
        self._timeout = seconds_of(timeout, "The timeout")
        self._deadline = monotonic() + self._timeout

    async def pause(self, waiting_for: str) -> None:
        if monotonic() > self._deadline:
            raise TimeoutError(f"Still waiting for {waiting_for} after {self._timeout:g} s")
        await asyncio.sleep(0.01)


@asynccontextmanager
async def harness(
    app: App,
    *,
    server_url: str | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    deps: Any = None,
    **settings: Any,
) -> AsyncIterator[Harness]:
    """Run every worker role for `app`. Inside the block, `app` and its flows use this database.

    The database is made on the server at `server_url`, or on an embedded one, and then dropped.
    With `deps`, steps and reactions get that as `ctx.deps`, and the app's lifespan is not entered.
    """
    servers = [sink.name for sink in app.sinks if isinstance(sink.target, Server)]
    if servers and "external_sinks" not in settings:
        warnings.warn(
            f"The harness leaves out the sinks {', '.join(servers)}, since it would replace their "
            "rows with the test's. Give it external_sinks=True if their servers are the test's "
            "own, or False to leave them out with no warning. With the pytest fixture, return that "
            "from a fixture named orderloom_settings.",
            stacklevel=3,
        )
    async with AsyncExitStack() as stack:
        if server_url is None:
            server = throwaway_server(settings=("fsync=off",))
            url = await asyncio.to_thread(stack.enter_context, server)
        else:
            url = await stack.enter_async_context(_throwaway_database(server_url))
        # Whatever the environment or the app names, a test must never reach real data.
        isolated = {
            "database_url": url,
            "read_database_url": _NO_URL,
            "broker_url": _NO_URL,
            "external_sinks": False,
        }
        defaults = {"api_key": secrets.token_urlsafe(), "poll_interval": 0.02}
        if "database_url" not in settings:
            for adapter in app.flows.adapters | app.reactions.adapters:
                await stack.enter_async_context(adapter.redirected(parameters_of(url)))
        runtime = await stack.enter_async_context(app.connect(**defaults | isolated | settings))
        runtime.inputs.offline = True
        runtime.views.sinks.deployment = "tests"
        engine = Harness(app, runtime)
        app.flows.stand_in = engine._stand_in
        stack.callback(setattr, app.flows, "stand_in", None)
        if deps is not None:
            stack.callback(setattr, app, "_lifespan", app._lifespan)
            app._lifespan = lambda: nullcontext(deps)
        await runtime.backfills.declare()
        await stack.enter_async_context(running_node(runtime, concurrency=concurrency, drain=False))
        yield engine


@asynccontextmanager
async def _throwaway_database(server_url: str) -> AsyncIterator[str]:
    name = f"orderloom_test_{secrets.token_hex(6)}"
    async with Database.open(server_url, size=1) as server:
        await server.check()
        await server.execute(f"CREATE DATABASE {name}")
        try:
            yield with_database(server_url, name)
        finally:
            await server.execute(f"DROP DATABASE {name} WITH (FORCE)")
