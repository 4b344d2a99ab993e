"""What an operator does with dead letters, whichever subscription has them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import asyncpg

from orderloom.db.pages import DEFAULT_LIMIT, HIGHEST_ID, Page, check_limit, read_cursor
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import NotFound, unknown_name
from orderloom.events.subscriptions.letters import Letter
from orderloom.events.subscriptions.reports import DeadLetter, Retry
from orderloom.events.subscriptions.subscriber import Subscriber
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.telemetry.logs import log

_BEYOND_READ_DB = 10**12
"""Each database numbers its own letters. Beside a read database, the main one's start here."""

_sql = Statements(__file__)


class _Found(NamedTuple):
    id: int
    subscriber: Subscriber
    subscription: Subscription
    row: asyncpg.Record


class DeadLetters:
    def __init__(self, subscribers: Sequence[Subscriber], read_db: Database) -> None:
        self._subscribers = subscribers
        self._read_db = read_db

    async def page(
        self,
        *,
        subscription: str | None = None,
        view: str | None = None,
        generation: int | None = None,
        limit: int = DEFAULT_LIMIT,
        cursor: str | None = None,
    ) -> Page[DeadLetter]:
        """Newest first. Those of a previous generation are listed only if it is asked for."""
        check_limit(limit)
        (before,) = read_cursor(cursor, HIGHEST_ID)
        await self._check_name(subscription, "subscription")
        await self._check_name(view, "view")

        def wanted(each: Subscription) -> bool:
            if each.kind != "view" and (view or generation is not None):
                return False
            named = subscription in (None, each.name) and view in (None, each.name)
            return named and (each.current if generation is None else each.id == generation)

        found = await self._find(wanted, 1, before - 1, limit + 1)
        next_cursor = str(found[limit - 1].id) if len(found) > limit else None
        return Page(items=await _described(found[:limit]), next_cursor=next_cursor)

    async def get(self, letter_id: int) -> DeadLetter:
        return (await _described([await self._one(letter_id)]))[0]

    async def retry(self, letter_id: int) -> Retry:
        """With this process's code."""
        found = await self._one(letter_id)
        cause = await found.subscriber.retry(found.subscription, found.row["identity"])
        return Retry(id=letter_id, mended=cause is None, cause=cause)

    async def discard(self, letter_id: int) -> DeadLetter:
        _, subscriber, subscription, row = found = await self._one(letter_id)
        [letter] = await _described([found])
        await subscriber.discard(subscription, row["identity"])
        which = {subscription.kind: subscription.name}
        log.info("a dead letter was discarded", **which, dead_letter=letter_id)
        return letter

    async def _check_name(self, name: str | None, what: str) -> None:
        if name is None:
            return
        subscribers = [each for each in self._subscribers if what in (each.kind, "subscription")]
        names = {each.name for one in subscribers for each in await one.subscriptions()}
        if name not in names:
            raise unknown_name(what, name, names)

    async def _one(self, letter_id: int) -> _Found:
        if 0 < letter_id <= HIGHEST_ID:
            for found in await self._find(lambda _: True, letter_id, letter_id, 1):
                return found
        raise NotFound(f"There is no dead letter {letter_id}")

    async def _find(
        self, wanted: Callable[[Subscription], bool], lowest: int, highest: int, limit: int
    ) -> list[_Found]:
        found = []
        for subscriber in self._subscribers:
            chosen = {each.id: each for each in await subscriber.subscriptions() if wanted(each)}
            shift = 0 if subscriber.db is self._read_db else _BEYOND_READ_DB
            arguments = list(chosen), lowest - shift, highest - shift, limit
            for row in await subscriber.db.fetch(_sql.page, *arguments) if chosen else ():
                found.append(
                    _Found(row["id"] + shift, subscriber, chosen[row["subscription"]], row)
                )
        return sorted(found, key=lambda each: each.id, reverse=True)


async def _described(found: Sequence[_Found]) -> list[DeadLetter]:
    groups: defaultdict[tuple[Subscriber, Subscription], dict[int, Letter]] = defaultdict(dict)
    for each in found:
        groups[each.subscriber, each.subscription][each.id] = Letter.of(each.row)
    superseded: set[int] = set()
    for (subscriber, subscription), its in groups.items():
        superseded |= await subscriber.superseded(subscription, its)
    return [
        DeadLetter.model_validate(
            dict(row)
            | {
                "id": id,
                "subscription": subscription.name,
                "subscription_kind": subscription.kind,
                "view": subscription.name if subscription.kind == "view" else None,
                "generation": subscription.id if subscription.kind == "view" else None,
                "superseded": id in superseded,
            }
        )
        for id, _, subscription, row in found
    ]
