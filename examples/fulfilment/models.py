"""What the flows, their signals and their stand-ins exchange."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from orderloom import Personal


class Line(BaseModel):
    sku: str
    quantity: int = Field(gt=0)
    price: Decimal = Field(ge=0)


class Cart(BaseModel):
    customer_id: str
    address: Annotated[str | None, Personal(of="customer_id")]
    lines: list[Line] = Field(min_length=1)


class Parcel(Cart):
    warehouse: str


class Offer(BaseModel):
    seller: str
    lines: list[Line]


class Accepted(BaseModel):
    pass


class Declined(BaseModel):
    reason: str


class Paid(BaseModel):
    payment_id: str
    status: Literal["succeeded", "failed"]


class NewAddress(BaseModel):
    address: str = Field(min_length=1)


def value_of(lines: list[Line]) -> Decimal:
    return sum((line.price * line.quantity for line in lines), Decimal(0))
