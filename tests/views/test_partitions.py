"""A view with partitions gives the rows, pages and freshness of one without."""

import asyncio
import itertools
import json
import random
from collections import Counter
from decimal import Decimal
from typing import Annotated

import pytest

from orderloom import App, Misconfigured, One
from orderloom.events.subscriptions import progress
from orderloom.roles.node import running_node
from tests.support import northwind
from tests.support.brokers import KAFKA, broker_settings
from tests.support.waiting import eventually
from tests.views import chain
from tests.views.books import Invoice, connected, customer, invoice, make_app, payment, serving
from tests.views.divided import partitioned

DIVIDED = "tests.views.divided:app"
NATS = pytest.param("nats", marks=pytest.mark.slow)


async def holders(books):
    statuses = await books.runtime.subscriptions.statuses("view")
    return Counter(each.holder for each in statuses)


async def shared_as(books, **expected):
    async def it_is():
        assert await holders(books) == expected
        return True

    await eventually(it_is, 60)


@pytest.mark.parametrize("partitions", [0, 65, 1.5])
def test_the_number_of_partitions_is_checked(partitions):
    app = App()
    app.source("invoice", types=["InvoiceIssued.v1"])(Invoice)

    def copy(invoice: Annotated[Invoice, One()]) -> Invoice:
        return invoice

    with pytest.raises(Misconfigured, match="from 1 to 64"):
        app.view(partitions=partitions)(copy)
    app.view(partitions=64)(copy)
    assert app.views.newest("copy").partitions == 64


@pytest.mark.slow
@pytest.mark.parametrize("log", ["postgres", NATS, KAFKA])
async def test_northwind_on_two_projectors_equals_a_join_of_the_files(database_url, tmp_path, log):
    async with (
        broker_settings(log, tmp_path) as broker,
        connected(partitioned(northwind.make_app(), 4), database_url, **broker) as books,
        running_node(books.runtime, ["relay", "projector"], name="a"),
        running_node(books.runtime, ["projector"], name="b"),
    ):
        await shared_as(books, a=2, b=2)
        await books.send(*northwind.shuffled_events())
        assert await northwind.view_rows(books.runtime) == await northwind.joined_rows(books.db)
        _, *others = await books.runtime.subscriptions.statuses("view")
        assert [each.partition for each in others if each.applied > 100] == [1, 2, 3]
        assert await books.letters() == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_a_write_that_as_of_has_passed_is_in_the_rows(database_url, seed):
    """Lookups change while other partitions build the rows that make them, and payments move."""
    dice, versions, names, buyers = random.Random(seed), itertools.count(1), {}, {}
    async with serving(partitioned(make_app(), 3), database_url) as books:
        for _ in range(8):
            for _ in range(6):
                new = [f"i{dice.random()}" for _ in range(20)]
                who = dice.choice(["ada", "bob"])
                names[who], version = f"{who} {dice.random()}", next(versions)
                buyers |= dict.fromkeys(new, who)
                await books.publish(*(invoice(key, customer_id=who) for key in new))
                await asyncio.sleep(dice.random() / 50)
                await books.publish(
                    customer(who, names[who], version), payment("p", new[0], version)
                )
            written_at = await books.db.now()

            async def has_passed(written_at=written_at):
                page = await books.views.rows("balances", limit=1)
                return page.as_of and page.as_of >= written_at

            await eventually(has_passed, every=0.005)
            rows = await books.rows()
            shown = {key: row["customer_name"] for key, row in rows.items()}
            assert shown == {key: names[who] for key, who in buyers.items()}
            assert [key for key, row in rows.items() if row["paid"]] == new[:1]


async def test_one_partition_that_stands_still_holds_back_as_of_and_read_tokens(database_url):
    app = partitioned(make_app(), 2)
    async with connected(app, database_url) as books:
        first = (await books.views.registry.live("balances")).subscription
        [second] = await progress.other_partitions(books.db, first)
        await progress.start_at(books.db, second, None, {}, ("frozen/0", 600))
        async with books.running():
            tokens = {
                key: await app.publish(
                    Invoice(total=1), type="InvoiceIssued.v1", key=key, version=1
                )
                for key in "abcdefgh"
            }
            written_at = await books.db.now()

            async def first_has_passed():
                status, _ = await app.list_subscriptions("view")
                return status.as_of and status.as_of >= written_at

            await eventually(first_has_passed)
            built = await books.rows()
            assert 0 < len(built) < 8
            as_of = (await books.status()).as_of
            assert as_of is None or as_of < written_at
            assert not await books.views.caught_up()

            unbuilt = min(tokens.keys() - built.keys())
            reading = asyncio.create_task(app.rows("balances", read_token=tokens[unbuilt]))
            assert not (await asyncio.wait([reading], timeout=0.2))[0]
            await progress.start_at(books.db, second, None, {})
            assert unbuilt in [row["key"] for row in (await reading).items]


