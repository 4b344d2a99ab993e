import asyncio
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import App, Conflict, Invalid, KeepWaiting, One, Personal, Reject, RetryAfter
from orderloom.testing import harness
from tests.orders.conftest import Details
from tests.support.waiting import eventually

DAY = timedelta(days=1)
EVERY_REVISION = """SELECT details::text FROM orderloom.order_details
    UNION ALL SELECT details::text FROM orderloom.order_revisions"""


class InCents(BaseModel):
    cents: int


class Gift(Details):
    wrapped: bool


def path(order):
    return [(step.name, "skipped" if step.skipped else step.status) for step in order.steps]


async def move(app, to_version, **conditions):
    bulk = await app.bulk("move", flow="sale", to_version=to_version, **conditions)
    return bulk.done, bulk.skipped


async def on_version_1(engine, flow, *ids, **details):
    await engine.app.use_flow(flow.name, 1)
    for id in ids:
        await flow.submit(details, id=id)
    await engine.run_until_idle()


async def test_an_order_gets_new_steps_and_a_shorter_timer(flow, add_step, calls, start):
    add_step("charge")
    add_step("review", after=14 * DAY)
    second = flow.next_version()
    add_step("screen", to=second, before="charge")
    second.remove("review")
    add_step("review", to=second, after=3 * DAY)
    add_step("thank", to=second)
    async with start() as engine:
        await on_version_1(engine, flow, "o")
        await engine.advance(2 * DAY)
        assert await move(engine.app, 2, version=1, reason="shorter") == (1, {})
        order = await engine.app.get("o")
        assert order.flow_version == 2
        assert path(order)[:3] == [
            ("screen", "skipped"),
            ("charge", "COMPLETE"),
            ("review", "SCHEDULED"),
        ]
        assert abs(order.waiting_until - await engine.now() - DAY) < timedelta(minutes=1)
        assert await move(engine.app, 2) == (0, {"It already has that version": 1})
        await engine.advance(DAY + timedelta(minutes=1))
        assert (await engine.app.get("o")).status == "COMPLETE"
        moved = next(each for each in await engine.audit("o") if each.action == "moved")
    assert calls == ["charge", "review", "thank"]
    assert moved.actor == "app" and "version 1 to version 2" in moved.message


async def test_only_those_that_have_not_run_the_new_step_move_back(flow, add_step, calls, start):
    add_step("approve", signal="approved")
    add_step("ship", signal="packed", signal_timeout=DAY)
    second = flow.next_version()
    add_step("screen", to=second, before="ship")
    async with start() as engine:
        for id in "ab":
            await flow.submit({}, id=id)
        await engine.app.signal("b", "approved")
        await engine.run_until_idle()
        refusal = "It has started screen, which that version lacks"
        assert await move(engine.app, 1) == (1, {refusal: 1})
        await engine.app.signal("a", "approved")
        await engine.app.signal("a", "packed")
        await engine.run_until_idle()
        assert path(await engine.app.get("a")) == [("approve", "COMPLETE"), ("ship", "COMPLETE")]
    assert calls.count("screen") == 1


async def test_a_deadline_is_worked_out_again_from_when_the_wait_began(flow, add_step, start):
    add_step("confirm", signal="paid", signal_timeout=10 * DAY)
    second = flow.next_version()
    second.remove("confirm")
    add_step("confirm", to=second, signal=("paid", "waived"), signal_timeout=3 * DAY)
    async with start() as engine:
        await on_version_1(engine, flow, "overdue")
        await engine.advance(4 * DAY)
        await on_version_1(engine, flow, "in time")
        await move(engine.app, 2)
        await engine.app.signal("in time", "waived")
        await engine.run_until_idle()
        assert (await engine.app.get("overdue")).failure.reason == "timeout"
        assert (await engine.app.get("in time")).status == "COMPLETE"


