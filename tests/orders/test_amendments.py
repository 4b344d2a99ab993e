from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import Invalid, KeepWaiting, One, RetryPolicy
from orderloom.orders.execution import contexts

ONCE = RetryPolicy(attempts=1)


class Note(BaseModel):
    note: str


@pytest.fixture
def editable(flow, calls):
    def noting(name):
        step = flow.step(name=name)(lambda ctx: calls.append((name, ctx.details.note)))
        step.undo(lambda ctx: calls.append((f"undo {name}", ctx.details.note)))

    noting("reserve")
    edit = flow.signal("edit", Note)

    @flow.step(signal=edit, signal_timeout=1800, on_timeout="continue", retry=ONCE)
    async def grace(ctx):
        ctx.amend(ctx.details.model_copy(update={"note": ctx.received(edit).note}))
        raise KeepWaiting

    noting("label")
    flow.step(name="ship", signal="go")(lambda ctx: None)
    return edit


@pytest.mark.slow
async def test_later_steps_the_document_and_views_get_the_new_details(
    orderloom_app, flow, editable, calls, start
):
    @orderloom_app.view()
    def notes(details: Annotated[Note, One(flow.Details)]) -> Note:
        return Note(note=details.note)

    async with start() as engine:
        await flow.submit({"note": "first"}, id="o")
        for note in ("second", "third"):
            await editable.send(Note(note=note), order_id="o")
        await engine.advance(1801)
        order = await engine.app.get("o")
        assert (order.details["note"], order.revision) == ("third", 3)
        rows = await engine.app.rows("notes", read_token=order.read_token)
        assert [row["note"] for row in rows.items] == ["third"]

        assert (await flow.submit({"note": "first"}, id="o")).revision == 3
        assert (await flow.submit({"note": "first", "amount": 1}, id="o")).revision == 3
        with pytest.raises(Invalid, match="other details"):
            await flow.submit({"note": "third"}, id="o")

        await engine.app.cancel("o")
        await engine.run_until_idle()
    assert calls == [
        ("reserve", "first"),
        ("label", "third"),
        ("undo label", "third"),
        ("undo reserve", "first"),
    ]


@pytest.mark.parametrize("transactional", [False, True])
async def test_an_amendment_commits_only_with_an_attempt_that_returns(flow, start, transactional):
    @flow.step(retry=RetryPolicy(first_delay=0), transactional=transactional)
    async def reprice(ctx):
        ctx.amend({"amount": ctx.details.amount + 10 * ctx.attempt})
        if ctx.attempt == 1:
            raise RuntimeError

    flow.step(name="charge", expose=True)(lambda ctx: ctx.details.amount)
    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
    assert (order.steps[1].result, order.details["amount"], order.revision) == (21, 21, 2)


async def test_details_that_do_not_fit_are_refused(flow, start):
    flow.step(name="spoil", retry=ONCE)(lambda ctx: ctx.amend({"amount": "many"}))
    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
    assert (order.status, order.details["amount"]) == ("FAILED", 1)


async def test_more_amendments_than_the_limit_are_refused(flow, editable, start, monkeypatch):
    monkeypatch.setattr(contexts, "MAX_AMENDMENTS", 2)
    async with start() as engine:
        await flow.submit({}, id="o")
        for note in "abc":
            await editable.send(Note(note=note), order_id="o")
        await engine.run_until_idle()
        assert (await engine.app.get("o")).details["note"] == "b"
        assert any("limit of 2" in (each.message or "") for each in await engine.audit("o"))
