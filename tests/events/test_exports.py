import asyncio
import json
import subprocess

import httpx
import pytest
from pydantic import BaseModel

from orderloom import App, Entity, Invalid
from orderloom.events.sources.exports import Export
from orderloom.events.sources.snapshots import Snapshot, write_snapshot
from orderloom.settings import Settings
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving
from tests.events.helpers import NOON, event, keys
from tests.support.api import api_client
from tests.support.processes import ORDERLOOM, environment
from tests.support.waiting import eventually

app = App()


@app.source("item", types=["ItemChanged.v1"])
class Item(BaseModel):
    name: str


@app.source("elsewhere", types=["Elsewhere.v1"])
class Elsewhere(BaseModel):
    pass


@app.export(Item)
async def items(db):
    yield Entity("model", 1, Item(name='Zoë\n"count"\u2028'), NOON)
    yield Entity("deleted", 2, None)
    yield Entity("dict", 3, {"name": "d", "undeclared": "secret"})
    yield Entity("text", 4, await db.fetchval("""SELECT E'{\\n"name": "t"}'"""))


source = app.sources.of(Item)

large = App()
large.source("item", types=["ItemChanged.v1"])(Item)
large.export(Item)(lambda: (Entity(key, 1, Item(name="x" * 1000)) for key in range(2000)))


def export_of(function, **settings):
    return Export(source, function).under(Settings.load(**settings))


async def snapshot_of(export, runtime):
    return b"".join([chunk async for chunk in write_snapshot(export, runtime.db, runtime.log)])


@pytest.mark.slow
async def test_the_command_and_the_route_give_a_snapshot_that_reads_back(processes, tmp_path):
    settings = {"database_url": processes.settings["database_url"], "api_key": "key"}
    async with (
        app.connect(**settings) as runtime,
        api_client(app, "key", under="/api/sources") as api,
    ):
        await runtime.log.append([event("a"), event("b")])
        identity = (await runtime.log.bounds()).identity
        printed = await processes.run("export", "item", app=f"{__name__}:app")
        for text in (printed.stdout, (await api.get("/item/export")).text):
            (tmp_path / "items.jsonl").write_text(text)
            snapshot = Snapshot(tmp_path / "items.jsonl")
            header = snapshot.header
            assert (header.source, header.log, header.offsets) == ("item", identity, {0: 2})
            assert len(list(snapshot.events())) == 4 and "secret" not in text
            assert [(e.key, e.version, e.time, source.decode(e)) for e in snapshot.events()] == [
                ("model", 1, NOON, Item(name='Zoë\n"count"\u2028')),
                ("deleted", 2, None, None),
                ("dict", 3, None, Item(name="d")),
                ("text", 4, None, Item(name="t")),
            ]
        for name, remedy in (("elsewhere", "@app.export(Elsewhere)"), ("nothing", "item")):
            answer = await api.get(f"/{name}/export")
            assert answer.status_code == 404 and remedy in answer.json()["detail"]


@pytest.mark.slow
async def test_the_command_prints_all_to_a_slow_reader_though_python_is_unbuffered(database_url):
    env = environment(database_url=database_url, app=f"{__name__}:large")
    command = await asyncio.create_subprocess_exec(
        *ORDERLOOM, "export", "item", env=env | {"PYTHONUNBUFFERED": "1"}, stdout=subprocess.PIPE
    )
    header = await command.stdout.readline()
    await asyncio.sleep(1)
    rest, _ = await command.communicate()
    assert (command.returncode, len((header + rest).splitlines())) == (0, 2002)


async def test_a_download_that_is_abandoned_frees_its_snapshot(database_url):
    endless = App()
    endless.source("item", types=["ItemChanged.v1"])(Item)

    @endless.export(Item)
    async def without_end(db):
        async for (key,) in db.cursor("SELECT generate_series(1, 1e12)::text"):
            yield Entity(key, 1, Item(name="x" * 1000))

    async def snapshots():
        return await runtime.db.fetchval(
            """SELECT count(*) FROM pg_stat_activity
               WHERE datname = current_database() AND query LIKE 'SELECT generate_series%'"""
        )

    async def freed():
        return await snapshots() == 0

    with listen("127.0.0.1", 0) as listener:
        async with (
            endless.connect(database_url=database_url, api_key="key") as runtime,
            serving(endless.asgi(), listener),
            httpx.AsyncClient(headers={"Authorization": "Bearer key"}, trust_env=False) as api,
        ):
            async with api.stream("GET", f"{url_of(listener)}/api/sources/item/export", timeout=60):
                assert await snapshots() == 1
            await eventually(freed)


async def test_a_file_that_is_cut_anywhere_or_tampered_with_is_refused(local, tmp_path):
    whole = await snapshot_of(app.sources.export_of(source, local.settings), local)
    header, first, *rest = whole.splitlines(keepends=True)
    broken = [whole[:length] for length in range(len(whole) - 1)]
    broken += [b"".join([header, *rest]), b"".join([first, *rest]), whole + whole]
    broken += [whole.replace(b'"version":1', b'"version":"one"'), b"\xff\xfe" * 50]
    file = tmp_path / "items.jsonl"
    for text in broken:
        file.write_bytes(text)
        with pytest.raises(Invalid, match="orderloom export"):
            list(Snapshot(file).events())
    with pytest.raises(Invalid, match="Cannot read"):
        list(Snapshot(tmp_path / "missing").events())


async def test_the_log_is_read_before_the_snapshot_opens_and_the_snapshot_stands_still(local):
    async def racing(db):
        for key in keys(2):
            yield Entity(key, await db.fetchval("SELECT count(*) FROM orderloom.log"), None)
            await local.log.append([event(key)])

    lines = (await snapshot_of(export_of(racing), local)).splitlines()
    header, first, second, _ = map(json.loads, lines)
    assert (header["offsets"], first["version"], second["version"]) == ({"0": 0}, 0, 0)


async def test_keys_and_samples_work_whether_or_not_the_function_takes_them(db):
    asked = []

    def plain():
        yield from ((number, 1, None) for number in range(1200))

    async def selective(connection, keys, sample):
        asked.append((keys, sample))
        for key in keys or range(sample):
            yield Entity(key, 1, None)

    for function in (plain, selective):
        export = export_of(function)
        assert [each.key async for each in export.events(db, keys=["5", "1100"])] == ["5", "1100"]
        assert len({each.key async for each in export.sample(db, 30)}) == 30
    assert asked == [(["5", "1100"], None), (None, 30)]
    assert max([int(each.key) async for each in export_of(plain).sample(db, 100)]) > 600
