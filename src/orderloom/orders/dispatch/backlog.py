"""The due orders that a dispatcher knows of, and which of them get the free slots. No I/O.

A round costs in proportion to the orders that it hands out, however many queues wait. Only a
sweep, which reads every queue afresh, costs more with more queues.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf

from orderloom.orders.dispatch.allocation import Lookahead, Place, Rooms, places_of
from orderloom.orders.dispatch.gates import Gates, WantedPermit
from orderloom.orders.dispatch.queues import Due, Queue, QueueId
from orderloom.orders.dispatch.sharing import Circle, Tenants
from orderloom.orders.dispatch.survey import QueueCursor, Reading, Survey

_FEW_QUEUES = 32


@dataclass
class Round:
    """The assignments that a dispatcher asks the database for."""

    orders: list[Due] = field(default_factory=list)
    node_ids: list[str] = field(default_factory=list)
    permits: list[WantedPermit] = field(default_factory=list)
    room_left: bool = False
    cut_short: bool = False
    """A queue ran dry, so the next round should follow at once."""


class Backlog:
    def __init__(self) -> None:
        self.gates = Gates()
        self._queues: dict[QueueId, Queue] = {}
        self._unfinished: dict[QueueId, Queue] = {}
        self._drawn_from: dict[QueueId, Queue] = {}
        self._plans: defaultdict[str, set[str]] = defaultdict(set)
        self._flows: Circle[Tenants] = Circle(Tenants)

    def cursors(self) -> list[QueueCursor]:
        """The queues to read on in: all that have more, or if those are many, the ones in use."""
        few = len(self._unfinished) <= _FEW_QUEUES
        queues = self._unfinished if few else self._drawn_from
        return [queue.cursor() for queue in queues.values() if queue.more]

    def replace(self, readings: list[Reading]) -> None:
        """Start afresh from a sweep. Flows and tenants keep their places in the circles."""
        self.gates = Gates()
        self._queues, self._unfinished = {}, {}
        for tenants in self._flows.members.values():
            tenants.clear()
        self.extend(readings)

    def extend(self, readings: list[Reading]) -> None:
        self._drawn_from = {}
        # Oldest first, which is the order in which tenants join a circle.
        for reading in sorted(readings, key=lambda reading: reading.orders[:1]):
            self._add(reading)

    def share_out(self, survey: Survey, lookahead: Lookahead) -> Round:
        round_ = Round()
        newly_admitted = list(self.gates.admit(survey.nodes, survey.now))
        kept = self.gates.slots_to_keep(newly_admitted, survey.now)
        for admitted in newly_admitted:
            self._offer(admitted)
            if admitted.queue.ran_dry:
                self._drawn_from[admitted.queue.id] = admitted.queue
                round_.cut_short = True
        rooms = Rooms(survey.nodes, lookahead.extra)
        held = _Held(places_of(survey.nodes), lookahead.earned)
        passed_over = []
        while rooms.left and (order := self._pop(rooms, held)):
            queue = order.queue
            if queue.plan not in rooms.open_plans:
                # Only the nodes that have another version of its flow have room.
                passed_over.append(order)
                continue
            if kept and not (queue.gate or rooms.has_more_than(kept, queue.plan)):
                passed_over.append(order)
                if not self.gates.admitted:
                    rooms.open_plans.discard(queue.plan)
                continue
            round_.orders.append(order)
            round_.node_ids.append(rooms.take(queue.plan))
            if queue.gate:
                round_.permits.append(self.gates.want(queue.gate, order, survey.now))
            self._served(queue, held)
            if queue.ran_dry and not queue.gate:
                round_.cut_short = True
                break
        for order in passed_over:
            self._offer(order)
        round_.room_left = rooms.left
        return round_

    def _add(self, reading: Reading) -> None:
        queue_id, rows = (reading.plan, reading.is_new, reading.queue), reading.orders
        if queue := self._queues.get(queue_id):
            if queue.more and not reading.follows_on:
                return
            # Surveys overlap, so drop what may be in memory already.
            if not reading.follows_on and (queue.known or queue.gate):
                rows = [row for row in rows if row[:2] > queue.last]
        elif rows:
            gate = (reading.limit, reading.key) if reading.limit else None
            queue = Queue(*queue_id, reading.flow, reading.tenant, gate, rows[0][:2])
            self._queues[queue_id] = queue
            self._plans[queue.flow].add(queue.plan)
        else:
            return
        queue.more = reading.more
        if queue.more:
            self._unfinished[queue_id] = queue
        else:
            self._unfinished.pop(queue_id, None)
        if rows:
            queue.last = rows[-1][:2]
            queue.known += len(rows)
        elif queue.ran_dry:
            self._drawn_from[queue_id] = queue
        orders = [Due(-reading.priority, *row, queue) for row in rows]
        if queue.gate:
            self.gates.add(queue.gate, orders, reading.opens_at)
        elif orders:
            lineup = self._flows.join(queue.flow).join(queue.tenant)
            for order in orders:
                lineup.add(order)

    def _offer(self, order: Due) -> None:
        queue, tenants = order.queue, self._flows.join(order.queue.flow)
        holds_others_up = queue.gate and self.gates.is_shared(queue.gate)
        (tenants.passing if holds_others_up else tenants.join(queue.tenant)).add(order)

    def _pop(self, rooms: Rooms, held: "_Held") -> Due | None:
        def held_by_flow(flow: str) -> float:
            return inf if rooms.open_plans.isdisjoint(self._plans[flow]) else held.by_flow(flow)

        while (flow := self._flows.choose(held_by_flow)) is not None:
            if order := self._flows.members[flow].pop(held.by_tenant[flow].count):
                return order
            self._flows.leave(flow)
        return None

    def _served(self, queue: Queue, held: "_Held") -> None:
        held.add(queue.flow, queue.tenant, 1)
        if not queue.gate:
            queue.known -= 1
        if queue.more:
            self._drawn_from[queue.id] = queue
        tenants = self._flows.members[queue.flow]
        self._flows.served(queue.flow)
        if queue.tenant in tenants.members:
            tenants.served(queue.tenant)
            if not (queue.more or tenants.members[queue.tenant]):
                tenants.leave(queue.tenant)


class _Tally(dict[str, int]):
    def count(self, name: str) -> int:
        return max(self.get(name, 0), 0)


class _Held:
    """The slots of each flow and tenant that count in the sharing."""

    def __init__(self, places: Counter[Place], earned: Counter[Place]) -> None:
        self._flows = _Tally()
        self.by_flow = self._flows.count
        self.by_tenant: defaultdict[str, _Tally] = defaultdict(_Tally)
        places.subtract(earned)
        for (_, flow, tenant), count in places.items():
            self.add(flow, tenant, count)

    def add(self, flow: str, tenant: str, count: int) -> None:
        self._flows[flow] = self._flows.get(flow, 0) + count
        tenants = self.by_tenant[flow]
        tenants[tenant] = tenants.get(tenant, 0) + count
