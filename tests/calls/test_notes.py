"""Which notes count against a call. Processes that really die are in `test_quarantine`."""

from types import SimpleNamespace

import pytest

from orderloom.calls import quarantine
from orderloom.calls.quarantine import Quarantine, Slots, contain_each, without_the_fatal


@pytest.fixture
async def leave_note(db):
    async def leave(node, *subjects):
        await db.execute(quarantine._sql.note, "work", [*map(quarantine._hash, subjects)], node)

    return leave


def watching(db, vanished):
    return Quarantine.open(
        db.url, Slots(10), SimpleNamespace(id="me", timeout=10, vanished=vanished)
    )


async def run(*items):
    """The parts in which they were given to the function, and those that were set aside."""
    parts = []

    async def call(part):
        parts.append("".join(part))

    return parts, await contain_each("work", items, str, call)


async def test_only_distinct_dead_nodes_count(db, leave_note):
    for number in range(5):
        await leave_note(f"alive-{number}", "a")
        await leave_note("dead", "b", "c")
    async with watching(db, ["dead"]):
        assert await run(*"abcd") == (["ad", "b", "c"], [])
        assert await run(*"abcd") == (["abcd"], [])


async def test_a_verdict_is_given_once_and_stops_retries_that_nobody_asked_for(db, leave_note):
    dead = [f"dead-{number}" for number in range(4)]
    for node in dead:
        await leave_note(node, "b")
    async with watching(db, dead):
        assert await run(*"abc") == (["ac"], ["b"])
        assert await without_the_fatal("work", "abc") == ["a", "c"]
        assert await run(*"abc") == (["ac", "b"], [])
        assert await without_the_fatal("work", "abc") == ["a", "b", "c"]
