"""What the API, the command line, the console and the projector do with erasures."""

import asyncio

import asyncpg
from pydantic_core import from_json

from orderloom.cluster.loops import keep_running, until_done
from orderloom.cluster.wakeups import Wakeups
from orderloom.codec.storable import check_name, printable
from orderloom.db.pages import DEFAULT_LIMIT, HIGHEST_ID, Page, cursor_after, read_cursor
from orderloom.db.sql import Statements
from orderloom.declarations import Declarations
from orderloom.erasure.announcing import Announcement
from orderloom.erasure.eraser import DUE, Eraser
from orderloom.erasure.finding import PersonFinder
from orderloom.erasure.follower import ErasureFollower
from orderloom.erasure.hooks import Hooks
from orderloom.erasure.places import Places
from orderloom.erasure.reports import ErasureReport
from orderloom.errors import Invalid, NotFound
from orderloom.events.envelope import MAX_KEY_LENGTH
from orderloom.privacy.erased import anyone_erased, plain_id, record
from orderloom.settings import Settings
from orderloom.telemetry.logs import log

_LOOK_EVERY = 2.0

_sql = Statements(__file__)


class Erasures:
    def __init__(
        self, app: Declarations, places: Places, wakeups: Wakeups, settings: Settings
    ) -> None:
        self._app = app
        self._places = places
        self._db = places.db
        self._wakeups = wakeups
        self._lease = settings.node_timeout
        self._service = settings.service_name or "that shares the log"
        self._hooks = Hooks(app, places.db, settings)
        self.finder = PersonFinder(places, app.sources, self._hooks, settings)
        self.follower = ErasureFollower(
            places, wakeups, app.flows.names, self._service, self._lease
        )

    async def request(
        self,
        *,
        person: str | None = None,
        order_id: str | None = None,
        even_if_unknown: bool = False,
        actor: str,
    ) -> ErasureReport:
        """Record it for good, unless it matches nobody. A projector, or `work`, carries it out."""
        if (person is None) == (order_id is None):
            raise Invalid.of({"person": "give either person or order_id"})
        given = person if person is not None else order_id or ""
        check_name(given, "person" if order_id is None else "order_id", MAX_KEY_LENGTH)
        if person and not person.strip():
            raise Invalid.of({"person": "must not be blank"})
        persons = await self.finder.persons(person, even_if_unknown) if person else []
        order_id = order_id and await self.finder.order(order_id, even_if_unknown)
        async with self._db.transaction() as connection:
            await record(connection, "person", list(map(plain_id, persons)))
            await record(connection, "order", [order_id] if order_id else [])
            rows = []
            for each in persons or (None,):
                request = each, order_id, printable(actor, 200), each and plain_id(each)
                rows += await connection.fetch(_sql.request, *request)
        self._wakeups.send(DUE)
        for row in rows:
            log.info("an erasure was requested", erasure=row["id"], actor=actor)
        return self._report(rows[0]).model_copy(update={"along_with": [r["id"] for r in rows[1:]]})

    async def get(self, erasure_id: int) -> ErasureReport:
        if 0 < erasure_id <= HIGHEST_ID and (row := await self._db.fetchrow(_sql.get, erasure_id)):
            return self._report(row)
        raise NotFound(f"There is no erasure {erasure_id}")

    async def page(
        self, *, limit: int = DEFAULT_LIMIT, cursor: str | None = None
    ) -> Page[ErasureReport]:
        """Newest first."""
        (before,) = read_cursor(cursor, HIGHEST_ID)
        rows = await self._db.fetch(_sql.page, before, limit + 1)
        next_cursor = cursor_after(rows, limit, "id")
        return Page(items=list(map(self._report, rows[:limit])), next_cursor=next_cursor)

    async def held_up(self) -> list[ErasureReport]:
        """The oldest few that have failed, wait for orders, or are not done after a minute."""
        return list(map(self._report, await self._db.fetch(_sql.held_up)))

    async def work(self, asked: list[int] | None = None) -> None:
        """Do what can be done now of every erasure that no other process is working on.

        With the ids that a command has `asked` for, other people's failed erasures are left alone.
        One of those may kill its process.
        """
        await Eraser(self._places, self._hooks, self._lease).work(asked)
        await self._announce()
        await self._finish()

    async def run(self) -> None:
        """Carry out erasures as they come, from here or over the log, until cancelled."""
        places = self._places

        async def work_and_wait() -> None:
            if await anyone_erased(self._db):
                await self.work()
            await requested.wait(_LOOK_EVERY)

        async with asyncio.TaskGroup() as group:
            # An app that holds nothing personal need not read the log.
            if places.blanker.families or self._app.erase_hooks:
                group.create_task(self.follower.run())
            if readers := places.readers:
                await until_done("erasure", lambda: readers.declare(places.blanker.declared))
            with self._wakeups.listen(DUE) as requested:
                await keep_running("erasure", work_and_wait)

    async def _announce(self) -> None:
        """After a pass, which finds the orders that the other deployments must know of."""
        while untold := await self._db.fetch(_sql.untold):
            heard = [Announcement(**row) for row in untold]
            await self._places.log.append([e for each in heard for e in each.events(self._service)])
            counts = [len(each.orders) for each in heard]
            await self._db.execute(_sql.note_told, [each.uid for each in heard], counts)

    async def _finish(self) -> None:
        """A sink that is away is asked again, without another pass."""
        if passed := await self._db.fetch(_sql.passed):
            ids, passed_at, requested_at = zip(*passed, strict=True)
            left = await self._places.views.sinks.lacking(since=min(requested_at))
            if not left:
                await self._places.views.forget_removed_rows()
            for row in await self._db.fetch(_sql.finish, ids, passed_at, left):
                if row["finished_at"]:
                    log.info("an erasure has finished", erasure=row["id"])

    def _report(self, row: asyncpg.Record) -> ErasureReport:
        waiting_for, sinks_left = row["waiting_for"] or [], row["sinks_left"]
        steps = from_json(row["steps"])
        if sinks_left:
            steps.append({"place": "sinks"})
        if steps and row["uid"] and not row["heard"]:
            steps.append({"place": "other services", "done": row["told"] is not None})
        finished_at = None if row["repeat_at"] else row["finished_at"]
        waits = waiting_for or sinks_left or row["repeat_at"]
        state = "failed" if row["error"] else "waiting" if waits else "running"
        return ErasureReport.model_validate(
            dict(row)
            | {
                "state": "done" if finished_at else state,
                "finished_at": finished_at,
                "next_pass_at": row["repeat_at"],
                "orders": len(row["order_ids"]),
                "waiting_for": waiting_for[:100],
                "waiting_for_sinks": sinks_left,
                "steps": steps,
                "broker_keeps_a_copy": self._places.log.stored is None
                or bool(self._app.producers.inputs_of(self._places.blanker.families)),
            }
        )
