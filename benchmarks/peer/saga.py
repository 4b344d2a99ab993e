"""The saga as a DBOS workflow, plain and async, with the undos that Orderloom runs."""

from collections.abc import Callable
from typing import Any

from dbos import DBOS


class Declined(Exception):
    pass


def _plain(name: str) -> Callable[[int], None]:
    def step(number: int) -> None:
        if name == "charge" and number % 10 == 0:
            raise Declined

    step.__qualname__ = name
    return DBOS.step()(step)


def _awaited(name: str) -> Callable[[int], Any]:
    async def step(number: int) -> None:
        if name == "charge" and number % 10 == 0:
            raise Declined

    step.__qualname__ = f"{name}_async"
    return DBOS.step()(step)


_NAMES = ("check", "reserve", "charge", "ship")
_PLAIN = [(_plain(name), _plain(f"undo_{name}")) for name in _NAMES]
_AWAITED = [(_awaited(name), _awaited(f"undo_{name}")) for name in _NAMES]


@DBOS.workflow(name="plain")
def plain(number: int) -> None:
    undos = []
    try:
        for step, undo in _PLAIN:
            undos.append(undo)
            step(number)
    except Declined:
        for undo in reversed(undos):
            undo(number)


@DBOS.workflow(name="async")
async def awaited(number: int) -> None:
    undos = []
    try:
        for step, undo in _AWAITED:
            undos.append(undo)
            await step(number)
    except Declined:
        for undo in reversed(undos):
            await undo(number)
