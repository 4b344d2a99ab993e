"""Sends orders through a cluster while a seeded hand breaks its parts."""

import asyncio
import random
import subprocess
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from orderloom import Conflict
from orderloom.db.embedded import binaries
from tests.chaos import hazards, transfers
from tests.chaos.app import (
    ANSWERING,
    STEPS,
    TABLES,
    Buyer,
    Call,
    Sale,
    app,
    filing,
    fulfil,
    hanging,
    sale,
    transferring,
)
from tests.chaos.checker import find_violations, longest_standstill
from tests.chaos.faults import NODE_TIMEOUT, RESTORES, Cluster
from tests.chaos.fulfilment import SCHEDULE, draw_purchase
from tests.chaos.fulfilment_rules import find_fulfilment_violations, read_ticks
from tests.chaos.gateway import Gateway
from tests.chaos.sabotage import take_the_fence_out
from tests.chaos.sink_rules import find_sink_violations
from tests.support import needs
from tests.support.brokers import nats_server
from tests.support.kafka import kafka_cluster
from tests.support.processes import Processes
from tests.support.replica import replicated
from tests.support.stores import running_redis
from tests.support.waiting import eventually, persist

BUYERS = 20
HANGING = 300
"""Twice as many orders as the cluster has slots."""
PATIENCE = 30
"""Seconds that the healthy flow may stand still. No fault lasts that long."""


@dataclass
class Report:
    accepted: dict = field(default_factory=dict)
    purchases: dict = field(default_factory=dict)
    transfers: dict = field(default_factory=dict)
    shared_commits: int = 0
    deadlocks: int = 0
    cancelled: set = field(default_factory=set)
    faults: Counter = field(default_factory=Counter)
    statuses: dict = field(default_factory=dict)
    attempts_lost: int = 0
    went_back: list = field(default_factory=list)
    orders_forgotten: int = 0
    traded_until: float = 0
    standstill: float = 0
    violations: list = field(default_factory=list)


async def run_chaos(
    folder,
    *,
    seed,
    orders,
    faults,
    hanging_orders=HANGING,
    without=None,
    patience=PATIENCE,
    on_kafka=False,
):
    """`faults` has entries of FAULTS, HAZARD_FAULTS and RESTORES. `without` is one of SAFEGUARDS.

    With one of RESTORES the log is on a broker, and the view has a Redis sink.
    """
    async with AsyncExitStack() as stack:
        servers = await stack.enter_async_context(replicated(settings=("max_connections=300",)))
        kafka = await stack.enter_async_context(kafka_cluster(folder, 3)) if on_kafka else None
        settings = {"database_url": servers.url, **(kafka.settings if kafka else {})}
        redis = None
        if set(faults) & set(RESTORES):
            redis = running_redis(needs.program("redis-server"), folder / "redis")
            redis = (await stack.enter_async_context(redis)).url
            if not kafka:
                settings["broker_url"] = (await stack.enter_async_context(nats_server(folder))).url
        runtime = await stack.enter_async_context(app.connect(**settings))
        async with runtime.db.connection() as connection:
            await connection.execute(TABLES + hazards.HAZARD_TABLES + transfers.TABLES)
            if without == "fence":
                await take_the_fence_out(connection)
        processes = Processes(
            folder,
            **settings,
            app="tests.chaos.app:app",
            node_timeout=NODE_TIMEOUT,
            chaos_without=without,
            chaos_redis=redis,
        )
        stack.callback(processes.close)
        gateway = Gateway(folder)
        cluster = await stack.enter_async_context(Cluster(processes, servers, gateway, seed, kafka))
        chaos = _Chaos(runtime, cluster, seed, redis)
        await chaos.prepare(hanging_orders)
        await chaos.trade(orders, faults, patience)
        # With a safeguard out the orders may never end, and the violations are plain much sooner.
        await chaos.settle(patience if without else 180, folder / ANSWERING)
        report = await chaos.judge(patience)
        report.violations += gateway.violations()
        if report.violations and not without:
            await asyncio.to_thread(_dump, servers.primary.url, folder / "database.sql")
        return report


def _dump(url, file):
    subprocess.run([next(binaries.installed()).folder / "pg_dump", "-d", url, "-f", file])


