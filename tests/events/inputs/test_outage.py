"""An input whose broker is down."""

import httpx
import pytest

from orderloom.roles.node import running_node
from tests.events.inputs.helpers import change, statuses
from tests.events.inputs.test_debezium import TOPIC, parcels, row
from tests.support.waiting import eventually


@pytest.mark.slow
async def test_it_shows_as_failing_with_its_cause_until_the_broker_is_back(
    their_nats, database_url
):
    app = parcels(their_nats.url)

    async def has(**wanted):
        status = (await statuses(runtime)).get("parcel")
        return status and all(getattr(status, name) == each for name, each in wanted.items())

    async with (
        app.connect(database_url=database_url, api_key="k") as runtime,
        running_node(runtime, drain=False),
        httpx.AsyncClient(transport=httpx.ASGITransport(app.asgi())) as client,
    ):
        await their_nats.send(TOPIC, change("u", 10, row(1, "new")))
        await eventually(lambda: has(applied=1, state="following"))
        their_nats.server.kill()
        await eventually(lambda: has(state="failing"), timeout=60)
        page = await client.get("http://localhost/console", headers={"Authorization": "Bearer k"})
        assert "The input parcel is failing" in page.text and "NATS" in page.text
        await their_nats.server.start()
        await eventually(lambda: has(state="following"), timeout=60)
