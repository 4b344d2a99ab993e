"""Users' functions that kill or hold their process take down nothing else."""

import asyncio
import os
import signal
from contextlib import suppress

import pytest

from orderloom import Conflict
from orderloom.orders.client.filters import OrderFilter
from tests.calls import fatal
from tests.events.inputs.conftest import their_nats  # noqa: F401
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

HEALTHY = [f"note-{number}" for number in range(5)]


class Server:
    def __init__(self, process, api, folder):
        self.process, self.api, self.folder = process, api, folder

    async def get(self, path):
        return (await self.api.get(f"/api/{path}")).raise_for_status().json()

    async def place(self, *texts):
        for text in texts:
            path = f"/api/orders/{text.replace(' ', '-')}"
            (await self.api.put(path, json={"text": text})).raise_for_status()

    async def complete(self, *texts):
        await self.place(*texts)
        for text in texts:
            order = await self.get(f"orders/{text.replace(' ', '-')}?wait=30")
            assert (order["status"], order["steps"][0]["attempts"]) == ("COMPLETE", 1)

    async def letters(self):
        return (await self.get("dead-letters"))["items"]

    async def rows(self, view):
        return {row["text"] for row in (await self.get(f"views/{view}/rows"))["items"]}

    def calls(self, text, place):
        file = self.folder / "calls"
        return file.read_text().splitlines().count(f"{place}: {text}") if file.exists() else 0

    async def has_done(self, texts):
        async def check():
            assert set(texts) <= await self.rows("fragile") & await self.rows("sturdy")
            return all(self.calls(text, place) for text in texts for place in ("reaction", "sink"))

        await eventually(check, 90)


@pytest.fixture
async def serve(processes):
    servers = []

    async def start(**settings):
        process = await processes.serve(None, **{"app": fatal.APP, "node_timeout": 2} | settings)
        servers.append(Server(process, process.client(), processes.folder))
        return servers[-1]

    yield start
    for server in servers:
        await server.api.aclose()


@pytest.mark.parametrize("place", ["reaction", "sink", "view"])
async def test_it_becomes_a_dead_letter_and_nothing_else_is_blamed(serve, place):
    server = await serve()
    await server.complete(*HEALTHY[:2], f"kill {place}", *HEALTHY[2:])
    await eventually(server.letters, 120)
    await server.complete("later")
    await server.has_done([*HEALTHY, "later"])
    [letter] = await server.letters()
    assert "killed its process again and again" in letter["cause"] and "kill-" in str(letter)
    assert server.calls(f"kill {place}", place) <= 6

    # A retry that comes too early costs only the process that follows the log.
    retry, web = f"/api/dead-letters/{letter['id']}/retry", server.process.pid_of("web")
    if place != "sink":
        assert (await server.api.post(retry)).status_code == 503
        await server.complete("after the retry")
        assert server.process.pid_of("web") == web

    (server.folder / "mended").touch()

    async def is_mended():
        await server.api.post(retry)
        return not await server.letters()

    await eventually(is_mended)


async def test_so_does_an_inputs_message(serve, their_nats):  # noqa: F811
    for text in ("before", "kill input", "after"):
        await their_nats.send("payments", text)
    server = await serve(test_input_url=their_nats.url)
    [letter] = await eventually(server.letters, 120)
    assert "killed its process again and again" in letter["cause"]
    assert server.calls("after", "input") and server.calls("kill input", "input") <= 6


async def test_an_undo_waits_for_an_operator(serve, database_url):
    server = await serve()
    async with fatal.app.connect(database_url=database_url):
        await fatal.noting.submit({"text": "kill undo"}, id="fatal")

        async def is_set_aside():
            order = await fatal.app.get("fatal")
            return order.needs_attention and order.waiting_until is None

        await eventually(is_set_aside, 120)
        await asyncio.sleep(4)
        assert server.calls("kill undo", "undo") <= 6
        (server.folder / "mended").touch()
        await fatal.app.retry("fatal")

        async def has_failed():
            return (await fatal.app.get("fatal")).status == "FAILED"

        await eventually(has_failed)


