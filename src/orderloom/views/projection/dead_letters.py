"""Trying a view's dead letters again."""

from collections.abc import Awaitable, Callable, Mapping

from orderloom.db.sql import Statements
from orderloom.events.subscriptions import letters
from orderloom.events.subscriptions.letters import Letter
from orderloom.events.subscriptions.subscriber import Particulars, Subscriber
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.views.generations.registry import Registry
from orderloom.views.projection.arrivals import Arrivals
from orderloom.views.projection.writers import Writers
from orderloom.views.reports import ViewStatus

_sql = Statements(__file__)


class ViewSubscriber(Subscriber):
    kind = "view"

    def __init__(
        self, registry: Registry, writers: Writers, views: Callable[[], Awaitable[list[ViewStatus]]]
    ) -> None:
        self.db = writers.db
        self.declared = registry.views.names
        self._view_statuses = views
        self._registry = registry
        self._writers = writers

    async def subscriptions(self) -> list[Subscription]:
        return [each.subscription for each in await self._registry.all_prepared()]

    async def particulars(self) -> Particulars:
        return {
            each.id: {
                "fresh": each.fresh,
                "filling": each.caught_up_at is None,
                "waiting": each.queued_rows,
                "drift": view.drift if each.state == "live" else None,
            }
            for view in await self._view_statuses()
            for each in view.generations
        }

    async def retry(self, subscription: Subscription, identity: int) -> str | None:
        """An event that has been superseded changes nothing."""
        letter = await letters.read(self.db, subscription, identity)
        if letter and letter.kind == "message":
            return "It is not a CloudEvent. Have its producer send it again, and discard it."
        generation = await self._registry.get(subscription.id)
        view = self._registry.require_code(generation)
        arrivals = Arrivals(view, self._registry.views.sources)
        async with self._writers.open(generation) as writer:
            # Read again under the lock, in case an erasure has blanked it meanwhile.
            letter = await letters.read(writer.connection, subscription, identity)
            if letter is None:
                return None
            event, source = letter.event, letter.source
            if letter.row_key:
                writer.touch([letter.row_key])
            elif event and source not in view.sources and view.origins:
                # This letter is of a failed derivation. Deriving again removes it if that works.
                await writer.derive(view, [event.id])
            elif event and source in view.sources and view.sources[source].claims(event.type):
                arrivals.take(source, event)
            await writer.apply(arrivals)
            failed_again = any(each.identity == identity for each in arrivals.letters)
            if not letter.row_key and source in view.sources and not failed_again:
                await letters.clear(writer.connection, subscription, [identity])
            still = await letters.read(writer.connection, subscription, identity)
        return still.cause if still else arrivals.letters[0].cause if arrivals.letters else None

    async def superseded(
        self, subscription: Subscription, letters: Mapping[int, Letter]
    ) -> set[int]:
        generation = await self._registry.get(subscription.id)
        numbers = {each.source: each.number for each in generation.shape.parameters}
        asked = [
            (id, numbers[each.source], each.event.key, each.event.version)
            for id, each in letters.items()
            if each.event and each.source and not each.row_key
        ]
        if not asked:
            return set()
        found = await self.db.fetch(generation.sql(_sql.superseded), *zip(*asked, strict=True))
        return {row["id"] for row in found}
