"""The manual's pages on the ORMs, run as they are written, each in a process of its own."""

import sys
from textwrap import indent

import pytest

from tests.test_docs import blocks, run

pytestmark = pytest.mark.slow

DJANGO_SETTINGS = """
INSTALLED_APPS = ["shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "none", "HOST": %r}}
"""
DJANGO_MODELS = """
from django.db import models

class Stock(models.Model):
    sku = models.TextField()
    available = models.IntegerField()

class Basket(models.Model):
    def close(self):
        self.save()
"""
DJANGO_USE = """
from shop.orders import *
from shop.models import Basket
from django.core.management import call_command

def buy(quantity):
    Stock.objects.get_or_create({{"available": 3}}, sku="mug")
    basket, cart = Basket(), Cart(sku="mug", quantity=quantity)
{submit}
    return app.sync.get(str(basket.pk), wait=60).status.value, Stock.objects.get().available
"""
SQLALCHEMY_USE = """
from pydantic import BaseModel
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from orderloom import App, Context, Reject

class Base(DeclarativeBase):
    pass

class Stock(Base):
    __tablename__ = "stock"
    sku: Mapped[str] = mapped_column(primary_key=True)
    available: Mapped[int]

class Basket(Base):
    __tablename__ = "baskets"
    id: Mapped[str] = mapped_column(primary_key=True)
    closed: Mapped[bool] = mapped_column(default=False)

class Cart(BaseModel):
    sku: str
    quantity: int

app = App()
checkout = app.flow("checkout", details=Cart)
{steps}

def buy(quantity):
    basket_id, cart = str(quantity), Cart(sku="mug", quantity=quantity)
    with Session.begin() as session:
        session.add(Basket(id=basket_id))
        if not session.get(Stock, "mug"):
            session.add(Stock(sku="mug", available=3))
{submit}
    status = app.sync.get(basket_id, wait=60).status.value
    with Session() as session:
        return status, session.get_one(Stock, "mug").available
"""
MAIN = """
import asyncio
from orderloom.testing import harness

@checkout.step
async def ship(ctx):
    if ctx.details.quantity == 1:
        raise Reject("too small")

async def main():
{test}
        print([await asyncio.to_thread(buy, quantity) for quantity in (2, 1, 5)])

asyncio.run(main())
"""
SOLD_UNDONE_AND_SOLD_OUT = "[('COMPLETE', 1), ('FAILED', 1), ('FAILED', 1)]"


async def test_the_page_on_django(tmp_path):
    flow, submit, test = blocks("docs/how-to/orms.md", "python")[:3]
    files = {
        "mysite/settings.py": DJANGO_SETTINGS % str(tmp_path),
        "shop/__init__.py": "",
        "shop/models.py": DJANGO_MODELS,
        "shop/orders.py": flow,
        "manage.py": "import shop.orders\nfrom django.core.management import call_command\n"
        "call_command('makemigrations', 'shop')",
        "use.py": DJANGO_USE.format(submit=indent(submit, "    "))
        + MAIN.format(test=indent(test, "    ")),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    await run(tmp_path, sys.executable, "manage.py")
    assert SOLD_UNDONE_AND_SOLD_OUT in await run(tmp_path, sys.executable, "use.py")


async def test_the_page_on_sqlalchemy(tmp_path):
    steps, submit, test = blocks("docs/how-to/orms.md", "python")[3:]
    use = SQLALCHEMY_USE.format(steps=steps, submit=indent(submit, "    "))
    # The page names a server on this machine, which a test must not reach.
    use = use.replace("localhost/shop", f"/shop?host={tmp_path}")
    (tmp_path / "use.py").write_text(use + MAIN.format(test=indent(test, "    ")))
    assert SOLD_UNDONE_AND_SOLD_OUT in await run(tmp_path, sys.executable, "use.py")
