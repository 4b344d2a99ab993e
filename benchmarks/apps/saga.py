"""Four empty steps, each with an empty undo. One order in ten fails at the third."""

from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Context, One, OrderProgress, Reject


class Details(BaseModel):
    number: int


async def nothing(ctx: Context[Details]) -> None:
    pass


async def decline_every_tenth(ctx: Context[Details]) -> None:
    if ctx.details.number % 10 == 0:
        raise Reject("declined")


app = App()

saga = app.flow("saga", details=Details)
saga.step(name="check")(nothing).undo(nothing)
saga.step(name="reserve")(nothing).undo(nothing)
saga.step(name="charge")(decline_every_tenth).undo(nothing)
saga.step(name="ship")(nothing).undo(nothing)


class Row(BaseModel):
    number: int | None
    status: str | None


@app.view(version=1)
def sagas(
    details: Annotated[Details | None, One(saga.Details)],
    progress: Annotated[OrderProgress | None, One(saga.Progress)],
) -> Row:
    return Row(
        number=details.number if details else None, status=progress.status if progress else None
    )
