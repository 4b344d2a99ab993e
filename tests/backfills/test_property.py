"""Whatever happens to two producers and their events, the views end equal to their tables."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orderloom.events.producers.backfills.jobs import Request
from tests.backfills.stock import Item, Service, make_app, numbers, settled
from tests.support.waiting import eventually
from tests.views.books import serving

producers = st.integers(0, 1)
writes = st.tuples(st.just("write"), producers, st.integers(0, 2), st.none() | st.integers(0, 9))
deliveries = st.tuples(st.just("deliver"), st.lists(st.integers(0, 40), max_size=6))
steps = st.one_of(
    writes,
    writes,
    deliveries,
    st.tuples(st.just("restore"), producers, st.integers(0, 10), st.lists(writes, max_size=3)),
    st.tuples(st.just("backfill"), producers, st.lists(writes | deliveries, max_size=4)),
)


class World:
    """Each example has keys of its own, and starts where the last one ended."""

    def __init__(self):
        self.services = Service("east"), Service("west")
        self.listing = self.services
        self.examples = 0
        self.app = make_app()

        @self.app.export(Item)
        async def export(keys):
            # A backfill lists one producer. A check of some keys may ask for anybody's.
            for service in self.listing if keys is None else self.services:
                async for entity in service.export(keys):
                    yield entity

    async def play(self, script):
        self.examples += 1
        self.sent, self.backups = [], [[dict(each.table)] for each in self.services]
        for step in script:
            await self.take(*step)
        await self.books.runtime.log.append(self.sent[::-1])
        await eventually(self.is_right, timeout=20)

    async def take(self, what, *arguments):
        await getattr(self, what)(*arguments)

    async def write(self, producer, key, n):
        service = self.services[producer]
        self.sent.append(service.put(f"{service.name}-{self.examples}-{key}", n))
        self.backups[producer].append(dict(service.table))

    async def deliver(self, places):
        """Any of the events so far, in any order, and however often they have come before."""
        if self.sent:
            await self.books.runtime.log.append([self.sent[n % len(self.sent)] for n in places])

    async def restore(self, producer, back, before_anybody_notices):
        backups = self.backups[producer]
        del backups[max(len(backups) - back, 1) :]
        self.services[producer].table = dict(backups[-1])
        for step in before_anybody_notices:
            await self.take(*step)
        await self.backfill(producer, [])

    async def backfill(self, producer, meanwhile):
        service = self.services[producer]

        async def midway():
            for step in meanwhile:
                await self.take(*step)

        service.midway, self.listing = midway, [service]
        request = Request("item", producer=service.name, confirmed=True)
        await self.books.runtime.backfills.run(request)
        service.midway, self.listing = None, self.services

    async def is_right(self):
        await self.books.settle()
        wanted = self.services[0].numbers | self.services[1].numbers
        assert await numbers(self.books) == wanted
        shelves = [
            (row["items"], row["total"]) for row in (await self.books.rows("shelves")).values()
        ]
        assert shelves == ([(len(wanted), sum(wanted.values()))] if wanted else [])
        return True


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_views_end_equal_to_their_producers_tables(database_url):
    loop, world = asyncio.get_running_loop(), World()

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(st.lists(steps, min_size=4, max_size=14))
    def holds(script):
        asyncio.run_coroutine_threadsafe(world.play(script), loop).result()

    async with AsyncExitStack() as stack:
        world.books = books = await stack.enter_async_context(serving(world.app, database_url))
        await settled(books)
        await asyncio.to_thread(holds)
        await books.runtime.log.compact(0)
        for view in ("items", "shelves"):
            await books.views.rebuilds.run(view)
            await books.views.promote(view)
        await eventually(world.is_right)
