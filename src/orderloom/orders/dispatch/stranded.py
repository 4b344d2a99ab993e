"""Orders whose version of their flow no running processor has."""

from time import monotonic

from orderloom.db.pacing import Sweep, sleep_about
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders.machine.decide import Situation, decide
from orderloom.orders.machine.outcomes import SetAside
from orderloom.orders.store.transitions import OrderStore, transition_of

_AT_A_TIME = 100

_sql = Statements(__file__)


async def flows_of_processors(db: Database) -> set[str]:
    processors = await db.fetch(_sql.processors)
    return {plan.partition("/")[0] for row in processors for plan in row["plans"]}


class Stranded:
    """Flags them for attention, once their plan has been missing for `patience` seconds."""

    def __init__(self, db: Database, store: OrderStore, patience: float) -> None:
        self._db = db
        self._store = store
        self._patience = patience
        self._sweep = Sweep()
        self._processors: dict[str, list[str]] = {}
        self._changed_at: float | None = None

    async def flag_and_rest(self) -> None:
        with self._sweep.timed():
            due = await self._db.fetch(_sql.due, self._patience)
        for row in due:
            await self._flag(row["id"])
        await self._flag_those_at_rest()
        await sleep_about(max(self._sweep.due_in, 0 if due else self._patience / 4))

    async def _flag_those_at_rest(self) -> None:
        """The orders that wait and are not due.

        Finding them means reading every unfinished order, so it is done only once after the set of
        processors has changed.
        """
        if await self._processors_changed() or self._changed_at is None:
            return
        plans = [plan for plans in self._processors.values() for plan in plans]
        if not plans or monotonic() - self._changed_at < self._patience:
            return
        rows = await self._db.fetch(_sql.at_rest, plans)
        for start in range(0, len(rows), _AT_A_TIME):
            if await self._processors_changed():
                return
            for row in rows[start : start + _AT_A_TIME]:
                await self._flag(row["id"])
        self._changed_at = None

    async def _processors_changed(self) -> bool:
        before = self._processors
        self._processors = {
            row["id"]: row["plans"] for row in await self._db.fetch(_sql.processors)
        }
        if changed := self._processors != before:
            self._changed_at = monotonic()
        return changed

    async def _flag(self, order_id: str) -> None:
        order = await self._store.read(order_id)
        if (
            order
            and order.node is None
            and not (order.progress.attention or order.progress.status.ended)
        ):
            decision = decide((), order.progress, SetAside("stranded"), Situation(order.now()))
            await self._store.save(transition_of(order, decision))
