"""An app in which any of users' functions kills its process, when a note's text tells it to."""

import os
import signal
import threading
import time
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, field_validator

from orderloom import App, Event, Message, One, Reject

APP = f"{__name__}:app"
app = App()


def meet(text, place):
    """Each call leaves a line in the working folder's file `calls`."""
    with Path("calls").open("a") as calls:
        calls.write(f"{place}: {text}\n")
    if Path("mended").exists():
        return
    if text == f"kill {place}":
        os.kill(os.getpid(), signal.SIGKILL)
    elif text == f"hang {place}":
        threading.Event().wait()
    elif text == f"slow {place}":
        while not Path("gate").exists():
            time.sleep(0.01)
    while text == f"spin {place}":
        try:
            while True:
                pass
        except BaseException:
            pass


class Note(BaseModel):
    text: str


noting = app.flow("noting", details=Note)


@noting.step
def accept(ctx):
    meet(ctx.details.text, "step")
    if ctx.details.text == "kill undo":
        raise Reject("so that it is undone")


@accept.undo
def take_back(ctx):
    meet(ctx.details.text, "undo")


@app.view
def fragile(note: Annotated[Note, One(noting.Details)]) -> Note:
    meet(note.text, "view")
    return Note(text=note.text)


@app.view
def sturdy(note: Annotated[Note, One(noting.Details)]) -> Note:
    return Note(text=note.text)


@app.on(noting.Details, timeout=float(os.environ.get("ORDERLOOM_TEST_TIMEOUT", 30)))
def react(ctx):
    meet(ctx.state.text, "reaction")


@app.sink(sturdy)
def copy(changes):
    for change in changes:
        meet(change.row["text"], "sink")


def meet_in_a_server(text, place):
    """The test submits from a process of its own, which has to stay."""
    if not os.environ.get("ORDERLOOM_TEST_MODELS"):
        return
    meet(text, place)
    while not Path("mended").exists() and text.startswith((f"loop {place}", f"exit {place}")):
        if text.startswith("exit"):
            raise SystemExit


class Checked(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def check(cls, text):
        meet_in_a_server(text, "validator")
        return text


def convert(old):
    meet_in_a_server(old.text, "convert")
    return old


# An app of its own, so that notes need not name their flow.
strict_app = App()
strict = strict_app.flow("strict", details=Checked)


@strict.step(signal="go")
async def wait(ctx):
    pass


strict_2 = strict.next_version(convert=convert)
lenient = strict_app.flow("lenient", details=Checked)


@lenient.step()
async def go_on(ctx):
    pass


@strict_app.public_router.get("/spin")
async def spin():
    meet_in_a_server("loop route", "route")


if os.environ.get("ORDERLOOM_TEST_SCHEDULE"):

    @app.schedule(noting, cron="* * * * * *")
    def every_second(tick):
        meet("kill schedule", "schedule")
        return {}


if os.environ.get("ORDERLOOM_TEST_EXPORT"):

    @app.source("scrap", types=["Scrap.v1"])
    class Scrap(BaseModel):
        text: str

    @app.export(Scrap)
    async def scraps():
        meet("kill export", "export")
        yield "a", 1, Scrap(text="a")


if os.environ.get("ORDERLOOM_TEST_CHECK"):

    @app.source("stub", types=["Stub.v1"], partial=True)
    class Stub(BaseModel):
        text: str

    @app.export(Stub)
    async def stubs():
        meet("kill check", "check")
        return []

    @app.view
    def checked(stub: Annotated[Stub, One()]) -> Stub:
        return stub


if os.environ.get("ORDERLOOM_TEST_ERASURE"):

    @app.on_erase
    async def forget(db, erasure):
        meet(erasure.person, "erasure")

    @app.find_by_email
    async def find(db, email):
        meet(email.partition("@")[0], "finder")
        return email


if url := os.environ.get("ORDERLOOM_TEST_INPUT_URL"):

    @app.source("memo", types=["Memo.v1"])
    class Memo(BaseModel):
        text: str

    @app.input("memos", url=url, topics=["payments"], types=["Memo.v1"])
    def memos(message: Message) -> Event:
        meet(text := message.value.decode(), "input")
        return Event(data=Memo(text=text), type="Memo.v1", key=text, version=1)
