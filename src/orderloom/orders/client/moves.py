"""Moving one order to another version of its flow. A bulk action does this for each."""

from typing import Any

from msgspec.json import decode, encode

from orderloom.codec import roundtrip
from orderloom.codec.storable import printable
from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.errors import Conflict
from orderloom.orders.client.submission import checked_details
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

    versions = flows.versions(target.name)
    left = next((each.plan for each in versions.values() if each.plan_id == order.plan_id), ())
    decision = move(order.progress, target.plan, Situation(row["read_at"], order.inbox), left)
    state = decision.progress
    await _check_readable(db, order, target)

    # An undo gets the details that its step ran with, so those must fit the new model too.
    started = [step for step in state.steps if step.status != "SCHEDULED" and not step.skipped]
    for revision in {step.revision for step in started} - {order.revision}:
        earlier = await db.fetchval(_sql.revision, order.number, revision)
        converted = _converted(earlier, present, target, versions)
        await db.execute(_sql.set_revision, order.number, revision, converted)
    goes_back = target.version < present
    details = await db.fetchval(_sql.details_before_moves, order.number, target.version, goes_back)
    details = _converted(
        details or order.details, target.version if details else present, target, versions
    )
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
    effects = encode({"details": details}).decode()
    transition = transition._replace(actor=printable(actor), effects=effects)
    if not await db.fetchval(_sql.save, encode(transition._asdict()).decode()):
        raise Conflict("It has changed meanwhile")
    await db.execute(_sql.seal, order.id, order.number, order.revision, present)


async def _check_readable(db: Connection, order: Assignment, target: Flow[Any]) -> None:
    for step in target.steps:
        if text := order.results.get(step.name):
            try:
                step.read_result(text)
            except Exception:
                raise Conflict(f"The result of {step.name} does not fit that version") from None
    for name, body in await db.fetch(_sql.signals, order.number) if order.inbox.signals else ():
        try:
            if name in target.signals:
                target.signals[name].read_body(body)
        except Exception:
            raise Conflict(f"Its signal {name} does not fit that version") from None


def _converted(text: str, present: int, target: Flow[Any], versions: dict[int, Flow[Any]]) -> str:
    """Through the `convert` of each version on the way.

    No error's text is passed on, because a bulk action keeps its reasons where no erasure reaches.
    """
    for number in range(present + 1, target.version + 1):
        if (flow := versions.get(number)) and flow.convert:
            if number - 1 not in versions:
                raise Conflict(f"Its details cannot be converted without version {number - 1}")
            try:
                details = flow.convert(roundtrip.read(versions[number - 1].details_type, text))
                text = checked_details(flow, details)[1].decode()
            except Exception as error:
                cause = type(error).__name__
                raise Conflict(f"The convert of version {number} failed with {cause}") from None
    fitted = _fitted(text, target)
    if target.version < present and _is_misread(text, fitted, target, present, versions):
        raise Conflict("Its details would mean something else in that version")
    return fitted


def _fitted(text: str, target: Flow[Any]) -> str:
    try:
        return checked_details(target, text.encode())[1].decode()
    except Exception:
        raise Conflict("Its details do not fit that version") from None


def _is_misread(
    text: str, fitted: str, older: Flow[Any], present: int, versions: dict[int, Flow[Any]]
) -> bool:
    """No `convert` leads back, so details may fit an older model only by chance.

    A renamed field would get its default, and an amount in cents would be read as dollars.
    """
    later = [versions.get(number) for number in range(older.version + 1, present + 1)]
    if all(flow and not flow.convert for flow in later):
        return False
    given, read = decode(text).keys(), decode(fitted).keys()
    if given - read and read - given:
        return True
    if not all(later):
        return False
    converted = _converted(fitted, older.version, versions[present], versions)
    return _fitted(converted, older) != fitted
