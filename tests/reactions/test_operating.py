"""What operators see of reactions and do to them."""

import json
import re

import pytest

from orderloom import Conflict, NotFound, Reject, RetryAfter
from orderloom.reactions.starts import Starts
from orderloom.roles.node import running_node
from orderloom.testing import harness
from tests.reactions import app as shared
from tests.reactions.app import make_app, publish
from tests.reactions.test_reactions import person
from tests.support.waiting import eventually

EVERYTHING = """SELECT concat(
    (SELECT json_agg(q) FROM orderloom.reaction_queue AS q),
    (SELECT json_agg(d) FROM orderloom.subscription_dead_letters AS d)
)"""


@pytest.mark.slow
async def test_an_erasure_reaches_dead_letters_and_events_that_wait(postgres):
    (app, sale, Person), names = make_app(), []

    @app.on(Person)
    async def refuse(ctx):
        if ctx.state.name:
            raise Reject(f"{ctx.state.name} has no mailbox")
        names.append(ctx.state.name)

    @app.on(Person)
    async def put_off(ctx):
        raise RetryAfter(3600)

    @app.on(sale.Progress, when=lambda progress: progress.status.ended)
    async def quote(ctx):
        raise Reject("Lovelace, whom this order is for, has no mailbox")

    async with harness(app, server_url=postgres) as engine:
        for key, version, name in [("p1", 1, "Ada"), ("p1", 2, "Ada"), ("p2", 1, "Grace")]:
            await publish(app, key, version, name)
        await sale.submit({}, id="o1")
        await engine.run_until_idle()
        before = await engine.db.fetchval(EVERYTHING)
        assert "Ada" in before and "Lovelace" in before

        async def erased():
            stored = await engine.db.fetchval(EVERYTHING)
            return "Ada" not in stored and "Lovelace" not in stored and "Grace has no" in stored

        async with engine.client() as client:
            for subject in ({"person": "p1"}, {"order_id": "o1"}):
                (await client.post("/api/erasures", json=subject)).raise_for_status()
        await eventually(erased)

        dead = engine.runtime.subscriptions.dead_letters
        [letter] = [each for each in (await dead.page()).items if each.entity_key == "p1"]
        assert (await dead.retry(letter.id)).mended
        await engine.run_until_idle()
        assert names == [None, None]


@pytest.mark.slow
@pytest.mark.parametrize(("erased", "other"), [("c-1", "c-12"), ("王芳", "李娜"), ("7", "p7")])
async def test_an_erasure_leaves_the_causes_of_other_peoples_letters(postgres, erased, other):
    app, _, Person = make_app()

    @app.on(Person)
    async def refuse(ctx):
        raise Reject(f"{ctx.state.name} has no mailbox")

    async with harness(app, server_url=postgres) as engine, engine.client() as client:
        await publish(app, erased, 1, "Ada")
        await publish(app, other, 1, "Grace")
        await engine.run_until_idle()
        (await client.post("/api/erasures", json={"person": erased})).raise_for_status()

        async def done():
            return "Ada" not in await engine.db.fetchval(EVERYTHING)

        await eventually(done)
        assert "Grace has no mailbox" in await engine.db.fetchval(EVERYTHING)


@pytest.mark.slow
async def test_the_api_the_metrics_and_the_console_show_it(postgres):
    app, _, Person = make_app()

    @app.on(Person)
    async def greet(ctx):
        raise Reject("<b>no</b>")

    async with harness(app, server_url=postgres) as engine, engine.client() as client:
        await publish(app, "a", 1)
        await publish(app, "a", 2)
        await engine.run_until_idle()
        [status] = (await client.get("/api/reactions")).json()["items"]
        assert (status["source"], status["waiting"], status["dead_letters"]) == ("person", 1, 1)
        metrics = (await client.get("/metrics")).text
        assert 'orderloom_subscription_dead_letters{kind="reaction",name="greet"} 1.0' in metrics
        assert 'orderloom_reaction_waiting_events{reaction="greet"} 1.0' in metrics
        for page, text in [
            ("", "The reaction greet has 1 dead letter"),
            ("/reactions", 'id="reaction-greet"'),
            ("/dead-letters", "&lt;b&gt;no"),
        ]:
            assert text in (await client.get(f"/console{page}")).text
        for action in ("drop", "resume"):
            assert (await client.post(f"/api/reactions/greet/{action}")).status_code == 409


