"""What the console says of work that waits, or that was tried again."""

import pytest
from pydantic import BaseModel

from orderloom import App, Reject
from orderloom.orders.dispatch.usage import list_limits
from orderloom.testing import harness
from tests.reactions.app import make_app, publish
from tests.support.waiting import eventually


class Nothing(BaseModel): ...


async def test_a_limit_says_how_long_its_queue_will_take(postgres):
    app = App()
    flow = app.flow("sync", details=Nothing)
    flow.step(name="send", limit=app.limit("erp", per_second=0.001))(lambda ctx: None)
    async with harness(app, server_url=postgres) as engine:
        for _ in range(4):
            await flow.submit({})

        async def queued():
            [limit] = await list_limits(engine.db, app.flows.limits)
            return limit.waiting == 3 and limit

        assert (await eventually(queued)).clears_in_seconds == 3000


@pytest.mark.slow
async def test_a_reaction_counts_a_retried_event_and_not_a_discarded_one(postgres):
    (app, _, Person), broken = make_app(), True

    @app.on(Person)
    async def greet(ctx):
        if broken:
            raise Reject("no")

    async with harness(app, server_url=postgres) as engine:
        await publish(app, "a", 1)
        await publish(app, "b", 1)
        await engine.run_until_idle()
        subscriptions = engine.runtime.subscriptions
        first, second = (await subscriptions.dead_letters.page()).items
        await subscriptions.dead_letters.retry(first.id)
        broken = False
        await subscriptions.dead_letters.retry(first.id)
        await subscriptions.dead_letters.discard(second.id)
        [status] = await subscriptions.statuses("reaction")
    assert (status.applied, status.dead_letters) == (1, 0)
