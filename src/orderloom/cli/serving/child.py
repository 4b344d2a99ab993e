"""A child process of `serve`: it runs its roles, and shows the parent that it is alive."""

import asyncio
import gc
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial
from time import monotonic
from typing import Any

import uvloop
from prometheus_client import REGISTRY, Metric

from orderloom.calls.guard import Guard
from orderloom.calls.runner import runner
from orderloom.cli.command import Invocation, run_command
from orderloom.cli.output import printable, say
from orderloom.cli.serving.counts import Counts, Family
from orderloom.cli.serving.errands import Errands
from orderloom.cli.serving.plan import BEAT, ChildChannel, Duties
from orderloom.cluster import process
from orderloom.cluster.loops import in_background
from orderloom.cluster.nodes import Node
from orderloom.db.address import name_of
from orderloom.db.pacing import sleep_about
from orderloom.errors import Misconfigured, OrderloomError, Unavailable
from orderloom.roles.node import running_node
from orderloom.runtime import Runtime
from orderloom.settings import Settings
from orderloom.telemetry.logs import configure_logs, log

_SHORTEST_SILENCE = 5
_WAIT_FOR_METRICS = 4
_WAIT_FOR_THREADS = 5


async def run_roles(
    assignment: Duties, stop: asyncio.Event, on_working: Callable[[Runtime, Node, str], None]
) -> None:
    """Work until `stop` is set, and then drain. `on_working` gets the database's name too."""
    call, roles = Invocation(assignment["flags"]), assignment["roles"]
    settings = _load_for_development(call) if assignment["dev"] else call.settings
    if assignment["deployed"] and not (settings.database_url or settings.data_dir):
        raise Misconfigured(
            "With --only or a --host beyond loopback the embedded database is refused: in a "
            "container it would vanish with the orders. Set ORDERLOOM_DATABASE_URL, or set "
            "ORDERLOOM_DATA_DIR to a folder that lasts."
        )
    async with AsyncExitStack() as stack:
        needs_app = not {"dispatcher", "relay"}.issuperset(roles)
        runtime = await stack.enter_async_context(call.connect(needs_app=needs_app))
        if assignment["listener"] is not None:
            # Imported here because a child that does not listen is smaller without them.
            from orderloom.web.access import keys_of, provider_of
            from orderloom.web.api import create_api
            from orderloom.web.server import serving

            listener = stack.enter_context(socket.socket(fileno=assignment["listener"]))
            listener.set_inheritable(False)
            groups = None if "web" in roles else ("health", "metrics")
            # In development a request may stand at a breakpoint.
            is_guarded = "web" in roles and not assignment["dev"]
            guard = Guard(settings.node_timeout / 2) if is_guarded else None
            api = create_api(call.app, call.app.runtime, groups, guard)
            if "web" in roles:
                # Wrong settings for signing in are refused now, and not at the first sign-in.
                provider_of(runtime)
                if key := await keys_of(runtime).create_first():
                    say(f"The operator's API key, shown only this once: {key}")
        name, concurrency = assignment["node"], assignment["concurrency"]
        node = await stack.enter_async_context(
            running_node(runtime, roles, name=name, concurrency=concurrency)
        )
        if assignment["listener"] is not None:
            await stack.enter_async_context(serving(api, listener))
        # No role has had a turn yet, so users' code cannot make the start look like a failure.
        on_working(runtime, node, _name_of_database(settings))
        # What is loaded by now stays, and the collector need not walk it again and again.
        gc.freeze()
        if "projector" in roles and not {"web", "processor"} & set(roles):
            await stack.enter_async_context(in_background(_stop_if_stuck(settings, stop)))
        await stop.wait()
        node.stopping.set()
        runtime.orders.waiters.release_all()
    # Python would wait for ever on the thread of a call that is stuck.
    last_resort = threading.Timer(0.2 if node.load() else _WAIT_FOR_THREADS, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()


async def _stop_if_stuck(settings: Settings, stop: asyncio.Event) -> None:
    """Only the end of its process ends a thread. The parent then starts another child.

    A child with orders or an API is never stopped for this, because they would have to wait.
    """
    while not stop.is_set():
        await sleep_about(BEAT)
        for call in runner().given_up:
            # A call that is merely slow gets several timeouts, so that it can still finish.
            if monotonic() - (call.given_up_at or 0) > max(settings.stall_after, 4 * call.timeout):
                log.error("a call will not end, so its process stops", call=" ".join(call.kind))
                stop.set()


def _name_of_database(settings: Settings) -> str:
    if settings.database_url:
        return name_of(settings.database_url.get_secret_value())
    return f"embedded, in {settings.embedded_folder.resolve()}"


def _load_for_development(call: Invocation) -> Settings:
    try:
        configure_logs(call.settings, dev=True)
    except Misconfigured as error:
        traceback.print_exception(error.__cause__ or error)
        raise
    return call.settings


class ChildProcess(process.Process):
    def __init__(self, parent: ChildChannel) -> None:
        self._parent = parent
        self._stop = asyncio.Event()
        self._own_samples: list[str] = []
        self._gathering: asyncio.Future[Counts] | None = None
        self._errands = Errands(parent)

    async def run(self) -> int:
        _, assignment = await anext(self._parent.messages())
        async with in_background(self._hear_parent()), in_background(self._keep_beating()):
            try:
                work = partial(run_roles, assignment, self._stop, self._on_working)
                await run_command(assignment["flags"], work)
            except OrderloomError as error:
                self._parent.send("refused", printable(str(error)))
                return 1
            self._beat()
        return 0

    async def metrics(self) -> list[Metric]:
        """Scrapes that overlap share one answer."""
        if self._gathering is None or self._gathering.done():
            self._gathering = asyncio.get_running_loop().create_future()
            self._parent.send("gather")
        if not (await asyncio.wait([gathering := self._gathering], timeout=_WAIT_FOR_METRICS))[0]:
            raise Unavailable("The server's parent process does not answer")
        return [_metric_of(name, family) for name, family in gathering.result().items()]

    async def carry_out(self, errand: process.Errand, runtime: object) -> Any:
        return await self._errands.ask(errand)

    def _on_working(self, runtime: Runtime, node: Node, database: str) -> None:
        self._errands.runtime = runtime
        # Before this there is nothing to drain, and the signal ends the process at once.
        loop = asyncio.get_running_loop()
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(self._stop.set))
        self._own_samples = [
            family.name + suffix
            for family in REGISTRY.collect()
            if family.name.startswith("orderloom_")
            for suffix in ("_total", "_bucket", "_count", "_sum")
        ]
        # By then its lease has run out, and it has had the time to interrupt a function.
        longest_silence = max(node.timeout * 1.5, _SHORTEST_SILENCE)
        self._parent.send("working", [node.name, longest_silence, printable(database)])

    async def _hear_parent(self) -> None:
        async for subject, body in self._parent.messages():
            match subject:
                case "down":
                    self.down = body
                case "count":
                    self._parent.send("counts", _counts_of(process.own_metrics()))
                case "gathered" if self._gathering:
                    self._gathering.set_result(body)
                case "errand":
                    self._errands.take(*body)
                case "outcome":
                    self._errands.hear_outcome(*body)
        # The parent has gone, on a system where the tether does nothing.
        os._exit(1)

    async def _keep_beating(self) -> None:
        while True:
            await sleep_about(BEAT)
            if not self._parent.is_jammed:
                self._beat()

    def _beat(self) -> None:
        """With Orderloom's own counts, so that they outlast a sudden death."""
        own = REGISTRY.restricted_registry(self._own_samples)
        self._parent.send("beat", _counts_of(own.collect()))


def _counts_of(metrics: Iterable[Metric]) -> Counts:
    return {
        metric.name: {
            "type": metric.type,
            "help": metric.documentation,
            "samples": [(each.name, each.labels, each.value) for each in metric.samples],
        }
        for metric in metrics
    }


def _metric_of(name: str, family: Family) -> Metric:
    metric = Metric(name, family["help"], family["type"])
    for sample in family["samples"]:
        metric.add_sample(*sample)
    return metric


async def _main(descriptor: int) -> int:
    os.set_inheritable(descriptor, False)
    child = process.current = ChildProcess(
        await ChildChannel.open(socket.socket(fileno=descriptor))
    )
    return await child.run()


if __name__ == "__main__":
    # Ctrl-C reaches every process of the server, and the parent decides who stops when.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(uvloop.run(_main(int(sys.argv[2]))))
