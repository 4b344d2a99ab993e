"""The engine's side of the exchanges that the TypeScript package's tests read too."""

import json
import socket
import threading
from datetime import timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import BaseModel
from standardwebhooks.webhooks import Webhook

from orderloom import App, Misconfigured, RetryPolicy
from orderloom.testing import harness
from tests.support.processes import ROOT

EXAMPLES = json.loads((ROOT / "typescript/test/exchanges.json").read_bytes())
SECRET, EXCHANGES = EXAMPLES["secret"], EXAMPLES["exchanges"]
PARCEL = EXCHANGES["succeeds"]["call"]["input"]


class Parcel(BaseModel):
    to: str
    kilos: Decimal


class Label(BaseModel):
    code: str


@pytest.fixture
def service():
    """Gives its `answers` in turn, and notes the `calls` whose signature is right."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.calls.append(Webhook(SECRET).verify(body, dict(self.headers)))
            answer = server.answers.pop(0)
            self.send_response(answer["status"])
            for header in answer.get("headers", {}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.get("raw") or json.dumps(answer.get("body")).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}/steps"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def parcels(url, **options):
    app = App()
    flow = app.flow("parcel", details=Parcel)
    options = {"result": Label, "undo": True, "retry": RetryPolicy(attempts=1)} | options
    label = flow.remote("label", url=url, secret=SECRET, **options)
    flow.step(name="ship", expose=True)(lambda ctx: ctx.result(label).code)
    return app, flow


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "failure"),
    [
        (["succeeds"], None),
        (["is busy", "succeeds"], None),
        (["rejects", "is undone without a result"], ("rejected", "too heavy")),
        (["fails", "is undone without a result"], ("error", None)),
        (["succeeds", "is undone"], ("rejected", "the test made ship fail")),
    ],
)
async def test_the_example_exchanges(postgres, service, names, failure):
    app, flow = parcels(service.url)
    service.answers = [EXCHANGES[name]["answer"] for name in names]
    async with harness(app, server_url=postgres) as engine:
        if "is undone" in names:
            engine.fail("ship")
        await flow.submit(PARCEL, id="order-1")
        await engine.advance(80)
        assert len(service.calls) == (1 if "is busy" in names else len(names))
        await engine.advance(timedelta(minutes=20))
        order = await app.get("order-1")
    assert service.calls == [EXCHANGES[name]["call"] for name in names]
    assert (order.failure and (order.failure.reason, order.failure.message)) == failure
    assert order.steps[1].result == (None if failure else "L-1")


@pytest.mark.slow
async def test_any_other_answer_is_a_failed_attempt(postgres, service):
    odd = {
        "HTTP 307": {"status": 307, "headers": {"Location": service.url}},
        "HTTP 429": {"status": 429, "headers": {"Retry-After": "soon"}},
        "HTTP 422": {"status": 422, "body": {"detail": "a secret"}},
        "HTTP 201": {"status": 201, "body": {"result": {"code": "L-1"}}},
        "the body is not": {"status": 200, "raw": b"<html>Sign in</html>"},
        "code: Field required": {"status": 200, "body": {"result": {"a secret": 1}}},
        "over 1 MiB": {"status": 200, "body": {"result": {"code": "x" * 1_100_000}}},
    }
    app, flow = parcels(service.url, undo=False, input=lambda ctx: {"for": ctx.order_id})
    async with harness(app, server_url=postgres) as engine:
        for number, (cause, answer) in enumerate(odd.items()):
            service.answers = [answer]
            await flow.submit(PARCEL, id=str(number))
            await engine.run_until_idle()
            assert (await app.get(str(number))).failure.reason == "error"
            trail = str(await engine.audit(str(number)))
            assert cause in trail and "a secret" not in trail
    assert [call["input"] for call in service.calls] == [{"for": str(n)} for n in range(len(odd))]


async def test_the_step_s_timeout_ends_a_call_that_is_never_answered(postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        app, flow = parcels(f"http://127.0.0.1:{silent.getsockname()[1]}", undo=False, timeout=0.3)
        async with harness(app, server_url=postgres) as engine:
            order = await flow.submit(PARCEL)
            await engine.run_until_idle()
            assert (await app.get(order.id)).failure.reason == "timeout"


@pytest.mark.parametrize(
    "wrong",
    [
        {"secret": ""},
        {"secret": "hunter2"},
        {"secret": "whsec_"},
        {"url": "labels.example/steps"},
        {"transactional": True},
    ],
)
def test_a_wrong_option_is_refused_by_name(wrong):
    flow = App().flow("parcel", details=Parcel)
    with pytest.raises(Misconfigured, match=next(iter(wrong))):
        flow.remote("label", **{"url": "http://127.0.0.1:1", "secret": SECRET} | wrong)
