"""Today's code takes over whatever an earlier release stored, and each thing goes on."""

import json
from contextlib import asynccontextmanager
from urllib.parse import quote

import pytest

from orderloom.db.pool import Database
from tests.support.brokers import broker_settings
from tests.support.waiting import eventually
from tests.upgrade.app import MENDED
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
from tests.upgrade.release import COMMITS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

# By order id: its details, what it shows when the release stops, and its effects in the end.
ORDERS = {
    "complete": ({}, {"status": "COMPLETE"}, DONE),
    "failed": ({"rejected": True}, {"status": "FAILED"}, UNDONE),
    "waiting": ({"pays_later": True}, {"waiting_for": "paid"}, DONE),
    "to-cancel": (
        {"pays_later": True},
        {"waiting_for": "paid"},
        ["reserve", "charge", "refund", "release"],
    ),
    "held": ({"fails": "pack"}, {"needs_attention": True}, DONE),
    "retrying": ({"fails": "charge", "pays_later": True}, {"current_step": "charge"}, DONE),
    "undoing": ({"rejected": True, "fails": "refund"}, {"status": "ROLLING_BACK"}, UNDONE),
    "erased": ({"buyer_id": "eve"}, {"status": "COMPLETE"}, DONE),
    "being-erased": ({"buyer_id": "wes", "pays_later": True}, {"waiting_for": "paid"}, DONE),
}


def details(**changes):
    return {"buyer_id": "ann", "total": "12.50", "address": "1 Mill Lane"} | changes


@pytest.mark.parametrize("release", COMMITS)
@pytest.mark.parametrize(("database", "log"), [("server", "postgres"), ("embedded", "nats")])
async def test_everything_goes_on_as_it_would_have(processes, old, new, database, log):
    async with broker_settings(log, processes.folder) as broker:
        processes.settings.update(broker)
        if database == "embedded":
            processes.settings.update(database_url=None, data_dir=processes.folder / "data")
        story = Story(processes, with_cdc=database == "server")
        await story.fill(old)
        await story.leave_work_undone(old)
        await story.go_on(new)