@pytest.mark.parametrize("fault", ["kill", "loop", "exit"])
async def test_a_validator_sets_its_order_aside_until_a_retry(serve, database_url, fault):
    app, text = fatal.strict_app, f"{fault} validator"
    async with app.connect(database_url=database_url):
        for each in ("before", text, "after"):
            await fatal.strict_2.submit({"text": each}, id=each)
            await app.signal(each, "go")
        server = await serve(app=f"{fatal.__name__}:strict_app", test_models=True)

        async def is_set_aside():
            return (await app.get(text)).needs_attention

        await eventually(is_set_aside, 120)
        for each in ("before", "after"):
            assert (await app.get(each, wait=30)).status == "COMPLETE"
        assert server.calls(text, "validator") <= (6 if fault == "kill" else 1)

        (server.folder / "mended").touch()

        async def completes():
            if (order := await app.get(text)).needs_attention:
                with suppress(Conflict):
                    await app.retry(text)
            return order.status == "COMPLETE"

        await eventually(completes)


async def test_orders_of_one_flow_do_not_wait_for_the_validators_of_another(serve, database_url):
    app, texts = fatal.strict_app, [f"loop validator {number}" for number in range(20)]
    async with app.connect(database_url=database_url):
        for text in texts:
            await fatal.strict_2.submit({"text": text})
        await fatal.lenient.submit({"text": "first"}, id="first")
        server = await serve(app=f"{fatal.__name__}:strict_app", test_models=True)
        assert (await app.get("first", wait=30)).status == "COMPLETE"
        await fatal.lenient.submit({"text": "later"}, id="later")
        assert (await app.get("later", wait=30)).status == "COMPLETE"
        assert 0 < sum(server.calls(text, "validator") for text in texts) < len(texts)
        (server.folder / "mended").touch()


async def test_orders_that_stall_behind_validators_are_not_read_twice(serve, database_url):
    app, texts = fatal.strict_app, [f"loop validator {number}" for number in range(8)]
    async with app.connect(database_url=database_url):
        for text in texts:
            await fatal.strict_2.submit({"text": text}, id=text)
        server = await serve(app=f"{fatal.__name__}:strict_app", test_models=True, stall_after=5)

        async def all_are_set_aside():
            return all([(await app.get(text)).needs_attention for text in texts])

        await eventually(all_are_set_aside, 120)
        assert [server.calls(text, "validator") for text in texts] == [1] * len(texts)


async def test_a_route_that_loops_is_answered_and_named_in_the_log(serve):
    server = await serve(app=f"{fatal.__name__}:strict_app", test_models=True)
    web, answer = server.process.pid_of("web"), await server.api.get("/spin")
    assert answer.status_code == 500 and "blocked the event loop" in answer.text
    assert server.process.pid_of("web") == web
    [line] = [line for line in server.process.output.splitlines() if "a request blocked" in line]
    assert "/spin" in line and "fatal.py" in line and "plain def" in line


@pytest.mark.parametrize(
    ("fault", "words"), [("kill", "killed its"), ("loop", "took over"), ("exit", "SystemExit")]
)
async def test_a_convert_ends_its_bulk_action_and_moves_nothing(serve, database_url, fault, words):
    app, text = fatal.strict_app, f"{fault} convert"
    async with app.connect(database_url=database_url) as runtime:
        await app.use_flow("strict", 1)
        await fatal.strict.submit({"text": text}, id="old")
        server = await serve(app=f"{fatal.__name__}:strict_app", test_models=True)
        bulk, wanted = runtime.orders.bulk, OrderFilter(flow="strict")
        action = await bulk.begin("move", wanted, actor="test", reason=None, to_version=2)

        async def reasons():
            now = await bulk.get(action.id)
            return now.state == "finished" and now.skipped

        [(why, count)] = (await eventually(reasons, 120)).items()
        assert words in why and count == 1 and server.calls(text, "convert") <= 6
        await app.signal("old", "go")
        order = await app.get("old", wait=30)
        assert (order.status, order.flow_version) == ("COMPLETE", 1)


async def test_an_export_that_is_new_fails_its_backfill_and_the_views_go_on(serve):
    server = await serve(test_export=True)

    async def has_failed():
        return "Its export may be killing them" in str(await server.get("sources"))

    await eventually(has_failed, 180)
    await server.complete("later")
    await server.has_done(["later"])


async def test_an_export_is_left_out_of_the_checks(serve):
    server = await serve(test_check=True, reconcile_interval=1)

    async def is_left_out():
        return "its export killed its process" in str(await server.get("views"))

    await eventually(is_left_out, 120)
    calls, projector = server.calls("kill check", "check"), server.process.pid_of("projector")
    await asyncio.sleep(5)
    assert server.calls("kill check", "check") == calls <= 7
    assert server.process.pid_of("projector") == projector


