"""Stand-ins for the outside services. Each answers at once, and keeps everything in memory."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from examples.fulfilment.models import Line


class Fraud:
    async def is_suspect(self, customer_id: str) -> bool:
        return customer_id == "suspect"


@dataclass
class Stock:
    """A SKU says where it is kept: `north/MUG` is in the warehouse `north`."""

    reserved: dict[str, list[Line]] = field(default_factory=dict)

    async def reserve(self, lines: list[Line], key: str) -> dict[str, list[Line]]:
        self.reserved[key] = lines
        by_warehouse = defaultdict(list)
        for line in lines:
            by_warehouse[line.sku.partition("/")[0]].append(line)
        return dict(by_warehouse)

    async def release(self, key: str) -> None:
        self.reserved.pop(key, None)


@dataclass
class Gateway:
    charged: dict[str, Decimal] = field(default_factory=dict)
    refunded: dict[str, Decimal] = field(default_factory=dict)

    @property
    def money_kept(self) -> Decimal:
        return sum(self.charged.values(), Decimal(0)) - sum(self.refunded.values())

    async def authorise(self, amount: Decimal, reference: str, key: str) -> str:
        self.charged[key] = amount
        return f"pay-{reference}"

    async def void(self, key: str) -> None:
        self.charged.pop(key, None)

    async def refund(self, amount: Decimal, key: str) -> None:
        self.refunded[key] = amount


@dataclass
class Sellers:
    """They send what is not in a warehouse of our own, such as `market/VASE`."""

    offers: list[tuple[str, str]] = field(default_factory=list)
    called_off: list[str] = field(default_factory=list)

    async def best_first(self, lines: list[Line]) -> list[str]:
        return ["ada", "bob", "cleo"]

    async def offer(self, seller: str, offer_id: str) -> None:
        self.offers.append((seller, offer_id))

    async def call_off(self, offer_id: str) -> None:
        self.called_off.append(offer_id)


@dataclass
class Carrier:
    """It collects from every warehouse but `flooded`, and delivers at once unless it is `slow`."""

    parcels: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    slow: bool = False

    async def has_delivered(self, reference: str) -> bool:
        return not self.slow

    async def collect(self, warehouse: str, address: str | None, key: str) -> bool:
        if warehouse != "flooded":
            self.parcels[key] = warehouse, address
        return key in self.parcels


@dataclass
class Mailer:
    sent: dict[str, str] = field(default_factory=dict)

    async def ask_for_review(self, customer_id: str, key: str) -> None:
        self.sent[key] = customer_id


@dataclass
class Services:
    fraud: Fraud = field(default_factory=Fraud)
    stock: Stock = field(default_factory=Stock)
    gateway: Gateway = field(default_factory=Gateway)
    sellers: Sellers = field(default_factory=Sellers)
    carrier: Carrier = field(default_factory=Carrier)
    mailer: Mailer = field(default_factory=Mailer)


SUBSCRIBERS = {"subscriber": "1 Mill Lane"}
"""Who gets coffee each month, and where."""
