"""What the log has to know of an app before that app's relays and views go to work."""

from orderloom.cluster.loops import until_done
from orderloom.runtime import Runtime


async def declare_app(runtime: Runtime) -> None:
    async def declare() -> None:
        await runtime.log.declare(runtime.app.sources.type_rules())
        await runtime.inputs.announce()
        await runtime.backfills.declare()

    await until_done("declaring", declare)
