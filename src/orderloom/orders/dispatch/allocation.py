"""Which node an order goes to, and how many a node gets. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from orderloom.orders.dispatch.survey import LiveNode

QUICK_STAY = 0.1
"""A node whose orders stay for fewer seconds than this is given some in advance."""

Place = tuple[str, str, str]
"""A node, a flow and a tenant."""


def places_of(nodes: Sequence[LiveNode]) -> Counter[Place]:
    """Who holds how many slots where. An order that overran has given its slot up."""
    places: Counter[Place] = Counter()
    for node in nodes:
        for held in node.holdings:
            if not held.overran:
                places[node.id, held.flow, held.tenant] += len(held.fences)
    return places


class Rooms:
    """How many more orders each node takes in this round."""

    def __init__(self, nodes: Sequence[LiveNode], extra: Mapping[str, int]) -> None:
        self._room = {node.id: node.capacity + extra.get(node.id, 0) - node.load for node in nodes}
        self._able: defaultdict[str, list[str]] = defaultdict(list)
        for node in nodes:
            for plan in node.plans:
                self._able[plan].append(node.id)
        self._capacity = {node.id: node.capacity for node in nodes}
        self.open_plans = self._plans_with_room()

    @property
    def left(self) -> bool:
        return bool(self.open_plans)

    def has_more_than(self, kept: Mapping[str, int], plan: str) -> bool:
        """Whether the plan's nodes have room beyond what is `kept` for plans that they have.

        At most a quarter of their slots is kept, or one of two or three.
        """
        able = set(self._able[plan])
        wanted = sum(count for other, count in kept.items() if able.intersection(self._able[other]))
        capacity = sum(self._capacity[node] for node in able)
        most = max(capacity // 4, min(capacity // 2, 1))
        return sum(max(self._room[node], 0) for node in able) > min(wanted, most)

    def take(self, plan: str) -> str:
        """The node with the most room among those that have the plan, which must be open."""
        chosen = max(self._able[plan], key=self._room.__getitem__)
        self._room[chosen] -= 1
        if not self._room[chosen]:
            self.open_plans = self._plans_with_room()
        return chosen

    def _plans_with_room(self) -> set[str]:
        return {
            plan for plan, able in self._able.items() if any(self._room[node] > 0 for node in able)
        }


class Lookahead:
    """Orders beyond a node's capacity, so that its slots do not stand empty between rounds.

    A quick node gets what it would finish in twice `QUICK_STAY`, so that it has some to run while
    others commit. That room is `earned` by the flows and tenants whose orders were quick, and is no
    part of the sharing. Otherwise a slow flow would get half of it, and fill every real slot.
    """

    def __init__(self, now: float) -> None:
        self.extra: dict[str, int] = {}
        self.earned: Counter[Place] = Counter()
        self._expected: Counter[Place] = Counter()
        self._released: Counter[Place] = Counter()
        self._since = now

    def observe(self, nodes: Sequence[LiveNode], given: Iterable[Place], now: float) -> None:
        held = places_of(nodes)
        self._released += self._expected - held
        self._expected = held + Counter(given)
        if (elapsed := now - self._since) < QUICK_STAY:
            return
        by_node: Counter[str] = Counter()
        for (node_id, _, _), count in self._released.items():
            by_node[node_id] += count
        pace = {node.id: by_node[node.id] * QUICK_STAY / elapsed for node in nodes}
        self.extra = {
            node.id: min(int(2 * pace[node.id]), 12 * node.capacity)
            for node in nodes
            if pace[node.id] > node.capacity
        }
        self.earned = Counter(
            {
                place: round(self.extra[place[0]] * count / by_node[place[0]])
                for place, count in self._released.items()
                if place[0] in self.extra
            }
        )
        self._released, self._since = Counter(), now

    def surplus(self, node: LiveNode) -> list[int]:
        """The fences of the orders that a node has in advance, although it is no longer quick."""
        if node.id in self.extra or node.load <= node.capacity:
            return []
        fences = sorted(
            fence for held in node.holdings if not held.overran for fence in held.fences
        )
        return fences[node.capacity :]