async def test_an_erasure_fails_alone_and_is_tried_again_by_a_later_process(serve, database_url):
    server = await serve(test_erasure=True)
    async with fatal.app.connect(database_url=database_url) as runtime:
        people = ("before", "kill erasure", "after")
        erasures = [await fatal.app.erase(each, even_if_unknown=True) for each in people]

        async def states_are(*states):
            # The pause after a failure is over.
            await runtime.db.execute(
                "UPDATE orderloom.erasures SET busy_until = NULL WHERE busy_until > now() + '9 s'"
            )
            return tuple([(await fatal.app.get_erasure(e.id)).state for e in erasures]) == states

        await eventually(lambda: states_are("done", "failed", "done"), 120)
        assert "killed its process" in (await fatal.app.get_erasure(erasures[1].id)).error
        calls = server.calls("kill erasure", "erasure")
        for _ in range(5):
            await asyncio.sleep(1)
            assert await states_are("done", "failed", "done")
        assert server.calls("kill erasure", "erasure") == calls <= 6

        (server.folder / "mended").touch()
        os.kill(server.process.pid_of("projector"), signal.SIGTERM)
        await eventually(lambda: states_are("done", "done", "done"), 60)


async def test_a_finder_runs_apart_from_the_orders(serve):
    server = await serve(test_erasure=True)
    web = server.process.pid_of("web")
    refusal = await server.api.post("/api/erasures", json={"person": "a@example.com"})
    assert refusal.status_code == 409 and "must return a list of ids" in refusal.text
    answer = await server.api.post("/api/erasures", json={"person": "kill finder@example.com"})
    assert answer.status_code == 503
    await server.complete("later")
    assert server.process.pid_of("web") == web


async def test_requests_whose_validator_loops_are_interrupted_and_the_process_stays(serve):
    server = await serve(app=f"{fatal.__name__}:strict_app", test_models=True)
    web = server.process.pid_of("web")
    # Together they take longer than the parent lets a child be silent.
    answers = await asyncio.gather(
        *(
            server.api.post("/api/orders?flow=strict", json={"text": "loop validator"})
            for _ in range(8)
        )
    )
    assert {(each.status_code, each.json()["status"]) for each in answers} == {(500, 500)}
    (await server.api.post("/api/orders?flow=strict", json={"text": "later"})).raise_for_status()
    assert server.process.pid_of("web") == web


async def test_a_schedule_is_paused_and_the_order_beside_it_completes(serve, database_url):
    server = await serve(test_schedule=True)
    async with fatal.app.connect(database_url=database_url) as runtime:
        await fatal.noting.submit({"text": "plain"}, id="plain")

        async def paused():
            return [each for each in await runtime.schedules.list() if each.paused]

        [schedule] = await eventually(paused, 120)
        assert schedule.failed_ticks == 2 and "killed its process" in schedule.cause
        assert server.calls("kill schedule", "schedule") <= 7
        assert (await fatal.app.get("plain", wait=30)).status == "COMPLETE"

        (server.folder / "mended").touch()
        await runtime.schedules.resume(schedule.name, actor="test")

        async def has_caught_up():
            return not (await runtime.schedules.get(schedule.name)).failed_ticks

        await eventually(has_caught_up)


async def test_a_slow_view_runs_once_and_orders_and_http_do_not_notice(serve):
    server = await serve(node_timeout=3600)
    await server.complete("slow view")
    await eventually(lambda: server.calls("slow view", "view"))
    await server.complete("meanwhile")
    (server.folder / "gate").touch()
    await server.has_done(["slow view", "meanwhile"])
    assert server.calls("slow view", "view") == 1

    (server.folder / "gate").unlink()
    check = asyncio.create_task(server.api.post("/api/views/fragile/reconcile"))
    await eventually(lambda: server.calls("slow view", "view") == 2)
    await server.complete("during a check")
    (server.folder / "gate").touch()
    assert (await check).json()["view"] == "fragile"
    assert (await server.api.post("/api/views/fragile/reconcile?sample=0")).status_code == 422
    backfill = await server.api.post("/api/sources/noting.Details/backfill")
    assert backfill.json()["state"] == "done"


async def test_a_function_that_will_not_end_costs_its_own_process(serve):
    server = await serve(test_timeout=0.2, stall_after=1)
    web = server.process.pid_of("web")
    await server.complete("hang reaction")
    await server.process.wait_for("(?s)a call will not end.*is replaced")
    await server.complete("spin view")
    await server.process.wait_for("did not answer")
    (server.folder / "mended").touch()
    await server.has_done(["spin view"])
    assert server.process.pid_of("web") == web
