"""A small app for the tests: refunds of payments of orders of customers, as views on views."""

from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, ConfigDict, computed_field

from orderloom import App, Count, Key, Lookup, Many, One, Personal, Sum
from tests.views.books import event


class Order(BaseModel):
    customer_id: str


class Payment(BaseModel):
    order_id: str
    amount: Decimal


class Refund(BaseModel):
    payment_id: str
    amount: Decimal


class Customer(BaseModel):
    name: Annotated[str | None, Personal()]


class Net(BaseModel):
    model_config = ConfigDict(extra="forbid")
    order_id: str
    net: Decimal

    @computed_field
    @property
    def refunded(self) -> bool:
        return not self.net


class Renamed(BaseModel):
    order_id: str
    left: Decimal


class OrderRow(BaseModel):
    customer_id: str
    name: str | None
    paid: Decimal
    payments: list[str]


class Value(BaseModel):
    name: str | None
    orders: int
    paid: Decimal


class Band(BaseModel):
    band: str
    paid: Decimal


class Total(BaseModel):
    paid: Decimal


def make_app(*, second=None, before_value=None):
    """`second` adds a version of `payments`: "gross" ignores refunds, "renamed" has no `net`."""
    app = App()
    for model in (Order, Payment, Refund, Customer):
        app.source(model.__name__.lower() + "s", types=[f"{model.__name__}.v1"])(model)

    @app.view()
    def payments(
        payment: Annotated[Payment, One()], refunds: Annotated[list[Refund], Many(by="payment_id")]
    ) -> Net:
        return Net(order_id=payment.order_id, net=payment.amount - sum(r.amount for r in refunds))

    def gross(payment: Annotated[Payment, One()]) -> Net:
        return Net(order_id=payment.order_id, net=payment.amount)

    def renamed(payment: Annotated[Payment, One()]) -> Renamed:
        return Renamed(order_id=payment.order_id, left=payment.amount)

    if second:
        app.view(name="payments", version=2)({"gross": gross, "renamed": renamed}[second])

    @app.view()
    def orders(
        order: Annotated[Order, One()],
        customer: Annotated[Customer | None, Lookup(via="order.customer_id")],
        paid: Annotated[Decimal, Sum(payments, "net", by="order_id")],
        each: Annotated[dict[str, Net], Many(by="order_id", source=payments)],
    ) -> OrderRow:
        name = customer and customer.name
        return OrderRow(customer_id=order.customer_id, name=name, paid=paid, payments=list(each))

    @app.view()
    def values(
        its: Annotated[list[OrderRow], Many(by="customer_id", source=orders)],
        count: Annotated[int, Count(orders, by="customer_id")],
        paid: Annotated[Decimal, Sum(orders, "paid", by="customer_id")],
    ) -> Value:
        if before_value:
            before_value(its[0])
        return Value(name=its[0].name, orders=count, paid=paid)

    @app.derive(values)
    def bands(value: Value) -> dict[str, Band]:
        return {"all": Band(band="all", paid=value.paid)}

    @app.view()
    def totals(paid: Annotated[Decimal, Sum(Band, "paid", by="band")]) -> Total:
        return Total(paid=paid)

    @app.view()
    def cards(
        key: Annotated[str, Key()],
        value: Annotated[Value, One(values)],
        first: Annotated[OrderRow | None, Lookup(via="key", source=orders)],
    ) -> Value:
        return value.model_copy(update={"name": first.name if first else value.name})

    return app


def order(key, customer_id="ada", version=1):
    return event("Order.v1", key, version, customer_id and {"customer_id": customer_id})


def payment(key, order_id, amount, version=1):
    data = order_id and {"order_id": order_id, "amount": str(amount)}
    return event("Payment.v1", key, version, data)


def refund(key, payment_id, amount, version=1):
    data = payment_id and {"payment_id": payment_id, "amount": str(amount)}
    return event("Refund.v1", key, version, data)


def customer(key, name, version=1):
    return event("Customer.v1", key, version, {"name": name})
