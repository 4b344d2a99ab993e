"""Which orders a limit lets pass, and when. No I/O.

This is a dispatcher's forecast. The database checks each permit again as it assigns the order.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from heapq import heappop, heappush
from itertools import chain, islice
from math import ceil
from typing import NamedTuple

from orderloom.orders.dispatch.queues import Due, GateId
from orderloom.orders.dispatch.survey import LiveNode, Quota

SLACK = timedelta(milliseconds=50)
"""How late a dispatcher may start a waiting order without lowering the limit's actual rate."""

KEEP_SLOTS_FOR = 0.2
"""Slots are kept free for the orders that a rate lets pass in this many seconds. A rate cannot be
made up for later, and slots that slow steps hold come free in bursts."""

_SOON = timedelta(seconds=1)
_MOST_LOOKED_AT = 64
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_UNLIMITED = Quota()


class WantedPermit(NamedTuple):
    """Mirrors the SQL type `wanted_permit`."""

    id: str
    fence: int
    gap: float | None
    spare: int | None


def strictest(declared: Iterable[dict[str, Quota]]) -> dict[str, Quota]:
    """Nodes disagree while a change of a limit is deployed. Then the lower figure holds."""
    quotas: dict[str, Quota] = {}
    for limits in declared:
        for name, quota in limits.items():
            other = quotas.get(name, quota)
            quotas[name] = Quota(
                min(filter(None, (quota.per_second, other.per_second)), default=None),
                min(filter(None, (quota.at_once, other.at_once)), default=None),
            )
    return quotas


@dataclass(slots=True)
class _Gate:
    """One key of one limit."""

    waiting: list[Due] = field(default_factory=list)
    opens_at: datetime = _LONG_AGO
    admitted: int = 0
    """Orders that may pass, and now wait for a slot."""
    out_of_date: bool = False
    user: tuple[str, str] | None = None
    """The flow and the tenant of the first order that came."""
    shared: bool = False


class Gates:
    """Looks at a gate only when something has changed for it, since there may be thousands."""

    def __init__(self) -> None:
        self._gates: dict[GateId, _Gate] = {}
        self._changed: dict[GateId, None] = {}
        self._openings: list[tuple[datetime, GateId]] = []
        self._quotas: dict[str, Quota] = {}
        self._in_use: Counter[GateId] = Counter()
        self.admitted = 0
        """Orders that may pass a gate, and now wait for a slot."""

    @property
    def next_opening(self) -> datetime | None:
        return self._openings[0][0] if self._openings else None

    def add(self, gate_id: GateId, orders: Iterable[Due], opens_at: datetime | None) -> None:
        gate = self._gates.setdefault(gate_id, _Gate())
        gate.opens_at = max(gate.opens_at, opens_at or _LONG_AGO)
        for order in orders:
            heappush(gate.waiting, order)
            user = order.queue.flow, order.queue.tenant
            gate.user = gate.user or user
            gate.shared |= user != gate.user
        self._changed[gate_id] = None

    def is_shared(self, gate_id: GateId) -> bool:
        """Whether several flows or tenants have come to it since the last sweep."""
        return self._gates[gate_id].shared

    def admit(self, nodes: Sequence[LiveNode], now: datetime) -> Iterator[Due]:
        """The orders that may pass now, and so begin to compete for slots."""
        if not self._gates:
            return
        self._quotas = strictest(node.limits for node in nodes)
        in_use: Counter[GateId] = Counter()
        for node in nodes:
            for held in node.holdings:
                if held.limit:
                    in_use[held.limit, held.key] += len(held.fences)
        changed = self._changed | dict.fromkeys(self._in_use - in_use)
        self._changed, self._in_use = {}, in_use
        while self._openings and self._openings[0][0] <= now:
            changed[heappop(self._openings)[1]] = None
        for gate_id in changed:
            if (gate := self._gates.get(gate_id)) and not (gate.admitted or gate.out_of_date):
                yield from self._admit_at(gate_id, gate, now)

    def slots_to_keep(self, admitted: Sequence[Due], now: datetime) -> Counter[str]:
        """By plan, for the rates that are open or about to open, and have orders waiting."""
        opening = (each for opens_at, each in self._openings if opens_at < now + _SOON)
        open_now = (order.queue.gate for order in admitted if order.queue.gate)
        kept: Counter[str] = Counter()
        for gate_id in set(islice(chain(open_now, opening), _MOST_LOOKED_AT)):
            gate, quota = self._gates[gate_id], self._quotas.get(gate_id[0], _UNLIMITED)
            if quota.per_second and gate.waiting:
                kept[gate.waiting[0].queue.plan] += ceil(quota.per_second * KEEP_SLOTS_FOR)
        return kept

    def want(self, gate_id: GateId, order: Due, now: datetime) -> WantedPermit:
        """An admitted order has got a slot."""
        gate, quota = self._gates[gate_id], self._quotas.get(gate_id[0], _UNLIMITED)
        spare = quota.at_once and quota.at_once - self._in_use[gate_id]
        self._in_use[gate_id] += 1
        gate.admitted -= 1
        self.admitted -= 1
        if quota.gap:
            gate.opens_at = _after(gate.opens_at, order, quota.gap, now)
            heappush(self._openings, (gate.opens_at, gate_id))
        else:
            self._changed[gate_id] = None
        return WantedPermit(order.id, order.fence, quota.gap, spare)

    def refused(self, gate_id: GateId) -> None:
        """Another dispatcher was quicker, so only the next sweep can tell who is next."""
        self._gates[gate_id].out_of_date = True

    def _admit_at(self, gate_id: GateId, gate: _Gate, now: datetime) -> Iterator[Due]:
        # A limit that no live node declares has been taken out of the app.
        quota, opens_at = self._quotas.get(gate_id[0], _UNLIMITED), gate.opens_at
        while gate.waiting:
            if quota.at_once and self._in_use[gate_id] + gate.admitted >= quota.at_once:
                return
            if quota.gap:
                if opens_at > now:
                    if not gate.admitted:
                        heappush(self._openings, (opens_at, gate_id))
                    return
                opens_at = _after(opens_at, gate.waiting[0], quota.gap, now)
            order = heappop(gate.waiting)
            order.queue.known -= 1
            gate.admitted += 1
            self.admitted += 1
            yield order
            if order.queue.ran_dry:
                return


def _after(opens_at: datetime, order: Due, gap: float, now: datetime) -> datetime:
    """When a gate opens again once `order` has passed. `take_permit` does the same sum."""
    return max(opens_at, order.due_at, now - SLACK) + timedelta(seconds=gap)
