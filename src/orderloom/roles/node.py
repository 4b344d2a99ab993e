"""Run some of the roles in this process, as one node."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import structlog

from orderloom.calls.lender import check_adapter
from orderloom.calls.quarantine import Slots
from orderloom.cluster.nodes import Node
from orderloom.db.pool import Database
from orderloom.orders.schedules.scheduler import declare
from orderloom.privacy.secret import secret_of_ids
from orderloom.runtime import Runtime
from orderloom.settings import DEFAULT_CONCURRENCY, WORKERS

_FOLLOWERS_SLOTS = 1_000_000
"""In effect no limit. Reactions and sinks take slots only so that a suspect call can run alone."""


@asynccontextmanager
async def running_node(
    runtime: Runtime,
    roles: Sequence[str] = WORKERS,
    *,
    name: str | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    drain: bool = True,
) -> AsyncIterator[Node]:
    """Work in the background during the block, then drain. A role that fails ends the block.

    Each worker role is a module here with `run(runtime, node)`. The processor returns by itself
    once it has drained; the others are cancelled after it. The caller serves the web role.
    """
    processes = "processor" in roles
    limits = {
        name: {"per_second": limit.per_second, "at_once": limit.at_once}
        for name, limit in runtime.app.flows.limits.items()
    }
    if processes or "web" in roles:
        await runtime.orders.check_plans()
        # Made now, so that it is in every backup from which an order may be made again.
        await secret_of_ids(runtime.db)
    if processes:
        for adapter, step in runtime.app.flows.adapters.items():
            await check_adapter(adapter, runtime.db, f"Step {step}")
    if "projector" in roles or "web" in roles:
        await runtime.views.prepare()
    reacts = "projector" in roles and bool(runtime.app.reactions)
    if reacts:
        for adapter, reaction in runtime.app.reactions.adapters.items():
            await check_adapter(adapter, runtime.db, f"Reaction {reaction}")
    await runtime.reactions.deploy()
    async with (
        # Entered here so that steps, reactions and retries of dead letters share one `deps`.
        runtime.app.dependencies() if processes or reacts else nullcontext(),
        Database.open(runtime.db.url, size=1, hot=True) as heartbeats,
    ):
        node = Node(
            heartbeats,
            name=name,
            roles=roles,
            plans=[flow.plan_id for flow in runtime.app.flows] if processes else [],
            capacity=concurrency if processes else 0,
            timeout=runtime.settings.node_timeout,
            limits=limits if processes else None,
        )
        await node.beat()
        try:
            if processes:
                await declare(runtime.db, runtime.app.schedules, node.id, starting=True)
            with structlog.contextvars.bound_contextvars(node=node.name):
                async with node.quarantine(Slots(_FOLLOWERS_SLOTS)), asyncio.TaskGroup() as group:
                    tasks = {
                        role: group.create_task(_run(role, runtime, node))
                        for role in roles
                        if role != "web"
                    }
                    heartbeat = group.create_task(node.keep_alive())
                    yield node
                    node.stopping.set()
                    if processes and drain:
                        await asyncio.wait([tasks["processor"]])
                    for task in (*tasks.values(), heartbeat):
                        task.cancel()
        except BaseExceptionGroup as failures:
            raise _first_of(failures) from None
        finally:
            await node.leave()


def _first_of(failure: BaseException) -> BaseException:
    """A role has task groups of its own, and its error must reach the operator bare."""
    return _first_of(failure.exceptions[0]) if isinstance(failure, BaseExceptionGroup) else failure


def _run(role: str, runtime: Runtime, node: Node) -> Coroutine[Any, Any, None]:
    # Loaded by name, so that a process pays only for the roles that it has.
    work: Coroutine[Any, Any, None] = importlib.import_module(f"orderloom.roles.{role}").run(
        runtime, node
    )
    return work
