"""Work that one child of `serve` has another do, so that users' code cannot hold up its orders.

The parent passes both the errand and its outcome on, and reads neither.
"""

import asyncio
import pickle
from base64 import b64decode, b64encode
from typing import Any
from uuid import uuid4

from orderloom.cli.serving.plan import ChildChannel
from orderloom.cluster.process import Errand
from orderloom.db.errors import is_collision
from orderloom.errors import OrderloomError, Unavailable
from orderloom.telemetry.logs import log


class Errands:
    runtime: object = None
    """This child's own, once it is at work."""

    def __init__(self, parent: ChildChannel) -> None:
        self._parent = parent
        self._asked: dict[str, asyncio.Future[str | None]] = {}
        self._taken: set[asyncio.Task[None]] = set()

    async def ask(self, errand: Errand) -> Any:
        answer = self._asked[name := uuid4().hex] = asyncio.get_running_loop().create_future()
        self._parent.send("errand", [name, _pack(errand)])
        if (packed := await answer) is None:
            log.warning("the process for a request has ended, or is being replaced")
            raise Unavailable("The process that follows the log is being replaced")
        if isinstance(outcome := pickle.loads(b64decode(packed)), Exception):
            raise outcome
        return outcome

    def hear_outcome(self, name: str, packed: str | None) -> None:
        if not (answer := self._asked.pop(name)).done():
            answer.set_result(packed)

    def take(self, name: str, packed: str) -> None:
        self._taken.add(task := asyncio.create_task(self._carry_out(name, packed)))
        task.add_done_callback(self._taken.discard)

    async def _carry_out(self, name: str, packed: str) -> None:
        try:
            outcome = await pickle.loads(b64decode(packed)).run(self.runtime)
        except Exception as error:
            outcome = error
            if not (isinstance(error, OrderloomError) or is_collision(error)):
                log.error("the work for a request failed", exc_info=error)
                outcome = OrderloomError(f"{type(error).__name__} in another process")
        self._parent.send("outcome", [name, _pack(outcome)])


def _pack(value: object) -> str:
    return b64encode(pickle.dumps(value)).decode()
