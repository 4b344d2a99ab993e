"""What operators' tools need from each kind of subscription."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Conflict, unknown_name
from orderloom.events.subscriptions.letters import Letter, clear
from orderloom.events.subscriptions.progress import subscriptions_of
from orderloom.events.subscriptions.reports import SubscriptionStatus
from orderloom.events.subscriptions.subscription import Kind, Subscription
from orderloom.events.subscriptions.verbs import Verb

Particulars = Mapping[int, Mapping[str, Any]]
"""By a subscription's id, the fields of its status that only its own kind can tell."""

_sql = Statements(__file__)


class Subscriber(ABC):
    kind: Kind
    db: Database
    """Where its subscriptions and their dead letters are kept."""
    declared: Collection[str]
    """The names that this process's code has."""

    async def subscriptions(self) -> list[Subscription]:
        return await subscriptions_of(self.db, self.kind)

    async def named(self, name: str) -> Subscription:
        known = {each.name: each for each in await self.subscriptions()}
        if name not in known:
            raise unknown_name(self.kind, name, known)
        return known[name]

    async def particulars(self) -> Particulars:
        return {}

    async def statuses(self) -> list[SubscriptionStatus]:
        current = {each.id: each.name for each in await self.subscriptions() if each.current}
        particulars = await self.particulars() if current else {}
        statuses = []
        for row in await self.db.fetch(_sql.statuses, list(current)):
            name = current[row["subscription"]]
            named = {"kind": self.kind, "name": name, "declared": name in self.declared}
            own = particulars.get(row["subscription"], {})
            statuses.append(SubscriptionStatus.model_validate({**row, **named, **own}))
        return sorted(statuses, key=lambda each: (each.name, each.generation, each.partition))

    async def ready_for(self, verb: Verb, name: str) -> Subscription:
        """Raises `Conflict` unless an operator can do that to it now."""
        subscription = await self.named(name)
        for status in await self.statuses():
            if status.name == name and (refusal := status.refusal_of(verb)):
                raise Conflict(f"The {subscription} {refusal}.")
        return subscription

    @abstractmethod
    async def retry(self, subscription: Subscription, identity: int) -> str | None:
        """Try a dead letter again with this process's code. Returns why it still fails, or None.

        Get it with `letters.read`, and then `letters.clear` it or `letters.save` it again.
        """

    async def discard(self, subscription: Subscription, identity: int) -> None:
        await clear(self.db, subscription, [identity])

    async def superseded(
        self, subscription: Subscription, letters: Mapping[int, Letter]
    ) -> set[int]:
        """The ids of those that a later event has made needless."""
        return set()
