"""The commands of the page on backups, around a minute of work that the restore loses."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from redis.asyncio import Redis

from orderloom.db.embedded import binaries
from tests.support import needs
from tests.support.brokers import nats_server
from tests.support.processes import environment
from tests.support.stores import running_redis
from tests.support.waiting import eventually
from tests.test_docs import blocks

APP = """
from typing import Annotated
from pydantic import BaseModel
from orderloom import App, One
from orderloom.sinks import Redis

app = App()

class Cake(BaseModel):
    flavour: str

cake = app.flow("cake", details=Cake)

@cake.step
def bake(ctx):
    print("key", ctx.details.flavour, ctx.idempotency_key, flush=True)

@app.view
def cakes(details: Annotated[Cake, One(cake.Details)]) -> Cake:
    return details

app.sink(cakes, Redis("{redis}"))
"""


@pytest.mark.slow
async def test_a_dump_is_restored_and_all_else_follows_unaided(processes, new_database):
    folder, new_url = processes.folder, await new_database(empty=True)
    back_up, restore, check = blocks("docs/how-to/backups.md", "sh")
    programs = [str(Path(sys.executable).parent), str(next(binaries.installed()).folder)]

    async def type_in(lines):
        variables = environment(**processes.settings) | {"NEW_URL": new_url}
        variables["PATH"] = os.pathsep.join([*programs, variables["PATH"]])
        done = await asyncio.to_thread(
            subprocess.run, ["bash", "-ec", lines], cwd=folder, env=variables, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    async def order(server, flavour):
        async with server.client() as api:
            headers = {"Idempotency-Key": flavour}
            (await api.post("/api/orders", json={"flavour": flavour}, headers=headers)).json()
        return (await server.wait_for(rf"key {flavour} (\w+)"))[1]

    async def shows(server, *flavours):
        async def view_and_sink_do():
            async with server.client() as api:
                page = (await api.get("/api/views/cakes/rows")).json()
            assert page["fresh"] and {row["flavour"] for row in page["items"]} == set(flavours)
            copies = [await cache.get(key) for key in await cache.keys("cakes:*")]
            return {json.loads(copy)["flavour"] for copy in copies if copy} == set(flavours)

        await eventually(view_and_sink_do, 60)

    async with (
        nats_server(folder) as broker,
        running_redis(needs.program("redis-server"), folder / "redis") as redis,
        Redis.from_url(redis.url) as cache,
    ):
        (folder / "bakery.py").write_text(APP.format(redis=redis.url))
        processes.settings.update(app="bakery:app", broker_url=broker.url, node_timeout=3)
        server = await processes.serve()
        await order(server, "lemon")
        await shows(server, "lemon")
        await type_in(back_up)
        key = await order(server, "plum")
        await order(server, "lost")
        await shows(server, "lemon", "plum", "lost")
        await server.terminate()

        await type_in(restore)
        processes.settings["database_url"] = new_url
        server = await processes.serve()
        assert await order(server, "plum") == key
        await shows(server, "lemon", "plum")
        assert "cakes.redis" in await type_in(check)
