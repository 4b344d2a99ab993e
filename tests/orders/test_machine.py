import copy
import dataclasses
import json
from collections import Counter
from itertools import groupby

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from orderloom import Conflict
from orderloom.orders.machine.decide import Situation, by_the_general_rules, decide
from orderloom.orders.machine.moving import move
from orderloom.orders.machine.outcomes import (
    Checked,
    Collected,
    Continued,
    Effects,
    Excused,
    Failed,
    Overran,
    Postponed,
    Resumed,
    SignalDropped,
    Succeeded,
)
from orderloom.orders.machine.rules import DEFAULT_RETRY, RetryPolicy, StepRules
from orderloom.orders.machine.state import Failure, Inbox, OrderState
from orderloom.orders.store.encoding import state_to_json, state_to_work_on
from tests.support.paths import ORDER_PATHS, STEP_PATHS, paths_of

RETRY = RetryPolicy(attempts=2)
AMENDMENT = Effects(details="{}")
FIELDS_OF_0_1 = {
    *("steps", "status", "position", "in_flight", "waiting_for", "failure", "attention"),
    *("past_pivot", "cancellable", "signals_taken", "retries_seen", "condition_met"),
    *("deadline", "failures", "losses", "times_set_aside"),
}
some_signals = st.sampled_from([("go",), ("go", "stop"), ("stop", "go")])
rarely = st.sampled_from([False, False, False, True])


@st.composite
def plans(draw):
    plan = []
    for _ in range(draw(st.integers(1, 4))):
        kind = draw(st.sampled_from(["plain", "plain", "signal", "timer", "children", "group"]))
        group = range(len(plan), len(plan) + draw(st.integers(2, 3))) if kind == "group" else None
        for _ in group or [None]:
            timeout = draw(st.sampled_from([None, 5])) if kind == "signal" else None
            has_code = kind != "children"
            plan.append(
                StepRules(
                    f"step{len(plan)}",
                    retry=RETRY,
                    undo_retry=None if draw(rarely) else RETRY,
                    transactional=has_code and draw(rarely),
                    checked=draw(rarely),
                    after=7 if kind == "timer" else None,
                    signals=draw(some_signals) if kind == "signal" else (),
                    signal_timeout=timeout,
                    on_timeout="continue" if timeout and draw(st.booleans()) else "rollback",
                    on_exhausted="hold" if draw(rarely) else "rollback",
                    pivot=has_code and draw(rarely) and draw(st.booleans()),
                    limit="erp" if has_code and draw(rarely) else None,
                    group=group,
                    child_flow="part" if kind == "children" else None,
                    on_failure="continue" if draw(rarely) else "rollback",
                    late_after=4 if draw(rarely) else None,
                )
            )
    return tuple(plan)


def another_version(plan, random):
    """With a step more, a step less, two steps swapped, or shorter waits."""
    blocks = [list(steps) for _, steps in groupby(plan, lambda rules: rules.group or rules.name)]
    place, change = random.randrange(len(blocks)), random.choice("+++--~=")
    new = StepRules(f"new{random.getrandbits(40)}", retry=RETRY, undo_retry=RETRY)
    if change == "+" and blocks[place][0].group and random.random() < 0.5:
        blocks[place].append(new)
    elif change == "+":
        blocks.insert(place + random.randrange(2), [new])
    elif change == "-" and len(plan) > 1:
        blocks[place].pop(random.randrange(len(blocks[place])))
    elif change == "~":
        blocks[place], blocks[place - 1] = blocks[place - 1], blocks[place]
    moved = []
    for block in blocks:
        group = range(len(moved), len(moved) + len(block)) if len(block) > 1 else None
        for rules in block:
            shorter = {"after": rules.after and 4, "signal_timeout": rules.signal_timeout and 2}
            moved.append(dataclasses.replace(rules, group=group, **shorter))
    return tuple(moved)


