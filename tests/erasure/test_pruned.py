"""What a pruned order leaves behind is still erased with its person."""

from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import App, Context, One, Personal
from orderloom.testing import harness
from tests.erasure.helpers import erase, found_in_dump
from tests.views.books import Books

DAY = 86400


class Basket(BaseModel):
    buyer: str | None = None
    address: Annotated[str | None, Personal(of="buyer")] = None


class Parcel(BaseModel):
    label: Annotated[str | None, Personal()] = None


class Shipment(BaseModel):
    order_id: str
    street: Annotated[str | None, Personal()] = None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("buyer", "asked_for", "children_kept"),
    [
        ("ada", {"person": "ada"}, DAY),
        (" ada ", {"person": "ada"}, None),
        ("Ada@example.com", {"person": "ada@EXAMPLE.com"}, DAY),
        (None, {"order_id": "first"}, None),
    ],
)
async def test_its_children_and_what_they_published_are_erased(
    postgres, buyer, asked_for, children_kept
):
    app, told = App(), set()
    flow = app.flow("order", details=Basket, keep=DAY)
    parcel = app.flow("parcel", details=Parcel, keep=children_kept)
    app.source("shipment", types=["Shipped.v1"])(Shipment)
    app.on_erase(lambda db, erasure: told.update(erasure.order_ids))

    @parcel.step
    async def post(ctx: Context[Parcel]) -> None:
        shipment = Shipment(order_id=ctx.order_id, street=ctx.details.label)
        await app.publish(shipment, type="Shipped.v1", key=f"of {ctx.order_id}", version=1)

    @flow.children(parcel)
    def parcels(ctx: Context[Basket]) -> dict[str, Parcel]:
        return {"1": Parcel(label=ctx.details.address)}

    @flow.step
    async def hand_over(ctx: Context[Basket]) -> None:
        ctx.amend(Basket(buyer="carrier"))

    @app.view()
    def shipments(shipment: Annotated[Shipment, One()]) -> Shipment:
        return shipment

    async with harness(app, server_url=postgres) as engine:
        books = Books(engine.runtime)
        await flow.submit(Basket(buyer=buyer, address="Marylebone"), id="first")
        await flow.submit(Basket(buyer="bob", address="Dorsetshire"))
        await engine.advance(DAY + 60)
        await engine.advance(DAY + 60)
        await engine.runtime.log.compact(DAY)
        assert (await app.list_orders(flow="order")).items == []
        assert await found_in_dump(books, "Marylebone", "example.com") == {"Marylebone"}

        await erase(books, **asked_for)
        assert await found_in_dump(books, "Marylebone", "Dorsetshire") == {"Dorsetshire"}
        assert "first" in told and len(told) == 2
