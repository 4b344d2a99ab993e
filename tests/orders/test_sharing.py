"""Who gets the free slots, decided on a model of the database and with no clock."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from orderloom.orders.dispatch.allocation import Lookahead
from orderloom.orders.dispatch.backlog import Backlog
from orderloom.orders.dispatch.gates import strictest
from orderloom.orders.dispatch.survey import Holding, LiveNode, Quota, Reading, Survey

START = datetime(2020, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Waiting:
    number: int
    plan: str = "sale/1"
    tenant: str = ""
    priority: int = 0
    is_new: bool = True
    limit: str | None = None
    key: str = ""

    @property
    def flow(self):
        return self.plan.partition("/")[0]

    @property
    def queue(self):
        return self.plan, self.is_new, f"{self.limit} {self.key} {self.tenant} {self.priority}"

    @property
    def row(self):
        return START + timedelta(microseconds=self.number), self.number, str(self.number), 0


class Model:
    """Reads only two orders of a queue at a time, so that queues keep running dry."""

    def __init__(self, capacity=1, limits=None, nodes=None):
        self.nodes = nodes or {"node": (capacity, ["sale/1", "sale/2", "slow/1"])}
        self.limits = limits or {}
        self.now = START + timedelta(seconds=1)
        self.lookahead = Lookahead(now=0)
        self.waiting, self.held, self.added = {}, {}, 0
        self.backlog = Backlog()

    def add(self, count=1, **kind):
        for _ in range(count):
            self.added += 1
            self.waiting[self.added] = Waiting(self.added, **kind)
        return self.waiting[self.added]

    def fill(self):
        """Sweep, and run rounds until nothing more is given."""
        given = []
        queues = groupby(sorted(self.waiting.values(), key=lambda o: o.queue), lambda o: o.queue)
        self.backlog.replace([self._read(queue, list(orders)) for queue, orders in queues])
        while True:
            survey = Survey(self.now, self.live_nodes(), [])
            round_ = self.backlog.share_out(survey, self.lookahead)
            for due, node in zip(round_.orders, round_.node_ids, strict=True):
                given.append(order := self.waiting.pop(due.number))
                self.held[order] = node
            if not (round_.orders or round_.cut_short):
                return given
            self.backlog.extend([self._read_on(each) for each in self.backlog.cursors()])

    def one_by_one(self, count):
        given = []
        for _ in range(count):
            self.held.clear()
            given += self.fill()
        return given

    def live_nodes(self):
        def live(name, capacity, plans):
            held = [
                Holding(order.flow, order.tenant, order.limit, order.key, False, [order.number])
                for order, node in self.held.items()
                if node == name
            ]
            return LiveNode(name, plans, capacity, len(held), held, self.limits)

        return [live(name, *node) for name, node in self.nodes.items()]

    def _read_on(self, mark):
        queue = mark.plan, mark.is_new, mark.queue
        later = [
            o for o in self.waiting.values() if o.queue == queue and o.number > mark.after_number
        ]
        return self._read(queue, later)

    def _read(self, queue, orders):
        if not orders:
            return Reading(*queue, True, False, [], "")
        first, rows = orders[0], [order.row for order in orders[:2]]
        kind = first.flow, first.tenant, first.priority, first.limit, first.key
        return Reading(*queue, True, len(rows) == 2, rows, *kind)


def test_orders_spread_by_free_capacity():
    model = Model(nodes={"big": (40, ["sale/1"]), "small": (20, ["sale/1"])})
    model.add(30)
    model.fill()
    assert Counter(model.held.values()) == {"big": 25, "small": 5}
    model.add(99)
    model.fill()
    assert Counter(model.held.values()) == {"big": 40, "small": 20}


def test_a_version_whose_nodes_are_full_holds_up_no_other():
    model = Model(nodes={"old": (2, ["sale/1"]), "new": (9, ["sale/2"])})
    model.add(5)
    model.add(3, plan="sale/2")
    assert Counter((order.plan, model.held[order]) for order in model.fill()) == {
        ("sale/1", "old"): 2,
        ("sale/2", "new"): 3,
    }


def test_slots_are_split_between_flows_and_then_between_a_flows_tenants():
    model = Model(capacity=24)
    model.add(100, plan="slow/1")
    for tenant in "abc":
        model.add(100, tenant=tenant)
    shares = Counter((order.flow, order.tenant) for order in model.fill())
    assert shares == {("slow", ""): 12, ("sale", "a"): 4, ("sale", "b"): 4, ("sale", "c"): 4}


def test_a_flow_that_keeps_its_slots_gets_none_of_those_that_another_frees():
    model = Model(capacity=10)
    model.add(100, plan="slow/1")
    model.add(100)
    model.fill()
    for _ in range(20):
        del model.held[next(order for order in model.held if order.flow == "sale")]
        assert [order.flow for order in model.fill()] == ["sale"]


def test_a_single_slot_goes_round_the_tenants():
    model = Model()
    for tenant in "abc":
        model.add(9, tenant=tenant)
    tenants = [order.tenant for order in model.one_by_one(12)]
    assert [sorted(tenants[start : start + 3]) for start in (0, 3, 6, 9)] == [["a", "b", "c"]] * 4


def test_a_newcomer_does_not_wait_for_a_round_of_tenants_with_backlogs():
    model = Model()
    for tenant in range(200):
        model.add(3, tenant=str(tenant))
    model.one_by_one(5)
    newcomer = model.add(tenant="new")
    assert newcomer in model.one_by_one(2)


def test_a_stream_of_newcomers_starves_no_tenant():
    model = Model()
    model.add(5, tenant="old")
    for number in range(30):
        model.add(tenant=f"new {number}")
        model.one_by_one(1)
    assert "old" not in {order.tenant for order in model.waiting.values()}


def test_tenants_with_one_order_each_go_by_age():
    model = Model()
    orders = [model.add(tenant=tenant) for tenant in "dbeac"]
    assert model.one_by_one(5) == orders


def test_priority_counts_only_within_a_tenant():
    model = Model(capacity=4)
    model.add(10, tenant="loud", priority=9)
    model.add(10, tenant="modest")
    assert Counter(order.tenant for order in model.fill()) == {"loud": 2, "modest": 2}


def test_begun_and_new_orders_take_turns():
    model = Model()
    model.add(9)
    model.add(9, is_new=False)
    assert [order.is_new for order in model.one_by_one(4)] == [False, True, False, True]


@given(st.lists(st.tuples(st.integers(-1, 1), st.sampled_from(["sale/1", "sale/2"])), max_size=30))
def test_a_tenants_orders_go_by_priority_and_then_by_age(kinds):
    model = Model(capacity=30)
    orders = [model.add(priority=priority, plan=plan) for priority, plan in kinds]
    assert model.fill() == sorted(orders, key=lambda order: (-order.priority, order.number))


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from(["sale/1", "slow/1"]), st.sampled_from("ab")),
        max_size=30,
    ),
    st.integers(1, 5),
)
def test_a_limit_lets_orders_pass_by_priority_and_arrival_across_flows(kinds, at_once):
    model = Model(capacity=50, limits={"erp": Quota(at_once=at_once)})
    orders = [model.add(priority=p, plan=plan, tenant=t, limit="erp") for p, plan, t in kinds]
    orders.sort(key=lambda order: (-order.priority, order.number))
    for start in range(0, len(orders), at_once):
        assert set(model.one_by_one(1)) == set(orders[start : start + at_once])


def test_an_order_that_a_higher_priority_starves_holds_its_limit_against_no_other_flow():
    model = Model(limits={"erp": Quota(at_once=1)})
    model.add(99, priority=1)
    starved = model.add(limit="erp")
    other = model.add(plan="slow/1", limit="erp")
    assert [order for order in model.one_by_one(5) if order.limit] == [starved, other]


def test_a_limit_does_not_stand_idle_while_its_first_order_waits_for_a_round_of_tenants():
    model = Model(limits={"erp": Quota(at_once=1)})
    for tenant in range(200):
        model.add(3, tenant=str(tenant))
    limited = [model.add(tenant=str(tenant), limit="erp") for tenant in range(100, 90, -1)]
    given = model.one_by_one(18)
    # The last holds nobody up, so it waits for its tenant's turn.
    assert [order for order in given if order.limit] == limited[:-1]
    assert len({order.tenant for order in given if not order.limit}) == 9


def test_each_key_has_its_own_permits_and_those_who_wait_take_no_slot():
    model = Model(capacity=5, limits={"payment": Quota(at_once=1)})
    for key in "aaabbb":
        model.add(limit="payment", key=key)
    model.add(3)
    assert sorted(order.key for order in model.fill()) == ["", "", "", "a", "b"]


def test_a_limit_that_no_node_declares_holds_nobody():
    model = Model(capacity=5)
    model.add(5, limit="removed")
    assert len(model.fill()) == 5


def test_the_lower_figure_holds_while_nodes_disagree():
    declared = [{"erp": Quota(5, None)}, {"erp": Quota(9, 2), "fax": Quota(1, None)}, {}]
    assert strictest(declared) == {"erp": Quota(5, 2), "fax": Quota(1, None)}


def test_only_a_node_that_turns_orders_over_quickly_gets_some_in_advance():
    nodes = [LiveNode("quick", ["p"], 50), LiveNode("slow", ["p"], 50)]
    lookahead = Lookahead(now=0)
    given = [("quick", "sale", "")] * 50 + [("slow", "sale", "")] * 5
    for round_ in range(5):
        lookahead.observe(nodes, given, now=round_ / 32)
    assert lookahead.extra == {"quick": 320}
    for now in (1, 2):
        lookahead.observe(nodes, [], now)
    assert lookahead.extra == {}


def test_room_in_advance_goes_to_the_flow_that_was_quick():
    model = Model(capacity=10)
    for now in (0, 0.1):
        model.lookahead.observe(model.live_nodes(), [("node", "sale", "")] * 60, now)
    model.add(150, plan="slow/1")
    model.add(150)
    assert Counter(order.flow for order in model.fill()) == {"slow": 5, "sale": 125}


def test_overlapping_surveys_add_no_order_twice_and_find_one_that_committed_late():
    model = Model(capacity=9)
    late, first, second = (model.add() for _ in range(3))

    def arrives(*orders):
        rows = [order.row for order in orders]
        model.backlog.extend([Reading(*first.queue, False, False, rows, "sale")])

    def given():
        survey = Survey(model.now, model.live_nodes(), [])
        return [due.number for due in model.backlog.share_out(survey, model.lookahead).orders]

    arrives(first)
    arrives(first, second)
    assert given() == [first.number, second.number]
    arrives(late)
    assert given() == [late.number]
