"""A key is made from a value, not from its spelling."""

from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from orderloom import App, Count, Key, Lookup, Many, One
from orderloom.codec.keys import key_text
from orderloom.orders.definition.limits import hashed_key
from tests.views.books import event, serving


class Line(BaseModel):
    rate: Decimal
    at: datetime


class Rate(BaseModel):
    name: str


class Row(BaseModel):
    lines: int
    name: str | None


def make_app():
    app = App()
    app.source("line", types=["Line.v1"])(Line)
    app.source("rate", types=["Rate.v1"])(Rate)

    @app.view()
    def rates(
        lines: Annotated[list[Line], Many(by="rate")], rate: Annotated[Rate | None, One()]
    ) -> Row:
        return Row(lines=len(lines), name=rate and rate.name)

    @app.view()
    def hours(
        key: Annotated[tuple[datetime, Decimal], Key()],
        lines: Annotated[int, Count(Line, by=("at", "rate"))],
        rate: Annotated[Rate | None, Lookup(via="key.1")],
    ) -> Row:
        return Row(lines=lines, name=rate and rate.name)

    @app.view()
    def lines(
        line: Annotated[Line, One()], rate: Annotated[Rate | None, Lookup(via="line.rate")]
    ) -> Row:
        return Row(lines=1, name=rate and rate.name)

    return app


LINES = {
    "a": {"rate": "0.2", "at": "2026-01-01T10:00:00+01:00"},
    "b": {"rate": "0.20", "at": "2026-01-01T09:00:00Z"},
}


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("0.2", [Decimal("0.20"), Decimal("2E-1"), 0.2, "0.2"]),
        ("100", [Decimal("1E+2"), Decimal("100.00"), 100, 100.0]),
        ("0", [Decimal("-0.0"), -0.0, 0]),
        ("1" * 40, [Decimal("1" * 40 + ".0")]),
        ("1E+999999999", [Decimal("10E+999999998")]),
        ("09:00:00Z", [time(10, tzinfo=timezone(timedelta(hours=1))), time(9, tzinfo=UTC)]),
        ("2026-01-01T09:00:00Z", [datetime.fromisoformat(each["at"]) for each in LINES.values()]),
    ],
)
def test_equal_values_give_one_key(key, values):
    assert {key_text(each) for each in values} == {key}
    assert len({hashed_key(each) for each in values}) == 1


@given(
    *[st.decimals(-2, 2, places=1).flatmap(lambda d: st.sampled_from([d, d * Decimal("1.00")]))] * 2
)
def test_two_numbers_have_one_key_only_if_they_are_equal(first, second):
    assert (key_text(first) == key_text(second)) == (first == second)


async def test_groups_and_lookups_go_by_the_value(database_url):
    async def found(view):
        return {key: (row["lines"], row["name"]) for key, row in (await books.rows(view)).items()}

    async with serving(make_app(), database_url) as books:
        await books.send(*(event("Line.v1", key, 1, data) for key, data in LINES.items()))
        for version, name in enumerate(["standard", "usual", None], 1):
            await books.send(event("Rate.v1", "0.200", version, name and {"name": name}))
            assert await found("rates") == {"0.2": (2, name)}
            assert await found("hours") == {"2026-01-01T09:00:00Z/0.2": (2, name)}
            assert await found("lines") == {"a": (1, name), "b": (1, name)}
            for view in ("rates", "hours", "lines"):
                assert (await books.views.reconcile(view, sample=None)).drift == 0
        for key in ("0.20", Decimal("0.20")):
            assert (await books.views.row("rates", key)).row["key"] == "0.2"
