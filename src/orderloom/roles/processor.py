"""The processor role."""

from orderloom.cluster.loops import in_background
from orderloom.cluster.nodes import Node
from orderloom.db.pool import Database
from orderloom.orders.dispatch.stranded import name_missing_versions
from orderloom.orders.execution.processor import Processor
from orderloom.orders.schedules.scheduler import Scheduler
from orderloom.orders.schedules.ticks import Ticks
from orderloom.runtime import Runtime


async def run(runtime: Runtime, node: Node) -> None:
    app, settings = runtime.app, runtime.settings
    await name_missing_versions(runtime.db, [flow.plan_id for flow in app.flows], app.flows.names)
    async with (
        app.dependencies() as deps,
        Database.open(runtime.db.url, settings.pool_size, hot=True) as step_db,
    ):
        processor = Processor(
            app.flows, runtime.hot_db, step_db, runtime.wakeups, node, deps, settings.poll_interval
        )
        ticks = Ticks(app.flows, runtime.orders, deps, node.timeout)
        scheduler = Scheduler(
            app.schedules, app.flows.names, ticks, runtime.db, runtime.wakeups, node
        )
        # Schedules share the steps' slots, so that a call of either kind can run alone.
        async with node.quarantine(processor.slots), in_background(scheduler.run()):
            await processor.run()
