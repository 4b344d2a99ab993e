import json

import pytest
from pydantic_core import to_jsonable_python

from tests.sinks.app import opensearch_rows, redis_rows
from tests.support import northwind
from tests.support.northwind import VIEW
from tests.support.waiting import eventually
from tests.views.books import connected


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_northwind_ends_equal_in_every_store_whatever_is_killed(
    processes, database_url, opensearch, redis_server, cache, monkeypatch
):
    monkeypatch.setenv("NORTHWIND_OPENSEARCH", opensearch.url)
    monkeypatch.setenv("NORTHWIND_REDIS", redis_server.url)
    processes.settings |= {"app": "tests.sinks.northwind:app", "node_timeout": 2}
    events = northwind.shuffled_events()
    portions = (events[n::6] for n in range(6))

    async with connected(northwind.make_app(), database_url) as books:

        async def send_a_portion():
            """Returns while the sinks are still being given its rows."""
            await books.runtime.log.append(next(portions))
            await eventually(books.views.caught_up, timeout=90, every=0.01)

        async def are_fed_by(name):
            sinks = await books.views.sinks.statuses()
            return [(each.holder, each.state) for each in sinks] == [(name, "following")] * 2

        killed = await processes.serve("projector", "--node", "killed")
        await eventually(lambda: are_fed_by("killed"), timeout=90)
        await send_a_portion()
        killed.kill()

        frozen = await processes.serve("projector", "--node", "frozen")
        await eventually(lambda: are_fed_by("frozen"), timeout=90)
        await send_a_portion()
        frozen.freeze()
        last = await processes.serve("web,projector", "--node", "last")
        await eventually(lambda: are_fed_by("last"), timeout=90)
        await cache.save()
        await send_a_portion()
        frozen.thaw()

        redis_server.kill()
        await send_a_portion()
        await redis_server.start()
        await cache.connection_pool.disconnect()
        opensearch.kill()
        await send_a_portion()
        async with last.client() as client:
            page = (await client.get(f"/api/views/{VIEW}/rows?q=futterkiste")).json()
        assert page["searched_in"] == "postgresql" and page["items"]
        await opensearch.start()
        await send_a_portion()

        expected = {row["key"]: row for row in await northwind.joined_rows(books.db)}
        assert await books.rows(VIEW) == expected and len(expected) == 830
        as_json = to_jsonable_python(await books.rows(VIEW))

        async def are_equal():
            assert await redis_rows(cache, VIEW) == as_json
            assert await opensearch_rows(opensearch, VIEW) == as_json
            return True

        await eventually(are_equal, timeout=120, every=0.5)
    listed = json.loads((await processes.run("sinks", "list", "--json")).stdout)["items"]
    assert [(each["target"], each["dead_letters"]) for each in listed] == [
        ("opensearch", 0),
        ("redis", 0),
    ]
