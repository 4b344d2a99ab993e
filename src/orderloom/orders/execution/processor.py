"""The processor: takes in the orders that its node is given, and runs each."""

import asyncio
from contextlib import suppress
from typing import Any

from orderloom.calls.lender import Lender
from orderloom.calls.quarantine import Slots
from orderloom.calls.runner import runner
from orderloom.cluster.loops import cancel, keep_running
from orderloom.cluster.nodes import Node
from orderloom.cluster.wakeups import Alarm, Wakeups
from orderloom.db.pool import Database
from orderloom.errors import Unavailable
from orderloom.orders import topics
from orderloom.orders.definition.flows import Flows
from orderloom.orders.execution.attempts import Attempts
from orderloom.orders.execution.reception import Reading, Reception
from orderloom.orders.execution.recorder import Recorder
from orderloom.orders.execution.run import Run
from orderloom.orders.store.transitions import Assignment, OrderStore


class Processor:
    def __init__(
        self,
        flows: Flows,
        db: Database,
        step_db: Database,
        wakeups: Wakeups,
        node: Node,
        deps: Any,
        poll_interval: float,
    ) -> None:
        """`step_db` is for transactional steps alone, so that they cannot starve transitions."""
        self._flows = {flow.plan_id: flow for flow in flows}
        self._reception = Reception(self._flows, node.timeout)
        self._wakeups = wakeups
        self._node = node
        self._poll_interval = poll_interval
        self._store = OrderStore(db, wakeups)
        self.slots = Slots(node.capacity)
        self._attempts = Attempts(flows, self._store, Lender(step_db, node.timeout), deps, node)
        self._innocent: set[str] = set()
        """The orders that were dropped with a lease, until the database has been told."""
        self._runs: dict[asyncio.Task[None], Run] = {}
        self._seen: tuple[object, int] = None, 0
        """The node's id with its server, and the newest fence that has been taken in for those."""
        self._taking_in = asyncio.Lock()
        self._started = Alarm()

    async def run(self) -> None:
        """Work until the node stops, then drain."""
        node = self._node
        node.load = lambda: len(self._runs)
        with self._wakeups.listen(topics.ASSIGNED) as alarm:
            chores = [
                asyncio.create_task(keep_running("orders", lambda: self._take_in_and_rest(alarm))),
                asyncio.create_task(keep_running("lease", self._drop_unleased_and_rest)),
            ]
            self._wakeups.send(topics.DISPATCH)
            try:
                await node.stopping.wait()
                await self._drain()
            finally:
                given_up = runner().given_up
                node.load = lambda: sum(call.kind.role == "flow" for call in given_up)
                await cancel(*chores, *self._runs, *self._reception.under_way)

    async def _drain(self) -> None:
        """Running steps finish; every other order is handed back by its own run."""
        self.slots.open_wide()
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(self._node.timeout):
                await self._node.beat()
                await self._take_in()
                # Validators that are not through by the timeout are cancelled with it.
                await asyncio.gather(*self._reception.under_way, return_exceptions=True)
        while any(not run.overrunning for run in self._runs.values()):
            await asyncio.sleep(0.01)

    async def _take_in_and_rest(self, alarm: Alarm) -> None:
        await self._take_in()
        await alarm.wait(self._wakeups.patience(self._poll_interval))

    async def _take_in(self) -> None:
        if self._innocent:
            pardoned = set(self._innocent)
            await self._store.pardon(pardoned)
            self._innocent -= pardoned
        async with self._taking_in:
            await self._start_new_orders()

    async def _start_new_orders(self) -> None:
        # A replica that has taken over can show orders here that this node had already let go.
        term = self._node.id, self._node.server_started
        newest, running = self._seen[1], set()
        if self._seen[0] != term:
            newest, running = 0, {run.recorder.order.fence for run in self._runs.values()}
        arrived = await self._store.assigned_since(term[0], newest)
        new = [order for order in arrived if order.fence not in running]
        readings = self._reception.begin(new)
        for order in new:
            self._start(order, readings[order.plan_id])
        self._seen = term, arrived[-1].fence if arrived else newest
        # Only some of the orders go in a batch, so that the others run while it commits.
        self._store.batches.limit = min(max(len(self._runs) // 3, self._node.capacity // 2, 8), 250)

    def _start(self, order: Assignment, reading: Reading) -> None:
        flow = self._flows[order.plan_id]
        recorder = Recorder(self._store, self._node, flow.plan, order)
        run = Run(flow, recorder, self._attempts, self.slots)
        task = asyncio.Task(run.perform(reading))
        self._runs[task] = run
        task.add_done_callback(self._forget)
        self._started.ring()

    def _forget(self, task: asyncio.Task[None]) -> None:
        run = self._runs.pop(task)
        order = run.recorder.order
        if order.node and run.has_begun and not self._node.holds_lease(run.recorder.node_id):
            self._innocent.add(order.id)

    async def _drop_unleased_and_rest(self) -> None:
        if not self._runs:
            await self._started.wait(3600)
        await asyncio.sleep(min(self._node.timeout / 20, 0.25))
        for task, run in self._runs.items():
            if not self._node.holds_lease(run.recorder.node_id) and not task.cancelling():
                task.cancel()
