"""Stores as a provider sets them up: small, with signed requests, or with rules for indexes."""

import asyncio

import pytest
from botocore.credentials import Credentials
from opensearchpy import AWSV4SignerAsyncAuth

from orderloom.sinks import OpenSearch, Redis
from tests.sinks.app import (
    json_rows,
    make_app,
    note,
    opensearch_rows,
    reaches,
    redis_rows,
    sink_status,
)
from tests.support.waiting import eventually
from tests.views.books import serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def with_sink(server):
    app = make_app()
    app.sink("notes", server)
    return app


async def fails_with(books, name, words):
    async def error():
        assert words in str((await sink_status(books, name)).error)
        return True

    await eventually(error, timeout=60)


@pytest.mark.parametrize("remedy", [("maxmemory", "1gb"), ("maxmemory", 0)])
async def test_a_redis_that_evicts_is_named_and_filled_only_once_it_has_room(
    database_url, redis_server, cache, remedy
):
    async def writes():
        return (await cache.info("commandstats"))["cmdstat_mset"]["calls"]

    async def is_equal():
        return await redis_rows(cache) == await json_rows(books)

    await cache.config_set("maxmemory-policy", "allkeys-lru")
    await cache.config_set("maxmemory", (await cache.info("memory"))["used_memory"] + 700_000)
    async with serving(with_sink(Redis(redis_server.url)), database_url) as books:
        await books.send(note("first"))
        await reaches(books, "notes.redis", "following")
        for batch in range(12):
            events = (note(f"n{batch}-{n}", "x" * 4000) for n in range(20))
            await books.runtime.log.append(list(events))
            await asyncio.sleep(0.1)
        await fails_with(books, "notes.redis", "evicts keys")
        before = await writes()
        await asyncio.sleep(2)
        assert await writes() == before
        assert (await sink_status(books, "notes.redis")).state == "failing"

        await cache.config_set(*remedy)
        await reaches(books, "notes.redis", "following")
        await eventually(is_equal)


async def test_opensearch_gets_signed_requests(database_url, opensearch):
    signatures = []

    class Noting(AWSV4SignerAsyncAuth):
        def __call__(self, **request):
            headers = super().__call__(**request)
            signatures.append(headers["Authorization"])
            return headers

    signer = Noting(Credentials("MADEUP", "made-up-secret"), "eu-west-1")
    server = OpenSearch(opensearch.url, http_auth=signer)
    async with serving(with_sink(server), database_url) as books:
        await reaches(books, "notes.opensearch", "following")
        await books.send(note("a"))
        assert list(await opensearch_rows(opensearch)) == ["a"]
    assert {each[:35] for each in signatures} == {"AWS4-HMAC-SHA256 Credential=MADEUP/"}


async def test_a_cluster_of_three_zones_says_what_it_wants_and_its_template_gives_it(
    database_url, opensearch
):
    async def put(path, body):
        (await opensearch.client.put(path, json=body)).raise_for_status()

    awareness = "cluster.routing.allocation.awareness"
    zones = {
        f"{awareness}.attributes": "zone",
        f"{awareness}.force.zone.values": "a,b,c",
        f"{awareness}.balance": True,
    }
    await put("/_cluster/settings", {"transient": zones})
    try:
        async with serving(with_sink(OpenSearch(opensearch.url)), database_url) as books:
            await fails_with(books, "notes.opensearch", "multiple of total awareness attributes")
            template = {"settings": {"number_of_replicas": 2}}
            await put(
                "/_index_template/zones", {"index_patterns": ["notes*"], "template": template}
            )
            # This one node is in no zone, and would get no shard.
            await put("/_cluster/settings", {"transient": {f"{awareness}.attributes": None}})
            await reaches(books, "notes.opensearch", "following")
        [index] = (await opensearch.client.get("/notes/_settings")).json().values()
        assert index["settings"]["index"]["number_of_replicas"] == "2"
    finally:
        await put("/_cluster/settings", {"transient": dict.fromkeys(zones)})
        await opensearch.client.delete("/_index_template/zones")
