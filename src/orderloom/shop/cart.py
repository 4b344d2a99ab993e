"""What a customer orders: the details of the `checkout` flow."""

from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal, localcontext
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from orderloom import Personal
from orderloom.shop.money import EXACT, Currency, Money, Price, round_to_minor_unit

MOST_OF_AN_ITEM = 10**9


def _not_a_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


def _in_utc(moment: datetime) -> datetime:
    if not 1900 <= moment.year < 3000:
        raise ValueError("must be between the years 1900 and 2999")
    return moment.astimezone(UTC)


def _not_empty(lines: tuple[object, ...]) -> tuple[object, ...]:
    # With `min_length`, a cart whose only line is wrong would also be told that it has none.
    if not lines:
        raise ValueError("must have at least 1 item")
    return lines


def _absent(value: object) -> bool:
    return value is None


WholeNumber = BeforeValidator(_not_a_boolean)
Identifier = Annotated[str, Field(min_length=1, max_length=128)]
Text = Annotated[str, Field(max_length=1000)]
_OfTheCustomer = Annotated[Text | None, Personal(of="customer_id")]


class Strict(BaseModel):
    """A misspelt field is refused, not dropped. Frozen, a cart is parsed once for all steps."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Line(Strict):
    sku: Annotated[str, Field(max_length=128)] | None = None
    name: Text | None = None
    quantity: Annotated[int, Field(ge=1, le=MOST_OF_AN_ITEM), WholeNumber]
    unit_price: Price

    @model_validator(mode="after")
    def _names_its_item(self) -> Self:
        if not ((self.sku or "").strip() or (self.name or "").strip()):
            raise ValueError("a line needs a sku or a name")
        return self

    @property
    def amount(self) -> Decimal:
        return EXACT.multiply(self.unit_price, self.quantity)


class ShipTo(Strict):
    name: _OfTheCustomer = None
    address: _OfTheCustomer = None
    city: _OfTheCustomer = Field(default=None, exclude_if=_absent)
    region: _OfTheCustomer = Field(default=None, exclude_if=_absent)
    postcode: _OfTheCustomer = Field(default=None, exclude_if=_absent)
    country: Text | None = None

    @property
    def full_address(self) -> str | None:
        parts = (self.address, self.city, self.region, self.postcode)
        return ", ".join(filter(None, parts)) or None


class Cart(Strict):
    reference: Identifier | None = None
    customer_id: Identifier | None = Field(default=None, description="None for a guest.")
    currency: Currency
    placed_at: Annotated[AwareDatetime, AfterValidator(_in_utc)] | None = Field(
        default_factory=lambda: datetime.now(UTC), description="Now, if it is left out."
    )
    ship_to: ShipTo | None = None
    payment_method: Identifier = "invoice"
    adjustment: Money = Field(default=Decimal(0), description="Shipping, tax and discounts.")
    lines: Annotated[tuple[Line, ...], AfterValidator(_not_empty)] = Field(
        json_schema_extra={"minItems": 1}
    )

    @model_validator(mode="after")
    def _costs_something_or_nothing(self) -> Self:
        if self.adjustment < 0 and self.total < 0:
            raise ValueError("adjustment takes the total below zero")
        return self

    @property
    def total(self) -> Decimal:
        """The lines plus the adjustment, rounded once, half up, to the currency's minor unit."""
        with localcontext(EXACT):
            exact = sum((line.unit_price * line.quantity for line in self.lines), self.adjustment)
        return round_to_minor_unit(exact, self.currency)

    @property
    def quantities(self) -> Counter[str]:
        """How many of each SKU, over all the lines."""
        wanted: Counter[str] = Counter()
        for line in self.lines:
            if line.sku:
                wanted[line.sku] += line.quantity
        return wanted
