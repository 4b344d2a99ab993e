"""Checking an order on its way in, and reading the database's answer to it."""

import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec import Raw, Struct, to_builtins
from msgspec.json import Decoder
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from orderloom.codec import storable
from orderloom.db.callers import call_function, then
from orderloom.durations import LONGEST
from orderloom.errors import IdInUse, Invalid, Pruned
from orderloom.orders.client import naming
from orderloom.orders.client.details import submitted_details
from orderloom.orders.definition.context import Context
from orderloom.orders.definition.desk import Submission as Submission
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.limits import hashed_key
from orderloom.orders.machine.state import OrderState
from orderloom.orders.reports import Order
from orderloom.orders.store.encoding import event_of, state_to_json
from orderloom.orders.store.stored import StoredOrder, awaits_of
from orderloom.privacy.secret import secret_of_ids
from orderloom.telemetry.traces import current_traceparent

MAX_ID_LENGTH = 128
MAX_KEY_LENGTH = 255
PRIORITIES = range(-1_000_000, 1_000_001)


class Acceptance(NamedTuple):
    order: Order
    created: bool
    """False for a repeat of an earlier submission."""


class Answer(Struct):
    created_at: datetime | None = None
    existing: StoredOrder | None = None
    first_details: Any = None
    """Those of the existing order, if it has been amended."""


read_answers = Decoder(list[Answer]).decode


class NewOrder:
    """A submission that has passed every check that needs no database."""

    def __init__(
        self,
        flow: Flow[Any],
        submission: Submission,
        parent: tuple[str, int, str] | None = None,
        *,
        secret: bytes = b"",
    ) -> None:
        """`secret` is the database's, if the submission `needs_secret`.

        `parent` is the order that starts this one, its step's position, and this one's key.
        """
        if submission.id is not None:
            storable.check_name(submission.id, "id", MAX_ID_LENGTH)
            if submission.id in (".", ".."):
                raise Invalid.of({"id": "cannot be written in a URL"})
        if submission.idempotency_key is not None:
            storable.check_name(submission.idempotency_key, "Idempotency-Key", MAX_KEY_LENGTH)
        start_at, priority = submission.start_at, submission.priority
        if not (start_at is None or (isinstance(start_at, datetime) and start_at.tzinfo)):
            raise Invalid.of({"start_at": "must be a datetime with a time zone"})
        if start_at and not 0 < start_at.timestamp() < time.time() + LONGEST:
            raise Invalid.of({"start_at": "must be after 1970 and at most ten years from now"})
        if type(priority) is not int or priority not in PRIORITIES:
            raise Invalid.of({"priority": "must be a whole number from -1,000,000 to 1,000,000"})
        if submission.idempotency_key and needs_secret(submission):
            self.id = naming.id_after(secret, "key", flow.name, submission.idempotency_key)
        else:
            self.id = submission.id or naming.new_id()
        self._flow = flow
        self._submission = submission
        plan = flow.plan
        self._awaits = awaits_of(plan)
        state = self._state = OrderState.scheduled(plan, start_at.timestamp() if start_at else None)
        self._progress = state_to_json(state)
        details, self._details, self._fingerprint = submitted_details(flow, submission.details)
        keys = flow.keyed_signals and flow.signal_keys(Context(self.id, details, {}), 0)
        self.json = to_json(
            {
                "id": self.id,
                "flow": flow.name,
                "flow_version": flow.version,
                "plan": flow.plan_id,
                "idempotency_key": submission.idempotency_key,
                "details": self._details.decode(),
                "progress": self._progress,
                "fingerprint": self._fingerprint,
                "traceparent": current_traceparent(),
                "actor": storable.printable(submission.actor),
                "event": event_of(state),
                "start_at": start_at and start_at.astimezone(UTC),
                "priority": priority,
                "tenant": _tenant_of(flow, details),
                "signal_keys": keys or None,
                "parent": parent and parent[0],
                "parent_step": parent and parent[1],
                "parent_key": parent and parent[2],
                "awaits": to_builtins(self._awaits) if self._awaits else None,
                "late_after": flow.late_after,
                "step_late_after": state.late_at(plan, begins_at=0),
                "rerun_of": submission.rerun_of,
                "may_repeat": not parent and bool(submission.id or submission.idempotency_key),
            }
        ).decode()

    def accept(self, answer: Answer) -> Acceptance:
        """Raises if the id or the key already belongs to another order."""
        details = from_json(self._details)
        if existing := answer.existing:
            # An erasure empties the fingerprint, which would confirm a guess at the erased values.
            first = answer.first_details or existing.details
            same_details = existing.fingerprint in (self._fingerprint, "") or first == details
            same_id = self._submission.id in (None, existing.id)
            if not (same_details and same_id and existing.flow == self._flow.name):
                cause = "was already used for an order with other details"
                if existing.id == self._submission.id:
                    raise IdInUse.of({"id": cause})
                raise Invalid.of({"Idempotency-Key": cause})
            return Acceptance(existing.to_order(), created=False)
        if answer.created_at is None:
            field = "Idempotency-Key" if self._submission.idempotency_key else "id"
            cause = "belongs to an order that has ended and been pruned"
            raise Pruned(f"The id or the Idempotency-Key {cause}", {field: cause})
        stored = StoredOrder(
            id=self.id,
            flow=self._flow.name,
            flow_version=self._flow.version,
            progress=Raw(self._progress),
            details=details,
            fingerprint=self._fingerprint,
            priority=self._submission.priority,
            rerun_of=self._submission.rerun_of,
            awaits=self._awaits,
            created_at=answer.created_at,
            updated_at=answer.created_at,
        )
        return Acceptance(stored.to_order(self._state), created=True)


def submit_within(db: Any, submission: Submission, flow: Flow[Any]) -> Any:
    """The order, stored in the caller's transaction. Await it unless `db` is synchronous."""

    def store(secret: bytes) -> Any:
        order = NewOrder(flow, submission, secret=secret)
        return call_function(
            db, "submit", f"[{order.json}]", lambda it: order.accept(*read_answers(it)).order
        )

    return then(secret_of_ids(db) if needs_secret(submission) else b"", store)


def needs_secret(submission: Submission) -> bool:
    return submission.id is None and submission.idempotency_key is not None


def _tenant_of(flow: Flow[Any], details: BaseModel) -> str:
    if flow.fair_by is None:
        return ""
    try:
        return hashed_key(flow.fair_by(details))
    except Exception as error:
        raise Invalid(
            f"The flow's fair_by cannot read the details ({type(error).__name__})"
        ) from error
