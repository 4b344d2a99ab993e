"""`orderloom demo`."""

import asyncio
import os
import shlex
import socket
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from itertools import islice
from typing import Annotated, Any

import typer

from orderloom.calls.code import Code
from orderloom.cli.command import Commands, Invocation, stop_on_signal
from orderloom.cli.output import say, warn
from orderloom.cli.summary import await_ends, sum_up
from orderloom.db.embedded import throwaway_server
from orderloom.errors import Misconfigured
from orderloom.importing.files import ImportedOrder
from orderloom.importing.submitting import Import
from orderloom.orders.definition.context import Context
from orderloom.orders.definition.flow import Flow
from orderloom.orders.machine.state import StepStatus
from orderloom.roles.node import running_node
from orderloom.runtime import Runtime
from orderloom.settings import ROLES
from orderloom.views.query.tokens import LONGEST_TTL
from orderloom.web.listening import listen, url_of

commands = Commands()

_SECONDS_PER_ORDER = 1.0
_SECONDS_PER_STEP = 0.4
_ELSEWHERE = ("database_url", "read_database_url", "broker_url")
_CART = (
    '{"customer_id": "c-1", "currency": "EUR", '
    '"lines": [{"sku": "MUG-1", "quantity": 2, "unit_price": "9.50"}]}'
)


@commands.add()
async def demo(
    call: Invocation,
    orders: Annotated[
        int | None, typer.Option(min=0, help="Run this many at full speed, sum up and exit.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="8000, or a free one if that is taken.")
    ] = None,
) -> None:
    """Watch the shop take orders, some failing, on a throwaway database."""
    # Imported here, so that the other commands start without them.
    from orderloom.shop import app, checkout, samples
    from orderloom.shop.my_orders import my_orders_link
    from orderloom.web.console.sessions import sign_in_link
    from orderloom.web.keys import Keys
    from orderloom.web.server import serving

    # Made-up orders must never reach a real database or broker that the shell is set up for.
    for name in _ELSEWHERE:
        os.environ.pop(f"ORDERLOOM_{name.upper()}", None)
    flags = {name: value for name, value in call.flags.items() if name not in _ELSEWHERE}
    if orders is None:
        app.flows.stand_in = _slowed
    tell = warn if call.as_json else say
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(port))
        stop = stop_on_signal()
        database_url = stack.enter_context(throwaway_server())
        runtime = await stack.enter_async_context(app.connect(**flags, database_url=database_url))
        await samples.open_shop()
        key = (await Keys(runtime.db, None).create("operator", "demo")).key
        await stack.enter_async_context(running_node(runtime, ROLES))
        await stack.enter_async_context(serving(app.asgi(), listener))
        url = url_of(listener)
        tell(f"The console: {await sign_in_link(runtime.db, url, key)}")
        tell(f"A shopper's page: {await my_orders_link(url, samples.SHOPPER, LONGEST_TTL)}")
        tell(f"The API key: {key}")
        tell(f"Place an order of your own:\n\n{_curl(url, key)}\n")
        if orders is None:
            tell("Ctrl-C stops the demo and deletes its database.\n")
            work = _stream(runtime, checkout, samples.carts())
        else:
            work = _run_all(call, runtime, checkout, islice(samples.carts(), orders))
        working = asyncio.create_task(work)
        working.add_done_callback(lambda _: stop.set())
        await stop.wait()
        working.cancel()
        with suppress(asyncio.CancelledError):
            await working


async def _run_all(
    call: Invocation, runtime: Runtime, flow: Flow[Any], carts: Iterator[Any]
) -> None:
    found = (ImportedOrder(cart, cart.reference, line) for line, cart in enumerate(carts, 1))
    tally = await Import(runtime.db, runtime.orders, flow, actor="demo").submit(found)
    sum_up(call, tally, await await_ends(runtime, tally.order_ids))


async def _stream(runtime: Runtime, flow: Flow[Any], carts: Iterator[Any]) -> None:
    async def follow(cart: Any) -> None:
        order = await flow.submit(cart)
        order = await runtime.orders.get(order.id, wait=60)
        outcome = str(order.status)
        if order.failure:
            undone = [
                step.name for step in order.steps[::-1] if step.status is StepStatus.ROLLBACKED
            ]
            outcome += f"  {order.failure.message}; undid {', '.join(undone)}"
        say(f"{cart.reference:<10}{cart.total:>8} {cart.currency}  {outcome}")

    async with asyncio.TaskGroup() as group:
        for cart in carts:
            group.create_task(follow(cart))
            await asyncio.sleep(_SECONDS_PER_ORDER)


def _slowed(_step: str, _work: str, code: Code) -> Code:
    """The shop's steps take a millisecond or so, which nobody could follow in the console."""

    async def pause_and_run(ctx: Context[Any]) -> Any:
        await asyncio.sleep(_SECONDS_PER_STEP)
        return await code.function(ctx)

    return Code(pause_and_run, code.timeout)


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(Misconfigured):
            return listen("127.0.0.1", 8000)
    return listen("127.0.0.1", port or 0)


def _curl(url: str, key: str) -> str:
    headers = ["-H", f"Authorization: Bearer {key}", "-H", "Content-Type: application/json"]
    return shlex.join(["curl", f"{url}/api/orders", *headers, "-d", _CART])
