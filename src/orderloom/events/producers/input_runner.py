"""An app's inputs: running them, and what an operator or a test does to them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import aclosing
from functools import partial

from orderloom.calls.guard import Guard
from orderloom.cluster.loops import until_done
from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Database
from orderloom.errors import Invalid, NotFound
from orderloom.events.log.protocol import Log, LogBroken
from orderloom.events.log.stream import Message
from orderloom.events.producers.herald import Herald
from orderloom.events.producers.inputs import rewinds
from orderloom.events.producers.inputs.copier import Copier
from orderloom.events.producers.inputs.debezium import rows
from orderloom.events.producers.inputs.debezium.translator import DebeziumTranslator
from orderloom.events.producers.inputs.definition import DebeziumTable, Input, OutboxTable
from orderloom.events.producers.inputs.delivery import Delivery
from orderloom.events.producers.inputs.promise import Promise
from orderloom.events.producers.inputs.rewinds import Rewind
from orderloom.events.producers.inputs.tables import TableRelay
from orderloom.events.producers.inputs.topics import Topics
from orderloom.events.producers.inputs.translation import FunctionTranslator, Translator
from orderloom.events.producers.producer import Producer
from orderloom.events.producers.registry import Producers
from orderloom.events.producers.reserved import refuse_reserved
from orderloom.events.sources.epochs import Beginning
from orderloom.events.sources.source import family_of
from orderloom.events.subscriptions import letters, progress
from orderloom.events.subscriptions.leases import VACANT, Lease, Term, new_holder
from orderloom.events.subscriptions.reports import SubscriptionStatus
from orderloom.events.subscriptions.subscriber import Subscriber
from orderloom.events.subscriptions.subscription import Kind, Subscription
from orderloom.settings import Settings

_GONE = "The broker no longer has this message. Have the producer send it again, and discard this."


class Inputs(Subscriber):
    kind: Kind = "input"

    def __init__(
        self,
        declared: Producers,
        db: Database,
        log: Log,
        herald: Herald,
        wakeups: Wakeups,
        settings: Settings,
    ) -> None:
        self.db = db
        self.offline = False
        """Set by tests, which must not read the brokers that the app names."""
        self.declared = declared.inputs
        self._producers = declared
        self._log = log
        self._herald = herald
        self._wakeups = wakeups
        self._settings = settings
        self._producer = Producer(db, settings.service_name)

    async def announce(self) -> None:
        """Views must know of an input before it has run, or they would look fresh without it."""
        for each in self._producers.inputs.values():
            await progress.subscribe(self.db, "input", each.name)
            await self._promise(each).announce()

    async def run(self, node: str) -> None:
        """Until cancelled. Each input runs in one process at a time."""
        if self.offline:
            return
        async with asyncio.TaskGroup() as group:
            for each in self._producers.inputs.values():
                group.create_task(until_done(f"input {each.name}", partial(self._hold, each, node)))

    async def retry(self, subscription: Subscription, identity: int) -> str | None:
        input = self._on_a_broker(subscription.name)
        letter = await letters.read(self.db, subscription, identity)
        if letter is None:
            return None
        topic, _, place = (letter.place or "").rpartition(" ")
        async with aclosing(Topics(input, self._settings)) as topics:
            if (message := await topics.fetch(topic, place)) is None:
                await letters.restate(self.db, subscription, identity, _GONE)
                return _GONE
            translation = await self._translator(input, topics).translate([message], again=True)
        delivery = self._delivery(input, subscription)
        await delivery.promise.announce()
        await delivery.publish(translation)
        async with self.db.transaction() as connection:
            await delivery.record(connection, translation, topic)
            if not translation.refusals:
                await letters.clear(connection, subscription, [identity])
        return translation.refusals[0][1] if translation.refusals else None

    async def resume(self, name: str) -> None:
        """Accept that messages are lost, and start again with the oldest that is still there."""
        subscription = await self.ready_for("resume", name)
        now = await self._herald.new_epoch()
        async with self.db.transaction() as connection:
            await progress.start_at(connection, subscription, None, {})
            await rows.note_gap(connection, name, now // 1000)
        self._wakeups.send(VACANT)

    async def resume_stopped(self, families: Collection[str]) -> None:
        """Resume these types' stopped inputs. Do so first: a backfill mends only earlier gaps."""
        for status in await self._statuses_of(families):
            if status.stopped:
                await self.resume(status.name)

    async def dead_letters_of(self, families: Collection[str]) -> int:
        return sum(each.dead_letters for each in await self._statuses_of(families))

    async def rewind(self, name: str) -> None:
        """Have its topics read again from their start, in a new epoch."""
        subscription, input = await self.ready_for("rewind", name), self._on_a_broker(name)
        cause = f"the input {name} is reading its topics again"
        await self._herald.lose(input.families, Rewind.producer(name), cause)
        epoch = await self._herald.new_epoch()
        await self._herald.tell(Beginning(types=sorted(input.families), epoch=epoch))
        async with self.db.transaction() as connection:
            await progress.lock(connection, subscription)
            offsets = (await progress.Position.of(connection, subscription)).offsets
            if earlier := await Rewind.of(connection, name):
                offsets = dict(Counter(offsets) | Counter(earlier.offsets))
            await progress.start_at(connection, subscription, None, {})
            await rows.forget(connection, name)
            await rewinds.save(connection, name, Rewind(epoch=epoch, offsets=offsets))
            # Those that still fail come again.
            await letters.clear_all(connection, subscription)
        self._wakeups.send(VACANT)

    async def drop(self, name: str) -> None:
        """Forget its offsets and dead letters, and let views stop waiting for it."""
        subscription = await self.ready_for("drop", name)
        async with self.db.connection() as connection:
            await rows.forget(connection, name)
        await Promise(self._producer, self._log, name, ()).withdraw()
        await progress.remove(self.db, subscription)

    async def deliver(self, name: str, make_message: Callable[[str], Message]) -> None:
        """For tests: take a message as if it had come, and raise `Invalid` for a dead letter."""
        input = self._on_a_broker(name)
        translator = self._translator(input, None)
        subscription = await progress.subscribe(self.db, "input", name)
        delivery = self._delivery(input, subscription)
        translation = await translator.translate([make_message(input.topics[0])])
        if translation.refusals:
            raise Invalid(translation.refusals[0][1])
        await delivery.promise.announce()
        await delivery.complete(translation)
        if ending := await translator.at_the_end():
            await delivery.complete(ending)

    async def stand_in(self) -> None:
        """For tests, which have no broker: relay the tables, and take every producer as alive."""
        for each in self._producers.inputs.values():
            promise, time = self._promise(each), None
            await promise.announce()
            if isinstance(each, OutboxTable):
                relay = self._table_relay(each, promise)
                while time is None:
                    _, time = await relay.move()
            elif each.heartbeat or each.direct:
                time = await self.db.now()
            await promise.renew(time)

    async def _statuses_of(self, families: Collection[str]) -> list[SubscriptionStatus]:
        theirs = {each.name for each in self._producers.inputs_of(families)}
        return [each for each in await self.statuses() if each.name in theirs] if theirs else []

    async def _hold(self, input: Input | OutboxTable, node: str) -> None:
        subscription = await progress.subscribe(self.db, "input", input.name)
        seconds, explain = self._settings.node_timeout, partial(_explain, input.name)
        lease = Lease(self.db, self._wakeups, subscription, new_holder(node), seconds, explain)
        if isinstance(input, OutboxTable):
            relay = self._table_relay(input, self._promise(input))
            await lease.run(lambda term: relay.run(term, self._settings.poll_interval))
            return
        async with aclosing(Topics(input, self._settings)) as topics:

            async def copy(term: Term) -> None:
                delivery = self._delivery(input, subscription)
                translator = self._translator(input, topics)
                await Copier(input, topics, translator, delivery, term).run()

            await lease.run(copy)

    def _delivery(self, input: Input, subscription: Subscription) -> Delivery:
        return Delivery(self.db, self._log, self._herald, self._promise(input), subscription)

    def _table_relay(self, table: OutboxTable, promise: Promise) -> TableRelay:
        return TableRelay(table, self.db, self._log, promise, partial(self._check_type, None))

    def _translator(self, input: Input, topics: Topics | None) -> Translator:
        guard = Guard(self._settings.node_timeout / 2)
        if isinstance(input.reading, DebeziumTable):
            fetch = partial(topics.fetch, input.topics[0]) if topics else None
            return DebeziumTranslator(input.reading, self.db, self._herald, guard, fetch)
        check_type = partial(self._check_type, input.families)
        return FunctionTranslator(input.name, input.reading, check_type, guard)

    def _promise(self, input: Input | OutboxTable) -> Promise:
        types = input.families if isinstance(input, Input) else None
        return Promise(self._producer, self._log, input.name, types)

    def _check_type(self, families: frozenset[str] | None, event_type: str) -> None:
        refuse_reserved([event_type], self._producers.captures)
        if families and family_of(event_type) not in families:
            raise Invalid.of({"type": "is not among the input's types="})

    def _on_a_broker(self, name: str) -> Input:
        input = self._producers.inputs.get(name)
        if not isinstance(input, Input):
            raise NotFound(f"This app has no input named {name[:100]} that reads a broker.")
        return input


def _explain(name: str, error: LogBroken) -> str:
    return (
        f"The {error.what}. Run `orderloom inputs resume {name}` to go on with the oldest message "
        "that is still there. `orderloom sources list` shows which sources then need a backfill."
    )
