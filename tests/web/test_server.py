"""The server under idle, stalled, large and forged requests."""

import asyncio
import json
import resource
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from orderloom import App, Entity
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving
from tests.support.processes import API_KEY, ORDERLOOM
from tests.support.waiting import eventually

BATCH = {"Content-Type": "application/cloudevents-batch+json"}
LARGE = bytes(range(251)) * 100_000
KEY = {"Authorization": f"Bearer {API_KEY}"}

APP = "tests.web.test_server:app"

app = App()


class Note(BaseModel):
    text: str = ""


notes = app.flow("notes", details=Note)
notes.step(name="file")(lambda ctx: None)


@app.source("page", types=["Page.v1"])
class Page(BaseModel):
    text: str


@app.export(Page)
async def every_page(db, keys, sample):
    for number in range(10_000):
        yield Entity(key=str(number), version=1, state=Page(text="x" * 50_000))


@app.source("row", types=["Row.v1"])
class Row(BaseModel):
    pass


@app.public_router.post("/hooks/paid")
async def take_webhook(request: Request) -> str:
    return (await request.body()).decode()


@app.public_router.post("/deadlock")
async def lose_a_deadlock() -> None:
    async with app.transaction() as db:
        await db.execute("DO $$ BEGIN RAISE deadlock_detected; END $$")


@app.public_router.get("/slow")
async def answer_slowly(seconds: float) -> None:
    await asyncio.sleep(seconds)


@app.public_router.get("/endless")
async def stream_for_ever() -> StreamingResponse:
    async def chunks():
        try:
            while True:
                yield b"x" * 100_000
                await asyncio.sleep(0)
        finally:
            ended_streams.append(True)

    return StreamingResponse(chunks())


ended_streams = []


@app.public_router.get("/large")
async def answer_at_length() -> Response:
    return Response(LARGE)


@pytest.fixture
def serve(database_url):
    @asynccontextmanager
    async def serve(served=app):
        with listen("127.0.0.1", 0) as listener:
            async with (
                served.connect(database_url=database_url, api_key=API_KEY),
                serving(served.asgi(), listener),
                httpx.AsyncClient(base_url=url_of(listener), headers=KEY, trust_env=False) as api,
            ):
                api.timeout = 60
                yield api

    return serve


async def connect(api, sent=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(str(api.base_url)).port)
    writer.write(sent)
    return reader, writer


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_KEY}\r\n\r\n".encode()


async def until_closed(reader):
    with suppress(ConnectionError):
        return await asyncio.wait_for(reader.read(), 60)


def event(type, number=0):
    attributes = {"specversion": "1.0", "id": str(number), "source": "test", "subject": "1"}
    return {**attributes, "type": type, "entityversion": 999, "data": {"text": "x" * 100}}


@pytest.mark.slow
async def test_a_public_route_needs_no_key_and_keeps_the_limits(serve):
    async with serve() as api:
        api.headers.clear()
        assert (await api.post("/hooks/paid", content="signed")).json() == "signed"
        assert (await api.post("/hooks/paid", content="x" * 600_000)).status_code == 413
        assert (await api.get("/api/orders")).status_code == 401


async def test_a_request_that_loses_a_deadlock_is_told_to_try_again(serve):
    async with serve() as api:
        answer = await api.post("/deadlock")
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")


@pytest.mark.slow
async def test_clients_that_stall_are_dropped_and_slow_answers_are_not(serve, monkeypatch):
    monkeypatch.setattr("orderloom.web.clients.TICK", 0.03)
    head = b"POST /hooks/paid HTTP/1.1\r\nContent-Length: 900\r\n\r\n"
    async with serve() as api:
        stalled = [await connect(api, sent) for sent in (b"", b"GET /healthz HT", head + b"x")]
        _, deaf = await connect(api, get("/endless"))
        assert (await api.get("/slow?seconds=1")).status_code == 200
        for reader, writer in stalled:
            assert not await until_closed(reader)
            writer.close()
        await eventually(lambda: ended_streams)
        deaf.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"GET / HTTP/1.1\r\nX: " + b"x" * 132_000, "headers are too long"),
        (get("/api/orders?flow=" + "x" * 66_000), "URL is over the limit"),
        (b"\0", "Invalid HTTP request"),
    ],
    ids=["headers", "url", "garbage"],
)
async def test_a_request_that_cannot_be_read_gets_a_problem_document(serve, sent, cause):
    async with serve() as api:
        reader, writer = await connect(api, sent)
        with closing(writer):
            head, _, body = (await until_closed(reader)).partition(b"\r\n\r\n")
    assert b" 400 " in head and b"application/problem+json" in head
    assert cause in json.loads(body)["detail"]


