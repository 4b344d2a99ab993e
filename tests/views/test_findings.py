"""A check never calls a view clean that it has not seen right."""

from contextlib import AsyncExitStack
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import App, One
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving as serving_http
from tests.views.books import (
    APP,
    Customer,
    Invoice,
    Producer,
    customer,
    invoice,
    make_app,
    payment,
    serving,
)


@pytest.mark.slow
async def test_a_finding_stands_until_its_own_key_is_seen_right(database_url):
    producer = Producer()
    async with serving(make_app(truth=producer.truth), database_url) as books:
        await books.send(*producer.change(*(invoice(f"i{n}") for n in range(300))))
        await books.db.execute("UPDATE orderloom_views.balances SET due = 1 WHERE key = 'i7'")
        producer.change(invoice("i8", version=2, total=8))
        assert (await books.views.reconcile("balances", sample=None)).drift == 2

        await books.views.reconcile("balances", sample=1)
        assert (await books.status()).drift == 2
        assert (await books.views.reconcile("balances", sample=1, repair=True)).repaired == 2
        rows = await books.rows()
        assert (rows["i7"]["due"], rows["i8"]["due"], (await books.status()).drift) == (100, 8, 0)


@pytest.mark.slow
async def test_a_finding_names_its_row_and_whether_it_was_repaired(database_url):
    async def found(**options):
        report = await books.views.reconcile("balances", sample=None, **options)
        return {each.key: (each.row, each.repaired) for each in report.examples}

    producer = Producer()
    async with serving(make_app(truth=producer.truth), database_url) as books:
        # The customer has the key of an invoice that is not hers.
        bills = invoice("i1"), invoice("i2"), invoice("i3", customer_id="i1")
        await books.send(*producer.change(*bills, customer("i1", "Ann")), payment("extra", "i1"))
        producer.change(payment("lost", "i2"), customer("i1", "Bea", 2), invoice("new"))
        rows = {"extra": "i1", "lost": "i2", "i1": "i3", "new": None}
        assert await found() == {key: (row, False) for key, row in rows.items()}
        rows["new"] = "new"
        assert await found(repair=True) == {key: (row, True) for key, row in rows.items()}

        # A row's key may be a personal value.
        await books.views.forget_removed_rows()
        assert (await books.status()).reconciliation.examples == []


async def test_a_finding_outlasts_a_check_that_cannot_look_at_it(database_url):
    producer = Producer()
    app = make_app(truth=producer.truth)
    async with serving(app, database_url) as books:
        producer.change(invoice("lost"))
        assert (await books.views.reconcile("balances")).drift == 1
        app.export(Invoice)(lambda: 1 / 0)
        report = await books.views.reconcile("balances", repair=True)
        assert (report.earlier_findings, report.passed, (await books.status()).drift) == (
            1,
            False,
            1,
        )


async def test_a_row_that_cannot_be_built_or_found_is_drift(database_url):
    failing = [True]

    def before_row(bill, _):
        if failing and bill.note == "bad":
            raise ValueError

    async with serving(make_app(before_row=before_row, truth=Producer().truth), database_url) as b:

        async def wrong(**options):
            report = await b.views.reconcile("balances", sample=None, **options)
            return sorted(each.key for each in report.examples if each.kind == "row")

        b.runtime.app.export(Invoice)(lambda: 1 / 0)
        await b.send(invoice("i1", note="bad"), invoice("i2", note="rare"), invoice("i3"))
        [letter] = await b.letters()
        await b.dead_letters.discard(letter.id)
        generation = await b.views.registry.live("balances")
        await b.db.execute(f"DELETE FROM {generation.table('entries')}")
        await b.db.execute(f"DELETE FROM {generation.table('links')} WHERE row_key = 'i3'")

        assert await wrong() == await wrong(repair=True) == ["i1", "i2", "i3"]
        assert list(await b.rows(q="rare")) == ["i2"] and (await b.status()).drift == 1
        failing.clear()
        assert await wrong(repair=True) == ["i1"]
        assert await wrong() == [] and (await b.status()).drift == 0


@pytest.mark.slow
async def test_checking_no_source_is_no_success(database_url, processes):
    done = await processes.run("views", "reconcile", "balances", app=APP)
    assert done.returncode == 1 and "No source could be checked" in done.stdout
    async with serving(make_app(), database_url) as books:
        assert not (await books.views.reconcile("balances")).passed
        assert (await books.status()).drift is None


@pytest.mark.slow
async def test_another_services_export_is_used_and_its_absence_is_said(new_database):
    class Name(BaseModel):
        name: str

    truth = Producer()
    theirs, ours = make_app(truth=truth.truth), App()
    with listen("127.0.0.1", 0) as listener:
        ours.source("customer", types=["CustomerChanged.v1"], export_url=url_of(listener))(Customer)

        @ours.view
        def names(person: Annotated[Customer, One()]) -> Name:
            return Name(name=person.name)

        async with (
            theirs.connect(database_url=await new_database(), api_key="theirs"),
            AsyncExitStack() as running,
        ):
            # Theirs answers from the start. Otherwise a first backfill would mend the drift.
            async with serving_http(theirs.asgi(), listener):
                books = await running.enter_async_context(
                    serving(ours, await new_database(), export_key="theirs", export_timeout=30)
                )
                await books.send(*truth.change(customer("ada", "Ada")))
                truth.change(customer("bo", "Bo"))
                report = await books.views.reconcile("names", repair=True)
            assert (report.drift, report.passed) == (1, True)
            assert set(await books.rows("names")) == {"ada", "bo"}

            listener.close()
            report = await books.views.reconcile("names")
            assert not report.passed and "is away" in report.sources[0].unchecked
