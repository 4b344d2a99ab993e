"""Deleting orders that ended longer ago than their flow keeps them.

A batch deletes the orders with all that hangs on them, publishes the deletion of their entities,
and records their ids, their keys and whose they were, in one statement.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from time import monotonic

from pydantic import BaseModel

from orderloom.cluster.wakeups import Wakeups
from orderloom.codec.exact import load_value
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.events.producers import outbox
from orderloom.orders.definition.flows import Flows
from orderloom.orders.store.scans import BY_INDEX, fetch_by_index
from orderloom.privacy.erased import Privacy, plain_id
from orderloom.privacy.personal import PersonalField, personal_fields

BATCH = 200

_sql = Statements(__file__)


class Pruner:
    def __init__(self, flows: Flows, db: Database, wakeups: Wakeups) -> None:
        self._flows = flows
        self._db = db
        self._wakeups = wakeups

    async def count(self) -> dict[str, int]:
        """By flow, how many orders `prune` would delete."""
        due = Counter[str]()
        async for kind in self._kinds():
            ((orders,),) = await fetch_by_index(self._db, _sql.count.format(due=_sql.due), *kind)
            due[kind[0]] += orders
        return dict(due)

    async def prune(self) -> dict[str, int]:
        """Returns how many orders it deleted, by flow."""
        pruned, statement = Counter[str](), _sql.next_batch.format(due=_sql.due)
        async for kind in self._kinds():
            flow, version, last = kind[0], kind[1], 0
            while True:
                began = monotonic()
                due = await fetch_by_index(self._db, statement, *kind, last, BATCH)
                ids = {row["number"]: row["id"] for row in due}
                pruned[flow] += await self._delete(flow, version, ids) if ids else 0
                if len(ids) < BATCH:
                    break
                last = max(ids)
                # Live traffic gets at least half of the time.
                await asyncio.sleep(monotonic() - began)
        return dict(pruned)

    async def _delete(self, flow: str, version: int, ids: dict[int, str]) -> int:
        """An order that another transaction holds is left for the next round."""
        async with self._db.transaction(idle_timeout=5) as connection:
            await connection.execute(BY_INDEX)
            named = await self._persons(connection, flow, ids)
            owners = [id for id, _ in named], [person for _, person in named]
            deleted: int = await connection.fetchval(
                _sql.prune, flow, version, list(ids.values()), *owners
            )
        self._wakeups.send(outbox.WRITTEN)
        return deleted

    async def _persons(
        self, connection: Connection, flow: str, ids: dict[int, str]
    ) -> set[tuple[str, str]]:
        """Each order's id with each person that its details name, or once did."""
        fields: list[PersonalField] = []
        for version in self._flows.versions(flow).values():
            model: type[BaseModel] = version.details_model
            fields += personal_fields(model)
        privacy = Privacy(tuple(fields), False, ())
        if not privacy.fields:
            return set()
        return {
            (ids[number], plain_id(person))
            async for number, text in connection.cursor(_sql.all_details, list(ids), prefetch=50)
            for person in privacy.persons(load_value(text.encode()), ids[number])
        }

    async def _kinds(self) -> AsyncIterator[tuple[str, int, bool, datetime]]:
        """The arguments of the statement `due`, for each run of the index of ended orders."""
        for flow, version, now in await fetch_by_index(self._db, _sql.versions):
            if (keep := self._keep(flow, version)) is not None:
                for failed in (False, True):
                    yield flow, version, failed, now - timedelta(seconds=keep)

    def _keep(self, flow: str, version: int) -> float | None:
        """A version that the app no longer has follows the next one that it has."""
        versions = self._flows.versions(flow)
        later = [number for number in versions if number >= version]
        return versions[min(later)].keep if later else None