class _Chaos:
    def __init__(self, runtime, cluster, seed, redis):
        self.redis = redis
        self.runtime = runtime
        self.db = runtime.db
        self.cluster = cluster
        self.seed = seed
        self.report = Report()

    async def prepare(self, hanging_orders):
        for number in range(BUYERS):
            await self.rename_buyer(str(number))
        await self.cluster.until_running()
        async with asyncio.TaskGroup() as group:
            for number in range(hanging_orders):
                call = Call(in_thread=number % 10 == 0)
                group.create_task(hanging.submit(call, id=f"hanging-{number}"))

    async def trade(self, orders, faults, patience):
        for number, fault in enumerate(faults):
            share = range(orders * number // len(faults), orders * (number + 1) // len(faults))
            if fault in RESTORES:
                await self.go_back(fault, share)
            elif fault == "lock table":
                meanwhile = partial(self.send_and_see_them_begin, share, patience)
                await hazards.lock_the_archive(self.db, filing, meanwhile)
            elif fault in hazards.HAZARD_FAULTS:
                await asyncio.gather(self.send(share), hazards.poison(app, fault.split()[1]))
            else:
                await asyncio.gather(self.send(share), self.cluster.inflict(fault))
            self.report.faults[fault] += 1
            await self.until_a_sale_begins(patience)
        await self.cluster.until_recovered()
        self.report.traded_until = time.time()

    async def go_back(self, fault, numbers):
        """Afterwards most clients send their orders again, and the others' orders stay lost."""
        report = self.report
        report.went_back.append(await self.cluster.go_back(fault, self.send(numbers)))
        ids = "SELECT id FROM orderloom.orders"
        stored = {order_id for (order_id,) in await persist(lambda: self.db.fetch(ids))}
        for orders in (report.accepted, report.purchases, report.transfers):
            for order_id in orders.keys() - stored:
                del orders[order_id]
                report.orders_forgotten += 1
        report.cancelled &= stored
        await self.send([number for number in numbers if number % 4])

    async def send_and_see_them_begin(self, numbers, patience):
        await self.send(numbers)
        await self.until_a_sale_begins(patience + 1)

    async def until_a_sale_begins(self, seconds):
        """Otherwise several outages in a row would add up to one long standstill."""
        since = await persist(self.db.now)
        moves = """
            SELECT NOT EXISTS (
                SELECT FROM orderloom.orders WHERE status = 'SCHEDULED' AND flow = 'sale'
            ) OR EXISTS (SELECT FROM effects WHERE at > $1 AND work = 'run' AND step = $2)
        """
        with suppress(AssertionError):
            await eventually(
                lambda: persist(lambda: self.db.fetchval(moves, since, STEPS[0])), seconds, 0.2
            )

    async def settle(self, seconds, answering):
        """The healthy flow has to finish while the other still hangs."""
        with suppress(AssertionError):
            await eventually(lambda: self.has_ended("sale"), seconds, every=0.2)
            await eventually(self.has_ticked, seconds, every=0.2)
            await persist(lambda: self.runtime.schedules.pause(SCHEDULE, actor="chaos"))
            answering.touch()
            await eventually(lambda: self.has_ended("%"), seconds, every=0.2)
            await eventually(
                lambda: persist(partial(hazards.are_dealt_with, self.runtime)), seconds
            )
            is_projected = partial(self.is_projected, await persist(self.db.now))
            await eventually(lambda: persist(is_projected), seconds, every=0.2)
            if self.redis:
                await eventually(lambda: persist(self.is_copied), seconds, every=1)

    async def judge(self, patience):
        report = self.report

        async def read_everything():
            report.statuses = dict(
                await self.db.fetch(
                    "SELECT status, count(*) FROM orderloom.orders WHERE flow = 'sale' GROUP BY 1"
                )
            )
            report.attempts_lost = await self.db.fetchval(
                "SELECT count(*) FROM orderloom.audit WHERE entries -> 0 ->> 0 = 'lost'"
            )
            report.standstill = await longest_standstill(self.db)
            report.violations = await find_violations(
                self.db, report.accepted, report.cancelled, patience, report.went_back
            )
            report.violations += await find_fulfilment_violations(self.db, report)
            report.violations += await transfers.find_violations(self.db, report)
            report.shared_commits, report.deadlocks = await transfers.count(self.db)
            report.violations += await hazards.find_hazard_violations(self.db)
            if self.redis:
                report.violations += await find_sink_violations(self.db, self.redis)

        await persist(read_everything)
        return report

    async def send(self, numbers):
        """Over a second, so that the fault strikes in the thick of it."""
        async with asyncio.TaskGroup() as group:
            for number in numbers:
                group.create_task(self.live_one_order(number))
                await asyncio.sleep(1 / len(numbers))

    async def live_one_order(self, number):
        dice, reference = random.Random(f"{self.seed}/{number}"), f"order-{number}"
        details = Sale(
            reference=reference,
            buyer_id=str(dice.randrange(BUYERS)),
            pause=dice.random() / 3,
            reject_at=dice.choice(STEPS) if dice.random() < 0.2 else None,
        )
        name = {"id": reference} if number % 2 else {"idempotency_key": reference}
        order_id = (await persist(lambda: sale.submit(details, **name))).id
        self.report.accepted[order_id] = details
        if dice.random() < 0.1:
            await self.live_one_purchase(f"purchase-{number}", dice)
        if number % 25 == 1:
            await self.live_opposite_transfers(number, random.Random(f"{self.seed}/{number}/pair"))
        if dice.random() < 0.02:
            await persist(lambda: self.rename_buyer(details.buyer_id))
        if dice.random() < 0.05:
            await self.cancel(order_id, after=dice.random() / 3)

    async def live_one_purchase(self, order_id, dice):
        details = draw_purchase(dice, order_id)
        await persist(lambda: fulfil.submit(details, id=order_id))
        self.report.purchases[order_id] = details
        if dice.random() < 0.2:
            await self.cancel(order_id, after=dice.random() * 2)

    async def live_opposite_transfers(self, number, dice):
        pair = number // 25 % transfers.PAIRS

        async def live_one(flow, details, is_cancelled):
            order_id = f"{flow.name}-{number}"
            await persist(lambda: flow.submit(details, id=order_id))
            self.report.transfers[order_id] = details
            if is_cancelled:
                await self.cancel(order_id, after=details.pause * 2)

        await asyncio.gather(
            *(
                live_one(each, transfers.draw(dice, pair), dice.random() < 0.1)
                for each in transferring
            )
        )

    async def cancel(self, order_id, *, after):
        await asyncio.sleep(after)
        with suppress(Conflict):
            await persist(lambda: app.cancel(order_id))
            self.report.cancelled.add(order_id)

    async def rename_buyer(self, buyer_id):
        async with app.transaction() as db:
            name, version = await db.fetchrow(
                "INSERT INTO buyers VALUES ($1, 'name 0', 1) ON CONFLICT (id) DO UPDATE "
                "SET name = 'name ' || buyers.version, version = buyers.version + 1 "
                "RETURNING name, version",
                buyer_id,
            )
            await app.publish(
                Buyer(name=name), type="BuyerChanged.v1", key=buyer_id, version=version, db=db
            )

    async def has_ended(self, flows):
        ended = (
            "SELECT NOT EXISTS (SELECT FROM orderloom.orders "
            "WHERE flow LIKE $1 AND status IN ('SCHEDULED', 'IN_PROGRESS', 'ROLLING_BACK'))"
        )
        return await persist(lambda: self.db.fetchval(ended, flows))

    async def has_ticked(self):
        """Whether the schedule has made up the ticks that it missed during the faults."""
        ticks = await persist(lambda: read_ticks(self.db))
        return ticks and ticks[-1] >= self.report.traded_until

    async def is_projected(self, ended):
        relayed = await self.db.fetchval("SELECT NOT EXISTS (SELECT FROM orderloom.outbox)")
        views = await self.runtime.views.statuses()
        claimed = all(view.fresh and view.as_of >= ended for view in views)
        return relayed and claimed and await self.runtime.views.caught_up()

    async def is_copied(self):
        return not await find_sink_violations(self.db, self.redis)
