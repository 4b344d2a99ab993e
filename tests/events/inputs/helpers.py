"""Running inputs in a test, and seeing what they have done."""

import json
from contextlib import asynccontextmanager

from orderloom.events.sources.epochs import MARKERS
from orderloom.roles.node import running_node
from tests.events.helpers import everything, newest
from tests.support.waiting import eventually


@asynccontextmanager
async def running(app, database_url, roles=("relay",), **settings):
    async with (
        app.connect(database_url=database_url, **settings) as runtime,
        running_node(runtime, roles),
    ):
        yield runtime


async def statuses(runtime):
    return {each.name: each for each in await runtime.inputs.statuses()}


async def caught_up(runtime):
    """Wait until every input, which has to be direct, has all that was sent by now."""
    now = await runtime.db.now()

    async def has_all():
        found = await statuses(runtime)
        assert found.keys() == runtime.app.producers.inputs.keys()
        assert [each.stopped for each in found.values() if each.stopped] == []
        return all(each.as_of and each.as_of > now for each in found.values())

    await eventually(has_all, timeout=60)


async def states(runtime, event_type=None):
    events = await everything(runtime.log)
    return newest([e for e in events if event_type in (None, e.type) or e.type in MARKERS])


async def dead_letters(runtime):
    return (await runtime.subscriptions.dead_letters.page(limit=500)).items


def change(op, lsn, after=None, before=None, *, time=None, **source):
    """As the connector writes it with schemas turned off."""
    time = 1_700_000_000_000 + lsn if time is None else time
    source = {"connector": "postgresql", "ts_ms": time, "lsn": lsn, "snapshot": "false", **source}
    return json.dumps({"op": op, "before": before, "after": after, "source": source, "ts_ms": time})