class World:
    """Plays the processor, the clients, the children and an operator, and keeps its own record."""

    def __init__(self, plan):
        self.plan = plan
        self.order = OrderState.scheduled(plan)
        self.inbox = Inbox()
        self.now = 1.0
        self.revision = 1
        self.on_a_node = False
        self.running = {}
        self.children = {}
        """By the step that started them: each one's status."""
        self.ran_with, self.reached_at = {}, {}
        self.entries, self.started, self.succeeded, self.resolved = [], [], [], []
        self.exits = ""
        self.moves = 0

    def move(self, plan):
        """What it has recorded by position is renumbered. That fails if a started step is gone."""
        before, situation = copy.deepcopy(self.order), Situation(self.now, self.inbox)
        try:
            decision = move(self.order, plan, situation, self.plan)
        except Conflict:
            return
        finally:
            assert self.order == before, "the move changed its input"
        order = self.order = state_to_work_on(state_to_json(decision.progress))
        assert (order.status, order.failure) == (before.status, before.failure)
        places = {rules.name: position for position, rules in enumerate(plan)}
        new = {
            old: places[rules.name] for old, rules in enumerate(self.plan) if rules.name in places
        }
        self.started, self.succeeded = (
            [(work, new[old]) for work, old in record if work != "check"]
            for record in (self.started, self.succeeded)
        )
        self.resolved = [new[old] for old in self.resolved if old in new]
        self.children = {new[old]: each for old, each in self.children.items()}
        self.ran_with = {new[old]: each for old, each in self.ran_with.items()}
        self.reached_at = {order.position: 0}
        resolving = self.inbox.resolved == before.task
        self.inbox = replace(self.inbox, resolved=order.task if resolving else None)
        # A step that was skipped, and is now ahead of the order again, starts its path afresh.
        passed = {step.name for step in order.steps if step.status != "SCHEDULED"}
        self.entries = [each for each in self.entries if each[1] is None or each[1] in passed]
        self.entries += decision.entries
        self.plan, self.moves = plan, self.moves + 1

    def happen(self, outcome, position=None, **situation):
        before = copy.deepcopy(self.order)
        permitted = before.wait.permit is not None
        situation = Situation(
            self.now, self.inbox, revision=self.revision, permitted=permitted, **situation
        )
        if position is None and self.running and not isinstance(outcome, (Resumed, Continued)):
            (position,) = self.running
        decision = decide(self.plan, self.order, outcome, situation, position)
        assert decision == by_the_general_rules(self.plan, self.order, outcome, situation, position)
        assert self.order == before, "the machine changed its input"
        assert sum(entry[0] == "order" for entry in decision.entries) <= 1
        order = self.order = state_to_work_on(state_to_json(decision.progress))
        assert order == decision.progress
        self.entries += decision.entries
        self.exits += decision.exits

        if isinstance(outcome, Resumed):
            self.running.clear()
        elif not isinstance(outcome, (Continued, Overran)):
            work = self.running.pop(position)
            if isinstance(outcome, Succeeded) and work in ("run", "undo"):
                self.succeeded.append((work, position))
        self.carry_out(decision.effects, position)
        self.reached_at.setdefault(order.position, self.now)
        for each in order.lanes or [order.position]:
            if (work := order.lane(each).in_flight) and each not in self.running:
                self.begin(each, work, isinstance(outcome, Resumed) and before.wait.permit)
        assert bool(order.in_flight) == bool(self.running)
        self.on_a_node = not decision.released
        if decision.released:
            assert not self.running
        if decision.released and decision.due_in is None:
            assert (
                order.status.ended or order.attention or order.wait.signal or self.open_children
            ), "forgotten"
        if order.status.ended:
            assert not self.open_children, "a child outlives its parent"

    def carry_out(self, effects, position):
        self.revision += bool(effects and effects.details)
        if effects and effects.children:
            assert position not in self.children, "children were started twice"
            self.children[position] = ["open"] * len(effects.children)
            self.inbox = replace(self.inbox, children_open=self.open_children, children_failed=0)

    def begin(self, position, work, permit):
        rules = self.plan[position]
        if work in ("run", "undo"):
            assert not self.inbox.pauses(rules.name), "a paused step began"
        if work == "run" and rules.signals:
            step = self.order.steps[position]
            assert step.signal == self.inbox.signals[step.signal_position] in rules.signals
        if work == "undo":
            assert not self.running, "an undo overlaps another step"
            assert not self.open_children
            assert self.order.steps[position].revision == self.ran_with[position]
        if work == "run":
            assert all(other in (rules.group or ()) for other in self.running)
            assert not self.inbox.cancel_requested
            self.ran_with[position] = self.revision
            if rules.after and not self.inbox.retries:
                assert self.now >= self.reached_at[position] + rules.after
        if work == "cancel_children":
            self.cancel_children()
        if rules.limit and work in ("run", "undo"):
            assert permit and permit.position == position, "it began without a permit"
        self.running[position] = work
        self.started.append((work, position))

    @property
    def open_children(self):
        return sum(
            each in ("open", "cancelled") for step in self.children.values() for each in step
        )

    def cancel_children(self):
        for children in self.children.values():
            children[:] = ["cancelled" if each == "open" else each for each in children]

    def end_a_child(self, status):
        for children in self.children.values():
            for number, each in enumerate(children):
                if each in ("open", "cancelled"):
                    children[number] = status if each == "open" else "FAILED"
                    failed = self.inbox.children_failed + (children[number] == "FAILED")
                    self.inbox = replace(
                        self.inbox, children_open=self.open_children, children_failed=failed
                    )
                    return

    def ask(self, request):
        order, inbox = self.order, self.inbox
        stuck = order.attention in ("held", "undo_failing")
        bound = order.wait.bound_by_children and "COMPLETE" in self.children.get(order.position, ())
        resolving = inbox.resolved == order.task
        if request == "cancel" and order.cancellable and not (bound or resolving):
            self.inbox = replace(inbox, cancel_requested=True)
            self.cancel_children()
        elif request in ("signal", "other signal"):
            name = "go" if request == "signal" else "stop"
            self.inbox = replace(
                inbox, signals=[*inbox.signals, name], signal_times=[*inbox.signal_times, self.now]
            )
        elif request == "retry" and stuck:
            self.inbox = replace(inbox, retries=inbox.retries + 1)
        elif request == "resolve" and stuck:
            self.inbox = replace(inbox, resolved=order.task)
            self.resolved.append(int(order.task.partition(":")[2]))
        elif request == "resume":
            self.inbox = replace(inbox, paused=())
        elif request == "time":
            self.now += 3
        elif request in ("COMPLETE", "FAILED"):
            self.end_a_child(request)

    def outcomes(self):
        """What could happen now, each with its step. The good outcome is first."""
        if not self.running:
            return [(Continued() if self.on_a_node else Resumed(), None)]
        possible = [
            (outcome, position)
            for position, work in self.running.items()
            for outcome in self.endings(position, work)
        ]
        return [*possible, (Resumed(), None), (Continued(), None)]

    def endings(self, position, work):
        rules = self.plan[position]
        if work == "collect_children":
            return [Collected("{}", "COMPLETE" in self.children[position])] * 4
        if work == "cancel_children":
            return [Succeeded()] * 4
        if work == "check":
            good = [Checked(True, limit_key="tenant" if rules.limit else ""), Checked(False)]
        elif work == "run" and rules.child_flow:
            good = [Succeeded("{}", Effects(children=["{}"] * count)) for count in (2, 3, 0)]
        else:
            amends = work == "run" and not rules.group
            good = [Succeeded(), Succeeded(None, AMENDMENT if amends else None)]
        dropped = [SignalDropped(), SignalDropped(AMENDMENT)] if work == "run" else []
        return [
            *good * 4,
            Failed("error", "boom"),
            Failed("timeout", "slow"),
            Failed("rejected", "no", retryable=work == "undo"),
            Excused(Failed("error", "deadlock")),
            Postponed(1),
            Overran(),
            *(dropped if rules.signal else []),
        ]

    def calm_down(self):
        for _ in range(200):
            if self.order.status.ended:
                return
            for request in ("resume", "signal", "time", "COMPLETE"):
                self.ask(request)
            self.ask(
                "resolve"
                if self.order.trouble.cause in ("child_failed", "child_complete")
                else "retry"
            )
            self.happen(*self.outcomes()[0])
        raise AssertionError("the order does not end though everything succeeds")


