"""Reactions whose other systems hang or are away."""

import threading

import pytest

from orderloom import RetryPolicy, Unavailable
from orderloom.testing import harness
from tests.reactions.app import TWICE, make_app, publish
from tests.support.waiting import eventually


@pytest.mark.slow
async def test_keys_whose_threads_hang_are_shown_and_hold_up_no_other(postgres):
    (app, _, Person), seen, answered = make_app(), [], threading.Event()

    @app.on(Person, timeout=0.3, retry=RetryPolicy(first_delay=0.1))
    def note(ctx):
        seen.append(ctx.key)
        if ctx.key != "other":
            answered.wait()

    async def is_shown():
        [status] = await engine.runtime.reactions.statuses()
        return (status.retrying, status.error) == (10, "StillRunning")

    async with harness(app, server_url=postgres) as engine:
        try:
            for key in [*"0123456789", "other"]:
                await publish(app, key)
            await eventually(lambda: "other" in seen)
            await eventually(is_shown)
            assert sorted(seen) == [*"0123456789", "other"]
        finally:
            answered.set()
        await engine.run_until_idle()
        [status] = await engine.runtime.reactions.statuses()
        assert (status.applied, status.dead_letters) == (11, 0)


@pytest.mark.parametrize("transactional", [False, True])
async def test_unavailable_from_the_function_is_a_failed_attempt(postgres, transactional):
    (app, _, Person), attempts = make_app(), []

    @app.on(Person, retry=TWICE, transactional=transactional)
    async def note(ctx):
        attempts.append(ctx.attempt)
        raise Unavailable("the mail server is away")

    async with harness(app, server_url=postgres) as engine:
        await publish(app, "a")
        await engine.run_until_idle()
        [status] = await engine.runtime.reactions.statuses()
    assert (attempts, status.dead_letters) == ([1, 2], 1)
