"""What release 0.2.0 added goes on under today's code, and under that release after today's."""

import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.events.inputs.conftest import their_nats  # noqa: F401
from tests.sinks.conftest import cache, redis_server  # noqa: F401
from tests.support.waiting import eventually
from tests.upgrade.app import MENDED
from tests.upgrade.outside import call, every_item, name_buyer, order_with
from tests.upgrade.release import COMMITS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

SUBSCRIPTIONS = {
    ("view", "sales"),
    ("view", "accounts"),
    ("reaction", "thank"),
    ("reaction", "share_out"),
    ("sink", "sales.to_table"),
    ("sink", "accounts.redis"),
    ("input", "tips"),
    ("erasure", "erasures"),
}


@pytest.fixture
def story(processes, old, db, their_nats, redis_server, cache):  # noqa: F811
    processes.settings.update(
        app="tests.upgrade.later:app", theirs=their_nats.url, cache=redis_server.url
    )
    return Story(processes.folder, db, their_nats, cache)


@pytest.mark.parametrize("release", list(COMMITS)[1:])
async def test_todays_code_takes_up_what_the_release_left(story, old, new):
    await story.begin(old)
    await story.finish(new)


async def test_the_previous_release_runs_on_a_database_that_todays_code_made(story, old, new):
    await new.run("migrate")
    await story.begin(old)
    # Today's code writes each view's definition anew, and the release must still know it.
    await new.run("views", "rebuild", "accounts")
    await new.run("views", "promote", "accounts")
    await story.finish(old)


class Story:
    def __init__(self, folder, db, theirs, store):
        self.folder, self.db, self.theirs, self.cache = folder, db, theirs, store

    @asynccontextmanager
    async def serving(self, release, only=None):
        server = await release.serve(only)
        async with server.client() as self.http:
            yield
        assert await server.terminate() == 0

    async def begin(self, release):
        async with self.serving(release):
            await name_buyer(self.db, "ann", "Ann")
            await self.sell("first", "10.50")
            await self.visit(1, "home")
            for tip, version in (("plain", 1), ("disputed", 1), ("disputed", 2), ("odd", 1)):
                await self.tip(tip, version)
            await self.deliver("split", boxes=["a", "b"])
            await self.deliver("timed", not_before=str(datetime.now(UTC) + timedelta(days=14)))
            await self.scan("a")
            await self.scan("early")
            await call(self.http, "POST", "schedules/yearly/pause")

            await self.account_is(spent="10.50", sales=1, tips=3, pages=["home"])
            await self.notes_are(("first", "thanked"), ("plain", "shared 1"), ("a", "depot"))
            await order_with(self.http, "timed", operation="wait", current_step="boxes")
            await eventually(self.has_letters_of("share_out", "tips"), 60)
            self.timed = await call(self.http, "GET", "orders/timed")
            self.before = await self.subscriptions()

        async with self.serving(release, "web"):
            await self.sell("second", "2.25")
            await self.visit(2, "cart")
            await self.tip("unread", 1)

    async def finish(self, release):
        (self.folder / MENDED).touch()
        async with self.serving(release):
            timed = await call(self.http, "GET", "orders/timed")
            assert timed["waiting_until"] == self.timed["waiting_until"] is not None
            assert (await call(self.http, "GET", "schedules/yearly"))["paused"]
            await call(self.http, "POST", "orders/timed/retry", {"reason": "now"})
            await self.scan("b")
            await self.deliver("late", boxes=["early"])
            assert await self.has_letters_of("share_out", "tips")()
            for letter in await every_item(self.http, "dead-letters"):
                retry = await call(self.http, "POST", f"dead-letters/{letter['id']}/retry")
                assert retry["mended"], retry

            # Nothing that was done before is done again.
            await self.notes_are(
                *((order, "thanked") for order in ("first", "second")),
                *((tip, "shared 1") for tip in ("plain", "disputed", "odd", "unread")),
                ("disputed", "shared 2"),
                *((label, "depot") for label in ("a", "b", "early")),
                ("split", "2 of 2 cleared"),
                ("timed", "0 of 0 cleared"),
                ("late", "1 of 1 cleared"),
            )
            await self.account_is(spent="12.75", sales=2, tips=5, pages=["home", "cart"])
            await eventually(self.copies_are_whole, 60)
            after = await self.subscriptions()
            assert after["input", "tips"] == self.before["input", "tips"] + 1

    async def sell(self, order_id, total):
        details = {"buyer_id": "ann", "total": total, "address": "1 Mill Lane"}
        await call(self.http, "PUT", f"flows/sale/orders/{order_id}", details)

    async def deliver(self, order_id, **details):
        await call(self.http, "PUT", f"flows/delivery/orders/{order_id}", details)

    async def scan(self, label):
        path = "flows/box/signals/scanned"
        await call(self.http, "POST", path, {"place": "depot"}, params={"key": label})

    async def tip(self, tip_id, version):
        body = {"id": tip_id, "version": version, "buyer_id": "ann", "amount": version}
        await self.theirs.send("payments", json.dumps(body))

    async def visit(self, version, page):
        await self.db.execute(
            "INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload) "
            "VALUES ('PageSeen.v1', 'ann', $1, $2)",
            version,
            json.dumps({"page": page}),
        )

    async def subscriptions(self):
        listed = await every_item(self.http, "subscriptions")
        applied = {(each["kind"], each["name"]): each["applied"] for each in listed}
        assert applied.keys() == SUBSCRIPTIONS and not any(each["stopped"] for each in listed)
        return applied

    def has_letters_of(self, *names):
        async def has_them():
            letters = await every_item(self.http, "dead-letters")
            return sorted(each["subscription"] for each in letters) == list(names)

        return has_them

    async def notes_are(self, *expected):
        async def they_are():
            assert sorted(map(tuple, await self.db.fetch("TABLE notes"))) == sorted(expected)
            return True

        await eventually(they_are, 60, every=0.2)

    async def account_is(self, spent, sales, tips, pages):
        def has_them(row):
            shown = Decimal(row["spent"]), row["sales"], Decimal(row["tips"]), row["pages"]
            assert shown == (Decimal(spent), sales, tips, pages)
            return True

        async def shows_them():
            page = await call(self.http, "GET", "views/accounts/rows")
            cached = await self.cache.get("accounts:ann")
            assert page["fresh"] and cached
            return has_them(*page["items"]) and has_them(json.loads(cached))

        await eventually(shows_them, 60, every=0.2)

    async def copies_are_whole(self):
        copies = dict(await self.db.fetch("SELECT key, status FROM copies"))
        return copies == {"first": "COMPLETE", "second": "COMPLETE"}
