"""Takes one safeguard out of the engine, to show that the checker then finds violations."""

import os

from orderloom.cluster.nodes import Node
from orderloom.db.functions import with_installed_names
from orderloom.orders.client import naming
from orderloom.orders.dispatch.sharing import Circle

SAFEGUARDS = ["fence", "retries", "fairness", "naming"]
WITHOUT = os.environ.get("ORDERLOOM_CHAOS_WITHOUT")


def sabotage_process():
    if WITHOUT == "fence":
        Node.holds_lease = lambda self, node_id: bool(node_id)
    if WITHOUT == "naming":
        naming.id_after = lambda *_: naming.new_id()
    if WITHOUT == "fairness":
        choose = Circle.choose
        Circle.choose = lambda self, held: choose(
            self, lambda name: held(name) + 10**6 * (name == "sale")
        )


async def take_the_fence_out(connection):
    guarded = await connection.fetchval(
        "SELECT pg_get_functiondef($1::text::regproc)", with_installed_names("orderloom.save")
    )
    guard = "AND o.fence = t.fence AND o.version + o.version_offset = t.version"
    unguarded = guarded.replace(guard, "")
    assert unguarded != guarded
    await connection.execute(unguarded.replace("o.fence,", "t.fence,"))
