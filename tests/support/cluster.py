"""Several real processes on the scripted app, and what their steps say that they did."""

from contextlib import asynccontextmanager

from tests.support import scripted
from tests.support.paths import ORDER_PATHS, STEP_PATHS, paths_of
from tests.support.waiting import eventually

NODE_TIMEOUT = 3


class Cluster:
    def __init__(self, processes, runtime):
        self.processes = processes
        self.orders = runtime.orders
        self.db = runtime.db
        processes.settings.update(app=scripted.APP, node_timeout=NODE_TIMEOUT)

    @classmethod
    @asynccontextmanager
    async def open(cls, processes):
        url = processes.settings["database_url"]
        async with scripted.app.connect(database_url=url) as runtime:
            await runtime.db.execute(scripted.TABLE)
            yield cls(processes, runtime)

    async def submit(self, order_id, do=None, flow=scripted.saga):
        await flow.submit({"do": do or {}}, id=order_id)
        return order_id

    def open_gate(self, name="gate"):
        (self.processes.folder / name).touch()

    async def effects(self, order_id, moment="done"):
        rows = await self.db.fetch(
            "SELECT work, step FROM effects WHERE order_id = $1 AND moment = $2 ORDER BY id",
            order_id,
            moment,
        )
        return [f"{row['work']} {row['step']}" for row in rows]

    async def has_begun(self, order_id, what):
        async def begun():
            return what in await self.effects(order_id, "began")

        await eventually(begun)

    async def ended(self, order_id, timeout=60):
        """The order once it has ended, which it must have done on a legal path."""

        async def has_ended():
            order = await self.orders.get(order_id, wait=1)
            return order if order.status.ended else None

        order = await eventually(has_ended, timeout)
        audit = (await self.orders.audit(order_id)).items
        order_path, step_paths = paths_of((entry.step, entry.status) for entry in audit)
        assert order_path in ORDER_PATHS
        assert all(path in STEP_PATHS for path in step_paths.values())
        return order

    @asynccontextmanager
    async def supervised(self, count, **settings):
        """Keep this many processors running."""
        server = self.processes.start("serve", "--only=processor", "--processes", count, **settings)
        try:
            yield
        finally:
            server.kill()
