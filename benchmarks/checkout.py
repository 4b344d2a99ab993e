"""The shop's checkout on real orders: beside the release, its bare step functions and DBOS."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

from benchmarks import backlog, release
from benchmarks.backlog import Workers
from benchmarks.figures import Baseline, Figure, Target, Unmeasurable, expect
from benchmarks.lab import Lab, connected, note
from orderloom import ImportedOrder, ImportFile, Statements, shop
from orderloom.orders.client.submission import Submission
from orderloom.shop import Cart

SHOP = "orderloom.shop:app"
WORK = "The shop's checkout on Online Retail"
STOCK = 10**9
SECONDS = 4
CONNECTIONS = 10

Trial = Callable[[Sequence[Cart]], Awaitable[float]]

_sql = Statements(__file__)


async def checkout(lab: Lab) -> list[Figure]:
    trials: dict[str, Trial] = {
        "shared": partial(through_the_engine, lab, SHOP),
        "apart": partial(through_the_engine, lab, "benchmarks.apps.checkout_apart:app"),
        release.NAME: partial(through_the_release, lab),
    }
    rates = await lab.medians({name: _lasting(lab, trial) for name, trial in trials.items()})
    released = Baseline(release.NAME, rates[release.NAME])
    apart, shared = f"{WORK}, a transaction for each step", f"{WORK}, in one transaction"
    return [
        Figure(apart, rates["apart"], "orders/s", released, Target("at least", 1.2)),
        Figure(shared, rates["shared"], "orders/s", released, Target("at least", 1.6)),
    ]


async def checkout_peers(lab: Lab) -> list[Figure]:
    """DBOS and the bare functions each get the fastest of their forms, by a short trial."""
    from benchmarks.peer import checkout as peer

    async def theirs(layout: tuple[int, int], carts: Sequence[Cart]) -> float:
        async with _books(lab, carts) as url:
            return await peer.drain(url, carts, *layout)

    tried = {}
    for layout in peer.LAYOUTS:
        tried[layout] = await theirs(layout, real_carts(270))
        note(f"DBOS direct, {layout[1]} × {layout[0]} at once: {tried[layout]:,.0f} orders/s")
    threads, processes = best = max(tried, key=tried.__getitem__)
    bare_forms = [partial(without_an_engine, lab, together=each) for each in (True, False)]
    bare_rates = [await each(real_carts(lab.size(1000))) for each in bare_forms]
    note(f"Bare, in one transaction and in four: {bare_rates[0]:,.0f}, {bare_rates[1]:,.0f}")
    dbos, bare = f"DBOS direct, {processes} × {threads} at once", "its bare step functions"
    trials: dict[str, Trial] = {
        "asyncpg": partial(through_the_engine, lab, SHOP),
        "SQLAlchemy": partial(through_the_engine, lab, "benchmarks.apps.checkout_orm:app"),
        bare: bare_forms[bare_rates.index(max(bare_rates))],
        dbos: partial(theirs, best),
    }
    rates = await lab.medians({name: _lasting(lab, trial) for name, trial in trials.items()})
    work, peers = f"{WORK}, in one transaction", Baseline(dbos, rates[dbos])
    return [
        Figure(
            work, rates["asyncpg"], "orders/s", Baseline(bare, rates[bare]), Target("at least", 0.6)
        ),
        Figure(work, rates["asyncpg"], "orders/s", peers, Target("at least", 6)),
        Figure("The same steps through SQLAlchemy", rates["SQLAlchemy"], "orders/s", peers),
    ]


async def through_the_engine(lab: Lab, app: str, carts: Sequence[Cart]) -> float:
    async with lab.database(await lab.once(_stocked)) as url:
        async with shop.app.connect(database_url=url) as runtime:
            await runtime.orders.submit_many(shop.checkout, list(map(Submission, carts)))
        return await _work_off(lab, app, url, carts)


async def _work_off(lab: Lab, app: str, url: str, carts: Sequence[Cart]) -> float:
    """On a fresh copy, so that no trial pays for the writes that have filled its database."""
    async with lab.database(url) as copy:
        drained = await backlog.work_off(app, copy, len(carts), Workers())
        await _check_books(copy, carts)
    note(str(drained))
    return drained.rate


async def through_the_release(lab: Lab, carts: Sequence[Cart]) -> float:
    async with lab.database() as url:
        with release.running_release():
            await release.submit_in_a_process(url, "orderloom.shop:checkout", carts)
            async with connected(url) as db:
                await db.execute(_sql.stock, list(_quantities(_read_carts())), STOCK)
            return await _work_off(lab, SHOP, url, carts)


async def without_an_engine(lab: Lab, carts: Sequence[Cart], *, together: bool) -> float:
    """In one transaction or in one for each step, on as many connections as a processor has."""
    groups = [shop.checkout.steps] if together else [[step] for step in shop.checkout.steps]
    left = iter(enumerate(carts))

    async def check_out_in_turn(url: str) -> None:
        async with connected(url) as db:
            for number, cart in left:
                context = SimpleNamespace(db=db, details=cart, order_id=str(number))
                for steps in groups:
                    async with db.transaction():
                        for step in steps:
                            await step.function(context)

    async with _books(lab, carts) as url:
        began = time.perf_counter()
        await asyncio.gather(*(check_out_in_turn(url) for _ in range(CONNECTIONS)))
        return len(carts) / (time.perf_counter() - began)


def real_carts(count: int) -> list[Cart]:
    real = _read_carts()
    return [real[number % len(real)] for number in range(count)]


def _lasting(lab: Lab, trial: Trial) -> Callable[[], Awaitable[float]]:
    """A trial that was over too soon is done again with more orders, and does not count."""
    count, least = 270, SECONDS * lab.scale

    async def run() -> float:
        nonlocal count
        while count / (rate := await trial(real_carts(count))) < least:
            count = round(rate * least * 1.3)
        return rate

    return run


@cache
def _read_carts() -> list[Cart]:
    folder = os.environ.get("ORDERLOOM_TEST_DATA")
    files = sorted(Path(folder, "online_retail").glob("*.csv")) if folder else []
    if not files:
        raise Unmeasurable("it needs online_retail/*.csv in the folder ORDERLOOM_TEST_DATA names")
    return [
        Cart.model_validate(order.details)
        for file in files
        for order in shop.app.importers[".csv"](ImportFile(file, currency="GBP"))
        if isinstance(order, ImportedOrder)
    ]


@asynccontextmanager
async def _books(lab: Lab, carts: Sequence[Cart]) -> AsyncIterator[str]:
    """A shop with stock, whose books are checked at the end of the block."""
    async with lab.database(await lab.once(_stocked)) as url:
        yield url
        await _check_books(url, carts)


async def _stocked(lab: Lab) -> str:
    async with lab.database() as url:
        async with shop.app.connect(database_url=url) as runtime:
            await runtime.db.execute(_sql.stock, list(_quantities(_read_carts())), STOCK)
        return await lab.keep(url)


def _quantities(carts: Sequence[Cart]) -> Counter[str]:
    wanted: Counter[str] = Counter()
    for cart in carts:
        wanted.update(cart.quantities)
    return wanted


async def _check_books(url: str, carts: Sequence[Cart]) -> None:
    async with connected(url) as db:
        expect("Money kept", await db.fetchval(_sql.money), sum(cart.total for cart in carts))
        expect("Shipments", await db.fetchval(_sql.shipments), len(carts))
        taken = {sku: STOCK - available for sku, available in await db.fetch(_sql.levels)}
        expect("Stock taken", +Counter(taken), _quantities(carts))
