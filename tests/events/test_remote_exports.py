import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import pytest
from pydantic import BaseModel

from orderloom import App, Entity, Invalid, Misconfigured
from orderloom.events.sources.exports import ExportFailed
from orderloom.events.sources.snapshots import Snapshot, write_snapshot
from orderloom.settings import Settings
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving

KEYS = [f'{number}, é&"' for number in range(400)]
HEADER = b'{"snapshot":1,"source":"item","log":"a","offsets":{},"taken_at":"2024-01-01T00:00Z"}\n'
ENTITY = b'{"key":"a","version":1,"type":"ItemChanged.v1","data":{"name":"A"}}\n'


class Item(BaseModel):
    name: str


def export_at(url, **settings):
    consumer = App()
    consumer.source("item", types=["ItemChanged.v1"], export_url=url)(Item)
    return consumer.sources.export_named("item", Settings.load(**settings))


@pytest.fixture
async def producer(database_url):
    app = App()
    app.source("item", types=["ItemChanged.v1"])(Item)
    app.asked = []

    @app.export(Item)
    async def items(keys, sample):
        app.asked.append(sample or len(keys or ()))
        for key in keys or KEYS:
            yield Entity(key, 3, Item(name=key))

    with listen("127.0.0.1", 0) as listener:
        async with (
            app.connect(database_url=database_url, api_key="key") as app.opened,
            serving(app.asgi(), listener),
        ):
            app.url = url_of(listener)
            yield app


@asynccontextmanager
async def answering(answer):
    """A server whose `answer(request line)` gives a status and a body, or None for silence."""

    async def serve(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        if answered := answer(request.splitlines()[0]):
            writer.write(b"HTTP/1.1 %d X\r\nConnection: close\r\n\r\n%b" % answered)
        else:
            await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.slow
async def test_another_services_export_gives_all_some_keys_or_a_sample(producer, tmp_path):
    export, runtime = export_at(producer.url, export_key='{"item": "key"}'), producer.opened

    assert len({each.key async for each in export.sample(None, 7)}) == 7
    assert [each.key async for each in export.events(None, keys=KEYS[:300])] == KEYS[:300]
    assert producer.asked[0] == 7 and sum(producer.asked[1:]) == 300 and len(producer.asked) > 2

    file = tmp_path / "items.jsonl"
    file.write_bytes(b"".join([c async for c in write_snapshot(export, runtime.db, runtime.log)]))
    read = [(each.key, each.version, json.loads(each.data)) for each in Snapshot(file).events()]
    assert read == [(key, 3, {"name": key}) for key in KEYS]


async def test_a_part_of_an_export_is_no_snapshot(producer, tmp_path):
    async with httpx.AsyncClient(headers={"Authorization": "Bearer key"}, trust_env=False) as api:
        route = f"{producer.url}/api/sources/item/export"
        (tmp_path / "part").write_text((await api.get(route, params={"sample": 2})).text)
        assert (await api.get(route, params={"keys": "a,b"})).status_code == 422
    with pytest.raises(Invalid, match="only a part"):
        _ = Snapshot(tmp_path / "part").header


@pytest.mark.parametrize("key", [None, "wrong", '{"another source": "key"}'])
async def test_a_refused_key_names_the_setting(producer, key):
    with pytest.raises(ExportFailed, match=r"HTTP 401.*ORDERLOOM_EXPORT_KEY"):
        await anext(export_at(producer.url, export_key=key).sample(None, 1))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, r"is away \(ReadTimeout"),
        ((503, b""), r"is away \(HTTP 503"),
        ((200, HEADER + ENTITY), "cut short"),
        ((200, b"<html>Sign in</html>"), "no whole export"),
    ],
)
async def test_a_service_that_is_away_or_breaks_off_is_said_to(answer, cause):
    async with answering(lambda _: answer) as url:
        export = export_at(url, export_timeout=60 if answer else 0.3)
        with pytest.raises(ExportFailed, match=cause):
            await anext(export.sample(None, 1))
    with pytest.raises(ExportFailed, match=f"item, at {url}/api/sources/item/export, is away"):
        await anext(export.sample(None, 1))


async def test_a_service_that_only_gives_its_whole_export_is_asked_for_it_once():
    asked = []

    def answer(request):
        asked.append(request)
        return (422, b"") if b"?" in request else (200, HEADER + ENTITY + b'{"count":1}\n')

    async with answering(answer) as url:
        assert [e.key async for e in export_at(url).events(None, keys=[*KEYS, "a"])] == ["a"]
    assert len(asked) == 2


def test_an_address_that_is_not_http_or_holds_a_password_is_refused():
    for url in ("customers.example", "https://user:secret@customers.example"):
        with pytest.raises(Misconfigured, match="export_url") as refusal:
            export_at(url)
        assert "secret" not in str(refusal.value)
