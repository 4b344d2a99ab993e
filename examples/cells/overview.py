"""One view of the orders of every cell. It reads Kafka, and no cell's database."""

from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, One

app = App()


@app.source("order", types=["checkout.Details.v1"])
class Order(BaseModel):
    tenant: str
    total: Decimal


@app.source("progress", types=["checkout.Progress.v1"])
class Progress(BaseModel):
    status: str


class Row(BaseModel):
    tenant: str
    total: Decimal
    status: str | None


@app.view(indexes=["tenant"])
def all_orders(order: Annotated[Order, One()], progress: Annotated[Progress | None, One()]) -> Row:
    status = progress.status if progress else None
    return Row(tenant=order.tenant, total=order.total, status=status)