@pytest.mark.slow
async def test_a_full_server_drops_the_idle_and_then_says_that_it_is_busy(serve, monkeypatch):
    monkeypatch.setattr("orderloom.web.server.most_connections", lambda: 10)

    async def is_refused():
        answer = await api.get("/healthz")
        return answer.status_code == 503 and answer.headers["Retry-After"]

    with ExitStack() as stack:
        async with serve() as api:
            for _ in range(30):
                stack.enter_context(closing((await connect(api))[1]))
            assert not await is_refused()
            for _ in range(9):
                stack.enter_context(closing((await connect(api, get("/slow?seconds=2")))[1]))
            await eventually(is_refused)


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [("/api/orders", KEY, 413), ("/hooks/paid", {}, 413), ("/api/orders", {}, 401)],
)
async def test_a_client_that_sends_everything_first_reads_its_refusal(serve, path, headers, status):
    def post(url):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError) as refusal:
            direct.open(urllib.request.Request(url, b"x" * 20_000_000, headers))
        return json.load(refusal.value)["status"]

    async with serve() as api:
        assert await asyncio.to_thread(post, str(api.base_url.join(path))) == status


@pytest.mark.slow
async def test_stalled_exports_hold_few_connections_and_give_them_back(serve, db):
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"

    async def exports_again():
        async with api.stream("GET", "/api/sources/page/export") as answer:
            return answer.status_code == 200

    async with serve() as api:
        clients = [await connect(api, get("/api/sources/page/export")) for _ in range(40)]
        heads = [await reader.readuntil(b"\r\n\r\n") for reader, _ in clients]
        assert sum(b" 200 " in head for head in heads) == 8
        assert sum(b" 503 " in head and b"retry-after" in head for head in heads) == 32
        assert await db.fetchval(others) < 25
        for _, writer in clients:
            writer.transport.abort()
        await eventually(exports_again)


async def test_large_answers_that_nobody_reads_hold_bounded_memory(serve):
    async def is_answered_whole():
        return (await api.get("/large")).content == LARGE

    async with serve() as api:
        clients = [await connect(api, get("/large")) for _ in range(5)]
        heads = [await reader.readuntil(b"\r\n\r\n") for reader, _ in clients]
        assert sorted(head.split()[1] for head in heads) == [b"200"] * 2 + [b"503"] * 3
        assert (await api.get("/healthz")).status_code == 200
        for _, writer in clients:
            writer.transport.abort()
        await eventually(is_answered_whole)


async def test_events_that_orderloom_writes_cannot_be_posted(serve, db):
    capturing = App()
    capturing.cdc(capturing.source("row", types=["Row.v1"])(Row), table="rows", key="id")(dict)
    async with serve(capturing) as api:
        for name in ("notes.Progress.v1", "notes.Details.v7", "orderloom.Erased.v1", "Row.v1"):
            answer = await api.post(
                "/api/events", json=[event("Page.v1"), event(name)], headers=BATCH
            )
            assert (answer.status_code, name in answer.text) == (422, True)
            one = {"Content-Type": "application/cloudevents+json"}
            assert (await api.post("/api/events", json=event(name), headers=one)).status_code == 422
        assert await db.fetchval("SELECT count(*) FROM orderloom.outbox") == 0
        assert (await api.post("/api/events", json=[event("Page.v1")], headers=BATCH)).is_success


@pytest.mark.slow
async def test_orders_go_on_under_more_idle_connections_than_descriptors(processes):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *ORDERLOOM]
    server = processes.start("serve", "--port", 0, program=limited, app=APP)
    server.url = (await server.wait_for(r"Listening on (\S+)"))[1]
    async with server.client() as api:
        idle = [await connect(api) for _ in range(1100)]
        await api.put("/api/orders/1", json={})
        assert (await api.get("/api/orders/1?wait=30")).json()["status"] == "COMPLETE"
        for reader, writer in idle:
            await until_closed(reader)
            writer.close()
    assert "OSError" not in server.output and '"level": "error"' not in server.output


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
async def test_the_largest_requests_at_once_stay_within_bounds(processes):
    server = await processes.serve("web", app=APP)
    batch = json.dumps([event("Page.v1", number) for number in range(35_000)]).encode()
    order = json.dumps({"text": "x" * 500_000}).encode()
    assert len(batch) > 8_000_000

    async def post(path, body, headers=None):
        answer = await api.post(path, content=body, headers=headers)
        assert answer.is_success or (answer.status_code, answer.headers["Retry-After"]) == (
            503,
            "1",
        )
        return answer.is_success

    async with server.client() as api:
        assert any(await asyncio.gather(*(post("/api/events", batch, BATCH) for _ in range(16))))
        assert any(await asyncio.gather(*(post("/api/orders", order) for _ in range(200))))
        assert await post("/api/events", batch, BATCH)
        (await api.get("/api/orders?limit=500")).raise_for_status()
    status = Path(f"/proc/{server.pid_of('web')}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0])
    print(f"The peak was {peak // 1024} MiB")
    assert peak < 400 * 1024
