"""Submissions, cancels and signals that race real processes."""

import asyncio
import random
from collections import Counter

import pytest

from tests.support import scripted


@pytest.mark.slow
async def test_fifty_submissions_with_one_key_make_one_order_that_runs_once(cluster):
    first, second = await asyncio.gather(cluster.processes.serve(), cluster.processes.serve("web"))
    async with first.client() as one, second.client() as other:

        async def volley():
            headers = {"Idempotency-Key": "the same"}
            posts = (
                client.post("/api/orders?flow=saga", json={}, headers=headers)
                for client in [one, other] * 25
            )
            return await asyncio.gather(*posts)

        answers = await volley()
        assert Counter(answer.status_code for answer in answers) == {201: 1, 200: 49}
        (order_id,) = {answer.json()["id"] for answer in answers}
        await cluster.ended(order_id)
        late = {
            (each.status_code, each.json()["id"], each.json()["status"]) for each in await volley()
        }
    assert late == {(200, order_id, "COMPLETE")}
    assert await cluster.db.fetchval("SELECT count(*) FROM orderloom.orders") == 1
    assert await cluster.effects(order_id, "began") == ["run a", "run b", "run c", "run d"]


@pytest.mark.slow
async def test_a_cancel_waits_for_the_running_step_and_never_interrupts_an_undo(cluster):
    web = await cluster.processes.serve()
    await cluster.submit("step", {"run b": "wait gate"})
    await cluster.submit("undo", {"run b": "reject", "undo b": "wait gate"})
    await cluster.has_begun("step", "run b")
    await cluster.has_begun("undo", "undo b")
    async with web.client() as client:
        for order_id in ("step", "undo"):
            assert (await client.post(f"/api/orders/{order_id}/cancel")).status_code == 202
        assert (await client.get("/api/orders/step?wait=0.3")).json()["status"] == "IN_PROGRESS"
    cluster.open_gate()

    assert (await cluster.ended("step")).failure.reason == "cancelled"
    assert await cluster.effects("step") == ["run a", "run b", "undo b", "undo a"]
    assert (await cluster.ended("undo")).failure.reason == "rejected"
    assert await cluster.effects("undo", "began") == ["run a", "run b", "undo b", "undo a"]


@pytest.mark.slow
async def test_a_cancel_that_races_the_last_step_is_accepted_only_if_the_order_fails(cluster):
    web = await cluster.processes.serve()
    dice = random.Random(1)
    async with web.client() as client:

        async def race(number):
            order_id = await cluster.submit(f"o{number}", {"run d": f"wait gate{number}"})
            await cluster.has_begun(order_id, "run d")
            # From well before the step ends to well after; most land around the moment itself.
            if number > 0:
                cluster.open_gate(f"gate{number}")
                await (
                    cluster.ended(order_id) if number == 1 else asyncio.sleep(dice.random() / 50)
                )
            answer = await client.post(f"/api/orders/{order_id}/cancel")
            cluster.open_gate(f"gate{number}")
            return answer.status_code, (await cluster.ended(order_id)).status

        outcomes = await asyncio.gather(*map(race, range(40)))
    assert set(outcomes) == {(202, "FAILED"), (409, "COMPLETE")}


@pytest.mark.slow
async def test_a_signal_early_twice_or_at_its_timeout_has_one_outcome(cluster):
    web = await cluster.processes.serve()
    async with web.client() as client:

        async def signal(order_id):
            return (await client.post(f"/api/orders/{order_id}/signals/paid", json={})).status_code

        await cluster.submit("early", {"run a": "wait gate"}, scripted.paying)
        assert [await signal("early"), await signal("early")] == [202, 202]
        cluster.open_gate()

        async def race(number):
            order_id = await cluster.submit(f"o{number}", flow=scripted.paying)
            await cluster.orders.get(order_id, wait=30)
            await (cluster.ended(order_id) if number == 0 else asyncio.sleep(1.35 + number / 100))
            answer = await signal(order_id)
            return answer, (await cluster.ended(order_id)).status, *await cluster.effects(order_id)

        outcomes = set(await asyncio.gather(*map(race, range(30))))
    assert (await cluster.ended("early")).status == "COMPLETE"
    assert await cluster.effects("early") == ["run a", "run confirm"]
    assert outcomes - {(202, "COMPLETE", "run a", "run confirm")} == {
        (409, "FAILED", "run a", "undo a")
    }