class Story:
    def __init__(self, processes, *, with_cdc):
        self.processes = processes
        self.folder = processes.folder
        self.with_cdc = with_cdc
        self.deploy("cdc" if with_cdc else "")

    def deploy(self, feature):
        self.processes.settings["with"] = f"{self.processes.settings.get('with', '')} {feature}"

    @asynccontextmanager
    async def serving(self, release, only=None):
        self.server = await release.serve(only)
        url = self.processes.settings["database_url"]
        if url is None:
            socket = (self.folder / "data" / "socket.path").read_text().strip()
            url = f"postgresql://orderloom@/postgres?host={quote(socket)}"
        async with self.server.client() as self.http, Database.open(url) as self.db:
            yield
        await self.server.terminate()

    async def move_parcel(self, order_id, place):
        if self.with_cdc:
            await move_parcel(self.db, order_id, place)

    async def slots(self):
        here = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
        return [row[0] for row in await self.db.fetch(here)]

    async def fill(self, old):
        async with self.serving(old):
            await self.place_orders()
            await self.move_parcel("complete", "depot")
            await self.move_parcel("failed", "depot")
            await view_agrees(self.http, self.db)
            for person in ("eve", "wes"):
                await call(self.http, "POST", "erasures", {"person": person})
            await eventually(self.erasures_are("done", "waiting"))

            self.deploy("second_view")
            await old.run("views", "rebuild", "sales")
        async with self.serving(old):
            await old.run("views", "promote", "sales")
            await name_buyer(self.db, "bob", "Bob", event_type="BuyerChanged.v2", field="full_name")
            await eventually(lambda: every_item(self.http, "dead-letters"))
            await self.make_keys(old)
            for source in ("sale.Details", "sale.Progress"):
                export = await self.http.get(f"/api/sources/{source}/export")
                (self.folder / f"{source}.jsonl").write_bytes(export.raise_for_status().content)

            await call(self.http, "PUT", "orders/in-flight", details(hangs="charge"))
            hangs = "SELECT true FROM effects WHERE order_id = 'in-flight' AND what = 'charge'"
            await eventually(lambda: self.db.fetchval(hangs))
            self.server.kill()

    async def place_orders(self):
        for buyer in ("ann", "eve", "wes"):
            await name_buyer(self.db, buyer, f"{buyer.title()} Müller")
        for order_id, (changes, _, _) in ORDERS.items():
            await call(self.http, "PUT", f"orders/{order_id}", details(**changes))
        self.keyed = await call(
            self.http, "POST", "orders", details(), headers={"Idempotency-Key": "k"}
        )
        for order_id, (_, shown, _) in ORDERS.items():
            await order_with(self.http, order_id, **shown)
        await pay(self.http, "retrying")

    async def make_keys(self, old):
        self.key, self.revoked_key = [
            json.loads(await old.run("keys", "create", "--role", "service", "--json"))
            for _ in range(2)
        ]
        await old.run("keys", "revoke", self.revoked_key["id"])

    def erasures_are(self, *states):
        async def they_are():
            erasures = await every_item(self.http, "erasures")
            assert sorted(erasure["state"] for erasure in erasures) == list(states)
            return True

        return they_are

    async def leave_work_undone(self, old):
        """With no worker running, an order stays new, and changes stay in the outbox and slot."""
        async with self.serving(old, "web"):
            await call(self.http, "PUT", "orders/scheduled", details(buyer_id="bob"))
            await name_buyer(self.db, "ann", "Ann Ågren")
            await self.move_parcel("complete", "doorstep")
            await self.db.execute("DELETE FROM parcels WHERE order_id = 'failed'")
            self.documents = await every_item(self.http, "orders")
            self.old_slots = await self.slots()
            assert len(self.old_slots) == self.with_cdc
            assert await self.db.fetchval("SELECT to_regclass('orderloom.subscriptions')") is None

    async def go_on(self, new):
        self.deploy("upcaster")
        (self.folder / MENDED).touch()
        async with self.serving(new):
            await self.check_what_has_ended()
            await self.check_keys()
            await self.finish_orders()
            await self.check_view()
            await self.check_erasures()
            await self.check_generations(new)
            assert await self.slots() == self.old_slots

    async def check_what_has_ended(self):
        for before in self.documents:
            if before["status"] in ("COMPLETE", "FAILED"):
                after = await call(self.http, "GET", f"orders/{before['id']}")
                assert _within(before, after) == before
        again = await call(self.http, "POST", "orders", details(), headers={"Idempotency-Key": "k"})
        assert again["id"] == self.keyed["id"]
        assert (await self.http.put("/api/orders/complete", json=details())).status_code == 200
        assert (await self.http.put("/api/orders/failed", json=details())).status_code == 422

    async def check_keys(self):
        for key, status in ((self.key, 200), (self.revoked_key, 401)):
            async with self.server.client(key["key"]) as http:
                assert (await http.get("/api/orders/complete")).status_code == status

    async def finish_orders(self):
        await order_with(self.http, "held", needs_attention=True, current_step="pack")
        await order_with(self.http, "waiting", waiting_for="paid", needs_attention=False)
        await call(self.http, "POST", "orders/held/retry", {"reason": "mended"})
        await call(self.http, "POST", "orders/to-cancel/cancel")
        await pay(self.http, "waiting")
        await pay(self.http, "being-erased")
        expected = {order_id: effects for order_id, (_, _, effects) in ORDERS.items()}
        for order_id, effects in (expected | {"scheduled": DONE, "in-flight": DONE}).items():
            status = "COMPLETE" if effects == DONE else "FAILED"
            await order_with(self.http, order_id, status=status, needs_attention=False)
            assert await effects_of(self.db, order_id) == effects, order_id
            await check_audit(self.http, order_id)

    async def check_view(self):
        [letter] = await every_item(self.http, "dead-letters")
        assert (await call(self.http, "POST", f"dead-letters/{letter['id']}/retry"))["mended"]
        await self.move_parcel("waiting", "van")
        rows = await view_agrees(self.http, self.db)
        assert float(rows["complete"]["tax"]) == 2.5
        found = await every_item(self.http, "views/sales/rows", q="agren mill")
        assert {row["key"] for row in found} == rows.keys() - {
            "erased",
            "being-erased",
            "scheduled",
        }

    async def check_erasures(self):
        await eventually(self.erasures_are("done", "done"), 60)
        late = details(buyer_id="eve")
        token = (await call(self.http, "PUT", "orders/erased-later", late))["read_token"]
        await order_with(self.http, "erased-later", status="COMPLETE")
        self.rows = await view_agrees(self.http, self.db)
        for order_id in ("erased", "being-erased"):
            assert (await order_with(self.http, order_id))["details"]["address"] is None
        erased = await every_item(self.http, "views/sales/rows", read_token=token)
        assert {row["key"] for row in erased if row["address"] is None} == {
            "erased",
            "being-erased",
            "erased-later",
        }

    async def check_generations(self, new):
        report = json.loads(await new.run("views", "reconcile", "sales", "--all", "--json"))
        assert len(report["unchecked"]) == (not self.with_cdc), report

        await new.run("views", "rollback", "sales")
        await name_buyer(self.db, "bob", "Bob Again")
        assert "tax" not in (await view_agrees(self.http, self.db))["complete"]

        snapshots = ["sale.Details.jsonl", "sale.Progress.jsonl"]
        await new.run("views", "rebuild", "sales", "--snapshot", *snapshots)
        await new.run("views", "promote", "sales")
        self.rows["scheduled"]["buyer"] = "Bob Again"
        assert await view_agrees(self.http, self.db) == self.rows


def _within(before, after):
    """`after` without the fields that are new since `before`."""
    if isinstance(before, dict) and isinstance(after, dict):
        return {name: _within(value, after.get(name)) for name, value in before.items()}
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return list(map(_within, before, after))
    return after
