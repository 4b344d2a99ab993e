"""Every subscription of a deployment, as its operators see them."""

from collections.abc import Sequence

from orderloom.db.pool import Database
from orderloom.errors import Invalid
from orderloom.events.subscriptions.dead_letters import DeadLetters
from orderloom.events.subscriptions.reports import SubscriptionStatus
from orderloom.events.subscriptions.subscriber import Subscriber
from orderloom.events.subscriptions.subscription import KINDS, Kind
from orderloom.events.subscriptions.verbs import Verb
from orderloom.telemetry.logs import log


class Subscriptions:
    def __init__(self, subscribers: Sequence[Subscriber], read_db: Database) -> None:
        self._by_kind = {each.kind: each for each in subscribers}
        self.dead_letters = DeadLetters(subscribers, read_db)

    async def statuses(self, *kinds: Kind) -> list[SubscriptionStatus]:
        """Of those kinds, or else of all."""
        for kind in set(kinds) - set(KINDS):
            raise Invalid.of({"kinds": f"{kind!r} is none of: {', '.join(KINDS)}"})
        return [each for kind in kinds or KINDS for each in await self._by_kind[kind].statuses()]

    async def act(self, verb: Verb, kind: Kind, name: str) -> None:
        await getattr(self._by_kind[kind], verb)(name)
        log.info("a subscription was steered", verb=verb, **{kind: name})