@pytest.mark.slow
async def test_letters_erasure_and_generations_work_across_partitions(database_url):
    broken = {"bad"}

    def before_row(bill, _):
        assert not bill or bill.note not in broken

    app = partitioned(make_app(before_row=before_row), 3)
    async with serving(app, database_url) as books:
        bills = [invoice(f"i{n}", note="bad" if n < 9 else None) for n in range(30)]
        await books.send(customer("ada", "Ada"), *bills)
        assert [each.dead_letters for each in await app.list_subscriptions("view")] == [9, 0, 0]
        broken.clear()
        for letter in await books.letters():
            assert (await app.retry_dead_letter(letter.id)).mended
        erasure = await app.erase("ada")

        async def is_done():
            return (await app.get_erasure(erasure.id)).state == "done"

        await eventually(is_done, 60)
        rows = await books.rows()
        assert [row["customer_name"] for row in rows.values()] == [None] * 30

        partitioned(app, 2)
        assert (await app.rebuild_view("balances")).difference.identical
        await app.promote_view("balances")
        await app.drop_view("balances")
        assert await books.db.fetchval(
            "SELECT count(*) = 2 FROM orderloom.subscriptions WHERE kind = 'view'"
        )
        await books.send(invoice("i0", version=2, total=7))
        assert (await books.rows())["i0"]["due"] == 7


@pytest.mark.slow
async def test_views_with_partitions_read_each_other(database_url):
    events = [chain.event("Customer.v1", "ada", 1, {"name": "Ada"})]
    for n in range(40):
        events += [
            chain.event("Order.v1", f"o{n}", 1, {"customer_id": "ada"}),
            chain.event("Payment.v1", f"p{n}", 1, {"order_id": f"o{n}", "amount": "10"}),
            chain.event("Refund.v1", f"r{n}", 1, {"payment_id": f"p{n}", "amount": "2.5"}),
        ]
    random.Random(0).shuffle(events)
    async with serving(partitioned(chain.make_app(), 2), database_url) as books:
        await books.send(*events)
        [row] = (await books.rows("values")).values()
        assert (row["name"], row["orders"], row["paid"]) == ("Ada", 40, Decimal(300))


@pytest.mark.slow
async def test_no_row_is_lost_when_projectors_are_killed_and_frozen(database_url, processes):
    async with connected(partitioned(make_app(), 4), database_url) as books:
        starting = [
            processes.serve("projector", "--node", name, app=DIVIDED, node_timeout=2)
            for name in "abc"
        ]
        killed, frozen, _ = await asyncio.gather(*starting)
        await eventually(lambda: _are_three(books), 60)
        await books.runtime.log.append([invoice(f"i{n}", total=n) for n in range(6000)])
        await eventually((processes.folder / "builders").exists, every=0.01)
        killed.kill()
        frozen.freeze()
        await books.send(customer("ada", "Ada"))
        frozen.thaw()
        await books.send(customer("ada", "Ada Again", 2))
        shown = "SELECT count(*), sum(due), array_agg(DISTINCT customer_name)"
        totals = await books.db.fetchrow(f"{shown} FROM orderloom_views.balances")
        assert tuple(totals) == (6000, sum(range(6000)), ["Ada Again"])


async def _are_three(books):
    return (await holders(books)).keys() == set("abc")


@pytest.mark.slow
async def test_a_rebuild_uses_several_processes(database_url, processes):
    async with connected(partitioned(make_app(), 4), database_url) as books:
        await books.runtime.log.append([invoice(f"i{n}") for n in range(500)])
        arguments = "views", "rebuild", "balances", "--json", "--processes"
        refused = await processes.run(*arguments, "5", app=DIVIDED)
        assert refused.returncode == 2 and "partitions=5" in refused.stderr
        done = await processes.run(*arguments, "2", app=DIVIDED, slow_until_helped=1)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["difference"]["rows"] == 500
    assert len(set((processes.folder / "builders").read_text().split())) == 2
