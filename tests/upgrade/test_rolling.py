"""The previous release and today's code work side by side, under load."""

import asyncio
import itertools
import random
from contextlib import AsyncExitStack, suppress
from decimal import Decimal

import httpx
import pytest

from tests.support.brokers import broker_settings
from tests.support.waiting import eventually
from tests.upgrade.outside import (
    DONE,
    UNDONE,
    call,
    check_audit,
    effects_of,
    every_item,
    move_parcel,
    name_buyer,
    order_with,
    pay,
    view_agrees,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

BUYERS = ["ann", "bob", "cy"]


@pytest.mark.parametrize("log", ["postgres", "nats"])
async def test_processes_are_replaced_and_put_back_and_replaced_again(processes, db, old, new, log):
    async with broker_settings(log, processes.folder) as broker, AsyncExitStack() as stack:
        processes.settings.update(broker, app="tests.upgrade.later:app", **{"with": "cdc"})
        fleet = Fleet(db, stack)
        first = await fleet.join(old)
        for buyer in BUYERS:
            await name_buyer(db, buyer, buyer)

        async with asyncio.TaskGroup() as group:
            for _ in range(6):
                group.create_task(fleet.shop())
            await fleet.all_are_working()
            # Each release in turn joins the other, and is then left alone with the other's work.
            leaving = first
            for release, killed in ((new, False), (old, False), (new, True)):
                joined = await fleet.join(release)
                await fleet.all_are_working()
                await fleet.erase_through_each()
                await fleet.remove(leaving, killed=killed)
                await fleet.all_are_working()
                leaving = joined
            fleet.open = False

        await fleet.check()
        await new.run("views", "reconcile", "sales", "--all")


class Fleet:
    def __init__(self, db, stack):
        self.db = db
        self.stack = stack
        self.clients = {}
        self.open = True
        self.numbers = itertools.count()
        self.expected = {}
        self.erased = set()

    async def join(self, release):
        process = await release.serve()
        self.clients[process] = await self.stack.enter_async_context(process.client())
        return process

    async def remove(self, process, *, killed):
        del self.clients[process]
        if killed:
            process.kill()
        else:
            assert await process.terminate() == 0

    async def all_are_working(self):
        """Each process runs steps, and shows a view that has moved on since this was called."""
        since = await self.db.fetchval("SELECT coalesce(max(id), 0) FROM effects")
        name = f"Ann {since}"
        await name_buyer(self.db, "ann", name)
        for process, http in self.clients.items():

            async def works(process=process, http=http):
                ran = "SELECT count(*) FROM effects WHERE id > $1 AND process = $2"
                assert await self.db.fetchval(ran, since, process.pid_of("processor")) >= 20
                page = await call(http, "GET", "views/sales/rows", params={"q": name, "limit": 1})
                return page["fresh"] and page["items"]

            await eventually(works, 90, every=0.2)

    async def erase_through_each(self):
        for http in self.clients.values():
            person = f"erased-{len(self.erased)}"
            await name_buyer(self.db, person, "Eve")
            details = {"buyer_id": person, "total": "1", "address": "2 Mill Lane"}
            await call(http, "PUT", f"flows/sale/orders/{person}", details)
            await call(http, "POST", "erasures", {"person": person})
            self.expected[person] = DONE
            self.erased.add(person)

    async def anywhere(self, dice, request):
        """Only a process that has just left may fail to answer."""
        while True:
            process, http = dice.choice(list(self.clients.items()))
            with suppress(httpx.TransportError):
                return await request(http)
            assert process not in self.clients

    async def shop(self):
        while self.open:
            await self.place_order(next(self.numbers))

    async def place_order(self, number):
        dice, order_id = random.Random(number), f"order-{number}"
        details = {
            "buyer_id": dice.choice(BUYERS),
            "total": f"{number}.99",
            "address": "1 Mill Lane",
            "pays_later": dice.random() < 0.5,
            "rejected": dice.random() < 0.3,
            "fails_once": dice.choice([None, "reserve", "charge", "pack", "refund", "book"]),
        }
        path = f"orders/{order_id}"
        for _ in range(2):
            await self.anywhere(dice, lambda http: call(http, "PUT", f"flows/sale/{path}", details))
        await move_parcel(self.db, order_id, "depot")
        self.expected[order_id] = UNDONE if details["rejected"] else DONE
        await asyncio.sleep(dice.random() / 2)
        if details["pays_later"] and dice.random() < 0.3:
            await self.anywhere(dice, lambda http: order_with(http, order_id, waiting_for="paid"))
            await self.anywhere(dice, lambda http: call(http, "POST", f"{path}/cancel"))
            self.expected[order_id] = ["reserve", "charge", "refund", "release"]
        elif details["pays_later"]:
            await self.anywhere(dice, lambda http: pay(http, order_id))

    async def check(self):
        [http] = self.clients.values()
        for order_id, expected in self.expected.items():
            status = "COMPLETE" if expected == DONE else "FAILED"
            await order_with(http, order_id, status=status, needs_attention=False)
            await check_audit(http, order_id)
            effects = await effects_of(self.db, order_id)
            # A killed process may have made an outside call that is then made again.
            assert [what for what, _ in itertools.groupby(effects)] == expected, order_id
            assert all(effects.count(what) <= 1 for what in ("reserve", "book", "release"))

        async def erasures_are_done():
            states = [erasure["state"] for erasure in await every_item(http, "erasures")]
            return states == ["done"] * len(self.erased)

        await eventually(erasures_are_done, 90, every=0.3)
        rows = await view_agrees(http, self.db)
        assert rows.keys() == self.expected.keys()
        assert {key for key, row in rows.items() if row["address"] is None} == self.erased
        for person in self.erased:
            assert (await order_with(http, person))["details"]["address"] is None
        await eventually(lambda: self.followers_agree(http, rows), 60, every=0.3)
        assert await every_item(http, "dead-letters") == []

    async def followers_agree(self, http, rows):
        """The reaction has run once for each order, and the sink and the totals have them all."""
        thanked = [row[0] for row in await self.db.fetch("SELECT subject FROM notes")]
        assert sorted(thanked) == sorted(key for key in rows if self.expected[key] == DONE)
        copies = {key: tuple(rest) for key, *rest in await self.db.fetch("TABLE copies")}
        assert copies == {key: (row["status"], row["address"]) for key, row in rows.items()}
        accounts = await every_item(http, "views/accounts/rows")
        assert sum(each["sales"] for each in accounts) == len(rows)
        spent = sum(Decimal(each["spent"]) for each in accounts)
        return spent == sum(Decimal(row["total"]) for row in rows.values())
