"""Users' functions that loop for ever take down nothing else."""

from typing import Annotated

import pytest
from pydantic import BaseModel, PlainSerializer

from orderloom import App, One
from tests.support.waiting import eventually
from tests.views import market
from tests.views.books import Customer, connected, event, invoice, make_app, serving
from tests.views.looping import app


def spin():
    while True:
        pass


async def test_the_row_is_a_dead_letter_and_the_view_goes_on(database_url):
    async with connected(app, database_url, node_timeout=2) as books, books.running():
        details = [event("noting.Details.v1", t, 1, {"text": t}) for t in ("loop", "other")]
        await books.send(*details)
        [letter] = await books.letters()
        assert (letter.view, letter.row_key) == ("fragile", "loop") and "over 1 s" in letter.cause
        assert list(await books.rows("fragile")) == ["other"]


@pytest.mark.slow
async def test_so_is_an_event_whose_upcaster_loops_and_it_can_still_be_erased(database_url):
    books_app = make_app()
    books_app.upcast(Customer, "CustomerChanged.v0")(lambda data: spin())
    async with serving(books_app, database_url, node_timeout=2) as books:
        await books.send(event("CustomerChanged.v0", "ada", 1, {"called": "Ada"}), invoice("new"))
        [letter] = await books.letters()
        assert letter.entity_key == "ada" and "took over" in letter.cause
        assert list(await books.rows()) == ["new"]

        erasures = books.runtime.erasures
        erasure = await erasures.request(person="ada", even_if_unknown=True, actor="test")

        async def finished():
            return (await erasures.get(erasure.id)).finished_at

        await eventually(finished, timeout=90)
        for table in ("log", "dead_letters"):
            assert "Ada" not in repr(await books.db.fetch(f"SELECT payload FROM orderloom.{table}"))


@pytest.mark.slow
async def test_so_is_an_event_whose_serializer_loops_and_the_version_before_stands(database_url):
    class Label(BaseModel):
        text: Annotated[str, PlainSerializer(lambda text: spin() if text == "loop" else text)]

    labelling = App()
    labelling.source("label", types=["Label.v1"])(Label)

    @labelling.view
    def labels(label: Annotated[Label, One()]) -> Label:
        return label

    async with serving(labelling, database_url, node_timeout=2) as books:
        texts = enumerate(["first", "second", "loop"], 1)
        await books.send(*(event("Label.v1", "a", n, {"text": text}) for n, text in texts))
        [letter] = await books.letters()
        assert letter.entity_key == "a" and "took over" in letter.cause
        assert (await books.rows("labels"))["a"]["text"] == "second"


async def test_so_is_an_entity_whose_derivation_loops(database_url):
    selling = market.make_app("products", before_deriving=lambda sale: sale.buyer and spin())
    async with serving(selling, database_url, node_timeout=2) as books:
        await books.send(market.sale("s", ("a", 1), buyer="Ada"), market.sale("t", ("a", 2)))
        [letter] = await books.letters()
        assert letter.entity_key == "s" and "took over" in letter.cause
        assert (await books.rows("products"))["a"]["revenue"] == 2
