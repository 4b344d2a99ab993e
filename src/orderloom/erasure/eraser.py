"""One pass over everything that may hold erased values, for all the erasures that are due.

A pass is safe to repeat. It is repeated when an order that it had to leave alone has ended,
because the order's last steps may have copied a value anywhere, and when more values have come.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from pydantic_core import to_json

from orderloom.cluster.loops import in_background, keep_running
from orderloom.db.sql import Statements
from orderloom.erasure.hooks import HookFailed, Hooks
from orderloom.erasure.places import Places
from orderloom.erasure.reports import ErasureStep
from orderloom.errors import Unavailable
from orderloom.importing.opaque import OpaqueIds, addresses_linked_to, unlink
from orderloom.orders.client.bulk import forget_proposals_by_error
from orderloom.privacy.erased import Erasure, copy_record, plain_id, record
from orderloom.privacy.searching import pattern_for
from orderloom.reactions.queue import prepare_erasure
from orderloom.telemetry.logs import log
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.reads import lowest_first

DUE = "erasures"
"""The wake-up that follows an erasure's request or its reopening."""

PAUSE_AFTER_ERROR = 30.0

_Work = Callable[[], Awaitable[None]]

_sql = Statements(__file__)


@dataclass
class _Job:
    id: int
    person: str | None
    plain_person: str | None
    heard: bool
    order_ids: set[str]
    unfinished: list[str] = field(default_factory=list)
    error: str | None = None
    hooks_ran: bool = False

    @property
    def subjects(self) -> set[str]:
        return {*self.order_ids, *filter(None, [self.plain_person])}


