"""Leases, offsets and dead letters, for a follower that is not a view."""

import asyncio

import pytest

from orderloom import NotFound
from orderloom.cluster.loops import in_background
from orderloom.events.log.protocol import LogBroken
from orderloom.events.subscriptions import letters, progress
from orderloom.events.subscriptions.leases import Counts, Lease, new_holder
from orderloom.events.subscriptions.letters import Letter
from orderloom.events.subscriptions.overview import Subscriptions
from orderloom.events.subscriptions.subscriber import Subscriber
from tests.support.waiting import eventually
from tests.views.books import connected, event, invoice, make_app, serving


class Inputs(Subscriber):
    kind = "input"
    declared = ()

    def __init__(self, db):
        self.db = db

    async def retry(self, subscription, identity):
        letter = await letters.read(self.db, subscription, identity)
        if letter.place != "payments/0/0":
            return f"{letter.place} is still wrong"
        await letters.clear(self.db, subscription, [identity])
        return None


def holding(runtime, subscription, name, work):
    lease = Lease(runtime.db, runtime.wakeups, subscription, new_holder(name), 30)
    return in_background(lease.run(work))


async def test_a_new_follower_starts_at_the_end_and_its_successor_goes_on(database_url):
    async with connected(make_app(), database_url) as books:
        runtime, seen, terms = books.runtime, [], []
        await runtime.log.append([invoice("before")])
        subscription = await progress.subscribe(runtime.db, "reaction", "greet")
        assert subscription == await progress.subscribe(runtime.db, "reaction", "greet")
        bounds = await runtime.log.bounds()
        await progress.start_at(runtime.db, subscription, bounds.identity, bounds.end)

        async def follow(term):
            async with term.reading(runtime.log) as reader:
                terms.append(term)
                while True:
                    batch = await reader.read(10, 0.1)
                    await term.advance(runtime.db, batch.offsets, batch.as_of)
                    seen.extend(record.content.key for record in batch.records)

        async with holding(runtime, subscription, "a", follow):
            await eventually(lambda: terms)
            await runtime.log.append([invoice("first")])
            await eventually(lambda: seen)
        await runtime.log.append([invoice("second")])
        async with holding(runtime, subscription, "b", follow):
            await eventually(lambda: len(seen) > 1)
        assert seen == ["first", "second"]
        assert terms[0].fence < terms[1].fence


async def test_a_broken_stream_stops_a_subscription_until_it_is_started_again(database_url):
    async with connected(make_app(), database_url) as books:
        runtime, starts = books.runtime, []
        subscription = await progress.subscribe(runtime.db, "input", "payments")
        overview = Subscriptions([Inputs(runtime.db)], runtime.db)

        async def follow(term):
            starts.append(term.offsets)
            if not term.offsets:
                await term.advance(runtime.db, {"payments/0": 7}, counts=Counts(applied=7))
                raise LogBroken("Messages were lost")
            await asyncio.Event().wait()

        async def stopped():
            return [each for each in await overview.statuses("input") if each.stopped]

        async with holding(runtime, subscription, "a", follow):
            [status] = await eventually(stopped)
            assert (status.name, status.applied, status.holder) == ("payments", 7, "a")
            await progress.start_at(runtime.db, subscription, None, {"payments/0": 9})
            await eventually(lambda: len(starts) > 1)
        assert starts == [{}, {"payments/0": 9}] and not await stopped()


@pytest.mark.parametrize("separate", [False, True])
async def test_the_dead_letters_of_all_subscriptions_are_in_one_list(new_database, separate):
    settings = {"read_database_url": await new_database()} if separate else {}
    async with serving(make_app(), await new_database(), **settings) as books:
        db = books.runtime.db
        await books.send(event("InvoiceIssued.v1", "i1", 1, {}))
        subscription = await progress.subscribe(db, "input", "payments")
        found = [Letter("Not JSON", place=f"payments/0/{n}") for n in range(2)]
        async with db.transaction() as connection:
            await letters.save(connection, subscription, found)
        dead = Subscriptions([books.views.subscriber, Inputs(db)], books.db).dead_letters

        first = await dead.page(limit=2)
        hopeless, mendable, of_view = (
            first.items + (await dead.page(cursor=first.next_cursor)).items
        )
        assert (hopeless.subscription_kind, hopeless.view) == ("input", None)
        assert (await dead.page(subscription="balances")).items == [of_view]
        with pytest.raises(NotFound, match="balances, payments"):
            await dead.page(subscription="paiments")
        assert (await dead.retry(mendable.id)).mended
        assert (await dead.retry(hopeless.id)).cause == "payments/0/1 is still wrong"
        await dead.discard(hopeless.id)
        assert (await dead.page()).items == [of_view]


async def test_subscriptions_are_shown_over_http_and_in_the_metrics(database_url):
    async with serving(make_app(), database_url) as books, books.client() as client:
        await books.send(event("InvoiceIssued.v1", "i1", 1, {}))
        subscription = await progress.subscribe(books.db, "input", "payments")
        async with books.db.transaction() as connection:
            refused = [Letter("Not JSON", place="payments 0")]
            await letters.save(connection, subscription, refused)

        metrics = (await client.get("/metrics")).text
        assert 'orderloom_subscription_dead_letters{kind="input",name="payments"} 1.0' in metrics
        items = (await client.get("/api/subscriptions")).json()["items"]
        [view] = [each for each in items if each["kind"] == "view"]
        assert (view["name"], view["generation"], view["dead_letters"]) == ("balances", 1, 1)
