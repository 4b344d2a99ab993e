"""How a view's parameter is joined to its row."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from pydantic import BaseModel

from orderloom.events.sources.history import EventHistory

By = str | tuple[str, ...]
"""A field or a computed field, or several, whose values are joined as in a composite key."""

Taken = type[BaseModel] | Callable[..., BaseModel | None]
"""A source's model, a derived model, or the function of another view."""


@dataclass(frozen=True)
class One:
    """Gives a view's parameter the entity whose key is the row's key.

    Write `Annotated[Invoice | None, One()]`. For a flow's sources, name the source: `Annotated[Cart
    | None, One(checkout.Details)]`. For another view's rows, name its function.
    """

    source: Taken | None = None


@dataclass(frozen=True)
class Many:
    """Gives a view's parameter the entities whose field `by` holds the row's key.

    Write `Annotated[list[Payment], Many(by="invoice_id")]`. They are sorted by their own keys.
    """

    by: By
    source: Taken | None = None


@dataclass(frozen=True)
class Lookup:
    """Gives a view's parameter the entity whose key is in a field of another parameter.

    Write `Annotated[Customer | None, Lookup(via="invoice.customer_id")]`. Annotated as a list or a
    dict, it gets every entity that a list field, or a `Many`, names. `via` may also name a `Key()`
    parameter, or one of its pieces, as in `via="key.1"`.
    """

    via: str
    source: Taken | None = None


@dataclass(frozen=True)
class History:
    """Gives a view's parameter the events whose key is the row's key, sorted by version."""

    history: EventHistory


@dataclass(frozen=True)
class Sum:
    """Gives a view's parameter the exact sum of `field` over a group of entities.

    With `Annotated[Decimal, Sum(Sold, "amount", by="sku")]`, the view has a row for each SKU.
    """

    source: Taken
    field: str
    _: KW_ONLY
    by: By


@dataclass(frozen=True)
class Count:
    """Gives a view's parameter the number of entities whose field `by` holds the row's key."""

    source: Taken
    _: KW_ONLY
    by: By


@dataclass(frozen=True)
class Origin:
    """Entities that a view keeps only to derive others from, or to add up. No user writes it."""


Join = One | Many | Lookup | History | Sum | Count | Origin


def names_in(by: By) -> tuple[str, ...]:
    return (by,) if isinstance(by, str) else tuple(by)