@settings(max_examples=800)
@given(plans(), st.randoms(use_true_random=True), st.integers(0, 60))
def test_whatever_happens_an_order_ends_on_a_legal_path(plan, random, turns):
    world = World(plan)
    usual = ["signal", "retry", "resolve", "time", "COMPLETE", "COMPLETE", "FAILED"]
    requests = ["cancel", *usual * 3, *["other signal", "resume"] * 2, *[None] * 15]
    is_steered = random.random() < 0.6
    for _ in range(turns):
        if world.order.status.ended:
            break
        world.ask(random.choice(requests))
        if is_steered and random.random() < 0.1:
            world.inbox = replace(
                world.inbox, paused=[random.choice(["", *(s.name for s in world.plan)])]
            )
        if is_steered and not world.on_a_node and random.random() < 0.4:
            world.move(random.choice([plan, another_version(world.plan, random)]))
        world.happen(
            *random.choice(world.outcomes()),
            handing_back=random.random() < 0.1,
            readable=bool(world.running) or random.random() > 0.05,
        )
    world.calm_down()

    order, plan = world.order, world.plan
    if not world.moves:
        exits = Counter(tuple(line.split()[::2]) for line in world.exits.splitlines())
        for step in order.steps:
            endings = [each[0] for each in world.entries if each[1:3] == (step.name, "COMPLETE")]
            assert exits["skipped", step.name] == endings.count("skipped")
            assert exits["passed", step.name] == len(endings) - endings.count("skipped")
    order_path, step_paths = paths_of((entry[1], entry[2]) for entry in world.entries)
    assert order_path in ORDER_PATHS
    assert order_path[-1] == order.status
    assert not (order.attention or order.wait.permit or order.waiting_until or order.trouble.cause)
    assert not any(step.limit_key for step in order.steps)
    for step in order.steps:
        path = step_paths.get(step.name, ["SCHEDULED"])
        assert path in STEP_PATHS
        assert path[-1] == step.status

    runs = [position for work, position in world.started if work == "run"]
    undos = [position for work, position in world.started if work == "undo"]
    places = [(plan[position].group or [position])[0] for position in runs]
    assert places == sorted(places) or world.moves
    assert undos == sorted(undos, reverse=True)
    assert len(set(world.succeeded)) == len(world.succeeded), "something succeeded twice"
    if order.status == "COMPLETE":
        assert not undos
        assert not world.inbox.cancel_requested
        for position, (step, rules) in enumerate(zip(order.steps, plan, strict=True)):
            passed_over = step.skipped or step.resolved or rules.on_timeout == "continue"
            assert ("run", position) in world.succeeded or passed_over
            if rules.on_failure == "rollback" and not step.resolved:
                assert "FAILED" not in world.children.get(position, ())
        return
    assert order.failure
    for position, rules in enumerate(plan):
        ran = ("run", position) in world.succeeded
        assert not (ran and rules.pivot), "undone past the point of no return"
        owed = rules.undo_retry and (ran if rules.transactional else position in runs)
        if position not in world.resolved:
            undone = ("undo", position) in world.succeeded
            assert undone == bool(owed)
            assert undone or "COMPLETE" not in world.children.get(position, ())
        assert order.steps[position].status != "COMPLETE" or order.steps[position].skipped


