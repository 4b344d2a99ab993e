"""The projector role."""

from orderloom.db.nodes import Node
from orderloom.runtime import Runtime


async def run(runtime: Runtime, node: Node) -> None:
    await runtime.views.project(node.name)
