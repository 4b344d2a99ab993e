"""Flows over time: how soon an order is late, and a flow's page at a million orders."""

import asyncio
from statistics import median
from time import monotonic

import httpx

from benchmarks import backlog
from benchmarks.apps import overdue
from benchmarks.apps.saga import Details, nothing
from benchmarks.figures import Figure, Target, expect
from benchmarks.lab import Lab, connected
from benchmarks.processes import serving
from orderloom import App, Statements
from orderloom.orders.definition.desk import Submission

sql = Statements(__file__)


async def lateness(lab: Lab) -> list[Figure]:
    waiters, app = lab.size(100_000), overdue.app
    async with lab.database() as url, app.connect(database_url=url) as runtime:
        for start in range(0, waiters, 5000):
            numbers = range(start, min(start + 5000, waiters))
            submissions = [Submission({"number": number}) for number in numbers]
            await runtime.orders.submit_many(overdue.patient, submissions)
        roles = "dispatcher,processor"
        async with serving("benchmarks.apps.overdue:app", url, roles, concurrency=500) as node:
            await node.until(lambda: runtime.db.fetchval(backlog.sql.have_begun_to_wait), every=0.5)
            for number in range(20):
                await overdue.urgent.submit({"number": number})
                await asyncio.sleep(0.15)
            await node.until(lambda: runtime.db.fetchval(sql.are_late, 20), every=0.2)
        delay = await runtime.db.fetchval(sql.longest_delay)
    work = f"From an order's time until it is late, beside {waiters:,} waiting; the worst of 20"
    return [Figure(work, delay, "s", target=Target("under", 5))]


async def funnel(lab: Lab) -> list[Figure]:
    orders = lab.size(1_000_000)
    work = f"A flow's page, at {orders:,} orders of which a tenth are unfinished"
    return [Figure(work, await _page_milliseconds(lab, orders), "ms", target=Target("under", 500))]


async def _page_milliseconds(lab: Lab, orders: int) -> float:
    app = App()
    flow = app.flow("sale", details=Details)
    for name in ("reserve", "charge", "label", "ship"):
        flow.step(name=name)(nothing)
    async with lab.database() as url, app.connect(database_url=url, api_key="key"):
        async with connected(url) as db:
            await db.execute(sql.seed, orders)
            await db.execute("VACUUM ANALYZE")
        passed = [step.passed for step in (await app.list_steps("sale")).items]
        expect("Orders that passed each step", passed, [orders] * 4)
        transport, times = httpx.ASGITransport(app.asgi()), []
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as browser:
            await browser.post("/console/sign-in", data={"key": "key"})
            for _ in range(7):
                # Long enough for the count of unfinished orders to be taken afresh.
                await asyncio.sleep(0.5)
                began = monotonic()
                expect("The status", (await browser.get("/console/flows/sale")).status_code, 200)
                times.append(1000 * (monotonic() - began))
    return median(times)
