"""Submitting what an importer yields, so that a second import of it adds nothing."""

import json
import uuid
from collections import ChainMap, Counter
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from pydantic_core import from_json

from orderloom.codec import roundtrip
from orderloom.db.pool import Database
from orderloom.errors import IdInUse, Invalid, Pruned
from orderloom.importing.details import (
    as_submitted,
    check_details,
    data_of,
    model_of,
    with_opaque_ids,
)
from orderloom.importing.files import Found, ImportedOrder, RefusedOrder
from orderloom.importing.opaque import OpaqueIds, link
from orderloom.importing.repeats import Contents, RepeatJudge, Repeats
from orderloom.importing.tally import Tally
from orderloom.orders.client.orders import Orders
from orderloom.orders.client.submission import Acceptance, Submission
from orderloom.orders.definition.flow import Flow

_AT_ONCE = 100
_IMPORTS = uuid.UUID("8d1c7f0e-5b0a-4f6e-9a53-2c4be7d1a6f9")


class Import:
    """An order's id follows from its key, or failing that from its contents.

    `origin` keeps apart files whose keys overlap, such as those of two shops. `repeats` says
    what to do with orders without a key that a file at another `path` had too.
    """

    def __init__(
        self,
        db: Database,
        orders: Orders,
        flow: Flow[Any],
        *,
        path: str = "",
        origin: str = "",
        priority: int = 0,
        actor: str = "import",
        repeats: Repeats | None = None,
        note: Callable[[str], None] = lambda _: None,
        on_refusal: Callable[[RefusedOrder], None] = lambda _: None,
        on_progress: Callable[[Tally], None] = lambda _: None,
    ) -> None:
        self._db = db
        self._orders = orders
        self._flow = flow
        self._origin = origin
        self._submission = partial(Submission, priority=priority, actor=actor)
        self._on_refusal = on_refusal
        self._on_progress = on_progress
        self._tally = Tally()
        self._judge = RepeatJudge(db, path, repeats, note)

    async def submit(self, found: Found, read_again: Callable[[], Found] | None = None) -> Tally:
        """Orders without a key need a second reading. Without `read_again`, all are kept for it."""
        kept = [] if read_again else list(found)
        ids, remaining = await OpaqueIds.of(self._db), iter(kept or found)
        counts = Counter[bytes]()
        other_ids: dict[str, str] | None = None
        while batch := list(islice(remaining, _AT_ONCE)):
            orders = [
                with_opaque_ids(each, ids) for each in batch if isinstance(each, ImportedOrder)
            ]
            refusals = [each for each in batch if isinstance(each, RefusedOrder)]
            if other_ids is None and any(order.key is None for order in orders):
                other_ids = await self._other_ids(read_again() if read_again else kept, ids)
            instead = ChainMap(await self._ids_under_aliases(orders), other_ids or {})
            usual_ids = [self._usual_id(order, ids, counts) for order in orders]
            submissions = [
                self._submission(as_submitted(order), id=instead.get(usual, usual))
                for order, usual in zip(orders, usual_ids, strict=True)
            ]
            outcomes = await self._orders.submit_many(self._flow, submissions)
            emails: list[tuple[str, str]] = []
            for order, submission, outcome in zip(orders, submissions, outcomes, strict=True):
                if cause := await self._count(order, str(submission.id), outcome):
                    refusals.append(RefusedOrder(order.line, cause))
                else:
                    emails += order.emails.items()
            await link(self._db, ids, emails)
            self._tally.refused += len(refusals)
            for refusal in sorted(refusals, key=lambda each: each.line):
                self._on_refusal(refusal)
            self._on_progress(self._tally)
        return self._tally

    async def _other_ids(self, found: Found, ids: OpaqueIds) -> dict[str, str]:
        file, counts = Contents(), Counter[bytes]()
        for each in found:
            if isinstance(each, RefusedOrder):
                file.refused += 1
            elif each.key is not None:
                file.keys.append(each.key)
            else:
                order = with_opaque_ids(each, ids)
                try:
                    check_details(self._flow, order)
                except Invalid:
                    file.refused += 1
                else:
                    file.keyless[self._usual_id(order, ids, counts)] = order.line
        if not file.keyless:
            return {}
        return await self._judge.other_ids(file, await self._orders.taken(file.keyless), ids)

    async def _ids_under_aliases(self, orders: list[ImportedOrder]) -> dict[str, str]:
        """By usual id, for the orders that are stored under another spelling of their key alone."""
        usual = {self._id(alias): self._id(each.key) for each in orders for alias in each.aliases}
        taken = await self._orders.taken([*usual, *usual.values()]) if usual else set()
        return {own: other for other, own in usual.items() if other in taken and own not in taken}

    def _usual_id(self, order: ImportedOrder, ids: OpaqueIds, counts: Counter[bytes]) -> str:
        details = order.details
        identity: object = order.key
        if order.key is None:
            # Two equal lines are two orders: the first and the second of their kind.
            digest = ids.digest(json.dumps(data_of(details), sort_keys=True))
            counts[digest] += 1
            identity = [digest.hex(), counts[digest]]
        return self._id(identity)

    def _id(self, identity: object) -> str:
        return str(uuid.uuid5(_IMPORTS, json.dumps([self._flow.name, self._origin, identity])))

    async def _count(
        self, order: ImportedOrder, order_id: str, outcome: Acceptance | Invalid
    ) -> str | None:
        """Returns the cause, if the order is refused."""
        if isinstance(outcome, Pruned):
            self._tally.already_imported += 1
            return None
        if isinstance(outcome, Invalid):
            if not isinstance(outcome, IdInUse):
                return str(outcome)
            if order.key is not None and not await self._only_reordered(order, order_id):
                return (
                    f"order {order.key}: it was imported before with other contents, as "
                    f"{order_id}, which stands. If this is another order, from another shop "
                    "or series, name that with --origin"
                )
        self._tally.order_ids[order_id] = None
        if isinstance(outcome, Invalid) or not outcome.created:
            self._tally.already_imported += 1
            return None
        self._tally.accept(model_of(self._flow, order))
        return None

    async def _only_reordered(self, order: ImportedOrder, order_id: str) -> bool:
        """Whether the file was merely sorted or spelt another way since it was imported."""
        stored = (await self._orders.get(order_id)).details
        details = model_of(self._flow, order)
        given = from_json(roundtrip.write(self._flow.details_type, details, "The details"))
        # A default such as the time of day differs at each import.
        for name, info in type(details).model_fields.items():
            if info.default_factory and name not in details.model_fields_set:
                given[info.alias or name] = stored.get(info.alias or name)
        for name, value in given.items():
            if value == order.key and stored.get(name) in list(order.aliases):
                given[name] = stored[name]
        return _unordered(stored) == _unordered(given)


def _unordered(value: Any) -> str:
    if isinstance(value, dict):
        return (
            f"{{{','.join(sorted(f'{key!r}:{_unordered(each)}' for key, each in value.items()))}}}"
        )
    if isinstance(value, list):
        return f"[{','.join(sorted(map(_unordered, value)))}]"
    return repr(value)
