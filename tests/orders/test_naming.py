"""An order that is made twice, on both sides of a restore, has one id and gives the same keys."""

from datetime import timedelta

import psycopg
import pytest
from pydantic import BaseModel

from orderloom import App, Reject
from orderloom.db.pool import Database
from orderloom.orders.client.naming import id_after
from orderloom.privacy.secret import secret_of_ids
from orderloom.testing import harness


class Job(BaseModel):
    name: str


def make_app(keys):
    """Each step adds its idempotency key to `keys`, under the name of its job."""
    app = App()
    parent, job = app.flow("parent", details=Job), app.flow("job", details=Job)

    @job.step
    async def call(ctx):
        keys.setdefault(ctx.details.name, []).append(ctx.idempotency_key)
        if ctx.details.name == "doomed":
            raise Reject("as planned")

    for step in ("first", "second"):
        parent.children(job, name=step)(
            lambda ctx, step=step: {key: Job(name=f"{step} {key}") for key in "ab"}
        )

    app.schedule(job, cron="0 0 1 1 *", name="yearly")(lambda tick: {"k": Job(name="scheduled")})
    return app, parent, job


async def keys_given(url, secret):
    if secret:
        async with Database.open(url) as db:
            await db.execute("INSERT INTO orderloom.id_secret (secret) VALUES ($1)", secret)
    app, parent, job = make_app(keys := {})
    async with harness(app, database_url=url) as engine:
        await parent.submit({"name": "parent"}, id="parent")
        await job.submit({"name": "keyed"}, idempotency_key="ada@example.com")
        await job.submit({"name": "doomed"}, id="doomed")
        async with app.transaction() as db:
            await job.submit({"name": "in a transaction"}, idempotency_key="t", db=db)
        with psycopg.connect(url) as db:
            job.submit({"name": "without a loop"}, idempotency_key="s", db=db)
        await engine.run_until_idle()
        await app.rerun("doomed")
        await engine.advance(timedelta(days=365))
        return keys, await secret_of_ids((await app.runtime()).db)


@pytest.mark.slow
async def test_the_same_causes_give_the_same_keys_but_only_under_one_secret(new_database):
    first, secret = await keys_given(await new_database(), None)
    again, _ = await keys_given(await new_database(), secret)
    elsewhere, _ = await keys_given(await new_database(), None)
    assert again == first
    everything = [key for keys in first.values() for key in keys]
    assert len(set(everything)) == len(everything) == 10
    assert set(everything) & {key for keys in elsewhere.values() for key in keys} == {
        first["doomed"][0]
    }


def test_the_naming_stays_as_it_was_released():
    assert (
        id_after(b"secret", "child", "o-1", "parcels", "Zoë")
        == "a40307fb-f332-8d06-9953-38e9f8da4555"
    )
    assert id_after(b"secret", "a/b", "c") != id_after(b"secret", "a", "b/c")
