"""Details are parsed once for an order's stay only if no step could change them for the next."""

from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import pytest
from pydantic import BaseModel, create_model

from orderloom import App
from orderloom.codec.frozen import is_frozen_throughout
from orderloom.shop import Cart
from orderloom.testing import harness


class Frozen(BaseModel, frozen=True):
    number: int = 0
    next: "Frozen | None" = None


class Thawed(BaseModel):
    number: int = 0


class Open(Frozen, extra="allow"):
    pass


class WithPrivate(Frozen):
    _notes: list[str] = []


class WithCache(Frozen):
    @cached_property
    def notes(self):
        return []


def holding(annotation):
    return create_model("Holder", __base__=Frozen, field=(annotation, ...))


def test_only_what_is_frozen_all_the_way_down_counts():
    for each in (Decimal | None, tuple[Frozen, ...], frozenset[datetime], Literal["a"], Cart):
        assert is_frozen_throughout(holding(each)), each
    for each in (Any, tuple, list[int], tuple[int, dict], Thawed, Open, WithPrivate, WithCache):
        assert not is_frozen_throughout(holding(each)), each


@pytest.mark.parametrize("frozen", [True, False])
async def test_steps_share_frozen_details_until_an_amendment_and_never_others(postgres, frozen):
    class Details(BaseModel, frozen=frozen):
        number: int = 0

    app, seen = App(), []
    flow = app.flow("sale", details=Details)

    async def step(ctx):
        seen.append(ctx.details)
        if len(seen) == 2:
            ctx.amend(Details(number=1))

    for name in "abcd":
        flow.step(name=name)(step)
    async with harness(app, server_url=postgres) as engine:
        await flow.submit({})
        await engine.run_until_idle()
    assert [each.number for each in seen] == [0, 0, 1, 1]
    assert len({id(each) for each in seen}) == (2 if frozen else 4)
