"""Projectors share the subscriptions out evenly, and again when one joins or leaves."""

import asyncio
import itertools
from collections import Counter

import pytest

from orderloom.cluster.loops import in_background
from orderloom.events.subscriptions.leases import COMMAND
from orderloom.roles.node import running_node
from tests.support.waiting import eventually
from tests.views.books import connected, invoice
from tests.views.divided import make_ten

pytestmark = pytest.mark.slow


async def holders(books):
    statuses = await books.runtime.subscriptions.statuses("view", "sink", "reaction")
    return [each.holder for each in statuses]


async def shares_become(books, *counts):
    async def they_are():
        shares = Counter(await holders(books))
        assert None not in shares and sorted(shares.values()) == list(counts), shares
        return True

    await eventually(they_are, 30)


async def test_ten_subscriptions_are_shared_out_under_load(database_url):
    calls, numbers, sent = [], itertools.count(), []
    async with connected(make_ten(calls), database_url) as books:

        def projector(name):
            return running_node(books.runtime, ["projector"], name=name)

        async def keep_sending():
            while True:
                sent.append(f"i{next(numbers)}")
                await asyncio.shield(books.publish(invoice(sent[-1])))
                await asyncio.sleep(0.05)

        async with books.running("relay"), projector("a"):
            await shares_become(books, 10)
            async with in_background(keep_sending()), projector("b"):
                await shares_become(books, 5, 5)
                async with projector("c"):
                    await shares_become(books, 3, 3, 4)
                    # Once even, they stay where they are.
                    before = await holders(books)
                    await asyncio.sleep(2.5)
                    assert await holders(books) == before
                await shares_become(books, 5, 5)
            await shares_become(books, 10)
            await eventually(lambda: set(calls) == set(sent))
            await books.settle()
            for number in range(6):
                assert (await books.rows(f"view_{number}")).keys() == set(sent)


async def test_a_hand_over_repeats_no_call_of_a_reaction(database_url):
    calls = []
    app = make_ten([])

    for number in range(6):

        @app.on(app.sources.named("invoice").model, name=f"slow_{number}")
        async def slow(ctx, number=number):
            calls.append((number, ctx.key))
            await asyncio.sleep(0.3)

    async with connected(app, database_url) as books, books.running():
        await shares_become(books, 16)

        async def keep_sending():
            for number in itertools.count():
                await books.publish(invoice(f"i{number}"))
                await asyncio.sleep(0.1)

        async with (
            in_background(keep_sending()),
            running_node(books.runtime, ["projector"], name="b"),
            running_node(books.runtime, ["projector"], name="c"),
            running_node(books.runtime, ["projector"], name="d"),
        ):
            await shares_become(books, 4, 4, 4, 4)
            await asyncio.sleep(0.5)
            assert calls and len(set(calls)) == len(calls)


async def test_a_command_takes_nothing_from_a_server(database_url):
    async with connected(make_ten([]), database_url) as books, books.running():
        await shares_become(books, 10)
        async with running_node(books.runtime, ["projector"], name=COMMAND):
            await asyncio.sleep(2.5)
            assert COMMAND not in await holders(books)
