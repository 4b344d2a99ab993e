"""A flow: one version of the steps that an order goes through."""

import hashlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar, Unpack, overload

from pydantic import BaseModel, TypeAdapter, create_model

from orderloom.calls.code import check_plain
from orderloom.codec.frozen import is_frozen_throughout
from orderloom.codec.storable import check_name
from orderloom.db.callers import AsyncCaller, SyncCaller
from orderloom.durations import Duration
from orderloom.errors import Misconfigured
from orderloom.orders.definition.context import Context, StepReturning
from orderloom.orders.definition.desk import Desk, Submission
from orderloom.orders.definition.options import ChildrenOptions, D, StepOptions, signals_in
from orderloom.orders.definition.remote import RemoteStep
from orderloom.orders.definition.signals import B, Signal
from orderloom.orders.definition.steps import Step
from orderloom.orders.machine.rules import Plan
from orderloom.orders.reports import Child, Order, OrderProgress

C = TypeVar("C", bound=BaseModel)
R = TypeVar("R")


class StepDecorator(Protocol[D]):
    @overload
    def __call__(self, function: Step[Any, R], /) -> Step[D, R]: ...
    @overload
    def __call__(self, function: Callable[[Context[D]], R], /) -> Step[D, R]: ...


class Flow(Generic[D]):
    """One version of the steps that one kind of order passes. `app.flow` makes it.

    Steps run in the order in which they are defined. If one fails for good, the undos run in
    reverse.
    """

    def __init__(
        self,
        name: str,
        details: type[D],
        version: int,
        *,
        fair_by: Callable[[D], object] | None,
        keep: float | None,
        late_after: float | None,
        desk: Desk,
        versions: "Mapping[int, Flow[Any]]",
        define: "Callable[..., Flow[Any]]",
    ) -> None:
        self.name = name
        self.version = version
        self.versions = versions
        """All that the app has of this flow, this one included."""
        self.details_model = details
        self.details_type = TypeAdapter(details)
        self.fair_by = fair_by
        self.keep = keep
        """Seconds for which an order is kept after its end. None: for ever."""
        self.late_after = late_after
        self.convert: Callable[[Any], Any] | None = None
        """Makes this version's details from the previous version's."""
        self.steps: list[Step[D, Any]] = []
        self.signals: dict[str, Signal[Any]] = {}
        self.Details: type[D] = create_model(f"{name}.Details", __base__=details)
        """The source of each order's details, for views."""
        self.Progress: type[OrderProgress] = create_model(
            f"{name}.Progress", __base__=OrderProgress
        )
        """The source of each order's status, for views."""
        self._desk = desk
        self._define = define
        self._open_group: object | None = None
        self._open_commit: object | None = None

    # Defining

    @overload
    def step(self, function: Step[Any, R], /) -> Step[D, R]: ...
    @overload
    def step(self, function: Callable[[Context[D]], R], /) -> Step[D, R]: ...
    @overload
    def step(
        self, /, *, before: StepReturning[Any] | str | None = ..., **options: Unpack[StepOptions[D]]
    ) -> StepDecorator[D]: ...
    def step(self, function: Any = None, /, *, before: Any = None, **options: Any) -> Any:
        """Add the decorated function as the next step, or as the one `before` another.

        The function gets a `Context`. What it returns is stored as JSON, for later steps to read.
        The options are `name`, `retry`, `timeout`, `transactional`, `when`, `after`, `at`,
        `signal`, `signal_timeout`, `on_timeout`, `limit`, `on_exhausted`, `pivot`, `expose` and
        `late_after`.

        You can also pass a step of another version. It keeps its undo, and each option that you do
        not give anew.

        A `functools.partial` works too, and so does a callable object that is given a `name`.
        `when` is not asked again once the step has started. A `Reject` or a signal's timeout rolls
        back even with `on_exhausted="hold"`. A `pivot` counts for nothing if it is skipped, and
        allows a cancel again if it fails or goes back to waiting for its signal.
        """

        def register(function: Any) -> Step[D, Any]:
            step = function.copy(options) if isinstance(function, Step) else Step(function, options)
            return self._add(step, before, self._open_group)

        return register if function is None else register(function)

    def remote(
        self,
        name: str,
        /,
        *,
        url: str,
        secret: str,
        input: Callable[[Context[D]], object] | None = None,
        result: type[R] = Any,  # type: ignore[assignment]
        undo: bool = False,
        before: StepReturning[Any] | str | None = None,
        **options: Unpack[StepOptions[D]],
    ) -> Step[D, R]:
        """Add a step that another service runs. Each attempt is one signed `POST` to `url`.

        The service gets what `input` returns, or else the details, and its answer is read as
        `result`. With `undo`, it is also called to reverse the step. The other options are those of
        `step`, except `transactional`.
        """
        if options.get("transactional"):
            raise Misconfigured(f"Step {name} runs in another service, so it is not transactional")
        remote = RemoteStep(self.name, name, url, secret, input)
        step: Step[D, R] = Step(remote.returning(result), {**options, "name": name})
        if undo:
            step.undo(timeout=step.forward.timeout)(remote.undo)
        return self._add(step, before, self._open_group)

    def children(
        self,
        flow: "Flow[C]",
        /,
        *,
        before: StepReturning[Any] | str | None = None,
        **options: Unpack[ChildrenOptions[D]],
    ) -> Callable[
        [Callable[[Context[D]], Mapping[str, C] | Awaitable[Mapping[str, C]]]],
        Step[D, dict[str, Child]],
    ]:
        """Add a step that starts orders of another `flow`, and waits until all have ended.

        The decorated function returns each child's details under a key of your choice. The step's
        result has a `Child` under each of those keys. If a child fails, the parent rolls back,
        unless you pass `on_failure="continue"`.

        With `until="complete"`, they run one at a time, in the dict's order. The first that is
        COMPLETE ends the step, and the rest never start. If none is, the step fails.

        The children take their flow's version in use and the parent's priority, and may have 32 MiB
        of details between them. The other options are a step's `name`, `retry`, `timeout`, `when`,
        `after`, `at`, `on_exhausted`, `late_after` and `expose`.
        """
        if not isinstance(flow, Flow) or flow._desk is not self._desk:
            raise Misconfigured("@flow.children takes another flow of the same app")
        return lambda function: self._add(
            Step(function, dict(options), flow.name), before, self._open_group
        )

    @contextmanager
    def parallel(self) -> Iterator[None]:
        """Run the steps that are defined inside this `with` block at the same time.

        They run on one node and in one slot. Two that both have a `limit` run one after the other.
        If a failure leaves a `pivot` between two attempts, nobody knows whether it took effect.
        Unless it has an undo or is transactional, the order then holds: cancel it if the step did
        not happen.
        """
        self._refuse_nesting("parallel")
        self._open_group = object()
        try:
            yield
        finally:
            self._open_group = None

    @contextmanager
    def one_transaction(self) -> Iterator[None]:
        """Let the transactional steps that are defined inside this `with` block share one commit.

        Each keeps its own status, audit entries and undo. One that fails is rolled back to its
        savepoint. Those before it commit, and are undone as usual.

        If the whole transaction is lost, as with its connection or a thread that is given up, the
        steps run again with a commit each, and that spends no attempt.

        All must be transactional in the same way. Until the commit, the order shows the first step
        and a cancel waits. The commit comes early before a pivot, and after `ctx.amend`.
        """
        self._refuse_nesting("one_transaction")
        self._open_commit = object()
        try:
            yield
        finally:
            self._open_commit = None

    def signal(
        self, name: str, body: type[B], *, key: Callable[[Context[D]], object] | None = None
    ) -> Signal[B]:
        """Declare a signal and the model of its body, for a step to wait for with `signal=`.

        `key` is for a sender that does not know the order's id. It is a function of the context,
        and returns what the sender does know, such as a payment's id.

        `key` is a plain `def`. Once the order reaches the step, it must return up to 255
        characters, or the step fails. If an amendment changes the key, the old one no longer
        reaches the order. Of several orders with one key, the oldest that can use the signal gets
        it, but one that already has such a signal comes last. All the signals that were kept for a
        key go to the first order that gets it.
        """
        check_name(name, "A signal's name", 200)
        if key is not None:
            check_plain(key, f"The key of signal {name}")
        signal = self.signals[name] = Signal(self._desk, self.name, name, body, key)
        self._settle()
        return signal

    @overload
    def next_version(
        self, *, convert: Callable[[D], D] | None = None, late_after: Duration | None = ...
    ) -> "Flow[D]": ...
    @overload
    def next_version(
        self,
        *,
        details: type[C],
        convert: Callable[[D], C] | None = None,
        late_after: Duration | None = ...,
    ) -> "Flow[C]": ...
    def next_version(
        self, *, details: Any = None, convert: Any = None, late_after: Any = ...
    ) -> "Flow[Any]":
        """Define the next version, as a copy of this one with all its steps and their options.

        `convert` makes its details from this version's: for orders that are moved to it or rerun
        on it, and for a submission of this version's model.
        """
        flow = self._define(
            self.name,
            details=details or self.details_model,
            version=self.version + 1,
            fair_by=self.fair_by,
            keep=self.keep,
            late_after=self.late_after if late_after is ... else late_after,
        )
        if convert is not None:
            check_plain(convert, f"Flow {self.name}: convert")
            flow.convert = convert
        flow.signals.update(self.signals)
        for step in self.steps:
            flow._add(step.copy({}), None, step.group).shared_commit = step.shared_commit
        return flow

    def remove(self, step: StepReturning[Any] | str) -> None:
        """Take a step out of this version."""
        del self.steps[self._position_of(step)]
        self._settle()

    # Using

    @overload
    def submit(
        self,
        details: D | Mapping[str, Any],
        *,
        id: str | None = None,
        idempotency_key: str | None = None,
        start_at: datetime | None = None,
        priority: int = 0,
        actor: str = "app",
        db: AsyncCaller | None = None,
    ) -> Coroutine[Any, Any, Order]: ...
    @overload
    def submit(
        self,
        details: D | Mapping[str, Any],
        *,
        id: str | None = None,
        idempotency_key: str | None = None,
        start_at: datetime | None = None,
        priority: int = 0,
        actor: str = "app",
        db: SyncCaller,
    ) -> Order: ...
    def submit(
        self,
        details: D | Mapping[str, Any],
        *,
        id: str | None = None,
        idempotency_key: str | None = None,
        start_at: datetime | None = None,
        priority: int = 0,
        actor: str = "app",
        db: Any = None,
    ) -> Any:
        """Store an order for the flow's version in use, and return it. A processor runs it.

        Repeating an `id` or an `idempotency_key` returns the earlier order, or raises `Invalid` if
        the details differ. The order does not start before `start_at`, and a higher `priority` goes
        first.

        With `db`, it is written in that connection's or session's transaction. Await the call
        unless `db` is synchronous.
        """
        submission = Submission(details, id, idempotency_key, actor, start_at, priority)
        return self._desk.submit(self.name, submission, db)

    def has_convert_since(self, version: int) -> bool:
        """Whether a `convert` stands between that version and this one, in either direction."""
        low, high = sorted([version, self.version])
        return any(each.convert for each in self.versions.values() if low < each.version <= high)

    def check(self) -> None:
        """Refuse at start what would otherwise fail the first order."""
        if not self.plan:
            raise Misconfigured(f"Flow {self.name} has no steps")
        for step in self.steps:
            step.result_type  # noqa: B018

    @property
    def plan(self) -> Plan:
        return tuple([step.rules for step in self.steps])

    @cached_property
    def plan_id(self) -> str:
        """Only a node whose flow has the same id is given this flow's orders."""
        shape = [
            (step.name, step.signal, step.transactional, step.pivot)
            + ((step.group, step.child_flow) if step.group or step.child_flow else ())
            + (("in turn",) if step.until_complete else ())
            for step in self.plan
        ]
        return f"{self.name}/{self.version}/{hashlib.sha256(repr(shape).encode()).hexdigest()[:8]}"

    @cached_property
    def has_frozen_details(self) -> bool:
        return is_frozen_throughout(self.details_model)

    @cached_property
    def keyed_signals(self) -> dict[int, list[Signal[Any]]]:
        """By the position of the step that waits for each."""
        keyed = [signal for signal in self.signals.values() if signal.key]
        return {
            position: signals
            for position, step in enumerate(self.steps)
            if (signals := [each for each in keyed if each.name in step.rules.signals])
        }

    def signal_keys(self, ctx: Context[D], from_position: int) -> dict[str, str]:
        """By signal name: the keys that can be worked out already, for the steps to come."""
        keys = {}
        for position, signals in self.keyed_signals.items():
            for signal in signals if position >= from_position else ():
                # Most often the key needs a result that is still to come. Its own step asks again.
                with suppress(Exception):
                    keys[signal.name] = signal.key_of(ctx)
        return keys

    def _add(self, step: Step[D, Any], before: Any, group: object | None) -> Step[D, Any]:
        rules = step.rules
        if any(other.name == rules.name for other in self.steps):
            raise Misconfigured(f"Flow {self.name} already has a step named {rules.name}")
        waits = rules.signal or rules.child_flow or rules.after or step.options.get("at")
        if group and waits:
            raise Misconfigured(
                f"Step {rules.name} is in a parallel group, so it cannot wait for a signal, "
                "a timer or children. Move it before or after the group."
            )
        if self._open_commit:
            self._join_open_commit(step, waits=bool(waits or rules.limit))
        position = len(self.steps) if before is None else self._position_of(before)
        if before is not None and self.steps[position].group is not group:
            position = (self.steps[position].rules.group or [position])[0]
        for signal in signals_in(step.options):
            if isinstance(signal, Signal):
                self.signals.setdefault(signal.name, signal)
        step.group = group
        self.steps.insert(position, step)
        self._settle()
        return step

    def _refuse_nesting(self, block: str) -> None:
        if self._open_group or self._open_commit:
            outer = "parallel" if self._open_group else "one_transaction"
            raise Misconfigured(f"flow.{block}() cannot stand inside another block, flow.{outer}()")

    def _join_open_commit(self, step: Step[D, Any], *, waits: bool) -> None:
        first = next((each for each in self.steps if each.shared_commit is self._open_commit), None)
        it = f"Step {step.name} is in one_transaction(), so it"
        if not step.rules.transactional:
            raise Misconfigured(f"{it} must be transactional. Give it transactional=True.")
        if first and step.adapter != first.adapter:
            raise Misconfigured(f"{it} must be transactional in the same way as {first.name}")
        if first and waits:
            raise Misconfigured(
                f"{it} cannot wait for a signal, a timer or a limit. Begin a new block with it."
            )
        step.shared_commit = self._open_commit

    def _position_of(self, step: StepReturning[Any] | str) -> int:
        name = step if isinstance(step, str) else step.name
        for position, each in enumerate(self.steps):
            if each.name == name:
                return position
        raise Misconfigured(f"Version {self.version} of flow {self.name} has no step named {name}")

    def _settle(self) -> None:
        """Work out again the rules that depend on the flow as a whole."""
        for cached in ("plan_id", "keyed_signals"):
            vars(self).pop(cached, None)
        for position, step in enumerate(self.steps):
            siblings = [n for n, other in enumerate(self.steps) if other.group is step.group]
            group = range(siblings[0], siblings[-1] + 1) if step.group else None
            if group and len(group) != len(siblings):
                raise Misconfigured("The steps of a parallel group must stand next to each other")
            has_key = position in self.keyed_signals or (step.limit and step.limit.key)
            checked = bool(has_key or step.options.get("when") or step.options.get("at"))
            if (step.rules.group, step.rules.checked) != (group, checked):
                step.rules = replace(step.rules, group=group, checked=checked)
