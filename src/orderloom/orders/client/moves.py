"""Moving one order to another version of its flow. A bulk action does this for each."""

from typing import Any

from msgspec.json import encode

from orderloom.codec import roundtrip
from orderloom.codec.storable import printable
from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.errors import Conflict
from orderloom.orders.client.details import converted
from orderloom.orders.definition.context import Context
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.flows import Flows
from orderloom.orders.machine.moving import move
from orderloom.orders.machine.turn import Situation
from orderloom.orders.store.stored import awaits_of
from orderloom.orders.store.transitions import Assignment, assignment_of, transition_of

_sql = Statements(__file__)


def version_of(flows: Flows, name: str, version: int | None) -> Flow[Any]:
    versions = flows.versions(name)
    if version not in versions:
        known = ", ".join(map(str, sorted(versions))) or "none"
        raise Conflict(f"This app has no version {version} of flow {name}. It has: {known}")
    return versions[version]


async def move_within(
    db: Connection, flows: Flows, order_id: str, version: int | None, *, actor: str, reason: str
) -> None:
    """In a transaction that has locked the order. Raises `Conflict` if it cannot move."""
    (row,) = await db.fetch(_sql.read, order_id)
    target, present = version_of(flows, row["flow"], version), row["flow_version"]
    if (order := assignment_of(row, 0)) is None:
        raise Conflict("A newer Orderloom wrote its state")
    if order.progress.status.ended:
        raise Conflict("It has ended")
    if order.plan_id == target.plan_id:
        raise Conflict("It already has that version")
    if order.node:
        raise Conflict("Its step is past its timeout, and still running")

    left = next(
        (each.plan for each in target.versions.values() if each.plan_id == order.plan_id), ()
    )
    decision = move(order.progress, target.plan, Situation(row["read_at"], order.inbox), left)
    state = decision.progress
    results = _results_in(target, order)
    await _check_signals(db, order, target)

    # An undo gets the details that its step ran with, so those must fit the new model too.
    started = [step for step in state.steps if step.status != "SCHEDULED" and not step.skipped]
    for revision in {step.revision for step in started} - {order.revision}:
        earlier = await db.fetchval(_sql.revision, order.number, revision)
        await db.execute(
            _sql.set_revision, order.number, revision, converted(earlier, present, target)
        )
    goes_back = target.version < present
    details = await db.fetchval(_sql.details_before_moves, order.number, target.version, goes_back)
    details = converted(details or order.details, target.version if details else present, target)
    for step in started:
        step.revision += step.revision == order.revision

    positions = {step.name: position for position, step in enumerate(state.steps)}
    await db.execute(
        _sql.rebind,
        order.id,
        target.version,
        target.plan_id,
        encode(awaits_of(target.plan)).decode(),
        target.late_after,
        state.task if order.inbox.resolved == order.progress.task else None,
        [positions.get(step.name) for step in order.progress.steps],
    )
    decision.message = f"From version {present} to version {target.version}. {reason}"
    transition = transition_of(order, decision, row["read_at"])
    context = Context(order.id, roundtrip.read(target.details_type, details), results)
    keys = target.signal_keys(context, state.position) if state.status != "ROLLING_BACK" else {}
    effects = encode({"details": details, "signal_keys": keys or None}).decode()
    transition = transition._replace(actor=printable(actor), effects=effects)
    if not await db.fetchval(_sql.save, encode(transition._asdict()).decode()):
        raise Conflict("It has changed meanwhile")
    await db.execute(_sql.seal, order.id, order.number, order.revision, present)


def _results_in(target: Flow[Any], order: Assignment) -> dict[str, Any]:
    results = {}
    for step in target.steps:
        if text := order.results.get(step.name):
            try:
                results[step.name] = step.read_result(text)
            except Exception:
                raise Conflict(f"The result of {step.name} does not fit that version") from None
    return results


async def _check_signals(db: Connection, order: Assignment, target: Flow[Any]) -> None:
    for name, body in await db.fetch(_sql.signals, order.number) if order.inbox.signals else ():
        try:
            if name in target.signals:
                target.signals[name].read_body(body)
        except Exception:
            raise Conflict(f"Its signal {name} does not fit that version") from None
