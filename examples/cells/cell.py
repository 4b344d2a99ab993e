"""One cell: a whole deployment that takes the orders of some tenants, and knows of no other."""

from decimal import Decimal

from pydantic import BaseModel, Field

from orderloom import App, Context

app = App()


class Cart(BaseModel):
    tenant: str
    total: Decimal = Field(gt=0)


checkout = app.flow("checkout", details=Cart)


@checkout.step
async def accept(ctx: Context[Cart]) -> None:
    """A real flow would charge and ship here."""
