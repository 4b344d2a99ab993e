import asyncio
import subprocess
import sys
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import App, NotFound, One
from orderloom.testing import harness
from tests.support.processes import environment


class Note(BaseModel):
    text: str


app = App()
flow = app.flow("note", details=Note)
flow.step(name="confirm", signal="go")(lambda ctx: None)


@app.view()
def notes(note: Annotated[Note, One(flow.Details)]) -> Note:
    return Note(text=note.text)


def use_it():
    with pytest.raises(NotFound):
        app.sync.get("kept")
    order = app.sync.submit(flow, Note(text="tea"), id="kept")
    app.sync.signal("kept", "go")
    app.sync.cancel(app.sync.submit(flow, {"text": "mug"}, id="cancelled").id)
    assert {"text": "tea"}.items() <= app.sync.rows(
        "notes", read_token=order.read_token, text="tea"
    ).items[0].items()
    return [app.sync.get(each, wait=30).status for each in ("kept", "cancelled")]


async def test_each_call_blocks_and_follows_the_apps_connection(postgres):
    for _ in range(2):
        async with harness(app, server_url=postgres):
            assert await asyncio.to_thread(use_it) == ["COMPLETE", "FAILED"]


@pytest.mark.slow
def test_it_works_in_the_forked_workers_of_a_web_server(database_url):
    script = """
import os
from tests.orms.test_blocking import app, flow
app.sync.submit(flow, {"text": ""}, id="parent")
if os.fork() == 0:
    app.sync.submit(flow, {"text": ""}, id="child")
    raise SystemExit
os.wait()
print(app.sync.get("child").status)
"""
    done = subprocess.run(
        # From 3.12 on, Python warns of any fork in a process that has a thread.
        [sys.executable, "-W", "ignore:This process:DeprecationWarning", "-c", script],
        env=environment(database_url=database_url),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.stdout, done.stderr, done.returncode) == ("SCHEDULED\n", "", 0)
