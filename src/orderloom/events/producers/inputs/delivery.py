"""Taking what an input has translated to the log, and its dead letters to the database."""

from orderloom.db.pool import Connection, Database
from orderloom.events.log.protocol import Log
from orderloom.events.producers.herald import Herald
from orderloom.events.producers.inputs.promise import Promise
from orderloom.events.producers.inputs.topics import place_of
from orderloom.events.producers.inputs.translation import Translation
from orderloom.events.subscriptions import letters
from orderloom.events.subscriptions.subscription import Subscription


class Delivery:
    def __init__(
        self, db: Database, log: Log, herald: Herald, promise: Promise, subscription: Subscription
    ) -> None:
        self.db = db
        self.herald = herald
        self.promise = promise
        self._log = log
        self._subscription = subscription

    async def publish(self, translation: Translation) -> None:
        if translation.markers:
            await self.herald.tell(*translation.markers)
        if translation.events:
            await self._log.append(translation.events)

    async def complete(self, translation: Translation) -> None:
        """Publish and record a translation that moves no offset."""
        await self.publish(translation)
        async with self.db.transaction() as connection:
            await self.record(connection, translation, None)

    async def record(
        self, connection: Connection, translation: Translation, topic: str | None
    ) -> None:
        """A dead letter says where its message is, and keeps none of it.

        Nobody can tell whose values an undecoded message holds, so no erasure could find them.
        """
        if translation.write:
            await translation.write(connection)
        failed = [
            letters.Letter(cause, place=f"{topic} {place_of(message)}")
            for message, cause in translation.refusals
        ]
        await letters.save(connection, self._subscription, failed)
