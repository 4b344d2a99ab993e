"""Stand-ins for a card gateway and a warehouse. They keep everything in memory."""

import asyncio
import os
import secrets
from dataclasses import dataclass, field
from decimal import Decimal
from time import monotonic
from typing import Annotated, Any

import httpx
import uvicorn
from fastapi import Body, FastAPI, Header, HTTPException

Field = Annotated[str, Body(embed=True)]
IdempotencyKey = Annotated[str, Header()]


@dataclass(eq=False)
class Gateway:
    """The card's token picks the behaviour: declined, challenge, slow_answer or slow_request."""

    shop: httpx.AsyncClient
    charges: dict[str, dict[str, Any]] = field(default_factory=dict)
    voided: set[str] = field(default_factory=set)
    barred: int = 0
    """Charges that arrived after their key was voided."""
    unblocked: asyncio.Event = field(default_factory=asyncio.Event)
    """The slow cards hang until this is set."""

    @property
    def money_kept(self) -> Decimal:
        kept = (each for each in self.charges.values() if each["status"] == "succeeded")
        return sum((Decimal(each["amount"]) for each in kept), Decimal(0))

    async def charge(
        self, order_id: Field, amount: Field, card: Field, idempotency_key: IdempotencyKey
    ) -> dict[str, Any]:
        if card == "slow_request":
            await self.unblocked.wait()
        if idempotency_key in self.voided:
            self.barred += 1
            raise HTTPException(409, "this key was voided")
        if card == "declined":
            raise HTTPException(402, "declined")
        new = {"id": f"ch_{secrets.token_hex(6)}", "order_id": order_id, "amount": amount}
        if card == "challenge":
            new |= {"status": "challenged", "client_secret": secrets.token_hex(8)}
        charge = self.charges.setdefault(idempotency_key, {"status": "succeeded"} | new)
        if card == "slow_answer":
            await self.unblocked.wait()
        return charge

    async def void(self, key: Field) -> None:
        self.voided.add(key)
        if key in self.charges:
            self.charges[key]["status"] = "voided"

    async def answer_challenge(self, client_secret: str, passed: bool = True) -> None:
        """What the shopper's bank does. Like a real gateway, this one repeats itself."""
        for charge in self.charges.values():
            if charge.get("client_secret") == client_secret and charge["status"] == "challenged":
                break
        else:
            raise HTTPException(404, "no such challenge is open")
        charge["status"] = outcome = "succeeded" if passed else "failed"
        for status in ("processing", outcome, outcome):
            about = {"order_id": charge["order_id"], "charge_id": charge["id"], "status": status}
            event = {"id": f"{charge['id']}-{status}", **about}
            (await self.shop.post("/webhooks/gateway", json=event)).raise_for_status()

    async def unblock(self) -> None:
        self.unblocked.set()


@dataclass(eq=False)
class Warehouse:
    """Takes `per_second` parcels a second, and has everything but the SKU `sold_out`."""

    per_second: int = 2
    parcels: dict[str, str] = field(default_factory=dict)
    turned_away: int = 0
    _taken_at: list[float] = field(default_factory=list)

    async def send(self, order_id: Field, sku: Field, idempotency_key: IdempotencyKey) -> None:
        if idempotency_key in self.parcels:
            return
        self._taken_at = [moment for moment in self._taken_at if moment > monotonic() - 1]
        if len(self._taken_at) >= self.per_second:
            self.turned_away += 1
            raise HTTPException(429, "too many requests", {"Retry-After": "1"})
        if sku == "sold_out":
            raise HTTPException(409, "sold out")
        self._taken_at.append(monotonic())
        self.parcels[idempotency_key] = order_id


def create_services(gateway: Gateway, warehouse: Warehouse) -> FastAPI:
    services = FastAPI()
    services.post("/gateway/charges")(gateway.charge)
    services.post("/gateway/voids")(gateway.void)
    services.post("/gateway/challenges/{client_secret}")(gateway.answer_challenge)
    services.post("/gateway/unblock")(gateway.unblock)
    services.post("/warehouse/parcels")(warehouse.send)
    return services


if __name__ == "__main__":
    shop = httpx.AsyncClient(
        base_url=os.environ.get("SHOP_URL", "http://127.0.0.1:8000"),
        headers={"Authorization": f"Bearer {os.environ['ORDERLOOM_API_KEY']}"},
        trust_env=False,
    )
    uvicorn.run(create_services(Gateway(shop), Warehouse()), host="127.0.0.1", port=8001)
