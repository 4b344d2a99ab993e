"""One order's stay on one node: do the work, record it, and again until the order is released."""

import asyncio
from functools import partial
from typing import Any

from orderloom.calls.quarantine import LOSSES_BEFORE_ALONE, LOSSES_OF_A_SUSPECT, Slots
from orderloom.calls.runner import wait_out
from orderloom.orders import metrics
from orderloom.orders.definition.flow import Flow
from orderloom.orders.execution.attempts import Attempts
from orderloom.orders.execution.reception import Reading
from orderloom.orders.execution.recorder import OrderLost, Recorder
from orderloom.orders.machine.outcomes import (
    Continued,
    Failed,
    Overran,
    Postponed,
    Resumed,
    SetAside,
)
from orderloom.orders.machine.state import Work
from orderloom.telemetry.logs import log, logged_order

SLOT_PATIENCE = 0.5
"""Seconds that an order waits for a slot between two steps, before it leaves the node."""

_RESUMED = Resumed()
_CONTINUED = Continued()


class Run:
    def __init__(
        self, flow: Flow[Any], recorder: Recorder, attempts: Attempts, slots: Slots
    ) -> None:
        self.recorder = recorder
        self.has_begun = False
        self._flow = flow
        self._attempts = attempts
        self._slots = slots
        self._slots_taken = 0
        self._is_suspect = False
        self._siblings: dict[int, asyncio.Task[None]] = {}
        self._overruns: set[int | None] = set()

    @property
    def overrunning(self) -> bool:
        """All that it still does is wait for code that cannot be stopped."""
        return len(self._overruns) >= max(len(self._siblings), 1)

    async def perform(self, reading: Reading) -> None:
        recorder = self.recorder
        logged_order.set(recorder.order.id)
        try:
            await self._begin(reading)
            while recorder.order.node:
                progress = recorder.order.progress
                if not (work := progress.work.in_flight):
                    await recorder.record(_CONTINUED)
                elif progress.lanes:
                    await self._work_on_group()
                else:
                    await self._work_on(progress.position, work)
            if (status := recorder.order.progress.status).ended:
                metrics.count_ending(self._flow.name, status)()
        except OrderLost:
            log.info("the order has passed to another node")
        except Exception as error:
            log.error("an order could not be processed and is given back", exc_info=error)
            try:
                await recorder.record(SetAside("broken"))
            except Exception:
                await recorder.abandon()
        finally:
            self._give_back_slots()

    async def _begin(self, reading: Reading) -> None:
        recorder, order = self.recorder, self.recorder.order
        recorder.readable = order.fence in await asyncio.shield(reading)
        if order.progress.in_flight:
            await wait_out("flow", order.id, partial(self._report_overrun, None))
            self._overruns.clear()
        losses = recorder.order.progress.losses_on_arrival(order.inbox)
        if losses >= LOSSES_OF_A_SUSPECT:
            await self._slots.suspects.take(self._flow.name)
            self._is_suspect = True
        wanted = self._slots.size if losses >= LOSSES_BEFORE_ALONE else 1
        await self._slots.take(self._flow.name, wanted)
        self._slots_taken = wanted
        self.has_begun = True
        self._lend_slot_out()
        await recorder.record(_RESUMED)
        # A suspect's turn is for the one attempt in doubt, not for the steps after it.
        recorder.handing_back = self._is_suspect

    async def _work_on(self, position: int, work: Work) -> None:
        recorder = self.recorder
        try:
            if not (self._slots_taken or self._siblings):
                slots, name = self._slots, self._flow.name
                if not (slots.take_at_once(name) or await slots.take(name, patience=SLOT_PATIENCE)):
                    # The node has turned slow, so the order goes back to its fair place in line.
                    await recorder.record(Postponed(0), position)
                    return
                self._slots_taken = 1
            outcome, stopped = await self._attempts.make(self._flow, recorder, position, work)
            if stopped and not stopped.done():
                # Nothing of it may land after its retry or its undo.
                await self._report_overrun(position)
                await asyncio.wait([stopped])
                self._overruns.discard(position)
            if type(outcome) is Failed and outcome.reason == "timeout" and len(self._siblings) < 2:
                # The step hung, and its undo may hang too. So the order gives its slot back, and
                # waits for its turn again.
                recorder.handing_back = True
            if outcome:
                self._lend_slot_out()
                # Outside a group it is about the step in flight, and a shared commit moves that.
                await recorder.record(outcome, position if self._siblings else None)
        finally:
            recorder.end_turn()

    async def _work_on_group(self) -> None:
        """Give each step in flight a task, until none is in flight."""
        recorder, siblings = self.recorder, self._siblings
        recorder.take_turns()
        if not self._slots_taken:
            await self._slots.take(self._flow.name)
            self._slots_taken = 1
        try:
            while True:
                for position, lane in (recorder.order.progress.lanes or {}).items():
                    if lane.in_flight and position not in siblings:
                        work = self._work_on(position, lane.in_flight)
                        siblings[position] = asyncio.create_task(work)
                if not siblings:
                    return
                pause = recorder.decide_at and recorder.decide_at - recorder.order.now()
                await asyncio.wait(siblings.values(), timeout=pause, return_when="FIRST_COMPLETED")
                done = [position for position, task in siblings.items() if task.done()]
                for position in done:
                    siblings.pop(position).result()
                if not done:
                    recorder.decide_at = None
                    await recorder.record(_CONTINUED)
        except (OrderLost, asyncio.CancelledError):
            for task in siblings.values():
                task.cancel()
            raise
        finally:
            await asyncio.gather(*siblings.values(), return_exceptions=True)
            siblings.clear()

    async def _report_overrun(self, position: int | None) -> None:
        # The attempt may never end, so give its slot back. Otherwise an order that needs all the
        # slots could never start.
        self._give_back_slots()
        self.recorder.handing_back = True
        await self.recorder.record(Overran(), position)
        self._overruns.add(position)

    def _lend_slot_out(self) -> None:
        """An order that only waits for its commit leaves its slot to one that has code to run.

        A suspect keeps its turn, and an order with a permit must start its step on time.
        """
        if not (self._is_suspect or self._siblings or self.recorder.order.progress.wait.permit):
            self._slots.give_back(self._flow.name, self._slots_taken)
            self._slots_taken = 0

    def _give_back_slots(self) -> None:
        self._slots.give_back(self._flow.name, self._slots_taken)
        if self._is_suspect:
            self._slots.suspects.give_back(self._flow.name)
        self._slots_taken, self._is_suspect = 0, False
