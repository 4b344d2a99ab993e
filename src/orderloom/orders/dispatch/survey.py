"""What a dispatcher reads of the database in each round: the nodes, and the heads of the queues."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.json import Decoder, encode

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.durations import LONGEST

MOST_QUEUES = 25_000
"""A sweep reads this many queues of a plan's new orders, and as many of its begun ones. If there
are more, the next sweep goes on from there."""

_USUAL_COMMIT = timedelta(milliseconds=20)
"""An order can show this long after one that became due later, so surveys overlap by as much."""

_sql = Statements(__file__)


class Quota(Struct, frozen=True):
    """A limit, as a node has declared it."""

    per_second: float | None = None
    at_once: int | None = None

    @property
    def gap(self) -> float | None:
        """Seconds between two orders."""
        return self.per_second and min(1 / self.per_second, LONGEST)


class Holding(Struct, array_like=True):
    """Orders that one node holds, and that are alike to a dispatcher."""

    flow: str
    tenant: str
    limit: str | None
    key: str
    overran: bool
    fences: list[int]


class LiveNode(Struct):
    id: str
    plans: list[str]
    capacity: int
    load: int = 0
    """Its orders, less those that overran and so have given their slots up."""
    holdings: list[Holding] = []
    limits: dict[str, Quota] = {}
    alive: bool = True
    """A node that has died is still read until its orders have been taken back."""


class Reading(Struct, array_like=True):
    """Some due orders of one queue, oldest first, each as its `due_at`, number, id and fence."""

    plan: str
    is_new: bool
    queue: str
    follows_on: bool
    """False for recent arrivals, before which the queue may have orders that were never read."""
    more: bool
    orders: list[tuple[datetime, int, str, int]]
    flow: str
    tenant: str = ""
    priority: int = 0
    limit: str | None = None
    key: str = ""
    opens_at: datetime | None = None


class QueueCursor(Struct):
    """How far a queue has been read, and how many of those orders are still in memory."""

    plan: str
    is_new: bool
    queue: str
    after_due: datetime
    after_number: int
    known: int


class Survey(Struct):
    now: datetime
    nodes: list[LiveNode]
    readings: list[Reading]
    server_started: datetime | None = None
    last_arrival: datetime | None = None


_decode = Decoder(Survey).decode


class Surveyor:
    """Remembers where the last survey ended, so that the next can skip the dead index entries."""

    def __init__(self, db: Database) -> None:
        self.newest_fence = 0
        self._db = db
        self._held: dict[str, list[int]] = {}
        self._server_started: datetime | None = None
        self._arrived_after: datetime | None = None
        self._sweep_after: dict[str, list[str]] = {}

    async def sweep(self, lookahead: Mapping[str, int]) -> Survey:
        """Read every queue from its start."""
        survey = await self._survey(lookahead, _json(self._sweep_after), ())
        self._arrived_after = survey.now - _USUAL_COMMIT
        self._sweep_after = {}
        counts = Counter((each.plan, each.is_new) for each in survey.readings)
        for (plan, is_new), count in counts.items():
            if count == MOST_QUEUES:
                self._sweep_after.setdefault(plan, ["", ""])[is_new] = max(
                    each.queue
                    for each in survey.readings
                    if (each.plan, each.is_new) == (plan, is_new)
                )
        return survey

    async def read_on(self, lookahead: Mapping[str, int], cursors: Sequence[QueueCursor]) -> Survey:
        """Read on from the cursors, and read what has become due since the last survey."""
        survey = await self._survey(lookahead, None, cursors)
        if survey.last_arrival:
            self._arrived_after = min(survey.last_arrival, survey.now - _USUAL_COMMIT)
        return survey

    async def _survey(
        self, lookahead: Mapping[str, int], sweep_after: str | None, cursors: Sequence[QueueCursor]
    ) -> Survey:
        while True:
            answer = await self._db.fetchval(
                _sql.survey,
                _json(self._held),
                self.newest_fence,
                _json(lookahead),
                sweep_after,
                MOST_QUEUES,
                _json(cursors),
                self._arrived_after,
            )
            survey = _decode(answer)
            previous, self._server_started = self._server_started, survey.server_started
            if previous in (None, survey.server_started):
                break
            # A replica that has taken over can show orders on nodes that had let them go.
            self._held = {}
        self._held = {
            node.id: [fence for holding in node.holdings for fence in holding.fences]
            for node in survey.nodes
        }
        for fences in self._held.values():
            self.newest_fence = max(self.newest_fence, max(fences, default=0))
        return survey


def _json(value: object) -> str:
    return encode(value).decode()
