"""Orders: a flow whose steps call the other services, and undo those calls if one refuses."""

import json
import os
from decimal import Decimal
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from pydantic import BaseModel, Field

from orderloom import App, Context, Reject, RetryPolicy

app = App()


class Cart(BaseModel):
    customer_id: str
    total: Decimal = Field(gt=0)
    country: str = "GB"


checkout = app.flow("checkout", details=Cart)

# An order outlasts the restart of a service that it needs.
PATIENT = RetryPolicy(attempts=300, first_delay=0.2, max_delay=2)


def call(service: str, method: str, order_id: str, **body: str) -> None:
    """Every call names its order, so repeating one changes nothing."""
    url = f"{os.environ[f'{service.upper()}_URL']}/{quote(order_id, safe='')}"
    headers = {
        "Authorization": f"Bearer {os.environ['ORDERLOOM_API_KEY']}",
        "Content-Type": "application/json",
    }
    request = Request(url, json.dumps(body).encode(), headers, method=method)
    try:
        build_opener(ProxyHandler({})).open(request, timeout=10).close()
    except HTTPError as error:
        if error.code == 409:
            raise Reject(json.load(error)["detail"]) from None
        raise


@checkout.step(retry=PATIENT)
def charge(ctx: Context[Cart]) -> None:
    call("payments", "PUT", ctx.order_id, amount=str(ctx.details.total))


@charge.undo
def refund(ctx: Context[Cart]) -> None:
    call("payments", "DELETE", ctx.order_id)


@checkout.step(retry=PATIENT)
def ship(ctx: Context[Cart]) -> None:
    call("shipping", "PUT", ctx.order_id, country=ctx.details.country)


@ship.undo
def recall(ctx: Context[Cart]) -> None:
    call("shipping", "DELETE", ctx.order_id)