def as_release_0_1_stores_it(order):
    stored = json.loads(state_to_json(order))
    stored["steps"] = [step[:12] for step in stored["steps"]]
    return state_to_work_on(json.dumps({k: v for k, v in stored.items() if k in FIELDS_OF_0_1}))


@settings(max_examples=200)
@given(plans(), st.randoms(use_true_random=True), st.booleans())
def test_the_short_cut_agrees_with_the_general_rules_after_a_deploy(plan, random, from_0_1):
    """Steps lose their `when`, `after` and `limit`. `World.happen` compares each decision."""
    plain = tuple(dataclasses.replace(each, checked=False, after=None, limit=None) for each in plan)
    from_0_1 &= not any(each.group or each.child_flow for each in plan)
    world = World(plan)
    for _ in range(random.randrange(12)):
        if world.order.status.ended:
            break
        world.ask(random.choice(["signal", "time", "retry", None]))
        outcome, position = random.choice(world.outcomes())
        if not (from_0_1 and getattr(outcome, "effects", None)):
            world.happen(outcome, position)
    world.plan = plain
    if from_0_1:
        world.order = as_release_0_1_stores_it(world.order)
    world.calm_down()


def test_a_text_that_looks_like_a_steps_unused_fields_is_stored_whole():
    text = ',0,false,false,false,null,null,1,null,null,null,""]'
    order = OrderState.scheduled((StepRules(text), StepRules(text[:-3])))
    order.failure = Failure(text, "rejected", text)
    stored = state_to_json(order)
    assert [len(step) for step in json.loads(stored)["steps"]] == [6, 6]
    assert state_to_work_on(stored) == order


