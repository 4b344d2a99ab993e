"""The processor role."""

from orderloom.cluster.loops import in_background
from orderloom.cluster.nodes import Node
from orderloom.db.pool import Database
from orderloom.orders.client.fit import missing_versions
from orderloom.orders.dispatch.stranded import flows_of_processors
from orderloom.orders.execution.processor import Processor
from orderloom.orders.schedules.scheduler import Scheduler
from orderloom.orders.schedules.ticks import Ticks
from orderloom.runtime import Runtime
from orderloom.telemetry.logs import log


async def run(runtime: Runtime, node: Node) -> None:
    app, settings = runtime.app, runtime.settings
    others = await flows_of_processors(runtime.db) - set(app.flows.names)
    for problem in await missing_versions(runtime.db, app.flows, others):
        log.warning(problem)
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