class Eraser:
    def __init__(self, places: Places, hooks: Hooks, lease: float) -> None:
        self._places = places
        self._db = places.db
        self._hooks = hooks
        self._lease = lease
        self._jobs: list[_Job] = []
        self._steps: list[ErasureStep] = []

    async def work(self, asked: list[int] | None) -> None:
        awaited = set(await self._db.fetchval(_sql.awaited))
        ended = awaited - await self._places.orders.unfinished(awaited) if awaited else ()
        claimed = await self._db.fetch(_sql.claim, self._lease, list(ended), asked)
        self._jobs = [
            _Job(id, given, plain, heard, set(ids)) for id, given, plain, heard, ids in claimed
        ]
        if not self._jobs:
            return
        try:
            async with in_background(keep_running("erasure's lease", self._renew_later)):
                await self._blank_everything()
        except Unavailable:
            raise
        except Exception as error:
            log.error("an erasure failed", exc_info=error)
            for job in self._jobs:
                job.error = f"{type(error).__name__}; the log has the place"
        for job in self._jobs:
            outcome = job.unfinished, job.error, PAUSE_AFTER_ERROR
            await self._db.execute(_sql.settle, job.id, *outcome)

    async def _blank_everything(self) -> None:
        await self._find_orders(late=False)
        await copy_record(self._places.db, self._places.read_db)
        # List the generations only after the erasure is recorded. One that is made later reads the
        # record, and blanks whatever enters it.
        plan = list(self._plan(await self._places.views.registry.all()))
        self._steps = [step for step, _ in plan]
        await self._save_steps()
        for step, work in plan:
            await work()
            step.done = True
            await self._save_steps()

    def _plan(self, generations: list[Generation]) -> Iterator[tuple[ErasureStep, _Work]]:
        places = self._places
        subjects = {who for job in self._jobs for who in job.subjects}
        yield ErasureStep(place="orders"), partial(self._blank_orders, subjects)
        for each in lowest_first(generations):
            erase = partial(places.views.eraser.erase, each, subjects, pattern_for(subjects))
            yield ErasureStep(place="view", view=each.view, generation=each.id), erase
        # Blank the outbox, then the log, then the dead letters. Events travel that way, so none can
        # move into a place that has already been blanked.
        yield ErasureStep(place="outbox"), partial(places.blank_events, places.outbox, subjects)
        if own_log := places.log.stored:
            # The log is shared, and others may need the fields that this app does not declare.
            ours = {who for job in self._jobs if not job.heard for who in job.subjects}
            yield ErasureStep(place="log"), partial(places.blank_events, own_log, subjects, ours)
        yield ErasureStep(place="dead letters"), partial(self._blank_dead_letters, subjects)
        yield ErasureStep(place="app"), self._run_hooks

    async def _find_orders(self, *, late: bool) -> None:
        """Add each person's orders to their job. Those found `late` wait for the next pass."""
        orders = self._places.orders
        theirs = await orders.naming({job.plain_person for job in self._jobs if job.plain_person})
        for job in self._jobs:
            named = job.order_ids | theirs[job.plain_person or ""]
            if found := await orders.with_relatives(named) - job.order_ids:
                job.order_ids |= found
                job.unfinished += sorted(found)
                # Record the orders before blanking any. A blanked order may no longer name its
                # person, so it could not be found again.
                async with self._db.transaction() as connection:
                    await record(connection, "their order" if job.person else "order", found)
                    await connection.execute(_sql.note_orders, job.id, sorted(found), late)

    async def _blank_orders(self, subjects: set[str]) -> None:
        await self._blank_kept_signals(subjects)
        for job in self._jobs:
            job.unfinished = await self._places.orders.blank_ended(sorted(job.order_ids))
        await forget_proposals_by_error(self._db)
        await unlink(self._db, [job.plain_person for job in self._jobs if job.plain_person])

    async def _blank_kept_signals(self, subjects: set[str]) -> None:
        """Call this before the orders and the links are erased: they tell the person's address."""
        ids = await OpaqueIds.of(self._db)
        known = subjects | await addresses_linked_to(self._db, subjects)
        order_ids = sorted({each for job in self._jobs for each in job.order_ids})
        await self._places.orders.blank_kept_signals(subjects)
        await self._places.orders.erase_kept_keys(
            order_ids, lambda text: plain_id(text) in known or ids.of_person(text) in known
        )

    async def _blank_dead_letters(self, subjects: set[str]) -> None:
        """With the events that wait for a reaction, which may become dead letters."""
        await prepare_erasure(self._db, subjects)
        for stored in (self._places.reaction_queue, *self._places.dead_letters):
            await self._places.blank_events(stored, ())

    async def _run_hooks(self) -> None:
        """Only once the orders have ended, since their steps may need the app's tables."""
        # Look for the person's orders once more. This pass has blanked the events of any that came
        # meanwhile, so those events can no longer reopen the erasure.
        await self._find_orders(late=True)
        for job in self._jobs:
            if job.unfinished:
                continue
            try:
                for person in dict.fromkeys([job.plain_person, job.person]):
                    await self._hooks.erase(job.id, Erasure(person, tuple(sorted(job.order_ids))))
                job.hooks_ran = True
            except HookFailed as failure:
                log.error("an erasure failed", erasure=job.id, cause=str(failure))
                job.error = str(failure)
            except Unavailable:
                raise
            except Exception as error:
                log.error("a function under @app.on_erase failed", erasure=job.id, exc_info=error)
                job.error = f"A function under @app.on_erase raised {type(error).__name__}"

    async def _save_steps(self) -> None:
        def steps_of(job: _Job) -> str:
            left = {"orders": bool(job.unfinished), "app": not job.hooks_ran}
            steps = [
                step.model_copy(update={"done": False}) if left.get(step.place) else step
                for step in self._steps
            ]
            return to_json(steps).decode()

        ids = [job.id for job in self._jobs]
        await self._db.execute(_sql.note_steps, ids, list(map(steps_of, self._jobs)))

    async def _renew_later(self) -> None:
        await asyncio.sleep(self._lease / 3)
        await self._db.execute(_sql.renew, [job.id for job in self._jobs], self._lease)