def test_a_failed_fourth_step_passes_through_the_documented_statuses():
    world = World(tuple(StepRules(name, undo_retry=RETRY) for name in "abcd"))
    for outcome in [
        Resumed(),
        *[Succeeded()] * 3,
        Failed("rejected", "no", False),
        *[Succeeded()] * 2,
    ]:
        world.happen(outcome)
    statuses = [step.status for step in world.order.steps]
    assert statuses == ["COMPLETE", "ROLLING_BACK", "ROLLBACKED", "ROLLBACKED"]


def test_lost_attempts_spend_no_retries_and_only_those_lost_alone_exhaust():
    world = World((StepRules("only", retry=RetryPolicy(attempts=1)),))
    world.happen(Resumed())
    losses = []
    while world.order.status == "IN_PROGRESS":
        losses.append(world.order.losses.in_a_row)
        world.happen(Resumed())
    assert losses == [0, 1, 2, 3, 4, 5]


def test_an_attempt_that_its_process_survives_clears_the_suspicion():
    world = World((StepRules("only", retry=RetryPolicy(attempts=9)),))
    for _ in range(4):
        world.happen(Resumed())
    assert world.order.losses.in_a_row == 3
    world.happen(Failed("timeout", "No answer"))
    assert world.order.losses_on_arrival(world.inbox) == 0


def test_an_attempt_that_is_lost_after_its_timeout_has_timed_out_and_is_no_suspect():
    world = World((StepRules("only", retry=RetryPolicy(attempts=1)),))
    world.happen(Resumed())
    world.happen(Overran())
    assert world.order.losses_on_arrival(world.inbox) == 0
    world.happen(Resumed())
    assert world.order.failure.reason == "timeout"


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_backoff_doubles_up_to_its_limit_with_jitter(failures, jitter):
    full = min(0.5 * 2 ** min(failures - 1, 20), 30)
    assert 0.75 * full <= RetryPolicy().delay(failures, jitter) <= full
    assert RetryPolicy().delay(failures, 1) < RetryPolicy().delay(failures, 0)


def test_attempts_lost_to_an_outage_count_against_nothing():
    world = World((StepRules("only", retry=RetryPolicy(attempts=1)),))
    world.happen(Resumed())
    for outages in range(1, 8):
        world.inbox = replace(world.inbox, lost_leases=outages)
        assert world.order.losses_on_arrival(world.inbox) == 0
        world.happen(Resumed())
    assert (world.order.status, world.order.losses.in_a_row) == ("IN_PROGRESS", 0)


def test_a_step_that_costs_its_node_the_lease_every_time_is_not_pardoned_for_ever():
    world = World((StepRules("only"),))
    for outages in range(20):
        world.inbox = replace(world.inbox, lost_leases=outages)
        world.happen(Resumed() if world.running or not world.on_a_node else Continued())
        if world.order.status.ended:
            break
    assert world.order.status == "FAILED"


def test_the_default_retry_lasts_ten_minutes_even_with_the_shortest_pauses():
    pauses = [DEFAULT_RETRY.delay(failures, 1) for failures in range(1, DEFAULT_RETRY.attempts)]
    assert sum(pauses) > 600 + DEFAULT_RETRY.max_delay


def test_a_signal_that_was_stored_after_the_deadline_is_not_taken_by_a_node_that_looks_late():
    for stored_after, status in [(4, "IN_PROGRESS"), (6, "ROLLING_BACK")]:
        world = World((StepRules("confirm", signals=("go",), signal_timeout=5),))
        world.happen(Resumed())
        world.now += stored_after
        world.ask("signal")
        world.now += 60
        world.happen(Resumed())
        assert world.order.status == status
