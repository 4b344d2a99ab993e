"""Views that are keyed by decimals and times, for either release."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Count, Lookup, Many, One

app = App()


@app.source("line", types=["Line.v1"])
class Line(BaseModel):
    rate: Decimal
    at: datetime


@app.source("rate", types=["Rate.v1"])
class Rate(BaseModel):
    name: str


class Row(BaseModel):
    lines: int
    name: str | None


@app.view()
def rates(
    lines: Annotated[list[Line], Many(by="rate")], rate: Annotated[Rate | None, One()]
) -> Row:
    return Row(lines=len(lines), name=rate and rate.name)


@app.view()
def hours(lines: Annotated[int, Count(Line, by="at")]) -> Row:
    return Row(lines=lines, name=None)


@app.view()
def lines(
    line: Annotated[Line, One()], rate: Annotated[Rate | None, Lookup(via="line.rate")]
) -> Row:
    return Row(lines=1, name=rate and rate.name)
