"""An app whose orders split into parcels, wait, and fail as they are told."""

from datetime import timedelta
from typing import Literal

from pydantic import BaseModel

from orderloom import App, KeepWaiting, Reject, RetryPolicy

FORTNIGHT = timedelta(days=14)


class Job(BaseModel):
    error: str | None = None


class Address(BaseModel):
    street: str
    floor: int | None = None
    kind: Literal["home", "work"] = "home"


class Parcel(BaseModel):
    size: str


def make_app(failing):
    """`failing` has the ids of the jobs that fail, for as long as they are in it."""
    app = App()
    job, move = app.flow("job", details=Job), app.flow("move", details=Job)
    split, parcel = app.flow("split", details=Job), app.flow("parcel", details=Parcel)
    edit = move.signal("edit", Address)

    @job.step(retry=RetryPolicy(attempts=1), on_exhausted="hold")
    async def call(ctx):
        if ctx.order_id in failing:
            raise OSError(ctx.details.error)

    @job.step(after=FORTNIGHT)
    async def pay_out(ctx): ...

    @move.step(signal=edit, signal_timeout=FORTNIGHT, on_timeout="continue")
    async def grace(ctx):
        ctx.amend(Job(error=ctx.received(edit).model_dump_json()))
        raise KeepWaiting

    @move.step(signal="done")
    async def finish(ctx): ...

    @parcel.step(signal="accepted", signal_timeout=FORTNIGHT)
    async def accept(ctx):
        if ctx.signal:
            raise Reject(ctx.signal)

    @parcel.step(pivot=True)
    async def ship(ctx): ...

    @parcel.step(signal="delivered")
    async def deliver(ctx): ...

    @split.children(parcel, on_failure="continue")
    def parcels(ctx) -> dict[str, Parcel]:
        return {seller: Parcel(size="small") for seller in ("north", "south", "west")}

    return app
