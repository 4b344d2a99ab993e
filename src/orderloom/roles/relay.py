"""The relay role: everything that puts this database's events on the log, and keeps that tidy."""

import asyncio

from orderloom.cluster.loops import keep_running
from orderloom.cluster.nodes import Node
from orderloom.events.producers.cdc.reader import CaptureReader
from orderloom.roles.declaring import declare_app
from orderloom.roles.pruning import log_retention
from orderloom.runtime import Runtime


async def run(runtime: Runtime, node: Node) -> None:
    await declare_app(runtime)
    async with asyncio.TaskGroup() as group:
        group.create_task(runtime.new_relay().run(runtime.hot_db))
        group.create_task(runtime.inputs.run(node.name))
        group.create_task(runtime.backfills.work())
        if captures := runtime.app.producers.captures:
            group.create_task(
                CaptureReader(
                    captures, runtime.db, runtime.log, runtime.backfills.herald, runtime.settings
                ).run()
            )
        group.create_task(_keep_compact(runtime))


async def _keep_compact(runtime: Runtime) -> None:
    async def compact() -> None:
        retention = log_retention(runtime)
        await runtime.log.compact(retention)
        await asyncio.sleep(min(max(retention / 10, 1), 60))

    await keep_running("compaction", compact)
