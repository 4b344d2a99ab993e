"""Customers: publishes from Python, in the transaction that changes its table."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Connection, Entity, Personal

app = App()
app.migrations(Path(__file__).with_name("customers_migrations"))

SAVE = """INSERT INTO customers (id, name) VALUES ($1, $2)
          ON CONFLICT (id) DO UPDATE SET name = $2, version = customers.version + 1
          RETURNING version"""


@app.source("customer", types=["CustomerChanged.v1"])
class Customer(BaseModel):
    name: Annotated[str | None, Personal()]


@app.router.put("/api/customers/{customer_id}")
async def save(customer_id: str, customer: Customer) -> dict[str, str]:
    async with app.transaction() as db:
        version = await db.fetchval(SAVE, customer_id, customer.name)
        token = await app.publish(
            customer, type="CustomerChanged.v1", key=customer_id, version=version, db=db
        )
    return {"read_token": token}


@app.export(Customer)
async def everyone(db: Connection) -> AsyncIterator[Entity]:
    async for key, version, name in db.cursor("SELECT id, version, name FROM customers"):
        yield Entity(key, version, Customer(name=name))
