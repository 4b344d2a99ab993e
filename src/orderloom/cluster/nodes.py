"""A node's identity, and the heartbeat with which it renews its lease."""

import asyncio
import json
import os
import secrets
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from datetime import datetime
from time import monotonic

import psutil
from pydantic import BaseModel

from orderloom.calls.quarantine import Quarantine, Slots
from orderloom.cluster.loops import keep_running
from orderloom.db.pacing import sleep_about
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Unavailable
from orderloom.telemetry.logs import log

_sql = Statements(__file__)


class NodeReport(BaseModel):
    id: str
    name: str
    roles: list[str]
    alive: bool
    started_at: datetime
    heartbeat_at: datetime
    load: int
    capacity: int
    cpu_percent: float
    memory_bytes: int


async def list_nodes(db: Database) -> list[NodeReport]:
    return [NodeReport(**row) for row in await db.fetch(_sql.list)]


class Node:
    """One running process. A node whose lease has run out rejoins under a new `id`."""

    def __init__(
        self,
        db: Database,
        *,
        name: str | None,
        roles: Sequence[str],
        plans: Sequence[str],
        capacity: int,
        timeout: float,
        limits: Mapping[str, Mapping[str, float | None]] | None = None,
    ) -> None:
        """`db` is for the heartbeat alone, so that a busy pool cannot delay it.

        `limits` has the `per_second` and `at_once` of each limit of the app, for the dispatchers.
        """
        self.name = name or f"{socket.gethostname()}-{os.getpid()}"
        self.id = ""
        self.roles = list(roles)
        self.capacity = capacity
        self.timeout = timeout
        self.load: Callable[[], int] = lambda: 0
        self.stopping = asyncio.Event()
        self.server_started: datetime | None = None
        """It changes when the database restarts, or when a replica takes over."""
        self.vanished: list[str] = []
        """Other nodes with one of its roles that have lately gone without leaving."""
        self._db = db
        self._plans = list(plans)
        self._limits = json.dumps(limits or {})
        self._lease_ends = 0.0
        self._process = psutil.Process()

    def holds_lease(self, node_id: str) -> bool:
        """Whether work given to `node_id` is still this process's to do."""
        return node_id == self.id and monotonic() < self._lease_ends

    def quarantine(self, slots: Slots) -> AbstractAsyncContextManager[None]:
        return Quarantine.open(self._db.url, slots, self)

    async def keep_alive(self) -> None:
        async def beat_later() -> None:
            await sleep_about(min(self.timeout / 5, 1))
            await self.beat()

        await keep_running("heartbeat", beat_later)

    async def beat(self) -> None:
        # Count the lease from before the write. This node then gives its work up before any other
        # node can think that the lease has ended.
        sent_at = monotonic()
        plans = [] if self.stopping.is_set() else self._plans
        usage = self.load(), self._process.cpu_percent(), self._process.memory_info().rss
        if not (
            self.holds_lease(self.id)
            and (news := await self._db.fetchrow(_sql.renew, self.id, plans, *usage))
            and self.holds_lease(self.id)
        ):
            self._lease_ends = 0
            new_id = f"{self.name}/{secrets.token_hex(4)}"
            news = await self._db.fetchrow(
                _sql.join,
                new_id,
                self.name,
                self.roles,
                plans,
                self.capacity,
                self.timeout,
                usage[2],
                self.id,
                self._limits,
            )
            if self.id:
                log.warning("the node lost its lease and has rejoined", node=new_id, was=self.id)
            self.id = new_id
        self._lease_ends = sent_at + self.timeout
        assert news
        self.server_started, self.vanished = news

    async def leave(self) -> None:
        """Remove the node's row, so that others take over at once.

        If a step still runs here, the row stays, and the others wait for the lease to run out.
        """
        self._lease_ends = 0
        if not self.load():
            with suppress(Unavailable):
                await self._db.execute(_sql.leave, self.id)
