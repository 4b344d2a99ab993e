"""The dispatcher role."""

from orderloom.cluster.loops import in_background
from orderloom.cluster.nodes import Node
from orderloom.orders.dispatch.dispatcher import Dispatcher
from orderloom.roles.pruning import keep_pruning
from orderloom.runtime import Runtime


async def run(runtime: Runtime, node: Node) -> None:
    orders = runtime.orders
    async with (
        in_background(orders.bulk.keep_working(node.timeout)),
        in_background(keep_pruning(runtime)),
        in_background(orders.unclaimed.keep_tidy()),
    ):
        await Dispatcher(runtime.hot_db, runtime.wakeups, node, runtime.settings).run()
