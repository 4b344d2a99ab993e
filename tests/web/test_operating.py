"""The operator's verbs do the same through Python, `app.sync` and HTTP."""

import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import App, Conflict, NotFound, One, RetryPolicy
from orderloom.testing import harness


class Note(BaseModel):
    text: str


def make_app():
    app, broken = App(), {"bad"}
    flow = app.flow("note", details=Note)

    @flow.step(retry=RetryPolicy(attempts=1), on_exhausted="hold")
    async def file(ctx) -> None:
        assert ctx.details.text not in broken

    @app.view()
    def notes(note: Annotated[Note, One(flow.Details)]) -> Note:
        assert note.text not in broken
        return note

    return app, flow, broken


async def test_orders_and_dead_letters_are_mended_from_python(postgres):
    app, flow, broken = make_app()
    async with harness(app, server_url=postgres) as engine:
        for name in "abc":
            await flow.submit(Note(text="bad"), id=name)
        await engine.run_until_idle()
        [view] = await app.list_subscriptions("view")
        assert (view.name, view.dead_letters, view.actions) == ("notes", 3, [])
        broken.clear()
        await app.retry("a", actor="ann")
        await asyncio.to_thread(app.sync.resolve, "b", reason="filed by hand")
        await app.cancel("c", reason="not wanted")
        first, *others = (await app.list_dead_letters("notes")).items
        await app.discard_dead_letter(first.id)
        assert all([(await app.retry_dead_letter(each.id)).mended for each in others])
        await engine.run_until_idle()
        assert [(await app.get(name)).status for name in "abc"] == ["COMPLETE"] * 2 + ["FAILED"]
        assert "ann" in [entry.actor for entry in (await app.audit("a")).items]
        assert "not wanted" in [entry.message for entry in (await app.audit("c")).items]
        assert (await app.count("notes")).count == 2
        with pytest.raises(NotFound):
            await app.refill_sink("notes.none")


@pytest.mark.slow
async def test_a_view_is_changed_over_http_and_from_python(postgres):
    app, flow, _ = make_app()
    async with harness(app, server_url=postgres) as engine, engine.client() as client:

        async def post(path, **query):
            return (await client.post(f"/api/{path}", params=query)).raise_for_status().json()

        def states(view):
            return [each["state"] for each in view["generations"]]

        await flow.submit(Note(text="good"))
        assert states(await post("views/notes/rebuild")) == ["live", "next"]
        await engine.run_until_idle()
        assert states(await post("views/notes/promote")) == ["previous", "live"]
        assert states(await post("views/notes/rollback")) == ["live", "next"]
        assert await post("views/notes/drop") == [2]
        report = await post("views/notes/reconcile", all=True)
        assert (report["passed"], report["rows_checked"]) == (True, 1)
        assert await post("prune", dry_run=True) in ({}, {"note": 0})

        assert (await app.rebuild_view("notes")).difference.identical
        assert states((await app.promote_view("notes")).model_dump()) == ["previous", "live"]
        assert await app.drop_view("notes") == [1]
        with pytest.raises(Conflict):
            await app.rollback_view("notes")

        await post("relays/billing/expect")
        assert "billing" in [each.name for each in await app.list_relays()]
        assert (await post("relays/billing/retire"))["retired"]