async def test_details_are_converted_also_for_undos_and_come_back_as_they_were(flow, calls, start):
    @flow.step
    async def charge(ctx):
        calls.append(ctx.idempotency_key)

    @charge.undo
    async def refund(ctx):
        calls.append((ctx.run_key, ctx.details))

    @flow.step(signal="edit")
    async def grace(ctx):
        ctx.amend(Details(amount=ctx.signal))
        raise KeepWaiting

    flow.next_version(details=InCents, convert=lambda old: InCents(cents=100 // old.amount * 100))
    async with start() as engine:
        await on_version_1(engine, flow, "amended", "plain", amount=50, note="keep me")
        await on_version_1(engine, flow, "zero", amount=0)
        await engine.app.signal("amended", "edit", 25)
        await engine.run_until_idle()
        refusal = "The convert of version 2 failed with ZeroDivisionError"
        assert await move(engine.app, 2) == (2, {refusal: 1})
        assert (await engine.app.get("amended")).details == {"cents": 400}
        assert (await engine.app.get("zero")).flow_version == 1

        await engine.app.cancel("amended")
        await engine.run_until_idle()
        key, details = calls[-1]
        assert details == InCents(cents=200) and key in calls[:2]
        assert await move(engine.app, 1, version=2) == (1, {})
        assert (await engine.app.get("plain")).details == {"amount": 50, "note": "keep me"}


@pytest.mark.parametrize(
    ("model", "convert", "moves"),
    [
        (InCents, lambda old: InCents(cents=old.amount * 100), False),
        (Details, lambda old: Details(amount=old.amount * 100), False),
        (Gift, lambda old: Gift(**old.model_dump(), wrapped=False), True),
    ],
)
async def test_details_go_back_only_if_they_keep_their_meaning(
    flow, add_step, start, model, convert, moves
):
    add_step("ship", signal="packed")
    flow.next_version(details=model, convert=convert)
    async with start() as engine:
        await flow.submit({"amount": 500, "cents": 500, "wrapped": True}, id="o")
        await engine.run_until_idle()
        refusal = "Its details would mean something else in that version"
        assert await move(engine.app, 1) == ((1, {}) if moves else (0, {refusal: 1}))


async def test_children_that_wait_for_their_turn_follow_their_parent(
    orderloom_app, flow, add_step, start
):
    offer = orderloom_app.flow("offer", details=Details)
    add_step("answer", to=offer, signal="yes")
    flow.children(offer, name="offers", until="complete")(
        lambda ctx: dict.fromkeys("ab", Details())
    )
    add_step("screen", to=flow.next_version(), before="offers")
    async with start() as engine:
        app = engine.app
        await on_version_1(engine, flow, "o")
        assert await move(app, 2) == (1, {})
        for answer in (app.cancel, lambda id: app.signal(id, "yes")):
            (child,) = (await app.list_orders(parent="o", ended=False)).items
            await answer(child.id)
            await engine.run_until_idle()
        assert (await app.get("o")).status == "COMPLETE"


async def test_a_parent_keeps_its_children_and_a_poll_its_time(
    orderloom_app, flow, add_step, start
):
    part = orderloom_app.flow("part", details=Details)
    add_step("make", to=part, signal="made")
    flow.children(part, name="parts")(lambda ctx: {"one": Details()})

    @flow.step
    async def poll(ctx):
        raise RetryAfter(DAY)

    add_step("screen", to=flow.next_version(), before="parts")
    async with start() as engine:
        await on_version_1(engine, flow, "o")
        await move(engine.app, 2)
        (child,) = (await engine.app.list_orders(parent="o")).items
        await engine.app.signal(child.id, "made")
        await engine.run_until_idle()
        polling = await engine.app.get("o")
        assert polling.current_step == "poll"
        await move(engine.app, 1)
        await engine.run_until_idle()
        assert (await engine.app.get("o")).waiting_until == polling.waiting_until


async def test_orders_leave_a_version_whose_code_is_gone(flow, add_step, calls, start):
    add_step("charge")
    add_step("ship", signal="packed")
    rolled_out = App()
    newer = rolled_out.flow("sale", details=Details, version=2)
    add_step("charge", to=newer)
    add_step("wrap", to=newer)
    async with start(node_timeout=0.5) as engine:
        async with rolled_out.connect(database_url=engine.database_url):
            await newer.submit({}, id="o")
        assert (await engine.app.get("o", wait=30)).needs_attention
        (report,) = await engine.app.list_flows()
        assert [(v.version, v.unfinished, v.in_app, bool(v.nodes)) for v in report.versions] == [
            (1, 0, True, True),
            (2, 1, False, False),
        ]
        assert await move(engine.app, 1, version=2) == (1, {})
        await engine.run_until_idle()
        order = await engine.app.get("o")
    assert (order.waiting_for, order.needs_attention, calls) == ("packed", False, ["charge"])


async def test_an_order_that_is_at_work_moves_once_it_rests(flow, add_step, calls, start):
    began, may_end = asyncio.Event(), asyncio.Event()

    @flow.step
    async def slow(ctx):
        calls.append("slow")
        began.set()
        await may_end.wait()

    add_step("ship", signal="packed")
    flow.next_version()
    async with start() as engine:
        await engine.app.use_flow("sale", 1)
        await flow.submit({}, id="o")
        await began.wait()
        moving = asyncio.create_task(move(engine.app, 2))
        assert not (await asyncio.wait([moving], timeout=0.3))[0]
        may_end.set()
        assert await moving == (1, {})
    assert calls == ["slow"]


async def test_a_move_must_say_where_to(flow, add_step, start):
    add_step("charge")
    async with start() as engine:
        with pytest.raises(Conflict, match="no version 7 of flow sale"):
            await move(engine.app, 7)
        with pytest.raises(Invalid, match="to_version"):
            await move(engine.app, None)
        with pytest.raises(Invalid, match="only for a move"):
            await engine.app.bulk("cancel", flow="sale", to_version=1)


async def test_every_way_of_submitting_takes_the_version_in_use(orderloom_app, flow, start):
    @flow.step
    async def refuse(ctx):
        raise Reject("no")

    flow.next_version()
    parent = orderloom_app.flow("parent", details=Details)
    parent.children(flow, name="parts")(lambda ctx: {"one": Details()})
    orderloom_app.schedule(flow, cron="0 0 * * *", name="daily")(lambda tick: {"k": Details()})
    async with start() as engine, engine.client() as client:
        app = engine.app
        assert (await app.use_flow("sale", 1, actor="ada")).chosen_by == "ada"
        await flow.submit({}, id="o")
        await parent.submit({})
        await client.post("/api/flows/sale/orders", json={})
        async with app.transaction() as db:
            await flow.submit({}, db=db)
        await engine.advance(DAY)
        await app.rerun("o")
        assert [o.flow_version for o in (await app.list_orders(flow="sale")).items] == [1] * 6
        answer = await client.post("/api/flows/sale/use", json={"version": "latest"})
        assert answer.json()["version_in_use"] == (await flow.submit({})).flow_version == 2
        with pytest.raises(Conflict, match="no version 3"):
            await app.use_flow("sale", 3)


class Letter(BaseModel):
    customer: str
    email: Annotated[str | None, Personal(of="customer")]


class Message(BaseModel):
    customer: str
    to: Annotated[str | None, Personal(of="customer")]


@pytest.mark.slow
async def test_views_and_erasure_follow_a_moved_order(orderloom_app, flow, add_step, start):
    add_step("unused")
    first = orderloom_app.flow("mail", details=Letter)
    add_step("send", to=first, signal="go")
    second = first.next_version(
        details=Message, convert=lambda old: Message(customer=old.customer, to=old.email)
    )

    @orderloom_app.view()
    def messages(message: Annotated[Message, One(second.Details)]) -> Message:
        return Message(**message.model_dump())

    async def is_erased():
        return "ada@" not in str(await engine.db.fetch(EVERY_REVISION))

    async with start() as engine:
        app = engine.app
        await app.use_flow("mail", 1)
        await first.submit(Letter(customer="c1", email="ada@example.com"), id="o")
        await app.bulk("move", flow="mail", to_version=2)
        await engine.run_until_idle()
        (row,) = (await app.rows("messages", read_token=(await app.get("o")).read_token)).items
        assert row["to"] == "ada@example.com"
        await app.signal("o", "go")
        await engine.run_until_idle()
        assert not await is_erased()
        await app.erase("c1")
        await eventually(is_erased)


async def test_an_order_that_moves_forward_again_gets_a_corrected_convert(flow, add_step, start):
    add_step("ship", signal="packed")
    factors = [1]
    flow.next_version(details=InCents, convert=lambda old: InCents(cents=old.amount * factors[-1]))
    async with start() as engine:
        await on_version_1(engine, flow, "o", amount=5)
        for version, factor in [(2, 1), (1, 1), (2, 100)]:
            factors.append(factor)
            assert await move(engine.app, version) == (1, {})
            await engine.run_until_idle()
        assert (await engine.app.get("o")).details == {"cents": 500}


async def test_a_parent_keeps_the_way_in_which_its_children_were_started(
    orderloom_app, flow, start
):
    offer = orderloom_app.flow("offer", details=Details)
    offer.step(name="answer", signal="answered")(lambda ctx: None)

    def sellers(ctx):
        return {"a": Details(), "b": Details()}

    flow.children(offer)(sellers)
    second = flow.next_version()
    second.remove("sellers")
    second.children(offer, until="complete")(sellers)
    async with start() as engine:
        await on_version_1(engine, flow, "o")
        refusal = "It has started sellers, which works otherwise in that version"
        assert await move(engine.app, 2) == (0, {refusal: 1})


class InDollars(BaseModel):
    dollars: int = 5


def in_cents(details):
    return InCents(cents=100 * details.dollars)


async def test_details_of_another_version_are_converted_or_refused_and_never_misread(postgres):
    app = App()
    first = app.flow("parcel", details=InDollars)
    first.step(name="send")(lambda ctx: None)
    second = first.next_version(details=InCents, convert=in_cents)
    parent = app.flow("whole", details=InDollars)
    parent.children(first, name="split")(lambda ctx: {"a": ctx.details})
    async with harness(app, server_url=postgres) as engine:
        await app.use_flow("parcel", 1)
        with pytest.raises(Invalid, match="those of version 2 of parcel"):
            await second.submit(InCents(cents=1100))
        engine.fail("send", times=1)
        await first.submit(InDollars(dollars=1), id="failed")
        await engine.run_until_idle()

        await app.use_flow("parcel", "latest")
        await app.rerun("failed")
        repeated = await first.submit(InDollars(dollars=1), id="failed")
        assert repeated.flow_version == 1
        await first.submit(InDollars(dollars=2))
        await parent.submit(InDollars(dollars=3))
        await engine.run_until_idle()
        done = (await app.list_orders(flow="parcel", status="COMPLETE")).items
        assert sorted(order.details["cents"] for order in done) == [100, 200, 300]


async def test_a_newer_model_goes_to_an_older_version_only_if_nothing_is_lost(postgres):
    class Tagged(InDollars):
        tag: str

    app = App()
    first = app.flow("parcel", details=InDollars)
    first.step(name="send")(lambda ctx: None)
    second = first.next_version(details=Tagged, convert=lambda old: Tagged(**dict(old), tag=""))
    async with harness(app, server_url=postgres):
        await app.use_flow("parcel", 1)
        assert (await second.submit(Tagged(dollars=1, tag=""))).details == {"dollars": 1}
        with pytest.raises(Invalid, match="cannot hold all"):
            await second.submit(Tagged(dollars=1, tag="gift"))


async def test_a_signal_that_was_accepted_outlasts_a_shorter_deadline(flow, add_step, start):
    add_step("pay", signal="paid", signal_timeout=7 * DAY)
    second = flow.next_version()
    second.remove("pay")
    add_step("pay", to=second, signal="paid", signal_timeout=DAY)
    async with start() as engine:
        await on_version_1(engine, flow, "o")
        await engine.advance(3 * DAY)
        await engine.app.pause_flow("sale")
        await engine.app.signal("o", "paid")
        await engine.run_until_idle()
        assert await move(engine.app, 2) == (1, {})
        await engine.app.resume_flow("sale")
        await engine.run_until_idle()
        assert (await engine.app.get("o")).status == "COMPLETE"


async def test_a_step_that_has_begun_to_wait_gets_the_keys_of_its_new_details(postgres):
    app = App()
    first = app.flow("sale", details=InCents)
    answer = first.signal("answer", InCents, key=lambda ctx: str(ctx.details.cents))

    @first.step(signal=answer)
    def hear(ctx):
        if not ctx.received(answer).cents:
            raise KeepWaiting

    first.next_version(convert=lambda details: InCents(cents=details.cents + 1))
    async with harness(app, server_url=postgres) as engine:
        await on_version_1(engine, first, "o", cents=1)
        await answer.send(InCents(cents=0), key="1")
        await engine.run_until_idle()
        assert await move(app, 2) == (1, {})
        await answer.send(InCents(cents=9), key="2")
        await engine.run_until_idle()
        assert (await app.get("o")).status == "COMPLETE"