@pytest.mark.slow
async def test_one_whose_log_was_replaced_stops_until_it_is_resumed(database_url):
    (app, _, Person), seen = make_app(), []
    app.on(Person, name="note")(lambda ctx: seen.append(ctx.key))

    async def stopped():
        return (await runtime.reactions.statuses())[0].stopped

    async with app.connect(database_url=database_url) as runtime:
        await runtime.log.append([person("before")])
        await runtime.reactions.deploy()
        await runtime.db.execute("UPDATE orderloom.log_state SET identity = 'another'")
        await runtime.log.append([person("after")])
        async with running_node(runtime, ["projector"]):
            assert "orderloom reactions resume note" in await eventually(stopped)
            await runtime.reactions.resume("note")
            assert await eventually(lambda: seen) == ["after"]
            assert not await stopped()


@pytest.mark.slow
async def test_the_consoles_buttons_resume_and_drop(postgres):
    app, _, Person = make_app()
    app.on(Person, name="note")(lambda ctx: None)

    async def buttons():
        page = (await client.get("/console/reactions")).raise_for_status().text
        return re.findall(r'action="[^"]*/console(/reactions/[^"]+)"', page)

    async def press(action):
        answer = await client.post(f"/console{action}", follow_redirects=True)
        assert (answer.status_code, answer.url.path) == (200, "/console/reactions")

    async with harness(app, server_url=postgres) as engine, engine.client() as client:
        assert not await buttons()
        await Starts(engine.db, engine.runtime.log).deploy("removed")
        # It has never run, and so has no lag.
        for page in ("/console", "/metrics", "/api/reactions"):
            (await client.get(page)).raise_for_status()
        assert await buttons() == ["/reactions/removed/drop"]
        await press("/reactions/removed/drop")
        await engine.db.execute("UPDATE orderloom.log_state SET identity = 'another'")
        assert await eventually(buttons) == ["/reactions/note/resume"]
        await press("/reactions/note/resume")
        await publish(app, "a")
        await engine.run_until_idle()
        [status] = await engine.runtime.reactions.statuses()
        assert (status.name, status.stopped, status.applied) == ("note", None, 1)


async def test_one_that_has_left_the_code_holds_the_log_until_it_is_dropped(database_url):
    async with shared.app.connect(database_url=database_url) as runtime:
        await runtime.reactions.deploy()
        with pytest.raises(Conflict, match="still deployed"):
            await runtime.reactions.drop("tell")
    app, _, _ = make_app()
    async with app.connect(database_url=database_url) as runtime:
        await runtime.log.declare(app.sources.type_rules())
        await runtime.log.append([person("a", 1), person("a", 2)])
        await runtime.reactions.drop("tell")
        assert await runtime.log.compact(0) == 0
        await runtime.reactions.drop("book")
        assert await runtime.log.compact(0) == 1
        with pytest.raises(NotFound):
            await runtime.reactions.drop("book")


@pytest.mark.slow
async def test_the_command_line_lists_and_drops_them(processes, database_url):
    async with shared.app.connect(database_url=database_url) as runtime:
        await runtime.reactions.deploy()
    dropped = await processes.run("reactions", "drop", "tell", app="tests.support.empty:app")
    assert dropped.returncode == 0, dropped.stderr
    listed = await processes.run("reactions", "list", "--json", app=shared.APP)
    assert [each["name"] for each in json.loads(listed.stdout)["items"]] == ["book"]
    assert "sale.Progress" in (await processes.run("reactions", "list", app=shared.APP)).stdout
